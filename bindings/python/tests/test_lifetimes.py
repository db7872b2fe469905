"""Whatever Python drops, closes or frees, and in whatever order."""

import contextlib
import gc
import itertools
import os
import signal
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from random import Random

import numpy as np
import pytest
from support import GLANCE, LONG, PATIENCE, is_held, pattern, soon

import xfer


def test_a_dropped_send_holds_its_buffer_until_it_ends(pair):
    data = bytearray(pattern(LONG))
    pair.to_b.send(data)
    assert is_held(data)
    assert pair.b.recv().wait(PATIENCE).data == data
    soon(lambda: pair.a.info().requests == 0)
    assert not is_held(data)


def test_a_request_that_has_ended_holds_nothing(pair):
    data = bytearray(8)
    request = pair.b.recv(data)
    assert is_held(data)
    request.cancel()
    assert request.exception(PATIENCE) and not is_held(data)


def test_a_region_holds_its_buffer_until_it_is_closed_or_dropped(pair):
    closed, dropped, named = bytearray(8), bytearray(8), bytearray(b"12345678")
    region, other = pair.b.register(closed), pair.b.register(dropped)
    pair.b.register(named, "named")
    table, theirs = xfer.Table(region, 4), pair.to_b.import_region(other.key)
    assert is_held(closed) and is_held(dropped)
    region.close()
    del other
    assert not is_held(closed) and not is_held(dropped) and region.closed
    assert isinstance(theirs.put(b"x").exception(PATIENCE), xfer.AccessError)
    with pytest.raises(xfer.Closed):
        table.export()
    pair.to_b.region("named").get(closed).wait(PATIENCE)
    assert closed == named and is_held(named)
    pair.b.close()
    assert not is_held(named)


def test_a_region_that_a_stopped_peer_keeps_busy_stays_held(open_agent, child):
    agent, into = open_agent(providers="tcp"), bytearray(8)
    other = child("a = xfer.Agent(); a.register(b'12345678', 'r'); print(a.address.hex()); sys.stdin.read()")
    theirs = agent.connect(bytes.fromhex(other.line())).region("r")
    other.process.send_signal(signal.SIGSTOP)
    os.waitpid(other.process.pid, os.WUNTRACED)
    region = agent.register(into)
    theirs.get(region)
    with pytest.raises(xfer.Busy):
        region.close(GLANCE)
    del region
    assert is_held(into)
    other.process.send_signal(signal.SIGCONT)
    agent.flush(PATIENCE)
    assert into == b"12345678" and not is_held(into)


def test_an_array_outlives_its_region_and_its_agent(open_agent):
    agent = open_agent()
    first, second = agent.allocate(LONG), agent.allocate(LONG)
    arrays = first.array, second.array
    for array in arrays:
        array[:] = 7
    first.close()
    agent.close()
    del first, second
    gc.collect()
    assert all((array == 7).all() for array in arrays)


def test_an_agent_that_is_dropped_gives_everything_back(open_agent):
    other = open_agent()

    def use():
        agent = xfer.Agent()
        peer = agent.connect(other.address)
        peer.context = xfer.Table(agent.allocate(8, name="cycle"), 1)
        agent.listen("127.0.0.1:0")
        peer.send(b"sent")
        return weakref.ref(agent)

    def settled_fds():
        reference = use()
        gc.collect()
        assert reference() is None and other.recv().wait(PATIENCE).data == b"sent"
        soon(lambda: other.info().peers == 0)
        return len(os.listdir("/proc/self/fd"))

    before = settled_fds()
    assert min(settled_fds() for _ in range(3)) <= before


def test_every_call_is_safe_after_any_close(open_agent):
    names = ["agent", "peer", "region", "remote", "table"]
    for closed in itertools.chain.from_iterable(itertools.permutations(names, n) for n in (1, 2)):
        agent = open_agent()
        peer, region = agent.connect(agent.address), agent.allocate(8)
        remote, table = peer.import_region(region.key), xfer.Table(region, 8)
        far, request = xfer.Table(remote, 8), agent.recv(tag=1)
        objects = dict(zip(names, (agent, peer, region, remote, table), strict=True))
        for name in closed * 2:
            objects[name].close()
        for needs, call, arguments in [
            ("agent peer region remote", remote.put, [region]),
            ("agent peer region table", far.get, [table]),
            ("agent peer", peer.send, [b""]),
            ("agent region", region.signal, [0, 0]),
            ("agent", agent.allocate, [8]),
            ("agent", agent.counters, []),
        ]:
            if set(needs.split()) & set(closed):
                with pytest.raises(xfer.Error):
                    call(*arguments)
            else:
                call(*arguments)
        assert request.done() == ("agent" in closed) and all(map(repr, objects.values()))
        agent.close()


def test_an_argument_that_closes_the_agent_is_harmless(open_agent):
    class Closer:
        def __init__(self, agent):
            self.agent = agent

        def __index__(self):
            self.agent.close()
            return 0

    for post in [
        lambda agent, region, remote: agent.recv(None, Closer(agent)),
        lambda agent, region, remote: remote.put(bytearray(8), Closer(agent)),
        lambda agent, region, remote: remote.peer.batch(xfer.READ, region, [Closer(agent)], remote, 0, 1),
        lambda agent, region, remote: xfer.Table([region], 1, index=[Closer(agent)]),
    ]:
        agent = open_agent()
        region = agent.allocate(8)
        with pytest.raises(xfer.Closed):
            post(agent, region, agent.connect(agent.address).import_region(region.key))


