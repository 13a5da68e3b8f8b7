"""The one loop that moves an array's elements: a `Plan` lists the blocks, and `transfer` runs it.

Reading, writing, converting and comparing all work this way. What differs is who makes the plan:

    reading a selection       the stored array, in `StoredArray.plan_read`
    one array into another    `copy_array`, in copying.py, from the layouts of both

A *block* is a part of an array that we move at once, given as one slice for each axis. A *chunk* is
a part that the file stores as a unit, and that can only be read whole.
"""

import itertools
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, Protocol

import numpy as np

from colmajor._memory.blocks import Block, axis_order, ceil_div, fit_block, shape_of
from colmajor._memory.copy import CORE_CACHE_BYTES, copy_into, view_of
from colmajor._memory.dtypes import Array, DType
from colmajor._memory.scratch import Scratch
from colmajor._memory.threads import for_each
from colmajor._storage.selection import Indices, as_index, indices_in_block, split_at_chunks

# Of an array without chunks, a larger block saves no time, and no longer fits the cache.
_MAX_UNCHUNKED_BYTES = 4 << 20

Advance = Callable[[int], object]  # moves a progress bar on by a number of bytes


class Plan(NamedTuple):
    """All that `transfer` needs to know.

    Attributes
    ----------
    blocks : iterable of Block
        They do not overlap, so they can be moved in any order.
    move_block : callable
        Moves the elements of one block from the source to the target.
    threads : int
        How many threads call `move_block` at once.
    resources : context manager
        Whatever must be open, or checked afterwards, while the blocks move.
    """

    blocks: Iterable[Block]
    move_block: Callable[[Block], object]
    threads: int = 1
    resources: AbstractContextManager[object] = nullcontext()


def transfer(plan: Plan) -> None:
    """Move every block of a plan. After an error or Ctrl-C, no further block is started."""
    with plan.resources:
        for_each(plan.blocks, plan.move_block, plan.threads)


