check_LTLIBRARIES += test/gpu/stand_in/libengine.la
test_gpu_stand_in_libengine_la_SOURCES = \
	test/gpu/stand_in/engine.c \
	test/gpu/stand_in/engine.h \
	test/gpu/stand_in/kernel.c \
	test/gpu/stand_in/kernel.h \
	test/gpu/stand_in/memory.c \
	test/gpu/stand_in/stream.c

# -rpath makes libtool build a shared library, which is never installed.
check_LTLIBRARIES += test/gpu/stand_in/libamdhip64.la test/gpu/stand_in/libhiprtc.la
test_gpu_stand_in_libamdhip64_la_LDFLAGS = -rpath /nowhere -version-info 7:0:0 -export-symbols-regex '^(hip|hsa_|stand_in_)'
test_gpu_stand_in_libamdhip64_la_LIBADD = test/gpu/stand_in/libengine.la
test_gpu_stand_in_libamdhip64_la_SOURCES = test/gpu/stand_in/hip.c
test_gpu_stand_in_libhiprtc_la_LDFLAGS = -rpath /nowhere -version-info 7:0:0
test_gpu_stand_in_libhiprtc_la_SOURCES = test/gpu/stand_in/hiprtc.c

if HAVE_CUDA
check_LTLIBRARIES += test/gpu/stand_in/libcuda.la
test_gpu_stand_in_libcuda_la_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CFLAGS)
test_gpu_stand_in_libcuda_la_LDFLAGS = -rpath /nowhere -version-info 1:0:0 -export-symbols-regex '^(cu[A-Z]|stand_in_)'
test_gpu_stand_in_libcuda_la_LIBADD = test/gpu/stand_in/libengine.la
test_gpu_stand_in_libcuda_la_SOURCES = \
	test/gpu/stand_in/cuda.c \
	test/gpu/stand_in/cuda_calls.h \
	test/gpu/stand_in/cuda_memory.c \
	test/gpu/stand_in/cuda_open_mpi.c \
	test/gpu/stand_in/cuda_streams.c \
	test/gpu/stand_in/cuda_virtual.c
endif

check_LTLIBRARIES += test/gpu/stand_in/xfer-ucx.la
test_gpu_stand_in_xfer_ucx_la_CPPFLAGS = $(AM_CPPFLAGS) -DREAL_MODULE='"$(abs_top_builddir)/.libs/xfer-ucx.so"'
test_gpu_stand_in_xfer_ucx_la_LDFLAGS = -rpath /nowhere $(MODULE_FLAGS)
test_gpu_stand_in_xfer_ucx_la_SOURCES = test/gpu/stand_in/nic.c

check_PROGRAMS += test/gpu/suite
test_gpu_suite_CPPFLAGS = $(TEST_CPPFLAGS) $(CUDA_CFLAGS)
test_gpu_suite_LDADD = $(HARNESS_LIBS)
test_gpu_suite_SOURCES = \
	test/conformance/fixtures.c \
	test/fault/namespaces.c \
	test/gpu/device.c \
	test/gpu/host_memory.c \
	test/gpu/pools.c \
	test/gpu/pools.h \
	test/gpu/require.c \
	test/gpu/scene.c \
	test/gpu/scene.h \
	test/gpu/signals.c \
	test/gpu/stalls.c \
	test/gpu/tables.c
if HAVE_CUDA
test_gpu_suite_SOURCES += plugins/common/gpu_context.c test/gpu/cuda.c test/gpu/cuda_driver.h test/gpu/rules.c
endif

check_PROGRAMS += test/gpu/gather/suite
test_gpu_gather_suite_CPPFLAGS = $(TEST_CPPFLAGS)
test_gpu_gather_suite_LDADD = $(HARNESS_LIBS)
test_gpu_gather_suite_SOURCES = test/conformance/fixtures.c test/gpu/gather.c test/gpu/scene.c

check_PROGRAMS += test/gpu/module/suite
test_gpu_module_suite_CPPFLAGS = $(TEST_CPPFLAGS)
test_gpu_module_suite_LDADD = $(HARNESS_LIBS)
test_gpu_module_suite_SOURCES = \
	test/fault/namespaces.c \
	test/gpu/module/kernel.c \
	test/gpu/module/queue.c \
	test/gpu/module/rig.c \
	test/gpu/module/rig.h \
	test/gpu/module/rocm.c

