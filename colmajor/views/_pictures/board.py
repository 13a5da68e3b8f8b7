"""A board of squares, some of them marked, and ruled into tiles: a loop's tiles, or chunks.

`show_order` marks it with the order in which a loop visits a matrix, and what that costs in cache
lines. hyperslab.py marks it with a selection.
"""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, product
from typing import Any

from colmajor._memory.strides import check_order
from colmajor._text import counted
from colmajor.views._draw import markup
from colmajor.views._draw.view import View, titled_view

Position = tuple[int, int]
Lengths = int | Sequence[int]  # one for each axis, or one for all

MAX_ROWS, MAX_COLUMNS = 32, 48
SQUARE = 26  # pixels
_SMALL_SQUARE = 18  # on a board with a side of more than _MAX_SIDE
_MAX_SIDE = 24  # of the matrix in `show_order`
_MAX_VISITS = 999  # so that each one's number fits in a square
_MARGIN = 24  # pixels for the row numbers
_GAP = 10  # pixels between tiles


@dataclass(frozen=True)
class Mark:
    """What is on a square."""

    text: str
    hue: int = 0
    link: int = -1  # squares with the same link light up together
    starred: bool = False
    edge: str = ""  # "left" or "top": a line on that side, where a group of squares begins


@dataclass(frozen=True)
class Board:
    """Rows and columns of squares."""

    rows: int
    columns: int
    marks: Mapping[Position, Mark]
    tile_shape: Position | None = None  # heavy lines cut the board into tiles of this shape
    shaded: Collection[Position] = field(default_factory=frozenset)  # tiles, by their position
    length: int | None = None  # a board with one axis: this many squares, in lines of `columns`

    def label(self, row: int) -> str:
        """Return the label to the left of a row."""
        if self.length is None:
            return str(row)
        return str(row * self.columns) if self.rows > 1 else ""

    def width_of(self, row: int) -> int:
        """Return how many squares a row has."""
        if self.length is None:
            return self.columns
        return min(self.columns, self.length - row * self.columns)


