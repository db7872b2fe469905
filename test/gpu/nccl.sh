#!/usr/bin/env bash
# Real NCCL or RCCL over the plugin, with three ranks on one GPU that each pretend to be a host.
#
#     nccl.sh RANK_PROGRAM PLUGIN_FOLDER [PROVIDER...]
#
# It also runs nccl_torch.py, if PYTHON (python3) has PyTorch. NCCL_DEBUG's lines must show NET/xfer.
set -uo pipefail
(($# >= 2)) || { echo "usage: nccl.sh RANK_PROGRAM PLUGIN_FOLDER [PROVIDER...]" >&2 && exit 2; }
program=$1 python=${PYTHON:-python3} providers=("${@:3}") ranks=3 status=0
((${#providers[@]})) || providers=(shm ucx ofi)
scratch=$(mktemp -d) || exit
trap 'rm -rf "$scratch"' EXIT
trap 'kill "${pids[@]}"; exit 1' TERM # each rank is in a process group of its own

export LD_LIBRARY_PATH=$2${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export NCCL_NET_PLUGIN=xfer NCCL_DEBUG=INFO NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 NCCL_RAS_ENABLE=0
export XFER_DEVICES=lo UCX_NET_DEVICES=lo

# job NAME [VARIABLE=VALUE...] COMMAND...
job() {
    local folder rank log pids=() failed=
    folder=$(mktemp -d -p "$scratch")
    for ((rank = 0; rank < ranks; rank++)); do
        NCCL_HOSTID=host-$rank timeout 180 env "${@:2}" "$rank" "$ranks" "$folder" >"$folder/$rank.log" 2>&1 &
        pids+=($!)
    done
    for rank in "${!pids[@]}"; do
        log=$folder/$rank.log
        if ! wait "${pids[rank]}" || ! grep -q 'all results are right' "$log"; then
            failed="rank $rank failed"
        elif ! grep -q 'via NET/xfer/' "$log"; then
            failed="rank $rank did not use NET/xfer"
        else
            continue
        fi
        tail -n 20 "$log"
    done
    echo "${failed:+FAIL}${failed:+: }${failed:-PASS}: $1"
    [[ -z $failed ]] || status=1
}

# PyTorch brings its own NCCL, so its job does not depend on this.
usage=$("$program" 2>&1)
if (($? != 2)); then
    echo "SKIP: the jobs of $program, which needs libnccl and libcudart: $usage"
else
    for provider in "${providers[@]}"; do
        for protocol in Simple LL LL128; do
            job "$protocol over $provider" XFER_PROVIDERS="$provider" NCCL_PROTO=$protocol "$program"
        done
    done
    job "writes, as on an RDMA NIC" XFER_PROVIDERS="${providers[-1]}" XFER_RMA=native "$program"
    job "bootstrap through the plugin" NCCL_OOB_NET_ENABLE=1 "$program"
fi

if "$python" -c 'import torch' 2>/dev/null; then
    job torch.distributed "$python" "$(dirname "$0")/nccl_torch.py"
else
    echo "SKIP: torch.distributed, since $python has no PyTorch"
fi
exit $status
