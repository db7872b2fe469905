# shellcheck shell=bash
# The suites over verbs, on emulated machines. Only step_verbs is in a whole run, since the others take long.

# attempt_verbs LOG_FOLDER ARGUMENT...: counts each suite of a `./bootstrap verbs`.
attempt_verbs() {
    local result name status=0
    rm -rf "$1"
    ./bootstrap verbs "${@:2}" || status=$?
    while read -r result name _; do
        [[ $result == PASS: ]] || result=FAIL
        record "${result%:}" "${current_step:?}: $name"
    done <"$1/results" && ((status == 0))
}

step_verbs() {
    need build && attempt_verbs build/verbs conformance stalls provider striping counters perf
}

step_verbs_all() {
    need build && attempt_verbs build/verbs
}

step_verbs_newer() {
    need build && need conda && attempt_verbs build/verbs-newer --newer
}
