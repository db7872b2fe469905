"""Timeouts, and waits that Ctrl-C can interrupt."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from errno import EINPROGRESS
from typing import TypeVar

from . import _native
from ._errors import Timeout, invalid
from ._native import Request, Result

T = TypeVar("T")
FOREVER = -1


def timeout_ms(seconds: float | None) -> int:
    if seconds is not None and math.isnan(seconds):
        raise invalid("a time must be a number of seconds or None, not nan")
    return FOREVER if seconds is None or seconds * 1000 >= 2**31 - 1 else math.ceil(max(seconds, 0) * 1000)


def deadline_ms(seconds: float | None) -> int:
    """For C, to which 0 means the default."""
    return 0 if seconds is None else timeout_ms(seconds) or 1


class Countdown:
    """What is left of a timeout."""

    def __init__(self, timeout: float | None) -> None:
        whole = timeout_ms(timeout)
        self._end = math.inf if whole == FOREVER else time.monotonic() + whole / 1000

    @property
    def seconds(self) -> float:
        return max(self._end - time.monotonic(), 0)

    def slices(self, longest_ms: int = _native.SLICE_MS) -> Iterator[int]:
        """The timeouts of C calls that together make up the wait. There is at least one."""
        while True:
            yield math.ceil(min(self.seconds * 1000, longest_ms))
            if not self.seconds:
                return


def timed_out(what: str, timeout: float | None) -> Timeout:
    return Timeout(EINPROGRESS, f"{what} within {timeout} s")


def interruptibly(call: Callable[[], T]) -> T:
    """For a C call that cannot be cut into slices, because its timeout is final.

    Python handles signals only on the main thread, so the call moves to another. After Ctrl-C it runs on.
    """
    if threading.current_thread() is not threading.main_thread():
        return call()
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:  # noqa: BLE001, it is raised again below
            outcome.set_exception(error)

    try:
        threading.Thread(target=run, name="xfer-call", daemon=True).start()
    except RuntimeError:  # the interpreter is exiting
        return call()
    return outcome.result()


def wait_any(requests: Iterable[Request], timeout: float | None = None) -> int:
    """Wait until any of one agent's requests has ended, well or not, and return its index."""
    all_of_them = tuple(requests)
    for slice_ms in Countdown(timeout).slices():
        if (index := _native.wait_any(all_of_them, slice_ms)) < len(all_of_them):
            return index
    raise timed_out("no request ended", timeout)


def wait_all(requests: Iterable[Request], timeout: float | None = None) -> list[Result]:
    """Wait until all the requests have ended. Return their results, or raise the error of the first that failed."""
    all_of_them = list(requests)
    left = Countdown(timeout)
    for request in all_of_them:
        request.exception(None if timeout is None else left.seconds)
    return [request.wait() for request in all_of_them]
