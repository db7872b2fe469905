"""The exceptions, and which errno each stands for."""

from __future__ import annotations

import errno
import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._native import Result


class Error(OSError):
    """Any failure. errno is the C call's status, and strerror is the sentence that describes it."""

    __module__ = "xfer"
    entry: int | None = None
    """The index of the entry of a batch that was refused."""
    result: Result | None = None
    """The result of the request that failed. It is None if nothing was posted, or if a wait timed out."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args, {**self.__dict__, "result": None}


class Timeout(Error, TimeoutError):
    """A wait timed out, or a request passed its deadline."""


class PeerError(Error, ConnectionError):
    """The peer cannot be reached, has closed the connection, or is gone."""


class Cancelled(Error):
    """The request was cancelled, or its peer or its agent was closed."""


class AccessError(Error):
    """An access is outside its region or beyond its rights, the region is gone, or a key is wrong."""


class MessageSizeError(Error):
    """The message did not fit the buffer. result.sent_length is its length."""


class NotFound(Error):
    """No such region or agent appeared in time."""


class Busy(Error):
    """The object is still in use, or too many sends are pending. The call may be repeated."""


class Closed(Error):
    """The object has been closed, or was inherited through fork."""


class InvalidArgument(Error, ValueError):
    """An argument or a setting is wrong."""


class NotSupported(Error):
    """The hardware, the provider or the settings do not allow this."""


for _class in Error.__subclasses__():
    _class.__module__ = "xfer"

_CLASSES: dict[int, type[Error]] = {
    errno.EINPROGRESS: Timeout,
    errno.ETIMEDOUT: Timeout,
    errno.ECONNABORTED: PeerError,
    errno.ECONNREFUSED: PeerError,
    errno.ECONNRESET: PeerError,
    errno.EHOSTUNREACH: PeerError,
    errno.ENOTCONN: PeerError,
    errno.ESHUTDOWN: PeerError,
    errno.ECANCELED: Cancelled,
    errno.EACCES: AccessError,
    errno.ERANGE: AccessError,
    errno.ESTALE: AccessError,
    errno.EMSGSIZE: MessageSizeError,
    errno.ENOENT: NotFound,
    errno.EAGAIN: Busy,
    errno.EBUSY: Busy,
    errno.EBADF: Closed,
    errno.ECHILD: Closed,
    errno.E2BIG: InvalidArgument,
    errno.EINVAL: InvalidArgument,
    errno.ENODEV: NotSupported,
    errno.ENOTSUP: NotSupported,
}

# A rejected post has no result, and names its entry only in the sentence.
_ENTRY = re.compile(r"entry (\d+):")


def make_error(number: int, sentence: str, result: Result | None = None) -> Error:
    error = _CLASSES.get(number, Error)(number, sentence)
    error.result = result
    if named := _ENTRY.match(sentence):
        error.entry = int(named[1])
    elif result is not None and isinstance(error, AccessError) and f"entry {result._entry}" in sentence:
        error.entry = result._entry
    return error


def invalid(sentence: str) -> Error:
    return InvalidArgument(errno.EINVAL, sentence)


def choose(choices: dict[str, int], word: str, what: str) -> int:
    """The value of a word that a user typed."""
    try:
        return choices[str(word).strip().lower()]
    except KeyError:
        raise invalid(f"{what} must be one of {', '.join(choices)}, not {word!r}") from None
