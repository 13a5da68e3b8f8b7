"""Bob Jenkins's lookup3 hash, with which HDF5 guards its newer structures."""

import struct

_MASK = 0xFFFFFFFF


def _rotated(word: int, bits: int) -> int:
    return (word << bits | word >> (32 - bits)) & _MASK


def lookup3(data: bytes) -> int:
    """Hash `data`, twelve bytes at a time, in three words that take turns.

    >>> hex(lookup3(b"Four score and seven years ago"))
    '0x17770551'
    """
    a = b = c = (0xDEADBEEF + len(data)) & _MASK
    blocks: list[tuple[int, ...]] = list(struct.iter_unpack("<3I", data + bytes(-len(data) % 12)))
    for number, (x, y, z) in enumerate(blocks, start=1):
        a, b, c = (a + x) & _MASK, (b + y) & _MASK, (c + z) & _MASK
        if number < len(blocks):
            for bits in (4, 6, 8, 16, 19, 4):
                a, b, c = b, (c + b) & _MASK, ((a - c) & _MASK) ^ _rotated(c, bits)
        else:
            for bits in (14, 11, 25, 16, 4, 14, 24):
                a, b, c = b, ((c ^ b) - _rotated(b, bits)) & _MASK, a
            return b  # seven turns have moved the third word here
    return c
