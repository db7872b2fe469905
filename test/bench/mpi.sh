#!/usr/bin/env bash
# Open MPI over xfer beside the same Open MPI on its own transports, on one host and over TCP on loopback. Prints
# the median of ROUNDS runs of each, which take turns. Needs root or user namespaces.
#
#     [ROUNDS=5] test/bench/mpi.sh BUILD_FOLDER [PREFIX]
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=test/mpi/launch.sh
source "$here/../mpi/launch.sh"

die() {
    echo "$0: $1" >&2
    exit 2
}

[[ -f ${1-}/.libs/libxfer-fi.so ]] || die "name a build folder that has the libfabric provider"
isolate "$@" || die "network namespaces cannot be made here"
if ! choose_mpi "$(cd "$1" && pwd)" "${2-}" || [[ $mpi == mpich ]]; then
    die "there is no Open MPI that was built with libfabric"
fi
rounds=${ROUNDS:-5}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"${mpicc[@]}" "$here/mpi.c" -o "$scratch/mpi"

# measure CARRIER. Open MPI 5 still answers to "vader" for its shared memory.
measure() {
    local options=("${over_xfer[@]}" -x XFER_PROVIDERS="${1#xfer-}")
    [[ $1 == xfer-* ]] || options=(--mca pml ob1 --mca btl "self,${1#own-}" --mca btl_tcp_if_include lo)
    timeout 60 "${mpirun[@]}" "${options[@]}" --bind-to hwthread -n 2 "$scratch/mpi" 0.1
}

# median CARRIER COLUMN
median() {
    cut -d' ' -f"$2" "$scratch/$1" | sort -g | sed -n "$((rounds / 2 + 1))p"
}

carriers=(own-vader xfer-shm own-tcp xfer-ucx xfer-ofi)
for ((round = 0; round < rounds; round++)); do
    for carrier in "${carriers[@]}"; do
        measure "$carrier" >>"$scratch/$carrier"
    done
done

printf '%-10s %10s %10s %10s\n' carrier 'lat8 us' 'rate8 M/s' 'bw1M GB/s'
for carrier in "${carriers[@]}"; do
    printf '%-10s %10s %10s %10s\n' "$carrier" "$(median "$carrier" 2)" "$(median "$carrier" 4)" "$(median "$carrier" 6)"
done
