import asyncio
import contextlib
import errno
import gc
import os
import time
import tracemalloc

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from distributed.comm import CommClosedError, connect, listen
from distributed.comm.core import FatalCommClosedError
from distributed.protocol import to_serialize
from support import LONG, PATIENCE, pattern

import xfer.dask


def in_loop(test):
    return lambda *arguments: asyncio.run(asyncio.wait_for(test(*arguments), 3 * PATIENCE))


async def soon(condition):
    give_up = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < give_up
        await asyncio.sleep(0.002)


@contextlib.asynccontextmanager
async def dialling(where="xfer://127.0.0.1"):
    """Yields a listener, and a function that makes both ends of a comm through it."""
    accepted, comms = asyncio.Queue(), []

    async def dial():
        comms.extend([await connect(listener.contact_address, PATIENCE), await accepted.get()])
        return comms[-2:]

    async with listen(where, accepted.put) as listener:
        try:
            yield listener, dial
        finally:
            for comm in comms:
                comm.abort()


@pytest.fixture
def over(provider, monkeypatch):
    """Only the listener's agent is new in each test, so it is the one that chooses."""
    xfer.dask._dialer(os.getpid())
    monkeypatch.setenv("XFER_PROVIDERS", provider)
    return provider


@pytest.mark.parametrize(
    "lengths",
    [[], [0], [5, 0, 7], [2**16], [LONG], [3, LONG, LONG, 0, 9], [4096] * 600, [1] * 600],
    ids=lambda lengths: f"{len(lengths)}-{sum(lengths)}",
)
def test_both_ends_write_before_either_reads(over, lengths):
    arrays = [pattern(length, seed) for seed, length in enumerate(lengths)]

    @in_loop
    async def run():
        async with dialling() as (_, dial):
            ends = await dial()
            assert ends[0].extra_info["peer"].info().provider == over
            for comm in ends:
                assert await comm.write([to_serialize(each) for each in arrays]) > sum(lengths)
                await comm.write("next")
            for comm in ends:
                for got, sent in zip(await comm.read(), arrays, strict=True):
                    assert np.array_equal(got, sent) and got.flags.writeable
                assert await comm.read() == "next"

    run()


def test_a_long_array_is_not_copied(over):
    sent = np.asfortranarray(pattern(72 * 2**20).view(np.float64).reshape(1024, -1))  # more than a shard

    @in_loop
    async def run():
        async with dialling() as (_, dial):
            a, b = await dial()
            tracemalloc.start()
            await a.write(to_serialize(sent))
            got = await b.read()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert sent.nbytes <= peak < 1.1 * sent.nbytes
            assert got.flags.aligned and np.array_equal(got.view(np.uint64), sent.view(np.uint64))

    run()


def test_comms_share_a_connection_and_end_alone(over):
    @in_loop
    async def run():
        async with dialling() as (_, dial):
            (a, b), (c, d) = await dial(), await dial()
            assert a.extra_info["peer"] == c.extra_info["peer"] and a.same_host and b.same_host
            assert (a.local_address, a.peer_address) == (b.peer_address, b.local_address)
            await a.write(to_serialize(pattern(LONG)))
            await c.write("second")
            assert await d.read() == "second"
            closing = asyncio.create_task(a.close())
            assert np.array_equal(await b.read(), pattern(LONG))
            await closing
            await soon(b.closed)  # although nobody reads it, as in Dask's pool
            for call in (a.read, b.read, lambda: a.write(1), lambda: b.write(1)):
                with pytest.raises(CommClosedError):
                    await call()
            await d.write("still open")
            assert await c.read() == "still open"

    run()


