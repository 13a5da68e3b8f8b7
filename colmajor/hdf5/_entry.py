"""The datasets and groups of an HDF5 file, as the entries of a document."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from colmajor._memory.blocks import Block
from colmajor._memory.casting import CastError
from colmajor._memory.copy import copy_into, view_of
from colmajor._memory.dtypes import Array, DType
from colmajor._memory.strides import Index
from colmajor._storage.location import Location
from colmajor._storage.meaning import Meaning
from colmajor._storage.model import DecodedBlock, Group, StoredArray, UnreadableError, decoded_chunk
from colmajor._storage.selection import Indices
from colmajor.hdf5._bit_fields import has_bit_fields
from colmajor.hdf5._dataset import Storage, enum_labels, plain_dtype
from colmajor.hdf5._file.external import files_of, missing_data
from colmajor.hdf5._file.guard import GuardedFile, ObjectID, OpenFile, name_of, reference_to
from colmajor.hdf5._file.open import H5PY_ERRORS, damage_reported
from colmajor.hdf5._file.walk import kind_of
from colmajor.hdf5._inspect.attributes import (
    attribute_fields,
    attribute_value,
    dimension_names,
    has_dimensions,
    is_bare_dimension,
    is_scale,
    meaning_of,
    portable_attributes,
)
from colmajor.hdf5._inspect.locate import GuardedStorage, element_at, locate
from colmajor.hdf5._io.array import SMALL_READ_BYTES, Hdf5Array


class DatasetEntry(Hdf5Array):
    """A dataset as an entry of a document. To reading its values, it adds offsets and attributes.

    It opens nothing until it is needed, so `locate` works even where NumPy has no type for the
    dataset, or the file is cut off. What cannot be read raises UnreadableError.
    """

    def __init__(
        self, label: str, file: OpenFile, dataset: h5py.h5d.DatasetID, *, linked: bool = False
    ) -> None:
        """`linked` says that an external link led to it, so that `file` is not the document's."""
        self.label, self._file, self._linked = label, file, linked
        with damage_reported(file.path, "damaged dataset", file.explain):
            if isinstance(file, GuardedFile):
                self._set_storage(GuardedStorage(file, dataset))
            else:
                self._set_storage(Storage(dataset))

    @cached_property
    def dataset(self) -> h5py.Dataset:
        """The dataset to read from: without the guard, which is slow, wherever that is safe.

        Values of variable length lie in heaps, so they are read within it.
        """
        file, dataset = self._file, self.storage.dataset
        file.check()
        with self._errors_explained():
            if self.storage.is_in_other_files or not self.dtype.hasobject:
                dataset = file.unguarded(dataset)
            return h5py.Dataset(dataset)

    def prepare(self, axes: Sequence[Indices]) -> None:
        _ = self.dataset
        super().prepare(axes)

    def _check_other_files(self, axes: Sequence[Indices]) -> None:
        with self._errors_explained():
            if lack := missing_data(self.storage.dataset, axes):
                raise UnreadableError(self.label, lack)

    def check_unchanged(self) -> None:
        self._file.check_unchanged()

    def _errors_explained(self) -> AbstractContextManager[None]:
        return errors_as_unreadable(self._file, self.label, "cannot be read")

    def _guarded_storage(self) -> GuardedStorage:
        """Return the storage with its offsets, or raise ValueError if the file has none."""
        self._file.guarded()  # raises for a borrowed file
        assert isinstance(self.storage, GuardedStorage)
        return self.storage

    def locate(self, index: Index) -> Location:
        storage = self._guarded_storage()
        location = locate(storage, index)
        if self._linked:
            path = storage.file.path
            note = f"in {path.name}, by an external link: {location.note}"
            return replace(location, exact=False, note=note, _path=location._path or path)
        found = storage.file.source.in_file(location)
        member_offset = found.offset - location.offset  # if the HDF5 file lies in an archive
        if found.exact and member_offset:
            return replace(found, note=f"{member_offset} + {found.note}")
        return found

    def index_at(self, offset: int) -> tuple[tuple[int, ...], bool] | None:
        storage = self._guarded_storage()
        origin = storage.file.source.in_file(Location(0, 0))  # in an archive, it begins further in
        if self._linked or not origin.exact:
            return None
        return element_at(storage, offset - origin.offset)

    def decoded(self, index: tuple[int, ...]) -> DecodedBlock | None:
        storage = self._guarded_storage()
        if not storage.filters or self.dtype.hasobject:
            return None
        found = decoded_chunk(self, index, range(len(index)), self.dtype)
        with self._errors_explained():
            chunk = storage.chunk(found.corner[: len(storage.shape)])
        return found if chunk and storage.applied(chunk) else None

    def attributes(self) -> Mapping[str, Any]:
        return portable_attributes(self.storage.dataset)

    def attribute(self, name: bytes) -> Any:
        """Return one attribute, even one about dimensions, or None if it cannot be had."""
        return attribute_value(self._file, self.storage.dataset, name)

    def _stated_meaning(self) -> Meaning | None:
        return meaning_of(self._file, self.storage.dataset)

    def is_scale(self) -> bool:
        """Does it define a dimension, along its first axis?"""
        return bool(self.storage.shape) and is_scale(self._file, self.storage.dataset)

    def is_bare_dimension(self) -> bool:
        """Does it only stand in for a netCDF dimension that has no variable?"""
        return self.is_scale() and is_bare_dimension(self._file, self.storage.dataset)

    def is_variable(self) -> bool:
        return bool(self.shape) and has_dimensions(self._file, self.storage.dataset)

    def files(self) -> list[Path]:
        with self._errors_explained():
            others = files_of(self.storage.dataset) if self.storage.is_in_other_files else []
        return [self._file.path, *others] if self._linked else others

    def fill_value(self) -> Any:
        is_set = self.storage.properties.fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED
        # h5py cannot read the fill value of items that are arrays, or hold pointers or bit fields.
        has_pointers = self.dtype.hasobject and not h5py.check_string_dtype(self.dtype)
        is_array = self.storage.dataset.dtype.subdtype is not None
        if not is_set or has_pointers or is_array or has_bit_fields(self.storage.type):
            return None
        with self._errors_explained():
            value = h5py.Dataset(self.storage.dataset).fillvalue
        return value if any(value if self.dtype.hasobject else value.tobytes()) else None

    def dimension_names(self) -> tuple[str, ...]:
        def path_of(reference: h5py.Reference) -> str:
            """Return the name of the object that a reference points to, or nothing."""
            with suppress(*H5PY_ERRORS):
                return name_of(self._file.dereference(reference))
            return ""

        names = dimension_names(self._file, self.storage.dataset, path_of)
        if not names:
            return ()
        return tuple(names) + ("",) * (len(self.shape) - len(names))  # an item's axes have none

    @cached_property
    def dtype(self) -> DType:  # type: ignore[override]
        with errors_as_unreadable(self._file, self.label, "has no type in NumPy"):
            items: Array = np.empty(0, self.storage.dataset.dtype)
        return items.dtype

    @cached_property
    def fields(self) -> dict[str, str]:  # type: ignore[override]
        storage = self.storage
        self._file.check()
        fields = object_fields(self._file, self.label, storage.dataset)
        if storage.is_null:
            return fields | {"shape": "null"}
        limits = tuple(None if n == h5py.h5s.UNLIMITED else n for n in storage.largest_shape)
        return fields | {
            "shape": str(self.shape),
            "fortran_order": "False",
            "maxshape": str(limits) if limits != storage.shape else "the shape",
            "chunks": str(storage.chunk_shape or None),
            "filters": ", ".join(f.stored_name for f in storage.filters) or "none",
        }


