"""How one dataset is stored, and at which bytes."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import h5py
import numpy as np
from h5py import h5d, h5s

from colmajor.hdf5._open import H5PY_ERRORS, decoded, open_file
from colmajor.hdf5._survey._datatype import is_indirect
from colmajor.hdf5._survey._header import compact_data
from colmajor.hdf5._survey._probe import Chunk, Probe, address_of
from colmajor.memory import index_at

Shape = tuple[int, ...]

_LAYOUTS = {h5d.COMPACT: "compact", h5d.CONTIGUOUS: "contiguous", h5d.CHUNKED: "chunked"}
_BUILT_IN = {1: "gzip", 2: "shuffle", 3: "fletcher32", 4: "szip", 5: "n-bit", 6: "scale-offset"}
_BUILT_IN[32000] = "lzf"  # not part of HDF5, but h5py brings it along
_IN_HDF5PLUGIN = {
    307: "bzip2",
    32001: "blosc",
    32004: "lz4",
    32008: "bitshuffle",
    32013: "zfp",
    32015: "zstd",
    32017: "sz",
    32018: "fcidecomp",
    32024: "sz3",
    32026: "blosc2",
    32028: "sperr",
}
_CELLS_TRIED = 64  # places in the grid of chunks to try, beyond the number of chunks wanted
_LARGEST_VERIFIED_ITEM = 1 << 20
_SMALLEST_INDEX_ENTRY = 32  # in the B-tree of the earliest format


@dataclass(frozen=True)
class Filter:
    code: int
    name: str

    @property
    def plugin(self) -> str | None:
        """What a reader must add. It does not depend on what this process happens to have."""
        if self.code in _BUILT_IN:
            return None
        where = "in hdf5plugin" if self.code in _IN_HDF5PLUGIN else "not in h5py or hdf5plugin"
        return f"{self.name} (filter {self.code}, {where})"


class Storage:
    """A dataset that was opened through a probe."""

    def __init__(self, probe: Probe, dataset: h5d.DatasetID) -> None:
        self.probe, self.dataset = probe, dataset
        self.settings = dataset.get_create_plist()
        self.type = dataset.get_type()
        self.layout = _LAYOUTS.get(self.settings.get_layout(), "virtual")
        if self.settings.get_external_count():
            self.layout = "external"  # which calls itself contiguous
        self.chunk_shape: Shape = self.settings.get_chunk() if self.layout == "chunked" else ()
        space = self._space()
        self.is_null = space.get_simple_extent_type() == h5s.NULL
        self.shape: Shape = space.shape or ()
        self.largest_shape: Shape = space.get_simple_extent_dims(True) or ()
        self.size = 0 if self.is_null else math.prod(self.shape)

    def _space(self) -> h5s.SpaceID:
        if self.layout != "virtual":
            return self.dataset.get_space()
        # Its shape may depend on its sources, which cannot be opened through the probe.
        try:
            with open_file(self.probe.path) as file:
                reference = h5py.h5r.create(self.dataset, b".", h5py.h5r.OBJECT)
                return h5py.h5r.dereference(reference, file.id).get_space()
        except H5PY_ERRORS:
            return self.settings.get_virtual_vspace(0)

    @cached_property
    def filters(self) -> list[Filter]:
        found = []
        for position in range(self.settings.get_nfilters()):
            code, _, values, stored_name = self.settings.get_filter(position)
            name = _BUILT_IN.get(code) or _IN_HDF5PLUGIN.get(code) or decoded(stored_name)[:40]
            if code == h5py.h5z.FILTER_DEFLATE and values:
                name += f" {values[0]}"
            found.append(Filter(code, name or "unnamed"))
        return found

    def applied(self, chunk: Chunk) -> list[str]:
        """The filters that a chunk went through. An optional one is skipped if it fails."""
        return [f.name for bit, f in enumerate(self.filters) if not chunk.skipped >> bit & 1]

    def element_bytes(self, index: Shape) -> bytes | None:
        """One element as the library reads it, with no conversion; None if it cannot be had."""
        size = self.type.get_size()
        if is_indirect(self.type) or size > _LARGEST_VERIFIED_ITEM:
            return None
        space, buffer = self.dataset.get_space(), np.zeros(size, np.uint8)
        if index:
            space.select_hyperslab(index, (1,) * len(index))
        self.dataset.read(h5s.create_simple((1,)), space, buffer, self.type)
        return buffer.tobytes()

    def block(self) -> tuple[int, int] | None:
        """The offset and length of contiguous or compact data; None if none was written."""
        if self.layout not in ("contiguous", "compact") or not self.size:
            return None
        # Behind a user block, data that was never written claims the offset 511.
        length = self.dataset.get_storage_size()
        if not length:
            return None
        offset = self.dataset.get_offset()
        if self.layout == "compact":
            offset, length = compact_data(self.probe, address_of(self.dataset)) or (None, 0)
        if offset is None or length < self.size:
            raise ValueError("the address or size of its data makes no sense")
        if offset + length <= self.probe.superblock.file_size:
            self.verify((0,) * len(self.shape), offset)
            self.verify(tuple(n - 1 for n in self.shape), offset + length - length // self.size)
        return offset, length

    def verify(self, index: Shape, offset: int) -> None:
        data = self.element_bytes(index)
        if data is not None and self.probe.read(offset, len(data)) != data:
            raise ValueError(f"the bytes at offset {offset} are not those of element {list(index)}")

    @cached_property
    def grid(self) -> Shape:
        return tuple(-(-n // step) for n, step in zip(self.shape, self.chunk_shape, strict=True))

    @property
    def counting_cost(self) -> int:
        """At most how many entries of the chunk index a count would have to visit."""
        cells, superblock = math.prod(self.grid), self.probe.superblock
        if superblock.values["version"] < 2:  # then the index is a B-tree of written chunks only
            return min(cells, superblock.file_size // _SMALLEST_INDEX_ENTRY)
        return cells

    def chunks(self, wanted: int, *, search: bool) -> list[Chunk]:
        """The first few chunks that were written. Without `search`, only those near the start."""
        found: dict[Shape, Chunk] = {}
        for corner in itertools.chain(self._first_cells(wanted), self._listed(wanted, search)):
            if corner not in found and (chunk := self.probe.chunk(self.dataset, corner)):
                found[corner] = chunk
            if len(found) >= wanted:
                break
        return [found[corner] for corner in sorted(found)]

    def _first_cells(self, wanted: int) -> Iterator[Shape]:
        for number in range(min(math.prod(self.grid), wanted + _CELLS_TRIED)):
            cell = index_at(number, self.grid, "C")
            yield tuple(i * step for i, step in zip(cell, self.chunk_shape, strict=True))

    def _listed(self, wanted: int, search: bool) -> Iterator[Shape]:
        """Where the library says that chunks are. It can be wrong, so these are only hints."""
        corners: list[Shape] = []

        def collect(chunk: h5d.StoreInfo) -> bool | None:
            corners.append(chunk.chunk_offset)
            return len(corners) >= wanted or None

        tried_all = math.prod(self.grid) <= wanted + _CELLS_TRIED
        if search and not tried_all and hasattr(self.dataset, "chunk_iter"):
            self.dataset.chunk_iter(collect)
        for corner in corners:
            if all(i < n for i, n in zip(corner, self.shape, strict=True)):
                yield corner
