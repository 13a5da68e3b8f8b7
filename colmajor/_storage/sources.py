"""Bytes that can be read at an offset: a file, a part of one, a pipe, a compressed stream.

Every format reads through a `Source`, so none needs to know whether its bytes lie in a file of
their own, in an archive, or in a gzip or xz stream.
"""

import abc
import io
import os
import stat
import struct
import sys
import threading
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from colmajor._storage._runs import read_at, read_runs, write_runs
from colmajor._storage.codecs import SIGNATURES, Decompressor, decompressor, stream_errors
from colmajor._storage.location import Location
from colmajor._system import StrPath
from colmajor.errors import FormatError

if TYPE_CHECKING:  # a command that only passes bytes along starts faster without NumPy
    from colmajor._storage._runs import Bytes, Offsets

STEP_BYTES = 1 << 20  # how much to take at a time when passing through
_INPUT_STEP_BYTES = 128 << 10
_BEST_DEFLATE_RATIO = 1032  # 258 bytes from two bits
_MAX_RESTARTS = 2  # after that, an array that is read out of order is decompressed to disk
_CRC_BYTES = 4
_XZ_HEADER_BYTES, _XZ_EMPTY_INDEX_BYTES = 12, 8
_XZ_FOOTER = struct.Struct("<4xI2x2s")  # the index's length in words, less one; and _XZ_END
_XZ_END = b"YZ"


Version = tuple[int, int]  # a file's size, and the time of its last change in nanoseconds


def version_of(file: StrPath | int) -> Version:
    """Return what tells whether a file, given by its path or its descriptor, has changed."""
    status = os.stat(file)
    return status.st_size, status.st_mtime_ns


def changed_error(name: str) -> FormatError:
    """Return the error for a file of which a read would give partly old and partly new values."""
    return FormatError(name, "changed while it was being read: wait until it has been written")


