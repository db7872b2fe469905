# Benchmarks are in check_PROGRAMS but not in TESTS: `make check` builds them and does not run them.

# The stand-in provider has a real one's name, in a folder of its own.
check_LTLIBRARIES += test/bench/xfer-ofi.la test/bench/librig.la
test_bench_xfer_ofi_la_LDFLAGS = $(MODULE_FLAGS) -rpath /nowhere
test_bench_xfer_ofi_la_SOURCES = test/bench/stand_in.c
test_bench_librig_la_CPPFLAGS = $(AM_CPPFLAGS) -DSTAND_IN_FOLDER='"$(abs_top_builddir)/test/bench/.libs"'
test_bench_librig_la_SOURCES = test/bench/rig.c test/bench/rig.h
RIG_LIBS = test/bench/librig.la libxfer.la

check_PROGRAMS += test/bench/scale test/bench/native test/bench/threads test/bench/tenfold test/bench/round_trip
test_bench_scale_LDADD = $(RIG_LIBS)
test_bench_native_LDADD = $(RIG_LIBS)
test_bench_threads_LDADD = $(RIG_LIBS)
test_bench_tenfold_LDADD = $(RIG_LIBS)
test_bench_round_trip_LDADD = $(RIG_LIBS)
test_bench_tenfold_SOURCES = \
	test/bench/growth/growth.h \
	test/bench/growth/main.c \
	test/bench/growth/peers.c \
	test/bench/growth/pieces.c \
	test/bench/growth/receives.c \
	test/bench/growth/regions.c

EXTRA_DIST += test/bench/python_calls.py test/bench/dask_rows.py

check_PROGRAMS += test/bench/delay
test_bench_delay_CPPFLAGS = $(AM_CPPFLAGS) -I$(top_srcdir)/test
test_bench_delay_SOURCES = test/bench/delay.c test/paths/delay_line.c
EXTRA_DIST += test/bench/far.sh test/bench/two_hosts.sh

check_PROGRAMS += test/bench/death
test_bench_death_LDADD = $(RIG_LIBS)

# This one times nothing.
check_PROGRAMS += test/bench/idle
TESTS += test/bench/idle
test_bench_idle_CPPFLAGS = $(AM_CPPFLAGS) -I$(top_srcdir)/test
test_bench_idle_LDADD = $(RIG_LIBS)
test_bench_idle_SOURCES = test/bench/idle.c test/support/sanitized.h

check_PROGRAMS += test/bench/nccl
test_bench_nccl_CPPFLAGS = $(AM_CPPFLAGS) $(NCCL_HOST_CPPFLAGS) $(LIBFABRIC_CFLAGS)
test_bench_nccl_LDADD = $(LIBFABRIC_LIBS)
test_bench_nccl_SOURCES = test/bench/nccl.c test/bench/nccl.h test/nccl/host.c
if HAVE_LIBFABRIC
test_bench_nccl_SOURCES += test/bench/nccl_libfabric.c
endif
EXTRA_DIST += test/bench/nccl.sh

if HAVE_MPI
check_PROGRAMS += test/bench/collectives
endif
test_bench_collectives_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CFLAGS)
test_bench_collectives_LDADD = libxfer.la $(MPI_LIBS)
EXTRA_DIST += test/bench/collectives.sh

include test/bench/host/Makefile.inc
include test/bench/compare/Makefile.inc
include test/bench/rivals/Makefile.inc
