"""Decide how to read a hyperslab: by which route, in which blocks, and on how many threads.

A *hyperslab* is HDF5's word for the selected part of a dataset. There are three routes:

    contiguous   We read the file at offsets ourselves. HDF5 only says where the data begins.
    chunks       We fetch the chunks as they are stored, and decode them ourselves. Small ones
                 are fetched many at a time, in *batches*.
    library      HDF5 reads each block. It can read anything, but on one thread at a time.

The first two are faster, because their work goes on outside the one lock that h5py holds for every
call into HDF5. Whatever they cannot prove safe takes the third. `explain` shows these decisions.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import h5py
import numpy as np
from h5py import h5f, h5i, h5t
from h5py._objects import phil  # h5py's lock
from numpy.typing import DTypeLike

from colmajor._memory.blocks import (
    FILE_RUN_BYTES,
    MEMORY_RUN_BYTES,
    Block,
    axis_order,
    fastest_first,
    fit_block,
    memory_budget,
    with_long_runs,
)
from colmajor._memory.dtypes import Array
from colmajor._memory.strides import check_order, contiguous_strides
from colmajor._memory.threads import thread_count
from colmajor._storage.chunked import (
    FILTERED_BYTES_PER_THREAD,
    MIN_THREAD_BYTES,
    MIN_THREADED_CHUNK_BYTES,
    PLAIN_BYTES_PER_THREAD,
    Blocking,
    batch_blocks,
    choose_batches,
)
from colmajor._storage.codecs import DECODED_AT_ONCE
from colmajor._storage.flat import cheapest_runs
from colmajor._storage.read import READ_MEMORY
from colmajor._storage.selection import cache_aligned_blocks, indices_per_chunk, make_request
from colmajor._text import byte_size, command, counted
from colmajor._twins import is_plain
from colmajor.hdf5._dataset import Hyperslab, Storage, check_dataset, is_irregular
from colmajor.hdf5._file.open import descriptor_of, label_of

Route = Literal["contiguous", "chunks", "library"]

# The usual block: it stays in the cache between being read and being transposed. A block is larger
# if long runs need that, and smaller if the budget does.
BLOCK_BYTES = 2 << 20
CHUNKS_PER_BLOCK = 512  # HDF5 keeps some kilobytes of notes on each chunk of a selection
INDEX_COLUMNS = 3  # in the list of chunks, beside each one's position: see routes.py

# One by one, HDF5 gathers smaller unfiltered chunks faster, and it can read larger ones in parts.
_UNFILTERED_CHUNK_BYTES = range(32 << 10, BLOCK_BYTES + 1)
_LIBRARY_THREADS = 2  # HDF5 reads for one, while the other transposes

# A batch needs the addresses of all chunks. Listing them pays if a read takes enough of them.
_MIN_BATCHED_CHUNKS, _MIN_BATCHED_FRACTION = 16, 1 / 4


def choose_route(slab: Hyperslab) -> tuple[Route, str]:
    """Return the route for a read, and the reason in words."""
    if why := next(_reasons_for_library(slab), None):
        return "library", why
    if slab.storage.chunk_shape:
        return "chunks", "it lies in chunks, and no filter on them needs HDF5"
    return "contiguous", "it lies in the file in one piece"


def _reasons_for_library(slab: Hyperslab) -> Iterator[str]:
    """Yield each reason why only HDF5 itself can read this."""
    storage, dataset, dtype = slab.storage, slab.dataset.id, slab.dtype
    file = h5i.get_file_id(dataset)  # behind an external link, not the file that was opened
    if storage.layout == "virtual":
        yield "the dataset is virtual: HDF5 gathers it from its sources"
    if storage.layout == "compact":
        yield "the data lies inside the dataset's header"
    if storage.layout == "external":
        yield "the data lies in external files"
    if slab.fields:
        yield "HDF5 picks the fields out of each item"
    # A 12-bit integer calls itself int16, so compare HDF5's types rather than trust the dtype.
    if dtype.hasobject or dtype.subdtype or dataset.get_type() != h5t.py_create(dtype):
        yield "HDF5 has to convert the stored type"
    if file.get_intent() & h5f.ACC_SWMR_READ:
        yield "another program may be writing the file"
    if storage.chunk_shape:
        if not slab.pipeline:
            yield "only HDF5 can undo its filters"
        elif library := slab.pipeline.missing_library():
            yield f"to decode it on threads, install {library}, which the extra `plugins` has"
        is_faster = storage.filters or slab.chunk_bytes in _UNFILTERED_CHUNK_BYTES
        if not (is_faster or _can_batch(slab, READ_MEMORY)):
            yield "HDF5 reads unfiltered chunks of this size best"
        return
    yield from _reasons_against_offsets(file)
    # Data that was never written should have no offset. But a file may begin with a "user block" of
    # foreign bytes, and then HDF5 adds its length to "none", which is -1. So check the size too.
    if dataset.get_storage_size() != slab.dataset.nbytes or dataset.get_offset() is None:
        yield "the data was never written: HDF5 supplies the fill value"
    if not isinstance(slab.axes[-1], range):
        yield "the selection picks single elements"


def _reasons_against_offsets(file: h5f.FileID) -> Iterator[str]:
    """Yield each reason why the file on disk may not be read at HDF5's offsets."""
    if file.get_intent() != h5f.ACC_RDONLY:
        yield "the file is open for writing, so its bytes on disk may be stale"
    if descriptor_of(file) is None:
        yield "the file is not opened as one ordinary file"


