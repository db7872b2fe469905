#!/usr/bin/env bash
# Uses an installed xfer that has every provider: the tools, the examples through pkg-config and CMake, and both
# plugins.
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

# solves RANKS COMMAND...
solves() {
    [[ $(run "${mpirun[@]}" -n "$@") == "$1 ranks, 280 steps, 0 differences"* ]] || die "the Jacobi example failed"
}

use_fortran() {
    local flags
    read -ra flags <<<"$(pkg-config --variable=fortran_source xfer) $tests/examples/jacobi.f90 $(pkg-config --libs xfer)"
    run gfortran -O2 "${flags[@]}" -o jacobi
    solves 3 env LD_LIBRARY_PATH="$prefix/lib" ./jacobi
}

# cmake_finds ARGUMENTS: in a project with no language.
cmake_finds() {
    rm -rf finding && mkdir finding
    printf '%s\n' 'cmake_minimum_required(VERSION 3.19)' 'project(finding NONE)' \
        "find_package(xfer $1 REQUIRED PATHS $PWD/moved NO_DEFAULT_PATH)" >finding/CMakeLists.txt
    run cmake -S finding -B finding/build &>finding/log
}

# On a copy, since the prefix may be moved.
use_cmake() {
    local version wanted
    version=$(pkg-config --modversion xfer)
    cp -a "$prefix" moved
    run cmake -S "$tests/examples" -B examples -DCMAKE_PREFIX_PATH="$PWD/moved" -DCMAKE_BUILD_TYPE=Release
    run cmake --build examples
    ! grep -rlF "$prefix/" examples || die "CMake used the prefix from which the copy was made"
    run examples/hello_put
    solves 2 env XFER_PROVIDERS=ofi examples/jacobi
    for wanted in "" "$version EXACT" "0.0.1...$version" "OPTIONAL_COMPONENTS Fortran"; do
        cmake_finds "$wanted" || die "CMake does not find xfer $wanted: $(<finding/log)"
    done
    for wanted in 999 "0.0.1 EXACT" "0.0.1...<$version" "COMPONENTS Fortran" "COMPONENTS Cobol"; do
        ! cmake_finds "$wanted" || die "CMake finds xfer $wanted"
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
use_fortran
use_cmake
use_the_nccl_plugin
use_the_libfabric_provider
