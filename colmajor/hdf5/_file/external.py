"""Data that lies in other files: external storage, and the sources of a virtual dataset.

Where a source is missing HDF5 gives fill values, and where an external file ends early it gives
zeros, and it reports neither. So `missing_data` checks the files before a read. `files_of` lists
them, for `convert` to see where its data comes from.

A hyperslab's `block` is HDF5's own word here: a run of selected elements along one axis.
"""

from __future__ import annotations

import itertools
import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from h5py import h5d, h5i, h5s

from colmajor._memory.strides import contiguous_strides, index_at, offset_of
from colmajor._storage.selection import Indices
from colmajor._system import MAX_NESTING
from colmajor.errors import FormatError
from colmajor.hdf5._file.guard import ObjectID, open_guarded, open_object, path_of
from colmajor.hdf5._file.open import H5PY_ERRORS, check_length, decoded, open_file

Shape = tuple[int, ...]
# Along each axis: `count` blocks of `block` elements, `stride` apart, from `start` on.
Hyperslab = list[tuple[int, int, int, int]]  # (start, stride, count, block)


def is_virtual(dataset: h5d.DatasetID) -> bool:
    """Return whether a dataset is made of selections from other datasets."""
    return bool(dataset.get_create_plist().get_layout() == h5d.VIRTUAL)


def lies_elsewhere(dataset: h5d.DatasetID) -> bool:
    """Return whether a dataset is virtual, or has its data in external files."""
    properties = dataset.get_create_plist()
    return bool(properties.get_layout() == h5d.VIRTUAL or properties.get_external_count())


def missing_data(dataset: h5d.DatasetID, axes: Sequence[Indices], *, guard: bool = True) -> str:
    """Say what a read of these indices would fail to find at any depth; or return "".

    With `guard`, virtual sources are opened through the checks of guard.py.
    """
    if not is_virtual(dataset):
        return _missing_segment(dataset, axes)
    missing = VirtualDataset(dataset, guard=guard).missing(axes)
    others = f", and so are {len(missing) - 1:,} more" if len(missing) > 1 else ""
    return f"its virtual source {missing[0]} is missing{others}" if missing else ""


def _missing_segment(dataset: h5d.DatasetID, axes: Sequence[Indices] = ()) -> str:
    """Name an external file that lacks bytes between the first selected item and the last."""
    start, stop = 0, math.inf
    if axes:
        if 0 in map(len, axes):
            return ""
        itemsize = dataset.get_type().get_size()
        strides = contiguous_strides(dataset.shape, itemsize, "C")
        start = offset_of([int(indices[0]) for indices in axes], strides)
        stop = offset_of([int(indices[-1]) for indices in axes], strides) + itemsize
    end = 0  # of a segment. Like `start` and `stop`, it counts the bytes of the whole dataset
    for segment in segments(dataset):
        end += segment.used
        if segment.lost() and start < end and stop > end - segment.lost():
            return f"its external file {segment.name} is {segment.state()}"
    return ""


def files_of(dataset: h5d.DatasetID) -> list[Path]:
    """Return the files that a dataset's data lies in, at any depth. None of that data is read."""
    files: dict[Path, None] = {}  # an ordered set
    could_open: dict[VirtualSource, bool] = {}

    def add_dataset(dataset: h5d.DatasetID, outer: VirtualDataset | None, depth: int) -> None:
        files.update(dict.fromkeys(segment.path for segment in segments(dataset) if segment.used))
        if not is_virtual(dataset) or depth > MAX_NESTING:  # so deep a one is never read
            return
        virtual = VirtualDataset(dataset, outer)
        for mapping in range(virtual.count):
            for source in virtual.series(mapping):
                if source not in could_open:
                    could_open[source] = True  # for now, so that a circle ends
                    could_open[source] = add_source(source, virtual, depth)
                if not could_open[source]:
                    break

    def add_source(source: VirtualSource, virtual: VirtualDataset, depth: int) -> bool:
        if source.path is None:
            return False
        files[source.path] = None
        with ExitStack() as stack:
            try:
                inner = virtual.open(source, stack)
            except H5PY_ERRORS:  # a read would refuse it as missing
                return False
            files[path_of(inner)] = None  # an external link may have led on
            if isinstance(inner, h5d.DatasetID):
                add_dataset(inner, virtual, depth + 1)
        return True

    add_dataset(dataset, None, 0)
    return list(files)


