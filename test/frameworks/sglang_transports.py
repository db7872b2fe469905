"""SGLang's own transport classes write scattered pages into another process, and every byte is checked."""

import argparse
import multiprocessing
import time
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from sglang.srt.disaggregation.transport.base import Copy, Status

import xfer
import xfer.nixl_plugin

LAYERS, PAGES, PAGE = 3, 256, 4096


class Side:
    """A transport, and the layers of a cache that it has registered."""

    def __init__(self, route: str, seed: int) -> None:
        self.route = route
        self.layers = cache(seed)
        self.transport: Any
        bases = {key: layer.ctypes.data for key, layer in enumerate(self.layers)}
        if route == "mooncake":
            from sglang.srt.disaggregation.mooncake.transport import MooncakeTransport
            from sglang.srt.distributed.device_communicators import mooncake_transfer_engine

            self.engine = mooncake_transfer_engine.MooncakeTransferEngine("127.0.0.1")
            self.transport = MooncakeTransport(engine=self.engine)
        else:
            from sglang.srt.disaggregation.nixl.transport import NixlTransport
            from sglang.srt.runtime_context import get_context

            get_context().override_server_args(device="cpu").install()
            backend = "XFER" if route == "plugin" else "UCX"
            self.transport = NixlTransport.create(
                backend=backend, backend_params={}, num_threads=8, gpu_id=0, init_timeout_s=60
            )
        for key, base in bases.items():
            self.transport.register(key, base, PAGES * PAGE, -1)
        self.registration: dict[str, Any] = {"bases": bases}
        if route == "mooncake":
            self.registration["session_id"] = self.transport.session_id
        else:
            self.registration["agent_name"] = self.transport.agent_name
            self.registration |= {
                "metadata": self.transport.agent_metadata,
                "devices": dict.fromkeys(bases, -1),
            }

    def bytes_put(self) -> int:
        counters: list[xfer.Counter]
        if self.route == "plugin":
            counters = xfer.nixl_plugin.counters(self.transport.agent_name)
        else:
            counters = (
                self.engine.engine if self.route == "mooncake" else self.transport._agent
            ).xfer_agent.counters()
        return sum(c.value for c in counters if (c.name, c.operation, c.peer_id) == ("bytes", "put", 0))

    def outcome(self, handles: list[Any]) -> Any:
        give_up = time.monotonic() + 60
        while (result := self.transport.status_all(handles)).status == Status.PENDING:
            assert time.monotonic() < give_up
            time.sleep(0.001)
        return result


def cache(seed: int) -> Any:
    return np.random.default_rng(seed).integers(0, 256, (LAYERS, PAGES, PAGE), np.uint8)


def decode(route: str, pipe: Connection) -> None:
    side = Side(route, 2)
    pipe.send(side.registration)
    while pipe.recv():
        pipe.send(side.layers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("route", choices=["plugin", "nixl", "mooncake"])
    route = parser.parse_args().route
    pipe, theirs = multiprocessing.Pipe()
    decoder = multiprocessing.get_context("spawn").Process(target=decode, args=(route, theirs), daemon=True)
    decoder.start()
    theirs.close()
    side, expected, random = Side(route, 1), cache(2), np.random.default_rng(3)
    remote = side.transport.import_registration(**pipe.recv())

    def check(handles: list[Any], bytes_so_far: int) -> None:
        assert (result := side.outcome(handles)).status == Status.DONE, result.reason
        pipe.send(True)
        assert np.array_equal(pipe.recv(), expected) and side.bytes_put() == bytes_so_far

    source, target = (random.permutation(PAGES)[:100] for _ in range(2))
    ranges = np.stack([source * PAGE, target * PAGE, np.full(100, PAGE)], 1).astype(np.uint64)
    copies = [Copy(src=key, dst=key, ranges=ranges) for key in range(LAYERS)]
    expected[:, target] = side.layers[:, source]
    check(side.transport.write_all(remote, copies), LAYERS * 100 * PAGE)

    if route != "mooncake":
        from sglang.srt.disaggregation.nixl.transport import StridedRun

        runs = [StridedRun(key=key, offset=0, length=PAGE, stride=PAGE, count=PAGES) for key in range(LAYERS)]
        side.transport.prepare(None, "kv", runs)
        side.transport.prepare(remote, "kv", runs)
        source32, target32 = (random.permutation(LAYERS * PAGES)[:100].astype(np.int32) for _ in range(2))
        expected.reshape(-1, PAGE)[target32] = side.layers.reshape(-1, PAGE)[source32]
        layouts = {"src_layout": "kv", "dst_layout": "kv", "src_indices": source32, "dst_indices": target32}
        check(side.transport.write_prepared(remote=remote, **layouts), (LAYERS + 1) * 100 * PAGE)

    decoder.kill()
    decoder.join()
    assert side.outcome(side.transport.write_all(remote, copies)).status == Status.FAILED
    side.transport.close()


if __name__ == "__main__":
    main()
