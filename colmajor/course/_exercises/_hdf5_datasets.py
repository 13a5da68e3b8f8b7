"""Datasets for the checkers of the HDF5 lessons."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from colmajor.course._trial import Array, Trial


@contextmanager
def watched(t: Trial, values: Array, **options: Any) -> Iterator[Any]:
    """Yield an open dataset of these values that notes how it is read.

    Its `reads` lists the size of each array that indexing it, or converting it, has made.
    """
    import h5py

    class Watched(h5py.Dataset):  # type: ignore[misc]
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
        dataset = Watched(file["values"].id, readonly=True)
        dataset.reads = []
        yield dataset


def expect_no_indexing(t: Trial, dataset: Any, instead: str) -> None:
    if dataset.reads:
        t.fail(
            "this one is to be built by hand",
            f"Indexing the dataset, or making an array of it, leaves the work to h5py. {instead}",
        )
