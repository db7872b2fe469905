"""What an agent has registered, what it knows of other agents, and the exchange of the two.

NIXL calls this metadata. Here it is JSON with a name, an agent's address and the keys of its regions.
"""

import json
import threading
from collections import defaultdict

import xfer

from .._common import connect_if_listening, log, serve
from .._ranges import Ranges, Span
from ._bindings import (
    nixl_mem_t,
    nixlBackendError,
    nixlCancelledError,
    nixlInvalidParamError,
    nixlMismatchError,
    nixlNotAllowedError,
    nixlNotFoundError,
    nixlRemoteDisconnectError,
)

_FORMAT = "xfer.compat.nixl 1"
# The channel of the messages that listeners take, and their tags.
CHANNEL = 1
LOAD, FETCH, INVALIDATE = range(3)


def translate(error: xfer.Error, peer: xfer.Peer | None = None) -> Exception:
    if isinstance(error, xfer.PeerError) or (peer and peer.error):
        return nixlRemoteDisconnectError(f"NIXL_ERR_REMOTE_DISCONNECT: {peer and peer.context or error}")
    if isinstance(error, xfer.Cancelled):
        return nixlCancelledError(f"NIXL_ERR_CANCELED: {error}")
    if isinstance(error, xfer.InvalidArgument):
        return nixlInvalidParamError(f"NIXL_ERR_INVALID_PARAM: {error}")
    return nixlBackendError(f"NIXL_ERR_BACKEND: {error}")


def as_name(name: str | bytes) -> str:
    return name.decode() if isinstance(name, bytes) else name


class Remote:
    """An agent whose metadata has been loaded."""

    def __init__(self, name: str, address: bytes, peer: xfer.Peer) -> None:
        self.name, self.address, self.peer = name, address, peer
        self.regions: dict[nixl_mem_t, Ranges[xfer.RemoteRegion]] = defaultdict(Ranges)
        self.removed = False

    def add(self, memory: nixl_mem_t, key: bytes) -> None:
        region = self.peer.import_region(key)
        ranges = self.regions[memory]
        # The owner has either sent this again, or has registered the range anew.
        if earlier := ranges.exactly(region.address, region.length):
            ranges.remove(earlier)
        ranges.add(region)


class Metadata:
    def __init__(self, name: str, agent: xfer.Agent) -> None:
        self.name, self.agent = name, agent
        self.regions: dict[nixl_mem_t, Ranges[xfer.Region]] = defaultdict(Ranges)
        self.remotes: dict[str, Remote] = {}
        self._lock = threading.Lock()
        serve(agent, CHANNEL, self._take)

    def own_regions_changed(self) -> None:
        self.remotes.pop(self.name, None)

    def export(
        self, spans: list[tuple[nixl_mem_t, Span[xfer.Region]]] | None = None, with_address: bool = True
    ) -> bytes:
        if spans is None:
            spans = [(memory, each) for memory, ranges in list(self.regions.items()) for each in ranges.all()]
        keys = [(memory, span.region.key.hex()) for memory, span in spans]
        return json.dumps(
            [_FORMAT, self.name, self.agent.address.hex() if with_address else "", keys]
        ).encode()

    def load(self, metadata: bytes, own: bool = False) -> Remote:
        try:
            version, name, address, keys = json.loads(metadata)
            address, keys = bytes.fromhex(address), [(nixl_mem_t(m), bytes.fromhex(key)) for m, key in keys]
        except (ValueError, TypeError):
            version = None
        if version != _FORMAT or not isinstance(name, str):
            raise nixlMismatchError("this is not metadata from xfer.compat; both agents must run over it")
        if name == self.name and not own:
            raise nixlInvalidParamError(f"the metadata is of an agent with this one's name, {name!r}")

        with self._lock:
            remote = self.remotes.get(name)
            if remote is None and not address:
                raise nixlNotFoundError(f"the first metadata of {name!r} must have its connection info")
            if remote and address not in (b"", remote.address) and not remote.peer.error:
                raise nixlNotAllowedError(f"another agent called {name!r} has been added; remove it first")
            try:
                if remote is None or (address and remote.peer.error):
                    remote = Remote(name, address, self.agent.connect(address, wait=False))
                for memory, key in keys:
                    remote.add(memory, key)
            except xfer.Error as error:
                raise translate(error, remote.peer if remote else None) from error
            self.remotes[name] = remote
        return remote

    def find(self, name: str | bytes) -> Remote:
        name = as_name(name)
        if remote := self.remotes.get(name):
            return remote
        if name == self.name:
            return self.load(self.export(), own=True)
        raise nixlNotFoundError(f"NIXL_ERR_NOT_FOUND: no metadata of an agent called {name!r} has been added")

    def remove(self, name: str) -> None:
        """The connection stays. It carries both directions, and the other agent may go on reaching ours."""
        if name != self.name and (remote := self.remotes.pop(name, None)):
            remote.removed = True

    def tell(self, where: str, tag: int, data: bytes = b"") -> None:
        """Sends to another agent's listener. NIXL does so in the background, so a failure is only logged."""
        try:
            # A listener may be yet to start, but one that is to forget us has rather gone.
            peer = connect_if_listening(self.agent, where) if tag == INVALIDATE else self.agent.connect(where)
            peer.send(data, tag, channel=CHANNEL)
        except xfer.Error as error:
            log.error("the agent at %s cannot be reached: %s", where, error)

    def _take(self, message: xfer.Result) -> None:
        try:
            if message.tag == LOAD:
                self.load(message.data)
            elif message.tag == FETCH and message.peer:
                message.peer.send(self.export(), LOAD, channel=CHANNEL)
            elif message.tag == INVALIDATE:
                self.remove(message.data.decode())
        except Exception:  # noqa: BLE001 - no caller could take it
            log.exception("another agent's request about metadata failed")
