# What only an RDMA device shows of a provider. It needs one in TEST_DEVICES, so it is not in TESTS.
check_PROGRAMS += test/verbs/provider/suite
test_verbs_provider_suite_CPPFLAGS = $(TEST_CPPFLAGS) -DMODULE_FOLDER='"$(abs_top_builddir)/.libs"'
test_verbs_provider_suite_LDFLAGS = -export-dynamic
test_verbs_provider_suite_LDADD = $(HARNESS_LIBS)
test_verbs_provider_suite_SOURCES = \
	test/unit/provider_rig.c \
	test/unit/provider_rig.h \
	test/verbs/provider/connections.c \
	test/verbs/provider/devices.c \
	test/verbs/provider/fixtures.c \
	test/verbs/provider/fixtures.h \
	test/verbs/provider/guest.c \
	test/verbs/provider/keys.c \
	test/verbs/provider/locked.c \
	test/verbs/provider/many_peers.c \
	test/verbs/provider/queue_pairs.c
