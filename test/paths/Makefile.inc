check_PROGRAMS += test/paths/choices
TESTS += test/paths/choices
test_paths_choices_CPPFLAGS = $(UNIT_CPPFLAGS) -DFIXTURES='"$(abs_top_srcdir)/test/topo"'
test_paths_choices_LDADD = $(UNIT_LIBS)

check_PROGRAMS += test/paths/links
TESTS += test/paths/links
test_paths_links_CPPFLAGS = $(TEST_CPPFLAGS) -DFIXTURE='"$(abs_top_srcdir)/test/paths/two_sockets.xml"' \
	-DUNEQUAL_FIXTURE='"$(abs_top_srcdir)/test/paths/unequal.xml"'
if HAVE_CUDA
test_paths_links_CPPFLAGS += -DSTAND_IN='"$(abs_top_builddir)/test/gpu/stand_in/.libs/libcuda.so.1"'
endif
test_paths_links_LDADD = $(HARNESS_LIBS)
test_paths_links_SOURCES = \
	test/paths/cables.c \
	test/paths/delay_line.c \
	test/paths/delay_line.h \
	test/paths/failover.c \
	test/paths/far.c \
	test/paths/hosts.c \
	test/paths/hosts.h \
	test/paths/lossy.c \
	test/paths/nearness.c \
	test/paths/selection.c \
	test/paths/striping.c \
	test/paths/traffic.c \
	test/paths/traffic.h
EXTRA_DIST += test/paths/two_sockets.xml test/paths/unequal.xml

check_PROGRAMS += test/paths/networks
TESTS += test/paths/networks
test_paths_networks_CPPFLAGS = $(TEST_CPPFLAGS)
test_paths_networks_LDADD = $(HARNESS_LIBS)
test_paths_networks_SOURCES = test/paths/addresses.c test/paths/layouts.c test/paths/cables.c test/paths/hosts.c \
	test/paths/parallel.c test/paths/traffic.c

check_PROGRAMS += test/paths/simulated
TESTS += test/paths/simulated
test_paths_simulated_CPPFLAGS = $(TEST_CPPFLAGS) $(SIMULATED_HOST_CPPFLAGS)
test_paths_simulated_LDADD = test/bench/librig.la $(HARNESS_LIBS)
test_paths_simulated_SOURCES = test/paths/simulated.c test/paths/on_demand.c test/paths/workers.c \
	test/bench/host/hosts.c
EXTRA_test_paths_simulated_DEPENDENCIES = $(SIMULATED_HOST_MODULES)

# It needs RDMA devices, so `make check` only builds it.
check_PROGRAMS += test/paths/crossing
test_paths_crossing_CPPFLAGS = $(TEST_CPPFLAGS)
test_paths_crossing_LDADD = $(HARNESS_LIBS)

TESTS += test/paths/info.sh
EXTRA_DIST += test/paths/info.sh test/bench/links.sh
