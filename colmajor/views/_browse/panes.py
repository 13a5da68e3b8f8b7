"""A page as the HTML of its panes.

Whatever has `data-do` is clicked to send that action, with `data-value`. An input sends its `name`
and its text. Numbers travel as text, since JavaScript's own stop at 2**53.
"""

import html
import math
from collections.abc import Iterable
from typing import Any

from colmajor._storage.description import dtype_name, walk_spans
from colmajor._storage.location import value_in_words
from colmajor._text import byte_size, clipped, counted
from colmajor.views._browse.dump import DTYPES, MAX_CHANNELS
from colmajor.views._browse.outline import TreeRow
from colmajor.views._browse.page import (
    ByteWindow,
    Page,
    Place,
    Plane,
    along_axis,
    as_pixels,
    cell_text,
    describe_steps,
    step_between,
    with_position,
)
from colmajor.views._browse.position import LARGE_PICTURE, SMALL_PICTURE
from colmajor.views._draw.hexlines import LINE_BYTES, as_ascii
from colmajor.views._draw.markup import escape
from colmajor.views._draw.png import data_uri
from colmajor.views._pictures.grid import index_text

_MAX_PROBLEMS, _MAX_FIELDS, _MAX_GUESSES = 3, 200, 3
_LANE_ELEMENTS = 5
_MIN_WIDTH_SLIDER = 1024  # the slider for a dump's width goes at least this far
_INDENT_PIXELS = 8


def render(page: Page) -> dict[str, Any]:
    """Return the reply for browse.js: the HTML of each pane, and the text of each input.

    The two are apart so that a pane is not replaced while the user types in it.
    """
    message = f"{page.message[0].upper()}{page.message[1:]}." if page.message else ""
    panes = {
        "head": _head(page),
        "dump": _dump_controls(page),
        "code": _code(page),
        "tree": _tree(page),
        "index": _index_controls(page),
        "values": _values(page),
        "status": _status(page),
        "lanes": _lane(page, "row") + _lane(page, "column"),
        "fields": _fields(page),
        "offset": _byte_controls(page),
        "bytes": _bytes(page, page.bytes) if page.bytes else "",
        "strip": _strip(page, page.bytes) if page.bytes and page.bytes.file_size else "",
        "search": _search(page),
        "message": escape(message),
    }
    inputs = {"byte": page.cursor, "rows": page.axes[0], "columns": page.axes[1]}
    texts = {name: str(value) for name, value in inputs.items()}
    texts["index"] = _index_as_typed(page.place.element) if page.place else ""
    if layout := page.layout:
        texts |= {"offset": str(layout.offset), "width": str(layout.width)}
        texts |= {"dtype": layout.code, "channels": str(layout.channels)}
    if page.progress is not None and not math.isnan(page.progress):
        texts["progress"] = str(page.progress)
    return {"panes": panes, "inputs": texts, "searching": page.progress is not None}


def _tag(name: str, content: str = "", css_class: str = "", /, **attributes: object) -> str:
    """Return an element around `content`, which is HTML. Empty attributes are left out.

    In an attribute's name an underscore stands for a hyphen, and one at the end is dropped.
    """
    start = name
    for key, value in {"class": css_class, **attributes}.items():
        if value != "":
            start += f' {key.strip("_").replace("_", "-")}="{html.escape(str(value))}"'
    end = "" if name in ("input", "img") else f"</{name}>"
    return f"<{start}>{content}{end}"


def _button(
    text: str, action: str, value: object = "", css_class: str = "", title: str = ""
) -> str:
    """Return a button that sends an action with a value."""
    # A name need not be UTF-8, and a message must be.
    safe = str(value).encode("utf-8", "backslashreplace").decode()
    return _tag("button", text, css_class, data_do=action, data_value=safe, title=title)


def _input(label: str, name: str, size: int, **attributes: object) -> str:
    """Return a labelled input, `size` characters wide."""
    return _tag("label", label + _tag("input", name_=name, size=size, **attributes))


