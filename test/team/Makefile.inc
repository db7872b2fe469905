check_PROGRAMS += test/team/suite
TESTS += test/team/suite
test_team_suite_CPPFLAGS = $(TEST_CPPFLAGS)
test_team_suite_LDADD = $(HARNESS_LIBS)
test_team_suite_SOURCES = \
	test/fault/namespaces.c \
	test/team/background.c \
	test/team/collectives.c \
	test/team/crew.c \
	test/team/crew.h \
	test/team/failures.c \
	test/team/halves.c \
	test/team/launch.c \
	test/team/serial.c \
	test/team/subteams.c \
	test/team/trial.c \
	test/team/trial.h \
	test/team/windows.c

# A program of its own, since one of its tests needs a GPU or a stand-in.
check_PROGRAMS += test/team/on_gpu
if HAVE_CUDA
TESTS += test/team/on_gpu.sh
endif
test_team_on_gpu_CPPFLAGS = $(TEST_CPPFLAGS)
test_team_on_gpu_LDADD = $(HARNESS_LIBS)
test_team_on_gpu_SOURCES = test/team/crew.c test/team/gpu.c test/team/serial.c test/team/trial.c
CLEANFILES += test/team/on_gpu.sh

test/team/on_gpu.sh: Makefile
	$(AM_V_GEN)$(MKDIR_P) test/team && \
	echo "$(WITH_STAND_IN) TEST_MEMORY=cuda exec '$(abs_builddir)/test/team/on_gpu' \"\$$@\"" >$@

check_PROGRAMS += test/team/schedules
TESTS += test/team/schedules
test_team_schedules_CPPFLAGS = $(UNIT_CPPFLAGS)
test_team_schedules_LDADD = $(UNIT_LIBS)
test_team_schedules_SOURCES = test/team/schedules.c test/team/trial.c test/support/check.c

TESTS += test/team/variables.sh
if HAVE_PMIX
TESTS += test/team/mpirun.sh
endif
EXTRA_DIST += test/team/variables.sh test/team/mpirun.sh test/team/jobs.sh test/team/open_mpi.sh

# mpirun.sh builds it again, with the mpicc that belongs to its mpirun.
if HAVE_MPI
check_PROGRAMS += test/team/beside_mpi
endif
test_team_beside_mpi_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CFLAGS)
test_team_beside_mpi_LDADD = libxfer.la $(MPI_LIBS)
