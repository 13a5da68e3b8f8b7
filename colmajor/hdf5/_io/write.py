"""`cm.hdf5.write`: store an array of any layout as a new dataset, a block at a time.

It is a read backwards: each block is copied into row-major order, and then written. HDF5 does the
writing (`_LibraryWriter`), unless we can compress the chunks on threads first (`_ChunkWriter`).
"""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import h5py
import numpy as np
from h5py import h5s
from h5py._hl.base import array_for_new_object, guess_dtype
from h5py._objects import phil
from numpy.typing import ArrayLike

from colmajor._memory.blocks import Block, axis_order, blocks, fit_block, memory_budget, shape_of
from colmajor._memory.casting import cast, cast_errors_naming, check_unmasked
from colmajor._memory.copy import CORE_CACHE_BYTES, copy_into, view_of
from colmajor._memory.dtypes import Array, DType, widen_ml_dtype
from colmajor._memory.scratch import Scratch
from colmajor._memory.tensors import from_tensor
from colmajor._memory.threads import thread_count
from colmajor._storage._runs import reserve
from colmajor._storage.chunked import MIN_THREADED_CHUNK_BYTES, ChunkEncoder
from colmajor._storage.codecs import ENCODED_AT_ONCE
from colmajor._storage.copying import copy_array
from colmajor._storage.read import READ_MEMORY
from colmajor._storage.selection import (
    chunks_touched,
    fields_by_name,
    indices_in_block,
    result_dtype,
)
from colmajor._storage.transfer import InMemory, Readable, plan_copy, transfer
from colmajor._storage.zarr_chunks import check_chunk_files
from colmajor._text import printable
from colmajor.hdf5._bit_fields import has_bit_fields, memory_type
from colmajor.hdf5._dataset import Hyperslab, Storage
from colmajor.hdf5._file.open import H5PY_ERRORS, descriptor_of
from colmajor.hdf5._io.array import Hdf5Array
from colmajor.hdf5._io.plan import (
    BLOCK_BYTES,
    CHUNKS_PER_BLOCK,
    blocks_for,
    choose_blocks,
    choose_route,
    smallest_read,
)
from colmajor.hdf5._io.routes import small_index_cache

# Upper bounds on what HDF5 adds to the file beside the values.
_HEADER_BYTES = 64 << 10
_INDEX_BYTES = 32  # for each chunk of the dataset: some kinds of index are made whole at once
_ENTRY_BYTES = 64  # for an item of variable length, and for each axis of a chunk


def write(
    group: h5py.Group,
    name: str,
    array: ArrayLike,
    *,
    memory: int | None = None,
    threads: int | None = None,
    **create_dataset_options: Any,
) -> h5py.Dataset:
    """Do what `group.create_dataset(name, data=array)` does, without its row-major copy.

    The dataset gets its name only once it is complete, so a failed write leaves none behind,
    and the rest of the file as it was.

    With HDF5's default driver, disk space is claimed ahead of each block, so a limit on file size
    or (on Linux) a full disk raises OSError. gzip comes from libdeflate: most data comes out a few
    percent smaller than h5py's, and about a third of real arrays up to 5% larger; a regular pattern
    may lose more. The file is the same for any number of threads.

    Parameters
    ----------
    group : h5py.Group or h5py.File
    name : str
        It must not exist yet. Missing groups on the way are made.
    array : array_like
        In any layout: column-major, strided, or an `np.memmap`. A lazy array (h5py, Zarr, Dask,
        xarray) is asked for a block at a time. HDF5 has no bfloat16, so that becomes float32.
        Where its chunks cut across the dataset's, the data passes through a temporary file. For a
        `vlen_dtype`, each item must be one row.
    memory : int, optional
        The scratch budget in bytes, 20 MiB by default. One chunk of either side is the floor.
    threads : int, optional
        How many compress gzip or zstd chunks. The default is one a core, up to eight.
    **create_dataset_options
        For `create_dataset`: `chunks`, `compression`, `dtype` and so on. With `dtype`, floats may
        round, and fields pair by name.

    Returns
    -------
    h5py.Dataset

    Raises
    ------
    ValueError
        If `dtype` would change a value other than by rounding a float, or a mask would be lost.

    See Also
    --------
    colmajor.convert : Write the arrays of a file as a new HDF5 file.

    Examples
    --------
    >>> import h5py
    >>> import numpy as np
    >>> import colmajor as cm
    >>> with h5py.File("grid.h5", "w") as file:
    ...     grid = cm.hdf5.write(file, "grid", np.eye(2, 3, order="F"), compression="gzip")
    ...     grid[...].tolist()
    [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]
    """
    if not isinstance(group, h5py.Group):
        raise TypeError(f"group must be an h5py.Group or h5py.File, not {type(group).__name__}")
    if not group.id.valid:
        raise ValueError("the group's file is closed")
    memory, threads = memory_budget(memory, READ_MEMORY), thread_count(threads)
    where = printable(f"{group.file.filename}: {name!r}")
    if group.file.mode == "r":
        raise ValueError(f"{where} cannot be written: the file is open for reading only")
    if name in group:
        raise ValueError(f"{where} already exists, and is not overwritten")
    options = dict(create_dataset_options)
    if isinstance(array, h5py.Empty):
        return group.create_dataset(name, data=array, **options)
    with cast_errors_naming(f"{where}: the array"):
        source, sample = _as_readable(array, options.get("dtype"), memory)
    shape = options.pop("shape", None)
    if "data" in options or (shape is not None and tuple(np.atleast_1d(shape)) != source.shape):
        raise TypeError(f"{where} takes its data and its shape from the array")
    if options.get("dtype") is None:
        # h5py looks at the items of an object array to tell text from bytes.
        guessed = guess_dtype(sample) if sample.dtype == object else None
        options["dtype"] = guessed or widen_ml_dtype(sample.dtype)
    options["shape"] = source.shape
    given = widen_ml_dtype(source.dtype)
    with (
        cast_errors_naming(f"{where}: the array"),
        new_dataset(group, name, given, options, memory, threads) as target,
    ):
        _store(source, target, memory)
    return group[name]


