#!/usr/bin/env bash
# xfer's allreduce, allgather and alltoall beside Open MPI's, with a core for each rank: through shared memory, and
# over TCP on loopback. Run it in a build folder.
#
#     [MPI_PREFIX=...] [ONLY=shm|tcp] [PROVIDER=ucx|ofi|tcp] collectives.sh [RANKS [ROUNDS [SECONDS [BYTES...]]]]
set -euo pipefail
# shellcheck source=test/team/open_mpi.sh
source "$(dirname "$0")/../team/open_mpi.sh"
if ! isolate "$@" || ! use_open_mpi "$PWD"; then
    echo "$0: this needs Open MPI, and root or user namespaces" >&2
    exit 2
fi
ranks=${1:-2} sizes=("${@:4}")
((${#sizes[@]})) || sizes=(8 256 4096 32768 262144 4194304)

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
build_with_mpi test/bench/collectives.c "$scratch/collectives"
for path in ${ONLY:-shm tcp}; do
    case $path in
    shm) export XFER_PROVIDERS=shm ;;
    tcp) export XFER_PROVIDERS=${PROVIDER:-ucx,ofi,tcp} OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo ;;
    *) echo "$0: ONLY is shm or tcp, not $path" >&2 && exit 2 ;;
    esac
    echo "Collectives over $path, beside Open MPI ${mpi#openmpi}: the median microseconds of $ranks ranks, by the bytes in a block"
    open_mpirun -n "$ranks" --bind-to core "$scratch/collectives" "${2:-15}" "${3:-0.003}" "${sizes[@]}"
done
