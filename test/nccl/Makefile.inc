# A stand-in for NCCL that drives the plugin, run once for each path by a script named PROVIDER-RMA.sh.
check_PROGRAMS += test/nccl/suite
test_nccl_suite_CPPFLAGS = $(TEST_CPPFLAGS) $(NCCL_HOST_CPPFLAGS)
test_nccl_suite_LDFLAGS = -export-dynamic
test_nccl_suite_LDADD = $(HARNESS_LIBS)
test_nccl_suite_SOURCES = \
	test/nccl/connections.c \
	test/nccl/data.c \
	test/nccl/devices.c \
	test/nccl/endings.c \
	test/nccl/gpu.c \
	test/nccl/host.c \
	test/nccl/host.h \
	test/nccl/loading.c \
	test/nccl/polling.c \
	test/nccl/rig.c \
	test/nccl/rig.h \
	test/nccl/ring.c \
	test/nccl/site.c \
	test/nccl/spy.c \
	test/nccl/spy.h

# With native RMA the plugin writes to advertised buffers, as it does on an RDMA NIC.
NCCL_RUNS = \
	test/nccl/shm-auto.sh \
	test/nccl/ucx-auto.sh \
	test/nccl/ucx-native.sh \
	test/nccl/ofi-auto.sh \
	test/nccl/ofi-native.sh
TESTS += $(NCCL_RUNS)
CLEANFILES += $(NCCL_RUNS)

$(NCCL_RUNS): Makefile
	$(AM_V_GEN)$(MKDIR_P) test/nccl && path=`basename $@ .sh` && \
	echo "XFER_PROVIDERS=$${path%-*} XFER_RMA=$${path#*-} exec '$(abs_builddir)/test/nccl/suite' \"\$$@\"" >$@

check_PROGRAMS += test/nccl/links
test_nccl_links_CPPFLAGS = $(test_nccl_suite_CPPFLAGS)
test_nccl_links_LDADD = $(HARNESS_LIBS)
test_nccl_links_SOURCES = test/nccl/host.c test/nccl/links.c test/nccl/rig.c \
	test/paths/cables.c test/paths/hosts.c
TESTS += test/nccl/links
