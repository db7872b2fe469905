# The provider through libfabric's own calls, with no MPI, run by a script named for the provider of xfer's under it.
check_PROGRAMS += test/mpi/fabric/suite
test_mpi_fabric_suite_CPPFLAGS = $(TEST_CPPFLAGS) $(LIBFABRIC_CFLAGS) -DBUILT_PROVIDERS='"$(abs_top_builddir)/.libs"'
test_mpi_fabric_suite_LDADD = $(HARNESS_LIBS) $(LIBFABRIC_LIBS)
test_mpi_fabric_suite_SOURCES = \
	test/mpi/fabric/events.c \
	test/mpi/fabric/memory.c \
	test/mpi/fabric/messages.c \
	test/mpi/fabric/names.c \
	test/mpi/fabric/objects.c \
	test/mpi/fabric/offers.c \
	test/mpi/fabric/progress.c \
	test/mpi/fabric/rig.c \
	test/mpi/fabric/rig.h

# A program of its own, since it needs a GPU or a stand-in.
check_PROGRAMS += test/mpi/fabric/on_gpu
if HAVE_CUDA
TESTS += test/mpi/fabric/on_gpu.sh
endif
test_mpi_fabric_on_gpu_CPPFLAGS = $(test_mpi_fabric_suite_CPPFLAGS)
test_mpi_fabric_on_gpu_LDADD = $(test_mpi_fabric_suite_LDADD)
test_mpi_fabric_on_gpu_SOURCES = test/mpi/fabric/gpu.c test/mpi/fabric/rig.c
CLEANFILES += test/mpi/fabric/on_gpu.sh

test/mpi/fabric/on_gpu.sh: Makefile
	$(AM_V_GEN)$(MKDIR_P) test/mpi/fabric && \
	echo "$(WITH_STAND_IN) TEST_MEMORY=cuda exec '$(abs_builddir)/test/mpi/fabric/on_gpu' \"\$$@\"" >$@

FABRIC_RUNS = test/mpi/fabric/shm.sh test/mpi/fabric/ofi.sh
TESTS += $(FABRIC_RUNS)
CLEANFILES += $(FABRIC_RUNS)

$(FABRIC_RUNS): Makefile
	$(AM_V_GEN)$(MKDIR_P) test/mpi/fabric && \
	echo "XFER_PROVIDERS=`basename $@ .sh` exec '$(abs_builddir)/test/mpi/fabric/suite' \"\$$@\"" >$@
