"""Read any selection of any dataset into the layout that is asked for."""

from typing import Any, Literal

import h5py
import numpy as np
from numpy.typing import DTypeLike

from colmajor.hdf5._engine import fill, prepare
from colmajor.hdf5._failures import closing_noticed, label, missing_filter, unreadable
from colmajor.hdf5._plan import DEFAULT_MEMORY
from colmajor.hdf5._request import (
    Request,
    by_name,
    check_dataset,
    only_h5py_understands,
    result_dtype,
    understand,
)
from colmajor.hdf5._small import read_small
from colmajor.memory import (
    Array,
    blocks,
    budget,
    check_order,
    check_out,
    copy_into,
    fit_block,
    thread_count,
    unmask,
)


def read(
    dataset: h5py.Dataset,
    selection: object = ...,
    *,
    order: Literal["C", "F"] = "F",
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    memory: int | None = None,
    threads: int | None = None,
) -> Any:
    """Return `dataset[selection]` in column-major memory, without a second copy.

    Parameters
    ----------
    dataset : h5py.Dataset
    selection : index, optional
        NumPy's basic indexing (write it with `np.s_`), negative steps included, or whatever
        else h5py takes: an ascending list or a mask on one axis, a mask of the whole dataset,
        names of fields.
    order : {"F", "C"}
        The layout of the result. The shape and the values are the same for both.
    dtype : dtype, optional
        Convert block by block, as NumPy's `astype` does: integers wrap where HDF5 would clip.
        Fields are paired by name, if both have the same names.
    out : ndarray, optional
        A writable array of the result's shape to fill, in whatever layout and dtype it has:
        a slice of a larger array, say, or an `np.memmap`.
    memory : int, optional
        The scratch budget in bytes, 20 MiB by default. One decoded chunk is the floor.
    threads : int, optional
        The most threads to use. The default is one a core, up to eight. In a loop over
        `group.items()` or `.values()` h5py holds its lock, which allows one: loop over the names.

    Returns
    -------
    ndarray
        Or, as in h5py, a scalar for one element and `h5py.Empty` for a null dataspace.

    Raises
    ------
    FormatError
        If a chunk is corrupt or the file is cut off. `out` may then be partly filled.
    OSError
        If a filter plugin or an external file is missing.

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
    if out is None and memory is None and threads is None and isinstance(dataset, h5py.Dataset):
        small = read_small(dataset, selection)
        # One item of variable length can pass for an array, so those are converted below.
        if small is not None and (dtype is None or not dataset.dtype.hasobject):
            return _arranged(small, order, dtype)

    check_dataset(dataset)
    memory, threads = budget(memory, DEFAULT_MEMORY), thread_count(threads)
    if isinstance(out, np.ndarray) and dtype is not None and np.dtype(dtype) != out.dtype:
        raise TypeError(f"dtype is {np.dtype(dtype)}, but out holds {out.dtype}")
    with closing_noticed(dataset):
        if only_h5py_understands(dataset, selection):
            prepare(dataset)
            return _read_whole(dataset, selection, order, dtype, out)

        request = understand(dataset, selection, getattr(out, "dtype", dtype))
        if out is not None:
            check_out(out, request.shape)
        prepare(dataset, request.selection.axes)
        result = np.empty(request.shape, request.dtype, order) if out is None else out
        target = by_name(np.asarray(result), request.stored)
        if request.mask is not None:
            _fill_masked(dataset, request, request.mask, target, memory, threads)
        else:
            target = target[request.selection.view]
            fill(dataset, request.selection.axes, request.fields, target, memory, threads)
    unmask(result)
    return result[()] if out is None and not result.ndim else result


def _arranged(value: Any, order: Literal["C", "F"], dtype: DTypeLike | None) -> Any:
    is_array = isinstance(value, np.ndarray)
    if dtype is None:
        return np.asarray(value, order=order) if is_array else value
    source = np.asarray(value)
    result = np.empty(source.shape, result_dtype(source.dtype, dtype), order)
    copy_into(by_name(result, source.dtype), source)
    return result if is_array else result[()]


def _read_whole(
    dataset: h5py.Dataset,
    selection: object,
    order: Literal["C", "F"],
    dtype: DTypeLike | None,
    out: Array | None,
) -> Any:
    try:
        value = dataset[selection]
    except OSError as error:
        raise missing_filter(dataset) or unreadable(dataset, error) from error
    if isinstance(value, h5py.Empty):
        if out is not None:
            raise ValueError(f"{label(dataset)} has a null dataspace: there is nothing to read")
        return h5py.Empty(result_dtype(value.dtype, dtype))
    if out is None:
        return _arranged(value, order, dtype)
    check_out(out, np.shape(value))
    out[...] = _arranged(value, order, out.dtype) if out.dtype.names else value
    return out


def _fill_masked(
    dataset: h5py.Dataset, request: Request, mask: Array, result: Array, memory: int, threads: int
) -> None:
    """A mask picks in row-major order, so go through the dataset in that order, band by band."""
    item_shape = result.shape[1:]
    item_bytes = max(result[:1].nbytes, dataset.dtype.itemsize)
    most = max(memory // 4 // item_bytes, 1)
    band_shape = fit_block(mask.shape, most, (reversed(range(mask.ndim)), most))
    filled = 0
    for band in blocks(mask.shape, band_shape):
        if count := int(np.count_nonzero(mask[band])):
            values = np.empty(mask[band].shape + item_shape, request.stored)
            axes = tuple(range(part.start, part.stop) for part in band)
            fill(dataset, axes, request.fields, values, -(-memory // 2), threads)
            copy_into(result[filled : filled + count], values[mask[band]])
            filled += count
