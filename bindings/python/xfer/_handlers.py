"""Active messages. A handler has a Python thread that receives for it, so a slow one holds back its senders
as any receiver does, and delays nothing else."""

from __future__ import annotations

import contextlib
import logging
import threading
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from . import _native
from ._buffers import Buffer
from ._completions import call_safely
from ._errors import Closed, MessageSizeError
from ._native import Request, Result

if TYPE_CHECKING:
    from ._agent import Agent
    from ._peer import Peer

Handler = Callable[[Result], object]
Allocator = Callable[[Result], Buffer | None]

_FETCHES_AHEAD = 64


class HandlerThread:
    def __init__(self, agent: Agent, channel: int, handler: Handler, allocator: Allocator | None) -> None:
        self._agent, self._channel = agent, channel
        self.calls = handler, allocator
        self._claiming = threading.Lock()
        self._stopped = False
        # In order for each peer, so that one who has stopped in the middle of a message delays no other.
        self._fetches: dict[Peer | None, deque[Request]] = {}
        agent._probe(None, 0, 0, channel, 0, 0)  # which checks the channel
        threading.Thread(target=self._run, name=f"xfer-handler-{channel}", daemon=True).start()

    def stop(self) -> None:
        """From now on it takes no message."""
        with self._claiming:
            self._stopped = True

    def _run(self) -> None:
        with contextlib.suppress(Closed):
            while not self._stopped or self._fetches:
                if sum(map(len, self._fetches.values())) >= _FETCHES_AHEAD or not self._fetch_next():
                    self._wait()
                self._deliver()

    def _wait(self) -> None:
        if self._fetches:
            _native.wait_any(tuple(fetches[0] for fetches in self._fetches.values()), 1)
        else:
            self._agent._probe(None, 0, 0, self._channel, 0, _native.SLICE_MS)

    def _fetch_next(self) -> bool:
        with self._claiming:
            claim = None if self._stopped else self._agent._probe(None, 0, 0, self._channel, _native.CLAIM, 0)
        if claim is not None:
            call_safely(self._fetch, claim)
        return claim is not None

    def _fetch(self, claim: Result) -> None:
        allocator = self.calls[1]
        into = allocator(claim) if allocator else None
        with contextlib.suppress(Closed):
            request = self._agent.recv(into, message=claim)
            self._fetches.setdefault(claim.peer, deque()).append(request)

    def _deliver(self) -> None:
        for peer, fetches in list(self._fetches.items()):
            while fetches and fetches[0].done():
                request = fetches.popleft()
                error = request.exception()
                if error is None:
                    call_safely(self.calls[0], request.wait())
                elif isinstance(error, MessageSizeError):  # the others are the sender's to report
                    logging.getLogger("xfer").error("an allocator's buffer was too short: %s", error)
            if not fetches:
                del self._fetches[peer]
