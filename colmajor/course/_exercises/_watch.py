"""Watch a running answer: its reads of a file or a dataset, its commits, its path in memory."""

import ctypes
import io
import math
import mmap
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

from colmajor.course._checker import limits
from colmajor.course._checker.trial import Trial
from colmajor.course._checker.values import Array

_COLUMNS = 3  # of the matrix whose reading is followed
_PAGES = 4  # of memory, in each column
_WENT_BACK = 3  # an exit code
# Phrases in the errors of `_refuse_a_crash`, by which a check recognises them.
OVERRUN = "HDF5 could write past the array's end"
FOREIGN_SPACE = "the file space must have the dataset's shape"


@contextmanager
def _at_each_call(on_event: Callable[[FrameType, str, Any], None]) -> Iterator[None]:
    """Call `on_event` at every call and return inside the block.

    This uses Python's hook for profilers, so the answer can be given real objects and not wrappers.
    """
    profiler = sys.getprofile()
    sys.setprofile(on_event)
    try:
        yield
    finally:
        sys.setprofile(profiler if callable(profiler) else None)


@contextmanager
def reads_of(path: Path) -> Iterator[list[int]]:
    """Yield a list that gains the length of each `read` of this file, and each `np.fromfile`."""
    lengths: list[int] = []
    identity, fromfile = path.stat(), np.fromfile

    def counted(*arguments: Any, **keywords: Any) -> Array:
        """Stand in for `np.fromfile`, which reads in C, where a profiler sees nothing."""
        values: Array = fromfile(*arguments, **keywords)
        lengths.append(values.nbytes)
        return values

    def on_event(frame: FrameType, event: str, method: Any) -> None:
        file = getattr(method, "__self__", None) if event in ("c_call", "c_return") else None
        if not isinstance(file, io.IOBase) or not method.__name__.startswith("read"):
            return
        with suppress(OSError, ValueError):  # not a file on disk, or closed
            is_watched = os.path.samestat(os.fstat(file.fileno()), identity)
            if is_watched and not _is_called_by_colmajor(frame):
                # Note the position at the call, and replace it by the distance at the return.
                position = file.tell()
                lengths.append(position - lengths.pop() if event == "c_return" else position)

    with patch.object(np, "fromfile", counted), _at_each_call(on_event):
        yield lengths


def _is_called_by_colmajor(frame: FrameType | None) -> bool:
    """Tell whether a call is this package's doing, as reading a header is, or the answer's."""
    while frame and frame.f_globals.get("__name__", "").split(".")[0] in sys.stdlib_module_names:
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__", "").startswith("colmajor.")


@contextmanager
def totals_of(env: Any) -> Iterator[set[int]]:
    """Yield a set that gains the number of records in an LMDB environment after each commit."""
    import lmdb

    totals = {0}

    def on_event(frame: FrameType, event: str, method: Any) -> None:
        if event == "c_call":  # there is one between any two commits, and one after the last
            with suppress(lmdb.Error):  # the answer has closed it
                totals.add(env.stat()["entries"])

    with _at_each_call(on_event):
        yield totals


def reads_out_of_order(t: Trial, read: Callable[[Array], object]) -> bool:
    """Tell whether `read`, given a matrix in F order, strays from the order of its memory.

    In a copy of this process, only two pages of the matrix are readable at a time. To touch any
    other moves that window one page on. A reader that goes back drives the window off the end.
    """
    if not limits.CAN_FORK:
        return False
    count, size = _PAGES * _COLUMNS, mmap.PAGESIZE
    matrix = np.frombuffer(mmap.mmap(-1, count * size)).reshape((-1, _COLUMNS), order="F")
    libc, pages = ctypes.CDLL(None), iter(range(count))

    def protect(first: int, number: int, access: int) -> None:
        """Set the access to some pages of the matrix. An access of 0 forbids all."""
        start = ctypes.c_void_p(matrix.ctypes.data + first * size)
        libc.mprotect(start, ctypes.c_size_t(number * size), access)

    def on_fault(_: int) -> None:
        """Move the window one page on."""
        if (page := next(pages, None)) is None:
            os._exit(_WENT_BACK)
        protect(0, max(page - 1, 0), 0)
        protect(page, 1, mmap.PROT_READ | mmap.PROT_WRITE)

    def read_with_window() -> None:
        handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(on_fault)
        for fault in (signal.SIGSEGV, signal.SIGBUS):
            libc.signal(int(fault), handler)
        protect(0, count, 0)
        read(matrix)

    return limits.in_a_fork(read_with_window, t.seconds) == _WENT_BACK


