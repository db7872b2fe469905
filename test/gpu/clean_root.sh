#!/usr/bin/env bash
# The pack runs in a root that has nothing else but a shell, first with no driver and then with the stand-in.
# Arguments go to its `run`, in place of --quick.
set -euo pipefail
(($#)) || set -- --quick
unshare --mount --net true || { echo "skipped: it needs root, to make namespaces" && exit 77; }
root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT

"${top_srcdir:?}/test/gpu/pack" "$root/pack.tar.gz" "${top_builddir:?}"
tar -C "$root" -xzf "$root/pack.tar.gz"
mkdir -p "$root"/{proc,sys,dev,tmp,driver,usr/bin}
for tool in bash env dirname grep; do
    cp "$(type -P $tool)" "$root/usr/bin"
done
libc=$(ldd "$root/usr/bin/bash" | grep -oE '/\S*/libc\.so\.6')
{ ldd "$root"/usr/bin/* | grep -oE '\s/\S+' && printf '%s\n' "${libc%/*}"/lib{m.so.6,dl.so.2,rt.so.1,pthread.so.0,resolv.so.2}; } |
    sort -u | xargs cp --parents -t "$root"

in_root() {
    # shellcheck disable=SC2016 # the inner shell expands them
    unshare --mount --net bash -ec '
        ip link set lo up
        mount --rbind /proc "$0/proc" && mount --rbind /dev "$0/dev" && mount -t sysfs sysfs "$0/sys"
        exec chroot "$0" env -i PATH=/usr/bin LD_LIBRARY_PATH=/driver /xfer-gpu/run "$@"' "$root" "$@"
}

status=0
in_root "$@" || status=$?
((status == 77))
cp "$top_builddir/test/gpu/stand_in/.libs/libcuda.so.1" "$root/driver"
in_root "$@"
