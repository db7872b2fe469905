"""yuanrong's TransferEngine over xfer.compat. The real one needs Ascend devices."""

import contextlib

import numpy as np
import pytest
from harness import Elsewhere, free_port, pattern
from yr.datasystem import ErrorCode, TransferEngine

SIZES = [100, 70000, 1 << 20]


def opened():
    engine, name = TransferEngine(), f"127.0.0.1:{free_port()}"
    assert engine.initialize(name, "p2p", "npu:0").is_ok()
    return engine, name


class Requester:
    def read(self, owner, addresses):
        engine, _ = opened()
        buffers = [np.zeros(size, np.uint8) for size in SIZES]
        result = engine.batch_transfer_sync_read(
            owner, [each.ctypes.data for each in buffers], addresses, SIZES
        )
        assert engine.finalize().is_ok()
        return result.get_code(), np.concatenate(buffers)


@pytest.fixture
def owner():
    engine, name = opened()
    buffers = [pattern(size, size) for size in SIZES]
    addresses = [each.ctypes.data for each in buffers]
    assert engine.batch_register_memory(addresses, SIZES).is_ok()
    yield engine, name, addresses, np.concatenate(buffers)
    engine.finalize()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_requesters_forked_from_the_owner(owner):
    _, name, addresses, expected = owner
    with contextlib.ExitStack() as stack:
        for requester in [stack.enter_context(Elsewhere(Requester, start="fork")) for _ in range(3)]:
            code, data = requester.read(name, addresses)
            assert code == ErrorCode.kOk and (data == expected).all()


def test_only_registered_memory_is_read(owner):
    engine, name, addresses, _ = owner
    assert Requester().read(name, [addresses[0] + 1, *addresses[1:]])[0] == ErrorCode.kNotAuthorized
    assert engine.unregister_memory(addresses[1]).is_ok()
    assert Requester().read(name, addresses)[0] == ErrorCode.kNotAuthorized
    assert engine.unregister_memory(addresses[1]).get_code() == ErrorCode.kNotFound


def test_mistakes(owner):
    engine, name, addresses, _ = owner
    fresh = TransferEngine()
    for result in (
        fresh.initialize("127.0.0.1", "p2p", "npu:0"),
        fresh.initialize("127.0.0.1:70000", "p2p", "npu:0"),
        fresh.initialize(name, "p2p", "abacus"),
        engine.initialize(name, "p2p", "npu:0"),
        engine.register_memory(addresses[0], 8),
        fresh.batch_register_memory([1], []),
        fresh.batch_transfer_sync_read(name, [], [], []),
        fresh.transfer_sync_read(name, 0, 1, 16),
        fresh.transfer_sync_read("", 1, 1, 16),
    ):
        assert (
            result.is_error() and result.get_code() == ErrorCode.kInvalid and result.get_msg() in repr(result)
        )
    assert fresh.register_memory(addresses[0], 8).get_code() == ErrorCode.kNotReady
    assert fresh.initialize(name, "p2p", "npu:1").get_code() == ErrorCode.kRuntimeError
    assert (fresh.get_rpc_port(), engine.get_rpc_port()) == (-1, int(name.split(":")[1]))
    engine.finalize()
    assert Requester().read(name, addresses)[0] == ErrorCode.kRuntimeError
    assert fresh.initialize(name, "p2p", "npu:1").is_ok()
