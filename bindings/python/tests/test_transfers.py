import errno
import struct

import numpy as np
import pytest
from support import GLANCE, LONG, PATIENCE, pattern

import xfer


def test_put_and_get_take_a_region_or_any_buffer(pair):
    target = pair.b.allocate(LONG + 8, name="target")
    theirs, data = pair.to_b.region("target", PATIENCE), pattern(LONG)
    assert (theirs.length, theirs.access, theirs.memory, theirs.peer) == (LONG + 8, "rw", "host", pair.to_b)
    theirs.put(data, 8, notice=b"done", tag=7)
    assert pair.b.recv(tag=7).wait(PATIENCE).data == b"done"
    assert np.array_equal(target.array[8:], data)
    back = np.zeros(100, np.uint8)
    result = theirs.get(pair.a.register(back), 18, 20, local_offset=5).wait(PATIENCE)
    assert np.array_equal(back[5:25], data[10:30]) and back.sum() == data[10:30].sum()
    assert result.length == 20 and result.nanoseconds > 0


def test_a_region_is_found_by_key_by_address_or_late(pair):
    data, back = pattern(64), bytearray(8)
    region = pair.b.register(data, by_address=True, access="r")
    region.prepare(pair.to_a, PATIENCE)
    region.gpu_flush()
    pair.to_b.import_region(region.key).get(back, 8).wait(PATIENCE)
    assert back == bytes(data[8:16])
    pair.to_b.memory.get(back, data.ctypes.data + 16).wait(PATIENCE)
    assert back == bytes(data[16:24]) and region.address == data.ctypes.data
    with pytest.raises(xfer.AccessError):
        pair.to_b.memory.put(back, region.address).wait(PATIENCE)
    with pytest.raises((xfer.NotFound, xfer.Timeout), match="absent"):
        pair.to_b.region("absent", GLANCE)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64", "uint64", None])
def test_a_table_moves_the_blocks_that_any_index_array_names(pair, dtype):
    layers = [pattern((10, 48), seed) for seed in range(3)]
    exported = xfer.Table(pair.b.register_many(layers), 48)
    theirs, into = pair.to_b.import_table(exported.export()), np.zeros((4, 48), np.uint8)
    mine = xfer.Table(pair.a.register(into), 48)
    wanted = np.array([29, 0, 3, 0, 17, 0], dtype)[::2] if dtype else [29, 3, 17]
    theirs.get(mine, wanted, range(3, 0, -1)).wait(PATIENCE)
    assert np.array_equal(into[:0:-1], np.concatenate(layers)[[29, 3, 17]]) and not into[0].any()
    assert (exported.blocks, mine.blocks, theirs.blocks) == (30, 4, None)
    theirs.put(mine).wait(PATIENCE)
    assert np.array_equal(layers[0][:4], into)


