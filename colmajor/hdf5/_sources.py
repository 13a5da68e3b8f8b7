"""Find the sources of a virtual dataset. Of a missing one HDF5 says nothing."""

import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import h5py
from h5py import h5p, h5s

from colmajor.hdf5._open import H5PY_ERRORS, open_file
from colmajor.hdf5._selection import Indices


def find_companion(holder: Path, name: str, variable: str, prefix: str = "") -> Path | None:
    """Look for a file that `holder` names, wherever HDF5 would.

    The environment's `variable`, and the `prefix` set on an open dataset, add folders.
    """
    if name == ".":
        return holder
    prefixes = [*os.environ.get(variable, "").split(os.pathsep), prefix]
    folders = [Path(each.replace("${ORIGIN}", str(holder.parent))) for each in prefixes if each]
    folders += [holder.parent, Path(), holder.resolve().parent]
    names = [name, Path(name).name] if Path(name).is_absolute() else [name]
    return next((f / n for n in names for f in folders if os.path.isfile(f / n)), None)


@dataclass(frozen=True)
class Source:
    """A dataset that supplies part of a virtual one."""

    name: str
    dataset: str
    path: Path | None

    def __str__(self) -> str:
        return f"{self.dataset} in {'this file' if self.name == '.' else self.name}"

    def exists(self) -> bool:
        if self.path is None:
            return False
        try:
            with open_file(self.path) as file:
                return self.dataset in file
        except H5PY_ERRORS:
            return False


def source_names(properties: h5p.PropDCID, mapping: int) -> tuple[str, str]:
    """The names of a file and of a dataset in it, in which %b stands for a block's number."""
    return properties.get_virtual_filename(mapping), properties.get_virtual_dsetname(mapping)


def find_source(holder: Path, names: tuple[str, str], block: int, prefix: str = "") -> Source:
    name, dataset = (
        re.sub("%[b%]", lambda found: str(block) if found[0] == "%b" else "%", pattern)
        for pattern in names
    )
    return Source(name, dataset, find_companion(holder, name, "HDF5_VDS_PREFIX", prefix))


def missing_sources(dataset: h5py.Dataset, axes: Sequence[Indices] | None = None) -> list[Source]:
    """The sources that cannot be found, of those that `axes` may need."""
    properties = dataset.id.get_create_plist()
    if properties.get_layout() != h5py.h5d.VIRTUAL:
        return []
    prefix = os.fsdecode(dataset.id.get_access_plist().get_virtual_prefix())
    wanted = dict.fromkeys(
        source_names(properties, mapping)
        for mapping in range(properties.get_virtual_count())
        if not axes or _may_overlap(properties.get_virtual_vspace(mapping), axes)
    )

    def exists(source: Source) -> bool:
        return source.dataset in dataset.file if source.name == "." else source.exists()

    missing = []
    for names in wanted:
        block = partial(find_source, Path(dataset.file.filename), names, prefix=prefix)
        if not exists(block(0)):
            missing.append(block(0))
        elif block(0) != block(1):
            # A numbered series ends at its first gap, which is a fault if the series goes on.
            gap = next(number for number in itertools.count(1) if not exists(block(number)))
            if exists(block(gap + 1)):
                missing.append(block(gap))
    return missing


def _may_overlap(space: h5s.SpaceID, axes: Sequence[Indices]) -> bool:
    if space.get_select_type() != h5s.SEL_HYPERSLABS:
        return True
    if space.is_regular_hyperslab():
        _, _, count, block = space.get_regular_hyperslab()
        if h5s.UNLIMITED in (*count, *block):  # without this source the dataset shrinks
            return True
    low, high = space.get_select_bounds()
    return all(
        len(indices) and indices[0] <= last and first <= indices[-1]
        for indices, first, last in zip(axes, low, high, strict=True)
    )
