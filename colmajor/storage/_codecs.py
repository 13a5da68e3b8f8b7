"""The codecs: each way in which a file's bytes may be compressed or filtered."""

import struct
from typing import Protocol

# The methods that a whole file announces by its first bytes.
SIGNATURES = {"gzip": b"\x1f\x8b", "xz": b"\xfd7zXZ\0"}

_MAX_WINDOW_BYTES = 512 << 20  # a header may ask liblzma for 4 GiB; `xz -9` needs 65 MiB


class Decompressor(Protocol):
    """What the decompressors of isal, lzma and bz2 have in common."""

    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int) -> bytes: ...


def decompressor(method: str, settings: bytes = b"") -> Decompressor:
    """Begin a stream of gzip, zlib, xz, lzma, bzip2 or bare "deflated". lzma needs `settings`."""
    import lzma

    from isal import igzip_lib

    if method == "xz":
        return lzma.LZMADecompressor(lzma.FORMAT_XZ, memlimit=_MAX_WINDOW_BYTES)
    if method == "lzma":
        bits, window = struct.unpack("<BI", settings)
        options = {"lc": bits % 9, "lp": bits // 9 % 5, "pb": bits // 45}
        options |= {"id": lzma.FILTER_LZMA1, "dict_size": min(window, _MAX_WINDOW_BYTES // 2)}
        return lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=[options])
    if method == "bzip2":
        import bz2

        return bz2.BZ2Decompressor()
    wrappers = {"gzip": igzip_lib.DECOMP_GZIP, "zlib": igzip_lib.DECOMP_ZLIB}
    return igzip_lib.IgzipDecompressor(wrappers.get(method, igzip_lib.DECOMP_DEFLATE))


def stream_errors() -> tuple[type[Exception], ...]:
    """What a damaged stream makes a `decompressor` raise."""
    import lzma

    from isal import isal_zlib

    return isal_zlib.error, lzma.LZMAError, struct.error, OSError  # type: ignore[return-value]
