"""Read an LMDB file by walking its B+ tree.

The LMDB library maps the file and trusts it, so a cut-off or damaged one kills the process, and it
refuses to open one file twice in a process. Plain reads have neither problem, and need no lock.

The file is a row of equal pages. All numbers are little-endian.

    pages 0 and 1   meta pages; the one with the later transaction names the root and the count
    branch page     a header, 16-bit pointers to its nodes; a node is a key and a child's number
    leaf page       the same, but a node is a key and its value
    overflow pages  a header and one value too large for a leaf, whose node holds their number
"""

import bisect
import io
import os
import struct
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from colmajor._limits import MAX_NESTING
from colmajor._text import byte_size, counted
from colmajor.caffe._folder import LMDB_MAGIC
from colmajor.errors import FormatError

# By the number of the format: the release that writes it, and the size of its page header.
_FORMATS = {1: ("0.9", 16), 3: ("1.0", 24)}
_META = struct.Struct("<4sI8xQ I44x 4xHH24xQQ QQ")
_PAGE_HEADER_END = struct.Struct("<HH2x")  # flags, where the pointers end
_NODE = struct.Struct("<IHH")  # a value's size or a child's number, flags, the key's size
_BRANCH, _LEAF = 1, 2
_OVERFLOWS = 1
_ORDER_OR_DUPLICATES = 0x0E  # reversed keys, duplicate keys, integer keys
_CACHED_BRANCHES = 1024


class Meta(NamedTuple):
    magic: bytes
    format: int
    map_size: int
    page_size: int
    flags: int
    depth: int
    entries: int
    root: int
    last_page: int
    transaction: int


class _Node(NamedTuple):
    key: bytes
    size: int  # of the value; in a branch, the low 32 bits of the child's number
    flags: int  # in a branch, the high 16 bits
    start: int  # where in the page the value starts


