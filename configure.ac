AC_PREREQ([2.69])
AC_INIT([xfer], [0.1.0])
AC_CONFIG_SRCDIR([include/xfer.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.14 foreign no-define subdir-objects tar-ustar -Wall -Werror])
AM_SILENT_RULES([yes])

: "${CFLAGS=-O2 -g}"
AC_PROG_CC
AC_PROG_CXX
AM_PROG_AR
LT_INIT([disable-static dlopen pic-only])
AS_IF([test "$enable_shared" != yes], [AC_MSG_ERROR([xfer loads modules, so it must be a shared library])])
PKG_PROG_PKG_CONFIG
PKG_INSTALLDIR
AC_SEARCH_LIBS([dlopen], [dl])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [make compiler warnings errors])])
AS_IF([test "$enable_werror" = yes], [AC_SUBST([WERROR_CFLAGS], [-Werror])])
AC_ARG_ENABLE([fuzzers], [AS_HELP_STRING([--enable-fuzzers],
    [build the targets of "make fuzz"; needs clang, and -fsanitize=address,undefined,fuzzer-no-link in CFLAGS])])
AM_CONDITIONAL([BUILD_FUZZERS], [test "$enable_fuzzers" = yes])

XFER_CHECK_HWLOC
XFER_CHECK_SODIUM
XFER_CHECK_JANSSON
XFER_CHECK_UCX
XFER_CHECK_LIBFABRIC
XFER_CHECK_CUDA
XFER_CHECK_NCCL
XFER_CHECK_NIXL
XFER_CHECK_MPI
XFER_CHECK_CURL
XFER_CHECK_PMIX
XFER_CHECK_EXPAT
XFER_CHECK_CMOCKA
XFER_CHECK_PYTHON

AC_CONFIG_FILES([Makefile xfer.pc])
AC_CONFIG_FILES([packaging/cmake/xfer-config.cmake packaging/cmake/xfer-config-version.cmake])
# The providers that libxfer knows by name, whether or not their modules are built. To add one, add its file.
AC_CONFIG_FILES([providers.def:src/transport/shm/provider.def:plugins/ucx/provider.def:plugins/ofi/provider.def:src/module/tcp/provider.def])
AC_OUTPUT

AC_MSG_NOTICE([xfer $PACKAGE_VERSION will be built with:

  prefix          $prefix
  compiler        $CC $CFLAGS $WERROR_CFLAGS
  shm provider    yes
  ucx provider    $summary_ucx
  ofi provider    $summary_libfabric
  tcp provider    yes
  CUDA headers    $summary_cuda
  etcd directory  $summary_curl
  PMIx launchers  $summary_pmix
  NCCL_TOPO_FILE  $summary_expat
  NIXL back end   $summary_nixl
  NCCL, to test   $summary_nccl
  MPI, to test    $summary_mpi
  Python, to test $summary_python
  test suites     $summary_cmocka
])
