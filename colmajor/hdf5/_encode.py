"""Filter a large chunk piece by piece. HDF5 would hold three copies of it at once."""

import math
import zlib
from collections.abc import Iterator

import h5py
import numpy as np
from h5py import h5z

from colmajor.hdf5._fletcher import fletcher32
from colmajor.hdf5._routes import filter_codes
from colmajor.memory import Array, blocks, copy_into, fit_block

PIECE_BYTES = 2 << 20


def encode_chunk(dataset: h5py.Dataset, values: Array) -> bytearray:
    """The bytes to store for one chunk. At the dataset's edge, `values` fills only its corner."""
    codes = filter_codes(dataset)
    packer = None
    if h5z.FILTER_DEFLATE in codes:
        packer = zlib.compressobj(dataset.compression_opts)
    # Shuffling takes every item's first byte, then every second byte, and so on.
    passes = range(values.itemsize) if h5z.FILTER_SHUFFLE in codes else [slice(None)]
    stored = bytearray()
    for which_bytes in passes:
        for piece in _pieces(dataset, values):
            data = piece.reshape(-1, 1).view(np.uint8)[:, which_bytes].tobytes()
            stored += packer.compress(data) if packer else data
    if packer:
        stored += packer.flush()
    if h5z.FILTER_FLETCHER32 in codes:
        stored += fletcher32(np.frombuffer(stored, np.uint8)).to_bytes(4, "little")
    return stored


def _pieces(dataset: h5py.Dataset, values: Array) -> Iterator[Array]:
    """The whole chunk in row-major order, padded with the fill value."""
    most = max(PIECE_BYTES // values.itemsize, 1)
    piece_shape = fit_block(dataset.chunks, most, (reversed(range(values.ndim)), most))
    buffer = np.empty(math.prod(piece_shape), values.dtype)
    for block in blocks(dataset.chunks, piece_shape):
        shape = [side.stop - side.start for side in block]
        piece, present = buffer[: math.prod(shape)].reshape(shape), values[block]
        if present.size < piece.size:
            piece[...] = dataset.fillvalue
        copy_into(piece[tuple(map(slice, present.shape))], present)
        yield piece
