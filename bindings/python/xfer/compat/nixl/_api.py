"""NIXL's agent. The calls keep NIXL's names and conventions, which its own documentation describes."""

import enum
import io
import os
import pickle
import sys
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

import xfer

from .._common import Imitation, Inbox, Sweeper, join, lacking, log, open_agent
from .._ranges import Span
from . import _bindings
from ._bindings import (
    DEFAULT_COMM_PORT,
    DRAM_SEG,
    VRAM_SEG,
    as_bytes,
    as_rows,
    nixlBackendError,
    nixlInvalidParamError,
    nixlNoTelemetryError,
    nixlNotFoundError,
    nixlNotSupportedError,
    nixlRegDList,
    nixlXferDList,
    nixlXferTelemetry,
)
from ._metadata import CHANNEL, FETCH, INVALIDATE, LOAD, Metadata, as_name, translate
from ._transfers import Blocks, check_lengths, locate, nixl_prepped_dlist_handle, nixl_xfer_handle

__all__ = [
    "DEFAULT_COMM_PORT",
    "nixl_agent",
    "nixl_agent_config",
    "nixl_backend_handle",
    "nixl_prepped_dlist_handle",
    "nixl_thread_sync_t",
    "nixl_xfer_handle",
]
__getattr__ = lacking("nixl._api")

nixlBind = _bindings
nixl_backend_handle = int

# NIXL's back ends for networks. Whichever a program asks for, xfer chooses the path.
_PLUGINS = ("UCX", "LIBFABRIC", "Mooncake", "UCCL", "XFER")
_MEMORIES = {
    "DRAM": DRAM_SEG,
    "VRAM": VRAM_SEG,
    "cpu": DRAM_SEG,
    "cuda": VRAM_SEG,
    "BLOCK": _bindings.BLK_SEG,
    "OBJ": _bindings.OBJ_SEG,
    "FILE": _bindings.FILE_SEG,
}
_DIRECTIONS = {"READ": xfer.READ, "WRITE": xfer.WRITE}
_List = TypeVar("_List", nixlRegDList, nixlXferDList)
Name = str | bytes


class nixl_thread_sync_t(enum.Enum):
    """Every call is thread-safe, whichever is chosen."""

    NIXL_THREAD_SYNC_NONE = 0
    NIXL_THREAD_SYNC_STRICT = 1
    NIXL_THREAD_SYNC_RW = 2
    NIXL_THREAD_SYNC_DEFAULT = NIXL_THREAD_SYNC_NONE


class nixl_agent_config:
    def __init__(
        self,
        enable_prog_thread: bool = True,
        enable_listen_thread: bool = False,
        listen_port: int = DEFAULT_COMM_PORT,
        capture_telemetry: bool = False,
        num_threads: int = 0,
        backends: Sequence[str] = ("UCX",),
        sync_mode: nixl_thread_sync_t | None = None,
    ) -> None:
        if not isinstance(sync_mode, nixl_thread_sync_t | None):
            raise TypeError(f"sync_mode must be a nixl_thread_sync_t, not {sync_mode!r}")
        self.enable_pthread, self.enable_listen, self.port = (
            enable_prog_thread,
            enable_listen_thread,
            listen_port,
        )
        self.capture_telemetry, self.num_threads = capture_telemetry, num_threads
        self.backends, self.sync_mode = list(backends), sync_mode


def _describe(kind: type[_List], descs: Any, mem_type: str | None) -> _List | None:
    """Takes tensors, an array or tuples. As in NIXL, bad input gives None."""
    if isinstance(descs, kind):
        return descs
    tensor = getattr(sys.modules.get("torch"), "Tensor", ())
    if isinstance(descs, tensor):
        descs = [descs]
    try:
        if not isinstance(descs, list | tuple | np.ndarray):
            raise TypeError(f"a {type(descs).__name__} is not tensors, tuples or an array")
        if len(descs) and isinstance(descs[0], tensor):
            if not all(each.is_contiguous() and each.device == descs[0].device for each in descs):
                raise ValueError("tensors must be contiguous, and on one device")
            device = descs[0].get_device()
            rows = [(each.data_ptr(), each.numel() * each.element_size(), max(device, 0)) for each in descs]
            return kind(DRAM_SEG if device < 0 else VRAM_SEG, as_rows(rows, 3))
        if mem_type is None:
            raise ValueError("only tensors can do without a mem_type")
        return kind(_MEMORIES[mem_type], descs)
    except (ValueError, TypeError, OverflowError) as error:
        log.error("cannot make a %s: %s", kind.__name__, error)
        return None


def _required(descs: _List | None) -> _List:
    if descs is None:
        raise TypeError("the descriptors are not valid; the log says why")
    return descs


