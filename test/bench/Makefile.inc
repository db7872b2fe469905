# Benchmarks are in check_PROGRAMS but not in TESTS: `make check` builds them and does not run them.
check_PROGRAMS += test/bench/scale

check_PROGRAMS += test/bench/nccl
test_bench_nccl_CPPFLAGS = $(AM_CPPFLAGS) $(NCCL_HOST_CPPFLAGS) $(LIBFABRIC_CFLAGS)
test_bench_nccl_LDADD = $(LIBFABRIC_LIBS)
test_bench_nccl_SOURCES = test/bench/nccl.c test/bench/nccl.h test/nccl/host.c
if HAVE_LIBFABRIC
test_bench_nccl_SOURCES += test/bench/nccl_libfabric.c
endif
EXTRA_DIST += test/bench/nccl.sh

if HAVE_MPI
check_PROGRAMS += test/bench/allreduce
endif
test_bench_allreduce_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CFLAGS)
test_bench_allreduce_LDADD = libxfer.la $(MPI_LIBS)
EXTRA_DIST += test/bench/allreduce.sh

include test/bench/compare/Makefile.inc
