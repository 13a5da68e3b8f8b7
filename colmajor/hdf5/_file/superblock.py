"""The superblock: the first thing in an HDF5 file, after any user block.

We read it ourselves, so that a file that the library refuses still tells us why.

    all versions    signature (8), version (1)
    versions 0, 1   three more versions, the widths of addresses and lengths, B-tree sizes,
                    flags (4), four addresses, and the root group's symbol table entry
    versions 2, 3   the two widths, flags (1), four addresses, and a checksum (4)

Numbers are little-endian. An address of all ones is undefined. Addresses count from the
signature, except the end of the file, which counts from where the file began when it was written.
The checksum is Bob Jenkins's lookup3 hash, which is at the end of this module.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass, field, replace

from colmajor._storage.description import SHOWN_BYTES, Span
from colmajor._storage.identify import wrong_format
from colmajor._storage.sources import Source
from colmajor._text import byte_size, counted
from colmajor.errors import FormatError

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_SMALLEST_USER_BLOCK = 512

# Each field in the tables below is a name, a width in bytes, and a meaning with a place for its
# value. Two widths are not numbers, but stand for what the superblock itself says.
_ADDRESS = 0  # a field as wide as "address width" says
_LENGTH = -1  # and one as wide as "length width" says

_WIDTHS = (
    ("address width", 1, "an address takes {} bytes"),
    ("length width", 1, "a length takes {} bytes"),
)
_OLD_START = (
    ("free-space version", 1, "{}"),
    ("root entry version", 1, "{}"),
    ("reserved", 1, "{}"),
    ("shared header version", 1, "{}"),
    *_WIDTHS,
    ("reserved", 1, "{}"),
    ("group leaf K", 2, "{}: a leaf of a group's B-tree holds up to twice as many links"),
    ("group node K", 2, "{}: an inner node has up to twice as many children"),
    ("flags", 4, "{}: unused in this version"),
)
_CHUNK_TREE = (
    ("chunk node K", 2, "{}: a node of a chunk B-tree has up to twice as many children"),
    ("reserved", 2, "{}"),
)
_BASE = ("base address", _ADDRESS, "other addresses count from byte {}")
_END = ("end of file", _ADDRESS, "the file is {:,} bytes long")
_ROOT = ("root group", _ADDRESS, "its object header is at address {}")
_OLD_END = (
    _BASE,
    ("free-space address", _ADDRESS, "{}"),
    _END,
    ("driver information", _ADDRESS, "at address {}"),
    ("root name", _LENGTH, "offset {} in a heap of names"),
    _ROOT,
    ("root cache type", 4, "{}"),
    ("reserved", 4, "{}"),
    ("root cache", 16, "may repeat where the root group's B-tree and heap of names are"),
)
_NEW = (
    *_WIDTHS,
    ("flags", 1, "{}"),
    _BASE,
    ("extension", _ADDRESS, "more settings are at address {}"),
    _END,
    _ROOT,
    ("checksum", 4, "matches the bytes above (Jenkins lookup3)"),
)
_FIELDS_OF_VERSION = {0: _OLD_START + _OLD_END, 1: _OLD_START + _CHUNK_TREE + _OLD_END}
_FIELDS_OF_VERSION |= {2: _NEW, 3: _NEW}

_CHECKSUM_BYTES = 4
_OPEN_FOR_WRITING = 0b101  # by one writer, or by one with concurrent readers (SWMR)
_MAX_SUPERBLOCK_BYTES = 512


def read_superblock(source: Source) -> Superblock:
    """Read and check the superblock. Damage is listed in it; only having none is an error."""
    start = find_signature(source)
    if start is None:
        raise wrong_format(source, "an HDF5 file")
    raw = source.read(start, _MAX_SUPERBLOCK_BYTES)
    superblock = Superblock(source.name, start, source.size or 0, raw)
    superblock._parse()
    if superblock.complete:
        superblock._check()
    return superblock


def find_signature(source: Source) -> int | None:
    """Return the signature's offset, or None. It is 0, or 512, 1024, 2048, and so on."""
    offset = 0
    while data := source.read(offset, len(_SIGNATURE)):
        if data == _SIGNATURE:
            return offset
        offset = max(2 * offset, _SMALLEST_USER_BLOCK)
    return None


