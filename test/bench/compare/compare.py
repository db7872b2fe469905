"""Times xfer beside UCX, libfabric and Open MPI on the same work. `make bench` runs it.

Everything runs between two processes on CPUs 0 and 1, in a network namespace that has only
loopback. A virtual machine's two cores sometimes share a cache and sometimes do not, which
moves latency fivefold. So each run is bracketed by a cache-line probe, and a figure is the
median of the runs in one placement.

It writes bench.txt, bench.svg and speed.svg in the build folder. Exit status 1: xfer gave no figure.
"""

from __future__ import annotations

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import report
from rows import WORKLOADS, Job, Row, bare_rows, note, output, peer_rows, xfer_rows

NEAR_MICROSECONDS = 0.15  # for a cache line to cross between cores that share a cache


def isolate() -> None:
    """Starts again in a namespace. UCX finds devices in sysfs, which shows that of whoever mounted it."""
    if os.environ.get("COMPARE_ISOLATED"):
        return
    enter = 'mount -t sysfs sysfs /sys && PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"'
    unshare = ["unshare", "-nm" if os.geteuid() == 0 else "-rnm", "sh", "-c", enter, "sh"]
    if subprocess.run([*unshare, "true"], check=False).returncode:
        sys.exit("compare: this needs ip(8), and root or user namespaces")
    os.execvpe("unshare", [*unshare, sys.executable, "-B", *sys.argv], {**os.environ, "COMPARE_ISOLATED": "1"})


def build_newer(prefix: Path, compiler: str, folder: Path) -> None:
    """Against the libraries that the prefix has. Where it has no headers, the system's serve."""
    flags = ["-O2", "-D_GNU_SOURCE", f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
    for program, libraries in (
        ("ucx", ["libucp.so.0", "libucs.so.0"]),
        ("ofi", ["libfabric.so.1"]),
        ("mpi", ["libmpi.so"]),
    ):
        files = [prefix / "lib" / library for library in libraries]
        if all(file.exists() for file in files):
            source = Path(__file__).with_name(f"{program}.c")
            subprocess.run([*shlex.split(compiler), *flags, source, "-o", folder / program, *files], check=False)


def run_rounds(jobs: list[Job], rounds: int, bare: str) -> bool:
    """Runs whichever job has the fewest runs in the present placement. Returns the fuller placement."""

    def cores_are_near() -> bool:
        words = output([bare, "line"], {}).split()
        if not words:
            sys.exit("compare: the probe failed; it needs CPUs 0 and 1")
        return float(words[1]) < NEAR_MICROSECONDS

    def filled(near: bool) -> tuple[int, int]:
        counts = [len(job.runs[near]) for job in jobs]
        return min(counts), sum(counts)

    for _ in range((2 * rounds + 2) * len(jobs)):
        before = cores_are_near()
        job = min(jobs, key=lambda j: (len(j.runs[before]), len(j.runs[None])))
        print(job.title, file=sys.stderr)
        figures = job.measure()
        job.runs[before if before == cores_are_near() else None].append(figures)
        if filled(before)[0] >= rounds:
            break
    return max(True, False, key=filled)


def cpu_name() -> str:
    """A virtual machine may hide all but the maker, so the numbers come too."""
    facts = {fact["field"]: fact["data"] for fact in json.loads(output(["lscpu", "--json"], {"LC_ALL": "C"}))["lscpu"]}
    return f"{facts.get('Model name:')} (family {facts.get('CPU family:', '-')}, model {facts.get('Model:')})"


def plot(rows: list[Row], near: bool, title: str, build: Path) -> None:
    every_row, defaults = build / "bench.svg", build / "speed.svg"
    every_row.unlink(missing_ok=True)
    defaults.unlink(missing_ok=True)
    try:
        import plots
    except ImportError:
        note("there is no plot: it needs matplotlib")
        return
    plots.plot_every_row(rows, near, title, every_row)
    plots.plot_defaults(rows, near, title, defaults)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("--newer", type=Path, help="a prefix that holds a newer UCX, libfabric or Open MPI")
    parser.add_argument("--cc", default="cc", help="the compiler for those")
    parser.add_argument("--mpi-prefix", type=Path, help="of the MPI that the build folder was configured with")
    parser.add_argument("--path", choices=("shm", "tcp"), help="only this path")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("there must be at least one round")
    if args.newer and not (args.newer / "lib").is_dir():
        parser.error(f"{args.newer} has no lib folder")
    isolate()

    build = args.build.resolve()
    programs = build / "test/bench/compare"
    bare = str(programs / "bare")
    with tempfile.TemporaryDirectory() as newer:
        rows = bare_rows(bare) + peer_rows("sys", programs, args.mpi_prefix)
        if args.newer:
            build_newer(args.newer.resolve(), args.cc, Path(newer))
            rows += peer_rows("new", Path(newer), args.newer.resolve())
        rows = [row for row in rows + xfer_rows(build) if args.path in (None, row.path)]
        near = run_rounds([job for row in rows for job in row.jobs], args.rounds, bare)

    title = f"{cpu_name()}, two cores that share {'a' if near else 'no'} cache. Medians; runs a row: {args.rounds}."
    text = f"{title}\n{report.table(rows, near)}\n"
    print(f"\n{text}", end="")
    (build / "bench.txt").write_text(text)
    plot(rows, near, title, build)
    failed = [row.name for row in rows if row.kind == "xfer" and len(row.medians(near)) < len(WORKLOADS)]
    for name in failed:
        note(f"{name} gave no figure for some workloads")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
