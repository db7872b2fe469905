"""The agent, from its open to its close."""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import errno
import logging
import threading
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal, NamedTuple, Self, SupportsIndex, Unpack

from . import _native
from ._buffers import Buffer, GpuArray, Layout
from ._completions import CallbackThread, LoopQueue, call_safely
from ._errors import Busy, Error, Timeout, choose, invalid, make_error
from ._handlers import Allocator, Handler, HandlerThread
from ._native import Request, Result
from ._peer import Peer
from ._regions import ACCESS, MEMORY, Access, MemoryKind, Region
from ._settings import Settings, to_config
from ._waiting import Countdown, deadline_ms, interruptibly, timed_out, timeout_ms

EventKind = Literal["connected", "closed", "refused", "link_down", "link_up"]

_EVENT_KINDS: list[EventKind] = ["connected", "closed", "refused", "link_down", "link_up"]
_LOG_LEVELS = {1: logging.ERROR, 2: logging.WARNING, 3: logging.INFO, 4: logging.DEBUG}
_CLOSE_TIMEOUT = 5
_ACCEPT_POLL = 0.005
_ALL_BITS = 2**64 - 1


class AgentInfo(NamedTuple):
    name: str
    host: str
    peers: int
    regions: int
    requests: int


class Counter(NamedTuple):
    """One value and its labels. A label that does not apply is "" or 0. See xfer_list_counters(3)."""

    name: str
    value: int
    peer_id: int
    peer: str
    link: int
    device: str
    operation: str
    role: str
    method: str
    cause: str
    below_ns: int


