"""The library route: let HDF5 read each block. It can read anything, one block at a time."""

import itertools

import h5py

from colmajor.hdf5._failures import corrupt_chunk, missing_filter, unreadable
from colmajor.hdf5._open import reason
from colmajor.hdf5._selection import Indices, as_index, cut
from colmajor.memory import Array, copy_into


class LibraryReader:
    """Fills blocks, for one thread."""

    def __init__(self, dataset: h5py.Dataset, fields: tuple[str, ...]) -> None:
        self.dataset, self.fields = dataset, fields

    def fill(self, target: Array, axes: tuple[Indices, ...], stream: bool) -> None:
        copy_into(target, read_box(self.dataset, axes, self.fields), stream)


def read_box(
    dataset: h5py.Dataset, axes: tuple[Indices, ...], fields: tuple[str, ...] = ()
) -> Array:
    """Read through h5py. It starts from zeroed memory, which is what unwritten data reads as."""
    try:
        box: Array = dataset[(*map(as_index, axes), *fields)]
    except OSError as error:
        raise explained(dataset, axes, error) from error
    return box


def explained(dataset: h5py.Dataset, axes: tuple[Indices, ...], error: OSError) -> Exception:
    """Turn a failed read into an error that names its cause."""
    if missing := missing_filter(dataset):
        return missing
    if dataset.chunks and not error.errno:
        # HDF5 does not say which chunk failed, so ask for one element of each.
        firsts = [
            [int(indices[positions.start]) for positions in cut(indices, 1, chunk)]
            for indices, chunk in zip(axes, dataset.chunks, strict=True)
        ]
        for index in itertools.product(*firsts):
            try:
                dataset[index]
            except OSError as failure:
                corner = tuple(i - i % n for i, n in zip(index, dataset.chunks, strict=True))
                return corrupt_chunk(dataset, corner, reason(failure))
    return unreadable(dataset, error)
