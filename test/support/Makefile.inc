# The harness, main() included. A suite is built with $(TEST_CPPFLAGS) and $(HARNESS_LIBS).
HARNESS_LIBS = test/support/libharness.la $(TEST_LIBS)

check_LTLIBRARIES += test/support/libharness.la
test_support_libharness_la_CPPFLAGS = $(TEST_CPPFLAGS)
test_support_libharness_la_SOURCES = \
	test/support/agents.c \
	test/support/agents.h \
	test/support/buffer.c \
	test/support/buffer.h \
	test/support/check.c \
	test/support/check.h \
	test/support/child.c \
	test/support/child.h \
	test/support/gpu.c \
	test/support/gpu.h \
	test/support/harness.h \
	test/support/runner.c
