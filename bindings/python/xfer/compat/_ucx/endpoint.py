"""Endpoints and listeners, as far as UCX-Py's and UCXX's are alike."""

import array
import asyncio
import contextlib
import errno
import inspect
import itertools
import logging
import traceback
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import xfer

from .._common import Imitation
from .lines import ACTIVE, FORCED, FRAME, PLAIN, WELCOME, Line
from .utils import hash64bits, is_cuda, size_of

if TYPE_CHECKING:
    from .library import Context

log = logging.getLogger("ucx")

_GOODBYE_WAIT = 1
_frame_tags = itertools.count(FRAME)


def contiguous(buffer: Any) -> Any:
    """UCX-Py also takes an array in Fortran's order."""
    return buffer.T if getattr(getattr(buffer, "flags", None), "fnc", False) else buffer


class Endpoint(Imitation):
    def __init__(self, context: "Context", line: Line, accepted: bool = False) -> None:
        # A program cannot tell when a listener's callback returns, so that callback does not hinder a reset.
        self._ctx = None if accepted else context
        self._errors, self._allocators = context.library.errors, context.allocators
        self._line = line
        self._received = 0
        self._last_receive: int | None = None
        self._release = weakref.finalize(self, line.release)
        self._release.atexit = False

    @property
    def uid(self) -> int:
        return id(self._line)

    @property
    def xfer_peer(self) -> xfer.Peer:
        """The connection underneath, which all endpoints to that process share."""
        return self._line.peer

    # Requests

    def _route(self, channel: int, tag: Any, force_tag: bool) -> tuple[int, int]:
        if tag is None:
            return channel, PLAIN
        tag = getattr(tag, "value", tag)
        if force_tag:
            return FORCED, int(tag)
        # A string's own hash differs from process to process.
        return channel, PLAIN | hash64bits(tag if isinstance(tag, str | bytes) else hash(tag)) >> 2

    def _failure(self, call: str, error: xfer.Error | None = None) -> Exception:
        line = self._line
        if line.released:
            kind = self._errors.UCXCanceled if error else self._errors.UCXCloseError
            return kind(f"<{call}>: Endpoint closed")
        if line.ended or isinstance(error, xfer.PeerError | xfer.Cancelled):
            return self._errors.OtherEndGone(f"<{call}>: {line.ended or f'Endpoint timeout: {error}'}")
        return error if isinstance(error, ValueError) else self._errors.UCXError(f"<{call}>: {error}")

    async def _send(self, call: str, buffer: Any, channel: int, tag: int, immediate: int = 0) -> None:
        line = self._line
        if line.ended:
            raise self._failure(call)
        request = None
        try:
            request = line.peer.send(contiguous(buffer), tag, channel=channel, immediate=immediate)
            line.pending.add(request)
            if line.ended:  # since we looked
                request.cancel()
            await request
        except xfer.Error as error:
            raise self._failure(call, error) from None
        finally:
            line.pending.discard(request)

    async def _receive(self, call: str, buffer: Any, source: Any, **what: Any) -> xfer.Result:
        line = self._line
        if line.released:
            raise self._failure(call)
        request = None
        try:
            request = source.recv(contiguous(buffer), exact=buffer is not None, keep_match=True, **what)
            line.pending.add(request)
            if line.ended:  # this spares a receive that has found its message
                request.cancel()
            return await request
        except xfer.Error as error:
            if error.errno == errno.EMSGSIZE and error.result:
                lengths = f"{error.result.sent_length} (got) != {size_of(buffer)} (expected)"
                raise self._errors.UCXMsgTruncated(f"<{call}>: length mismatch: {lengths}") from None
            raise self._failure(call, error) from None
        finally:
            line.pending.discard(request)

    def _source(self, channel: int) -> xfer.Agent | xfer.Peer:
        return self._line.board.agent if channel == FORCED else self._line.peer

    def _count_receive(self) -> None:
        self._received += 1
        if self._received == self._last_receive:
            self.abort()

    # Frames: a header with their sizes and kinds of memory lets the receiver allocate them

    async def _send_frames(self, call: str, frames: Sequence[Any], channel: int, tag: int) -> None:
        frame_tag, line = next(_frame_tags), self._line
        header = array.array("Q", [frame_tag, *(size_of(frame) << 1 | is_cuda(frame) for frame in frames)])
        await self._send(call, header, channel, tag, line.sends_on)
        for frame in frames:
            await self._send(call, frame, line.sends_on, frame_tag)

    async def _receive_frames(self, call: str, channel: int, tag: int) -> list[Any]:
        header = await self._receive(call, None, self._source(channel), tag=tag, channel=channel)
        frame_tag, *kinds = array.array("Q", header.data)
        allocators = self._allocators
        frames = [
            allocators.get("cuda" if kind & 1 else "host", allocators["host"])(kind >> 1) for kind in kinds
        ]
        for frame in frames:
            await self._receive(call, frame, header.peer, tag=frame_tag, channel=header.immediate)
        self._count_receive()
        return frames

    # The interface

    async def send(self, buffer: Any, tag: Any = None, force_tag: bool = False) -> None:
        await self._send("Send with a tag", buffer, *self._route(self._line.sends_on, tag, force_tag))

    async def recv(self, buffer: Any, tag: Any = None, force_tag: bool = False) -> None:
        channel, tag = self._route(self._line.receives_on, tag, force_tag)
        await self._receive("Recv with a tag", buffer, self._source(channel), tag=tag, channel=channel)
        self._count_receive()

    async def am_send(self, buffer: Any) -> None:
        await self._send_frames("am_send", [buffer], self._line.sends_on, ACTIVE)

    async def am_recv(self) -> Any:
        (frame,) = await self._receive_frames("am_recv", self._line.receives_on, ACTIVE)
        return frame

    async def send_obj(self, obj: Any, tag: Any = None) -> None:
        await self.send(array.array("Q", [size_of(obj)]), tag)
        await self.send(obj, tag)

    async def recv_obj(self, tag: Any = None, allocator: Callable[[int], Any] = bytearray) -> Any:
        size = array.array("Q", [0])
        await self.recv(size, tag)
        await self.recv(received := allocator(size[0]), tag)
        return received

    async def flush(self) -> None:
        """There is nothing to wait for: a send that has ended needs nothing more from this process."""

    def abort(self, period: int = 0, max_attempts: int = 0) -> None:
        self._release()
        self._ctx = None

    async def close(self, period: int = 0, max_attempts: int = 0) -> None:
        await asyncio.sleep(0)  # tasks that were started along with this one post first
        self.abort()
        if self._line.sends_on != self._line.receives_on:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(
                    asyncio.shield(asyncio.wrap_future(self._line.other_end_gone)), _GOODBYE_WAIT
                )

    def close_after_n_recv(self, n: int, count_from_ep_creation: bool = False) -> None:
        n += 0 if count_from_ep_creation else self._received
        if self._last_receive is not None:
            raise self._errors.UCXError(f"close_after_n_recv has already been set to: {self._last_receive}")
        if n < self._received:
            raise self._errors.UCXError(f"`n` cannot be less than current recv_count: {n} < {self._received}")
        self._last_receive = n
        if n == self._received:
            self.abort()

    def set_close_callback(
        self, callback_func: Callable[..., Any], cb_args: Any = None, cb_kwargs: Any = None
    ) -> None:
        """The callback runs once, on this thread's event loop if it has one, when either end closes."""
        loop = asyncio._get_running_loop()

        def call() -> None:
            callback_func(*cb_args or (), **cb_kwargs or {})

        def on_end() -> None:
            if loop is None or loop.is_closed() or loop is asyncio._get_running_loop():
                call()
            else:
                loop.call_soon_threadsafe(call)

        with self._line.board.lock:
            if not self._line.ended:
                self._line.on_end = on_end
                return
        call()


