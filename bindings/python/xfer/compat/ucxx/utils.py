"""The helpers of ucxx.utils."""

from .._common import lacking
from .._ucx.utils import get_address, get_event_loop, hash64bits

__all__ = ["get_address", "get_event_loop", "hash64bits"]
__getattr__ = lacking("ucxx.utils")
