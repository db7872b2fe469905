"""Raw host memory, which NIXL's examples use."""

import ctypes
import mmap

_allocations: dict[int, mmap.mmap] = {}


def malloc_passthru(size: int) -> int:
    memory = mmap.mmap(-1, size or 1, mmap.MAP_PRIVATE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    _allocations[address] = memory
    return address


def free_passthru(address: int) -> None:
    _allocations.pop(address).close()


def ba_buf(address: int, size: int) -> None:
    ctypes.memset(address, 0xBA, size)


def verify_transfer(first: int, second: int, size: int) -> None:
    if ctypes.string_at(first, size) != ctypes.string_at(second, size):
        raise AssertionError(f"the {size} bytes at {first:#x} and at {second:#x} differ")
