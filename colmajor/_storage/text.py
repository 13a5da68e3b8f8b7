"""Turn text from the form that one format has for it into that of another.

=========  ======================================================================================
HDF5       any length, which h5py gives as Python objects: `bytes`, mostly in UTF-8
Zarr       any length, as NumPy's `StringDType`; within a record, only a fixed width
.npy       a fixed width, as dtype "U", since Python objects would take a pickle
=========  ======================================================================================
"""

import math
from functools import partial

import numpy as np

from colmajor._memory.blocks import axis_order, blocks, fit_block
from colmajor._memory.casting import cast
from colmajor._memory.dtypes import Array, DType
from colmajor._storage.derived import Converted
from colmajor._storage.model import StoredArray, UnreadableError
from colmajor._system import MAX_DECOMPRESSED_BYTES
from colmajor._text import byte_size

_STRINGS_AT_ONCE = 4096


class Recoded(Converted):
    """An array in a dtype that differs from the stored one only in how it holds text."""

    def __init__(self, stored: StoredArray, dtype: DType) -> None:
        super().__init__(stored, dtype, partial(_recoded, dtype=dtype))


def is_variable_text(dtype: DType) -> bool:
    """Is this a dtype for text of any length? h5py's is "O", with a note of their type."""
    item = dtype.metadata.get("vlen") if dtype.metadata else None
    return dtype.kind == "T" or item is str or item is bytes


def as_variable_text(array: StoredArray, text: DType) -> StoredArray:
    """Return an array in which all text, also in a record's fields, has the dtype `text`."""

    def replaced(dtype: DType) -> DType:
        if dtype.names:
            return np.dtype([(x, replaced(dtype[x].base), dtype[x].shape) for x in dtype.names])
        return text if dtype.kind == "U" or is_variable_text(dtype) else dtype

    has_text = any(leaf.kind == "U" or is_variable_text(leaf) for leaf in _leaves(array.dtype))
    return Recoded(array, replaced(array.dtype)) if has_text else array


def as_fixed_text(array: StoredArray) -> StoredArray:
    """Return an array in which text of any length has the width of the longest.

    That takes one pass over the array.
    """
    if not any(is_variable_text(leaf) for leaf in _leaves(array.dtype)):
        return array
    dtype = _fixed_dtype(np.empty(0, array.dtype))
    decoded = as_variable_text(array, np.dtype(object, metadata={"vlen": str}))
    run = axis_order(array.order, len(array.shape)), _STRINGS_AT_ONCE
    for block in blocks(array.shape, fit_block(array.shape, run[1], run, unit=array.chunks)):
        dtype = np.result_type(dtype, _fixed_dtype(decoded.values_in(block)))
    if (nbytes := math.prod(array.shape) * dtype.itemsize) > MAX_DECOMPRESSED_BYTES:
        cause = f"at the width of its longest text it would take {byte_size(nbytes)}"
        raise UnreadableError(array.label, f"{cause}; HDF5 and Zarr hold text of any length")
    return Recoded(array, dtype)


def _leaves(dtype: DType) -> list[DType]:
    """Return the dtype of each innermost field of a record, or else the dtype itself."""
    if not dtype.base.names:
        return [dtype.base]
    return [leaf for name in dtype.base.names for leaf in _leaves(dtype.base[name])]


def _fixed_dtype(values: Array) -> DType:
    """Return the narrowest dtype without text of variable length that holds these values."""
    dtype = values.dtype
    if dtype.names:
        return np.dtype([(x, _fixed_dtype(values[x]), dtype[x].shape) for x in dtype.names])
    if not is_variable_text(dtype):
        return dtype
    return np.dtype(f"U{max(map(len, values.flat), default=0) or 1}")


def _recoded(values: Array, dtype: DType) -> Array:
    """Return values in a dtype that differs from theirs only in how it holds text."""
    if dtype.names:
        result = np.empty(values.shape, dtype)
        for name in dtype.names:
            result[name] = _recoded(values[name], dtype[name].base)
        return result
    if values.dtype.kind == "O" and is_variable_text(values.dtype):
        texts = (item.decode() if isinstance(item, bytes) else item for item in values.flat)
        values = np.fromiter(texts, object, values.size).reshape(values.shape)
    return cast(values, dtype)