class _BlockArray(Protocol):
    """What is known of an array that is moved a block at a time."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> DType: ...

    @property
    def chunks(self) -> tuple[int, ...] | None:
        """The shape of a chunk, or None if any block is as cheap to move as any other."""


class Readable(_BlockArray, Protocol):
    """An array that can be read a block at a time. Every `StoredArray` is one."""

    @property
    def order(self) -> str | tuple[int, ...]:
        """Either "C", "F", or the axes from the fastest to the slowest."""

    def read_into(self, out: Array, block: Block) -> None:
        """Fill `out`, which has the block's shape and any layout, with the block's elements."""


class Writable(_BlockArray, Protocol):
    """An array that can be written a block at a time."""

    @property
    def order(self) -> str:
        """Either "C" or "F"."""

    def fill(self, source: Readable, block: Block) -> None:
        """Read one block of `source`, and store it. Threads may do so at once, for other blocks.

        The target does the reading because it knows where the elements should go. An array in
        memory has them read straight into place.
        """


class InMemory:
    """A NumPy array as a `Readable` and a `Writable`."""

    chunks: tuple[int, ...] | None = None

    def __init__(self, array: Array) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype
        self.order = "F" if array.flags.fnc else "C"

    def read_into(self, out: Array, block: Block) -> None:
        copy_into(out, view_of(self.array, block))

    def fill(self, source: Readable, block: Block) -> None:
        source.read_into(view_of(self.array, block), block)


class Permuted:
    """A `Readable` with its axes in another order, as `np.transpose(array, axes)` has them."""

    def __init__(self, array: Readable, axes: Iterable[int]) -> None:
        self._array, self.axes, self.dtype = array, tuple(axes), array.dtype
        rank = len(self.axes)
        self._inverse = tuple(self.axes.index(axis) for axis in range(rank))
        self.shape = tuple(array.shape[axis] for axis in self.axes)
        self.chunks = tuple(array.chunks[axis] for axis in self.axes) if array.chunks else None
        self.order = tuple(self._inverse[axis] for axis in axis_order(array.order, rank))

    def read_into(self, out: Array, block: Block) -> None:
        """Read into a transposed view of `out`, so that permuting costs no copy of its own."""
        original_block = tuple(block[axis] for axis in self._inverse)
        self._array.read_into(out.transpose(self._inverse), original_block)


def plan_copy(
    source: Readable,
    target: Writable,
    blocks: Iterable[Block],
    threads: int = 1,
    advance: Advance | None = None,
) -> Plan:
    """Plan to copy these blocks of `source` to the same places in `target`."""
    progress_lock = threading.Lock()

    def copy_block(block: Block) -> None:
        target.fill(source, block)
        if advance:
            with progress_lock:
                advance(math.prod(shape_of(block)) * source.dtype.itemsize)

    return Plan(blocks, copy_block, threads)


def plan_read_and_pick(
    array: Readable,
    out: Array,
    axes: Sequence[Indices],
    fields: Sequence[str],
    block_shape: Sequence[int],
    units: Sequence[int | None] | None = None,
    threads: int = 1,
) -> Plan:
    """Plan a selection with steps, lists or fields from an array that can only read whole blocks.

    A grid of `block_shape` is laid over the array. In each of its blocks, all that lies between
    the first selected element and the last is read, and the selection is picked from that.

    Parameters
    ----------
    array, out, axes, fields, threads
        As for `StoredArray.plan_read`.
    block_shape : sequence of int
        The most that is read at once: see `block_shape_for_picking`.
    units : sequence of int or None, optional
        For each axis, the length of a chunk. What is read then consists of whole chunks, and of
        none that the selection skips. None is an axis without chunks.
    """
    scratch, bypass_cache = Scratch(), out.nbytes > CORE_CACHE_BYTES
    units = units or [None] * len(axes)
    order = "F" if array.order == "F" else "C"

    def read_and_pick(block: Block) -> None:
        """`block` is a part of the selection, and so of `out`."""
        wanted = indices_in_block(axes, block)
        enclosing = tuple(map(_enclosing_slice, wanted, units, array.shape))
        target = view_of(out, block)
        if shape_of(block) == shape_of(enclosing) and not fields and out.dtype == array.dtype:
            array.read_into(target, enclosing)  # there is nothing to leave out
            return
        values = scratch.array(shape_of(enclosing), array.dtype, order)
        array.read_into(values, enclosing)
        if fields:
            values = values[list(fields) if len(fields) > 1 else fields[0]]
        picks = [as_index(each, side.start) for each, side in zip(wanted, enclosing, strict=True)]
        copy_into(target, values[(*picks, ...)], bypass_cache)

    # The blocks come in the file's order, so that a compressed stream never has to go back.
    sides = list(map(_split_for_picking, axes, block_shape, units))
    if order == "F":
        blocks: Iterable[Block] = (block[::-1] for block in itertools.product(*sides[::-1]))
    else:
        blocks = itertools.product(*sides)
    return Plan(blocks, read_and_pick, threads)


def block_shape_for_picking(array: Readable, out: Array, memory: int) -> tuple[int, ...]:
    """Return the shape of the blocks to read: whole chunks, or else one contiguous range."""
    # A block may be held three times: as the format has it, as it is read, and as a list picks it.
    bytes_per_item = max(3 * array.dtype.itemsize + out.itemsize, 1)
    if not array.chunks:
        memory = min(memory, _MAX_UNCHUNKED_BYTES)
    items = max(memory // bytes_per_item, 1)
    file_order = axis_order(array.order, len(array.shape))
    return fit_block(array.shape, items, (file_order, items), unit=array.chunks)


def _split_for_picking(indices: Indices, side: int, unit: int | None) -> Iterator[slice]:
    """Split one axis of a selection where a block of the grid ends, or a chunk is skipped."""
    for positions in split_at_chunks(indices, 1, side):
        starts = [positions.start]
        if unit and (not isinstance(indices, range) or indices.step > unit):
            chunk_numbers = np.asarray(indices[positions]) // unit
            after_gaps = np.flatnonzero(np.diff(chunk_numbers) > 1) + 1
            starts += (positions.start + after_gaps).tolist()
        for start, stop in itertools.pairwise([*starts, positions.stop]):
            yield slice(start, stop)


def _enclosing_slice(indices: Indices, unit: int | None, length: int) -> slice:
    """Return the shortest slice of whole units that holds `indices`, on an axis of `length`."""
    unit = unit or 1
    first, last = int(indices[0]), int(indices[-1])
    return slice(first - first % unit, min(ceil_div(last + 1, unit) * unit, length))
