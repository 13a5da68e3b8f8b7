"""Fetch and decode many chunks at once, so that Python's cost for each of them hardly counts.

The chunks of a box are laid one after another in a stack. Seen with one axis for each of the
grid's and one for each of a chunk's, that stack is a strided array, and one copy scatters it.
"""

import itertools
import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from h5py import defs
from h5py._objects import phil

from colmajor._twins import plain_twin
from colmajor.hdf5 import _chunk_index
from colmajor.hdf5._open import H5PY_ERRORS
from colmajor.hdf5._request import Slab
from colmajor.memory import Array, Block, Scratch, copy_into
from colmajor.storage import File

_BYTE = np.dtype(np.uint8)


class Batches:
    """Reads boxes of a dataset by the addresses of its chunks. Threads may share it."""

    def __init__(self, slab: Slab, file: File, scratch: Scratch, max_bytes: int) -> None:
        assert slab.pipeline
        self._slab, self._pipeline, self._file = slab, slab.pipeline, file
        self._stack, self._scratch, self._max_bytes = Scratch(), scratch, max_bytes
        self._addresses, self._lengths = _chunk_table(slab)

    def read(self, out: Array, box: Block, stream: bool) -> bool:
        """Fill `out`. False if any chunk is in doubt: then each has to be looked at by itself."""
        slab = self._slab
        sides = zip(box, slab.chunks, strict=True)
        grid = tuple(slice(side.start // n, -(-side.stop // n)) for side, n in sides)
        addresses, lengths = self._addresses[grid], self._lengths[grid]
        stack = self._stack.array((self._max_bytes,), _BYTE, "C")[: lengths.size * slab.chunk_bytes]
        if not (lengths.all() and self._load(stack, addresses.ravel(), lengths.ravel())):
            return False
        if not self._pipeline.shuffle:
            _scatter(out, stack.view(slab.dtype).reshape(lengths.shape + slab.chunks), box, stream)
            return True
        # A shuffle is a transpose too, so the same copy undoes it: of bytes, with one more axis.
        same = out.dtype == slab.dtype
        values = out if same else self._scratch.array(out.shape, slab.dtype, "C")
        planes = np.moveaxis(stack.reshape(*lengths.shape, -1, *slab.chunks), out.ndim, -1)
        _scatter(values[..., np.newaxis].view(_BYTE), planes, box, stream and same)
        if not same:
            copy_into(out, values, stream)
        return True

    def _load(self, stack: Array, addresses: Array, lengths: Array) -> bool:
        size, decode = self._slab.chunk_bytes, self._pipeline.decode
        if not (self._pipeline.compressor or self._pipeline.checksum):
            self._file.read_runs(stack, addresses, size)
            return True
        places = stack.data
        with suppress(ValueError):
            for n, stored in enumerate(self._fetch(addresses, lengths)):
                place = places[n * size : (n + 1) * size]
                if (data := decode(stored, len(stored), size, place)) is None:
                    return False
                if data is not place:
                    place[:] = data  # refuses any other size
            return True
        return False

    def _fetch(self, addresses: Array, lengths: Array) -> Iterator[memoryview]:
        """Neighbours share a read. Each read goes to the same memory, which stays in the cache."""
        size = self._slab.chunk_bytes
        limit = self._max_bytes // size * _longest(size)  # a buffer that grew would be there twice
        buffer = self._scratch.array((limit,), _BYTE, "C").data
        ends = [0, *lengths.cumsum().tolist()]
        gaps = np.flatnonzero(addresses[1:] != addresses[:-1] + lengths[:-1]) + 1
        for first, stop in itertools.pairwise([0, *gaps.tolist(), len(lengths)]):
            base = ends[first]
            self._file.read_into(buffer[: ends[stop] - base], int(addresses[first]))
            for start, end in itertools.pairwise(ends[first : stop + 1]):
                yield buffer[start - base : end - base]


def _longest(size: int) -> int:
    """Compression can make noise a little larger."""
    return size + size // 8 + 64


def _scatter(out: Array, stack: Array, box: Block, stream: bool) -> None:
    """Copy a box out of the chunks that cover it. Both arrays may end with an item's bytes."""
    rank = len(box)
    paired = [axis for k in range(rank) for axis in (k, rank + k)]
    chunks = stack.shape[rank : 2 * rank]
    stack = stack.transpose(*paired, *range(2 * rank, stack.ndim))
    for parts in itertools.product(*map(_stretches, box, chunks)):
        in_out, in_stack = zip(*parts, strict=True)
        source = stack[sum(in_stack, ())]
        copy_into(out[in_out].reshape(source.shape), source, stream)  # splitting axes is a view


def _stretches(side: slice, chunk: int) -> Iterator[tuple[slice, tuple[slice, slice]]]:
    """Along one axis, a box is the end of a chunk, some whole chunks, and the start of another.

    Yields the place of each in the box, and in the stack: which chunks, and what of each.
    """
    start = side.start % chunk
    stop = start + side.stop - side.start
    head = min(start + -start % chunk, stop)
    for low, high in itertools.pairwise((start, head, max(stop - stop % chunk, head), stop)):
        if low < high:
            within = slice(low % chunk, (high - 1) % chunk + 1)
            yield slice(low - start, high - start), (slice(low // chunk, -(-high // chunk)), within)


def _chunk_table(slab: Slab) -> tuple[Array, Array]:
    """Each chunk's address and stored length, in the grid's shape. In doubt, the length is 0."""
    shape, size = slab.dataset.shape, slab.chunk_bytes
    grid = tuple(-(-length // side) for length, side in zip(shape, slab.chunks, strict=True))
    addresses, lengths = np.zeros(grid, np.int64), np.zeros(grid, np.int64)
    with suppress(*H5PY_ERRORS):  # a damaged index leaves all in doubt
        listed = _listed_chunks(slab, math.prod(grid) + 1)  # one too many shows as a repeat
        *corners, skipped, address, length = listed.T
        numbers = np.ravel_multi_index(tuple(map(np.floor_divide, corners, slab.chunks)), grid)
        if np.bincount(numbers, minlength=1).max() == 1:
            is_plain = not (slab.pipeline and (slab.pipeline.compressor or slab.pipeline.checksum))
            fits = length == size if is_plain else (length > 0) & (length <= _longest(size))
            in_file = (address > 0) & (address <= slab.dataset.file.id.get_filesize() - length)
            addresses.flat[numbers] = address
            lengths.flat[numbers] = length * (fits & in_file & (skipped == 0))
    # A file may keep its edge chunks unfiltered, and their masks do not say so.
    for axis, side in enumerate(slab.chunks):
        if slab.filters and shape[axis] % side:
            edge = lengths.swapaxes(0, axis)[-1:]
            edge[edge == size] = 0
    return addresses, lengths


def _listed_chunks(slab: Slab, limit: int) -> Array:
    """A row for each chunk in the index: its corner, filter mask, address and length."""
    rows = np.empty((limit, len(slab.chunks) + 3), np.int64)
    functions = getattr(defs, "__pyx_capi__", {})
    index = _chunk_index if _chunk_index.can_list(functions) else plain_twin(_chunk_index)
    with phil:
        return rows[: index.list_chunks(functions, slab.dataset.id, rows)]
