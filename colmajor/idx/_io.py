"""The IDX format: a header of a few bytes, and then the elements.

    offset  bytes     meaning
    0       2         zero
    2       1         the type of an element: a key of TYPES
    3       1         the rank: how many axes there are
    4       4 × rank  the length of each axis, unsigned and big-endian
    then              the elements, big-endian, in C order

The first four bytes, read as one big-endian integer, are the "magic number": 0x00000803 = 2051 for
MNIST's images (bytes, three axes) and 0x00000801 = 2049 for its labels (bytes, one axis).

The whole file may be compressed with gzip or xz.

An element lies at `Header.data_offset`, plus its number in C order times the size of an element.

NumPy is imported only inside the functions that make or take an array, so that
`colmajor convert-mnist`, which only passes bytes along through `Reader`, starts quickly.
"""

from __future__ import annotations

import io
import math
import struct
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from colmajor._storage.identify import identify
from colmajor._storage.sources import STEP_BYTES, Decompressed, Source, open_decompressed
from colmajor._storage.staging import staged
from colmajor._system import MAX_DECOMPRESSED_BYTES, MAX_RANK, StrPath, as_path
from colmajor._text import byte_size, counted
from colmajor.errors import FormatError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

MAGIC_BYTES = 4
TYPE_OFFSET, RANK_OFFSET = 2, 3
LENGTH_BYTES = 4  # of each axis
MAX_LENGTH = 2**32 - 1
_MAX_SURPLUS_BYTES = 64 << 20  # unpacked past the last element, only to reach the checksum
_TRUSTED_BYTES = 64 << 20  # allocated without checking the header; MNIST's largest file has 45 MiB
_BLOCK_ELEMENTS = 1 << 18  # written at once
_IDENTIFYING_BYTES = 512  # enough to tell what else a file is


class ElementType(NamedTuple):
    """One of the six types that an element can have."""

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
CODES = {element.name: code for code, element in TYPES.items()}


class Header(NamedTuple):
    """What an IDX file says about its array."""

    code: int  # a key of TYPES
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
        """The byte at which the elements begin."""
        return MAGIC_BYTES + LENGTH_BYTES * len(self.shape)

    @property
    def data_bytes(self) -> int:
        return math.prod(self.shape) * self.element.itemsize

    @property
    def file_bytes(self) -> int:
        """The size that the whole file should have, once unpacked."""
        return self.data_offset + self.data_bytes

    def to_bytes(self) -> bytes:
        """Return the header as it lies in the file."""
        return struct.pack(f">2xBB{len(self.shape)}I", self.code, len(self.shape), *self.shape)


# ---- Whole arrays


def read(path: StrPath) -> NDArray[Any]:
    """Read an IDX file of any type and rank.

    Parameters
    ----------
    path : str or os.PathLike
        The file: plain, gzip or xz. Its content tells which; its name does not matter.

    Returns
    -------
    numpy.ndarray
        A new, writable array in C order and in this machine's byte order.

    Raises
    ------
    colmajor.FormatError
        If the file is not IDX, is cut off or damaged, has more than 64 axes, or is compressed
        and would unpack to more than 16 GiB. Bytes after the last element are damage too.

    See Also
    --------
    write : Write an array as an IDX file.
    colmajor.read : Read part of an array, from a file of any format and in either order.

    Examples
    --------
    >>> import colmajor as cm
    >>> from pathlib import Path
    >>> _ = Path("tiny").write_bytes(bytes.fromhex("00 00 0b 01  00 00 00 02  00 07  01 00"))
    >>> cm.idx.read("tiny")
    array([  7, 256], dtype=int16)
    """
    with Reader(as_path(path)) as reader:
        array = _allocate(reader)
        if array.size:
            reader.read_into(array.reshape(-1).view("u1").data)
        reader.finish()
    if array.itemsize > 1 and sys.byteorder == "little":
        array.byteswap(inplace=True)
    return array


def _allocate(reader: Reader) -> NDArray[Any]:
    """Return an empty array for the file's elements, or raise if the header cannot be right."""
    import numpy as np

    header, source = reader.header, reader.source
    is_stream = source.compression or source.size is None
    if is_stream and header.data_bytes > MAX_DECOMPRESSED_BYTES:
        limit, promise = byte_size(MAX_DECOMPRESSED_BYTES), byte_size(header.data_bytes)
        cause = "too large to unpack into memory"
        raise FormatError(reader.path, cause, MAGIC_BYTES, f"at most {limit}", promise)
    if math.prod(side for side in header.shape if side) * header.element.itemsize > sys.maxsize:
        cause = f"shape {header.shape} is too large for an array, even an empty one"
        raise FormatError(reader.path, cause, MAGIC_BYTES)
    if header.data_bytes > _TRUSTED_BYTES and not source.claims(header.file_bytes):
        _check_by_unpacking(reader)
    try:
        return np.empty(header.shape, header.element.name)
    except MemoryError:
        _check_by_unpacking(reader)  # the size at the end of a compressed file may be wrong too
        size = byte_size(header.data_bytes)
        raise MemoryError(f"{reader.path}: not enough memory for its {size}") from None