class _ListUnpickler(pickle.Unpickler):
    """The bytes come from the network, so they may not name just any class."""

    def find_class(self, module: str, name: str) -> Any:
        if module != _bindings.__name__ or name not in ("nixlRegDList", "nixlXferDList"):
            raise pickle.UnpicklingError(f"{module}.{name} is not a list of descriptors from xfer.compat")
        return getattr(_bindings, name)


class nixl_agent(Imitation):
    """`xfer_agent` is the agent underneath, for its counters."""

    def __init__(
        self, agent_name: str, nixl_conf: nixl_agent_config | None = None, instantiate_all: bool = False
    ) -> None:
        if not agent_name:
            raise ValueError("an agent needs a name")
        config = nixl_conf or nixl_agent_config(backends=_PLUGINS if instantiate_all else ["UCX"])
        self.name = agent_name
        self.nixl_mems = dict(_MEMORIES)
        self.plugin_list = list(_PLUGINS)
        self.backends: dict[str, int] = {}
        self.backend_options: dict[str, dict[str, str]] = {}
        self.notifs: dict[str, list[bytes]] = {}
        wanted = os.environ.get("NIXL_TELEMETRY_ENABLE", "").strip().lower()
        self._telemetry = (
            wanted in ("y", "yes", "on", "true", "enable", "1") if wanted else config.capture_telemetry
        )

        sweeper = Sweeper(0, CHANNEL)
        try:
            self.xfer_agent = open_agent(self, sweeper.on_event, as_name(agent_name))
            self._inbox = Inbox(self.xfer_agent, sweeper)
            self._metadata = Metadata(self.xfer_agent.name, self.xfer_agent)
            if config.enable_listen:
                self._listener = self.xfer_agent.listen(f"*:{config.port}")
        except xfer.Error as error:
            raise RuntimeError(str(error)) from error
        for backend in config.backends:
            if backend in _PLUGINS:
                self.create_backend(backend)
            else:
                log.warning(
                    "xfer.compat has no back end %s, since it moves only host and GPU memory", backend
                )

    # Back ends

    def get_plugin_list(self) -> list[str]:
        return self.plugin_list

    def get_plugin_mem_types(self, backend: str) -> list[str]:
        return [DRAM_SEG.name, VRAM_SEG.name] if backend in _PLUGINS else []

    def get_plugin_params(self, backend: str) -> dict[str, str]:
        return {}

    def get_backend_mem_types(self, backend: str) -> list[str]:
        return self.get_plugin_mem_types(backend) if backend in self.backends else []

    def get_backend_params(self, backend: str) -> dict[str, str]:
        return self.backend_options.get(backend, {})

    def create_backend(self, backend: str, initParams: dict[str, str] | None = None) -> None:
        if backend not in _PLUGINS:
            raise nixlNotFoundError(f"xfer.compat has no back end {backend}, only {', '.join(_PLUGINS)}")
        if backend in self.backends:
            raise nixlInvalidParamError(f"the back end {backend} exists already")
        self.backends[backend] = len(self.backends) + 1
        self.backend_options[backend] = dict(initParams or {})

    def query_xfer_backend(self, handle: nixl_xfer_handle) -> str:
        return handle.backend

    def _backend(self, wanted: Sequence[str]) -> str:
        return next(iter(wanted or self.backends), "XFER")

    # Descriptors and memory

    def get_reg_descs(self, descs: Any, mem_type: str | None = None) -> nixlRegDList | None:
        return _describe(nixlRegDList, descs, mem_type)

    def get_xfer_descs(self, descs: Any, mem_type: str | None = None) -> nixlXferDList | None:
        return _describe(nixlXferDList, descs, mem_type)

    def get_serialized_descs(self, descs: Any) -> bytes:
        return pickle.dumps(descs)

    def deserialize_descs(self, serialized_descs: bytes) -> Any:
        return _ListUnpickler(io.BytesIO(serialized_descs)).load()

    def register_memory(
        self, reg_list: Any, mem_type: str | None = None, backends: Sequence[str] = ()
    ) -> nixlRegDList:
        descs = _required(self.get_reg_descs(reg_list, mem_type))
        memory = descs.getType()
        if memory not in (DRAM_SEG, VRAM_SEG):
            raise nixlNotSupportedError(
                f"xfer.compat has no {memory.name}, since it moves only host and GPU memory"
            )
        try:
            regions = self.xfer_agent.register_many(
                [xfer.Raw(a, length) for a, length, _ in descs.rows.tolist()]
            )
        except xfer.Error as error:
            raise translate(error) from error
        # The CPU would crash on GPU memory that xfer took for the host's.
        if memory == VRAM_SEG and any(region.memory == "host" for region in regions):
            raise nixlBackendError("no GPU driver that xfer loaded knows this VRAM; see xfer_info")
        for region in regions:
            self._metadata.regions[memory].add(region)
        self._metadata.own_regions_changed()
        return descs

    def _registered(self, descs: nixlRegDList) -> list[Span[xfer.Region]]:
        spans = []
        for address, length, _ in descs.rows.tolist():
            if not (span := self._metadata.regions[descs.getType()].exactly(address, length)):
                raise nixlNotFoundError(
                    f"NIXL_ERR_NOT_FOUND: {length} bytes at {address:#x} are not registered"
                )
            spans.append(span)
        return spans

    def deregister_memory(self, dereg_list: nixlRegDList, backends: Sequence[str] = ()) -> None:
        ranges = self._metadata.regions[dereg_list.getType()]
        self._metadata.own_regions_changed()
        for address, length, _ in self._registered(dereg_list):
            if span := ranges.exactly(address, length):  # a range may be listed, and registered, twice
                try:
                    span.region.close()
                except xfer.Error as error:
                    raise translate(error) from error
                ranges.remove(span)

    # Other agents

    def get_agent_metadata(self) -> bytes:
        return self._metadata.export()

    def get_partial_agent_metadata(
        self, descs: nixlRegDList, inc_conn_info: bool = False, backends: Sequence[str] = ()
    ) -> bytes:
        spans = [(descs.getType(), span) for span in self._registered(descs)]
        return self._metadata.export(spans, inc_conn_info or not spans)

    def add_remote_agent(self, metadata: bytes) -> bytes:
        return self._metadata.load(metadata).name.encode()

    def remove_remote_agent(self, agent: Name) -> None:
        self._metadata.remove(as_name(agent))

    def check_remote_metadata(self, agent: Name, descs: nixlXferDList | None = None) -> bool:
        try:
            remote = self._metadata.find(agent)
            if descs is not None and not descs.isEmpty():
                locate(remote.regions[descs.getType()], descs.rows[:, 0], descs.rows[:, 1])
        except nixlNotFoundError:
            return False
        return True

    def make_connection(self, remote_agent: Name, backends: Sequence[str] = ()) -> None:
        remote = self._metadata.find(remote_agent)
        try:
            self.xfer_agent.connect(remote.address)
        except xfer.Error as error:
            raise translate(error, remote.peer) from error

    def _tell(self, ip_addr: str, port: int, tag: int, data: bytes = b"") -> None:
        if not ip_addr.strip():
            raise nixlNotSupportedError(
                "xfer.compat keeps no metadata in etcd; give the other agent's IP address"
            )
        self._metadata.tell(join(ip_addr, port), tag, data)

    def send_local_metadata(self, ip_addr: str = "", port: int = DEFAULT_COMM_PORT) -> None:
        self._tell(ip_addr, port, LOAD, self.get_agent_metadata())

    def send_partial_agent_metadata(
        self,
        descs: nixlRegDList,
        inc_conn_info: bool = False,
        backends: Sequence[str] = (),
        ip_addr: str = "",
        port: int = DEFAULT_COMM_PORT,
        label: str = "",
    ) -> None:
        self._tell(ip_addr, port, LOAD, self.get_partial_agent_metadata(descs, inc_conn_info))

    def fetch_remote_metadata(
        self, remote_agent: Name, ip_addr: str = "", port: int = DEFAULT_COMM_PORT, label: str = ""
    ) -> None:
        self._tell(ip_addr, port, FETCH)

    def invalidate_local_metadata(self, ip_addr: str = "", port: int = DEFAULT_COMM_PORT) -> None:
        self._tell(ip_addr, port, INVALIDATE, self._metadata.name.encode())

    # Transfers

    def prep_xfer_dlist(
        self, agent_name: Name, xfer_list: Any, mem_type: str | None = None, backends: Sequence[str] = ()
    ) -> nixl_prepped_dlist_handle:
        if isinstance(xfer_list, np.ndarray) and xfer_list.shape[1:] == (5,):
            if mem_type is None:
                raise ValueError("strided descriptors need a mem_type")
            memory, rows = _MEMORIES[mem_type], as_rows(xfer_list, 5)
        else:
            descs = _required(self.get_xfer_descs(xfer_list, mem_type))
            memory, rows = descs.getType(), descs.rows
        remote = None if as_name(agent_name) in ("", "NIXL_INIT_AGENT") else self._metadata.find(agent_name)
        try:
            return nixl_prepped_dlist_handle(Blocks((remote or self._metadata).regions[memory], rows, remote))
        except xfer.Error as error:
            raise translate(error, remote.peer if remote else None) from error

    def make_prepped_xfer(
        self,
        operation: str,
        local_xfer_side: nixl_prepped_dlist_handle,
        local_indices: Any,
        remote_xfer_side: nixl_prepped_dlist_handle,
        remote_indices: Any,
        notif_msg: Name = b"",
        backends: Sequence[str] = (),
        skip_desc_merge: bool = False,
    ) -> nixl_xfer_handle:
        writes = _DIRECTIONS[operation] == xfer.WRITE
        mine, theirs = local_xfer_side.blocks(), remote_xfer_side.blocks()
        if mine.remote or not theirs.remote:
            raise nixlInvalidParamError("the first list must be local, and the second a remote agent's")
        if theirs.remote.removed:
            raise nixlNotFoundError(f"NIXL_ERR_NOT_FOUND: the agent {theirs.remote.name!r} has been removed")
        local, local_lengths = mine.select(local_indices)
        remote, remote_lengths = theirs.select(remote_indices)
        if len(local) != len(remote):
            raise nixlInvalidParamError(
                f"there are {len(local)} local indices, but {len(remote)} remote ones"
            )
        check_lengths(local_lengths, remote_lengths)
        post = theirs.table.put if writes else theirs.table.get

        def start(notice: bytes | None) -> xfer.Request:
            return post(mine.table, remote, local, notice=notice)

        return nixl_xfer_handle(
            theirs.remote, start, len(local), as_bytes(notif_msg), self._backend(backends)
        )

    def initialize_xfer(
        self,
        operation: str,
        local_descs: nixlXferDList,
        remote_descs: nixlXferDList,
        remote_agent: Name,
        notif_msg: Name = b"",
        backends: Sequence[str] = (),
    ) -> nixl_xfer_handle:
        direction = _DIRECTIONS[operation]
        local, remote = local_descs.rows, remote_descs.rows
        if len(local) != len(remote):
            raise nixlInvalidParamError(
                f"there are {len(local)} local descriptors, but {len(remote)} remote ones"
            )
        lengths = local[:, 1].copy()
        check_lengths(lengths, remote[:, 1])
        other = self._metadata.find(remote_agent)
        mine = locate(self._metadata.regions[local_descs.getType()], local[:, 0], lengths)
        theirs = locate(other.regions[remote_descs.getType()], remote[:, 0], lengths)

        def start(notice: bytes | None) -> xfer.Request:
            return other.peer.batch(
                direction,
                mine.regions,
                mine.offsets,
                theirs.regions,
                theirs.offsets,
                lengths,
                local_index=mine.indices,
                remote_index=theirs.indices,
                notice=notice,
            )

        return nixl_xfer_handle(other, start, len(local), as_bytes(notif_msg), self._backend(backends))

    def transfer(self, handle: nixl_xfer_handle, notif_msg: Name = b"") -> str:
        return handle.post(as_bytes(notif_msg))

    def check_xfer_state(self, handle: nixl_xfer_handle) -> str:
        return handle.state()

    def get_xfer_telemetry(self, handle: nixl_xfer_handle) -> nixlXferTelemetry:
        if not self._telemetry:
            raise nixlNoTelemetryError(
                "NIXL_ERR_NO_TELEMETRY: set capture_telemetry or NIXL_TELEMETRY_ENABLE"
            )
        return handle.telemetry()

    def release_xfer_handle(self, handle: nixl_xfer_handle) -> None:
        handle.release()

    def release_dlist_handle(self, handle: nixl_prepped_dlist_handle) -> None:
        handle.release()

    # Notifications

    def _add_notifications(self, notifications: dict[str, list[bytes]]) -> dict[str, list[bytes]]:
        for sender, message in self._inbox.take():
            notifications.setdefault(sender, []).append(message)
        return notifications

    def send_notif(self, remote_agent_name: Name, notif_msg: Name, backend: str | None = None) -> None:
        peer = self._metadata.find(remote_agent_name).peer
        try:
            peer.send(as_bytes(notif_msg))
        except xfer.Error as error:
            raise translate(error, peer) from error

    def get_new_notifs(self, backends: Sequence[str] = ()) -> dict[str, list[bytes]]:
        return self._add_notifications({})

    def update_notifs(self, backends: Sequence[str] = ()) -> dict[str, list[bytes]]:
        return self._add_notifications(self.notifs)

    def check_remote_xfer_done(
        self,
        remote_agent_name: Name,
        lookup_tag: Name,
        backends: Sequence[str] = (),
        tag_is_prefix: bool = True,
    ) -> bool:
        tag = as_bytes(lookup_tag)
        messages = self.update_notifs().get(as_name(remote_agent_name), [])
        for position, message in enumerate(messages):
            if message.startswith(tag) if tag_is_prefix else tag in message:
                del messages[position]
                return True
        return False
