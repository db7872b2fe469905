"""Finds the regions that cover raw addresses."""

import bisect
import operator
import threading
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

import xfer

R = TypeVar("R", xfer.Region, xfer.RemoteRegion)
Column = NDArray[np.uint64]


class Uncovered(LookupError):
    """A range of addresses lies in no one region."""


class Places(NamedTuple, Generic[R]):
    """For each range, a region by its index, and an offset in it."""

    regions: list[R]
    indices: NDArray[np.intp]
    offsets: Column


class Span(NamedTuple, Generic[R]):
    address: int
    length: int
    region: R


_order = operator.itemgetter(0, 1)


class Ranges(Generic[R]):
    """Regions by address. They may overlap."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._spans: list[Span[R]] = []  # by address, and then by length
        self._arrays: tuple[list[R], Column, Column, NDArray[np.intp]] | None = None

    def add(self, region: R) -> Span[R]:
        span = Span(region.address, region.length, region)
        with self._lock:
            bisect.insort(self._spans, span, key=_order)
            self._arrays = None
        return span

    def remove(self, span: Span[R]) -> None:
        with self._lock:
            del self._spans[
                self._spans.index(span, bisect.bisect_left(self._spans, _order(span), key=_order))
            ]
            self._arrays = None

    def all(self) -> list[Span[R]]:
        return self._spans.copy()

    def before(self, address: int, length: int = 2**64) -> Span[R] | None:
        """The last span that does not come after one with this address and length."""
        with self._lock:
            position = bisect.bisect(self._spans, (address, length), key=_order)
            return self._spans[position - 1] if position else None

    def exactly(self, address: int, length: int) -> Span[R] | None:
        span = self.before(address, length)
        return span if span and _order(span) == (address, length) else None

    def _as_arrays(self) -> tuple[list[R], Column, Column, NDArray[np.intp]]:
        with self._lock:
            if self._arrays is None:
                starts, lengths = np.array([*map(_order, self._spans)], np.uint64).reshape(-1, 2).T.copy()
                ends = starts + lengths
                reach = np.maximum.accumulate(ends)
                # Of the regions up to each one, this is the one that reaches furthest.
                furthest = np.maximum.accumulate(np.where(ends == reach, np.arange(len(ends)), 0))
                self._arrays = [span.region for span in self._spans], starts, reach, furthest
            return self._arrays

    def locate(self, addresses: Column, lengths: Column) -> Places[R]:
        regions, starts, reach, furthest = self._as_arrays()
        last = starts.searchsorted(addresses, "right") - 1
        bad = last < 0
        if regions:
            ends = addresses + lengths
            bad |= (ends > reach[last]) | (ends < addresses)
        if np.count_nonzero(bad):
            i = int(bad.argmax())
            raise Uncovered(
                f"entry {i}, {lengths[i]} bytes at {addresses[i]:#x}, lies in no registered region"
            )
        indices = furthest[last]
        return Places(regions, indices, addresses - starts[indices])