def _check_by_unpacking(reader: Reader) -> None:
    """Raise FormatError if a compressed file is shorter than its header says.

    This unpacks it a first time and keeps nothing, so that a wrong header cannot cause a huge
    allocation. A pipe cannot be read twice, and is not checked.
    """
    if isinstance(reader.source, Decompressed) and reader.source.packed.size is not None:
        with Reader(reader.path) as trial:
            trial.finish()


def write(path: StrPath, array: ArrayLike, *, overwrite: bool = False) -> None:
    """Write an array as an IDX file, which appears whole or not at all.

    Parameters
    ----------
    path : str or os.PathLike
        Where to write. A name that ends in ``.gz`` or ``.xz`` is compressed accordingly, with no
        time stamp, so that equal arrays give equal files.
    array : array_like
        Of uint8, int8, int16, int32, float32 or float64, with any rank, layout and byte order.
    overwrite : bool
        Whether to replace a file that is already there.

    Raises
    ------
    ValueError
        If IDX has no code for the array's type. Nothing is ever cast to fit.

    See Also
    --------
    read : Read an IDX file.
    colmajor.convert : Write an IDX file from another file, without loading the array.

    Examples
    --------
    >>> import numpy as np
    >>> import colmajor as cm
    >>> from pathlib import Path
    >>> cm.idx.write("tiny", np.array([7, 256], np.int16))
    >>> Path("tiny").read_bytes().hex(" ")
    '00 00 0b 01 00 00 00 02 00 07 01 00'
    """
    import numpy as np

    from colmajor._memory.casting import check_unmasked
    from colmajor._memory.tensors import from_tensor

    check_unmasked(array, "the array")
    target, array = as_path(path), np.asarray(from_tensor(array))
    try:
        header = header_for(array.dtype.name, array.shape)
    except ValueError as error:
        raise ValueError(f"{target}: {error}") from None
    # The iterator reorders and swaps a block at a time, so the array is never copied whole.
    blocks = np.nditer(
        array,
        flags=["external_loop", "buffered", "zerosize_ok"],
        op_dtypes=[np.dtype(header.dtype)],
        order="C",
        buffersize=_BLOCK_ELEMENTS,
    )
    with (
        staged(target, overwrite=overwrite) as draft,
        draft.open("wb") as file,
        _compressor(file, target.suffix.lower()) as stream,
    ):
        stream.write(header.to_bytes())
        for block in blocks:
            stream.write(np.ascontiguousarray(block).data)


def _compressor(file: io.BufferedWriter, suffix: str) -> AbstractContextManager[io.BufferedIOBase]:
    """Return a stream that writes to `file`, compressing if the suffix asks for it."""
    if suffix == ".gz":
        import gzip

        return gzip.GzipFile(filename="", mode="wb", compresslevel=6, fileobj=file, mtime=0)
    if suffix == ".xz":
        import lzma

        return lzma.LZMAFile(file, "wb")
    return nullcontext(file)


# ---- A block at a time


class Reader:
    """An open IDX file, whose elements are read from first to last.

    Opening raises FormatError if the file is too small for what its header promises.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with ExitStack() as on_failure:
            self.source = on_failure.enter_context(open_decompressed(path))
            self.header = read_header(self.source)
            check_plausible(self.header, self.source)
            on_failure.pop_all()
        self._position = self.header.data_offset

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.source.close()

    def read_into(self, buffer: memoryview) -> None:
        """Fill `buffer` with the next elements, as they lie in the file."""
        count = self.source.fill(buffer, self._position)
        self._position += count
        if count < len(buffer):
            check_size(self.header, self.source.name, self._position)

    def finish(self) -> None:
        """Read to the end, which verifies a compressed file's checksum. Refuse surplus bytes."""
        end, size = self.header.file_bytes, self.source.size
        if self.source.compression or size is None:
            size = self._position
            while data := self.source.read(size, STEP_BYTES):
                size += len(data)
                if size > end + _MAX_SURPLUS_BYTES:
                    raise FormatError(self.path, "holds far more than its header says", end)
        check_size(self.header, self.source.name, size)
        if size > end:
            raise surplus_error(self.source.name, end)


def surplus_error(name: str, end: int) -> FormatError:
    """Return the error for a file that goes on past `end`, where its header says that it ends."""
    cure = "`convert` with --leave-out :damage keeps the elements that it counts"
    cause = f"bytes follow its last element, so its header may count too few; {cure}"
    return FormatError(name, cause, end)


# ---- The header, and the checks of it


