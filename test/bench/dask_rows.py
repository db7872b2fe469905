"""Dask over xfer:// beside Dask over tcp://, between processes on loopback.

Each subject runs in a process of its own, and they take turns. A figure is the median of the rounds.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from multiprocessing.connection import Connection
from typing import Any

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait
from distributed.comm import CommClosedError, connect, listen
from distributed.protocol import to_serialize

SUBJECTS = {"tcp://": ("tcp", ""), "xfer:// shm": ("xfer", "shm"), "xfer:// tcp": ("xfer", "tcp")}
# The arrays in one message, and their length. A short answer follows each.
MESSAGES = {"no array": (0, 0), "256 x 4 KiB": (256, 2**12), "1 MiB": (1, 2**20), "128 MiB": (1, 2**27)}


def serve(scheme: str, pipe: Connection) -> None:
    async def main() -> None:
        finished = asyncio.Event()

        async def answer(comm: Any) -> None:
            try:
                while True:
                    await comm.write([int(each[-1]) for each in await comm.read()])
            except CommClosedError:
                finished.set()

        async with listen(f"{scheme}://127.0.0.1", answer) as listener:
            pipe.send(listener.contact_address)
            await finished.wait()

    asyncio.run(main())


async def time_messages(address: str, seconds: float) -> dict[str, float]:
    comm, rows = await connect(address), {}
    for name, (count, length) in MESSAGES.items():
        arrays = [np.full(length, index, np.uint8) for index in range(count)]
        times: list[float] = []
        end = time.monotonic() + seconds
        while len(times) < 4 or time.monotonic() < end:
            start = time.perf_counter()
            await comm.write([to_serialize(each) for each in arrays])
            assert await comm.read() == tuple(range(count))
            times.append(time.perf_counter() - start)
        rows[name] = statistics.median(times[1:])
    await comm.close()
    return rows


def time_rechunk(scheme: str) -> float:
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(protocol=scheme, n_workers=2, threads_per_worker=1, **local) as cluster,
        Client(cluster),
    ):
        rows = da.random.default_rng(0).random((8192, 4096), chunks=(1024, -1)).persist()
        wait(rows)
        times = []
        for _ in range(4):
            start = time.perf_counter()
            total = rows.rechunk((-1, 512), method="tasks").map_blocks(np.negative).sum().compute()
            times.append(time.perf_counter() - start)
        assert np.isclose(total, -rows.sum().compute())
    return statistics.median(times[1:])


def measure(scheme: str, seconds: float) -> dict[str, float]:
    ours, theirs = multiprocessing.Pipe()
    server = multiprocessing.get_context("spawn").Process(target=serve, args=(scheme, theirs), daemon=True)
    server.start()
    theirs.close()
    rows = asyncio.run(time_messages(ours.recv(), seconds))
    server.join(30)
    return rows | {"rechunk 256 MiB": time_rechunk(scheme)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each kind of message")
    parser.add_argument("--scheme", help="measure only this one, once, and print JSON")
    options = parser.parse_args()
    if options.scheme:
        print(json.dumps(measure(options.scheme, options.seconds)))
        return
    rounds: dict[str, list[dict[str, float]]] = {subject: [] for subject in SUBJECTS}
    for _ in range(options.rounds):
        for subject, (scheme, providers) in SUBJECTS.items():
            command = [sys.executable, __file__, "--scheme", scheme, "--seconds", str(options.seconds)]
            variables = os.environ | {"XFER_DEVICES": "lo", "XFER_PROVIDERS": providers}
            rounds[subject].append(json.loads(subprocess.check_output(command, env=variables, timeout=600)))
    print(f"{'Dask, ms (times as fast)':<26}" + "".join(f"{subject:>18}" for subject in SUBJECTS))
    for row in rounds["tcp://"][0]:
        times = [statistics.median(each[row] for each in rounds[subject]) for subject in SUBJECTS]
        print(f"{row:<26}" + "".join(f"{each * 1e3:>11.3f} ({times[0] / each:.2f})" for each in times))


if __name__ == "__main__":
    main()
