"""The header of an IDX file.

    offset  bytes     meaning
    0       2         zero
    2       1         the type of an element: a key of TYPES
    3       1         the rank: how many axes there are
    4       4 × rank  the length of each axis, unsigned and big-endian
    then              the elements, big-endian, in C order

The first four bytes, read as one big-endian integer, are the "magic number": 0x00000803 = 2051 for
MNIST's images (bytes, three axes) and 0x00000801 = 2049 for its labels (bytes, one axis).

NumPy is not imported here, so that a command that only passes bytes along starts at once.
"""

import math
import struct
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from colmajor._limits import MAX_RANK
from colmajor._text import counted
from colmajor.errors import FormatError

MAGIC_BYTES = 4
MAX_LENGTH = 2**32 - 1


class ElementType(NamedTuple):
    name: str  # as NumPy calls it
    itemsize: int
    letter: str  # as the struct module calls it


TYPES = {
    0x08: ElementType("uint8", 1, "B"),
    0x09: ElementType("int8", 1, "b"),
    0x0B: ElementType("int16", 2, "h"),
    0x0C: ElementType("int32", 4, "i"),
    0x0D: ElementType("float32", 4, "f"),
    0x0E: ElementType("float64", 8, "d"),
}

# What turns up under the name of a data set, by how it starts.
_IMPOSTORS = {
    b"<": "a web page or XML, not IDX: the download failed, and the server's answer was saved",
    b"version https://git-lfs": "a Git LFS pointer, not IDX: `git lfs pull` fetches the data",
    b"PK\x03\x04": "a zip archive, not IDX: unpack it first",
    b"BZh": "compressed with bzip2: unpack it first (gzip and xz need no unpacking)",
    b"\x1f\x8b": "compressed twice: unpack it once with gzip",
    b"\x93NUMPY": "a NumPy .npy file, not IDX",
    b"\x89HDF": "an HDF5 file, not IDX",
}


class Header(NamedTuple):
    code: int
    shape: tuple[int, ...]

    @property
    def element(self) -> ElementType:
        return TYPES[self.code]

    @property
    def dtype(self) -> str:
        """The type of the elements as they lie in the file, in NumPy's spelling."""
        return ">" + self.element.letter

    @property
    def data_offset(self) -> int:
        return MAGIC_BYTES + 4 * len(self.shape)

    @property
    def data_bytes(self) -> int:
        return math.prod(self.shape) * self.element.itemsize

    @property
    def file_bytes(self) -> int:
        return self.data_offset + self.data_bytes

    def to_bytes(self) -> bytes:
        return struct.pack(f">2xBB{len(self.shape)}I", self.code, len(self.shape), *self.shape)

    def byteswapped(self) -> "Header":
        """What was meant, if the writer forgot that the lengths are big-endian."""
        lengths = (int.from_bytes(length.to_bytes(4, "big"), "little") for length in self.shape)
        return Header(self.code, tuple(lengths))


def is_magic(magic: bytes) -> bool:
    return len(magic) == MAGIC_BYTES and magic[:2] == b"\0\0" and magic[2] in TYPES


def read_header(read: Callable[[int], bytes], path: Path) -> Header:
    """Parse the header that `read(count)` yields, or say what the file is instead."""
    magic = read(MAGIC_BYTES)
    if not is_magic(magic):
        raise _not_idx(path, magic + read(256))
    code, rank = magic[2:]
    if rank > MAX_RANK:
        raise FormatError(path, "too many axes", 3, f"at most {MAX_RANK}", str(rank))
    lengths = read(4 * rank)
    if len(lengths) < 4 * rank:
        expected = f"{4 * rank} bytes for the lengths of {counted(rank, 'axis', 'axes')}"
        raise FormatError(path, "cut off in its header", MAGIC_BYTES, expected, str(len(lengths)))
    return Header(code, struct.unpack(f">{rank}I", lengths))


def _not_idx(path: Path, start: bytes) -> FormatError:
    magic = start[:MAGIC_BYTES]
    if not start:
        return FormatError(path, "empty, not IDX", 0)
    if is_magic(magic[::-1]):
        cause = "its header is little-endian, but IDX is big-endian"
        return FormatError(path, cause, 0, magic[::-1].hex(" "), magic.hex(" "))
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip()
    for signature, cause in _IMPOSTORS.items():
        if text.startswith(signature):
            return FormatError(path, cause, 0)
    if len(magic) < MAGIC_BYTES:
        return FormatError(path, "cut off in its magic number", 0, "4 bytes", str(len(magic)))
    if magic[:2] == b"\0\0":
        known = ", ".join(f"{code:02x}" for code in TYPES)
        return FormatError(
            path, "not IDX: unknown type code", 2, f"one of {known}", magic[2:3].hex()
        )
    return FormatError(path, "not IDX: wrong magic number", 0, "00 00", magic[:2].hex(" "))


def without_path(error: FormatError) -> str:
    """The message as a description shows it: a saved notebook must hold no folder."""
    return str(FormatError("", *error.args[1:])).removeprefix(": ")
