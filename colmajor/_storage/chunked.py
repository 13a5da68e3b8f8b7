"""An array that is stored in chunks, as HDF5 and Zarr have them: how to read one and write one.

Reading a block takes three steps, on a thread of its own:

    fetch    Read the stored bytes of all its chunks, a *batch*, into one buffer.
    decode   Undo their compression, into a *stack* that has one chunk after another.
    place    Copy them from there to the result. If that is column-major, this is the transpose.

Writing is the reverse. Only where a chunk's bytes lie differs between the formats: HDF5 has an
index of addresses in one file, and Zarr a file for each chunk or shard. So a format supplies a
`Fetch` and a `Store`, and leaves to its own library any block of which this module is unsure.

The *grid* counts chunks, not elements. A chunk's *corner* is the index of its first element.
"""

import itertools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from colmajor._memory.blocks import (
    FILE_RUN_BYTES,
    MEMORY_RUN_BYTES,
    Block,
    axis_order,
    block_count,
    blocks,
    ceil_div,
    fastest_first,
    fit_block,
    shape_of,
)
from colmajor._memory.copy import BYTES_PER_THREAD, copy_into
from colmajor._memory.dtypes import BYTE, Array, DType
from colmajor._memory.scratch import Scratch
from colmajor._memory.threads import for_each
from colmajor._storage.codecs import ENCODED_AT_ONCE, Pipeline
from colmajor._storage.selection import Indices, chunks_touched, split_at_chunks, split_evenly

MIN_THREAD_BYTES = 1 << 20  # a further thread is started only if it can have this much memory
MIN_THREADED_CHUNK_BYTES = 8192  # over smaller chunks, threads would only queue for the GIL
# The bytes that make a further thread worth starting. Decoding is slow, so it takes fewer of those.
FILTERED_BYTES_PER_THREAD, PLAIN_BYTES_PER_THREAD = BYTES_PER_THREAD // 16, BYTES_PER_THREAD // 2

_MAX_CHUNKS_PER_BATCH = 2048
_BATCH_BYTES = 1 << 20  # stays in the second-level cache between being decoded and being placed
_PYTHON_BYTES_PER_CHUNK = 192  # in the lists that describe a batch
_ENCODING_COPIES = 4  # of a chunk: gathered, shuffled, as bytes, and compressed

# Reads a block of the grid into a buffer, chunk after chunk in row-major order. It returns their
# lengths, with 0 for one that was never written; or None if any is in doubt.
Fetch = Callable[[Block, Array], list[int] | None]
# Is given a chunk's number within its block, its corner, and its encoded bytes.
Store = Callable[[int, tuple[int, ...], bytearray], object]


@dataclass(frozen=True)
class Chunking:
    """How the elements of an array lie in its chunks.

    Attributes
    ----------
    shape : tuple of int
        Of a chunk. One at the array's edge is stored whole too.
    dtype : numpy.dtype
        With the byte order that the chunks have.
    axes : tuple of int
        The order of the axes within a chunk, from the slowest to the fastest.
    pipeline : Pipeline
        The filters that a chunk's bytes have been through.
    longest : int, optional
        The bytes of the longest stored chunk, if that is known.
    """

    shape: tuple[int, ...]
    dtype: DType
    axes: tuple[int, ...]
    pipeline: Pipeline
    longest: int | None = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def stored_bytes(self) -> int:
        """The space to allow for one chunk before it is decoded."""
        if not self.pipeline.changes_size:
            return 0  # it is read straight into the stack
        return self.longest or max_stored_bytes(self.nbytes)

    @property
    def stored_shape(self) -> tuple[int, ...]:
        """The shape of a chunk as the row-major array that its bytes are."""
        return tuple(self.shape[axis] for axis in self.axes)


def max_stored_bytes(chunk_bytes: int) -> int:
    """Return the most that a sound chunk takes in the file: compression can make noise larger."""
    return chunk_bytes + chunk_bytes // 8 + 64


@dataclass(frozen=True)
class Blocking:
    """How a selection is cut into blocks on its way to or from an array in memory."""

    block_shape: tuple[int, ...]
    threads: int
    buffer_bytes: int  # for each thread; a block that needs more passes through it in parts
    scratch: int  # all the bytes that the threads hold together
    batched: bool = False  # the chunks of a block are fetched together


