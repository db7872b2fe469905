#!/usr/bin/env bash
# The pack runs in a root that has nothing else but a shell, first with no driver and then with each stand-in.
# Arguments go to its `run`, in place of --quick.
set -euo pipefail
(($#)) || set -- --quick
unshare --mount --net true || { echo "skipped: it needs root, to make namespaces" && exit 77; }
root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT

"${top_srcdir:?}/test/gpu/pack" "$root/pack.tar.gz" "${top_builddir:?}"
tar -C "$root" -xzf "$root/pack.tar.gz"
mkdir -p "$root"/{proc,sys,dev/shm,tmp,driver,usr/bin}
ln -s /proc/self/fd "$root/dev/fd"
for tool in bash env dirname grep nproc timeout; do
    cp "$(type -P $tool)" "$root/usr/bin"
done
libc=$(ldd "$root/usr/bin/bash" | grep -oE '/\S*/libc\.so\.6')
{ ldd "$root"/usr/bin/* | grep -oE '\s/\S+' && printf '%s\n' "${libc%/*}"/lib{m.so.6,dl.so.2,rt.so.1,pthread.so.0,resolv.so.2}; } |
    sort -u | xargs cp --parents -t "$root"

in_root() {
    # shellcheck disable=SC2016 # the inner shell expands them
    unshare --mount --net bash -ec '
        ip link set lo up
        mount --rbind /proc "$0/proc" && mount -t sysfs sysfs "$0/sys"
        for device in null zero urandom; do touch "$0/dev/$device" && mount --bind /dev/$device "$0/dev/$device"; done
        exec chroot "$0" env -i PATH=/usr/bin LD_LIBRARY_PATH=/driver /xfer-gpu/run "$@"' "$root" "$@"
}

status=0
in_root "$@" || status=$?
((status == 77))
stand_ins=$top_builddir/test/gpu/stand_in/.libs
cp "$stand_ins/libcuda.so.1" "$root/driver"
in_root "$@"
rm "$root/driver/libcuda.so.1"
cp "$stand_ins"/lib{amdhip64,hiprtc}.so.7 "$root/driver"
touch "$root/dev/kfd" # by which xfer knows a host with AMD's GPUs
in_root "$@"
