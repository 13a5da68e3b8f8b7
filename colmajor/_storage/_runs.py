"""Move many runs of bytes between a file and a buffer: the plain twin of _runs.pyx."""

import errno
import io
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import chain, pairwise
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # a command that only passes bytes along starts faster without NumPy
    import numpy as np
    from numpy.typing import NDArray

    Bytes = NDArray[np.uint8]
    Offsets = NDArray[np.int64]

_MAX_BYTES_PER_CALL = 1 << 30  # Windows and macOS refuse a count that an int cannot hold
_POSITION_LOCK = threading.Lock()  # where the system must seek first, threads share one position


def read_at(fd: int, buffer: memoryview, offset: int) -> int:
    """Read some bytes into `buffer`, and return how many: none only at the end of the file."""
    if hasattr(os, "preadv"):
        return os.preadv(fd, [buffer[:_MAX_BYTES_PER_CALL]], offset)
    with _POSITION_LOCK, io.FileIO(fd, closefd=False) as file:
        file.seek(offset)
        return file.readinto(buffer[:_MAX_BYTES_PER_CALL])


def _write_at(fd: int, buffer: memoryview, offset: int) -> int:
    """Write some bytes of `buffer`, and return how many."""
    if hasattr(os, "pwrite"):
        return os.pwrite(fd, buffer[:_MAX_BYTES_PER_CALL], offset)
    with _POSITION_LOCK:
        os.lseek(fd, offset, os.SEEK_SET)
        return os.write(fd, buffer[:_MAX_BYTES_PER_CALL])


def read_runs(fd: int, buffer: "Bytes", offsets: "Offsets", length: "int | Offsets") -> None:
    """Fill `buffer` with the `length` bytes at each offset. EOFError if the file ends first.

    `length` is one number for all runs, or an array with one for each.
    """
    _move_runs(read_at, fd, buffer.data, offsets, length)


def write_runs(fd: int, buffer: "Bytes", offsets: "Offsets", length: int) -> None:
    """Write the next `length` bytes of `buffer` at each offset."""
    _move_runs(_write_at, fd, buffer.data, offsets, length)


def _move_runs(
    move: Callable[[int, memoryview, int], int],
    fd: int,
    buffer: memoryview,
    offsets: "Offsets",
    length: "int | Offsets",
) -> None:
    """Read or write all the runs with `move`, which is `read_at` or `_write_at`."""
    if not len(offsets):
        return
    ends = offsets + length
    if (ends <= offsets).any() or (ends - offsets).sum() > len(buffer):
        raise ValueError("the runs do not fit the buffer")
    # Runs that touch share one system call, so the work is cut only where there is a gap.
    (gaps,) = (offsets[1:] != ends[:-1]).nonzero()
    for first, stop in pairwise(chain([0], (gaps + 1).data, [len(offsets)])):
        size = ends.item(stop - 1) - offsets.item(first)
        joined, buffer, done = buffer[:size], buffer[size:], 0
        while done < len(joined):  # a system call may do less than it was asked to
            if not (count := move(fd, joined[done:], offsets.item(first) + done)):
                raise EOFError
            done += count


def read_files(paths: bytes, buffer: "Bytes", lengths: "Offsets") -> None:
    """Read whole files into `buffer`, end to end. Each of their paths ends in a NUL.

    Each one's length goes to `lengths`: 0 if it cannot be opened, and -1 if it is empty, does not
    fit, or cannot be read.
    """
    if paths.count(0) != len(lengths):
        raise ValueError("each path needs one length")
    space = buffer.data
    for number, path in enumerate(paths.split(b"\0")[:-1]):
        lengths[number] = -1 if os.access(path, os.R_OK) else 0
        size = os.path.getsize(path) if os.path.isfile(path) else 0
        if 0 < size <= len(space):
            with suppress(OSError), open(path, "rb") as file:
                if file.readinto(space[:size]) == size:
                    lengths[number], space = size, space[size:]


def file_size(fd: int) -> int:
    """Return the size of an open file."""
    return os.fstat(fd).st_size


def reserve(fd: int, size: int, start: int = 0) -> None:
    """Allocate disk space where the system can, to find a full disk early and speed up writes."""
    if sys.platform == "linux":
        try:
            os.posix_fallocate(fd, start, size)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise


def start_writeback(fd: int) -> None:
    """Ask the system to start writing to the disk now.

    Python has no such call, so this twin does nothing, and the last fsync takes longer.
    """
