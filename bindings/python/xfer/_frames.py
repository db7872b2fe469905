"""A two-way stream of lists of buffers, many of which share one connection. Dask's comms are made of these."""

from __future__ import annotations

import array
import asyncio
import contextlib
import errno
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ._errors import Cancelled, Error, MessageSizeError, PeerError
from ._native import Request
from ._peer import Peer

CHANNEL = 1

# A message's immediate data. A short list is the parts of one WHOLE message. Any other is its LENGTHS and then
# PARTS, so that each frame arrives in memory of its own, which is aligned and can be freed alone.
_WHOLE, _LENGTHS, _PARTS, _END = range(4)
_WHOLE_LIMIT = 64 * 1024
_MAX_PARTS = 1024
_ALONE = 256 * 1024  # an RDMA NIC reads such a message in place, if it has only one part
_SENDS_AHEAD = 1024


def _groups(lengths: Sequence[int]) -> Iterator[slice]:
    """The frames of each PARTS message."""
    start = 0
    for end in range(1, len(lengths) + 1):
        if end == len(lengths) or end - start == _MAX_PARTS or max(lengths[end - 1], lengths[end]) >= _ALONE:
            yield slice(start, end)
            start = end


def _is_last(receive: Request) -> bool:
    """Of one that has ended: whether the other end will send nothing more."""
    error = receive.exception()
    return not isinstance(error, Cancelled | MessageSizeError) if error else receive.wait().immediate == _END


class FrameStream:
    """One end. The two ends have the same tag, and each has one reader and one writer at a time.

    As with a socket, a write does not wait for the reader, and a read that fails or is cancelled closes the stream.
    """

    def __init__(self, peer: Peer, tag: int, allocate: Callable[[int], memoryview]) -> None:
        self.peer, self._tag, self._allocate = peer, tag, allocate
        self.on_close: Callable[[], object] | None = None
        self._closed = False
        self._sends: deque[Request] = deque()
        self._flusher: asyncio.Task[None] | None = None
        self._parts: list[Request] = []
        self._post_head()

    def _post_head(self) -> None:
        """This receive is always posted, so that a stream that nobody reads still learns of its end."""
        self._head = self.peer.recv(None, self._tag, channel=CHANNEL, keep_match=True)

    @property
    def closed(self) -> bool:
        return self._closed or (self._head.done() and _is_last(self._head))

    def _ended(self) -> Error:
        if self._closed:
            return PeerError(errno.ESHUTDOWN, "the stream has been closed")
        return self._head.exception() or PeerError(errno.ESHUTDOWN, "the other end has closed the stream")

    async def read(self) -> list[memoryview]:
        try:
            head = None if self._closed else await self._head
            if head is None or self._closed or head.immediate == _END:
                raise self._ended()
            if head.immediate == _WHOLE:
                self._post_next_head()
                return head.parts
            lengths = head.view.cast("Q").tolist()
            frames = [self._allocate(length) for length in lengths]
            for group in _groups(lengths):
                self._parts.append(self.peer.recv(frames[group], self._tag, channel=CHANNEL, exact=True))
            self._post_next_head()
            for part in self._parts:
                await part
            self._parts = []
            return frames
        except BaseException:
            self.abort()
            raise

    def _post_next_head(self) -> None:
        try:
            self._post_head()
        except PeerError:  # the connection has ended, but what came before that is still good
            self._closed = True
            self._notify()

    async def write(self, frames: list[Any], lengths: list[int]) -> None:
        """The frames must stay unchanged until the other end has read them."""
        try:
            if len(self._sends) > _SENDS_AHEAD:
                await self.flush(None)
            if self.closed:
                raise self._ended()
            if len(frames) <= _MAX_PARTS and sum(lengths) <= _WHOLE_LIMIT:
                self._send(frames, _WHOLE)
            else:
                self._send(array.array("Q", lengths), _LENGTHS)
                for group in _groups(lengths):
                    self._send(frames[group], _PARTS)
        except BaseException:
            self.abort()
            raise

    def _send(self, data: Any, kind: int) -> None:
        send = self.peer.send(data, self._tag, channel=CHANNEL, immediate=kind)
        if send.done():
            send.wait()
            return
        self._sends.append(send)
        if self._flusher is None or self._flusher.done():
            self._flusher = asyncio.create_task(self._watch_sends())

    async def _watch_sends(self) -> None:
        """Lets go of each send's frames as it ends. After a failure the stream has a gap."""
        try:
            while self._sends:
                await self._sends[0]
                self._sends.popleft()
        except BaseException as error:
            self._sends.clear()
            self.abort()
            if not isinstance(error, Error):
                raise

    async def flush(self, timeout: float | None) -> None:
        """Wait until what was written has left, or has failed to."""
        if self._flusher and self._sends:
            await asyncio.wait([self._flusher], timeout=timeout)

    def abort(self) -> None:
        """Close this end at once. What was written still arrives, ahead of the end."""
        if self._closed:
            return
        self._closed = True
        with contextlib.suppress(Error):  # the connection has ended
            for receive in (*self._parts, self._head):
                receive.cancel()
            self._parts = []
            self.peer.send(b"", self._tag, channel=CHANNEL, immediate=_END)
            self._discard(self._head)
        self._notify()

    def _notify(self) -> None:
        if self.on_close:
            self.on_close()

    def _discard(self, receive: Request) -> None:
        """Up to the other end's END. The connection outlives the stream, and would hold the rest for ever."""
        with contextlib.suppress(Error):
            while receive.done():
                if _is_last(receive):
                    return
                receive = self.peer.recv(bytearray(), self._tag, channel=CHANNEL)
            receive.add_done_callback(self._discard)
