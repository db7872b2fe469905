#!/usr/bin/env bash
# The stand-ins run the kernels' source on the CPU. This shows that it also compiles for GPUs, and that the PTX
# which the cuda module holds came from it.
set -euo pipefail
ptx=${top_srcdir:?}/plugins/cuda/kernel.ptx
cd "$top_srcdir/plugins/gpu"
grep -q "checksum is $(cat kernel.h kernel.cu | cksum)\$" "$ptx" ||
    { echo "kernel.ptx is out of date: see plugins/cuda/make_ptx" && exit 1; }

ptxas=$(PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v ptxas) ||
    { echo "skipped: there is no ptxas" && exit 77; }
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
for gpu in sm_75 sm_90; do
    "$ptxas" --warning-as-error --warn-on-spills --gpu-name $gpu "$ptx" -o "$scratch/kernel.cubin"
done

[[ $(clang --print-targets 2>/dev/null) == *amdgcn* ]] || { echo "skipped: there is no clang for AMD GPUs" && exit 77; }
clang -x hip --cuda-device-only --offload-arch=gfx90a -nogpuinc -nogpulib -O3 -Wall -Wextra -Werror -S \
    -o "$scratch/kernel.s" kernel.cu
for instruction in global_{load,store}_dword{,x2,x4} atomic_add_x2; do
    grep -q "$instruction " "$scratch/kernel.s" || { echo "the code for AMD GPUs has no $instruction" && exit 1; }
done
