check_LTLIBRARIES += test/gpu/stand_in/libengine.la
test_gpu_stand_in_libengine_la_SOURCES = \
	test/gpu/stand_in/engine.c \
	test/gpu/stand_in/engine.h \
	test/gpu/stand_in/kernel.c \
	test/gpu/stand_in/kernel.h \
	test/gpu/stand_in/memory.c \
	test/gpu/stand_in/stream.c

# -rpath makes libtool build a shared library, which is never installed.
check_LTLIBRARIES += test/gpu/stand_in/libcuda.la
test_gpu_stand_in_libcuda_la_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CFLAGS)
test_gpu_stand_in_libcuda_la_LDFLAGS = -rpath /nowhere -version-info 1:0:0 -export-symbols-regex '^(cu[A-Z]|stand_in_)'
test_gpu_stand_in_libcuda_la_LIBADD = test/gpu/stand_in/libengine.la
test_gpu_stand_in_libcuda_la_SOURCES = \
	test/gpu/stand_in/cuda.c \
	test/gpu/stand_in/cuda_calls.h \
	test/gpu/stand_in/cuda_memory.c \
	test/gpu/stand_in/cuda_streams.c \
	test/gpu/stand_in/cuda_virtual.c

check_LTLIBRARIES += test/gpu/stand_in/xfer-ucx.la
test_gpu_stand_in_xfer_ucx_la_CPPFLAGS = $(AM_CPPFLAGS) -DREAL_MODULE='"$(abs_top_builddir)/.libs/xfer-ucx.so"'
test_gpu_stand_in_xfer_ucx_la_LDFLAGS = -rpath /nowhere $(MODULE_FLAGS)
test_gpu_stand_in_xfer_ucx_la_SOURCES = test/gpu/stand_in/nic.c

check_PROGRAMS += test/gpu/suite
test_gpu_suite_CPPFLAGS = $(TEST_CPPFLAGS) $(CUDA_CFLAGS)
test_gpu_suite_LDADD = $(HARNESS_LIBS)
test_gpu_suite_SOURCES = plugins/common/gpu_context.c test/conformance/fixtures.c test/gpu/device.c test/gpu/require.c \
	test/gpu/rules.c test/fault/namespaces.c

check_PROGRAMS += test/gpu/nic
test_gpu_nic_CPPFLAGS = $(UNIT_CPPFLAGS)
test_gpu_nic_LDADD = $(UNIT_LIBS)
test_gpu_nic_SOURCES = test/gpu/nic.c test/support/check.c

check_PROGRAMS += test/gpu/baseline
test_gpu_baseline_CPPFLAGS = $(TEST_CPPFLAGS) $(CUDA_CFLAGS)
test_gpu_baseline_LDADD = $(HARNESS_LIBS)

TESTS += test/gpu/kernel.sh
if HAVE_UCX
if HAVE_LIBFABRIC
TESTS += test/gpu/clean_root.sh
endif
endif
EXTRA_DIST += test/gpu/clean_root.sh test/gpu/kernel.sh test/gpu/pack test/gpu/run

# A script named SUITE-PROVIDER-RMA.sh runs that suite on the stand-in's memory. The huge test has
# host memory, and is left out.
GPU_RUNS = \
	test/gpu/gpu-shm-auto.sh \
	test/gpu/gpu-ucx-auto.sh \
	test/gpu/conformance-shm-auto.sh \
	test/gpu/conformance-ucx-served.sh \
	test/gpu/conformance-ofi-native.sh
TESTS += $(GPU_RUNS) test/gpu/nic.sh test/gpu/nccl-ucx-native.sh
CLEANFILES += $(GPU_RUNS) test/gpu/nic.sh test/gpu/nccl-ucx-native.sh

WITH_STAND_IN = LD_LIBRARY_PATH='$(abs_builddir)/test/gpu/stand_in/.libs'\$${LD_LIBRARY_PATH:+:\$$LD_LIBRARY_PATH}

$(GPU_RUNS): Makefile
	$(AM_V_GEN)$(MKDIR_P) test/gpu && set -- `basename $@ .sh | tr - ' '` && \
	echo "$(WITH_STAND_IN) TEST_MEMORY=cuda XFER_PROVIDERS=$$2 XFER_RMA=$$3" \
		"exec '$(abs_builddir)/test/'$$1/suite '[!h]*/*' 'h[!u]*/*'" >$@

test/gpu/nic.sh: Makefile
	$(AM_V_GEN)$(MKDIR_P) test/gpu && echo "$(WITH_STAND_IN) exec '$(abs_builddir)/test/gpu/nic'" >$@

test/gpu/nccl-ucx-native.sh: Makefile
	$(AM_V_GEN)$(MKDIR_P) test/gpu && echo "$(WITH_STAND_IN) TEST_MEMORY=cuda TEST_STAND_IN_NIC=1" \
		"XFER_MODULE_PATH='$(abs_builddir)/test/gpu/stand_in/.libs:$(abs_builddir)/.libs'" \
		"XFER_PROVIDERS=ucx XFER_RMA=native exec '$(abs_builddir)/test/nccl/suite' \"\$$@\"" >$@

# Real NCCL needs a GPU, so `make check` only builds this.
if HAVE_NCCL
check_PROGRAMS += test/gpu/nccl_rank
test_gpu_nccl_rank_CPPFLAGS = $(AM_CPPFLAGS) $(NCCL_CFLAGS)
test_gpu_nccl_rank_LDADD = $(NCCL_LIBS)
endif
EXTRA_DIST += test/gpu/nccl.sh test/gpu/nccl_torch.py
