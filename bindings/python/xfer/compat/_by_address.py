"""What Mooncake and yuanrong share: a peer is "host:port", and memory is named by its raw address."""

import contextlib
import threading
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

import xfer

from ._common import Inbox, Sweeper, connect_if_listening, join, open_agent
from ._ranges import Ranges, Span, Uncovered


class Overlap(ValueError):
    """Memory is registered already."""


class Engine:
    def __init__(self, host: str, port: int, access: Literal["r", "rw"], **settings: Any) -> None:
        sweeper = Sweeper(0)
        self.agent = open_agent(self, sweeper.on_event, **settings)
        self.inbox = Inbox(self.agent, sweeper)
        self.listener = self.agent.listen(join(host, port))
        self.spans: dict[int, Span[xfer.Region]] = {}  # by address, oldest first
        self._access = access
        self._lock = threading.RLock()
        self._ranges: Ranges[xfer.Region] = Ranges()
        self._peers: dict[str, xfer.RemoteRegion] = {}

    def adopt(self, region: xfer.Region) -> None:
        with self._lock:
            self.spans[region.address] = self._ranges.add(region)

    def register(self, addresses: Sequence[int], lengths: Sequence[int]) -> None:
        """Registers all of these, or none."""
        ranges = [(int(address), int(length)) for address, length in zip(addresses, lengths, strict=True)]
        with self._lock:
            end = 0
            for address, length in sorted(ranges):
                if address <= 0 or length <= 0:
                    raise ValueError(f"{length} bytes at {address:#x} cannot be registered")
                other = self._ranges.before(address + length - 1)
                if address < end or (other and address < other.address + other.length):
                    raise Overlap(f"some of the {length} bytes at {address:#x} are registered already")
                end = address + length
            buffers = [xfer.Raw(*each) for each in ranges]
            for region in self.agent.register_many(buffers, access=self._access, by_address=True):
                self.adopt(region)

    def unregister(self, address: int) -> None:
        if not (span := self.spans.get(address)):
            raise Uncovered(f"no registered region starts at {address:#x}")
        span.region.close()  # if it is still in use, it stays listed for another attempt
        with self._lock:
            if self.spans.get(address) is span:
                self._ranges.remove(self.spans.pop(address))

    def connect(self, where: str) -> xfer.RemoteRegion:
        peer = connect_if_listening(self.agent, where)
        with self._lock:
            self._peers = {name: known for name, known in self._peers.items() if known.peer.connected}
            memory = self._peers[where] = peer.memory
        return memory

    def memory_of(self, where: str) -> xfer.RemoteRegion:
        memory = self._peers.get(where)
        return memory if memory is not None and memory.peer.connected else self.connect(where)

    def post(
        self,
        writes: bool,
        where: str,
        local: Sequence[int],
        remote: Sequence[int],
        lengths: Sequence[int],
        **options: Any,
    ) -> xfer.Request:
        if not len(local) == len(remote) == len(lengths):
            raise ValueError(f"the lists have {len(local)}, {len(remote)} and {len(lengths)} entries")
        if memory := self._peers.get(where):
            with contextlib.suppress(xfer.PeerError, xfer.Closed):  # it may have been restarted
                return self._post(writes, memory, local, remote, lengths, options)
        return self._post(writes, self.connect(where), local, remote, lengths, options)

    def _post(
        self,
        writes: bool,
        memory: xfer.RemoteRegion,
        local: Sequence[int],
        remote: Sequence[int],
        lengths: Sequence[int],
        options: dict[str, Any],
    ) -> xfer.Request:
        span = self._ranges.before(local[0]) if len(local) == 1 else None
        if span and (offset := local[0] - span.address) + lengths[0] <= span.length:
            post = memory.put if writes else memory.get
            return post(span.region, remote[0], lengths[0], local_offset=offset, **options)

        addresses, sizes = (np.fromiter(column, np.uint64, len(column)) for column in (local, lengths))
        try:
            regions, indices, offsets = self._ranges.locate(addresses, sizes)
        except Uncovered:  # both libraries allow this; the regions last as long as the request
            buffers = [xfer.Raw(*each) for each in zip(addresses.tolist(), sizes.tolist())]
            regions = self.agent.register_many(buffers, access="local")
            indices, offsets = np.arange(len(regions)), np.zeros_like(addresses)
        direction = xfer.WRITE if writes else xfer.READ
        return memory.peer.batch(
            direction, regions, offsets, memory, remote, sizes, local_index=indices, **options
        )


def finish(request: xfer.Request) -> None:
    """Waits. Nothing holds raw memory, so the request has ended even if Ctrl-C ends the wait."""
    try:
        request.wait()
    except BaseException:
        request.cancel()
        request.exception()
        raise
