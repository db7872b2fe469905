"""What is particular to xfer.compat's nixl_agent."""

import pickle
import threading

import numpy as np
import pytest
from harness import Elsewhere, free_port, until
from test_nixl import Side

from xfer.compat._ranges import Ranges, Uncovered
from xfer.compat.nixl import nixlBackendError, nixlNotAllowedError, nixlNotSupportedError


class Stretch:
    def __init__(self, address, length):
        self.address, self.length = address, length


def test_ranges_agree_with_a_plain_search():
    random = np.random.default_rng(1)
    for _ in range(200):
        ranges, regions = Ranges(), [Stretch(*each) for each in random.integers(1, 40, (4, 2)).tolist()]
        spans = [ranges.add(region) for region in regions]
        for _ in range(random.integers(5)):
            ranges.remove(spans.pop())
            regions.pop()
        for address, length in [*random.integers(0, 50, (20, 2)).tolist(), (30, 2**64 - 1)]:
            covering = [
                r for r in regions if r.address <= address and address + length <= r.address + r.length
            ]
            try:
                found, (index,), (offset,) = ranges.locate(*np.array([[address], [length]], np.uint64))
                assert found[index] in covering and found[index].address + offset == address
            except Uncovered:
                assert not covering


def test_descriptors_from_the_network_run_no_code():
    with pytest.raises(pickle.UnpicklingError, match="builtins.print"):
        Side("a", 1).deserialize_descs(pickle.dumps(print))


def test_deregistering_before_releasing_a_list():
    me = Side("a", 1)
    lists = [me.prep_xfer_dlist(name, me.blocks(), "DRAM") for name in ("", "a")]
    handle = me.make_prepped_xfer("READ", lists[0], [0], lists[1], [1])
    me.run(handle)
    me.deregister(0)
    with pytest.raises(nixlBackendError):
        me.transfer(handle)


def test_a_long_notification_has_been_sent_by_done():
    me, leave, long = Side("a", 1), threading.Event(), b"x" * 100000
    with Elsewhere(Side, "b", 2) as target:
        metadata, blocks = target.get_agent_metadata(), target.blocks()
        # The callback thread is kept away, as by an exit.
        blocker = me.xfer_agent.recv(channel=9)
        blocker.add_done_callback(lambda _: leave.wait(60))
        blocker.cancel()
        with target.stopped():  # so that the transfer outlasts its post
            me.add_remote_agent(metadata)
            lists = (me.get_xfer_descs(each, "DRAM") for each in (me.blocks(), blocks))
            handle = me.initialize_xfer("WRITE", *lists, "b")
            assert me.transfer(handle, long) == "PROC"
        until(lambda: me.check_xfer_state(handle) == "DONE")
        me.send_notif("b", b"next")
        leave.set()
        me.xfer_agent.close()
        assert target.notifications("a", 2) == [long, b"next"]


def test_two_live_agents_cannot_share_a_name():
    me, first, second = Side("a", 1), Side("b", 2), Side("b", 3)
    me.add_remote_agent(first.get_agent_metadata())
    me.make_connection("b")
    with pytest.raises(nixlNotAllowedError):
        me.add_remote_agent(second.get_agent_metadata())


def test_a_dropped_agent_frees_its_port():
    port = free_port()
    agent = Side("a", 1, port)
    with pytest.raises(RuntimeError, match=str(port)):
        Side("b", 2, port)
    del agent
    Side("b", 2, port)


def test_invalidating_does_not_wait_for_a_listener(monkeypatch, caplog):
    monkeypatch.setenv("XFER_PEER_TIMEOUT", "600s")
    Side("a", 1).invalidate_local_metadata("127.0.0.1", free_port())
    assert "refused" in caplog.text


def test_what_we_lack_says_so():
    me = Side("a", 1)
    with pytest.raises(nixlNotSupportedError, match="FILE"):
        me.register_memory([(0, 8, 3, "")], "FILE")
    with pytest.raises(nixlNotSupportedError, match="etcd"):
        me.send_local_metadata()
