"""NumPy's .npy files: read a header, or rewrite a file in the other order."""

from colmajor.npy._header import Header, read_header
from colmajor.npy._reorder import reorder

__all__ = ["Header", "read_header", "reorder"]
