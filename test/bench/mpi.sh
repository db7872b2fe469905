#!/usr/bin/env bash
# Open MPI over xfer beside the same Open MPI on its own transports, on one host and over TCP on loopback. They take
# ROUNDS turns, and a figure is the median of the samples in one placement of the cores: sharing a cache (near) or
# not (far). Needs root or user namespaces.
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

# measure CARRIER. Open MPI 5 still answers to "vader" for its shared memory. ob1-* is the line for xfer between
# hosts, here with that memory left out.
measure() {
    local options=(--mca pml ob1 --mca btl "self,${1#own-}" --mca btl_tcp_if_include lo)
    [[ $1 != xfer-* ]] || options=("${over_xfer[@]}" -x XFER_PROVIDERS="${1#xfer-}")
    [[ $1 != ob1-* ]] || options=("${between_hosts[@]/#self,*,ofi/self,ofi}" -x XFER_PROVIDERS="${1#ob1-}")
    : >"$scratch/probe"
    timeout 60 "${mpirun[@]}" "${options[@]}" --bind-to hwthread -n 2 "$scratch/mpi" "$scratch/probe"
}

# median CARRIER PLACEMENT TEST
median() {
    sed -n "s/^$2 $3 //p" "$scratch/$1" | sort -g | awk '{ all[NR] = $1 } END { print NR ? all[int(NR / 2) + 1] : "-" }'
}

row() {
    printf '%-6s %-10s %10s %10s %10s %10s %8s\n' "$@"
}

carriers=(own-vader xfer-shm own-tcp xfer-ucx xfer-ofi ob1-ofi)
for ((round = 0; round < rounds; round++)); do
    for carrier in "${carriers[@]}"; do
        measure "$carrier" >>"$scratch/$carrier"
    done
done

row cores carrier 'lat8 us' 'rate8 M/s' 'bw1M GB/s' 'held8 us' samples
for cores in near far; do
    for carrier in "${carriers[@]}"; do
        row "$cores" "$carrier" "$(median "$carrier" "$cores" lat8)" "$(median "$carrier" "$cores" rate8)" \
            "$(median "$carrier" "$cores" bw1M)" "$(median "$carrier" "$cores" held8)" \
            "$(grep -c "^$cores lat8" "$scratch/$carrier")"
    done
done
