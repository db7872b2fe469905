"""Finding the memory of arrays that lack the buffer protocol, and making arrays of allocated memory."""

from __future__ import annotations

import errno
import math
import operator
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, SupportsIndex, TypeAlias

from . import _native
from ._errors import NotSupported, invalid

Buffer: TypeAlias = Any
"""A C-contiguous object with the buffer protocol, DLPack or __cuda_array_interface__, or a Raw."""
Column: TypeAlias = SupportsIndex | Iterable[SupportsIndex]
"""One integer for all rows, or a list or an array that has one for each."""

# DLPack's device types.
_ON_HOST = {1, 3, 11}  # plain, and pinned by CUDA or ROCm
_ON_GPU = {2, 10, 13}  # CUDA, ROCm, and managed by CUDA
_DLPACK_READ_ONLY, _DLPACK_COPIED = 1, 2


@dataclass(frozen=True, slots=True)
class Raw:
    """Host or GPU memory by its address. You must keep it valid, or give an owner that does."""

    address: int
    length: int
    owner: object = None
    read_only: bool = False


class Description(NamedTuple):
    address: int
    length: int
    read_only: bool
    on_host: bool  # False if it is not known
    owner: object


def _not_contiguous() -> Exception:
    return invalid("the array is not C-contiguous: pass a contiguous copy, or its rows as a list")


def _length(shape: Sequence[int], strides: Sequence[int] | None, width: int) -> int:
    """Strides are in bytes. That of a dimension with one element says nothing."""
    if strides is not None and 0 not in shape:
        expected = width
        for count, stride in zip(reversed(shape), reversed(strides), strict=True):
            if count != 1 and stride != expected:
                raise _not_contiguous()
            expected *= count
    return math.prod(shape) * width


def _describe_tensor(tensor: Any, torch: Any) -> Description:
    if tensor.device.type not in ("cpu", "cuda"):
        raise NotSupported(errno.ENOTSUP, f"a tensor on the device {tensor.device} cannot be moved")
    if tensor.layout != torch.strided or tensor.is_conj() or tensor.is_neg() or tensor.is_quantized:
        raise invalid("the tensor's bytes are not its values: it is sparse, quantized, or a conjugate view")
    if not tensor.is_contiguous():
        raise _not_contiguous()
    owner = tensor.detach()  # which keeps the storage even if the tensor is given another
    if (
        tensor.nbytes
        and owner.untyped_storage().nbytes() < tensor.storage_offset() * tensor.itemsize + tensor.nbytes
    ):
        raise invalid("the tensor has no storage of its own")
    if tensor.is_cpu and tensor.nbytes and "numpy" in sys.modules and owner.untyped_storage().resizable():
        # PyTorch refuses to resize a storage that NumPy has seen, and has no other way to ask for that.
        owner.as_strided((1,), (1,)).view(torch.uint8).numpy()
    return Description(tensor.data_ptr(), tensor.nbytes, False, tensor.is_cpu, owner)


def _describe_interface(array: Any, interface: dict[str, Any], on_host: bool) -> Description:
    kind = interface["typestr"]
    if (
        interface.get("mask") is not None
        or kind[1] == "O"
        or getattr(getattr(array, "dtype", 0), "hasobject", 0)
    ):
        raise invalid("the array is masked or holds Python objects, and cannot be moved as bytes")
    width = getattr(array, "itemsize", None) or int(kind[2:].partition("[")[0])
    address, read_only = interface["data"]
    length = _length(interface["shape"], interface.get("strides"), width)
    return Description(address, length, read_only, on_host, array)


def _describe_dlpack(array: Any) -> Description:
    try:
        capsule = array.__dlpack__(max_version=(1, 0))
    except TypeError:  # a producer from before version 1
        capsule = array.__dlpack__()
    address, device, _, bits, shape, strides, flags = _native.read_dlpack(capsule)
    if device not in _ON_HOST | _ON_GPU or bits % 8:
        raise NotSupported(errno.ENOTSUP, f"DLPack's device type {device} with {bits} bits cannot be moved")
    width = bits // 8
    length = _length(shape, strides and [stride * width for stride in strides], width)
    # JAX's arrays are immutable, and its capsules do not say so. Writing to a copy would be lost.

    read_only = _is_jax(array) or bool(flags & (_DLPACK_READ_ONLY | _DLPACK_COPIED))
    return Description(address, length, read_only, device in _ON_HOST, capsule)


