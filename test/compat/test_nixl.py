"""NIXL's Python interface: the same results from NIXL over UCX, NIXL over our back end, and xfer.compat."""

import ctypes
import inspect
import itertools
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import OVER_XFER, SUBJECT, Elsewhere, free_port, pattern, until
from nixl import _api, _bindings
from nixl._api import nixl_agent, nixl_agent_config

BACKEND = "XFER" if SUBJECT == "plugin" else "UCX"
BLOCK, BLOCKS, LAYERS = 4096, 64, 3
IS_RECENT = "sync_mode" in inspect.signature(nixl_agent_config).parameters

over_xfer = pytest.mark.skipif(not OVER_XFER, reason="NIXL over UCX does not promise this")
numbers = itertools.count()


class Side:
    """An agent with a cache of several layers, each registered by itself."""

    def __init__(self, name, seed, port=None):
        strict = {"sync_mode": _api.nixl_thread_sync_t.NIXL_THREAD_SYNC_RW} if IS_RECENT else {}
        config = nixl_agent_config(True, port is not None, port or 0, True, backends=[BACKEND], **strict)
        self.agent = nixl_agent(name, config)
        self.layers = [pattern(seed + layer, BLOCK * BLOCKS) for layer in range(LAYERS)]
        self.registered = [
            self.agent.register_memory([(layer.ctypes.data, layer.nbytes, 0, "")], "DRAM")
            for layer in self.layers
        ]

    def __getattr__(self, name):
        return getattr(self.agent, name)

    def blocks(self):
        return [(layer.ctypes.data + i * BLOCK, BLOCK, 0) for layer in self.layers for i in range(BLOCKS)]

    def contents(self):
        return np.concatenate(self.layers).reshape(-1, BLOCK)

    def notifications(self, sender, count):
        until(lambda: len(self.agent.update_notifs().get(sender, [])) >= count)
        return self.agent.notifs.pop(sender)

    def deregister(self, layer):
        self.agent.deregister_memory(self.registered[layer])

    def offer(self, layer, port):
        self.agent.send_partial_agent_metadata(self.registered[layer], True, [BACKEND], "127.0.0.1", port)

    def prepare(self, operation, other, name, mine=slice(None), theirs=slice(None), notification=b""):
        local = self.agent.get_xfer_descs(self.blocks()[mine], "DRAM")
        remote = self.agent.get_xfer_descs(other.blocks()[theirs], "DRAM")
        return self.agent.initialize_xfer(operation, local, remote, name, notification)

    def run(self, handle, notification=b""):
        assert self.agent.transfer(handle, notification) in ("PROC", "DONE")
        until(lambda: self.agent.check_xfer_state(handle) != "PROC")
        assert self.agent.check_xfer_state(handle) == "DONE"

    def carried(self):
        """The bytes of puts and gets, by xfer's own counters."""
        if SUBJECT == "plugin":
            from xfer.nixl_plugin import counters

            found = counters(self.agent.name)
        else:
            found = self.agent.xfer_agent.counters()
        return sum(c.value for c in found if (c.name, c.role, c.peer_id) == ("bytes", "initiator", 0))


@pytest.fixture(scope="module")
def target():
    with Elsewhere(Side, "target", 100) as side:
        yield side


@pytest.fixture
def me(target):
    side = Side(f"initiator {next(numbers)}", 200 + 10 * next(numbers))
    assert side.add_remote_agent(target.get_agent_metadata()) == b"target"
    return side


@pytest.mark.parametrize("operation", ["READ", "WRITE"])
def test_scattered_blocks_and_then_the_notification(me, target, operation):
    mine, theirs = me.contents(), target.contents()
    if operation == "READ":
        mine[::2] = theirs[::-2]
    else:
        theirs[::-2] = mine[::2]
    handle = me.prepare(operation, target, "target", slice(None, None, 2), slice(None, None, -2), b"moved")
    me.run(handle)
    assert target.notifications(me.name, 1) == [b"moved"]
    assert (me.contents() == mine).all() and (target.contents() == theirs).all()
    assert me.query_xfer_backend(handle) == BACKEND
    me.release_xfer_handle(handle)
    if OVER_XFER:
        assert me.carried() == mine[::2].nbytes


@pytest.mark.parametrize("indices", [list, lambda i: np.array(i, np.int32), lambda i: np.array(i, np.int64)])
def test_prepared_lists(me, target, indices):
    local = me.prep_xfer_dlist("NIXL_INIT_AGENT", me.blocks(), "DRAM")
    remote = me.prep_xfer_dlist(b"target", np.array(target.blocks(), np.uint64), "DRAM")
    mine, theirs = [0, 1, 2, 63, 64, 191, 7], [62, 63, 64, 5, 190, 0, 100]
    expected = me.contents()
    expected[mine] = target.contents()[theirs]
    given = indices(mine)
    handle = me.make_prepped_xfer("READ", local, given, remote, indices(theirs))
    given[0] = 50
    me.release_dlist_handle(local)
    me.release_dlist_handle(remote)
    me.run(handle)
    assert (me.contents() == expected).all()


