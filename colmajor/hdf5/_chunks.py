"""The chunk route: decode chunks on our own threads, and gather them into blocks."""

import itertools
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np

from colmajor.hdf5._decode import ChunkDecoder
from colmajor.hdf5._library import read_box
from colmajor.hdf5._plan import Plan
from colmajor.hdf5._selection import Indices, as_index, cut
from colmajor.memory import Array, blocks, copy_into, fastest_first, fit_block, strided_copy


class ChunkReader:
    """Fills blocks, for one thread."""

    def __init__(self, dataset: h5py.Dataset, plan: Plan) -> None:
        self.dataset, self.dtype, self.chunks = dataset, dataset.dtype, dataset.chunks
        self.decoder = ChunkDecoder(dataset)
        self.buffer = np.empty(plan.buffer_items, self.dtype)
        self.corner: tuple[int, ...] | None = None
        self.decoded: Array | None = None

    def fill(self, target: Array, axes: tuple[Indices, ...], stream: bool) -> None:
        # Chunks are often thin along the array's fastest axis (one frame, one row). Written one by
        # one, each would touch every cache line, so they meet in the buffer first.
        most = len(self.buffer)
        direct = target.dtype == self.dtype and target.strides[-1] == target.itemsize
        fastest = fastest_first(target.strides)
        piece_shape = fit_block(
            target.shape, most, (fastest, 256), (range(target.ndim - 1, -1, -1), most)
        )
        for piece in blocks(target.shape, piece_shape):
            part = target[piece]
            gathered = part if direct else self.buffer[: part.size].reshape(part.shape)
            self._gather(gathered, tuple(a[p] for a, p in zip(axes, piece, strict=True)))
            if not direct:
                copy_into(part, gathered, stream)

    def _gather(self, block: Array, axes: tuple[Indices, ...]) -> None:
        block_bytes = block[..., np.newaxis].view(np.uint8)
        for overlaps in itertools.product(*map(_overlaps, axes, self.chunks)):
            corner, in_block, in_chunk = zip(*overlaps, strict=True)
            if corner != self.corner:  # one large chunk serves many pieces
                self.corner = self.decoded = None
                self.corner, self.decoded = corner, self.decoder.decode(corner)
            if self.decoded is not None:
                strided_copy(block_bytes[in_block], self.decoded[in_chunk])
            else:
                box = tuple(a[p] for a, p in zip(axes, in_block, strict=True))
                copy_into(block[in_block], read_box(self.dataset, box))


def _overlaps(indices: Indices, chunk: int) -> Iterator[tuple[int, slice, Any]]:
    """For each chunk along one axis: where it starts, its place in the block, what it gives."""
    for positions in cut(indices, 1, chunk):
        start = int(indices[positions.start]) // chunk * chunk
        yield start, positions, as_index(indices[positions], start)