@pytest.mark.parametrize("how", ["abort", "cancel", "drop"])
def test_an_end_that_leaves_frees_what_was_sent_to_it(over, how):
    @in_loop
    async def run():
        accepted = asyncio.Queue()
        async with listen("xfer://127.0.0.1", accepted.put) as listener:
            a, b = await connect(listener.contact_address), await accepted.get()
            if how != "drop":
                reading = asyncio.create_task(a.read())
                await asyncio.sleep(0)
                a.abort() if how == "abort" else reading.cancel()
            with contextlib.suppress(CommClosedError):
                for _ in range(3):
                    await b.write(to_serialize(pattern(LONG)))
            if how == "drop":
                del a
                gc.collect()
            else:
                with pytest.raises(CommClosedError if how == "abort" else asyncio.CancelledError):
                    await reading
            with pytest.raises(CommClosedError):
                await b.read()
            await soon(lambda: b.extra_info["peer"].agent.info().requests == 1)  # for the next opening

    run()


def test_a_stopped_listener_keeps_its_comms_and_then_closes_its_agent(over):
    @in_loop
    async def run():
        async with dialling() as (listener, dial):
            a, b = await dial()
            listener.stop()
            with pytest.raises(OSError, match="Timed out"):
                await connect(listener.contact_address, 0.1)
            await b.write("late")
            await b.close()
            await soon(lambda: b.extra_info["peer"].agent.closed)
            assert await a.read() == "late"
            assert a.closed()

    run()


def test_a_killed_process_ends_a_read(over, child):
    server = child("""
        import asyncio, distributed.comm
        async def main():
            async with distributed.comm.listen("xfer://127.0.0.1", lambda comm: comm.read()) as listener:
                print(listener.contact_address)
                await asyncio.sleep(100)
        asyncio.run(main())
    """)
    address = server.line()

    @in_loop
    async def run():
        read, idle = await connect(address), await connect(address)
        reading = asyncio.create_task(read.read())
        server.end()
        with pytest.raises(CommClosedError):
            await reading
        assert idle.closed()

    run()


def test_refusals_name_their_cause(monkeypatch, over):
    @in_loop
    async def run():
        async with dialling("xfer://localhost") as (listener, _):
            with pytest.raises(OSError) as taken:
                await listen(listener.listen_address, print)
            assert taken.value.errno == errno.EADDRINUSE  # on which a worker tries its next port
            with pytest.raises(RuntimeError, match="encryption required"):
                await connect(listener.contact_address, require_encryption=True)
        with pytest.raises(RuntimeError, match="encryption required"):
            listen("xfer://127.0.0.1", print, require_encryption=True)
        with pytest.raises(OSError, match="XFER_KEY"):
            await listen("xfer://", print)
        monkeypatch.setenv("XFER_KEY", "another")
        async with dialling() as (listener, dial):
            with pytest.raises(FatalCommClosedError, match="XFER_KEY"):
                await dial()

    run()


def test_a_cluster_shuffles_an_array():
    def bytes_received():
        import xfer.dask

        totals = [each for agent in xfer.dask.agents() for each in agent.counters() if not each.peer_id]
        return sum(each.value for each in totals if (each.name, each.operation) == ("bytes", "receive"))

    def numbers(shape, chunks):
        return da.arange(shape[0], chunks=chunks)[:, None] * shape[1] + da.arange(shape[1], chunks=-1)

    shape, local = (2048, 1024), {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(protocol="xfer", n_workers=2, threads_per_worker=1, **local) as cluster,
        Client(cluster) as client,
    ):
        rows = numbers(shape, 256).persist()
        for method in ("p2p", "tasks"):
            before = client.run(bytes_received)
            columns = rows.rechunk((-1, 128), method=method).persist()
            assert np.array_equal(columns.compute(), np.arange(rows.size).reshape(shape))
            after = client.run(bytes_received)
            assert len(after) == 2 and all(worker.startswith("xfer://") for worker in after)
            # About half of the array must change workers. The graph itself is a few kilobytes.
            assert sum(after.values()) - sum(before.values()) > rows.nbytes / 4


def test_importing_xfer_imports_no_framework(child):
    loaded = child("print(*sys.modules)").output().split()
    assert "xfer" in loaded and not {"dask", "distributed", "torch", "vllm", "numpy"} & set(loaded)
