"""The first step of a read: check its arguments, and work out the result's shape and dtype."""

import math
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np
from numpy.typing import DTypeLike

from colmajor._text import close_names
from colmajor.errors import FormatError
from colmajor.hdf5._failures import filters_of, label
from colmajor.hdf5._guards import check_type
from colmajor.hdf5._open import H5PY_ERRORS, reason
from colmajor.hdf5._selection import Selection, chunks_touched, parse, split_fields, whole_mask
from colmajor.memory import Array, Block
from colmajor.storage import Indices, Pipeline


@dataclass(frozen=True)
class Request:
    selection: Selection  # all of the dataset, if there is a mask
    fields: tuple[str, ...]
    mask: Array | None
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    stored: np.dtype[Any]  # what HDF5 delivers


class Slab:
    """Some indices on each axis of a dataset, or all, with the facts of how it is stored."""

    def __init__(
        self,
        dataset: h5py.Dataset,
        axes: tuple[Indices, ...] | None = None,
        fields: tuple[str, ...] = (),
    ) -> None:
        self.dataset, self.fields = dataset, fields
        self.axes = tuple(map(range, dataset.shape or ())) if axes is None else axes
        self.shape = tuple(map(len, self.axes))
        self.dtype: np.dtype[Any] = dataset.dtype
        self.properties = dataset.id.get_create_plist()
        self.layout = self.properties.get_layout()
        chunked = self.layout == h5py.h5d.CHUNKED
        self.chunks: tuple[int, ...] = self.properties.get_chunk() if chunked else ()
        self.external: bool = self.properties.get_external_count() > 0
        self.chunk_bytes: int = math.prod(self.chunks) * self.dtype.itemsize
        self.filters = filters_of(self.properties)
        self.pipeline = Pipeline.of(self.filters, self.dtype.itemsize)

    def indices(self, box: Block) -> tuple[Indices, ...]:
        """The dataset's indices behind a box of this slab."""
        return tuple(indices[side] for indices, side in zip(self.axes, box, strict=True))

    def chunk_count(self) -> int:
        return math.prod(map(chunks_touched, self.axes, self.chunks)) if self.chunks else 0


def check_dataset(dataset: object) -> None:
    if not isinstance(dataset, h5py.Dataset):
        kind = type(dataset).__name__
        raise TypeError(f"dataset must be an h5py.Dataset, such as file['name'], not {kind}")
    if not dataset.id.valid:
        raise ValueError("the dataset's file is closed")
    try:
        if dataset.dtype.hasobject:
            check_type(dataset.id.get_type())
    except H5PY_ERRORS as error:
        cause = f"NumPy has no type for the items of {dataset.name!r}: {reason(error)}"
        raise FormatError(dataset.file.filename, cause) from None


def is_irregular(dataset: h5py.Dataset, selection: object) -> bool:
    """A scalar or null dataspace, a region reference or a MultiBlockSlice: these are not slabs."""
    special = (h5py.MultiBlockSlice, h5py.RegionReference)
    return not dataset.shape or any(isinstance(e, special) for e in split_fields(selection)[1])


def make_request(dataset: h5py.Dataset, selection: object, dtype: DTypeLike | None) -> Request:
    fields, entries = split_fields(selection)
    try:
        item = _item_dtype(dataset.dtype, fields)
        mask = whole_mask(entries, dataset.shape)
        parsed = parse(entries if mask is None else (), dataset.shape)
    except (IndexError, TypeError, ValueError) as error:
        raise type(error)(f"{label(dataset)}: {error}") from None
    shape = parsed.shape if mask is None else (int(np.count_nonzero(mask)),)
    converted = result_dtype(item.base, dtype)
    return Request(parsed, fields, mask, shape + item.shape, converted, item.base)


def result_dtype(stored: np.dtype[Any], asked: DTypeLike | None) -> np.dtype[Any]:
    """The dtype that `astype` would give. Refuses where that would quietly spoil the values."""
    if asked is None:
        return stored
    asked = np.dtype(asked)
    if asked.subdtype:
        raise TypeError(f"dtype {asked} has a shape of its own: ask for {asked.base}")
    if (stored.kind == "O" and not asked.itemsize) or (
        stored.kind in "OS" and asked.kind in "mM" and np.datetime_data(asked.str)[0] == "generic"
    ):
        raise TypeError(
            f"the size or unit of dtype {asked.name} would depend on values that are not read yet: "
            "give it in full, such as 'S20', 'U20' or 'M8[s]'"
        )
    # Converting an empty array refuses what cannot be converted, and gives "S" a length.
    converted = np.empty(0, stored).astype(_paired(asked, stored)).dtype
    return asked if asked.names else converted


def by_name(target: Array, stored: np.dtype[Any]) -> Array:
    """A view of `target` whose fields come in the order of `stored`.

    NumPy pairs fields by position and HDF5 by name. HDF5 may even list one dataset's fields in
    another order after it has read them.
    """
    if not target.dtype.names or (paired := _paired(target.dtype, stored)) == target.dtype:
        return target
    if paired.hasobject and (listed := target[list(paired.names or ())]).dtype == paired:
        return listed  # NumPy allows no other view of objects
    return target.view(paired)


def _paired(asked: np.dtype[Any], stored: np.dtype[Any]) -> np.dtype[Any]:
    if asked.subdtype:
        return np.dtype((_paired(asked.base, stored), asked.shape))
    have, want = stored.base.names, asked.names
    if not (have and want and asked.fields):
        return asked
    if set(have) == set(want):
        want = have
    elif len(have) != len(want) or any(n in have and have[k] != n for k, n in enumerate(want)):
        raise TypeError(
            f"the fields {have} cannot go into {want}: name those that are wanted in the selection"
        )
    formats = [_paired(asked[name], stored.base[k]) for k, name in enumerate(want)]
    offsets = [asked.fields[name][1] for name in want]
    return np.dtype(
        {"names": want, "formats": formats, "offsets": offsets, "itemsize": asked.itemsize}
    )


def _item_dtype(stored: np.dtype[Any], fields: tuple[str, ...]) -> np.dtype[Any]:
    for field in fields:
        if field not in (stored.names or ()):
            raise ValueError(f"no field {field!r}; {close_names(field, stored.names or ())}")
    if len(fields) == 1:
        return stored[fields[0]]
    return np.dtype([(field, stored[field]) for field in fields]) if fields else stored
