"""What it takes to make an HDF5 file a netCDF-4 file. The conventions are in _netcdf.py."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Container, Mapping
from typing import Any

import h5py
import numpy as np

from colmajor import __version__
from colmajor._memory.blocks import Block
from colmajor._memory.casting import cast
from colmajor._memory.copy import copy_into
from colmajor._memory.dtypes import Array, DType
from colmajor._storage.derived import Converted, Derived
from colmajor._storage.meaning import MISSING_ATTRIBUTES
from colmajor._storage.model import Dimension, StoredArray
from colmajor._storage.text import as_variable_text, is_variable_text
from colmajor._storage.writing import OutputArray, is_unicode
from colmajor.hdf5._inspect.attributes import BARE_DIMENSION, DIMENSION_ATTRIBUTES, SCALE_ATTRIBUTES
from colmajor.hdf5._netcdf import NOT_A_COORDINATE, enclosing_groups

_TYPES = {"i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8", "S1"}
# It begins with a letter, a digit or "_", has no control character, and does not end in a space.
_NAME = re.compile(r"[\w\x80-\U0010ffff][^\x00-\x1f\x7f/]*(?<! )")
_MAX_NAME_BYTES = 255


def holds(dtype: DType) -> bool:
    """Is this one of netCDF's own types? Records, enums and complex numbers are not."""
    return dtype.str[1:] in _TYPES or is_variable_text(dtype)


def holds_name(name: str, others: Container[str]) -> bool:
    """Is each part of this path a name in netCDF?"""
    return NOT_A_COORDINATE not in name and all(map(_is_name, name.split("/")))


def _is_name(name: str) -> bool:
    is_sound = is_unicode(name) and len(name.encode()) <= _MAX_NAME_BYTES
    return is_sound and _NAME.fullmatch(name) is not None


def holds_attribute(owner: str, key: str, value: object) -> bool:
    """Can netCDF store this attribute? It has text, and lists of text or of numbers."""
    try:
        _encoded(value)
    except (TypeError, ValueError):
        return False
    return _is_name(key) and key not in (*DIMENSION_ATTRIBUTES, *SCALE_ATTRIBUTES)


def _encoded(value: object) -> Any:
    """Return an attribute as h5py must write it for netCDF, or raise TypeError or ValueError."""
    if isinstance(value, h5py.Empty):
        return value
    array = np.asarray(value, object if isinstance(value, list) else None)
    items = array.ravel().tolist()
    if array.ndim > 1:
        raise TypeError("an attribute has one axis")
    if items and all(isinstance(item, str | bytes) for item in items):
        texts = [item.encode() if isinstance(item, str) else item for item in items]
        if array.ndim == 0 and texts[0].isascii():
            return np.bytes_(texts[0]) if texts[0] else h5py.Empty("S1")
        if any(b"\0" in text for text in texts):
            raise ValueError("a string ends at its first NUL")
        return np.array(texts, h5py.string_dtype())
    numbers = np.array(value, ndmin=1)
    if not holds(numbers.dtype):
        raise TypeError(f"no attribute holds {numbers.dtype}")
    return numbers if numbers.size else h5py.Empty(numbers.dtype)


def write_attributes(item: h5py.Group | h5py.Dataset, attributes: Mapping[str, Any]) -> None:
    """Write attributes as netCDF has them."""
    for key, value in attributes.items():
        try:
            item.attrs[key] = _encoded(_typed_mark(item, key, value))
        except (TypeError, ValueError):  # an .h5 file takes more than netCDF does
            item.attrs[key] = value


def _typed_mark(item: h5py.Group | h5py.Dataset, key: str, value: Any) -> Any:
    """Return a mark of missing data in its variable's type, and any other attribute as it is.

    netCDF demands that of `_FillValue`. A number from JSON has no type of its own.
    """
    is_untyped = key in MISSING_ATTRIBUTES and isinstance(value, int | float | list)
    if not isinstance(item, h5py.Dataset) or not (is_untyped or key == "_FillValue"):
        return value
    if item.dtype.kind in "iuf":
        return cast(np.array(value, ndmin=1), item.dtype.newbyteorder("="))
    return [value] if is_variable_text(item.dtype) and isinstance(value, str) else value


def represent(array: StoredArray) -> StoredArray:
    """Return truth values and text in the forms in which xarray writes them."""
    if array.dtype.kind == "b":
        attributes = {**array.attributes(), "dtype": "bool"}
        return Converted(array, np.dtype("i1"), lambda values: values.astype("i1"), attributes)
    if array.dtype.kind == "S" and array.dtype.itemsize > 1:
        return _Characters(array)
    return as_variable_text(array, h5py.string_dtype()) if array.dtype.kind in "UT" else array


