"""Fetch a chunk as it is stored and undo its checksum and compression, outside h5py's lock."""

import math
from contextlib import suppress

import deflate
import h5py
import numpy as np
from h5py import h5z
from isal import igzip_lib

from colmajor.hdf5._failures import corrupt_chunk
from colmajor.hdf5._fletcher import fletcher32
from colmajor.hdf5._open import H5PY_ERRORS
from colmajor.hdf5._plan import DECODED_AT_ONCE
from colmajor.hdf5._routes import filter_codes
from colmajor.memory import Array

_PIECE = DECODED_AT_ONCE // 4


class ChunkDecoder:
    """Decodes one chunk at a time, for one thread."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self.dataset, self.shape, self.chunks = dataset, dataset.shape, dataset.chunks
        self.codes = filter_codes(dataset)
        self.itemsize = dataset.dtype.itemsize
        self.size = math.prod(self.chunks) * self.itemsize
        # Compression can make noise a little larger.
        self.buffer = np.empty(self.size + min(self.size // 16, DECODED_AT_ONCE) + 1024, np.uint8)

    def decode(self, corner: tuple[int, ...]) -> Array | None:
        """Return a chunk's bytes, with one more axis for the bytes of an item.

        They last until the next call. None means that HDF5 has to judge this chunk: it is
        missing, ambiguous or damaged.
        """
        try:
            skipped, data = self._fetch(corner)
        except H5PY_ERRORS:
            return None
        # A file may keep its edge chunks unfiltered, and their masks do not say so.
        if self.codes and len(data) == self.size and self._on_edge(corner):
            return None
        applied = [code for n, code in enumerate(self.codes) if not skipped >> n & 1]
        if h5z.FILTER_FLETCHER32 in applied:
            data, checksum = data[:-4], int.from_bytes(data[-4:].tobytes(), "little")
            if fletcher32(data) != checksum:
                return None
        if h5z.FILTER_DEFLATE in applied:
            if (inflated := self._inflate(data)) is None:
                return None
            data = inflated
        if len(data) != self.size:  # HDF5 would not notice, and return whatever lay in memory
            found = "more" if len(data) > self.size else f"{len(data):,}"
            raise corrupt_chunk(
                self.dataset, corner, f"{self.size:,} bytes expected, {found} found"
            )
        if h5z.FILTER_SHUFFLE in applied:
            # Shuffling stores every item's first byte, then every second byte, and so on. That
            # is a transpose, so a view undoes it, and the copy kernel does the work.
            planes = data.reshape(self.itemsize, *self.chunks)
            return planes.transpose(*range(1, planes.ndim), 0)
        return data.reshape(*self.chunks, self.itemsize)

    def _fetch(self, corner: tuple[int, ...]) -> tuple[int, Array]:
        """Ask by coordinates, because the addresses that HDF5 reports are not always right."""
        try:
            skipped, stored = self.dataset.id.read_direct_chunk(corner, out=self.buffer)
        except ValueError:  # it does not fit
            if not self.dataset.id.get_storage_size():
                raise  # of a dataset with no chunk at all, HDF5 gives a random size
            skipped, stored = self.dataset.id.read_direct_chunk(corner)
            self.buffer = np.concatenate([np.frombuffer(stored, np.uint8), self.buffer])
        return skipped, self.buffer[: len(stored)]

    def _on_edge(self, corner: tuple[int, ...]) -> bool:
        return any(a + b > n for a, b, n in zip(corner, self.chunks, self.shape, strict=True))

    def _inflate(self, packed: Array) -> Array | None:
        """Inflate to at most one byte more than a chunk, which is enough to tell a wrong size."""
        if self.size <= DECODED_AT_ONCE:
            # libdeflate is the fastest, but cannot work in pieces, nor tell long from damaged.
            with suppress(deflate.DeflateError):
                return np.frombuffer(deflate.zlib_decompress(packed.data, self.size), np.uint8)
        inflater = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_ZLIB)
        try:
            return self._inflate_in_place(inflater, len(packed))
        except igzip_lib.IsalError:  # type: ignore[misc]  # isal's stub calls it an instance
            return None

    def _inflate_in_place(self, inflater: igzip_lib.IgzipDecompressor, length: int) -> Array | None:
        """With the input at the buffer's end, the output can grow from its start."""
        buffer = self.buffer.data
        taken, filled = len(buffer) - length, 0
        buffer[taken:] = buffer[:length]
        while not inflater.eof and filled <= self.size:
            piece = buffer[taken : taken + _PIECE if inflater.needs_input else taken]
            taken += len(piece)
            output = inflater.decompress(piece, min(_PIECE, self.size + 1 - filled))
            if not (piece or output or inflater.eof) or filled + len(output) > taken:
                return None  # the input is cut off, or would be overwritten
            buffer[filled : filled + len(output)] = output
            filled += len(output)
        return self.buffer[:filled]
