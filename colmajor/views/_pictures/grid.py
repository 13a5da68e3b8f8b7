"""An array as you index it: rows and columns of cells, one plane beside the next."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from colmajor._memory.tensors import from_tensor
from colmajor._text import counted
from colmajor.views._draw import markup, plain
from colmajor.views._draw.view import View, titled_view

Index = tuple[int, ...]

_WHOLE_ELEMENTS = 64  # an array up to this size is drawn whole
_WHOLE_AXIS = 24  # unless an axis is longer than this
_MAX_PLANES = 4  # of a larger array
_VALUE_CHARACTERS = 18
_EXACT_FLOAT_CHARACTERS = 7
_MAX_FIELDS, _MAX_ITEMS = 8, 6  # of a record or a nested array; more would be clipped anyway
_MAX_INTEGER_BITS = 256
_UNDERLINES = ("3px solid", "3px dotted", "3px double", "3px dashed", "1px solid", "1px dashed")


@dataclass(frozen=True)
class Cell:
    """One element in a grid."""

    text: str
    hue: int | None = None  # None is grey
    link: int = -1
    title: str = ""
    wrong: bool = False
    underlined: bool = False  # where nothing else but its colour would tell the cell's group


def show_grid(array: ArrayLike, groups: ArrayLike | None = None, *, title: str = "") -> View:
    """Draw an array's values alone, with no word of its memory.

    Parameters
    ----------
    array : array
        Numbers, or short strings. A large array is abridged.
    groups : array of int or bool, optional
        Elements with the same number get the same colour and the same kind of underline; a
        negative number or False gets neither. It is broadcast to the array's shape.
    title : str, optional

    Returns
    -------
    View

    See Also
    --------
    colmajor.inspect : Draw an array together with its memory.

    Examples
    --------
    >>> from colmajor import views
    >>> views.show_grid([["R", "G", "B"], ["R", "G", "B"]], groups=[0, 1, 2])
         [0]  [1]  [2]
    [0]    R    G    B
    [1]    R    G    B
    """
    values = np.asarray(from_tensor(array))
    numbers = np.asarray(False if groups is None else groups)
    if numbers.dtype.kind not in "bui":
        raise TypeError(f"groups must be integers or booleans, not {numbers.dtype}")
    if numbers.dtype == bool:
        numbers = np.where(numbers, 0, -1)
    numbers = np.broadcast_to(numbers, values.shape)
    cells = {}
    for index in indices_to_draw(values.shape):
        value, group = values[index], int(numbers[index])
        is_text = isinstance(value, str)  # which needs no quotes here
        text = plain.shorten(str(value), _VALUE_CHARACTERS) if is_text else value_text(value)
        cells[index] = Cell(text, group, underlined=True) if group >= 0 else Cell(text)
    notes = []
    if len(cells) < values.size or not cells:
        notes.append(f"Showing {len(cells)} of {counted(values.size, 'element')}.")
    lines = grid_text(values.shape, cells, plain.PLAIN) if cells else []
    html = grid_html(values.shape, cells) if cells else ""
    return titled_view(title, lines + notes, html + markup.note("".join(notes)))


def index_text(index: Sequence[object]) -> str:
    """Return an index as one types it, such as "[1, 2]"."""
    return f"[{', '.join(map(str, index))}]" if index else "[()]"


def value_text(value: Any) -> str:
    """Return a value in a few characters.

    The text depends neither on NumPy's print options nor on an address, since notebooks save it.
    """
    return plain.shorten(_unclipped_text(value), _VALUE_CHARACTERS)


def _float_text(value: float) -> str:
    """Return a float exactly if that is short, and otherwise rounded to about four digits."""
    if len(repr(value)) <= _EXACT_FLOAT_CHARACTERS:
        return repr(value)
    text = f"{value:.1f}" if 1e3 <= abs(value) < 1e7 else f"{value:.4g}"
    return f"{text}.0" if text.lstrip("-").isdigit() else text


def _unclipped_text(value: Any) -> str:
    """Return the text for `value_text` to clip. Of a huge value, only the start is converted."""
    if isinstance(value, np.void) and value.dtype.names is not None:
        fields = (_unclipped_text(value[name]) for name in value.dtype.names[:_MAX_FIELDS])
        return f"({', '.join(fields)})"
    if isinstance(value, np.void):
        return value.tobytes()[:_VALUE_CHARACTERS].hex()
    if isinstance(value, np.ndarray):
        if value.dtype == object:
            return "<array>"
        return f"[{', '.join(map(_unclipped_text, value.flat[:_MAX_ITEMS]))}]"
    if isinstance(value, float | np.floating):
        return _float_text(float(value))
    if isinstance(value, complex | np.complexfloating):
        return f"{complex(value):.3g}"
    if isinstance(value, str):
        return repr(str(value[:_VALUE_CHARACTERS]))
    if isinstance(value, bytes):
        return repr(bytes(value[:_VALUE_CHARACTERS]))
    if isinstance(value, np.datetime64) and np.datetime_data(value.dtype)[0] == "generic":
        return "NaT"
    if isinstance(value, int) and value.bit_length() > _MAX_INTEGER_BITS:
        return "<int>"
    if value is None or isinstance(value, int | np.generic):
        return str(value)
    return f"<{type(value).__name__}>"


def indices_to_draw(shape: Sequence[int], around: Index | None = None) -> list[Index]:
    """Return the indices of the elements to draw.

    That is all of a small array. Of a large one it is the first and last along each axis, or those
    `around` an index.
    """
    if 0 in shape:
        return []
    if prod(shape) <= _WHOLE_ELEMENTS and max(shape, default=0) <= _WHOLE_AXIS:
        return list(np.ndindex(*shape))
    # How many positions to draw along each axis: first the rows and columns, then the planes.
    counts = {1: [12], 2: [4, 6]}.get(len(shape), [3, 4])
    planes = 1
    for length in reversed(shape[:-2]):
        wanted = 3 if length == 3 else 2  # all of three colour channels
        counts.insert(0, min(length, _MAX_PLANES // planes, wanted))
        planes *= counts[0]
    axes: list[Sequence[int]] = []
    for axis, (length, count) in enumerate(zip(shape, counts, strict=True)):
        if length <= count:
            axes.append(range(length))
        elif around is not None:
            first = min(max(around[axis] - (count - 1) // 2, 0), length - count)
            axes.append(range(first, first + count))
        else:
            axes.append([*range(count - 1), length - 1] if count > 1 else [0])
    return list(product(*axes))


def _with_breaks(positions: set[int], length: int) -> list[int | None]:
    """Return positions along an axis in order, with None wherever some are left out."""
    out: list[int | None] = []
    following = 0
    for position in sorted(positions):
        out += [position] if position == following else [None, position]
        following = position + 1
    return out if following >= length else [*out, None]


_Plane = tuple[str, list[str], list[tuple[str, list[Cell | str]]]]


def _planes(shape: Sequence[int], cells: Mapping[Index, Cell]) -> Iterator[_Plane]:
    """Yield each plane's caption, its column labels, and its rows with their labels.

    A str in place of a cell marks what is left out.
    """
    if not shape:
        yield "", [""], [("", [cells[()]])]
        return
    columns = _with_breaks({index[-1] for index in cells}, shape[-1])
    labels = ["" if column is None else str(column) for column in columns]

    def line(prefix: Index) -> list[Cell | str]:
        return ["…" if j is None else cells.get((*prefix, j), "") for j in columns]

    if len(shape) == 1:
        yield "", labels, [("", line(()))]
        return
    rows = _with_breaks({index[-2] for index in cells}, shape[-2])
    dots: list[Cell | str] = ["" if column is None else "⋮" for column in columns]
    for plane in sorted({index[:-2] for index in cells}):
        caption = index_text([*plane, ":", ":"]) if plane else ""
        body = [("", dots) if i is None else (str(i), line((*plane, i))) for i in rows]
        yield caption, labels, body


def grid_text(shape: Sequence[int], cells: Mapping[Index, Cell], pen: plain.Pen) -> list[str]:
    """Return the planes as lines of text."""

    def text(cell: Cell | str) -> str:
        """Return a cell's text, in its colour."""
        if isinstance(cell, str):
            return cell
        return cell.text if cell.hue is None else pen.hue(cell.text, cell.hue)

    blocks = []
    for caption, labels, rows in _planes(shape, cells):
        table = [["", *(pen.faint(f"[{label}]" if label else "") for label in labels)]]
        table += [[pen.faint(f"[{i}]" if i else ""), *map(text, row)] for i, row in rows]
        if not shape:  # no column labels
            table = table[1:]
        if len(shape) < 2:  # no row labels
            table = [row[1:] for row in table]
        lines = plain.aligned(table, right=range(len(table[0])))
        blocks.append([caption, *lines] if caption else lines)
    return plain.side_by_side(blocks)


