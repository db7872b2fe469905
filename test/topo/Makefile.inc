check_PROGRAMS += test/topo/rank_test
TESTS += test/topo/rank_test
test_topo_rank_test_CPPFLAGS = $(UNIT_CPPFLAGS) -DFIXTURES='"$(abs_top_srcdir)/test/topo"' \
	-DMODULE_FOLDER='"$(abs_top_builddir)/.libs"'
test_topo_rank_test_LDADD = $(UNIT_LIBS)

EXTRA_DIST += test/topo/across_sockets.xml
EXTRA_DIST += test/topo/distances.xml
EXTRA_DIST += test/topo/efa.xml
EXTRA_DIST += test/topo/flat.xml
EXTRA_DIST += test/topo/flat_for_nccl.xml
EXTRA_DIST += test/topo/nic_per_gpu.xml
EXTRA_DIST += test/topo/no_gpu.xml
EXTRA_DIST += test/topo/no_nic.xml
EXTRA_DIST += test/topo/no_pci.xml
EXTRA_DIST += test/topo/ties.xml
