"""Find where a dataset's data lies in its file, down to the bytes of one element.

An exact answer is always in the dataset's own file. Any other says, in its note, what its bytes
are and which file they are in. An element that has no bytes anywhere raises ValueError.
"""

import itertools
import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from h5py import h5d, h5s
from h5py._objects import phil

from colmajor._memory.strides import Index, checked_index, contiguous_strides, index_at, offset_of
from colmajor._storage.location import Location, is_inside, locate_element
from colmajor._text import counted
from colmajor.errors import FormatError
from colmajor.hdf5._dataset import Shape, Storage, is_indirect
from colmajor.hdf5._file.external import VirtualDataset, segments
from colmajor.hdf5._file.guard import GuardedFile, address_of
from colmajor.hdf5._file.open import H5PY_ERRORS, damage_reported
from colmajor.hdf5._file.walk import find

_EXTRA_CORNERS_TRIED = 64  # places in the grid of chunks to try, beyond the number of chunks wanted
_LARGEST_VERIFIED_ITEM = 1 << 20
_SMALLEST_INDEX_ENTRY = 32  # in the B-tree of the earliest format
_MAX_HEADER_BLOCKS = 1 << 16  # a damaged header may go round in a circle
_LAYOUT_MESSAGE, _CONTINUATION_MESSAGE = 0x08, 0x10

# A header's flags
_SIZE_WIDTH_BITS = 0x03
_TRACKS_ORDER = 0x04
_HAS_LIMITS = 0x10
_HAS_TIMES = 0x20


class Chunk(NamedTuple):
    """Where one chunk is stored."""

    corner: Shape  # the index of its first element
    offset: int
    length: int
    skipped: int  # bit i is set if filter i was not applied


