"""gzip and xz, told by content and read as one stream of unpacked bytes."""

import io
import os
import stat
import struct
from pathlib import Path
from typing import Any, BinaryIO, Self

from colmajor.errors import FormatError

_GZIP = b"\x1f\x8b"
_XZ = b"\xfd7zXZ\0"
_BEST_DEFLATE_RATIO = 1032  # 258 bytes from two bits
_XZ_MEMORY = 512 << 20  # a header may ask for 4 GiB; `xz -9` needs 65 MiB
_PACKED_STEP_BYTES = 128 << 10
STEP_BYTES = 1 << 20  # unpacked at a time


class Unpacked:
    """The bytes of a file, unpacked if need be. Damage to the packing raises FormatError.

    Attributes
    ----------
    packing : str
        "gzip", "xz", or "" for a plain file.
    stored_bytes : int or None
        The size of the file as it is; None for a pipe.
    position : int
        How many unpacked bytes have been read.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.position = 0
        self._file = io.BufferedReader(io.FileIO(os.fspath(path)))
        status = os.fstat(self._file.fileno())
        self.stored_bytes = status.st_size if stat.S_ISREG(status.st_mode) else None
        start = self._file.peek(len(_XZ))
        self.packing = "gzip" if start.startswith(_GZIP) else "xz" if start.startswith(_XZ) else ""
        if self.packing:
            self._decompressor, self._damage = _decompressor(self.packing)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()

    def read_into(self, buffer: memoryview) -> int:
        """Fill `buffer`, unless the bytes end first, and return how many there were."""
        filled = 0
        while filled < len(buffer):
            part = buffer[filled : filled + STEP_BYTES]
            count = self._unpack_into(part) if self.packing else self._file.readinto(part)
            if not count:
                break
            filled += count
            self.position += count
        return filled

    def _unpack_into(self, buffer: memoryview) -> int:
        # GzipFile would be shorter, but it reads ahead, and at a cut it drops what it had read.
        while True:
            packed = b""
            if self._decompressor.eof:
                if not (packed := self._next_stream()):
                    return 0
            elif self._decompressor.needs_input:
                packed = self._file.read(_PACKED_STEP_BYTES)
            try:
                unpacked = self._decompressor.decompress(packed, len(buffer))
            except self._damage as error:
                cause = f"its {self.packing} stream is damaged: {error}"
                raise FormatError(self.path, cause) from None
            if unpacked:
                buffer[: len(unpacked)] = unpacked
                return len(unpacked)
            if not (packed or self._decompressor.eof or self._file.peek(1)):
                raise self._cut_off()

    def _next_stream(self) -> bytes:
        """Begin the next of several streams in a file. Any other tail is ignored, as gzip does."""
        packed: bytes = self._decompressor.unused_data
        if len(packed) < _PACKED_STEP_BYTES // 2:  # so that a header comes in one piece
            packed += self._file.read(_PACKED_STEP_BYTES // 2)
        packed = packed.lstrip(b"\0")
        if not packed.startswith(_GZIP if self.packing == "gzip" else _XZ):
            return b""
        self._decompressor, _ = _decompressor(self.packing)
        return packed

    def read(self, count: int) -> bytes:
        buffer = bytearray(count)
        return bytes(buffer[: self.read_into(memoryview(buffer))])

    def skip(self, count: int) -> int:
        """Pass over up to `count` bytes without keeping them, and return how many there were."""
        start = self.position
        scratch = memoryview(bytearray(min(count, STEP_BYTES)))
        while (left := start + count - self.position) and self.read_into(scratch[:left]):
            pass
        return self.position - start

    def size(self) -> int | None:
        """The unpacked size, where the file tells it without being unpacked."""
        if self.stored_bytes is None or self.packing == "gzip":
            return None
        if not self.packing:
            return self.stored_bytes
        with self.path.open("rb") as file:
            return _xz_size(file, self.stored_bytes)

    def most_bytes(self) -> int | None:
        """A size that the unpacked bytes cannot exceed."""
        if self.packing == "gzip" and self.stored_bytes is not None:
            return self.stored_bytes * _BEST_DEFLATE_RATIO
        return self.size()

    def claims(self, size: int) -> bool:
        """Does the file say that it unpacks to `size`? gzip knows only the low 32 bits."""
        if self.packing != "gzip" or self.stored_bytes is None:
            return self.size() == size
        with self.path.open("rb") as file:
            file.seek(max(self.stored_bytes - 4, 0))
            return int.from_bytes(file.read(4), "little") == size % 2**32

    def check_ending(self) -> None:
        """A whole xz file ends in "YZ", so a cut shows without any unpacking. gzip has no mark."""
        if self.packing == "xz" and self.stored_bytes is not None:
            with self.path.open("rb") as file:
                file.seek(max(self.stored_bytes - STEP_BYTES, 0))
                if not file.read().rstrip(b"\0").endswith(b"YZ"):
                    raise self._cut_off()

    def _cut_off(self) -> FormatError:
        cause = f"cut off: its {self.packing} stream stops before its end"
        return FormatError(self.path, cause, self.stored_bytes)


def _decompressor(packing: str) -> tuple[Any, Any]:
    """A decompressor for one stream, and what it raises. The two kinds work alike."""
    if packing == "gzip":
        from isal import igzip_lib

        return igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP), igzip_lib.IsalError
    import lzma

    return lzma.LZMADecompressor(lzma.FORMAT_XZ, memlimit=_XZ_MEMORY), lzma.LZMAError


def _xz_size(file: BinaryIO, end: int) -> int | None:
    """Add up the sizes in the index that ends an xz file; None unless it is one sound stream."""
    if end < 32:
        return None
    file.seek(end - 12)
    index_words, signature = struct.unpack("<4xI2x2s", file.read(12))
    index_bytes = 4 * (index_words + 1)
    if signature != b"YZ" or index_bytes > min(end - 24, STEP_BYTES):
        return None
    file.seek(end - 12 - index_bytes)
    numbers, number, shift = [], 0, 0
    for byte in file.read(index_bytes - 4):  # varints: a zero, a count, then pairs of sizes
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80 or shift > 63:
            numbers.append(number)
            number = shift = 0
    sizes = numbers[2 : 2 + 2 * numbers[1]] if len(numbers) > 1 else []
    packed = sum(size + -size % 4 for size in sizes[::2])
    return sum(sizes[1::2]) if 12 + packed + index_bytes + 12 == end else None
