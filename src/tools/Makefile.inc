# The tools use xfer.h alone. Their names have no folder, so they are built at the top of the build tree.

bin_PROGRAMS += xfer_perf
xfer_perf_CPPFLAGS = $(AM_CPPFLAGS) $(JANSSON_CFLAGS)
xfer_perf_LDADD = libxfer.la $(JANSSON_LIBS)
xfer_perf_SOURCES =
xfer_perf_SOURCES += src/tools/perf/allreduce.c
xfer_perf_SOURCES += src/tools/perf/batches.c
xfer_perf_SOURCES += src/tools/perf/drive.c
xfer_perf_SOURCES += src/tools/perf/failure.c
xfer_perf_SOURCES += src/tools/perf/failure.h
xfer_perf_SOURCES += src/tools/perf/gpu.c
xfer_perf_SOURCES += src/tools/perf/gpu.h
xfer_perf_SOURCES += src/tools/perf/main.c
xfer_perf_SOURCES += src/tools/perf/messages.c
xfer_perf_SOURCES += src/tools/perf/options.c
xfer_perf_SOURCES += src/tools/perf/options.h
xfer_perf_SOURCES += src/tools/perf/pattern.c
xfer_perf_SOURCES += src/tools/perf/pattern.h
xfer_perf_SOURCES += src/tools/perf/plan.c
xfer_perf_SOURCES += src/tools/perf/plan.h
xfer_perf_SOURCES += src/tools/perf/protocol.h
xfer_perf_SOURCES += src/tools/perf/report.c
xfer_perf_SOURCES += src/tools/perf/report.h
xfer_perf_SOURCES += src/tools/perf/serve.c
xfer_perf_SOURCES += src/tools/perf/session.c
xfer_perf_SOURCES += src/tools/perf/session.h
xfer_perf_SOURCES += src/tools/perf/sides.h
xfer_perf_SOURCES += src/tools/perf/words.c
xfer_perf_SOURCES += src/tools/perf/workload.h

bin_PROGRAMS += xfer_info
xfer_info_CPPFLAGS = $(AM_CPPFLAGS) $(JANSSON_CFLAGS)
xfer_info_LDADD = libxfer.la $(JANSSON_LIBS)
xfer_info_SOURCES = \
	src/tools/info/attempt.c \
	src/tools/info/check.c \
	src/tools/info/check.h \
	src/tools/info/diagnose.c \
	src/tools/info/gather.c \
	src/tools/info/main.c \
	src/tools/info/print.c \
	src/tools/info/report.h
