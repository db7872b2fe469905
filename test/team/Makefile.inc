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
