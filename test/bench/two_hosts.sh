# shellcheck shell=bash
# For a script that runs under `unshare --map-root-user --net --mount`: a second host, and ways to reach it.

export PATH=/usr/sbin:/sbin:$PATH XFER_KEY=none
unset XFER_DEVICES XFER_PROVIDERS UCX_NET_DEVICES

await() {
    for _ in {1..400}; do
        "$@" >/dev/null 2>&1 && return
        sleep 0.05
    done
    echo "never became true: $*" >&2
    return 1
}

# Sets `other` to a process of that host, and `on_other` to the words that run a command there.
# UCX finds interfaces in /sys, which shows the namespace of whoever mounted it.
start_other_host() {
    mount -t sysfs sysfs /sys
    unshare --net --mount "$(dirname "${BASH_SOURCE[0]}")/../support/new_machine" sleep 3600 &
    other=$!
    on_other=(nsenter -t "$other" --net --mount --wd="$PWD")
    await grep -x sleep "/proc/$other/comm"
    there ip link set lo up
}

there() {
    "${on_other[@]}" "$@"
}

# Brings up aN here as 10.9.N.1, and bN there as 10.9.N.2. Both devices start on this host.
plug() {
    ip link set "b$1" netns "$other"
    ip address add "10.9.$1.1/24" dev "a$1"
    ip link set "a$1" up
    there ip address add "10.9.$1.2/24" dev "b$1"
    there ip link set "b$1" up
}

lay_cable() {
    ip link add "a$1" type veth peer name "b$1"
    plug "$1"
    await grep -x up "/sys/class/net/a$1/operstate"
    await there grep -x up "/sys/class/net/b$1/operstate"
}

listens_there() {
    there ss -Hltn "sport = $1" | grep -q .
}
