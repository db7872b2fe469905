import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(300)]


@pytest.fixture
def job(tmp_path):
    processes = []

    def run(scenario, ranks, provider):
        variables = os.environ | {"XFER_PROVIDERS": provider, "GLOO_SOCKET_IFNAME": "lo"}
        for rank in range(ranks):
            words = Path(__file__).with_name("torch_rank.py"), scenario, rank, ranks, tmp_path / "store"
            processes.append(subprocess.Popen([sys.executable, *map(str, words)], env=variables))
        return [process.wait() for process in processes]

    yield run
    for process in processes:
        process.kill()
        process.wait()


def test_training_gives_the_weights_that_gloo_gives(job):
    assert job("data_parallel,sharded", 2, "shm") == [0, 0]


def test_every_call(job):
    assert job("every_call", 3, "tcp") == [0, 0, 0]


def test_a_killed_rank_is_an_exception(job):
    assert job("death", 2, "shm") == [0, -signal.SIGKILL]
