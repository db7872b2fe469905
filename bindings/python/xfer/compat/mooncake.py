"""The interface of mooncake.engine. Calls give 0 or a negative number, and log the cause of a failure."""

import ctypes
import enum
import errno
import functools
import itertools
import json
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ParamSpec

import numpy as np

import xfer

from ._by_address import Engine, Overlap, finish
from ._common import Imitation, join, lacking, log, seconds_in, unless_set
from ._ranges import Uncovered

__getattr__ = lacking("mooncake.engine")

SUPPORT_CUDA = SUPPORT_EFA = SUPPORT_HIP = SUPPORT_INTRA_NVLINK = SUPPORT_MNNVL = SUPPORT_MUSA = False

_DEFAULT_PORT = 12001
_FIRST_BUFFER = "mooncake: the first buffer's address"
_SHARED_FROM = 1 << 20  # memory that peers can map takes a file descriptor, so small buffers do without
_FAILURES = (xfer.Error, ValueError, OverflowError, Uncovered)
_P = ParamSpec("_P")


class TransferOpcode(enum.IntEnum):
    Read = 0
    Write = 1


Read, Write = TransferOpcode


@dataclass
class TransferNotify:
    name: str = ""
    msg: str = ""


def _failing_with(failure: int) -> Callable[[Callable[_P, int]], Callable[_P, int]]:
    """Turns errors into Mooncake's numbers. Calls that give an address or an id fail with 0."""

    def decorate(call: Callable[_P, int]) -> Callable[_P, int]:
        @functools.wraps(call)
        def numbered(*arguments: _P.args, **named: _P.kwargs) -> int:
            try:
                return call(*arguments, **named)
            except _FAILURES as error:
                log.warning("%s: %s", call.__name__, error)
                return failure and {Overlap: -7, Uncovered: -3}.get(type(error), failure)

        return numbered

    return decorate


def _split(name: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[(.*)\]|([^:]*))(?::(\d+))?", name.strip())
    if not match:  # a bare IPv6 address
        return name.strip(), _DEFAULT_PORT
    return match[1] or match[2], int(match[3] or _DEFAULT_PORT)


@functools.lru_cache(maxsize=4096)
def _address_of(name: str) -> str:
    return join(*_split(name))


