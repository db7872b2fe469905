#!/usr/bin/env bash
# Jobs that Open MPI's mpirun starts, and whose ranks come from PMIx.
set -uo pipefail
# shellcheck source=test/team/open_mpi.sh
source "$(dirname "$0")/open_mpi.sh"
if ! isolate "$@" || ! use_open_mpi "${top_builddir:?}"; then
    echo "skipped: there is no Open MPI, or no network namespace to keep it in"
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
finish
