#!/usr/bin/env bash
# The header stands alone in each language, under whichever of the compilers are installed. CI needs all.
set -euo pipefail
include=${top_srcdir:-$(dirname "$0")/../..}/include
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
tried=0

# compiles COMPILER LANGUAGE STANDARD...
compiles() {
    local standard
    [[ ${CI-} == true ]] || command -v "$1" >/dev/null || return 0
    for standard in "${@:3}"; do
        echo "$1 -std=$standard"
        timeout 60 "$1" -x "$2" -std="$standard" -pedantic -Wall -Wextra -Wundef -Werror -I"$include" -S \
            -o "$scratch/program.s" - <<'C'
#include <xfer.h>
#include <xfer.h>
int main(void) { return !xfer_version(); }
C
        # Not a mangled name, which the library would lack.
        grep -qw xfer_version "$scratch/program.s"
        tried=$((tried + 1))
    done
}

compiles gcc c c99 c11
compiles clang c c99 c11
compiles g++ c++ c++11 c++17
compiles clang++ c++ c++11 c++17
if ((tried == 0)); then
    echo "skipped: there is neither gcc nor clang"
    exit 77
fi
