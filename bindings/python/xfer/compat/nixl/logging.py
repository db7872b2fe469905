"""NIXL's examples print through this."""

import logging
import os
import sys


def get_logger(name: str) -> logging.Logger:
    root = logging.getLogger("nixl")
    if not root.handlers:
        handler = logging.StreamHandler(sys.stdout)
        handler.setFormatter(logging.Formatter("%(asctime)s NIXL %(levelname)s %(message)s"))
        root.addHandler(handler)
        root.propagate = False
        level = os.environ.get("NIXL_LOG_LEVEL", "").strip().upper().replace("TRACE", "DEBUG")
        root.setLevel(logging.getLevelNamesMapping().get(level, logging.INFO))
    return root.getChild(name)
