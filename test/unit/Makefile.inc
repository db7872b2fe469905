# Each test is in check_PROGRAMS and TESTS, and is built with $(UNIT_CPPFLAGS) and $(UNIT_LIBS).

check_PROGRAMS += test/unit/provider
TESTS += test/unit/provider
test_unit_provider_CPPFLAGS = $(TEST_CPPFLAGS) -DMODULE_FOLDER='"$(abs_top_builddir)/.libs"'
test_unit_provider_LDADD = $(HARNESS_LIBS)
test_unit_provider_SOURCES = \
	test/unit/provider.c \
	test/unit/provider_failure.c \
	test/unit/provider_rig.c \
	test/unit/provider_rig.h \
	test/unit/provider_scene.c \
	test/unit/provider_scene.h

# The control side. Its mock providers have the real ones' names, in a folder of their own.
MOCK_FLAGS = $(MODULE_FLAGS) -rpath /nowhere
CONTROL_RIG = test/unit/control_rig.c test/unit/control_rig.h test/unit/unit.h
CONTROL_RIG_CPPFLAGS = $(UNIT_CPPFLAGS) -DMOCK_FOLDER='"$(abs_top_builddir)/test/unit/.libs"'

check_LTLIBRARIES += test/unit/xfer-ucx.la
test_unit_xfer_ucx_la_CPPFLAGS = $(AM_CPPFLAGS) -DMOCK_NAME='"ucx"'
test_unit_xfer_ucx_la_LDFLAGS = $(MOCK_FLAGS)
test_unit_xfer_ucx_la_SOURCES = test/unit/mock_provider.c

check_LTLIBRARIES += test/unit/xfer-ofi.la
test_unit_xfer_ofi_la_CPPFLAGS = $(AM_CPPFLAGS) -DMOCK_NAME='"ofi"'
test_unit_xfer_ofi_la_LDFLAGS = $(MOCK_FLAGS)
test_unit_xfer_ofi_la_SOURCES = test/unit/mock_provider.c

check_LTLIBRARIES += test/unit/xfer-old.la
test_unit_xfer_old_la_CPPFLAGS = $(AM_CPPFLAGS) -DMOCK_NAME='"old"' -DMOCK_ABI=0
test_unit_xfer_old_la_LDFLAGS = $(MOCK_FLAGS)
test_unit_xfer_old_la_SOURCES = test/unit/mock_provider.c

check_PROGRAMS += test/unit/race
TESTS += test/unit/race
test_unit_race_CPPFLAGS = $(UNIT_CPPFLAGS)
test_unit_race_LDADD = $(UNIT_LIBS)
test_unit_race_SOURCES = test/unit/race.c test/unit/unit.h

check_PROGRAMS += test/unit/settings
TESTS += test/unit/settings
test_unit_settings_CPPFLAGS = $(UNIT_CPPFLAGS)
test_unit_settings_LDADD = $(UNIT_LIBS)
test_unit_settings_SOURCES = test/unit/settings.c test/unit/unit.h

check_PROGRAMS += test/unit/packets
TESTS += test/unit/packets
test_unit_packets_CPPFLAGS = $(UNIT_CPPFLAGS)
test_unit_packets_LDADD = $(UNIT_LIBS)
test_unit_packets_SOURCES = test/unit/packets.c test/unit/unit.h

check_PROGRAMS += test/unit/control_parsers
TESTS += test/unit/control_parsers
test_unit_control_parsers_CPPFLAGS = $(UNIT_CPPFLAGS)
test_unit_control_parsers_LDADD = $(UNIT_LIBS)
test_unit_control_parsers_SOURCES = test/unit/control_parsers.c test/unit/unit.h

check_PROGRAMS += test/unit/control_sessions
TESTS += test/unit/control_sessions
test_unit_control_sessions_CPPFLAGS = $(CONTROL_RIG_CPPFLAGS)
test_unit_control_sessions_LDADD = $(UNIT_LIBS)
test_unit_control_sessions_SOURCES = test/unit/control_sessions.c $(CONTROL_RIG)

check_PROGRAMS += test/unit/control_listeners
TESTS += test/unit/control_listeners
test_unit_control_listeners_CPPFLAGS = $(CONTROL_RIG_CPPFLAGS)
test_unit_control_listeners_LDADD = $(UNIT_LIBS)
test_unit_control_listeners_SOURCES = test/unit/control_listeners.c $(CONTROL_RIG)

# These two compile known_providers.c with their own providers.def, which overrides the library's list.
PROVIDERS_TEST = test/unit/control_providers.c src/topology/known_providers.c $(CONTROL_RIG)
PROVIDERS_TEST_FLAGS = $(CONTROL_RIG_CPPFLAGS) -DPEER_PROGRAM='"$(abs_top_builddir)/test/unit/control_providers_peer"'
EXTRA_DIST += test/unit/providers_a/providers.def test/unit/providers_b/providers.def

check_PROGRAMS += test/unit/control_providers test/unit/control_providers_peer
TESTS += test/unit/control_providers
test_unit_control_providers_CPPFLAGS = $(PROVIDERS_TEST_FLAGS) -iquote $(top_srcdir)/test/unit/providers_a
test_unit_control_providers_LDADD = $(UNIT_LIBS)
test_unit_control_providers_SOURCES = $(PROVIDERS_TEST)
test_unit_control_providers_peer_CPPFLAGS = $(PROVIDERS_TEST_FLAGS) -iquote $(top_srcdir)/test/unit/providers_b
test_unit_control_providers_peer_LDADD = $(UNIT_LIBS)
test_unit_control_providers_peer_SOURCES = $(PROVIDERS_TEST)

check_LTLIBRARIES += test/unit/xfer-third.la
test_unit_xfer_third_la_CPPFLAGS = $(AM_CPPFLAGS) -DMOCK_NAME='"third"'
test_unit_xfer_third_la_LDFLAGS = $(MOCK_FLAGS)
test_unit_xfer_third_la_SOURCES = test/unit/mock_provider.c

check_PROGRAMS += test/unit/window
TESTS += test/unit/window
test_unit_window_CPPFLAGS = $(UNIT_CPPFLAGS)
test_unit_window_LDADD = $(CMOCKA_LIBS)
test_unit_window_LDFLAGS = -Wl,--wrap=clock_gettime
test_unit_window_SOURCES = test/unit/window.c test/unit/unit.h src/base/window.c