# An HDF5 dataset that records how it is read


class Transfer(NamedTuple):
    """One `H5Dread` that an answer made itself, with `id.read` or `read_direct`."""

    elements: int  # selected in the file
    extent: tuple[int, ...]  # the shape of their bounding box
    target: Array


@dataclass
class Reads:
    """All that was read from a dataset."""

    indexed: list[Any] = field(default_factory=list)  # what indexing it, or converting it, gave
    transfers: list[Transfer] = field(default_factory=list)
    chunks: set[tuple[int, ...]] = field(default_factory=set)  # given to `read_direct_chunk`

    @property
    def elements(self) -> int:
        return sum(a.size for a in self.indexed) + sum(read.elements for read in self.transfers)


@contextmanager
def watched(t: Trial, values: Array, **options: Any) -> Iterator[tuple[Any, Reads]]:
    """Yield an open dataset of these values, and the record of its reads."""
    import h5py

    reads = Reads()

    # It keeps h5py's name, which a student sees in error messages.
    class Dataset(h5py.Dataset):  # type: ignore[misc]
        @property
        def id(self) -> Any:
            # Libraries pass the identifier on to compiled code, which needs the real one.
            caller = sys._getframe(1)
            is_library = caller.f_globals.get("__name__", "").startswith(("h5py.", "colmajor."))
            if is_library and caller.f_code.co_name != "read_direct":
                return real.id
            return _WatchedId(real.id, reads)

        def __getitem__(self, *arguments: Any, **keywords: Any) -> Any:
            reads.indexed.append(real.__getitem__(*arguments, **keywords))
            return reads.indexed[-1]

        def __array__(self, *arguments: Any, **keywords: Any) -> Any:
            reads.indexed.append(real.__array__(*arguments, **keywords))
            return reads.indexed[-1]

    path = t.folder / "watched.h5"
    with h5py.File(path, "w") as file:
        file.create_dataset("values", data=values, **options)
    with h5py.File(path, "r") as file:
        real = file["values"]
        yield Dataset(real.id, readonly=True), reads


class _WatchedId:
    """A `DatasetID` that records its reads.

    It is a wrapper, because a subclass of h5py's compiled class can crash `File.close`.
    """

    def __init__(self, real: Any, reads: Reads) -> None:
        self._real, self._reads = real, reads

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def read_direct_chunk(self, offsets: Any, *more: Any, **keywords: Any) -> Any:
        """Read a raw chunk, and record which."""
        chunk = self._real.read_direct_chunk(offsets, *more, **keywords)
        self._reads.chunks.add(tuple(offsets))
        return chunk

    def read(self, mspace: Any, fspace: Any, arr_obj: Any, *more: Any, **keywords: Any) -> None:
        """Read a selection unless that could crash, and record the transfer."""
        from h5py import h5s

        _refuse_a_crash(self._real.shape, mspace, fspace, arr_obj)
        self._real.read(mspace, fspace, arr_obj, *more, **keywords)
        selected = self._real.get_space() if fspace.id == h5s.ALL.id else fspace
        if count := selected.get_select_npoints():
            first, last = selected.get_select_bounds()
            extent = tuple(b - a + 1 for a, b in zip(first, last, strict=True))
            self._reads.transfers.append(Transfer(count, extent, arr_obj))


def _refuse_a_crash(shape: tuple[int, ...], memory_space: Any, file_space: Any, array: Any) -> None:
    """Raise ValueError for dataspaces with which HDF5 could write outside the array."""
    from h5py import h5s

    if not all(isinstance(space, h5s.SpaceID) for space in (memory_space, file_space)):
        return  # h5py refuses these itself
    in_memory, in_file = (
        shape if space.id == h5s.ALL.id else space.shape for space in (memory_space, file_space)
    )
    if in_file != shape:
        raise ValueError(f"{FOREIGN_SPACE}, {shape}, but has {in_file}")
    slots = math.prod(in_memory or ())
    if isinstance(array, np.ndarray) and slots > array.size:
        raise ValueError(
            f"the memory space has {slots} elements and the array {array.size}, so {OVERRUN}"
        )


def expect_only(t: Trial, reads: Reads, wanted: int, instead: str) -> None:
    """Require that exactly `wanted` elements were read. `instead` is the advice if not.

    Too few is a mistake too: by chance, `np.empty` can hold the right values already.
    """
    if reads.elements and reads.elements != wanted:
        t.fail(
            f"{'more' if reads.elements > wanted else 'less'} is read than was asked for",
            f"It read {reads.elements:,} elements for {wanted:,}. {instead}",
        )
