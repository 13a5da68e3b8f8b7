"""An IDX file for the inspector: its header field by field, and a look at its elements."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from colmajor._limits import MAX_RANK
from colmajor._text import byte_size, counted
from colmajor.errors import FormatError
from colmajor.idx._header import MAGIC_BYTES, TYPES, Header, is_magic, read_header, without_path
from colmajor.idx._packing import Unpacked
from colmajor.idx._reader import Reader, check_promise, shortfall
from colmajor.memory import Index, contiguous_strides
from colmajor.storage import (
    SHOWN_BYTES,
    Description,
    Fields,
    Histogram,
    Images,
    Location,
    Section,
    Span,
    leading_elements,
    locate_element,
)

_KEPT_BYTES = 4 << 20  # the start of the file, from which pictures and counts are taken
_CHECKED_BYTES = {"gzip": 128 << 20, "xz": 16 << 20}  # what unpacks in well under a second
_SHOWN_IMAGES = 10
_IMAGE_SIDES = range(5, 257)  # smaller ones are better read as numbers
_MOST_LABELS = 64


def recognises(path: Path) -> bool:
    """Does it start as IDX does? The common mistake of a little-endian header counts too."""
    if not path.is_file():
        return False
    try:
        with Unpacked(path) as source:
            magic = source.read(MAGIC_BYTES)
    except FormatError:
        return False
    return is_magic(magic) or (is_magic(magic[::-1]) and 1 <= magic[0] <= 4)


def locate(path: Path, index: Index) -> Location:
    """Find one element. In a compressed file, the offset counts unpacked bytes."""
    with Reader(path) as reader:
        header, packing = reader.header, reader.source.packing
    itemsize = header.element.itemsize
    strides = contiguous_strides(header.shape, itemsize, "C")
    place = locate_element(index, header.shape, strides, itemsize, header.data_offset)
    if not packing:
        return place
    note = f"{place.note}, counted in the unpacked bytes, as the file is compressed with {packing}"
    return Location(place.offset, place.length, exact=False, note=note)


def describe(path: Path) -> Description:
    """Describe as much as can be read, in a time that does not depend on the file's size."""
    with Unpacked(path) as source:
        kind = f"IDX, compressed with {source.packing}" if source.packing else "IDX"
        title = "Fields of the unpacked bytes" if source.packing else "Fields"
        facts = {"file size": byte_size(source.stored_bytes or 0)}
        start, size, fault = _survey(source)
        rest = memoryview(start)

        def take(count: int) -> bytes:
            nonlocal rest
            taken, rest = rest[:count], rest[count:]
            return bytes(taken)

        try:
            header = read_header(take, path)
        except FormatError as error:
            fields = Fields(title, _spans_of_bad_header(start, error))
            return Description(path.name, kind, facts, (fields,), (without_path(fault or error),))
        try:
            check_promise(header, source)
            if size is not None and size < header.file_bytes:
                raise shortfall(path, header, size)
        except FormatError as error:
            fault = fault or error
        if size is None and not fault:
            checked = f"only the first {byte_size(source.position)} were unpacked"
            doubt = "; the size at its end differs from the header's, so it may be cut off"
            facts["checked"] = checked + ("" if source.claims(header.file_bytes) else doubt)

    def read(offset: int, length: int) -> bytes:
        if source.packing or offset >= (size or 0):
            return start[offset : offset + length]
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)

    spans = [_magic_span(start), *_length_spans(header, start)]
    problems = [without_path(fault)] if fault else []
    held = source.position if size is None and fault else size
    spans.append(_data_span(header, start, held, fault))
    if size is not None and size > header.file_bytes and not fault:
        end, surplus = header.file_bytes, size - header.file_bytes
        problems.append(f"{byte_size(surplus)} after the last element")
        spans.append(Span(end, surplus, "surplus", problems[-1], read(end, 16), damaged=True))
    dtype = np.dtype(header.dtype)
    facts = {
        "shape": str(header.shape),
        "dtype": header.element.name + (", big-endian" if dtype.itemsize > 1 else ""),
        "order": "C (the last axis varies fastest)",
        "data": f"{byte_size(header.data_bytes)} from offset {header.data_offset}",
        **facts,
    }
    sections: list[Section] = [Fields(title, tuple(spans))]
    if header.data_bytes:
        sections += _overview(header, start[header.data_offset : header.file_bytes])
        corner = leading_elements(header.shape, dtype, "C", header.data_offset, read)
        sections.append(replace(corner, unpacked=bool(source.packing)))
    return Description(path.name, kind, facts, tuple(sections), tuple(problems))


