"""Let the HDF5 library read a file through us, and watch what it reads.

Standing between the two gives four things:

- No hang and no crash on the damage that is known to cause them.
- HDF5 from any source of bytes, such as a member of an archive.
- A look into files that the library would refuse: cut off, locked, or flagged as open for writing.
  We show it a mended superblock and zeros past the end. The file itself is never written to.
- A bound on the cost: we can turn down a read of a gigabyte.
"""

import abc
import math
import os
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self, TypeAlias

import h5py
from h5py import h5d, h5f, h5g, h5p, h5r, h5t

from colmajor._memory.blocks import ceil_div
from colmajor._storage.sources import File, Source, SourceFile
from colmajor.hdf5._file.open import (
    H5PY_ERRORS,
    damage_reported,
    decoded,
    file_name_of,
    open_file,
    reason,
)
from colmajor.hdf5._file.superblock import Superblock, read_superblock

ObjectID: TypeAlias = h5g.GroupID | h5d.DatasetID | h5t.TypeID

# Strings and other values of variable length lie in heaps. A heap starts with 8 bytes of
# signature and then its size; each entry in it with 8 bytes that hold its number, then its size.
_HEAP_SIGNATURE = b"GCOL\x01"
_HEAP_SIZE_OFFSET = 8
_FIRST_HEAP_READ = 4096  # HDF5 reads this much of a heap before it knows its size
_LARGEST_TRACED_READ = 4 << 20  # no index is read this much at once, so it must be a chunk


class TooLargeError(OSError):
    """The library asked for more bytes than it was allowed."""


class OpenFile(abc.ABC):
    """An open HDF5 file: a `GuardedFile` wherever possible, and else a `BorrowedFile`.

    It is closed by `close`, or when it is dropped.
    """

    root: h5py.File

    def __init__(self, path: Path) -> None:
        self.path = path
        self._resources = ExitStack()
        self.close = weakref.finalize(self, self._resources.close)

    @abc.abstractmethod
    def guarded(self) -> "GuardedFile":
        """Return this file for work that needs its offsets, or raise ValueError."""

    def check(self) -> None:  # noqa: B027 (a borrowed file was checked when it was opened)
        """Raise FormatError if the file is not sound enough for its data to be read."""

    def check_unchanged(self) -> None:  # noqa: B027 (a borrowed file has no bytes on disk to watch)
        """Raise FormatError if another program has changed the file since it was opened."""

    def dereference(self, reference: h5py.Reference) -> ObjectID:
        """Open the object that a reference points to."""
        return h5r.dereference(reference, self.root.id)

    def unguarded(self, item: ObjectID) -> ObjectID:
        """Return the same dataset or group, opened so that HDF5 reads the file directly."""
        return item

    def home_of(self, item: ObjectID) -> "tuple[Self | GuardedFile, ObjectID]":
        """Return the file that an object is in, and the object as opened through that.

        It is another file if an external link led to the object. That one gets a guard of its own.
        """
        if item.fileno == self.root.id.fileno:
            return self, item
        other = self.open_other(path_of(item))
        return other, other.dereference(reference_to(item))

    def open_other(self, path: Path) -> "GuardedFile":
        """Open another file, which is closed with this one at the latest."""
        other = GuardedFile(path)
        self._resources.callback(other.close)
        return other

    def explain(self, error: BaseException) -> str:
        """Return the cause of one of the library's errors, in words."""
        return reason(error)

    def allowing(self, size: int) -> AbstractContextManager[None]:
        """Where reads can be watched, raise TooLargeError rather than read over `size` bytes."""
        return nullcontext()


class BorrowedFile(OpenFile):
    """A user's open file that has no bytes on disk to guard, as with the `core` driver.

    Its arrays can be read, but they have no offsets. Closing this leaves the user's file open.
    """

    def __init__(self, file: h5py.File, why_unguarded: str) -> None:
        super().__init__(Path(file.filename))
        self.root, self._why_unguarded = file, why_unguarded

    def guarded(self) -> "GuardedFile":
        raise ValueError(self._why_unguarded)


