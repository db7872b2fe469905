#!/usr/bin/env bash
# The source keeps the structure that xfer-internals(7) describes.
set -euo pipefail
cd "${top_srcdir:-$(dirname "$0")/../..}"
status=0

complain() {
    echo "FAILED: $*"
    status=1
}

sources() {
    grep -rE --include='*.[ch]' "$@"
}

# ---- Includes point downward, in the order of the manual's table of folders.

declare -A depth=()
while read -r folder; do
    depth[$folder]=${#depth[*]}
    [[ -d src/$folder ]] || complain "there is no src/$folder"
done < <(sed -n '/^Folder\t/,/^\.TE/s/^\([a-z/]*\)\t.*/\1/p' man/xfer-internals.7)

# layer_of PATH: sets `layer` to the deepest folder of the table that holds the file.
layer_of() {
    layer=$1
    [[ $1 != control/control.h ]] || layer=control/io # all of the control side implements it
    [[ $1 != @(message|transfer|memory/region)/state.h ]] || layer=agent/objects # which embeds them
    while [[ ! ${depth[$layer]-} && $layer == */* ]]; do layer=${layer%/*}; done
    [[ ${depth[$layer]-} ]]
}

# may_include FILE INCLUDED
may_include() {
    local own
    case $1 in
    src/tools/*) [[ $2 == tools/* ]] ;;    # users of xfer.h alone
    plugins/fi/* | plugins/nccl/* | plugins/nixl/*) false ;; # likewise
    src/team/*) [[ $2 == @(team|module|base)/* ]] ;;
    plugins/*) [[ $2 == @(module|base)/* || $(realpath "${1%/*}/$2") == "$(pwd -P)"/plugins/* ]] ;;
    *) layer_of "${1#src/}" && own=$layer && layer_of "$2" && ((depth[$layer] >= depth[$own])) ;;
    esac
}

includes=$(sources '^\s*#\s*include\s*".*/' src plugins)
while IFS='"' read -r place included _; do
    may_include "${place%%:*}" "$included" || complain "${place%%:*} includes $included"
done <<<"$includes"

# No two files of the control side need each other. A .c file and its header count as one.
sed -nE 's|^src/(control/[a-z_/]+)\.[ch]:.*"(control/[a-z_/]+/[a-z_]+)\.h".*|\1 \2|p' <<<"$includes" |
    tsort >/dev/null || complain "src/control has a cycle"

# ---- Each layer alone touches its part of a peer.

# only_in PATTERN FOLDER...
only_in() {
    local files file
    files=$(sources -l "$1" src) || complain "nothing matches $1 any more"
    for file in $files; do
        [[ $file == src/@($(IFS='|' && echo "${*:2}"))* ]] || complain "$file uses $1"
    done
}

only_in 'peer(\))?->life\b' agent/
only_in 'peer(\))?->outbox\b' agent/objects/
only_in 'peer(\))?->messages\b' message/
only_in 'peer(\))?->transfers\b' transfer/
only_in 'peer(\))?->regions\b' memory/region/
only_in 'life(\.|->)state =[^=]' agent/objects/peer.c

# Only the transports, the methods and one file of the control side know which transport a peer has.
only_in '\b(as_shm|as_net|shm_link_of|net_of|shm_kind|net_kind)\b|(->|\.)shm\b' \
    transport/ transfer/{packed,parallel,direct,native,gather,ipc}/ control/session/establish.c

# ---- The manual's tables of states agree with the code's.

# transitions_in FILE PREFIX: a line for each state, which names it and then its successors.
transitions_in() {
    tr -d ' \n' <"$1" | grep -oE "\[$2_[A-Z_]+\]=[^,]*," | sed -E "s/$2_|TO//g; s/[^A-Z_]+/ /g; s/^ | $//g"
}

# transitions_in_manual HEADING
transitions_in_manual() {
    sed -n "/^$1\t/,/^\.TE/p" man/xfer-internals.7 | tr '\n' '\r' | sed 's/T{\r//g; s/\rT}//g; s/\r\([A-Z_]*\t\)/\n\1/g' |
        tr '\r' ' ' | sed -nE 's/ \.TE $//; s/^([A-Z_]+)\t[^\t]*\t(.*)/\1 \2/p' | sed -E 's/[^A-Z_]+/ /g; s/ $//'
}

# same_states FILE PREFIX HEADING
same_states() {
    local code manual
    manual=$(transitions_in_manual "$3")
    code=$(transitions_in "$1" "$2")
    diff <(echo "$code") <(echo "$manual") || complain "the manual's table of ${3,}s differs from $1"
}

same_states src/agent/objects/peer.c PEER 'Peer state'
same_states src/control/session/session.c SESSION 'Session state'
exit $status
