# cython: language_level=3, boundscheck=False, wraparound=False
"""The two loops of the bitshuffle filter that would take longer than its decompression."""

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy, memset

cdef enum:
    WORDS = 2  # side by side, so that the compiler can make one vector of them
    COLUMNS = 8 * WORDS


def block_lengths(const unsigned char[::1] stored, int64_t start, int64_t count):
    """From byte `start` on lie `count` blocks, each after its length, a big-endian u32."""
    cdef int64_t length
    lengths = []
    for _ in range(count):
        length = 0
        for k in range(start, min(start + 4, stored.shape[0])):
            length = length << 8 | stored[k]
        start += 4 + length
        if not length or start > stored.shape[0]:
            raise ValueError("a block is cut off")
        lengths.append(length)
    return lengths


def transpose_bits(unsigned char[:, :, ::1] groups):
    """Each group is 8 rows of bytes. In each column, bit j of row i and bit i of row j swap."""
    cdef Py_ssize_t width = groups.shape[2], rest = width % COLUMNS, group, n
    if groups.shape[1] != 8:
        raise ValueError("a group must have 8 rows")
    with nogil:
        for group in range(groups.shape[0]):
            for n in range(width // COLUMNS):
                transpose_columns(&groups[group, 0, n * COLUMNS], width, COLUMNS)
            if rest:
                transpose_columns(&groups[group, 0, width - rest], width, rest)


cdef inline void transpose_columns(unsigned char *top, Py_ssize_t width, int count) noexcept nogil:
    """Several columns at once, one in each byte of a word."""
    cdef uint64_t rows[8][WORDS]
    cdef int k
    for k in range(8):
        memset(rows[k], 0, COLUMNS)
        memcpy(rows[k], top + k * width, count)
    swap_corners(rows, 1, 0x5555555555555555ULL)
    swap_corners(rows, 2, 0x3333333333333333ULL)
    swap_corners(rows, 4, 0x0f0f0f0f0f0f0f0fULL)
    for k in range(8):
        memcpy(top + k * width, rows[k], count)


cdef inline void swap_corners(uint64_t (*rows)[WORDS], int side, uint64_t mask) noexcept nogil:
    """In each square of 2 * `side` bits each way, swap the two quarters off the diagonal."""
    cdef uint64_t differ
    cdef int k, word
    for k in range(8):
        if not k & side:
            for word in range(WORDS):
                differ = (rows[k][word] >> side ^ rows[k + side][word]) & mask
                rows[k][word] ^= differ << side
                rows[k + side][word] ^= differ
