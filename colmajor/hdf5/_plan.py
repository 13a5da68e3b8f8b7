"""Decide the blocks and threads of a transfer, so that it is fast and stays within its budget."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np
from h5py._objects import phil

from colmajor.hdf5._routes import Route, filter_codes
from colmajor.hdf5._selection import Indices, cut, per_chunk
from colmajor.memory import BYTES_PER_THREAD, Array, Block, budget, fit_block, thread_count

DEFAULT_MEMORY = 20 << 20  # with HDF5's own caches, the process grows by less than 32 MiB
DECODED_AT_ONCE = 1 << 20  # a larger chunk is inflated piece by piece, in place

_CACHE_LINE = 64
_BLOCK_BYTES = 2 << 20  # stays in the cache between being read and being transposed
_MEMORY_RUN_BYTES = 512  # of the array, so that whole cache lines are written
_FILE_RUN_BYTES = 64 << 10  # of the file, so that the cost of a system call hardly counts
_CALL_BYTES = 8 << 10  # reading this many bytes takes about as long as the call itself
_CHUNKS_PER_BLOCK = 512  # HDF5 keeps some kilobytes of notes on each chunk of a selection
_SHARED_CHUNK_BYTES = 8192  # on smaller chunks, threads only queue for the GIL


@dataclass(frozen=True)
class Plan:
    route: Route
    why: str
    axes: tuple[Indices, ...]
    grid: tuple[int, ...]  # blocks end on multiples of this, in the dataset's coordinates
    block_shape: tuple[int, ...]
    buffer_items: int  # a block that is larger, being one large chunk, passes in pieces
    run_axis: int  # the contiguous route reads this axis and all later ones in a single run
    threads: int
    scratch: int

    def blocks(self, array: Array) -> Iterator[Block]:
        """The blocks, as indices of `array`. Where they can, they start on its cache lines."""
        to_line = -array.ctypes.data % _CACHE_LINE // max(array.itemsize, 1)
        leads = [
            to_line if stride == array.itemsize and to_line < side < count and chunk == 1 else 0
            for stride, count, side, chunk in zip(
                array.strides, array.shape, self.block_shape, self.grid, strict=False
            )
        ]
        return itertools.product(*map(cut, self.axes, self.block_shape, self.grid, leads))

    def indices(self, block: Block) -> tuple[Indices, ...]:
        return tuple(indices[part] for indices, part in zip(self.axes, block, strict=True))


def make_plan(
    dataset: h5py.Dataset,
    axes: tuple[Indices, ...],
    route: Route,
    why: str,
    array_axes: Sequence[int],
    dtype: np.dtype[Any],
    memory: int | None,
    threads: int | None,
) -> Plan:
    """Plan to move `axes` of a dataset to or from an array whose axes run as `array_axes` say."""
    memory, threads = budget(memory, DEFAULT_MEMORY), thread_count(threads)
    stored, counts = dataset.dtype.itemsize, [len(indices) for indices in axes]
    item_cost = stored + (dtype.itemsize if dtype != dataset.dtype else 0)

    grid = dataset.chunks or (1,) * len(axes)
    chunk_bytes = math.prod(grid) * stored
    filtered = bool(filter_codes(dataset))
    if not filtered and chunk_bytes > _BLOCK_BYTES:  # such chunks can be read in any pieces
        grid = (1,) * len(axes)
    unit = list(map(per_chunk, axes, grid))

    run_axis, decoding = 0, 0
    if route == "contiguous":
        run_axis = _cheapest_run_axis(axes, dataset.shape, stored, memory // 256)
        unit[run_axis + 1 :] = counts[run_axis + 1 :]
        # A run also holds the elements that the selection skips, and needs an offset.
        whole_run = run_bytes(axes, dataset.shape, stored, run_axis) + 24
        item_cost += max(-(-whole_run // max(math.prod(counts[run_axis:]), 1)) - stored, 0)
    elif route == "chunks":
        decoding = chunk_bytes + 2 * min(chunk_bytes, DECODED_AT_ONCE)
    else:
        item_cost += stored  # HDF5 may hold a block of its own
        decoding = 2 * chunk_bytes if filtered else 0

    # In a loop over group.items() or .values(), and inside visititems, the caller holds h5py's
    # lock. Any other thread that came to need it, if only to collect garbage, would wait for ever.
    if phil._is_owned():
        threads, why = 1, f"{why}; one thread, as the caller holds h5py's lock"
    if route == "chunks" and chunk_bytes < _SHARED_CHUNK_BYTES:
        threads = 1
    if route == "library":  # one thread reads at a time; a second transposes meanwhile
        threads = min(threads, 2)
    worthwhile = math.prod(counts) * stored // (BYTES_PER_THREAD // (16 if filtered else 2))
    threads = max(min(threads, worthwhile, memory // (decoding + _BLOCK_BYTES // 2)), 1)

    least = min(memory, _BLOCK_BYTES)  # to have beside a chunk that exceeds the budget by itself
    share = memory // threads - decoding
    most = max((share if share > 0 else least) // item_cost, 1)
    if dataset.chunks:
        most = min(most, _CHUNKS_PER_BLOCK * math.prod(map(per_chunk, axes, dataset.chunks)))
    file_run = _FILE_RUN_BYTES if max(grid, default=1) == 1 else 0  # a chunk is a run in itself
    block_shape = _block_shape(counts, unit, array_axes, stored, most, item_cost, file_run)

    items = math.prod(block_shape)
    buffer_items = min(items, most) if route == "chunks" else items
    scratch = threads * (buffer_items * item_cost + decoding)
    return Plan(route, why, axes, grid, block_shape, buffer_items, run_axis, threads, scratch)


def _block_shape(
    counts: Sequence[int],
    unit: Sequence[int],
    array_axes: Sequence[int],
    itemsize: int,
    most: int,
    item_cost: int,
    file_run: int,
) -> tuple[int, ...]:
    file_axes = range(len(counts) - 1, -1, -1)
    memory_run = _MEMORY_RUN_BYTES
    if counts and counts[array_axes[0]] * itemsize % _CACHE_LINE:
        memory_run *= 2  # most runs will have ragged ends, so have fewer
    # Long runs on both sides may take all of the budget. Beyond that, smaller is faster.
    needed = fit_block(
        counts,
        most,
        (array_axes, _MEMORY_RUN_BYTES // 2 // itemsize),
        (file_axes, max(file_run, _MEMORY_RUN_BYTES) // itemsize),
        (array_axes, min(memory_run // itemsize, 256)),
        unit=unit,
    )
    comfortable = min(most, _BLOCK_BYTES // item_cost)
    return fit_block(counts, comfortable, (file_axes, comfortable), unit=needed)


def run_bytes(axes: Sequence[Indices], shape: Sequence[int], itemsize: int, run_axis: int) -> int:
    """The length of the stretch of file from the first to the last index on `run_axis`."""
    if run_axis == len(axes):  # every element is a run of its own
        return itemsize
    indices = axes[run_axis]
    span = int(indices[-1] - indices[0] + 1) if len(indices) else 0
    return span * math.prod(shape[run_axis + 1 :]) * itemsize


def _cheapest_run_axis(
    axes: Sequence[Indices], shape: Sequence[int], itemsize: int, longest_step: int
) -> int:
    """Few long reads that include skipped elements, or many short ones that do not?"""

    def cost(axis: int) -> int:
        runs = math.prod(map(len, axes[:axis]))
        return runs * (run_bytes(axes, shape, itemsize, axis) + _CALL_BYTES)

    candidates = [len(axes)]
    for axis in reversed(range(len(axes))):
        step = math.prod(shape[axis + 1 :]) * itemsize
        if not isinstance(axes[axis], range) or step > min(_FILE_RUN_BYTES, longest_step):
            break
        candidates.append(axis)
    return min(reversed(candidates), key=cost)