def test_a_table_and_a_batch_come_from_columns(pair):
    far = [pattern(4000, seed) for seed in range(2)]
    kept = pair.b.register_many(far)
    remote = [pair.to_b.import_region(region.key) for region in kept]
    index, offsets = np.arange(2000) % 2, np.random.default_rng(1).permutation(2000) * 2
    expected = np.stack(far).reshape(2, 2000, 2)[index, offsets // 2]
    near = pair.a.allocate((2000, 2))
    pair.to_b.batch(xfer.READ, near, np.arange(2000) * 2, remote, offsets, 2, remote_index=index).wait(
        PATIENCE
    )
    assert np.array_equal(near.array, expected)
    near.array[:] = 0
    xfer.Table(remote, 2, offsets=offsets, counts=1, index=index).get(xfer.Table(near, 2)).wait(PATIENCE)
    assert np.array_equal(near.array, expected)
    remote[0].get(near, 1, 2, repeat=3, remote_stride=10).wait(PATIENCE)
    assert np.array_equal(near.array[:3], far[0][:30].reshape(3, 10)[:, 1:3])


def test_an_error_names_the_entry_whichever_side_finds_it(pair):
    regions = pair.b.register_many([bytearray(8), bytearray(8)])
    remote, near = [pair.to_b.import_region(region.key) for region in regions], pair.a.allocate(8)
    with pytest.raises(xfer.AccessError) as caught:
        pair.to_b.batch(xfer.READ, near, 0, remote[0], [0, 0, 7], 2)
    assert (caught.value.errno, caught.value.entry, caught.value.result) == (errno.ERANGE, 2, None)
    regions[1].close()
    error = pair.to_b.batch(xfer.READ, near, 0, remote, 0, 2).exception(PATIENCE)
    assert (type(error), error.errno, error.entry) == (xfer.AccessError, errno.ESTALE, 1)


@pytest.mark.parametrize(
    ("indices", "error"),
    [
        (np.array([0, -1], np.int32), ValueError),
        ([-1], ValueError),
        (np.array([2**32], np.int64), xfer.AccessError),
        ([8], xfer.AccessError),
        (np.zeros(1), TypeError),
        (np.zeros(1, bool), TypeError),
        (np.zeros(1, ">i4"), TypeError),
        (np.zeros((1, 1), int), ValueError),
        ("0", TypeError),
    ],
)
def test_a_bad_index_is_refused(open_agent, indices, error):
    agent = open_agent()
    table = xfer.Table(agent.allocate(8), 1)
    with pytest.raises(error):
        agent.connect(agent.address).import_table(table.export()).get(table, indices)


def test_rows_that_disagree_are_refused(pair):
    near = pair.a.allocate(8)
    pair.b.allocate(8, name="far")
    far = pair.to_b.region("far")
    for arguments, keywords, words in [
        ((near, [0, 1], far, [0], 1), {}, "1 rows"),
        (([near], [0, 1], far, 0, 1), {}, "1 regions for 2 rows"),
        (([near], 0, far, 0, 1), {"local_index": [1]}, "beyond the 1 regions"),
        ((near, [], far, [], 1), {}, "no entries"),
    ]:
        with pytest.raises(xfer.Error, match=words):
            pair.to_b.batch(xfer.READ, *arguments, **keywords)
    with pytest.raises(TypeError, match="RemoteRegion"):
        pair.to_b.batch(xfer.READ, near, 0, near, 0, 1)


def test_atomics_and_signals(pair):
    words = pair.b.allocate(4, "int64", "words")
    theirs = pair.to_b.region("words")
    assert theirs.atomic(0, "sum", -5, dtype=np.int64).wait(PATIENCE).previous == 0
    theirs.atomic(0, "compare_swap", 9, expected=-5, dtype="int64").wait(PATIENCE)
    theirs.atomic(24, "sum", 1.5, dtype="float64").wait(PATIENCE)
    assert words.array[0] == 9 and words.data[24:] == struct.pack("d", 1.5)
    signalled = words.signal(8, 2)
    for _ in range(2):
        assert not signalled.done()
        theirs.put(b"payload!", 16, signal=theirs, signal_offset=8, signal_add=True).wait(PATIENCE)
    assert signalled.wait(PATIENCE).previous == 2 and words.data[16:24] == b"payload!"
    with pytest.raises(ValueError, match="does not fit"):
        theirs.atomic(0, "swap", 2**32, dtype="uint32")


def test_a_flush_reports_a_dropped_failure_once(pair):
    region = pair.b.register(bytearray(8))
    theirs = pair.to_b.import_region(region.key)
    region.close()
    theirs.put(b"12345678")
    with pytest.raises(xfer.AccessError):
        pair.to_b.flush(PATIENCE)
    pair.a.flush(PATIENCE)
    assert pair.a.info()[3:] == (0, 0)


def test_a_mapping_outlives_both_agents(open_agent):
    a, b = open_agent(), open_agent()
    shared, sealed = b.allocate(8, name="shared"), b.allocate(8, name="sealed", access="r")
    peer = a.connect(b.address)
    view = peer.region("shared").map(PATIENCE)
    view[0] = 7
    assert shared.array[0] == 7 and peer.import_region(sealed.key).map(PATIENCE).readonly
    a.close()
    b.close()
    view[1] = 8
    assert bytes(view[:2]) == b"\7\10"
