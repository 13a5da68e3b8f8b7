"""NumPy's .npy files: read a header, or rewrite a file in the other order."""

from colmajor.npy._header import Header, read_header

__all__ = ["Header", "read_header"]
