"""What all the imitated libraries expect of an agent, and the error for a call that we lack."""

import contextlib
import logging
import os
import threading
import weakref
from collections.abc import Callable, Container
from typing import Any, NoReturn

import xfer

# Several of these libraries report a failure as a number, which has no room for xfer's sentence.
log = logging.getLogger("xfer.compat")

# xfer tries a closed port until the timeout, but these libraries fail at once. So a first attempt is short,
# and a second follows only if something was listening.
FIRST_ATTEMPT = 0.25


class Lacking(NotImplementedError, AttributeError):
    """A part of another library that xfer.compat does not have. To hasattr, it is simply absent."""


def lacking(owner: str) -> Callable[[str], Any]:
    """Makes a module's __getattr__."""

    def refuse(name: str) -> NoReturn:
        raise Lacking(f"xfer.compat has no counterpart of {owner}.{name}; see xfer-compat(7)")

    return refuse


class Imitation:
    def __getattr__(self, name: str) -> Any:
        lacking(type(self).__name__)(name)


def unless_set(variable: str, value: Any) -> Any:
    """A default of ours for one of xfer's settings, over which the user's variable wins."""
    return None if os.environ.get(variable, "").strip() else value


def seconds_in(variable: str, default: float) -> float:
    text = os.environ.get(variable, "").strip()
    try:
        return float(text or default)
    except ValueError:
        raise ValueError(f"{variable} must be a number of seconds, not {text!r}") from None


class Sweeper:
    """Closes the peers that have ended. A close drops a peer's messages, so it waits until they are taken."""

    def __init__(self, *channels: int, in_use: Container[xfer.Peer] = ()) -> None:
        self._channels, self._in_use = channels, in_use
        self._ended: set[xfer.Peer] = set()

    def on_event(self, event: xfer.Event) -> None:
        if event.kind == "closed" and event.peer:
            event.peer.context = event.text  # which the close would lose
            self._ended.add(event.peer)
            self.sweep()

    def sweep(self) -> None:
        for peer in self._ended.copy():
            with contextlib.suppress(xfer.Error):
                if peer not in self._in_use and not any(peer.probe(channel=each) for each in self._channels):
                    self._ended.discard(peer)
                    peer.close(0, abort=True, force=True)


def open_agent(
    owner: object, on_event: Callable[[xfer.Event], None], name: str | None = None, **settings: Any
) -> xfer.Agent:
    """Opens an agent that lasts as long as `owner`. Its callbacks must not refer to the owner."""
    agent = xfer.Agent(
        name,
        on_event=on_event,
        # These libraries have no keys. So without XFER_KEY anyone may connect to a listener, as to theirs.
        key=unless_set("XFER_KEY", "none"),
        # Beyond this limit a short message waits for its receiver, which their programs do not expect.
        unexpected_limit=unless_set("XFER_UNEXPECTED", 1 << 30),
        **settings,
    )

    def close() -> None:
        with contextlib.suppress(xfer.Timeout):
            agent.close()

    weakref.finalize(owner, close).atexit = False  # at exit, xfer closes its agents itself
    return agent


def connect_if_listening(agent: xfer.Agent, where: str) -> xfer.Peer:
    try:
        return agent.connect(where, FIRST_ATTEMPT)
    except xfer.Timeout:
        return agent.connect(where)


def serve(agent: xfer.Agent, channel: int, handler: Callable[[xfer.Result], None]) -> None:
    """Like Agent.set_handler, but on the thread that runs events, so that the two never overlap."""

    def take(request: xfer.Request) -> None:
        with contextlib.suppress(xfer.Error):  # the agent has been closed
            while request.done():
                if not request.exception():
                    handler(request.wait())
                request = agent.recv(channel=channel)
            request.add_done_callback(take)

    agent.recv(channel=channel).add_done_callback(take)


class Inbox:
    """The messages on channel 0, for a program that polls. They wait inside xfer, so no thread needs the GIL."""

    def __init__(self, agent: xfer.Agent, sweeper: Sweeper) -> None:
        self._agent, self._sweeper = agent, sweeper
        self._lock = threading.Lock()
        self._fetches: list[tuple[str, xfer.Request]] = []

    def take(self) -> list[tuple[str, bytes]]:
        """Gives senders and messages. Each sender's are in order, and a slow sender delays no other."""
        taken, waiting, slow = [], [], set()
        with self._lock:
            while claim := self._agent.probe(claim=True):
                self._fetches.append((claim.peer.name if claim.peer else "", self._agent.recv(message=claim)))
            for sender, request in self._fetches:
                if sender in slow or not request.done():
                    slow.add(sender)
                    waiting.append((sender, request))
                elif not request.exception():
                    taken.append((sender, request.wait().data))
            self._fetches = waiting
        if taken:
            self._sweeper.sweep()
        return taken


def join(host: str, port: int) -> str:
    host = host.strip()
    return f"[{host}]:{port}" if ":" in host and not host.startswith("[") else f"{host}:{port}"
