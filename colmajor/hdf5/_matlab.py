"""A MATLAB 7.3 file, with the variables that MATLAB would load from it.

It is HDF5 with a header of MATLAB's in the user block. Each variable has its class in the attribute
`MATLAB_class`, and is stored so:

=============  ======================================================================
an array       a dataset with the axes in reverse; if complex, of records (real, imag)
an empty one   a dataset that holds its shape, marked `MATLAB_empty`
a cell array   a dataset of references to variables in the group `#refs#`
a struct       a group with a variable for each field
many structs   a group with a dataset of references for each field, which has no class
sparse         a group of `data`, `ir` and `jc`; `MATLAB_sparse` is the number of rows
an object      numbers that point into the undocumented group `#subsystem#`
=============  ======================================================================

The names that these get are in _storage/matlab.py.
"""

from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import h5py
import numpy as np

from colmajor._storage.derived import Constant, Converted, Derived, DerivedDocument, interpreted
from colmajor._storage.matlab import CLASSES, Sparse, element_name, matlab_meaning, object_error
from colmajor._storage.model import (
    Document,
    Entry,
    Group,
    StoredArray,
    UnreadableError,
    entry_label,
)
from colmajor._storage.read import read_all
from colmajor._system import MAX_RANK
from colmajor._text import close_names
from colmajor.hdf5._entry import DatasetEntry, errors_as_unreadable
from colmajor.hdf5._file.guard import GuardedFile, ObjectID, OpenFile, address_of, open_object
from colmajor.hdf5._file.open import H5PY_ERRORS, decoded
from colmajor.hdf5._inspect.attributes import attribute_value, portable_attributes

_HIDDEN = (b"#refs#", b"#subsystem#")
Members = Mapping[str, Callable[[], Entry]]


def is_matlab(file: OpenFile) -> bool:
    """Return whether a file has MATLAB's header or, where that is out of reach, its attributes."""
    if isinstance(file, GuardedFile):
        return file.source.read(0, 6) == b"MATLAB"
    with suppress(*H5PY_ERRORS):
        members = file.root.values() if file.root.userblock_size else ()
        return any("MATLAB_class" in member.attrs for member in members)
    return False


class _Container(Group):
    """A struct, a cell array or the file itself."""

    def __init__(self, label: str, members: Members, attributes: Mapping[str, Any]) -> None:
        super().__init__(label, "HDF5", attributes)
        self.members = members


def _members(entry: Entry) -> Members:
    """Return what has names below an entry's own."""
    if isinstance(entry, Sparse):
        return {name: partial(entry.parts.__getitem__, name) for name in entry.parts}
    return entry.members if isinstance(entry, _Container) else {}


