"""Only the check of vLLM's release. test/frameworks/run has real servers."""

import importlib
import sys
import types

import pytest


@pytest.mark.parametrize("release", ["0.31.2", "0.37.0rc1", "0.3.2", "0.320.0", "1.32.0", "dev"])
def test_an_unknown_release_is_refused(monkeypatch, release):
    monkeypatch.setitem(sys.modules, "vllm", types.SimpleNamespace(__version__=release))
    with pytest.raises(ImportError, match=f"knows vLLM 0.32 to 0.36, and this is {release}. Use"):
        importlib.import_module("xfer.vllm")
