"""Recognise an HDF5 file without loading h5py."""

import os
from pathlib import Path
from typing import BinaryIO

SIGNATURE = b"\x89HDF\r\n\x1a\n"
_SMALLEST_USER_BLOCK = 512


def find_signature(file: BinaryIO) -> int | None:
    """The signature's offset: 0, or after a user block of 512, 1024, 2048, ... bytes."""
    size = file.seek(0, os.SEEK_END)
    offset = 0
    while offset + len(SIGNATURE) <= size:
        file.seek(offset)
        if file.read(len(SIGNATURE)) == SIGNATURE:
            return offset
        offset = max(2 * offset, _SMALLEST_USER_BLOCK)
    return None


def recognises(path: Path) -> bool:
    """Is this an HDF5 file, going by its content?"""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return find_signature(file) is not None
