# -rpath makes libtool build a shared library, which is never installed.
check_LTLIBRARIES += test/gpu/stand_in/libcuda.la
test_gpu_stand_in_libcuda_la_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CFLAGS)
test_gpu_stand_in_libcuda_la_LDFLAGS = -rpath /nowhere -version-info 1:0:0 -export-symbols-regex '^(cu[A-Z]|stand_in_)'
test_gpu_stand_in_libcuda_la_SOURCES = \
	test/gpu/stand_in/context.c \
	test/gpu/stand_in/memory.c \
	test/gpu/stand_in/stand_in.h \
	test/gpu/stand_in/stream.c \
	test/gpu/stand_in/virtual.c

check_PROGRAMS += test/gpu/suite
test_gpu_suite_CPPFLAGS = $(TEST_CPPFLAGS) $(CUDA_CFLAGS)
test_gpu_suite_LDADD = $(HARNESS_LIBS)
test_gpu_suite_SOURCES = test/conformance/fixtures.c test/gpu/device.c test/gpu/rules.c

# A script named SUITE-PROVIDER-RMA.sh runs that suite on the stand-in's memory.
GPU_RUNS = \
	test/gpu/gpu-shm-auto.sh \
	test/gpu/gpu-ucx-auto.sh \
	test/gpu/conformance-shm-auto.sh \
	test/gpu/conformance-ucx-served.sh \
	test/gpu/conformance-ofi-native.sh
TESTS += $(GPU_RUNS)
CLEANFILES += $(GPU_RUNS)

$(GPU_RUNS): Makefile
	$(AM_V_GEN)$(MKDIR_P) test/gpu && set -- `basename $@ .sh | tr - ' '` && { \
	echo "export LD_LIBRARY_PATH='$(abs_builddir)/test/gpu/stand_in/.libs'\$${LD_LIBRARY_PATH:+:\$$LD_LIBRARY_PATH}"; \
	echo "TEST_MEMORY=cuda XFER_PROVIDERS=$$2 XFER_RMA=$$3 exec '$(abs_builddir)/test/'$$1/suite \"\$$@\""; } >$@
