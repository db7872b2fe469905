"""Peers, and who may end their connection."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import weakref
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

from . import _native
from ._errors import Busy, Closed, Error, make_error
from ._native import Request, Result
from ._regions import RemoteRegion, Table
from ._waiting import deadline_ms, interruptibly, timeout_ms


class PeerInfo(NamedTuple):
    """See xfer_peer_query(3)."""

    name: str
    provider: str
    devices: str
    method: str
    waiting: str
    native_handle: int
    messages_sent: int
    messages_received: int
    bytes_sent: int
    bytes_received: int
    bytes_read: int
    bytes_written: int
    bytes_read_by_peer: int
    bytes_written_by_peer: int


class Peer(_native.Peer):
    """A connection to another agent.

    Each connect, accept and find_peer gives an owner of its own, and the connection ends when the last of
    them is closed. Results and events name a peer that owns nothing. All the peers of one connection are
    equal. Dropping a peer never ends its connection.
    """

    _name = ""
    _context: Any = None
    _in_doubt = False  # a close has raised Busy, so it may be repeated

    @property
    def _connection(self) -> Peer:
        return self._owned or self

    @cached_property
    def _owners(self) -> weakref.WeakValueDictionary[int, Peer]:
        return weakref.WeakValueDictionary()

    def _own(self) -> Peer:
        """The agent's lock must be held."""
        owner = self._new_owner()
        self._owners[id(owner)] = owner
        return owner

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Peer) and other._handle == self._handle

    def __hash__(self) -> int:
        return self._handle

    def __repr__(self) -> str:
        return f"<xfer.Peer {self.name!r}>"

    @property
    def name(self) -> str:
        """The other agent's name, or "" while it is not known."""
        connection = self._connection
        if not connection._name:
            with contextlib.suppress(Closed):
                connection._name = self.info().name
        return connection._name

    @property
    def context(self) -> Any:
        """Anything of yours. All the peers of one connection share it."""
        return self._connection._context

    @context.setter
    def context(self, value: Any) -> None:
        self._connection._context = value

    def _status(self) -> tuple[int, str]:
        try:
            number, sentence, *_ = self._query()
        except Closed as error:
            return error.errno or errno.EBADF, "the peer has been closed"
        return number, sentence

    @property
    def connected(self) -> bool:
        """False while it is connecting, and once the connection has ended."""
        return self._status()[0] == 0

    @property
    def error(self) -> Error | None:
        """Why the connection has ended, even if it was closed gracefully. None until then."""
        number, sentence = self._status()
        return None if number in (0, errno.EINPROGRESS) else make_error(number, sentence)

    def info(self) -> PeerInfo:
        """Return how it is connected, and its traffic."""
        return PeerInfo(*self._query()[2:])

    def probe(
        self,
        tag: int | None = None,
        *,
        mask: int | None = None,
        channel: int = 0,
        claim: bool = False,
        timeout: float | None = 0,
    ) -> Result | None:
        """As Agent.probe, for a message from this peer."""
        return self.agent._probe_for(self, tag, mask, channel, claim, timeout)

    def flush(self, timeout: float | None = None) -> None:
        """As Agent.flush, for this peer."""
        self.agent._flush_for(self, timeout)

    def _start_find(self, name: str, timeout: float | None) -> Request:
        if not isinstance(name, str):
            raise TypeError(f"a region's name must be a str, not {name!r}")
        return self._find_region(name, deadline_ms(timeout))

    def region(self, name: str, timeout: float | None = None) -> RemoteRegion:
        """Wait for the peer to publish a region with this name. At the timeout, raise NotFound."""
        return self._start_find(name, timeout).wait()._region

    async def region_async(self, name: str, timeout: float | None = None) -> RemoteRegion:
        """As region, for asyncio."""
        return (await self._start_find(name, timeout))._region

    def import_region(self, key: bytes) -> RemoteRegion:
        """Turn the key of one of the peer's regions into a region, without contacting the peer."""
        return self._import_region(bytes(memoryview(key)))

    def import_table(self, exported: bytes) -> Table:
        """Turn what the peer got from Table.export into a table."""
        return Table._imported(self, bytes(memoryview(exported)))

    @property
    def memory(self) -> RemoteRegion:
        """All that the peer has registered with by_address, as one region in which an offset is an address."""
        return self._find_region(None, 0).wait()._region

    def close_after(self, receives: int, *, from_start: bool = False) -> None:
        """End the connection gracefully after this many more receives, or this many in all."""
        self._close_after(receives, _native.FROM_START if from_start else 0)

    def _give_up(self, force: bool) -> bool:
        """Returns whether the connection should end."""
        connection = self._connection
        if self.agent._inherited or (self._closed and not force and not connection._in_doubt):
            return False
        with self.agent._lock:
            self._closed |= connection._owners.pop(id(self), None) is not None
            if self.agent._keeps_peers or (connection._owners and not force):
                return False
            connection._name = self.name
            connection._closed = True
        return True

    def _end(self, timeout: float | None, abort: bool) -> None:
        self._connection._in_doubt = False
        try:
            self._disconnect(_native.ABORT if abort else 0, timeout_ms(timeout))
        except Busy:
            self._connection._in_doubt = True
            raise

    def _abort_now(self) -> None:
        with contextlib.suppress(Busy):
            self._end(0, True)

    def close(self, timeout: float | None = 5, *, abort: bool = False, force: bool = False) -> None:
        """Give up the peer, and end the connection unless it has other owners. force ends it regardless.

        Pending requests may finish until the timeout, which then aborts them and raises Timeout. With abort
        they are cancelled at once. Messages that you have not received are dropped. See xfer_peer_close(3).
        """
        timeout_ms(timeout)
        if self._give_up(force):
            try:
                interruptibly(partial(self._end, timeout, abort))
            except KeyboardInterrupt:
                self._abort_now()
                raise

    async def close_async(
        self, timeout: float | None = 5, *, abort: bool = False, force: bool = False
    ) -> None:
        """As close, for asyncio."""
        timeout_ms(timeout)
        if self._give_up(force):
            try:
                await asyncio.to_thread(self._end, timeout, abort)
            except asyncio.CancelledError:
                self._abort_now()
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close(abort=kind is not None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await self.close_async(abort=kind is not None)
