# shellcheck shell=bash
# Runs each step once, whichever process asks for it first, and counts what passed.
records=${scratch:?}/steps

forget_steps() {
    rm -rf "$records" && mkdir -p "$records" && touch "$records/results"
}

# record PASS|FAIL NAME
record() {
    echo "$1: $2" >>"$records/results"
    [[ $1 == PASS ]] || touch "$records/$current_step.failed"
}

# attempt NAME COMMAND...
attempt() {
    local result=PASS
    "${@:2}" || result=FAIL
    echo "$result: $1"
    record $result "$1"
    [[ $result == PASS ]]
}

run_step() {
    local current_step=$1 TIMEFORMAT="---- $1 took %0R s, and %0U + %0S s of CPU"
    echo "==== $1 (at $SECONDS s)"
    time ("step_$1") || [[ -f $records/$1.failed ]] || attempt "$1" false
    touch "$records/$1.done"
}

# need STEP: runs it, or waits for the process that is running it. False if any of it failed.
need() {
    {
        flock 9
        if [[ -f $records/$1.done ]]; then
            [[ ${in_background-} || ! -f $records/$1.log ]] || { cat "$records/$1.log" && rm "$records/$1.log"; }
        elif [[ ${in_background-} ]]; then
            run_step "$1" &>"$records/$1.log" 9>&-
        else
            run_step "$1" 2>&1 9>&-
        fi
    } 9>"$records/$1.lock"
    [[ ! -f $records/$1.failed ]]
}

# start_when_idle STEP...: a step's output is kept until the foreground needs that step.
start_when_idle() {
    (
        in_background=yes
        chrt --idle --pid 0 $BASHPID
        for step; do
            need "$step"
        done
    ) &
}

summarize() {
    local failed
    find "$records" -name '*.log' -exec cat {} +
    echo "==== done (at $SECONDS s)"
    grep ^FAIL "$records/results"
    failed=$(grep -c ^FAIL "$records/results")
    echo "$(grep -c ^PASS "$records/results") passed, $failed failed"
    ((failed == 0))
}

# quietly COMMAND...: shows the end of its output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || { tail -n 100 <<<"$output" && false; }
}
