# The simulated host. Its modules have the real ones' names, in a folder of their own.
check_LTLIBRARIES += test/bench/host/xfer-ofi.la test/bench/host/xfer-cuda.la
test_bench_host_xfer_ofi_la_LDFLAGS = -module -avoid-version -shared -rpath /nowhere
test_bench_host_xfer_ofi_la_SOURCES = test/bench/host/nics.c test/bench/host/simulation.h
test_bench_host_xfer_cuda_la_LDFLAGS = $(MODULE_FLAGS) -rpath /nowhere
test_bench_host_xfer_cuda_la_SOURCES = test/bench/host/gpus.c

SIMULATED_HOST = test/bench/host/hosts.c test/bench/host/hosts.h
SIMULATED_HOST_MODULES = test/bench/host/xfer-ofi.la test/bench/host/xfer-cuda.la
SIMULATED_HOST_CPPFLAGS = -I$(top_srcdir)/test -DMODULE_FOLDER='"$(abs_top_builddir)/test/bench/host/.libs"' \
	-DTOPOLOGY='"$(abs_top_srcdir)/test/topo/nic_per_gpu.xml"'

check_PROGRAMS += test/bench/simulated
test_bench_simulated_CPPFLAGS = $(AM_CPPFLAGS) $(SIMULATED_HOST_CPPFLAGS)
test_bench_simulated_LDADD = $(RIG_LIBS)
test_bench_simulated_SOURCES = test/bench/host/bench.c $(SIMULATED_HOST)
EXTRA_test_bench_simulated_DEPENDENCIES = $(SIMULATED_HOST_MODULES)
