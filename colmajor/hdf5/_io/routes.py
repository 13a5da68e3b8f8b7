"""The readers: for each route of plan.py, how one block gets from the file into the result.

A reader's `read_block` fetches a block in the file's order, and has `copy_into` put it in its part
of the result. If the result is column-major, that copy is the transpose. Threads share a reader,
and call it for different blocks. `make_reader` picks one of four:

    reader            is used for                          and copies to the result from
    LibraryReader     the route "library"                  the array that h5py returns
    ContiguousReader  the route "contiguous"               a buffer of rows, in `FlatArray.gather`
    ChunkReader       the route "chunks"                   a row-major buffer, filled chunk by chunk
    BatchReader       the same, with many small chunks     the decoded chunks, as for Zarr

A whole read of an ordinary chunked file is in batches: `_can_batch` in plan.py has the conditions.
Batches are in _storage/chunked.py. A chunk's *filter mask* has a bit set for each filter that HDF5
skipped when it wrote that chunk.
"""

import itertools
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import h5py
import numpy as np
from h5py import defs
from h5py._objects import phil  # h5py's lock

from colmajor._memory.blocks import Block, axis_order, blocks, fastest_first, fit_block
from colmajor._memory.copy import CORE_CACHE_BYTES, copy_into
from colmajor._memory.dtypes import BYTE, Array
from colmajor._memory.kernel._kernel import strided_copy
from colmajor._memory.scratch import Scratch
from colmajor._storage.chunked import Batch, Blocking, max_stored_bytes
from colmajor._storage.codecs import DECODED_AT_ONCE
from colmajor._storage.flat import FlatArray
from colmajor._storage.selection import Indices, as_index, indices_in_block, split_at_chunks
from colmajor._storage.sources import File, reopen
from colmajor._twins import plain_twin
from colmajor.errors import FormatError
from colmajor.hdf5._bit_fields import read_values
from colmajor.hdf5._dataset import Hyperslab, pipeline_of
from colmajor.hdf5._file.open import (
    H5PY_ERRORS,
    corrupt_chunk_error,
    file_name_of,
    length_checked,
    read_error,
)
from colmajor.hdf5._io import _chunk_index
from colmajor.hdf5._io.plan import INDEX_COLUMNS, Route

_RESULT_RUN_ITEMS = 256  # that a buffer of chunks should span along the result's fastest axis
_MANY_CHUNKS = 8192  # from here on, HDF5's cache of the chunk index takes megabytes
_INDEX_CACHE_BYTES = 256 << 10  # as the index lies in the file; in memory it is several times that


