"""Prefills in one vLLM server and decodes in another, kills the first, and goes on with its replacement.

A transfer that moves nothing gives the same metrics as a good one, so the text is what is compared. The servers
keep vLLM's default of failing a request whose cache cannot be read, since recomputing it would hide that.
"""

import argparse
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

ROUTES: dict[str, dict[str, Any]] = {
    "connector": {"kv_connector_module_path": "xfer.vllm"},
    "plugin": {"kv_connector_extra_config": {"backends": ["XFER"]}},
}
VARIABLES = {
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "XFER_PROVIDERS": "tcp",  # through shared memory, the decoder could read from a server that is stopped
}
PATIENCE = 1200
open_url = build_opener(ProxyHandler({})).open


def prompt(name: str, animal: str, town: str) -> str:
    """Only the first block of the cache has the answer."""
    return (
        f"{name} has a pet {animal}, and lives in {town}. "
        + "The sun rose over the hills, and the day went by as days do. " * 8
        + f"Question: who has a pet, what is it, and where do they live? Answer: {name} has"
    )


class Server:
    def __init__(self, route: str, model: str, port: int, role: str, folder: Path) -> None:
        self.model, self.url = model, f"http://127.0.0.1:{port}"
        config = {"kv_connector": "NixlConnector", "kv_role": role, "kv_buffer_device": "cpu"} | ROUTES[route]
        command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", model]
        command += ["--host", "127.0.0.1", "--port", str(port), "--kv-transfer-config", json.dumps(config)]
        command += ["--enforce-eager", "--dtype", "float32", "--no-enable-prefix-caching"]
        command += ["--max-model-len", "256", "--max-num-batched-tokens", "256", "--max-num-seqs", "2"]
        variables = os.environ | VARIABLES | {"VLLM_NIXL_SIDE_CHANNEL_PORT": str(port + 100)}
        if route == "connector":
            (folder / "nixl.py").write_text("raise ImportError('this route must do without NIXL')")
            variables["PYTHONPATH"] = os.pathsep.join([str(folder), variables.get("PYTHONPATH", "")])
        with open(folder / f"{port}.log", "a") as log:
            self.process = subprocess.Popen(command, env=variables, stdout=log, stderr=log, process_group=0)

    def wait_until_up(self) -> None:
        for _ in range(PATIENCE):
            assert self.process.poll() is None, f"the server at {self.url} has ended"
            with contextlib.suppress(OSError), open_url(f"{self.url}/health", timeout=10):
                return
            time.sleep(1)
        raise TimeoutError(f"the server at {self.url} did not start")

    def complete(self, text: str, tokens: int, **more: Any) -> Any:
        body = {"model": self.model, "prompt": text, "max_tokens": tokens, "temperature": 0} | more
        request = Request(
            f"{self.url}/v1/completions", json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        with open_url(request, timeout=PATIENCE) as response:
            return json.load(response)

    def prefill(self, text: str) -> Any:
        return self.complete(text, 1, kv_transfer_params={"do_remote_decode": True})["kv_transfer_params"]

    def decode(self, text: str, where: Any = None) -> str:
        return str(self.complete(text, 12, kv_transfer_params=where)["choices"][0]["text"])

    def metric(self, name: str) -> float:
        with open_url(f"{self.url}/metrics", timeout=60) as response:
            return sum(
                map(float, re.findall(rf"^vllm:{name}{{.*}} (\S+)$", response.read().decode(), re.MULTILINE))
            )

    def kill(self) -> None:
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


def compare(prefiller: Server, decoder: Server, text: str) -> str:
    expected, before = prefiller.decode(text), decoder.metric("nixl_bytes_transferred_sum")
    got = decoder.decode(text, prefiller.prefill(text))
    moved = decoder.metric("nixl_bytes_transferred_sum") - before
    print(f"{moved:.0f} bytes moved. The pair said {got!r}, and one server {expected!r}", flush=True)
    assert got == expected and moved > 0
    return got


def kill_during_the_read(prefiller: Server, decoder: Server, text: str) -> None:
    where = prefiller.prefill(text)
    os.killpg(prefiller.process.pid, signal.SIGSTOP)
    with ThreadPoolExecutor() as threads:
        decoding = threads.submit(decoder.decode, text, where)
        ended_early = wait([decoding], 5).done
        prefiller.kill()
    assert not ended_early, "the decoder did not wait for the cache"
    failure = decoding.exception()
    assert isinstance(failure, HTTPError), f"the request ended with {failure or decoding.result()!r}"
    print(f"The killed server's request failed: {failure}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("route", choices=ROUTES)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="xfer-vllm-"))
    print(f"The servers' logs are in {folder}", flush=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    with contextlib.ExitStack() as cleanup:

        def start(port: int, role: str) -> Server:
            server = Server(options.route, options.model, port, role, folder)
            cleanup.callback(server.kill)
            return server

        prefiller, decoder = start(8100, "kv_producer"), start(8101, "kv_consumer")
        prefiller.wait_until_up()
        decoder.wait_until_up()
        first = compare(prefiller, decoder, prompt("Anna", "parrot", "Lisbon"))
        kill_during_the_read(prefiller, decoder, prompt("Ben", "goat", "Oslo"))
        prefiller = start(8100, "kv_producer")
        prefiller.wait_until_up()
        assert compare(prefiller, decoder, prompt("Anna", "rabbit", "Paris")) != first


if __name__ == "__main__":
    main()
