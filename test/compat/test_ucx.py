"""UCX-Py's and UCXX's interfaces over xfer.compat."""

import asyncio
import functools
import importlib
import threading

import numpy as np
import pytest
import ucp
import ucxx
from harness import Elsewhere, free_port, pattern

HOST = "127.0.0.1"


@pytest.fixture(params=[ucp, ucxx], ids=["ucp", "ucxx"])
def lib(request):
    yield request.param
    request.param.reset()  # fails if an endpoint or a listener is left


def in_a_loop(test):
    return functools.wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


def is_closed(thing):
    return thing.closed() if callable(thing.closed) else thing.closed


async def until(condition):
    while not condition():
        await asyncio.sleep(0.001)


async def pair(lib):
    accepted = asyncio.Queue()
    listener = lib.create_listener(accepted.put_nowait)
    return await lib.create_endpoint(HOST, listener.port), await accepted.get()


async def echo(endpoint):
    while message := await endpoint.recv_obj():
        await endpoint.send_obj(message)
    await endpoint.close()


class Server:
    def __init__(self, name):
        self.lib, loop = importlib.import_module(name), asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
        self.listener = self.lib.create_listener(echo)
        threading.Thread(target=loop.run_forever, daemon=True).start()

    def port(self):
        return self.listener.port

    def peers(self):
        return self.lib.get_xfer_agent().info().peers


@in_a_loop
async def test_many_endpoints_to_one_listener(lib):
    async def client(port, number):
        endpoint = await lib.create_endpoint(HOST, port)
        for size in 1, 5000 * number + 1:
            await endpoint.send_obj(message := bytes(pattern(number, size)))
            assert await endpoint.recv_obj() == message
        await endpoint.send_obj(b"")
        with pytest.raises(lib.exceptions.UCXCanceled):
            await endpoint.recv(bytearray(1))
        assert is_closed(endpoint)

    with Elsewhere(Server, lib.__name__) as server:
        port = server.port()
        await asyncio.gather(*(client(port, number) for number in range(50)))
        assert server.peers() == 1


@in_a_loop
async def test_each_listener_gets_its_own(lib):
    listeners = [lib.create_listener(lambda endpoint, i=i: endpoint.send(bytes([i]))) for i in range(3)]
    for i, listener in enumerate(listeners):
        endpoint = await lib.create_endpoint(lib.get_address("lo"), listener.port)
        await endpoint.recv(got := bytearray(1))
        assert got[0] == i
    with pytest.raises(lib.exceptions.UCXError, match="Device is busy"):
        lib.create_listener(echo, listener.port)
    listener.close()
    assert is_closed(listener)
    for port in listener.port, free_port():
        with pytest.raises(lib.exceptions.UCXError, match="unreachable"):
            await lib.create_endpoint(HOST, port)


@in_a_loop
async def test_tags(lib):
    (a, b), (c, d) = await pair(lib), await pair(lib)
    tags = [None, 0, 1, "one", b"one"]
    for i, tag in enumerate(tags):
        await a.send(bytes([i]), tag=tag)
        await c.send(bytes([i + 10]), tag=tag)
    got = bytearray(1)
    for i, tag in reversed(list(enumerate(tags))):
        for endpoint, expected in (d, i + 10), (b, i):
            await endpoint.recv(got, tag=np.int64(tag) if isinstance(tag, int) else tag)
            assert got[0] == expected
    await a.send(b"f", tag=2**64 - 1, force_tag=True)
    await lib.recv(got, tag=2**64 - 1)
    assert got == b"f"


@in_a_loop
async def test_arrays_and_their_lengths(lib):
    a, b = await pair(lib)
    sent = np.asfortranarray(np.arange(12.0).reshape(3, 4))
    await a.send(sent)
    await b.recv(got := np.zeros_like(sent))
    assert (got == sent).all()
    for size in 2, 100:
        await a.send(b"hey")
        with pytest.raises(lib.exceptions.UCXMsgTruncated, match=rf"3 \(got\) != {size} \(expected\)"):
            await b.recv(bytearray(size))
    with pytest.raises(ValueError):
        await a.send(sent[::2, ::2])


