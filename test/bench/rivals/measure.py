"""Times scattered reads from Python: over xfer, over NIXL and over Mooncake, on one host and over TCP.

A rival's figure is the best of its settings below, for each workload. xfer's rows name theirs. Every run's data is
checked. Exit status 1: a row of xfer's has no figure.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import time
from collections import defaultdict
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from sides import POOL, Mooncake, Nixl, Side, Xfer

# The size and the number of a request's pieces.
WORKLOADS = {
    "8 B": (8, 1),
    "512 B": (512, 8192),
    "4 KiB": (4 << 10, 4096),
    "32 KiB": (32 << 10, 1024),
    "1 MiB": (1 << 20, 32),
    "64 MiB": (64 << 20, 1),
}
PATHS = {"shm": {}, "tcp": {"UCX_TLS": "tcp", "XFER_PROVIDERS": "ucx,ofi,tcp"}}
PATIENCE = 120


@dataclass
class Setting:
    side: type[Side]
    arguments: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)


NIXL = "NIXL over UCX"
_POOLED = {
    "MC_TCP_ENABLE_CONNECTION_POOL": "1",
    "MC_TCP_MAX_QUEUED_TRANSFERS_PER_PEER": "65535",
    "MC_TCP_MAX_PENDING_ADMISSIONS_PER_PEER": "65535",
}
ROWS = {
    NIXL: [
        Setting(Nixl),
        # Without error handling UCX may use shared memory, but a peer's death goes unnoticed.
        *(Setting(Nixl, {"threads": t, "ucx_error_handling_mode": "none"}) for t in ("target", "none")),
        Setting(Nixl, {"threads": "none"}),
    ],
    "NIXL over xfer": [Setting(Nixl, {"backend": "XFER"})],
    "xfer.compat.nixl": [Setting(Nixl, {"module": "xfer.compat.nixl"})],
    "Mooncake": [
        Setting(Mooncake, {}, _POOLED),
        Setting(Mooncake, {}, _POOLED | {"MC_TCP_SLICE_SIZE": str(4 << 20), "MC_TCP_LANES_PER_PEER": "1"}),
    ],
    "xfer.compat.mooncake": [Setting(Mooncake, {"module": "xfer.compat.mooncake"})],
    "xfer": [Setting(Xfer)],
    "xfer, uncancellable": [Setting(Xfer, {"uncancellable": True})],
    "xfer, allocated": [Setting(Xfer, {"allocated": True})],
}


def target(pipe: Connection, setting: Setting) -> None:
    side = setting.side("target", **setting.arguments)  # type: ignore[call-arg]
    side.pool.view(np.uint64)[:] = np.arange(1, POOL // 8 + 1, dtype=np.uint64)
    pipe.send(side.card())
    while True:
        while side.spin and not pipe.poll():
            for _ in range(1000):
                side.spin()
        pipe.recv()
        pipe.send(time.process_time())


def initiator(pipe: Connection, setting: Setting, card: Any, seconds: float) -> None:
    side = setting.side("initiator", **setting.arguments)  # type: ignore[call-arg]
    side.meet(card)
    random = np.random.default_rng(1)
    for name, (size, count) in WORKLOADS.items():
        local, remote = (random.choice(POOL // size, count, replace=False).astype(np.int32) for _ in range(2))
        read, times = side.reader(size, local, remote), list[float]()
        read()
        blocks = side.pool.view(np.uint64).reshape(-1, size // 8)
        blocks[local] = 0
        end = time.perf_counter() + seconds
        while (start := time.perf_counter()) < end or len(times) < 3:
            read()
            times.append(time.perf_counter() - start)
        expected = remote[:, None] * (size // 8) + np.arange(1, size // 8 + 1)
        if (blocks[local] != expected).any():
            raise RuntimeError(f"{name}: wrong data")
        pipe.send(statistics.median(times))
    pipe.recv()


def run(setting: Setting, path: str, seconds: float) -> dict[str, float]:
    """The seconds that a request takes, and the share of a core that the target then uses when idle."""
    context, processes, figures = multiprocessing.get_context("spawn"), [], {}
    outside = dict(os.environ)

    def start(role: Any, *arguments: Any) -> Connection:
        ours, theirs = context.Pipe()
        processes.append(process := context.Process(target=role, args=(theirs, setting, *arguments)))
        process.start()
        return ours

    def answer(pipe: Connection) -> Any:
        if not pipe.poll(PATIENCE):
            raise EOFError
        return pipe.recv()

    def target_time() -> float:
        owner.send(None)
        return float(answer(owner))

    os.environ.update(PATHS[path] | setting.environment)
    try:
        owner = start(target)
        reader = start(initiator, answer(owner), seconds)
        for name in WORKLOADS:
            figures[name] = answer(reader)
        before = target_time()
        time.sleep(0.25)
        figures["idle"] = (target_time() - before) / 0.25
    except EOFError:
        print(f"{setting} failed over {path}", file=sys.stderr)
    finally:
        for process in processes:
            process.kill()
            process.join()
        os.environ.clear()
        os.environ.update(outside)
    return figures


def show(path: str, results: dict[str, list[dict[str, list[float]]]]) -> bool:
    best = {
        row: {
            name: min((statistics.median(each[name]) for each in settings if each[name]), default=np.nan)
            for name in [*WORKLOADS, "idle"]
        }
        for row, settings in results.items()
    }
    print(
        f"\nReads from Python, {path}: microseconds for 8 B, otherwise GB/s (and times as fast as {NIXL}); idle target's CPU"
    )
    print(f"{'':22}", *(f"{name:>14}" for name in WORKLOADS), f"{'idle':>6}")
    for row, times in best.items():
        cells = []
        for name, (size, count) in WORKLOADS.items():
            figure = times[name] * 1e6 if size == 8 else size * count / times[name] / 1e9
            cells.append(f"{figure:.2f} ({best[NIXL][name] / times[name]:.2f})".rjust(14))
        print(f"{row:22}", *cells, f"{times['idle']:6.0%}")
    return not any(np.isnan(list(times.values())).any() for row, times in best.items() if "xfer" in row)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.2, help="for each workload of a run")
    parser.add_argument("--path", choices=PATHS)
    arguments, complete = parser.parse_args(), True
    for path in [arguments.path] if arguments.path else PATHS:
        results: dict[str, list[dict[str, list[float]]]] = {
            row: [defaultdict(list) for _ in settings] for row, settings in ROWS.items()
        }
        for _ in range(arguments.rounds):  # outermost, so that a slow spell of the machine favours no row
            for row, settings in ROWS.items():
                for setting, figures in zip(settings, results[row]):
                    for name, figure in run(setting, path, arguments.seconds).items():
                        figures[name].append(figure)
        complete &= show(path, results)
    sys.exit(not complete)


if __name__ == "__main__":
    main()
