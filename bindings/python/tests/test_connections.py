import errno
import gc
import logging
import queue
import signal
import weakref

import pytest
from support import GLANCE, LONG, PATIENCE, free_port, pattern, soon

import xfer


def exchange(to_b, b):
    to_b.send(b"alive")
    result = b.recv().wait(PATIENCE)
    assert result.data == b"alive"
    return result.peer


def test_a_listener_accepts_by_host_and_port(open_agent, provider):
    a, b = open_agent("a", providers=[provider]), open_agent("b", providers=provider)
    with pytest.raises(xfer.Timeout):
        b.accept(GLANCE)
    with b.listen("127.0.0.1:0") as listener, a.connect(f"{listener.host}:{listener.port}") as to_b:
        assert b.accept(PATIENCE) == b.find_peer("a") == exchange(to_b, b)
        assert to_b.connected and to_b.error is None and to_b.info().messages_sent == 1
    assert listener.closed and not to_b.connected and to_b.name == "b"
    with pytest.raises(xfer.Closed):
        to_b.send(b"")
    with pytest.raises(ConnectionError):
        a.connect(f"127.0.0.1:{free_port()}", GLANCE)
    exchange(a.connect(b.address, wait=False), b)


def test_closing_the_peer_of_a_result_disconnects_no_owner(pair):
    with exchange(pair.to_b, pair.b) as named:
        named.context = "shared"
    exchange(pair.to_a, pair.a).close()
    del named
    gc.collect()
    assert exchange(pair.to_b, pair.b).context == pair.to_a.context == "shared"


def test_the_last_owner_ends_the_connection(pair):
    second = pair.a.connect(pair.b.address)
    pair.to_b.close()
    pair.to_b.close()
    exchange(second, pair.b)
    waiting = pair.to_a.recv()
    second.close()
    assert waiting.exception(PATIENCE).errno == pair.to_a.error.errno == errno.ESHUTDOWN


def test_a_peer_with_no_owner_stays_until_it_is_closed(open_agent):
    a, b = open_agent(), open_agent()
    to_b = a.connect(b.address)
    exchange(to_b, b)
    gc.collect()
    exchange(to_b, b).close()
    soon(lambda: isinstance(to_b.error, xfer.PeerError))


def test_a_close_that_runs_out_of_time_says_so(pair):
    send = pair.to_b.send(b"", sync=True)
    with pytest.raises(xfer.Timeout):
        pair.to_b.close(GLANCE)
    assert isinstance(send.exception(0), xfer.Cancelled)


def test_a_graceful_close_finishes_pending_sends(pair):
    receive, send = pair.b.recv(), pair.to_b.send(pattern(8 * LONG))
    pair.a.close(PATIENCE)
    assert send.exception(0) is None and receive.wait(PATIENCE).length == 8 * LONG


def test_events_and_log_lines_come_on_a_python_thread(open_agent, provider):
    events, lines = queue.Queue(), []
    b = open_agent(
        providers=provider, on_event=events.put, on_log=lambda *line: lines.append(line), log="info"
    )
    listener = b.listen("127.0.0.1:0")
    for abort in (False, True):
        to_b = open_agent("a", providers=provider).connect(listener.address)
        connected = events.get(timeout=PATIENCE)
        assert (connected.kind, connected.listener, connected.peer.name) == ("connected", listener, "a")
        to_b.close(abort=abort)
        closed = events.get(timeout=PATIENCE)
        assert (closed.kind, closed.peer) == ("closed", connected.peer)
        assert isinstance(closed.error, xfer.PeerError) if abort else closed.error is None
    assert any(level == logging.INFO and "connected" in line for level, line in lines)


def test_a_server_forgets_ended_peers_but_not_their_messages(open_agent):
    server, client, peers = open_agent(), open_agent(), []
    for number in range(150):
        with client.connect(server.address) as to_server:
            peers.append(weakref.ref(exchange(to_server, server)))
            to_server.send(b"", number, channel=1).wait(PATIENCE)
    assert sum(peer() is not None for peer in peers) < 100
    assert sorted(server.recv(channel=1).wait(PATIENCE).tag for _ in peers) == list(range(150))


def test_a_killed_peer_ends_its_requests(open_agent, child, provider):
    agent = open_agent(providers=provider)
    other = child("a = xfer.Agent(); a.connect(bytes.fromhex(sys.argv[1])); sys.stdin.read()", agent.address)
    receive = agent.accept(PATIENCE).recv()
    other.process.send_signal(signal.SIGKILL)
    with pytest.raises(ConnectionError):
        receive.wait(PATIENCE)


def test_settings_are_checked(open_agent):
    for settings, error, words in [
        ({"provider": "shm"}, TypeError, "no setting 'provider'"),
        ({"providers": "pigeon"}, xfer.Error, "pigeon"),
        ({"workers": 65}, ValueError, "65"),
        ({"providers": 5}, TypeError, "providers"),
        ({"unexpected_limit": -1}, ValueError, "unexpected_limit"),
        ({"name": "a\0b"}, ValueError, "null"),
    ]:
        with pytest.raises(error, match=words):
            open_agent(**settings)
    assert open_agent("näme", providers=" SHM ").name == "näme"


def test_devices_and_facts():
    assert "lo" in [device.name for device in xfer.devices()]
    assert ("setting", "XFER_RMA", "served") in [fact[:3] for fact in xfer.facts(rma="served")]