def _select(label: str, name: str, options: Iterable[tuple[object, str]]) -> str:
    """Return a labelled menu of `(value, text)` options."""
    choices = "".join(_tag("option", escape(text), value=value) for value, text in options)
    return _tag("label", label + _tag("select", choices, name_=name))


def _tabs(action: str, chosen: str, **texts: str) -> str:
    """Return a row of tabs, each of which sends the action with its keyword as the value."""
    tabs = (
        _button(text, action, key, "on" if key == chosen else "") for key, text in texts.items()
    )
    return _tag("span", "".join(tabs), "tabs")


def _index_as_typed(index: Iterable[int]) -> str:
    return ", ".join(map(str, index))


def _head(page: Page) -> str:
    """Return the title, the array's shape and dtype, and any problems."""
    facts = [page.kind]
    if page.shape is not None:
        name = "" if page.name is None else f"{clipped(page.name, 80)}: "
        facts.append(f"{name}shape {page.shape}, {dtype_name(page.dtype)}")
    title = _tag("b", escape(page.title)) + "".join(_tag("span", escape(x)) for x in facts if x)
    problems = (f"✗ {escape(clipped(problem, 300))}" for problem in page.problems[:_MAX_PROBLEMS])
    return _tag("div", title, "title") + "".join(_tag("div", x, "problem") for x in problems)


def _dump_controls(page: Page) -> str:
    """Return the controls for a file with no header: dtype, offset, width, channels, guesses."""
    if page.layout is None:
        return ""
    widest = max([_MIN_WIDTH_SLIDER, *(2 * guess.width for guess in page.guesses)])
    size = page.bytes.file_size if page.bytes else 0
    guesses = (
        _button(escape(f"{x.code} {x.shape_in(size)[0]} from {x.offset}"), "guess", number)
        for number, x in enumerate(page.guesses[:_MAX_GUESSES])
    )
    codes = [*DTYPES, *(guess.code for guess in page.guesses)]
    return "".join(
        [
            _select("dtype", "dtype", ((code, code) for code in dict.fromkeys(codes))),
            _input("offset", "offset", 6, type="number", min=0),
            _input("width", "width", 6, type="number", min=1),
            _tag("input", name_="width", type="range", min=1, max=widest, aria_label="width"),
            _input("channels", "channels", 3, type="number", min=1, max=MAX_CHANNELS),
            _tag("div", "guesses " + " ".join(guesses) if page.guesses else "no guess", "guesses"),
        ]
    )


def _code(page: Page) -> str:
    """Return the `Raw` that reads a file with no header as the controls say."""
    if page.layout is None or page.bytes is None:
        return ""
    code, caveat = page.layout.code_for(page.path, page.bytes.file_size)
    return _tag("code", escape(code)) + _tag("div", escape(caveat), "faint")


def _tree(page: Page) -> str:
    """Return the tree of arrays. If it shows only some, an input opens any by its name."""
    if not page.tree:
        return ""
    by_name = ""
    if any(row.start is not None for row in page.tree):
        by_name = _tag(
            "input", name_="array", placeholder="Open by name", aria_label="array's name"
        )
    rows = (
        _tag("div", _tree_row(page, row), style=f"padding-left:{row.depth * _INDENT_PIXELS}px")
        for row in page.tree
    )
    return _tag("h6", "Arrays") + by_name + _tag("div", "".join(rows), "list")


def _tree_row(page: Page, row: TreeRow) -> str:
    """Return the button for one line of the tree: another page, a group or an array."""
    if row.start is not None:
        return _button(f"… {row.detail}", "list", f"{row.start} {row.name}", "faint")
    leaf = escape(clipped(row.name.removesuffix("/").rpartition("/")[2], 200))
    if row.name.endswith("/"):
        return _button(f"{'▾' if row.name in page.unfolded else '▸'} {leaf}", "fold", row.name)
    css_class = "" if row.detail else "faint"
    if row.name == (page.name or "").lstrip("/"):
        css_class = "on"
    title = clipped(f"{row.name!r} {row.detail}", 300)
    return _button(
        f"{leaf} {_tag('small', escape(row.detail))}", "array", row.name, css_class, title
    )


