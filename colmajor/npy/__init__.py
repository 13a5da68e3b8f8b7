"""NumPy's .npy files: read a header, or rewrite a file in the other order."""

import typing as _typing

from colmajor._lazy import lazy_exports as _lazy_exports

if _typing.TYPE_CHECKING:
    from colmajor.npy._document import FORMAT as FORMAT, describe_npy as describe_npy
    from colmajor.npy._format import Header, array_in as array_in, read_header
    from colmajor.npy._npz import NPZ_FORMAT as NPZ_FORMAT
    from colmajor.npy._reorder import reorder
else:
    __getattr__, __dir__ = _lazy_exports(__name__)

__all__ = ["Header", "read_header", "reorder"]
