"""Learning that requests have ended: in an asyncio loop, or on the agent's callback thread."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import logging
import os
import select
import threading
from collections.abc import Callable, Generator
from functools import partial
from typing import TYPE_CHECKING, Any

from ._native import Request, Result

if TYPE_CHECKING:
    from ._agent import Agent


def call_safely(callback: Callable[..., object], *arguments: object) -> None:
    """A user's callback must not end the thread that serves the others."""
    try:
        callback(*arguments)
    except Exception:
        logging.getLogger("xfer").exception("the callback %r failed", callback)


class Queue:
    """A completion queue, and what to call for each of its reports."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._tokens = itertools.count(1)
        self._calls: dict[int, tuple[Request, Callable[[], object]]] = {}
        self._deferred: set[int] = set()  # they came during a close, so C's queue does not have them
        self._handle, fd = agent._open_queue()
        self._file = open(fd, "rb", buffering=0)  # noqa: SIM115, it lives as long as the queue

    def fileno(self) -> int:
        return self._file.fileno()

    def watch(self, request: Request, call: Callable[[], object]) -> bool:
        """Returns False, and never makes the call, if the request has ended already."""
        token = next(self._tokens)
        self._calls[token] = request, call
        if (pending := request._enqueue(self._handle, token)) is None:
            pending = self._enqueue_or_defer(request, token)
        return pending or self._calls.pop(token, None) is None

    def _enqueue_or_defer(self, request: Request, token: int) -> bool:
        with self._agent._lock:  # or resume could run between these two steps
            if (pending := request._enqueue(self._handle, token)) is None:
                self._deferred.add(token)
            return pending is not False

    def _report(self, token: int) -> None:
        if watched := self._calls.pop(token, None):
            watched[1]()

    def resume(self) -> None:
        """After a close that left the agent open. It may have collected requests, and their reports too."""
        with self._agent._lock:
            deferred, self._deferred = self._deferred, set()
        for token, (request, _) in self._calls.copy().items():
            if request.done() or (token in deferred and not self._enqueue_or_defer(request, token)):
                self._report(token)

    def drain(self) -> None:
        for token in self._agent._take(self._handle):
            self._report(token)

    def report_all(self) -> None:
        """After a close of the agent, which frees C's queue and its reports."""
        while self._calls:
            _, (_, call) = self._calls.popitem()
            call()

    def close(self) -> None:
        self._agent._close_queue(self._handle)
        self._file.close()


class LoopQueue(Queue):
    """The queue of one agent in one asyncio loop."""

    def __init__(self, agent: Agent, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(agent)
        self._loop = loop
        loop.add_reader(self.fileno(), self.drain)

    def after_close(self) -> None:
        try:
            self._loop.call_soon_threadsafe(self._leave_loop)
        except RuntimeError:  # the loop is closed
            self.close()

    def after_failed_close(self) -> None:
        with contextlib.suppress(RuntimeError):  # the loop is closed
            self._loop.call_soon_threadsafe(self.resume)

    def _leave_loop(self) -> None:
        self._loop.remove_reader(self.fileno())
        self.close()
        self.report_all()


def _queue_of(agent: Agent, loop: asyncio.AbstractEventLoop) -> LoopQueue:
    with agent._lock:
        for ended in [other for other in agent._loop_queues if other.is_closed()]:
            agent._loop_queues.pop(ended).close()
        queue = agent._loop_queues[loop] = LoopQueue(agent, loop)
        return queue


def _wake(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


def _end_of(request: Request) -> asyncio.Future[None] | None:
    agent, loop = request.agent, asyncio.get_running_loop()
    queue = agent._loop_queues.get(loop)
    if queue is None:
        if request.done():  # as it is once the agent has closed
            return None
        queue = _queue_of(agent, loop)
    future = loop.create_future()
    return future if queue.watch(request, partial(_wake, future)) else None


def awaiter(request: Request, ended: bool) -> Generator[Any, None, Result]:
    try:
        if not ended and (end := _end_of(request)) is not None:
            yield from end
    except asyncio.CancelledError:
        # The task may reuse the buffers as soon as it gets this exception, so the request has to end first.
        request.cancel()
        while (end := _end_of(request)) is not None:
            with contextlib.suppress(asyncio.CancelledError):  # as from a timeout within a task group
                yield from end
                break
        raise
    return request.wait()


class CallbackThread:
    """Runs the user's callbacks, one at a time. The data path never waits for it."""

    def __init__(self) -> None:
        self._wake = open(os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK), "rb", buffering=0)  # noqa: SIM115
        self.wake_fd = self._wake.fileno()
        self._must_resume = False

    def start(self, agent: Agent) -> None:
        self.queue = Queue(agent)
        self._thread = threading.Thread(target=self._run, args=(agent,), name="xfer-callbacks", daemon=True)
        self._thread.start()

    def _run(self, agent: Agent) -> None:
        poller = select.poll()
        poller.register(self.queue, select.POLLIN)
        poller.register(self.wake_fd, select.POLLIN)
        while not agent.closed:
            if any(fd == self.wake_fd for fd, _ in poller.poll()):
                os.eventfd_read(self.wake_fd)
                agent._deliver_notes()
                if self._must_resume:
                    self._must_resume = False
                    self.queue.resume()
            self.queue.drain()
        agent._deliver_notes()
        self.queue.close()
        self.queue.report_all()

    def after_close(self) -> None:
        os.eventfd_write(self.wake_fd, 1)

    def after_failed_close(self) -> None:
        self._must_resume = True
        os.eventfd_write(self.wake_fd, 1)

    def join(self) -> None:
        """Gives the last events a moment to be delivered."""
        if threading.current_thread() is not self._thread:
            self._thread.join(1)

    def __del__(self) -> None:
        self._wake.close()


def call_when_done(request: Request, callback: Callable[[Request], object]) -> None:
    call = partial(call_safely, callback, request)
    if request.done() or not request.agent._callback_thread().queue.watch(request, call):
        call()
