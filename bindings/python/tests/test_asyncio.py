import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import GLANCE, LONG, PATIENCE, is_held, pattern, soon

import xfer


async def result_of(request):
    return await request


@pytest.mark.parametrize("manual", [False, True])
def test_a_server_and_its_clients_share_a_loop(provider, manual):
    async def serve(peer):
        async with peer:
            for _ in range(20):
                await peer.send((await peer.recv()).view)

    async def ask(address, seed):
        async with xfer.Agent(providers=provider) as agent, await agent.connect_async(address) as peer:
            for turn in range(20):
                data = pattern(LONG if turn % 10 == 0 else 8, seed)
                _, reply = await asyncio.gather(peer.send(data), peer.recv())
                assert reply.data == bytes(data)

    async def main():
        async with xfer.Agent(providers=provider, manual=manual) as server, asyncio.TaskGroup() as tasks:
            address = server.listen("127.0.0.1:0").address
            for seed in range(3):
                tasks.create_task(ask(address, seed))
            for _ in range(3):
                tasks.create_task(serve(await server.accept_async(PATIENCE)))

    asyncio.run(main())


def test_regions_and_signals_can_be_awaited(pair):
    async def main():
        finding = asyncio.create_task(pair.to_b.region_async("late"))
        await asyncio.sleep(GLANCE)
        word = pair.b.allocate(8, name="late")
        signalled, _ = await asyncio.gather(word.signal(0, 3), (await finding).atomic(0, "sum", 3))
        assert signalled.previous == 3

    asyncio.run(main())


def test_a_cancelled_task_has_its_buffer_back(pair):
    async def main():
        for post in (pair.b.recv, pair.to_b.send):
            buffer = bytearray(LONG)
            request = post(buffer, 1)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(result_of(request), GLANCE)
            assert isinstance(request.exception(0), xfer.Cancelled) and not is_held(buffer)
        pair.to_b.send(b"next", 2)
        assert (await pair.b.recv(tag=2)).data == b"next"

    asyncio.run(main())


def test_a_second_cancel_still_waits_for_the_end(open_agent):
    sender, receiver = open_agent(providers="tcp", manual=True), open_agent(providers="tcp")
    data, into = pattern(LONG), bytearray(LONG)
    send = sender.connect(receiver.address, PATIENCE).send(data)
    soon(lambda: send.done() or receiver.probe())

    async def main():
        # The message has matched, and its data comes only when the sender makes progress.
        task = asyncio.create_task(result_of(receiver.recv(into, keep_match=True)))
        for _ in range(3):
            await asyncio.sleep(0)
            task.cancel()
        await asyncio.sleep(GLANCE)
        ended_early = task.done()
        await send
        await asyncio.wait([task], timeout=PATIENCE)
        assert not ended_early and task.cancelled() and into == bytes(data)

    asyncio.run(main())


def test_an_error_is_raised_by_the_await(pair):
    async def main():
        request = pair.to_a.recv()
        asyncio.get_running_loop().call_later(GLANCE, lambda: pair.to_b.close(abort=True))
        with pytest.raises(xfer.PeerError, match="peer a"):
            await request

    asyncio.run(main())


def test_loops_of_several_threads_await_one_request_until_the_close(pair):
    arrives, never = pair.b.recv(tag=1), pair.b.recv(tag=2)
    with ThreadPoolExecutor(4) as pool:
        waits = [pool.submit(asyncio.run, result_of(request)) for request in (arrives, never) * 2]
        with pytest.raises(TimeoutError):
            waits[3].result(GLANCE)
        pair.to_b.send(b"both", 1)
        assert waits[0].result(PATIENCE) is waits[2].result(PATIENCE)
        pair.b.close()
        assert all(isinstance(wait.exception(PATIENCE), xfer.Cancelled) for wait in waits[1::2])
    with pytest.raises(xfer.Cancelled):
        asyncio.run(result_of(never))


def test_waits_that_begin_during_a_close_that_fails_still_end(pair):
    def is_closing():
        try:
            pair.b.info()
        except xfer.Closed:
            return True
        return False

    async def main():
        loop, called = asyncio.get_running_loop(), threading.Event()
        early, awaited, watched = (pair.b.recv(tag=tag) for tag in (1, 2, 3))
        early.add_done_callback(id)
        waits = [asyncio.create_task(result_of(early))]
        # A close gives up on a thread that stays in C, as this probe does without its slices.
        staying = loop.run_in_executor(None, pair.b._probe, None, 4, 255, 0, 0, PATIENCE * 1000)
        await asyncio.sleep(4 * GLANCE)
        closing = loop.run_in_executor(None, lambda: pair.b.close(0, abort=True))
        soon(is_closing)
        waits.append(asyncio.create_task(result_of(awaited)))
        watched.add_done_callback(lambda _: called.set())
        with pytest.raises(xfer.Busy):
            await closing
        for tag in (1, 2, 3, 4):
            pair.to_b.send(b"", tag)
        await staying
        ended, _ = await asyncio.wait(waits, timeout=PATIENCE)
        was_called = called.wait(PATIENCE)
        pair.b.close()
        assert {wait.result().tag for wait in ended} == {1, 2} and was_called

    asyncio.run(main())


def test_one_loop_after_another_leaks_no_fd(pair):
    async def main():
        asyncio.get_running_loop().call_soon(pair.to_b.send, b"")
        await pair.b.recv()
        return len(os.listdir("/proc/self/fd"))

    first = asyncio.run(main())
    assert min([asyncio.run(main()) for _ in range(20)][-3:]) <= first


def test_tasks_that_connect_and_close_do_not_disconnect_each_other(open_agent, provider):
    client, server = open_agent(providers=provider), open_agent(providers=provider)
    server.register(b"data", "data")

    async def read():
        for _ in range(10):
            async with await client.connect_async(server.address) as peer:
                assert (await (await peer.region_async("data")).get(bytearray(4))).length == 4

    async def main():
        await asyncio.gather(*(read() for _ in range(4)))

    asyncio.run(main())


def test_an_idle_loop_is_not_woken(pair):
    async def main():
        loop, turns = asyncio.get_running_loop(), []
        waiting = asyncio.create_task(result_of(pair.b.recv()))
        await asyncio.sleep(GLANCE)
        select = loop._selector.select
        loop._selector.select = lambda timeout: turns.append(timeout) or select(timeout)
        await asyncio.sleep(6 * GLANCE)
        assert len(turns) < 10 and not waiting.done()

    asyncio.run(main())
