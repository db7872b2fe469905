"""Regions and tables. Their transfers are in C."""

from __future__ import annotations

import operator
import struct
import weakref
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

from . import _native
from ._buffers import Buffer, Column, Layout
from ._errors import Busy, choose, invalid
from ._native import Request
from ._waiting import Countdown, deadline_ms, timed_out

if TYPE_CHECKING:
    from ._peer import Peer

Access = Literal["rw", "r", "w", "local"]
MemoryKind = Literal["host", "cuda", "rocm"]

ACCESS = {"rw": _native.READ | _native.WRITE, "r": _native.READ, "w": _native.WRITE, "local": _native.LOCAL}
MEMORY = {"host": 0, "cuda": 1, "rocm": 2}
OPS = {"sum": 1, "min": 2, "max": 3, "and": 4, "or": 5, "xor": 6, "swap": 7, "compare_swap": 8, "product": 9}
_INTEGERS = [f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")]
TYPES = {
    name: number for number, name in enumerate([*_INTEGERS, "float32", "float64", "float16", "bfloat16"], 1)
}


def type_name(dtype: Any) -> str:
    """Of a name, or of NumPy's or PyTorch's type."""
    return str(getattr(dtype, "__name__", dtype)).strip().lower().removeprefix("torch.")


def _bits(number: Any, kind: str) -> int:
    if kind in ("float32", "float64"):
        return int.from_bytes(struct.pack("<f" if kind == "float32" else "<d", number), "little")
    width = 32 if kind.endswith("32") else 64
    if not -(2 ** (width - 1)) <= operator.index(number) < 2**width:
        raise invalid(f"{number} does not fit in {kind}")
    return operator.index(number) % (1 << width)


class _Described:
    """What both kinds of region tell of themselves."""

    if TYPE_CHECKING:
        agent: Any
        length: int
        _handle: int

        def _query(self) -> tuple[int, int, int, bytes]: ...

    @property
    def address(self) -> int:
        """Where it lies in its owner's process."""
        return self._query()[0]

    @property
    def access(self) -> str:
        """What peers may do: "rw", "r", "w" or "local"."""
        flags = self._query()[1] & ~_native.BY_ADDRESS
        return next(name for name, rights in ACCESS.items() if rights == flags)

    @property
    def memory(self) -> str:
        """Its kind: "host", "cuda" or "rocm"."""
        return list(MEMORY)[self._query()[2]]

    @property
    def key(self) -> bytes:
        """What a peer of its owner needs for Peer.import_region."""
        return self._query()[3]

    @property
    def closed(self) -> bool:
        return not self._handle or self.agent.closed

    def __repr__(self) -> str:
        return f"<xfer.{type(self).__name__} of {self.length} bytes{', closed' if self.closed else ''}>"


class Region(_native.Region, _Described):
    """Memory of your own that transfers can use, from Agent.register or Agent.allocate.

    It holds its buffer. Dropping it withdraws it, unless it has a name or is reached by address.
    """

    data: Buffer = None
    """The buffer that was registered. For allocated memory, a memoryview or a GpuArray of bytes."""
    _allocated: tuple[Layout, _native.Memory, bool] | None = None

    @cached_property
    def array(self) -> Any:
        """Allocated memory with its shape and type: NumPy's array, PyTorch's tensor or a GpuArray.

        It stays valid after the region and the agent have closed. For a registered buffer, that buffer.
        """
        return self.data if self._allocated is None else self._allocated[0].view(*self._allocated[1:])

    @cached_property
    def _tables(self) -> weakref.WeakSet[Table]:
        return weakref.WeakSet()

    def prepare(self, peer: Peer, timeout: float | None = None) -> None:
        """Register it with the NICs that reach the peer now, and not at its first transfer."""
        if not any(self._prepare(peer, slice_ms) for slice_ms in Countdown(timeout).slices()):
            raise timed_out("the registration, which goes on, did not end", timeout)

    def close(self, timeout: float | None = 5) -> None:
        """Withdraw the region, close its tables, and wait until no request and no peer can reach it.

        At the timeout, raise Busy. The buffer is then still held, and you may call again.
        """
        self._withdraw()
        left = Countdown(timeout)
        for slice_ms in left.slices():
            try:
                self._close(slice_ms)
                break
            except Busy:
                if not left.seconds:
                    raise
        else:
            self._close(0)
        self._forget_buffer()

    def abort(self) -> None:
        """Close the region without waiting for peers that reach it through an RDMA NIC."""
        self._withdraw()
        self._close(-1)
        self._forget_buffer()

    def _withdraw(self) -> None:
        self.agent._published.discard(self)
        for table in list(self._tables):
            table.close()

    def _forget_buffer(self) -> None:
        if self._allocated is None:
            self.data = self.array = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class RemoteRegion(_native.RemoteRegion, _Described):
    """A peer's region, from Peer.region, Peer.import_region or Peer.memory."""

    def atomic(
        self,
        offset: int,
        op: Literal["sum", "and", "or", "xor", "swap", "compare_swap"] = "sum",
        operand: float = 1,
        *,
        expected: float = 0,
        dtype: Any = "uint64",
        deadline: float | None = None,
    ) -> Request:
        """Post an atomic update of the word at offset. Result.previous has its old bits. See xfer_atomic(3)."""
        kind = type_name(dtype)
        return self._atomic(
            offset,
            choose(TYPES, kind, "dtype"),
            choose(OPS, op, "op"),
            _bits(operand, kind),
            _bits(expected, kind),
            deadline_ms(deadline),
        )

    def map(self, timeout: float | None = None) -> memoryview:
        """Return the memory itself, if the peer is on this host and has allocated it.

        The view stays safe to use after either side has closed the region, but its contents are then undefined.
        """
        for slice_ms in Countdown(timeout).slices():
            if memory := self._map(slice_ms):
                return memoryview(memory)
        raise timed_out("the peer did not answer", timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Table(_native.Table):
    """Numbered blocks, such as those of a KV cache, in regions that are all yours or all one peer's.

    Each row is a span: counts blocks of lengths bytes, from offsets and strides apart. By default a span
    starts at 0, has no gaps, and has as many blocks as fit. regions is one region, or a list with one for
    each row, or a list from which index picks. So Table(layers, 4096) cuts each layer into blocks of 4 KiB.
    """

    def __init__(
        self,
        regions: Region | RemoteRegion | Sequence[Region] | Sequence[RemoteRegion],
        lengths: Column,
        *,
        offsets: Column = 0,
        counts: Column | None = None,
        strides: Column = 0,
        index: Column | None = None,
    ) -> None:
        given = regions if isinstance(regions, Region | RemoteRegion) else tuple(regions)
        self._regions = given if isinstance(given, tuple) else (given,)
        own = not self._regions or isinstance(self._regions[0], Region)
        self._create(given, own, lengths, offsets, counts, strides, index)
        for region in self._regions:
            if isinstance(region, Region):
                region._tables.add(self)

    @classmethod
    def _imported(cls, peer: Peer, exported: bytes) -> Self:
        table = cls.__new__(cls)
        table._import(peer, exported)
        return table

    @property
    def blocks(self) -> int | None:
        """The number of its blocks, or None if it was imported."""
        return self._blocks or None

    def close(self) -> None:
        """Free the table. Requests that were posted from it keep running."""
        self._close()
        self._regions = ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
