# One suite, run once for each path by a script whose name, PROVIDER-RMA.sh, gives its settings.
check_PROGRAMS += test/fault/suite
test_fault_suite_CPPFLAGS = $(TEST_CPPFLAGS)
test_fault_suite_LDADD = $(HARNESS_LIBS)
test_fault_suite_SOURCES = \
	test/fault/allocation.c \
	test/fault/close.c \
	test/fault/containers.c \
	test/fault/ends.c \
	test/fault/ends.h \
	test/fault/exit.c \
	test/fault/fd_limit.c \
	test/fault/flood.c \
	test/fault/freeze.c \
	test/fault/guest.c \
	test/fault/handshake.c \
	test/fault/helper.c \
	test/fault/interposer.c \
	test/fault/interposer.h \
	test/fault/kill.c \
	test/fault/leaks.c \
	test/fault/limits.c \
	test/fault/namespaces.c \
	test/fault/namespaces.h \
	test/fault/notice.c \
	test/fault/parallel.c \
	test/fault/ports.c \
	test/fault/reset.c \
	test/fault/restart.c \
	test/fault/sandbox.c \
	test/fault/silence.c \
	test/fault/small_shm.c \
	test/fault/two_hosts.c \
	test/fault/two_hosts.h \
	test/fault/unauthenticated.c \
	test/fault/usage.c \
	test/fault/usage.h \
	test/fault/waiting.c \
	test/fault/withdraw.c \
	test/fault/work.c \
	test/fault/work.h

FAULT_RUNS = \
	test/fault/shm-auto.sh \
	test/fault/shm-served.sh \
	test/fault/shm-native.sh \
	test/fault/ucx-served.sh \
	test/fault/ucx-native.sh \
	test/fault/ofi-served.sh \
	test/fault/ofi-native.sh \
	test/fault/tcp-served.sh \
	test/fault/tcp-parallel.sh
TESTS += $(FAULT_RUNS)
CLEANFILES += $(FAULT_RUNS)
EXTRA_DIST += test/fault/run

$(FAULT_RUNS): Makefile
	$(AM_V_GEN)$(MKDIR_P) test/fault && \
	echo "exec bash '$(abs_srcdir)/test/fault/run' '$(abs_builddir)/test/fault/suite' `basename $@ .sh` \"\$$@\"" >$@
