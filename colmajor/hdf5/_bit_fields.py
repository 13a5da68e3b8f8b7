"""Bit fields, the HDF5 type in which PyTables and pandas keep truth values.

h5py calls them unsigned integers, but HDF5 2 no longer converts between the two. So they are read
and written with a type in memory that has bit fields in the same places, and needs no conversion.
"""

from typing import Any

import h5py
import numpy as np
from h5py import h5s, h5t
from h5py._hl.selections import select

from colmajor._memory.dtypes import DType
from colmajor._storage.selection import split_fields


def has_bit_fields(kind: h5t.TypeID) -> bool:
    """Is this type a bit field, or is any part of it?"""
    return bool(kind.detect_class(h5t.BITFIELD))


def memory_type(kind: h5t.TypeID, dtype: DType) -> h5t.TypeID:
    """Return HDF5's type for `dtype`, but with bit fields wherever `kind` has them."""
    if not has_bit_fields(kind):
        return h5t.py_create(dtype)
    if kind.get_class() == h5t.ARRAY:
        return h5t.array_create(memory_type(kind.get_super(), dtype.base), dtype.shape)
    if dtype.fields is None:
        return kind if kind.get_class() == h5t.BITFIELD else h5t.py_create(dtype)
    record = h5t.create(h5t.COMPOUND, dtype.itemsize)
    for number, (field, offset, *_) in enumerate(dtype.fields.values()):
        member = memory_type(kind.get_member_type(number), field)
        record.insert(kind.get_member_name(number), offset, member)
    return record


def read_values(dataset: h5py.Dataset, selection: object) -> Any:
    """Return `dataset[selection]`, also if it has bit fields."""
    try:
        return dataset[selection]
    except OSError:
        kind = dataset.id.get_type()
        if not has_bit_fields(kind):
            raise
    fields, entries = split_fields(selection)
    selected = select(dataset.shape, entries, dataset)
    values = np.zeros(selected.array_shape, dataset.dtype)
    in_memory = h5s.create_simple(selected.mshape)
    dataset.id.read(in_memory, selected.id, values, memory_type(kind, dataset.dtype))
    if not fields:
        return values
    return values[fields[0] if len(fields) == 1 else list(fields)]
