"""An array with any strides: with padded rows, bottom up, or interleaved with other arrays.

Sort its axes from the longest stride to the shortest, and reverse those that run backwards. It is
then a `FlatArray` in C order, though perhaps with gaps. That is read into a view of the result
whose axes are sorted and reversed in the same way, so no element is moved twice.
"""

import math
import sys
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from colmajor._memory.blocks import Block, fastest_first
from colmajor._memory.dtypes import Array, DType
from colmajor._memory.strides import Index
from colmajor._storage.description import Elements
from colmajor._storage.flat import FlatArray, preview_of
from colmajor._storage.location import Location, locate_element
from colmajor._storage.model import DecodedBlock, StoredArray
from colmajor._storage.selection import Indices
from colmajor._storage.sources import Source
from colmajor._storage.transfer import Plan
from colmajor._system import MAX_RANK


class StridedArray(StoredArray):
    """The array whose element [0, 0, ...] is at byte `start`. An impossible one is a ValueError.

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
        self._flat = FlatArray(
            source,
            self.first,
            tuple(shape[axis] for axis in self._axes),
            dtype,
            strides=tuple(abs(strides[axis]) for axis in self._axes),
        )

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
        view, axes = self._in_file_order(out, [range(side.start, side.stop) for side in block])
        self._flat.read_into(view, tuple(slice(x[0], x[-1] + 1) for x in axes if out.size))

    def plan_read(
        self, out: Array, axes: Sequence[Indices], fields: Sequence[str], memory: int, threads: int
    ) -> Plan:
        return self._flat.plan_read(*self._in_file_order(out, axes), fields, memory, threads)

    def reads_in_parallel(self) -> bool:
        return self._flat.reads_in_parallel()

    def verify(self) -> None:
        self.source.verify()

    def locate(self, index: Index) -> Location:
        found = locate_element(index, self.shape, self.strides, self.dtype.itemsize, self.start)
        return self.source.in_file(found)

    def index_at(self, offset: int) -> tuple[tuple[int, ...], bool] | None:
        if self.first == self.end:
            return None
        corner = (0,) * len(self.shape)
        found = self.locate(corner)
        if (found.offset, found.length) != (self.start, self.dtype.itemsize):  # a compressed part
            return (corner, False) if 0 <= offset - found.offset < found.length else None
        index = self._whole().index_at(offset, self.dtype.itemsize)
        return None if index is None else (index, True)

    def decoded(self, index: tuple[int, ...]) -> DecodedBlock | None:
        return self._whole() if self.source.compression else None

    def _whole(self) -> DecodedBlock:
        corner = (0,) * len(self.shape)
        return DecodedBlock(self.source, self.start, corner, self.shape, self.strides)

    def preview(self) -> Elements:
        """Return the leading elements, to draw. Their places count from the array's first byte."""
        found = preview_of(self.source, self.start, self.shape, self.dtype, self.strides)
        return replace(found, start=self.first)
