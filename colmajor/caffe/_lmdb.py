"""LMDB: read a file by walking its B+ tree, and write one through the LMDB library.

The LMDB library maps the file and trusts it, so a cut-off or damaged one kills the process, and it
refuses to open one file twice in a process. Plain reads have neither problem, and need no lock.

The file is a row of equal pages. All numbers are little-endian.

    pages 0 and 1   meta pages; the one with the later transaction names the root and the count
    branch page     a header, 16-bit pointers to its nodes; a node is a key and a child's number
    leaf page       the same, but a node is a key and its value
    overflow pages  a header and one value too large for a leaf, whose node holds their number

A writer changes no page of the latest state, but it reuses those of older ones. The library's
readers register in a lock file to prevent that. Ours looks, after each read, whether its state is
still the latest.

A value of the main tree may describe a further tree: a database that is named by that value's key.
"""

import bisect
import errno
import os
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from colmajor._storage.sources import File
from colmajor._system import MAX_NESTING
from colmajor._text import byte_size, counted
from colmajor.caffe._format import LMDB_MAGIC, Batch, key_text
from colmajor.errors import FormatError

if TYPE_CHECKING:  # it loads NumPy, which `colmajor convert-mnist` does without
    from colmajor._storage.model import Record

# By the number of the format: the release that writes it, and the size of its page header.
_FORMATS = {1: ("0.9", 16), 3: ("1.0", 24)}
# The fields of `Meta` and of `Tree`, with those between them skipped.
_META = struct.Struct("<4sI16x I44x 48s QQ")
_TRANSACTION_BYTES = 8
_TRANSACTION_OFFSET = _META.size - _TRANSACTION_BYTES
_TREE = struct.Struct("<4xHH24xQQ")
_PAGE_HEADER_END = struct.Struct("<HH2x")  # flags, where the pointers end
_NODE = struct.Struct("<IHH")  # a value's size or a child's number, flags, the key's size
_BRANCH, _LEAF = 1, 2  # flags of a page
OVERFLOWS, NAMES_A_TREE = 1, 2  # flags of a node
_ORDER_OR_DUPLICATES = 0x0E  # flags of a tree: reversed keys, duplicate keys, integer keys
UNUSUAL_KEYS = "its keys repeat or have an order of their own"
_CACHED_BRANCHES = 1024
_PAGE_SIZES = [1 << bits for bits in range(8, 17)]
_PAGE_NUMBER_BYTES = 8  # a page begins with its own number

# A key, its value's size, flags, and where in the page the value starts. In a branch, the size and
# the flags are the low 32 and the high 16 bits of the child's number.
_Node = tuple[bytes, int, int, int]


class Meta(NamedTuple):
    """What a meta page says: the state of the database after one transaction."""

    magic: bytes
    format: int
    page_size: int
    main_tree: bytes
    last_page: int
    transaction: int


class Tree(NamedTuple):
    """The description of one B+ tree: the main database, or a named one."""

    flags: int
    depth: int
    entries: int
    root: int

    @property
    def is_plain(self) -> bool:
        """Whether its keys are unique and sorted as bytes. No other tree is read."""
        return not self.flags & _ORDER_OR_DUPLICATES


class Extent(NamedTuple):
    """A page that the latest state uses, or the overflow pages of one value."""

    first: int
    length: int  # in pages
    kind: str  # "meta", "branch", "leaf" or "overflow"
    key: bytes = b""  # that value's; for a page of a named database, "name/"
    size: int = 0  # of that value


class NamedDatabase(bytes):
    """A value of the main tree that is not data, but the description of another tree."""