class LmdbReader:
    """The records of `file`, as they were when it was opened."""

    kind = "LMDB"

    def __init__(self, file: Path) -> None:
        self._path = file
        self._file = io.FileIO(os.fspath(file))
        self._lock = threading.Lock()
        self._branches: dict[int, tuple[list[bytes], list[int]]] = {}
        try:
            self.size = os.fstat(self._file.fileno()).st_size
            self._header_bytes = 24 if self._read(24, 4) == LMDB_MAGIC else 16
            self.meta = self._latest_meta()
        except BaseException:
            self.close()
            raise
        self.version = _FORMATS[self.meta.format][0]

    def close(self) -> None:
        self._file.close()

    def count(self) -> int:
        return self.meta.entries

    def get(self, key: bytes) -> bytes | None:
        if not self.meta.entries:
            return None
        number = self.meta.root
        for _ in range(self.meta.depth - 1):
            keys, children = self._branch(number)
            # The first key of a branch stands for "anything smaller", whatever it says.
            number = children[bisect.bisect_right(keys, key, lo=1) - 1]
        page, nodes = self._page(number, _LEAF)
        return next((self._value(page, node) for node in nodes if node.key == key), None)

    def keys(self) -> Iterator[bytes]:
        return (node.key for _, node in self._walk())

    def items(self) -> Iterator[tuple[bytes, bytes]]:
        return ((node.key, self._value(page, node)) for page, node in self._walk())

    def _walk(self) -> Iterator[tuple[bytes, _Node]]:
        previous, seen = None, 0
        for number in self._leaves(self.meta.root, self.meta.depth) if self.meta.entries else ():
            page, nodes = self._page(number, _LEAF)
            for node in nodes:
                # Rising keys also prove that no page is visited twice, so the walk ends.
                if previous is not None and node.key <= previous:
                    raise self._damaged(number, "has keys out of order")
                previous = node.key
                yield page, node
            seen += len(nodes)
        if seen != self.meta.entries:
            expected = counted(self.meta.entries, "record")
            raise FormatError(self._path, "damaged", expected=expected, found=f"{seen:,}")

    def _leaves(self, number: int, depth: int) -> Iterator[int]:
        if depth <= 1:
            yield number
        else:
            for child in self._branch(number)[1]:
                yield from self._leaves(child, depth - 1)

    def _branch(self, number: int) -> tuple[list[bytes], list[int]]:
        if (branch := self._branches.get(number)) is None:
            if len(self._branches) >= _CACHED_BRANCHES:
                self._branches.clear()
            nodes = self._page(number, _BRANCH)[1]
            branch = [node.key for node in nodes], [node.flags << 32 | node.size for node in nodes]
            self._branches[number] = branch
        return branch

    def _page(self, number: int, kind: int) -> tuple[bytes, list[_Node]]:
        page = self._read(number * self.meta.page_size, self.meta.page_size)
        header = self._header_bytes
        flags, pointers_end = _PAGE_HEADER_END.unpack_from(page, header - _PAGE_HEADER_END.size)
        base = 0 if self.meta.format == 1 else header  # where offsets within a page count from
        count = (base + pointers_end - header) // 2
        if int.from_bytes(page[:8], "little") != number or not flags & kind or count < 1:
            raise self._damaged(number, f"is not the {'leaf' if kind == _LEAF else 'branch'} due")
        nodes = []
        try:
            for pointer in struct.unpack_from(f"<{count}H", page, header):
                size, flags, key_size = _NODE.unpack_from(page, base + pointer)
                start = base + pointer + _NODE.size + key_size
                nodes.append(_Node(page[start - key_size : start], size, flags, start))
        except struct.error:
            raise self._damaged(number, "points outside itself") from None
        return page, nodes

    def _value(self, page: bytes, node: _Node) -> bytes:
        # LMDB 1.0 starts a value on an even byte.
        start = node.start + (node.start % 2 if self.meta.format > 1 else 0)
        if node.flags & _OVERFLOWS:
            first = int.from_bytes(page[start : start + 8], "little")
            return self._read(first * self.meta.page_size + self._header_bytes, node.size)
        if start + node.size > len(page):
            raise self._damaged(int.from_bytes(page[:8], "little"), "has a value that overruns it")
        return page[start : start + node.size]

    def _latest_meta(self) -> Meta:
        meta = Meta._make(_META.unpack(self._read(self._header_bytes, _META.size)))
        if meta.magic != LMDB_MAGIC:
            raise FormatError(self._path, "written by a 32-bit LMDB, whose layout differs")
        if meta.format not in _FORMATS:
            cause = "an unknown LMDB format"
            raise FormatError(self._path, cause, self._header_bytes + 4, "1 or 3", str(meta.format))
        if meta.page_size not in (1 << bits for bits in range(8, 17)):
            raise FormatError(self._path, f"damaged: no LMDB has pages of {meta.page_size} bytes")
        other = Meta._make(
            _META.unpack(self._read(meta.page_size + self._header_bytes, _META.size))
        )
        if (other.magic, other.format, other.page_size) != (
            meta.magic,
            meta.format,
            meta.page_size,
        ):
            raise self._damaged(1, "is not the meta page due", meta.page_size)
        meta = max(meta, other, key=lambda candidate: candidate.transaction)
        if meta.flags & _ORDER_OR_DUPLICATES:
            raise FormatError(
                self._path, "not Caffe's: its keys repeat or have an order of their own"
            )
        if meta.depth > MAX_NESTING or meta.entries > (meta.last_page + 1) * meta.page_size // 8:
            raise FormatError(self._path, "damaged: its meta page describes an impossible tree")
        if meta.entries and meta.root * meta.page_size >= self.size:
            raise self._cut_off((meta.last_page + 1) * meta.page_size)
        if meta.entries > self.size:
            raise self._cut_off(meta.entries)
        return meta

    def _read(self, offset: int, count: int) -> bytes:
        if offset + count > self.size:
            raise self._cut_off(offset + count)
        if hasattr(os, "pread"):  # no shared position: safe in the forked workers of a data loader
            content = os.pread(self._file.fileno(), count, offset)
        else:
            with self._lock:
                self._file.seek(offset)
                content = self._file.read(count)
        if len(content) < count:
            raise FormatError(self._path, "it was cut off while it was open", offset)
        return content

    def _cut_off(self, needed: int) -> FormatError:
        expected = f"at least {byte_size(needed)}"
        return FormatError(self._path, "cut off", self.size, expected, byte_size(self.size))

    def _damaged(self, number: int, what: str, page_size: int = 0) -> FormatError:
        offset = number * (page_size or self.meta.page_size)
        return FormatError(self._path, f"damaged: page {number} {what}", offset)