def show_order(
    shape: tuple[int, int],
    visit: str | Iterable[tuple[int, int]] = "C",
    *,
    order: str = "C",
    tile: Lengths | None = None,
    line: int | None = 4,
    cache: int = 4,
    title: str = "",
) -> View:
    """Number the elements of a matrix as a loop visits them, and mark the misses of a toy cache.

    Parameters
    ----------
    shape : (int, int)
        At most 24 × 24.
    visit : "C", "F" or sequence of (row, column)
        "C" goes along each row, "F" down each column. Or give your own loop's indices.
    order : "C" or "F"
        How the matrix lies in memory.
    tile : int or (int, int), optional
        Finish each tile of this shape before going on to the next.
    line : int or None, optional
        The elements in a cache line. None leaves the cache out of the picture.
    cache : int, optional
        How many lines the cache holds.
    title : str, optional

    Returns
    -------
    View

    Examples
    --------
    >>> from colmajor import views
    >>> views.show_order((3, 4), "F", cache=2)
    0   *0  *3  *6  *9
    1   *1  *4  *7 *10
    2   *2  *5  *8 *11
    12 misses (*) in 12 visits; the cache holds 2 lines of 4 elements.
    """
    rows, columns = checked_shape(shape, _MAX_SIDE, _MAX_SIDE)
    check_order(order)
    if cache < 1 or (line is not None and line < 1):
        raise ValueError(f"line and cache must be at least 1, but are {line} and {cache}")
    height, width = (rows, columns) if tile is None else checked_lengths("tile", tile, 2)
    if isinstance(visit, str):
        if visit not in ("C", "F"):
            raise ValueError(f"visit must be 'C', 'F' or a sequence of indices, not {visit!r}")
        path = _tiled_visits((rows, columns), (height, width), visit)
    else:
        path = [(int(i), int(j)) for i, j in islice(visit, _MAX_VISITS + 1)]
        if len(path) > _MAX_VISITS:
            raise ValueError(f"at most {_MAX_VISITS} visits can be drawn")
        for i, j in path:
            if not (0 <= i < rows and 0 <= j < columns):
                raise IndexError(f"the loop visits [{i}, {j}], outside shape {(rows, columns)}")

    slots = [i * columns + j if order == "C" else j * rows + i for i, j in path]
    marks: dict[Position, Mark] = {}  # an element that is visited twice shows its first turn
    summary, legend, links = [], "", []
    if line is None:
        for turn, position in enumerate(path):
            marks.setdefault(position, Mark(str(turn)))
    else:
        lines = [slot // line for slot in slots]
        misses = _cache_misses(lines, cache)
        first_edge = "left" if order == "C" else "top"  # where a cache line begins
        for turn, position in enumerate(path):
            edge = first_edge if slots[turn] % line == 0 else ""
            mark = Mark(str(turn), lines[turn], lines[turn], misses[turn], edge)
            marks.setdefault(position, mark)
        links = sorted(set(lines))
        summary = [
            f"{counted(sum(misses), 'miss', 'misses')} (*) in {counted(len(path), 'visit')}; "
            f"the cache holds {counted(cache, 'line')} of {counted(line, 'element')}."
        ]
        legend = "A cache line is a run of one colour, and starts at a bar."
    board = Board(rows, columns, marks, None if tile is None else (height, width))
    picture = (board_html if tile is None else _tiles_html)(board, _turns_in_words(board))
    if tile is not None:
        legend = f"{legend} Gaps separate the tiles.".strip()
    words = "".join(
        markup.escape(text).replace("(*)", "(<b><u>underlined</u></b>)") for text in summary
    )
    caption = markup.div(
        words + markup.note(legend),
        f"max-width:{max(232, SQUARE * columns + _MARGIN)}px;margin-top:6px",
    )
    return titled_view(title, board_text(board) + summary, markup.linked(picture, links) + caption)


def _turns_in_words(board: Board) -> str:
    """Return when a loop visits each square, row by row, for a screen reader."""
    sentences = [f"The turn of each element of {board.rows} × {board.columns}"]
    for row in range(board.rows):
        marks = (board.marks.get((row, column), Mark("none")) for column in range(board.columns))
        turns = (f"{mark.text} (miss)" if mark.starred else mark.text for mark in marks)
        sentences.append(f"Row {row}: {', '.join(turns)}")
    return ". ".join(sentences)


def _visits(rows: range, columns: range, order: str) -> list[Position]:
    """Return the positions in the order in which a loop in C or F order visits them."""
    if order == "C":
        return list(product(rows, columns))
    return [(row, column) for column, row in product(columns, rows)]


def _tiled_visits(shape: Sequence[int], tile: Sequence[int], order: str) -> list[Position]:
    """Return the positions that a loop visits if it finishes one tile before the next."""
    (rows, columns), (height, width) = shape, tile
    return [
        position
        for i, j in _visits(range(0, rows, height), range(0, columns, width), order)
        for position in _visits(range(rows)[i : i + height], range(columns)[j : j + width], order)
    ]


def _cache_misses(lines: Sequence[int], capacity: int) -> list[bool]:
    """Return which accesses miss in a cache that evicts the least recently used line."""
    held: list[int] = []
    misses = []
    for line in lines:
        misses.append(line not in held)
        held = [*(other for other in held if other != line), line][-capacity:]
    return misses


def checked_lengths(
    name: str, given: Lengths, rank: int | None = None, low: int = 1
) -> tuple[int, ...]:
    """Return an argument as whole numbers of at least `low`, or raise ValueError.

    There is one for each of `rank` axes, and a single number serves for all. `name` is the
    argument's.
    """
    one: Any = given
    values = tuple(map(operator.index, one if hasattr(one, "__len__") else [one] * (rank or 1)))
    if rank is not None and len(values) != rank:
        raise ValueError(f"{name} needs {counted(rank, 'number')}, one for each axis, not {values}")
    if any(value < low for value in values):
        raise ValueError(f"{name} must be at least {low} on every axis, but is {values}")
    return values


def checked_shape(
    shape: Lengths, max_rows: int = MAX_ROWS, max_columns: int = MAX_COLUMNS
) -> tuple[int, int]:
    """Return a shape of two axes, or raise ValueError if it is too large to draw."""
    rows, columns = checked_lengths("shape", shape, 2)
    if rows > max_rows or columns > max_columns:
        raise ValueError(f"at most {max_rows} × {max_columns} can be drawn, not {rows} × {columns}")
    return rows, columns


def board_text(board: Board) -> list[str]:
    """Return the board as lines of text. An empty square is a dot, or if shaded a colon."""
    texts = {at: f"*{m.text}" if m.starred else m.text for at, m in board.marks.items()}
    width = max(map(len, texts.values()), default=1)
    height, tile_width = board.tile_shape or (board.rows, board.columns)
    margin = len(board.label(board.rows - 1))
    lines = []
    for row in range(board.rows):
        squares = []
        for column in range(board.width_of(row)):
            if column and column % tile_width == 0:
                squares.append("|")
            empty = ":" if (row // height, column // tile_width) in board.shaded else "."
            squares.append(texts.get((row, column), empty).rjust(width))
        if row and row % height == 0 and board.length is None:
            rule = "-".join("+" if square == "|" else "-" * width for square in squares)
            lines.append(" " * (margin + 2) + rule)
        label = f"{board.label(row):>{margin}}  " if margin else ""
        lines.append(label + " ".join(squares))
    return lines


def board_html(board: Board, description: str) -> str:
    """Return the board as HTML, with numbers along its edges, described for a screen reader."""
    longest = max((len(mark.text) for mark in board.marks.values()), default=1)
    side = SQUARE if max(board.rows, board.columns) <= _MAX_SIDE or longest > 2 else _SMALL_SQUARE
    width, height = board.columns * side, board.rows * side
    cover = "position:absolute;box-sizing:border-box"
    layers = []
    if board.tile_shape:
        tall, wide = (side * length for length in board.tile_shape)
        ruling = _ruling("#888", 2, wide, tall)
        layers.append(markup.div("", f"{cover};width:100%;height:100%;{ruling}"))
        for row, column in sorted(board.shaded):
            size = f"width:{wide + 2}px;height:{tall + 2}px"  # out to the far side of the ruling
            place = f"top:{row * tall}px;left:{column * wide}px;{size}"
            layers.append(markup.div("", f"{cover};{place};background:#f802;border:2px solid #e70"))
    missing = board.columns - board.width_of(board.rows - 1)
    if missing:  # hatch the rest of a short last line
        place = f"right:0;bottom:0;width:{missing * side}px;height:{side}px"
        hatching = "linear-gradient(45deg,#8880 40%,#888 50%,#8880 60%);background-size:13px 13px"
        layers.append(markup.div("", f"{cover};{place};background-image:{hatching}"))
    last = max(board.marks, default=(0, -1))
    squares = "".join(
        _square_html(board.marks.get(divmod(n, board.columns)))
        for n in range(last[0] * board.columns + last[1] + 1)
    )
    tracks = f"display:grid;grid-template-columns:repeat({board.columns},{side}px)"
    ruled = _ruling("#8885", 1, side, side)
    style = f"position:relative;{tracks};grid-auto-rows:{side}px;height:100%;{ruled}"
    layers.append(markup.div(squares, style))
    box = f"position:relative;flex:none;width:{width}px;height:{height}px;overflow:hidden"
    area = markup.div("".join(layers), f"{box};outline:1px solid #888")

    numbers = "".join(markup.div(str(column)) for column in range(board.columns))
    top = markup.div(numbers, f"{tracks};margin-left:{_MARGIN}px;font-size:10px;line-height:16px")
    labels = "<br>".join(map(board.label, range(board.rows)))
    left = markup.div(labels, f"flex:none;width:{_MARGIN}px;font-size:10px")
    style = f"{markup.MONO};font-size:12px;text-align:center;line-height:{side}px"
    return markup.described(top + markup.div(left + area, "display:flex"), style, description)


def _tiles_html(board: Board, description: str) -> str:
    """Return the board with gaps between its tiles, so that no ruling hides a mark's edge."""
    height, tile_width = board.tile_shape or (board.rows, board.columns)
    side = SQUARE

    def spaced(length: int, step: int) -> list[int | None]:
        """Return the indices along an axis, with None for each gap."""
        indices: list[int | None] = []
        for index in range(length):
            if index and index % step == 0:
                indices.append(None)
            indices.append(index)
        return indices

    def tracks(indices: list[int | None]) -> str:
        return " ".join(f"{_GAP if n is None else side}px" for n in indices)

    def number(n: int | None) -> str:
        return _square_html(None) if n is None else markup.div(str(n), "font-size:10px")

    rows, columns = spaced(board.rows, height), spaced(board.columns, tile_width)
    squares = [number(column) for column in (None, *columns)]
    for row in rows:
        squares.append(number(row))
        for column in columns:
            if row is None or column is None:
                squares.append(_square_html(None))
            elif mark := board.marks.get((row, column)):
                squares.append(_square_html(mark))
            else:
                squares.append(markup.div("", f"background:{markup.GREY}"))
    grid = (
        f"display:grid;grid-template-columns:{_MARGIN}px {tracks(columns)};"
        f"grid-template-rows:{side}px {tracks(rows)}"
    )
    text = f"{markup.MONO};font-size:12px;text-align:center;line-height:{side}px"
    return markup.described("".join(squares), f"{grid};{text}", description)


def _ruling(colour: str, thickness: int, width: int, height: int) -> str:
    """Return CSS that draws lines as a background, so that an empty square needs no style."""
    stops = f"{colour} {thickness}px,#0000 {thickness}px"
    return (
        f"background-image:linear-gradient({stops}),linear-gradient(90deg,{stops});"
        f"background-size:{width}px {height}px"
    )


def _square_html(mark: Mark | None) -> str:
    """Return one square, marked or empty."""
    if mark is None:
        return "<i></i>"
    text = f"<b><u>{mark.text}</u></b>" if mark.starred else mark.text
    style = f"background:{markup.tint(mark.hue, 5)}"
    if mark.edge:
        style += f";border-{mark.edge}:2px solid"
    return markup.div(text, style, link=mark.link)
