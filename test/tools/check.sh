#!/usr/bin/env bash
# xfer_info --check against xfer_perf on another host. Each scene has two hosts of its own, and they run side
# by side, since they mostly wait.
# shellcheck disable=SC2317 # scenes are called by name
set -uo pipefail

info=${top_builddir:?}/xfer_info
address=10.9.0.2:5555
output=
failed=0

complain() {
    echo "FAIL (line ${BASH_LINENO[-2]}): $*"
    echo "$output"
    failed=1
}

# exits STATUS ARGUMENT...
exits() {
    output=$(timeout 120 "$info" "${@:2}")
    local status=$?
    ((status == $1)) || complain "${*:2} gave $status, not $1"
}

# check STATUS [ARGUMENT...]
check() {
    exits "$1" --check "$address" --json --timeout 30 "${@:2}"
}

has() {
    grep -Eq -- "$1" <<<"$output" || complain "no '$1'"
}

holds() {
    jq -e "$1" <<<"$output" >/dev/null || complain "not true: $1"
}

# path PROVIDER DEVICE STATE [WORDS OF THE REMEDY]
path() {
    holds "any(.paths[]; .provider == \"$1\" and .devices == \"$2\" and .state == \"$3\" and (.remedy | test(\"${4-}\")))"
}

stops_at() {
    holds ".paths == [] and (.default | .state == \"fails\" and .stage == \"$1\" and (.remedy | test(\"$2\")))"
}

listen() {
    start_other_host
    lay_cable 0
    "${on_other[@]}" env "$@" "$top_builddir/xfer_perf" --listen 0.0.0.0:5555 >/dev/null &
    listener=$!
    await listens_there 5555
}

# firewall RULE..., for what comes to the listener's host
firewall() {
    there nft "add table inet test; add chain inet test in { type filter hook input priority 0; }
        $(printf 'add rule inet test in %s\n' "$@")"
}

# In both directions, or libfabric would connect from the listener's side.
open_only() {
    firewall "tcp dport { $1 } accept" "tcp sport { $1 } accept" 'iifname b0 drop'
}

listener_survives() {
    there nft flush ruleset
    XFER_PROVIDERS=all timeout 60 "$top_builddir/xfer_perf" --connect "$address" --test put --size 4K --pool 4K \
        --seconds 0.01 --verify >/dev/null || complain "the listener no longer serves"
}

scene_open() {
    listen
    check 0
    holds '.default | .state == "works" and .provider == "ucx" and .devices == "a0" and .method == "served"'
    holds '[.paths[] | select(.state == "works") | .provider + " " + .devices] == ["ucx a0", "ofi a0", "tcp a0"]'
    path shm '' skipped
    path ucx lo skipped
    XFER_PROVIDERS=' TCP, shm' XFER_DEVICES=a0 exits 0 --check "$address"
    has '^  tcp  a0 +works, method served$'
    has '^  ofi  - +skipped$'
    has 'reason: +XFER_PROVIDERS excludes it'
    listener_survives
}

scene_firewall() {
    listen
    open_only 5555
    XFER_DEVICES=a0 check 3
    holds '.default | .state == "works" and .provider == "tcp"'
    path ucx a0 fails XFER_PORTS
    path ofi a0 fails XFER_PORTS
    path tcp a0 works
    listener_survives
}

scene_firewall_with_the_remedy() {
    export XFER_PORTS=20000-20019 XFER_DEVICES=a0
    listen XFER_DEVICES=b0
    open_only "5555, $XFER_PORTS"
    check 0
    holds '[.paths[] | select(.state == "works") | .provider] == ["ucx", "ofi", "tcp"]'
}

scene_published_port() {
    listen
    open_only 5555
    ip route add 10.8.0.0/24 via 10.9.0.2
    there nft 'add table ip publish; add chain ip publish in { type nat hook prerouting priority -100; }
        add rule ip publish in ip daddr 10.8.0.1 tcp dport 80 dnat to 10.9.0.2:5555'
    XFER_PROVIDERS=ucx,tcp address=10.8.0.1:80 check 3
    path ucx a0 fails 'Only the tcp provider'
    path ucx lo skipped
    path tcp a0 works
}

scene_what_is_ruled_out_is_no_failure() {
    export XFER_DEVICES=a0
    listen XFER_DEVICES=b0
    XFER_MODULE_PATH=/nonexistent check 0
    path ucx '' skipped
    path tcp a0 works
    XFER_PROVIDERS=ucx,tcp XFER_RMA=native check 0
    path tcp a0 skipped XFER_RMA
    XFER_PROVIDERS=tcp XFER_REQUIRE=rdma check 1
    holds '.default | .state == "fails" and (.remedy | test("XFER_REQUIRE"))'
    path tcp a0 skipped XFER_REQUIRE
}

