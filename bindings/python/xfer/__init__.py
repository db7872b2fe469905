"""Move bytes between processes, GPUs and hosts: tagged messages, and reads and writes of a peer's memory.

Open an Agent, connect it to its peers, and post requests. Wait for a Request, or await it. Times are in
seconds, and None means no limit. See xfer-python(7).
"""

from . import _buffers, _completions, _errors, _native
from ._agent import Agent, AgentInfo, Counter, Event, Listener
from ._buffers import Buffer, Column, GpuArray, Raw
from ._errors import (
    AccessError,
    Busy,
    Cancelled,
    Closed,
    Error,
    InvalidArgument,
    MessageSizeError,
    NotFound,
    NotSupported,
    PeerError,
    Timeout,
)
from ._listing import Device, Fact, devices, facts
from ._native import READ, WRITE, Request, Result
from ._peer import Peer, PeerInfo
from ._regions import Region, RemoteRegion, Table
from ._settings import Settings
from ._team import Team, Window
from ._waiting import wait_all, wait_any

__version__ = _native.VERSION
__all__ = [
    "READ",
    "WRITE",
    "AccessError",
    "Agent",
    "AgentInfo",
    "Buffer",
    "Busy",
    "Cancelled",
    "Closed",
    "Column",
    "Counter",
    "Device",
    "Error",
    "Event",
    "Fact",
    "GpuArray",
    "InvalidArgument",
    "Listener",
    "MessageSizeError",
    "NotFound",
    "NotSupported",
    "Peer",
    "PeerError",
    "PeerInfo",
    "Raw",
    "Region",
    "RemoteRegion",
    "Request",
    "Result",
    "Settings",
    "Table",
    "Team",
    "Timeout",
    "Window",
    "devices",
    "facts",
    "wait_all",
    "wait_any",
]

_native.bind(
    Peer,
    Region,
    RemoteRegion,
    _errors.make_error,
    _buffers.describe,
    _buffers.to_column,
    _buffers.event_handle,
    _completions.awaiter,
    _completions.call_when_done,
)
