"""The functions of the modules ucp and ucxx. Each has one agent, which it opens when first needed."""

import asyncio
import errno
import gc
import os
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import xfer

from .._common import FIRST_ATTEMPT, join, open_agent, seconds_in
from .endpoint import Endpoint, Listener, contiguous
from .lines import FORCED, WELCOME, Switchboard

# Programs choose features by UCX's release. This is the one whose behaviour we follow.
UCX_VERSION = (1, 18, 0)


class Address(bytes):
    @property
    def length(self) -> int:
        return len(self)


class Context:
    """Listeners and the endpoints that we dialled keep this alive, and it keeps the agent open."""

    def __init__(self, library: "Library", options: dict[str, str], connect_timeout: float | None) -> None:
        self.library, self.options = library, options
        self.connect_timeout = connect_timeout or seconds_in("UCXPY_CONNECT_TIMEOUT", 30)
        self.allocators = dict(library.allocators)
        self.board = Switchboard()
        self.board.attach(open_agent(self, self.board.on_event))


class Library:
    def __init__(
        self,
        endpoint: type[Endpoint],
        listener: type[Listener],
        errors: Any,
        allocators: dict[str, Callable[[int], Any]],
    ) -> None:
        self.endpoint, self.listener, self.errors, self.allocators = endpoint, listener, errors, allocators
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._lock = threading.RLock()
        self._context: Context | None = None

    def functions(self) -> dict[str, Any]:
        """The other public methods, which are the module's functions."""
        return {name: getattr(self, name) for name in vars(Library) if name[0] != "_" and name != "functions"}

    def _opened(self) -> Context:
        with self._lock:
            if self._context is None:
                self.init()
            assert self._context
            return self._context

    def init(
        self,
        options: Mapping[str, str] | None = None,
        env_takes_precedence: bool = False,
        *progress_modes: Any,
        connect_timeout: float | None = None,
        **named_progress_modes: Any,
    ) -> None:
        """xfer's own settings apply instead of UCX's options, and its thread always makes progress."""
        given, environment = dict(options or {}), _options_in_environment()
        with self._lock:
            if self._context is not None:
                raise RuntimeError("UCX is already initiated. Call reset() before init().")
            try:
                merged = given | environment if env_takes_precedence else environment | given
                self._context = Context(self, merged, connect_timeout)
            except xfer.Error as error:
                raise self.errors.UCXConfigError(str(error)) from None

    def reset(self) -> None:
        if self._context is None:
            return
        context, self._context = weakref.ref(self._context), None
        if context():
            gc.collect()
        if context():
            raise self.errors.UCXError(
                "Trying to reset UCX but not all Endpoints and/or Listeners are closed()."
            )

    def get_config(self) -> dict[str, str]:
        return {"TLS": "all"} | (self._context.options if self._context else _options_in_environment())

    def get_ucx_version(self) -> tuple[int, int, int]:
        return UCX_VERSION

    def get_active_transports(self) -> set[str]:
        return {"xfer"}

    def get_ucp_worker_info(self) -> str:
        return str(self.get_xfer_agent().info())

    get_ucp_context_info = get_ucp_worker_info

    def get_xfer_agent(self) -> xfer.Agent:
        """The agent underneath, for its counters."""
        return self._opened().board.agent

    def progress(self) -> bool:
        return self.get_xfer_agent().progress()

    def continuous_ucx_progress(self, event_loop: Any = None) -> None:
        self._opened()

    def register_am_allocator(self, allocator: Callable[[int], Any], allocator_type: str) -> None:
        if allocator_type not in ("host", "cuda"):
            raise self.errors.UCXError(f"Allocator type not supported: {allocator_type!r}")
        self._opened().allocators[allocator_type] = allocator

    def get_worker_address(self) -> Address:
        return Address(self.get_xfer_agent().address)

    def get_ucx_address_from_buffer(self, buffer: Any) -> Address:
        return Address(memoryview(buffer))

    def create_listener(
        self,
        callback_func: Callable[[Any], Any],
        port: int | None = None,
        endpoint_error_handling: bool = True,
        connect_timeout: float | None = None,
    ) -> Any:
        try:
            return self.listener(self._opened(), callback_func, port or 0)
        except xfer.Error as error:
            busy = error.errno == errno.EADDRINUSE
            raise (self.errors.PortTaken if busy else self.errors.UCXError)(
                f"Device is busy: {error}" if busy else str(error)
            ) from None

    async def create_endpoint(
        self,
        ip_address: str,
        port: int,
        endpoint_error_handling: bool = True,
        connect_timeout: float | None = None,
    ) -> Any:
        context = self._opened()
        agent, where, timeout = (
            context.board.agent,
            join(ip_address, port),
            connect_timeout or context.connect_timeout,
        )
        try:
            try:
                peer = await agent.connect_async(where, min(FIRST_ATTEMPT, timeout))
            except xfer.Timeout:
                peer = await agent.connect_async(where, timeout)
        except xfer.Error as error:
            raise self.errors.Unreachable(f"Destination is unreachable: {error}") from None
        line = context.board.dial(peer, int(port))
        endpoint = self.endpoint(context, line)
        try:
            await endpoint._receive(
                "Connect", None, peer, tag=WELCOME, channel=line.receives_on, deadline=timeout
            )
        except BaseException as error:
            endpoint.abort()
            if isinstance(error, asyncio.CancelledError | KeyboardInterrupt):
                raise
            raise self.errors.Unreachable(f"the listener at {where} did not accept: {error}") from None
        return endpoint

    async def create_endpoint_from_worker_address(
        self, address: bytes, endpoint_error_handling: bool = True
    ) -> Any:
        context = self._opened()
        try:
            peer = await context.board.agent.connect_async(bytes(address), context.connect_timeout)
        except xfer.Error as error:
            raise self.errors.Unreachable(f"Destination is unreachable: {error}") from None
        return self.endpoint(context, context.board.line_by_address(peer))

    async def recv(self, buffer: Any, tag: Any) -> None:
        """Receives a message that any endpoint sent with force_tag."""
        tag = int(getattr(tag, "value", tag))
        try:
            await self.get_xfer_agent().recv(contiguous(buffer), tag, channel=FORCED, exact=True)
        except xfer.Error as error:
            kind = self.errors.UCXMsgTruncated if error.errno == errno.EMSGSIZE else self.errors.UCXCanceled
            raise (error if isinstance(error, ValueError) else kind(str(error))) from None


def _options_in_environment() -> dict[str, str]:
    return {name.removeprefix("UCX_"): value for name, value in os.environ.items() if name.startswith("UCX_")}
