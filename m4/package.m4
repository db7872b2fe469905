# XFER_PACKAGE(option, VARIABLE, module, minimum version, header, function, required|optional, purpose)
#
# Adds --with-OPTION[=PREFIX], finds the module with pkg-config and proves that it links. Sets
# VARIABLE_CFLAGS and VARIABLE_LIBS, the conditional HAVE_VARIABLE, and $summary_OPTION.
AC_DEFUN([XFER_PACKAGE], [
AC_ARG_WITH([$1], [AS_HELP_STRING([--with-$1@<:@=PREFIX@:>@], [$8])], [],
            [with_$1=m4_if([$7], [required], [yes], [check])])
m4_if([$7], [required],
      [AS_IF([test "$with_$1" = no], [AC_MSG_ERROR([xfer cannot be built without $1])])])

xfer_prefix=
xfer_problem=
xfer_search=$PKG_CONFIG_PATH
AS_CASE([$with_$1], [yes|check], [], [no], [xfer_problem="turned off"], [xfer_prefix=${with_$1%/}])

dnl pkg-config would fall back to the system's copy, which is not what a prefix asks for.
AS_IF([test -n "$xfer_prefix"], [
    xfer_problem="no $3.pc under $xfer_prefix"
    for xfer_dir in "$xfer_prefix"/lib/*/pkgconfig "$xfer_prefix"/lib64/pkgconfig "$xfer_prefix"/lib/pkgconfig; do
        AS_IF([test -f "$xfer_dir/$3.pc"], [
            xfer_problem=
            export PKG_CONFIG_PATH="$xfer_dir${xfer_search:+:$xfer_search}"])
    done])

AS_IF([test -z "$xfer_problem"],
      [PKG_CHECK_MODULES([$2], [$3 >= $4], [], [xfer_problem="pkg-config finds no $3 $4 or later"])])

AS_IF([test -z "$xfer_problem"], [
    summary_$1="yes ($3 $($PKG_CONFIG --modversion $3 2>/dev/null))"
    AS_IF([test -n "$xfer_prefix"], [$2_LIBS="$$2_LIBS -Wl,-rpath,$($PKG_CONFIG --variable=libdir $3)"])
    xfer_cppflags=$CPPFLAGS xfer_libs=$LIBS
    CPPFLAGS="$$2_CFLAGS $CPPFLAGS" LIBS="$$2_LIBS $LIBS"
    AC_LINK_IFELSE([AC_LANG_PROGRAM([[
@%:@include <setjmp.h>
@%:@include <stdarg.h>
@%:@include <stddef.h>
@%:@include <stdint.h>
@%:@include <$5>]], [[void *volatile call = (void *)$6; return !call;]])],
                   [], [xfer_problem="a program that uses <$5> does not build; see config.log"])
    CPPFLAGS=$xfer_cppflags LIBS=$xfer_libs])
PKG_CONFIG_PATH=$xfer_search

XFER_CONCLUDE([$1], [$2])
])

# XFER_CONCLUDE(option, VARIABLE): acts on $xfer_problem, which is empty if the dependency was found.
AC_DEFUN([XFER_CONCLUDE], [
AS_IF([test -z "$xfer_problem"], [AC_DEFINE([HAVE_$2], [1], [Whether $1 was found.])],
      [test "$with_$1" = check || test "$with_$1" = no], [summary_$1="no ($xfer_problem)"],
      [AC_MSG_ERROR([$1 is needed, but: $xfer_problem])])
AM_CONDITIONAL([HAVE_$2], [test -z "$xfer_problem"])
])
