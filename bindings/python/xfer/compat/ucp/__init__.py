"""The interface of UCX-Py 0.45."""

import asyncio

from .._common import lacking
from .._ucx import endpoint, library
from . import exceptions, utils
from .exceptions import UCXCanceled, UCXCloseError, UCXError
from .utils import get_address

__all__ = [
    "Endpoint",
    "Listener",
    "UCXCanceled",
    "UCXCloseError",
    "UCXError",
    "exceptions",
    "get_address",
    "utils",
]
__getattr__ = lacking("ucp")
__version__ = "0.45.0+xfer"
__ucx_version__ = ".".join(map(str, library.UCX_VERSION))


class Endpoint(endpoint.Endpoint):
    def closed(self) -> bool:
        return self._line.ended is not None

    def cuda_support(self) -> bool:
        return True

    def ucx_info(self) -> str:
        return self._line.ended or str(self._line.peer.info())


class Listener(endpoint.Listener):
    def closed(self) -> bool:
        return self._ctx is None


_library = library.Library(Endpoint, Listener, exceptions, {"host": bytearray})
globals().update(_library.functions())
__all__.extend(_library.functions())


def fence() -> None:
    """Messages to one endpoint are in order already."""


async def flush() -> None:
    """A send that has ended needs nothing more from this process."""
    await asyncio.sleep(0)