def _fields(page: Page) -> str:
    """Return the list of the header's fields."""
    if page.bytes is None or not page.bytes.fields:
        return ""
    rows = []
    for number, (depth, span) in enumerate(list(walk_spans(page.bytes.fields))[:_MAX_FIELDS]):
        cross = "✗ " if span.damaged else ""
        text = f"{cross}{escape(clipped(span.name, 200))} <small>at {span.offset}</small>"
        button = _button(text, "field", number, "on" if span == page.chosen_field else "")
        rows.append(_tag("div", button, style=f"padding-left:{depth * _INDENT_PIXELS}px"))
    return _tag("h6", "Fields") + _tag("div", "".join(rows), "list")


def _index_controls(page: Page) -> str:
    """Return the controls above the values: tabs, index, search, axes and planes."""
    if page.place is None or not page.shape:
        return _tag("h6", "Values")
    view = "picture" if page.is_picture_large else "values"
    parts = [_tabs("view", view, values="Values", picture="Picture")]
    parts = parts if page.picture else [_tag("h6", "Values")]
    parts.append(_input("index", "index", max(len(_index_as_typed(page.shape)), 4)))
    parts.append(_input("find", "find", 7, placeholder="a value"))
    axes = [(axis, f"axis {axis}") for axis in range(len(page.shape))]
    if len(axes) > 1:
        parts.append(_tag("span", _select("↓", "rows", axes) + _select(" →", "columns", axes)))
    for axis, length in enumerate(page.shape):
        if axis not in page.axes and length > 1:
            back, on = (_button(x, "move", f"{axis} {n}") for x, n in (("−", -1), ("+", 1)))
            parts.append(_tag("span", f"axis {axis} {back}{on}"))
    return "".join(parts)


def _values(page: Page) -> str:
    """Return the table of values and the picture, or why there are none."""
    if page.window is None or page.place is None:
        is_empty = page.shape is not None and not math.prod(page.shape)
        words = _tag("span", "No elements. " if is_empty else "No values to show. ", "faint")
        if page.shape is None and page.bytes and page.bytes.data:
            words += _button("Read it as bare numbers", "dump")
        return _tag("p", words)
    table = "" if page.is_picture_large else _table(page, page.window, page.place)
    return table + (_picture(page, page.picture, page.window, page.place) if page.picture else "")


def _table(page: Page, window: Plane, place: Place) -> str:
    """Return the window of values, with the chosen element, its row and its column marked."""
    down, across = page.axes
    lines = [
        "<th></th>" + "".join(f"<th>{'' if across is None else j}</th>" for j in window.columns)
    ]
    for row, i in enumerate(window.rows):
        cells = [f"<th>{'' if down is None else i}</th>"]
        for column, j in enumerate(window.columns):
            index = with_position(with_position(place.element, down, i), across, j)
            in_row = i == along_axis(place.element, down)
            in_column = j == along_axis(place.element, across)
            if in_row:
                css_class = "on" if in_column and not page.chosen_field else "row"
            else:
                css_class = "column" if in_column else ""
            text, typed = escape(cell_text(window.values, row, column)), _index_as_typed(index)
            cells.append(
                _tag("td", text, css_class, data_do="index", data_value=typed, data_link=typed)
            )
        lines.append("".join(cells))
    return _tag("div", _tag("table", "".join(f"<tr>{line}</tr>" for line in lines)), "table")


