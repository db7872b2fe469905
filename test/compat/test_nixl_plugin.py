"""What is particular to the XFER back end under the real NIXL."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from nixl import _bindings
from nixl._api import nixl_agent, nixl_agent_config

WHEEL = importlib.metadata.distribution("nixl-cu12")
OPEN = "from nixl._api import *; nixl_agent('a', nixl_agent_config(backends=['XFER']))"


def python(*arguments, path):
    environment = dict(os.environ, PYTHONPATH=os.pathsep.join([str(path), os.environ["PYTHONPATH"]]))
    return subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, check=False
    )


@pytest.fixture
def copy(tmp_path):
    """The installed NIXL, as links."""
    return shutil.copytree(WHEEL.locate_file(""), tmp_path / "site", copy_function=os.symlink)


def bare_agent():
    return nixl_agent("bare", nixl_agent_config(backends=[]))


def test_the_other_plugins_stay():
    assert {"XFER", "UCX", "POSIX"} <= set(bare_agent().get_plugin_list())


def test_parameters(capfd):
    agent = bare_agent()
    assert agent.get_plugin_mem_types("XFER") == ["DRAM_SEG", "VRAM_SEG"]
    with pytest.raises(_bindings.nixlBackendError):
        agent.create_backend("XFER", {"providers": "pigeon"})
    assert "pigeon" in capfd.readouterr().err
    parameters = agent.get_plugin_params("XFER") | {"providers": " TCP ", "num_threads": "4"}
    agent.create_backend("XFER", parameters)
    assert agent.get_backend_params("XFER") == parameters
    assert 'no parameter "num_threads"' in capfd.readouterr().err


@pytest.mark.parametrize("release", ["0.9.0", "1.6.0", "2.0.0", "?.?.?"])
def test_an_unknown_release_is_refused(copy, release):
    (library,) = copy.glob(".*/libnixl_common.so")
    label = b"NIXL version: \0"
    changed = library.read_bytes().replace(label + WHEEL.version.encode(), label + release.encode())
    library.unlink()
    library.write_bytes(changed)
    done = python("-c", OPEN, path=copy)
    assert done.returncode in (0, 1) and f"1.0 to 1.5, but this NIXL is {release}." in done.stderr


def test_installing_and_removing(copy):
    (link,) = copy.glob(".*/plugins/libplugin_XFER.so")
    assert python("-m", "xfer.nixl_plugin", "--remove", path=copy).returncode == 0
    assert not link.is_symlink()
    for _ in range(2):
        assert str(link) in python("-m", "xfer.nixl_plugin", path=copy).stdout
    done = python("-c", OPEN, path=copy)
    assert (done.returncode, done.stderr) == (0, "") and "XFER was instantiated" in done.stdout


def test_a_copy_of_the_plugin_says_what_is_wrong(copy):
    (link,) = copy.glob(".*/plugins/libplugin_XFER.so")
    plugin = Path(link).resolve()
    link.unlink()
    shutil.copy(plugin, link)
    assert "do not copy it" in python("-c", OPEN, path=copy).stderr
