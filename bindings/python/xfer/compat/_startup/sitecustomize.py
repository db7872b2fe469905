"""Serves other libraries' modules from xfer.compat.

`python -m xfer.compat` puts this folder on PYTHONPATH, so every Python below it starts by running this file.
xfer is imported only once a program asks for one of those modules.
"""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from typing import Any

ALIASES = {
    "nixl": "xfer.compat.nixl",
    "nixl_cu12": "xfer.compat.nixl",
    "nixl_cu13": "xfer.compat.nixl",
    "mooncake.engine": "xfer.compat.mooncake",
    "yr.datasystem": "xfer.compat.yuanrong",
    "ucp": "xfer.compat.ucp",
    "ucxx": "xfer.compat.ucxx",
}


class Aliases:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        for theirs, ours in ALIASES.items():
            if f"{name}.".startswith(f"{theirs}."):
                return importlib.machinery.ModuleSpec(name, self, origin=ours + name[len(theirs) :])  # type: ignore[arg-type]
        return None

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        name, ours = module.__spec__.name, module.__spec__.origin
        try:
            sys.modules[name] = importlib.import_module(ours)
        except ModuleNotFoundError as error:
            if error.name != ours:
                raise
            raise ModuleNotFoundError(f"xfer.compat has no counterpart of {name}", name=name) from None

    def find_distributions(self, context: Any) -> Any:
        """vLLM asks which release of NIXL is installed."""
        from importlib.metadata import Distribution

        class Nixl(Distribution):
            def read_text(self, filename: str) -> str | None:
                return {"METADATA": "Name: nixl\nVersion: 1.5.2+xfer\n", "top_level.txt": "nixl\n"}.get(
                    filename
                )

            def locate_file(self, path: Any) -> Any:
                return path

        return [Nixl()] if context.name in (None, "nixl") and context.path == sys.path else []


class EmptyParents:
    """Comes last, so the rest of an installed Mooncake or yuanrong stays in reach."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        return (
            importlib.machinery.ModuleSpec(name, None, is_package=True)
            if name in ("mooncake", "yr")
            else None
        )


def run_the_hidden_sitecustomize() -> None:
    here = os.path.dirname(__file__)
    later = sys.path[sys.path.index(here) + 1 :]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", later)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, Aliases())
    sys.meta_path.append(EmptyParents())
    run_the_hidden_sitecustomize()
