"""An agent's settings, from keyword arguments to the fields of xfer_config."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
from collections.abc import Sequence
from typing import Any, TypedDict

from . import _native
from ._errors import invalid
from ._waiting import deadline_ms


class Settings(TypedDict, total=False):
    """Each overrides its XFER_* variable, which xfer-settings(7) describes. None leaves it alone."""

    providers: str | Sequence[str] | None
    devices: str | Sequence[str] | None
    require: str | Sequence[str] | None
    rma: str | None
    key: str | None
    log: str | None
    directory: str | None
    provider_options: str | None
    ports: str | None
    advertise: str | None
    topology: str | os.PathLike[str] | None
    peer_timeout: float | None
    rendezvous_threshold: int | None
    unexpected_limit: int | None
    workers: int | str | None
    manual: bool
    """No progress thread: the agent works only while you wait, await, or call progress."""
    nic_only: bool
    host_memory: bool


_FLAGS = {"manual": _native.MANUAL, "nic_only": _native.NIC_ONLY, "host_memory": _native.HOST_MEMORY}


@functools.cache
def _load_ucx_of_pip() -> None:
    """Once the system's UCX is in the process, the one that RAPIDS installs fails to load."""
    if importlib.util.find_spec("libucx"):
        importlib.import_module("libucx").load_library()


def to_config(name: str | None, settings: Settings) -> dict[str, object]:
    config: dict[str, Any] = {"name": name, "flags": 0}
    given: dict[str, Any] = dict(settings)
    for key, value in given.items():
        if key not in Settings.__annotations__:
            raise TypeError(
                f"there is no setting {key!r}; these exist: {', '.join(Settings.__annotations__)}"
            )
        if value is None:
            continue
        if key in _FLAGS:
            config["flags"] |= _FLAGS[key] if value else 0
        elif key == "peer_timeout":
            config[key] = deadline_ms(value)
        elif key == "workers":
            config[key] = str(value)
        elif key in ("rendezvous_threshold", "unexpected_limit"):
            if not isinstance(value, int) or not 0 <= value < 2**64:
                raise invalid(f"{key} must be a number of bytes, not {value!r}")
            config[key] = value
        elif isinstance(value, str | os.PathLike):
            config[key] = os.fspath(value)
        elif isinstance(value, list | tuple):
            config[key] = ",".join(value)
        else:
            raise TypeError(f"{key} must be a str, not {value!r}")
    _load_ucx_of_pip()
    return config
