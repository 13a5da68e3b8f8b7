"""Read one member of a zip archive as if it were a file, unpacking no more than is asked for."""

import lzma
import struct
from typing import Any, Protocol

from isal import igzip_lib, isal_zlib

from colmajor.errors import FormatError
from colmajor.npy._zip import BZIP2, DEFLATED, METHODS, STORED, Archive, Member

_PACKED_STEP = 1 << 16
_SKIP_STEP = 1 << 20
_MOST_DICTIONARY_BYTES = 1 << 28  # liblzma allocates whatever a header asks for
_DAMAGE: tuple[Any, ...] = (isal_zlib.error, lzma.LZMAError, OSError)  # the last is bz2's


class _Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    def decompress(self, data: bytes, max_length: int) -> bytes: ...


class MemberFile:
    """A member's unpacked bytes. Read from first to last, they are checked against its CRC-32."""

    def __init__(self, archive: Archive, member: Member) -> None:
        self._archive = archive
        self._member = member
        self.start = archive.data_offset(member)
        if member.encrypted:
            raise self._error("is encrypted")
        if member.method not in METHODS:
            raise self._error(f"is packed by zip method {member.method}, which is not supported")
        self._rewind()

    def _rewind(self) -> None:
        self._position = 0  # in the unpacked bytes
        self._taken = 0  # of the packed bytes
        self._crc: int | None = 0
        self._decompressor = self._new_decompressor()

    def read(self, count: int, /) -> bytes:
        if self._member.crc is not None:
            count = max(min(count, self._member.size - self._position), 0)
        data = self._take(count) if self._decompressor is None else self._unpack(count)
        self._position += len(data)
        if self._crc is not None:
            self._crc = isal_zlib.crc32(data, self._crc)
            if self._position == self._member.size and self._member.crc not in (None, self._crc):
                self._crc = None  # so that it is said once
                raise self._error("is damaged: its bytes do not match their CRC-32")
        return data

    def seek(self, position: int, /) -> None:
        if self._decompressor is None and position != self._position:
            self._position = self._taken = position
            self._crc = None
        elif position < self._position:
            self._rewind()
        while self._position < position and self.read(min(position - self._position, _SKIP_STEP)):
            pass

    def verify(self) -> None:
        """Read it all, in constant memory, for the errors that this raises."""
        if self._member.crc is None:  # then there is nothing to check against
            return
        self._rewind()
        while self.read(_SKIP_STEP):
            pass
        if self._position < self._member.size:
            raise self._error("is shorter than the archive says")

    def _new_decompressor(self) -> _Decompressor | None:
        if self._member.method == STORED:
            return None
        if self._member.method == DEFLATED:
            return igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE)
        if self._member.method == BZIP2:
            import bz2

            return bz2.BZ2Decompressor()
        try:  # zip puts LZMA's settings in a small header of its own
            packed, dictionary = struct.unpack("<4xBI", self._take(9))
            settings = {"lc": packed % 9, "lp": packed // 9 % 5, "pb": packed // 45}
            settings["dict_size"] = min(dictionary, _MOST_DICTIONARY_BYTES)
            filters = [{"id": lzma.FILTER_LZMA1, **settings}]
            return lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=filters)
        except (struct.error, lzma.LZMAError):
            raise self._error("is damaged: its lzma settings are wrong") from None

    def _take(self, count: int) -> bytes:
        count = max(min(count, self._member.packed_size - self._taken), 0)
        data = self._archive.read(self.start + self._taken, count)
        self._taken += len(data)
        return data

    def _unpack(self, count: int) -> bytes:
        decompressor = self._decompressor
        assert decompressor is not None
        pieces = []
        while count and not decompressor.eof:
            hungry = decompressor.needs_input
            packed = self._take(_PACKED_STEP) if hungry else b""
            try:
                piece = decompressor.decompress(packed, count)
            except _DAMAGE:
                self._rewind()  # a decompressor that has failed must not be used again
                raise self._error("is damaged: it does not unpack") from None
            if hungry and not packed and not piece:
                break
            pieces.append(piece)
            count -= len(piece)
        return b"".join(pieces)

    def _error(self, what: str) -> FormatError:
        return FormatError(self._archive.name, f"the member {self._member.name!r} {what}")
