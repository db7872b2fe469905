#!/usr/bin/env bash
# xfer_perf as a script sees it: flags, output and exit statuses. It asserts nothing about speed.
# shellcheck disable=SC2016 # the $ in single quotes is jq's
set -uo pipefail

perf=${top_builddir:?}/xfer_perf
faulty=$top_builddir/test/tools/faulty_perf
quick=(--seconds 0.01 --pool 4M)
work=$(mktemp -d)
failed=0
trap 'jobs -p | xargs -r kill -KILL 2>/dev/null || true; rm -rf "$work"' EXIT

complain() {
    echo "FAIL (line ${BASH_LINENO[-2]}): $*"
    cat "$work/out" "$work/err"
    failed=1
}

# exits STATUS COMMAND...
exits() {
    timeout -k 1 60 "${@:2}" >"$work/out" 2>"$work/err"
    local status=$?
    ((status == $1)) || complain "${*:2} gave $status, not $1"
}

# has out|err REGEX
has() {
    grep -Eq -- "$2" "$work/$1" || complain "no '$2' in $1"
}

# The lines of the output, as an array, satisfy a jq filter.
json() {
    jq -es "$@" "$work/out" >/dev/null || complain "not true: ${*: -1}"
}

# refuses REGEX ARGUMENT...
refuses() {
    exits 2 "$perf" "${@:2}"
    has err "$1"
    [[ ! -s $work/out ]] || complain "a usage error printed to standard output"
}

eventually() {
    for _ in {1..600}; do
        "$@" && return
        sleep 0.05
    done
    complain "never true: $*"
    return 1
}

# Sets `listener` and `address`.
listen() {
    : >"$work/listening"
    "$perf" --listen 127.0.0.1:0 >"$work/listening" 2>"$work/listener_err" &
    listener=$!
    eventually test -s "$work/listening"
    address=$(sed 's/^listening on //' "$work/listening")
}

# Sets `client`, once it is past its first size and has many seconds still to run.
start_client() {
    : >"$work/out"
    timeout -k 1 60 "$perf" --size 1:1M --seconds 0.5 --pool 4M --json "$@" >"$work/out" 2>"$work/err" &
    client=$!
    eventually test -s "$work/out"
}

client_fails() {
    wait "$client"
    local status=$?
    ((status == 1)) || complain "the client gave $status, not 1"
    has err "$1"
}

end_listener() {
    kill -KILL "$listener"
    wait "$listener" 2>/dev/null
}

echo "usage"
exits 0 "$perf" --help
cp "$work/out" "$work/help"
while read -r flag; do
    grep -Eq -- "Fl ${flag#-}( |$)" "${top_srcdir:?}/man/xfer_perf.1" || complain "the manual lacks $flag"
done < <(grep -Eo -- '--[a-z-]+' "$work/help")
exits 0 "$perf" --version
has out '^xfer_perf [0-9]'
refuses "'--bogus' is not an option" --bogus
refuses "'-x' is not an option" -xy
refuses "'lat' is not an option" lat
refuses '--size needs a value' --size
refuses "'fast' is not one of lat, bw" --test fast
refuses "'udp' is not one of auto" --provider udp
refuses "'' is not one of user" --memory ''
for size in '' -1 1.5M 4KB 0x10 8: :8 1:2:4; do
    refuses '--size: .* is not a whole number' --size "$size"
done
for size in 0 2000G 18446744073709551616 17179869184G; do
    refuses '--size: .* is not from 1 to' --size "$size"
done
refuses 'MIN is above MAX' --size 2K:1K
refuses '--window: 0 is not from' --window 0
refuses '--count: 17M is not from' --count 17M
refuses 'cannot hold 3 x 1024' --test get --size 1K --count 3 --pool 2K
refuses 'cannot hold' --test get --size 1024G --count 16M
for seconds in 0 -1 nan inf 1x ''; do
    refuses '--seconds: ' --seconds "$seconds"
done
refuses '4 or 8 bytes' --test atomic --size 4:16
refuses 'multiple of 4' --test allreduce --size 4:10
refuses 'takes host memory' --test allreduce --memory user,cuda
refuses 'cannot hold 2 x 1024' --test allreduce --size 1K --pool 1K
refuses '--timeout: ' --timeout 0
refuses 'one for each side' --cpus 0
refuses '--cpus: ' --cpus 0,1,2
refuses 'not both' --json --csv
refuses 'not both' --listen 127.0.0.1:0 --connect 127.0.0.1:1
refuses '99999' --listen 127.0.0.1:99999

echo "failures"
exits 1 "$perf" --pool 1024G
has err "more than this host's memory"
exits 1 "$perf" --cpus 0,1023 "${quick[@]}"
has err 'cannot run on CPU'
exits 1 env XFER_RMA=sideways "$perf"
has err 'XFER_RMA'
exits 1 env CUDA_VISIBLE_DEVICES= "$perf" --memory cuda "${quick[@]}"
has err 'CUDA|cuda'
exits 1 sh -c 'exec "$@" >/dev/full' sh "$perf" --size 8 "${quick[@]}"
has err 'cannot write'

