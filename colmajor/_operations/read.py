"""Read an array of any format into either order: at once, or in blocks for Dask."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import DTypeLike

from colmajor._memory.blocks import memory_budget
from colmajor._memory.casting import cast_errors_naming
from colmajor._memory.strides import check_order
from colmajor._memory.threads import thread_count
from colmajor._storage.dask import to_dask
from colmajor._storage.derived import open_as_meant
from colmajor._storage.model import StoredArray
from colmajor._storage.read import READ_MEMORY, as_result, read_request
from colmajor._storage.selection import asked_dtype, make_request
from colmajor.formats._registry import document_of, for_any_process

if TYPE_CHECKING:
    import dask.array


def read(
    source: Any,
    selection: object = ...,
    *,
    dataset: str | None = None,
    order: Literal["C", "F"] = "F",
    dtype: DTypeLike | None = None,
    out: Any = None,
    stored: bool = False,
    memory: int | None = None,
    threads: int | None = None,
) -> Any:
    """Return `array[selection]` from a file of any format, column-major, without a second copy.

    The values are those that the file's own library gives: packed numbers are scaled, missing ones
    are NaN, and a MATLAB variable has MATLAB's shape.

    Chunks that the selection does not touch are not read. A file that is compressed as one stream
    is unpacked from its start, on one thread; a read of the whole array verifies its checksum.

    Of HDF5, unlike in `hdf5.read`, the axes of an array dtype are ordinary axes, and a null
    dataspace has the shape (0,).

    Parameters
    ----------
    source : str, os.PathLike, Raw, or an open h5py file, group or dataset
    selection : index, optional
        NumPy's basic indexing (write it with `np.s_`), negative steps included; an ascending
        list or a mask on one axis; a mask of the whole array; names of fields. For HDF5, also a
        `MultiBlockSlice` or a region reference.
    dataset : str, optional
        The array's name, in a file that holds several.
    order : {"F", "C"}
        The layout of the result. The shape and the values are the same for both.
    dtype : dtype, optional
        Convert block by block; "bfloat16" is known too. Floats may round, and fields pair by name.
        Without it the result has the array's own dtype, byte order included.
    out : ndarray or tensor, optional
        A writable array of the result's shape to fill, in whatever layout and dtype it has.
    stored : bool
        Give the values and the shape that lie in the file, whatever they stand for.
    memory : int, optional
        The scratch budget in bytes, 20 MiB by default. One decoded chunk is the floor.
    threads : int, optional
        The most threads to use. The default is one a core, up to eight.

    Returns
    -------
    ndarray
        Or `out`, or a scalar for one element.

    Raises
    ------
    FormatError
        If the file is damaged, of no known format or changed during the read, if data is missing,
        or if the array is a pickle. `out` may then be partly filled.
    ValueError
        If `dtype` would change a value, other than by rounding a float.

    See Also
    --------
    colmajor.hdf5.read : The same for an h5py dataset, with h5py's view of its odd cases.
    dask_array : Read an array that does not fit in memory.

    Examples
    --------
    >>> import numpy as np
    >>> import colmajor as cm
    >>> np.savez("run.npz", grid=np.arange(12).reshape(3, 4), steps=[1, 2])
    >>> block = cm.read("run.npz", np.s_[1:, ::-2], dataset="grid")
    >>> block.tolist(), block.flags.f_contiguous
    ([[7, 5], [11, 9]], True)
    >>> np.arange(6, dtype=">f4").tofile("dump")
    >>> cm.read(cm.Raw("dump", ">f4", (2, -1), order="F"), 0, dtype="i2").tolist()
    [0, 2, 4]
    """
    check_order(order)
    memory, threads = memory_budget(memory, READ_MEMORY), thread_count(threads)
    dtype = asked_dtype(dtype, out)
    with _opened(source, dataset, stored) as array:
        irregular = array.read_irregular(selection)
        if irregular is not None:
            with cast_errors_naming(array.label):
                return as_result(irregular, order, dtype, out)
        request = make_request(array.label, array.shape, array.dtype, selection, dtype)
        return read_request(array, request, order, out, memory, threads)


def dask_array(
    source: Any,
    *,
    dataset: str | None = None,
    order: Literal["C", "F"] = "F",
    dtype: DTypeLike | None = None,
    stored: bool = False,
    axis: int | None = None,
    memory: int | None = None,
) -> dask.array.Array:
    """Return an array of any format as a Dask array, in column-major blocks that split no chunk.

    Each task opens the file by its absolute path, so every worker must see it there. It needs the
    extra `dask`. Of a file that is compressed as one stream, such as a .gz, each task unpacks all
    that comes before its block: `convert` a large one first. The last block tests a checksum of
    the whole array, if there is one.

    Parameters
    ----------
    source, dataset, order, dtype, stored
        As for `read`.
    axis : int, optional
        Cut along this axis only: 1 gives whole columns of a matrix.
    memory : int, optional
        The most bytes in a block, 64 MiB by default. The floor is one chunk, or with `axis`
        one layer of chunks.

    Returns
    -------
    dask.array.Array

    See Also
    --------
    colmajor.hdf5.dask_array : The same for an open h5py dataset.
    read : Read into memory at once.

    Examples
    --------
    >>> import numpy as np
    >>> import colmajor as cm
    >>> np.save("grid.npy", np.ones((4, 6)))
    >>> lazy = cm.dask_array("grid.npy", axis=1, memory=100)
    >>> lazy.chunks, float(lazy.sum().compute())
    (((4,), (3, 3)), 24.0)
    """
    source = for_any_process(source)
    with document_of(source, dataset) as document:
        files = [document.path, *document.files()]  # such as those of a database
    return to_dask(partial(_opened, source, dataset, stored), files, order, dtype, axis, memory)


@contextmanager
def _opened(source: Any, dataset: str | None, stored: bool) -> Iterator[StoredArray]:
    """Open one array of a source, as it is stored or as it is meant."""
    with document_of(source, dataset) as document:
        document.check()
        yield open_as_meant(document, dataset, stored=stored)