def _can_batch(slab: Hyperslab, memory: int) -> bool:
    """Is it worth listing the addresses of all chunks, and are they sure to be right?"""
    storage, file = slab.storage, h5i.get_file_id(slab.dataset.id)
    enough_chunks = max(int(math.prod(storage.grid) * _MIN_BATCHED_FRACTION), _MIN_BATCHED_CHUNKS)
    return (
        slab.chunk_bytes <= DECODED_AT_ONCE
        and all(isinstance(indices, range) and indices.step == 1 for indices in slab.axes)
        and slab.chunk_count() >= enough_chunks
        and _address_table_bytes(storage) <= memory // 2
        and hasattr(slab.dataset.id, "chunk_iter")
        and not any(_reasons_against_offsets(file))
        # HDF5 misplaces chunks if a later axis can grow, and some versions forget the user block.
        and storage.largest_shape[1:] == storage.shape[1:]
        and not file.get_create_plist().get_userblock()
    )


def _address_table_bytes(storage: Storage) -> int:
    """Return the most memory that the table of chunk addresses takes, which is while it is made."""
    row_bytes = (len(storage.shape) + INDEX_COLUMNS) * np.dtype(np.int64).itemsize
    return 2 * math.prod(storage.grid) * row_bytes  # the index, and as much again to sort it


def smallest_read(slab: Hyperslab) -> tuple[int, ...]:
    """Return the shape that is best read whole: a chunk, unless that is large and unfiltered."""
    storage = slab.storage
    if storage.chunk_shape and (storage.filters or slab.chunk_bytes <= BLOCK_BYTES):
        return storage.chunk_shape
    return (1,) * len(slab.axes)


def blocks_for(slab: Hyperslab, blocking: Blocking, array: Array) -> Iterator[Block]:
    """Yield the blocks, as parts of `array`. None of them splits a chunk that is read whole."""
    if blocking.batched:
        return batch_blocks(slab.axes, blocking.block_shape, slab.storage.chunk_shape)
    return cache_aligned_blocks(array, slab.axes, blocking.block_shape, smallest_read(slab))


