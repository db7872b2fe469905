#!/usr/bin/env bash
# xfer's allreduce beside Open MPI's, on one host with a core for each rank. Run it in a build folder.
#
#     [MPI_PREFIX=...] allreduce.sh [RANKS [ROUNDS [SECONDS [BYTES...]]]]
set -euo pipefail
# shellcheck source=test/team/open_mpi.sh
source "$(dirname "$0")/../team/open_mpi.sh"
if ! isolate "$@" || ! use_open_mpi "$PWD"; then
    echo "$0: this needs Open MPI, and root or user namespaces" >&2
    exit 2
fi
sizes=("${@:4}")
((${#sizes[@]})) || sizes=(8 1024 65536 1048576 16777216)

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
build_with_mpi test/bench/allreduce.c "$scratch/allreduce"
open_mpirun -n "${1:-2}" --bind-to core "$scratch/allreduce" "${2:-15}" "${3:-0.05}" "${sizes[@]}"
