"""The student's machine: check that it can run the course, and start JupyterLab on it.

`doctor` tries each part in turn. `serve` is `colmajor lab`, which runs JupyterLab with this very
Python as its kernel. The doctor starts that same kernel.
"""

import importlib
import importlib.metadata
import json
import os
import platform
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from colmajor._text import pip_install, printable
from colmajor._twins import is_forced, plain_in_use
from colmajor.course import _cython
from colmajor.course._folders import DATA, sample, scratch
from colmajor.course._notebooks.lessons import INDEX, LESSONS
from colmajor.course._parts import PARTS, is_present

_KERNEL_TIMEOUT = 60  # seconds; a first start is slow while a virus scanner reads every file


def doctor() -> None:
    """Try each part that the course needs, and print how to mend what is missing.

    Examples
    --------
    >>> from colmajor.course import doctor
    >>> doctor()  # doctest: +SKIP
    ok      Python: 3.12.1 on Linux, with NumPy 2.2.0
    ...
    """
    report()


def report() -> bool:
    """Print the findings as they come, and return whether every required part works."""
    reinstall = _reinstall_advice()
    works = [
        _try("Python", _describe_python, ""),
        _try("copying", _check_copying, reinstall),
        _try("lessons and samples", _check_lessons, reinstall),
        _try("scratch folder", _check_scratch, "set TMPDIR (TEMP on Windows) to a writable folder"),
    ]
    if sys.platform != "emscripten":  # a browser has no more parts that could be mended
        for name in ("h5py", "lmdb", "matplotlib", "jupyterlab", "ipywidgets"):
            works.append(_try(name, partial(_check_library, name), pip_install("--upgrade", name)))
        firewall = "let the firewall allow Python on 127.0.0.1"
        cure = f"{pip_install('--upgrade ipykernel')}, and {firewall}"
        works.append(_try("Jupyter kernel", _check_kernel, cure))
        works.append(_try("modules", _check_modules, reinstall))
        _try_optional_parts(reinstall)
    print("\nReady for the course." if all(works) else "\nNot ready: mend what FAILED.")
    return all(works)


def _try_optional_parts(reinstall: str) -> None:
    """Print a finding for each part that the course can do without."""
    first = "" if is_present("compiler") else "get a C compiler (see below), and "
    cure = "unset COLMAJOR_PLAIN" if is_forced() else first + reinstall
    _try("compiled modules", _check_compiled_modules, cure, failure="missing")
    for name, part in PARTS.items():
        _try(part.title, partial(_check_optional, name), part.cure(), failure="missing")


def _try(part: str, probe: Callable[[], str], cure: str, *, failure: str = "FAILED") -> bool:
    """Print what a probe saw or, if it raises, its error and the cure. Tell whether it worked."""
    try:
        state, remark = "ok", probe()
    except Exception as error:  # a broken library can raise anything
        state, remark = failure, str(error).strip().partition("\n")[0]
    print(f"{state:<8}{part}: {printable(remark)}", flush=True)
    if state != "ok" and cure:
        print(f"{'':<8}To mend it, {cure}.")
    return state == "ok"


def _reinstall_advice() -> str:
    """Return how to install colmajor again, in the way that it was installed."""
    if (DATA.parent / "start.py").exists():
        python = "python" if sys.platform == "win32" else "python3"
        return f"install colmajor again: run `{python} start.py install` in a terminal in the clone"
    afresh = "--force-reinstall --no-deps --no-cache-dir"
    return f"install colmajor again: {pip_install(afresh, _install_source())}"


def _install_source() -> str:
    """Return the clone, archive or git URL that pip installed from, as pip recorded it."""
    record = importlib.metadata.distribution("colmajor").read_text("direct_url.json")
    origin = json.loads(record or "{}")
    if origin.get("url", ".whl").endswith(".whl"):  # a wheel would come out the same
        return "PATH_OF_A_CLONE"
    if git := origin.get("vcs_info"):
        return f'"git+{origin["url"]}@{git["commit_id"]}"'
    return f'"{origin["url"]}"'


def _describe_python() -> str:
    return f"{platform.python_version()} on {platform.system()}, with NumPy {np.__version__}"


def _check_copying() -> str:
    """Check that the copying kernel gives the same bytes as NumPy."""
    from colmajor._memory.copy import copy

    original = np.arange(300 * 401).reshape(300, 401)
    if copy(original, "F").tobytes("A") != original.tobytes("F"):
        raise RuntimeError("it copies wrongly")
    return "copies correctly"


def _check_modules() -> str:
    plain_in_use()  # a compiled module that is there but cannot be loaded is a failure
    return "all load"


def _check_compiled_modules() -> str:
    """Raise LookupError if plain Python stands in for the compiled modules."""
    if plain_in_use():
        why = "COLMAJOR_PLAIN=1 is set" if is_forced() else "they were not built"
        raise LookupError(f"{why}, so their plain twins are in use: the same results, but slower")
    return "in use"


def _check_lessons() -> str:
    """Check that the notebooks and the sample files are there."""
    if missing := [lesson.name for lesson in LESSONS if not lesson.notebook.is_file()]:
        raise FileNotFoundError(f"cannot find {', '.join(missing)}")
    sample("digits-images-idx3-ubyte.gz")
    return f"{len(LESSONS)} lessons, {sum(len(lesson.exercises) for lesson in LESSONS)} exercises"


