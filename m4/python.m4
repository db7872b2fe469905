# Only `make python` and `make check` use the headers. pip finds its own.
AC_DEFUN([XFER_CHECK_PYTHON], [
AC_ARG_WITH([python], [AS_HELP_STRING([--with-python@<:@=PROGRAM@:>@],
    [the Python for "make python", which pip does not need (default: python3, if found)])], [], [with_python=check])
AS_CASE([$with_python], [yes|check], [xfer_python=python3], [xfer_python=$with_python])
xfer_problem="turned off"
AS_IF([test "$with_python" != no], [
    xfer_problem="$xfer_python is not Python 3.11 or later, with its headers"
    xfer_folder=$("$xfer_python" -c \
        'import sys, sysconfig; sys.version_info < (3, 11) or print(sysconfig.get_path("include"))' 2>/dev/null)
    AS_IF([test -f "$xfer_folder/Python.h"], [xfer_problem= summary_python="yes ($xfer_folder)"])])
AC_SUBST([PYTHON_CFLAGS], ["-isystem $xfer_folder"])
XFER_CONCLUDE([python], [PYTHON])
])
