"""An array with no chunks: a .npy, an IDX file, contiguous HDF5, or one with any strides.

A block of such an array lies in the file as a number of equal *runs* of bytes. In C order, a block
of 3 rows and 100 columns is 3 runs of 100 elements; if those are all the columns, the runs join
into one. Where the gaps between runs are short, it is faster to read through them and drop what was
not wanted.
"""

import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from colmajor._memory.blocks import (
    Block,
    axis_order,
    blocks,
    fastest_first,
    fit_block,
    shape_of,
    with_long_runs,
)
from colmajor._memory.copy import BYTES_PER_THREAD, CORE_CACHE_BYTES, copy_into, view_of
from colmajor._memory.dtypes import BYTE, Array, DType, dtype_code
from colmajor._memory.scratch import Scratch
from colmajor._memory.strides import Index, contiguous_strides
from colmajor._storage._runs import start_writeback
from colmajor._storage.description import (
    Description,
    Elements,
    bytes_to_show,
    dtype_name,
    leading_elements,
    shifted,
)
from colmajor._storage.location import Location, locate_element, search_elements
from colmajor._storage.model import DecodedBlock, StoredArray
from colmajor._storage.selection import (
    Indices,
    as_block,
    as_ranges,
    cache_aligned_blocks,
    indices_in_block,
)
from colmajor._storage.sources import File, Source, Window
from colmajor._storage.transfer import Plan, Readable, block_shape_for_picking, plan_read_and_pick
from colmajor._system import MAX_RANK
from colmajor._text import byte_size

if TYPE_CHECKING:
    from colmajor._storage._runs import Offsets

BUFFER_BYTES = 1 << 20  # stays in the second-level cache between being read and being rearranged
LONG_RUN_BYTES = 1 << 18  # a write this long goes at the disk's full speed
_MIN_BUFFER_BYTES = 64 << 10
_TARGET_RUN_BYTES = 256  # a buffer fills runs of the target this long, and so whole cache lines
_BLOCK_BYTES = 2 << 20  # what a thread takes at a time, unless long runs need more
_CALL_BYTES = 8 << 10  # reading this many bytes takes about as long as the system call itself
_OFFSET_BYTES = 24  # the memory that it takes to work out where one run lies


class UnchunkedArray(StoredArray):
    """An array that `start`, the offset of its element [0, 0, ...], and `strides` find in `source`.

    This has what `FlatArray` and `StridedArray` share.
    """

    source: Source
    start: int
    strides: tuple[int, ...]

    def locate(self, index: Index) -> Location:
        """Find an element's bytes: the array's start, plus each index times its stride."""
        # The source may be a part of its file, such as a member of a .npz. The sum that the note
        # shows should then start from the array's offset in the file, if it has one there.
        # For a plain .npy, `source_start` is 0 and `in_file` changes nothing.
        origin = self.source.in_file(Location(0, 0))
        source_start = origin.offset if origin.exact else 0
        start = source_start + self.start
        found = locate_element(index, self.shape, self.strides, self.dtype.itemsize, start)
        # `in_file` takes an offset in the source, and says if the bytes are compressed.
        return self.source.in_file(replace(found, offset=found.offset - source_start))

    def decoded(self, index: tuple[int, ...]) -> DecodedBlock | None:
        return self._as_block() if self.source.compression else None

    def _as_block(self) -> DecodedBlock:
        corner = (0,) * len(self.shape)
        return DecodedBlock(self.source, self.start, corner, self.shape, self.strides)

    def preview(self) -> Elements:
        """Return the leading elements, to draw. Those far into a compressed stream are left out."""
        read = partial(bytes_to_show, self.source)
        found = leading_elements(
            self.shape, self.dtype, "C", self.start, read, strides=self.strides
        )
        return replace(found, unpacked=bool(self.source.compression))

    def verify(self) -> None:
        self.source.verify()

    def reads_in_parallel(self) -> bool:
        return not self.source.compression


