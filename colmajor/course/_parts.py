"""The optional parts of an installation: whether each is there, and how to get it."""

import functools
import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass

from colmajor._compiler import has_compiler, has_headers
from colmajor._text import close_names, pip_install


def available(part: str) -> bool:
    """Tell whether an optional part is installed. If it is not, print how to get it.

    Parameters
    ----------
    part : {"compiler", "leveldb", "plugins", "codecs", "dask", "zarr", "torch"}

    Returns
    -------
    bool

    See Also
    --------
    doctor : Try every part of the installation.

    Examples
    --------
    >>> from colmajor.course import available
    >>> if available("leveldb"):  # doctest: +SKIP
    ...     import plyvel
    """
    if not is_present(part):
        print(f"Skipped. {absence(part)} The lesson goes on without it.")
    return is_present(part)


@functools.cache
def is_present(part: str) -> bool:
    """Tell whether an optional part is installed, without printing anything."""
    if part not in PARTS:
        raise ValueError(f"no optional part is called {part!r}; {close_names(part, PARTS)}")
    return PARTS[part].probe()


def absence(part: str) -> str:
    """Return a sentence or two on which part is missing, and how to get it."""
    if sys.platform == "emscripten":
        return f"This needs {PARTS[part].title}, which is missing in this browser."
    return (
        f"This needs {PARTS[part].title}, which is missing here. "
        f"To get it, {PARTS[part].cure()}, then restart the kernel."
    )


@dataclass(frozen=True)
class Part:
    """An optional part of the installation."""

    title: str
    probe: Callable[[], bool]  # tells whether it is installed
    cure: Callable[[], str]  # how to get it; the command differs between a cell and a terminal


def _can_import(module: str) -> bool:
    try:
        importlib.import_module(module)
    except ImportError:
        return False
    return True


def _library(title: str, module: str, package: str) -> Part:
    """Return the part for a library that pip can install."""
    return Part(title, lambda: _can_import(module), lambda: pip_install(package))


_SYSTEM_COMPILER_ADVICE = {
    "darwin": "run `xcode-select --install` in a terminal",
    "win32": 'install the Microsoft C++ Build Tools, with "Desktop development with C++"',
}


def _compiler_advice() -> str:
    """Return how to get a C compiler on this system."""
    if not has_headers():
        return "install gcc and Python's headers (`sudo apt install build-essential python3-dev`)"
    own = _SYSTEM_COMPILER_ADVICE.get(
        sys.platform, "install gcc (`sudo apt install build-essential`)"
    )
    return f"{pip_install('ziglang')}, or {own}"


PARTS = {
    "compiler": Part("a C compiler", has_compiler, _compiler_advice),
    "leveldb": Part(
        "plyvel (LevelDB)",
        lambda: _can_import("plyvel"),
        lambda: f"{pip_install('plyvel')}, or with conda `conda install -c conda-forge plyvel`",
    ),
    "plugins": _library("hdf5plugin (more HDF5 filters)", "hdf5plugin", "hdf5plugin"),
    "codecs": _library("imagecodecs (those filters on threads)", "imagecodecs", "imagecodecs"),
    "dask": _library("Dask", "dask.array", '"dask[array]"'),
    "zarr": _library("Zarr", "zarr", "zarr"),
    "torch": _library("PyTorch", "torch", "torch"),
}