@dataclass
class Superblock:
    """The fields as far as they could be read, and what is wrong with them."""

    file_name: str
    start: int  # the signature's offset, and so the size of the user block
    file_size: int
    raw: bytes  # from the signature on
    spans: list[Span] = field(default_factory=list)
    values: dict[str, int] = field(default_factory=dict)
    faults: list[FormatError] = field(default_factory=list)
    length: int = 0  # of the fields read so far
    complete: bool = False  # whether all of them could be read

    @property
    def promised_size(self) -> int:
        """The size that the file should have. Its user block may have changed since."""
        return self.values["end of file"] - self.values["base address"] + self.start

    @property
    def cut_off(self) -> bool:
        """Whether the file is shorter than it should be."""
        return self.complete and self.promised_size > self.file_size

    @property
    def flagged_open(self) -> bool:
        """Whether a writer has marked the file as open. Only version 3 uses the flags so."""
        flags = self.values.get("flags", 0)
        return self.values.get("version") == 3 and bool(flags & _OPEN_FOR_WRITING)

    def mended(self) -> bytes:
        """Return the superblock's bytes as a cleanly closed file would have them."""
        raw = bytearray(self.raw[: self.length])
        if self.values["version"] >= 2:
            raw[self.span("flags").offset - self.start] = 0
            checksum = lookup3(bytes(raw[:-_CHECKSUM_BYTES]))
            raw[-_CHECKSUM_BYTES:] = checksum.to_bytes(_CHECKSUM_BYTES, "little")
        return bytes(raw)

    def excuse_flags(self, meaning: str) -> None:
        """Stop counting the open flag as a fault, because we know the writer."""
        if self.flagged_open:
            self.faults = [f for f in self.faults if f.offset != self.span("flags").offset]
            self._reword("flags", meaning)

    def as_span(self) -> Span:
        """Return the whole superblock as one span, with its fields nested."""
        meaning, data = "says where everything else starts", self.raw[: self.length]
        return Span(self.start, self.length, "superblock", meaning, data, tuple(self.spans))

    def span(self, name: str) -> Span:
        """Return the last field of this name."""
        return next(span for span in reversed(self.spans) if span.name == name)

    def _read_field(self, name: str, width: int, meaning: str) -> bool:
        """Read the next field. If the file ends within it, mark that and return False."""
        data = self.raw[self.length : self.length + width]
        value = int.from_bytes(data, "little")
        offset = self.start + self.length
        self.spans.append(Span(offset, len(data), name, meaning.format(value), data))
        self.length += len(data)
        if len(data) < width:
            self.mark(name, "cut off within the superblock", byte_size(width), str(len(data)))
            return False
        self.values[name] = value
        return True

    def _reword(self, name: str, meaning: str, *, damaged: bool = False) -> None:
        """Change the meaning shown for the last field of this name."""
        position = self.spans.index(self.span(name))
        self.spans[position] = replace(self.spans[position], meaning=meaning, damaged=damaged)

    def mark(
        self, name: str, cause: str, expected: str | None = None, found: str | None = None
    ) -> None:
        """Record a fault in the field `name`, and show that field as damaged."""
        contrast = f": expected {expected}, found {found}" if expected else ""
        self._reword(name, cause + contrast, damaged=True)
        offset = self.span(name).offset
        self.faults.append(FormatError(self.file_name, cause, offset, expected, found))

    def _parse(self) -> None:
        """Read the fields in turn, up to the first that makes it impossible to go on."""
        self._read_field("signature", 8, "HDF5; a transfer as text would spoil its line endings")
        if not self._read_field("version", 1, "superblock version {}"):
            return
        version = self.values["version"]
        if version not in _FIELDS_OF_VERSION:
            self.mark("version", "unknown superblock version", "0 to 3", str(version))
            return
        for name, kind, meaning in _FIELDS_OF_VERSION[version]:
            width = kind
            if kind in (_ADDRESS, _LENGTH):
                width = self.values["address width" if kind == _ADDRESS else "length width"]
            if not self._read_field(name, width, meaning):
                return
            value = self.values[name]
            if kind == _ADDRESS and value == 256**width - 1:  # all ones
                self._reword(name, "none")
            if name.endswith("width") and value not in (2, 4, 8, 16, 32):
                self.mark(name, f"impossible {name}", "2, 4, 8, 16 or 32", str(value))
                return
        self.complete = True

    def _check(self) -> None:
        """Mark a wrong checksum, a file that is cut off, and one that is flagged as open."""
        if self.values["version"] >= 2:
            computed = lookup3(self.raw[: self.length - _CHECKSUM_BYTES])
            stored = self.values["checksum"]
            if computed != stored:
                cause = "the superblock fails its checksum"
                self.mark("checksum", cause, f"{computed:#010x}", f"{stored:#010x}")
            self._reword("flags", "no writer has marked the file as open")
        if self.cut_off:
            expected = counted(self.promised_size, "byte")
            self.mark("end of file", "cut off", expected, f"{self.file_size:,}")
        if self.flagged_open:
            self.mark(
                "flags",
                "flagged as open for writing: a program is writing it, or stopped without "
                "closing it (if so, `h5clear -s` clears the flag)",
            )


