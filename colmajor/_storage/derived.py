"""Arrays and documents that are made from stored ones, a block at a time, as they are read.

They are `StoredArray`s and `Document`s themselves, so no operation needs to know of them.
`interpreted` is the one that matters most: it gives an array the values that it stands for.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from colmajor._memory.blocks import Block, axis_order, blocks, fit_block
from colmajor._memory.casting import CastError
from colmajor._memory.copy import copy_into, view_of
from colmajor._memory.dtypes import Array, DType
from colmajor._memory.equality import element_text
from colmajor._memory.scratch import Scratch
from colmajor._memory.strides import Index
from colmajor._storage.description import Description
from colmajor._storage.flat import array_fields
from colmajor._storage.location import Location
from colmajor._storage.meaning import Meaning, unpacked_attributes
from colmajor._storage.model import (
    AS_STORED,
    Document,
    Entry,
    Link,
    Openers,
    StoredArray,
    UnreadableError,
    choose_name,
)
from colmajor._storage.selection import Indices

_CONVERTED_AT_ONCE = 1 << 15  # elements, so that each step finds the last one's result in the cache


def interpreted(array: StoredArray, meaning: Meaning | None = None) -> StoredArray:
    """Return an array with the values that it stands for, by its own meaning or the given one."""
    meaning = meaning or array.meaning()
    if meaning is None:
        return array
    attributes = unpacked_attributes(array.attributes(), meaning)
    if meaning != Meaning(array.dtype, reverses_axes=meaning.reverses_axes):
        array = Converted(array, meaning.dtype, meaning.values_of, attributes)
    return Transposed(array, attributes) if meaning.reverses_axes else array


def open_as_meant(document: Document, name: str | None, *, stored: bool = False) -> StoredArray:
    """Open one array of a document, as its own library gives it or, if `stored`, as it lies."""
    return document.array(name) if stored else interpreted(document.interpreted().array(name))


def meaning_in_words(array: StoredArray, index: Sequence[int], element: Array) -> str:
    """Say what one stored element of an array stands for. Return "" if that is itself."""
    try:
        meaning = array.meaning()
        if meaning is None:
            return ""
        value = element_text(meaning.values_of(element), ())
    except ValueError as error:
        return f"what it means is not known: {error}"
    place = f" at {list(index)[::-1]}" if meaning.reverses_axes else ""
    return f"means {value}{place} ({meaning})"


class Derived(StoredArray):
    """An array that is like `stored`, but for its attributes and whatever a subclass changes."""

    def __init__(self, stored: StoredArray, attributes: Mapping[str, Any] | None = None) -> None:
        self.stored, self.label = stored, stored.label
        self.shape, self.dtype = stored.shape, stored.dtype
        self.order, self.chunks = stored.order, stored.chunks
        self.scratch_per_item, self._attributes = stored.scratch_per_item, attributes

    @cached_property
    def fields(self) -> dict[str, str]:  # type: ignore[override]
        theirs = dict(self.stored.fields)
        return theirs | array_fields(theirs["format"], self.shape, self.dtype, self.order)

    def attributes(self) -> Mapping[str, Any]:
        return self.stored.attributes() if self._attributes is None else self._attributes

    def read_into(self, out: Array, block: Block) -> None:
        self.stored.read_into(out, block)

    def prepare(self, axes: Sequence[Indices]) -> None:
        self.stored.prepare([range(length) for length in self.stored.shape])

    def verify(self) -> None:
        self.stored.verify()

    def locate(self, index: Index) -> Location:
        raise ValueError(f"{self.label}: only a stored value has bytes in the file")

    def reads_in_parallel(self) -> bool:
        return self.stored.reads_in_parallel()

    def files(self) -> Iterable[Path]:
        return self.stored.files()

    def dimension_names(self) -> tuple[str, ...]:
        return self.stored.dimension_names()

    def is_variable(self) -> bool:
        return self.stored.is_variable()

    def fill_value(self) -> Any:
        return self.stored.fill_value()


class Converted(Derived):
    """An array whose every block goes through `convert`, which gives an array of `dtype`."""

    def __init__(
        self,
        stored: StoredArray,
        dtype: DType,
        convert: Callable[[Array], Array],
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(stored, attributes)
        self.dtype, self._convert, self._scratch = dtype, convert, Scratch()
        self.scratch_per_item += stored.dtype.itemsize

    def read_into(self, out: Array, block: Block) -> None:
        # The layout changes first, while the elements are still narrow.
        order = _order_of(out)
        stored = self._scratch.array(out.shape, self.stored.dtype, order)
        self.stored.read_into(stored, block)
        run = axis_order(order, out.ndim), _CONVERTED_AT_ONCE
        for part in blocks(out.shape, fit_block(out.shape, _CONVERTED_AT_ONCE, run), order):
            copy_into(view_of(out, part), self._converted(view_of(stored, part)))

    def read_irregular(self, selection: object) -> Array | None:
        stored = self.stored.read_irregular(selection)
        return None if stored is None else self._converted(stored)

    def _converted(self, stored: Array) -> Array:
        try:
            return self._convert(stored)
        except CastError as error:
            raise UnreadableError(self.label, f"{error.message('it')}; {AS_STORED}") from None
        except UnicodeError as error:
            raise UnreadableError(self.label, f"its text is not valid UTF-8: {error}") from None

    def fill_value(self) -> Any:
        if (value := self.stored.fill_value()) is not None:
            with suppress(ValueError):
                return self._convert(np.array(value, self.stored.dtype))[()]
        return None


def _order_of(array: Array) -> str:
    """Return "F" if the first axis has the shorter stride, as in any part of an F-ordered array."""
    return "F" if array.ndim and abs(array.strides[0]) < abs(array.strides[-1]) else "C"


class Transposed(Derived):
    """An array with its axes in reverse. It is read into a transposed view, so nothing moves."""

    def __init__(self, stored: StoredArray, attributes: Mapping[str, Any] | None = None) -> None:
        super().__init__(stored, attributes)
        self.shape, self.order = stored.shape[::-1], "C" if stored.order == "F" else "F"
        self.chunks = stored.chunks and stored.chunks[::-1]

    def read_into(self, out: Array, block: Block) -> None:
        self.stored.read_into(out.T, block[::-1])

    def read_selection(
        self, out: Array, axes: Sequence[Indices], fields: Sequence[str], memory: int, threads: int
    ) -> None:
        self.stored.read_selection(out.T, axes[::-1], fields, memory, threads)

    def dimension_names(self) -> tuple[str, ...]:
        return self.stored.dimension_names()[::-1]


class Constant(Derived):
    """A small array that `stored` only implies, such as the shape of a sparse matrix."""

    def __init__(self, stored: StoredArray, values: Array) -> None:
        super().__init__(stored, {})
        self.shape, self.dtype, self.chunks, self._values = values.shape, values.dtype, None, values

    def read_into(self, out: Array, block: Block) -> None:
        copy_into(out, view_of(self._values, block))


class DerivedDocument(Document):
    """A document that is like `stored`, with other entries. Closing it leaves `stored` open."""

    def __init__(self, stored: Document) -> None:
        super().__init__(stored.path)
        self.stored, self.is_whole_file = stored, stored.is_whole_file

    def describe(self, name: str | None = None) -> Description:
        return self.stored.describe(name)

    def array(self, name: str | None = None) -> StoredArray:
        entries = self.entries()
        arrays = [key for key in entries if isinstance(followed(entries[key]()), StoredArray)]
        found = followed(entries[choose_name(self.path, name, arrays)]())
        assert isinstance(found, StoredArray)
        return found

    @property
    def sole_name(self) -> str | None:
        return self.stored.sole_name

    def check(self) -> None:
        self.stored.check()

    def files(self) -> Iterable[Path]:
        return self.stored.files()

    def unread(self) -> Sequence[str]:
        return self.stored.unread()

    def remainder(self) -> Sequence[str]:
        return self.stored.remainder()

    def external_entries(self) -> Iterable[str]:
        return self.stored.external_entries()


def followed(entry: Entry) -> Entry:
    """Return what a link leads to, and any other entry as it is."""
    return entry.follow() if isinstance(entry, Link) else entry


class Subgroup(DerivedDocument):
    """One group of a document, with names that count from that group."""

    def __init__(self, stored: Document, name: str) -> None:
        super().__init__(stored)
        self.is_whole_file = False
        self._all, self._top = stored.entries(), name.strip("/")
        first = self._all[self._top]() if self._top in self._all else None
        if isinstance(first, Link):  # the members are listed under the group's first name
            self._top = first.target.strip("/")
        # From each name in here to the name in the whole document
        self._names = {inner: name for name in self._all if (inner := self._inner_name(name))}

    def _inner_name(self, name: str) -> str:
        """Return what an entry is called within the group, or "" if it lies outside."""
        if name.strip("/") == self._top:
            return "/"
        prefix = f"{self._top}/".lstrip("/")
        return name.removeprefix(prefix) if name.startswith(prefix) else ""

    def entries(self) -> Mapping[str, Callable[[], Entry]]:
        return Openers(self._names, self._open)

    def _open(self, name: str) -> Entry:
        entry = self._all[self._names[name]]()
        if not isinstance(entry, Link):
            return entry
        if target := self._inner_name(entry.target):
            return Link(entry.label, entry.fields, target, partial(self._open, target))
        outside = entry.follow()
        return outside if isinstance(outside, StoredArray) else Entry(entry.label, entry.fields)

    def remainder(self) -> Sequence[str]:
        return self.unread()  # the rest was not asked for


def array_or_group(document: Document, name: str | None) -> StoredArray | Subgroup:
    """Open what a `dataset` argument names. If it is neither, raise as `Document.array` does."""
    try:
        return document.array(name)
    except KeyError:
        group = Subgroup(document, name or "/")
        if set(group.entries()) <= {"/"}:
            raise
        return group
