"""Read and write a Zarr array's chunks without the zarr library, which is slow for each of them.

_storage/chunked.py does the work. Here is what is particular to Zarr: its codecs, and its files.
The codecs come from `numcodecs`, which is installed with the library.
"""

import itertools
import math
import os
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from colmajor._memory.blocks import Block, shape_of
from colmajor._memory.dtypes import Array, DType
from colmajor._storage._runs import read_files, start_writeback
from colmajor._storage.codecs import (
    COMPRESSORS,
    DEFLATE,
    Compressor,
    Pipeline,
    Settings,
    blosc_size,
    library,
    zstd_size,
)
from colmajor._storage.selection import Indices
from colmajor._storage.sources import File, version_of
from colmajor._storage.zarr_chunks import NEVER_WRITTEN, check_chunk_file, chunk_key, shard_index

Codec = tuple[str, dict[str, Any]]  # its name and its settings

LAYOUT_CODECS = ("transpose", "bytes", "sharding_indexed")  # they move bytes, and change none
_UNTOUCHED = b"\xc3\x9a\x51\xe7\x0d\xb4\x26\x78"  # any bytes with which data is unlikely to end


# These are decoders as _storage/codecs.py describes them. numcodecs does not say how much it has
# decoded, so each first asks the chunk's own header.


def _decode_zstd(stored: memoryview, out: memoryview, settings: Settings) -> int:
    size = zstd_size(stored)
    if size not in (None, len(out)):  # where none is stated, numcodecs does check
        return size or 0
    library("numcodecs.zstd").decompress(stored, out)
    return len(out)


def _decode_zstd_frames(stored: memoryview, out: memoryview, settings: Settings) -> int:
    """Decode several frames. A cut one could swallow the next, so see that `out` is filled."""
    mark = _UNTOUCHED[: len(out)]
    out[-len(mark) :] = mark
    library("numcodecs.zstd").decompress(stored, out)
    return 0 if out[-len(mark) :] == mark else len(out)


def _decode_blosc(stored: memoryview, out: memoryview, settings: Settings) -> int:
    if (size := blosc_size(stored)) == len(out):
        library("numcodecs.blosc").decompress(stored, out)
    return size


def _decode_lz4(stored: memoryview, out: memoryview, settings: Settings) -> int:
    if (size := int.from_bytes(stored[:4], "little")) == len(out):
        library("numcodecs.lz4").decompress(stored, out)
    return size


def _decode_gzip(stored: memoryview, out: memoryview, settings: Settings) -> int:
    if stored[-4:] != (len(out) % 2**32).to_bytes(4, "little"):  # the size, with which gzip ends
        return 0
    deflate = library("deflate")
    with suppress(deflate.DeflateError):
        out[:] = deflate.gzip_decompress(stored, len(out))
        return len(out)
    return 0


_COMPRESSORS = {
    "zstd": Compressor(_decode_zstd, library="numcodecs", decode_frames=_decode_zstd_frames),
    "blosc": Compressor(_decode_blosc, library="numcodecs"),
    "lz4": Compressor(_decode_lz4, library="numcodecs"),
    "gzip": Compressor(_decode_gzip, library="deflate"),
    "zlib": COMPRESSORS[DEFLATE],
}


def pipeline_of(codecs: Sequence[Codec], dtype: DType) -> Pipeline | None:
    """Return how to undo these codecs, or None if only the zarr library can."""
    filters = [(name.removeprefix("numcodecs."), settings) for name, settings in codecs]
    filters = [(name, settings) for name, settings in filters if name not in LAYOUT_CODECS]
    names = [name for name, _ in filters]
    shuffle = names[:1] == ["shuffle"] and filters[0][1].get("elementsize") == dtype.itemsize
    if shuffle:
        del names[0]
    if dtype.kind not in "biufcmM" or len(names) > 1 or not set(names) <= set(_COMPRESSORS):
        return None
    pipeline = Pipeline(shuffle, _COMPRESSORS[names[0]] if names else None, (), checksum=False)
    return None if pipeline.missing_library() else pipeline


