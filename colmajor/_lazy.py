"""Let a package load each of its names on first use."""

import ast
import importlib
import sys
from collections.abc import Callable
from pathlib import Path


def lazy_exports(package: str) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """Return the `__getattr__` and `__dir__` of a package that imports under `TYPE_CHECKING`.

    Python skips those imports, and `__getattr__` carries each out when its name is first asked
    for. So the list is written once, and looking at a .npy costs neither h5py nor IPython.
    """
    namespace = vars(sys.modules[package])
    statements = ast.parse(Path(namespace["__file__"]).read_bytes()).body
    module_of = {
        alias.name: str(line.module)
        for block in statements
        if isinstance(block, ast.If)
        for line in block.body
        if isinstance(line, ast.ImportFrom)
        for alias in line.names
    }

    def get(name: str) -> object:
        if name not in module_of:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        if module_of[name] == package:
            return importlib.import_module(f"{package}.{name}")
        namespace[name] = getattr(importlib.import_module(module_of[name]), name)
        return namespace[name]

    return get, lambda: list(namespace["__all__"])