class _Characters(Derived):
    """Strings of bytes as single characters, along one more axis."""

    def __init__(self, stored: StoredArray) -> None:
        super().__init__(stored)
        width = stored.dtype.itemsize
        self.shape, self.dtype, self.order = (*stored.shape, width), np.dtype("S1"), "C"
        self.chunks = stored.chunks and (*stored.chunks, width)

    def dimension_names(self) -> tuple[str, ...]:
        names = self.stored.dimension_names() or ("",) * len(self.stored.shape)
        return (*names, f"string{self.shape[-1]}")

    def fill_value(self) -> None:
        return None

    def read_into(self, out: Array, block: Block) -> None:
        strings = self.stored.values_in(block[:-1])
        copy_into(out, strings[..., np.newaxis].view(self.dtype)[..., block[-1]])


class Layout:
    """The groups and dimensions of a new netCDF-4 file. `finish` ties the variables to them."""

    def __init__(self, file: h5py.File, given: Mapping[str, Mapping[str, Dimension]]) -> None:
        self._file = file
        self._dimensions = {  # by path
            posixpath.join(group, name).lstrip("/"): dimension
            for group, dimensions in given.items()
            for name, dimension in dimensions.items()
        }
        self._axes: dict[str, list[str]] = defaultdict(list)  # each variable's dimensions, as paths
        file.attrs["_NCProperties"] = np.bytes_(f"version=2,colmajor={__version__}")

    def group(self, name: str) -> h5py.Group:
        """Return a group, which is made with those above it if need be."""
        group = self._file
        for part in filter(None, name.split("/")):
            group = group[part] if part in group else group.create_group(part, track_order=True)
        return group

    def add_variable(self, array: OutputArray) -> dict[str, Any]:
        """Find or define an array's dimensions, and return the options for its dataset."""
        group, _, leaf = array.name.rpartition("/")
        self.group(group)
        names = array.dimension_names or ("",) * len(array.shape)
        for axis, (name, length) in enumerate(zip(names, array.shape, strict=True)):
            path = self._dimension(array.name, name or f"{leaf}_dim{axis}", length)
            self._axes[array.name].append(path)
        options: dict[str, Any] = {"track_order": True}
        dimensions = [self._dimensions[path] for path in self._axes.get(array.name, ())]
        if any(dimension.is_unlimited for dimension in dimensions):
            options["maxshape"] = [None if x.is_unlimited else x.length for x in dimensions]
        if "_FillValue" in array.attributes and array.dtype.kind in "iuf":
            try:
                mark = np.array(array.attributes["_FillValue"], ndmin=1)
                options["fillvalue"] = cast(mark, array.dtype).item()
            except ValueError:
                raise ValueError(f"the _FillValue of {array.name!r} is no {array.dtype}") from None
        return options

    def _dimension(self, variable: str, name: str, length: int) -> str:
        """Return the path of the dimension for one axis: an enclosing group's, or a new one."""
        paths = [posixpath.join(group, name).lstrip("/") for group in enclosing_groups(variable)]
        nearest = next((path for path in paths if path in self._dimensions), "")
        if nearest and self._dimensions[nearest].length == length:
            return nearest
        if nearest == paths[0]:
            other = self._dimensions[nearest].length
            cause = f"has the length {length} in {variable!r}, but {other} in the same group"
            raise ValueError(f"the dimension {name!r} {cause}: leave one out with --leave-out")
        if not _is_name(name):
            raise ValueError(f"netCDF has no place for the dimension name {name!r} of {variable!r}")
        # To netCDF, a length of 0 means unlimited.
        self._dimensions[paths[0]] = Dimension(length, is_unlimited=not length)
        return paths[0]

    def finish(self) -> None:
        """Make a scale for each dimension, and attach it to each axis that uses it."""
        numbers = {path: number for number, path in enumerate(self._dimensions)}
        variables = {name: self._file[name].ref for name in self._axes if name in self._file}
        for path, number in numbers.items():
            self._make_scale(path).attrs["_Netcdf4Dimid"] = np.int32(number)
        for name, reference in variables.items():
            dataset, paths = self._file[reference], self._axes[name]
            dataset.attrs["_Netcdf4Coordinates"] = np.array([numbers[x] for x in paths], np.int32)
            if not dataset.is_scale:
                for axis, path in zip(dataset.dims, paths, strict=True):
                    axis.attach_scale(self._file[path])

    def _make_scale(self, path: str) -> h5py.Dataset:
        """Return the dataset for a dimension: its coordinate, or else a placeholder."""
        group_name, _, name = path.rpartition("/")
        group = self.group(group_name)
        if name in group and self._axes.get(path, [""])[0] == path:
            group[name].make_scale(name)
            return group[name]
        if isinstance(group.get(name), h5py.Group):
            raise ValueError(f"in netCDF, {path!r} cannot be both a group and a dimension")
        if name in group:
            group.move(name, NOT_A_COORDINATE + name)
        length, is_unlimited = self._dimensions[path]
        largest = (None,) if is_unlimited else None
        scale = group.create_dataset(name, (length,), ">f4", maxshape=largest, track_order=True)
        scale.make_scale(f"{BARE_DIMENSION}{length:10}")
        return scale
