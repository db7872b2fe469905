"""Helpers, some of which programs take from ucp.utils."""

import asyncio
import fcntl
import hashlib
import math
import os
import socket
from typing import Any

import xfer

_SIOCGIFADDR = 0x8915


def hash64bits(*values: Any) -> int:
    return int.from_bytes(hashlib.blake2b(repr(values).encode(), digest_size=8).digest())


def get_event_loop() -> asyncio.AbstractEventLoop:
    return asyncio._get_running_loop() or asyncio.new_event_loop()


def get_address(ifname: str | None = None, use_ipv6: bool = False) -> str:
    """The IP address of this interface, or of UCXPY_IFNAME, or else the one that others most likely reach."""
    if use_ipv6:
        raise NotImplementedError("xfer.compat's listeners for UCX-Py and UCXX take IPv4 only")
    ifname = (ifname or os.environ.get("UCXPY_IFNAME", "")).strip()
    if not ifname:
        with xfer.Agent(manual=True, host_memory=True) as agent:
            return agent.host
    with socket.socket() as any_socket:
        try:
            answer = fcntl.ioctl(any_socket, _SIOCGIFADDR, ifname.encode().ljust(40, b"\0"))
        except OSError as error:
            raise OSError(error.errno, f"the interface {ifname!r} has no address: {error.strerror}") from None
    return socket.inet_ntoa(answer[20:24])


def is_cuda(buffer: Any) -> bool:
    return hasattr(buffer, "__cuda_array_interface__")


def size_of(buffer: Any) -> int:
    if interface := getattr(buffer, "__cuda_array_interface__", None):
        return math.prod(interface["shape"]) * int(interface["typestr"][2:])
    return int(buffer.nbytes if hasattr(buffer, "nbytes") else memoryview(buffer).nbytes)
