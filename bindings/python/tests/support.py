"""What the tests share."""

import os
import socket
import subprocess
import sys
import textwrap
import time
from typing import NamedTuple

import numpy as np

import xfer

PATIENCE = 30  # for what should happen. The machine may be busy
GLANCE = 0.05  # for what should not
LONG = 2**20 + 3  # a rendezvous on every provider


class Pair(NamedTuple):
    a: xfer.Agent
    b: xfer.Agent
    to_b: xfer.Peer
    to_a: xfer.Peer


class Child:
    """Another interpreter. It fills freed memory, so that a late access shows."""

    def __init__(self, source, *arguments, **variables):
        words = [each.hex() if isinstance(each, bytes) else str(each) for each in arguments]
        self.process = subprocess.Popen(
            [sys.executable, "-X", "dev", "-c", "import sys, xfer\n" + textwrap.dedent(source), *words],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONUNBUFFERED": "1"} | variables,
        )

    def line(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return line.strip()

    def output(self):
        """Asserts that it ends well, and silently."""
        output, errors = self.process.communicate(timeout=100)
        assert (self.process.returncode, errors) == (0, "")
        return output.strip()

    def end(self):
        self.process.kill()
        with self.process:
            pass


def pattern(length, seed=0):
    return np.random.default_rng(seed).integers(0, 256, length, np.uint8)


def soon(condition):
    give_up = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.002)


def is_held(buffer: bytearray):
    """A bytearray cannot be resized while anything holds its memory."""
    try:
        buffer.append(0)
    except BufferError:
        return True
    buffer.pop()
    return False


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
