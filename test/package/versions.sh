#!/usr/bin/env bash
# Connects a process that has the system's UCX or libfabric to one that has those of PREFIX, each way round.
# It moves verified data, and expects it to take the provider named, on XFER_DEVICES or else on loopback.
#
#     versions.sh BUILD PREFIX PROVIDERS EXPECTED
set -euo pipefail
build=$1 prefix=$2 expected=$4 limit=$((60 * ${TEST_SLOWNESS:-1}))
export XFER_MODULE_PATH=$build/.libs XFER_PROVIDERS=$3 XFER_DEVICES=${XFER_DEVICES:-lo}

# move LISTENERS_LIBRARIES CONNECTORS_LIBRARIES OPTION...
move() {
    local address listening listener output status=0
    exec {listening}< <(LD_LIBRARY_PATH=$1 exec timeout "$limit" "$build/xfer_perf" --listen 127.0.0.1:0)
    listener=$!
    read -r -u "$listening" _ _ address
    output=$(LD_LIBRARY_PATH=$2 XFER_LOG=info timeout "$limit" "$build/xfer_perf" --connect "$address" --verify \
        --size 256K --count 16 --pool 4M --seconds 0.05 --timeout "$limit" "${@:3}" 2>&1) || status=$?
    kill "$listener" 2>/dev/null || true
    echo "$output"
    ((status == 0)) && [[ $output == *" over $expected on "* ]]
}

move '' "$prefix/lib" --test get
move "$prefix/lib" '' --test put