def _survey(source: Unpacked) -> tuple[bytes, int | None, FormatError | None]:
    """The first unpacked bytes, how many there are in all (if that is known), and any damage."""
    start, size, fault = bytearray(_KEPT_BYTES), source.size(), None
    try:
        source.read_into(memoryview(start))
        if source.packing:
            budget = _CHECKED_BYTES[source.packing] - source.position
            if source.skip(budget) < budget:
                size = source.position
    except FormatError as error:
        fault = error
    return bytes(start[: source.position]), size, fault


def _magic_span(start: bytes) -> Span:
    magic = start[:MAGIC_BYTES]
    parts = (
        Span(0, 2, "zeros", "always 00 00", magic[:2]),
        Span(2, 1, "type", f"{magic[2]:#04x} is {TYPES[magic[2]].name}", magic[2:3]),
        Span(
            3, 1, "rank", counted(magic[3], "axis", "axes"), magic[3:], damaged=magic[3] > MAX_RANK
        ),
    )
    number = int.from_bytes(magic, "big")
    return Span(0, MAGIC_BYTES, "magic", f"{number} as a big-endian integer", magic, parts)


def _length_spans(header: Header, start: bytes) -> list[Span]:
    offsets = range(MAGIC_BYTES, header.data_offset, 4)
    return [
        Span(at, 4, f"axis {axis}", f"length {length:,}, big-endian", start[at : at + 4])
        for axis, (at, length) in enumerate(zip(offsets, header.shape, strict=True))
    ]


def _data_span(header: Header, start: bytes, held: int | None, fault: FormatError | None) -> Span:
    at = header.data_offset
    length = header.data_bytes if held is None else min(header.data_bytes, held - at)
    shown = start[at : at + min(length, SHOWN_BYTES)]
    if fault:
        return Span(at, length, "data", without_path(fault), shown, damaged=True)
    elements = counted(math.prod(header.shape), "element")
    return Span(at, length, "data", f"{elements} of {header.element.name}, in C order", shown)


def _spans_of_bad_header(start: bytes, error: FormatError) -> tuple[Span, ...]:
    magic, rest = start[:MAGIC_BYTES], start[MAGIC_BYTES:SHOWN_BYTES]
    if not is_magic(magic):
        return (Span(0, len(magic), "magic", error.cause, magic, damaged=True),)
    return _magic_span(start), Span(4, len(rest), "lengths", error.cause, rest, damaged=True)


def _overview(header: Header, payload: bytes) -> list[Section]:
    """Pictures of what looks like images, and a count of what looks like labels."""
    count, *sides = header.shape or (0,)
    if header.element.name == "uint8" and len(sides) == 2 and all(n in _IMAGE_SIDES for n in sides):
        shown = min(_SHOWN_IMAGES, len(payload) // math.prod(sides))
        pictures = np.frombuffer(payload, np.uint8, shown * math.prod(sides)).reshape(-1, *sides)
        captions = tuple(f"[{number}]" for number in range(shown))
        omitted = counted(count - shown, "more image") if count > shown else ""
        return [Images("Images", tuple(pictures.copy()), captions, omitted)] if shown else []
    if "int" in header.element.name and not sides and len(payload) == header.data_bytes:
        values, counts = np.unique(np.frombuffer(payload, header.dtype), return_counts=True)
        if len(values) <= _MOST_LABELS and count >= 2 * len(values):
            tally = dict(zip(map(str, values.tolist()), counts.tolist(), strict=True))
            return [Histogram("Values", tally)]
    return []
