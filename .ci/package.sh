# shellcheck shell=bash disable=SC2154 # .ci/run sets scratch and configure_options, and suites.sh cached_compiler
# What a release is made of: the tarball, the installed files, the ABI, and a build for another CPU.

step_abi() {
    need build && attempt "the ABI" make_in build abi-check
}

# Otherwise a file that only some configuration needs could be missing unseen.
tarball_is_whole() {
    ! git ls-files -- ':!.*' | grep -vxFf <(tar -tf "$scratch/xfer.tar.gz" | cut -d/ -f2-)
}

make_tarball() {
    rm -f build/xfer-*.tar.gz && quietly make_in build dist && mv build/xfer-*.tar.gz "$scratch/xfer.tar.gz"
}

step_tarball() {
    need build && attempt "make dist" make_tarball && attempt "the tarball has every file" tarball_is_whole
}

# This is also the build with no optional dependency.
step_distcheck() {
    local without=(--without-{ucx,libfabric,cuda,nccl,nixl,mpi,curl,pmix,expat,python,cmocka})
    need tarball
    unset CI # which would make a missing provider a failure
    attempt "make distcheck" quietly \
        make_in build distcheck DISTCHECK_CONFIGURE_FLAGS="--enable-werror CFLAGS=-O0 ${without[*]}"
}

unpack_tarball() {
    tar -xf "$scratch/xfer.tar.gz" -C "$1" --strip-components=1
}

clone() {
    git clone -q "file://$PWD" "$1" && autoreconf -i "$1"
}

# build_and_install SOURCE PREFIX
build_and_install() {
    mkdir "$1/build" &&
        (cd "$1/build" && ../configure --prefix="$2" "$cached_compiler" "${configure_options[@]}") &&
        make_in "$1/build" && make_in "$1/build" install
}

# install_from NAME COMMAND: the command fills a folder with the source, which is gone by the end.
install_from() {
    local source=$scratch/$1/source
    rm -rf "${scratch:?}/$1" && mkdir -p "$source" && "$2" "$source" &&
        build_and_install "$source" "$scratch/$1/prefix" && rm -rf "$source"
}

step_from_tarball() {
    need tarball
    attempt "install from the tarball" quietly install_from tarball unpack_tarball
}

step_from_clone() {
    need build && attempt "install from a clone" quietly install_from clone clone
}

step_installed() {
    local origin
    for origin in tarball clone; do
        need from_$origin && attempt "use what the $origin installed" \
            quietly test/package/installed.sh "$scratch/$origin/prefix" build
    done
}

# Unpacked rather than installed, so that the machine's own packages stay as they are.
fetch_arm_libraries() (
    local package apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User=root
        -o Dir::State="$1/apt" -o Dir::State::status=/dev/null -o Dir::Cache="$1/apt")
    mkdir -p "$1/apt/lists/partial" && cd "$1/apt" && "${apt[@]}" update &&
        "${apt[@]}" download libhwloc{-dev,15} libsodium{-dev,23} libjansson{-dev,4} libudev1 || exit
    for package in *.deb; do
        dpkg -x "$package" "$1" || exit
    done
)

cross_build() (
    local root=$scratch/arm/root
    local libraries=$root/usr/lib/aarch64-linux-gnu
    rm -rf "$scratch/arm" && fetch_arm_libraries "$root" && cd "$scratch/arm" || exit
    PKG_CONFIG_SYSROOT_DIR=$root PKG_CONFIG_LIBDIR=$libraries/pkgconfig ../../../configure --host=aarch64-linux-gnu \
        --enable-werror --without-{cuda,nccl,mpi} CFLAGS=-O0 CPPFLAGS="-I$root/usr/include/aarch64-linux-gnu" \
        LDFLAGS="-Wl,-rpath-link,$libraries" &&
        make_in . && readelf -h .libs/xfer_perf | grep AArch64
)

step_cross() {
    need build && attempt "build for aarch64" quietly cross_build
}