if HAVE_CUDA
check_PROGRAMS += test/gpu/nic
endif
test_gpu_nic_CPPFLAGS = $(UNIT_CPPFLAGS)
test_gpu_nic_LDADD = $(UNIT_LIBS)
test_gpu_nic_SOURCES = test/gpu/nic.c test/support/check.c

check_PROGRAMS += test/gpu/baseline
test_gpu_baseline_CPPFLAGS = $(TEST_CPPFLAGS)
test_gpu_baseline_LDADD = $(HARNESS_LIBS)

TESTS += test/gpu/kernel.sh
if HAVE_CUDA
if HAVE_UCX
if HAVE_LIBFABRIC
TESTS += test/gpu/clean_root.sh
endif
endif
endif
EXTRA_DIST += test/gpu/clean_root.sh test/gpu/hip_abi test/gpu/kernel.sh test/gpu/pack test/gpu/run \
	test/gpu/tensors.py

# A script named KIND-SUITE-PROVIDER-RMA.sh runs that suite on a stand-in's memory. The huge test has host
# memory, and is left out. The NCCL and gather suites also get a stand-in for a NIC that reaches that memory.
GPU_RUNS = \
	test/gpu/rocm-module.sh \
	test/gpu/rocm-gpu-shm-auto.sh \
	test/gpu/rocm-conformance-shm-auto.sh \
	test/gpu/rocm-conformance-ofi-native.sh \
	test/gpu/rocm-nccl-ucx-native.sh
if HAVE_CUDA
GPU_RUNS += \
	test/gpu/cuda-module.sh \
	test/gpu/cuda-gpu-shm-auto.sh \
	test/gpu/cuda-gpu-ucx-auto.sh \
	test/gpu/cuda-conformance-shm-auto.sh \
	test/gpu/cuda-conformance-ucx-served.sh \
	test/gpu/cuda-gather-ucx-native.sh \
	test/gpu/cuda-nccl-ucx-native.sh
TESTS += test/gpu/nic.sh
endif
TESTS += $(GPU_RUNS)
CLEANFILES += $(GPU_RUNS) test/gpu/nic.sh

WITH_STAND_IN = LD_LIBRARY_PATH='$(abs_builddir)/test/gpu/stand_in/.libs'\$${LD_LIBRARY_PATH:+:\$$LD_LIBRARY_PATH}
WITH_STAND_IN_NIC = TEST_STAND_IN_NIC=1 XFER_MODULE_PATH='$(abs_builddir)/test/gpu/stand_in/.libs:$(abs_builddir)/.libs'

$(GPU_RUNS): Makefile
	$(AM_V_GEN)$(MKDIR_P) test/gpu && set -- `basename $@ .sh | tr - ' '` && nic= && suite=$$2 && \
	case $$2 in module | gather) suite=gpu/$$2 ;; esac && \
	case $$2 in nccl | gather) nic="$(WITH_STAND_IN_NIC)" ;; esac && \
	case $$1-$$2 in rocm-nccl) tests="'gpu/*'" ;; *) tests="'[!h]*/*' 'h[!u]*/*'" ;; esac && \
	{ echo "[ \$$# -gt 0 ] || set -- $$tests" && \
	echo "$(WITH_STAND_IN) $$nic TEST_MEMORY=$$1 XFER_PROVIDERS=$${3-shm} XFER_RMA=$${4-auto}" \
		"exec '$(abs_builddir)/test/$$suite/suite' \"\$$@\""; } >$@

test/gpu/nic.sh: Makefile
	$(AM_V_GEN)$(MKDIR_P) test/gpu && echo "$(WITH_STAND_IN) exec '$(abs_builddir)/test/gpu/nic'" >$@

if HAVE_CUDA
if HAVE_PYTHON
TESTS += test/gpu/tensors.sh
endif
endif
EXTRA_DIST += test/gpu/tensors.sh

# Real NCCL needs a GPU, so `make check` only builds this.
if HAVE_NCCL
check_PROGRAMS += test/gpu/nccl_rank
test_gpu_nccl_rank_CPPFLAGS = $(AM_CPPFLAGS) $(NCCL_CFLAGS)
test_gpu_nccl_rank_LDADD = $(NCCL_LIBS)
endif
EXTRA_DIST += test/gpu/nccl.sh test/gpu/nccl_torch.py
