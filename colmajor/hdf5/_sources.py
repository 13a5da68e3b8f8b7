"""Find the missing sources of a virtual dataset, about which HDF5 says nothing."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import h5py
from h5py import h5s

from colmajor.hdf5._open import H5PY_ERRORS, decoded, open_file
from colmajor.hdf5._selection import Indices


def missing_sources(dataset: h5py.Dataset, axes: Sequence[Indices] | None = None) -> list[str]:
    """Name the sources that cannot be found, of those that `axes` may need."""
    properties = dataset.id.get_create_plist()
    if properties.get_layout() != h5py.h5d.VIRTUAL:
        return []
    wanted = {
        (properties.get_virtual_filename(n), properties.get_virtual_dsetname(n)): None
        for n in range(properties.get_virtual_count())
        if not axes or _may_overlap(properties.get_virtual_vspace(n), axes)
    }
    missing = []
    for patterns in wanted:
        file_name, name = _numbered(patterns, 0)
        if _exists(dataset, file_name, name):
            if (file_name, name) == _numbered(patterns, 1):
                continue
            # A numbered series ends at its first gap, which is a fault if the series goes on.
            number = 1
            while _exists(dataset, *_numbered(patterns, number)):
                number += 1
            if not _exists(dataset, *_numbered(patterns, number + 1)):
                continue
            file_name, name = _numbered(patterns, number)
        missing.append(f"{name!r} in {'this file' if file_name == '.' else repr(file_name)}")
    return missing


def _numbered(patterns: tuple[str, str], number: int) -> tuple[str, str]:
    """In the name of a source, %b stands for its number and %% for a per cent sign."""
    file_name, name = (
        re.sub("%[b%]", lambda found: str(number) if found[0] == "%b" else "%", pattern)
        for pattern in patterns
    )
    return file_name, name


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


def _exists(dataset: h5py.Dataset, file_name: str, name: str) -> bool:
    if file_name == ".":
        return isinstance(dataset.file.get(name), h5py.Dataset)
    for path in _places(dataset, Path(file_name)):
        try:
            with open_file(path) as file:
                return isinstance(file.get(name), h5py.Dataset)
        except H5PY_ERRORS:
            continue
    return False


def _places(dataset: h5py.Dataset, source: Path) -> list[Path]:
    """Where HDF5 looks for a source file, in its order."""
    home = Path(dataset.file.filename).parent
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").split(os.pathsep)
    prefixes.append(decoded(dataset.id.get_access_plist().get_virtual_prefix()))
    folders = [Path(prefix.replace("${ORIGIN}", str(home))) for prefix in prefixes if prefix]
    folders += [home, Path(), Path(dataset.file.filename).resolve().parent]
    if source.is_absolute():
        return [source, *(folder / source.name for folder in folders)]
    return [folder / source for folder in folders]
