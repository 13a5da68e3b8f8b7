"""Let a package load each of its names on first use."""

import importlib
import sys
from collections.abc import Callable


def lazy_exports(
    package: str, **module_of: str
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """Return a package's `__getattr__` and `__dir__`. Unlisted exports are its subpackages."""
    namespace = vars(sys.modules[package])

    def get(name: str) -> object:
        if name in module_of:
            namespace[name] = getattr(importlib.import_module(module_of[name], package), name)
            return namespace[name]
        if name in namespace["__all__"]:
            return importlib.import_module(f".{name}", package)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return get, lambda: list(namespace["__all__"])
