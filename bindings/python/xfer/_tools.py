"""The commands xfer_perf and xfer_info. A wheel keeps the programs beside the library that they load."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def _run(name: str) -> NoReturn:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # which Python ignores, and exec would keep so
    os.execv(Path(__file__).with_name(name), [name, *sys.argv[1:]])


def perf() -> NoReturn:
    _run("xfer_perf")


def info() -> NoReturn:
    _run("xfer_info")
