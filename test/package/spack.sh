#!/usr/bin/env bash
if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))'; then
    echo "skipped: the test of the Spack recipe needs Python 3.10"
    exit 77
fi
exec timeout 120 python3 "$(dirname "$0")/spack_recipe.py" "${top_srcdir:-$(dirname "$0")/../..}"