def header_for(type_name: str, shape: tuple[int, ...]) -> Header:
    """Return the header for an array, or raise ValueError if IDX cannot hold it."""
    if type_name not in CODES:
        known = ", ".join(CODES)
        raise ValueError(f"IDX cannot hold {type_name}; use .astype() to choose one of {known}")
    if any(length > MAX_LENGTH for length in shape):
        raise ValueError(f"an axis of shape {shape} is too long for IDX's 32 bits")
    return Header(CODES[type_name], shape)


def is_magic(magic: bytes) -> bool:
    """Return whether these four bytes can begin an IDX file."""
    return len(magic) == MAGIC_BYTES and magic[:2] == b"\0\0" and magic[TYPE_OFFSET] in TYPES


def read_header(source: Source) -> Header:
    """Return the header, or raise a FormatError that says what the file is instead."""
    magic = source.read(0, MAGIC_BYTES)
    if not is_magic(magic):
        start = magic + source.read(len(magic), _IDENTIFYING_BYTES - MAGIC_BYTES)
        raise _not_idx_error(source.name, start)
    code, rank = magic[TYPE_OFFSET], magic[RANK_OFFSET]
    if rank > MAX_RANK:
        limit = f"at most {MAX_RANK}"
        raise FormatError(source.name, "too many axes", RANK_OFFSET, limit, str(rank))
    lengths = source.read(MAGIC_BYTES, LENGTH_BYTES * rank)
    if len(lengths) < LENGTH_BYTES * rank:
        expected = f"{LENGTH_BYTES * rank} bytes for the lengths of {counted(rank, 'axis', 'axes')}"
        cause = "cut off in its header"
        raise FormatError(source.name, cause, MAGIC_BYTES, expected, str(len(lengths)))
    return Header(code, struct.unpack(f">{rank}I", lengths))


def _not_idx_error(name: str, start: bytes) -> FormatError:
    """Return the error for a file that begins with `start`, and so not as IDX does."""
    magic = start[:MAGIC_BYTES]
    if is_magic(magic[::-1]):
        cause = "its header is little-endian, but IDX is big-endian"
        return FormatError(name, cause, 0, magic[::-1].hex(" "), magic.hex(" "))
    if magic and len(magic) < MAGIC_BYTES:
        return FormatError(name, "cut off in its magic number", 0, "4 bytes", str(len(magic)))
    what = identify(start)
    if what:
        return FormatError(name, f"not IDX: wrong magic number; it is {what}", 0)
    if magic[:2] == b"\0\0":
        known = "one of " + ", ".join(f"{code:02x}" for code in TYPES)
        return FormatError(name, "not IDX: unknown type code", TYPE_OFFSET, known, magic[2:3].hex())
    return FormatError(name, "not IDX: wrong magic number", 0, "00 00", magic[:2].hex(" "))


def check_plausible(header: Header, source: Source) -> None:
    """Raise FormatError if the size of the file alone shows that its header is wrong."""
    limit = source.max_size()
    for size, error in _common_mistakes(header, source.name):
        if source.claims(size):  # its size on disk, or the one that gzip records
            raise error
    if limit is not None and header.file_bytes > limit:
        if source.size is not None:
            check_size(header, source.name, source.size)
        promise = byte_size(header.data_bytes)
        cause = f"cut off: its header promises {promise}, more than so short a gzip file can hold"
        raise FormatError(source.name, cause, MAGIC_BYTES)


def check_size(header: Header, name: str, size: int) -> None:
    """Raise FormatError unless `size` bytes, once unpacked, can be a file with this header."""
    for size_after_mistake, error in _common_mistakes(header, name):
        if size == size_after_mistake:
            raise error
    missing = header.file_bytes - size
    if missing > 0:
        # Rounded sizes would hide the loss of a few bytes, so the cause gives the difference.
        cause = f"cut off {byte_size(missing)} before its end"
        expected = f"{byte_size(header.data_bytes)} of elements for shape {header.shape}"
        raise FormatError(name, cause, size, expected, byte_size(header.data_bytes - missing))


def _common_mistakes(header: Header, name: str) -> Iterator[tuple[int, FormatError]]:
    """Yield the size that a file has after each common mistake, with the error for it.

    Programs that write IDX by hand often store the lengths little-endian, or store wider elements
    than the header says.
    """
    swapped = tuple(int.from_bytes(n.to_bytes(4, "big"), "little") for n in header.shape)
    size = Header(header.code, swapped).file_bytes
    if size != header.file_bytes:
        cause = "the lengths in its header are little-endian, but IDX is big-endian"
        meant = f"shape {swapped}, which fits its size"
        yield size, FormatError(name, cause, MAGIC_BYTES, meant, str(header.shape))
    count, element = math.prod(header.shape), header.element
    for width in (2, 4, 8):
        if width > element.itemsize and count > 1:
            cause = (
                f"it holds {width} bytes for each element, but its header says {element.name}: "
                "they were written without converting them, or the header's count is too low"
            )
            yield header.data_offset + count * width, FormatError(name, cause, header.data_offset)