echo "formats"
exits 0 "$perf" "${quick[@]}"
has out '^lat over shm'
has out 'single-threaded.* uncancellable'
has out '^ +4M +1 '
exits 0 "$perf" --test ' BW ' --provider Shm --size $' 3 : 1 kib\r' --window 5 --json "${quick[@]}"
json 'map(.size) == [3, 6, 12, 24, 48, 96, 192, 384, 768, 1024]'
json 'all(.test == "bw" and .count == 5 and .verified == false and .single_thread and .uncancellable)'
json 'all(.mean_us > 0 and .p50_us > 0 and .p99_us >= .p50_us and .post_us > 0 and .cpu_percent >= 0)'
json 'all(.gb_per_s * .mean_us * 1e3 / (.size * .count), .mops * .mean_us / .count | . > 0.999 and . < 1.001)'
keys=$(jq -rs '.[0] | keys_unsorted | join(",")' "$work/out")
[[ $keys == test,size,count,provider,devices,method,mean_us,p50_us,p99_us,post_us,gb_per_s,mops,cpu_percent,verified,* ]] ||
    complain "the keys are $keys"
exits 0 "$perf" --test put --size 1K:2K --count 7 --verify --csv "${quick[@]}"
has out "^$keys\$"
has out '^put,2048,7,shm,[^,]*,[a-z]+(,[0-9.e+-]+){7},true,user,true,true,2$'
(($(wc -l <"$work/out") == 3)) || complain "CSV is not a heading and two rows"

for provider in shm ucx ofi tcp; do
    [[ $provider == shm || $provider == tcp || -f $top_builddir/xfer-$provider.la || ${CI-} == true ]] || continue
    echo "every test over $provider"
    exits 0 "$perf" --test atomic --provider $provider --size 4:8 --verify --json "${quick[@]}"
    json --arg provider $provider 'map(.size) == [4, 8] and all(.verified and .provider == $provider)'
    exits 0 "$perf" --test allreduce --provider $provider --size 5004:20K --verify --json "${quick[@]}"
    json --arg provider $provider 'length == 4 and all(.verified and .ranks == 2 and .provider == $provider)'
    for test in lat bw am get put prepared signal; do
        exits 0 "$perf" --test $test --provider $provider --size 1001:300K --count 9 --window 9 --verify --json "${quick[@]}"
        json --arg test $test --arg provider $provider \
            'length == 10 and all(.verified and .test == $test and .provider == $provider and .method != "")'
    done
    json --arg provider $provider 'all($provider == "shm" or .devices == "lo")'
done

echo "modes"
cpu=$(sed -n 's/^Cpus_allowed_list:\s*\([0-9]*\).*/\1/p' /proc/self/status)
for test in lat bw am get put prepared signal; do
    exits 0 "$perf" --test $test --size 64K --memory xfer --thread-safe --cancellable --verify --json "${quick[@]}"
    json '.[0] | .verified and .memory == "xfer" and .single_thread == false and .uncancellable == false'
    exits 0 "$perf" --test $test --size 1 --pool 1 --cpus "$cpu,$cpu" --seconds 0.01 --verify
    has out ' yes$'
done
for test in atomic allreduce; do
    exits 0 "$perf" --test $test --size 8 --memory xfer --thread-safe --cpus "$cpu,$cpu" --verify "${quick[@]}"
    has out ' yes$'
done

echo "--verify can fail"
exits 0 "$faulty" --test get --size 100 --count 4 --verify "${quick[@]}"
for case in short:{lat,bw,am,get,put,prepared,signal,allreduce} misplaced:{get,put,prepared} stray:{get,put}; do
    exits 1 env FAULT="${case%:*}" "$faulty" --test "${case#*:}" --size 100 --count 4 --verify --json "${quick[@]}"
    json 'map(.verified) == [false]'
    has err 'verification failed at size 100: byte [0-9]+ of .* is wrong'
done
exits 1 env FAULT=short "$faulty" --test atomic --verify "${quick[@]}"
has err 'verification failed at size 8: byte . of word'

echo "a listener serves one client after another, and outlives them"
listen
exits 0 "$perf" --connect "$address" --test am --size 8 --verify "${quick[@]}"
start_client --connect "$address" --test get
kill -TERM "$client"
wait "$client" 2>/dev/null
eventually grep -q '^xfer_perf: ' "$work/listener_err"
for test in allreduce signal put; do
    exits 0 "$perf" --connect "$address" --test $test --size 4K --count 8 --verify "${quick[@]}"
done
end_listener
exits 1 "$perf" --connect "$address" --timeout 1
has err "$address"

echo "a dead or stopped peer"
for test in lat am get signal; do
    listen
    start_client --connect "$address" --test $test
    end_listener
    client_fails '^xfer_perf: '
    ! grep -q 'no progress' "$work/err" || complain "$test took a death for silence"
    listen
    start_client --connect "$address" --test $test --timeout 1
    kill -STOP "$listener"
    client_fails 'no progress for 1 s'
    end_listener
done
listen
start_client --connect "$address" --test allreduce --size 4:1M
end_listener
client_fails '^xfer_perf: '

exit $failed