class TransferEngine(Imitation):
    """Reads and writes the registered memory of other engines, which it knows as "host:port"."""

    TransferOpcode = TransferOpcode

    def __init__(self) -> None:
        self._opened: Engine | None = None
        self._first_buffer = np.zeros(1, np.uint64)
        self._batches: dict[int, xfer.Request] = {}
        self._batch_ids = itertools.count(1)
        self._timeout = max(5.0, seconds_in("MC_TRANSFER_TIMEOUT", 30))

    @property
    def _engine(self) -> Engine:
        if self._opened is None:
            raise ValueError("the engine has not been initialized")
        return self._opened

    @property
    def xfer_agent(self) -> xfer.Agent:
        """The agent underneath, for its counters."""
        return self._engine.agent

    @_failing_with(-1)
    def initialize(
        self, local_hostname: str, metadata_server: str, protocol: str, device_name: str | None
    ) -> int:
        """With P2PHANDSHAKE, listens on a free port. Otherwise listens on the port in `local_hostname`, so
        that peers find this engine by that name with no metadata server."""
        host, port = _split(local_hostname)
        if (
            metadata_server.strip().upper() == "P2PHANDSHAKE"
            and "MC_LEGACY_RPC_PORT_BINDING" not in os.environ
        ):
            port = 0
        if not re.fullmatch(r"localhost|127\.[\d.]+|::1", host.lower()):
            host = "::" if ":" in host else "*"
        devices = unless_set("XFER_DEVICES", device_name if protocol.strip().lower() != "tcp" else None)
        try:
            engine = Engine(host, port, "rw", devices=devices)
        except xfer.Error as error:
            if not devices or error.errno != errno.ENODEV:
                raise
            log.warning("initialize: %s; using any device", error)
            engine = Engine(host, port, "rw")
        engine.agent.register(self._first_buffer, _FIRST_BUFFER, access="r")
        self._opened = engine
        return 0

    def initialize_ext(
        self,
        local_hostname: str,
        metadata_server: str,
        protocol: str,
        device_name: str | None,
        metadata_type: str,
    ) -> int:
        return self.initialize(local_hostname, metadata_server, protocol, device_name)

    @_failing_with(-1)
    def get_rpc_port(self) -> int:
        return self._engine.listener.port

    @_failing_with(-1)
    def send_probe(self, peer_server_name: str) -> int:
        self._engine.connect(_address_of(peer_server_name))
        return 0

    @_failing_with(-1)
    def warmup_efa_segment(self, segment_name: str) -> int:
        self._engine.memory_of(_address_of(segment_name))
        return 0

    # Memory

    def _publish_first_buffer(self) -> None:
        self._first_buffer[0] = next(iter(self._engine.spans), 0)

    def register_memory(self, buffer_addr: int, capacity: int, location: str = "*") -> int:
        return self.batch_register_memory([buffer_addr], [capacity])

    def unregister_memory(self, buffer_addr: int) -> int:
        return self.batch_unregister_memory([buffer_addr])

    @_failing_with(-1)
    def batch_register_memory(
        self, buffer_addresses: Sequence[int], capacities: Sequence[int], location: str = "*"
    ) -> int:
        self._engine.register(buffer_addresses, capacities)
        self._publish_first_buffer()
        return 0

    @_failing_with(-1)
    def batch_unregister_memory(self, buffer_addresses: Sequence[int]) -> int:
        for address in buffer_addresses:
            self._engine.unregister(address)
            self._publish_first_buffer()
        return 0

    @_failing_with(0)
    def allocate_managed_buffer(self, length: int) -> int:
        agent = self._engine.agent
        if length >= _SHARED_FROM:
            region = agent.allocate(length, by_address=True)
        else:
            region = agent.register(bytearray(length or 1), by_address=True)
        self._engine.adopt(region)
        self._publish_first_buffer()
        return region.address

    def free_managed_buffer(self, buffer_addr: int, length: int) -> int:
        return self.unregister_memory(buffer_addr)

    @_failing_with(0)
    def get_first_buffer_address(self, segment_name: str) -> int:
        peer = self._engine.memory_of(_address_of(segment_name)).peer
        address = np.zeros(1, np.uint64)
        peer.region(_FIRST_BUFFER, self._timeout).get(address, deadline=self._timeout).wait()
        return int(address[0])

    @_failing_with(-1)
    def write_bytes_to_buffer(self, dest_address: int, src_ptr: bytes | str, length: int) -> int:
        data = src_ptr.encode() if isinstance(src_ptr, str) else bytes(src_ptr)
        if not 0 <= length <= len(data):
            raise ValueError(f"{length} bytes cannot be taken from {len(data)}")
        ctypes.memmove(dest_address, data, length)
        return 0

    def read_bytes_from_buffer(self, source_address: int, length: int) -> bytes:
        return ctypes.string_at(source_address, length)

    # Transfers

    def _post(
        self,
        target: str,
        local: Sequence[int],
        remote: Sequence[int],
        lengths: Sequence[int],
        opcode: int,
        **options: Any,
    ) -> xfer.Request:
        deadline = self._timeout + sum(lengths) / 1e9
        writes = opcode == Write
        return self._engine.post(
            writes, _address_of(target), local, remote, lengths, deadline=deadline, **options
        )

    @_failing_with(-1)
    def batch_transfer_sync(
        self,
        target_hostname: str,
        buffers: Sequence[int],
        peer_buffer_addresses: Sequence[int],
        lengths: Sequence[int],
        opcode: int,
        notify: TransferNotify | None = None,
        transport_hint: str = "",
    ) -> int:
        if len(buffers) or len(peer_buffer_addresses) or len(lengths):
            notice = json.dumps([notify.name, notify.msg]).encode() if notify else None
            finish(
                self._post(target_hostname, buffers, peer_buffer_addresses, lengths, opcode, notice=notice)
            )
        return 0

    @_failing_with(0)
    def batch_transfer_async(
        self,
        target_hostname: str,
        buffers: Sequence[int],
        peer_buffer_addresses: Sequence[int],
        lengths: Sequence[int],
        opcode: int,
        transport_hint: str = "",
    ) -> int:
        batch_id = next(self._batch_ids)
        self._batches[batch_id] = self._post(target_hostname, buffers, peer_buffer_addresses, lengths, opcode)
        return batch_id

    def transfer_sync(
        self,
        target_hostname: str,
        buffer: int,
        peer_buffer_address: int,
        length: int,
        opcode: int,
        notify: TransferNotify | None = None,
        transport_hint: str = "",
    ) -> int:
        return self.batch_transfer_sync(
            target_hostname, [buffer], [peer_buffer_address], [length], opcode, notify
        )

    def transfer_submit_write(
        self,
        target_hostname: str,
        buffer: int,
        peer_buffer_address: int,
        length: int,
        transport_hint: str = "",
    ) -> int:
        return self.batch_transfer_async(target_hostname, [buffer], [peer_buffer_address], [length], Write)

    @staticmethod
    def _one_way(call: Callable[..., int], opcode: int) -> Callable[..., int]:
        def one_way(*arguments: Any, **named: Any) -> int:
            return call(*arguments[:5], opcode=opcode, **named)  # a further argument is the transport's hint

        return one_way

    transfer_sync_read = _one_way(transfer_sync, Read)
    transfer_sync_write = _one_way(transfer_sync, Write)
    batch_transfer_sync_read = _one_way(batch_transfer_sync, Read)
    batch_transfer_sync_write = _one_way(batch_transfer_sync, Write)
    batch_transfer_async_read = _one_way(batch_transfer_async, Read)
    batch_transfer_async_write = _one_way(batch_transfer_async, Write)

    @_failing_with(-1)
    def _finish(self, batch_id: int) -> int:
        if (request := self._batches.pop(batch_id, None)) is None:
            raise ValueError(f"there is no batch {batch_id}")
        finish(request)
        return 0

    def get_batch_transfer_status(self, batch_ids: Sequence[int]) -> int:
        """Waits for all of them, even if one fails."""
        return min(map(self._finish, dict.fromkeys(batch_ids)), default=0)

    def transfer_check_status(self, batch_id: int) -> int:
        """Gives 1 once it has succeeded, 0 while it runs, and -1 if it has failed."""
        request = self._batches.get(batch_id)
        return 0 if request is not None and not request.done() else self._finish(batch_id) or 1

    def get_notifies(self) -> list[TransferNotify]:
        return [TransferNotify(*json.loads(message)) for _, message in self._engine.inbox.take()]
