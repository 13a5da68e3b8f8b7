"""What a format says about a file. Formats build a `Description`; only `colmajor.views` draws it.

Every string here may come from a file. It is stored raw, and escaped when it is drawn.
A description is bounded: whoever leaves something out says so in an `omitted` field.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from colmajor._memory.dtypes import DType, dtype_code
from colmajor._memory.strides import contiguous_strides, offset_of
from colmajor._storage.sources import Source
from colmajor._text import counted
from colmajor.errors import FormatError, without_file

SHOWN_BYTES = 256  # the most that is kept of a span or an element
MAX_PREVIEW_BYTES = 16 << 20  # how far a description decompresses, so that it is always quick
DAMAGE_BYTES = 16  # how many are shown from the place where things go wrong
_MAX_ELEMENTS, _MAX_SIDE = 64, 16  # an array within both limits is shown whole
_MAX_ALONG_AXIS = {1: (12,), 2: (4, 6), 3: (2, 3, 4)}  # by rank; a higher rank shows its last 3
_MAX_BYTES = 8 * SHOWN_BYTES  # for all the elements together

Read = Callable[[int, int], bytes]  # (offset, length) -> those bytes; fewer at the end of the file


@dataclass(frozen=True)
class Span:
    """A range of a file's bytes, with a name and a meaning."""

    offset: int
    length: int
    name: str
    meaning: str
    data: bytes = b""  # its first bytes, at most SHOWN_BYTES of them
    children: tuple["Span", ...] = ()  # its parts, with offsets from the same origin
    damaged: bool = False  # this is where things go wrong; `meaning` says how

    def holds(self, offset: int) -> bool:
        """Is the byte at `offset` one of its own?"""
        return 0 <= offset - self.offset < self.length


def walk_spans(spans: Sequence[Span], depth: int = 0) -> Iterator[tuple[int, Span]]:
    """Yield each span with its depth, and after it the spans within it."""
    for span in spans:
        yield depth, span
        yield from walk_spans(span.children, depth + 1)


def spans_at(spans: Sequence[Span], offset: int) -> list[Span]:
    """Return the span that holds a byte and those around it, from the innermost outwards."""
    for span in spans:
        if span.holds(offset):
            return [*spans_at(span.children, offset), span]
    return []


def bytes_to_show(source: Source, offset: int, length: int) -> bytes:
    """Return some bytes, or none if they lie past damage or far into a compressed stream."""
    with suppress(FormatError):
        if not source.compression or offset <= MAX_PREVIEW_BYTES:
            return source.read(offset, length)
    return b""


def span_in(source: Source, start: int, stop: int, name: str, meaning: str) -> Span:
    """Return the span from `start` to `stop`, as far as a source of known size holds it."""
    size = source.size or 0
    start = min(max(start, 0), size)
    length = max(min(stop, size) - start, 0)
    return Span(start, length, name, meaning, source.read(start, min(length, SHOWN_BYTES)))


def damage_in(source: Source, error: FormatError) -> Span:
    """Return a span that marks the few bytes at which `error` was found."""
    start = error.offset or 0
    span = span_in(source, start, start + DAMAGE_BYTES, "damage", without_file(error))
    return replace(span, damaged=True)


@dataclass(frozen=True)
class Fields:
    """A tree of spans in the order of their offsets: a header, a record, a whole file."""

    title: str
    spans: tuple[Span, ...]
    omitted: str = ""


@dataclass(frozen=True)
class Element:
    """One element of an array, and where its bytes are."""

    index: tuple[int, ...]
    offset: int
    data: bytes


@dataclass(frozen=True)
class Elements:
    """The leading corner of an array, drawn as a grid that is linked to its bytes."""

    title: str
    shape: tuple[int, ...]  # of the whole array
    dtype: DType
    start: int  # the payload's offset in the file: an element's memory offset counts from here
    elements: tuple[Element, ...]
    omitted: str = ""
    unpacked: bool = False  # offsets count the bytes of a decompressed stream, not the file's


@dataclass(frozen=True)
class Table:
    """Rows of text. A tree indents its first column by `depths`."""

    title: str
    columns: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    depths: tuple[int, ...] = ()
    omitted: str = ""


@dataclass(frozen=True)
class Histogram:
    """How often each thing occurs."""

    title: str
    counts: Mapping[str, int]
    omitted: str = ""


@dataclass(frozen=True)
class Images:
    """A sheet of small pictures: height × width for grey, height × width × 3 for RGB."""

    title: str
    images: tuple[NDArray[np.uint8], ...]
    captions: tuple[str, ...]
    omitted: str = ""


Section = Fields | Elements | Table | Histogram | Images


