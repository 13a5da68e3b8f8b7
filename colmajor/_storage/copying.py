"""Copy a whole array into another of any layout, within a budget of memory.

The work is to choose blocks that suit both sides. A block that is one long run of a C-ordered
source is many short runs of an F-ordered target, and a block that cuts through a chunk has to
decode all of that chunk. `transfer` then moves the blocks.
"""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from colmajor._memory.blocks import (
    FILE_RUN_BYTES,
    Block,
    axis_order,
    block_count,
    blocks,
    ceil_div,
    fit_block,
    run_length,
    shape_of,
)
from colmajor._memory.scratch import Scratch
from colmajor._memory.threads import thread_count
from colmajor._storage.flat import BUFFER_BYTES, LONG_RUN_BYTES, FlatArray
from colmajor._storage.sources import scratch_file
from colmajor._storage.transfer import (
    Advance,
    InMemory,
    Plan,
    Readable,
    Writable,
    plan_copy,
    transfer,
)

_SHORT_RUN_BYTES = 1 << 10  # below this, a read costs more for the call than for its bytes
_CACHED_BYTES = 2 << 30  # a larger source may well come from the disk, not from the page cache
_PREFETCH_BYTES = 1 << 30  # how much of such a source we count on the page cache to keep
_OBJECT_BYTES = 1024  # a guess at what a string of any length takes
_MAX_REREADS = 3  # of each source chunk; above this, copying through a temporary file is faster
_WRITING_THREADS = 2  # one rearranges while the other writes; more would only shrink the blocks
_MIN_THREADED_BYTES = 4 << 20  # less than this is not worth a second thread


