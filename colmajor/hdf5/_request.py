"""Check a read's arguments, and work out the result's shape and dtype before any data moves."""

from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np
from numpy.typing import DTypeLike

from colmajor._text import close_names
from colmajor.errors import FormatError
from colmajor.hdf5._failures import label
from colmajor.hdf5._open import H5PY_ERRORS, reason
from colmajor.hdf5._selection import Selection, parse, split_fields, whole_mask
from colmajor.memory._copy import Array


@dataclass(frozen=True)
class Request:
    selection: Selection  # all of the dataset, if there is a mask
    fields: tuple[str, ...]
    mask: Array | None
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


def check_dataset(dataset: object) -> None:
    if not isinstance(dataset, h5py.Dataset):
        kind = type(dataset).__name__
        raise TypeError(f"dataset must be an h5py.Dataset, such as file['name'], not {kind}")
    if not dataset.id.valid:
        raise ValueError("the dataset's file is closed")
    try:
        _ = dataset.dtype
    except H5PY_ERRORS as error:
        cause = f"NumPy has no type for the items of {dataset.name!r}: {reason(error)}"
        raise FormatError(dataset.file.filename, cause) from None


def check_order(order: str) -> None:
    if order not in ("C", "F"):
        raise ValueError(f"order must be 'C' or 'F', not {order!r}")


def only_h5py_understands(dataset: h5py.Dataset, selection: object) -> bool:
    """A scalar or null dataspace, a region reference or a MultiBlockSlice: these are not boxes."""
    special = (h5py.MultiBlockSlice, h5py.RegionReference)
    return not dataset.shape or any(isinstance(e, special) for e in split_fields(selection)[1])


def understand(dataset: h5py.Dataset, selection: object, dtype: DTypeLike | None) -> Request:
    fields, entries = split_fields(selection)
    try:
        item = _item_dtype(dataset.dtype, fields)
        mask = whole_mask(entries, dataset.shape)
        parsed = parse(entries if mask is None else (), dataset.shape)
    except (IndexError, TypeError, ValueError) as error:
        raise type(error)(f"{label(dataset)}: {error}") from None
    shape = parsed.shape if mask is None else (int(np.count_nonzero(mask)),)
    return Request(parsed, fields, mask, shape + item.shape, result_dtype(item.base, dtype))


def result_dtype(stored: np.dtype[Any], asked: DTypeLike | None) -> np.dtype[Any]:
    # Converting an empty array refuses what cannot be converted, and gives "S" a length.
    return stored if asked is None else np.empty(0, stored).astype(asked).dtype


def _item_dtype(stored: np.dtype[Any], fields: tuple[str, ...]) -> np.dtype[Any]:
    for field in fields:
        if field not in (stored.names or ()):
            raise ValueError(f"no field {field!r}; {close_names(field, stored.names or ())}")
    if len(fields) == 1:
        return stored[fields[0]]
    return np.dtype([(field, stored[field]) for field in fields]) if fields else stored