class Source(abc.ABC):
    """Bytes that can be read at an offset. A subclass need only supply `read_some`."""

    name: str  # what errors call it
    size: int | None  # None where only reading to the end would tell
    compression = ""  # such as "gzip". Then going back is slow, and threads must not share it

    @abc.abstractmethod
    def read_some(self, buffer: memoryview, offset: int) -> int:
        """Read some bytes into the start of `buffer`, and return how many: 0 only at the end."""

    def fill(self, buffer: memoryview, offset: int) -> int:
        """Fill `buffer`, unless the bytes end first, and return how many there were."""
        done = 0
        while done < len(buffer) and (count := self.read_some(buffer[done:], offset + done)):
            done += count
        return done

    def read(self, offset: int, length: int) -> bytes:
        """Return `length` bytes, or fewer at the end."""
        if length and self.size is not None:  # a damaged header may ask for any length
            length = max(min(length, self.size - offset), 1)
        buffer = memoryview(bytearray(length))
        return bytes(buffer[: self.fill(buffer, offset)])

    def read_into(self, buffer: memoryview, offset: int) -> None:
        """Fill all of `buffer`, or raise FormatError."""
        if self.fill(buffer, offset) < len(buffer):
            raise self.cut_off()

    def read_runs(self, buffer: "Bytes", offsets: "Offsets", length: int) -> None:
        """Fill the start of `buffer` with the `length` bytes at each of the rising `offsets`."""
        for number, offset in enumerate(offsets.tolist()):
            self.read_into(buffer.data[number * length : (number + 1) * length], offset)

    def claims(self, size: int) -> bool:
        """Does the source state that it holds `size` bytes? Nothing is decompressed to find out."""
        return self.size == size

    def max_size(self) -> int | None:
        """Return a size that the source cannot exceed, or None if none is known."""
        return self.size

    def in_file(self, location: Location) -> Location:
        """Turn a location in this source into a location in the file on disk."""
        return location

    def verify(self) -> None:  # noqa: B027 (most sources have none)
        """Raise FormatError if what was read cannot be trusted: it fails a checksum, say."""

    def cut_off(self) -> FormatError:
        """Return the error for a read that goes past the end."""
        return FormatError(self.name, "cut off: it ended before its last element was read")

    def close(self) -> None:  # noqa: B027 (a source that borrows its bytes has nothing to close)
        """Close whatever this source opened itself."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class File(Source):
    """A file on disk. Threads may share it. It closes the file object that it is given."""

    size: int
    is_temporary = False  # if it is, what is written need never reach the disk

    def __init__(self, file: io.FileIO, name: str | None = None) -> None:
        self._file = file
        self.name = name or str(file.name)
        self._version = version_of(file.fileno())
        self.size = self._version[0]
        # Windows reads at an offset by moving the position, so there threads take turns.
        self._position_lock: AbstractContextManager[object] = (
            threading.Lock() if sys.platform == "win32" else nullcontext()
        )

    @classmethod
    def open(cls, path: Path, mode: str = "r") -> Self:
        """Open a path. A pipe or a device is refused."""
        file = io.FileIO(os.fspath(path), mode)
        if not file.seekable():
            file.close()
            raise not_seekable_error(path)
        return cls(file)

    def fileno(self) -> int:
        return self._file.fileno()

    def read_some(self, buffer: memoryview, offset: int) -> int:
        if offset >= self.size:  # also keeps a wild offset from a damaged header off the system
            return 0
        try:
            with self._position_lock:
                return read_at(self.fileno(), buffer, offset)
        except PermissionError as error:  # Windows enforces locks, such as HDF5's
            cause = "locked by a program that has it open to write"
            raise PermissionError(error.errno, cause, self.name) from None

    def read(self, offset: int, length: int) -> bytes:
        if sys.platform != "win32" and 0 <= offset <= offset + length <= self.size:
            content = os.pread(self.fileno(), length, offset)  # with no buffer to copy out of
            if len(content) == length:
                return content
        return super().read(offset, length)

    def read_runs(self, buffer: "Bytes", offsets: "Offsets", length: "int | Offsets") -> None:
        """Read runs in one compiled call. Here they may differ in length, and need not ascend."""
        try:
            with self._position_lock:
                read_runs(self.fileno(), buffer, offsets, length)
        except EOFError:
            raise self.cut_off() from None
        except OSError as error:
            raise OSError(error.errno, error.strerror, self.name) from None
        self.verify()

    def verify(self) -> None:
        """Raise FormatError if someone else has changed the file since it was opened."""
        if not self._file.writable() and version_of(self.fileno()) != self._version:
            raise changed_error(self.name)

    def write_runs(self, buffer: "Bytes", offsets: "Offsets", length: int) -> None:
        """Write the next `length` bytes of `buffer` at each of the offsets."""
        with self._position_lock:
            write_runs(self.fileno(), buffer, offsets, length)

    def close(self) -> None:
        self._file.close()


class Buffer(Source):
    """Bytes that are in memory."""

    size: int

    def __init__(self, name: str, content: memoryview) -> None:
        self.name, self.size, self._content = name, len(content), content

    def read_some(self, buffer: memoryview, offset: int) -> int:
        data = self._content[offset : offset + len(buffer)]
        buffer[: len(data)] = data
        return len(data)


class Window(Source):
    """A range of another source's bytes, with offsets that count from its own start."""

    size: int

    def __init__(self, whole: Source, start: int, size: int, name: str | None = None) -> None:
        self.whole, self.start = whole, start
        self.size = size if whole.size is None else max(min(size, whole.size - start), 0)
        self.name = name or whole.name
        self.compression = whole.compression

    def read_some(self, buffer: memoryview, offset: int) -> int:
        if offset >= self.size:
            return 0
        return self.whole.read_some(buffer[: self.size - offset], self.start + offset)

    def read_runs(self, buffer: "Bytes", offsets: "Offsets", length: int) -> None:
        if len(offsets) and offsets[-1] + length > self.size:
            raise self.cut_off()
        self.whole.read_runs(buffer, offsets + self.start, length)

    def in_file(self, location: Location) -> Location:
        return self.whole.in_file(replace(location, offset=self.start + location.offset))


class OtherFileWindow(Window):
    """A `Window` in another file than the one that the user named, such as a shard."""

    def in_file(self, location: Location) -> Location:
        note = f"in {Path(self.name).name}: {location.note}"
        return replace(super().in_file(location), exact=False, note=note, _path=Path(self.name))


class Pipe(Source):
    """Bytes that come only once. The latest are kept, so that a reader can step back a little."""

    def __init__(self, file: io.FileIO) -> None:
        self._file = file
        self.name, self.size = str(file.name), None
        self._kept = bytearray()
        self._start = 0  # the offset of the first byte that is kept

    def read_some(self, buffer: memoryview, offset: int) -> int:
        if offset < self._start:
            raise not_seekable_error(self.name)
        while offset >= self._start + len(self._kept) and (more := self._file.read(STEP_BYTES)):
            dropped = max(len(self._kept) - STEP_BYTES, 0)
            del self._kept[:dropped]
            self._start += dropped
            self._kept += more
        data = self._kept[offset - self._start : offset - self._start + len(buffer)]
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._file.close()


