ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -D_GNU_SOURCE -include config.h -I$(top_srcdir)/include -I$(top_srcdir)/src
# Nothing may replace a function of ours, so calls within a library are direct and can be inlined.
# A vector load of two fields that were just stored apart has to wait for both, which slowed small messages.
AM_CFLAGS = -std=c11 -pthread -fno-semantic-interposition -fno-tree-slp-vectorize -Wall -Wextra \
    $(WERROR_CFLAGS)

# A program links the shared library unless it says otherwise.
LDADD = libxfer.la
# Tests of the public calls, and tests of what is behind them.
TEST_CPPFLAGS = $(AM_CPPFLAGS) -I$(top_srcdir)/test $(CMOCKA_CFLAGS)
TEST_LIBS = libxfer.la $(CMOCKA_LIBS)
UNIT_CPPFLAGS = $(TEST_CPPFLAGS) $(HWLOC_CFLAGS) $(SODIUM_CFLAGS)
UNIT_LIBS = libxfer-core.la $(CMOCKA_LIBS)

# A module is xfer-NAME.la in pkglib_LTLIBRARIES, with no folder in its name, and does not link libxfer.
# The loader looks for xfer-NAME.so in XFER_MODULE_PATH if that is set. Otherwise it looks in xfer/ beside
# the loaded libxfer, which is where they are installed, and then beside libxfer itself, which is where
# libtool builds them (.libs). So programs find their modules in a build tree and in a moved prefix alike.
MODULE_FLAGS = -module -avoid-version -shared -export-symbols-regex '^xfer_module$$'

AM_TESTS_ENVIRONMENT = \
	export XFER_MODULE_PATH='$(abs_top_builddir)/.libs' XFER_DEVICES=lo UCX_NET_DEVICES=lo; \
	export top_srcdir='$(abs_top_srcdir)' top_builddir='$(abs_top_builddir)';
TEST_EXTENSIONS = .sh
SH_LOG_COMPILER = bash

include_HEADERS = include/xfer.h
pkgconfig_DATA = xfer.pc

# The fragments add to these.
lib_LTLIBRARIES =
pkglib_LTLIBRARIES =
noinst_LTLIBRARIES =
check_LTLIBRARIES =
bin_PROGRAMS =
check_PROGRAMS =
dist_man_MANS =
TESTS =
EXTRA_DIST = README.md docs/speed.svg bootstrap test/fuzz/run.sh test/support/conda test/support/new_machine
CLEANFILES =

# Automake allows this only once.
.PHONY: python dist-python clean-python fuzz bench bench-rivals abi-check abi-record

include src/Makefile.inc
include src/team/Makefile.inc
include src/tools/Makefile.inc
if HAVE_UCX
include plugins/ucx/Makefile.inc
endif
if HAVE_LIBFABRIC
include plugins/ofi/Makefile.inc
include plugins/fi/Makefile.inc
endif
include plugins/gpu/Makefile.inc
if HAVE_CUDA
include plugins/cuda/Makefile.inc
endif
include plugins/rocm/Makefile.inc
if HAVE_CURL
include plugins/etcd/Makefile.inc
endif
if HAVE_PMIX
include plugins/pmix/Makefile.inc
endif
if HAVE_EXPAT
include plugins/xml/Makefile.inc
endif
include plugins/nccl/Makefile.inc
if HAVE_NIXL
include plugins/nixl/Makefile.inc
endif
include bindings/fortran/Makefile.inc
include bindings/python/Makefile.inc
include packaging/Makefile.inc
if HAVE_CMOCKA
include test/support/Makefile.inc
include test/unit/Makefile.inc
include test/conformance/Makefile.inc
include test/fault/Makefile.inc
include test/model/Makefile.inc
include test/topo/Makefile.inc
include test/gpu/Makefile.inc
if BUILD_FUZZERS
include test/fuzz/Makefile.inc
endif
include test/paths/Makefile.inc
include test/nccl/Makefile.inc
if HAVE_LIBFABRIC
include test/mpi/fabric/Makefile.inc
endif
include test/team/Makefile.inc
include test/verbs/provider/Makefile.inc
if HAVE_CURL
include test/directory/Makefile.inc
endif
endif
include test/compat/Makefile.inc
include test/examples/Makefile.inc
include test/tools/Makefile.inc
include test/mpi/Makefile.inc
include test/verbs/Makefile.inc
include test/bench/Makefile.inc
include test/manual/Makefile.inc
include test/package/Makefile.inc
include man/Makefile.inc
