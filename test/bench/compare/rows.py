"""Who is compared, on what work, and how one run of each is made."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

Figures = dict[str, float]


class Workload(NamedTuple):
    title: str
    arguments: str  # of xfer_perf; the peers have the same work in workloads.h and driver.h
    key: str  # of its figure in xfer_perf's JSON
    unit: str


WORKLOADS = {
    "lat8": Workload("8 B latency", "--test lat --size 8", "mean_us", "us"),
    "rate8": Workload("8 B rate", "--test bw --size 8 --window 64", "mops", "M/s"),
    "bw1M": Workload("1 MiB messages", "--test bw --size 1M --window 64", "gb_per_s", "GB/s"),
    "get64M": Workload("64 MiB read", "--test get --size 64M --count 1 --pool 256M", "gb_per_s", "GB/s"),
    "kv32K": Workload("KV 32 KiB", "--test get --size 32K --count 2048 --pool 256M", "gb_per_s", "GB/s"),
    "kv4K": Workload("KV 4 KiB", "--test get --size 4K --count 16384 --pool 256M", "gb_per_s", "GB/s"),
    "kv512": Workload("KV 512 B", "--test get --size 512 --count 32768 --pool 256M", "gb_per_s", "GB/s"),
}

# The ratios to the best peer that xfer aims at, in the order of WORKLOADS.
USER_MEMORY_BARS = (0.95, 1.2, 1.3, 1.3, 1.3, 1.4, 4.0)
XFER_MEMORY_BARS = (0.95, 1.2, 1.5, 2.0, 2.0, 2.0, 5.0)
TCP_BARS = (0.95, 10.0, 0.9, 1.0, 1.3, 1.5, 2.5)

EVERY_RUN = {
    "XFER_DEVICES": "lo",
    "UCX_NET_DEVICES": "lo",
    "UCX_LOG_LEVEL": "error",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}


def note(text: str) -> None:
    print(f"note: {text}", file=sys.stderr)


def output(command: list[str], env: dict[str, str]) -> str:
    """Returns nothing if it failed. timeout(1) also ends the processes that it started."""
    done = subprocess.run(
        ["timeout", "-k", "2", "60", *command],
        env={**os.environ, **EVERY_RUN, **env},
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        note(f"exit status {done.returncode} from {shlex.join(command)}\n{done.stderr[-400:]}")
        return ""
    return done.stdout


@dataclass
class Job:
    """One command. The placement can change whenever a core idles, so each is probed by itself."""

    title: str
    command: list[str]
    env: dict[str, str]
    workload: str = ""  # the one that xfer_perf runs; another program runs them all
    # By whether the cores shared a cache; None where that changed during the run.
    runs: dict[bool | None, list[Figures]] = field(default_factory=lambda: defaultdict(list))

    def measure(self) -> Figures:
        lines = output(self.command, self.env).splitlines()
        if not self.workload:
            return {words[0]: float(words[1]) for words in map(str.split, lines) if words and words[0] in WORKLOADS}
        if lines and (result := json.loads(lines[-1]))["verified"]:
            return {self.workload: result[WORKLOADS[self.workload].key]}
        return {}


@dataclass
class Row:
    name: str
    path: Literal["shm", "tcp"]
    kind: Literal["bare", "peer", "xfer"]
    command: list[str]
    env: dict[str, str] = field(default_factory=dict)
    bars: tuple[float, ...] = ()

    @cached_property
    def jobs(self) -> list[Job]:
        title = f"{self.path}: {self.name}"
        if self.kind != "xfer":
            return [Job(title, self.command, self.env)]
        command = [*self.command, "--seconds", "0.25", "--cpus", "0,1", "--verify", "--json"]
        return [
            Job(f"{title}, {name}", command + workload.arguments.split(), self.env, name)
            for name, workload in WORKLOADS.items()
        ]

    @property
    def is_tuned(self) -> bool:
        return "--cancellable" not in self.command

    def ran_in(self, near: bool) -> bool:
        return all(job.runs[near] for job in self.jobs)

    def medians(self, near: bool) -> Figures:
        values = defaultdict(list)
        for job in self.jobs:
            for figures in job.runs[near] or job.runs[not near] or job.runs[None]:
                for name, value in figures.items():
                    values[name].append(value)
        return {name: statistics.median(found) for name, found in values.items()}


def bare_rows(program: str) -> list[Row]:
    return [
        Row(f"bare {how}", "tcp" if how == "socket" else "shm", "bare", [program, how])
        for how in ("memcpy", "nt", "cma", "socket")
    ]


def ucx_rows(tag: str, program: str) -> list[Row]:
    segments = {"UCX_TCP_TX_SEG_SIZE": "512k", "UCX_TCP_RX_SEG_SIZE": "512k"}
    return [
        Row(f"UCX {tag}", "shm", "peer", [program], {"UCX_TLS": "sm,self"}),
        Row(f"UCX {tag}, detects death", "shm", "peer", [program, "err"], {"UCX_MM_ERROR_HANDLING": "y"}),
        Row(f"UCX {tag}", "tcp", "peer", [program], {"UCX_TLS": "tcp"}),
        Row(f"UCX {tag}, large segments", "tcp", "peer", [program], {"UCX_TLS": "tcp", **segments}),
    ]


def ofi_rows(tag: str, program: str) -> list[Row]:
    return [
        Row(f"libfabric {tag}", "shm", "peer", [program, "shm"]),
        Row(f"libfabric {tag}", "tcp", "peer", [program, "tcp"]),
    ]


def mpi_rows(tag: str, program: str, prefix: Path | None) -> list[Row]:
    mpirun = str(prefix / "bin/mpirun") if prefix else "mpirun"
    version = shutil.which(mpirun) and re.search(r"Open(?: MPI|RTE)\) (\d+)", output([mpirun, "--version"], {}))
    if not version:
        note(f"Open MPI {tag} is left out: {mpirun} is missing, or another MPI's")
        return []

    def row(path: Literal["shm", "tcp"], options: str) -> Row:
        command = [mpirun, *f"-n 2 --mca pml ob1 {options}".split(), program, "type"]
        return Row(f"Open MPI {tag}, datatypes", path, "peer", command)

    if int(version[1]) >= 5:  # which has no osc/pt2pt, for reads over TCP
        return [row("shm", "--mca btl self,sm --mca osc ^ucx")]
    return [
        row("shm", "--mca btl self,vader --mca osc ^ucx"),
        row("tcp", "--mca btl self,tcp --mca btl_tcp_if_include lo --mca osc pt2pt"),
    ]


def peer_rows(tag: str, folder: Path, mpi_prefix: Path | None) -> list[Row]:
    """For those of the three programs that the folder has."""

    def has(program: str, name: str) -> bool:
        if not (found := (folder / program).exists()):
            note(f"{name} {tag} is left out: it is not installed")
        return found

    return [
        *(ucx_rows(tag, str(folder / "ucx")) if has("ucx", "UCX") else []),
        *(ofi_rows(tag, str(folder / "ofi")) if has("ofi", "libfabric") else []),
        *(mpi_rows(tag, str(folder / "mpi"), mpi_prefix) if has("mpi", "Open MPI") else []),
    ]


def xfer_rows(build: Path) -> list[Row]:
    """The rows have the library's defaults, unless they say "tuned": no locks, and no cancelling."""

    def command(provider: str, memory: str = "user", tuned: bool = False) -> list[str]:
        defaults = [] if tuned else ["--thread-safe", "--cancellable"]
        return [str(build / "xfer_perf"), "--provider", provider, "--memory", memory, *defaults]

    rows = [
        Row("xfer shm", "shm", "xfer", command("shm"), bars=USER_MEMORY_BARS),
        Row("xfer shm, tuned", "shm", "xfer", command("shm", tuned=True), bars=USER_MEMORY_BARS),
        Row("xfer shm, tuned, allocated", "shm", "xfer", command("shm", "xfer", True), bars=XFER_MEMORY_BARS),
        Row("xfer tcp", "tcp", "xfer", command("tcp"), bars=TCP_BARS),
    ]
    for provider, env in (("ucx", {"UCX_TLS": "tcp"}), ("ofi", {})):
        if (build / f"xfer-{provider}.la").exists():
            rows.append(Row(f"xfer {provider}", "tcp", "xfer", command(provider), env, TCP_BARS))
        else:
            note(f"xfer {provider} is left out: its module was not built")
    return rows
