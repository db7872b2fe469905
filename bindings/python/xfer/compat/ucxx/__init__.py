"""The interface of UCXX 0.52."""

import importlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import xfer

from .._common import lacking
from .._ucx import endpoint, library
from . import exceptions, types, utils
from .utils import get_address

__all__ = ["Endpoint", "Listener", "exceptions", "get_address", "types", "utils"]
__getattr__ = lacking("ucxx")
__version__ = "0.52.0+xfer"
__ucx_version__ = ".".join(map(str, library.UCX_VERSION))


class TagProbeResult(NamedTuple):
    matched: bool
    sender_tag: types.Tag | None = None
    length: int = 0
    handle: xfer.Result | None = None


class Endpoint(endpoint.Endpoint):
    @property
    def closed(self) -> bool:
        return self._line.ended is not None

    @property
    def alive(self) -> bool:
        return not self.closed

    async def send_multi(self, buffers: Sequence[Any], tag: Any = None, force_tag: bool = False) -> None:
        if not isinstance(buffers, list | tuple):
            raise ValueError("The `buffers` argument must be a `list` or `tuple`")  # noqa: TRY004 - as in UCXX
        await self._send_frames("send_multi", buffers, *self._route(self._line.sends_on, tag, force_tag))

    async def recv_multi(self, tag: Any = None, force_tag: bool = False) -> list[Any]:
        return await self._receive_frames("recv_multi", *self._route(self._line.receives_on, tag, force_tag))

    def tag_probe(self, tag: Any = None, force_tag: bool = False, remove: bool = False) -> TagProbeResult:
        channel, tag = self._route(self._line.receives_on, tag, force_tag)
        if found := self._source(channel).probe(tag, channel=channel, claim=remove):
            return TagProbeResult(True, types.Tag(found.tag), found.sent_length, found if remove else None)
        return TagProbeResult(False)

    async def recv_with_handle(self, buffer: Any, probe_result: TagProbeResult) -> None:
        if probe_result.handle is None:
            raise ValueError("the probe must have matched, with remove=True")
        await self._receive("recv_with_handle", buffer, self._line.board.agent, message=probe_result.handle)
        self._count_receive()


class Listener(endpoint.Listener):
    @property
    def closed(self) -> bool:
        return self._ctx is None

    @property
    def active_clients(self) -> int:
        return len(self._tasks)


_library = library.Library(
    Endpoint,
    Listener,
    exceptions,
    {
        "host": lambda size: np.empty(size, np.uint8),
        "cuda": lambda size: importlib.import_module("rmm").DeviceBuffer(size=size),
    },
)
globals().update(_library.functions())
__all__.extend(_library.functions())


def stop_notifier_thread() -> None:
    """There is no such thread."""
