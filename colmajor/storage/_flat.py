"""An array whose elements lie one after another: a .npy, an IDX file, contiguous HDF5.

A box of it lies in the file as a number of equal runs. In C order, a box of 3 rows and 100 columns
is 3 runs of 100 elements; if those are all the columns, the runs join into one.
"""

import math
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from colmajor.memory import (
    BEYOND_CACHE,
    Array,
    Block,
    Index,
    Scratch,
    axes_in,
    blocks,
    contiguous_strides,
    copy_into,
    fastest_first,
    fit_block,
    offset_of,
    shape_of,
)
from colmajor.storage._description import Elements
from colmajor.storage._elements import leading_elements, locate_element
from colmajor.storage._model import Location, StoredArray
from colmajor.storage._runs import start_writeback
from colmajor.storage._source import File, Source, Window

if TYPE_CHECKING:
    from colmajor.storage._source import Offsets
    from colmajor.storage._transfer import Readable

PIECE_BYTES = 1 << 20  # about a second-level cache
LONG_RUN_BYTES = 1 << 18
REACH_BYTES = 16 << 20  # how far a description unpacks, so that any file is described at once
_PIECE_DEPTH_BYTES = 256  # of the target's runs, so that a piece fills whole cache lines


class Flat(StoredArray):
    """The array that begins at byte `start` of a source. Threads may share it."""

    def __init__(
        self,
        source: Source,
        start: int,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        order: str = "C",
        *,
        label: str = "",
        fields: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(label, fields or {})
        self.source, self.start = source, start
        self.shape, self.dtype, self.order = shape, dtype, order
        self.strides = contiguous_strides(shape, dtype.itemsize, order)
        self.nbytes = math.prod(shape) * dtype.itemsize
        self._scratch = Scratch()

    def header(self) -> Window:
        return Window(self.source, 0, self.start)

    def payload(self) -> Window:
        return Window(self.source, self.start, self.nbytes)

    def spare(self) -> Window:
        """What follows the last element. Of a stream of unknown size, this has no known end."""
        return Window(self.source, self.start + self.nbytes, self.source.size or sys.maxsize)

    def locate(self, index: Index) -> Location:
        # A window's start is part of the sum that the student is shown.
        origin = self.source.in_file(Location(0, 0))
        start = self.start + (origin.offset if origin.exact else 0)
        location = locate_element(index, self.shape, self.strides, self.dtype.itemsize, start)
        return self.source.in_file(replace(location, offset=location.offset - start + self.start))

    def corner(self) -> Elements:
        """The leading elements, to draw. A compressed source is unpacked only so far."""

        def read(offset: int, length: int) -> bytes:
            too_far = self.source.compression and offset > REACH_BYTES
            return b"" if too_far else self.source.read(offset, length)

        found = leading_elements(self.shape, self.dtype, self.order, self.start, read)
        return replace(found, unpacked=bool(self.source.compression))

    def read_into(self, out: Array, box: Block) -> None:
        if not (out.size and self.dtype.itemsize):
            return
        if out.dtype == self.dtype and out.flags["F" if self.order == "F" else "C"]:
            self._read(out, box)
            return
        # Pieces are small enough to stay in the cache between being read and being rearranged.
        for piece in blocks(out.shape, self._piece_shape(out), self.order):
            values = self._scratch.array(shape_of(piece), self.dtype, self.order)
            self._read(values, _within(box, piece))
            copy_into(out[piece or ...], values, out.nbytes > BEYOND_CACHE)

    def fill(self, source: "Readable", box: Block) -> None:
        """As the target of a transfer: take one box of `source`, and write it."""
        assert isinstance(self.source, File)
        values = self._scratch.array(shape_of(box), self.dtype, self.order)
        source.read_into(values, box)
        offsets, length = self.runs(box)
        self.source.write_runs(self._bytes_of(values), offsets, length)
        # Short runs share pages with boxes still to come, which would be written twice.
        inner_axes = axes_in(self.order, len(box))[:-1]
        ends_a_band = all(box[axis].stop == self.shape[axis] for axis in inner_axes)
        if self.source.lasts and (length >= LONG_RUN_BYTES or ends_a_band):
            start_writeback(self.source.fileno())

    def _read(self, out: Array, box: Block) -> None:
        offsets, length = self.runs(box)
        self.source.read_runs(self._bytes_of(out), offsets, length)
        end = self.start + self.nbytes
        if self.source.compression and offsets[-1] + length == end:
            self.source.read(end, 1)  # a stream's checksum comes after its last byte

    def _bytes_of(self, values: Array) -> Array:
        return values.reshape(-1, order="F" if self.order == "F" else "C").view(np.uint8)

    def _piece_shape(self, out: Array) -> tuple[int, ...]:
        items = max(min(PIECE_BYTES, out.nbytes // 3) // self.dtype.itemsize, 1)
        if self.source.compression or out.nbytes <= PIECE_BYTES // 16:
            items = out.size
        return fit_block(
            out.shape,
            items,
            (fastest_first(out.strides), max(_PIECE_DEPTH_BYTES // self.dtype.itemsize, 1)),
            (axes_in(self.order, out.ndim), items),
            (fastest_first(out.strides), items),
        )

    def runs(self, box: Block) -> tuple["Offsets", int]:
        """The offsets of a box's runs, rising, and their length."""
        sides = shape_of(box)
        length = run_length(self.shape, sides, self.order) * self.dtype.itemsize
        first = self.start + offset_of([side.start for side in box], self.strides)
        offsets = np.array([first], np.int64)
        for axis in axes_in(self.order, len(self.shape)):
            if sides[axis] > 1 and self.strides[axis] >= length:  # each step starts a new run
                steps = np.arange(sides[axis], dtype=np.int64) * self.strides[axis]
                offsets = np.add.outer(steps, offsets).ravel()
        return offsets, length


def run_length(shape: tuple[int, ...], sides: tuple[int, ...], order: str) -> int:
    """In elements. A run goes through each axis that a box spans, and along the first it does not.

    >>> run_length((10, 100), (3, 40), "C"), run_length((10, 100), (3, 100), "C")
    (40, 300)
    """
    length = 1
    for axis in axes_in(order, len(shape)):
        length *= sides[axis]
        if sides[axis] < shape[axis]:
            break
    return length


def _within(box: Block, piece: Block) -> Block:
    """A piece of a box, as a box of the whole array."""
    return tuple(
        slice(outer.start + inner.start, outer.start + inner.stop)
        for outer, inner in zip(box, piece, strict=True)
    )