class LmdbReader:
    """The records of `file`, as they were when it was opened."""

    kind = "LMDB"

    def __init__(self, file: Path) -> None:
        self.path = file
        self._file = File.open(file)
        self.size = self._file.size
        self._branches: dict[int, tuple[list[bytes], list[int]]] = {}
        self._unread: list[str] | None = None
        self._older_meta: tuple[int, bytes] | None = None  # where its transaction is, and which
        try:
            old_header, new_header = _FORMATS[1][1], _FORMATS[3][1]
            is_new = self.read(new_header, len(LMDB_MAGIC)) == LMDB_MAGIC
            self.header_bytes = new_header if is_new else old_header
            self.meta = self._latest_meta()
            self.main = self._tree(self.meta.main_tree)
        except BaseException:
            self.close()
            raise
        self.version = _FORMATS[self.meta.format][0]

    def close(self) -> None:
        self._file.close()

    def count(self) -> int:
        return self.main.entries

    def get(self, key: bytes) -> bytes | None:
        """Return the value of a key in the main tree, or None."""
        found = self._find_node(self.main, key)
        return self._value(*found) if found else None

    def find(self, key: bytes) -> tuple[bytes, int] | None:
        """Return a value and its offset, or None. "name/key" is sought in named databases too."""
        found = self._find_node(self.main, key) if self.main.is_plain else None
        for cut in (at for at, byte in enumerate(key) if byte == ord("/")):
            if found:
                break
            named = self.get(key[:cut])
            if isinstance(named, NamedDatabase):
                tree = self._tree(named)
                found = self._find_node(tree, key[cut + 1 :]) if tree.is_plain else None
        if not found:
            return None
        value = self._value(*found)
        if isinstance(value, NamedDatabase):
            return None
        return value, self._value_offset(*found)

    def _find_node(self, tree: Tree, key: bytes) -> tuple[bytes, _Node] | None:
        """Go down the tree to a key. Return its leaf page and its node, or None."""
        if not tree.entries:
            return None
        number = tree.root
        for _ in range(tree.depth - 1):
            keys, children = self._branch(number)
            # The first key of a branch stands for "anything smaller", whatever it says.
            number = children[bisect.bisect_right(keys, key, lo=1) - 1]
        page, nodes = self._page(number, _LEAF)
        return next(((page, node) for node in nodes if node[0] == key), None)

    def _value_offset(self, page: bytes, node: _Node) -> int:
        """Return where a value is in the file: in its leaf or, if large, in pages of its own."""
        _, _, flags, start = node
        if self.meta.format > 1:  # LMDB 1.0 starts a value on an even byte
            start += start % 2
        if flags & OVERFLOWS:
            first = _page_number(page, start)
            return first * self.meta.page_size + self.header_bytes
        return _page_number(page) * self.meta.page_size + start

    def keys(self) -> Iterator[bytes]:
        return (node[0] for _, node in self._walk(self.main))

    def items(self, tree: Tree | None = None, values: bool = True) -> Iterator[tuple[bytes, bytes]]:
        """Yield the keys and values of a tree, by default the main one.

        Without `values`, each value comes as b"", unless it describes a named database.
        """
        for page, node in self._walk(tree or self.main):
            key, _, flags, _ = node
            yield key, self._value(page, node) if values or flags & NAMES_A_TREE else b""

    def records(self, *, values: bool = True) -> Iterator["Record"]:
        """Yield every record, those of the named databases too.

        A named database that is empty, or is not read, shows as one record with an empty key.
        """
        unread = []
        for name, value in self.items(values=values) if self.main.is_plain else ():
            if not isinstance(value, NamedDatabase):
                yield (name,), value
                continue
            tree = self._tree(value)
            if tree.entries and tree.is_plain:
                yield from (((name, key), value) for key, value in self.items(tree, values))
            else:
                yield (name, b""), b""
                if tree.entries:
                    unread.append(f"the named database {key_text(name)!r}, as {UNUSUAL_KEYS}")
        if self.main.entries and not self.main.is_plain:
            unread.append(f"the main database, as {UNUSUAL_KEYS}")
        self._unread = unread

    def unread(self) -> list[str]:
        """Return, in words, the trees that `records` passes over."""
        if self._unread is None:
            for _ in self.records():
                pass
        return self._unread or []

    def extents(self) -> list[Extent]:
        """Return what the pages are used for, in their order. This reads every leaf."""
        found, trees = [Extent(0, 1, "meta"), Extent(1, 1, "meta")], [(b"", self.main)]
        for prefix, tree in trees:  # the list grows during the loop
            level = {tree.root} if tree.entries and tree.is_plain else set()
            for _ in range(tree.depth - 1):
                found += [Extent(number, 1, "branch", prefix) for number in level]
                level = {child for number in level for child in self._branch(number)[1]}
            for number in level:
                found.append(Extent(number, 1, "leaf", prefix))
                page, nodes = self._page(number, _LEAF)
                for node in nodes:
                    key, size, flags, _ = node
                    if flags & NAMES_A_TREE and not prefix:
                        trees.append((key + b"/", self._tree(self._value(page, node))))
                    elif flags & OVERFLOWS:
                        first = self._value_offset(page, node) // self.meta.page_size
                        length = (self.header_bytes + size - 1) // self.meta.page_size + 1
                        found.append(Extent(first, length, "overflow", prefix + key, size))
        return sorted(found)

    def nodes(self, extent: Extent) -> list[_Node]:
        """Return the nodes of a leaf or a branch page."""
        return self._page(extent.first, _LEAF if extent.kind == "leaf" else _BRANCH)[1]

    def _walk(self, tree: Tree) -> Iterator[tuple[bytes, _Node]]:
        """Yield each leaf node with its page, by rising key, and check their order and number."""
        previous, seen = None, 0
        for number in self._leaves(tree.root, tree.depth) if tree.entries else ():
            page, nodes = self._page(number, _LEAF)
            for node in nodes:
                # Rising keys also prove that no page is visited twice, so the walk ends.
                if previous is not None and node[0] <= previous:
                    raise self._damage_error(number, "has keys out of order")
                previous = node[0]
                yield page, node
            seen += len(nodes)
        if seen != tree.entries:
            expected = counted(tree.entries, "record")
            raise FormatError(self.path, "damaged", expected=expected, found=f"{seen:,}")

    def _leaves(self, number: int, depth: int) -> Iterator[int]:
        """Yield the numbers of the leaf pages below a page, from left to right."""
        if depth <= 1:
            yield number
        else:
            for child in self._branch(number)[1]:
                yield from self._leaves(child, depth - 1)

    def _branch(self, number: int) -> tuple[list[bytes], list[int]]:
        """Return the keys of a branch page, and the numbers of its children."""
        branch = self._branches.get(number)
        if branch is None:
            if len(self._branches) >= _CACHED_BRANCHES:
                self._branches.clear()
            nodes = self._page(number, _BRANCH)[1]
            branch = [node[0] for node in nodes], [high << 32 | low for _, low, high, _ in nodes]
            self._branches[number] = branch
        return branch

    def _page(self, number: int, kind: int) -> tuple[bytes, list[_Node]]:
        """Read a page, which must be of this kind. Return its bytes and its nodes."""
        page = self.read(number * self.meta.page_size, self.meta.page_size)
        header = self.header_bytes
        flags, pointers_end = _PAGE_HEADER_END.unpack_from(page, header - _PAGE_HEADER_END.size)
        base = 0 if self.meta.format == 1 else header  # where offsets within a page count from
        count = (base + pointers_end - header) // 2
        if _page_number(page) != number or not flags & kind or count < 1:
            name = "leaf" if kind == _LEAF else "branch"
            raise self._damage_error(number, f"should be a {name} page, but is not")
        nodes = []
        try:
            for pointer in struct.unpack_from(f"<{count}H", page, header):
                size, flags, key_size = _NODE.unpack_from(page, base + pointer)
                start = base + pointer + _NODE.size + key_size
                nodes.append((page[start - key_size : start], size, flags, start))
        except struct.error:
            raise self._damage_error(number, "points outside itself") from None
        return page, nodes

    def _value(self, page: bytes, node: _Node) -> bytes:
        """Return the value of a node in a leaf page."""
        _, size, flags, _ = node
        offset = self._value_offset(page, node)
        if flags & OVERFLOWS:
            return self.read(offset, size)
        start = offset - _page_number(page) * self.meta.page_size
        if start + size > len(page) or (flags & NAMES_A_TREE and size != _TREE.size):
            raise self._damage_error(_page_number(page), "has a value of the wrong size")
        value = page[start : start + size]
        return NamedDatabase(value) if flags & NAMES_A_TREE else value

    def _meta_at(self, offset: int) -> Meta:
        """Read the meta page that begins at `offset`."""
        return Meta._make(_META.unpack(self.read(offset + self.header_bytes, _META.size)))

    def _latest_meta(self) -> Meta:
        """Check both meta pages, and return the one of the later transaction."""
        meta = self._meta_at(0)
        if meta.magic != LMDB_MAGIC:
            raise FormatError(self.path, "written by a 32-bit LMDB, whose layout differs")
        if meta.format not in _FORMATS:
            cause = "an unknown LMDB format"
            raise FormatError(self.path, cause, self.header_bytes + 4, "1 or 3", str(meta.format))
        if meta.page_size not in _PAGE_SIZES:
            raise FormatError(self.path, f"damaged: no LMDB has pages of {meta.page_size} bytes")
        other = self._meta_at(meta.page_size)
        expected = meta.magic, meta.format, meta.page_size
        if (other.magic, other.format, other.page_size) != expected:
            raise self._damage_error(1, "should be a meta page, but is not", meta.page_size)
        is_first = meta.transaction >= other.transaction
        latest, older = (meta, other) if is_first else (other, meta)
        # The next commit is written over the older one.
        offset = (meta.page_size if is_first else 0) + self.header_bytes + _TRANSACTION_OFFSET
        self._older_meta = offset, older.transaction.to_bytes(_TRANSACTION_BYTES, "little")
        return latest

    def _tree(self, description: bytes) -> Tree:
        """Parse the description of a tree, and check it against the size of the file."""
        tree = Tree._make(_TREE.unpack(description))
        used = (self.meta.last_page + 1) * self.meta.page_size
        # No record takes less than a node's header.
        if tree.depth > MAX_NESTING or (tree.is_plain and tree.entries > used // _NODE.size):
            raise FormatError(self.path, "damaged: it describes an impossible tree")
        if tree.entries and tree.root * self.meta.page_size >= self.size:
            raise self._cut_off_error(used)
        if tree.entries > self.size:
            raise self._cut_off_error(tree.entries)
        return tree

    def read(self, offset: int, count: int) -> bytes:
        """Return exactly `count` bytes, or raise FormatError."""
        if offset + count > self.size:
            raise self._cut_off_error(offset + count)
        content = self._file.read(offset, count)
        if len(content) < count:
            raise FormatError(self.path, "it was cut off while it was open", offset)
        if self._older_meta:
            place, transaction = self._older_meta
            if self._file.read(place, _TRANSACTION_BYTES) != transaction:
                raise FormatError(self.path, "changed while it was open: open it again")
        return content

    def _cut_off_error(self, needed: int) -> FormatError:
        """Return the error for a file that should have at least `needed` bytes."""
        expected = f"at least {byte_size(needed)}"
        return FormatError(self.path, "cut off", self.size, expected, byte_size(self.size))

    def _damage_error(self, number: int, what: str, page_size: int = 0) -> FormatError:
        """Return the error for a damaged page. `page_size` is needed until `meta` is known."""
        offset = number * (page_size or self.meta.page_size)
        return FormatError(self.path, f"damaged: page {number} {what}", offset)


def _page_number(page: bytes, offset: int = 0) -> int:
    """Return the page number at `offset`. The one at 0 is the page's own."""
    return int.from_bytes(page[offset : offset + _PAGE_NUMBER_BYTES], "little")


# ---- Writing

_MIB = 1 << 20
_RECORD_OVERHEAD = 48  # bytes beside the pixels: the key, the node, and the Datum's other fields
_LARGEST_FIRST_MAP = 1024 * _MIB  # a compressed file's header is not yet proven true
_SORTED_KEYS = 10**8  # the first key of nine digits sorts before "99999999"


def write(folder: Path, batches: Iterable[Batch], *, count: int, image_bytes: int) -> None:
    """Fill a new database in `folder` with about `count` images of `image_bytes` each.

    Each batch is one transaction. None is synced, since the folder is only a draft until the caller
    renames it.
    """
    import lmdb

    # From version 1.0 on, LMDB has a format that Caffe cannot read.
    old_format: dict[str, Any] = {}
    if hasattr(lmdb.Environment, "lib_version"):
        old_format["lib_version"] = 0
    elif lmdb.version()[0] > 0:
        raise ImportError("this lmdb module is built on LMDB 1, but Caffe reads only LMDB 0.9")
    size = first_map_size(count, image_bytes)
    folder.mkdir(exist_ok=True)  # on Windows, lmdb would garble a name that is not ASCII
    options = {"create": False, "sync": False, "mode": 0o777, **old_format}
    try:
        with lmdb.open(str(folder), map_size=size, **options) as env:
            for batch in batches:
                while True:
                    try:
                        with env.begin(write=True) as transaction:
                            # Appending skips the search for each key, and fills every page.
                            transaction.cursor().putmulti(batch, append=count <= _SORTED_KEYS)
                        break
                    except lmdb.MapFullError:
                        size *= 2
                        env.set_mapsize(size)
    except lmdb.Error as error:
        raise write_error(folder, str(error)) from None


def first_map_size(count: int, image_bytes: int) -> int:
    """Return the size of LMDB's memory map to start with. It is doubled when it is full.

    The map is address space, not memory. Records leave gaps in pages, so allow half again.
    """
    estimate = count * (image_bytes + _RECORD_OVERHEAD) * 3 // 2
    return min((estimate // _MIB + 2) * _MIB, _LARGEST_FIRST_MAP)


def write_error(folder: Path, message: str) -> OSError:
    """Turn a database library's message back into the system's error that it quotes."""
    for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.ENOMEM):
        if os.strerror(code) in message:
            return OSError(code, os.strerror(code), str(folder))
    # A write that only partly fits is reported as a mere input/output error.
    cause = f"writing failed; is the disk full? ({message.rpartition(': ')[2]})"
    return OSError(errno.EIO, cause, str(folder))
