#!/usr/bin/env bash
# The stand-in does not run the copy kernel, so at least have CUDA's assembler accept it.
set -euo pipefail
ptxas=$(PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v ptxas) ||
    { echo "skipped: there is no ptxas" && exit 77; }
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"${top_builddir:?}/test/gpu/print_kernel" >"$scratch/kernel.ptx"
for gpu in sm_75 sm_90; do
    "$ptxas" --warning-as-error --gpu-name $gpu "$scratch/kernel.ptx" -o "$scratch/kernel.cubin"
done