def _open_file_or_pipe(path: Path) -> File | Pipe:
    """Open a file that will be read once, from its start to its end, so a pipe will do."""
    file = io.FileIO(os.fspath(path))
    return File(file) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else Pipe(file)


def reopen(descriptor: int) -> io.FileIO:
    """Open the file behind someone else's descriptor, to read it without moving their position."""
    if sys.platform != "win32":
        return io.FileIO(os.dup(descriptor))
    # A duplicate shares its position, which Windows moves even to read at an offset.
    import ctypes
    import msvcrt

    reopen_file = ctypes.WinDLL("kernel32", use_last_error=True).ReOpenFile
    reopen_file.argtypes = [ctypes.c_void_p, ctypes.c_uint32, ctypes.c_uint32, ctypes.c_uint32]
    reopen_file.restype = ctypes.c_ssize_t
    generic_read, share_read_write_delete = 0x80000000, 7
    handle = reopen_file(msvcrt.get_osfhandle(descriptor), generic_read, share_read_write_delete, 0)
    if handle == -1:
        raise ctypes.WinError(ctypes.get_last_error())
    return io.FileIO(msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT))


def first_bytes(path: Path, count: int) -> bytes:
    """Return the first bytes of a file, or none if `path` is a folder or does not exist."""
    if not path.is_file():
        return b""
    with File.open(path) as file:
        return file.read(0, count)


def not_seekable_error(name: str | Path) -> FormatError:
    """Return the error for a pipe or a device that would have to be read twice."""
    return FormatError(name, "a pipe or a device, which cannot be read twice: save it to a file")