class GroupEntry(Group):
    """A group whose attributes are read only when they are asked for."""

    def __init__(self, label: str, file: OpenFile, group: ObjectID) -> None:
        self.label, self.fields = label, object_fields(file, label, group)
        self._file, self._group = file, group

    def files(self) -> list[Path]:
        return [self._file.path]

    def attributes(self) -> Mapping[str, Any]:
        return portable_attributes(self._group)


def object_fields(file: OpenFile, label: str, item: ObjectID) -> dict[str, str]:
    """Return an object's kind, attributes and type as text, for `diff` to compare."""
    with errors_as_unreadable(file, label, "cannot be opened"):
        fields = {"format": "HDF5", "kind": kind_of(item), **attribute_fields(item)}
    if fields["kind"] != "group":
        with errors_as_unreadable(file, label, "has no type in NumPy"):
            fields["descr"] = repr(item.dtype if item.dtype.names else item.dtype.base.str)
            if labels := enum_labels(item.dtype):
                fields["labels"] = labels
    return fields


@contextmanager
def errors_as_unreadable(file: OpenFile, label: str, what: str) -> Iterator[None]:
    """Turn h5py's errors into UnreadableError, so that the other entries can still be read."""
    try:
        yield
    except (UnreadableError, CastError):
        raise
    except H5PY_ERRORS as error:
        cause = file.explain(error).removeprefix(f"{file.path}: ")
        raise UnreadableError(label, f"{what}: {cause}") from None


# ---- A short way to the small, plain datasets of which some files have thousands
#
# HDF5 takes longer to open such a dataset than to read it, and a conversion would open it three
# times. So where it lies is noted when the file is listed, and it is then read as a .npy would be.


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
        file, is_dataset = self._file, isinstance(item, h5py.h5d.DatasetID)
        if not (is_dataset and isinstance(file, GuardedFile) and file.is_watched):
            return None
        with suppress(*H5PY_ERRORS):
            offset, size = item.get_offset(), item.get_storage_size()
            if offset is None or not 0 < size <= SMALL_READ_BYTES or h5py.h5a.get_num_attrs(item):
                return None
            properties, dtype = item.get_create_plist(), self._dtype_of(item)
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

    def _dtype_of(self, dataset: h5py.h5d.DatasetID) -> DType | None:
        """Return a dataset's dtype, if that is a number which HDF5 would not have to convert."""
        key = dataset.get_type().encode()
        if key not in self._dtypes:
            dtype = plain_dtype(dataset)
            is_usual = dtype is not None and dtype.kind in "iuf" and not dtype.metadata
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
        nbytes = math.prod(self.shape) * self.dtype.itemsize
        data = self._file.source.read(self._place.offset, nbytes)
        self._file.check_unchanged()
        copy_into(out, view_of(np.frombuffer(data, self.dtype).reshape(self.shape), block))

    def locate(self, index: Index) -> Location:
        return self._opened.locate(index)

    def index_at(self, offset: int) -> tuple[tuple[int, ...], bool] | None:
        return self._opened.index_at(offset)