def _check_scratch() -> str:
    (scratch() / "trial").write_bytes(bytes(2**20))
    return "can be written"


def _check_library(name: str) -> str:
    """Import a library, and return its version."""
    importlib.import_module(name)
    return importlib.metadata.version(name)


def _check_kernel() -> str:
    """Start the kernel that `colmajor lab` would, and import the course in it."""
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import KernelManager

    kernels = KernelSpecManager(kernel_dirs=[str(write_kernel() / "kernels")])
    manager = KernelManager(kernel_name="python3", kernel_spec_manager=kernels)
    manager.start_kernel(cwd=str(scratch()), stderr=subprocess.DEVNULL)
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(timeout=_KERNEL_TIMEOUT)
        client.execute("from colmajor.course import *", store_history=False)
        reply = client.get_shell_msg(timeout=_KERNEL_TIMEOUT)["content"]
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    if reply["status"] != "ok":
        raise RuntimeError(f"it starts, but cannot import colmajor: {reply.get('evalue')}")
    return f"starts, in the environment {Path(sys.prefix).name}"


def _check_optional(name: str) -> str:
    """Check that an optional part is installed and, if it is the compiler, that it works."""
    if not is_present(name):
        raise LookupError("not installed; the course goes on without it")
    if name != "compiler":
        return "installed"
    if not _cython.can_compile():
        raise RuntimeError("it is installed, but cannot build a %%cython cell")
    return "builds a %%cython cell"


# Starting JupyterLab


def serve(folder: Path, options: Sequence[str]) -> None:
    """Run JupyterLab until it is shut down. It prints its address."""
    # First on the path, this kernel wins over any `python3` that another environment installed.
    _prepend_to_path("JUPYTER_PATH", str(write_kernel()))
    _prepend_to_path("JUPYTER_CONFIG_PATH", str(_write_config()))
    # This one is for `!colmajor ...` in a cell, and for Jupyter's terminal.
    _prepend_to_path("PATH", sysconfig.get_path("scripts"))
    lab = importlib.import_module("jupyterlab.labapp").LabApp
    lab.launch_instance(argv=jupyter_arguments(folder, options))


def jupyter_arguments(folder: Path, options: Sequence[str]) -> list[str]:
    """Return our options, then the user's. The token and the address stay Jupyter's defaults."""
    has_index = (folder / f"{INDEX}.ipynb").exists()  # an instructor's own course may have none
    settings = {
        "--ServerApp.root_dir": str(folder.resolve()),
        "--LabApp.default_url": f"/lab/tree/{INDEX}.ipynb" if has_index else "/lab",
        # The course runs offline, and a class has no use for a notice about updates.
        "--LabApp.check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
        "--LabApp.news_url": "None",
        "--LabApp.extension_manager": "readonly",
    }
    if sys.platform != "win32" and not sys.stdout.isatty():
        # Jupyter would then start a login shell, which may reset the PATH that has `colmajor`.
        shell = os.environ.get("SHELL") or "sh"
        settings["--ServerApp.terminado_settings"] = repr({"shell_command": [shell]})
    arguments = [f"{name}={value}" for name, value in settings.items()]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        arguments.append("--allow-root")
    if not _has_display():
        arguments.append("--no-browser")  # or a text browser may take over the terminal
    # Jupyter refuses an option that comes twice, so the user's replaces ours.
    given = {option.partition("=")[0] for option in options}
    return [ours for ours in arguments if ours.partition("=")[0] not in given] + list(options)


def write_kernel() -> Path:
    """Write a kernel `python3` for this Python. Return the folder to put on JUPYTER_PATH."""
    home = scratch()
    folder = home / "kernels" / "python3"
    folder.mkdir(parents=True)
    # With the extension loaded from the start, a cell that is run too early says what to run first.
    extension = "--ext=colmajor.course._shell"
    kernel = {
        "argv": [sys.executable, "-m", "ipykernel_launcher", extension, "-f", "{connection_file}"],
        "display_name": "Python 3",
        "language": "python",
        "metadata": {"debugger": True},
    }
    (folder / "kernel.json").write_text(json.dumps(kernel), encoding="utf-8")
    return home


def _write_config() -> Path:
    """Turn off Jupyter's question about news. Return the folder for JUPYTER_CONFIG_PATH."""
    home = scratch()
    (home / "labconfig").mkdir()
    config = {"disabledExtensions": {"@jupyterlab/apputils-extension:announcements": True}}
    (home / "labconfig" / "page_config.json").write_text(json.dumps(config), encoding="utf-8")
    return home


def _has_display() -> bool:
    """Tell whether a graphical browser can be opened here."""
    if sys.platform in ("win32", "darwin"):
        return "SSH_CONNECTION" not in os.environ
    return any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))


def _prepend_to_path(variable: str, folder: str) -> None:
    """Put a folder first in an environment variable that lists folders."""
    os.environ[variable] = os.pathsep.join(filter(None, [folder, os.environ.get(variable)]))
