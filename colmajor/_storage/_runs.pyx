# cython: language_level=3, boundscheck=False, wraparound=False
"""Move many runs of bytes between a file and a buffer, releasing the GIL once for all of them.

We read rather than map files, because a mapped file that shrinks kills the process.
"""

import os

from libc.errno cimport EINTR, errno
from libc.stdint cimport int64_t
from libc.string cimport strlen

ctypedef int64_t (*transfer_t)(int fd, void *data, int64_t count, int64_t offset) noexcept nogil

cdef extern from "_runs.h" nogil:
    int64_t system_read "read_at"(int fd, void *data, int64_t count, int64_t offset)
    int64_t system_write "write_at"(int fd, void *data, int64_t count, int64_t offset)
    int64_t size_of(int fd)
    int open_to_read(const char *path)
    void close_file(int fd)
    void begin_writeback(int fd)
    int claim_space(int fd, int64_t start, int64_t size)

cdef enum:
    END_OF_FILE = -1


def read_at(int fd, unsigned char[::1] buffer, int64_t offset):
    """Read some bytes into `buffer`, and return how many: none only at the end of the file."""
    cdef int64_t count = 0
    cdef int failure = EINTR if buffer.shape[0] else 0
    with nogil:
        while failure == EINTR:
            count = system_read(fd, &buffer[0], buffer.shape[0], offset)
            failure = errno if count < 0 else 0
    if failure:
        raise OSError(failure, os.strerror(failure))
    return count


def read_runs(int fd, unsigned char[::1] buffer, const int64_t[::1] offsets, length):
    """Fill `buffer` with the `length` bytes at each offset. EOFError if the file ends first.

    `length` is one number for all runs, or an array with one for each.
    """
    transfer_runs(system_read, fd, buffer, offsets, length)


def write_runs(int fd, unsigned char[::1] buffer, const int64_t[::1] offsets, length):
    """Write the next `length` bytes of `buffer` at each offset."""
    transfer_runs(system_write, fd, buffer, offsets, length)


def read_files(bytes paths, unsigned char[::1] buffer, int64_t[::1] lengths):
    """Read whole files into `buffer`, end to end. Each of their paths ends in a NUL.

    Each one's length goes to `lengths`: 0 if it cannot be opened, and -1 if it is empty, does not
    fit, or cannot be read.
    """
    cdef const char *path = paths
    cdef int64_t size, end = 0
    cdef Py_ssize_t n
    cdef int fd
    cdef bint fits
    if paths.count(0) != lengths.shape[0]:
        raise ValueError("each path needs one length")
    with nogil:
        for n in range(lengths.shape[0]):
            fd, lengths[n] = open_to_read(path), 0
            path += strlen(path) + 1
            if fd < 0:
                continue
            size, lengths[n] = size_of(fd), -1
            fits = 0 < size <= buffer.shape[0] - end
            if fits and not transfer_fully(system_read, fd, &buffer[end], size, 0):
                lengths[n] = size
                end += size
            close_file(fd)


def file_size(int fd):
    """Return `os.fstat(fd).st_size`, fast enough to be asked on every small read."""
    cdef int64_t size = size_of(fd)
    if size < 0:
        raise OSError(errno, os.strerror(errno))
    return size


def reserve(int fd, int64_t size, int64_t start=0):
    """Allocate disk space where the system can, to find a full disk early and speed up writes."""
    cdef int failure
    with nogil:
        failure = claim_space(fd, start, size)
    if failure:
        raise OSError(failure, os.strerror(failure))


def start_writeback(int fd):
    """Ask the system to start writing to the disk, so that the last fsync has little to do."""
    with nogil:
        begin_writeback(fd)


cdef transfer_runs(
    transfer_t transfer, int fd, unsigned char[::1] buffer, const int64_t[::1] offsets, length
):
    cdef const int64_t[::1] lengths = length if hasattr(length, "__len__") else None
    cdef int64_t common = length if lengths is None else 0
    cdef int64_t size, start = 0, end = 0
    cdef Py_ssize_t count = offsets.shape[0], first = 0, n
    cdef int failure = 0
    if lengths is not None and lengths.shape[0] != count:
        raise ValueError("each run needs one length")
    with nogil:
        for n in range(count):
            size = common if lengths is None else lengths[n]
            if not 0 < size <= buffer.shape[0] - end:
                raise ValueError("the runs do not fit the buffer")
            end += size
            # Runs that touch share one system call.
            if n + 1 == count or offsets[n + 1] != offsets[n] + size:
                failure = transfer_fully(transfer, fd, &buffer[start], end - start, offsets[first])
                if failure:
                    break
                start, first = end, n + 1
    if failure == END_OF_FILE:
        raise EOFError
    if failure:
        raise OSError(failure, os.strerror(failure))


cdef int transfer_fully(
    transfer_t transfer, int fd, unsigned char *data, int64_t length, int64_t offset
) noexcept nogil:
    """Repeat a system call until all its bytes have moved. Return 0 or errno."""
    cdef int64_t count, done = 0
    while done < length:
        count = transfer(fd, data + done, length - done, offset + done)
        if count > 0:
            done += count
        elif count == 0:
            return END_OF_FILE
        elif errno != EINTR:
            return errno
    return 0