def test_objects_that_only_xfer_makes_cannot_be_made_empty():
    for kind in (xfer.Peer, xfer.Region, xfer.RemoteRegion, xfer.Request, xfer.Result):
        with pytest.raises(TypeError):
            kind()
    with pytest.raises(xfer.Closed):
        xfer.Agent.__new__(xfer.Agent).recv()
    with pytest.raises(xfer.Closed):
        xfer.Table.__new__(xfer.Table).export()


def test_an_exit_never_frees_memory_that_a_peer_is_reading(open_agent, child, provider):
    agent, into = open_agent(providers=provider), np.zeros(8 * LONG, np.uint8)
    owner = child(
        """
        import threading
        agent = xfer.Agent()
        data = bytearray(b"x" * int(sys.argv[1]))
        region = agent.register(data, "data")
        threading.Thread(target=agent.recv(tag=1).wait, daemon=True).start()
        agent.set_handler(1, print)
        print(agent.address.hex())
        agent.recv(tag=0).wait()
        """,
        into.size,
    )
    peer = agent.connect(bytes.fromhex(owner.line()))
    theirs, mine = peer.region("data"), agent.register(into)
    theirs.get(mine, notice=b"").wait(PATIENCE)
    with pytest.raises((xfer.PeerError, xfer.AccessError)):
        for _ in range(100_000):
            theirs.get(mine).wait(PATIENCE)
            assert (into == ord("x")).all()
    assert owner.output() == ""


def test_a_send_that_was_never_waited_for_arrives_after_the_exit(open_agent, child, provider):
    agent = open_agent(providers=provider)
    sender = child("xfer.Agent().connect(bytes.fromhex(sys.argv[1])).send(b'y' * 3000000)", agent.address)
    assert sender.output() == ""
    assert agent.recv().wait(PATIENCE).data == b"y" * 3000000


def act_at_random(random, agents, things, buffers):
    """One call on whichever objects there are, in whatever state they are."""

    def some(*kinds):
        return random.choice([thing for thing in things if isinstance(thing, kinds)])

    def buffer():
        buffers.append(bytearray(random.choice([8, 100_000])))
        return buffers[-1]

    agent = random.choice(agents)
    return random.choice(
        [
            lambda: agent.start_connect(random.choice(agents).address),
            lambda: agent.connect(random.choice(agents).address, wait=False),
            lambda: agent.register(buffer()),
            lambda: agent.allocate(100_000),
            lambda: agent.recv(random.choice([None, buffer()])),
            lambda: agent.recv(message=agent.probe(claim=True)),
            lambda: agent.flush(0),
            lambda: some(xfer.Peer).send([buffer(), some(xfer.Region).data or b""]),
            lambda: some(xfer.Peer).send(buffer()),
            lambda: some(xfer.Peer).import_region(some(xfer.Region).key),
            lambda: some(xfer.Region).signal(0, 1),
            lambda: some(xfer.RemoteRegion).get(buffer()),
            lambda: some(xfer.RemoteRegion).put(some(xfer.Region), notice=b"x"),
            lambda: bytes(some(xfer.RemoteRegion).map(0)),
            lambda: xfer.Table(some(xfer.Region, xfer.RemoteRegion), 8),
            lambda: some(xfer.Table).get(some(xfer.Table)),
            lambda: some(xfer.Request).wait(0),
            lambda: some(xfer.Request).cancel(),
            lambda: some(xfer.Request).add_done_callback(xfer.Request.exception),
            lambda: xfer.wait_any([some(xfer.Request), some(xfer.Request)], 0),
            lambda: some(xfer.Result).peer,
            lambda: some(xfer.RemoteRegion, xfer.Table).close(),
            lambda: some(xfer.Region).close(0),
            lambda: random.random() < 0.1 and some(xfer.Peer).close(0, abort=random.random() < 0.5),
            lambda: things.remove(some(object)),
        ]
    )()


@pytest.mark.parametrize("seed", range(int(os.environ.get("TEST_SEEDS", "2"))))
def test_random_calls_on_several_threads_end_with_no_buffer_held(open_agent, provider, seed):
    agents, things, buffers = [open_agent(providers=provider) for _ in range(2)], [], []
    steps = 1500

    def run(thread):
        random = Random(seed * 10 + thread)
        for step in range(steps):
            with contextlib.suppress(xfer.Error, IndexError, ValueError):
                if made := act_at_random(random, agents, things, buffers):
                    things.append(made)
                if (thread, step) == (0, steps * 3 // 4):
                    agents[0].close(0)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run, range(3)))
    assert any(isinstance(thing, xfer.Result) for thing in things)
    for agent in agents:
        agent.close(abort=True)
    assert not any(map(is_held, buffers))


def test_calls_leak_no_objects(pair):
    target, word = pair.b.allocate(64, name="target"), np.zeros(8, np.uint8)

    def blocks_after(rounds):
        for _ in range(rounds):
            theirs, mine = pair.to_b.region("target"), pair.a.register(word)
            xfer.Table(theirs, 4).get(xfer.Table([mine], [4]), np.array([1]), notice=b"n").wait()
            pair.to_b.batch(xfer.WRITE, [mine], [0], theirs, range(1), 8).wait()
            theirs.put(xfer.Raw(word.ctypes.data, 8, word))
            pair.to_b.send([word, b"parts"])
            assert pair.b.recv(message=pair.b.probe(claim=True, timeout=None)).wait().data == b"n"
            assert pair.b.recv(bytearray(1)).exception().result.peer.info() and target.key
            with pytest.raises(ValueError):
                pair.to_b.send([word, word[::2]])
        pair.a.flush()
        gc.collect()
        return sys.getallocatedblocks()

    before = blocks_after(100)
    assert blocks_after(500) - before < 250