class Listener(Imitation):
    def __init__(self, context: "Context", callback: Callable[[Any], Any], port: int) -> None:
        board, tasks = context.board, set[asyncio.Task[None]]()
        listener = board.agent.listen(f"*:{port}")
        self.ip, self.port = listener.host, listener.port
        self._ctx: Context | None = context
        self._tasks = tasks
        context_if_open = weakref.ref(context)

        async def serve(line: Line) -> None:
            try:
                if (context := context_if_open()) is None:
                    return line.release()
                endpoint = context.library.endpoint(context, line, accepted=True)
                del context
                line.peer.send(b"", WELCOME, channel=line.sends_on)
                if inspect.isawaitable(outcome := callback(endpoint)):
                    await outcome
            except Exception as error:  # noqa: BLE001 - no caller could take it
                # As text, since a traceback in a log record would keep the endpoint open.
                log.error("The listener's callback failed: %s", "".join(traceback.format_exception(error)))

        def accept(line: Line) -> None:
            tasks.add(task := asyncio.create_task(serve(line)))
            task.add_done_callback(tasks.discard)

        def stop(port: int) -> None:
            board.listeners.pop(port, None)
            listener.close()

        board.listeners[self.port] = asyncio.get_event_loop(), accept
        self._stop = weakref.finalize(self, stop, self.port)
        self._stop.atexit = False

    def close(self) -> None:
        self._stop()
        self._ctx = None
