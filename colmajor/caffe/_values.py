"""The values of a database, whoever wrote them: what kind each is, and the array in it.

A value may be a Datum, a .npy, an image file, text or msgpack. A pickle is named, but never loaded.
The second half takes a serialised Datum apart, for `inspect`, `locate` and `diff`.
"""

import reprlib
import struct
import textwrap
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from colmajor._memory.blocks import Block, ceil_div
from colmajor._memory.copy import copy_into
from colmajor._memory.dtypes import Array
from colmajor._memory.strides import Index, checked_index
from colmajor._storage.description import (
    SHOWN_BYTES,
    Description,
    Fields,
    Images,
    Section,
    Span,
    Table,
    span_in,
    spans_at,
)
from colmajor._storage.flat import FlatArray, array_fields
from colmajor._storage.identify import identify
from colmajor._storage.location import Location
from colmajor._storage.model import StoredArray, UnreadableError
from colmajor._storage.sources import Buffer, Window
from colmajor._text import byte_size, counted, more
from colmajor.caffe._datum import SWAP_RED_AND_BLUE, AnnotatedDatum, decode_picture, parse_record
from colmajor.caffe._wire import Cursor, WireError
from colmajor.errors import FormatError
from colmajor.npy._document import describe_npy
from colmajor.npy._header import MAGIC, open_array

# The kinds of value, as a description names them.
DATUM, NPY, PICTURE, TEXT, MSGPACK = "Datum", "npy", "picture", "text", "msgpack"
PICKLE, EMPTY, OTHER = "pickle (never loaded)", "empty", "other bytes"
_MAX_PARSED_BYTES = 16 << 20  # of msgpack
_THUMBNAIL_SIDE = 128
_SHOWN_LINES, _SHOWN_CHARACTERS = 20, 100


def kind_of_value(value: bytes) -> str:
    """Return which of the kinds above a value looks like."""
    if not value:
        return EMPTY
    if value.startswith(MAGIC):
        return NPY
    # A pickle begins with the opcode PROTO and its protocol, and ends with the opcode STOP.
    if value[0] == 0x80 and value[1:2] in b"\2\3\4\5" and value.endswith(b"."):
        return PICKLE
    if _is_picture(value):
        return PICTURE
    if _is_datum(value):
        return DATUM
    text = value[:4096].decode(errors="replace")[:1000]  # the first cut may split a character
    if "\ufffd" not in text and "".join(text.split()).isprintable():
        return TEXT
    return MSGPACK if _unpack_msgpack(value) is not None else OTHER


def _is_picture(value: bytes) -> bool:
    """Return whether a value begins as an image file does."""
    is_webp = value.startswith(b"RIFF") and value[8:12] == b"WEBP"
    return is_webp or identify(value[:16]) in ("a PNG image", "a JPEG image", "a TIFF image")


def _is_datum(value: bytes) -> bool:
    """Return whether a value is a Datum with an image or a size: short text may parse by chance."""
    try:
        datum = parse_record(value, "")
    except FormatError:
        return False
    return bool(datum.data or datum.width or len(datum.float_data))


def _unpack_msgpack(value: bytes) -> Any:
    """Return the list or dictionary that a value holds as msgpack, or else None.

    Other results do not count, since nearly any short bytes are some msgpack number.
    """
    import msgpack

    try:
        found = msgpack.unpackb(value[:_MAX_PARSED_BYTES], strict_map_key=False)
    except (ValueError, TypeError):
        return None
    return found if isinstance(found, list | dict) else None


