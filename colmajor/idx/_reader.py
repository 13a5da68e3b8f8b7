"""An IDX file as a checked header and a stream of elements."""

import warnings
from pathlib import Path
from typing import Self

from colmajor._text import byte_size
from colmajor.errors import FormatError
from colmajor.idx._header import MAGIC_BYTES, Header, read_header
from colmajor.idx._packing import Unpacked

_MAX_SURPLUS_BYTES = 64 << 20  # unpacked past the last element, only to reach the checksum


class Reader:
    """Open `path`, and refuse it at once if it cannot hold what its header promises."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.source = Unpacked(path)
        try:
            self.header = read_header(self.source.read, path)
            check_promise(self.header, self.source)
        except BaseException:
            self.source.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.source.close()

    def read_into(self, buffer: memoryview) -> None:
        """Fill `buffer` with the next elements, as they lie in the file."""
        if self.source.read_into(buffer) < len(buffer):
            raise shortfall(self.path, self.header, self.source.position)

    def skip_rest(self) -> None:
        """Prove that the remaining elements are there, in constant memory."""
        left = self.header.file_bytes - self.source.position
        if self.source.skip(left) < left:
            raise shortfall(self.path, self.header, self.source.position)

    def finish(self) -> None:
        """After the last element: verify the packing's checksum, and mention what is left over."""
        end = self.header.file_bytes
        if self.source.packing or (size := self.source.size()) is None:
            size = end + self.source.skip(_MAX_SURPLUS_BYTES)
            if self.source.read(1):
                raise FormatError(self.path, "holds far more than its header says", end)
        if size > end:
            if self.header.byteswapped().file_bytes == size:
                raise _little_endian(self.path, self.header)
            surplus = f"{self.path}: ignored {byte_size(size - end)} after the last element"
            warnings.warn(surplus, stacklevel=3)


def check_promise(header: Header, source: Unpacked) -> None:
    """Raise if the size of the file alone shows that its header is wrong."""
    source.check_ending()
    meant = header.byteswapped()
    if meant.file_bytes != header.file_bytes and source.claims(meant.file_bytes):
        raise _little_endian(source.path, header)
    most = source.most_bytes()
    if most is not None and header.file_bytes > most:
        if source.packing != "gzip":
            raise shortfall(source.path, header, most)
        promise = byte_size(header.data_bytes)
        cause = f"cut off: its header promises {promise}, more than so short a gzip file can hold"
        raise FormatError(source.path, cause, MAGIC_BYTES)


def shortfall(path: Path, header: Header, size: int) -> FormatError:
    """The error for a file whose unpacked bytes end at `size`, before its elements do."""
    if header.byteswapped().file_bytes == size:
        return _little_endian(path, header)
    # Rounded sizes would hide the loss of a few bytes, so the cause gives the difference.
    missing = header.file_bytes - size
    cause = f"cut off {byte_size(missing)} before its end"
    expected = f"{byte_size(header.data_bytes)} of elements for shape {header.shape}"
    return FormatError(path, cause, size, expected, byte_size(header.data_bytes - missing))


def _little_endian(path: Path, header: Header) -> FormatError:
    cause = "the lengths in its header are little-endian, but IDX is big-endian"
    meant = f"shape {header.byteswapped().shape}, which fits its size"
    return FormatError(path, cause, MAGIC_BYTES, meant, str(header.shape))
