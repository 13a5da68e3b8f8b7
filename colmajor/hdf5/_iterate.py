"""Datasets that are larger than memory, or than one machine: a column-major block at a time."""

import itertools
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import h5py
import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from colmajor.hdf5._failures import closing_noticed, label
from colmajor.hdf5._open import check_name_is_current, open_file
from colmajor.hdf5._plan import DEFAULT_MEMORY
from colmajor.hdf5._read import prepare, read
from colmajor.hdf5._request import Request, Slab, by_name, check_dataset, is_irregular, make_request
from colmajor.hdf5._routes import read_slab
from colmajor.hdf5._selection import cut, per_chunk
from colmajor.hdf5._walk import open_dataset
from colmajor.memory import Array, Block, budget, check_order, fit_block, thread_count

if TYPE_CHECKING:
    import dask.array

_BLOCK_BYTES = 64 << 20


def iter_blocks(
    dataset: h5py.Dataset,
    selection: object = ...,
    *,
    order: Literal["C", "F"] = "F",
    dtype: DTypeLike | None = None,
    axis: int | None = None,
    memory: int | None = None,
    threads: int | None = None,
) -> Iterator[tuple[Block, Array]]:
    """Yield `(index, block)` pairs, where `block` equals `read(dataset, selection)[index]`.

    The blocks cover the selection once and never split a chunk. Each is a new array.

    Parameters
    ----------
    dataset, selection, order, dtype, threads
        As for `read`, but the selection cannot be a mask over several axes.
    axis : int, optional
        Cut along this axis of the result only: 1 gives whole columns of a matrix.
    memory : int, optional
        The most bytes in a block, 64 MiB by default. The floor is one chunk, or with `axis`
        one layer of chunks.

    Examples
    --------
    >>> import h5py
    >>> import numpy as np
    >>> import colmajor as cm
    >>> with h5py.File("grid.h5", "w") as file:
    ...     file["grid"] = np.ones((100, 5))
    ...     for index, block in cm.hdf5.iter_blocks(file["grid"], axis=1, memory=2400):
    ...         print(index[1], block.shape, block.flags.f_contiguous)
    slice(0, 3, None) (100, 3) True
    slice(3, 5, None) (100, 2) True
    """
    check_order(order)
    request, cuts = _divide(dataset, selection, dtype, axis, memory)
    threads = thread_count(threads)
    prepare(Slab(dataset, request.selection.axes))

    def generate() -> Iterator[tuple[Block, Array]]:  # apart, so that bad arguments raise at once
        for box in itertools.product(*cuts):
            check_dataset(dataset)
            index, part = request.selection.part(box)
            block = np.empty(part.shape + request.shape[len(index) :], request.dtype, order)
            target = by_name(block, request.stored)[part.view]
            with closing_noticed(dataset):
                read_slab(Slab(dataset, part.axes, request.fields), target, DEFAULT_MEMORY, threads)
            yield index, block
            del block, target  # or two would be alive while the next is made

    return generate()


def dask_array(
    dataset: h5py.Dataset,
    *,
    order: Literal["C", "F"] = "F",
    dtype: DTypeLike | None = None,
    axis: int | None = None,
    memory: int | None = None,
) -> "dask.array.Array":
    """Return a Dask array of column-major blocks that are aligned to the dataset's chunks.

    Each task opens the file by its absolute path, so every worker must see it there, and no
    program may hold it open for writing. The array outlives `dataset`. It needs the extra `dask`.

    Parameters
    ----------
    dataset, order, dtype, axis, memory
        As for `iter_blocks`.

    Examples
    --------
    >>> import h5py
    >>> import numpy as np
    >>> import colmajor as cm
    >>> with h5py.File("grid.h5", "w") as file:
    ...     grid = file.create_dataset("grid", data=np.ones((4, 6)), chunks=(2, 3))
    ...     lazy = cm.hdf5.dask_array(grid, memory=100)
    >>> lazy.chunks, float(lazy.sum().compute())
    (((4,), (3, 3)), 24.0)
    """
    try:
        import dask.array
        from dask.base import tokenize
    except ImportError as error:
        raise ImportError("dask_array needs Dask: install colmajor's extra `dask`") from error
    check_order(order)
    request, cuts = _divide(dataset, ..., dtype, axis, memory)
    path = os.path.abspath(dataset.file.filename)
    if dataset.file.driver not in ("sec2", "windows", "stdio") or not dataset.name:
        raise ValueError(f"{label(dataset)} has no path by which other processes could open it")
    check_name_is_current(dataset.file)
    status = os.stat(path)
    source = _Source(path, dataset.name, request.shape, request.dtype, len(cuts), order)
    sizes = [tuple(part.stop - part.start for part in parts) or (0,) for parts in cuts]
    array: dask.array.Array = dask.array.from_array(  # type: ignore[no-untyped-call]
        source,
        chunks=(*sizes, *request.shape[len(cuts) :]),
        name=f"colmajor-read-{tokenize(repr(source), sizes, status.st_mtime_ns, status.st_size)}",
        fancy=False,
        asarray=False,
        meta=np.empty((0,) * len(request.shape), request.dtype),
    )
    return array


@dataclass(frozen=True)
class _Source:
    """Stands for a dataset in a Dask graph. Unlike an open file, it can travel to a worker."""

    path: str
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    rank: int  # without the axes of an array dtype
    order: Literal["C", "F"]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, index: tuple[Any, ...]) -> Array:
        with open_file(self.path) as file:
            dataset = open_dataset(file, self.name)
            if any(now < then for now, then in zip(dataset.shape, self.shape, strict=False)):
                raise ValueError(f"{label(dataset)} has shrunk since the Dask array was made")
            box, within_item = (*index[: self.rank], ...), (..., *index[self.rank :])
            shape = make_request(dataset, box, None).shape
            block = np.empty(shape, self.dtype, self.order)
            read(dataset, box, out=block, threads=1)  # Dask runs a task on each core
        return block[within_item]


def _divide(
    dataset: h5py.Dataset,
    selection: object,
    dtype: DTypeLike | None,
    axis: int | None,
    memory: int | None,
) -> tuple[Request, list[list[slice]]]:
    """Cut each axis of the dataset's selection into the sides of blocks."""
    check_dataset(dataset)
    if is_irregular(dataset, selection):
        raise ValueError(f"{label(dataset)}: only a box with axes can be cut into blocks")
    request = make_request(dataset, selection, dtype)
    if request.mask is not None:
        if request.mask.ndim > 1:
            raise ValueError(
                f"{label(dataset)}: a mask over several axes cannot be cut into blocks"
            )
        request = make_request(dataset, (np.flatnonzero(request.mask), *request.fields), dtype)
    axes, counts = request.selection.axes, request.selection.counts
    item_shape = request.shape[len(request.selection.shape) :]
    items = budget(memory, _BLOCK_BYTES) // max(request.dtype.itemsize * math.prod(item_shape), 1)
    grid = dataset.chunks or (1,) * len(axes)
    unit = list(map(per_chunk, axes, grid))
    if axis is not None:
        axis = normalize_axis_index(axis, len(request.selection.shape))
        only = request.selection.dataset_axes()[axis]
        unit = [unit[k] if k == only else max(counts[k], 1) for k in range(len(axes))]
    rank = range(len(axes))
    # Whole rows are quickest to read, but a column-major block should have columns to speak of.
    block_shape = fit_block(counts, items, (rank, 128), (reversed(rank), items), unit=unit)
    return request, [list(cut(*along)) for along in zip(axes, block_shape, grid, strict=True)]
