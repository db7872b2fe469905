"""One process's side of a scattered read, through each library.

`reader` does what an engine does once, at its start. What it returns does all that a request needs.
"""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

POOL = 128 << 20
Read = Callable[[], None]
Indices = np.ndarray[Any, Any]


class Side:
    pool: np.ndarray[Any, Any]
    spin: Callable[[], object] | None = None  # what a target with no thread of its own must keep calling

    def card(self) -> Any:
        raise NotImplementedError

    def meet(self, card: Any) -> None:
        raise NotImplementedError

    def reader(self, size: int, local: Indices, remote: Indices) -> Read:
        raise NotImplementedError


class Xfer(Side):
    def __init__(self, role: str, allocated: bool = False, uncancellable: bool = False) -> None:
        self.uncancellable = uncancellable
        self.xfer = importlib.import_module("xfer")
        self.agent = self.xfer.Agent()
        self.region = (
            self.agent.allocate(POOL) if allocated else self.agent.register(np.zeros(POOL, np.uint8))
        )
        self.pool = self.region.array

    def card(self) -> Any:
        return self.agent.address, self.region.key

    def meet(self, card: Any) -> None:
        self.theirs = self.agent.connect(card[0]).import_region(card[1])

    def reader(self, size: int, local: Indices, remote: Indices) -> Read:
        mine, theirs = self.xfer.Table(self.region, size), self.xfer.Table(self.theirs, size)
        return lambda: theirs.get(mine, remote, local, uncancellable=self.uncancellable).wait()


class Nixl(Side):
    def __init__(
        self,
        role: str,
        module: str = "nixl._api",
        backend: str = "UCX",
        threads: str = "both",
        **parameters: str,
    ) -> None:
        api = importlib.import_module(module)
        has_thread = threads in (role, "both")
        self.agent = api.nixl_agent(role, api.nixl_agent_config(has_thread, backends=[]))
        self.agent.create_backend(backend, parameters)
        self.pool = np.zeros(POOL, np.uint8)
        self.agent.register_memory([(self.pool.ctypes.data, POOL, 0, "")], "DRAM")
        self.spin = None if has_thread else self.agent.get_new_notifs

    def card(self) -> Any:
        return self.agent.get_agent_metadata(), self.pool.ctypes.data

    def meet(self, card: Any) -> None:
        self.agent.add_remote_agent(card[0])
        self.address = card[1]

    def reader(self, size: int, local: Indices, remote: Indices) -> Read:
        agent = self.agent
        mine, theirs = (
            agent.prep_xfer_dlist(name, np.array([[address, size, 0, size, POOL // size]], np.uint64), "DRAM")
            for name, address in (("", self.pool.ctypes.data), ("target", self.address))
        )

        def read() -> None:
            handle = agent.make_prepped_xfer("READ", mine, local, theirs, remote)
            state = agent.transfer(handle)
            while state == "PROC":
                state = agent.check_xfer_state(handle)
            agent.release_xfer_handle(handle)

        return read


class Mooncake(Side):
    def __init__(self, role: str, module: str = "mooncake.engine") -> None:
        self.engine = importlib.import_module(module).TransferEngine()
        self.pool = np.zeros(POOL, np.uint8)
        self.engine.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", "")
        self.engine.register_memory(self.pool.ctypes.data, POOL)

    def card(self) -> Any:
        return f"127.0.0.1:{self.engine.get_rpc_port()}", self.pool.ctypes.data

    def meet(self, card: Any) -> None:
        self.where, self.address = card

    def reader(self, size: int, local: Indices, remote: Indices) -> Read:
        mine = [self.pool.ctypes.data + size * i for i in local.tolist()]
        theirs = [self.address + size * i for i in remote.tolist()]
        lengths = [size] * len(mine)

        def read() -> None:
            if self.engine.batch_transfer_sync_read(self.where, mine, theirs, lengths):
                raise RuntimeError("the read failed")

        return read
