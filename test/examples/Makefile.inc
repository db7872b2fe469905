# Each example is one file in check_PROGRAMS, and needs no flags of its own.
EXAMPLES = \
	test/examples/hello_put \
	test/examples/pull_with_notice \
	test/examples/owner_requester \
	test/examples/write_read_back \
	test/examples/echo_server \
	test/examples/jacobi
check_PROGRAMS += $(EXAMPLES)
# test/package builds these.
EXTRA_DIST += test/examples/jacobi.f90 test/examples/CMakeLists.txt

# A script named PROVIDER.sh runs them all.
EXAMPLE_RUNS = test/examples/shm.sh
if HAVE_UCX
EXAMPLE_RUNS += test/examples/ucx.sh
endif
if HAVE_LIBFABRIC
EXAMPLE_RUNS += test/examples/ofi.sh
endif
TESTS += $(EXAMPLE_RUNS)
CLEANFILES += $(EXAMPLE_RUNS)

$(EXAMPLE_RUNS): Makefile
	$(AM_V_GEN)$(MKDIR_P) test/examples && { \
	echo "set -ex; cd '$(abs_builddir)'; unset XFER_DIRECTORY; export XFER_PROVIDERS=`basename $@ .sh`"; \
	printf 'timeout 180 %s\n' $(EXAMPLES); } >$@
EXTRA_DIST += test/examples/prefill_decode.py
