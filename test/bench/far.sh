#!/usr/bin/env bash
# Gets, puts and large messages over a long path, each beside iperf3 on the same path. Fails if one reaches
# less than 85% of it. Needs iperf3, /dev/net/tun, and root or user namespaces.
#
#     [PROVIDERS='ucx ofi tcp'] [TESTS='get put bw'] [LINKS=1] test/bench/far.sh BUILD_FOLDER ROUND_TRIP_MS
set -euo pipefail

if [[ ${1-} != --inside ]]; then
    [[ -x ${1-}/test/bench/delay && ${2-} ]] || { echo "usage: $0 BUILD_FOLDER ROUND_TRIP_MS" >&2 && exit 2; }
    exec unshare --map-root-user --net --mount bash "$0" --inside "$@"
fi
build=$2
round_trip=$3
# shellcheck source=test/bench/two_hosts.sh
source "$(dirname "$0")/two_hosts.sh"
missed=0
trap 'jobs -p | xargs -r kill 2>/dev/null || true' EXIT

# Linux's default limits on socket buffers would hold every program to about 3 MiB a round trip.
start_other_host
buffers=(sysctl -q net.ipv4.tcp_{r,w}mem='4096 131072 67108864')
"${buffers[@]}"
there "${buffers[@]}"
for ((n = 0; n < ${LINKS-1}; n++)); do
    "$build/test/bench/delay" "$round_trip" a$n b$n &
    await ip link set b$n txqueuelen 10000
    ip link set a$n txqueuelen 10000
    plug $n
done
"${on_other[@]}" iperf3 --server --bind 10.9.0.2 >/dev/null &
"${on_other[@]}" "$build/xfer_perf" --listen 10.9.0.2:5555 --thread-safe >/dev/null &
await listens_there 5201
await listens_there 5555

# Each prints MB/s, and leaves out the first seconds, in which TCP finds its own window. BBR pauses every 10 s,
# so a shorter run would flatter iperf3.
iperf() {
    iperf3 --client 10.9.0.2 --omit 5 --time 11 --json | jq '.end.sum_received.bits_per_second / 8e6'
}

# A round moves 2 GiB, since the path is idle for a round trip or two between rounds. With --cpus 0,0
# both sides sleep while they wait, as iperf3 does, and leave the CPU to the delay line.
xfer() {
    local shape=(--count 128)
    [[ $2 != bw ]] || shape=(--window 128)
    "$build/xfer_perf" --connect 10.9.0.2:5555 --provider "$1" --test "$2" --size 16M "${shape[@]}" --seconds 1 \
        --thread-safe --cancellable --cpus 0,0 --timeout 300 --json | jq '.gb_per_s * 1000'
}

for provider in ${PROVIDERS-ucx ofi tcp}; do
    bare=$(iperf)
    for test in ${TESTS-get put bw}; do
        rate=$(xfer "$provider" "$test")
        verdict=ok
        jq -en "$rate >= 0.85 * $bare" >/dev/null || { verdict=MISSED && missed=1; }
        printf '%s ms  %-3s %-3s %6.0f MB/s  iperf3 %6.0f  ratio %.2f  load %s  %s\n' "$round_trip" "$provider" "$test" \
            "$rate" "$bare" "$(jq -n "$rate / $bare")" "$(cut -d' ' -f1 /proc/loadavg)" $verdict
    done
done
exit $missed
