"""Tell a lost chunk of a Zarr array from one that was never written.

The `zarr` library reads either as the fill value. Both the Zarr format and `hdf5.write`, which may
be given one of that library's arrays, look at the chunks' files first.
"""

import itertools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from colmajor._memory.blocks import Block
from colmajor._memory.dtypes import Array
from colmajor._storage.codecs import library
from colmajor._storage.sources import File, Source
from colmajor.errors import FormatError

NEVER_WRITTEN = 2**64 - 1  # in a shard's index
_INDEX_ENTRY_BYTES = 16  # a chunk's offset and length
_CHECKSUM_BYTES = 4
_DAMAGED_INDEX = "the shard is cut off, or its index is damaged"


def chunk_corners(block: Block, chunks: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """Return the index of the first element of each chunk that a block touches."""
    sides = zip(block, chunks, strict=True)
    return itertools.product(*(range(s.start - s.start % n, s.stop, n) for s, n in sides))


def chunk_key(array: Any, index: tuple[int, ...]) -> str:
    """Return the name of the file, a chunk or a shard, that holds an element of a `zarr.Array`."""
    file_shape = array.shards or array.chunks
    position = tuple(i // side for i, side in zip(index, file_shape, strict=True))
    return str(array.metadata.encode_chunk_key(position))


def shard_index(array: Any, file: Source) -> Array:
    """Return the offset and length of each chunk of a shard, once they are known to fit it."""
    (sharding,) = array.metadata.codecs  # with any other codec, the library reports no shards
    grid = [n // side for n, side in zip(array.shards, array.chunks, strict=True)]
    as_bytes, *checksums = (codec.to_dict() for codec in sharding.index_codecs)
    is_big_endian = as_bytes.get("configuration", {}).get("endian") == "big"
    size = _INDEX_ENTRY_BYTES * math.prod(grid)
    file_size = file.size or 0
    spare = file_size - size - _CHECKSUM_BYTES * len(checksums)
    if spare >= 0:
        is_last = getattr(sharding.index_location, "value", sharding.index_location) == "end"
        data = file.read(spare if is_last else 0, file_size - spare)
        for checksum in reversed(checksums):
            data = _without_checksum(data, checksum["name"])
        entries = np.frombuffer(data, ">u8" if is_big_endian else "<u8").reshape(*grid, 2)
        written = entries[entries[..., 0] != NEVER_WRITTEN]
        if (written.sum(axis=1, dtype=float) <= file_size).all():
            return entries
    raise ValueError(_DAMAGED_INDEX)


def _without_checksum(data: bytes, name: str) -> bytes:
    """Return a shard's index less the checksum at its end, or raise ValueError if that is wrong."""
    try:
        return bytes(library("numcodecs").get_codec({"id": name}).decode(data))
    except RuntimeError:
        raise ValueError(_DAMAGED_INDEX) from None


def check_chunk_file(array: Any, folder: Path, key: str) -> None:
    """Raise ValueError unless a chunk or a shard is there, or was never written."""
    path = folder / key
    if not os.path.isfile(path):
        _check_never_written(folder, key)
    elif not path.stat().st_size:
        raise ValueError("its file is empty")
    elif array.shards:
        with File.open(path) as file:
            shard_index(array, file)


def _check_never_written(folder: Path, key: str) -> None:
    """Raise ValueError if there is any trace of a chunk that has no file."""
    if (folder / key).is_dir():
        raise ValueError("that is a folder")
    for step in (Path(key), *Path(key).parents[:-1]):
        if os.path.lexists(folder / step) and not (folder / step).is_dir():
            raise ValueError(f"{step.as_posix()!r} is a link to nothing, or no folder")
    for other in other_keys(key):
        if os.path.isfile(folder / other):
            raise misplaced_error(other)


def other_keys(key: str) -> list[str]:
    """Return the names that a chunk has under each of Zarr's ways to spell them."""
    numbers = re.findall(r"\d+", key)
    return [separator.join(prefix + numbers) for separator in "./" for prefix in ([], ["c"])]


def misplaced_error(key: str) -> ValueError:
    """Return the error for a chunk that was found under another name than it should have."""
    cure = "mend its `dimension_separator` or `chunk_key_encoding`"
    return ValueError(f"it lies in {key!r}, but the metadata says otherwise: {cure}")


def check_chunk_files(array: Any, block: Block) -> None:
    """Raise FormatError if `array` is a `zarr.Array` on disk that has lost a chunk of `block`."""
    root = getattr(getattr(array, "store", None), "root", None)
    if not isinstance(root, Path):
        return
    folder = root / array.path
    for corner in chunk_corners(block, array.shards or array.chunks):
        key = chunk_key(array, corner)
        try:
            check_chunk_file(array, folder, key)
        except ValueError as error:
            cause = f"the chunk at {corner}, in {key!r}, is lost: {error}"
            raise FormatError(folder, cause) from None