def choose_blocks(
    slab: Hyperslab, route: Route, array: Array, memory: int, threads: int
) -> Blocking:
    """Choose the blocks and the threads for a route, so that all together stay within `memory`.

    `array` is the other end of the transfer. Only its dtype counts, and the order of its strides.
    """
    # In a loop over group.items() or .values(), and inside visititems, the caller holds h5py's
    # lock. Any other thread that came to need it, if only to collect garbage, would wait for ever.
    if phil._is_owned():
        threads = 1
    if route == "chunks" and (batches := _choose_batches(slab, array, memory, threads)):
        return batches
    buffer_per_item = slab.dtype.itemsize
    if route == "contiguous":
        buffer_per_item += 1  # an allowance for the runs' offsets; `gather` keeps within it
    bytes_per_item = buffer_per_item
    if route == "library":
        bytes_per_item *= 2  # HDF5 may hold a copy of the block too
    if array.dtype != slab.dtype:
        bytes_per_item += array.itemsize

    decoding = _decoding_bytes(slab, route)
    affordable_threads = memory // (decoding + MIN_THREAD_BYTES)
    threads = max(min(threads, affordable_threads, _useful_threads(slab, route)), 1)
    per_thread = memory // threads - decoding
    if per_thread <= 0:  # a chunk exceeds the budget by itself, and needs something beside it
        per_thread = min(memory, BLOCK_BYTES)
    max_items = max(per_thread // bytes_per_item, 1)
    array_order = fastest_first(array.strides[: len(slab.axes)])  # any further axes are an item's
    block_shape = _block_shape(slab, array_order, max_items, bytes_per_item)

    items = math.prod(block_shape)
    if route == "contiguous":  # it reads through short gaps, so a few items may fill a buffer
        items = max(items, min(BLOCK_BYTES // bytes_per_item, slab.storage.size))
    if route != "library":  # our own readers can pass a large block through a smaller buffer
        items = min(items, max_items)
    scratch = threads * (items * bytes_per_item + decoding)
    return Blocking(block_shape, threads, items * buffer_per_item, scratch)


def _block_shape(
    slab: Hyperslab, array_order: Sequence[int], max_items: int, bytes_per_item: int
) -> tuple[int, ...]:
    """Return a block shape with long runs both in the row-major file and in the array.

    Take a contiguous 10,000 × 10,000 float64 matrix, read into F order with the default 20 MiB.
    Reads of 64 KiB need 8,192 columns, and runs of 512 bytes in the array need 64 rows. So a block
    is 64 × 8,192, or 4 MiB. With eight threads each has only 2.5 MiB, and it shrinks to 35 × 8,192.
    In a matrix of 1,000 columns, 64 whole rows are enough, and more are added up to `BLOCK_BYTES`.
    """
    chunk_shape, smallest = slab.storage.chunk_shape, smallest_read(slab)
    if chunk_shape:
        items_per_chunk = math.prod(map(indices_per_chunk, slab.axes, chunk_shape))
        max_items = min(max_items, CHUNKS_PER_BLOCK * items_per_chunk)
    file_order = axis_order("C", len(slab.axes))
    # A chunk is one long read already, so then only the buffer needs runs of some length.
    file_run = FILE_RUN_BYTES if max(smallest) == 1 else MEMORY_RUN_BYTES
    unit = list(map(indices_per_chunk, slab.axes, smallest))
    needed = with_long_runs(
        slab.shape, slab.dtype.itemsize, max_items, array_order, file_order, file_run, unit
    )
    # That much is needed, even if it takes all of the budget. If it is small, take several at once.
    cached_items = min(max_items, BLOCK_BYTES // bytes_per_item)
    return fit_block(slab.shape, cached_items, (file_order, cached_items), unit=needed)


def _choose_batches(slab: Hyperslab, array: Array, memory: int, threads: int) -> Blocking | None:
    """Choose blocks of whole chunks, to be fetched together. None if that is not possible."""
    if not _can_batch(slab, memory):
        return None
    table = _address_table_bytes(slab.storage)
    batches = choose_batches(slab.chunking(), slab.axes, array, memory - table, threads)
    if table + max(batches.scratch, MIN_THREAD_BYTES) > memory:
        return None
    return replace(batches, scratch=table + batches.scratch)


def _decoding_bytes(slab: Hyperslab, route: Route) -> int:
    """Return the memory that one thread needs to decode a chunk."""
    if route != "chunks":  # HDF5 holds a filtered chunk both as stored and decoded
        return 2 * slab.chunk_bytes if slab.storage.filters else 0
    compressor = slab.pipeline and slab.pipeline.compressor
    copies = compressor.copies if compressor else 1
    working_space = 2 * min(slab.chunk_bytes, DECODED_AT_ONCE)
    return copies * slab.chunk_bytes + working_space


def _useful_threads(slab: Hyperslab, route: Route) -> int:
    """Return how many threads this read could keep busy."""
    is_filtered = bool(slab.storage.filters)
    if route == "chunks" and slab.chunk_bytes < MIN_THREADED_CHUNK_BYTES:
        return 1
    bytes_per_thread = FILTERED_BYTES_PER_THREAD if is_filtered else PLAIN_BYTES_PER_THREAD
    threads: int = math.prod(slab.shape) * slab.dtype.itemsize // bytes_per_thread
    return min(threads, _LIBRARY_THREADS) if route == "library" else threads


_ROUTES_IN_WORDS = {
    "contiguous": "read at file offsets, then transposed in tiles",
    "chunks": "decoded outside HDF5's lock, then transposed in tiles",
    "library": "read by HDF5 in blocks, then transposed in tiles",
}


@dataclass(frozen=True, repr=False)
class Explanation:
    """How a read would go: the result of `cm.hdf5.explain`.

    Attributes
    ----------
    route : {"contiguous", "chunks", "library"}
    why : str
    chunks : int
        How many the selection touches; 0 if the dataset has none.
    bytes_read : int
        From the file. For some of a dataset's compressed chunks, going by their mean size.
    result_bytes, scratch : int
        The memory that the result takes, and the memory needed beside it.
    threads : int
    compiled : bool
        Whether the compiled kernel does the transposing, or its slower twin in plain NumPy.
    """

    route: Route
    why: str
    chunks: int
    bytes_read: int
    result_bytes: int
    scratch: int
    threads: int

    @property
    def compiled(self) -> bool:
        return not is_plain("colmajor._memory.kernel._kernel")

    def __repr__(self) -> str:
        kernel = "compiled"
        if not self.compiled:
            kernel = f"plain NumPy; to get the fast one, run {command('colmajor doctor')}"
        source = f" in {counted(self.chunks, 'chunk')}" if self.chunks else ""
        return (
            f"route    {self.route}: {_ROUTES_IN_WORDS[self.route]}\n"
            f"why      {self.why}\n"
            f"kernel   {kernel}\n"
            f"reads    {byte_size(self.bytes_read)}{source}\n"
            f"result   {byte_size(self.result_bytes)}\n"
            f"scratch  {byte_size(self.scratch)} on {counted(self.threads, 'thread')}"
        )


def explain(
    dataset: h5py.Dataset,
    selection: object = ...,
    *,
    order: Literal["C", "F"] = "F",
    dtype: DTypeLike | None = None,
    memory: int | None = None,
    threads: int | None = None,
) -> Explanation:
    """Say which route `read` takes with these arguments, why, and what it will cost.

    With the default `memory` and `threads`, `read` hands a block of under 64 KiB straight to h5py,
    which touches the same chunks.

    Parameters
    ----------
    dataset, selection, order, dtype, memory, threads
        As for `read`.

    Returns
    -------
    Explanation
        It prints as a report. Its attributes are `route`, `why`, `chunks`, `bytes_read`,
        `result_bytes`, `scratch`, `threads` and `compiled`.

    Examples
    --------
    >>> import h5py
    >>> import numpy as np
    >>> import colmajor as cm
    >>> with h5py.File("grid.h5", "w") as file:
    ...     grid = file.create_dataset("grid", data=np.eye(400), chunks=(100, 100), shuffle=True)
    ...     column = cm.hdf5.explain(grid, np.s_[:, 7])
    >>> column.route, column.chunks, column.bytes_read, column.result_bytes
    ('chunks', 4, 320000, 3200)
    """
    check_dataset(dataset)
    check_order(order)
    if not dataset.shape or is_irregular(selection):
        size = dataset.nbytes if dataset.shape is not None else 0
        why = "h5py reads a scalar or an irregular selection whole; these figures are upper bounds"
        return Explanation("library", why, 0, size, size, size, 1)

    request = make_request(label_of(dataset), dataset.shape, dataset.dtype, selection, dtype)
    result_bytes = math.prod(request.shape) * request.dtype.itemsize
    if not result_bytes:
        return Explanation("library", "the selection is empty", 0, 0, 0, 0, 1)
    slab = Hyperslab(dataset, Storage(dataset.id), request.selection.axes, request.fields)
    route, why = choose_route(slab)
    if phil._is_owned():
        why += "; one thread, as the caller holds h5py's lock"
    if request.mask is not None:
        why += "; a mask may need all of it"
    # A tiny array stands in for the result: it has the dtype, and its strides the same order.
    stand_in = np.empty([min(count, 2) for count in slab.shape], request.dtype, order)
    memory, threads = memory_budget(memory, READ_MEMORY), thread_count(threads)
    blocking = choose_blocks(slab, route, stand_in, memory, threads)
    bytes_read = _bytes_read(slab, route, blocking.buffer_bytes)
    chunks, scratch = slab.chunk_count(), blocking.scratch
    return Explanation(route, why, chunks, bytes_read, result_bytes, scratch, blocking.threads)


def _bytes_read(slab: Hyperslab, route: Route, buffer_bytes: int) -> int:
    """Estimate how many bytes of the file a read fetches."""
    storage, itemsize = slab.storage, slab.dtype.itemsize
    if route == "contiguous":
        strides = contiguous_strides(storage.shape, itemsize, "C")
        runs = cheapest_runs(slab.axes, strides, itemsize, buffer_bytes)
        return runs.number * runs.length
    stored_bytes: int = storage.dataset.get_storage_size()
    if smallest_read(slab) == storage.chunk_shape:
        return stored_bytes * slab.chunk_count() // math.prod(storage.grid)
    if not stored_bytes and storage.layout != "virtual":  # nothing was ever written
        return 0
    return math.prod(slab.shape) * itemsize
