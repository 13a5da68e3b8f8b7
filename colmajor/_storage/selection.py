"""Check the arguments of a read, and turn its index into the indices that it takes on each axis.

An index such as `[::-2, 5, [1, 4]]` becomes a range or an ascending list for each axis. Everything
that only arranges the result (dropped axes, new axes, negative steps) becomes a view of the result.
A format then has one job: to fill an array that has the stored array's own axes.
"""

import itertools
import operator
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from colmajor._memory.blocks import CACHE_LINE, Block, ceil_div
from colmajor._memory.copy import copy_into
from colmajor._memory.dtypes import Array, DType, as_dtype, is_number
from colmajor._memory.tensors import from_tensor
from colmajor._text import close_names, counted

Indices = range | NDArray[np.int64]  # what a selection takes along one axis, ascending

_FORWARDS, _BACKWARDS = slice(None), slice(None, None, -1)


@dataclass(frozen=True)
class Selection:
    """A parsed index.

    Attributes
    ----------
    axes : tuple of Indices
        For each axis of the stored array, the indices that are taken.
    shape : tuple of int
        The result's.
    view : tuple
        The index that turns the result into an array with the stored axes, all ascending. It has
        None where an integer dropped an axis, 0 where None added one, and `::-1` for a negative
        step. Filling `result[view]` fills the result.
    """

    axes: tuple[Indices, ...]
    shape: tuple[int, ...]
    view: tuple[Any, ...]

    @property
    def counts(self) -> tuple[int, ...]:
        """How many indices are taken on each stored axis."""
        return tuple(map(len, self.axes))

    def stored_axes(self) -> list[int | None]:
        """Return the stored axis behind each axis of the result, and None for a new axis."""
        stored = itertools.count()
        behind: list[int | None] = []
        for entry in self.view[:-1]:  # the last is an ellipsis
            axis = None if entry == 0 else next(stored)
            if entry is not None:
                behind.append(axis)
        return behind

    def part(self, block: Block) -> tuple[Block, "Selection"]:
        """Return where a block of this selection lies in the result, and its own selection."""
        directions = [entry for entry in self.view if isinstance(entry, slice)]
        place = []
        for axis, length in zip(self.stored_axes(), self.shape, strict=True):
            if axis is None:
                place.append(slice(0, 1))
            elif directions.pop(0) == _FORWARDS:
                place.append(block[axis])
            else:
                place.append(slice(length - block[axis].stop, length - block[axis].start))
        shape = tuple(side.stop - side.start for side in place)
        return tuple(place), Selection(indices_in_block(self.axes, block), shape, self.view)


def split_fields(selection: object) -> tuple[tuple[str, ...], tuple[Any, ...]]:
    """Separate the names of fields, which h5py accepts anywhere in an index, from the rest."""
    entries = selection if isinstance(selection, tuple) else (selection,)
    return (
        tuple(entry for entry in entries if isinstance(entry, str)),
        tuple(entry for entry in entries if not isinstance(entry, str)),
    )


def _whole_mask(entries: Sequence[Any], shape: tuple[int, ...]) -> Array | None:
    """Return the index itself if it is one boolean array of the whole shape, and else None."""
    mask = entries[0] if len(entries) == 1 else None
    if not (isinstance(mask, np.ndarray) and mask.dtype == bool):
        return None
    if mask.shape != shape and mask.ndim > 1:
        raise IndexError(f"a mask of shape {mask.shape} does not fit the shape {shape}")
    return mask if mask.shape == shape and shape else None


def _parse(entries: Sequence[Any], shape: tuple[int, ...]) -> Selection:
    """Parse NumPy's basic indexing, with at most one ascending list or mask, as h5py takes it."""
    ellipses = sum(entry is Ellipsis for entry in entries)
    given = sum(entry is not None for entry in entries) - ellipses
    if ellipses > 1:
        raise IndexError("an index can have only one ellipsis (...)")
    if given > len(shape):
        raise IndexError(f"{given} indices for {counted(len(shape), 'axis', 'axes')}")

    axes: list[Indices] = []
    lengths: list[int] = []
    view: list[Any] = []
    for entry in entries if ellipses else (*entries, ...):
        if entry is None:
            lengths.append(1)
            view.append(0)
            continue
        parts = [slice(None)] * (len(shape) - given) if entry is Ellipsis else [entry]
        for part in parts:
            indices, arrangement = _parse_axis(part, len(axes), shape[len(axes)])
            axes.append(indices)
            view.append(arrangement)
            if arrangement is not None:
                lengths.append(len(indices))
    if sum(isinstance(indices, np.ndarray) for indices in axes) > 1:
        raise TypeError("only one axis can take a list or a mask")
    return Selection(tuple(axes), tuple(lengths), (*view, ...))


