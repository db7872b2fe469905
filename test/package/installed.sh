#!/usr/bin/env bash
# Uses an installed xfer that has every provider: the tools, the examples through pkg-config, and both plugins.
#
#     installed.sh PREFIX BUILD_FOLDER
#
# The build gives only the programs that load the plugins, from `make check`.
set -euo pipefail
tests=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=test/mpi/launch.sh
source "$tests/mpi/launch.sh"

die() {
    echo "$0: $*" >&2
    exit 1
}

[[ -d ${1-} && -d ${2-} ]] || die "give the prefix and the build folder"
isolate "$@" || die "network namespaces cannot be made here"
prefix=$(cd "$1" && pwd) build=$(cd "$2" && pwd)
choose_mpi "$build" || die "there is no MPI that was built with libfabric"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset XFER_MODULE_PATH XFER_PROVIDERS XFER_DIRECTORY LD_LIBRARY_PATH
export FI_PROVIDER_PATH=$prefix/lib/libfabric PKG_CONFIG_LIBDIR=$prefix/lib/pkgconfig
providers=(shm ucx ofi tcp)

run() {
    echo "---- $*" >&2
    timeout -k 5 120 "$@" </dev/null
}

use_the_tools() {
    local provider
    [[ $(run "$prefix/bin/xfer_info" --version) == *"$(pkg-config --modversion xfer)"* ]] ||
        die "xfer.pc has another version than xfer_info"
    run "$prefix/bin/xfer_info"
    for provider in "${providers[@]}"; do
        run "$prefix/bin/xfer_perf" --provider "$provider" --size 64K --seconds 0.05 --pool 4M --verify
    done
    run "${mpirun[@]}" -n 3 "$prefix/bin/xfer_perf" --test allreduce --size 64 --seconds 0.01 --pool 4M --verify
}

use_the_examples() {
    local example flags
    read -ra flags <<<"$(pkg-config --cflags --libs xfer)"
    for example in "$tests"/examples/*.c; do
        run cc -Wall -Wextra -Werror "$example" "${flags[@]}" -o example
        run env LD_LIBRARY_PATH="$prefix/lib" ./example
    done
}

use_the_nccl_plugin() {
    run env LD_LIBRARY_PATH="$prefix/lib" NCCL_NET_PLUGIN=xfer XFER_PROVIDERS=ofi \
        "$build/test/nccl/.libs/suite" 'ring/*' 'rccl_*'
}

use_the_libfabric_provider() {
    run "${mpirun[@]}" "${over_xfer[@]}" -n 2 env XFER_PROVIDERS=ucx FI_LOG_LEVEL=info FI_LOG_PROV=xfer \
        "$build/test/mpi/suite" messages collectives 2>log || die "$(tail -n 60 log)"
    grep ' provider=ucx' log || die "the MPI job did not run over xfer"
}

use_the_tools
use_the_examples
use_the_nccl_plugin
use_the_libfabric_provider
