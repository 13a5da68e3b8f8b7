"""A netCDF-4 file, with the variables and attributes that the netCDF library would show.

It is HDF5, with these conventions:

- A dimension is a dataset that is marked as a "dimension scale", and is attached to each axis that
  uses it. If there is a variable of that name along it, the *coordinate*, the two are one dataset.
  Otherwise the dimension is *bare*: the dataset holds no data, and its `NAME` says so.
- Any other variable with a dimension's name is stored as `_nc4_non_coord_` and that name.
- A dimension that can grow is *unlimited*. Its length is that of the longest variable along it, and
  the others read as if they were filled up to that.
- A number in an attribute is an array of one, and text is mostly bytes in UTF-8.
"""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import h5py
import numpy as np

from colmajor._memory.blocks import Block, shape_of
from colmajor._memory.dtypes import Array
from colmajor._storage.derived import Derived, DerivedDocument
from colmajor._storage.model import Dimension, Entry, Group, Openers, StoredArray, UnreadableError
from colmajor._storage.selection import Indices
from colmajor._storage.text import as_variable_text, is_variable_text
from colmajor.hdf5._entry import DatasetEntry

NOT_A_COORDINATE = "_nc4_non_coord_"


def enclosing_groups(name: str) -> Iterator[str]:
    """Yield the groups in which a variable's dimensions are looked for, from its own upwards.

    >>> list(enclosing_groups("model/run/t"))
    ['model/run', 'model', '/']
    """
    while name := name.rpartition("/")[0]:
        yield name
    yield "/"


class NetcdfFile(DerivedDocument):
    """The groups and variables of an HDF5 document that the netCDF library wrote."""

    format_attributes = ("_nc3_strict",)

    def array(self, name: str | None = None) -> StoredArray:
        if name is None and self.sole_name is None:
            return super().array()
        found = self.stored.array(name)
        assert isinstance(found, DatasetEntry)
        if name is None or not found.is_bare_dimension():
            return self._variable((name or "").strip("/"), found)
        if name.strip("/") not in self.entries():
            cause = f"{name!r} is a dimension of length {found.shape[0]}, and has no variable"
            raise KeyError(f"{self.path}: {cause}")
        return super().array(name.strip("/"))

    def entries(self) -> Mapping[str, Callable[[], Entry]]:
        return Openers(self._stored_names, self._open)

    @cached_property
    def _stored_names(self) -> dict[str, str]:
        """The name in HDF5 of each group and variable."""
        bare = {name for name, dataset in self._datasets() if dataset.is_bare_dimension()}
        names = (name for name in self.stored.entries() if name not in bare)
        return {name.replace(NOT_A_COORDINATE, ""): name for name in names}

    def _datasets(self) -> Iterator[tuple[str, DatasetEntry]]:
        """Yield each dataset that can be opened, with its name."""
        for name, open_entry in self.stored.entries().items():
            with suppress(UnreadableError):
                if isinstance(entry := open_entry(), DatasetEntry):
                    yield name, entry

    def _open(self, name: str) -> Entry:
        entry = self.stored.entries()[self._stored_names[name]]()
        if isinstance(entry, DatasetEntry):
            return self._variable(name, entry)
        if not isinstance(entry, Group):
            return entry
        group = Group(entry.label, "HDF5", _library_attributes(entry))
        group.dimensions = self._dimensions[name]
        return group

    def _variable(self, name: str, dataset: DatasetEntry) -> StoredArray:
        """Return a dataset as a variable."""
        names, shape = self._dimension_names(dataset), list(dataset.shape)
        for axis, largest in enumerate(dataset.storage.largest_shape if names else ()):
            if largest == h5py.h5s.UNLIMITED:  # only then must the other variables be looked at
                home = _home(self._dimensions, name, names[axis])
                shape[axis] = max(shape[axis], home[names[axis]].length if home else 0)
        variable = _Variable(dataset, tuple(shape), names)
        is_text = is_variable_text(dataset.dtype)
        return as_variable_text(variable, h5py.string_dtype()) if is_text else variable

    def _dimension_names(self, dataset: DatasetEntry) -> tuple[str, ...]:
        """Return the names of a variable's axes.

        No scale can be attached to a scale, so a coordinate with several axes has only numbers.
        """
        if len(dataset.shape) > 1 and dataset.is_scale():
            numbers = np.ravel(dataset.attribute(b"_Netcdf4Coordinates"))
            if len(numbers) == len(dataset.shape):
                return tuple(self._names_by_number.get(number, "") for number in numbers.tolist())
        return dataset.dimension_names()

    @cached_property
    def _names_by_number(self) -> dict[int, str]:
        return {
            np.ravel(dataset.attribute(b"_Netcdf4Dimid"))[0]: posixpath.basename(name)
            for name, dataset in self._datasets()
            if dataset.is_scale()
        }

    @cached_property
    def _dimensions(self) -> dict[str, dict[str, Dimension]]:
        """The dimensions that each group defines."""
        found: dict[str, dict[str, Dimension]] = defaultdict(dict)
        growing = []
        for name, dataset in self._datasets():
            can_grow = [side == h5py.h5s.UNLIMITED for side in dataset.storage.largest_shape]
            if dataset.is_scale():
                group, _, leaf = name.rpartition("/")
                found[group or "/"][leaf] = Dimension(dataset.shape[0], can_grow[0])
            if any(can_grow):
                growing.append((name, self._dimension_names(dataset), dataset.shape))
        for name, names, shape in growing:
            for dimension, length in zip(names, shape, strict=False):
                if (home := _home(found, name, dimension)) and home[dimension].is_unlimited:
                    home[dimension] = Dimension(max(length, home[dimension].length), True)
        return found


