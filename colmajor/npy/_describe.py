"""Describe a .npy file, or a member of a .npz, field by field, and find its elements."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from colmajor._text import byte_size, counted
from colmajor.errors import FormatError
from colmajor.memory import Index, contiguous_strides
from colmajor.npy._descr import in_words
from colmajor.npy._header import (
    MAGIC,
    Header,
    Stream,
    check_payload,
    order_of,
    parse_header,
    payload_bytes,
    read_header,
)
from colmajor.storage import (
    SHOWN_BYTES,
    Description,
    Fields,
    Location,
    Section,
    Span,
    Table,
    leading_elements,
    locate_element,
)

_MOST_FIELDS = 40
_DAMAGED_BYTES = 16  # how many to show from the place where things go wrong


def recognises(path: Path) -> bool:
    """True also for a file that was cut off within its magic."""
    with path.open("rb") as file:
        magic = file.read(len(MAGIC))
    return bool(magic) and MAGIC.startswith(magic)


def describe(path: Path) -> Description:
    with path.open("rb") as file:
        return describe_stream(file, path.stat().st_size, path.name)


def describe_stream(stream: Stream, size: int, name: str, reach: float = math.inf) -> Description:
    """Describe the `size` bytes of a .npy. Nothing past byte `reach` is read."""

    def read(offset: int, length: int) -> bytes:
        if offset > reach:
            return b""
        stream.seek(offset)
        return stream.read(length)

    spans: list[Span] = []
    facts = {"size": byte_size(size)}
    kind = "NumPy .npy"
    sections: list[Section] = []
    problems: tuple[str, ...] = ()
    try:
        header = parse_header(stream, name, spans)
        kind += ", version {}.{}".format(*header.version)
        facts = _facts(header) | facts
        start, length = header.data_offset, payload_bytes(header, size)
        if held := min(length, size - start):
            data = read(start, min(held, SHOWN_BYTES))
            spans.append(Span(start, held, "payload", _payload_in_words(header, data), data))
        if header.dtype.names:
            sections.append(_record_table(header.dtype))
        if length and not header.dtype.hasobject:
            order = order_of(header)
            sections.append(leading_elements(header.shape, header.dtype, order, start, read))
        check_payload(header, size, name)
        if spare := size - start - length:
            data = read(start + length, min(spare, SHOWN_BYTES))
            what = "another .npy, saved to the same open file" if data[:6] == MAGIC else "no array"
            spans.append(Span(start + length, spare, "spare", f"after the payload: {what}", data))
    except FormatError as error:
        problems = (problem_of(error),)
        offset = error.offset or 0
        try:
            data = read(offset, _DAMAGED_BYTES)
        except FormatError:
            data = b""
        _mark(spans, Span(offset, len(data), "damage", problems[0], data, damaged=True))
    return Description(name, kind, facts, (Fields("Fields", tuple(spans)), *sections), problems)


def problem_of(error: FormatError) -> str:
    """An error's message without the file's name, which a description states once."""
    nameless = FormatError("", error.cause, error.offset, error.expected, error.found)
    return str(nameless).removeprefix(": ")


def _mark(spans: list[Span], damage: Span) -> None:
    """Put the damage last, or inside the last span if that is where it lies."""
    if not spans or damage.offset >= (end := spans[-1].offset + spans[-1].length):
        spans.append(damage)
        return
    parts = [part for part in spans[-1].children if part.offset + part.length <= damage.offset]
    data = damage.data[: end - damage.offset]
    parts.append(dataclasses.replace(damage, length=len(data), data=data))
    spans[-1] = dataclasses.replace(spans[-1], children=tuple(parts))


def dtype_name(dtype: np.dtype[Any]) -> str:
    """A dtype in a few characters."""
    return dtype.str if dtype.names is None else in_words(dtype)


def _facts(header: Header) -> dict[str, str]:
    facts = {
        "shape": str(header.shape),
        "dtype": dtype_name(header.dtype),
        "order": "F (column-major)" if header.fortran_order else "C (row-major)",
    }
    if not header.dtype.hasobject:
        facts["strides"] = str(_strides(header))
    return facts


def _strides(header: Header) -> tuple[int, ...]:
    return contiguous_strides(header.shape, header.dtype.itemsize, order_of(header))


def _payload_in_words(header: Header, data: bytes) -> str:
    if header.dtype.hasobject:
        protocol = f" (protocol {data[1]})" if len(data) > 1 and data[0] == 0x80 else ""
        return f"a pickle{protocol} of Python objects; not loaded, since a pickle can run any code"
    elements = counted(math.prod(header.shape), "element")
    return f"{elements} of {counted(header.dtype.itemsize, 'byte')}, in {order_of(header)} order"


class _Part(NamedTuple):
    depth: int
    name: str
    offset: int
    length: int
    dtype: np.dtype[Any] | None = None  # None for padding
    title: object = None


def _parts(record: np.dtype[Any], start: int = 0, depth: int = 0) -> Iterator[_Part]:
    """Where each field of a record lies, nested fields and padding included."""
    assert record.names is not None
    assert record.fields is not None
    end = 0
    for name in record.names:
        field, offset, *title = record.fields[name]
        if offset > end:
            yield _Part(depth, "(padding)", start + end, offset - end)
        yield _Part(depth, name, start + offset, field.itemsize, field, *title)
        if field.base.names:
            yield from _parts(field.base, start + offset, depth + 1)
        end = offset + field.itemsize
    if record.itemsize > end:
        yield _Part(depth, "(padding)", start + end, record.itemsize - end)


def _record_table(dtype: np.dtype[Any]) -> Table:
    parts = _parts(dtype)
    shown = list(itertools.islice(parts, _MOST_FIELDS))
    more = sum(part.dtype is not None for part in parts)
    rows = []
    for part in shown:
        meaning = "unused" if part.dtype is None else in_words(part.dtype)
        titled = "" if part.title is None else f"; titled {part.title!r}"
        rows.append((part.name, str(part.offset), str(part.length), meaning + titled))
    return Table(
        "One record",
        ("field", "offset", "bytes", "meaning"),
        tuple(rows),
        tuple(part.depth for part in shown),
        counted(more, "more field") if more else "",
    )


def locate(path: Path, index: Index) -> Location:
    return locate_in(read_header(path), index, str(path))


def locate_in(header: Header, index: Index, name: str, origin: int = 0) -> Location:
    """Find an element of the .npy that begins at byte `origin` of its file."""
    if header.dtype.hasobject:
        cause = "the payload is a pickle of Python objects, so no element has bytes of its own"
        raise FormatError(name, cause)
    start = origin + header.data_offset
    return locate_element(index, header.shape, _strides(header), header.dtype.itemsize, start)
