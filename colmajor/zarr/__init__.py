"""Zarr 2 and 3, through the `zarr` library. Internal."""

import typing as _typing

from colmajor._lazy import lazy_exports as _lazy_exports

if _typing.TYPE_CHECKING:
    from colmajor.zarr._format import FORMAT as FORMAT
else:
    __getattr__, __dir__ = _lazy_exports(__name__)

__all__: list[str] = []