scene_dead_cable() {
    listen XFER_PROVIDERS=ucx
    lay_cable 1
    firewall 'iifname b1 drop'
    XFER_PROVIDERS=ucx,tcp XFER_DEVICES=a0,a1 check 3
    path ucx a0 works
    path ucx a1 fails cable
    path tcp a0 skipped XFER_PROVIDERS
}

scene_large_packets_lost() {
    listen
    firewall 'tcp dport 5555 ct original bytes > 200000 drop'
    XFER_PROVIDERS=tcp XFER_DEVICES=a0 check 1 --timeout 5
    holds '.default.stage == "put"'
    path tcp a0 fails MTU
    listener_survives
}

scene_no_listener_reached() {
    export XFER_PROVIDERS=tcp
    listen XFER_KEY=secret
    check 1
    stops_at connect 'same XFER_KEY'
    export XFER_KEY=secret
    XFER_RMA=fast check 1
    stops_at open settings
    address=10.9.0.2:5556 check 1 --timeout 2
    stops_at connect 'Start xfer_perf'
    address=10.9.0.2 check 2
    stops_at connect HOST:PORT
    kill -STOP "$listener"
    check 1 --timeout 0.5
    kill -CONT "$listener"
    stops_at connect "listener's port"
    firewall 'iifname b0 drop'
    check 1 --timeout 0.5
    stops_at connect "listener's port"
    listener_survives
}

scene_busy_listener() {
    export XFER_PROVIDERS=tcp
    listen
    # A client that stops after its first size keeps the listener's turn.
    coproc "$top_builddir/xfer_perf" --connect "$address" --size 1:1M --pool 1M --seconds 0.5 --json
    local client=$COPROC_PID
    read -r -t 60 -u "${COPROC[0]}"
    kill -STOP "$client"
    check 1 --timeout 5
    kill -KILL "$client"
    stops_at messages 'one client at a time'
    listener_survives
}

# Stands in for a library that crashes or hangs.
signal_attempt() {
    local attempt checker report
    report=$(mktemp)
    "$info" --check 10.9.0.2:5556 --json --timeout "$2" >"$report" &
    checker=$!
    await grep -q '\.libs/' "/proc/$checker/cmdline" # past libtool's wrapper, which has children too
    await grep -q . "/proc/$checker/task/$checker/children"
    read -r attempt <"/proc/$checker/task/$checker/children"
    kill "-$1" "$attempt"
    wait "$checker"
    output=$(cat "$report" && rm "$report")
    holds ".default | .state == \"fails\" and (.reason | test(\"$3\")) and (.remedy | test(\"crashed or hung\"))"
}

scene_broken_library() {
    export XFER_PROVIDERS=shm
    start_other_host
    lay_cable 0
    signal_attempt KILL 20 Killed
    signal_attempt STOP 3 hung
}

if (($#)); then
    # shellcheck source=test/bench/two_hosts.sh
    source "${top_srcdir:?}/test/bench/two_hosts.sh"
    trap 'jobs -p | xargs -r kill -KILL 2>/dev/null || true; wait 2>/dev/null' EXIT
    ip link set lo up
    "$1"
    exit $failed
fi

for mistake in '--check' '--timeout 1' "--check $address --timeout "{0,-1,nan,1x} "--check $address --topology x"; do
    # shellcheck disable=SC2086 # several words
    exits 2 $mistake 2>/dev/null
done

apart=(unshare --map-root-user --net --mount)
if [[ ! -e $top_builddir/xfer-ucx.la || ! -e $top_builddir/xfer-ofi.la ]] ||
    ! PATH=/usr/sbin:/sbin:$PATH "${apart[@]}" sh -c 'ip link add x type veth && nft add table inet test'; then
    echo "it needs the ucx and ofi providers, and network namespaces with veth and nft"
    [[ ${CI-} == true || $failed == 1 ]] && exit 1
    exit 77
fi
declare -A scenes
for scene in $(compgen -A function scene_); do
    "${apart[@]}" bash "$0" "$scene" &
    scenes[$scene]=$!
done
for scene in "${!scenes[@]}"; do
    wait "${scenes[$scene]}" || { echo "FAIL: $scene" && failed=1; }
done
exit $failed
