import errno
import pickle
import queue
import threading

import numpy as np
import pytest
from support import GLANCE, LONG, PATIENCE, pattern, soon

import xfer


@pytest.mark.parametrize("length", [0, 8, LONG])
def test_a_message_arrives_with_its_envelope(pair, length):
    data, into = pattern(length), np.zeros(length + 5, np.uint8)
    send = pair.to_b.send(data, 2**64 - 1, channel=3, immediate=9)
    result = pair.to_a.recv(into, 2**64 - 1, channel=3).wait(PATIENCE)
    assert (result.tag, result.channel, result.immediate, result.length) == (2**64 - 1, 3, 9, length)
    assert result.peer == pair.to_a and result.peer.name == "a" and result.buffer is into
    assert np.array_equal(into[:length], data) and not into[length:].any()
    assert send.wait(PATIENCE) is send.wait() and send.done() and send.exception() is None


def test_a_message_of_any_length_keeps_its_parts(pair):
    parts = [b"ab", b"", pattern(LONG), *[b"x"] * 9]
    pair.to_b.send(parts)
    result = pair.b.recv().wait(PATIENCE)
    assert result.data == b"".join(map(bytes, parts))
    views = result.parts
    del result
    assert [bytes(view) for view in views] == list(map(bytes, parts))


def test_a_receive_scatters_and_matches_by_mask(pair):
    first, second = bytearray(2), bytearray(3)
    pair.to_b.send(b"other", 0x21)
    pair.to_b.send(b"hello", 0x12)
    assert pair.b.recv([first, second], 0x10, mask=0xF0).wait(PATIENCE).tag == 0x12
    assert (first, second) == (b"he", b"llo")


def test_an_error_has_the_sentence_and_the_result(pair):
    pair.to_b.send(b"too long")
    with pytest.raises(xfer.MessageSizeError, match="peer a sent 8 bytes") as caught:
        pair.b.recv(bytearray(3)).wait(PATIENCE)
    assert caught.value.errno == errno.EMSGSIZE and caught.value.result.sent_length == 8
    copy = pickle.loads(pickle.dumps(caught.value))
    assert type(copy) is xfer.MessageSizeError and copy.strerror == caught.value.strerror
    pair.to_b.send(b"ab")
    assert isinstance(pair.b.recv(bytearray(3), exact=True).exception(PATIENCE), xfer.MessageSizeError)


def test_a_timeout_leaves_the_request_and_a_deadline_ends_it(pair):
    request = pair.b.recv()
    for timeout in (0, -1, GLANCE):
        with pytest.raises(TimeoutError) as caught:
            request.wait(timeout)
        assert caught.value.result is None and not request.done()
    pair.to_b.send(b"late")
    assert request.wait(float("inf")).data == b"late"
    for deadline in (0, GLANCE):
        assert pair.b.recv(deadline=deadline).exception(PATIENCE).errno == errno.ETIMEDOUT


def test_a_dropped_receive_takes_no_message(pair):
    with pytest.raises(xfer.Timeout):
        pair.b.recv().wait(0)
    pair.to_b.send(b"kept")
    assert pair.b.recv().wait(PATIENCE).data == b"kept"


def test_wait_any_and_wait_all(pair):
    requests = [pair.b.recv(tag=tag) for tag in range(3)]
    with pytest.raises(xfer.Timeout):
        xfer.wait_any(requests, GLANCE)
    pair.to_b.send(b"two", 2)
    assert xfer.wait_any(requests, PATIENCE) == xfer.wait_any(requests, 0) == 2
    requests[0].cancel()
    pair.to_b.send(b"one", 1)
    with pytest.raises(xfer.Cancelled):
        xfer.wait_all(requests, PATIENCE)
    assert [result.data for result in xfer.wait_all(requests[1:])] == [b"one", b"two"]
    for wrong in ([], [pair.b.recv(), pair.a.recv()]):
        with pytest.raises(xfer.InvalidArgument):
            xfer.wait_any(wrong)


def test_a_probe_can_claim_and_a_dropped_claim_frees_its_sender(pair):
    assert pair.b.probe(timeout=GLANCE) is None
    pair.to_b.send([b"abc", b"de"], 4)
    assert pair.to_a.probe(4, timeout=PATIENCE).sent_length == 5
    claim = pair.b.probe(claim=True)
    assert claim.part_lengths == [3, 2] and pair.b.probe() is None
    assert pair.b.recv(message=claim).wait(PATIENCE).data == b"abcde"
    with pytest.raises(xfer.InvalidArgument):
        pair.b.recv(message=claim)
    send = pair.to_b.send(pattern(LONG))
    assert pair.b.probe(claim=True, timeout=PATIENCE)
    send.wait(PATIENCE)


def test_a_handler_gets_messages_in_order_and_may_fail(pair, caplog):
    got = queue.Queue()

    def handle(result):
        got.put(result)
        if result.tag == 0:
            raise RuntimeError("of the handler")

    pair.b.set_handler(
        5, handle, lambda message: bytearray(message.sent_length) if message.tag == 1 else None
    )
    for tag in range(100):
        pair.to_b.send(pattern(LONG if tag < 3 else tag, tag), tag, channel=5)
    results = [got.get(timeout=PATIENCE) for _ in range(100)]
    assert [result.tag for result in results] == list(range(100))
    assert results[1].buffer == bytes(pattern(LONG, 1)) and results[2].data == bytes(pattern(LONG, 2))
    assert "of the handler" in caplog.text
    pair.b.set_handler(5, None)
    pair.to_b.send(b"plain", channel=5)
    assert pair.b.recv(channel=5).wait(PATIENCE).data == b"plain"


def test_done_callbacks_run_once_and_at_the_close(pair):
    ended = queue.Queue()
    first, second = pair.b.recv(tag=1), pair.b.recv(tag=2)
    for request in (first, second):
        request.add_done_callback(lambda request: ended.put((request, threading.current_thread())))
    pair.to_b.send(b"", 1)
    request, thread = ended.get(timeout=PATIENCE)
    assert request is first and thread.name == "xfer-callbacks"
    first.add_done_callback(ended.put)
    assert ended.get_nowait() is first
    pair.b.close()
    assert ended.get(timeout=PATIENCE)[0] is second and isinstance(second.exception(), xfer.Cancelled)
    soon(lambda: not thread.is_alive())
    assert ended.empty()


@pytest.mark.parametrize(
    ("arguments", "keywords", "error", "words"),
    [
        ((), {}, TypeError, "needs the argument 'data'"),
        (("text",), {}, TypeError, "encode"),
        (([1, 2],), {}, TypeError, "int is not a buffer"),
        ((b"", 1, 2), {}, TypeError, "at most 2"),
        ((b"", 1), {"tag": 1}, TypeError, "two values"),
        ((b"",), {"tga": 1}, TypeError, "tga"),
        ((b"", 1.5), {}, TypeError, "tag must be an integer"),
        ((b"", -1), {}, ValueError, "tag must be from 0"),
        ((b"", 2**64), {}, ValueError, "tag must be from 0"),
        ((b"",), {"channel": 2**32}, ValueError, "channel"),
        ((b"",), {"deadline": float("nan")}, ValueError, "nan"),
        ((b"",), {"deadline": "1"}, TypeError, "str"),
        (([b"x"] * 1025,), {}, ValueError, "1024 parts"),
    ],
)
def test_a_bad_argument_is_named(open_agent, arguments, keywords, error, words):
    agent = open_agent()
    with pytest.raises(error, match=words):
        agent.connect(agent.address).send(*arguments, **keywords)
    assert agent.info().requests == 0