class MatlabFile(DerivedDocument):
    """The variables at or below `top`, which is an object of `file`."""

    def __init__(self, stored: Document, file: OpenFile, top: ObjectID) -> None:
        super().__init__(stored)
        self.is_whole_file = False
        self._file, self._top = file, partial(self._open, "", lambda: top)
        self._names: dict[int, str] = {}  # of the containers that were opened, by address

    def array(self, name: str | None = None) -> StoredArray:
        """Open a variable or a part of one. Only the containers on the way to it are read."""
        entry = self._top()
        if name is None and not isinstance(entry, StoredArray):
            return super().array()
        for step in filter(None, (name or "").split("/")):
            members = _members(entry)
            if step not in members:
                hint = close_names(step, members)
                raise KeyError(f"{self.path}: no variable {name!r}; in place of {step!r}, {hint}")
            entry = members[step]()
        if not isinstance(entry, StoredArray):
            inside = close_names("", (f"{name}/{step}" for step in _members(entry)))
            raise KeyError(f"{self.path}: {name!r} is a struct or a cell array; in it {inside}")
        return entry

    def entries(self) -> Members:
        return self._entries

    @cached_property
    def _entries(self) -> Members:
        self._file.check()
        entries: dict[str, Callable[[], Entry]] = {}
        todo: deque[tuple[str, Callable[[], Entry]]] = deque([("", self._top)])
        while todo:
            name, open_entry = todo.popleft()
            entries[name or "/"] = open_entry
            with suppress(UnreadableError):  # it raises again for whoever opens it
                entry = open_entry()
                todo += ((_below(name, key), member) for key, member in _members(entry).items())
                if isinstance(entry, Sparse):  # in full it might fit on no disk
                    entries[name or "/"] = partial(Group, entry.label, "HDF5", {})
        return entries

    def _open(self, name: str, find: Callable[[], ObjectID]) -> Entry:
        """Open the object that `find` gives as the variable, or the part of one, called `name`."""
        label = entry_label(self.path, name or "/")
        with errors_as_unreadable(self._file, label, "cannot be opened"):
            item = find()
            kind = str(self._attribute(item, "class") or "")
            is_object = kind not in (*CLASSES, "", "struct", "cell", "canonical empty")
            if is_object or self._attribute(item, "object_decode"):
                raise object_error(label, kind)
            attributes = {
                key: value
                for key, value in portable_attributes(item).items()
                if not key.startswith("MATLAB_") and key != "H5PATH"
            }
            is_dataset = isinstance(item, h5py.h5d.DatasetID)
            if is_dataset and self._attribute(item, "empty"):
                return self._empty(DatasetEntry(label, self._file, item), kind)
            if is_dataset and kind != "cell":
                array = DatasetEntry(label, self._file, item)
                return interpreted(Derived(array, attributes), array.meaning()) if kind else array
            if self._attribute(item, "sparse") is not None:
                return self._sparse(label, item, kind)
            first = self._names.setdefault(address_of(item), name)
            if first != name:  # following it might never end
                raise UnreadableError(label, f"damaged: it is {first or '/'!r} again")
            if is_dataset:  # a cell array
                return _Container(label, self._openers(name, self._references(item)), attributes)
            return _Container(label, self._fields(name, item), attributes)

    def _attribute(self, item: ObjectID, name: str) -> Any:
        return attribute_value(self._file, item, f"MATLAB_{name}".encode())

    def _empty(self, stored: StoredArray, kind: str) -> StoredArray:
        """Return the empty array whose shape `stored` holds."""
        is_shape = len(stored.shape) == 1 and stored.shape[0] <= MAX_RANK
        shape = read_all(stored).tolist() if is_shape else [1]
        if 0 not in shape:  # a struct with no fields is stored as if it were empty
            shape = [0, 0]
        return Constant(stored, np.empty(shape, CLASSES.get(kind, float)))

    def _sparse(self, label: str, group: ObjectID, kind: str) -> Sparse:
        """Return a sparse matrix. If it is all zeros, `data` and `ir` are not stored."""

        def part(name: bytes) -> DatasetEntry:
            return DatasetEntry(label, self._file, _own_member(group, name))

        jc = part(b"jc")
        data: StoredArray = Constant(jc, np.empty(0, CLASSES.get(kind, float)))
        ir: StoredArray = Constant(jc, np.empty(0, jc.dtype))
        if group.links.exists(b"data"):
            data, ir = part(b"data"), part(b"ir")
            if meaning := matlab_meaning(kind, data.dtype):
                data = Converted(data, meaning.dtype, meaning.values_of)
        return Sparse(label, int(self._attribute(group, "sparse")), data, ir, jc)

    def _references(self, dataset: ObjectID) -> dict[str, Callable[[], ObjectID]]:
        """Return a call that opens each target of a dataset of references, by element's name."""
        references = read_all(DatasetEntry(self.path.name, self._file, dataset)).T
        return {
            element_name(index): partial(self._file.dereference, reference)
            for index, reference in np.ndenumerate(references)
        }

    def _fields(self, name: str, group: ObjectID) -> Members:
        """Return the fields of one struct, or the structs of a struct array."""
        keys = [key for key in group if key not in _HIDDEN]
        fields = {decoded(key): partial(_own_member, group, key) for key in keys}
        if self._attribute(group, "class") != "struct" or not self._is_field_of_many(fields):
            return self._openers(name, fields)
        structs: dict[str, dict[str, Callable[[], ObjectID]]] = {}
        for field, find in fields.items():
            for element, target in self._references(find()).items():
                structs.setdefault(element, {})[field] = target

        def open_struct(element: str) -> Entry:
            path = _below(name, element)
            members = self._openers(path, structs[element])
            return _Container(entry_label(self.path, path), members, {})

        return {element: partial(open_struct, element) for element in structs}

    def _is_field_of_many(self, fields: Mapping[str, Callable[[], ObjectID]]) -> bool:
        """Return whether a struct's first field has a value for each of several structs."""
        first = next((find() for find in fields.values()), None)
        is_references = isinstance(first, h5py.h5d.DatasetID) and h5py.check_ref_dtype(first.dtype)
        return bool(is_references) and self._attribute(first, "class") is None

    def _openers(self, name: str, finders: Mapping[str, Callable[[], ObjectID]]) -> Members:
        return {key: partial(self._open, _below(name, key), find) for key, find in finders.items()}


def _below(name: str, member: str) -> str:
    return f"{name}/{member}" if name else member


def _own_member(group: ObjectID, name: bytes) -> ObjectID:
    """Open a member of a group, unless it is a link, which could lead to any file."""
    if group.links.get_info(name).type != h5py.h5l.TYPE_HARD:
        raise ValueError("it is a link, which MATLAB does not follow")
    return open_object(group, name)
