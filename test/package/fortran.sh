#!/usr/bin/env bash
# The Fortran module agrees with xfer.h, and programs that use it work when they are optimized.
set -euo pipefail
top=$(cd "${top_srcdir:-$(dirname "$0")/../..}" && pwd)
libraries=$(cd "${top_builddir:-$top/build}/.libs" && pwd)
header=$top/include/xfer.h module=$top/bindings/fortran/xfer.f90
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export FC=gfortran
unset XFER_PROVIDERS XFER_DIRECTORY
if ! command -v $FC >/dev/null || ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))'; then
    echo "skipped: the test of the Fortran module needs gfortran and Python 3.10"
    exit 77
fi

compare() {
    timeout 300 python3 "$top/test/package/fortran_module.py" "$1" "$module"
}

# notices SED_SCRIPT TEXT: after that edit of the header, the comparison fails and says the text.
notices() {
    local output
    sed "$1" "$header" >edited.h
    if output=$(compare edited.h) || [[ $output != *"$2"* ]]; then
        printf '%s\n' "After $1, the comparison did not say: $2" "$output"
        return 1
    fi
}

build() {
    timeout 120 $FC -std=f2018 -O2 -Wall -Wextra -Werror "$@"
}

compare "$header"
notices 's/^int xfer_arm(.*/&\nint xfer_new(xfer_peer *peer, uint64_t *sum);/' 'intent(inout) :: sum'
notices 's/^int xfer_progress(xfer_agent \*agent, int /int xfer_progress(xfer_agent *agent, int64_t /' 'change xfer_progress'
notices 's/^} xfer_access;/    int more;\n&/' 'integer(c_int) :: more = 0'
notices 's/^#define XFER_MAX_PARTS .*/#define XFER_MAX_PARTS 7/' 'XFER_MAX_PARTS = 7'
notices '/^int xfer_arm(/d' 'remove xfer_arm'

build -c "$module"
sed -n '/^program /,/^end program/p' "$top/man/xfer-fortran.7" >manual.f90
for program in manual.f90 "$top/test/package/calls.f90" "$top/test/examples/jacobi.f90"; do
    build -Wno-compare-reals "$program" xfer.o -L"$libraries" -Wl,-rpath,"$libraries" -lxfer
    timeout 120 ./a.out | tee output
done
grep -qx '1 ranks, 280 steps, 0 differences from the serial solution' output
