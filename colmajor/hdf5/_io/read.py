"""`cm.hdf5.read`: any selection of any dataset, into the layout that is asked for.

HDF5 stores elements in row-major order. To fill a column-major array without a second copy, the
data is read a block at a time into a small buffer, and each block is transposed into its place:

    read                    checks the arguments, and makes a `Request` (_storage/selection.py)
    read_request            allocates the result, in F order (_storage/read.py)
    Hdf5Array.plan_read     chooses a route, the blocks and the threads (array.py, plan.py)
    transfer                hands the blocks to the threads (_storage/transfer.py)
    read_block              reads one block, and puts it in its place (routes.py has four readers)

That last step ends in `copy_into` (_memory/copy.py), which is where the elements are transposed.

`iter_blocks` and `dask_array` do the same for one part of the dataset at a time.
"""

from __future__ import annotations

import itertools
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import h5py
import numpy as np
from numpy.typing import DTypeLike

from colmajor._memory.blocks import Block, memory_budget
from colmajor._memory.casting import CastError, cast_errors_naming
from colmajor._memory.dtypes import Array
from colmajor._memory.strides import check_order
from colmajor._memory.threads import thread_count
from colmajor._storage._runs import file_size
from colmajor._storage.codecs import DECODED_AT_ONCE
from colmajor._storage.dask import split_request, to_dask
from colmajor._storage.read import READ_MEMORY, as_result, read_request
from colmajor._storage.selection import Request, asked_dtype, make_request, result_dtype
from colmajor.hdf5._dataset import Hyperslab, Storage, check_dataset, is_irregular
from colmajor.hdf5._file.guard import check_type
from colmajor.hdf5._file.open import (
    H5PY_ERRORS,
    check_length,
    check_name_is_current,
    closed_file_reported,
    file_name_of,
    open_file,
)
from colmajor.hdf5._file.walk import open_dataset
from colmajor.hdf5._io.array import SMALL_READ_BYTES, Hdf5Array
from colmajor.hdf5._io.plan import choose_route
from colmajor.hdf5._io.routes import ChunkDecoder

if TYPE_CHECKING:
    import dask.array

_CHUNKS_REMEMBERED = 4096  # by the shortcut for small reads, as checked


def read(
    dataset: h5py.Dataset,
    selection: object = ...,
    *,
    order: Literal["C", "F"] = "F",
    dtype: DTypeLike | None = None,
    out: Any = None,
    memory: int | None = None,
    threads: int | None = None,
    missing: Literal["raise", "fill"] = "raise",
) -> Any:
    """Return `dataset[selection]` in column-major memory, without a second copy.

    It keeps the shape and moves the elements. A file from MATLAB or Julia has its axes reversed,
    and needs ``read(dataset, order="C").T``, which moves nothing. For MATLAB's, `cm.read` does it.

    Parameters
    ----------
    dataset : h5py.Dataset
    selection : index, optional
        NumPy's basic indexing (write it with `np.s_`), negative steps included, or whatever
        else h5py takes: an ascending list or a mask on one axis, a mask of the whole dataset,
        names of fields. A region reference or a `MultiBlockSlice` is read by h5py, outside the
        budget.
    order : {"F", "C"}
        The layout of the result. The shape and the values are the same for both.
    dtype : dtype, optional
        Convert block by block. Floats may round, but a value that HDF5 would clip is an error.
        Fields are paired by name, if both have the same names.
    out : ndarray or tensor, optional
        A writable array of the result's shape to fill, in whatever layout and dtype it has:
        a slice of a larger array, say, or an `np.memmap`.
    memory : int, optional
        The scratch budget in bytes, 20 MiB by default. One decoded chunk is the floor.
    threads : int, optional
        The most threads to use. The default is one a core, up to eight. In a loop over
        `group.items()` or `.values()` h5py holds its lock, which allows one: loop over the names.
    missing : {"raise", "fill"}
        What to do if a source of a virtual dataset cannot be found, or an external file ends early.
        "fill" does as h5py does, and gives fill values or zeros. Elements that were never written
        or mapped are not missing: they always read as the fill value.

    Returns
    -------
    ndarray
        Or, as in h5py, a scalar for one element and `h5py.Empty` for a null dataspace.

    Raises
    ------
    FormatError
        If a chunk is corrupt, data is missing, or the file is cut off or changes during the read.
        `out` may then be partly filled.
    ValueError
        If `dtype` would change a value, other than by rounding a float.
    OSError
        If a filter plugin is missing.

    See Also
    --------
    colmajor.read : The same for a path, and for any format.
    explain : Say how a read would go, and what it would cost.
    iter_blocks : Read a dataset that does not fit in memory.

    Examples
    --------
    >>> import h5py
    >>> import numpy as np
    >>> import colmajor as cm
    >>> with h5py.File("grid.h5", "w") as file:
    ...     file["grid"] = np.arange(12).reshape(3, 4)
    ...     block = cm.hdf5.read(file["grid"], np.s_[1:, ::-2])
    >>> block.tolist(), block.flags.f_contiguous
    ([[7, 5], [11, 9]], True)
    """
    check_order(order)
    has_defaults = out is None and memory is None and threads is None and missing == "raise"
    if has_defaults and isinstance(dataset, h5py.Dataset):
        small = _read_small(dataset, selection)
        if dtype is None and type(small) is np.ndarray:  # the common case, without a further call
            return np.asarray(small, order=order)
        # One item of variable length can pass for an array, so those are converted below.
        if small is not None and (dtype is None or not dataset.dtype.hasobject):
            with suppress(CastError):  # the planned read names the dataset in its error
                return as_result(small, order, dtype)

    check_dataset(dataset)
    memory, threads = memory_budget(memory, READ_MEMORY), thread_count(threads)
    dtype = asked_dtype(dtype, out)
    with closed_file_reported(dataset):
        array = Hdf5Array(dataset, missing)
        if array.storage.is_null:
            return _read_null(array, selection, dtype, out)
        if not array.storage.shape or is_irregular(selection):
            array.prepare([range(length) for length in array.shape])
            with cast_errors_naming(array.label):
                return as_result(array.read_with_h5py(selection), order, dtype, out)
        return read_request(array, _request(array, selection, dtype), order, out, memory, threads)