def _cell_html(cell: Cell | str) -> str:
    """Return one cell of a grid, or the mark for cells that are left out."""
    if isinstance(cell, str):
        return markup.div(cell)
    if cell.wrong:
        style = f"background:{markup.RED};outline:2px dashed #e33;font-weight:bold"
    else:
        style = f"background:{markup.GREY if cell.hue is None else markup.tint(cell.hue)}"
    if cell.underlined and cell.hue is not None:
        style += f";border-bottom:{_UNDERLINES[cell.hue % len(_UNDERLINES)]} #888"
    return markup.div(markup.escape(cell.text), style, link=cell.link, title=cell.title)


def _plane_in_words(plane: _Plane, is_selection: bool) -> str:
    """Return a plane row by row, for a screen reader, with what each cell's colour says."""

    def words(cell: Cell) -> str:
        if cell.wrong:
            return f"{cell.text} (wrong)"
        if cell.hue is None or cell.link >= 0:  # a linked cell's colour only repeats its row
            return cell.text
        return f"{cell.text} ({'selected' if is_selection else markup.hue_name(cell.hue)})"

    _, columns, rows = plane
    sentences = ["A grid"]
    if any(columns) and not all(columns):
        sentences.append(f"Only columns {', '.join(filter(None, columns))}")
    for label, row in rows:
        values = ", ".join(words(cell) for cell in row if isinstance(cell, Cell))
        sentences.append(f"Row {label}: {values}" if label else values)
    return ". ".join(filter(None, sentences))


