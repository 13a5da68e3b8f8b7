"""Store an array of any layout, a block at a time."""

import math
import os
from contextlib import suppress
from typing import Any

import h5py
import numpy as np
from numpy.typing import ArrayLike

from colmajor._text import printable
from colmajor.hdf5._encode import PIECE_BYTES, encode_chunk
from colmajor.hdf5._index_cache import small_index_cache
from colmajor.hdf5._open import H5PY_ERRORS
from colmajor.hdf5._plan import DEFAULT_MEMORY, make_plan
from colmajor.hdf5._routes import filter_codes, obstacle_to_chunks, stored_as_in_memory
from colmajor.memory import BEYOND_CACHE, Array, blocks, budget, copy_into, fastest_first


def write(
    group: h5py.Group,
    name: str,
    array: ArrayLike,
    *,
    memory: int | None = None,
    **create_dataset_options: Any,
) -> h5py.Dataset:
    """Do what `group.create_dataset(name, data=array)` does, without its row-major copy.

    The dataset gets its name only once it is complete, so a failed write leaves none behind.

    Parameters
    ----------
    group : h5py.Group or h5py.File
    name : str
        It must not exist yet. Missing groups on the way are made.
    array : array_like
        In any layout: column-major, strided, or an `np.memmap`.
    memory : int, optional
        The scratch budget in bytes, 20 MiB by default. One chunk is the floor.
    **create_dataset_options
        For `create_dataset`: `chunks`, `compression`, `dtype` and so on.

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
    memory = budget(memory, DEFAULT_MEMORY)
    where = printable(f"{group.file.filename}: {name!r}")
    if group.file.mode == "r":
        raise ValueError(f"{where} cannot be written: the file is open for reading only")
    if name in group:
        raise ValueError(f"{where} already exists, and is not overwritten")
    options = dict(create_dataset_options)
    if isinstance(array, h5py.Empty):
        return group.create_dataset(name, data=array, **options)
    if isinstance(array, list | tuple | str | bytes):  # h5py's own rules, for text above all
        array = h5py._hl.base.array_for_new_object(array, options.get("dtype"))
    source = np.asarray(array)
    shape = options.pop("shape", None)
    if "data" in options or (shape is not None and tuple(np.atleast_1d(shape)) != source.shape):
        raise TypeError(f"{where} takes its data and its shape from the array")
    if options.get("dtype") is None:
        # h5py looks at the items of an object array to tell text from bytes.
        guessed = h5py._hl.base.guess_dtype(source) if source.dtype == object else None
        options["dtype"] = guessed or source.dtype

    # Each chunk is written once, so a cache of one is enough. `_discard` could not empty a larger.
    options |= {"rdcc_nslots": 1, "rdcc_nbytes": PIECE_BYTES}
    # HDF5 deletes a dataset that has no name when its last handle is closed.
    draft = group.create_dataset(None, shape=source.shape, **options)
    try:
        _store(draft, source, memory)
        group[name] = draft
    except BaseException as error:
        _discard(draft)
        if isinstance(error, OSError) and error.errno:  # HDF5's own words run to several lines
            cause = f"{os.strerror(error.errno)}, so {name!r} was not written"
            raise OSError(error.errno, cause, group.file.filename) from error
        raise
    draft.id.close()
    return group[name]


def _store(dataset: h5py.Dataset, source: Array, memory: int) -> None:
    if not source.ndim:
        dataset[()] = source[()]
    elif source.size and _needs_own_filters(dataset, source):
        for chunk in blocks(source.shape, dataset.chunks):
            corner = tuple(side.start for side in chunk)
            dataset.id.write_direct_chunk(corner, encode_chunk(dataset, source[chunk]))
    elif source.size:
        _write_blocks(dataset, source, memory)
    dataset.flush()  # a full disk shows now, not when the chunk cache is emptied later


def _discard(draft: h5py.Dataset) -> None:
    """Closing writes the cached chunk. If a full disk prevents that, HDF5 later crashes."""
    with suppress(*H5PY_ERRORS):
        if draft.chunks:
            draft.id.set_extent((0,) * draft.ndim)  # this drops it unwritten
    with suppress(*H5PY_ERRORS):
        draft.id.close()


def _needs_own_filters(dataset: h5py.Dataset, source: Array) -> bool:
    """Are the chunks large, and can we filter them as HDF5 would?"""
    return bool(
        filter_codes(dataset)
        and math.prod(dataset.chunks) * source.itemsize > PIECE_BYTES
        and dataset.dtype == source.dtype
        and stored_as_in_memory(dataset)
        and not obstacle_to_chunks(dataset)
    )


def _write_blocks(dataset: h5py.Dataset, source: Array, memory: int) -> None:
    axes = tuple(map(range, source.shape))
    array_axes = fastest_first(source.strides)
    plan = make_plan(dataset, axes, "library", "it writes", array_axes, source.dtype, memory, 1)
    buffer = np.empty(0, source.dtype)
    with small_index_cache(dataset, axes):
        for block in plan.blocks(source):
            part = source[block]
            if not part.flags.c_contiguous:
                if len(buffer) < part.size:
                    buffer = np.empty(part.size, source.dtype)
                part = buffer[: part.size].reshape(part.shape)
                copy_into(part, source[block], stream=part.nbytes > BEYOND_CACHE)
            dataset[block] = part