def _request(array: Hdf5Array, selection: object, dtype: DTypeLike | None) -> Request:
    """Make a request in which, as in h5py, the axes of an item cannot be indexed."""
    return make_request(array.label, array.storage.shape, array.dataset.dtype, selection, dtype)


def _read_null(
    array: Hdf5Array, selection: object, dtype: DTypeLike | None, out: Any
) -> h5py.Empty:
    """Return what h5py does for a dataset with a null dataspace."""
    empty = array.read_with_h5py(selection)
    if out is not None:
        raise ValueError(f"{array.label} has a null dataspace: there is nothing to read")
    return h5py.Empty(result_dtype(empty.dtype, dtype))


def iter_blocks(
    dataset: h5py.Dataset,
    selection: object = ...,
    *,
    order: Literal["C", "F"] = "F",
    dtype: DTypeLike | None = None,
    axis: int | None = None,
    memory: int | None = None,
    threads: int | None = None,
    missing: Literal["raise", "fill"] = "raise",
) -> Iterator[tuple[Block, Array]]:
    """Yield `(index, block)` pairs, where `block` equals `read(dataset, selection)[index]`.

    The blocks cover the selection once and never split a chunk. Each is a new array.

    Parameters
    ----------
    dataset, selection, order, dtype, threads, missing
        As for `read`, but the selection cannot be a mask over several axes.
    axis : int, optional
        Cut along this axis of the result only: 1 gives whole columns of a matrix.
    memory : int, optional
        The most bytes in a block, 64 MiB by default. The floor is one chunk, or with `axis`
        one layer of chunks.

    Yields
    ------
    index : tuple of slice
        Where the block lies in the whole selection.
    block : ndarray

    See Also
    --------
    dask_array : The same blocks, as a Dask array.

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
    array = Hdf5Array(dataset, missing)
    _check_has_blocks(array, selection)
    request = _request(array, selection, dtype)
    if request.mask is not None:
        if request.mask.ndim > 1:
            raise ValueError(f"{array.label}: a mask over several axes cannot be cut into blocks")
        request = _request(array, (np.flatnonzero(request.mask), *request.fields), dtype)
    slices = split_request(array, request, axis, memory)
    threads = thread_count(threads)
    array.prepare(request.selection.axes)

    # A generator of its own, so that a bad argument raises now, and not at the first block.
    def generate() -> Iterator[tuple[Block, Array]]:
        for block in itertools.product(*slices):
            index, part = request.selection.part(block)
            shape = part.shape + request.shape[len(index) :]
            wanted = replace(request, selection=part, shape=shape)
            values = np.empty(shape, request.dtype, order)
            # Between two blocks, the caller may have closed the file or resized the dataset.
            read_request(Hdf5Array(dataset, missing), wanted, order, values, READ_MEMORY, threads)
            array.check_unchanged()
            yield index, values
            del values  # or two would be alive while the next is made

    return generate()


def dask_array(
    dataset: h5py.Dataset,
    *,
    order: Literal["C", "F"] = "F",
    dtype: DTypeLike | None = None,
    axis: int | None = None,
    memory: int | None = None,
) -> dask.array.Array:
    """Return a Dask array of column-major blocks that are aligned to the dataset's chunks.

    Each task opens the file by its absolute path, so every worker must see it there, and no
    program may hold it open for writing. The array outlives `dataset`. It needs the extra `dask`.

    Parameters
    ----------
    dataset, order, dtype, axis, memory
        As for `iter_blocks`.

    Returns
    -------
    dask.array.Array

    See Also
    --------
    colmajor.dask_array : The same for a path, and for any format.
    iter_blocks : The same blocks, one after another, without Dask.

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
    array = Hdf5Array(dataset)
    _check_has_blocks(array, ...)
    if dataset.file.driver not in ("sec2", "windows", "stdio") or not dataset.name:
        raise ValueError(f"{array.label} has no path by which other processes could open it")
    check_name_is_current(dataset.file)
    path = os.path.abspath(file_name_of(dataset.id))
    files = [path] if dataset.file.mode == "r" else []  # one that is being written will change
    return to_dask(partial(_opened, path, dataset.name), files, order, dtype, axis, memory)