def user_block(source: Source, length: int) -> Span:
    """Return the span of the bytes before the signature, where MATLAB puts its own header."""
    data = source.read(0, min(length, SHOWN_BYTES))
    if not data.startswith(b"MATLAB"):
        return Span(0, length, "user block", "free for any use; HDF5 ignores it", data)
    # The header of a MAT-file takes 128 bytes.
    text = data[:116].decode("ascii", "replace").rstrip(" \0")
    order = {b"IM": "little-endian", b"MI": "big-endian"}.get(data[126:128], "unknown")
    parts = (
        Span(0, 116, "text", text, data[:116]),
        Span(116, 8, "subsystem offset", "unused in v7.3", data[116:124]),
        Span(124, 2, "version", "0x0200 stands for v7.3", data[124:126]),
        Span(126, 2, "byte order", order, data[126:128]),
        Span(128, length - 128, "padding", "up to the HDF5 signature", data[128:]),
    )
    return Span(0, length, "user block", "MATLAB's header; HDF5 ignores it", data, parts)


# ---- The checksum

_MASK = 0xFFFFFFFF


def _rotate_left(word: int, bits: int) -> int:
    return (word << bits | word >> (32 - bits)) & _MASK


def lookup3(data: bytes) -> int:
    """Hash `data`, twelve bytes at a time, as HDF5 does for its checksums.

    >>> hex(lookup3(b"Four score and seven years ago"))
    '0x17770551'
    """
    # The constants and the rotations are those of lookup3.c. Where that names the three words in
    # turn, this rotates their names after each step.
    a = b = c = (0xDEADBEEF + len(data)) & _MASK
    blocks: list[tuple[int, ...]] = list(struct.iter_unpack("<3I", data + bytes(-len(data) % 12)))
    for number, (x, y, z) in enumerate(blocks, start=1):
        a, b, c = (a + x) & _MASK, (b + y) & _MASK, (c + z) & _MASK
        if number < len(blocks):
            for bits in (4, 6, 8, 16, 19, 4):
                a, b, c = b, (c + b) & _MASK, ((a - c) & _MASK) ^ _rotate_left(c, bits)
        else:
            for bits in (14, 11, 25, 16, 4, 14, 24):
                a, b, c = b, ((c ^ b) - _rotate_left(b, bits)) & _MASK, a
            return b  # seven turns have moved the third word here
    return c
