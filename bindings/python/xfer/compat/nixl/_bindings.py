"""NIXL's constants, exceptions and lists of descriptors."""

import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._common import lacking
from .._ranges import Column

NIXL_INIT_AGENT = ""
DEFAULT_COMM_PORT = 8888
HAVE_UCX_GPU_DEVICE_API = False


class nixl_mem_t(enum.IntEnum):
    DRAM_SEG = 0
    VRAM_SEG = 1
    BLK_SEG = 2
    OBJ_SEG = 3
    FILE_SEG = 4


DRAM_SEG, VRAM_SEG, BLK_SEG, OBJ_SEG, FILE_SEG = nixl_mem_t


class nixlBackendError(Exception): ...


class nixlCancelledError(Exception): ...


class nixlInvalidParamError(Exception): ...


class nixlMismatchError(Exception): ...


class nixlNoTelemetryError(Exception): ...


class nixlNotAllowedError(Exception): ...


class nixlNotFoundError(Exception): ...


class nixlNotPostedError(Exception): ...


class nixlNotSupportedError(Exception): ...


class nixlRemoteDisconnectError(Exception): ...


class nixlRepostActiveError(Exception): ...


class nixlUnknownError(Exception): ...


@dataclass
class nixlXferTelemetry:
    """Times are in microseconds."""

    startTime: int = 0
    postDuration: int = 0
    xferDuration: int = 0
    totalBytes: int = 0
    descCount: int = 0


def as_rows(descs: Any, width: int) -> Column:
    """Copies an array of integers, or a list of tuples."""
    if isinstance(descs, np.ndarray) and descs.dtype.kind not in "iu":
        raise ValueError(f"descriptors must be integers, not {descs.dtype}")
    rows = np.array(descs, np.uint64)
    if len(rows) and rows.shape[1:] != (width,):
        raise ValueError(f"each descriptor must have {width} numbers")
    return rows.reshape(-1, width)


class _Descriptors:
    """Rows of address, length and device. They are an array, with a list of those added since it was used."""

    def __init__(self, type: nixl_mem_t, descs: Any = 0, init_size: int = 0) -> None:
        self._type = nixl_mem_t(type)
        self._added: list[Sequence[int]] = []
        if isinstance(descs, int):
            descs = np.zeros((descs or init_size, 3), np.uint64)
        self._rows = as_rows(descs, 3)

    @property
    def rows(self) -> Column:
        if self._added:
            self._rows, self._added = np.concatenate([self._rows, as_rows(self._added, 3)]), []
        return self._rows

    def getType(self) -> nixl_mem_t:
        return self._type

    def descCount(self) -> int:
        return len(self._rows) + len(self._added)

    def isEmpty(self) -> bool:
        return not self.descCount()

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return tuple(self.rows[index].tolist())

    def __setitem__(self, index: int, desc: tuple[Any, ...]) -> None:
        self.rows[index] = desc[:3]

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return map(self.__getitem__, range(self.descCount()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._type == other._type and list(self) == list(other)

    def addDesc(self, desc: tuple[Any, ...]) -> None:
        self._added.append(desc[:3])

    def append(self, desc: tuple[Any, ...]) -> None:
        self.addDesc(desc)

    def index(self, desc: tuple[Any, ...]) -> int:
        same = (self.rows == as_rows([desc[:3]], 3)).all(axis=1)
        if not same.any():
            raise nixlNotFoundError(f"{desc} is not in the list")
        return int(same.argmax())

    def remDesc(self, index: int) -> None:
        self._rows = np.delete(self.rows, index, axis=0)

    def clear(self) -> None:
        self._rows, self._added = as_rows([], 3), []

    def print(self) -> None:
        print(self._type.name, *self, sep="\n")

    # With these, a pickle names no class but this one.
    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_rows": self.rows.tobytes(), "_added": [], "_type": int(self._type)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._type = nixl_mem_t(state["_type"])
        self._rows = np.frombuffer(state["_rows"], np.uint64).reshape(-1, 3).copy()


class nixlXferDList(_Descriptors):
    """Memory to transfer."""


class nixlRegDList(_Descriptors):
    """Memory to register. Each descriptor also has a label, which only storage would use."""

    def __init__(self, type: nixl_mem_t, descs: Any = 0, init_size: int = 0) -> None:
        labelled = isinstance(descs, (list, tuple))
        if labelled and any(len(desc) != 4 for desc in descs):
            raise ValueError("each descriptor must have an address, a length, a device and a label")
        super().__init__(type, [desc[:3] for desc in descs] if labelled else descs, init_size)
        self._labels = [as_bytes(desc[3]) for desc in descs] if labelled else [b""] * self.descCount()

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return *super().__getitem__(index), self._labels[index]

    def __setitem__(self, index: int, desc: tuple[Any, ...]) -> None:
        super().__setitem__(index, desc)
        self._labels[index] = as_bytes(desc[3])

    def addDesc(self, desc: tuple[Any, ...]) -> None:
        self._labels.append(as_bytes(desc[3]))
        super().addDesc(desc)

    def remDesc(self, index: int) -> None:
        super().remDesc(index)
        del self._labels[index]

    def clear(self) -> None:
        super().clear()
        self._labels = []

    def trim(self) -> nixlXferDList:
        return nixlXferDList(self._type, self.rows)


def as_bytes(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else bytes(memoryview(text))


__all__ = [name for name in dir() if name.startswith(("nixl", "NIXL")) or name.endswith("_SEG")]
__getattr__ = lacking("nixl._bindings")
