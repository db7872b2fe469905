# Only the tests on a real GPU use NCCL. The plugin needs neither its header nor its library.
AC_DEFUN([XFER_CHECK_NCCL], [
AC_ARG_WITH([nccl], [AS_HELP_STRING([--with-nccl@<:@=PREFIX@:>@], [build the tests that run NCCL (default: if found)])],
            [], [with_nccl=check])
xfer_problem="turned off"
AS_IF([test "$with_nccl" != no], [
    AC_MSG_CHECKING([for NCCL and the CUDA runtime])
    xfer_problem="a program that uses NCCL and the CUDA runtime does not build"
    xfer_prefix=${CUDA_CFLAGS#-I}
    NCCL_CFLAGS=$CUDA_CFLAGS
    NCCL_LIBS="-L${xfer_prefix%/include}/lib64 -lnccl -lcudart"
    AS_CASE([$with_nccl], [yes|check], [], [
        NCCL_CFLAGS="-I$with_nccl/include $NCCL_CFLAGS"
        NCCL_LIBS="-L$with_nccl/lib -Wl,-rpath,$with_nccl/lib $NCCL_LIBS"])
    xfer_cppflags=$CPPFLAGS xfer_libs=$LIBS
    CPPFLAGS="$NCCL_CFLAGS $CPPFLAGS" LIBS="$NCCL_LIBS $LIBS"
    AC_LINK_IFELSE([AC_LANG_PROGRAM([[@%:@include <nccl.h>]], [[return ncclGroupStart() + cudaSetDevice(0);]])],
                   [xfer_problem= summary_nccl=yes])
    CPPFLAGS=$xfer_cppflags LIBS=$xfer_libs
    AC_MSG_RESULT([${summary_nccl-no}])])
AC_SUBST([NCCL_CFLAGS])
AC_SUBST([NCCL_LIBS])
XFER_CONCLUDE([nccl], [NCCL])
])
