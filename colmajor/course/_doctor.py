"""Check that a machine can run the course, by trying each part."""

import importlib
import importlib.metadata
import platform
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from colmajor.course import _cython
from colmajor.course._folders import sample, scratch
from colmajor.course._lab import write_kernel
from colmajor.course._lessons import LESSONS
from colmajor.course._parts import PARTS, is_present

_REINSTALL = "install colmajor again: `make lab` in a clone, or `pip install --force-reinstall .`"
_PATIENCE = 60  # seconds; a first start is slow while a virus scanner reads every file


@dataclass(frozen=True)
class Finding:
    part: str
    works: bool
    required: bool
    remark: str  # what was seen, or what went wrong
    cure: str


def examine() -> Iterator[Finding]:
    """Try the required parts, then the optional ones."""
    yield _try("Python", _python, "")
    yield _try("compiled module", _compiled_module, _REINSTALL)
    yield _try("lessons and samples", _lessons, _REINSTALL)
    yield _try("scratch folder", _scratch, "set TMPDIR (TEMP on Windows) to a writable folder")
    for library in ("h5py", "lmdb", "matplotlib", "jupyterlab", "ipywidgets"):
        yield _try(library, partial(_library, library), f"run `pip install --upgrade {library}`")
    yield _try(
        "Jupyter kernel",
        _kernel,
        "run `pip install --upgrade ipykernel`, and let the firewall allow Python on 127.0.0.1",
    )
    for name, part in PARTS.items():
        yield _try(part.title, partial(_optional, name), part.cure, required=False)


def _try(part: str, probe: Callable[[], str], cure: str, *, required: bool = True) -> Finding:
    try:
        return Finding(part, True, required, probe(), "")
    except Exception as error:  # a broken library can raise anything
        return Finding(part, False, required, str(error).strip().partition("\n")[0], cure)


def _python() -> str:
    return f"{platform.python_version()} on {platform.system()}, with NumPy {np.__version__}"


def _compiled_module() -> str:
    from colmajor.memory import copy

    original = np.arange(300 * 401).reshape(300, 401)
    if copy(original, "F").tobytes("A") != original.tobytes("F"):
        raise RuntimeError("it copies wrongly")
    return "copies correctly"


def _lessons() -> str:
    if missing := [lesson.name for lesson in LESSONS if not lesson.notebook.is_file()]:
        raise FileNotFoundError(f"cannot find {', '.join(missing)}")
    sample("digits-images-idx3-ubyte.gz")
    return f"{len(LESSONS)} lessons, {sum(len(lesson.exercises) for lesson in LESSONS)} exercises"


def _scratch() -> str:
    (scratch() / "trial").write_bytes(bytes(2**20))
    return "can be written"


def _library(name: str) -> str:
    importlib.import_module(name)
    return importlib.metadata.version(name)


def _kernel() -> str:
    """Start the kernel that `colmajor lab` would, and import the course in it."""
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import KernelManager

    kernels = KernelSpecManager(kernel_dirs=[str(write_kernel() / "kernels")])
    manager = KernelManager(kernel_name="python3", kernel_spec_manager=kernels)
    manager.start_kernel(cwd=str(scratch()), stderr=subprocess.DEVNULL)
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(timeout=_PATIENCE)
        client.execute("import colmajor.course", store_history=False)
        reply = client.get_shell_msg(timeout=_PATIENCE)["content"]
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    if reply["status"] != "ok":
        raise RuntimeError(f"it starts, but cannot import colmajor: {reply.get('evalue')}")
    return f"starts, in the environment {Path(sys.prefix).name}"


def _optional(name: str) -> str:
    if not is_present(name):
        raise LookupError("not installed; lessons skip what needs it")
    if name != "compiler":
        return "installed"
    if not _cython.can_compile():
        raise RuntimeError("it is installed, but cannot build a %%cython cell")
    return "builds a %%cython cell"