@pytest.mark.skipif(not IS_RECENT, reason="this release has no strided lists")
def test_strided_lists(me, target):
    def even_blocks(side):
        return np.array(
            [(a, BLOCK, 0, 2 * BLOCK, BLOCKS // 2) for a, _, _ in side.blocks()[::BLOCKS]], np.uint64
        )

    local = me.prep_xfer_dlist("", even_blocks(me), "DRAM")
    remote = me.prep_xfer_dlist("target", even_blocks(target), "DRAM")
    expected = me.contents()
    expected[[0, 62, 64]] = target.contents()[[190, 2, 4]]
    me.run(me.make_prepped_xfer("READ", local, [0, 31, 32], remote, [95, 1, 2]))
    assert (me.contents() == expected).all()


def test_a_handle_is_posted_again(me, target):
    handle = me.prepare("WRITE", target, "target", slice(1), slice(1), b"first")
    for value, notification in enumerate([b"", b"second", b""]):
        me.layers[0][:BLOCK] = value
        me.run(handle, notification)
        assert (target.contents()[0] == value).all()
    assert target.notifications(me.name, 3) == [b"first", b"second", b"second"]


def test_notifications(me, target):
    sent = [b"\0\xff", "t\u00e9xt", bytes(pattern(1, 2 << 20)), *(b"%d" % i for i in range(500))]
    for message in sent:
        me.send_notif("target", message)
    sent[1] = sent[1].encode()
    arrived = target.notifications(me.name, len(sent))
    assert sorted(arrived) == sorted(sent) and arrived[-100:] == sent[-100:]

    me.send_notif("target", b"request 7 is done")
    until(lambda: target.check_remote_xfer_done(me.name, b"is done", [], False))
    assert not target.check_remote_xfer_done(me.name, b"request 7")
    assert me.get_new_notifs() == {}


def test_within_one_agent(me):
    expected = me.contents()
    expected[-2:] = expected[:2]
    me.run(me.prepare("WRITE", me, me.name, slice(2), slice(-2, None), b"to myself"))
    assert me.notifications(me.name, 1) == [b"to myself"]
    assert (me.contents() == expected).all()


def test_telemetry(me, target):
    handle = me.prepare("READ", target, "target", slice(0, 6, 2), slice(0, 6, 2))
    me.run(handle)
    telemetry = me.get_xfer_telemetry(handle)
    assert (telemetry.totalBytes, telemetry.descCount) == (3 * BLOCK, 3)
    assert telemetry.xferDuration >= telemetry.postDuration >= 0 and telemetry.startTime > 0


def test_descriptor_lists(me):
    rows = me.blocks()[:3]
    descriptors = me.get_xfer_descs(rows, "DRAM")
    assert descriptors == me.get_xfer_descs(np.array(rows, np.int64), "DRAM")
    assert descriptors == me.deserialize_descs(me.get_serialized_descs(descriptors))
    assert (descriptors.descCount(), descriptors[2], descriptors.index(rows[1])) == (3, rows[2], 1)
    assert me.registered[0].trim()[0] == (rows[0][0], BLOCK * BLOCKS, 0)
    assert me.get_xfer_descs(rows) is me.get_reg_descs(rows, "DRAM") is me.get_reg_descs(descriptors) is None


def test_mistakes(me, target):
    local, remote = me.blocks(), target.blocks()
    last = remote[BLOCKS - 1][0]

    def transfer(mine, theirs, name="target"):
        me.initialize_xfer("READ", me.get_xfer_descs(mine, "DRAM"), me.get_xfer_descs(theirs, "DRAM"), name)

    lists = me.prep_xfer_dlist("", local, "DRAM"), me.prep_xfer_dlist("target", remote, "DRAM")
    short = me.prep_xfer_dlist("target", [(last, 8, 0)], "DRAM")
    for mistake in (
        lambda: transfer(local, remote, "nobody"),
        lambda: transfer(local[:1], [(last + 1, BLOCK, 0)]),
        lambda: transfer([(8, BLOCK, 0)], remote[:1]),
        lambda: me.prep_xfer_dlist("target", [(8, 8, 0)], "DRAM"),
        lambda: me.prep_xfer_dlist("target", remote, "VRAM"),
        lambda: me.send_notif("nobody", b"hello"),
        lambda: me.deregister_memory(me.get_reg_descs([(8, 8, 0, "")], "DRAM")),
        lambda: me.create_backend("UVX"),
    ):
        with pytest.raises(_bindings.nixlNotFoundError):
            mistake()
    for mistake in (
        lambda: transfer(local[:2], remote[:1]),
        lambda: transfer(local[:1], [(last, 8, 0)]),
        lambda: me.make_prepped_xfer("READ", lists[0], [len(local)], lists[1], [0]),
        lambda: me.make_prepped_xfer("READ", lists[0], [0], lists[1], [-1]),
        lambda: me.make_prepped_xfer("READ", lists[0], [0, 1], lists[1], [0]),
        lambda: me.make_prepped_xfer("READ", lists[0], [0], short, [0]),
        lambda: me.make_prepped_xfer("READ", lists[1], [0], lists[0], [0]),
        lambda: me.add_remote_agent(me.get_agent_metadata()),
    ):
        with pytest.raises(_bindings.nixlInvalidParamError):
            mistake()
    with pytest.raises(_bindings.nixlMismatchError):
        me.add_remote_agent(b"this is not metadata")
    with pytest.raises(_bindings.nixlNotPostedError):
        me.check_xfer_state(me.prepare("READ", target, "target"))
    me.run(me.prepare("READ", target, "target"))


def test_overlapping_registrations(me, target):
    whole = pattern(7, 4 * BLOCK)
    start = whole.ctypes.data
    me.register_memory([(start, 4 * BLOCK, 0, ""), (start + BLOCK, 8, 0, "")], "DRAM")
    local = me.get_xfer_descs([(start, BLOCK, 0)], "DRAM")
    me.run(me.initialize_xfer("READ", local, me.get_xfer_descs(target.blocks()[:1], "DRAM"), "target"))
    assert (whole[:BLOCK] == target.contents()[0]).all()


def test_removing_an_agent_leaves_its_way_to_us(me):
    other = Side(f"other {next(numbers)}", 300)
    other.add_remote_agent(me.get_agent_metadata())
    for _ in range(2):
        me.add_remote_agent(other.get_agent_metadata())
        me.make_connection(other.name)
        handle = me.prepare("READ", other, other.name, slice(1), slice(1))
        me.run(handle)
        me.remove_remote_agent(other.name)
        assert not me.check_remote_metadata(other.name)
        with pytest.raises(_bindings.nixlNotFoundError):
            me.transfer(handle)
        other.run(other.prepare("READ", me, me.name))
    assert (other.contents() == me.contents()).all()


def test_listeners():
    ports = free_port(), free_port()
    me = Side("fetcher", 400, ports[0])
    with Elsewhere(Side, "server", 500, ports[1]) as server:
        layers = [me.get_xfer_descs(server.blocks()[i * BLOCKS : i * BLOCKS + 1], "DRAM") for i in range(2)]
        server.offer(1, ports[0])
        until(lambda: me.check_remote_metadata("server", layers[1]))
        assert not me.check_remote_metadata("server", layers[0])
        me.fetch_remote_metadata("server", "127.0.0.1", ports[1])
        until(lambda: me.check_remote_metadata("server", layers[0]))
        me.run(me.prepare("READ", server, "server"))
        assert (me.contents() == server.contents()).all()

        me.send_local_metadata("127.0.0.1", ports[1])
        until(lambda: server.check_remote_metadata("fetcher"))
        me.invalidate_local_metadata("127.0.0.1", ports[1])
        until(lambda: not server.check_remote_metadata("fetcher"))


def test_a_killed_agent_is_reported_and_can_be_replaced(me):
    for seed in 600, 700:
        with Elsewhere(Side, "mortal", seed) as mortal:
            me.add_remote_agent(mortal.get_agent_metadata())
            handle = me.prepare("READ", mortal, "mortal")
            me.run(handle)
            assert (me.contents() == mortal.contents()).all()
        with pytest.raises(_bindings.nixlRemoteDisconnectError):
            until(lambda handle=handle: me.run(handle))
        me.remove_remote_agent("mortal")


def test_threads(me, target):
    handles = [
        me.prepare("READ", target, "target", slice(i, None, 4), slice(i, None, 4), b"x") for i in range(4)
    ]
    together = threading.Barrier(len(handles))

    def repeat(handle):
        together.wait()
        for _ in range(20):
            me.run(handle)

    with ThreadPoolExecutor(len(handles)) as pool:
        list(pool.map(repeat, handles))
    assert target.notifications(me.name, 80) == [b"x"] * 80
    assert (me.contents() == target.contents()).all()


@over_xfer
def test_a_release_cancels(me, target):
    me.make_connection("target")
    handle = me.prepare("READ", target, "target", slice(None, None, 2), slice(None, None, 2), b"cancelled")
    before = me.contents()
    with target.stopped():
        assert me.transfer(handle) == "PROC"
        with pytest.raises(_bindings.nixlRepostActiveError):
            me.transfer(handle)
        me.release_xfer_handle(handle)
    me.run(me.prepare("READ", target, "target", slice(1, 2), slice(1), b"later"))
    assert target.notifications(me.name, 1) == [b"later"]
    assert (me.contents()[::2] == before[::2]).all()


@over_xfer
def test_connecting_to_a_silent_agent_gives_up(monkeypatch):
    with Elsewhere(Side, "silent", 750) as silent:
        metadata = silent.get_agent_metadata()
        monkeypatch.setenv("XFER_PEER_TIMEOUT", "1s")
        me = Side("impatient", 751)
        with silent.stopped():
            me.add_remote_agent(metadata)
            with pytest.raises((_bindings.nixlRemoteDisconnectError, _bindings.nixlBackendError)):
                me.make_connection("silent")


@over_xfer
def test_deregistered_memory_is_out_of_reach(me):
    with Elsewhere(Side, "owner", 800) as owner:
        me.add_remote_agent(owner.get_agent_metadata())
        handle = me.prepare("WRITE", owner, "owner", slice(1), slice(1))
        me.run(handle)
        owner.deregister(0)
        before = owner.contents()
        me.layers[0][:] = 0
        with pytest.raises(_bindings.nixlBackendError):
            me.run(handle)
        assert (owner.contents() == before).all()
        me.run(me.prepare("WRITE", owner, "owner", slice(1), slice(-1, None)))


@over_xfer
def test_a_target_that_ignores_notifications_stalls_nothing(me, target):
    handle = me.prepare("READ", target, "target", slice(1), slice(1))
    for length in [7000] * 700 + [100000]:  # by default, xfer holds 4 MiB of short ones, and no long one
        me.run(handle, bytes(length))
    assert len(target.notifications(me.name, 701)) == 701


@over_xfer
def test_the_last_word_of_a_dead_agent(me):
    with Elsewhere(Side, "mortal", 900) as mortal:
        mortal.add_remote_agent(me.get_agent_metadata())
        mortal.make_connection(me.name)
        me.add_remote_agent(mortal.get_agent_metadata())
        handle = me.prepare("READ", mortal, "mortal")
        mortal.send_notif(me.name, b"farewell")
        me.run(handle)
    with pytest.raises(_bindings.nixlRemoteDisconnectError):
        until(lambda: me.run(handle))
    me.remove_remote_agent("mortal")
    assert me.notifications("mortal", 1) == [b"farewell"]


@over_xfer
def test_host_memory_is_not_taken_for_vram(me):
    with pytest.raises(_bindings.nixlBackendError):
        me.register_memory([(me.layers[0].ctypes.data, BLOCK, 0, "")], "VRAM")


class GpuSide(Side):
    """Also has a copy of its first layer on the stand-in for a GPU, where the CPU would fault."""

    def __init__(self, name, seed):
        cuda, context, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
        assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
        assert cuda.cuCtxSetCurrent(context) == 0
        assert cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(BLOCK * BLOCKS)) == 0
        super().__init__(name, seed)
        self.on_gpu = [(address.value + i * BLOCK, BLOCK, 0) for i in range(BLOCKS)]
        self.agent.register_memory([(address.value, BLOCK * BLOCKS, 0, "")], "VRAM")
        self.move("WRITE", self.blocks()[:BLOCKS], "DRAM", self.on_gpu, name)

    def gpu_blocks(self):
        return self.on_gpu

    def move(self, operation, mine, memory, theirs, name):
        lists = self.agent.get_xfer_descs(mine, memory), self.agent.get_xfer_descs(theirs, "VRAM")
        self.run(self.agent.initialize_xfer(operation, *lists, name))


@over_xfer
def test_gpu_memory(monkeypatch):
    if "TEST_STAND_INS" not in os.environ and not os.environ.get("CI"):
        pytest.skip("set TEST_STAND_INS to the folder test/gpu/stand_in/.libs of a build")
    monkeypatch.setenv("LD_LIBRARY_PATH", os.environ["TEST_STAND_INS"])
    with Elsewhere(GpuSide, "prefill", 1000) as prefill, Elsewhere(GpuSide, "decode", 1100) as decode:
        decode.add_remote_agent(prefill.get_agent_metadata())
        decode.move("READ", decode.gpu_blocks(), "VRAM", prefill.gpu_blocks()[::-1], "prefill")
        decode.move("READ", decode.blocks()[:BLOCKS], "DRAM", decode.gpu_blocks(), "decode")
        assert (decode.contents()[:BLOCKS] == prefill.contents()[:BLOCKS][::-1]).all()
