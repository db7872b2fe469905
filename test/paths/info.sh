#!/usr/bin/env bash
# xfer_info as a script sees it.
set -uo pipefail

info=${top_builddir:?}/xfer_info
fixtures=${top_srcdir:?}/test/topo
failed=0
unset XFER_PROVIDERS XFER_RMA XFER_LOG
export XFER_DEVICES=lo

complain() {
    echo "FAIL (line ${BASH_LINENO[-2]}): $*"
    echo "$output"
    failed=1
}

# run STATUS ARGUMENT...
run() {
    output=$(timeout 60 "$info" "${@:2}" 2>&1)
    local status=$?
    ((status == $1)) || complain "${*:2} gave $status, not $1"
}

has() {
    grep -Eq -- "$1" <<<"$output" || complain "no '$1'"
}

holds() {
    jq -e "$1" <<<"$output" >/dev/null || complain "not true: $1"
}

XFER_PROVIDERS=shm,ucx XFER_RMA=served XFER_KEY=hunter2 XFER_PROVIDER_OPTIONS=$'ucx.A="\e\xff' run 0 --json
holds '.modules[] | select(.name == "ofi") | .state == "skipped" and (.detail | test("XFER_PROVIDERS"))'
holds '.settings[] | select(.name == "XFER_RMA") | .value == "served" and .origin == "environment"'
holds '.settings[] | select(.name == "XFER_PEER_TIMEOUT") | .origin == "default"'
holds '.settings[] | select(.name == "XFER_PROVIDER_OPTIONS") | .value == "ucx.A=\"\u001b?"'
holds 'tostring | contains("hunter2") | not'
if [[ -e $XFER_MODULE_PATH/xfer-ucx.so ]]; then
    holds '.modules[] | select(.name == "ucx") | .state == "loaded"'
    holds '[.devices[] | [.name, .fabric, .provider, .rdma]] == [["lo", "TCP", "ucx", false]]'
    holds '.nodes[0].nics[0].name == "lo"'
fi

# With no module, what is left is quick, and a file's devices are ranked all the same.
export XFER_MODULE_PATH=$fixtures
run 0 --json
holds '[.devices[] | [.name, .provider]] == [["lo", "tcp"]]'
XFER_PROVIDERS=shm,ucx run 0 --json
holds '.devices == [] and (.unused[] | select(.name == "lo") | .reason | test("no provider"))'
holds '.modules[] | select(.name == "ucx") | .state == "skipped" and (.detail | test("xfer-ucx.so"))'

run 0 --json --topology "$fixtures/nic_per_gpu.xml"
holds '[.gpus[].nics[0] | .name + " " + .distance] == [range(8) | "mlx5_\(.) switch"]'
holds '.gpus[0].pci == "0000:13:00.0" and .gpus[0].nics[-1].name == "eno1"'
holds '[.nodes[1].nics[] | select(.tier == 0) | .name] == [range(4; 8) | "mlx5_\(.)"]'
holds '.devices[0] | .provider == "ucx" and .rdma and .speed_mbps > 0 and .pci != ""'
run 0 --json --topology "$fixtures/efa.xml"
holds '[.devices[] | select(.fabric == "EFA") | .provider] == [range(32) | "ofi"]'
run 0 --json --topology "$fixtures/no_nic.xml"
holds '(.gpus | length > 0) and all(.gpus[]; .nics == [])'
run 0 --json --topology "$fixtures/no_gpu.xml"
holds '.gpus == []'
run 0 --json --topology <(echo && sed 's/$/\r/' "$fixtures/ties.xml")
holds '.gpus | length == 4'
run 0 --topology "$fixtures/ties.xml"
has '^ +0000:13:00.0 +0000:14:00.0 '
has '^  mlx5_0 +1\*switch +2\*switch +3 cross-socket'

output=$(ulimit -n 100 && "$info" --json)
holds '.limits[] | select(.name == "open files") | .value == "100" and (.remedy | test("ulimit -n"))'

run 1 --topology "$fixtures/missing.xml"
has 'missing.xml.*No such file'
run 1 --topology "$0"
has 'is not a topology|lacks'
XFER_DEVICES=nosuch0 run 1
has 'nosuch0.*this host has.*lo'
XFER_PROVIDER=ucx XFER_DEVICES=lo,nosuch0 run 0
has 'XFER_PROVIDER is not a setting'
has 'XFER_DEVICES names nosuch0'
XFER_RMA=fast run 1
has XFER_RMA
run 2 --nonsense
run 2 stray
run 0 --help
has '^Usage: xfer_info'
exit $failed
