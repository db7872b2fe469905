#!/usr/bin/env bash
# Jobs that an MPI's launcher starts. Their ranks come from PMIx under Open MPI, and from PMI under MPICH.
set -uo pipefail
# shellcheck source=test/team/open_mpi.sh
source "$(dirname "$0")/open_mpi.sh"
if ! isolate "$@" || ! { use_open_mpi "${top_builddir:?}" || [[ ${mpi-} == mpich ]]; }; then
    echo "skipped: there is no MPI, or no network namespace to keep it in"
    exit 77
fi

start() {
    open_mpirun -n "$@"
}

# shellcheck source=test/team/jobs.sh
source "$(dirname "$0")/jobs.sh"
run_common_jobs

job 1 1 "${perf[@]}" --timeout 0.2 : -n 1 sleep 60
says err "not all of the job's 2 processes opened the team in time"

build_with_mpi test/team/beside_mpi.c "$work/beside_mpi" || exit
job 0 3 "$work/beside_mpi"
start 2 "$work/beside_mpi" fail >"$work/out" 2>"$work/err"
[[ $? != @(0|124|137) ]] || complain "the launcher did not end the job of a rank that failed"
says err "rank 0 gives up"
finish
