"""NIXL's handles: a prepared list is a table, and a transfer is a batch that can be posted again."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import xfer

from .._ranges import Column, Places, Ranges, Uncovered
from ._bindings import (
    nixlInvalidParamError,
    nixlNotFoundError,
    nixlNotPostedError,
    nixlRepostActiveError,
    nixlXferTelemetry,
)
from ._metadata import Remote, translate

# A longer notice may be a rendezvous, which would keep its transfer pending until the target polls.
_LONGEST_NOTICE = 8000


def locate(ranges: Ranges[Any], addresses: Column, lengths: Column) -> Places[Any]:
    if not len(addresses):
        raise nixlNotFoundError("NIXL_ERR_NOT_FOUND: the list has no descriptors")
    try:
        return ranges.locate(addresses, lengths)
    except Uncovered as error:
        raise nixlNotFoundError(f"NIXL_ERR_NOT_FOUND: {error}") from None


def check_lengths(local: Any, remote: Any) -> None:
    if (differ := local != remote) is not False and np.count_nonzero(differ):
        raise nixlInvalidParamError(f"the two sides of entry {np.argmax(differ)} differ in length")


class Blocks:
    """A prepared list. Each row has an address, a length, a device, and perhaps a stride and a count."""

    def __init__(self, ranges: Ranges[Any], rows: Column, remote: Remote | None) -> None:
        addresses, lengths = rows[:, 0], rows[:, 1]
        strides, counts = rows.T[3:] if rows.shape[1] == 5 else (lengths, np.ones_like(lengths))
        if not counts.all() or ((strides < lengths) & (counts > 1)).any():
            raise nixlInvalidParamError("a count is 0, or a stride is shorter than its block")
        regions, indices, offsets = locate(ranges, addresses, (counts - 1) * strides + lengths)
        used, indices = np.unique(indices, return_inverse=True)
        self.remote = remote
        regions = [regions[i] for i in used]
        self.table = xfer.Table(
            regions, lengths, offsets=offsets, counts=counts, strides=strides, index=indices
        )
        self._ends = counts.cumsum()
        self._lengths = int(lengths[0]) if (lengths == lengths[0]).all() else lengths.copy()
        self._count = int(self._ends[-1])

    def select(self, given: Any) -> tuple[Column, Column | int]:
        """Copies and checks indices, and gives their blocks' lengths, as one number if all are alike."""
        array = np.fromiter(given, np.int64, len(given)) if isinstance(given, list) else np.asarray(given)
        if array.ndim != 1 or not len(array) or array.dtype.kind not in "iu":
            raise nixlInvalidParamError("indices must be a flat list of at least one integer")
        indices = array.astype(np.uint64)
        # On a short array, argmax takes a tenth of the time of max.
        if indices.item(largest := indices.argmax()) >= self._count:
            raise nixlInvalidParamError(f"index {array[largest]} is outside a list of {self._count}")
        if isinstance(self._lengths, int):
            return indices, self._lengths
        return indices, self._lengths[self._ends.searchsorted(indices, "right")]


class nixl_prepped_dlist_handle:
    def __init__(self, blocks: Blocks) -> None:
        self._blocks: Blocks | None = blocks

    def blocks(self) -> Blocks:
        if self._blocks is None:
            raise nixlInvalidParamError("the list has been released")
        return self._blocks

    def release(self) -> None:
        """The table lasts until no transfer needs it."""
        self._blocks = None


class _LongNotification:
    """It is sent once, by whichever thread first sees that its transfer has succeeded."""

    def __init__(self, peer: xfer.Peer, text: bytes) -> None:
        self._peer, self._text, self._lock = peer, text, threading.Lock()

    def send(self) -> None:
        with self._lock:
            if self._text:
                self._peer.send(self._text)
                self._text = b""

    def follow(self, transfer: xfer.Request) -> None:
        with contextlib.suppress(xfer.Error):  # the handle's state tries again, and reports it
            if not transfer.exception():
                self.send()


class nixl_xfer_handle:
    """If a program drops one that is under way, the transfer finishes, as it does over UCX."""

    def __init__(
        self,
        remote: Remote,
        start: Callable[..., xfer.Request],
        count: int,
        notification: bytes,
        backend: str,
    ) -> None:
        self.backend = backend
        self._remote, self._count, self._notification = remote, count, notification
        self._start: Callable[..., xfer.Request] | None = start
        self._request: xfer.Request | None = None
        self._long: _LongNotification | None = None
        self._posting = self._posted = 0

    def post(self, notification: bytes) -> str:
        if self._start is None:
            raise nixlInvalidParamError("the handle has been released")
        if self._remote.removed:
            raise nixlNotFoundError(f"NIXL_ERR_NOT_FOUND: the agent {self._remote.name!r} has been removed")
        if self._request is not None and not self._request.done():
            raise nixlRepostActiveError("NIXL_ERR_REPOST_ACTIVE: the transfer is still under way")
        if self._request is not None and self._long:
            self._long.follow(self._request)
        self._request = None
        notification = self._notification = notification or self._notification
        follows = len(notification) > _LONGEST_NOTICE
        self._long = _LongNotification(self._remote.peer, notification) if follows else None
        self._posting = time.monotonic_ns()
        try:
            self._request = self._start(notice=None if follows else notification or None)
            if self._long:
                self._request.add_done_callback(self._long.follow)
        except xfer.Error as error:
            raise translate(error, self._remote.peer) from error
        self._posted = time.monotonic_ns()
        return self.state()

    def _posted_request(self) -> xfer.Request:
        if self._request is None:
            raise nixlNotPostedError("NIXL_ERR_NOT_POSTED: the transfer has not been posted")
        return self._request

    def state(self) -> str:
        request = self._posted_request()
        if not request.done():
            return "PROC"
        try:
            request.wait()
            if self._long:  # after DONE the program may exit, or send another
                self._long.send()
        except xfer.Error as error:
            raise translate(error, self._remote.peer) from error
        return "DONE"

    def telemetry(self) -> nixlXferTelemetry:
        if self.state() == "PROC":
            return nixlXferTelemetry()
        result = self._posted_request().wait()
        posting = self._posted - self._posting
        times = (-(-ns // 1000) for ns in (self._posting, posting, max(posting, result.nanoseconds)))
        return nixlXferTelemetry(*times, totalBytes=result.length, descCount=self._count)  # type: ignore[misc]

    def release(self) -> None:
        """Cancels the transfer if it is under way. After this, its local memory is not touched."""
        request, self._request, self._start = self._request, None, None
        if request is not None and not request.done():
            request.cancel()
            request.exception()
