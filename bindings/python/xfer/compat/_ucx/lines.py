"""Many endpoints over the one connection that xfer has to each peer.

A line is one end of an endpoint: a channel to send on, and a channel to receive on. The dialler picks both and
says HELLO. Each end says GOODBYE once, when it is closed or hears the other's. Nothing here refers to the
program's objects, so an endpoint or a listener that it drops is closed, as in UCX-Py.
"""

import asyncio
import concurrent.futures
import contextlib
import secrets
import threading
from collections.abc import Callable

import xfer

from .._common import Sweeper, serve

# Forced tags belong to the whole worker. Endpoints that were made from an address have no handshake, and share
# a channel.
FORCED, BY_ADDRESS, CONTROL = range(3)
_FIRST_PICKED = 1 << 31
_HELLO, _GOODBYE = range(2)

# The top bits of a tag on a line say what it carries.
PLAIN, ACTIVE, FRAME, WELCOME = (kind << 62 for kind in range(4))


class Line:
    def __init__(self, board: "Switchboard", peer: xfer.Peer, sends_on: int, receives_on: int) -> None:
        self.board, self.peer, self.sends_on, self.receives_on = board, peer, sends_on, receives_on
        self.pending: set[xfer.Request] = set()
        self.ended: str | None = None  # why
        self.released = False
        self.other_end_gone: concurrent.futures.Future[None] = concurrent.futures.Future()
        self.on_end: Callable[[], None] | None = None

    def end(self, why: str) -> None:
        """Messages that have arrived can still be received."""
        with self.board.lock:
            if self.ended:
                return
            self.ended = why
            on_end, self.on_end = self.on_end, None
        for request in self.pending.copy():
            request.cancel()
        if on_end:
            on_end()
        if self.sends_on != BY_ADDRESS:
            self.board.say(self.peer, _GOODBYE, self.sends_on)

    def release(self) -> None:
        self.released = True
        self.end("Endpoint closed")
        self.board.forget_if_unused(self)

    def lose_other_end(self, why: str) -> None:
        self.end(why)
        with contextlib.suppress(concurrent.futures.InvalidStateError):
            self.other_end_gone.set_result(None)
        self.board.forget_if_unused(self)


class Switchboard:
    agent: xfer.Agent

    def __init__(self) -> None:
        self.lock = threading.RLock()  # the garbage collector may release a line at any point
        self.listeners: dict[int, tuple[asyncio.AbstractEventLoop, Callable[[Line], None]]] = {}  # by port
        self._lines: dict[xfer.Peer, dict[int, Line]] = {}
        self._sweeper = Sweeper(FORCED, in_use=self._lines)

    def attach(self, agent: xfer.Agent) -> None:
        self.agent = agent
        serve(agent, CONTROL, self._hear)

    def say(self, peer: xfer.Peer, word: int, channel: int, port: int = 0) -> None:
        with contextlib.suppress(xfer.Error):  # if the peer has ended, so will the line
            peer.send(b"", word, channel=CONTROL, immediate=port << 32 | channel)

    def _add(self, line: Line) -> Line:
        key = id(line) if line.receives_on == BY_ADDRESS else line.receives_on
        with self.lock:
            self._lines.setdefault(line.peer, {})[key] = line
        if error := line.peer.error:
            line.lose_other_end(f"Endpoint timeout: {error}")
        return line

    def line_by_address(self, peer: xfer.Peer) -> Line:
        return self._add(Line(self, peer, BY_ADDRESS, BY_ADDRESS))

    def dial(self, peer: xfer.Peer, port: int) -> Line:
        with self.lock:
            taken = self._lines.get(peer, {})
            while (channel := _FIRST_PICKED | secrets.randbits(30) << 1) in taken or channel + 1 in taken:
                pass
            line = self._add(Line(self, peer, channel + 1, channel))
        self.say(peer, _HELLO, line.sends_on, port)
        return line

    def _hear(self, message: xfer.Result) -> None:
        if message.peer is None:
            return
        port, channel = divmod(message.immediate, 1 << 32)
        if message.tag == _GOODBYE:
            if line := self._lines.get(message.peer, {}).get(channel):
                line.lose_other_end("Connection reset by remote peer")
            return
        line = self._add(Line(self, message.peer, channel - 1, channel))
        listeners = self.listeners.copy()
        if len(listeners) == 1:  # a published port need not have the listener's number
            (port,) = listeners
        try:
            loop, accept = listeners[port]
            loop.call_soon_threadsafe(accept, line)
        except (KeyError, RuntimeError):  # the listener or its loop has been closed
            line.release()

    def on_event(self, event: xfer.Event) -> None:
        if event.kind != "closed" or event.peer is None:
            return
        with self.lock:
            lines = self._lines.get(event.peer, {}).copy()
        for line in lines.values():
            line.lose_other_end(f"Endpoint timeout: {event.text}")
        self._sweeper.on_event(event)

    def forget_if_unused(self, line: Line) -> None:
        by_address = line.receives_on == BY_ADDRESS
        with self.lock:
            if not line.released or not (by_address or line.other_end_gone.done()):
                return
            lines = self._lines.get(line.peer, {})
            if not lines.pop(id(line) if by_address else line.receives_on, None):
                return
            if not lines:
                self._lines.pop(line.peer, None)
        # Messages that nobody will receive would count against the connection's limit for good.
        with contextlib.suppress(xfer.Error):
            while not by_address and (message := line.peer.probe(channel=line.receives_on, claim=True)):
                line.peer.recv(bytearray(), message=message)
        self._sweeper.sweep()