@contextmanager
def _opened(path: str, name: str) -> Iterator[Hdf5Array]:
    """Open a dataset by its names, as a Dask task has to."""
    with open_file(path) as file:
        yield Hdf5Array(open_dataset(file, name))


def _check_has_blocks(array: Hdf5Array, selection: object) -> None:
    """Raise ValueError unless this selection of a dataset can be cut into blocks."""
    if not array.storage.shape or is_irregular(selection):
        cause = "a scalar, a null dataspace, a region reference or a MultiBlockSlice"
        raise ValueError(f"{array.label}: {cause} cannot be cut into blocks")


# The shortcut for small reads


class _SmallReads:
    """What a small read must know about a dataset. Asking h5py costs microseconds each time."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        storage = Storage(dataset.id)
        slab = Hyperslab(dataset, storage)
        if slab.dtype.hasobject:
            check_type(storage.type)
        # HDF5 does not notice a chunk that decodes to the wrong size, so we decode each once.
        self.checks_chunks = bool(storage.filters) and choose_route(slab)[0] == "chunks"
        self.chunk_shape = storage.chunk_shape
        self.checked: set[tuple[int, ...]] = set()
        # Other files must be looked for each time, and we decode a large chunk in less memory.
        has_large_chunks = self.checks_chunks and slab.chunk_bytes > DECODED_AT_ONCE
        needs_plan = storage.is_in_other_files or has_large_chunks
        self.max_items = 0 if needs_plan else SMALL_READ_BYTES // slab.dtype.itemsize
        # In a file that is open for writing, the shape may change and must be asked for each time.
        is_read_only = h5py.h5i.get_file_id(dataset.id).get_intent() == h5py.h5f.ACC_RDONLY
        self.axes = list(map(range, slab.shape)) if is_read_only else []
        self.descriptor, self.file_size = check_length(dataset)

    def check_chunks(self, dataset: h5py.Dataset, axes: list[range]) -> None:
        """Decode each chunk that these indices touch, unless that was done before."""
        pairs = zip(axes, self.chunk_shape)  # noqa: B905 (`strict` would take longer than the rest)
        starts = [range(each.start - each.start % side, each.stop, side) for each, side in pairs]
        if self.checked.issuperset(itertools.product(*starts)):
            return
        corners = set(itertools.product(*starts))
        decoder = ChunkDecoder(Hyperslab(dataset, Storage(dataset.id)))
        for corner in corners - self.checked:
            decoder.decode(corner)
        if len(self.checked) > _CHUNKS_REMEMBERED:
            self.checked.clear()
        self.checked |= corners


_small_reads: dict[int, _SmallReads] = {}  # by `id`, because h5py's objects are slow to compare


def _read_small(dataset: h5py.Dataset, selection: object) -> Any:
    """Return `dataset[selection]` if that is a small block and all goes well, and else None.

    A plan would take longer than the read, and h5py's chunk cache serves a loop of such reads.
    """
    entries = selection if type(selection) is tuple else (selection,)
    try:
        facts = _small_reads.get(id(dataset))
        if not facts:
            facts = _small_reads[id(dataset)] = _SmallReads(dataset)
            weakref.finalize(dataset, _small_reads.pop, id(dataset), None)
        axes = facts.axes.copy() or list(map(range, dataset.shape))
        for axis, entry in enumerate(entries):
            if type(entry) is slice:
                axes[axis] = axes[axis][entry]
            elif type(entry) is int:
                axes[axis] = axes[axis][entry:][:1]
            elif entry is not Ellipsis or axis != len(entries) - 1:
                return None
        items_spanned = 1
        for indices in axes:
            items_spanned *= indices.stop - indices.start
        if not 0 < items_spanned <= facts.max_items:
            return None
        if facts.checks_chunks:
            facts.check_chunks(dataset, axes)
        values = dataset[selection]
        if facts.descriptor is not None and file_size(facts.descriptor) != facts.file_size:
            facts.descriptor, facts.file_size = check_length(dataset)
    except (*H5PY_ERRORS, IndexError, AttributeError):
        return None  # the planned read will say what is wrong, or do what h5py cannot
    return values