@contextmanager
def new_dataset(
    group: h5py.Group,
    name: str,
    given: DType,
    options: dict[str, Any],
    memory: int = READ_MEMORY,
    threads: int | None = None,
) -> Iterator[_LibraryWriter]:
    """Yield a new dataset as a `Writable` for values of the `given` dtype.

    It gets its name only if the block ends well. `options` are for `create_dataset`.
    """
    # Each chunk is written once, so a cache of one is enough. After a failure,
    # `_nameless_dataset` could not empty a larger one.
    options = options | {"rdcc_nslots": 1, "rdcc_nbytes": BLOCK_BYTES}
    try:
        with DiskReservation(group) as reservation, _nameless_dataset(group, options) as draft:
            slab = Hyperslab(draft, Storage(draft.id))
            with small_index_cache(slab):
                if _can_encode(slab):
                    result_dtype(given, slab.dtype)  # raises if the fields cannot be paired
                    yield _ChunkWriter(slab, reservation, memory // 2, threads)
                else:
                    yield _LibraryWriter(slab, given, reservation)
            draft.flush()  # any trouble shows here, not when the chunk cache is emptied later
            group[name] = draft
    except OSError as error:
        if not error.errno or error.filename:  # the latter is the source's trouble
            raise
        cause = f"{os.strerror(error.errno)}, so {name!r} was not written"  # HDF5 takes many lines
        raise OSError(error.errno, cause, group.file.filename) from error


def _as_readable(array: Any, dtype: Any, memory: int) -> tuple[Readable, Array]:
    """Return any array-like as a `Readable`, and some of its values to tell the type from."""
    array = from_tensor(array)
    check_unmasked(array, "the array")
    first = _first_element(array)
    if first is not None and isinstance(array, h5py.Dataset):
        dataset = Hdf5Array(array)
        dataset.memory = _third_of(memory)
        return dataset, first
    if isinstance(viewed := getattr(array, "_dset", None), h5py.Dataset):  # by `astype`, say
        Hdf5Array(viewed).prepare(list(map(range, viewed.shape)))
        if first is None:  # in an older h5py, such a view has no shape
            array = array[...]
    if first is not None:
        return _LazyArray(array, first), first
    if isinstance(array, list | tuple | str | bytes):  # h5py's own rules, for text above all
        if dtype is not None and not isinstance(dtype, h5py.Datatype):
            _check_python_values(array, np.dtype(dtype))
        array = array_for_new_object(array, dtype)
        if array.ndim > 1 and _row_dtype(array.dtype) and not np.ndim(next(array.flat, 0)):
            # Rows of variable length that happen to be alike were taken for one more axis.
            rows = np.empty(array.shape[:-1], array.dtype)
            for index in np.ndindex(rows.shape):
                rows[index] = array[index]
            array = rows
    array = np.asarray(array)
    return InMemory(array), array


def _check_python_values(values: Any, dtype: DType) -> None:
    """Raise CastError unless nested lists fit a dtype. NumPy would wrap or cut them as it reads."""
    if dtype.names:
        as_objects = np.dtype([(name, object, dtype[name].shape) for name in dtype.names])
        records = np.array(values, as_objects)
        for name in dtype.names:
            _check_python_values(records[name].tolist(), dtype[name].base)
    elif not dtype.hasobject:
        cast(np.asarray(values), dtype.base)


def _first_element(array: Any) -> Array | None:
    """Return the first element of a lazy array: one that is sliced as NumPy's are. Else None."""
    shape = getattr(array, "shape", None)
    if (
        isinstance(array, np.ndarray)
        or not isinstance(getattr(array, "dtype", None), np.dtype)
        or not (shape and all(isinstance(side, int | np.integer) and side for side in shape))
        or hasattr(array, "iloc")  # pandas may take a slice for labels, and is in memory anyway
    ):
        return None
    with suppress(TypeError, LookupError, NotImplementedError):
        first = np.asarray(array[(slice(0, 1),) * len(shape)])
        if first.shape[: len(shape)] == (1,) * len(shape):
            return first
    return None


class _LazyArray:
    """An array that fetches or computes what it is asked for, such as Dask's, as a `Readable`."""

    order = "C"

    def __init__(self, array: Any, first: Array) -> None:
        self._array = array
        item_shape = first.shape[len(array.shape) :]  # HDF5's items may be arrays
        self.shape = (*map(int, array.shape), *item_shape)
        self.dtype = first.dtype  # a scale factor or a view may change what the array declares
        chunks = getattr(array, "chunks", None)
        encoding = getattr(array, "encoding", None)  # where xarray keeps the chunks of its file
        if not chunks and isinstance(encoding, dict):
            chunks = encoding.get("chunksizes") or encoding.get("chunks")
        self.chunks: tuple[int, ...] | None = None
        if isinstance(chunks, tuple) and len(chunks) == len(array.shape):
            # Dask lists the size of every chunk along each axis.
            self.chunks = (*(int(np.max(side)) for side in chunks), *item_shape)

    def read_into(self, out: Array, block: Block) -> None:
        rank = len(self._array.shape)
        check_chunk_files(self._array, block[:rank])
        items = self._array[block[:rank]]
        check_unmasked(items, "the array")  # netCDF4 masks its missing values
        items = np.asarray(items)
        copy_into(out, items[(slice(None),) * rank + block[rank:]])


class DiskReservation:
    """Reserves disk space before HDF5 needs it, and gives back what is left.

    HDF5 cannot take back the space that it promised to a write that failed. It would record a
    length that the file cannot reach, and then nothing in the file could be opened again.
    """

    def __init__(self, group: h5py.Group) -> None:
        self._file = h5py.h5i.get_file_id(group.id)
        self._descriptor = descriptor_of(self._file)

    def reserve(self, size: int) -> None:
        """Make sure that the file can grow by `size` bytes, or raise OSError."""
        with phil:
            if self._descriptor is not None:
                start, size = self._file.get_filesize(), size + _HEADER_BYTES
                reserve(self._descriptor, size, start)
                if os.fstat(self._descriptor).st_size < start + size:
                    # Where space cannot be reserved, this still finds a limit on a file's size.
                    os.ftruncate(self._descriptor, start + size)

    def __enter__(self) -> DiskReservation:
        try:
            self.reserve(0)
        except OSError:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        with phil, suppress(OSError):
            if self._descriptor is not None and self._file.valid:
                os.ftruncate(self._descriptor, self._file.get_filesize())


@contextmanager
def _nameless_dataset(group: h5py.Group, options: dict[str, Any]) -> Iterator[h5py.Dataset]:
    """Yield a new dataset without a name. Unless it gets one, HDF5 deletes it afterwards."""
    draft = group.create_dataset(None, **options)
    try:
        yield draft
    except BaseException:
        # Closing writes the cached chunk. If a full disk prevents that, HDF5 later crashes.
        with suppress(*H5PY_ERRORS):
            if draft.chunks:
                draft.id.set_extent((0,) * draft.ndim)  # this drops it unwritten
        with suppress(*H5PY_ERRORS):
            draft.id.close()
        raise
    draft.id.close()


def _store(source: Readable, target: _LibraryWriter, memory: int) -> None:
    """Copy all of `source` to a new dataset."""
    if 0 in source.shape:
        return
    if isinstance(source, InMemory) and source.shape:
        transfer(plan_copy(source, target, target.blocks_of(source.array, memory)))
    else:
        copy_array(source, target, min(_third_of(memory), max_block_bytes(target.slab) or memory))


def _third_of(memory: int) -> int:
    """Return the share of one block: a lazy source may hold it twice, and we hold it once."""
    return max(memory // 3, 1)


def max_block_bytes(slab: Hyperslab) -> int | None:
    """Return the most that should be written at once to a chunked dataset; None for any other."""
    return CHUNKS_PER_BLOCK * slab.chunk_bytes if slab.storage.chunk_shape else None


class _LibraryWriter:
    """A dataset as a `Writable`. HDF5 converts, filters and writes each block."""

    order = "C"

    def __init__(self, slab: Hyperslab, given: DType, reservation: DiskReservation) -> None:
        self.slab, self.shape, self.reservation = slab, slab.shape, reservation
        self.chunks = smallest_read(slab) if slab.storage.chunk_shape else None
        # HDF5 would clip numbers, cut text short and drop fields. So we convert all that we can.
        is_ours = given != slab.dtype and not (slab.dtype.hasobject or slab.dtype.subdtype)
        self.dtype = result_dtype(given, slab.dtype) if is_ours else given
        self._index_bytes = slab.chunk_count() * _INDEX_BYTES
        self._scratch = Scratch()

    def blocks_of(self, array: Array, memory: int) -> Iterator[Block]:
        """Cut an array that is in memory into the blocks in which it is best written."""
        blocking = choose_blocks(self.slab, "library", array, memory, threads=1)
        return blocks_for(self.slab, blocking, array)

    def fill(self, source: Readable, block: Block) -> None:
        values, kind = self._row_major(source, block), self.slab.storage.type
        row_dtype = _row_dtype(self.slab.dtype)
        if row_dtype is not None:
            # h5py's indexing would guess at what the rows are, from how alike this block's are.
            self._write_directly(_rows(values, row_dtype), block, None)
        elif has_bit_fields(kind) and values.dtype == self.slab.dtype:
            self._write_directly(values, block, memory_type(kind, values.dtype))
        else:
            self._reserve(values, block)
            self.slab.dataset[block] = values if block else values[()]

    def _reserve(self, values: Array, block: Block) -> None:
        """Reserve the most disk space that writing this block can take."""
        self.reservation.reserve(self._max_growth(block) + _heap_bytes(values))

    def _write_directly(self, values: Array, block: Block, kind: h5py.h5t.TypeID | None) -> None:
        """Write a block with HDF5's own call. `kind` is its type in memory, if not its dtype's."""
        self._reserve(values, block)
        in_file = in_memory = self.slab.dataset.id.get_space()
        if block:
            in_file.select_hyperslab(tuple(side.start for side in block), values.shape)
            in_memory = h5s.create_simple(values.shape)
        self.slab.dataset.id.write(in_memory, in_file, values, kind)

    def _row_major(self, source: Readable, block: Block) -> Array:
        """Return a block of the source in row-major order, with a copy only if one is needed."""
        part = view_of(source.array, block) if isinstance(source, InMemory) else None
        if part is not None and part.flags.c_contiguous and part.dtype == self.dtype:
            return part
        values = self._scratch.array(shape_of(block), self.dtype, "C")
        paired = fields_by_name(values, source.dtype)
        if part is None:
            source.read_into(paired, block)
        else:
            copy_into(paired, part, values.nbytes > CORE_CACHE_BYTES)
        return values

    def _max_growth(self, block: Block) -> int:
        """Return the most that a block can add to the file, items of variable length aside."""
        slab = self.slab
        widening = 2 if slab.dtype.hasobject else 1  # from a pointer to a place in the file
        if slab.storage.chunk_shape:  # one more chunk may be waiting in the cache
            axes = indices_in_block(slab.axes, block)
            count = math.prod(map(chunks_touched, axes, slab.storage.chunk_shape)) + 1
            stored = slab.chunk_bytes * widening * 9 // 8  # compression can make noise larger
            each = stored + _ENTRY_BYTES * len(slab.axes)
            return int(count * each + self._index_bytes)
        if slab.storage.layout == "external" or slab.dataset.id.get_storage_size():
            return 0
        return int(slab.dataset.nbytes * widening)  # all at once, on the first write


def _can_encode(slab: Hyperslab) -> bool:
    """Can we filter these chunks ourselves, and gain by it?"""
    if not (slab.storage.filters and slab.pipeline and choose_route(slab)[0] == "chunks"):
        return False
    if compressor := slab.pipeline.compressor:
        return bool(compressor.encode) and slab.chunk_bytes >= MIN_THREADED_CHUNK_BYTES
    return slab.chunk_bytes > ENCODED_AT_ONCE  # HDF5 would hold three copies of it at once


class _ChunkWriter(_LibraryWriter):
    """A dataset as a `Writable` whose chunks we filter on threads. HDF5 only stores them."""

    def __init__(
        self, slab: Hyperslab, reservation: DiskReservation, memory: int, threads: int | None
    ) -> None:
        super().__init__(slab, slab.dtype, reservation)
        fill = np.zeros((), self.dtype)
        fill[...] = slab.dataset.fillvalue
        self._threads = thread_count(threads)
        self._encoder = ChunkEncoder(slab.chunking(), fill, memory, self._threads)

    def blocks_of(self, array: Array, memory: int) -> Iterator[Block]:
        # Nothing is copied, but a block's encoded chunks may all have to wait for its first.
        if array.dtype != self.dtype:  # but then a converted block is held too
            memory //= 2
        items = min(memory // 2, max_block_bytes(self.slab) or memory) // self.dtype.itemsize
        runs = axis_order("C", array.ndim), items
        block_shape = fit_block(self.shape, items, runs, unit=self.slab.storage.chunk_shape)
        return blocks(self.shape, block_shape)

    def fill(self, source: Readable, block: Block) -> None:
        """Encode and store a block of whole chunks.

        They reach the file in order, so that it does not depend on which thread was first.
        """
        if isinstance(source, InMemory) and source.dtype == self.dtype:
            values = source.array[block]
        else:
            values = self._row_major(source, block)
        store_lock, stored_count = threading.Lock(), 0
        waiting: dict[int, tuple[tuple[int, ...], bytearray]] = {}

        def store_in_order(number: int, corner: tuple[int, ...], encoded: bytearray) -> None:
            nonlocal stored_count
            waiting[number] = corner, encoded
            with store_lock:
                while stored_count in waiting:
                    self._store(*waiting.pop(stored_count))
                    stored_count += 1

        # A caller that holds h5py's lock would wait for ever for a thread that needs it.
        self._encoder.write(values, block, store_in_order, 1 if phil._is_owned() else self._threads)

    def _store(self, corner: tuple[int, ...], encoded: bytearray) -> None:
        with phil:  # no other write may take the reserved space
            self.reservation.reserve(len(encoded) + self._index_bytes)
            self.slab.dataset.id.write_direct_chunk(corner, encoded)


def _row_dtype(dtype: DType) -> DType | None:
    """Return the dtype within a row, if the items are rows of variable length and not text."""
    inner = h5py.check_vlen_dtype(dtype)
    return None if inner is None or inner is str or inner is bytes else np.dtype(inner)


def _rows(values: Array, dtype: DType) -> Array:
    """Return an array whose items are rows of `dtype`, in the form that h5py writes as it is."""
    rows = np.empty(values.shape, h5py.vlen_dtype(dtype))
    for index, value in np.ndenumerate(values):
        rows[index] = row = np.asarray(cast(np.asarray(value), dtype), order="C")
        if row.ndim != 1:
            raise TypeError(f"an item of variable length must be one row, not of shape {row.shape}")
    return rows


def _heap_bytes(values: Array) -> int:
    """Return the most that items of variable length take in heaps, which may be half empty."""
    if not values.dtype.hasobject:
        return 0
    if values.dtype.names:
        return sum(_heap_bytes(values[name]) for name in values.dtype.names)
    return sum(2 * _item_bytes(item) + _ENTRY_BYTES for item in values.flat)


def _item_bytes(item: object) -> int:
    """Return the most bytes that one string or row can have."""
    if isinstance(item, str):
        return len(item) if item.isascii() else 4 * len(item)  # the most that UTF-8 takes
    return len(item) if isinstance(item, bytes) else getattr(item, "nbytes", 0)
