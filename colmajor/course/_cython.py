"""The lessons' `%%cython` magic, and the compiling of a cell.

A cell that fails to compile removes its functions from the notebook. Otherwise `check` would go on
judging the last version that did compile, and give a tick to code that is not on the screen.

A module that uses typed memoryviews carries some 25,000 lines of C to support them. From version
3.1 Cython can put those in one shared module, so that only the first such cell pays for them.
"""

import contextlib
import functools
import hashlib
import importlib.util
import io
import os
import re
import sys
import sysconfig
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from colmajor._compiler import build_with_zig, find_zig
from colmajor.course._folders import scratch
from colmajor.course._notebooks.cells import function_names
from colmajor.course._outdated import (
    COMPILE_ADVICE,
    NOT_COMPILED,
    Outdated,
    is_compiled_cell,
    outdated,
)
from colmajor.course._parts import available

_COMMENTS = re.compile(r"(?s)\"\"\".*?\"\"\"|'''.*?'''|#[^\n]*")
_COSMETIC_OPTIONS = {"-a", "--annotate", "--annotate-fullc", "-3", "-f", "--force", "--verbose"}
_SHARED_MODULE = "_colmajor_cython_shared"
_MEMORYVIEW = re.compile(r"\w\s*\[\s*:")
_SUFFIX: str = sysconfig.get_config_var("EXT_SUFFIX")


class CythonMagic:
    """The `%%cython` magic of one IPython shell."""

    # The grader sets this. Then cells are not optimised, and may be there compiled already.
    store: Path | None = None

    def __init__(self, shell: Any) -> None:
        self._shell = shell

    def cython(self, line: str, cell: str) -> object:
        """Compile this cell with Cython and import what it defines."""
        if not available("compiler"):
            return None
        code = _COMMENTS.sub("", cell)
        # A mistyped `def` line defines nothing, but still has the function's name in it.
        headings = re.findall(r"(?m)^\S.*|\w+\s*\(", code)
        mentioned = filter(self._is_compiled, re.findall(r"\w+", " ".join(headings)))
        names = {*function_names(code, nested=True), *mentioned}
        self._remove(names, COMPILE_ADVICE)
        try:
            return self._compile(line, cell)
        except CompileError as error:
            print(error, file=sys.stderr)
            errors = re.findall(r"(?m)^line \d+:.*", str(error))[:3]
            self._remove(names, "\n".join(errors) or COMPILE_ADVICE)
            return None
        finally:
            for name in names & self._shell.user_ns.keys():
                del outdated[name]
                if self._is_compiled(name):  # by Cython's own magic, it would lack its text
                    self._shell.user_ns[name].__globals__.setdefault("__source__", cell)

    def _compile(self, line: str, cell: str) -> object:
        """Compile a cell and add its names to the notebook. `line` holds the magic's options."""
        options = set(line.split())
        if self.store:
            options -= _COSMETIC_OPTIONS  # nobody sees the grader's output
        if options:
            return _cythons_own_magics(self._shell).cython(line, cell)
        module = build(cell, optimise=not self.store, store=self.store)
        public = {name: value for name, value in vars(module).items() if not name.startswith("_")}
        self._shell.push(public)
        return None

    def _is_compiled(self, name: str) -> bool:
        return is_compiled_cell(self._shell.user_ns.get(name))

    def _remove(self, names: Iterable[str], why: str) -> None:
        """Remove functions from the notebook, and note why for `check` to report."""
        for name in names:
            self._shell.user_ns.pop(name, None)
            outdated[name] = Outdated(None, NOT_COMPILED, why)


class CompileError(Exception):
    """Raised when a cell does not compile. The message is the compiler's."""


def build(source: str, *, optimise: bool = True, store: Path | None = None) -> ModuleType:
    """Compile and import the body of a cell.

    Processes that name the same folder as their `store` use what the others have compiled.
    """
    for path in compile_cell(source, optimise=optimise, store=store):
        module = _import_file(path)
    vars(module)["__source__"] = "\n" + source  # for the checker, which quotes lines
    return module


def compile_cell(source: str, *, optimise: bool, store: Path | None) -> list[Path]:
    """Compile the body of a cell without running it. Return the modules to import, its own last."""
    name = "_cell_" + hashlib.sha256(f"{optimise}{source}".encode()).hexdigest()[:16]
    own = _find_or_build(name, store, lambda: _build_cell(name, source, optimise=optimise))
    if _uses_shared(source):
        return [_find_or_build(_SHARED_MODULE, store, _build_shared), own]
    return [own]