def _home(
    dimensions: Mapping[str, dict[str, Dimension]], variable: str, name: str
) -> dict[str, Dimension] | None:
    """Return the dimensions of the nearest group that defines one of this name for a variable."""
    groups = (dimensions.get(group, {}) for group in enclosing_groups(variable))
    return next((group for group in groups if name in group), None)


class _Variable(Derived):
    """A dataset with netCDF's attributes, and filled up to the lengths of its dimensions."""

    def __init__(
        self, dataset: DatasetEntry, shape: tuple[int, ...], names: tuple[str, ...]
    ) -> None:
        super().__init__(dataset, _library_attributes(dataset))
        self.shape, self._names = shape, names

    def dimension_names(self) -> tuple[str, ...]:
        return self._names

    def is_variable(self) -> bool:
        return True

    def read_selection(
        self, out: Array, axes: Sequence[Indices], fields: Sequence[str], memory: int, threads: int
    ) -> None:
        if self.shape == self.stored.shape:
            self.stored.read_selection(out, axes, fields, memory, threads)
        else:
            super().read_selection(out, axes, fields, memory, threads)

    def read_irregular(self, selection: object) -> Array | None:
        return self.stored.read_irregular(selection)

    def read_into(self, out: Array, block: Block) -> None:
        sides = zip(block, self.stored.shape, strict=True)
        held = tuple(slice(min(side.start, end), min(side.stop, end)) for side, end in sides)
        if held != block:
            nothing = "" if self.dtype.hasobject else 0
            out[...] = nothing if self.fill_value() is None else self.fill_value()
            out = out[tuple(slice(length) for length in shape_of(held))]
        self.stored.read_into(out, held)


def _library_attributes(entry: Entry) -> dict[str, Any]:
    """Return an entry's attributes as the netCDF library gives them."""
    attributes = entry.attributes()
    return {key: _library_value(attributes[key]) for key in attributes if key != "_nc3_strict"}


def _library_value(value: Any) -> Any:
    """Return an attribute with one number as a scalar, and with text as str if it is UTF-8."""
    if isinstance(value, h5py.Empty):
        return "" if value.dtype.kind == "S" else np.empty(0, value.dtype)
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.flat[0]
    if isinstance(value, bytes):
        with suppress(UnicodeError):
            return value.decode()
    return value