class Listener:
    """A port at which peers can connect, until it or its agent is closed."""

    def __init__(self, agent: Agent, where: str) -> None:
        self.agent = agent
        self._handle, address = agent._listen(where)
        self.address = address
        """As "host:port", with the port that was bound."""
        host, _, port = address.rpartition(":")
        self.host, self.port = host.strip("[]"), int(port)
        agent._listeners[self._handle] = self

    @property
    def closed(self) -> bool:
        return self.agent.closed or self._handle not in self.agent._listeners

    def close(self) -> None:
        """Stop listening. The peers that came through it stay connected."""
        self.agent._listeners.pop(self._handle, None)
        self.agent._close_listener(self._handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Event(NamedTuple):
    """Something that has happened to a connection. error is None after a graceful close."""

    kind: EventKind
    peer: Peer | None
    listener: Listener | None
    error: Error | None
    text: str


_open_agents: weakref.WeakSet[Agent] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """Before the interpreter frees the memory that peers may be using."""
    for agent in list(_open_agents):
        with contextlib.suppress(Error):
            agent._shut(_CLOSE_TIMEOUT, False, exiting=True)


def _flags(access: str | None, by_address: bool) -> int:
    rights = 0 if access is None else choose(ACCESS, access, "access")
    return rights | (_native.BY_ADDRESS if by_address else 0)


class Agent(_native.Agent):
    """One end of any number of connections. It owns your peers, regions and requests.

    on_event gets each Event, and on_log each line of the log after its level, as logging's Logger.log does.
    Both run on a thread of the agent's. The settings are those of Settings.

    Close it, or use it in a with statement. Failing that, the garbage collector or the exit closes it.
    """

    _keeps_peers = False

    def __init__(
        self,
        name: str | None = None,
        *,
        on_event: Callable[[Event], object] | None = None,
        on_log: Callable[[int, str], object] | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        if "_lock" in self.__dict__:
            raise invalid("an agent can be opened only once")
        self._lock = threading.RLock()
        self._on_event, self._on_log = on_event, on_log
        self._listeners: dict[int, Listener] = {}
        self._published: set[Region] = set()
        self._handlers: dict[int, HandlerThread] = {}
        self._loop_queues: dict[asyncio.AbstractEventLoop, LoopQueue] = {}
        self._callbacks = CallbackThread() if on_event or on_log else None
        wake_fd = self._callbacks.wake_fd if self._callbacks else -1
        self._start(to_config(name, settings), wake_fd, on_event is not None, on_log is not None)
        _open_agents.add(self)
        info = self.info()
        self.name = info.name
        """By which peers and the directory know it."""
        self.host = info.host
        """The IP address at which other hosts are most likely to reach it."""
        if self._callbacks:
            self._callbacks.start(self)

    def _start(self, config: dict[str, object], wake_fd: int, events: bool, lines: bool) -> None:
        self._open(config, wake_fd, events, lines)

    def __repr__(self) -> str:
        return "<xfer.Agent, closed>" if self.closed else f"<xfer.Agent {self.name!r}>"

    @property
    def address(self) -> bytes:
        """What another agent needs for connect. It is a secret: by default, whoever holds it may connect."""
        return self._address()

    def info(self) -> AgentInfo:
        """Return its name and host, and how many peers, regions and requests it has."""
        return AgentInfo(*self._query())

    def counters(self, peer: Peer | None = None) -> list[Counter]:
        """Return the counters of the peer, or the agent's totals and then those of every peer."""
        return [Counter(*row) for row in self._counters(peer)]

    def progress(self, timeout: float | None = 0) -> bool:
        """Do the agent's work, waiting for some if there is none. Only a manual agent needs this."""
        return any(self._progress(slice_ms) for slice_ms in Countdown(timeout).slices())

    # Connections

    def listen(self, where: str) -> Listener:
        """Listen at "host:port". The port 0 picks a free one. See xfer_listen(3)."""
        return Listener(self, where)

    def start_connect(self, where: str | bytes, *, deadline: float | None = None) -> Request:
        """Post a connect. Result.peer is the peer, which is no owner of its connection."""
        if isinstance(where, str):
            return self._start_connect(where, b"", deadline_ms(deadline))
        return self._start_connect(None, bytes(memoryview(where)), deadline_ms(deadline))

    def _own(self, peer: Peer | None) -> Peer | None:
        """None if another thread or task has closed that connection meanwhile."""
        with self._lock:
            return None if peer is None or peer._closed else peer._own()

    def connect(self, where: str | bytes, timeout: float | None = None, *, wait: bool = True) -> Peer:
        """Connect to "host:port", to a name in the directory, or to another agent's address.

        It retries until the timeout, which is peer_timeout by default, so a client may start first. With an
        address and wait=False it returns at once, and requests are queued until the peer is connected.
        """
        if not wait and isinstance(where, str):
            raise invalid("wait=False needs an agent's address: use start_connect for a host or a name")
        while True:
            if wait or isinstance(where, str):
                reached = self.start_connect(where, deadline=timeout).wait().peer
            else:
                reached = self._connect_later(bytes(memoryview(where)))
            if peer := self._own(reached):
                return peer

    async def connect_async(self, where: str | bytes, timeout: float | None = None) -> Peer:
        """As connect, for asyncio."""
        while not (peer := self._own((await self.start_connect(where, deadline=timeout)).peer)):
            await asyncio.sleep(0)
        return peer

    def _look_for(self, name: str | None, slice_ms: int) -> Peer | None:
        if name is None and self._on_event:
            raise invalid("an agent with on_event gets its peers in events, and has none to accept")
        return self._own(self._find_peer(name, slice_ms))

    def accept(self, timeout: float | None = None) -> Peer:
        """Wait for a peer that no call and no result has given you yet."""
        for slice_ms in Countdown(timeout).slices():
            if peer := self._look_for(None, slice_ms):
                return peer
        raise timed_out("no new peer connected", timeout)

    async def accept_async(self, timeout: float | None = None) -> Peer:
        """As accept, for asyncio. It looks every 5 ms, whereas on_event is told at once."""
        for _ in Countdown(timeout).slices():
            if peer := self._look_for(None, 0):
                return peer
            await asyncio.sleep(_ACCEPT_POLL)
        raise timed_out("no new peer connected", timeout)

    def find_peer(self, name: str, timeout: float | None = None) -> Peer:
        """Wait for a connected peer with this name."""
        for slice_ms in Countdown(timeout).slices():
            if peer := self._look_for(name, slice_ms):
                return peer
        raise timed_out(f"no peer named {name!r} connected", timeout)

    # Messages

    def probe(
        self,
        tag: int | None = None,
        *,
        mask: int | None = None,
        channel: int = 0,
        claim: bool = False,
        timeout: float | None = 0,
    ) -> Result | None:
        """Describe the message that such a receive would match, or return None at the timeout.

        With claim, the message is reserved for recv(message=result), and dropping the result discards it.
        """
        return self._probe_for(None, tag, mask, channel, claim, timeout)

    def _probe_for(
        self,
        peer: Peer | None,
        tag: int | None,
        mask: int | None,
        channel: int,
        claim: bool,
        timeout: float | None,
    ) -> Result | None:
        if mask is None:
            mask = 0 if tag is None else _ALL_BITS
        for slice_ms in (0,) if timeout == 0 else Countdown(timeout).slices():
            if result := self._probe(peer, tag or 0, mask, channel, _native.CLAIM if claim else 0, slice_ms):
                return result
        return None

    def set_handler(self, channel: int, handler: Handler | None, allocator: Allocator | None = None) -> None:
        """Call handler(result) for each message on the channel, in order for each peer. None stops that.

        It runs on a thread of its own. The message is result.data, unless allocator(result) has returned a
        buffer of at least result.sent_length bytes for it, which is then result.buffer.
        """
        with self._lock:
            running = self._handlers.get(channel)
            if running and handler:
                running.calls = handler, allocator
            elif handler:
                self._handlers[channel] = HandlerThread(self, channel, handler, allocator)
            elif running:
                self._handlers.pop(channel).stop()

    # Regions

    def _keep(self, region: Region, data: Buffer, published: bool) -> Region:
        region.data = data
        if published:
            self._published.add(region)
        return region

    def register(
        self,
        buffer: Buffer,
        name: str | None = None,
        *,
        access: Access | None = None,
        by_address: bool = False,
        memory: MemoryKind = "host",
        dmabuf: tuple[int, int] | None = None,
    ) -> Region:
        """Make a region of a buffer. With a name, any peer can find it.

        By default peers may read and write it, or only read it if it is read-only. With by_address they need
        no key. GPU memory is detected, except with nic_only, which needs memory. dmabuf is an fd and an
        offset. See xfer_register(3).
        """
        flags = _flags(access, by_address) | (_native.DMABUF if dmabuf else 0)
        region = self._register(buffer, name, flags, choose(MEMORY, memory, "memory"), *(dmabuf or (0, 0)))
        return self._keep(region, buffer, name is not None or by_address)

    def register_many(
        self, buffers: Iterable[Buffer], *, access: Access | None = None, by_address: bool = False
    ) -> list[Region]:
        """Register all the buffers, or none of them."""
        regions: list[Region] = []
        try:
            for buffer in buffers:
                regions.append(self.register(buffer, access=access, by_address=by_address))
        except BaseException as error:
            if isinstance(error, Error):
                error.entry = len(regions)
            for region in regions:
                region.close()
            raise
        return regions

    def allocate(
        self,
        shape: SupportsIndex | Iterable[SupportsIndex],
        dtype: Any = None,
        name: str | None = None,
        *,
        access: Access | None = None,
        by_address: bool = False,
        memory: MemoryKind = "host",
    ) -> Region:
        """Allocate a region of zeros, which peers on this host map: the fastest path.

        dtype is NumPy's or PyTorch's, and bytes by default. Region.array is the memory as such an array.
        """
        layout, kind = Layout.of(shape, dtype), choose(MEMORY, memory, "memory")
        region, allocated = self._allocate(layout.length, name, _flags(access, by_address), kind)
        on_host = kind == MEMORY["host"]
        region._allocated = layout, allocated, on_host
        data = memoryview(allocated) if on_host else GpuArray(allocated, (layout.length,), "|u1")
        return self._keep(region, data, name is not None or by_address)

    def flush(self, timeout: float | None = None) -> None:
        """Wait for the puts, gets and atomics already posted, and raise the first error of one that you dropped."""
        self._flush_for(None, timeout)

    def _flush_for(self, peer: Peer | None, timeout: float | None) -> None:
        if not any(self._flush(peer, slice_ms) for slice_ms in Countdown(timeout).slices()):
            raise timed_out("some puts, gets or atomics did not end", timeout)
        self._raise_lost_failure(peer)

    def _raise_lost_failure(self, peer: Peer | None) -> None:
        self.info()  # which collects the dropped requests that have ended
        for handle in list(self._lost_failures) if peer is None else [peer._handle]:
            if failure := self._lost_failures.pop(handle, None):
                raise make_error(*failure)

    # Callbacks

    def _callback_thread(self) -> CallbackThread:
        with self._lock:
            if self._callbacks is None:
                callbacks = CallbackThread()
                callbacks.start(self)
                self._callbacks = callbacks
            return self._callbacks

    def _deliver_notes(self) -> None:
        for kind, number, peer, listener, text in reversed(self._take_notes()):
            if kind < 0 and self._on_log:
                call_safely(self._on_log, _LOG_LEVELS[number], text)
            elif self._on_event and kind < len(_EVENT_KINDS):
                error = make_error(number, text) if number else None
                call_safely(
                    self._on_event,
                    Event(_EVENT_KINDS[kind], peer, self._listeners.get(listener), error, text),
                )

    # Closing

    def _drain(self, left: Countdown) -> None:
        """Closes connections gracefully while other threads can still learn how their requests end."""
        closing = []
        for peer in self._known_peers():
            peer._name = peer.name
            with contextlib.suppress(Error):  # it is closing already
                peer.close_after(0)
                closing.append(peer)
        for slice_ms in left.slices(2):
            if not (closing := [peer for peer in closing if peer.error is None]):
                return
            with contextlib.suppress(Error):  # another thread has closed the agent
                self._progress(slice_ms)

    def _shut(
        self, timeout: float | None, abort: bool, *, exiting: bool = False, by_user: bool = False
    ) -> None:
        left = Countdown(timeout)
        if self.closed:
            return
        try:
            if not (abort or self._inherited or self._keeps_peers):
                self._drain(left)
        except KeyboardInterrupt:
            self._finish(0, True, exiting)
            raise
        finish = partial(self._finish, left.seconds, abort, exiting)
        try:
            interruptibly(finish) if by_user and not self._inherited else finish()
        except Timeout:
            sentence = f"pending work did not finish within {timeout} s, and was aborted"
            raise Timeout(errno.ETIMEDOUT, sentence) from None

    def _finish(self, timeout: float, abort: bool, exiting: bool) -> None:
        for peer in self._known_peers():
            if peer._closed and not self._inherited:  # another thread may still be waiting in its close
                peer._abort_now()
        try:
            self._close(_native.ABORT if abort else 0, timeout_ms(timeout), exiting)
        finally:
            if not self._inherited:
                self._after_close() if self.closed else self._after_failed_close()

    def _after_failed_close(self) -> None:
        for queue in self._loop_queues.copy().values():
            queue.after_failed_close()
        if self._callbacks:
            self._callbacks.after_failed_close()

    def _after_close(self) -> None:
        with self._lock:
            queues, self._loop_queues = self._loop_queues, {}
            self._published.clear()
        for queue in queues.values():
            queue.after_close()
        if self._callbacks:
            self._callbacks.after_close()

    def close(self, timeout: float | None = _CLOSE_TIMEOUT, *, abort: bool = False) -> None:
        """Close every connection and everything else that the agent has. Other threads' waits then end.

        Pending requests may finish until the timeout, which then aborts them and raises Timeout. With abort
        they are cancelled at once. Busy means that a stopped peer may still reach your memory: call again.
        """
        try:
            self._shut(timeout, abort, by_user=True)
        finally:
            if self.closed and self._callbacks and not self._inherited:
                self._callbacks.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close(abort=kind is not None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await asyncio.to_thread(self.close, abort=kind is not None)

    def __del__(self) -> None:
        if not self.closed:
            with contextlib.suppress(Timeout, Busy):
                self._shut(_CLOSE_TIMEOUT, False)
