"""Objects in other processes, and waiting for them."""

import contextlib
import multiprocessing
import os
import signal
import socket
import sys
import time

import numpy as np
import pytest

# "nixl" or "mooncake" for the real libraries, "plugin" or "compat" for xfer.
SUBJECT = os.environ.get("TEST_SUBJECT", "compat")
OVER_XFER = SUBJECT in ("plugin", "compat")


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main():
    status = yield
    if SUBJECT == "nixl":  # over UCX, it crashes at exit in its own copy of libnl
        sys.stdout.flush()
        os._exit(status)
    return status


def pattern(seed, length):
    return np.random.default_rng(seed).integers(0, 256, length, dtype=np.uint8)


def until(condition):
    """Gives the condition's first true value."""
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.001)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _serve(pipe, make, arguments):
    served = make(*arguments)
    with contextlib.suppress(EOFError):
        while True:
            name, arguments = pipe.recv()
            try:
                pipe.send((getattr(served, name)(*arguments), None))
            except Exception as error:  # noqa: BLE001 - the caller reports it
                pipe.send((None, repr(error)))


class Elsewhere:
    """An object in a process of its own, whose methods can be called from here."""

    def __init__(self, make, *arguments, start="spawn"):
        context = multiprocessing.get_context(start)
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, make, arguments), daemon=True)
        self._process.start()
        theirs.close()

    def __getattr__(self, name):
        def call(*arguments):
            self._pipe.send((name, arguments))
            value, error = self._pipe.recv()
            assert error is None, error
            return value

        return call

    @contextlib.contextmanager
    def stopped(self):
        os.kill(self._process.pid, signal.SIGSTOP)
        os.waitid(os.P_PID, self._process.pid, os.WSTOPPED)
        try:
            yield
        finally:
            os.kill(self._process.pid, signal.SIGCONT)

    def kill(self):
        self._process.kill()
        self._process.join()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
