"""The members of a zip archive, each as a source.

    local header, data      for each member; the data is stored as it is, or compressed
    directory               one entry a member: its name, its sizes, where its local header is
    [ZIP64 end record]      when a count or an offset is too large for the end record
    end record              where the directory is

`zipfile` would take 600 bytes for each entry of the directory, and gives nothing from an archive
that was cut off. There we go from one local header to the next.
"""

import itertools
import os
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from colmajor._storage.codecs import zlib_module
from colmajor._storage.location import Location
from colmajor._storage.sources import STEP_BYTES, Decompressed, File, Source, Window
from colmajor._text import counted
from colmajor.errors import FormatError

if TYPE_CHECKING:
    from colmajor._storage._runs import Bytes, Offsets

_MEMBER_MAGIC, _END_MAGIC, _ZIP64_END_MAGIC = b"PK\x03\x04", b"PK\x05\x06", b"PK\x06\x06"
_METHODS = {0: "stored", 8: "deflated", 12: "bzip2", 14: "lzma"}
# magic, flags, method, CRC-32, packed size, size, lengths of the name and of the extra fields
_LOCAL_HEADER = struct.Struct("<4s2xHH4xIIIHH")
# In the directory: the same, then the length of a comment, and the offset of the local header
_ENTRY, _ENTRY_MAGIC = struct.Struct("<4s4xHH4xIIIHHH8xI"), b"PK\x01\x02"
_END, _ZIP64_END = struct.Struct("<12xII"), struct.Struct("<40xQQ")  # its length and its offset
_ENCRYPTED, _SIZES_FOLLOW_DATA, _UTF8 = 1, 8, 0x800
_SEE_ZIP64 = 0xFFFF_FFFF  # in place of a size that is in the ZIP64 extra field
_END_BYTES, _ZIP64_END_BYTES, _MAX_COMMENT_BYTES = 22, 76, 0xFFFF
_ZIP64_TAG = 1
_EXTRA = struct.Struct("<HH")  # an extra field begins with its tag and its length
_LZMA_VERSION_AND_LENGTH, _LZMA_HEADER_BYTES = 4, 9  # the rest of the header is LZMA's settings
_MAX_SALVAGED = 2000


class Member(NamedTuple):
    """What an archive says about one file in it."""

    name: str
    method: str  # "stored", or how it is compressed
    encrypted: bool
    crc: int | None  # None if the archive ends before it tells, and then `size` is a guess
    size: int
    packed_size: int
    offset: int  # of its local header


def is_zip(source: Source) -> bool:
    """Does it start as a zip archive does, with members or without?"""
    return source.read(0, 4) in (_MEMBER_MAGIC, _END_MAGIC)


class Archive:
    """The members of a zip file. If its directory is lost, `damage` says so."""

    def __init__(self, file: File) -> None:
        self.file = file
        self.damage: FormatError | None = None
        try:
            self.members = list(self._directory())
            if not self.members and self._local_header(0):
                raise ValueError("it lists no member")
        except (ValueError, struct.error):
            self.members = list(itertools.islice(self.salvage(), _MAX_SALVAGED))
            end, _ = self.end_record()
            cause = "the zip archive's directory is damaged"
            if end == file.size:
                cause = "cut off: the directory that ends a zip archive is missing"
            self.damage = FormatError(file.name, cause, end)

    def _directory(self) -> Iterator[Member]:
        """Yield the members that the directory lists, or raise ValueError or `struct.error`."""
        end, zip64 = self.end_record()
        record = _ZIP64_END if zip64 else _END
        length, stated_offset = record.unpack(self.file.read(end, record.size))
        self.directory_offset = at = end - length
        shift = at - stated_offset  # offsets leave out whatever was put before the archive
        while at < end:
            entry = self.file.read(max(at, 0), _ENTRY.size)
            magic, flags, method, crc, packed_size, size, *lengths, offset = _ENTRY.unpack(entry)
            if magic != _ENTRY_MAGIC or at < 0:
                raise ValueError("no entry begins here")
            name_length, extra_length, _ = lengths
            rest = self.file.read(at + _ENTRY.size, name_length + extra_length)
            size, packed_size, offset = _with_zip64(rest[name_length:], size, packed_size, offset)
            name = rest[:name_length].decode("utf-8" if flags & _UTF8 else "cp437")
            name = name.partition("\0")[0].replace(os.sep, "/")  # as `zipfile` has it
            encrypted = bool(flags & _ENCRYPTED)
            yield Member(name, _method(method), encrypted, crc, size, packed_size, offset + shift)
            at += _ENTRY.size + sum(lengths)

    def end_record(self) -> tuple[int, bool]:
        """Return the end record's offset (the file's size if it has none), and if it is ZIP64's."""
        start = max(self.file.size - _END_BYTES - _MAX_COMMENT_BYTES, 0)
        tail = self.file.read(start, self.file.size - _END_BYTES + len(_END_MAGIC) - start)
        if _END_MAGIC not in tail:
            return self.file.size, False
        end = start + tail.rindex(_END_MAGIC)
        zip64 = self.file.read(max(end - _ZIP64_END_BYTES, 0), 4) == _ZIP64_END_MAGIC
        return (end - _ZIP64_END_BYTES if zip64 else end), zip64

    def data_offset(self, member: Member) -> int:
        """Return the offset of a member's data, which follows its local header.

        That header has to be read for its length: its extra fields are not the directory's.
        """
        found = self._local_header(member.offset)
        if found is None:
            cause = f"the zip header of {member.name!r} is damaged"
            raise FormatError(self.file.name, cause, max(member.offset, 0))
        return found[1]

    def check_whole(self, member: Member) -> None:
        """Raise FormatError if the archive ends inside this member."""
        held = max(self.file.size - self.data_offset(member), 0)
        if held < member.packed_size:
            cause, expected = f"cut off in {member.name!r}", counted(member.packed_size, "byte")
            raise FormatError(self.file.name, cause, self.file.size, expected, f"{held:,}")

    def open(self, member: Member) -> "MemberSource":
        """Return a member's decompressed bytes, as far as the archive holds them."""
        if member.encrypted:
            raise FormatError(self.file.name, f"the member {member.name!r} is encrypted")
        if member.method not in _METHODS.values():
            how = f"packed by {member.method}, which is not supported"
            raise FormatError(self.file.name, f"the member {member.name!r} is {how}")
        name = f"{self.file.name}, member {member.name!r}"
        packed = Window(self.file, self.data_offset(member), member.packed_size, name)
        return MemberSource(member, packed)

    def salvage(self) -> Iterator[Member]:
        """Yield the members without the directory, by going from one local header to the next."""
        offset = 0
        while found := self._local_header(offset):
            member, start = found
            yield member
            offset = start + member.packed_size

    def _local_header(self, offset: int) -> tuple[Member, int] | None:
        """Return the member whose local header is at `offset`, and the offset of its data."""
        header = self.file.read(offset, _LOCAL_HEADER.size) if offset >= 0 else b""
        if len(header) < _LOCAL_HEADER.size or not header.startswith(_MEMBER_MAGIC):
            return None
        _, flags, method, crc, packed_size, size, *lengths = _LOCAL_HEADER.unpack(header)
        name_length, extra_length = lengths
        rest = self.file.read(offset + len(header), name_length + extra_length)
        start = offset + len(header) + name_length + extra_length
        if _SEE_ZIP64 in (size, packed_size):  # here the extra field has both
            try:
                size, packed_size = _with_zip64(rest[name_length:], _SEE_ZIP64, _SEE_ZIP64)
            except struct.error:
                size = packed_size = 0
        # A writer fills in the sizes last. After a truly empty member comes another header.
        never_filled_in = not packed_size and self.file.read(start, 2) != b"PK"
        if flags & _SIZES_FOLLOW_DATA or never_filled_in:
            size = packed_size = max(self.file.size - start, 0)
            crc = None
        name = rest[:name_length].decode("utf-8" if flags & _UTF8 else "cp437", "replace")
        encrypted = bool(flags & _ENCRYPTED)
        return Member(name, _method(method), encrypted, crc, size, packed_size, offset), start