class SourceFile(io.RawIOBase):
    """A source of known size as a file object, for libraries that want one."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self.source.size or 0}
        position = origins[whence] + offset
        if position < 0:
            raise OSError("seek before the start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        count = self.source.fill(memoryview(buffer).cast("B"), self._position)
        self._position += count
        return count


class Decompressed(Source):
    """The bytes of the compressed stream in `packed`. Only what is asked for is decompressed.

    To go back, it has to start again. gzip and xz files may hold several streams, end to end.
    Damage raises FormatError.
    """

    def __init__(
        self, packed: Source, method: str, size: int | None = None, settings: bytes = b""
    ) -> None:
        self.packed, self.name, self.compression, self.size = packed, packed.name, method, size
        self._settings = settings
        self._restarts, self._is_verified = 0, False
        self._disk_copy: File | None = None
        self._restart()

    def _restart(self) -> None:
        self.position = 0  # in the decompressed bytes
        self._consumed = 0  # of the compressed bytes
        self._stream: Decompressor | None = None
        self._failed = False

    def read_some(self, buffer: memoryview, offset: int) -> int:
        if offset < self.position or self._failed:
            self._restart()
        while self.position < offset:
            if not self._decompress(offset - self.position):
                return 0
        data = self._decompress(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _decompress(self, count: int) -> bytes:
        """Return up to `count` more bytes: none only at the end of the last stream."""
        # GzipFile would be shorter, but it reads ahead, and at a cut it drops what it had read.
        while True:
            if self._stream and self._stream.eof and not self._start_next_stream(self._stream):
                return b""
            needs_input = self._stream is None or self._stream.needs_input
            packed = self.packed.read(self._consumed, _INPUT_STEP_BYTES) if needs_input else b""
            self._consumed += len(packed)
            try:
                self._stream = self._stream or decompressor(self.compression, self._settings)
                data = self._stream.decompress(packed, min(count, STEP_BYTES))
            except stream_errors() as error:
                self._stream, self._failed = None, True  # it must not be used again
                cause = f"its {self.compression} stream is damaged: {error}"
                raise FormatError(self.name, cause) from None
            if data:
                self.position += len(data)
                return data
            if not (packed or self._stream.eof or self.packed.read(self._consumed, 1)):
                raise self._cut_off_stream()

    def _start_next_stream(self, ended: Decompressor) -> bool:
        """Move on to the next stream, past any zeros, and return whether there is one.

        Any other bytes at the end are ignored, as gzip ignores them.
        """
        start = self._consumed - len(ended.unused_data)
        tail = self.packed.read(start, _INPUT_STEP_BYTES)
        rest = tail.lstrip(b"\0")
        if self.compression in SIGNATURES and rest.startswith(SIGNATURES[self.compression]):
            self._stream, self._consumed = None, start + len(tail) - len(rest)
        return self._stream is None

    def read_runs(self, buffer: "Bytes", offsets: "Offsets", length: int) -> None:
        """Read runs from the stream or, if it has gone back too often, from a copy on disk."""
        if offsets[0] < self.position:
            self._restarts += 1
        if self._restarts <= _MAX_RESTARTS:
            super().read_runs(buffer, offsets, length)
        else:
            self._disk_copy = self._disk_copy or copy_to_disk(self)
            self._disk_copy.read_runs(buffer, offsets, length)

    def verify(self) -> None:
        """Decompress the rest, once: the checksum is at the end. After that the size is known."""
        if not self._is_verified:
            self.read_some(memoryview(bytearray(1)), sys.maxsize)
            self.size, self._is_verified = self.position, True

    def claims(self, size: int) -> bool:
        if self.compression == "gzip" and self.packed.size:  # it ends with the size's low 32 bits
            tail = self.packed.read(max(self.packed.size - 4, 0), 4)
            return tail == struct.pack("<I", size % 2**32)
        return super().claims(size)

    def max_size(self) -> int | None:
        if self.compression in ("gzip", "zlib") and self.packed.size and self.size is None:
            return self.packed.size * _BEST_DEFLATE_RATIO
        if self.compression == "xz" and self.packed.size:
            tail = self.packed.read(max(self.packed.size - STEP_BYTES, 0), STEP_BYTES)
            if not tail.rstrip(b"\0").endswith(_XZ_END):
                raise self._cut_off_stream()
        return self.size

    def in_file(self, location: Location) -> Location:
        where = f"counted in the unpacked bytes, as the file is compressed with {self.compression}"
        return replace(location, exact=False, note=f"{location.note}, {where}")

    def _cut_off_stream(self) -> FormatError:
        cause = f"cut off: its {self.compression} stream stops before its end"
        return FormatError(self.name, cause, self.packed.size)

    def close(self) -> None:
        if self._disk_copy:
            self._disk_copy.close()
        self.packed.close()


def open_decompressed(path: Path) -> Source:
    """Open a file or a pipe, and decompress it if it begins as gzip or xz do."""
    with ExitStack() as on_failure:
        source = on_failure.enter_context(_open_file_or_pipe(path))
        start = source.read(0, 8)
        method = next((name for name, magic in SIGNATURES.items() if start.startswith(magic)), "")
        size = _xz_size(source) if method == "xz" else None
        on_failure.pop_all()
    return Decompressed(source, method, size) if method else source


def scratch_file(name: str, folder: Path | None = None) -> File:
    """Return an empty temporary file, which is deleted when it is closed."""
    import tempfile

    with tempfile.TemporaryFile(dir=folder) as file:
        scratch = File(io.FileIO(os.dup(file.fileno()), "r+"), name)
    scratch.is_temporary = True
    return scratch


def copy_to_disk(source: Source) -> File:
    """Copy a source into a temporary file, for a reader that does not read in order."""
    with ExitStack() as on_failure:
        copy = on_failure.enter_context(scratch_file(source.name))
        with open(copy.fileno(), "wb", closefd=False) as file:
            while data := source.read(copy.size, STEP_BYTES):
                copy.size += file.write(data)
        on_failure.pop_all()
    return copy


def _xz_size(packed: Source) -> int | None:
    """Return the decompressed size that an xz file states; None unless it is one sound stream.

    A stream is a header, blocks, an index and a footer. The footer has the index's length. The
    index is a zero, the number of blocks, two sizes for each (as stored, and decompressed), and a
    CRC-32.
    """
    ends = _XZ_HEADER_BYTES + _XZ_FOOTER.size
    if packed.size is None or packed.size < ends + _XZ_EMPTY_INDEX_BYTES:
        return None
    footer_start = packed.size - _XZ_FOOTER.size
    index_words, signature = _XZ_FOOTER.unpack(packed.read(footer_start, _XZ_FOOTER.size))
    index_bytes = 4 * (index_words + 1)
    if signature != _XZ_END or index_bytes > min(packed.size - ends, STEP_BYTES):
        return None
    numbers = _varints(packed.read(footer_start - index_bytes, index_bytes - _CRC_BYTES))
    sizes = numbers[2 : 2 + 2 * numbers[1]] if len(numbers) > 1 else []
    block_bytes = sum(size + -size % 4 for size in sizes[::2])  # each is padded to four bytes
    return sum(sizes[1::2]) if ends + block_bytes + index_bytes == packed.size else None


def _varints(data: bytes) -> list[int]:
    """Decode numbers that have 7 bits in each byte, lowest first. A set top bit says "more"."""
    numbers, number, shift = [], 0, 0
    for byte in data:
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80 or shift > 63:
            numbers.append(number)
            number = shift = 0
    return numbers