# ---- External storage


class Segment(NamedTuple):
    """A part of a raw file. One after another, the segments make up a contiguous array."""

    name: str
    path: Path
    offset: int
    length: int
    used: int  # of that length, by the dataset

    def state(self) -> str:
        """Say whether the file is there and long enough, in words that follow "the file is"."""
        if not self.used:
            return "not needed"
        if not os.path.isfile(self.path):
            return "missing" if self.path.is_absolute() else "missing from the working folder"
        return "cut off" if self.lost() else "found"

    def lost(self) -> int:
        """Count the bytes at the end of the segment that its file does not have."""
        size = self.path.stat().st_size if os.path.isfile(self.path) else 0
        return min(max(self.offset + self.used - size, 0), self.used)


def segments(dataset: h5d.DatasetID) -> Iterator[Segment]:
    """Yield the segments of a dataset with external storage, in order.

    HDF5 looks for each in one place: under its prefix, which is the working folder unless it was
    set.
    """
    properties = dataset.get_create_plist()
    folder = Path(os.fsdecode(dataset.get_access_plist().get_efile_prefix()))
    count = properties.get_external_count()
    left = dataset.get_storage_size() if count else 0
    for number in range(count):
        name, offset, length = properties.get_external(number)
        yield Segment(decoded(name), folder / os.fsdecode(name), offset, length, min(length, left))
        left -= min(length, left)


# ---- Virtual datasets


@dataclass(frozen=True)
class VirtualSource:
    """A dataset that supplies part of a virtual one."""

    file_name: str
    dataset: str
    path: Path | None  # None if there is no such file
    fault: str = field(default="", compare=False)  # of a file that is there, but will not open

    def __str__(self) -> str:
        place = "this file" if self.file_name == "." else self.file_name
        return f"{self.dataset} in {place}" + (f" ({self.fault})" if self.fault else "")