class LibraryReader:
    """The "library" route: h5py reads each block into a new row-major array.

    This is also the base class of the other readers, which leave to it whatever they are unsure of.
    """

    def __init__(self, slab: Hyperslab, blocking: Blocking, out: Array) -> None:
        self.slab, self.out, self.buffer_bytes = slab, out, blocking.buffer_bytes
        self.bypass_cache = out.nbytes > CORE_CACHE_BYTES  # see `copy_into`

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Hold whatever `read_block` needs, from before the first block until after the last."""
        with length_checked(self.slab.dataset), small_index_cache(self.slab):
            yield

    def read_block(self, block: Block) -> None:
        """Fill one block of the result."""
        values = self._read_with_h5py(indices_in_block(self.slab.axes, block))
        copy_into(self.out[block], values, self.bypass_cache)

    def _read_with_h5py(self, axes: Sequence[Indices]) -> Array:
        """Read these indices. h5py starts from zeroed memory, which unwritten data relies on."""
        try:
            values: Array = read_values(
                self.slab.dataset, (*map(as_index, axes), *self.slab.fields)
            )
        except OSError as error:
            raise read_error(self.slab.dataset, axes, error) from error
        return values


class ContiguousReader(LibraryReader):
    """The "contiguous" route: we read the file at offsets, with no call into HDF5.

    The data lies as that of a .npy does, so `FlatArray.gather` can fetch a block. The blocks
    themselves come from plan.py.
    """

    @contextmanager
    def opened(self) -> Iterator[None]:
        dataset, shape = self.slab.dataset, self.slab.storage.shape
        with _DatasetFile(dataset) as file:
            self._flat = FlatArray(file, dataset.id.get_offset(), shape, self.slab.dtype)
            yield

    def read_block(self, block: Block) -> None:
        axes = indices_in_block(self.slab.axes, block)
        self._flat.gather(self.out[block], axes, self.buffer_bytes, self.bypass_cache)


class ChunkReader(LibraryReader):
    """The "chunks" route: HDF5 fetches each chunk as it is stored, and we decode it."""

    def __init__(self, slab: Hyperslab, blocking: Blocking, out: Array) -> None:
        super().__init__(slab, blocking, out)
        self._blocking, self._decoder, self._scratch = blocking, ChunkDecoder(slab), Scratch()

    def read_block(self, block: Block) -> None:
        target, axes = self.out[block], indices_in_block(self.slab.axes, block)
        dtype = self.slab.dtype
        if target.dtype == dtype and target.strides[-1] == target.itemsize:  # row-major already
            self._assemble(target, axes)
            return
        # Chunks are often thin along the result's fastest axis (one frame, one row). Written one by
        # one, each would touch every cache line, so they are assembled in a buffer first.
        items = self.buffer_bytes // dtype.itemsize
        result_order, file_order = fastest_first(target.strides), axis_order("C", target.ndim)
        runs = (result_order, _RESULT_RUN_ITEMS), (file_order, items)
        for part in blocks(target.shape, fit_block(target.shape, items, *runs)):
            buffer = self._scratch.array(target[part].shape, dtype, "C")
            self._assemble(buffer, indices_in_block(axes, part))
            copy_into(target[part], buffer, self.bypass_cache)

    def _assemble(self, target: Array, axes: Sequence[Indices]) -> None:
        """Fill `target`, whose last axis is the fastest, from each chunk that `axes` touch."""
        target_bytes = target[..., np.newaxis].view(BYTE)  # as `ChunkDecoder.decode` gives them
        along_axes = map(_chunks_along, axes, self.slab.storage.chunk_shape)
        for chunk in itertools.product(*along_axes):
            corner, in_target, in_chunk = zip(*chunk, strict=True)
            decoded = self._decoder.decode(corner)
            if decoded is None:
                values = self._read_with_h5py(indices_in_block(axes, in_target))
                copy_into(target[in_target], values)
            else:
                strided_copy(target_bytes[in_target], decoded[in_chunk])
            del decoded  # or two would be alive while the next is made


def _chunks_along(indices: Indices, side: int) -> Iterator[tuple[int, slice, Any]]:
    """For each chunk along an axis, yield its start, its slice of `indices`, and an index in it."""
    for positions in split_at_chunks(indices, 1, side):
        start = int(indices[positions.start]) // side * side
        yield start, positions, as_index(indices[positions], start)


class BatchReader(ChunkReader):
    """The "chunks" route in batches: a block's chunks are fetched at once, by their addresses."""

    @contextmanager
    def opened(self) -> Iterator[None]:
        with super().opened(), _DatasetFile(self.slab.dataset) as file:
            fetch = partial(_fetch_by_address, file, _address_table(self.slab))
            self._batch = Batch(self.slab.chunking(), self._blocking, fetch, scratch=self._scratch)
            yield

    def read_block(self, block: Block) -> None:
        axes = indices_in_block(self.slab.axes, block)
        if self._batch.read(self.out[block], axes, self.bypass_cache):
            return
        # Some chunk is missing, unusual or damaged, so this block takes a more careful route.
        if self.slab.storage.filters:
            ChunkReader.read_block(self, block)
        else:
            LibraryReader.read_block(self, block)


