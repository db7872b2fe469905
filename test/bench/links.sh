#!/usr/bin/env bash
# Striping, parallel streams and failover, between two network namespaces that shaped veth pairs join. Prints each
# figure beside its bar, and fails if one misses it. Needs root or user namespaces.
#
#     test/bench/links.sh BUILD_FOLDER [rates] [streams] [pauses]
set -euo pipefail

if [[ ${1-} != --inside ]]; then
    [[ -x ${1-}/xfer_perf ]] || { echo "usage: $0 BUILD_FOLDER [rates] [streams] [pauses]" >&2 && exit 2; }
    exec unshare --map-root-user --net --mount bash "$0" --inside "$@"
fi
build=$2
shift 2
(($#)) || set -- rates streams pauses
# shellcheck source=test/bench/two_hosts.sh
source "$(dirname "$0")/two_hosts.sh"
missed=0
trap 'jobs -p | xargs -r kill 2>/dev/null || true' EXIT

# report WHAT FIGURE '>='|'<' BAR
report() {
    local verdict=ok
    jq -en "$2 $3 $4" >/dev/null || { verdict=MISSED && missed=1; }
    printf '%-68s %8.2f   bar %-2s %-4s  %s\n' "$1" "$2" "$3" "$4" $verdict
}

join_hosts() {
    [[ ! ${other-} ]] || return 0
    start_other_host
    lay_cable 0
    lay_cable 1
    XFER_WORKERS=4 "${on_other[@]}" "$build/xfer_perf" --listen 10.9.0.2:5555 >/dev/null &
    await listens_there 5555
}

# shape CABLE RATE
shape() {
    tc qdisc replace dev "a$1" root tbf rate "$2" burst 256k latency 20ms
    there tc qdisc replace dev "b$1" root tbf rate "$2" burst 256k latency 20ms
}

# rate DEVICES PROVIDER TEST, in Gbit/s
rate() {
    local amount=--count
    [[ $3 != bw ]] || amount=--window
    XFER_DEVICES=$1 "$build/xfer_perf" --connect 10.9.0.2:5555 --provider "$2" --test "$3" --size 1M $amount 16 \
        --pool 32M --seconds 1 --json | jq '.gb_per_s * 8'
}

rates() {
    local one two slow uneven
    local -x XFER_WORKERS=1
    join_hosts
    shape 0 1gbit
    for provider in ucx ofi; do
        for test in bw get put; do
            shape 1 1gbit
            one=$(rate a0 $provider $test)
            two=$(rate a0,a1 $provider $test)
            report "$(printf '%s %s, 1 + 1 Gbit/s: %.2f over %.2f on one link' $provider $test "$two" "$one")" \
                "$(jq -n "$two / $one")" '>=' 1.8
            shape 1 250mbit
            slow=$(rate a1 $provider $test)
            uneven=$(rate a0,a1 $provider $test)
            report "$(printf '%s %s, 1 + 0.25 Gbit/s: %.2f over %.2f + %.2f alone' $provider $test "$uneven" "$one" "$slow")" \
                "$(jq -n "$uneven / ($one + $slow)")" '>=' 0.9
        done
    done
}

# cap_flows DEVICE [WORD...]: holds each connection to 1 Gbit/s, as a cloud does at a higher rate. The words run a
# command on that device's host.
cap_flows() {
    local class classes=
    "${@:2}" tc qdisc replace dev "$1" root handle 1: htb
    for class in {1..32}; do
        "${@:2}" tc class add dev "$1" parent 1: classid "1:$class" htb rate 1gbit burst 256k cburst 256k quantum 65536
        classes+="$class : 1:$class, "
    done
    "${@:2}" nft "table ip flows { chain out { type filter hook output priority 0;
        ct mark 0 ct mark set numgen inc mod 32 offset 1; meta priority set ct mark map { $classes}; }; }"
}

streams() {
    local one four
    join_hosts
    cap_flows a0
    cap_flows b0 there
    for provider in ucx ofi tcp; do
        for test in bw get put; do
            one=$(XFER_WORKERS=1 rate a0 $provider $test)
            four=$(XFER_WORKERS=4 rate a0 $provider $test)
            report "$(printf '%s %s, 1 Gbit/s a flow: %.2f on 4 streams over %.2f' $provider $test "$four" "$one")" \
                "$(jq -n "$four / $one")" '>=' 3.5
        done
    done
}

pauses() {
    local output
    output=$("$build/test/paths/links" 'either_link_*' 2>&1) || { echo "$output" && exit 1; }
    while read -r _ _ provider rma milliseconds _; do
        report "$provider $rma: seconds of the longest round as each link is dropped" "$(jq -n "$milliseconds / 1000")" '<' 2
    done < <(grep '^longest round' <<<"$output")
}

for part; do
    case $part in
    rates) rates ;;
    streams) streams ;;
    pauses) pauses ;;
    *) echo "there is no part named $part" >&2 && exit 2 ;;
    esac
done
exit $missed