def _is_jax(array: object) -> bool:
    return "jax" in sys.modules and isinstance(array, sys.modules["jax"].Array)


def describe(buffer: Any) -> Description:
    """For an object that has no buffer protocol, or whose type that protocol cannot express."""
    if isinstance(buffer, Raw):
        address, length = operator.index(buffer.address), operator.index(buffer.length)
        if not (address >= 0 and 0 <= length < 2**64 - address):
            raise invalid(f"{length} bytes at {address:#x} cannot be memory")
        return Description(address, length, buffer.read_only, False, buffer)
    torch = sys.modules.get("torch")
    if torch and isinstance(buffer, torch.Tensor):
        return _describe_tensor(buffer, torch)
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(buffer, numpy.ndarray):
        return _describe_interface(buffer, buffer.__array_interface__, True)
    if hasattr(buffer, "__dlpack__"):
        return _describe_dlpack(buffer)
    if hasattr(buffer, "__cuda_array_interface__"):
        return _describe_interface(buffer, buffer.__cuda_array_interface__, False)
    if isinstance(buffer, str):
        raise TypeError("a str is not a buffer: encode it first")
    try:
        memoryview(buffer)  # for its reason, as when it was released
    except TypeError:
        pass
    raise TypeError(f"{type(buffer).__name__} is not a buffer: pass bytes, an array, a tensor or an xfer.Raw")


def to_column(column: Any) -> object:
    """Turns a tensor, a range or the like into what C reads: an integer, a list or a buffer."""
    if hasattr(column, "cpu") and "numpy" in sys.modules:
        return column.cpu().numpy()
    if hasattr(column, "tolist"):
        return column.tolist()
    return list(column) if isinstance(column, Iterable) else column


def event_handle(event: Any) -> int:
    """That of PyTorch's event or of CuPy's, or the integer itself."""
    return operator.index(getattr(event, "cuda_event", getattr(event, "ptr", event)))


class GpuArray:
    """GPU memory from Agent.allocate. torch.as_tensor and cupy.asarray take it with no copy."""

    def __init__(self, memory: _native.Memory, shape: tuple[int, ...], typestr: str) -> None:
        self._memory = memory
        self.__cuda_array_interface__ = {
            "version": 3,
            "data": (memory.address, False),
            "shape": shape,
            "typestr": typestr,
            "strides": None,
        }


@dataclass(frozen=True)
class Layout:
    """The shape and the type of an array that is yet to be made."""

    shape: tuple[int, ...]
    dtype: Any  # NumPy's, PyTorch's, or None for bytes, which need neither

    @classmethod
    def of(cls, shape: SupportsIndex | Iterable[SupportsIndex], dtype: Any) -> Layout:
        counts = tuple(map(operator.index, shape if isinstance(shape, Iterable) else (shape,)))
        if any(count < 0 for count in counts):
            raise invalid(f"the shape {counts} has a negative dimension")
        if dtype is not None and type(dtype).__module__ != "torch":
            import numpy

            dtype = numpy.dtype(dtype)
            if dtype.hasobject:
                raise invalid("an array of Python objects cannot be shared")
        return cls(counts, dtype)

    @property
    def length(self) -> int:
        return math.prod(self.shape) * (1 if self.dtype is None else int(self.dtype.itemsize))

    def view(self, memory: _native.Memory, on_host: bool) -> Any:
        if type(self.dtype).__module__ == "torch":
            import torch

            if not self.length:
                return torch.empty(self.shape, dtype=self.dtype, device="cpu" if on_host else "cuda")
            if on_host:
                return torch.frombuffer(memory, dtype=self.dtype).view(self.shape)
            return torch.as_tensor(GpuArray(memory, (self.length,), "|u1")).view(self.dtype).view(self.shape)
        if not on_host:
            return GpuArray(memory, self.shape, "|u1" if self.dtype is None else self.dtype.str)
        import numpy

        return numpy.frombuffer(memoryview(memory), "u1" if self.dtype is None else self.dtype).reshape(
            self.shape
        )