class VirtualDataset:
    """A list of mappings, each from a selection in a source to a selection in this dataset.

    `outer` is the virtual dataset, if any, that this one is a source of. With `guard`, sources are
    opened through the checks of `guard.py`.
    """

    def __init__(
        self, dataset: h5d.DatasetID, outer: VirtualDataset | None = None, *, guard: bool = True
    ) -> None:
        self._guard = guard
        self._dataset, self._path = dataset, path_of(dataset)
        self._properties = dataset.get_create_plist()
        self.count: int = self._properties.get_virtual_count()
        prefix = os.fsdecode(dataset.get_access_plist().get_virtual_prefix())
        self._prefix: str = prefix or (outer._prefix if outer else "")
        self._paths: dict[str, Path | None] = {}
        self._depth: int = outer._depth + 1 if outer else 0
        self._checked: dict[VirtualSource, list[VirtualSource]] = outer._checked if outer else {}
        self._shapes: dict[VirtualSource, Shape] = outer._shapes if outer else {}  # of those found

    def source(self, mapping: int, block: int = 0) -> VirtualSource:
        """Return the source of one mapping. A %b in its names stands for the number `block`."""
        file_name, dataset = (
            re.sub("%[b%]", lambda found: str(block) if found[0] == "%b" else "%", pattern)
            for pattern in self._names(mapping)
        )
        if file_name not in self._paths:  # thousands of mappings may share one file
            self._paths[file_name] = self._find_file(Path(file_name))
        return VirtualSource(file_name, dataset, self._paths[file_name])

    def series(self, mapping: int) -> Iterator[VirtualSource]:
        """Yield a mapping's source or, if its names hold a number, one after another for ever."""
        for block in itertools.count() if self._is_numbered(mapping) else [0]:
            yield self.source(mapping, block)

    def _names(self, mapping: int) -> tuple[str, str]:
        """Return the patterns of a mapping's file name and dataset name."""
        properties = self._properties
        return properties.get_virtual_filename(mapping), properties.get_virtual_dsetname(mapping)

    def _is_numbered(self, mapping: int) -> bool:
        return any("%b" in name.replace("%%", "") for name in self._names(mapping))

    def _find_file(self, name: Path) -> Path | None:
        """Return the file that HDF5 would take for a source, or None.

        HDF5 tells its prefix, but no call tells which file it took. So this searches in its order.
        """
        if name == Path():
            return self._path
        listed = os.environ.get("HDF5_VDS_PREFIX", "").split(os.pathsep)
        folders = [*filter(None, [*listed, self._prefix]), os.path.dirname(self._path), "."]
        folders.append(os.path.dirname(os.path.realpath(self._path)))
        places = [Path(folder, name.name if name.is_absolute() else name) for folder in folders]
        if name.is_absolute():
            places.insert(0, name)
        return next(filter(os.path.isfile, places), None)

    def missing(self, axes: Sequence[Indices] = ()) -> list[VirtualSource]:
        """Return the sources, at any depth, that `axes` may need and that cannot be opened."""
        needed = (
            mapping
            for mapping in range(self.count)
            if not axes or _may_overlap(self._properties.get_virtual_vspace(mapping), axes)
        )
        found = (source for mapping in needed for source in self._missing_of(mapping))
        return list(dict.fromkeys(found))

    def _missing_of(self, mapping: int) -> Iterator[VirtualSource]:
        """Yield what is missing of one mapping, which may be a numbered series of sources."""

        def is_absent(block: int) -> bool:
            source = self.source(mapping, block)
            return self.missing_from(source) == [source]

        blocks = 1
        if self._is_numbered(mapping):
            # A numbered series ends at its first gap, which is a fault if the series goes on.
            gap = next(filter(is_absent, itertools.count()))
            ends_at_gap = gap > 0 and is_absent(gap + 1)
            blocks = gap if ends_at_gap else gap + 1
        for block in range(blocks):
            source = self.source(mapping, block)
            yield from self.missing_from(source)
            if source in self._shapes and self._reaches_past(mapping, self._shapes[source]):
                yield replace(source, fault=f"its shape is only {self._shapes[source]}")

    def _reaches_past(self, mapping: int, shape: Shape) -> bool:
        """Does a mapping select elements that its source lacks? HDF5 would read what lies there."""
        space = self._properties.get_virtual_srcspace(mapping)
        if space.get_select_type() != h5s.SEL_HYPERSLABS or _is_unlimited(space):
            return False
        _, last = space.get_select_bounds()
        return any(index >= length for index, length in zip(last, shape, strict=False))

    def missing_from(self, source: VirtualSource) -> list[VirtualSource]:
        """Return the source itself if it cannot be opened, or what it lacks if it is virtual."""
        if self._depth >= MAX_NESTING:  # HDF5 would crash
            raise FormatError(self._path, "its virtual sources go round in a circle")
        if source not in self._checked:
            with ExitStack() as stack:
                self._checked[source] = self._check_source(source, stack)
        return self._checked[source]

    def open(self, source: VirtualSource, stack: ExitStack) -> ObjectID:
        """Open a source until `stack` is closed, or raise one of `H5PY_ERRORS`."""
        if source.path is None:
            raise FileNotFoundError(source.file_name)
        if source.file_name == ".":
            root = h5i.get_file_id(self._dataset)
        else:
            open_source = open_guarded if self._guard else open_file
            file = stack.enter_context(open_source(source.path))
            check_length(file)  # HDF5 does not look again at a source that it has open
            root = file.id
        return open_object(root, source.dataset.encode("utf-8", "surrogateescape"))

    def _check_source(self, source: VirtualSource, stack: ExitStack) -> list[VirtualSource]:
        """Work out `missing_from` for a source that has not been seen yet."""
        try:
            dataset = self.open(source, stack)
        except H5PY_ERRORS as error:
            return [replace(source, fault=error.cause if isinstance(error, FormatError) else "")]
        if not isinstance(dataset, h5d.DatasetID):
            return [source]
        if not is_virtual(dataset):
            self._shapes[source] = dataset.shape or ()
            fault = _missing_segment(dataset)
            return [replace(source, fault=fault)] if fault else []
        return VirtualDataset(dataset, self, guard=self._guard).missing()

    def bounds_in_words(self, mapping: int, shape: Shape) -> str:
        """Return the bounds of all that one mapping supplies, such as "[0:10, 5:]"."""
        slabs = _hyperslabs(self._properties.get_virtual_vspace(mapping), shape)
        slices = []
        for axis in zip(*slabs, strict=True):
            low = min(start for start, *_ in axis)
            high = max(start + (count - 1) * stride + block for start, stride, count, block in axis)
            slices.append(f"{low}:{high if high < h5s.UNLIMITED else ''}")
        return f"[{', '.join(slices)}]"

    def origin(self, index: Shape, shape: Shape) -> Origin | None:
        """Return what supplies an element, or None. Where mappings overlap, the last one does."""
        for mapping in reversed(range(self.count)):
            slabs = _hyperslabs(self._properties.get_virtual_vspace(mapping), shape)
            for slab in slabs:
                place = _place_within(slab, index)
                if place is None:
                    continue
                extent, block = _extent(slab), 0
                if h5s.UNLIMITED in extent and self._is_numbered(mapping):
                    # Each block along the unlimited axis comes from a source of its own.
                    axis = extent.index(h5s.UNLIMITED)
                    _, _, _, extent[axis] = slab[axis]
                    block, place[axis] = divmod(place[axis], extent[axis])
                number = 0  # among the selected elements, in C order
                for position, length in zip(place, extent, strict=True):
                    number = number * length + position
                source = self.source(mapping, block)
                selection = self._properties.get_virtual_srcspace(mapping)
                return Origin(source, selection, number if len(slabs) == 1 else None)
        return None