class Value(Buffer):
    """One record's value, as bytes to read. `find` gives its location in the database's file."""

    def __init__(self, label: str, data: bytes, find: Callable[[], Location]) -> None:
        super().__init__(label, memoryview(data))
        self.data, self._find = data, find

    @cached_property
    def kind(self) -> str:
        return kind_of_value(self.data)

    def in_file(self, location: Location) -> Location:
        """Turn a location in the value into one in the database's file."""
        whole = self._find()
        note = f"{whole.note}, and within it {location.note}"
        offset = whole.offset + location.offset
        return replace(whole, offset=offset, length=location.length, note=note)

    def whole(self, note: str) -> Location:
        """Return the location of the whole value, for an element with no bytes of its own."""
        return replace(self.in_file(Location(0, self.size, note=note)), exact=False)

    def array(self) -> StoredArray:
        """Return the array that the value holds, or raise UnreadableError."""
        if self.kind == NPY:
            return open_array(self, self.name)
        if self.kind == PICTURE:
            return _DecodedImage(self, _decode_as_pillow(self))
        if self.kind != DATUM:
            raise UnreadableError(self.name, f"holds no array, but {self.kind}")
        datum = parse_record(self.data, self.name)
        pixels = datum.array
        if datum.encoded or pixels.dtype != np.uint8:
            return _DecodedImage(self, pixels)
        start = data_offset(self.data, annotated=isinstance(datum, AnnotatedDatum))
        bare = Window(self, start, len(datum.data))
        return FlatArray(bare, 0, pixels.shape, pixels.dtype, "C", self.name, "Datum")

    def describe(self, name: str, key: str) -> Description:
        """Describe the record `key` of the database `name`."""
        facts = {"key": key, "size": byte_size(self.size)}
        if self.kind == NPY:
            found = describe_npy(self, name)
            return replace(found, kind=f"{found.kind}, in a record", facts={**facts, **found.facts})
        sections: list[Section] = [self.fields(f"Record {key!r}")]
        problems: tuple[str, ...] = ()
        try:
            if self.kind in (DATUM, PICTURE):
                if self.kind == DATUM:
                    image = planes = parse_record(self.data, "").array
                else:
                    image = _decode_as_pillow(self)
                    planes = np.atleast_3d(image).transpose(2, 0, 1)[:3][::-1]  # as BGR
                facts["image"] = f"{image.shape} of {image.dtype}"
                if image.size:
                    sections.append(Images("Image", (thumbnail(planes),), (key,)))
        except FormatError as error:
            problems = (error.cause,)
        if self.kind in (TEXT, MSGPACK):
            sections.append(self._lines())
        return Description(name, f"one record: {self.kind}", facts, tuple(sections), problems)

    def fields(self, title: str) -> Fields:
        """Return the value's bytes as spans: field by field for a Datum, and otherwise as one."""
        if self.kind == DATUM:
            annotated = isinstance(parse_record(self.data, ""), AnnotatedDatum)
            return record_fields(title, self.data, annotated=annotated)
        what = identify(self.data[:512]) if self.kind in (PICTURE, TEXT, PICKLE, OTHER) else None
        return Fields(title, (span_in(self, 0, self.size, "value", what or self.kind),))

    def field_at(self, offset: int) -> Span:
        """Return the innermost field that holds a byte, named as "tag of height" is."""
        spans = spans_at(self.fields("").spans, offset) or [Span(0, self.size, "value", self.kind)]
        return replace(spans[0], name=" of ".join(span.name for span in spans))

    def _lines(self) -> Table:
        """Return the first lines of a value that is text or msgpack."""
        if self.kind == TEXT:
            text = self.data[: 64 * _SHOWN_LINES * _SHOWN_CHARACTERS].decode(errors="replace")
        else:
            text = reprlib.repr(_unpack_msgpack(self.data))
            text = "\n".join(textwrap.wrap(text, _SHOWN_CHARACTERS))
        lines = text.splitlines()
        rows = tuple((line[:_SHOWN_CHARACTERS],) for line in lines[:_SHOWN_LINES])
        is_whole = [row[0] for row in rows] == lines
        return Table("Content", (self.kind,), rows, omitted="" if is_whole else "the rest")


def _decode_as_pillow(value: Value) -> Array:
    """Decode an image file as Pillow gives it: height × width, with red, green and blue last."""
    planes = decode_picture(value.data, value.name)
    if len(planes) == 1:
        return planes[0, :, :]
    return planes[SWAP_RED_AND_BLUE[: len(planes)]].transpose(1, 2, 0)


class _DecodedImage(StoredArray):
    """An image whose pixels had to be decoded, and so have no bytes of their own in the value."""

    def __init__(self, value: Value, pixels: Array) -> None:
        super().__init__(value.name, array_fields(value.kind, pixels.shape, pixels.dtype))
        self.shape, self.dtype = pixels.shape, pixels.dtype
        self._value, self._pixels = value, pixels

    def read_into(self, out: Array, block: Block) -> None:
        copy_into(out, self._pixels[block])

    def locate(self, index: Index) -> Location:
        """Return the location of the whole value, if `index` is valid."""
        checked_index(index, self.shape)
        return self._value.whole("all of the encoded image")


def thumbnail(image: Array) -> Array:
    """Return a small picture for the screen, grey or RGB, of Caffe's planes in the order BGR."""
    step = ceil_div(max(image.shape[1:]), _THUMBNAIL_SIDE)
    planes = image[:, ::step, ::step]
    picture = planes[2::-1].transpose(1, 2, 0) if len(planes) in (3, 4) else planes[0]
    if picture.dtype != np.uint8:  # floats have no fixed range, so stretch them over the greys
        with np.errstate(invalid="ignore"):
            values = np.nan_to_num(picture.astype(np.float64), posinf=0, neginf=0)
        picture = (values - values.min()) * (255 / (np.ptp(values) or 1))
    return np.ascontiguousarray(picture, np.uint8)


# ---- Inside a serialised Datum

