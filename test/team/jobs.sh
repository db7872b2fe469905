# shellcheck shell=bash
# Whole programs as jobs: the Jacobi example and xfer_perf. For variables.sh and mpirun.sh, which source it after
# defining `start RANKS COMMAND...`.
# shellcheck disable=SC2016 # the $ in single quotes is jq's

jacobi=${top_builddir:?}/test/examples/jacobi
perf=("$top_builddir/xfer_perf" --seconds 0.01 --pool 4M --verify --json)
work=$(mktemp -d)
failed=0
trap 'rm -rf "$work"' EXIT
unset XFER_PROVIDERS XFER_DIRECTORY XFER_KEY

complain() {
    echo "FAIL: $*" && cat "$work/out" "$work/err"
    failed=1
}

# job STATUS RANKS COMMAND...
job() {
    echo "$2 x ${*:3}"
    start "${@:2}" >"$work/out" 2>"$work/err"
    local status=$?
    ((status == $1)) || complain "it gave $status, not $1"
}

# says out|err TEXT
says() {
    grep -Fq -- "$2" "$work/$1" || complain "no '$2' in $1"
}

# measured TEST RANKS LINES
measured() {
    jq -es --arg test "$1" --argjson ranks "$2" --argjson lines "$3" \
        'length == $lines and all(.verified and .test == $test and .ranks == $ranks)' "$work/out" >/dev/null ||
        complain "not $3 verified lines of $1 on $2 ranks"
}

# solves RANKS [VARIABLE=VALUE]
solves() {
    job 0 "$1" env "${@:2}" "$jacobi"
    says out "$1 ranks, 280 steps, 0 differences"
}

run_common_jobs() {
    local ranks
    for ranks in 1 2 3 8; do
        solves $ranks
    done
    job 0 2 "${perf[@]}" --test signal --size 8:16
    measured signal 2 2
    job 0 5 "${perf[@]}" --test allreduce --size 12K:48K
    measured allreduce 5 3
}

finish() {
    exit $failed
}
