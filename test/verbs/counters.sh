# shellcheck shell=bash
# Proof, by a device's own counters, that verbs carried a command's data.

# bytes_sent DEVICE. Soft-RoCE counts only packets, which are taken to be of the largest size that there is.
bytes_sent() {
    local port total=0
    for port in "/sys/class/infiniband/$1"/ports/*; do
        if [[ -r $port/counters/port_xmit_data ]]; then
            total=$((total + $(<"$port/counters/port_xmit_data") * 4))
        elif [[ -r $port/hw_counters/tx_bytes ]]; then
            total=$((total + $(<"$port/hw_counters/tx_bytes")))
        elif [[ -r $port/hw_counters/sent_pkts ]]; then
            total=$((total + $(<"$port/hw_counters/sent_pkts") * 4096))
        else
            echo "Nothing can prove that $1 carries data: $port has none of the counters" \
                "port_xmit_data, tx_bytes and sent_pkts." >&2
            return 1
        fi
    done
    echo "$total"
}

# carried_by_verbs DEVICE[,DEVICE] MIB COMMAND...
# The command must succeed, and each device must send that many MiB meanwhile.
carried_by_verbs() {
    local device after sent status=0
    local -A before
    for device in ${1//,/ }; do
        before[$device]=$(bytes_sent "$device") || return
    done
    "${@:3}" || return
    for device in ${1//,/ }; do
        after=$(bytes_sent "$device") || return
        sent=$(((after - ${before[$device]}) >> 20))
        if ((sent >= $2)); then
            echo "counters: $device sent $sent MiB"
        else
            echo "counters: $device sent $sent MiB and not the $2 MiB that were due, so verbs did not carry the data"
            status=1
        fi
    done
    return "$status"
}
