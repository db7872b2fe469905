import array
import ctypes
import mmap

import numpy as np
import pytest
from support import PATIENCE

import xfer


class OnlyDlpack:
    def __init__(self, inner):
        self.__dlpack__ = inner.__dlpack__


class OldDlpack:
    def __init__(self, inner):
        self.__dlpack__ = lambda: inner.__dlpack__()


class OnlyCudaInterface:
    """Over host memory, which xfer detects by its address."""

    def __init__(self, inner):
        self.inner, self.__cuda_array_interface__ = inner, inner.__array_interface__


WRAPPERS = [np.asarray, memoryview, OnlyDlpack, OldDlpack, OnlyCudaInterface]


@pytest.fixture
def me(open_agent):
    agent = open_agent()
    return agent.connect(agent.address, PATIENCE)


def echo(me, data, into=None):
    me.send(data)
    return me.recv(into).wait(PATIENCE)


@pytest.mark.parametrize("wrap", [*WRAPPERS, lambda inner: xfer.Raw(inner.ctypes.data, inner.nbytes, inner)])
def test_each_protocol_is_used_with_no_copy(me, wrap):
    data, into = np.arange(24, dtype=np.float32).reshape(4, 6)[1:], np.zeros((3, 6), np.float32)
    echo(me, wrap(data), wrap(into))
    assert np.array_equal(data, into)
    region = me.agent.register(wrap(into))
    assert (region.address, region.length) == (into.ctypes.data, into.nbytes)


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_a_strided_array_is_refused_or_read_right(me, wrap):
    whole = np.arange(120, dtype=np.int16).reshape(4, 5, 6)
    random, refused = np.random.default_rng(0), 0
    steps = [slice(None), slice(1, 2), slice(1, 3), slice(None, None, 2), slice(None, None, -1), slice(0, 0)]
    for _ in range(300):
        view = whole[tuple(steps[each] for each in random.integers(len(steps), size=3))]
        view = view.transpose(random.permutation(3)) if random.random() < 0.3 else view
        try:
            assert echo(me, wrap(view)).data == view.tobytes()
        except xfer.InvalidArgument:
            assert not view.flags.c_contiguous
            refused += 1
    assert 0 < refused < 300
    with pytest.raises(xfer.InvalidArgument, match="contiguous"):
        me.send(wrap(np.asfortranarray(whole)))


def test_other_kinds_of_buffer(me):
    for data in [
        array.array("i", [1, 2]),
        (ctypes.c_int * 2)(3, 4),
        np.array(["2020-01-01"], "datetime64[s]"),
        np.array([(1, 2.0)], [("Odd", "i4"), ("b", "f8")]),
        np.float64(3),
    ]:
        assert echo(me, data).data == (data.tobytes() if hasattr(data, "tobytes") else bytes(data))


@pytest.mark.parametrize("wrap", [np.asarray, memoryview, OnlyDlpack, OnlyCudaInterface])
def test_nothing_writes_to_a_read_only_buffer(me, wrap):
    constant = np.frombuffer(b"constant", np.uint8)
    region, other = me.agent.register(wrap(constant)), me.agent.allocate(8)
    theirs = me.import_region(other.key)
    assert region.access == "r"
    for write in [
        lambda: me.recv(wrap(constant)),
        lambda: me.agent.register(wrap(constant), access="rw"),
        lambda: theirs.get(wrap(constant)),
        lambda: theirs.get(region),
        lambda: me.batch(xfer.READ, region, 0, theirs, 0, 8),
        lambda: xfer.Table(theirs, 8).get(xfer.Table(region, 8)),
    ]:
        with pytest.raises(xfer.InvalidArgument, match="read-only"):
            write()
    with pytest.raises(xfer.AccessError):
        me.import_region(region.key).put(other)
    theirs.put(region).wait(PATIENCE)
    assert other.data == b"constant"


def test_python_objects_are_never_overwritten(me):
    for objects in [
        np.array([None]),
        np.zeros(1, [("a", "O")]),
        np.zeros(1, [("a", "O"), ("b", "datetime64[s]")]),
        (ctypes.py_object * 1)(),
    ]:
        with pytest.raises(xfer.InvalidArgument, match="Python objects"):
            me.recv(objects)
    with pytest.raises(xfer.InvalidArgument, match="Python objects"):
        me.agent.allocate(1, object)


def test_a_registered_mapping_cannot_be_closed(me):
    with mmap.mmap(-1, 4096) as pages, me.agent.register(pages), pytest.raises(BufferError):
        pages.close()


def test_allocated_memory_is_an_array(me):
    region = me.agent.allocate((2, 3), np.float16)
    assert (region.array.shape, region.array.dtype, region.length) == ((2, 3), np.float16, 12)
    assert region.array.ctypes.data == region.address and not region.array.any()
    assert me.agent.allocate(0).array.size == 0
    with pytest.raises(ValueError, match="negative"):
        me.agent.allocate((-1, -1))


@pytest.mark.frameworks
def test_pytorch(me):
    import torch

    data = torch.arange(12, dtype=torch.bfloat16, requires_grad=True).view(3, 4)
    region = me.agent.allocate((2, 4), torch.bfloat16)
    echo(me, data[1:], region.array)
    assert torch.equal(region.array, data[1:]) and region.array.data_ptr() == region.address
    for wrong in (data.T, data[:, :2], torch.ones(2, dtype=torch.complex64).conj(), torch.ones(1).expand(3)):
        with pytest.raises(xfer.InvalidArgument):
            me.send(wrong)
    with pytest.raises(xfer.NotSupported):
        me.send(torch.ones(2, device="meta"))

    target = torch.zeros(4, dtype=torch.uint8)
    mine, letters = xfer.Table(me.agent.register(target), 1), xfer.Table(me.agent.register(b"abcd"), 1)
    me.import_table(letters.export()).get(mine, torch.tensor([3, 2, 1, 0])).wait(PATIENCE)
    assert bytes(target.tolist()) == b"dcba"
    with pytest.raises(RuntimeError, match="not resizable"):
        target.resize_(2**20)


@pytest.mark.frameworks
def test_jax(me):
    import jax.numpy as jnp

    for dtype in (jnp.float32, jnp.bfloat16):
        data = jnp.arange(6, dtype=dtype).reshape(2, 3)
        assert echo(me, data).data == np.asarray(data).tobytes() == echo(me, np.asarray(data)).data
        assert me.agent.register(data).address == data.unsafe_buffer_pointer()
        with pytest.raises(xfer.InvalidArgument, match="read-only"):
            me.recv(data)
