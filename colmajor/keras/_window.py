"""The file object through which h5py reads a Keras file, or a stretch of an archive."""

import io
import struct
from typing import Any, BinaryIO

# HDF5 keeps strings, and so Keras's names, in heaps. A heap starts with its signature and its size,
# and each object in it with its number and its size.
_HEAP_SIGNATURE = b"GCOL\x01\0\0\0"
_HEAP_ENTRY = struct.Struct("<H6xQ")


class Window(io.RawIOBase):
    """A stretch of a file, as a file of its own."""

    def __init__(self, file: BinaryIO, start: int, length: int) -> None:
        self._file, self._start, self._length = file, start, length
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._length)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")[: max(self._length - self._position, 0)]
        self._file.seek(self._start + self._position)
        count: int = self._file.readinto(view)  # type: ignore[attr-defined]
        if view[: len(_HEAP_SIGNATURE)] == _HEAP_SIGNATURE:
            self._check_heap(self._position)
        self._position += count
        return count

    def _check_heap(self, heap: int) -> None:
        """Step through a heap before HDF5 does: on an entry of no length it loops for ever."""
        end = heap + self._entry(heap)[1]
        at = heap + _HEAP_ENTRY.size
        while at + _HEAP_ENTRY.size <= end:
            number, size = self._entry(at)
            # Entry 0 is the free space, whose size counts its header. The rest are padded to 8.
            step = _HEAP_ENTRY.size + -(-size // 8) * 8 if number else size
            if not step or at + step > min(end, self._length):
                raise OSError(f"a broken heap of strings at byte {self._start + at}")
            at += step

    def _entry(self, offset: int) -> tuple[int, int]:
        self._file.seek(self._start + offset)
        return _HEAP_ENTRY.unpack(self._file.read(_HEAP_ENTRY.size).ljust(_HEAP_ENTRY.size, b"\0"))
