#!/usr/bin/env bash
# Jobs that are started as torchrun does it.
set -uo pipefail

# Below those that launch.c takes, and those that the kernel hands out to other tests.
free_port() {
    local port
    for _ in {1..100}; do
        port=$((12000 + RANDOM % 4000))
        grep -qs "$(printf ':%04X ' $port)" /proc/net/tcp{,6} || break
    done
    echo $port
}

# Its status is that of rank 0, or else of the first other that failed.
start() {
    local rank pid pids=() worst=0 status port=$(($(free_port) - 1009))
    for ((rank = 0; rank < $1; rank++)); do
        RANK=$rank WORLD_SIZE=$1 MASTER_ADDR=127.0.0.1 MASTER_PORT=$port timeout -k 5 120 "${@:2}" &
        pids+=($!)
    done
    for pid in "${pids[@]}"; do
        wait "$pid"
        status=$?
        ((worst)) || worst=$status
    done
    return "$worst"
}

# shellcheck source=test/team/jobs.sh
source "$(dirname "$0")/jobs.sh"
run_common_jobs

for provider in ucx ofi; do
    [[ ! -f $top_builddir/xfer-$provider.la ]] || solves 3 XFER_PROVIDERS=$provider
done
job 0 1 "${perf[@]}" --test lat --size 8
measured lat 2 1
job 2 3 "${perf[@]}" --test lat
says err 'lat is for 2 processes, but the launcher started 3'

# shellcheck disable=SC2016 # each rank's own shell expands it
on_rank_1='[ "$RANK" != 1 ] || export FAULT=stray; exec "$@"'
job 1 4 sh -c "$on_rank_1" sh "$top_builddir/test/tools/faulty_perf" "${perf[@]:1}" --test allreduce --size 16
says err 'verification failed at size 16: byte 12 of the result of rank 1 is wrong'
finish
