"""The file object through which h5py reads a Keras file, or a stretch of an archive."""

import io
from typing import Any, BinaryIO

from colmajor.hdf5._guards import HEAP_SIGNATURE, check_heap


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
        if view[: len(HEAP_SIGNATURE)] == HEAP_SIGNATURE:  # Keras's names lie in heaps
            check_heap(self._file, self._start + self._position, self._start + self._length)
        self._position += count
        return count
