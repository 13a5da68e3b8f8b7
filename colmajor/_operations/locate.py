"""From an element to its bytes, and from a byte to its element."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from colmajor._memory.copy import view_of
from colmajor._memory.dtypes import Array
from colmajor._memory.strides import Index, checked_index
from colmajor._memory.tensors import from_tensor
from colmajor._storage.derived import meaning_in_words
from colmajor._storage.description import SHOWN_BYTES, Description, Fields, Span, spans_at
from colmajor._storage.location import Location, locate_element, value_in_words
from colmajor._storage.model import Document, RecordStore, StoredArray
from colmajor._storage.sources import File
from colmajor._text import printable
from colmajor.errors import FormatError, without_file
from colmajor.formats._registry import document_of, open_document

_MAX_VALUE_BYTES = 16 << 20


def locate(array_or_path: Any, index: Index, *, dataset: str | None = None) -> Location:
    """Find the bytes of the element at `index`.

    In a Zarr store, a folder or a set of shards, the offset is in the file that the note names. Of
    a Zarr shard that is nested or encoded as a whole, it gives all. An element that was never
    written has no bytes, and is a ValueError.

    Parameters
    ----------
    array_or_path : numpy.ndarray, h5py.Dataset, str or os.PathLike
        A path may be that of a file in any known format, or a `Raw`.
    index : int or sequence of int
        One position an axis. Negative positions count from the end.
    dataset : str, optional
        Which array, if the file holds several.

    Returns
    -------
    Location
        `offset` and `length` give the bytes. In a file the offset counts from the file's start.
        In an array it counts from the first element, so a reversed view has negative offsets.
        Compressed data has no bytes to an element: then `exact` is False, the bytes are those of
        the chunk or member that holds it, and `note` says so. `value` is the element, and `data`
        its own bytes, decoded if need be. The index and the value are those that are stored; if
        `read` gives others, `meaning` says which.

    Raises
    ------
    IndexError
        If there is no such element.
    FormatError
        If the file is damaged or of another format.

    See Also
    --------
    element_at : The reverse: from a byte to its element.

    Examples
    --------
    >>> import numpy as np
    >>> import colmajor as cm
    >>> a = np.arange(6.0).reshape(2, 3)
    >>> cm.locate(a, (0, 1))
    8 bytes at offset 8 (0x8): 0×24 + 1×8
    value 1.0, bytes 00 00 00 00 00 00 f0 3f
    >>> np.save("f.npy", np.asfortranarray(a))
    >>> cm.locate("f.npy", (0, 1))
    8 bytes at offset 144 (0x90): 128 + 0×8 + 1×16
    value 1.0, bytes 00 00 00 00 00 00 f0 3f
    """
    subject = from_tensor(array_or_path)
    index = tuple(index) if isinstance(index, Iterator) else index  # it is read more than once
    if isinstance(subject, np.ndarray):
        if dataset is not None:
            raise ValueError("`dataset` names an array in a file, so it goes with a path")
        found = locate_element(index, subject.shape, subject.strides, subject.itemsize)
        block = tuple(slice(at, at + 1) for at in checked_index(index, subject.shape))
        return _with_value(found, view_of(np.asarray(subject), block).reshape(()))
    document = open_document(subject, dataset)
    if document is None:
        kind = type(subject).__name__
        raise TypeError(f"locate takes a NumPy array, an h5py.Dataset or a path, not {kind}")
    with document:
        return _locate_stored(document, document.array(dataset), index)


def _locate_stored(document: Document, array: StoredArray, index: Index) -> Location:
    """Have a stored array find an element's bytes, and add the element's value to that."""
    found = array.locate(index)  # for a .npy, this is in _storage/flat.py
    # An HDF5 element may be an array itself, which adds axes.
    rank = np.size(index)  # type: ignore[arg-type]
    outer, inner = checked_index(index, array.shape[:rank]), array.shape[rank:]
    block = (*(slice(at, at + 1) for at in outer), *(slice(0, length) for length in inner))
    try:
        if array.dtype.itemsize * math.prod(inner) <= _MAX_VALUE_BYTES:
            element = array.values_in(block).reshape(inner)
            found = _with_value(found, element)
            found = replace(found, meaning=meaning_in_words(array, outer, element))
    except FormatError as error:
        found = replace(found, note=f"{found.note}; its value was not read: {without_file(error)}")
    if found.exact:  # a library may have converted what it gave us
        with File.open(document.path) as file:
            return replace(found, data=file.read(found.offset, min(found.length, SHOWN_BYTES)))
    return found


def _with_value(location: Location, element: Array) -> Location:
    """Return a location with the value and the bytes of an element that has been read."""
    data = None if element.dtype.hasobject else element.tobytes()[:SHOWN_BYTES]
    try:
        return replace(location, value=element.copy()[()], data=data)
    except (SystemError, ValueError):  # bytes that are no character
        return replace(location, data=data)


@dataclass(frozen=True, repr=False)
class Place:
    """What one byte belongs to: the result of `cm.element_at`. What does not apply is None.

    Attributes
    ----------
    dataset : str or None
        The array that the byte belongs to, in a file of named arrays.
    index : tuple of int or None
        The element. A byte of a compressed chunk belongs to no one element.
    value : object
        That element's value.
    field : str or None
        The field of a header, or what else the byte is part of.
    offset, length : int
        The bytes of that element or field.
    note : str
    meaning : str
        What the element stands for, if that is not the stored value at this index.
    """

    offset: int
    length: int
    note: str
    dataset: str | None = None
    index: tuple[int, ...] | None = None
    value: Any = None
    field: str | None = None
    meaning: str = ""

    def __repr__(self) -> str:
        what = self.field or "not in any array"
        if self.index is not None:
            what = f"element {list(self.index)}"
        what += f" of {self.dataset!r}" if self.dataset is not None else ""
        lines = [what, repr(Location(self.offset, self.length, note=self.note))]
        if self.value is not None:
            lines.append(value_in_words(self.value, None))
        if self.meaning:
            lines.append(self.meaning)
        return "\n".join(map(printable, lines))


def element_at(source: Any, offset: int) -> Place:
    """Say which element, or which field of a header, a byte of a file belongs to.

    It is the reverse of `locate`. So in a compressed IDX file, `offset` counts unpacked bytes.

    Parameters
    ----------
    source : str, os.PathLike or Raw
    offset : int

    Returns
    -------
    Place
        With `dataset`, `index` and `value` for an element, `field` for anything else that has a
        name, and the `offset` and `length` of either.

    Raises
    ------
    ValueError
        If the file has no such byte, or is a folder or a database.

    See Also
    --------
    locate : The reverse: from an element to its bytes.

    Examples
    --------
    >>> import numpy as np
    >>> import colmajor as cm
    >>> np.save("f.npy", np.array([[1, 2, 3], [4, 5, 6]], "<i2", order="F"))
    >>> cm.element_at("f.npy", 131)
    element [1, 0]
    2 bytes at offset 130 (0x82): 128 + 1×2 + 0×4
    value 4
    >>> cm.element_at("f.npy", 30).field
    'fortran_order'
    """
    offset = operator.index(offset)
    with document_of(source) as document:
        if document.path.is_dir() or isinstance(document, RecordStore):
            raise ValueError(f"{document.path}: a folder or a database has no offsets of its own")
        neighbours, skipped = [], 0
        for name, array in _arrays(document):
            if array is None:
                skipped += 1
                continue
            try:
                if found := array.index_at(offset):
                    return _element(document, name, array, offset, *found)
                neighbours += _neighbour(name, array, offset)
            except FormatError:
                skipped += 1
        # A description is abridged, so the nearest arrays are asked for their own headers.
        for name in (None, *(name for _, name in sorted(neighbours)[:2])):
            if holders := spans_at(_spans(document.describe(name)), offset):
                span = holders[0]
                return Place(span.offset, span.length, span.meaning, name, field=span.name)
        size = document.path.stat().st_size
        if not 0 <= offset < size:
            raise ValueError(f"{document.path} has {size:,} bytes, so none at offset {offset:,}")
    doubt = f", or data of the {skipped:,} that could not be searched" if skipped else ""
    return Place(offset, 1, f"the file's own bookkeeping, or unused{doubt}")


def _arrays(document: Document) -> Iterator[tuple[str | None, StoredArray | None]]:
    """Yield each array in this file with its name. One that cannot be opened is None."""
    with suppress(FormatError):
        elsewhere = set(document.external_entries())
        for name, open_entry in document.entries().items():
            try:
                entry = None if name in elsewhere else open_entry()
            except FormatError:
                yield name, None
                continue
            if isinstance(entry, StoredArray):
                yield (name if document.has_names else None), entry


def _element(
    document: Document,
    name: str | None,
    array: StoredArray,
    offset: int,
    index: tuple[int, ...],
    is_own: bool,
) -> Place:
    """Return the place of a byte for which `array.index_at` gave `index` and `is_own`."""
    if is_own:
        found = _locate_stored(document, array, index)
        place = Place(found.offset, found.length, found.note, name, index, found.value)
        return replace(place, meaning=found.meaning)
    found = array.locate(index)
    if found.exact:
        return Place(offset, 1, "past the array's edge", name, field=f"the chunk at {list(index)}")
    what = f"the compressed chunk at {list(index)}" if array.chunks else "the compressed bytes"
    return Place(found.offset, found.length, "no byte of it is one element's", name, field=what)


def _neighbour(name: str | None, array: StoredArray, offset: int) -> list[tuple[int, str]]:
    """Return [(distance, name)]: how far a byte is from the nearer end of a named array.

    The list is empty unless the array lies uncompressed in this file.
    """
    with suppress(IndexError, ValueError):
        ends = [array.locate([end] * len(array.shape)) for end in (0, -1)]
        if name is not None and ends[0].exact:
            return [(min(abs(end.offset - offset) for end in ends), name)]
    return []


def _spans(description: Description) -> list[Span]:
    """Return the top-level spans of all the fields in a description."""
    return [span for x in description.sections if isinstance(x, Fields) for span in x.spans]
