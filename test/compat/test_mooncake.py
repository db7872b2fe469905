"""Mooncake's TransferEngine: the same results from Mooncake and from xfer.compat."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import OVER_XFER, Elsewhere, free_port, pattern, until
from mooncake.engine import TransferEngine, TransferNotify, TransferOpcode

BLOCK, BLOCKS = 4096, 256

over_xfer = pytest.mark.skipif(not OVER_XFER, reason="Mooncake does not promise this")


class Side:
    def __init__(self, seed, name="127.0.0.1", server="P2PHANDSHAKE"):
        self.engine = TransferEngine()
        assert self.engine.initialize(name, server, "tcp", "") == 0
        self.halves = [pattern(seed + i, BLOCK * BLOCKS // 2) for i in range(2)]
        assert self.engine.register_memory(self.halves[0].ctypes.data, self.halves[0].nbytes) == 0
        assert self.engine.batch_register_memory([self.halves[1].ctypes.data], [self.halves[1].nbytes]) == 0

    def __getattr__(self, name):
        return getattr(self.engine, name)

    def where(self):
        return f"127.0.0.1:{self.engine.get_rpc_port()}"

    def blocks(self):
        return [half.ctypes.data + offset for half in self.halves for offset in range(0, half.nbytes, BLOCK)]

    def contents(self):
        return np.concatenate(self.halves).reshape(-1, BLOCK)

    def notifies(self):
        return [(each.name, each.msg) for each in until(self.engine.get_notifies)]

    def read_all(self, where, blocks):
        return self.engine.batch_transfer_sync_read(where, self.blocks(), blocks, [BLOCK] * BLOCKS)


@pytest.fixture(scope="module")
def target():
    with Elsewhere(Side, 100) as side:
        yield side


@pytest.fixture
def me(request):
    return Side(sum(request.node.name.encode()))


@pytest.mark.parametrize("waits", ["sync", "async"])
@pytest.mark.parametrize("direction", ["read", "write"])
def test_scattered_blocks(me, target, direction, waits):
    mine, theirs = me.contents(), target.contents()
    if direction == "read":
        mine[::2] = theirs[::-2]
    else:
        theirs[::-2] = mine[::2]
    transfer = getattr(me, f"batch_transfer_{waits}_{direction}")
    outcome = transfer(target.where(), me.blocks()[::2], target.blocks()[::-2], [BLOCK] * (BLOCKS // 2))
    assert (me.get_batch_transfer_status([outcome]) if waits == "async" else outcome) == 0
    until(lambda: (target.contents() == theirs).all())  # Mooncake's writes may end before they are visible
    assert (me.contents() == mine).all()
    if OVER_XFER:
        moved = [
            c.value
            for c in me.xfer_agent.counters()
            if (c.name, c.role, c.peer_id) == ("bytes", "initiator", 0)
        ]
        assert sum(moved) == mine[::2].nbytes


def test_single_transfers_and_managed_buffers(me, target):
    where, remote = target.where(), target.allocate_managed_buffer(32 << 20)
    local = me.allocate_managed_buffer(100)
    assert me.write_bytes_to_buffer(local, b"hello\0world", 11) == 0
    assert me.transfer_sync_write(where, local, remote + 5, 11) == 0
    batch = me.transfer_submit_write(where, local, remote + 16, 5)
    assert until(lambda: me.transfer_check_status(batch)) == 1
    until(lambda: target.read_bytes_from_buffer(remote + 5, 16) == b"hello\0worldhello")
    assert (
        me.transfer_sync_read(
            target_hostname=where, buffer=local + 50, peer_buffer_address=remote + 11, length=10
        )
        == 0
    )
    assert me.read_bytes_from_buffer(local + 50, 10) == b"worldhello"
    assert me.free_managed_buffer(local, 100) == target.free_managed_buffer(remote, 32 << 20) == 0


def test_the_first_buffer(me, target):
    assert me.get_first_buffer_address(target.where()) == target.blocks()[0]
    assert me.get_first_buffer_address(me.where()) == me.blocks()[0]


def test_unregistered_local_memory(me, target):
    local = [np.zeros(BLOCK, np.uint8) for _ in range(2)]
    addresses = [each.ctypes.data for each in local]
    assert me.batch_transfer_sync_read(target.where(), addresses, target.blocks()[:2], [BLOCK] * 2) == 0
    assert (local == target.contents()[:2]).all()


def test_a_notification(me, target):
    notify = TransferNotify("sender", 'a "message"')
    assert (
        me.transfer_sync(target.where(), me.blocks()[0], target.blocks()[0], 8, TransferOpcode.Write, notify)
        == 0
    )
    assert target.notifies() == [("sender", 'a "message"')]


def test_registration(me):
    first = me.blocks()[0]
    assert me.register_memory(first + 8, 8) == me.register_memory(first - 8, 16) == -7
    assert me.unregister_memory(first + 8) == -3
    assert me.register_memory(first - 8, 0) < 0
    assert me.batch_unregister_memory([first]) == me.register_memory(first + 8, 8) == 0


def test_failures(me, target):
    nobody, local, remote = f"127.0.0.1:{free_port()}", me.blocks()[0], target.blocks()[0]
    assert me.send_probe(target.where()) == 0 != me.send_probe(nobody)
    assert me.transfer_sync_write(nobody, local, remote, 8) < 0
    assert me.batch_transfer_async_write(nobody, [local], [remote], [8]) == 0
    assert me.batch_transfer_sync_read(target.where(), [local], [remote, remote], [8]) < 0
    assert me.transfer_sync_read(target.where(), local, 4096, 8) < 0
    assert me.transfer_sync_read(target.where(), local, remote, 8) == 0


def test_threads(me, target):
    where, local, remote = target.where(), me.blocks(), target.blocks()
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda a, b: me.transfer_sync_read(where, a, b, BLOCK), local, remote)) == {0}
    assert (me.contents() == target.contents()).all()


def test_a_killed_peer(me):
    with Elsewhere(Side, 300) as mortal:
        where, blocks = mortal.where(), mortal.blocks()
        assert me.read_all(where, blocks) == 0
    until(lambda: me.read_all(where, blocks) < 0)
    assert me.send_probe(where) != 0


@over_xfer
def test_names_need_no_metadata_server_and_outlive_a_restart(me):
    name = f"127.0.0.1:{free_port()}"
    for seed in 400, 500:
        with Elsewhere(Side, seed, name, f"etcd://127.0.0.1:{free_port()}") as mortal:
            assert me.read_all(f" {name} ", mortal.blocks()) == 0
            assert (me.contents() == mortal.contents()).all()


@over_xfer
def test_a_failure_is_explained(me, target, caplog):
    assert TransferEngine().register_memory(me.blocks()[0], 8) == -1
    assert me.get_batch_transfer_status([12345]) == -1
    assert "not been initialized" in caplog.text and "no batch 12345" in caplog.text
    with pytest.raises(NotImplementedError, match="TransferEngine.get_engine"):
        me.get_engine()


@over_xfer
def test_a_key_keeps_others_out(me, monkeypatch):
    monkeypatch.setenv("XFER_KEY", "a secret")
    owner, insider = Side(600), Side(700)
    assert me.read_all(owner.where(), owner.blocks()) < 0
    assert insider.read_all(owner.where(), owner.blocks()) == 0
