"""Pictures of bytes.

`show_fields` draws a header: a table of its fields, under a hex view in which each field has its
colour. `show_bytes` draws values above their bytes, and bytes above their bits.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any

import numpy as np

from colmajor._memory.dtypes import Array
from colmajor._memory.tensors import from_tensor
from colmajor._storage.description import SHOWN_BYTES, Fields, Span, walk_spans
from colmajor._text import byte_size, counted
from colmajor.views._draw import markup, plain
from colmajor.views._draw.hexlines import LINE_BYTES, as_ascii
from colmajor.views._draw.view import View, titled_view
from colmajor.views._pictures import tables
from colmajor.views._pictures.grid import value_text

_COLUMNS = ("offset", "length", "field", "bytes", "meaning")
_ROW_BYTES = 8  # in a row of the table
_HEX_LINES = 24  # in the hex view
_LINES_PER_FIELD = 6
_NAME_CHARACTERS, _LABEL_CHARACTERS = 120, 60  # of a field's name in the table, and elsewhere
_MIN_LABELLED_PERCENT = 6  # a narrower field on the map shows no name
_MAX_BYTES = 128  # that `show_bytes` draws


@dataclass(frozen=True)
class _Row:
    """A field as a row of the table: how deeply it is nested, and its colour."""

    span: Span
    depth: int
    hue: int


def show_fields(
    fields: Iterable[tuple[str, bytes, object]], *, offset: int = 0, title: str = ""
) -> View:
    r"""Draw bytes that you have taken apart yourself, as `inspect` draws a file's header.

    Parameters
    ----------
    fields : sequence of (name, bytes, meaning)
        The fields, each of which starts where the one before it ends.
    offset : int, optional
        Where the first one starts.
    title : str, optional

    Returns
    -------
    View

    See Also
    --------
    show_bytes : Draw the values of an array above their bytes.

    Examples
    --------
    >>> from colmajor import views
    >>> views.show_fields([("tag", b"\x28", "field 5, a varint"), ("label", b"\xac\x02", 300)])
    offset  length  field  bytes  meaning
         0       1  tag    28     field 5, a varint
         1       2  label  ac 02  300
    """
    spans = []
    for name, content, meaning in fields:
        data = memoryview(content).tobytes()
        spans.append(Span(offset, len(data), name, str(meaning), data[:SHOWN_BYTES]))
        offset += len(data)
    section = Fields(title, tuple(spans))
    return titled_view(title, fields_text(section, plain.PLAIN), fields_html(section))


def _rows(fields: Fields) -> tuple[list[_Row], list[str]]:
    """Return the fields in reading order, and a line about any past the limit."""
    walk = walk_spans(fields.spans)
    rows, leaves = [], 0
    for depth, span in islice(walk, tables.MAX_ROWS):
        rows.append(_Row(span, depth, leaves))
        if not span.children:
            leaves += 1
    return rows, tables.omitted_note(len(rows) + sum(1 for _ in walk), "field")


def _first_bytes(span: Span) -> str:
    """Return the first bytes of a field in hexadecimal."""
    shown = span.data[:_ROW_BYTES]
    return shown.hex(" ") + (" …" if shown and span.length > len(shown) else "")


def fields_text(fields: Fields, pen: plain.Pen) -> list[str]:
    """Return the table of fields as lines of text."""
    rows, omitted = _rows(fields)
    table = [[pen.faint(name) for name in _COLUMNS]]
    for row, prefix in zip(rows, tables.tree_prefixes([row.depth for row in rows]), strict=True):
        span = row.span
        name, data = plain.shorten(span.name, _NAME_CHARACTERS), _first_bytes(span)
        meaning = plain.shorten(span.meaning, tables.MAX_CELL)
        if span.damaged:
            name, data, meaning = pen.alarm(name), pen.alarm(data), pen.alarm(f"✗ {meaning}")
        elif not span.children:
            name, data = pen.hue(name, row.hue), pen.hue(data, row.hue)
        table.append([str(span.offset), str(span.length), prefix + name, data, meaning])
    if not any(row.span.data for row in rows):
        for cells in table:
            del cells[_COLUMNS.index("bytes")]
    return plain.aligned(table, right={0, 1}) + omitted


def _field_style(row: _Row) -> str:
    """Return the CSS that gives a field its colour, wherever it is drawn."""
    if row.span.damaged:
        return f"background:{markup.RED};border-bottom:2px dotted #e33"
    return f"background:{markup.GREY if row.span.children else markup.tint(row.hue)}"


def fields_html(fields: Fields) -> str:
    """Return a map of the file, a hex view or both, and below them the table of fields."""
    rows, omitted = _rows(fields)
    has_bytes = any(row.span.data for row in rows)
    body = []
    for link, prefix in enumerate(tables.tree_prefixes([row.depth for row in rows])):
        span = rows[link].span
        name = markup.escape(plain.shorten(span.name, _NAME_CHARACTERS))
        meaning = markup.escape(plain.shorten(span.meaning, tables.MAX_CELL))
        chip = markup.tag("span", f"&nbsp;{name}&nbsp;", _field_style(rows[link]))
        cells = [
            str(span.offset),
            str(span.length),
            markup.tag("nobr", (tables.preformatted_html(prefix) if prefix else "") + chip),
            *([tables.preformatted_html(_first_bytes(span))] if has_bytes else []),
            f"<b>✗ {meaning}</b>" if span.damaged else meaning,
        ]
        body.append(tables.row_html(cells, {0, 1}, link=link))
    columns = [name for name in _COLUMNS if has_bytes or name != "bytes"]
    # Several spans with no bytes make a map of a file; bytes from the start make a header.
    unseen = sum(row.span.length > 0 and not (row.span.data or row.span.children) for row in rows)
    is_map = unseen > 1 or (unseen == 1 and not has_bytes)
    picture = _map_html(rows) if is_map else ""
    if not is_map or rows[0].span.data:
        picture += _hex_html(rows)
    table = tables.rows_html(columns, body, {0, 1})
    descendants = {
        link: range(link + 1, min(len(rows), link + len(list(walk_spans([row.span])))))
        for link, row in enumerate(rows)
        if row.span.children
    }
    content = picture + table + "".join(map(markup.note, omitted))
    return markup.linked(content, range(len(rows)), descendants)


def _map_html(rows: Sequence[_Row]) -> str:
    """Return a bar that stands for the file, with each field at its place and to scale."""
    start = min(row.span.offset for row in rows)
    end = max(row.span.offset + row.span.length for row in rows)
    if end <= start:
        return ""
    boxes = []
    for link, row in enumerate(rows):
        span = row.span
        if span.length and not span.children:
            left, width = (100 * n / (end - start) for n in (span.offset - start, span.length))
            place = f"position:absolute;left:{left:.2f}%;width:{width:.2f}%;min-width:2px"
            style = f"{place};height:100%;overflow:hidden;{_field_style(row)}"
            name = plain.shorten(span.name, _LABEL_CHARACTERS)
            label = markup.escape(name) if width > _MIN_LABELLED_PERCENT else ""
            title = f"{name}: {byte_size(span.length)}"
            boxes.append(markup.div(label, style, link=link, title=title))
    style = "position:relative;height:26px;line-height:26px;text-align:center;white-space:pre"
    description = "A map of the file, with the fields of the table below drawn to scale"
    bar = markup.described("".join(boxes), f"{style};border:1px solid {markup.RULE}", description)
    ends = markup.div(f"byte {start:,}") + markup.div(f"{end:,}")
    scale = markup.div(ends, f"display:flex;justify-content:space-between;{markup.FAINT}")
    return markup.div(bar + scale, "max-width:720px;margin-bottom:6px")


def _hex_html(rows: Sequence[_Row]) -> str:
    """Return the known bytes as `hexdump -C` lays them out, with ⋮ where some are missing."""
    values: dict[int, int] = {}  # the byte at each offset
    owners: dict[int, int] = {}  # and the number of the row that it belongs to
    for row in rows:
        max_lines = _HEX_LINES if row.span.children else _LINES_PER_FIELD
        # A long field stops at the end of a line.
        shown = min(row.span.length, max_lines * LINE_BYTES - row.span.offset % LINE_BYTES)
        values.update(enumerate(row.span.data[:shown], row.span.offset))
    lines = sorted({offset // LINE_BYTES for offset in values})
    offsets = [offset for offset in values if offset // LINE_BYTES in lines[:_HEX_LINES]]
    for link, row in enumerate(rows):  # children come after their parent, and so win
        extent = range(row.span.offset, row.span.offset + row.span.length)
        owners.update((offset, link) for offset in offsets if offset in extent)
    if not owners:
        return ""
    out = []
    for number, line in enumerate(lines[:_HEX_LINES]):
        if number and line != lines[number - 1] + 1:
            out.append("⋮")
        out.append(_hex_line(line * LINE_BYTES, values, owners, rows))
    if max(row.span.offset + row.span.length for row in rows) > max(owners) + 1:
        out.append("⋮")
    return markup.div("\n".join(out), f"{markup.DUMP};margin-bottom:6px")


def _hex_line(
    start: int, values: dict[int, int], owners: dict[int, int], rows: Sequence[_Row]
) -> str:
    """Return the line of the hex view that begins at `start`, coloured field by field."""
    digits, letters = [], []
    for link, group in groupby(range(start, start + LINE_BYTES), owners.get):
        run = list(group)
        data = bytes(values.get(offset, 0) for offset in run)
        pairs = ["  " if link is None else f"{byte:02x}" for byte in data]
        middle = start + LINE_BYTES // 2
        if middle in run[1:]:
            pairs.insert(run.index(middle), "")
        text = " ".join(pairs)
        if link is None:
            characters = " " * len(run)
        else:
            style = _field_style(rows[link])
            name = plain.shorten(rows[link].span.name, _LABEL_CHARACTERS)
            text = markup.tag("span", text, style, link=link, title=name)
            characters = markup.tag("span", markup.escape(as_ascii(data)), style, link=link)
        digits.append(f" {text}" if run[0] == middle else text)
        letters.append(characters)
    address = markup.tag("span", f"{start:08x}", markup.FAINT)
    html = f"{address}  {' '.join(digits)}  |{''.join(letters)}|"
    # Exporting a notebook squeezes any text between two tags that is nothing but spaces.
    return re.sub("(?<=>) {2,}(?=<)", lambda gap: "\N{NO-BREAK SPACE}" * len(gap[0]), html)


def show_bytes(
    data: Any, *, bits: bool = False, hexadecimal: bool = False, title: str = ""
) -> View:
    """Draw values above the bytes that hold them.

    The bytes of a number are coloured by their significance, so a change of byte order shows.
    A contiguous array is drawn as it lies in memory, and any other as `tobytes()` gives it.

    Parameters
    ----------
    data : array or bytes
        The first 128 bytes are drawn. Plain bytes stand under their ASCII characters.
    bits : bool, optional
        Also write out the bits of each byte, the most significant first.
    hexadecimal : bool, optional
        Write integers in hexadecimal.
    title : str, optional

    Returns
    -------
    View

    See Also
    --------
    show_fields : Draw bytes that are divided into named fields.

    Examples
    --------
    >>> import numpy as np
    >>> from colmajor import views
    >>> views.show_bytes(np.array([0x01020304, 5], "<u4"), hexadecimal=True)
    value   0x01020304   0x00000005
    bytes   04 03 02 01  05 00 00 00
    offset  0  1  2  3   4  5  6  7
    uint32, little-endian: the least significant byte comes first.
    """
    notes = []
    if isinstance(data, bytes | bytearray | memoryview):
        raw = memoryview(data).tobytes()
        total, kind = len(raw), "ASCII"
        items = [
            _Item(at, as_ascii(raw[at : at + 1]), raw[at : at + 1], (0,))
            for at in range(min(total, _MAX_BYTES))
        ]
    else:
        array = np.asarray(from_tensor(data))
        if array.dtype.hasobject:
            raise TypeError(f"show_bytes takes bytes or an array of values, not {array.dtype}")
        total, kind, items = array.nbytes, "value", _items(array, hexadecimal)
        if _is_multibyte_number(array.dtype):
            end, first = ("big", "most") if _is_big_endian(array.dtype) else ("little", "least")
            notes.append(
                f"{array.dtype.name}, {end}-endian: the {first} significant byte comes first."
            )
    left_out = total - sum(len(item.data) for item in items)
    if left_out:
        notes.append(f"{counted(left_out, 'more byte')} not shown.")
    if not total:
        return titled_view(title, ["No bytes."], markup.note("No bytes."))
    labels = [kind, "bytes", "bits", "offset"] if bits else [kind, "bytes", "offset"]
    html = _items_html(items, labels, bits) + markup.note(" ".join(notes))
    return titled_view(title, _items_text(items, labels, bits) + notes, html)


@dataclass(frozen=True)
class _Item:
    """A value and its bytes, in the picture of `show_bytes`."""

    offset: int
    label: str
    data: bytes
    hues: tuple[int, ...]  # one for each byte


def _is_big_endian(dtype: np.dtype[Any]) -> bool:
    return dtype.byteorder == ">" or (dtype.byteorder == "=" and sys.byteorder == "big")


def _is_multibyte_number(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iuf" and dtype.itemsize > 1


def _items(array: Array, hexadecimal: bool) -> list[_Item]:
    """Return the first values of an array, each with its label, its bytes and their colours."""
    size = array.itemsize
    # A contiguous array is shown as it lies; any other as `tobytes()` would give it.
    shown = (array.T if array.flags.fnc else array).flat[: max(1, _MAX_BYTES // (size or 1))]
    data, items = shown.tobytes(), []
    for n, value in enumerate(shown):
        own = data[n * size : (n + 1) * size][:_MAX_BYTES]
        label = value_text(value)
        if array.dtype.kind == "f":
            label = str(float(value)) if size == 8 else np.format_float_scientific(value)
            label = str(float(label))  # the shortest digits that tell it from its neighbours
        elif array.dtype.kind in "iu":
            width = len("-0x" if value < 0 else "0x") + 2 * size
            label = f"{int(value):#0{width}x}" if hexadecimal else str(value)
        hues = (n,) * len(own)
        if _is_multibyte_number(array.dtype):  # by significance, so that a swap shows
            hues = tuple(range(size))[:: 1 if _is_big_endian(array.dtype) else -1]
        items.append(_Item(n * size, label, own, hues))
    return items


def _items_text(items: list[_Item], labels: list[str], bits: bool) -> list[str]:
    """Return the items as lines of text, with `labels` naming the rows."""
    last_offset = items[-1].offset + len(items[-1].data) - 1
    width = 8 if bits else max(len(str(last_offset)), 2)
    blocks = []
    for item in items:
        rows = [[f"{byte:02x}" for byte in item.data]]
        if bits:
            rows.append([f"{byte:08b}" for byte in item.data])
        rows.append([str(item.offset + n) for n in range(len(item.data))])
        blocks.append([item.label, *(" ".join(c.ljust(width) for c in row) for row in rows)])
    return plain.labelled_rows(labels, blocks, gap=2)


def _items_html(items: list[_Item], labels: list[str], bits: bool) -> str:
    """Return the items as HTML, with `labels` naming the rows."""
    width = 74 if bits else 30
    boxes = []
    for item in items:
        size = len(item.data)
        span = f"grid-column:span {size};font-weight:bold;border-bottom:2px solid #888"
        cells = [markup.div(markup.escape(item.label), span)]
        for byte, hue in zip(item.data, item.hues, strict=True):
            cells.append(markup.div(f"{byte:02x}", f"background:{markup.tint(hue)}"))
        cells += [markup.div(f"{byte:08b}") for byte in item.data if bits]
        cells += [f"<small>{item.offset + n}</small>" for n in range(size)]
        tracks = f"repeat({size},minmax({width}px,auto))"
        style = f"display:grid;grid-template-columns:{tracks};grid-auto-rows:24px;gap:0 2px"
        boxes.append(markup.div("".join(cells), style))
    gap = 2 if len(items[0].data) == 1 else 12
    style = f"display:flex;flex-wrap:wrap;gap:8px {gap}px;text-align:center;{markup.MONO}"
    margin = markup.div("\n".join(labels), f"{markup.FAINT};text-align:right;font-size:11px")
    row = margin + markup.div("".join(boxes), style)
    style = "display:flex;gap:8px;line-height:24px;white-space:pre"
    return markup.described(row, style, ". ".join(_item_in_words(item, bits) for item in items))


def _item_in_words(item: _Item, bits: bool) -> str:
    """Return a value and its bytes for a screen reader."""
    words = f"At offset {item.offset}, {item.label} is {item.data.hex(' ')}"
    return f"{words}, in bits {' '.join(f'{byte:08b}' for byte in item.data)}" if bits else words
