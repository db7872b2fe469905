# shellcheck shell=bash disable=SC2154 # .ci/run sets scratch and configure_options
# The tests and the fuzzers under clang's sanitizers. These builds also show that clang has no warning.
#
# There is no time for each path under each sanitizer, so each gets every provider and both RMA modes, and the
# two together every network path.

pointless_when_sanitized='manual/|package/|gpu/(clean_root|kernel|tensors)|directory/(ucx|ofi)|bench/'
# MPI's own leaks and races would drown ours. test/mpi/fabric runs the provider without it.
pointless_when_sanitized+='|mpi/[a-z]+-host|team/mpirun'
too_slow_when_sanitized='huge/*|far/*|notice/no_round_*|leaks/with_a_new_agent_*'
# UCX's own thread outlives its destructors, and what a library holds at that moment looks leaked.
exits_abruptly='*/a_process_may_exit_*'
# Clang 14 guesses the size of a loaded module's thread-local storage, and crashes where it guesses wrong.
sanitizer_options='allocator_may_return_null=1 intercept_tls_get_addr=0'

# sanitized_build NAME SANITIZERS CONFIGURE_OPTION...: -MJ keeps each file's flags, for clang-tidy.
sanitized_build() (
    mkdir -p "$scratch/$1" && cd "$scratch/$1" || exit
    [[ -f Makefile ]] || ../../../configure -q CC=clang "${configure_options[@]}" --without-nixl "${@:3}" \
        CFLAGS="-O1 -gline-tables-only -fsanitize=$2 -fno-sanitize-recover=all" || exit
    make_in . -k check TESTS= CPPFLAGS='-MJ$@.json'
)

step_asan_build() {
    need build && attempt "build with ASan and UBSan" \
        quietly sanitized_build asan address,undefined,fuzzer-no-link --enable-fuzzers
}

step_tsan_build() {
    need build && attempt "build with TSan" quietly sanitized_build tsan thread
}

step_asan() {
    need asan_build || return
    export ASAN_OPTIONS=$sanitizer_options UBSAN_OPTIONS=print_stacktrace=1
    export LSAN_OPTIONS="suppressions=$PWD/.ci/leaks.supp print_suppressions=0"
    export TEST_EXCEPT="@($too_slow_when_sanitized|$exits_abruptly)"
    attempt_some_tests "$scratch/asan" -v "$pointless_when_sanitized|shm-(served|native)|ucx-served|ofi-native"
}

step_fuzz() {
    need asan_build && attempt fuzz make_in "$scratch/asan" fuzz FUZZ_SECONDS=20
}

step_tsan() {
    need tsan_build || return
    export TSAN_OPTIONS="$sanitizer_options halt_on_error=1 suppressions=$PWD/.ci/races.supp"
    # TSan cannot follow a forked child that starts threads, and has no room for the stand-in GPU's addresses.
    # Two tests of the NCCL plugin touch a buffer in flight on purpose.
    local racing="polling/*|endings/unreceived_*|$exits_abruptly"
    export TEST_EXCEPT="@($too_slow_when_sanitized|*_1_to_9_*|leaks/*|guest/a_forked_child_can_open_*|nearness/gpu_*|$racing)"
    attempt_some_tests "$scratch/tsan" -v \
        "$pointless_when_sanitized|tools/|gpu/|on_gpu|team/schedules|directory/|unit/provider|shm-(served|native)|ucx-native|ofi-served"
}
