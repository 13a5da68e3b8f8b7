"""Datasets for the checkers of the HDF5 lessons."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from colmajor.course._trial import Array, Trial
from colmajor.course._verdict import Mistake

OVERRUN = "HDF5 could write past the array's end"
FOREIGN_SPACE = "the file space must have the dataset's shape"


@contextmanager
def watched(t: Trial, values: Array, **options: Any) -> Iterator[Any]:
    """Yield an open dataset of these values that notes how it is read.

    Its `reads` lists the size of each array that indexing it, or converting it, has made.
    """
    import h5py

    # It keeps h5py's name, which a student sees in error messages.
    class Dataset(h5py.Dataset):  # type: ignore[misc]
        def __getitem__(self, *arguments: Any, **keywords: Any) -> Any:
            result = super().__getitem__(*arguments, **keywords)
            self.reads.append(result.size)
            return result

        def __array__(self, *arguments: Any, **keywords: Any) -> Any:
            self.reads.append(self.size)
            return super().__array__(*arguments, **keywords)

    path = t.folder / "watched.h5"
    with h5py.File(path, "w") as file:
        file.create_dataset("values", data=values, **options)
    with h5py.File(path, "r") as file:
        dataset = Dataset(file["values"].id, readonly=True)
        dataset.reads = []
        yield dataset


@contextmanager
def guarded(t: Trial, values: Array) -> Iterator[Any]:
    """As `watched`, but `id.read` refuses a read that could crash Python.

    `id.transfers` counts the reads that it has made.
    """
    with watched(t, values) as dataset:
        yield _GuardedDataset(dataset)


class _GuardedId:
    """A wrapper, because a subclass of h5py's compiled `DatasetID` can crash `File.close`."""

    def __init__(self, real: Any) -> None:
        self._real = real
        self.transfers = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def read(self, mspace: Any, fspace: Any, arr_obj: Any, *more: Any, **keywords: Any) -> None:
        _check_spaces(self._real.shape, mspace, fspace, arr_obj)
        self.transfers += 1
        self._real.read(mspace, fspace, arr_obj, *more, **keywords)


class _GuardedDataset:
    """Shows the guarded `id` to the answer alone: h5py's own methods need the real one."""

    def __init__(self, real: Any) -> None:
        self._real = real
        self.id = _GuardedId(real.id)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def __getitem__(self, index: Any) -> Any:
        return self._real[index]

    def __len__(self) -> int:
        return len(self._real)

    def __repr__(self) -> str:
        return repr(self._real)


def _check_spaces(shape: tuple[int, ...], memory_space: Any, file_space: Any, array: Any) -> None:
    from h5py import h5s

    if not all(isinstance(space, h5s.SpaceID) for space in (memory_space, file_space)):
        return  # h5py refuses these itself
    in_memory, in_file = (
        shape if space.id == h5s.ALL.id else space.shape for space in (memory_space, file_space)
    )
    if in_file != shape:
        raise ValueError(f"{FOREIGN_SPACE}, {shape}, but has {in_file}")
    if isinstance(array, np.ndarray) and (slots := math.prod(in_memory or ())) > array.size:
        raise ValueError(
            f"the memory space has {slots} elements and the array {array.size}, so {OVERRUN}"
        )


@contextmanager
def explaining(errors: Mapping[str, tuple[str, str]]) -> Iterator[None]:
    """Give a headline and advice to an error that contains one of these phrases."""
    try:
        yield
    except Mistake as mistake:
        for phrase, (headline, advice) in errors.items():
            if phrase in mistake.detail:
                raise Mistake(headline, f"{advice}\n{mistake.detail}") from None
        raise


def expect_no_indexing(t: Trial, dataset: Any, instead: str) -> None:
    if dataset.reads:
        t.fail(
            "this one is to be built by hand",
            "Indexing the dataset leaves the work to h5py, and so does giving it to a NumPy "
            f"function, even `np.zeros_like`. {instead}",
        )