def _picture(page: Page, picture: Plane, window: Plane, place: Place) -> str:
    """Return the picture of the plane, with the window framed or the chosen element dotted."""

    def extent(positions: range, first: int, count: int) -> tuple[str, str]:
        """Return where some positions begin and how far they reach, as percentages."""
        whole = len(positions) * positions.step
        return f"{(first - positions.start) / whole:.3%}", f"{count / whole:.3%}"

    def box(css_class: str, row: int, rows: int, column: int, columns: int) -> str:
        """Return a mark over some rows and columns of the picture."""
        top, height = extent(picture.rows, row, rows)
        left, width = extent(picture.columns, column, columns)
        return _tag(
            "i", "", css_class, style=f"top:{top};height:{height};left:{left};width:{width}"
        )

    rows, columns, *colours = picture.values.shape
    side = LARGE_PICTURE if page.is_picture_large else SMALL_PICTURE
    width = side * columns / (rows if page.is_picture_large else max(rows, columns))
    i, j = (along_axis(place.element, axis) for axis in page.axes)
    if page.is_picture_large:
        marks = box("dot", i, 1, j, 1)
    else:
        marks = box(
            "frame", window.rows[0], len(window.rows), window.columns[0], len(window.columns)
        )
    image = _tag("img", src=data_uri(as_pixels(picture.values), saved=False), alt="the values")
    slices = (
        f"{x.start}:{x.stop}" + (f":{x.step}" if x.step > 1 else "")
        for x in (picture.rows, picture.columns)
    )
    canvas = _tag("div", image + marks, data_do="pixel", style=f"width:{width:.0f}px")
    return _tag(
        "figure",
        canvas + _tag("small", f"[{', '.join(slices)}]{' as RGB' if colours else ''}"),
        "large" if page.is_picture_large else "",
    )


def _status(page: Page) -> str:
    """Return a sentence or two about the chosen field or element."""
    if span := page.chosen_field:
        name = _tag("b", escape(clipped(span.name, 200)) or "No element or field is known here")
        where = f"{counted(span.length, 'byte')} at offset {span.offset:,}"
        return f"{name}: {where}" + _tag("div", escape(clipped(span.meaning, 300)), "faint")
    place = page.place
    if place is None:
        return "Click a byte or a field." if page.bytes and page.bytes.data else ""
    name = index_text(place.element)
    if window := page.window:
        i, j = (along_axis(place.element, axis) for axis in page.axes)
        try:
            value = window.values[i - window.rows.start, j - window.columns.start]
            name += " = " + value_in_words(value, None).removeprefix("value ")
        except (SystemError, ValueError):  # bytes that are no character
            name += " = ?"
    where, note = f"{counted(place.length, 'byte')} at offset {place.offset:,}", place.note
    if place.block is not None:
        block = f"chunk at {index_text(place.block)}" if page.is_chunked else "stream"
        note = f"Compressed, that is {where} of {page.name_of(place.path) if place.path else ''}"
        own = counted(page.dtype.itemsize, "byte")
        where = f"{own} at offset {place.within:,} of the decoded {block}"
    where = f": {where}" if place.path else ""
    if page.meaning:
        where += _tag("div", escape(clipped(page.meaning, 300)))
    return _tag("b", escape(name)) + where + _tag("div", escape(clipped(note, 300)), "faint")


def _lane(page: Page, line: str) -> str:
    """Return a few elements of the "row" or the "column", and the gaps between their bytes."""
    places, axis = (page.row, page.axes[1]) if line == "row" else (page.column, page.axes[0])
    verb, step = describe_steps(places, page.dtype.itemsize)
    if not verb or page.place is None:
        return ""
    at = [place.element for place in places].index(page.place.element)
    first = max(min(at - at % (_LANE_ELEMENTS - 1), len(places) - _LANE_ELEMENTS), 0)
    parts, shown = [], places[first : first + _LANE_ELEMENTS]
    for before, place in zip([None, *shown], shown, strict=False):
        is_decoded = place.block is not None
        if before:
            gap = step_between(before, place)
            if gap != (page.dtype.itemsize if is_decoded else before.length):
                parts.append(_tag("span", "next chunk" if gap is None else f"{gap:+,}", "leap"))
        typed = _index_as_typed(place.element)
        is_chosen = place.element == page.place.element and not page.chosen_field
        attributes = {"data_do": "index", "data_value": typed, "data_link": typed}
        title = f"[{typed}] at offset {place.offset_in(is_decoded):,}"
        text = str(along_axis(place.element, axis))
        parts.append(_tag("span", text, "on" if is_chosen else line, title=title, **attributes))
    way = "→ Along the row" if line == "row" else "↓ Down the column"
    words = f"{way} it <b>{verb}</b>" + _tag("div", step, "faint")
    return _tag("div", _tag("div", words) + _tag("div", "".join(parts), "steps"), "lane")


