"""Let the HDF5 library read a file through us, and watch what it reads.

Standing between the two gives three things:

- True addresses. What the library says about where a chunk lies is wrong for some indexes, and
  some versions leave out the user block. Where it goes to fetch the chunk is never wrong.
- A look into files that it would refuse: cut off, locked, or flagged as open for writing. We
  show it a mended superblock and zeros past the end. The file itself is never written to.
- A bound on the cost: we can turn down a read of a gigabyte.
"""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TypeAlias

import h5py

from colmajor.hdf5._guards import HEAP_SIGNATURE, check_heap, check_type, heap_size
from colmajor.hdf5._open import H5PY_ERRORS, open_dataset, open_file, reason, why_not
from colmajor.hdf5._superblock import Superblock, read_superblock

Thing: TypeAlias = h5py.h5g.GroupID | h5py.h5d.DatasetID | h5py.h5t.TypeID

_FIRST_HEAP_READ = 4096
_LARGEST_TRACED_READ = 4 << 20  # no index is read in pieces this large, so it must be the chunk


class TooLargeError(OSError):
    """The library asked for more bytes than it was allowed."""


@dataclass(frozen=True)
class Chunk:
    corner: tuple[int, ...]  # the index of its first element
    offset: int
    length: int
    skipped: int  # bit i is set if filter i was not applied


class _Window:
    """The file, as h5py's file-object driver gets to see it."""

    def __init__(self, raw: BinaryIO, superblock: Superblock) -> None:
        self._raw, self._start = raw, superblock.start
        self._mended = superblock.mended()
        self._real_size = superblock.file_size
        self._size = max(superblock.file_size, superblock.promised_size)
        self._length_width = superblock.values["length width"]
        self._position = 0
        self.last_read = (0, 0)
        self.tracing = False
        self.allowance = math.inf
        self.ran_off_end = False

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: memoryview) -> int:
        target = memoryview(buffer).cast("B")
        start, length = self.last_read = self._position, len(target)
        self._position += length
        if self.tracing and length > _LARGEST_TRACED_READ:
            return length
        if length > self.allowance:
            raise TooLargeError("too large to read")
        self.allowance -= length
        data = b""
        if start < self._real_size:
            self._raw.seek(start)
            data = self._raw.read(length)
        self.ran_off_end |= len(data) < length
        if data.startswith(HEAP_SIGNATURE) and length == _FIRST_HEAP_READ and not self.tracing:
            self._check_heap(start)
        target[:] = data.ljust(length, b"\0")
        if 0 <= start - self._start < len(self._mended):
            patch = self._mended[start - self._start :][:length]
            target[: len(patch)] = patch
        return length

    def _check_heap(self, start: int) -> None:
        """The zeros that we show past the end of a file would break a heap, as can any damage."""
        size = heap_size(self._raw, start, self._length_width)
        if start + size > self._real_size:
            self.ran_off_end = True
        elif size > self.allowance + _FIRST_HEAP_READ:
            raise TooLargeError("too large to read")
        check_heap(self._raw, start, self._real_size, self._length_width)


class Probe:
    """One file, open for a survey. `file` works only inside `with probe.opened()`."""

    file: h5py.File

    def __init__(self, path: Path, raw: BinaryIO) -> None:
        self.path, self._raw = path, raw
        self.written_here = _flush_if_open_here(path)
        self.superblock = read_superblock(raw, path)
        # Other files must be opened in the usual way, and not through our window on this one.
        usual = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
        usual.set_fapl_sec2()
        self._links = h5py.h5p.create(h5py.h5p.LINK_ACCESS)
        self._links.set_elink_fapl(usual)

    @contextmanager
    def opened(self) -> Iterator[None]:
        self._window = _Window(self._raw, self.superblock)
        access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
        access.set_fileobj_driver(h5py.h5fd.fileobj_driver, self._window)
        identifier = h5py.h5f.open(os.fsencode(self.path), h5py.h5f.ACC_RDONLY, access)
        with h5py.File(identifier) as self.file:
            yield

    def read(self, offset: int, length: int) -> bytes:
        """The file's own bytes; fewer at its end."""
        if offset >= self.superblock.file_size:
            return b""
        self._raw.seek(offset)
        return self._raw.read(min(length, self.superblock.file_size - offset))

    def open(self, group: h5py.h5g.GroupID, name: bytes) -> Thing:
        self._window.ran_off_end = False
        thing = h5py.h5o.open(group, name, lapl=self._links)
        if isinstance(thing, h5py.h5d.DatasetID):
            check_type(thing.get_type())
        return thing

    def find(self, name: str) -> Thing:
        """Open what the user has named, or raise the errors of `open_dataset`."""
        try:
            return self.open(self.file.id, name.encode("utf-8", "surrogateescape"))
        except H5PY_ERRORS as error:
            raise why_not(self.file, name, self.why(error)) from None

    def find_dataset(self, name: str) -> h5py.h5d.DatasetID:
        thing = self.find(name)
        if not isinstance(thing, h5py.h5d.DatasetID):
            open_dataset(self.file, name)  # raises, and says what it is instead
        return thing

    def dereference(self, reference: h5py.Reference) -> Thing:
        """A reference is an address, so it serves in every handle on the same file."""
        return h5py.h5r.dereference(reference, self.file.id)

    def other_file(self, thing: Thing) -> tuple[Path, h5py.Reference] | None:
        """Where an object really is, if an external link led to it."""
        if thing.fileno == self.file.id.fileno:
            return None
        path = Path(os.fsdecode(h5py.h5f.get_name(thing)))
        return path, h5py.h5r.create(thing, b".", h5py.h5r.OBJECT)

    def why(self, error: BaseException) -> str:
        """Word an error of the library's, which cannot know that it was reading our zeros."""
        if self.superblock.cut_off and self._window.ran_off_end:
            return "it lies past the end of the file"
        return reason(error)

    @contextmanager
    def allowing(self, size: int) -> Iterator[None]:
        """Raise TooLargeError rather than read more than `size` bytes."""
        self._window.allowance = size
        try:
            yield
        finally:
            self._window.allowance = math.inf

    def chunk(self, dataset: h5py.h5d.DatasetID, corner: tuple[int, ...]) -> Chunk | None:
        """The chunk that begins at element `corner`, or None if it was never written."""
        self._window.tracing, self._window.last_read = True, (0, 0)
        try:
            skipped, data = dataset.read_direct_chunk(corner)
        except (*H5PY_ERRORS, MemoryError, SystemError) as error:
            # Of a dataset with no chunk at all, HDF5 gives a random size, and anything may follow.
            if "not allocated" in str(error) or dataset.get_num_chunks() == 0:
                return None
            raise OSError(str(error) or "a chunk claims an impossible size") from None
        finally:
            self._window.tracing = False
        offset, length = self._window.last_read
        return Chunk(corner, offset, length, skipped) if 0 < length == len(data) else None


def _flush_if_open_here(path: Path) -> bool:
    """If this process is writing the file, bring the bytes on disk up to date."""
    with suppress(*H5PY_ERRORS), open_file(path) as file:
        if file.id.get_intent() & h5py.h5f.ACC_RDWR:
            # A file's flush covers the chunk caches only of datasets opened through that handle.
            for dataset in h5py.h5f.get_obj_ids(file.id, h5py.h5f.OBJ_DATASET):
                dataset.flush()
            file.flush()
            return True
    return False


def address_of(thing: Thing) -> int:
    """The address of an object's header, which is the same under all of its names."""
    low, high = h5py.h5g.get_objinfo(thing).objno
    return int(low | high << 32)