def can_compile() -> bool:
    """Tell whether a small cell can be compiled, imported and run."""
    try:
        return bool(build("def answer():\n    return 6 * 7\n", optimise=False).answer() == 42)
    except (CompileError, ImportError):
        return False


def _cythons_own_magics(shell: Any) -> Any:
    """Return Cython's own magics, which take options, set up to build with zig if need be."""
    magics = importlib.import_module("Cython.Build.IpythonMagic").CythonMagics(shell)
    if zig := find_zig():
        magics._build_extension = lambda extension, folder, **_: build_with_zig(
            zig, extension, os.path.join(folder, extension.name + _SUFFIX)
        )
    return magics


@functools.cache
def _build_folder() -> Path:
    """Return the scratch folder in which this process compiles."""
    return scratch()


def _cython_compiler() -> Any:
    """Import Cython's compiler, which is slow to load, on first use."""
    return importlib.import_module("Cython.Compiler.Main")


def _uses_shared(source: str) -> bool:
    """Tell whether a cell has memoryviews, and this Cython can share their support code."""
    return bool(
        _MEMORYVIEW.search(source) and importlib.util.find_spec("Cython.Build.SharedModule")
    )


def _build_shared() -> Path:
    """Build the module that holds the support code for memoryviews."""
    source = _build_folder() / f"{_SHARED_MODULE}.c"
    options = _cython_compiler().CompilationOptions(
        language_level=3, shared_c_file_path=str(source)
    )
    importlib.import_module("Cython.Build.SharedModule").generate_shared_module(options)
    return _compile_c(source, optimise=False)


def _build_cell(name: str, source: str, *, optimise: bool) -> Path:
    """Translate a cell to C and compile that. Return the extension module's path."""
    options = {"shared_utility_qualified_name": _SHARED_MODULE} if _uses_shared(source) else {}
    pyx = _build_folder() / f"{name}.pyx"
    # The empty line stands for `%%cython`, so that line numbers are those of the cell.
    pyx.write_text("\n" + source, encoding="utf-8")
    errors = io.StringIO()
    with contextlib.redirect_stderr(errors):
        settings = _cython_compiler().CompilationOptions(language_level=3, **options)
        failed = _cython_compiler().compile(str(pyx), settings).num_errors
    if failed:
        text = re.sub(rf"(?m)^.*{pyx.name}:(\d+):\d+:", r"line \1:", errors.getvalue())
        raise CompileError(text.strip())
    return _compile_c(pyx.with_suffix(".c"), optimise=optimise)


def _compile_c(source: Path, *, optimise: bool) -> Path:
    """Turn C into an extension module beside it."""
    import numpy as np

    setuptools = importlib.import_module("setuptools")
    flags = [] if sys.platform == "win32" else ["-O2" if optimise else "-O0", "-g0", "-w"]
    extension = setuptools.Extension(
        source.stem, [str(source)], include_dirs=[np.get_include()], extra_compile_args=flags
    )
    command = setuptools.Distribution({"ext_modules": [extension]}).get_command_obj("build_ext")
    command.build_lib = command.build_temp = str(source.parent)
    command.ensure_finalized()
    with importlib.import_module("Cython.Utils").captured_fd(2) as errors:
        try:
            if zig := find_zig():
                build_with_zig(zig, extension, command.get_ext_fullpath(extension.name))
            else:
                command.run()
        except (setuptools.errors.CCompilerError, setuptools.errors.BaseError) as error:
            text = errors().decode(errors="replace") or str(error)
            raise CompileError(text.replace(f"{source.parent}{os.sep}", "").strip()) from None
    return source.with_name(source.stem + _SUFFIX)


def _find_or_build(name: str, store: Path | None, make: Callable[[], Path]) -> Path:
    """Return a module's path. If it was not compiled before, make it and try to store it."""
    for folder in (store, _build_folder()):
        if folder and (folder / (name + _SUFFIX)).exists():
            return folder / (name + _SUFFIX)
    made = make()
    # A confined notebook may not write there, and on Windows another's copy may be in use.
    with contextlib.suppress(OSError):
        return made.replace(store / made.name) if store else made
    return made


def _import_file(path: Path) -> ModuleType:
    """Import an extension module from its path, unless it is imported already."""
    name = path.name.removesuffix(_SUFFIX)
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError(f"cannot load {path}")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.modules[name] = module
    return module
