"""The interface of yr.datasystem's TransferEngine, in which requesters read an owner's memory by address."""

import enum
import functools
import re
from collections.abc import Callable, Sequence
from typing import ParamSpec

import xfer

from ._by_address import Engine, finish
from ._common import Imitation, lacking
from ._ranges import Uncovered

__getattr__ = lacking("yr.datasystem")

_READ_TIMEOUT = 10
_P = ParamSpec("_P")


class ErrorCode(enum.IntEnum):
    kOk = 0
    kInvalid = 2
    kNotFound = 3
    kRuntimeError = 5
    kNotReady = 8
    kNotAuthorized = 9
    kNotSupported = 36


class Result:
    def __init__(self, code: ErrorCode = ErrorCode.kOk, message: str = "") -> None:
        self._code, self._message = code, message

    def is_ok(self) -> bool:
        return self._code == ErrorCode.kOk

    def is_error(self) -> bool:
        return not self.is_ok()

    def get_code(self) -> ErrorCode:
        return self._code

    def get_msg(self) -> str:
        return self._message

    def to_string(self) -> str:
        return f"code={self._code:d}, msg={self._message}"

    def __repr__(self) -> str:
        return f"Result({self.to_string()})"


class _NotReady(Exception):
    pass


_CODES = (
    ((ValueError, OverflowError), ErrorCode.kInvalid),
    (Uncovered, ErrorCode.kNotFound),
    ((_NotReady, xfer.Busy), ErrorCode.kNotReady),
    (xfer.AccessError, ErrorCode.kNotAuthorized),
    (xfer.NotSupported, ErrorCode.kNotSupported),
    (xfer.Error, ErrorCode.kRuntimeError),
)


def _giving_a_result(call: Callable[_P, None]) -> Callable[_P, Result]:
    @functools.wraps(call)
    def with_result(*arguments: _P.args, **named: _P.kwargs) -> Result:
        try:
            call(*arguments, **named)
        except (ValueError, OverflowError, Uncovered, _NotReady, xfer.Error) as error:
            return Result(next(code for kind, code in _CODES if isinstance(error, kind)), str(error))
        return Result()

    return with_result


def _split(name: str) -> tuple[str, int]:
    host, _, port = name.strip().rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise ValueError(f"{name!r} is not host:port")
    return host, int(port)


def _check(*columns: Sequence[int]) -> None:
    if len({len(column) for column in columns}) > 1:
        raise ValueError("the lists differ in length")
    if any(not len(column) or min(column) <= 0 for column in columns):
        raise ValueError("there must be some addresses and lengths, and all must be positive")


class TransferEngine(Imitation):
    def __init__(self) -> None:
        self._opened: Engine | None = None

    def _engine(self) -> Engine:
        if (engine := self._opened) is None:
            raise _NotReady("the engine has not been initialized")
        return engine

    @property
    def xfer_agent(self) -> xfer.Agent:
        """The agent underneath, for its counters."""
        return self._engine().agent

    @_giving_a_result
    def initialize(self, local_hostname: str, protocol: str, device_name: str) -> None:
        """Listens at `local_hostname`. xfer chooses the path, and finds the device from each address."""
        if self._opened:
            raise ValueError("the engine has been initialized already")
        if not re.fullmatch(r"cpu|(cpu|cuda|npu):\d+", device_name.strip().lower()):
            raise ValueError(f"the device {device_name!r} is not like npu:0, cuda:0 or cpu")
        self._opened = Engine(*_split(local_hostname), "r")

    @_giving_a_result
    def finalize(self) -> None:
        engine, self._opened = self._opened, None
        if engine:
            engine.agent.close()

    def get_rpc_port(self) -> int:
        return self._opened.listener.port if self._opened else -1

    # The misspelt name is yuanrong's, and programs may pass it as a keyword.
    def register_memory(self, buffer_addr_regisrterch: int, length: int) -> Result:
        return self.batch_register_memory([buffer_addr_regisrterch], [length])

    def unregister_memory(self, buffer_addr_regisrterch: int) -> Result:
        return self.batch_unregister_memory([buffer_addr_regisrterch])

    def transfer_sync_read(
        self, target_hostname: str, buffer: int, peer_buffer_address: int, length: int
    ) -> Result:
        return self.batch_transfer_sync_read(target_hostname, [buffer], [peer_buffer_address], [length])

    @_giving_a_result
    def batch_register_memory(self, buffer_addrs: Sequence[int], lengths: Sequence[int]) -> None:
        _check(buffer_addrs, lengths)
        self._engine().register(buffer_addrs, lengths)

    @_giving_a_result
    def batch_unregister_memory(self, buffer_addrs: Sequence[int]) -> None:
        engine = self._engine()
        _check(buffer_addrs)
        for address in buffer_addrs:
            engine.unregister(address)

    @_giving_a_result
    def batch_transfer_sync_read(
        self,
        target_hostname: str,
        buffers: Sequence[int],
        peer_buffer_addresses: Sequence[int],
        lengths: Sequence[int],
    ) -> None:
        _check(buffers, peer_buffer_addresses, lengths)
        _split(target_hostname)
        deadline = _READ_TIMEOUT + sum(lengths) / 1e8
        finish(
            self._engine().post(
                False, target_hostname, buffers, peer_buffer_addresses, lengths, deadline=deadline
            )
        )
