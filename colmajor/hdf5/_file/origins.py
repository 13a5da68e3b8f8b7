"""List every file that a dataset draws on: through external storage, links and virtual sources."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from h5py import h5d

from colmajor._system import MAX_NESTING
from colmajor.hdf5._file.external import VirtualDataset, VirtualSource, is_virtual, segments
from colmajor.hdf5._file.guard import path_of
from colmajor.hdf5._file.open import H5PY_ERRORS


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
            for source in _series(virtual, mapping):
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


def _series(virtual: VirtualDataset, mapping: int) -> Iterator[VirtualSource]:
    """Yield the source of a mapping or, if its names hold a number, one after another for ever."""
    first = virtual.source(mapping)
    yield first
    if virtual.source(mapping, 1) != first:
        yield from (virtual.source(mapping, block) for block in itertools.count(1))
