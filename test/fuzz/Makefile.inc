# With --enable-fuzzers, `make fuzz` runs each target for FUZZ_SECONDS.
FUZZ_SECONDS = 10
FUZZ_LIBS = test/fuzz/libfuzz.la libxfer-core.la

check_LTLIBRARIES += test/fuzz/libfuzz.la
test_fuzz_libfuzz_la_CPPFLAGS = $(UNIT_CPPFLAGS)
test_fuzz_libfuzz_la_SOURCES = test/fuzz/fuzz.c test/fuzz/fuzz.h

FUZZERS = test/fuzz/blobs test/fuzz/frames test/fuzz/handshake test/fuzz/host_port test/fuzz/settings \
	test/fuzz/stream
check_PROGRAMS += $(FUZZERS)

test_fuzz_blobs_CPPFLAGS = $(UNIT_CPPFLAGS)
test_fuzz_blobs_LDFLAGS = -fsanitize=fuzzer
test_fuzz_blobs_LDADD = $(FUZZ_LIBS)
test_fuzz_blobs_SOURCES = test/fuzz/blobs.c

test_fuzz_frames_CPPFLAGS = $(UNIT_CPPFLAGS)
test_fuzz_frames_LDFLAGS = -fsanitize=fuzzer -Wl,--wrap=clock_gettime,--wrap=malloc
test_fuzz_frames_LDADD = $(FUZZ_LIBS)
test_fuzz_frames_SOURCES = test/fuzz/frames.c test/fuzz/frames.h test/fuzz/frames_network.c test/fuzz/frames_seeds.c

test_fuzz_handshake_CPPFLAGS = $(CONTROL_RIG_CPPFLAGS)
test_fuzz_handshake_LDFLAGS = -fsanitize=fuzzer -Wl,--wrap=connect
test_fuzz_handshake_LDADD = $(FUZZ_LIBS)
test_fuzz_handshake_SOURCES = test/fuzz/handshake.c

test_fuzz_host_port_CPPFLAGS = $(UNIT_CPPFLAGS)
test_fuzz_host_port_LDFLAGS = -fsanitize=fuzzer
test_fuzz_host_port_LDADD = $(FUZZ_LIBS)
test_fuzz_host_port_SOURCES = test/fuzz/host_port.c

test_fuzz_settings_CPPFLAGS = $(UNIT_CPPFLAGS)
test_fuzz_settings_LDFLAGS = -fsanitize=fuzzer
test_fuzz_settings_LDADD = $(FUZZ_LIBS)
test_fuzz_settings_SOURCES = test/fuzz/settings.c

test_fuzz_stream_CPPFLAGS = $(UNIT_CPPFLAGS)
test_fuzz_stream_LDFLAGS = -fsanitize=fuzzer
test_fuzz_stream_LDADD = $(FUZZ_LIBS)
test_fuzz_stream_SOURCES = test/fuzz/stream.c

fuzz: $(FUZZERS) test/unit/xfer-ucx.la test/unit/xfer-ofi.la
	$(top_srcdir)/test/fuzz/run.sh $(FUZZ_SECONDS)
