"""Just enough of the zip format to read a .npz.

    local header, data      for each member; the data is stored as it is, or compressed
    directory               one entry a member: its name, its sizes, where its local header is
    [ZIP64 end record]      when a count or an offset is too large for the end record
    end record              where the directory is

`zipfile` parses the whole directory before it answers, and gives nothing from an archive that was
cut off. This reads entries only as they are wanted, and can do without the directory.
"""

import io
import os
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from colmajor._text import counted
from colmajor.errors import FormatError

MEMBER_MAGIC = b"PK\x03\x04"
END_MAGIC = b"PK\x05\x06"
STORED, DEFLATED, BZIP2, LZMA = 0, 8, 12, 14
METHODS = {STORED: "stored", DEFLATED: "deflated", BZIP2: "bzip2", LZMA: "lzma"}

# magic, flags, method, CRC-32, packed size, size, lengths of the name and of the extra fields
_LOCAL = struct.Struct("<4s2xHH4xIIIHH")
# the same, then the length of the comment and the offset of the local header
_ENTRY = struct.Struct("<4s4xHH4xIIIHHH8xI")
_END = struct.Struct("<10xHII2x")  # members; the directory's length and offset
_END64 = struct.Struct("<4s28xQQQ")
_LOCATOR64 = struct.Struct("<4s4xQ4x")
_SEE_ZIP64 = 0xFFFF_FFFF  # in place of a number that is in the ZIP64 extra field
_LONGEST_COMMENT = 0xFFFF
_ENCRYPTED, _SIZES_FOLLOW_DATA, _UTF8 = 1, 8, 0x800


class Member(NamedTuple):
    name: str
    method: int
    encrypted: bool
    crc: int | None  # None if the archive ends before it tells, and then `size` is a guess
    size: int
    packed_size: int
    offset: int  # of its local header


class Directory(NamedTuple):
    members: int
    length: int
    offset: int
    zip64: bool


class Archive:
    """An open zip file. Iterating gives its members."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.name = str(file.name)
        self.size = os.fstat(file.fileno()).st_size

    def read(self, offset: int, length: int) -> bytes:
        self.file.seek(min(offset, self.size))
        return self.file.read(length)

    def directory(self) -> Directory:
        tail_start = max(self.size - _END.size - _LONGEST_COMMENT, 0)
        tail = self.read(tail_start, self.size - tail_start)
        found = tail.rfind(END_MAGIC, 0, max(len(tail) - _END.size + len(END_MAGIC), 0))
        if found < 0:
            cause = "cut off: the directory that ends a zip archive is missing"
            raise FormatError(self.name, cause, self.size)
        end = tail_start + found
        members, length, offset = _END.unpack_from(tail, found)
        magic, place = self._unpack(_LOCATOR64, max(end - _LOCATOR64.size, 0))
        if zip64 := magic == b"PK\x06\x07":
            magic, members, length, offset = self._unpack(_END64, place)
        if offset + length > end or (zip64 and magic != b"PK\x06\x06"):
            raise FormatError(self.name, "the zip archive's end record is damaged", end)
        return Directory(members, length, offset, zip64)

    def __iter__(self) -> Iterator[Member]:
        directory = self.directory()
        at = directory.offset
        while at < directory.offset + directory.length:
            magic, flags, method, crc, packed, size, named, extras, comment, offset = self._unpack(
                _ENTRY, at
            )
            if magic != b"PK\x01\x02":
                raise FormatError(self.name, "the zip archive's directory is damaged", at)
            rest = self.file.read(named + extras)
            size, packed, offset = _widened(rest[named:], size, packed, offset)
            name = _decoded(rest[:named], flags)
            yield Member(name, method, bool(flags & _ENCRYPTED), crc, size, packed, offset)
            at += _ENTRY.size + named + extras + comment

    def salvage(self) -> Iterator[Member]:
        """Find members without the directory, by going from one local header to the next."""
        at = 0
        while at + _LOCAL.size <= self.size:
            magic, flags, method, crc, packed, size, named, extras = self._unpack(_LOCAL, at)
            if magic != MEMBER_MAGIC:
                return
            rest = self.file.read(named + extras)
            size, packed = _widened(rest[named:], size, packed)
            start = at + _LOCAL.size + named + extras
            if flags & _SIZES_FOLLOW_DATA or not packed:  # the writer never came back to say
                size = packed = max(self.size - start, 0)
                crc = None
            name = _decoded(rest[:named], flags)
            yield Member(name, method, bool(flags & _ENCRYPTED), crc, size, packed, at)
            at = start + packed

    def data_offset(self, member: Member) -> int:
        """Only the local header knows its own length: its extra fields are not the directory's."""
        magic, *_, named, extras = self._unpack(_LOCAL, member.offset)
        if magic != MEMBER_MAGIC:
            cause = f"the zip header of {member.name!r} is damaged"
            raise FormatError(self.name, cause, member.offset)
        return member.offset + _LOCAL.size + int(named + extras)

    def check_whole(self, member: Member) -> None:
        held = max(self.size - self.data_offset(member), 0)
        if held < member.packed_size:
            expected = counted(member.packed_size, "byte")
            raise FormatError(
                self.name, f"cut off in {member.name!r}", self.size, expected, f"{held:,}"
            )

    def _unpack(self, layout: struct.Struct, offset: int) -> tuple[Any, ...]:
        data = self.read(offset, layout.size)
        if len(data) < layout.size:
            raise FormatError(self.name, "cut off in a zip record", min(offset, self.size))
        return layout.unpack(data)


def _decoded(name: bytes, flags: int) -> str:
    return name.decode("utf-8" if flags & _UTF8 or name.isascii() else "cp437", "replace")


def _widened(extras: bytes, *numbers: int) -> tuple[int, ...]:
    """Replace each 32-bit number that overflowed with its 64 bits from the ZIP64 extra field."""
    if _SEE_ZIP64 not in numbers:
        return numbers
    fields = io.BytesIO(extras)
    while len(head := fields.read(4)) == 4:
        tag, length = struct.unpack("<HH", head)
        body = io.BytesIO(fields.read(length))
        if tag == 1:
            return tuple(
                int.from_bytes(body.read(8), "little") if number == _SEE_ZIP64 else number
                for number in numbers
            )
    return numbers