@dataclass(frozen=True)
class Description:
    """All that the inspector shows of one file."""

    name: str  # the file's own name, without its folder, so that saved notebooks hold no paths
    kind: str  # such as "NumPy .npy, version 1.0"
    facts: Mapping[str, str] = field(default_factory=dict)
    sections: tuple[Section, ...] = ()
    problems: tuple[str, ...] = ()  # empty for a sound file


def leading_elements(
    shape: Sequence[int],
    dtype: DType,
    order: str,
    start: int,
    read: Read,
    title: str = "Elements",
    strides: Sequence[int] = (),
) -> Elements:
    """Read the leading corner of the array at byte `start`, which has `strides` or is contiguous.

    The elements come in the order of their indices, but `read` is called with rising offsets,
    so a compressed stream never has to go back. An element that `read` cannot give whole is left
    out, as is every one after it in the file.

    >>> payload = bytes(range(6))
    >>> corner = leading_elements((2, 3), np.dtype("u1"), "F", 0, lambda at, n: payload[at:][:n])
    >>> corner.elements[1]
    Element(index=(0, 1), offset=2, data=b'\\x02')
    """
    size = math.prod(shape)
    strides = strides or contiguous_strides(shape, dtype.itemsize, order)
    drawable = size and 0 < dtype.itemsize <= _MAX_BYTES
    corner = _corner_shape(shape, dtype.itemsize) if drawable else (0,)
    indices = itertools.product(*map(range, corner))
    found = []
    for offset, index in sorted((start + offset_of(index, strides), index) for index in indices):
        try:
            data = read(offset, dtype.itemsize)
        except FormatError:
            break
        if len(data) < dtype.itemsize:
            break
        found.append(Element(index, offset, data))
    found.sort(key=lambda element: element.index)
    left_out = size - len(found)
    omitted = counted(left_out, "more element" if found else "element") if left_out else ""
    return Elements(title, tuple(shape), dtype, start, tuple(found), omitted)


def _corner_shape(shape: Sequence[int], itemsize: int) -> list[int]:
    """Return the shape of the corner to show. A small array is shown whole."""
    corner = list(shape)
    if math.prod(shape) > _MAX_ELEMENTS or max(shape, default=0) > _MAX_SIDE:
        limits = (1,) * (len(shape) - 3) + _MAX_ALONG_AXIS[min(len(shape), 3)]
        corner = [min(length, limit) for length, limit in zip(shape, limits, strict=True)]
    while math.prod(corner) * itemsize > _MAX_BYTES:
        corner[corner.index(max(corner))] -= 1
    return corner


def dtype_in_words(dtype: DType) -> str:
    """Say what a dtype means.

    >>> dtype_in_words(np.dtype(">i2"))
    'int16: signed integers of 2 bytes, big-endian'
    """
    size = counted(dtype.itemsize, "byte")
    if dtype.subdtype:
        return f"an array of shape {dtype.shape} of {dtype_in_words(dtype.base)}"
    if dtype.names is not None:
        return f"records of {size} with {counted(len(dtype.names), 'field')}"
    if dtype.hasobject:
        return "Python objects, stored as a pickle"
    words = {
        "b": "bool: True or False in 1 byte",
        "i": f"{dtype.name}: signed integers of {size}",
        "u": f"{dtype.name}: unsigned integers of {size}",
        "f": f"{dtype.name}: floating-point numbers of {size}",
        "c": f"{dtype.name}: complex numbers of {size}, the real part first",
        "M": f"{dtype.name}: dates and times in {size}",
        "m": f"{dtype.name}: durations in {size}",
        "S": f"strings of up to {size}",
        "U": f"strings of up to {counted(dtype.itemsize // 4, 'character')} of 4 bytes",
    }.get(dtype.kind, f"raw items of {size}")
    return words + {"<": ", little-endian", ">": ", big-endian"}.get(dtype.str[0], "")


def dtype_name(dtype: DType) -> str:
    """Return a dtype's code, such as "<f4", or a few words for a record."""
    return dtype_code(dtype) if dtype.names is None else dtype_in_words(dtype)


def shifted(description: Description, by: int) -> Description:
    """Return a description with `by` added to every offset: from a window's to its file's."""

    def shift(spans: tuple[Span, ...]) -> tuple[Span, ...]:
        return tuple(
            replace(span, offset=span.offset + by, children=shift(span.children)) for span in spans
        )

    sections = []
    for section in description.sections:
        if isinstance(section, Fields):
            section = replace(section, spans=shift(section.spans))
        elif isinstance(section, Elements):
            moved = [replace(one, offset=one.offset + by) for one in section.elements]
            section = replace(section, start=section.start + by, elements=(*moved,))
        sections.append(section)
    return replace(description, sections=tuple(sections))
