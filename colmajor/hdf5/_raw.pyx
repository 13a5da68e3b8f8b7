# cython: language_level=3, boundscheck=False, wraparound=False
"""Loops over a file's raw bytes that must not hold the GIL."""

from libc.errno cimport EINTR, errno
from libc.stdint cimport int64_t, uint32_t

import os


cdef extern from * nogil:
    """
    #ifdef _WIN32  /* has no pread, so the plan never chooses this route there */
    #define pread(file, buffer, length, offset) (errno = ENOSYS, -1)
    #else
    #include <unistd.h>
    #endif
    """
    Py_ssize_t pread(int file, void *buffer, size_t length, int64_t offset)


def read_runs(int file, const int64_t[::1] offsets, Py_ssize_t length, unsigned char[::1] out):
    """Read `length` bytes at each offset, one run after the other into `out`.

    Returns the offset at which the file ended too early, or -1. We read rather than map the file,
    because a mapped file that shrinks kills the process.
    """
    cdef Py_ssize_t count = offsets.shape[0], run = 0, filled = 0, wanted, got = 1
    cdef int64_t offset = 0
    cdef int failure = 0
    if count * length > out.shape[0]:
        raise ValueError("the buffer is too small")
    with nogil:
        while run < count and got and not failure:
            offset, wanted = offsets[run], length
            run += 1
            while run < count and offsets[run] == offset + wanted:  # neighbours share one call
                wanted += length
                run += 1
            while wanted and got and not failure:
                got = pread(file, &out[filled], min(wanted, 1 << 30), offset)
                if got >= 0:
                    offset, filled, wanted = offset + got, filled + got, wanted - got
                elif errno != EINTR:
                    failure = errno
    if failure:
        raise OSError(failure, os.strerror(failure))
    return -1 if got else offset


def fletcher32(const unsigned char[::1] data):
    """HDF5's checksum: two running sums, modulo 65535, over big-endian 16-bit words."""
    cdef uint32_t low = 0, high = 0
    cdef Py_ssize_t size = data.shape[0], at = 0, stop
    with nogil:
        while at < size:
            stop = min(at + 720, size)  # as far as the sums can go without overflowing
            while at < stop:
                low += data[at] << 8 | (data[at + 1] if at + 1 < size else 0)
                high += low
                at += 2
            low, high = fold(low), fold(high)
    return fold(high) << 16 | fold(low)


cdef inline uint32_t fold(uint32_t total) noexcept nogil:
    return (total & 0xffff) + (total >> 16)
