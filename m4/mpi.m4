# Only the tests of the libfabric provider use MPI. Its compiler wrapper tells the flags, since Open MPI and MPICH
# name their pkg-config files differently.
AC_DEFUN([XFER_CHECK_MPI], [
AC_ARG_WITH([mpi], [AS_HELP_STRING([--with-mpi@<:@=PREFIX@:>@], [build the tests that run MPI (default: if found)])],
            [], [with_mpi=check])
xfer_problem="turned off"
AS_IF([test "$with_mpi" != no], [
    AC_MSG_CHECKING([for MPI])
    xfer_problem="a program does not build with the flags of mpicc"
    AS_CASE([$with_mpi], [yes|check], [MPI_PREFIX=], [MPI_PREFIX=${with_mpi%/}])
    for xfer_flag in $("${MPI_PREFIX:+$MPI_PREFIX/bin/}mpicc" -show 2>/dev/null); do
        AS_CASE([$xfer_flag],
                [-I*], [MPI_CFLAGS="$MPI_CFLAGS -isystem ${xfer_flag@%:@-I}"],
                [-L*|-l*|-Wl,*], [MPI_LIBS="$MPI_LIBS $xfer_flag"])
    done
    xfer_cppflags=$CPPFLAGS xfer_libs=$LIBS
    CPPFLAGS="$MPI_CFLAGS $CPPFLAGS" LIBS="$MPI_LIBS $LIBS"
    AC_LINK_IFELSE([AC_LANG_PROGRAM([[@%:@include <mpi.h>]], [[return MPI_Finalize();]])],
                   [xfer_problem= summary_mpi=yes])
    CPPFLAGS=$xfer_cppflags LIBS=$xfer_libs
    AC_MSG_RESULT([${summary_mpi-no}])])
AC_SUBST([MPI_CFLAGS])
AC_SUBST([MPI_LIBS])
AC_SUBST([MPI_PREFIX])
XFER_CONCLUDE([mpi], [MPI])
])