def _parse_axis(entry: Any, axis: int, length: int) -> tuple[Indices, slice | None]:
    """Return the ascending indices that one entry takes, and its entry in `Selection.view`."""
    if isinstance(entry, slice):
        indices = range(length)[entry]
        ascending = indices if indices.step > 0 else indices[::-1]
        if len(indices) < 2:  # whatever its step was
            ascending = range(ascending[0], ascending[0] + 1) if indices else range(0)
        return ascending, _FORWARDS if indices.step > 0 else _BACKWARDS

    listed = np.asarray(entry)
    if listed.dtype == bool and listed.ndim == 1:
        if len(listed) != length:
            raise IndexError(f"a mask of length {len(listed)} for axis {axis} of length {length}")
        return np.flatnonzero(listed), _FORWARDS
    if listed.ndim > 1 or (listed.size and listed.dtype.kind not in "iu"):
        raise TypeError(f"axis {axis} takes an integer, a slice, a list of integers or a mask")
    for extreme in (listed.min(), listed.max()) if listed.size else ():
        if not -length <= operator.index(extreme) < length:
            raise IndexError(f"index {extreme} is out of range for axis {axis} of length {length}")
    if listed.ndim == 0:
        index = int(listed) % length
        return range(index, index + 1), None
    positive = listed.astype(np.int64) % max(length, 1)
    if np.any(positive[1:] <= positive[:-1]):
        raise TypeError(f"the indices for axis {axis} must be in increasing order, as for h5py")
    return positive, _FORWARDS


def indices_in_block(axes: Sequence[Indices], block: Block) -> tuple[Indices, ...]:
    """Return the indices of the stored array that a block of a selection stands for."""
    return tuple(indices[side] for indices, side in zip(axes, block, strict=True))


def as_ranges(block: Block) -> list[range]:
    """Return the indices that a block takes on each axis."""
    return [range(side.start, side.stop) for side in block]


def as_block(axes: Sequence[Indices]) -> Block:
    """Do the reverse of `as_ranges`. No axis may be empty."""
    return tuple(slice(indices[0], indices[-1] + 1) for indices in axes)


def as_index(indices: Indices, origin: int = 0) -> slice | NDArray[np.int64]:
    """Return indices in the form that NumPy and h5py take, counted from `origin`."""
    if isinstance(indices, range):
        return slice(indices[0] - origin, indices[-1] - origin + 1, indices.step)
    return indices - origin


