"""Find the bytes of one element of an HDF5 dataset.

An exact answer is always in the file that was asked about. Any other says, in its note, what its
bytes are and which file they are in. An element that has no bytes anywhere raises ValueError.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import h5py

from colmajor._limits import MAX_NESTING
from colmajor._text import close_names, counted
from colmajor.errors import FormatError
from colmajor.hdf5._open import H5PY_ERRORS, check_name_is_current, dataset_names
from colmajor.hdf5._survey._datatype import is_indirect
from colmajor.hdf5._survey._elsewhere import segment, supply
from colmajor.hdf5._survey._probe import Probe
from colmajor.hdf5._survey._storage import Shape, Storage
from colmajor.memory import Index, checked_index, contiguous_strides, offset_of
from colmajor.storage import Location, locate_element

_ONE_PLAIN_FILE = ("sec2", "stdio", "windows", "direct")


class _NoBytes(Exception):
    """The file is sound, but there is no place to point to."""


def locate(path: Path, dataset: str | None, index: Index) -> Location:
    """Locate an element in a file. `dataset` may be None if the file has just one."""
    with _storage(path, dataset) as storage:
        location = _locate(storage, index)
        if storage.probe.path == path:
            return location
        where = f"in {storage.probe.path.name}, by an external link: {location.note}"
        return replace(location, exact=False, note=where)


def locate_in(dataset: h5py.Dataset, index: Index) -> Location:
    """Locate an element of an open dataset, in `dataset.file`, which is flushed if need be."""
    file = dataset.file
    if file.driver not in _ONE_PLAIN_FILE:
        raise ValueError(
            f"{file.filename}: offsets need an ordinary file on disk, "
            f"but this one is open with the {file.driver!r} driver"
        )
    check_name_is_current(file)
    with _storage(Path(file.filename), dataset.ref) as storage:
        return _locate(storage, index)


@contextmanager
def _storage(path: Path, which: str | h5py.Reference | None) -> Iterator[Storage]:
    with path.open("rb") as raw, ExitStack() as stack:
        probe = Probe(path, raw)
        if not probe.superblock.complete:
            raise probe.superblock.faults[0]
        with _blaming(probe, "damaged HDF5 file"):
            stack.enter_context(probe.opened())
        if isinstance(which, h5py.Reference):
            thing = probe.dereference(which)
        else:
            thing = probe.find_dataset(_only_dataset(probe) if which is None else which)
        if elsewhere := probe.other_file(thing):
            yield stack.enter_context(_storage(*elsewhere))
            return
        with _blaming(probe, "damaged dataset"):
            storage = Storage(probe, thing)
        yield storage


@contextmanager
def _blaming(probe: Probe, what: str) -> Iterator[None]:
    try:
        yield
    except FormatError:
        raise
    except H5PY_ERRORS as error:
        raise FormatError(probe.path, f"{what}: {probe.why(error)}") from None


def _only_dataset(probe: Probe) -> str:
    names = dataset_names(probe.file)
    if len(names) != 1:
        raise ValueError(
            f"{probe.path}: say which dataset, with `dataset`; {close_names('', names)}"
        )
    return names[0]


def _locate(storage: Storage, index: Index) -> Location:
    if storage.is_null:
        raise IndexError(f"{storage.probe.path}: a dataset with a null dataspace has no elements")
    position = checked_index(index, storage.shape)
    try:
        with _blaming(storage.probe, f"cannot find element {list(position)}"):
            return _by_layout(storage, position, 0)
    except _NoBytes as error:
        raise ValueError(f"{storage.probe.path}: element {list(position)} {error}") from None


def _by_layout(storage: Storage, index: Shape, depth: int) -> Location:
    if storage.layout == "virtual":
        return _in_source(storage, index, depth)
    if storage.layout == "external":
        return _in_external_file(storage, index)
    if storage.layout == "chunked":
        return _in_chunk(storage, index)
    block = storage.block()
    if block is None:
        raise _NoBytes("has no bytes: the dataset was never written, and reads as its fill value")
    location = _in_block(storage, index, index, storage.shape, *block)
    if storage.layout == "compact":
        return replace(location, note=f"{location.note}, inside the object header")
    return location


def _in_block(
    storage: Storage, index: Shape, within: Shape, shape: Shape, offset: int, length: int
) -> Location:
    """Element `index` of the dataset is element `within` of a plain array of this shape."""
    # The type's own size would be that in memory, which differs for strings of variable length.
    itemsize = length // math.prod(shape)
    location = locate_element(
        within, shape, contiguous_strides(shape, itemsize, "C"), itemsize, offset
    )
    _require_bytes(storage, location)
    storage.verify(index, location.offset)
    if is_indirect(storage.type):
        note = f"{location.note}; these bytes point to a value elsewhere in the file"
        return replace(location, exact=False, note=note)
    return location


def _require_bytes(storage: Storage, location: Location) -> None:
    size = storage.probe.superblock.file_size
    if location.offset + location.length > size:
        expected = counted(location.length, "byte")
        found = str(max(0, size - location.offset))
        raise FormatError(storage.probe.path, "cut off", location.offset, expected, found)


def _in_chunk(storage: Storage, index: Shape) -> Location:
    within = tuple(i % step for i, step in zip(index, storage.chunk_shape, strict=True))
    corner = tuple(i - rest for i, rest in zip(index, within, strict=True))
    chunk = storage.probe.chunk(storage.dataset, corner)
    name = f"the chunk at {list(corner)}"
    if chunk is None:
        raise _NoBytes(f"has no bytes: {name} was never written, and reads as the fill value")
    if filters := storage.applied(chunk):
        note = (
            f"{name}, which holds the element; it is filtered ({', '.join(filters)}), "
            "so only the chunk as a whole has a place"
        )
        location = Location(chunk.offset, chunk.length, exact=False, note=note)
        _require_bytes(storage, location)
        return location
    location = _in_block(storage, index, within, storage.chunk_shape, chunk.offset, chunk.length)
    return replace(location, note=f"{location.note}, in {name}")


def _in_external_file(storage: Storage, index: Shape) -> Location:
    """The segments, one after another, make up one contiguous array."""
    itemsize = storage.type.get_size()
    offset = offset_of(index, contiguous_strides(storage.shape, itemsize, "C"))
    for number in range(storage.settings.get_external_count()):
        part = segment(storage, number)
        if offset < part.length:
            start, length = part.offset + offset, min(itemsize, part.length - offset)
            note = f"in the external file {part.name}, not in the HDF5 file"
            if part.path is None:
                note += "; that file is missing"
            elif part.path.stat().st_size < start + length:
                note += "; that file ends sooner"
            if length < itemsize:
                note += "; the element goes on in the next one"
            return Location(start, length, exact=False, note=note)
        offset -= part.length
    raise _NoBytes("has no bytes: it lies past the last external file")


def _in_source(storage: Storage, index: Shape, depth: int) -> Location:
    found = supply(storage, index)
    if found is None:
        raise _NoBytes("has no bytes: no source supplies it, so it reads as the fill value")
    source = found.source
    if source.path is None or not source.exists():
        raise _NoBytes(f"has no bytes: its source, {source}, is missing")
    if depth >= MAX_NESTING:
        raise _NoBytes("has no bytes: its virtual sources go round in a circle")
    with _storage(source.path, source.dataset) as origin:
        place = found.index(origin.shape)
        if place is None:
            raise _NoBytes(f"comes from {source}, by a selection too irregular to follow")
        if any(i >= n for i, n in zip(place, origin.shape, strict=True)):
            raise _NoBytes(f"has no bytes: its source, {source}, ends sooner")
        location = _by_layout(origin, place, depth + 1)
        exact = location.exact and origin.probe.path == storage.probe.path
    note = f"virtual, from element {list(place)} of {source}: {location.note}"
    return replace(location, exact=exact, note=note)