def _byte_controls(page: Page) -> str:
    """Return the controls above the bytes: tabs, offset and paging."""
    if page.bytes is None:
        return ""
    title = _tag("h6", "Bytes")
    if page.place and page.place.block is not None:
        space = "packed" if page.bytes.block is None else "decoded"
        title = _tabs("space", space, decoded="Decoded bytes", packed="In the file")
    pages = _button("▲", "scroll", -1, title="Page up")
    pages += _button("▼", "scroll", 1, title="Page down")
    size = max(len(str(page.bytes.size)), 6)
    return title + _input("offset", "byte", size) + _tag("span", pages)


def _marks(page: Page, shown: ByteWindow) -> dict[int, tuple[str, str]]:
    """Return, for each marked byte in view, its CSS class and the index of its element."""
    marks = {}

    def mark(start: int, length: int, css_class: str, link: str = "") -> None:
        """Mark those of some bytes that are in view."""
        end = start + length
        for at in range(max(start, shown.start), min(end, shown.start + len(shown.data))):
            marks[at] = (f"{css_class} last" if at == end - 1 else css_class, link)

    is_decoded = shown.block is not None
    chosen = [page.place] if page.place and not page.chosen_field else []
    for css_class, places in (("column", page.column), ("row", page.row), ("on", chosen)):
        for place in places:
            if place.path == shown.path and (not is_decoded or place.block == shown.block):
                length = page.dtype.itemsize if is_decoded else place.length
                mark(place.offset_in(is_decoded), length, css_class, _index_as_typed(place.element))
    if span := page.chosen_field:
        mark(span.offset, span.length, "on")
    return marks


def _bytes(page: Page, shown: ByteWindow) -> str:
    """Return the bytes in view as a table, in hexadecimal and as ASCII."""
    marks, lines = _marks(page, shown), []
    for start in range(0, len(shown.data), LINE_BYTES):
        line, digits = shown.data[start : start + LINE_BYTES], []
        for at, byte in enumerate(line, shown.start + start):
            css_class, link = marks.get(at, ("", ""))
            text = "··" if at in shown.unknown else f"{byte:02x}"
            if at == page.cursor:
                css_class += " cursor"
            digits.append(
                _tag("td", text, css_class, data_do="byte", data_value=at, data_link=link)
            )
        digits += ["<td></td>"] * (LINE_BYTES - len(line))
        letters = _tag("td", escape(as_ascii(line)), "letters")
        lines.append(f"<tr><th>{shown.start + start}</th>{''.join(digits)}{letters}</tr>")
    return _tag("table", "".join(lines)) if lines else _tag("p", "No bytes.", "faint")


def _strip(page: Page, shown: ByteWindow) -> str:
    """Return a bar of the whole file, to scale: its fields, the row, the column and the cursor."""

    def mark(css_class: str, offset: int, length: int, text: str = "") -> str:
        """Return the mark for some bytes, labelled if it is wide enough."""
        style = f"left:{offset / shown.file_size:.3%};width:{length / shown.file_size:.3%}"
        label = text if length > shown.file_size / 10 else ""
        return _tag("i", label, css_class, style=style, title=html.unescape(text))

    parts = [
        mark("field", span.offset, span.length, escape(clipped(span.name, 80)))
        for span in shown.file_fields[:_MAX_FIELDS]
    ]
    for css_class, places in (("row", page.row), ("column", page.column)):
        extents = dict.fromkeys((x.offset, x.length) for x in places if x.path == shown.path)
        parts += [mark(css_class, offset, length) for offset, length in extents]
    here = page.place.offset if page.place and shown.block is not None else page.cursor
    parts.append(mark("here", here, 0))
    name = "the file" if shown.path == page.root else page.name_of(shown.path)
    caption = _tag("h6", f"All of {escape(name)} <small>{byte_size(shown.file_size)}</small>")
    return caption + _tag("div", "".join(parts), "whole", data_do="strip")


def _search(page: Page) -> str:
    """Return the progress bar and the Stop button of a search that goes on."""
    if page.progress is None:
        return ""
    return _tag("progress", name_="progress") + _button("Stop", "stop")
