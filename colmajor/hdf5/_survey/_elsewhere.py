"""Data that lies in other files: external storage, and the sources of a virtual dataset."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

from h5py import h5s

from colmajor.hdf5._open import decoded
from colmajor.hdf5._sources import Source, find_companion, find_source, source_names
from colmajor.hdf5._survey._storage import Shape, Storage
from colmajor.memory import index_at

# Along each axis: `count` blocks of `block` elements, `stride` apart, from `start` on.
Hyperslab = list[tuple[int, int, int, int]]  # (start, stride, count, block)


@dataclass(frozen=True)
class Segment:
    """A part of a raw file that holds external data."""

    name: str
    offset: int
    length: int
    path: Path | None  # None if it is missing


def segment(storage: Storage, number: int) -> Segment:
    name, offset, length = storage.settings.get_external(number)
    path = find_companion(storage.probe.path, os.fsdecode(name), "HDF5_EXTFILE_PREFIX")
    return Segment(decoded(name), offset, length, path)


def source(storage: Storage, mapping: int, block: int = 0) -> Source:
    return find_source(storage.probe.path, source_names(storage.settings, mapping), block)


def _hyperslabs(space: h5s.SpaceID, shape: Shape) -> list[Hyperslab]:
    if space.get_select_type() == h5s.SEL_ALL:
        return [[(0, 1, length, 1) for length in shape]]
    if space.get_select_type() == h5s.SEL_NONE:
        return []
    if space.is_regular_hyperslab():
        return [list(zip(*space.get_regular_hyperslab(), strict=True))]
    return [
        [(low, 1, high - low + 1, 1) for low, high in zip(*corners, strict=True)]
        for corners in space.get_select_hyper_blocklist().tolist()
    ]


def supplied_region(storage: Storage, mapping: int) -> str:
    """The box around all that one source supplies, as slices."""
    slabs = _hyperslabs(storage.settings.get_virtual_vspace(mapping), storage.shape)
    slices = []
    for axis in zip(*slabs, strict=True):
        low = min(start for start, *_ in axis)
        high = max(start + (count - 1) * stride + block for start, stride, count, block in axis)
        slices.append(f"{low}:{high if high < h5s.UNLIMITED else ''}")
    return f"[{', '.join(slices)}]"


def _place_within(slab: Hyperslab, index: Shape) -> list[int] | None:
    """An element's index among the selected ones, or None if it is not selected."""
    place = []
    for position, (start, stride, count, block) in zip(index, slab, strict=True):
        number, within = divmod(position - start, stride) if count > 1 else (0, position - start)
        if position < start or number >= count or within >= block:
            return None
        place.append(number * block + within)
    return place


def _extent(slab: Hyperslab) -> list[int]:
    return [min(count * block, h5s.UNLIMITED) for _, _, count, block in slab]


@dataclass(frozen=True)
class Supply:
    """Which element of which source. The two selections are paired off in C order."""

    source: Source
    selection: h5s.SpaceID
    number: int | None  # among the selected elements; None if the selection is irregular

    def index(self, shape: Shape) -> Shape | None:
        slabs = _hyperslabs(self.selection, shape)
        if self.number is None or len(slabs) != 1:
            return None
        if self.number >= math.prod(_extent(slabs[0])):
            return None
        place = index_at(self.number, _extent(slabs[0]), "C")
        return tuple(
            start + position // block * stride + position % block
            for position, (start, stride, _, block) in zip(place, slabs[0], strict=True)
        )


def supply(storage: Storage, index: Shape) -> Supply | None:
    """What supplies an element of a virtual dataset? Where mappings overlap, the last one does."""
    for mapping in reversed(range(storage.settings.get_virtual_count())):
        slabs = _hyperslabs(storage.settings.get_virtual_vspace(mapping), storage.shape)
        for slab in slabs:
            if (place := _place_within(slab, index)) is None:
                continue
            extent, block = _extent(slab), 0
            if h5s.UNLIMITED in extent and any(
                "%b" in name for name in source_names(storage.settings, mapping)
            ):
                axis = extent.index(h5s.UNLIMITED)
                extent[axis] = slab[axis][3]
                block, place[axis] = divmod(place[axis], extent[axis])
            number = 0
            for position, length in zip(place, extent, strict=True):
                number = number * length + position
            selection = storage.settings.get_virtual_srcspace(mapping)
            return Supply(
                source(storage, mapping, block), selection, number if len(slabs) == 1 else None
            )
    return None