@in_a_loop
async def test_active_messages(lib):
    a, b = await pair(lib)
    messages = [pattern(size, size) for size in (0, 10, 1 << 20)]
    results = await asyncio.gather(*map(a.am_send, messages), *(b.am_recv() for _ in messages))
    assert list(map(bytes, results[3:])) == list(map(bytes, messages))
    lib.register_am_allocator(lambda size: np.empty(size // 2, np.uint16), "host")
    await b.am_send(np.arange(4, dtype=np.uint16))
    assert (await a.am_recv()).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("lib", [ucxx], indirect=True)
@in_a_loop
async def test_several_frames_and_probes(lib):
    a, b = await pair(lib)
    frames = [b"one", b"", pattern(1, 1 << 20)]
    _, got = await asyncio.gather(a.send_multi(frames, tag="t"), b.recv_multi(tag="t"))
    assert list(map(bytes, got)) == list(map(bytes, frames))
    assert not b.tag_probe().matched
    await a.send(b"probed")
    await until(lambda: b.tag_probe().matched)
    found = b.tag_probe(remove=True)
    await b.recv_with_handle(got := bytearray(found.length), found)
    assert got == b"probed"


@pytest.mark.parametrize("how", ["close", "abort", "drop"])
@in_a_loop
async def test_closing(lib, how):
    (a, b), (c, d) = await pair(lib), await pair(lib)
    calls = []
    b.set_close_callback(lambda: calls.append(threading.current_thread()))
    pending = [asyncio.create_task(call) for call in (b.recv(bytearray(1), tag=1), b.send(bytes(1 << 20)))]
    await a.send(b"last")
    if how == "close":
        await a.close()
        with pytest.raises(lib.exceptions.UCXCloseError):
            await a.send(b"more")
    elif how == "abort":
        a.abort()
    del a
    for task in pending:
        with pytest.raises(lib.exceptions.UCXCanceled):
            await task
    await until(lambda: calls)
    await b.recv(got := bytearray(4))
    await b.close()
    assert (got, calls) == (b"last", [threading.current_thread()])
    await c.send(b"fine")
    await d.recv(got)
    assert got == b"fine"


@in_a_loop
async def test_unreceived_messages_go_with_their_endpoint(lib, monkeypatch):
    monkeypatch.setenv("XFER_UNEXPECTED", "256K")
    for _ in range(40):
        a, b = await pair(lib)
        await a.send(bytes(16000))  # this would wait for ever once the limit is used up
        await b.close()
        await a.close()


@in_a_loop
async def test_close_after_n_recv(lib):
    a, b = await pair(lib)
    b.close_after_n_recv(2)
    with pytest.raises(lib.exceptions.UCXError, match="already been set"):
        b.close_after_n_recv(1)
    for _ in range(2):
        assert not is_closed(b)
        await a.send(b"x")
        await b.recv(bytearray(1))
    assert is_closed(b)
    await until(lambda: is_closed(a))


@in_a_loop
async def test_a_cancelled_receive_takes_no_message(lib):
    a, b = await pair(lib)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(b.recv(first := bytearray(1)), 0.01)
    await a.send(b"x")
    await b.recv(second := bytearray(1))
    assert (first, second) == (b"\0", b"x")


@in_a_loop
async def test_a_killed_peer(lib):
    with Elsewhere(Server, lib.__name__) as server:
        endpoint = await lib.create_endpoint(HOST, server.port())
        endpoint.set_close_callback((closed := asyncio.Event()).set)
        pending = asyncio.create_task(endpoint.am_recv())
    with pytest.raises(lib.exceptions.UCXCanceled):
        await pending
    await closed.wait()
    with pytest.raises(lib.exceptions.UCXError, match="Endpoint timeout"):
        await endpoint.send(b"x")


class Caller:
    def call(self, name, address):
        async def call(lib):
            endpoint = await lib.create_endpoint_from_worker_address(address)
            await endpoint.send(lib.get_worker_address(), tag=5, force_tag=True)

        asyncio.run(call(importlib.import_module(name)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@in_a_loop
async def test_worker_addresses_and_a_forked_sender_that_is_gone(lib):
    address = lib.get_worker_address()
    with Elsewhere(Caller, start="fork") as caller:
        caller.call(lib.__name__, address)
    await until(lambda: not lib.get_xfer_agent().info().peers)
    await lib.recv(got := bytearray(address.length), tag=5)
    assert got != address
    with pytest.raises(lib.exceptions.UCXError, match="Destination is unreachable"):
        await lib.create_endpoint_from_worker_address(lib.get_ucx_address_from_buffer(got))


@in_a_loop
async def test_init_and_reset(lib):
    lib.init({"TLS": "tcp"})
    assert lib.get_config()["TLS"] == "tcp"
    with pytest.raises(RuntimeError, match="already"):
        lib.init()
    agent, listener = lib.get_xfer_agent(), lib.create_listener(echo)
    with pytest.raises(lib.exceptions.UCXError, match="not all Endpoints and/or Listeners"):
        lib.reset()
    listener.close()
    assert agent.closed
    with pytest.raises(NotImplementedError, match="get_ucp_worker"):
        lib.get_ucp_worker()