class MemberSource(Source):
    """A member's decompressed bytes. If they are read in order, its CRC-32 is checked."""

    size: int

    def __init__(self, member: Member, packed: Window) -> None:
        self.member, self.packed, self.name = member, packed, packed.name
        self._bytes: Source = packed
        self.size = packed.size
        if member.method != "stored":
            self.compression, self.size = member.method, member.size
            # Zip puts LZMA's settings in a small header of its own.
            header = packed.read(0, _LZMA_HEADER_BYTES if member.method == "lzma" else 0)
            stream = Window(packed, len(header), packed.size)
            settings = header[_LZMA_VERSION_AND_LENGTH:]
            self._bytes = Decompressed(stream, member.method, settings=settings)
        self._checked_bytes = self._crc = 0

    def read_some(self, buffer: memoryview, offset: int) -> int:
        if offset >= self.size:
            return 0
        count = self._bytes.read_some(buffer[: self.size - offset], offset)
        self._update_crc(buffer[:count], offset)
        return count

    def read_runs(self, buffer: "Bytes", offsets: "Offsets", length: int) -> None:
        self._bytes.read_runs(buffer, offsets, length)
        if len(offsets) == 1:
            self._update_crc(buffer.data[:length], int(offsets[0]))

    def _update_crc(self, data: memoryview, offset: int) -> None:
        """Add `data` to the CRC-32 if it continues what was read, and check it at the end."""
        if offset <= self._checked_bytes < offset + len(data):
            self._crc = zlib_module().crc32(data[self._checked_bytes - offset :], self._crc)
            self._checked_bytes = offset + len(data)
            if self._checked_bytes == self.member.size and self.member.crc not in (None, self._crc):
                raise FormatError(self.name, "damaged: its bytes do not match their CRC-32")

    def verify(self) -> None:
        """Read whatever has not been checked yet, and so raise if the CRC-32 is wrong."""
        while self.member.crc is not None and self._checked_bytes < self.member.size:
            if not self.read(self._checked_bytes, STEP_BYTES):
                raise FormatError(self.name, "shorter than the archive says")

    def in_file(self, location: Location) -> Location:
        """Find some of these bytes in the archive. If compressed, that is the whole member."""
        if not self.compression:
            return self.packed.in_file(location)
        note = (
            f"the compressed member {self.member.name!r} ({self.compression}) that holds the "
            f"element; unpacked, it has the element's {counted(location.length, 'byte')} "
            f"at offset {location.offset}"
        )
        whole = replace(location, offset=0, length=self.packed.size, exact=False, note=note)
        return self.packed.in_file(whole)

    def close(self) -> None:
        self._bytes.close()


def _method(number: int) -> str:
    """Name a method of compression."""
    return _METHODS.get(number, f"zip method {number}")


def _with_zip64(extra: bytes, *numbers: int) -> Sequence[int]:
    """Replace each number that says so by the next in the ZIP64 extra field, or raise."""
    count = numbers.count(_SEE_ZIP64)
    while count:
        tag, length = _EXTRA.unpack_from(extra)
        body, extra = extra[_EXTRA.size :][:length], extra[_EXTRA.size + length :]
        if tag == _ZIP64_TAG:
            wide = iter(struct.unpack_from(f"<{count}Q", body))
            return [next(wide) if number == _SEE_ZIP64 else number for number in numbers]
    return numbers
