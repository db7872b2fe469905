#!/usr/bin/env bash
# Includes point downward, in the order of the folders in xfer-internals(7).
set -euo pipefail
cd "${top_srcdir:-$(dirname "$0")/../..}"
status=0

complain() {
    echo "FAILED: $*"
    status=1
}

declare -A depth=()
for folder in $(sed -n '/^Folder\t/,/^\.TE/s/^\([a-z, ]*\)\t.*/\1/p' man/xfer-internals.7 | tr , ' '); do
    depth[$folder]=${#depth[*]}
    [[ -d src/$folder ]] || complain "there is no src/$folder"
done
for folder in src/*/; do
    [[ ${depth[$(basename "$folder")]-} ]] || complain "$folder is not among the layers"
done

# may_include FOLDER FOLDER_IN_THE_INCLUDE
may_include() {
    case $1 in
    src/tools | plugins/fi | plugins/nccl) false ;; # users of xfer.h alone
    src/team) [[ $2 == @(team|module|base) ]] ;;
    plugins/*) [[ $2 == @(../common|module|base) ]] ;;
    *) [[ ${depth[$2]-} ]] && ((depth[$2] >= ${depth[${1#src/}]-0})) ;;
    esac
}

includes=$(grep -rE --include='*.[ch]' '^\s*#\s*include\s*".*/' src plugins)
while IFS='"' read -r place included _; do
    IFS=/ read -r top folder _ <<<"$place"
    may_include "$top/$folder" "${included%/*}" || complain "${place%%:*} includes $included"
done <<<"$includes"
exit $status