def grid_html(shape: Sequence[int], cells: Mapping[Index, Cell]) -> str:
    """Return the planes as grids in HTML, with indices along their edges."""
    longest = max(plain.width(cell.text) for cell in cells.values())
    longest = max(longest, *(len(str(index[-1])) - 1 if index else 0 for index in cells))
    # In pixels: the longest text in a font of 13, and its padding.
    width = max(32, round(longest * 13 * markup.CHARACTER_EM) + 12)
    hues = {cell.hue for cell in cells.values()}
    is_selection = None in hues and len(hues) == 2
    blocks = []
    for plane in _planes(shape, cells):
        caption, labels, rows = plane
        parts = [f"<small>{label}</small>" for label in labels if shape]
        tracks = f"repeat({len(labels)},{width}px)"
        has_rows = len(shape) > 1
        if has_rows:  # their numbers take a column
            parts, tracks = ["<i></i>", *parts], f"auto {tracks}"
        for label, row in rows:
            if has_rows:
                parts.append(f"<small>{label}&nbsp;</small>")
            parts += map(_cell_html, row)
        style = (
            f"display:grid;grid-template-columns:{tracks};"
            "gap:2px;text-align:center;line-height:26px;white-space:pre"
        )
        label = markup.div(caption, "text-align:center") if caption else ""
        grid = markup.described("".join(parts), style, _plane_in_words(plane, is_selection))
        blocks.append(markup.div(label + grid))
    return markup.div("".join(blocks), f"display:flex;flex-wrap:wrap;gap:6px 20px;{markup.MONO}")
