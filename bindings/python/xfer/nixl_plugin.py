"""Puts xfer's back end among the plugins of the NIXL that this Python has. See xfer-nixl(7)."""

import argparse
import ctypes
import importlib.util
import sys
from pathlib import Path
from typing import Any

from xfer import Counter

PLUGIN = Path(__file__).with_name("libplugin_XFER.so")
_NIXL_PACKAGES = ("nixl_cu12", "nixl_cu13", "nixl_rocm")


def plugin_folders() -> list[Path]:
    """The folders in which the installed wheels of NIXL keep their plugins."""
    found = (importlib.util.find_spec(name) for name in _NIXL_PACKAGES)
    folders = (Path(s.origin).parents[1] / f".{s.name}.mesonpy.libs/plugins" for s in found if s and s.origin)
    return [folder for folder in folders if folder.is_dir()]


class _Counter(ctypes.Structure):
    _fields_ = [
        ("size", ctypes.c_size_t),
        ("name", ctypes.c_char_p),
        ("value", ctypes.c_uint64),
        ("peer_id", ctypes.c_uint64),
        ("peer", ctypes.c_char_p),
        ("link", ctypes.c_uint64),
        *((label, ctypes.c_char_p) for label in ("device", "operation", "role", "method", "cause")),
        ("below_ns", ctypes.c_uint64),
    ]


def counters(agent_name: str) -> list[Counter]:
    """xfer's counters for the NIXL agent of this name in this process, as from Agent.counters."""
    found = []

    def visit(_: int, counter: Any) -> None:
        values = {field: getattr(counter.contents, field) for field in Counter._fields}
        texts: dict[str, Any] = {
            f: v.decode(errors="replace") for f, v in values.items() if isinstance(v, bytes)
        }
        found.append(Counter(**values | texts))

    backend = ctypes.CDLL(str(PLUGIN.resolve().with_name("libxfer-nixl.so")))
    visitor = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.POINTER(_Counter))(visit)
    if backend.xfer_nixl_list_counters(agent_name.encode(), visitor, None):
        raise LookupError(f"this process has no NIXL agent called {agent_name!r} with the XFER back end")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m xfer.nixl_plugin", description=__doc__)
    parser.add_argument(
        "folder", nargs="?", type=Path, help="the plugins of a NIXL that was built from source"
    )
    parser.add_argument("--remove", action="store_true", help="take the back end away again")
    arguments = parser.parse_args()

    folders = [arguments.folder] if arguments.folder else plugin_folders()
    if not folders:
        sys.exit(f"{sys.executable} has no wheel of NIXL. Install one, or name the folder of NIXL's plugins.")
    if not arguments.remove and not PLUGIN.exists():
        sys.exit("This xfer has no back end for NIXL, because it was built without a C++ compiler.")
    for folder in folders:
        link = folder / PLUGIN.name
        try:
            link.unlink(missing_ok=True)
            if not arguments.remove:
                link.symlink_to(PLUGIN)
        except OSError as error:
            sys.exit(f"Cannot change {link}: {error.strerror}.")
        print("Removed" if arguments.remove else "Installed", link)


if __name__ == "__main__":
    main()
