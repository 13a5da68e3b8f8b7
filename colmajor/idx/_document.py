"""Open, write and describe a whole IDX file. The format itself is set out in `_io.py`.

`IdxFile` is what `cm.read`, `cm.locate` and `cm.inspect` open, and `WRITER` serves `cm.convert`.
"""

import math
from pathlib import Path

import numpy as np

from colmajor._storage.description import (
    SHOWN_BYTES,
    Description,
    Fields,
    Histogram,
    Images,
    Section,
    Span,
)
from colmajor._storage.flat import FlatArray
from colmajor._storage.model import Document
from colmajor._storage.sources import Decompressed, Source, open_decompressed
from colmajor._storage.writing import Job, Writer
from colmajor._system import MAX_RANK
from colmajor._text import byte_size, counted, more
from colmajor.errors import FormatError, without_file
from colmajor.idx._io import (
    CODES,
    LENGTH_BYTES,
    MAGIC_BYTES,
    RANK_OFFSET,
    TYPE_OFFSET,
    TYPES,
    Header,
    check_plausible,
    check_size,
    header_for,
    is_magic,
    read_header,
    surplus_error,
)

_KEPT_BYTES = 4 << 20  # the start of the file, from which pictures and counts are taken
_CHECKED_BYTES = {"gzip": 128 << 20, "xz": 16 << 20}  # what unpacks in well under a second
_SHOWN_IMAGES = 10
_IMAGE_SIDES = range(5, 257)  # smaller ones are better read as numbers
_MAX_LABELS = 64
_SHOWN_SURPLUS_BYTES = 16


class IdxFile(Document):
    """An open IDX file, plain or compressed, which holds one array with no name."""

    has_names = False

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._source = self.resources.enter_context(open_decompressed(path))

    def array(self, name: str | None = None) -> FlatArray:
        """Return the array, which can read or locate any of its elements."""
        header = read_header(self._source)
        check_plausible(header, self._source)
        return self._payload(header)

    def check(self) -> None:
        """Raise FormatError if bytes follow the last element. A stream may be unpacked to tell."""
        end = read_header(self._source).file_bytes
        if not self._source.claims(end) and self._source.read(end, 1):
            self.array()  # a common mistake has its own error
            raise surplus_error(self._source.name, end)

    def _payload(self, header: Header) -> FlatArray:
        """Return the array that follows `header`, whether or not all of it is there."""
        dtype, label = np.dtype(header.dtype), self.path.name
        array = FlatArray(self._source, header.data_offset, header.shape, dtype, "C", label, "IDX")
        array.fields = {**array.fields, "packing": self._source.compression or "none"}
        return array

    def describe(self, name: str | None = None) -> Description:
        """Describe as much as can be read, in a time that does not depend on the file's size."""
        source, name = self._source, self.path.name
        kind = f"IDX, compressed with {source.compression}" if source.compression else "IDX"
        title = "Fields of the unpacked bytes" if source.compression else "Fields"
        facts = {"file size": byte_size(self.path.stat().st_size)}
        start, size, damage = _read_start(source)
        try:
            header = read_header(source)
        except FormatError as error:
            fields = Fields(title, _spans_of_bad_header(start, error))
            return Description(name, kind, facts, (fields,), (without_file(damage or error),))
        try:
            check_plausible(header, source)
            if size is not None:
                check_size(header, source.name, size)
        except FormatError as error:
            damage = damage or error
        if size is None:
            limit = byte_size(_CHECKED_BYTES[source.compression])
            facts["checked"] = f"only the first {limit} were unpacked"
            if not source.claims(header.file_bytes):
                doubt = "the size at its end differs from the header's, so it may be cut off"
                facts["checked"] += f"; {doubt}"

        spans = [_magic_span(start), *_length_spans(header, start)]
        spans.append(_data_span(header, start, size, damage))
        problems = [without_file(damage)] if damage else []
        if size is not None and size > header.file_bytes and not damage:
            end, surplus = header.file_bytes, size - header.file_bytes
            problems.append(f"{byte_size(surplus)} after the last element")
            if source.compression:
                shown = start[end : end + _SHOWN_SURPLUS_BYTES]
            else:
                shown = source.read(end, _SHOWN_SURPLUS_BYTES)
            spans.append(Span(end, surplus, "surplus", problems[-1], shown, damaged=True))
        sections: list[Section] = [Fields(title, tuple(spans))]
        if header.data_bytes:
            payload = start[header.data_offset : header.file_bytes]
            sections += _images_or_label_counts(header, payload)
            sections.append(self._payload(header).preview())
        return Description(name, kind, _facts(header) | facts, tuple(sections), tuple(problems))


def _write(job: Job) -> None:
    """Write the one array of a conversion as IDX, which is always big-endian."""
    array = job.sole_array()
    job.write_flat([header_for(array.dtype.name, array.shape).to_bytes()], ">")


