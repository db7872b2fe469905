# An MPI program over the libfabric provider, run by a script named for its layout of hosts.
if HAVE_MPI
check_PROGRAMS += test/mpi/suite test/bench/mpi
endif
test_mpi_suite_CPPFLAGS = -D_GNU_SOURCE $(MPI_CFLAGS)
test_mpi_suite_LDADD = $(MPI_LIBS)
test_mpi_suite_SOURCES = \
	test/mpi/collectives.c \
	test/mpi/extremes.c \
	test/mpi/gpu.c \
	test/mpi/limits.c \
	test/mpi/messages.c \
	test/mpi/overlap.c \
	test/mpi/suite.c \
	test/mpi/suite.h \
	test/mpi/threads.c \
	test/mpi/windows.c
test_bench_mpi_CPPFLAGS = $(MPI_CFLAGS)
test_bench_mpi_LDADD = $(MPI_LIBS)
EXTRA_DIST += test/bench/mpi.sh test/mpi/launch.sh test/mpi/run

MPI_RUNS = test/mpi/one-host.sh test/mpi/two-hosts.sh
TESTS += $(MPI_RUNS)
CLEANFILES += $(MPI_RUNS)

$(MPI_RUNS): Makefile
	$(AM_V_GEN)$(MKDIR_P) test/mpi && \
	echo "exec bash '$(abs_srcdir)/test/mpi/run' '$(abs_builddir)' `basename $@ .sh` '$(MPI_PREFIX)'" >$@
