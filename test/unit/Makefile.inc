# Each test is in check_PROGRAMS and TESTS, and is built with $(UNIT_CPPFLAGS) and $(UNIT_LIBS).
