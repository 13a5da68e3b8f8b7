"""Look for the damage on which the HDF5 library would hang or crash, before it gets there."""

from typing import Any, BinaryIO

# Strings and other values of variable length lie in heaps. A heap starts with 8 bytes of
# signature and then its size; each entry in it with 8 bytes that hold its number, then its size.
HEAP_SIGNATURE = b"GCOL\x01"


def heap_size(file: BinaryIO, start: int, length_width: int) -> int:
    file.seek(start + 8)
    return int.from_bytes(file.read(length_width), "little")


def check_heap(file: BinaryIO, start: int, file_end: int, length_width: int = 8) -> None:
    """Step through a heap as HDF5 will: on an entry of no length it would loop for ever."""
    header = _aligned(8 + length_width)
    end = start + heap_size(file, start, length_width)
    if end > file_end:
        raise OSError(f"the heap of strings at byte {start} runs past the end of the file")
    offset = start + header
    while offset + header <= end:
        file.seek(offset)
        entry = file.read(8 + length_width)
        step = int.from_bytes(entry[8:], "little")
        if any(entry[:2]):  # number 0 is the free space, whose size counts its header
            step = header + _aligned(step)
        if not 0 < step <= end - offset:
            raise OSError(f"a broken heap of strings at byte {offset}")
        offset += step


def _aligned(size: int) -> int:
    return -(-size // 8) * 8


def check_type(kind: Any) -> None:
    """HDF5 crashes on a value of variable length that is neither a string nor a sequence."""
    from h5py import h5t

    family = kind.get_class()
    # No call tells which it is. In the encoded type, the low bits of byte 3 are 0 for a sequence.
    if family == h5t.VLEN and kind.encode()[3] & 0x0F:
        raise OSError("its type is damaged")
    if family in (h5t.VLEN, h5t.ARRAY):
        check_type(kind.get_super())
    elif family == h5t.COMPOUND:
        for member in range(kind.get_nmembers()):
            check_type(kind.get_member_type(member))