class FlatArray(UnchunkedArray):
    """The array that begins at byte `start` of a source. Threads may share it.

    It is both `Readable` and, if its source is a file that is open for writing, `Writable`.
    Given a `format_name`, its `fields` are those that every format has. Only `StridedArray` gives
    it `strides`, which may leave gaps.
    """

    def __init__(
        self,
        source: Source,
        start: int,
        shape: tuple[int, ...],
        dtype: DType,
        order: str = "C",
        label: str = "",
        format_name: str = "",
        strides: tuple[int, ...] = (),
    ) -> None:
        fields = array_fields(format_name, shape, dtype, order) if format_name else {}
        super().__init__(label, fields)
        self.source, self.start = source, start
        self.shape, self.dtype, self.order = shape, dtype, order
        self.strides = strides or contiguous_strides(shape, dtype.itemsize, order)
        self.nbytes = math.prod(shape) * dtype.itemsize
        # An array in F order is its transpose in C order. So the methods that work with runs
        # reverse the axes of such an array, and from then on know C order only.
        self._c_strides = self.strides[::-1] if order == "F" else self.strides
        self._scratch = Scratch()

    # Where things are

    def index_at(self, offset: int) -> tuple[tuple[int, ...], bool] | None:
        index = search_elements(offset, self.shape, self.order, self.locate)
        if index is None:
            return None
        is_own = self.locate(index).length <= self.dtype.itemsize  # else a compressed member's
        return index, is_own

    def header(self) -> Window:
        """Return the bytes before the first element."""
        return Window(self.source, 0, self.start)

    def payload(self) -> Window:
        """Return the bytes of the elements."""
        return Window(self.source, self.start, self.nbytes)

    def trailing_bytes(self) -> Window:
        """Return the bytes after the last element. In a stream, their number is not known."""
        return Window(self.source, self.start + self.nbytes, self.source.size or sys.maxsize)

    # Reading

    def read_into(self, out: Array, block: Block) -> None:
        memory = min(max(out.nbytes // 3, _MIN_BUFFER_BYTES), BUFFER_BYTES)
        self.gather(out, as_ranges(block), memory, bypass_cache=out.nbytes > CORE_CACHE_BYTES)

    def plan_read(
        self, out: Array, axes: Sequence[Indices], fields: Sequence[str], memory: int, threads: int
    ) -> Plan:
        if self.source.compression:
            return self._plan_one_pass(out, axes, fields, memory)
        selected_bytes = math.prod(map(len, axes)) * self.dtype.itemsize
        useful_threads = selected_bytes // (BYTES_PER_THREAD // 2)
        threads = max(min(threads, useful_threads, memory // BUFFER_BYTES), 1)
        if fields or self._is_dense_list(axes):
            block_shape = block_shape_for_picking(self, out, memory // threads)
            return plan_read_and_pick(self, out, axes, fields, block_shape, threads=threads)
        return self._plan_gather(out, axes, memory // threads, threads)

    def _plan_one_pass(
        self, out: Array, axes: Sequence[Indices], fields: Sequence[str], memory: int
    ) -> Plan:
        """Plan a read from a compressed stream, in which each block is one contiguous range.

        The gaps have to be decompressed anyway, and going back would mean starting again.
        """
        block_shape = block_shape_for_picking(self, out, memory)
        units: list[int | None] = [None] * len(axes)
        is_inner = False  # does a block take several indices of some slower axis?
        for axis in reversed(axis_order(self.order, len(axes))):
            if is_inner:
                units[axis] = self.shape[axis]
            if min(block_shape[axis], len(axes[axis])) > 1:
                is_inner = True
        return plan_read_and_pick(self, out, axes, fields, block_shape, units)

    def _is_dense_list(self, axes: Sequence[Indices]) -> bool:
        """Does the fastest axis have a list of indices so close that one read should cover them?

        `gather` would make a system call for each element.
        """
        if not axes:
            return False
        indices = axes[0 if self.order == "F" else -1]
        if isinstance(indices, range):
            return False
        return bool((indices[-1] - indices[0]) * self.dtype.itemsize < len(indices) * _CALL_BYTES)

    def _plan_gather(self, out: Array, axes: Sequence[Indices], memory: int, threads: int) -> Plan:
        """Plan the usual read: each thread gathers blocks, within `memory` bytes of its own."""
        itemsize = max(self.dtype.itemsize, 1)
        if out.dtype != self.dtype:  # the buffer is then held in both dtypes
            memory = memory * itemsize // (itemsize + out.itemsize)
        memory = min(memory, max(out.nbytes // 4, BUFFER_BYTES))
        max_items = max(memory, BUFFER_BYTES) * 7 // 8 // itemsize  # an eighth is for the offsets
        file_order, out_order = axis_order(self.order, out.ndim), fastest_first(out.strides)
        smallest = with_long_runs(out.shape, itemsize, max_items, out_order, file_order)
        items = min(max_items, _BLOCK_BYTES // itemsize)
        block_shape = fit_block(out.shape, items, (file_order, items), unit=smallest)
        bypass_cache = out.nbytes > CORE_CACHE_BYTES

        def gather_block(block: Block) -> None:
            self.gather(view_of(out, block), indices_in_block(axes, block), memory, bypass_cache)

        aligned = cache_aligned_blocks(out, axes, block_shape, (1,) * out.ndim, self.order)
        return Plan(aligned, gather_block, threads)

    def gather(self, out: Array, axes: Sequence[Indices], memory: int, bypass_cache: bool) -> None:
        """Fill `out` with a selection that may have steps and lists, on this thread.

        If `out` is laid out as the file is, the runs are read straight into it. Otherwise they are
        read into a buffer of at most `memory` bytes, and `copy_into` rearranges them from there.
        `bypass_cache` is passed on to that.
        """
        itemsize = self.dtype.itemsize
        if not (out.size and itemsize):
            return
        if self.order == "F":
            out, axes = out.T, axes[::-1]
        may_read_gaps = not self.source.compression
        runs = cheapest_runs(axes, self._c_strides, itemsize, memory if may_read_gaps else None)
        gapless = runs.number * runs.length == out.size * itemsize
        direct = gapless and out.flags.c_contiguous and out.dtype == self.dtype
        needed = runs.number * (_OFFSET_BYTES + (0 if direct else runs.length))
        outer_axes = out.ndim - runs.depth
        # A compressed stream is never read in smaller blocks, which might make it go back.
        if needed <= memory or self.source.compression:
            self._read_runs(out, axes, outer_axes, direct, bypass_cache)
            return
        items = max(out.size * memory // needed, 1)
        for block in blocks(out.shape, _buffer_shape(out, itemsize, items, outer_axes)):
            wanted = indices_in_block(axes, block)
            self._read_runs(view_of(out, block), wanted, outer_axes, direct, bypass_cache)

    def _read_runs(
        self, out: Array, axes: Sequence[Indices], outer_axes: int, direct: bool, bypass_cache: bool
    ) -> None:
        """Read one run for each index of the first `outer_axes` axes, and put them in `out`."""
        offsets, length = self._run_offsets(axes, outer_axes)
        if direct:
            self.source.read_runs(out.reshape(-1).view(BYTE), offsets, length)
        else:
            buffer = self._scratch.array((len(offsets) * length,), BYTE, "C")
            self.source.read_runs(buffer, offsets, length)
            # In the buffer the runs follow one another. Within a run the file's own strides apply,
            # times the selection's steps. So a strided view of it has just the wanted elements.
            between_runs = contiguous_strides(out.shape[:outer_axes], length, "C")
            within_run = [
                self._c_strides[axis] * getattr(axes[axis], "step", 1)
                for axis in range(outer_axes, out.ndim)
            ]
            values = np.ndarray(out.shape, self.dtype, buffer, 0, (*between_runs, *within_run))
            copy_into(out, values, bypass_cache)
        end = self.start + self.nbytes
        if self.source.compression and offsets[-1] + length == end:
            self.source.read(end, 1)  # a stream checks its checksum on being read past its end

    def _run_offsets(self, axes: Sequence[Indices], outer_axes: int) -> tuple["Offsets", int]:
        """Return the ascending offsets, and the length, of runs that span the inner axes."""
        first, length = self.start, self.dtype.itemsize
        for indices, stride in zip(axes[outer_axes:], self._c_strides[outer_axes:], strict=True):
            first += indices[0] * stride
            length += (indices[-1] - indices[0]) * stride
        offsets = np.array([first], np.int64)
        for indices, stride in zip(axes[:outer_axes], self._c_strides, strict=False):
            if isinstance(indices, range):
                indices = np.arange(indices.start, indices.stop, indices.step, dtype=np.int64)
            offsets = (offsets[:, np.newaxis] + indices * stride).ravel()
        return offsets, length

    # Writing

    def fill(self, source: Readable, block: Block) -> None:
        """Read one block of `source`, and write it to its place in the file."""
        assert isinstance(self.source, File)
        values = self._scratch.array(shape_of(block), self.dtype, self.order)
        source.read_into(values, block)
        offsets, length = self.runs(block)
        self.source.write_runs(values.ravel("K").view(BYTE), offsets, length)
        # Let the disk begin now. But short runs share pages with the blocks beside them, and those
        # pages would be written twice, so then wait for the last block of a band.
        inner_axes = axis_order(self.order, len(block))[:-1]
        ends_a_band = all(block[axis].stop == self.shape[axis] for axis in inner_axes)
        if not self.source.is_temporary and (length >= LONG_RUN_BYTES or ends_a_band):
            start_writeback(self.source.fileno())

    def runs(self, block: Block) -> tuple["Offsets", int]:
        """Return the ascending offsets of a block's runs, which have no gaps, and their length."""
        axes = as_ranges(block[::-1] if self.order == "F" else block)
        depth = cheapest_runs(axes, self._c_strides, self.dtype.itemsize, None).depth
        return self._run_offsets(axes, len(axes) - depth)


class Runs(NamedTuple):
    """How a selection is read: as `number` runs of `length` bytes, gaps included."""

    depth: int  # a run spans this many axes, the fastest ones
    number: int
    length: int


def cheapest_runs(
    axes: Sequence[Indices], strides: Sequence[int], itemsize: int, memory: int | None
) -> Runs:
    """Choose between few long reads that include gaps, and many short ones that do not.

    The array is in C order. Gaps take space in a buffer of `memory` bytes; with None, no gap is
    read.

    >>> cheapest_runs([range(1000), range(1)], (24, 8), 8, 1 << 20)  # one column of three
    Runs(depth=2, number=1, length=23984)
    >>> cheapest_runs([range(1000), range(1)], (80_000, 8), 8, 1 << 20)  # one of very many
    Runs(depth=1, number=1000, length=8)
    """
    call_cost = 0 if memory is None else _CALL_BYTES
    # A run that spans several axes is never cut along the faster ones. For the buffer still to fill
    # runs of the target, it must hold up to that many steps of the run's slowest axis.
    max_stride = math.inf if memory is None else memory // _TARGET_RUN_BYTES
    number, length = math.prod(map(len, axes)), itemsize
    best = Runs(0, number, length)
    for depth, (indices, stride) in enumerate(zip(axes[::-1], strides[::-1], strict=True), 1):
        if not isinstance(indices, range) or (depth > 1 and stride > max_stride):
            break
        number //= len(indices)
        length += (indices[-1] - indices[0]) * stride
        if number * (length + call_cost) <= best.number * (best.length + call_cost):
            best = Runs(depth, number, length)
    return best


def _buffer_shape(out: Array, itemsize: int, items: int, outer_axes: int) -> tuple[int, ...]:
    """Return the shape of the part of `out` that one buffer of `items` elements should fill."""
    out_order = fastest_first(out.strides)
    return fit_block(
        out.shape,
        items,
        (out_order, max(_TARGET_RUN_BYTES // itemsize, 1)),
        (axis_order("C", out.ndim), items),
        (out_order, items),
        # A run may be cut along its slowest axis only.
        unit=[side if axis > outer_axes else 1 for axis, side in enumerate(out.shape)],
    )


class StridedArray(UnchunkedArray):
    """The array whose element [0, 0, ...] is at byte `start`. An impossible one is a ValueError.

    It may have any strides: with padded rows, bottom up, or interleaved with other arrays. Sort
    its axes from the longest stride to the shortest, and reverse those that run backwards. It is
    then a `FlatArray` in C order, though perhaps with gaps. That is read into a view of the result
    whose axes are sorted and reversed in the same way, so no element is moved twice.

    Attributes
    ----------
    first, end : int
        The offsets at which its bytes begin and end.
    """

    def __init__(
        self,
        source: Source,
        start: int,
        shape: tuple[int, ...],
        dtype: DType,
        strides: tuple[int, ...],
    ) -> None:
        self.source, self.start, self.shape, self.dtype = source, start, shape, dtype
        nbytes = math.prod(filter(None, shape)) * dtype.itemsize
        if len(shape) > MAX_RANK or min(shape, default=0) < 0 or nbytes > sys.maxsize:
            raise ValueError(f"no array has the shape {shape!s:.200}")
        if len(strides) != len(shape):
            raise ValueError(f"the strides {strides} are not one for each axis of {shape}")
        self.strides, self._axes = strides, fastest_first(strides)[::-1]
        long_axes = [axis for axis in self._axes if shape[axis] > 1]
        self.order = "C" if long_axes == sorted(long_axes) else "F"

        self.first, extent = start, dtype.itemsize if all(shape) else 0
        for axis in reversed(long_axes if extent else []):
            if abs(strides[axis]) < extent:
                raise ValueError(f"with the strides {strides}, the elements of {shape} overlap")
            extent += abs(strides[axis]) * (shape[axis] - 1)
            self.first += min(strides[axis], 0) * (shape[axis] - 1)
        self.end = self.first + extent
        if self.first < 0:
            raise ValueError(f"it would begin at byte {self.first}")
        sorted_shape = tuple(shape[axis] for axis in self._axes)
        sorted_strides = tuple(abs(strides[axis]) for axis in self._axes)
        self._flat = FlatArray(source, self.first, sorted_shape, dtype, strides=sorted_strides)

    def _in_file_order(self, out: Array, axes: Sequence[Indices]) -> tuple[Array, list[Indices]]:
        """Return a view of `out`, and the selection, as they are for the flat array."""
        items = range(len(axes), out.ndim)  # a field of a record may have axes of its own
        view, selection = out.transpose([*self._axes, *items]), [axes[k] for k in self._axes]
        for place, axis in enumerate(self._axes):
            if self.strides[axis] < 0:
                view, last, at = np.flip(view, place), self.shape[axis] - 1, axes[axis]
                if isinstance(at, range):
                    selection[place] = range(last - at.start, last - at.stop, -at.step)[::-1]
                else:
                    selection[place] = np.subtract(last, at[::-1])
        return view, selection

    def read_into(self, out: Array, block: Block) -> None:
        view, axes = self._in_file_order(out, as_ranges(block))
        if out.size:
            self._flat.read_into(view, as_block(axes))

    def plan_read(
        self, out: Array, axes: Sequence[Indices], fields: Sequence[str], memory: int, threads: int
    ) -> Plan:
        return self._flat.plan_read(*self._in_file_order(out, axes), fields, memory, threads)

    def index_at(self, offset: int) -> tuple[tuple[int, ...], bool] | None:
        if self.first == self.end:
            return None
        corner = (0,) * len(self.shape)
        found = self.locate(corner)
        if (found.offset, found.length) != (self.start, self.dtype.itemsize):  # a compressed part
            return (corner, False) if 0 <= offset - found.offset < found.length else None
        index = self._as_block().index_at(offset, self.dtype.itemsize)
        return None if index is None else (index, True)

    def preview(self) -> Elements:
        """Return the leading elements, to draw. Their places count from the array's first byte."""
        return replace(super().preview(), start=self.first)


def array_fields(
    format_name: str, shape: tuple[int, ...], dtype: DType, order: str = "C"
) -> dict[str, str]:
    """Return the fields that a stored array has in every format, spelt as in a .npy."""
    return {
        "format": format_name,
        "descr": repr(dtype.descr if dtype.names else dtype_code(dtype)),
        "fortran_order": str(order == "F"),
        "shape": str(shape),
    }


def describe_flat(array: FlatArray, name: str, kind: str) -> Description:
    """Describe an array's layout and its first elements, with offsets in its file."""
    origin = array.source.in_file(Location(0, 0)).offset
    data = f"{byte_size(array.nbytes)} from offset {origin + array.start}"
    is_drawn = array.nbytes and array.dtype != "V1"  # bare bytes have no values to draw
    sections = (array.preview(),) if is_drawn else ()
    return shifted(Description(name, kind, flat_facts(array) | {"data": data}, sections), origin)


def flat_facts(array: FlatArray) -> dict[str, str]:
    """Return the shape, dtype, order and strides, as the inspector shows them."""
    facts = {
        "shape": str(array.shape),
        "dtype": dtype_name(array.dtype),
        "order": "F (column-major)" if array.order == "F" else "C (row-major)",
    }
    if not array.dtype.hasobject:
        facts["strides"] = str(array.strides)
    return facts
