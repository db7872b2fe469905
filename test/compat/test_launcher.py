"""python -m xfer.compat."""

import os
import subprocess
import sys

import pytest

SHOW = "import nixl._api, sys; print(nixl._api.nixl_agent.__module__, *sys.argv[1:])"
SHOWN = "xfer.compat.nixl._api"


@pytest.fixture
def python(tmp_path):
    """Runs a Python that knows nothing of the launcher that these tests run under."""
    folders = [folder for folder in os.environ["PYTHONPATH"].split(os.pathsep) if "_startup" not in folder]
    environment = dict(os.environ, PYTHONPATH=os.pathsep.join([*folders, str(tmp_path / "site")]))
    environment["PATH"] += f"{os.pathsep}{tmp_path}/bin"

    def run(*arguments, files=()):
        for name, text in dict(files).items():
            (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
            (tmp_path / name).write_text(text)
            (tmp_path / name).chmod(0o755 if text.startswith("#!") else 0o644)
        command = [sys.executable, *arguments]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
        )
        return done.returncode, (done.stdout + done.stderr).strip()

    return run


@pytest.mark.parametrize("program", [["my script.py"], ["-u", "-m", "module"], ["-c", SHOW], ["tool"]])
def test_each_kind_of_program(python, program):
    files = {
        "my script.py": SHOW,
        "module.py": SHOW,
        "bin/tool": f"#!{sys.executable}\n{SHOW}",
        "tool/README": "",
    }
    assert python("-m", "xfer.compat", *program, "--help", "-I", files=files) == (0, f"{SHOWN} --help -I")


def test_children_and_the_exit_status(python):
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {SHOW!r}]); sys.exit(7)"
    assert python("-m", "xfer.compat", "-c", parent) == (7, SHOWN)


def test_the_rest_of_the_installation_stays(python):
    files = {
        "site/sitecustomize.py": "print('theirs')",
        "site/mooncake/__init__.py": "",
        "site/mooncake/engine.py": "raise SystemExit('the real one')",
        "site/mooncake/store.py": "print('store')",
    }
    program = "import sys, mooncake.store; print('xfer' in sys.modules); import mooncake.engine as e; print(e.__name__)"
    expected = "theirs theirs store False xfer.compat.mooncake"  # the launcher itself is a Python too
    status, output = python("-u", "-m", "xfer.compat", "-c", program, files=files)
    assert (status, " ".join(output.split())) == (0, expected)


def test_nothing_is_aliased_without_it(python):
    program = (
        "import sys, xfer.compat.nixl, xfer.compat.ucp; print({'nixl', 'ucp', 'torch'} & set(sys.modules))"
    )
    assert python("-c", program) == (0, "set()")


def test_the_release_that_vllm_asks_for(python):
    program = "import importlib.metadata as m; print(m.version('nixl'))"
    assert python("-m", "xfer.compat", "-c", program) == (0, "1.5.2+xfer")


@pytest.mark.parametrize(
    "arguments, complaint",
    [
        ([], "usage:"),
        (["absent.py"], "no script or command called 'absent.py'"),
        (["-uI", "-c", "pass"], "cannot work under -uI"),
        (["-c", "import ucp._libs"], "xfer.compat has no counterpart of ucp._libs"),
        (
            ["-c", "import nixl; nixl.nixl_agent('a').prep_mem_view"],
            "no counterpart of nixl_agent.prep_mem_view",
        ),
    ],
)
def test_mistakes(python, arguments, complaint):
    status, output = python("-m", "xfer.compat", *arguments)
    assert status != 0 and complaint in output
