"""A short way to the small, plain datasets of which some files have thousands.

HDF5 takes longer to open such a dataset than to read it, and a conversion would open it three
times. So where it lies is noted when the file is listed, and it is then read as a .npy would be.
"""

import math
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import h5py
import numpy as np

from colmajor._memory.blocks import Block
from colmajor._memory.copy import copy_into, view_of
from colmajor._memory.dtypes import Array, DType
from colmajor._memory.strides import Index
from colmajor._storage.location import Location
from colmajor._storage.model import StoredArray
from colmajor.hdf5._entry import DatasetEntry
from colmajor.hdf5._file.guard import GuardedFile, ObjectID, OpenFile, reference_to
from colmajor.hdf5._file.open import H5PY_ERRORS
from colmajor.hdf5._io.array import SMALL_READ_BYTES


class Place(NamedTuple):
    """Where a dataset's elements lie, one after another."""

    reference: h5py.Reference
    offset: int
    shape: tuple[int, ...]
    dtype: DType


class SmallDatasetFinder:
    """Tells which objects of a file can take the short way."""

    def __init__(self, file: OpenFile) -> None:
        self._file = file
        self._dtypes: dict[bytes, DType | None] = {}  # by the type as HDF5 encodes it
        self._shape: tuple[int, ...] = ()

    def place_of(self, item: ObjectID) -> Place | None:
        """Return where a dataset lies, if it is small and has nothing but ordinary numbers."""
        file = self._file
        if not (
            isinstance(item, h5py.h5d.DatasetID)
            and isinstance(file, GuardedFile)
            and file.is_watched
        ):
            return None
        with suppress(*H5PY_ERRORS):
            offset, size = item.get_offset(), item.get_storage_size()
            if offset is None or not 0 < size <= SMALL_READ_BYTES or h5py.h5a.get_num_attrs(item):
                return None
            properties, dtype = item.get_create_plist(), self._dtype_of(item.get_type())
            is_plain = (
                properties.get_layout() == h5py.h5d.CONTIGUOUS
                and not properties.get_external_count()
                and properties.fill_value_defined() != h5py.h5d.FILL_VALUE_USER_DEFINED
                and offset + size <= (file.source.size or 0)
            )
            shape = item.shape
            if is_plain and dtype is not None and math.prod(shape) * dtype.itemsize == size:
                # Neighbours tend to have one shape, and sharing it saves memory.
                self._shape = self._shape if shape == self._shape else shape
                return Place(reference_to(item), offset, self._shape, dtype)
        return None

    def _dtype_of(self, kind: h5py.h5t.TypeID) -> DType | None:
        """Return the dtype of a type, if that is a number which HDF5 would not have to convert."""
        key = kind.encode()
        if key not in self._dtypes:
            dtype = kind.dtype
            is_usual = (
                dtype.kind in "iuf" and not dtype.metadata and kind == h5py.h5t.py_create(dtype)
            )
            self._dtypes[key] = dtype if is_usual else None
        return self._dtypes[key]


class SmallDataset(StoredArray):
    """The dataset at a `Place`. It is opened only for what its elements cannot tell."""

    def __init__(self, label: str, file: GuardedFile, place: Place) -> None:
        self.label, self.shape, self.dtype = label, place.shape, place.dtype
        self._file, self._place = file, place

    @cached_property
    def _opened(self) -> DatasetEntry:
        return DatasetEntry(self.label, self._file, self._file.dereference(self._place.reference))

    @cached_property
    def fields(self) -> dict[str, str]:  # type: ignore[override]
        return self._opened.fields

    def prepare(self, axes: object) -> None:
        """Do nothing: the dataset is known to lie within the file."""

    def read_into(self, out: Array, block: Block) -> None:
        data = self._file.source.read(
            self._place.offset, math.prod(self.shape) * self.dtype.itemsize
        )
        self._file.check_unchanged()
        copy_into(out, view_of(np.frombuffer(data, self.dtype).reshape(self.shape), block))

    def locate(self, index: Index) -> Location:
        return self._opened.locate(index)

    def index_at(self, offset: int) -> tuple[tuple[int, ...], bool] | None:
        return self._opened.index_at(offset)
