"""Students keep the lessons that they were handed, so those must run on every later release."""

import json
from pathlib import Path

import nbformat
import pytest
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient

from colmajor.course import available

pytestmark = pytest.mark.slow

# The code cells of each notebook, with the model answers and without the `timing` cells.
RELEASED = json.loads(Path(__file__).with_name("released-0.1.0.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_lesson_runs_and_its_answers_get_ticks(name, tmp_path):
    if any(cell.startswith("%%cython") for cell in RELEASED[name]) and not available("compiler"):
        pytest.skip("needs a C compiler")
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, RELEASED[name])))
    kernel = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    NotebookClient(notebook, km=kernel, timeout=300).execute(cwd=tmp_path, cleanup_kc=True)
    checks = [cell for cell in notebook.cells if cell.source.startswith("check(")]
    assert checks or name.startswith("00")
    for cell in checks:
        assert cell.outputs[-1].data["text/plain"].startswith("✓"), cell.source
