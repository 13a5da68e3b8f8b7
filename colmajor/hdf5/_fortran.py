"""Fill a column-major matrix from a block of a dataset: in tiles, or in the classic way."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from contextlib import contextmanager

import h5py
import numpy as np
from h5py import defs, h5s, h5t
from h5py._objects import phil

from colmajor._memory.casting import cast_errors_naming
from colmajor._memory.copy import copy_into
from colmajor._memory.dtypes import Array
from colmajor._storage.selection import as_index
from colmajor._system import StrPath
from colmajor._twins import plain_twin
from colmajor.hdf5 import _rowloop
from colmajor.hdf5._dataset import check_dataset
from colmajor.hdf5._file.open import label_of, length_checked, open_file, read_error
from colmajor.hdf5._file.walk import open_dataset
from colmajor.hdf5._io.array import Hdf5Array
from colmajor.hdf5._io.read import read


def read_direct_fortran(
    file_name: StrPath, dataset_name: str, data: Array, offset_x: int = 0, offset_y: int = 0
) -> None:
    """Fill a column-major matrix from a block of a two-dimensional dataset, with no second copy.

    Parameters
    ----------
    file_name : path
    dataset_name : str
    data : ndarray
        A writable, F-contiguous matrix. Its shape is the block's, and the values are converted
        to its dtype.
    offset_x, offset_y : int
        The row and the column at which the block starts.

    Raises
    ------
    ValueError, KeyError
        For a wrong order or a block out of range, and for a missing dataset. `data` is untouched.

    See Also
    --------
    read : The same for any selection, rank and layout.
    read_row_by_row : The same result by the classic, slow method.

    Examples
    --------
    >>> import h5py
    >>> import numpy as np
    >>> import colmajor as cm
    >>> with h5py.File("grid.h5", "w") as file:
    ...     file["grid"] = np.arange(12).reshape(3, 4)
    >>> data = np.empty((2, 2), order="F")
    >>> cm.hdf5.read_direct_fortran("grid.h5", "grid", data, 1, 2)
    >>> data.tolist()
    [[6.0, 7.0], [10.0, 11.0]]
    """
    with _checked_block(file_name, dataset_name, data, offset_x, offset_y) as block:
        dataset, rows, columns = block
        if data.size:
            read(dataset, (as_index(rows), as_index(columns)), out=data)


def read_row_by_row(
    file_name: StrPath, dataset_name: str, data: Array, offset_x: int = 0, offset_y: int = 0
) -> None:
    """Do what `read_direct_fortran` does, by the classic and much slower method.

    A compiled loop selects one row of the file and every `num_rows`-th slot of memory, and calls
    `H5Dread`, once for each row. It is here to be studied and timed. It reads numbers only. If
    `data` has another dtype than the dataset, they pass through a second matrix.

    Parameters
    ----------
    file_name, dataset_name, data, offset_x, offset_y
        As for `read_direct_fortran`.

    See Also
    --------
    read_direct_fortran : The same result, much faster.

    Examples
    --------
    >>> import h5py
    >>> import numpy as np
    >>> import colmajor as cm
    >>> with h5py.File("grid.h5", "w") as file:
    ...     file["grid"] = np.arange(12).reshape(3, 4)
    >>> data = np.empty((2, 2), order="F")
    >>> cm.hdf5.read_row_by_row("grid.h5", "grid", data, 1, 2)
    >>> data.ravel(order="K").tolist()
    [6.0, 10.0, 7.0, 11.0]
    """
    with _checked_block(file_name, dataset_name, data, offset_x, offset_y) as block:
        dataset, rows, columns = block
        if data.dtype.kind not in "biufc" or dataset.dtype.kind not in "biufc":
            raise TypeError(f"{label_of(dataset)}: the row loop reads numbers into numbers only")
        if not data.size:
            return
        array = Hdf5Array(dataset)
        array.prepare((rows, columns))
        # HDF5 would clip a value that does not fit, so it is not left to convert them.
        needs_cast = not np.can_cast(dataset.dtype, data.dtype, "equiv")
        matrix = np.empty(data.shape, dataset.dtype, "F") if needs_cast else np.asarray(data)
        slots = matrix.reshape(-1, order="F")
        if dataset.id.get_create_plist().get_fill_time() == h5py.h5d.FILL_TIME_NEVER:
            slots[:] = 0  # HDF5 would leave the places of unwritten data as they are
        with length_checked(dataset):
            try:
                _read_rows(dataset, slots, rows, columns)
            except OSError as error:
                raise read_error(dataset, (rows, columns), error) from error
        array.check_unchanged()
        if needs_cast:
            with cast_errors_naming(array.label):
                copy_into(np.asarray(data), matrix)


def _read_rows(dataset: h5py.Dataset, slots: Array, rows: range, columns: range) -> None:
    """Run the row loop. `slots` is the matrix's memory, as one long line."""
    item_type = h5t.py_create(slots.dtype)
    file_space, memory_space = dataset.id.get_space(), h5s.create_simple(slots.shape)
    handles = dataset.id.id, item_type.id, file_space.id, memory_space.id
    block = len(rows), len(columns), rows.start, columns.start
    with phil:
        bound = _rowloop.bind(getattr(defs, "__pyx_capi__", {}))
        loop = _rowloop if bound else plain_twin(_rowloop)
        loop.read_rows(*handles, slots.view(np.uint8), *block)


@contextmanager
def _checked_block(
    file_name: StrPath, dataset_name: str, data: Array, offset_x: int, offset_y: int
) -> Iterator[tuple[h5py.Dataset, range, range]]:
    """Check the arguments, and yield the open dataset with the block's rows and columns.

    A low-level read would not check the buffer's size.
    """
    if not isinstance(data, np.ndarray):
        raise TypeError(f"data must be a NumPy array, not {type(data).__name__}")
    if data.ndim != 2:
        raise ValueError(f"data must be a matrix, but has shape {data.shape}")
    if not data.flags.f_contiguous:
        raise ValueError('data must be in Fortran order: make it with np.empty(shape, order="F")')
    if not data.flags.writeable:
        raise ValueError("data is read-only")
    top, left = operator.index(offset_x), operator.index(offset_y)
    with open_file(file_name) as file:
        dataset = open_dataset(file, dataset_name)
        check_dataset(dataset)
        if dataset.ndim != 2:
            raise ValueError(f"{label_of(dataset)} is not a matrix: its shape is {dataset.shape}")
        rows, columns = range(top, top + data.shape[0]), range(left, left + data.shape[1])
        if min(top, left) < 0 or rows.stop > dataset.shape[0] or columns.stop > dataset.shape[1]:
            raise ValueError(
                f"{label_of(dataset)} has shape {dataset.shape}: a block of shape {data.shape} "
                f"at row {top}, column {left} is out of range"
            )
        yield dataset, rows, columns
