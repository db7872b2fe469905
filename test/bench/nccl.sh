#!/usr/bin/env bash
# The NCCL plugin beside xfer_perf and raw libfabric over TCP on loopback: the median of ROUNDS runs, in GB/s.
# Run it in a build folder, after `make check`.
#
#     nccl.sh [ROUNDS [SECONDS [CPU CPU]]]
set -euo pipefail
rounds=${1:-5} seconds=${2:-1} first=${3:-0} second=${4:-1}
export XFER_DEVICES=lo UCX_NET_DEVICES=lo

plugin() {
    XFER_PROVIDERS=$1 test/bench/nccl plugin "$2" "$3" "$seconds" "$first" "$second"
}

libfabric() {
    FI_PROVIDER=$1 test/bench/nccl libfabric "$2" "$3" "$seconds" "$first" "$second"
}

# It always has one buffer.
xfer_perf() {
    ./xfer_perf --test bw --provider "$1" --size "$2" --window 8 --seconds "$seconds" --cpus "$first,$second" --json |
        sed -E 's/.*"gb_per_s": ([0-9.]+).*/\1/'
}

cases=({plugin\ {ucx,ofi},libfabric\ {tcp,net}}\ {4096,524288}\ 8 {plugin,xfer_perf}\ {ucx,ofi}\ 524288\ 1)
declare -A rates
for ((round = 0; round < rounds; round++)); do
    for case in "${cases[@]}"; do
        read -ra words <<<"$case"
        rates[$case]+=$("${words[@]}")$'\n'
    done
done

printf '%-10s %-8s %7s %7s %6s\n' carrier provider bytes buffers GB/s
for case in "${cases[@]}"; do
    read -ra words <<<"$case"
    printf '%-10s %-8s %7s %7s %6.2f\n' "${words[@]}" "$(printf %s "${rates[$case]}" | sort -n | sed -n "$((rounds / 2 + 1))p")"
done