class GuardedFile(OpenFile):
    """A file on disk, or a source that is borrowed, which HDF5 reads through the guard.

    Only a file that has no superblock is refused. HDF5 does not read in order, so a compressed
    source is best unpacked first.

    Attributes
    ----------
    source : Source
        The file's bytes.
    superblock : Superblock
    """

    def __init__(self, origin: Path | Source) -> None:
        super().__init__(origin if isinstance(origin, Path) else Path(origin.name))
        self._is_on_disk = isinstance(origin, Path)
        written_here = self._is_on_disk and self._flush()
        if isinstance(origin, Path):
            self.source: Source = self._resources.enter_context(File.open(origin))
        else:
            self.source = origin
        self.superblock = read_superblock(self.source)
        # A writer that HDF5 knows of, in this process or by SWMR, keeps the file consistent.
        self.is_watched = self._is_on_disk and not (written_here or self.superblock.flagged_open)
        if written_here:
            self.superblock.excuse_flags("open for writing in this process")

    def guarded(self) -> Self:
        return self

    def check_unchanged(self) -> None:
        if self.is_watched:
            self.source.verify()

    def _flush(self) -> bool:
        """If this process is writing the file, flush it to the disk and return True."""
        anything_open = h5f.get_obj_count(types=h5f.OBJ_FILE | h5f.OBJ_GROUP | h5f.OBJ_DATASET)
        with suppress(*H5PY_ERRORS):
            if anything_open and self.plain.id.get_intent() & h5f.ACC_RDWR:
                # A file's flush covers the chunk caches only of datasets opened through it.
                for dataset in h5f.get_obj_ids(self.plain.id, h5f.OBJ_DATASET):
                    dataset.flush()
                self.plain.flush()
                return True
        return False

    @cached_property
    def _reader(self) -> "_Reader":
        return _Reader(self.source, self.superblock)

    @cached_property
    def root(self) -> h5py.File:
        """The file as the library sees it through the guard."""
        if not self.superblock.complete:
            raise self.superblock.faults[0]
        access = h5p.create(h5p.FILE_ACCESS)
        access.set_fileobj_driver(h5py.h5fd.fileobj_driver, self._reader)
        with damage_reported(self.path, "damaged HDF5 file", self.explain):
            identifier = h5f.open(os.fsencode(self.path), h5f.ACC_RDONLY, access)
            root = self._resources.enter_context(h5py.File(identifier))
            open_object(root.id, b"/")  # HDF5 can open a file whose root group is damaged
        return root

    @cached_property
    def plain(self) -> h5py.File:
        """The file with no guard, which reads numbers faster and can reach virtual sources."""
        if not self._is_on_disk:
            return self.root
        return self._resources.enter_context(open_file(self.path))

    def check(self) -> None:
        """Raise what the library would on opening the file. A mere look at it needs no check."""
        if self._is_on_disk:
            _ = self.plain
        # The library does not look again at a file that it has open already.
        cut = self.superblock.cut_off and not self.superblock.flagged_open
        if self.superblock.faults and (cut or not self._is_on_disk):
            raise self.superblock.faults[0]

    def unguarded(self, item: ObjectID) -> ObjectID:
        """Return the same dataset or group, opened through `plain`."""
        return h5r.dereference(reference_to(item), self.plain.id)

    def explain(self, error: BaseException) -> str:
        """Return the cause of an error. The library cannot know that it was reading our zeros."""
        if self.superblock.cut_off and self._reader.ran_off_end:
            return "it lies past the end of the file"
        return reason(error)

    @contextmanager
    def allowing(self, size: int) -> Iterator[None]:
        """Raise TooLargeError rather than read more than `size` bytes."""
        self._reader.allowance = size
        try:
            yield
        finally:
            self._reader.allowance = math.inf

    @contextmanager
    def tracing(self) -> Iterator["_Reader"]:
        """Find where the library reads, without wanting the bytes: see `last_read` afterwards."""
        self._reader.tracing, self._reader.last_read = True, (0, 0)
        try:
            yield self._reader
        finally:
            self._reader.tracing = False


@contextmanager
def open_guarded(origin: Path | Source) -> Iterator[h5py.File]:
    """Open a file that has to be whole. FormatError says why it is not."""
    file = GuardedFile(origin)
    try:
        file.check()
        yield file.root
    finally:
        file.close()