def split_at_chunks(indices: Indices, side: int, chunk: int) -> Iterator[slice]:
    """Yield slices of `indices` with at most `side` of them each, but never cut inside a chunk.

    >>> [(s.start, s.stop) for s in split_at_chunks(range(3, 20), side=8, chunk=5)]
    [(0, 7), (7, 12), (12, 17)]
    """
    start = 0
    while start < len(indices):
        stop, limit = len(indices), start + side
        if limit < stop:
            # Stop where the chunk of the limit begins, but take at least one chunk.
            boundary = max(indices[limit] // chunk, indices[start] // chunk + 1) * chunk
            stop = bisect_left(indices, boundary, start)
        yield slice(start, stop)
        start = stop


def split_evenly(part: slice, side: int, skipped: int) -> Iterator[slice]:
    """Cut a slice into those of length `side`, of which the first lacks `skipped` at its start.

    >>> [(s.start, s.stop) for s in split_evenly(slice(0, 20), side=8, skipped=3)]
    [(0, 5), (5, 13), (13, 20)]
    """
    for start in range(part.start - skipped, part.stop, side):
        yield slice(max(start, part.start), min(start + side, part.stop))


def cache_aligned_blocks(
    out: Array,
    axes: Sequence[Indices],
    block_shape: Sequence[int],
    chunks: Sequence[int],
    order: str = "C",
) -> Iterator[Block]:
    """Cut a selection into blocks of whole chunks that, if possible, start on cache lines of `out`.

    A cache line that two blocks share has to be fetched by each. A whole one is just overwritten.
    """
    if order == "F":
        transposed = cache_aligned_blocks(out.T, axes[::-1], block_shape[::-1], chunks[::-1])
        return (block[::-1] for block in transposed)
    items_to_next_line = -out.ctypes.data % CACHE_LINE // max(out.itemsize, 1)
    slices = []
    for axis, (indices, side, chunk) in enumerate(zip(axes, block_shape, chunks, strict=True)):
        # Along the fastest axis of `out`, a short first block brings all the others into line.
        is_fastest = out.strides[axis] == out.itemsize
        if is_fastest and chunk == 1 and items_to_next_line < side < len(indices):
            slices.append(split_evenly(slice(0, len(indices)), side, -items_to_next_line % side))
        else:
            slices.append(split_at_chunks(indices, side, chunk))
    return itertools.product(*slices)


def indices_per_chunk(indices: Indices, chunk: int) -> int:
    """Return the most of these indices that can lie in one chunk."""
    step = indices.step if isinstance(indices, range) else 1
    return max(min(ceil_div(chunk, step), len(indices)), 1)


def chunks_touched(indices: Indices, chunk: int) -> int:
    """Count the chunks along one axis in which any of these indices lie."""
    if not isinstance(indices, range):
        return len(np.unique(indices // chunk))
    if not indices or indices.step >= chunk:
        return len(indices)
    return indices[-1] // chunk - indices[0] // chunk + 1


@dataclass(frozen=True)
class Request:
    """The checked arguments of a read: what to take, and the shape and dtype of the result."""

    selection: Selection  # all of the array, if there is a mask
    fields: tuple[str, ...]
    mask: Array | None  # of the whole array; one of a single axis is part of the selection
    shape: tuple[int, ...]
    dtype: DType
    stored_dtype: DType  # of the fields that are taken, or of the whole element


def make_request(
    label: str,
    shape: tuple[int, ...],
    stored: DType,
    selection: object,
    dtype: DTypeLike | None,
) -> Request:
    """Check a selection and a dtype against an array's shape and `stored` dtype.

    Errors begin with `label`.
    """
    fields, entries = split_fields(selection)
    try:
        item = _item_dtype(stored, fields)
        mask = _whole_mask(entries, shape)
        parsed = _parse(entries if mask is None else (), shape)
    except (IndexError, TypeError, ValueError) as error:
        raise type(error)(f"{label}: {error}") from None
    taken = parsed.shape if mask is None else (int(np.count_nonzero(mask)),)
    dtype = result_dtype(item.base, dtype)
    return Request(parsed, fields, mask, taken + item.shape, dtype, item.base)


def asked_dtype(dtype: DTypeLike | None, out: object) -> DTypeLike | None:
    """Return the dtype that a read should give: that of `out` if there is one, else `dtype`."""
    array: object = from_tensor(out)
    if not isinstance(array, np.ndarray):
        return dtype
    if dtype is not None and as_dtype(dtype) != array.dtype:
        raise TypeError(f"dtype is {as_dtype(dtype)}, but out holds {array.dtype}")
    return as_dtype(array.dtype)


def result_dtype(stored: DType, asked: DTypeLike | None) -> DType:
    """Return the dtype that `astype` would give. Raise where that would quietly spoil values."""
    if asked is None:
        return stored
    asked = as_dtype(asked)
    if asked.subdtype:
        raise TypeError(f"dtype {asked} has a shape of its own: ask for {asked.base}")
    lacks_size = stored.kind == "O" and not asked.itemsize
    lacks_unit = asked.kind in "mM" and np.datetime_data(asked.str)[0] == "generic"
    if lacks_size or (lacks_unit and stored.kind in "OS"):
        raise TypeError(
            f"the size or unit of dtype {asked.name} would depend on values that are not read yet: "
            "give it in full, such as 'S20', 'U20' or 'M8[s]'"
        )
    if stored.names and asked.names:
        _in_stored_order(asked, stored)  # raises unless the fields can be paired
        return asked
    if is_number(stored) and is_number(asked):
        return asked
    # Converting an empty array refuses what cannot be converted, and gives "S" a length.
    sized = np.empty(0, stored).astype(asked).dtype
    return asked if asked.names else sized


def converted(values: Array, dtype: DTypeLike, order: Literal["C", "F"]) -> Array:
    """Return a copy of `values` in another dtype, with fields paired by name."""
    result = np.empty(values.shape, result_dtype(values.dtype, dtype), order)
    copy_into(fields_by_name(result, values.dtype), values)
    return result


def fields_by_name(target: Array, stored: DType) -> Array:
    """Return a view of `target` whose fields come in the order of `stored`.

    NumPy pairs fields by position and HDF5 by name. HDF5 may even list one dataset's fields in
    another order after it has read them.
    """
    if not target.dtype.names:
        return target
    reordered = _in_stored_order(target.dtype, stored)
    if reordered == target.dtype:
        return target
    if reordered.hasobject:  # NumPy allows no view of objects but a list of fields
        listed = target[list(reordered.names or ())]
        if listed.dtype == reordered:
            return listed
    return target.view(reordered)


def _in_stored_order(asked: DType, stored: DType) -> DType:
    """Return `asked` with its fields listed in the order of `stored`, each at its old offset."""
    if asked.subdtype:
        return np.dtype((_in_stored_order(asked.base, stored), asked.shape))
    have, want = stored.base.names, asked.names
    if not (have and want and asked.fields):
        return asked
    # Fields with other names pair by position, unless that would put a name in the wrong place.
    misplaced = any(name in have and name != old for name, old in zip(want, have, strict=False))
    if set(have) == set(want):
        want = have
    elif len(have) != len(want) or misplaced:
        raise TypeError(
            f"the fields {have} cannot go into {want}: name those that are wanted in the selection"
        )
    formats = [_in_stored_order(asked[name], stored.base[k]) for k, name in enumerate(want)]
    offsets = [asked.fields[name][1] for name in want]
    return np.dtype(
        {"names": want, "formats": formats, "offsets": offsets, "itemsize": asked.itemsize}
    )


def _item_dtype(stored: DType, fields: tuple[str, ...]) -> DType:
    """Return the dtype of one element, of which only `fields` are taken if any are named."""
    for field in fields:
        if field not in (stored.names or ()):
            raise ValueError(f"no field {field!r}; {close_names(field, stored.names or ())}")
    if len(fields) == 1:
        return stored[fields[0]]
    return np.dtype([(field, stored[field]) for field in fields]) if fields else stored
