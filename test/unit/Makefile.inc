# Each test is in check_PROGRAMS and TESTS, and is built with $(UNIT_CPPFLAGS) and $(UNIT_LIBS).

check_PROGRAMS += test/unit/provider
TESTS += test/unit/provider
test_unit_provider_CPPFLAGS = $(TEST_CPPFLAGS) -DMODULE_FOLDER='"$(abs_top_builddir)/.libs"'
test_unit_provider_LDADD = $(HARNESS_LIBS)
test_unit_provider_SOURCES = test/unit/provider.c test/unit/provider_rig.c test/unit/provider_rig.h