class Origin(NamedTuple):
    """The element of a source that supplies one element of a virtual dataset.

    The two selections of a mapping are paired off in C order.
    """

    source: VirtualSource
    selection: h5s.SpaceID
    number: int | None  # among the selected elements; None if the selection is irregular

    def index_in(self, shape: Shape) -> Shape | None:
        """Return the element's index in a source of this shape, or None if that is unknown."""
        slabs = _hyperslabs(self.selection, shape)
        if self.number is None or len(slabs) != 1 or self.number >= math.prod(_extent(slabs[0])):
            return None
        place = index_at(self.number, _extent(slabs[0]), "C")
        return tuple(
            start + position // block * stride + position % block
            for position, (start, stride, _, block) in zip(place, slabs[0], strict=True)
        )


def _is_unlimited(space: h5s.SpaceID) -> bool:
    """Does a selection of hyperslabs go on for as long as there is data?"""
    if not space.is_regular_hyperslab():
        return False
    _, _, count, block = space.get_regular_hyperslab()
    return h5s.UNLIMITED in (*count, *block)


def _may_overlap(space: h5s.SpaceID, axes: Sequence[Indices]) -> bool:
    """Return False only if a mapping's selection certainly holds none of the indices `axes`."""
    # Without the source of an unlimited mapping, the whole dataset shrinks.
    if space.get_select_type() != h5s.SEL_HYPERSLABS or _is_unlimited(space):
        return True
    low, high = space.get_select_bounds()
    return all(
        len(indices) and indices[0] <= last and first <= indices[-1]
        for indices, first, last in zip(axes, low, high, strict=True)
    )


def _hyperslabs(space: h5s.SpaceID, shape: Shape) -> list[Hyperslab]:
    """Return a selection as regular hyperslabs: one, or several if it is irregular."""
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


def _place_within(slab: Hyperslab, index: Shape) -> list[int] | None:
    """Return an element's index among the selected ones, or None if it is not selected."""
    place = []
    for position, (start, stride, count, block) in zip(index, slab, strict=True):
        number, within = divmod(position - start, stride) if count > 1 else (0, position - start)
        if position < start or number >= count or within >= block:
            return None
        place.append(number * block + within)
    return place


def _extent(slab: Hyperslab) -> list[int]:
    """Return how many elements a hyperslab selects along each axis."""
    return [min(count * block, h5s.UNLIMITED) for _, _, count, block in slab]
