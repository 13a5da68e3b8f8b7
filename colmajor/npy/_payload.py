"""A contiguous array in a file, read or written a rectangular block at a time.

A block lies in the file as a number of equal runs. In C order, a block of 3 rows and 100 columns
is 3 runs of 100 elements; if those are all the columns, the runs join into one.
"""

import math
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colmajor.errors import FormatError
from colmajor.memory import Block, blocks, contiguous_strides, offset_of
from colmajor.storage import read_runs, write_runs

Bytes = NDArray[np.uint8]


def axes_in(order: str, rank: int) -> range:
    """The axes from the fastest to the slowest."""
    return range(rank) if order == "F" else range(rank)[::-1]


def shape_of(block: Block) -> tuple[int, ...]:
    return tuple(side.stop - side.start for side in block)


def blocks_in(order: str, shape: tuple[int, ...], block_shape: tuple[int, ...]) -> Iterator[Block]:
    """Every block of an array, in the order in which they begin in its file."""
    if order == "C":
        return blocks(shape, block_shape)
    return (block[::-1] for block in blocks(shape[::-1], block_shape[::-1]))


class Payload(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    order: str
    start: int  # the offset of its first byte

    def run_bytes(self, block_shape: tuple[int, ...]) -> int:
        """A run goes through every axis that the block spans, and along the first it does not."""
        length = self.dtype.itemsize
        for axis in axes_in(self.order, len(self.shape)):
            length *= block_shape[axis]
            if block_shape[axis] < self.shape[axis]:
                break
        return length

    def runs(self, block: Block) -> tuple[NDArray[np.int64], int]:
        """The offsets of a block's runs, rising, and their length."""
        sides = shape_of(block)
        length = self.run_bytes(sides)
        strides = contiguous_strides(self.shape, self.dtype.itemsize, self.order)
        first = self.start + offset_of([side.start for side in block], strides)
        offsets = np.array([first], np.int64)
        for axis in axes_in(self.order, len(self.shape)):
            if sides[axis] > 1 and strides[axis] >= length:  # each step along it starts a new run
                steps = np.arange(sides[axis], dtype=np.int64) * strides[axis]
                offsets = np.add.outer(steps, offsets).ravel()
        return offsets, length

    def view(self, buffer: Bytes, block_shape: tuple[int, ...]) -> NDArray[Any]:
        """The start of `buffer`, seen as a block in this payload's order."""
        strides = contiguous_strides(block_shape, self.dtype.itemsize, self.order)
        return np.ndarray(block_shape, self.dtype, buffer, strides=strides)

    def read(self, file: IO[bytes], block: Block, buffer: Bytes | None = None) -> NDArray[Any]:
        sides = shape_of(block)
        if buffer is None:
            buffer = np.empty(math.prod(sides) * self.dtype.itemsize, np.uint8)
        try:
            if self.dtype.itemsize:
                read_runs(file.fileno(), buffer, *self.runs(block))
        except EOFError:
            raise shrunk(str(file.name)) from None
        return self.view(buffer, sides)

    def write(self, file: IO[bytes], block: Block, buffer: Bytes) -> None:
        write_runs(file.fileno(), buffer, *self.runs(block))


def shrunk(name: str) -> FormatError:
    return FormatError(name, "cut off: it ended before its last element was read")
