# Only the headers are needed: the driver is loaded at run time, so one build suits hosts with no GPU too.
AC_DEFUN([XFER_CHECK_CUDA], [
AC_ARG_WITH([cuda], [AS_HELP_STRING([--with-cuda@<:@=PREFIX@:>@], [use the CUDA headers (default: if found)])],
            [], [with_cuda=check])
AS_CASE([$with_cuda],
        [no], [xfer_problem="turned off"],
        [yes|check], [
            AC_PATH_PROG([NVCC], [nvcc])
            xfer_beside_nvcc=${NVCC:+$(dirname "$(dirname "$(readlink -f "$NVCC")")")}
            XFER_FIND_CUDA([${CUDA_HOME:+"$CUDA_HOME"} ${xfer_beside_nvcc:+"$xfer_beside_nvcc"} /usr/local/cuda /usr])],
        [XFER_FIND_CUDA(["$with_cuda"])])
AC_SUBST([CUDA_CFLAGS])
XFER_CONCLUDE([cuda], [CUDA])
])

# XFER_FIND_CUDA(prefixes)
AC_DEFUN([XFER_FIND_CUDA], [
AC_MSG_CHECKING([for cuda.h])
xfer_problem="no usable cuda.h of CUDA 12.4 or later under $(echo $1)"
xfer_cppflags=$CPPFLAGS
for xfer_prefix in $1; do
    test -f "$xfer_prefix/include/cuda.h" || continue
    CPPFLAGS="-I$xfer_prefix/include $xfer_cppflags"
    AC_COMPILE_IFELSE([AC_LANG_PROGRAM([[@%:@include <cuda.h>]], [[char recent[CUDA_VERSION >= 12040 ? 1 : -1];]])], [
        xfer_problem=
        CUDA_CFLAGS="-I$xfer_prefix/include"
        summary_cuda="yes ($xfer_prefix)"
        break])
done
CPPFLAGS=$xfer_cppflags
AC_MSG_RESULT([${summary_cuda-no}])
])
