# One suite, run once for each path by a script whose name, PROVIDER-RMA.sh, gives its settings.
check_PROGRAMS += test/conformance/suite
test_conformance_suite_CPPFLAGS = $(TEST_CPPFLAGS)
test_conformance_suite_LDADD = $(HARNESS_LIBS)
test_conformance_suite_SOURCES = \
	test/conformance/agent.c \
	test/conformance/arguments.c \
	test/conformance/atomic.c \
	test/conformance/batch.c \
	test/conformance/bindings.c \
	test/conformance/close.c \
	test/conformance/compose.c \
	test/conformance/connect.c \
	test/conformance/counters.c \
	test/conformance/fixtures.c \
	test/conformance/fixtures.h \
	test/conformance/flow.c \
	test/conformance/handler.c \
	test/conformance/helping.c \
	test/conformance/huge.c \
	test/conformance/idle_side.c \
	test/conformance/mapping.c \
	test/conformance/matching.c \
	test/conformance/message.c \
	test/conformance/parallel.c \
	test/conformance/progress.c \
	test/conformance/queue.c \
	test/conformance/read_only.c \
	test/conformance/reconnect.c \
	test/conformance/region.c \
	test/conformance/request.c \
	test/conformance/rma.c \
	test/conformance/settings.c \
	test/conformance/stale.c \
	test/conformance/table.c \
	test/conformance/zero_copy.c

CONFORMANCE_RUNS = \
	test/conformance/shm-auto.sh \
	test/conformance/shm-served.sh \
	test/conformance/shm-native.sh \
	test/conformance/ucx-served.sh \
	test/conformance/ucx-native.sh \
	test/conformance/ofi-served.sh \
	test/conformance/ofi-native.sh \
	test/conformance/tcp-served.sh
TESTS += $(CONFORMANCE_RUNS)
CLEANFILES += $(CONFORMANCE_RUNS)

$(CONFORMANCE_RUNS): Makefile
	$(AM_V_GEN)$(MKDIR_P) test/conformance && path=`basename $@ .sh` && \
	echo "XFER_PROVIDERS=$${path%-*} XFER_RMA=$${path#*-} exec '$(abs_builddir)/test/conformance/suite' \"\$$@\"" >$@