class _Reader(SourceFile):
    """The bytes, as h5py's file-object driver gets to see them."""

    def __init__(self, source: Source, superblock: Superblock) -> None:
        super().__init__(source)
        self._start, self._mended = superblock.start, superblock.mended()
        self._size = superblock.file_size
        self._shown_size = max(superblock.file_size, superblock.promised_size)
        self._length_width = superblock.values["length width"]
        self.last_read = (0, 0)  # its offset and length
        self.ran_off_end = False  # did the last read?
        self.tracing = False
        self.allowance = math.inf

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._shown_size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        start, length = self.last_read = self._position, len(target)
        self._position += length
        self.ran_off_end = start + length > self._size
        if self.tracing and length > _LARGEST_TRACED_READ:
            return length
        if length > self.allowance:
            raise TooLargeError("too large to read")
        count = self.source.read_some(target, start)
        if count < length:  # past the end of the file, HDF5 gets zeros
            present = max(min(length, self._size - start), 0)
            self.source.read_into(target[count:present], start + count)
            target[present:] = bytes(length - present)
        is_heap = length == _FIRST_HEAP_READ and target[: len(_HEAP_SIGNATURE)] == _HEAP_SIGNATURE
        if is_heap and not self.tracing:
            self._check_heap(start, self._size_at(target, 0))
        if 0 <= start - self._start < len(self._mended):
            patch = self._mended[start - self._start :][:length]
            target[: len(patch)] = patch
        self.allowance -= length
        return length

    def _size_at(self, heap: bytes | memoryview, offset: int) -> int:
        """Return the size that the header at `offset` states: a heap's own, or an entry's."""
        field = offset + _HEAP_SIZE_OFFSET
        return int.from_bytes(heap[field : field + self._length_width], "little")

    def _check_heap(self, start: int, size: int) -> None:
        """Raise OSError for a broken heap. On an entry of no length, HDF5 would loop for ever."""
        if start + size > self._size:
            self.ran_off_end = True
            raise OSError(f"the heap of strings at byte {start} runs past the end of the file")
        if size > self.allowance:
            raise TooLargeError("too large to read")
        heap = self.source.read(start, size)
        offset = header = _aligned(_HEAP_SIZE_OFFSET + self._length_width)
        while offset + header <= size:
            step = self._size_at(heap, offset)
            if any(heap[offset : offset + 2]):  # number 0, the free space, counts its header
                step = header + _aligned(step)
            if not 0 < step <= size - offset:
                raise OSError(f"a broken heap of strings at byte {start + offset}")
            offset += step


def _aligned(size: int) -> int:
    """Round a size up to a multiple of 8, as a heap pads its entries."""
    return ceil_div(size, 8) * 8


def check_type(kind: h5t.TypeID) -> None:
    """Raise OSError for a type of variable length that is neither a string nor a sequence.

    HDF5 would crash on its values.
    """
    family = kind.get_class()
    # No call tells which it is. In the encoded type, the low bits of byte 3 are 0 for a sequence.
    if family == h5t.VLEN and kind.encode()[3] & 0x0F:
        raise OSError("its type is damaged")
    if family in (h5t.VLEN, h5t.ARRAY):
        check_type(kind.get_super())
    elif family == h5t.COMPOUND:
        for member in range(kind.get_nmembers()):
            check_type(kind.get_member_type(member))


def open_object(group: h5g.GroupID, name: bytes) -> ObjectID:
    """Open what a name leads to, through any links, unless its type would crash the library."""
    item = h5py.h5o.open(group, name, lapl=_link_access())
    if isinstance(item, h5d.DatasetID):
        check_type(item.get_type())
    return item


@cache
def _link_access() -> h5p.PropLAID:
    """Return settings by which HDF5 opens a linked file itself, not through this file's guard."""
    usual, links = h5p.create(h5p.FILE_ACCESS), h5p.create(h5p.LINK_ACCESS)
    usual.set_fapl_sec2()
    links.set_elink_fapl(usual)
    return links


def address_of(item: ObjectID) -> int:
    """Return the address of an object's header, which is the same under all of its names."""
    low, high = h5g.get_objinfo(item).objno
    return int(low | high << 32)


def reference_to(item: ObjectID) -> h5py.Reference:
    """Return a reference to an object. It is an address, so it works in any handle on the file."""
    return h5r.create(item, b".", h5r.OBJECT)


def path_of(item: ObjectID) -> Path:
    """Return the path of the file that an object is in."""
    return Path(file_name_of(item))


def name_of(item: ObjectID) -> str:
    """Return the name by which an object was opened. For a reference, HDF5 has to search."""
    return decoded(h5py.h5i.get_name(item) or "(anonymous)")
