#!/usr/bin/env bash
# xfer's allreduce beside Open MPI's, on one host with a core for each rank. Run it in a build folder.
#
#     [MPI_PREFIX=...] allreduce.sh [RANKS [ROUNDS [SECONDS [BYTES...]]]]
set -euo pipefail
top=$(cd "$(dirname "$0")/../.." && pwd)
# shellcheck source=test/team/open_mpi.sh
source "$top/test/team/open_mpi.sh"
sizes=("${@:4}")
((${#sizes[@]})) || sizes=(8 1024 65536 1048576 16777216)

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
build_with_mpi "$top" "$PWD" test/bench/allreduce.c "$scratch/allreduce"
open_mpirun -n "${1:-2}" --bind-to core "$scratch/allreduce" "${2:-15}" "${3:-0.05}" "${sizes[@]}"
