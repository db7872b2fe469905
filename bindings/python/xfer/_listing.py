"""What this host has. These calls need no agent, and may take a second to load modules."""

from __future__ import annotations

from typing import NamedTuple, Unpack

from . import _native
from ._settings import Settings, to_config


class Device(NamedTuple):
    """A NIC, or its place in the ranking of a GPU or a NUMA node. See xfer_list_devices(3)."""

    name: str
    fabric: str
    provider: str
    pci: str
    sysfs_path: str
    speed_mbps: int
    guid: int
    rdma: bool
    gpu_direct: bool
    near: str | None
    distance: str | None
    tier: int


class Fact(NamedTuple):
    """A GPU, a node, an unused device, a module, a setting or a limit."""

    kind: str
    name: str
    value: str
    note: str


def devices(**settings: Unpack[Settings]) -> list[Device]:
    """List the usable devices, best first, and then their ranking for each GPU and NUMA node."""
    return [Device(*row) for row in _native.list_devices(to_config(None, settings))]


def facts(**settings: Unpack[Settings]) -> list[Fact]:
    """List the rest of what xfer_info(1) shows."""
    return [Fact(*row) for row in _native.list_facts(to_config(None, settings))]
