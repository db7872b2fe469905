# shellcheck shell=bash disable=SC2154 # .ci/run sets scratch and configure_options
# The ordinary build, and its tests on Debian's libraries and on conda-forge's newer ones.

packages=(git ccache g++ clang libclang-rt-dev llvm clang-format clang-tidy shellcheck mandoc abigail-tools
    cmake python3-dev python3-venv gcc-aarch64-linux-gnu libc6-dev-arm64-cross)

# The builds that are installed find their objects here, though they are made in other folders.
export CCACHE_NOHASHDIR=1
cached_compiler='CC=ccache gcc'

install_packages() {
    apt-get -qq update &&
        DEBIAN_FRONTEND=noninteractive apt-get -qq -y --no-install-recommends install "$@" >/dev/null
}

# make_in FOLDER ARGUMENT...
make_in() {
    make -s -C "$1" -j"$(nproc)" LIBTOOLFLAGS=--quiet "${@:2}"
}

# tests_of BUILD_FOLDER
tests_of() {
    # shellcheck disable=SC2016 # make expands it
    make -s -C "$1" --eval='list-tests: ; @printf "%s\n" $(TESTS)' list-tests
}

# attempt_tests BUILD_FOLDER COMMAND...: counts each test that a `make check` there runs.
attempt_tests() {
    local results result status=0
    find "$1/test" -name '*.trs' -delete
    "${@:2}" || status=$?
    mapfile -t results < <(find "$1/test" -name '*.trs' | sort)
    for result in "${results[@]}"; do
        if grep -qx ':global-test-result: PASS' "$result"; then
            record PASS "$current_step: $result"
        else # A skip too: here everything that a test needs is installed.
            record FAIL "$current_step: ${result%.trs}"
            echo "---- ${result%.trs}.log, without the tests that passed"
            grep -vE '^\[ +(RUN|OK|[0-9]+ ms) +\]' "${result%.trs}.log" | tail -n 100
        fi
    done
    ((status == 0 && ${#results[@]} > 0))
}

# attempt_some_tests BUILD_FOLDER GREP_ARGUMENT...
attempt_some_tests() {
    attempt_tests "$1" make_in "$1" -j"$(($(nproc) + 1))" check TESTS="$(tests_of "$1" | grep -E "${@:2}" | xargs)"
}

step_packages() {
    attempt packages install_packages "${packages[@]}"
}

# With an empty list of tests, this installs and builds what they need.
step_build() {
    attempt build quietly env MAKEFLAGS="TESTS= ${MAKEFLAGS-}" \
        ./bootstrap check "$cached_compiler" "${configure_options[@]}" --with-cmocka
}

step_check() {
    need build && attempt_tests build ./bootstrap check
}

step_conda() {
    attempt "install the newer UCX, libfabric and Open MPI" quietly test/support/conda newer
    attempt "install MPICH" quietly test/support/conda mpich
}

# loads_from PREFIX MODULE LIBRARY
loads_from() {
    [[ $(ldd "build/.libs/xfer-$2.so") == *"$3 => $1/"* ]]
}

# UCX ends a zero-copy send twice if its peer dies. Only its newer versions list their protocols.
avoids_zero_copy() {
    local protocols
    protocols=$(XFER_RMA=native UCX_PROTO_INFO=y build/xfer_perf --provider ucx --test put --size 1M --seconds 0.01) &&
        [[ $protocols == *"software emulation"* && $protocols != *zero-copy* ]]
}

# The modules stay as they were built against Debian's versions, as a user's would across an upgrade.
step_newer() {
    need build && need conda || return
    export LD_LIBRARY_PATH=$scratch/newer/lib TEST_EXCEPT='huge/*'
    attempt "the newer UCX loads" loads_from "$scratch/newer" ucx libucp.so.0
    attempt "the newer libfabric loads" loads_from "$scratch/newer" ofi libfabric.so.1
    attempt "the newer UCX sends nothing zero-copy over TCP" avoids_zero_copy
    attempt "the module keeps its contract on the newer UCX" quietly build/test/unit/provider '*_ucx'
    attempt "the two libfabrics connect" quietly test/package/versions.sh build "$scratch/newer" ofi ofi
    attempt "UCX 1.13 and the newer one give way" quietly test/package/versions.sh build "$scratch/newer" ucx,tcp tcp
    attempt_some_tests build 'test/conformance/(ucx|ofi)-|test/mpi/fabric/'
}

# Debian's Open MPI is in step_check.
step_mpi() {
    local mpi layout
    need build && need conda || return
    for mpi in newer mpich; do
        for layout in one-host two-hosts; do
            attempt "MPI from $mpi: $layout" quietly test/mpi/run build $layout "$scratch/$mpi"
        done
        attempt "teams under the launcher from $mpi" quietly \
            env top_builddir="$PWD/build" MPI_PREFIX="$scratch/$mpi" bash test/team/mpirun.sh
    done
}
