"""Say how a read would go, without reading."""

import math
from dataclasses import dataclass
from typing import Literal

import h5py
import numpy as np
from numpy.typing import DTypeLike

from colmajor._text import byte_size, counted
from colmajor.hdf5._engine import plan_read
from colmajor.hdf5._plan import Plan, run_bytes
from colmajor.hdf5._request import check_dataset, only_h5py_understands, understand
from colmajor.hdf5._routes import Route, filter_codes
from colmajor.hdf5._selection import chunks_touched
from colmajor.memory import check_order

_ROUTES = {
    "contiguous": "read at file offsets, then transposed in tiles",
    "chunks": "decoded outside HDF5's lock, then transposed in tiles",
    "library": "read by HDF5 in blocks, then transposed in tiles",
}


@dataclass(frozen=True, repr=False)
class Explanation:
    """The answer of `cm.hdf5.explain`.

    Attributes
    ----------
    route : {"contiguous", "chunks", "library"}
    why : str
    chunks : int
        How many the selection touches; 0 if the dataset has none.
    bytes_read : int
        From the file. For some of a dataset's compressed chunks, going by their mean size.
    result_bytes, scratch : int
        The memory that the result takes, and the memory needed beside it.
    threads : int
    """

    route: Route
    why: str
    chunks: int
    bytes_read: int
    result_bytes: int
    scratch: int
    threads: int

    def __repr__(self) -> str:
        source = f" in {counted(self.chunks, 'chunk')}" if self.chunks else ""
        return (
            f"route    {self.route}: {_ROUTES[self.route]}\n"
            f"why      {self.why}\n"
            f"reads    {byte_size(self.bytes_read)}{source}\n"
            f"result   {byte_size(self.result_bytes)}\n"
            f"scratch  {byte_size(self.scratch)} on {counted(self.threads, 'thread')}"
        )


def explain(
    dataset: h5py.Dataset,
    selection: object = ...,
    *,
    order: Literal["C", "F"] = "F",
    dtype: DTypeLike | None = None,
    memory: int | None = None,
    threads: int | None = None,
) -> Explanation:
    """Say which route `read` takes with these arguments, why, and what it will cost.

    With the default `memory` and `threads`, `read` hands a box of under 64 KiB straight to h5py,
    which touches the same chunks.

    Examples
    --------
    >>> import h5py
    >>> import numpy as np
    >>> import colmajor as cm
    >>> with h5py.File("grid.h5", "w") as file:
    ...     grid = file.create_dataset("grid", data=np.eye(400), chunks=(100, 100), shuffle=True)
    ...     column = cm.hdf5.explain(grid, np.s_[:, 7])
    >>> column.route, column.chunks, column.bytes_read, column.result_bytes
    ('chunks', 4, 320000, 3200)
    """
    check_dataset(dataset)
    check_order(order)
    if only_h5py_understands(dataset, selection):
        size = dataset.nbytes if dataset.shape is not None else 0
        why = "the selection is no box, so h5py reads it whole; these figures are upper bounds"
        return Explanation("library", why, 0, size, size, size, 1)

    request = understand(dataset, selection, dtype)
    axes, counts = request.selection.axes, request.selection.counts
    result_bytes = math.prod(request.shape) * request.dtype.itemsize
    if not result_bytes:
        return Explanation("library", "the selection is empty", 0, 0, 0, 0, 1)
    # Only the order of the target's axes matters to the plan, so a tiny one stands in for it.
    stand_in = np.empty([min(count, 2) for count in counts], request.dtype, order)
    plan = plan_read(dataset, axes, request.fields, stand_in, memory, threads)
    chunks = math.prod(map(chunks_touched, axes, dataset.chunks)) if dataset.chunks else 0
    why = plan.why + ("" if request.mask is None else "; a mask may need all of it")
    bytes_read = _bytes_read(dataset, plan, chunks)
    return Explanation(
        plan.route, why, chunks, bytes_read, result_bytes, plan.scratch, plan.threads
    )


def _bytes_read(dataset: h5py.Dataset, plan: Plan, chunks: int) -> int:
    itemsize: int = dataset.dtype.itemsize
    if plan.route == "contiguous":
        runs = math.prod(map(len, plan.axes[: plan.run_axis]))
        return runs * run_bytes(plan.axes, dataset.shape, itemsize, plan.run_axis)
    if dataset.chunks and (filter_codes(dataset) or plan.grid == dataset.chunks):
        everything = math.prod(map(chunks_touched, map(range, dataset.shape), dataset.chunks))
        return int(dataset.id.get_storage_size() * chunks // everything)
    if not (dataset.is_virtual or dataset.id.get_storage_size()):
        return 0
    return math.prod(map(len, plan.axes)) * itemsize
