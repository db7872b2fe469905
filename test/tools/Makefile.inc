TESTS += test/tools/check.sh test/tools/perf.sh
EXTRA_DIST += test/tools/check.sh test/tools/perf.sh

# xfer_perf over calls that damage data, to show that --verify notices.
check_PROGRAMS += test/tools/faulty_perf
test_tools_faulty_perf_SOURCES = $(xfer_perf_SOURCES) test/tools/faults.c
test_tools_faulty_perf_CPPFLAGS = $(xfer_perf_CPPFLAGS)
test_tools_faulty_perf_LDADD = $(xfer_perf_LDADD)
test_tools_faulty_perf_LDFLAGS = -Wl,--wrap=xfer_send,--wrap=xfer_batch,--wrap=xfer_table_batch \
	-Wl,--wrap=xfer_put,--wrap=xfer_atomic,--wrap=xfer_allreduce
