# NIXL's back end needs nothing of NIXL's to build, only a C++ compiler with NIXL's standard library.
AC_DEFUN([XFER_CHECK_NIXL], [
AC_ARG_WITH([nixl], [AS_HELP_STRING([--with-nixl], [build the back end for NIXL, which needs C++17 (default: if possible)])],
            [], [with_nixl=check])
xfer_problem="turned off"
AS_IF([test "$with_nixl" != no], [
    AC_MSG_CHECKING([for C++17 with libstdc++])
    xfer_problem="there is no C++17 compiler with libstdc++ for this CPU"
    AC_LANG_PUSH([C++])
    xfer_cxxflags=$CXXFLAGS
    CXXFLAGS="-std=c++17 $CXXFLAGS"
    dnl A cross build that lacks a C++ compiler is given the build machine's.
    AS_IF([test "$($CC -dumpmachine | cut -d- -f1)" = "$($CXX -dumpmachine 2>/dev/null | cut -d- -f1)"],
          [AC_LINK_IFELSE([AC_LANG_PROGRAM([[@%:@include <string>]], [[static_assert(_GLIBCXX_USE_CXX11_ABI);]])],
                          [xfer_problem= summary_nixl=yes])])
    CXXFLAGS=$xfer_cxxflags
    AC_LANG_POP([C++])
    AC_MSG_RESULT([${summary_nixl-no}])])
XFER_CONCLUDE([nixl], [NIXL])
])
