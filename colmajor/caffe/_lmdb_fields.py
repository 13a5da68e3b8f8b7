"""Name the field that a byte of an LMDB file belongs to. `_lmdb.py` describes the file."""

import bisect
import struct
from collections.abc import Iterator, Sequence

from colmajor._storage.description import Span
from colmajor.caffe._format import key_text
from colmajor.caffe._lmdb import NAMES_A_TREE, OVERFLOWS, Extent, LmdbReader

# A field's name, its format for `struct`, and its meaning, in which {} stands for its value.
_Layout = Sequence[tuple[str, str, str]]

_PAGE_NUMBER = ("page number", "Q", "{}")
_COMMIT = ("commit", "Q", "number {}")
_KIND = (
    ("padding", "H", "unused"),
    ("flags", "H", "{:#x}: 1 is a branch, 2 a leaf, 4 an overflow page and 8 a meta page"),
)
_FREE_SPACE = (("start of the free space", "H", "{}"), ("end of the free space", "H", "{}"))
_TREE = (
    ("flags", "H", "{:#x}"),
    ("depth", "H", "{}: the number of pages from the root to a leaf"),
    ("branch pages", "Q", "{:,}"),
    ("leaf pages", "Q", "{:,}"),
    ("overflow pages", "Q", "{:,}"),
    ("entries", "Q", "{:,}"),
    ("root", "q", "page {}; −1 if the tree is empty"),
)
_META = (
    ("magic", "I", "{:#x}, which marks an LMDB file"),
    ("format", "I", "version {}"),
    ("address", "Q", "{:#x}: where the file is to be mapped; 0 for anywhere"),
    ("map size", "Q", "{:,} bytes, to which the file may grow"),
    ("page size", "I", "{:,} bytes"),
    *((f"free list's {name}", code, words) for name, code, words in _TREE),
    ("padding", "I", "unused"),
    *((f"main tree's {name}", code, words) for name, code, words in _TREE),
    ("last page", "Q", "number {}"),
    ("commit", "Q", "number {}. Of the two meta pages, that of the later commit counts"),
)
_KEY_SIZE = ("key size", "H", "{} bytes")
_LEAF_NODE = (
    ("value size", "I", "{:,} bytes"),
    ("flags", "H", "{:#x}: 1 if the value has pages of its own, 2 if it describes a database"),
    _KEY_SIZE,
)
_BRANCH_NODE = (("child", "I", "page {}"), ("child's high bits", "H", "{}"), _KEY_SIZE)
_SPARE = (
    "It is free, perhaps with bytes from an earlier commit, or it holds the list of free pages or "
    "a database that is not read"
)


def field_at(reader: LmdbReader, extents: Sequence[Extent], offset: int) -> tuple[Span, str | None]:
    """Return the field that holds a byte and, if it is a record's whole value, its key."""
    size = reader.meta.page_size
    number = offset // size
    found = extents[bisect.bisect_right(extents, number, key=lambda extent: extent.first) - 1]
    if number >= found.first + found.length:
        return Span(number * size, size, f"page {number}, which holds no record", _SPARE), None
    page, end = f"{found.kind} page {found.first}", (number + 1) * size
    start = number * size  # of the gap around the byte, should no field hold it
    for span, key in _page_fields(reader, found, page):
        if span.holds(offset):
            return span, key
        if span.offset > offset:
            end = min(end, span.offset)
        else:
            start = max(start, span.offset + span.length)
    return Span(start, end - start, f"unused space in {page}", ""), None


def _page_fields(
    reader: LmdbReader, extent: Extent, page: str
) -> Iterator[tuple[Span, str | None]]:
    """Yield the fields of a page, or of a run of overflow pages, each value with its key."""
    start = extent.first * reader.meta.page_size
    is_new = reader.meta.format > 1
    header = [_PAGE_NUMBER, *([_COMMIT] if is_new else []), *_KIND]
    body = start + reader.header_bytes
    if extent.kind == "overflow":
        yield from _unpacked(reader, start, [*header, ("length", "I", "{} pages")], page)
        yield Span(body, extent.size, "value", ""), key_text(extent.key)
        return
    if extent.kind == "meta":
        yield from _unpacked(reader, start, [*header, ("padding", "I", "unused"), *_META], page)
        return
    yield from _unpacked(reader, start, [*header, *_FREE_SPACE], page)
    is_leaf = extent.kind == "leaf"
    for place, (key, size, flags, end) in enumerate(reader.nodes(extent)):
        name = key_text(extent.key + key)
        owner = f"record {name!r}" if is_leaf else f"node {place} of {page}"
        end += start
        node = end - len(key) - struct.calcsize("<IHH")
        yield Span(body + 2 * place, 2, f"pointer to {owner}", f"It is at offset {node:,}"), None
        yield from _unpacked(reader, node, _LEAF_NODE if is_leaf else _BRANCH_NODE, owner)
        role = "" if is_leaf else ": no key below this child is smaller"
        yield Span(end - len(key), len(key), f"key of {owner}", f"{key_text(key)!r}{role}"), None
        end += end % 2 if is_new else 0  # LMDB 1.0 starts a value on an even byte
        if is_leaf and flags & OVERFLOWS:
            link = [("overflow page", "Q", "the value is in page {} and those after it")]
            link += [_COMMIT, ("length", "Q", "{} pages")] if is_new else []
            yield from _unpacked(reader, end, link, owner)
        elif is_leaf and flags & NAMES_A_TREE:
            yield from _unpacked(reader, end + 4, _TREE, f"the database {name!r}")
        elif is_leaf:
            yield Span(end, size, "value", ""), name


def _unpacked(
    reader: LmdbReader, offset: int, layout: _Layout, owner: str
) -> Iterator[tuple[Span, None]]:
    """Yield the fields that lie one after another from `offset` on, each with its value."""
    for name, code, meaning in layout:
        length = struct.calcsize(f"<{code}")
        (value,) = struct.unpack(f"<{code}", reader.read(offset, length))
        yield Span(offset, length, f"{name} of {owner}", meaning.format(value)), None
        offset += length
