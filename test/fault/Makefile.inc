# Each test is in check_PROGRAMS and TESTS, and is built with $(TEST_CPPFLAGS) and $(TEST_LIBS).