WRITER = Writer(_write, lambda dtype: dtype.name in CODES)


def _read_start(source: Source) -> tuple[bytes, int | None, FormatError | None]:
    """Return the first unpacked bytes, the whole unpacked size if known, and any damage."""
    if not isinstance(source, Decompressed):
        return source.read(0, _KEPT_BYTES), source.size, None
    start, size, damage = bytearray(_KEPT_BYTES), source.size, None
    try:
        # A step that fails gives no bytes at all, so the header's are not lost with the data's.
        source.fill(memoryview(start)[:MAGIC_BYTES], 0)
        header_end = MAGIC_BYTES + LENGTH_BYTES * start[MAGIC_BYTES - 1]  # that byte is the rank
        source.fill(memoryview(start)[MAGIC_BYTES:header_end], MAGIC_BYTES)
        source.fill(memoryview(start)[header_end:], header_end)
        if not source.read(_CHECKED_BYTES[source.compression], 1):
            size = source.position
    except FormatError as error:
        size, damage = source.position, error
    return bytes(start[: source.position]), size, damage


def _facts(header: Header) -> dict[str, str]:
    """Return the lines that head the description."""
    return {
        "shape": str(header.shape),
        "dtype": header.element.name + (", big-endian" if header.element.itemsize > 1 else ""),
        "order": "C (the last axis varies fastest)",
        "data": f"{byte_size(header.data_bytes)} from offset {header.data_offset}",
    }


def _magic_span(start: bytes) -> Span:
    """Return the span of the magic number, with its three parts nested."""
    magic = start[:MAGIC_BYTES]
    code, rank = magic[TYPE_OFFSET], magic[RANK_OFFSET]
    axes = counted(rank, "axis", "axes")
    parts = (
        Span(0, 2, "zeros", "always 00 00", magic[:2]),
        Span(TYPE_OFFSET, 1, "type", f"{code:#04x} is {TYPES[code].name}", bytes([code])),
        Span(RANK_OFFSET, 1, "rank", axes, bytes([rank]), damaged=rank > MAX_RANK),
    )
    number = int.from_bytes(magic, "big")
    return Span(0, MAGIC_BYTES, "magic", f"{number} as a big-endian integer", magic, parts)


def _length_spans(header: Header, start: bytes) -> list[Span]:
    """Return a span for the length of each axis."""
    spans = []
    for axis, length in enumerate(header.shape):
        offset = MAGIC_BYTES + axis * LENGTH_BYTES
        data = start[offset : offset + LENGTH_BYTES]
        meaning = f"length {length:,}, big-endian"
        spans.append(Span(offset, LENGTH_BYTES, f"axis {axis}", meaning, data))
    return spans


def _data_span(header: Header, start: bytes, held: int | None, damage: FormatError | None) -> Span:
    """Return the span of the elements, in a file of `held` bytes (None if that is unknown)."""
    at = header.data_offset
    length = header.data_bytes if held is None else min(header.data_bytes, held - at)
    shown = start[at : at + min(length, SHOWN_BYTES)]
    if damage:
        return Span(at, length, "data", without_file(damage), shown, damaged=True)
    elements = counted(math.prod(header.shape), "element")
    return Span(at, length, "data", f"{elements} of {header.element.name}, in C order", shown)


def _spans_of_bad_header(start: bytes, error: FormatError) -> tuple[Span, ...]:
    """Return the spans of a header that could not be read, with the damage marked."""
    magic, rest = start[:MAGIC_BYTES], start[MAGIC_BYTES:SHOWN_BYTES]
    if not is_magic(magic):
        return (Span(0, len(magic), "magic", error.cause, magic, damaged=True),)
    lengths = Span(MAGIC_BYTES, len(rest), "lengths", error.cause, rest, damaged=True)
    return _magic_span(start), lengths


def _images_or_label_counts(header: Header, payload: bytes) -> list[Section]:
    """Return pictures if the elements look like images, or counts if they look like labels."""
    count, *sides = header.shape or (0,)
    if header.element.name == "uint8" and len(sides) == 2 and all(n in _IMAGE_SIDES for n in sides):
        shown = min(_SHOWN_IMAGES, len(payload) // math.prod(sides))
        pictures = np.frombuffer(payload, np.uint8, shown * math.prod(sides)).reshape(-1, *sides)
        captions = tuple(f"[{number}]" for number in range(shown))
        omitted = more(count - shown, "image")
        return [Images("Images", tuple(pictures.copy()), captions, omitted)] if shown else []
    if "int" in header.element.name and not sides and len(payload) == header.data_bytes:
        values, counts = np.unique(np.frombuffer(payload, header.dtype), return_counts=True)
        if len(values) <= _MAX_LABELS and count >= 2 * len(values):  # labels are few, and repeat
            tally = dict(zip(map(str, values.tolist()), counts.tolist(), strict=True))
            return [Histogram("Values", tally)]
    return []