def encoding_pipeline(codecs: Sequence[Codec], dtype: DType) -> Pipeline:
    """Return how to apply the codecs of a new array: no compressor, or one of `convert`'s."""
    name, settings = codecs[-1]
    if name in LAYOUT_CODECS:
        return Pipeline(False, None, (), checksum=False)

    def encode(parts: Iterable[bytes], size: int, _: Settings) -> bytearray:
        data = b"".join(parts)
        if name == "gzip":
            return bytearray(library("deflate").gzip_compress(data, settings["level"]))
        if name == "zstd":
            return bytearray(library("numcodecs.zstd").compress(data, settings["level"]))
        shuffle = ("noshuffle", "shuffle", "bitshuffle").index(settings["shuffle"])
        codec = library("numcodecs").Blosc(settings["cname"], settings["clevel"], shuffle)
        return bytearray(codec.encode(np.frombuffer(data, dtype)))

    return Pipeline(False, _COMPRESSORS[name]._replace(encode=encode), (), checksum=False)


class ChunkFiles(threading.local):
    """The files in `folder` that hold the chunks of a `zarr.Array`. Threads may share this."""

    def __init__(self, array: Any, folder: Path) -> None:
        self._array, self._folder, self._shards = array, folder, array.shards
        self._key = array.metadata.encode_chunk_key(("%d",) * array.ndim)  # such as "c/%d/%d"
        self._path = os.fsencode(os.path.join(str(folder).replace("%", "%%"), self._key)) + b"\0"
        sides = zip(self._shards or array.chunks, array.chunks, strict=True)
        self._per_file = [n // side for n, side in sides]  # chunks in a file, along each axis
        self._latest_index: tuple[object, Array] | None = None

    def fetch(self, in_grid: Block, buffer: Array) -> list[int] | None:
        """Be a `Fetch`. Of a sharded array, the block must lie within one shard."""
        with suppress(OSError, ValueError, RuntimeError):  # the library's route will name the cause
            return (self._fetch_from_shard if self._shards else self._fetch_files)(in_grid, buffer)
        return None

    def longest(self, axes: Sequence[Indices]) -> int | None:
        """Return the size of the largest file that a read of these ranges touches, if any has."""
        sides = zip(axes, self._array.shards or self._array.chunks, strict=True)
        positions = itertools.product(*(range(x[0] // n, x[-1] // n + 1) for x, n in sides))
        paths = (self._folder / (self._key % position) for position in positions)
        return max(map(os.path.getsize, filter(os.path.isfile, paths)), default=None)

    def _fetch_files(self, in_grid: Block, buffer: Array) -> list[int] | None:
        positions = list(itertools.product(*(range(side.start, side.stop) for side in in_grid)))
        lengths = np.empty(len(positions), np.int64)
        read_files(b"".join(self._path % position for position in positions), buffer, lengths)
        found: list[int] = lengths.tolist()
        absent = (x for x, length in zip(positions, found, strict=True) if not length)
        return found if -1 not in found and all(map(self._was_never_written, absent)) else None

    def _was_never_written(self, position: tuple[int, ...]) -> bool:
        """Return whether a chunk or a shard has no file. Raise ValueError if it has lost one."""
        key = self._key % position
        if os.path.isfile(self._folder / key):
            return False
        check_chunk_file(self._array, self._folder, key)
        return True

    def _fetch_from_shard(self, in_grid: Block, buffer: Array) -> list[int] | None:
        pairs = list(zip(in_grid, self._per_file, strict=True))
        position = tuple(side.start // count for side, count in pairs)
        in_shard = tuple(slice(x.start % n, (x.stop - 1) % n + 1) for x, n in pairs)
        if self._was_never_written(position):
            return [0] * math.prod(shape_of(in_grid))
        with File.open(self._folder / (self._key % position)) as file:
            version = position, version_of(file.fileno())
            if self._latest_index is None or self._latest_index[0] != version:
                self._latest_index = version, shard_index(self._array, file)
            offsets, lengths = self._latest_index[1][in_shard].reshape(-1, 2).T
            is_written = offsets != NEVER_WRITTEN
            runs = (column[is_written].astype(np.int64) for column in (offsets, lengths))
            file.read_runs(buffer, *runs)
        found: list[int] = np.where(is_written, lengths, 0).tolist()
        return found

    def store(self, number: int, corner: tuple[int, ...], encoded: bytearray) -> None:
        """Be a `Store`, for an array that has no shards."""
        path = self._folder / chunk_key(self._array, corner)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.write(encoded)
            file.flush()
            start_writeback(file.fileno())