def make_reader(route: Route, slab: Hyperslab, blocking: Blocking, out: Array) -> LibraryReader:
    """Return the reader that fills `out` by this route."""
    if blocking.batched:
        return BatchReader(slab, blocking, out)
    readers = {"contiguous": ContiguousReader, "chunks": ChunkReader, "library": LibraryReader}
    return readers[route](slab, blocking, out)


class _DatasetFile(File):
    """The very file that HDF5 has open, even if it has been renamed, or is closed meanwhile."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        with phil:
            file = h5py.h5i.get_file_id(dataset.id)
            super().__init__(reopen(file.get_vfd_handle()), file_name_of(file))
        self._dataset = dataset

    def cut_off(self) -> FormatError:
        cause = f"cut off: the file ends inside the data of {self._dataset.name!r}"
        return FormatError(self.name, cause, os.fstat(self.fileno()).st_size)


class ChunkDecoder(threading.local):
    """Fetches one chunk at a time, and decodes it outside h5py's lock. Each thread has a buffer."""

    def __init__(self, slab: Hyperslab) -> None:
        self._slab = slab
        self._buffer = memoryview(b"")
        self._latest: tuple[tuple[int, ...], Array | None] = ((), None)

    def decode(self, corner: tuple[int, ...]) -> Array | None:
        """Return the chunk that begins at `corner`, with one more axis for the bytes of an item.

        It is valid until this thread asks for another chunk. None means that HDF5 has to read this
        one: it is missing, ambiguous or damaged.
        """
        if corner != self._latest[0]:  # one large chunk may be needed for many buffers
            self._latest = ((), None)  # free the old one first
            self._latest = (corner, self._decode(corner))
        return self._latest[1]

    def _decode(self, corner: tuple[int, ...]) -> Array | None:
        slab, filters = self._slab, self._slab.storage.filters
        size, pipeline = slab.chunk_bytes, slab.pipeline
        try:
            skipped, length = self._fetch(corner)
        except H5PY_ERRORS:
            return None
        # A file may keep its edge chunks unfiltered, and their masks do not say so.
        if filters and length == size and self._is_on_edge(corner):
            return None
        if skipped:  # bit i is set if filter i was not applied
            applied = [each for bit, each in enumerate(filters) if not skipped >> bit & 1]
            pipeline = pipeline_of(applied, slab.dtype)
        if not pipeline:
            return None
        try:
            data = pipeline.decode(self._buffer, length, size)
        except ValueError as error:
            raise corrupt_chunk_error(slab.dataset, corner, str(error)) from None
        if data is None:
            return None
        if len(data) != size:  # HDF5 would not notice, and return whatever lay in memory
            found = "more" if len(data) > size else f"{len(data):,}"
            cause = f"{size:,} bytes expected, {found} found"
            raise corrupt_chunk_error(slab.dataset, corner, cause)
        return pipeline.items(np.frombuffer(data, BYTE), slab.storage.chunk_shape)

    def _fetch(self, corner: tuple[int, ...]) -> tuple[int, int]:
        """Read a stored chunk into the buffer, and return its filter mask and its length.

        This asks HDF5 by coordinates, because the addresses that it reports are not always right.
        """
        dataset, size = self._slab.dataset.id, self._slab.chunk_bytes
        if not self._buffer:
            # Compression can make noise larger. A chunk may be huge, so this allows for less than
            # `max_stored_bytes` does, and the buffer grows below if that was too little.
            growth = min(size // 16, DECODED_AT_ONCE) + 1024
            self._buffer = np.empty(size + growth, BYTE).data
        with phil:  # before version 3.16, h5py does not take its lock for this call
            try:
                skipped, data = dataset.read_direct_chunk(corner, out=self._buffer)
            except ValueError:  # it does not fit
                if not dataset.get_storage_size():
                    raise  # of a dataset with no chunk at all, HDF5 gives a random size
                skipped, data = dataset.read_direct_chunk(corner)
                self._buffer = memoryview(bytearray(data) + self._buffer)
        return skipped, len(data)

    def _is_on_edge(self, corner: tuple[int, ...]) -> bool:
        """Does this chunk reach past the end of the dataset?"""
        axes = zip(corner, self._slab.storage.chunk_shape, self._slab.storage.shape, strict=True)
        return any(start + side > length for start, side, length in axes)


def _fetch_by_address(file: File, table: Array, in_grid: Block, buffer: Array) -> list[int] | None:
    """Be a `Fetch`, given the file and its `_address_table`."""
    addresses, lengths = table[:, *in_grid].reshape(2, -1).copy()
    length_list: list[int] = lengths.tolist()
    if 0 in length_list:
        return None
    file.read_runs(buffer, addresses, lengths)
    return length_list


def _address_table(slab: Hyperslab) -> Array:
    """Return two arrays in the shape of the chunk grid: each chunk's address, and its length.

    The length is 0 for a chunk that is missing, or in any doubt.
    """
    storage, size = slab.storage, slab.chunk_bytes
    addresses, lengths = table = np.zeros((2, *storage.grid), np.int64)
    with suppress(*H5PY_ERRORS):  # a damaged index leaves all in doubt
        # Ask for one more than can exist: too many would show as a repeat.
        *corners, skipped, address, length = _list_chunks(slab, addresses.size + 1).T
        in_grid = tuple(map(np.floor_divide, corners, storage.chunk_shape))
        numbers = np.ravel_multi_index(in_grid, storage.grid)
        if np.bincount(numbers, minlength=1).max() == 1:  # no chunk is listed twice
            if slab.pipeline and slab.pipeline.changes_size:
                fits = (length > 0) & (length <= max_stored_bytes(size))
            else:
                fits = length == size
            in_file = (address > 0) & (address <= slab.dataset.file.id.get_filesize() - length)
            addresses.flat[numbers] = address
            lengths.flat[numbers] = np.where(fits & in_file & (skipped == 0), length, 0)
    # A file may keep its edge chunks unfiltered, and their masks do not say so.
    for axis, side in enumerate(storage.chunk_shape):
        if storage.filters and storage.shape[axis] % side:
            edge = lengths.swapaxes(0, axis)[-1:]
            edge[edge == size] = 0
    return table


def _list_chunks(slab: Hyperslab, limit: int) -> Array:
    """Return a row for each chunk in HDF5's index: its corner, filter mask, address and length."""
    rows = np.empty((limit, len(slab.axes) + INDEX_COLUMNS), np.int64)
    functions = getattr(defs, "__pyx_capi__", {})  # h5py's own pointers to HDF5's functions
    index = _chunk_index if _chunk_index.can_list(functions) else plain_twin(_chunk_index)
    with phil:
        return rows[: index.list_chunks(functions, slab.dataset.id, rows)]


@contextmanager
def small_index_cache(slab: Hyperslab) -> Iterator[None]:
    """Shrink HDF5's cache of metadata during a pass over very many chunks.

    One pass visits each part of the chunk index once, so caching it all would only cost memory.
    """
    if slab.chunk_count() < _MANY_CHUNKS:
        yield
        return
    file = h5py.h5i.get_file_id(slab.dataset.id)
    with phil:
        usual, small = file.get_mdc_config(), file.get_mdc_config()
        usual.set_initial_size, usual.initial_size = True, file.get_mdc_size()[0]
        ours_to_restore = usual.max_size > _INDEX_CACHE_BYTES  # if not, another thread was first
        if ours_to_restore:
            small.set_initial_size = True
            small.initial_size = small.min_size = small.max_size = _INDEX_CACHE_BYTES
            file.set_mdc_config(small)
    try:
        yield
    finally:
        if ours_to_restore and file.valid:
            file.set_mdc_config(usual)
