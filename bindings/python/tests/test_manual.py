"""The examples of the README and of the manual run."""

import re
from pathlib import Path

import pytest

TOP = Path(__file__).parents[3]
RUN_FILE = "import os; os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"


def test_the_example_of_the_readme(child, tmp_path):
    source = re.search(r"```python\n(.*?)```", (TOP / "README.md").read_text(), re.DOTALL)[1]
    (tmp_path / "example.py").write_text(source)
    assert child(RUN_FILE, tmp_path / "example.py").output() == source.rpartition("# ")[2].strip()


def test_the_examples_of_the_manual(child):
    examples = re.findall(
        r"^\.nf\n(import .*?)^\.fi", (TOP / "man/xfer-python.7").read_text(), re.DOTALL | re.MULTILINE
    )
    assert len(examples) == 3
    for example in examples:
        child(example.replace("\\&", "")).output()


@pytest.mark.frameworks
@pytest.mark.timeout(900)
def test_a_model_decodes_the_same_tokens_from_a_cache_that_has_moved(child):
    process = child(RUN_FILE, TOP / "test/examples/prefill_decode.py").process
    output, errors = process.communicate()
    assert process.returncode == 0 and "the same tokens" in output, errors