class GuardedStorage(Storage):
    """A dataset in a guarded file, with the offsets of its data: each seen in use, or verified."""

    def __init__(self, file: GuardedFile, dataset: h5d.DatasetID) -> None:
        self.file = file
        super().__init__(dataset)

    def _dataspace(self) -> h5s.SpaceID:
        if self.layout != "virtual":
            return self.dataset.get_space()
        # Its shape may depend on its sources, which cannot be opened through the guard.
        try:
            return self.file.unguarded(self.dataset).get_space()
        except H5PY_ERRORS:
            return self.properties.get_virtual_vspace(0)

    def applied(self, chunk: Chunk) -> list[str]:
        """Name the filters that a chunk went through. An optional one is skipped if it fails."""
        return [f.name for bit, f in enumerate(self.filters) if not chunk.skipped >> bit & 1]

    def _element_bytes(self, index: Shape) -> bytes | None:
        """Return one element as the library reads it, unconverted; None if that is not possible."""
        size = self.type.get_size()
        if is_indirect(self.type) or size > _LARGEST_VERIFIED_ITEM:
            return None
        space, buffer = self.dataset.get_space(), np.zeros(size, np.uint8)
        if index:
            space.select_hyperslab(index, (1,) * len(index))
        self.dataset.read(h5s.create_simple((1,)), space, buffer, self.type)
        return buffer.tobytes()

    def block(self) -> tuple[int, int] | None:
        """Return the offset and length of contiguous or compact data; None if none was written."""
        if self.layout not in ("contiguous", "compact") or not self.size:
            return None
        # Behind a user block, data that was never written claims the offset 511.
        length = self.dataset.get_storage_size()
        if not length:
            return None
        offset = self.dataset.get_offset()
        if self.layout == "compact":
            offset, length = _compact_data(self.file, address_of(self.dataset)) or (None, 0)
        if offset is None or length < self.size:
            raise ValueError("the address or size of its data makes no sense")
        if offset + length <= self.file.superblock.file_size:
            self.verify((0,) * len(self.shape), offset)
            self.verify(tuple(n - 1 for n in self.shape), offset + length - length // self.size)
        return offset, length

    def verify(self, index: Shape, offset: int) -> None:
        """Raise ValueError unless the file has, at `offset`, what HDF5 reads for this element."""
        data = self._element_bytes(index)
        if data is not None and self.file.source.read(offset, len(data)) != data:
            raise ValueError(f"the bytes at offset {offset} are not those of element {list(index)}")

    @property
    def counting_cost(self) -> int:
        """At most how many entries of the chunk index a count would have to visit."""
        possible, superblock = math.prod(self.grid), self.file.superblock
        if superblock.values["version"] < 2:  # then the index is a B-tree of written chunks only
            return min(possible, superblock.file_size // _SMALLEST_INDEX_ENTRY)
        return possible

    def count_chunks(self) -> tuple[int, int]:
        """Return how many chunks were written, and their bytes. The guard would only slow this."""
        try:
            dataset = self.file.unguarded(self.dataset)
        except H5PY_ERRORS:
            dataset = self.dataset
        return dataset.get_num_chunks(), dataset.get_storage_size()

    def chunk(self, corner: Shape) -> Chunk | None:
        """Return the chunk that begins at element `corner`, or None if it was never written.

        What the library says about where a chunk lies is wrong for some indexes, and some
        versions leave out the user block. Where it goes to fetch the chunk is never wrong.
        """
        with phil, self.file.tracing() as reader:  # older versions of h5py take no lock here
            try:
                skipped, data = self.dataset.read_direct_chunk(corner)
            except (*H5PY_ERRORS, MemoryError, SystemError) as error:
                # Of a dataset with no chunk at all, HDF5 gives a random size, and any error.
                if "not allocated" in str(error) or self.dataset.get_num_chunks() == 0:
                    return None
                raise OSError(str(error) or "a chunk claims an impossible size") from None
        offset, length = reader.last_read
        return Chunk(corner, offset, length, skipped) if 0 < length == len(data) else None

    def chunks(self, wanted: int, *, search: bool) -> list[Chunk]:
        """Return the first few chunks that were written; without `search`, only near the start."""
        found: dict[Shape, Chunk] = {}
        listed = self._listed_corners(wanted) if search else ()
        for corner in itertools.chain(self._first_corners(wanted), listed):
            if corner not in found and (chunk := self.chunk(corner)):
                found[corner] = chunk
            if len(found) >= wanted:
                break
        return [found[corner] for corner in sorted(found)]

    def chunk_at(self, offset: int) -> Chunk | None:
        """Return the chunk that holds a byte. The library's list only says which ones to try."""
        listed: list[h5d.StoreInfo] = []
        if hasattr(self.dataset, "chunk_iter"):
            self.dataset.chunk_iter(listed.append)
        else:
            listed += map(self.dataset.get_chunk_info, range(self.dataset.get_num_chunks()))
        addresses = (offset, offset - self.file.superblock.start)
        hints = [x for x in listed if any(0 <= at - x.byte_offset < x.size for at in addresses)]
        if not hints:
            return None
        corners = itertools.chain(
            (x.chunk_offset for x in hints if is_inside(x.chunk_offset, self.shape)),
            # In case it has the corners wrong:
            self._first_corners(len(listed) * _EXTRA_CORNERS_TRIED),
        )
        chunks = filter(None, map(self.chunk, corners))
        return next((x for x in chunks if 0 <= offset - x.offset < x.length), None)

    def _first_corners(self, wanted: int) -> Iterator[Shape]:
        """Yield the corners of the first chunks of the grid, written or not."""
        for number in range(min(math.prod(self.grid), wanted + _EXTRA_CORNERS_TRIED)):
            position = index_at(number, self.grid, "C")
            yield tuple(i * step for i, step in zip(position, self.chunk_shape, strict=True))

    def _listed_corners(self, wanted: int) -> Iterator[Shape]:
        """Yield the corners at which the library lists chunks. They can be wrong, so are hints."""
        corners: list[Shape] = []

        def collect(chunk: h5d.StoreInfo) -> bool | None:
            corners.append(chunk.chunk_offset)
            return True if len(corners) >= wanted else None  # anything but None ends the walk

        tried_all = math.prod(self.grid) <= wanted + _EXTRA_CORNERS_TRIED
        if not tried_all and hasattr(self.dataset, "chunk_iter"):
            self.dataset.chunk_iter(collect)
        yield from (corner for corner in corners if is_inside(corner, self.shape))


class _NoBytes(Exception):
    """The file is sound, but there is no place to point to."""


def locate(storage: GuardedStorage, index: Index) -> Location:
    """Find the bytes of one element: see `StoredArray.locate`."""
    file = storage.file
    if storage.is_null:
        raise IndexError(f"{file.path}: a dataset with a null dataspace has no elements")
    position = checked_index(index, storage.shape)
    try:
        with damage_reported(file.path, f"cannot find element {list(position)}", file.explain):
            return _IN_LAYOUT[storage.layout](storage, position)
    except _NoBytes as error:
        raise ValueError(f"{file.path}: element {list(position)} {error}") from None


def element_at(storage: GuardedStorage, offset: int) -> tuple[Shape, bool] | None:
    """Find the element that a byte belongs to: see `StoredArray.index_at`."""
    file = storage.file
    with damage_reported(file.path, f"cannot find what is at byte {offset}", file.explain):
        if storage.layout == "chunked" and (chunk := storage.chunk_at(offset)):
            if storage.applied(chunk):
                return chunk.corner, False
            corner, shape = chunk.corner, storage.chunk_shape
            start, length = chunk.offset, chunk.length
        elif block := storage.block():
            corner, shape = (0,) * len(storage.shape), storage.shape
            start, length = block
        else:
            return None
    if not 0 <= offset - start < length:
        return None
    within = index_at((offset - start) // (length // math.prod(shape)), shape, "C")
    index = tuple(first + step for first, step in zip(corner, within, strict=True))
    # At the dataset's edge, a chunk has space for elements that do not exist.
    return (index, True) if is_inside(index, storage.shape) else (corner, False)


def _in_contiguous(storage: GuardedStorage, index: Shape) -> Location:
    """Locate an element of a contiguous or compact dataset."""
    block = storage.block()
    if block is None:
        raise _NoBytes("has no bytes: the dataset was never written, and reads as its fill value")
    location = _in_plain_array(storage, index, index, storage.shape, *block)
    if storage.layout == "compact":
        return replace(location, note=f"{location.note}, inside the object header")
    return location


def _in_plain_array(
    storage: GuardedStorage, index: Shape, within: Shape, shape: Shape, offset: int, length: int
) -> Location:
    """Locate the dataset's element `index`, which is element `within` of a C array at `offset`."""
    # The type's own size would be that in memory, which differs for strings of variable length.
    itemsize = length // math.prod(shape)
    strides = contiguous_strides(shape, itemsize, "C")
    location = locate_element(within, shape, strides, itemsize, offset)
    _require_bytes(storage, location)
    storage.verify(index, location.offset)
    if is_indirect(storage.type):
        note = f"{location.note}; these bytes point to a value elsewhere in the file"
        return replace(location, exact=False, note=note)
    return location


def _require_bytes(storage: GuardedStorage, location: Location) -> None:
    """Raise FormatError if the file ends before the location does."""
    size = storage.file.superblock.file_size
    if location.offset + location.length > size:
        expected = counted(location.length, "byte")
        found = str(max(0, size - location.offset))
        raise FormatError(storage.file.path, "cut off", location.offset, expected, found)


def _in_chunk(storage: GuardedStorage, index: Shape) -> Location:
    """Locate an element of a chunked dataset; if its chunk is filtered, that whole chunk."""
    within = tuple(i % step for i, step in zip(index, storage.chunk_shape, strict=True))
    corner = tuple(i - rest for i, rest in zip(index, within, strict=True))
    chunk = storage.chunk(corner)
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
    location = _in_plain_array(
        storage, index, within, storage.chunk_shape, chunk.offset, chunk.length
    )
    return replace(location, note=f"{location.note}, in {name}")


def _in_external_file(storage: GuardedStorage, index: Shape) -> Location:
    """Locate an element of a dataset that lies in raw external files."""
    itemsize = storage.type.get_size()
    offset = offset_of(index, contiguous_strides(storage.shape, itemsize, "C"))
    for part in segments(storage.dataset):
        if offset < part.length:
            start, length = part.offset + offset, min(itemsize, part.length - offset)
            note = f"in the external file {part.name}, not in the HDF5 file"
            if part.state().startswith("missing"):
                note += f"; that file is {part.state()}"
            elif part.path.stat().st_size < start + length:
                note += "; that file ends before it"
            if length < itemsize:
                note += "; the element goes on in the next one"
            return Location(start, length, exact=False, note=note, _path=part.path)
        offset -= part.length
    raise _NoBytes("has no bytes: it lies past the last external file")


def _in_source(storage: GuardedStorage, index: Shape) -> Location:
    """Locate an element of a virtual dataset, in the dataset that supplies it."""
    virtual = VirtualDataset(storage.dataset)
    origin = virtual.origin(index, storage.shape)
    if origin is None:
        raise _NoBytes("has no bytes: no source supplies it, so it reads as the fill value")
    source = origin.source
    missing = virtual.missing_from(source)
    if source.path is None or source in missing:
        raise _NoBytes(f"has no bytes: its source, {missing[0]}, is missing")
    with closing(GuardedFile(source.path)) as file:
        inner = GuardedStorage(*file.home_of(find(file, source.dataset)))
        place = origin.index_in(inner.shape)
        if place is None:
            raise _NoBytes(f"comes from {source}, by a selection too irregular to follow")
        if not is_inside(place, inner.shape):
            raise _NoBytes(f"has no bytes: its source, {source}, ends before it")
        location = _IN_LAYOUT[inner.layout](inner, place)
    note = f"virtual, from element {list(place)} of {source}: {location.note}"
    exact = location.exact and inner.file.path == storage.file.path
    return replace(location, exact=exact, note=note, _path=location._path or inner.file.path)


_IN_LAYOUT = {
    "contiguous": _in_contiguous,
    "compact": _in_contiguous,
    "chunked": _in_chunk,
    "external": _in_external_file,
    "virtual": _in_source,
}


def _compact_data(file: GuardedFile, address: int) -> tuple[int, int] | None:
    """Return the offset and length of data inside an object header. h5py has no call for it.

    A header is a list of messages, which may go on in other blocks:

        version 1   version, 0, count (2), references (4), size (4), padding (4), messages
                    a message: type (2), size (2), flags, padding (3), body
        version 2   "OHDR", version, flags, [times (16)], [limits (4)], size, messages, sum (4)
                    a message: type, size (2), flags, [creation order (2)], body
                    a further block: "OCHK", messages, sum (4)
    """

    def number(offset: int, width: int = 1) -> int:
        return int.from_bytes(file.source.read(offset, width), "little")

    base, widths = file.superblock.start, file.superblock.values
    start = base + address
    if file.source.read(start, 4) == b"OHDR":
        flags = number(start + 5)
        start += 6  # the signature, the version and the flags
        if flags & _HAS_TIMES:
            start += 16
        if flags & _HAS_LIMITS:
            start += 4
        width = 1 << (flags & _SIZE_WIDTH_BITS)
        blocks = [(start + width, number(start, width))]
        type_width, margin = 1, 4  # a further block has 4 bytes before its messages, and 4 after
        prefix = 6 if flags & _TRACKS_ORDER else 4  # a message's bytes before its body
    else:
        blocks = [(start + 16, number(start + 8, 4))]
        type_width, prefix, margin = 2, 8, 0
    for offset, length in itertools.islice(blocks, _MAX_HEADER_BLOCKS):
        end = min(offset + length, file.superblock.file_size)
        while offset + prefix <= end:
            kind, body = number(offset, type_width), offset + prefix
            if kind == _LAYOUT_MESSAGE:
                version, rank = number(body), number(body + 1)
                # The size follows the version and the class; before version 3, the shape too.
                size_at, width = (body + 2, 2) if version >= 3 else (body + 8 + 4 * rank, 4)
                return size_at + width, number(size_at, width)
            if kind == _CONTINUATION_MESSAGE:
                place = base + number(body, widths["address width"])
                size = number(body + widths["address width"], widths["length width"])
                blocks.append((place + margin, size - 2 * margin))
            offset = body + number(offset + type_width, 2)
    return None