def copy_array(
    source: Readable,
    target: Writable,
    memory: int,
    threads: int = 1,
    advance: Advance | None = None,
    folder: Path | None = None,
) -> None:
    """Copy all of `source` to `target`, which has the same shape.

    Parameters
    ----------
    source : Readable
    target : Writable
    memory : int
        The bytes that all threads together may hold. At least one chunk is held.
    threads : int
        The most threads to use. Both arrays must allow that many.
    advance : callable, optional
        Is told the bytes of each block that is done.
    folder : Path, optional
        Where to put a temporary file, if the source's chunks cut across the target's.
    """
    if 0 in source.shape:
        return
    per_thread = memory // threads
    per_thread -= min(BUFFER_BYTES, per_thread // 4)  # the source may need a buffer of its own
    if threads > 1:  # each should get at least one block
        per_thread = min(per_thread, _nbytes(source) // threads)
    block_shape = _choose_block_shape(source, target, per_thread, source.shape)

    if _reads_per_chunk(source, block_shape) > _MAX_REREADS and not source.dtype.hasobject:
        # From chunks of columns to chunks of rows, say, every block would decode every chunk.
        with scratch_file("a temporary file", folder) as file:
            unchunked = FlatArray(file, 0, source.shape, source.dtype, target.order)
            copy_array(source, unchunked, memory, threads)
            copy_array(unchunked, target, memory, threads, advance)
    elif _would_seek_on_disk(source, block_shape):
        for large in _blocks_that_fit_page_cache(source, target):
            transfer(_plan_prefetch(source, large, min(per_thread, BUFFER_BYTES), threads))
            block_shape = _choose_block_shape(source, target, per_thread, shape_of(large))
            small = _subdivide(large, block_shape, target.order)
            transfer(plan_copy(source, target, small, threads, advance))
    else:
        threads = min(threads, block_count(source.shape, block_shape))
        all_blocks = blocks(source.shape, block_shape, target.order)
        transfer(plan_copy(source, target, all_blocks, threads, advance))


def writing_threads(memory: int, nbytes: int) -> int:
    """Return how many threads should write an array, if they can all read its source."""
    if min(memory, nbytes) <= _MIN_THREADED_BYTES:
        return 1
    return min(thread_count(None), _WRITING_THREADS)


def _nbytes(array: Readable) -> int:
    return math.prod(array.shape) * array.dtype.itemsize


def _choose_block_shape(
    source: Readable, target: Writable, memory: int, shape: tuple[int, ...]
) -> tuple[int, ...]:
    """Choose a block shape that fits `memory`, preferring long writes to long reads.

    `shape` is that of the part of the arrays that is to be cut into blocks.
    """
    itemsize = max(source.dtype.itemsize, target.dtype.itemsize, 1)
    if source.dtype.hasobject or target.dtype.hasobject:
        itemsize = max(itemsize, _OBJECT_BYTES)
    items = max(memory // itemsize, 1)
    reading, writing = axis_order(source.order, len(shape)), axis_order(target.order, len(shape))
    unit = _smallest_block(source, target, items)

    def with_reads_of(run: int) -> tuple[int, ...]:
        runs = (reading, max(run, 1)), (writing, items), (reading, items)
        return fit_block(shape, items, *runs, unit=unit)

    if math.prod(shape) * itemsize <= _CACHED_BYTES:  # short reads from the page cache are cheap
        block_shape = with_reads_of(_SHORT_RUN_BYTES // itemsize)
        if run_length(shape, block_shape, target.order) * itemsize >= LONG_RUN_BYTES:
            return block_shape
    # Otherwise compromise: a block that is four times as long for writing as for reading.
    return with_reads_of(math.isqrt(items) // 2)


def _smallest_block(source: Readable, target: Writable, items: int) -> tuple[int, ...] | None:
    """Return what blocks are made of: target chunks that cover a source chunk, if those fit."""
    if not (source.chunks and target.chunks):
        return source.chunks or target.chunks
    pairs = zip(source.chunks, target.chunks, strict=True)
    covering = tuple(ceil_div(old, new) * new for old, new in pairs)
    max_items = max(items, math.prod(source.chunks), math.prod(target.chunks))
    return covering if math.prod(map(min, covering, source.shape)) <= max_items else target.chunks


def _reads_per_chunk(source: Readable, block_shape: tuple[int, ...]) -> float:
    """Estimate into how many blocks each chunk of the source is cut."""
    if not source.chunks:
        return 1
    sides = zip(source.chunks, source.shape, block_shape, strict=True)
    return math.prod(max(min(chunk, length) / side, 1) for chunk, length, side in sides)


def _would_seek_on_disk(source: Readable, block_shape: tuple[int, ...]) -> bool:
    """Would these blocks come from a disk in short runs, which it serves several times slower?"""
    if source.chunks or isinstance(source, InMemory) or _nbytes(source) <= _CACHED_BYTES:
        return False
    run = run_length(source.shape, block_shape, source.order)
    return run * source.dtype.itemsize < FILE_RUN_BYTES


def _blocks_that_fit_page_cache(source: Readable, target: Writable) -> Iterator[Block]:
    """Cut the array into blocks so large that they have long runs in both files.

    They come in the source's order, so that what the system reads ahead belongs to the next one.
    """
    items, rank = _PREFETCH_BYTES // source.dtype.itemsize, len(source.shape)
    reading, writing = axis_order(source.order, rank), axis_order(target.order, rank)
    runs = (reading, math.isqrt(items)), (writing, items), (reading, items)
    block_shape = fit_block(source.shape, items, *runs, unit=target.chunks)
    return blocks(source.shape, block_shape, _nearest_order(source))


def _plan_prefetch(source: Readable, large: Block, memory: int, threads: int) -> Plan:
    """Plan to bring a large block into the page cache, by reading it in long runs."""
    items, reading = max(memory // source.dtype.itemsize, 1), axis_order(source.order, len(large))
    slowest_first, scratch = list(reading)[::-1], Scratch()

    def read_and_drop(block: Block) -> None:
        # A buffer that is laid out as the file is takes the bytes with no rearranging.
        stored_shape = tuple(shape_of(block)[axis] for axis in slowest_first)
        buffer = scratch.array(stored_shape, source.dtype, "C")
        source.read_into(buffer.transpose(np.argsort(slowest_first)), block)

    block_shape = fit_block(shape_of(large), items, (reading, items))
    return Plan(_subdivide(large, block_shape, _nearest_order(source)), read_and_drop, threads)


def _nearest_order(array: Readable) -> str:
    """Return "F" if the first axis is the fastest, and otherwise "C"."""
    return "F" if axis_order(array.order, len(array.shape))[0] == 0 else "C"


def _subdivide(large: Block, block_shape: tuple[int, ...], order: str) -> Iterator[Block]:
    """Cut a large block into smaller ones, with indices that count from the array's start."""
    for small in blocks(shape_of(large), block_shape, order):
        yield tuple(
            slice(outer.start + inner.start, outer.start + inner.stop)
            for outer, inner in zip(large, small, strict=True)
        )
