#!/usr/bin/env bash
# The pack's Python script, on the stand-in for CUDA.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/xfer"
cp "${top_srcdir:?}"/bindings/python/xfer/*.py "${top_builddir:?}/bindings/python/.libs/_native.so" "$scratch/xfer"
PYTHONPATH=$scratch LD_LIBRARY_PATH=$top_builddir/test/gpu/stand_in/.libs:$top_builddir/.libs \
    timeout 120 python3 "$top_srcdir/test/gpu/tensors.py" cuda | grep 'read by ipc'
