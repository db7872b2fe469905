"""Dask's scheme xfer://. Dask finds it through an entry point. See xfer-frameworks(7)."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import errno
import functools
import inspect
import itertools
import logging
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

import dask
from dask.utils import parse_bytes, parse_timedelta
from distributed.comm.addressing import parse_host_port, unparse_host_port
from distributed.comm.core import BaseListener, Comm, CommClosedError, Connector, FatalCommClosedError
from distributed.comm.tcp import BaseTCPBackend, RequireEncryptionMixin
from distributed.comm.utils import ensure_concrete_host, from_frames, to_frames
from distributed.protocol.utils import host_array
from distributed.utils import ensure_ip, ensure_memoryview, get_ip

from . import Agent, Error, Listener, Request, Result
from ._frames import FrameStream

PREFIX = "xfer://"

_FINAL_ERRORS = {errno.EACCES, errno.EINVAL, errno.ENOTSUP, errno.EPROTO}  # another try would not help
_logger = logging.getLogger(__name__)
_agents: weakref.WeakSet[Agent] = weakref.WeakSet()
_agents_lock = threading.RLock()
_tags = itertools.count()
_handlers: set[asyncio.Task[None]] = set()  # a loop holds its tasks only weakly


def agents() -> list[Agent]:
    """Return the agents that Dask has open in this process, as for their counters."""
    with _agents_lock:
        return [agent for agent in _agents if not agent.closed and not agent._inherited]


def _open_agent() -> Agent:
    with _agents_lock:
        _agents.add(agent := Agent())
        return agent


@functools.cache
def _dialer(pid: int) -> Agent:
    """All the comms that a process opens to one listener share a connection of this agent."""
    return _open_agent()


class XferComm(Comm):
    def __init__(self, stream: FrameStream, local: str, peer: str, deserialize: bool) -> None:
        super().__init__(deserialize=deserialize)
        self._stream = stream
        self._local_addr, self._peer_addr = local, peer  # Dask reads these two by name
        weakref.finalize(self, stream.abort).atexit = False

    @property
    def local_address(self) -> str:
        return self._local_addr

    @property
    def peer_address(self) -> str:
        return self._peer_addr

    @property
    def extra_info(self) -> dict[str, Any]:
        return {"peer": self._stream.peer}

    async def read(self, deserializers: Any = None) -> Any:
        try:
            frames = await self._stream.read()
        except Error as error:
            raise CommClosedError(f"in {self}: {error.strerror}") from error
        return await from_frames(frames, self.deserialize, deserializers, self.allow_offload)

    async def write(self, msg: Any, serializers: Any = None, on_error: str | None = "message") -> int:
        # Only a compressor needs long frames cut up, and the reader would copy them together again.
        compressed = self.handshake_options.get("compression")
        frames = await to_frames(
            msg,
            allow_offload=self.allow_offload,
            serializers=serializers,
            on_error=on_error,
            context={"sender": self.local_info, "recipient": self.remote_info, **self.handshake_options},
            frame_split_size=parse_bytes(dask.config.get("distributed.comm.shard"))
            if compressed
            else sys.maxsize,
        )
        frames = [frame if type(frame) is bytes else ensure_memoryview(frame) for frame in frames]
        lengths = list(map(len, frames))
        try:
            await self._stream.write(frames, lengths)
        except Error as error:
            raise CommClosedError(f"in {self}: {error.strerror}") from error
        return sum(lengths)

    async def close(self) -> None:
        try:
            await self._stream.flush(parse_timedelta(dask.config.get("distributed.comm.timeouts.tcp")))
        finally:
            self.abort()

    def abort(self) -> None:
        self._stream.abort()

    def closed(self) -> bool:
        return self._stream.closed


class XferConnector(Connector, RequireEncryptionMixin):
    prefix, encrypted = PREFIX, False

    async def connect(self, address: str, deserialize: bool = True, **connection_args: Any) -> XferComm:
        self._check_encryption(address, connection_args)
        host, port = parse_host_port(address)
        try:
            with _agents_lock:
                agent, tag = _dialer(os.getpid()), next(_tags)
            peer = (await agent.start_connect(unparse_host_port(host, port))).peer
            ip = host if ":" in host else ensure_ip(host)
            local = PREFIX + unparse_host_port(get_ip(ip), 0)
            peer.send([local.encode(), (PREFIX + unparse_host_port(ip, port)).encode()], tag)
            return XferComm(FrameStream(peer, tag, host_array), local, PREFIX + address, deserialize)
        except Error as error:
            kind = FatalCommClosedError if error.errno in _FINAL_ERRORS else CommClosedError
            raise kind(f"cannot connect to {PREFIX}{address}: {error.strerror}") from error


class XferListener(BaseListener, RequireEncryptionMixin):
    """It has an agent of its own, since a dialer behind a mapped port could not say which listener it means.

    A message on channel 0 opens a comm. It has the comm's tag, and the addresses of the two ends as its parts.
    """

    prefix, encrypted = PREFIX, False
    _listener: Listener

    def __init__(
        self,
        address: str,
        comm_handler: Callable[[Comm], Any],
        deserialize: bool = True,
        allow_offload: bool = True,
        default_host: str | None = None,
        default_port: int = 0,
        **connection_args: Any,
    ) -> None:
        super().__init__()
        self._check_encryption(address, connection_args)
        self._where = unparse_host_port(*parse_host_port(address, default_port))
        self._handler, self._default_host = comm_handler, default_host
        self.deserialize, self.allow_offload = deserialize, allow_offload
        self._listening = False
        self._streams: set[FrameStream] = set()

    async def start(self) -> None:
        agent = _open_agent()
        try:
            self._listener = agent.listen(self._where)
        except Error:
            agent.close()
            raise
        self._loop, self._context = asyncio.get_running_loop(), contextvars.copy_context()
        self._listening = True
        self._take_openings(agent.recv())

    def _take_openings(self, receive: Request) -> None:
        """Off the loop and until the agent closes, since a dialer waits for an answer without a timeout."""
        with contextlib.suppress(Error):
            while receive.done():
                if not receive.exception():
                    try:
                        self._loop.call_soon_threadsafe(self._accept, receive.wait(), context=self._context)
                    except RuntimeError:  # the loop is closed
                        self._listening = False
                        self._accept(receive.wait())
                receive = receive.agent.recv()
            receive.add_done_callback(self._take_openings)

    def _accept(self, opening: Result) -> None:
        try:
            stream = FrameStream(opening.peer, opening.tag, host_array)
        except Error:  # the dialer has gone
            return
        if not self._listening or len(opening.parts) != 2:
            stream.abort()
            return
        self._streams.add(stream)
        stream.on_close = functools.partial(self._forget, stream)
        peer, local = (str(part, "utf-8", "replace") for part in opening.parts)
        task = self._loop.create_task(self._serve(XferComm(stream, local, peer, self.deserialize)))
        _handlers.add(task)
        task.add_done_callback(_handlers.discard)

    async def _serve(self, comm: XferComm) -> None:
        comm.allow_offload = self.allow_offload
        try:
            if not self._listening:  # it was stopped before this task began
                comm.abort()
            await self.on_connection(comm)
        except CommClosedError:
            _logger.info("Connection from %s closed before handshake completed", comm.peer_address)
            return
        if inspect.isawaitable(handling := self._handler(comm)):
            await handling

    def _forget(self, stream: FrameStream) -> None:
        stream.on_close = None
        self._streams.discard(stream)
        self._close_if_unused()

    def _close_if_unused(self) -> None:
        def close() -> None:
            with contextlib.suppress(Error):
                self._listener.agent.close()

        if not self._listening and not self._streams:
            with contextlib.suppress(RuntimeError):  # the interpreter is exiting, which closes it
                threading.Thread(target=close, name="xfer-close", daemon=True).start()

    def stop(self) -> None:
        if self._listening:
            self._listening = False
            self._listener.close()
            self._close_if_unused()

    def get_host_port(self) -> tuple[str, int]:
        if not hasattr(self, "_listener"):
            raise ValueError("the listener has not been started")
        return self._listener.host, self._listener.port

    @property
    def listen_address(self) -> str:
        return PREFIX + unparse_host_port(*self.get_host_port())

    @property
    def contact_address(self) -> str:
        host, port = self.get_host_port()
        host = ensure_concrete_host(host, self._default_host or self._listener.agent.host)
        return PREFIX + unparse_host_port(host, port)


class XferBackend(BaseTCPBackend):
    """Its addresses are those of TCP."""

    _connector_class = XferConnector
    _listener_class = XferListener
