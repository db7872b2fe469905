"""The GIL, threads, Ctrl-C, fork and spawn."""

import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import GLANCE, LONG, PATIENCE, free_port, pattern

import xfer


def test_an_owner_serves_reads_while_its_gil_is_held(open_agent, child, provider):
    owner = child(
        """
        import ctypes
        agent = xfer.Agent(on_event=lambda event: None, on_log=lambda *line: None, log="debug")
        agent.register(b"z" * 4000000, "data")
        agent.set_handler(0, lambda message: None)
        print(agent.address.hex())
        ctypes.PyDLL(None).getchar()  # which keeps the GIL
        """
    )
    peer = open_agent(providers=provider, rma="served").connect(bytes.fromhex(owner.line()), PATIENCE)
    into = bytearray(4000000)
    for _ in range(3):
        peer.send(b"for the handler")
        peer.region("data", PATIENCE).get(into).wait(PATIENCE)
    assert into == b"z" * 4000000 and owner.output() == ""


def test_threads_share_an_agent(pair):
    def talk(tag):
        for turn in range(100):
            data = pattern(LONG if turn % 25 == 0 else 50, tag)
            send = pair.to_b.send(data, tag)
            assert pair.b.recv(tag=tag).wait(PATIENCE).data == bytes(data)
            send.wait(PATIENCE)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(talk, range(4)))


def test_many_threads_get_the_one_result_of_a_request(pair):
    def by_wait_any(request):
        return [request][xfer.wait_any([request], PATIENCE)].wait(0)

    with ThreadPoolExecutor(4) as pool:
        for _ in range(50):
            request = pair.b.recv()
            waits = [pool.submit(wait, request) for wait in (xfer.Request.wait, by_wait_any) * 2]
            pair.to_b.send(b"one")
            assert all(wait.result(PATIENCE) is request.wait() for wait in waits)


def test_a_close_ends_the_waits_of_other_threads(pair):
    word = pair.b.allocate(8)
    calls = [
        pair.b.recv().wait,
        word.signal(0, 1).wait,
        pair.b.accept,
        lambda: pair.b.probe(timeout=None),
        lambda: pair.to_a.region("never"),
    ]
    with ThreadPoolExecutor(len(calls)) as pool:
        waits = [pool.submit(call) for call in calls]
        time.sleep(GLANCE)
        pair.b.close(abort=True)
        assert all(isinstance(wait.exception(PATIENCE), xfer.Error) for wait in waits)


def test_closes_race_with_posts(open_agent):
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)

    def work(agent, peer, started):
        with pytest.raises(xfer.Error):
            for _ in range(10**6):
                region = agent.allocate(4096)
                table = xfer.Table(region, 2)
                peer.import_table(table.export()).get(table)
                peer.send(bytearray(100_000))
                agent.recv().wait()
                started.set()

    try:
        with ThreadPoolExecutor(5) as pool:
            for _ in range(10):
                agent, started = open_agent(), threading.Event()
                peer = agent.connect(agent.address)
                workers = [pool.submit(work, agent, peer, started) for _ in range(3)]
                assert started.wait(PATIENCE)
                for each in [pool.submit(agent.close, abort=True) for _ in range(2)] + workers:
                    each.result(PATIENCE)
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize(
    "wait",
    [
        "agent.recv().wait()",
        "xfer.wait_any([agent.recv()])",
        "agent.accept()",
        "agent.probe(timeout=None)",
        "agent.connect(f'127.0.0.1:{port}', 600)",
        "peer.region('never')",
        "peer.send(b'', sync=True); peer.close(None)",
        "peer.send(b'', sync=True); agent.close(None)",
        "xfer.Team(1, 2, meet_at=f'127.0.0.1:{port}', timeout=600)",
        "import asyncio; asyncio.run(asyncio.wait_for(agent.recv(), 600))",
    ],
)
def test_ctrl_c_interrupts(open_agent, child, wait):
    waiter = child(
        f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        agent, port = xfer.Agent(), sys.argv[2]
        peer = agent.connect(bytes.fromhex(sys.argv[1]))
        try:
            print("waiting")
            {wait}
        except KeyboardInterrupt:
            print("interrupted")
        """,
        open_agent().address,
        free_port(),
    )
    assert waiter.line() == "waiting"
    time.sleep(4 * GLANCE)
    waiter.process.send_signal(signal.SIGINT)
    assert waiter.output() == "interrupted"


def test_a_signal_handler_may_close_the_agent(open_agent):
    agent = open_agent()
    previous = signal.signal(signal.SIGUSR1, lambda *_: agent.close())
    timer = threading.Timer(GLANCE, signal.raise_signal, [signal.SIGUSR1])
    try:
        request = agent.recv()
        timer.start()
        assert isinstance(request.exception(PATIENCE), xfer.Cancelled)
    finally:
        timer.join()
        signal.signal(signal.SIGUSR1, previous)


@pytest.mark.parametrize("provider", ["shm", "tcp"])  # UCX cannot be used on both sides of a fork
def test_a_child_of_fork_opens_its_own_agent_and_spares_its_parents(child, provider):
    forker = child(
        """
        import os, threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        agent = xfer.Agent(on_event=lambda event: None)
        address, region, me = agent.address, agent.allocate(5, name="shared"), agent.connect(agent.address)
        region.data[:] = b"hello"
        request = agent.recv(tag=1)
        waiter = threading.Thread(target=request.wait, daemon=True)
        waiter.start()
        if not (pid := os.fork()):
            for call in (agent.recv, request.wait, lambda: me.send(b""), lambda: agent.address):
                try:
                    call()
                except xfer.Closed as error:
                    assert "fork" in str(error)
                else:
                    sys.exit("no error")
            peer, text = xfer.Agent().connect(address), bytearray(5)
            peer.region("shared").get(text).wait()
            peer.send(text, 1).wait()
            me.close()
            region.close()
            sys.exit()
        assert os.waitpid(pid, 0)[1] == 0
        me.send(region.data, 2)
        print(request.wait().data, agent.recv(tag=2).wait().data)
        """,
        XFER_PROVIDERS=provider,
    )
    assert forker.output() == "b'hello' b'hello'"


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing(child, tmp_path, method):
    script = tmp_path / "workers.py"
    script.write_text(
        """
import multiprocessing, sys, warnings, xfer
warnings.simplefilter("ignore", DeprecationWarning)

def read(address):
    with xfer.Agent() as agent:
        return bytes(agent.connect(address).region("data").map(30))

def fail(address):
    with xfer.Agent() as agent:
        agent.connect(address).region("data").get(bytearray(9))

if __name__ == "__main__":
    with xfer.Agent() as agent, multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
        agent.allocate(4, name="data").data[:] = b"data"
        print(pool.map(read, [agent.address] * 3))
        try:
            pool.apply(fail, [agent.address])
        except xfer.AccessError as error:
            print(error.entry)
"""
    )
    program = child("import os; os.execv(sys.executable, [sys.executable, *sys.argv[1:]])", script, method)
    assert program.output() == f"{[b'data'] * 3}\n0"