_VARINT, _SIZED, _FIXED32 = 0, 2, 5
_WIRE_TYPES = {0: "a varint", 1: "eight bytes", 2: "length, then bytes", 3: "a group", 5: "4 bytes"}
_NAMES = {
    (1, _VARINT): "channels",
    (2, _VARINT): "height",
    (3, _VARINT): "width",
    (4, _SIZED): "data",
    (5, _VARINT): "label",
    (6, _SIZED): "float_data",
    (6, _FIXED32): "float_data",
    (7, _VARINT): "encoded",
}
_ANNOTATED_NAMES = {(1, _SIZED): "datum", (2, _VARINT): "type", (3, _SIZED): "annotation_group"}
_SCALARS = ("channels", "height", "width", "label", "encoded")
_SHOWN_FIELDS = 12  # unpacked float_data has a field for every pixel


def contrast(one: bytes, other: bytes) -> tuple[dict[str, tuple[str, str]], tuple[str, ...]]:
    """Return the fields in which two unequal values differ, and any other difference in words."""
    try:
        a, b = parse_record(one, ""), parse_record(other, "")
    except FormatError:
        return {}, ("the values differ; one is not a Datum",)
    pairs = {name: (str(getattr(a, name)), str(getattr(b, name))) for name in _SCALARS}
    fields = {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
    if a.data != b.data or a.float_data.tobytes() != b.float_data.tobytes():
        return fields, ("the pixels differ",)
    if fields:
        return fields, ()
    if isinstance(a, AnnotatedDatum) or isinstance(b, AnnotatedDatum):
        return {}, ("the same image, with other annotations",)
    return {}, ("the same Datum, written in other bytes",)


def data_offset(message: bytes, *, annotated: bool) -> int:
    """Return where a sound Datum's `data` begins. If a field comes twice, the last one counts."""
    field, offset = Cursor(message), 0
    while field.step():
        if annotated and field.number == 1 and field.wire_type != _VARINT:
            inner = message[field.payload : field.end]
            return field.payload + data_offset(inner, annotated=False)
        if _NAMES.get((field.number, field.wire_type)) == "data":
            offset = field.payload
    return offset


def record_fields(title: str, message: bytes, *, annotated: bool) -> Fields:
    """Return the spans of a Datum's fields, and mark the rest as damaged if one does not parse."""
    field, end, left_out = Cursor(message), 0, 0
    names = _ANNOTATED_NAMES if annotated else _NAMES
    spans: list[Span] = []
    try:
        while field.step():
            end = field.end
            if len(spans) < _SHOWN_FIELDS:
                spans.append(_field_span(field, message, names))
            else:
                left_out += 1
    except WireError as error:
        rest = message[end : end + SHOWN_BYTES]
        spans.append(Span(end, len(message) - end, "unreadable", error.args[0], rest, damaged=True))
    return Fields(title, tuple(spans), more(left_out, "field"))


def _field_span(field: Cursor, message: bytes, names: dict[tuple[int, int], str]) -> Span:
    """Return the span of the field that the cursor has just passed, with its parts nested."""

    def span(start: int, end: int, name: str, meaning: str, *parts: Span) -> Span:
        shown = message[start : min(end, start + SHOWN_BYTES)]
        return Span(start, end - start, name, meaning, shown, parts)

    number, wire_type, size = field.number, field.wire_type, field.end - field.payload
    # A tag is a varint, whose last byte is the first without the top bit.
    tag_end = next(at + 1 for at in range(field.start, field.end) if message[at] < 0x80)
    tag = f"{number} << 3 | {wire_type}: field {number}, {_WIRE_TYPES[wire_type]}"
    parts = [span(field.start, tag_end, "tag", tag)]
    meaning = counted(size, "byte")
    if wire_type == _VARINT:
        meaning = str((field.value + 2**31) % 2**32 - 2**31)  # as an int32
        parts.append(
            span(tag_end, field.end, "value", _varint_sum(message[tag_end : field.end], meaning))
        )
    elif wire_type == _SIZED:
        length = _varint_sum(message[tag_end : field.payload], str(size))
        parts.append(span(tag_end, field.payload, "length", length))
    elif wire_type == _FIXED32:
        meaning = f"{struct.unpack_from('<f', message, tag_end)[0]:g}"
    if wire_type != _VARINT and size:
        parts.append(span(field.payload, field.end, "content", meaning))
    name = names.get((number, wire_type), f"unknown field {number}")
    return span(field.start, field.end, name, meaning, *parts)


def _varint_sum(varint: bytes, value: str) -> str:
    """Show how a short varint adds up.

    >>> _varint_sum(bytes([0x90, 0x06]), "784")
    '784 = 16 + 6×128'
    """
    if not 2 <= len(varint) <= 4:
        return value
    terms = (f"{byte & 0x7F}×{128**place}" for place, byte in enumerate(varint) if place)
    return f"{value} = {varint[0] & 0x7F} + {' + '.join(terms)}"