def choose_batches(
    chunking: Chunking,
    axes: Sequence[Indices],
    out: Array,
    memory: int,
    threads: int,
    shards: Sequence[int] | None = None,
) -> Blocking:
    """Choose blocks of whole chunks and a number of threads that fit `memory`, if one chunk does.

    `axes` are ranges with no steps. Of `out` only the dtype counts, and the order of its strides.
    No block is larger than `shards`, the shape of the part of the array that one file holds.
    """
    chunk_shape, itemsize = chunking.shape, chunking.dtype.itemsize
    chunk_items = math.prod(chunk_shape)
    # Each chunk of a batch is held as it is stored, decoded, and maybe converted.
    per_chunk = chunking.stored_bytes + chunking.nbytes + _PYTHON_BYTES_PER_CHUNK
    if out.dtype != chunking.dtype:
        per_chunk += chunk_items * out.itemsize + chunking.nbytes * chunking.pipeline.shuffle
    decoding = chunking.pipeline.working_bytes(chunking.nbytes)
    affordable_threads = memory // (decoding + max(per_chunk, MIN_THREAD_BYTES))
    threads = max(min(threads, affordable_threads, _useful_threads(chunking, axes)), 1)
    max_chunks = max(min((memory // threads - decoding) // per_chunk, _MAX_CHUNKS_PER_BATCH), 1)
    max_items = max_chunks * chunk_items

    touched_shape = whole_chunks_shape(axes, chunk_shape)
    if shards:
        touched_shape = list(map(min, touched_shape, shards))
    out_order, grid_order = fastest_first(out.strides), axis_order("C", out.ndim)
    # Chunks that lie side by side usually follow one another in the file, and make one long read.
    # For a chunk that is a long read by itself this is 0, and asks for nothing.
    chunks_per_read = FILE_RUN_BYTES // chunking.nbytes
    runs = (
        (out_order, MEMORY_RUN_BYTES // itemsize),
        (grid_order, chunks_per_read * chunk_shape[-1]),
    )
    needed = fit_block(touched_shape, max_items, *runs, unit=chunk_shape)
    # The reads are now long enough, so any further chunks go to lengthen the runs of the result:
    # for a column-major one, the block grows downwards.
    cached_items = min(max_items, _BATCH_BYTES // itemsize)
    block_shape = fit_block(touched_shape, cached_items, (out_order, cached_items), unit=needed)

    count = math.prod(block_shape) // chunk_items
    scratch = threads * (count * per_chunk + decoding)
    return Blocking(block_shape, threads, count * chunking.nbytes, scratch, batched=True)


def whole_chunks_shape(axes: Sequence[Indices], chunk_shape: Sequence[int]) -> list[int]:
    """Return the shape of all the chunks that a selection touches, laid side by side."""
    pairs = zip(axes, chunk_shape, strict=True)
    return [chunks_touched(indices, side) * side for indices, side in pairs]


def _useful_threads(chunking: Chunking, axes: Sequence[Indices]) -> int:
    """Return how many threads a read in batches could keep busy."""
    pipeline = chunking.pipeline
    nbytes = math.prod(map(len, axes)) * chunking.dtype.itemsize
    if not (pipeline.changes_size or pipeline.shuffle):
        return nbytes // PLAIN_BYTES_PER_THREAD
    return 1 if chunking.nbytes < MIN_THREADED_CHUNK_BYTES else nbytes // FILTERED_BYTES_PER_THREAD


def batch_blocks(
    axes: Sequence[Indices],
    block_shape: Sequence[int],
    chunk_shape: Sequence[int],
    shards: Sequence[int] | None = None,
) -> Iterator[Block]:
    """Cut a selection into blocks that each touch no more chunks than one of `block_shape` holds.

    With `shards`, each block lies within one, and those of a shard follow one another.
    """
    whole = [[slice(0, len(indices))] for indices in axes]
    files = map(split_at_chunks, axes, itertools.repeat(1), shards) if shards else whole
    for in_file in itertools.product(*files):
        # Where a part begins inside a chunk, its first block is shorter by that much.
        sides = zip(axes, in_file, chunk_shape, strict=True)
        skipped = [indices[part.start] % chunk for indices, part, chunk in sides]
        yield from itertools.product(*map(split_evenly, in_file, block_shape, skipped))


class Batch(threading.local):
    """Fetches, decodes and places many chunks at once, so that Python's cost for each is small.

    Each thread has a stack of its own. Seen with one axis for each of the grid's and one for each
    of a chunk's, that is a strided array. So one copy puts all the whole chunks in their places.

    Parameters
    ----------
    chunking : Chunking
    blocking : Blocking
        From `choose_batches`.
    fetch : Fetch
    fill : scalar, optional
        The value of a chunk that was never written. Without it, such a chunk is in doubt.
    scratch : Scratch, optional
        One that this may share.
    """

    def __init__(
        self,
        chunking: Chunking,
        blocking: Blocking,
        fetch: Fetch,
        fill: Array | None = None,
        scratch: Scratch | None = None,
    ) -> None:
        self._chunking, self._fetch, self._fill = chunking, fetch, fill
        self._count, self._scratch = blocking.buffer_bytes // chunking.nbytes, scratch or Scratch()
        # Most blocks lie alike on their chunks, so the views of the stack are made only once.
        self._views: dict[tuple[tuple[int, int], ...], list[tuple[Block, Array]]] = {}

    @cached_property
    def _stack(self) -> Array:
        return np.empty((self._count, self._chunking.nbytes), BYTE)

    def read(self, out: Array, axes: Sequence[Indices], bypass_cache: bool) -> bool:
        """Fill `out` with these ranges of the array. Return False if any chunk is in doubt."""
        dtype, shuffle = self._chunking.dtype, self._chunking.pipeline.shuffle
        in_grid = []  # for each axis, the chunks that the block touches
        spans = []  # and the block's start and stop, counted from the corner of the first of those
        for indices, chunk in zip(axes, self._chunking.shape, strict=True):
            first, stop = indices[0] // chunk, indices[-1] + 1
            in_grid.append(slice(first, ceil_div(stop, chunk)))
            spans.append((indices[0] - first * chunk, stop - first * chunk))
        if not self._fill_stack(tuple(in_grid)):
            return False
        key = tuple(spans)
        if key not in self._views:
            self._views[key] = list(self._views_of_stack(spans))
        # A shuffle is a transpose too, so the same copy undoes it, if it copies bytes. But then it
        # cannot convert the dtype as well, and a buffer must come between.
        in_one_copy = not shuffle or out.dtype == dtype
        values = out if in_one_copy else self._scratch.array(out.shape, dtype, "C")
        target = values[..., np.newaxis].view(BYTE) if shuffle else values
        for part, source in self._views[key]:
            # The reshape only splits each axis in two, so it is a view of the target.
            copy_into(target[part].reshape(source.shape), source, bypass_cache and in_one_copy)
        if not in_one_copy:
            copy_into(out, values, bypass_cache)
        return True

    def _fill_stack(self, in_grid: Block) -> bool:
        """Fetch and decode a block of the grid. Return False if any of its chunks is in doubt."""
        pipeline, size = self._chunking.pipeline, self._chunking.nbytes
        buffer = self._stack.ravel()
        if pipeline.changes_size:
            # The buffer gets its full size at once: while it grew, it would be in memory twice.
            buffer = self._scratch.array((self._count * self._chunking.stored_bytes,), BYTE, "C")
        lengths = self._fetch(in_grid, buffer)
        if lengths is None or (0 in lengths and self._fill is None):
            return False
        written = list(filter(None, lengths))
        if pipeline.changes_size:
            is_sound = pipeline.decode_all(buffer.data, written, self._stack.ravel().data, size)
        else:
            is_sound = set(written) <= {size}
        if is_sound and len(written) < len(lengths):
            self._spread(lengths, len(written))
        return is_sound

    def _spread(self, lengths: list[int], count: int) -> None:
        """Move the first `count` chunks of the stack apart, and put the unwritten ones between."""
        unwritten = np.frombuffer(np.array(self._fill, self._chunking.dtype).tobytes(), BYTE)
        for row in reversed(range(len(lengths))):
            if lengths[row]:
                count -= 1
                self._stack[row] = self._stack[count]
            elif self._chunking.pipeline.shuffle:
                self._stack[row].reshape(len(unwritten), -1).T[...] = unwritten
            else:
                self._stack[row].view(self._chunking.dtype)[...] = self._fill

    def _views_of_stack(self, spans: Sequence[tuple[int, int]]) -> Iterator[tuple[Block, Array]]:
        """Yield each part of a block, with the view of the stack that has its values.

        A view has two axes for each of the block's: which chunk, and where in that chunk. If the
        chunks are shuffled, a last axis has the bytes of an item. For a block of 3 × 1 shuffled
        chunks of 100 × 50 float64, the shapes are:

            (3, 40000)           the stack: a row of bytes for each chunk
            (3, 1, 8, 100, 50)   the grid of chunks; within each, the byte, the row and the column
            (3, 1, 100, 50, 8)   the byte last, as it is in the result
            (3, 100, 1, 50, 8)   each axis of the grid beside its axis of the chunk

        The result's block of 300 × 50 × 8 bytes can be reshaped to that, and so copied from it.
        """
        chunking, rank = self._chunking, len(spans)
        chunk_shape, stored_shape = chunking.shape, chunking.stored_shape
        grid = [ceil_div(stop, chunk) for (_, stop), chunk in zip(spans, chunk_shape, strict=True)]
        stack = self._stack[: math.prod(grid)]
        if chunking.pipeline.shuffle:  # within a chunk, an item's bytes are the slowest axis
            stack = np.moveaxis(stack.reshape(*grid, -1, *stored_shape), rank, -1)
        else:
            stack = stack.view(chunking.dtype).reshape(*grid, *stored_shape)
        paired = [axis for k in range(rank) for axis in (k, rank + chunking.axes.index(k))]
        stack = stack.transpose(*paired, *range(2 * rank, stack.ndim))
        for parts in itertools.product(*map(_head_body_tail, spans, chunk_shape)):
            in_block, in_stack = zip(*parts, strict=True)
            yield in_block, stack[tuple(itertools.chain(*in_stack))]


def _head_body_tail(
    span: tuple[int, int], chunk: int
) -> Iterator[tuple[slice, tuple[slice, slice]]]:
    """Split one axis of a block into the end of a chunk, whole chunks, and the start of a chunk.

    For each that is not empty, yield its slice of the block, and two slices of the stack: which
    chunks, and what of each.
    """
    start, stop = span
    head_end = min(ceil_div(start, chunk) * chunk, stop)
    body_end = max(stop - stop % chunk, head_end)
    for low, high in itertools.pairwise((start, head_end, body_end, stop)):
        if low < high:
            which = slice(low // chunk, ceil_div(high, chunk))
            within = slice(low % chunk, (high - 1) % chunk + 1)
            yield slice(low - start, high - start), (which, within)


class ChunkEncoder:
    """Cuts blocks into their chunks, and filters those on threads.

    `fill` is what a chunk holds past the array's edge. With `omits_fill`, a chunk that holds
    nothing else is not stored.
    """

    def __init__(
        self, chunking: Chunking, fill: Array, memory: int, threads: int, omits_fill: bool = False
    ) -> None:
        self._chunking, self._fill, self._omits_fill = chunking, fill, omits_fill
        # A large chunk is encoded a part at a time, to save memory.
        items = max(ENCODED_AT_ONCE // chunking.dtype.itemsize, 1)
        runs = axis_order("C", len(chunking.shape)), items
        self._part_shape, self._scratch = fit_block(chunking.stored_shape, items, runs), Scratch()
        per_thread = _ENCODING_COPIES * min(chunking.nbytes, ENCODED_AT_ONCE)
        self._threads = min(threads, memory // per_thread)

    def write(self, values: Array, block: Block, store: Store, threads: int) -> None:
        """Encode a block of whole chunks, and call `store` for each one, on its thread."""
        chunking = self._chunking

        def encode(numbered: tuple[int, Block]) -> None:
            number, chunk = numbered
            if self._omits_fill and self._is_all_fill(values[chunk]):
                return
            corner = tuple(side.start + part.start for side, part in zip(block, chunk, strict=True))
            data = self._shuffled(values[chunk].transpose(chunking.axes))
            store(number, corner, chunking.pipeline.encode(data, chunking.nbytes))

        threads = min(threads, self._threads, block_count(values.shape, chunking.shape))
        for_each(enumerate(blocks(values.shape, chunking.shape)), encode, threads)

    def _is_all_fill(self, values: Array) -> bool:
        """Does each element have the very bytes of the fill value? -0.0 is not 0.0 here."""
        if values[(0,) * values.ndim + (...,)].tobytes() != self._fill.tobytes():  # nearly always
            return False
        as_bytes = values[..., np.newaxis].view(BYTE)
        return bool((as_bytes == self._fill[np.newaxis].view(BYTE)).all())

    def _shuffled(self, values: Array) -> Iterator[bytes]:
        """Yield a chunk's bytes; if it is shuffled, every item's first byte first, and so on."""
        if not self._chunking.pipeline.shuffle:
            yield from (part.tobytes() for part in self._parts(values))
        elif self._part_shape == self._chunking.stored_shape:
            (chunk,) = self._parts(values)
            transposed = np.empty(chunk.shape[::-1], np.uint8)
            copy_into(transposed, chunk.T)
            yield transposed.tobytes()
        else:
            for byte in range(self._chunking.dtype.itemsize):
                yield from (part[:, byte].tobytes() for part in self._parts(values))

    def _parts(self, values: Array) -> Iterator[Array]:
        """Yield a chunk's parts in row-major order, each with a row of bytes for each item."""
        for block in blocks(self._chunking.stored_shape, self._part_shape):
            part = self._scratch.array(shape_of(block), self._chunking.dtype, "C")
            present = values[block]
            if present.size < part.size:  # at the array's edge
                copy_into(part, np.broadcast_to(self._fill, part.shape))
            copy_into(part[tuple(map(slice, present.shape))], present)
            yield part.reshape(-1, 1).view(np.uint8)
