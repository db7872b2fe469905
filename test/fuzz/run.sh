#!/usr/bin/env bash
# Runs the fuzz targets side by side, in a build directory that was configured with --enable-fuzzers.
#
#     test/fuzz/run.sh [SECONDS [TARGET...]]
#
# Each keeps its corpus, its log and any input that failed in test/fuzz/TARGET.out/.
set -uo pipefail
seconds=${1:-10}
targets=("${@:2}")
((${#targets[@]})) || targets=(blobs frames handshake host_port settings stream)

fuzz() {
    local out=test/fuzz/$1.out
    mkdir -p "$out/corpus"
    if { "test/fuzz/$1" --seeds "$out/corpus" &&
        "test/fuzz/$1" -max_total_time="$seconds" -max_len=8192 -timeout=60 -artifact_prefix="$out/" \
            "$out/corpus"; } >"$out/log" 2>&1; then
        echo "$1: $(grep DONE "$out/log")"
    else
        echo "$1 failed: $(tail -n 80 "$out/log")"
        return 1
    fi
}

pids=()
for target in "${targets[@]}"; do
    fuzz "$target" &
    pids+=($!)
done
status=0
for pid in "${pids[@]}"; do
    wait "$pid" || status=1
done
exit "$status"
