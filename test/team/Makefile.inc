check_PROGRAMS += test/team/suite
TESTS += test/team/suite
test_team_suite_CPPFLAGS = $(TEST_CPPFLAGS)
test_team_suite_LDADD = $(HARNESS_LIBS)
test_team_suite_SOURCES = \
	test/team/collectives.c \
	test/team/crew.c \
	test/team/crew.h \
	test/team/failures.c \
	test/team/launch.c \
	test/team/windows.c

TESTS += test/team/variables.sh
if HAVE_PMIX
TESTS += test/team/mpirun.sh
endif
EXTRA_DIST += test/team/variables.sh test/team/mpirun.sh test/team/jobs.sh
# The scripts build these with the mpicc that belongs to their mpirun.
EXTRA_DIST += test/team/open_mpi.sh test/team/beside_mpi.c
