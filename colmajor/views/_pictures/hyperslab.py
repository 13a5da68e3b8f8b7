"""Hyperslabs: what start, stride, count and block select, and which chunks that touches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

from colmajor._memory.blocks import block_count, ceil_div
from colmajor._text import byte_size, counted
from colmajor.views._draw import markup, plain
from colmajor.views._draw.view import View, titled_view
from colmajor.views._pictures.board import (
    MAX_COLUMNS,
    MAX_ROWS,
    SQUARE,
    Board,
    Lengths,
    Mark,
    board_html,
    board_text,
    checked_lengths,
)

_LINE = 24  # squares in a line, for a space with one axis
_MAX_SELECTED_PER_AXIS = 1 << 20
_MAX_NUMBERED = 999  # elements that get numbers, if there are two boards to match up
_MAX_NUMBERED_ALONE = 100
_MIN_BAR_PIXELS, _MAX_BAR_PIXELS = 260, 624
_MAX_BAR_RUNS = 100
_MAX_SPOKEN_RUNS = 24
_KEYS = ("shape", "start", "count", "stride", "block")


def show_hyperslab(
    shape: Lengths,
    start: Lengths,
    count: Lengths,
    *,
    stride: Lengths = 1,
    block: Lengths = 1,
    chunks: Lengths | None = None,
    itemsize: int = 8,
    into: Mapping[str, Lengths] | None = None,
    title: str = "",
) -> View:
    """Draw an HDF5 hyperslab, with its elements numbered in the order of their transfer.

    Parameters
    ----------
    shape : tuple of int
        The dataset's shape: one or two axes.
    start, count, stride, block : tuple of int
        As for `H5Sselect_hyperslab`: on each axis, `count` blocks of `block` elements,
        `stride` apart, from `start`.
    chunks : tuple of int, optional
        Rules the dataset into chunks, and shades those that the selection touches.
    itemsize : int, optional
        The bytes in an element.
    into : dict, optional
        A selection in memory to draw alongside, with the keys "shape", "start", "count" and,
        if you like, "stride" and "block". Element n of the file goes to slot n of memory.
    title : str, optional

    Returns
    -------
    View

    Raises
    ------
    ValueError
        If HDF5 would refuse the selection or the transfer.

    See Also
    --------
    explore_hyperslab : The same picture, with sliders.

    Examples
    --------
    One row of a file goes to every third slot of memory:

    >>> from colmajor import views
    >>> memory = {"shape": 12, "start": 1, "count": 4, "stride": 3}
    >>> views.show_hyperslab((3, 4), start=(1, 0), count=(1, 4), into=memory)
    File: start (1, 0), count (1, 4)    Memory: start 1, stride 3, count 4
    0  . . . .                          . 0 . . 1 . . 2 . . 3 .
    1  0 1 2 3
    2  . . . .
    In the file, 4 of 12 elements: 32 bytes in 1 run.
    """
    slab = _select(shape, start, count, stride, block)
    chunk = None if chunks is None else checked_lengths("chunks", chunks, len(slab.shape))
    (itemsize,) = checked_lengths("itemsize", itemsize, 1)
    numbered = slab.size <= (_MAX_NUMBERED_ALONE if into is None else _MAX_NUMBERED)
    linked = into is not None and numbered
    board = _board(slab, chunk, numbered=numbered, linked=linked)
    caption = slab.caption if into is None else f"File: {slab.caption}"
    panels = [(caption, board, _selection_in_words(slab, chunk))]
    notes = [_cost_text(slab, chunk, itemsize) + ".", *_cropping_note(slab, board)]
    if into is not None:
        if not {"shape", "start", "count"} <= set(into) <= {*_KEYS}:
            raise ValueError(f"into takes the keys {', '.join(_KEYS)}, and needs the first three")
        target = _select(**into)
        if target.size != slab.size:
            raise ValueError(
                f"the file's selection has {counted(slab.size, 'element')} "
                f"and memory's has {target.size:,}: HDF5 needs them equal"
            )
        other = _board(target, None, numbered=numbered, linked=linked)
        panels.append((f"Memory: {target.caption}", other, _selection_in_words(target, None)))
        notes[0] = f"In the file, {notes[0]}"
        notes += [f"Memory: {line}" for line in _cropping_note(target, other)]

    lines = plain.side_by_side([[caption, *board_text(drawn)] for caption, drawn, _ in panels])
    panels_html = (
        markup.div(markup.note(caption) + board_html(drawn, words))
        for caption, drawn, words in panels
    )
    picture = markup.flex_row(panels_html, gap=32)
    if into is None:
        width = min(_MAX_BAR_PIXELS, max(_MIN_BAR_PIXELS, SQUARE * board.columns))
        picture += _file_bar(slab, chunk, width)
    html = markup.linked(picture, range(slab.size if linked else 0))
    html += markup.div(markup.escape(" ".join(notes)), "margin-top:6px")
    return titled_view(title, lines + notes, html)


@dataclass(frozen=True)
class _Hyperslab:
    """A selection in a dataspace of one or two axes."""

    shape: tuple[int, ...]
    axes: tuple[list[int], ...]  # the selected positions on each axis
    caption: str

    @property
    def size(self) -> int:
        return prod(map(len, self.axes))


def _select(
    shape: Lengths, start: Lengths, count: Lengths, stride: Lengths = 1, block: Lengths = 1
) -> _Hyperslab:
    """Return a selection by the rules of `H5Sselect_hyperslab`, or raise ValueError."""
    shape = checked_lengths("shape", shape)
    rank = len(shape)
    if rank not in (1, 2):
        raise ValueError(f"only a space of one or two axes can be drawn, not one of shape {shape}")
    start = checked_lengths("start", start, rank, 0)
    count = checked_lengths("count", count, rank, 0)
    stride, block = checked_lengths("stride", stride, rank), checked_lengths("block", block, rank)
    axes = []
    for axis, (first, n, step, run) in enumerate(zip(start, count, stride, block, strict=True)):
        if n > 1 and run > step:
            raise ValueError(
                f"blocks overlap on axis {axis}: block {run} is more than stride {step}"
            )
        last = first + (n - 1) * step + run - 1
        if n and last >= shape[axis]:
            raise ValueError(
                f"the selection leaves the space on axis {axis}: "
                f"it reaches index {last}, but the last is {shape[axis] - 1}"
            )
        if n * run > _MAX_SELECTED_PER_AXIS:
            raise ValueError(f"too much to draw: {n * run:,} positions on axis {axis}")
        axes.append([first + i * step + j for i in range(n) for j in range(run)])
    given = {"start": start, "stride": stride, "count": count, "block": block}
    caption = ", ".join(
        f"{name} {values if rank > 1 else values[0]}"
        for name, values in given.items()
        if name in ("start", "count") or max(values) > 1
    )
    return _Hyperslab(shape, tuple(axes), caption)


def _board(
    slab: _Hyperslab, chunks: tuple[int, ...] | None, *, numbered: bool, linked: bool
) -> Board:
    """Return the first rows and columns of a dataspace, with the selection marked.

    The elements are numbered in row-major order, in which HDF5 transfers them.
    """

    def mark(turn: int) -> Mark:
        return Mark(str(turn) if numbered else "•", link=turn if linked else -1)

    if len(slab.shape) == 1:
        # A line holds whole chunks, so that one ruling serves every line.
        line = _LINE if chunks is None else chunks[0] * max(1, _LINE // chunks[0])
        line = min(line, slab.shape[0], MAX_COLUMNS)
        lines = MAX_ROWS if chunks is None or chunks[0] <= line else 1
        length = min(slab.shape[0], lines * line)
        marks = {divmod(at, line): mark(n) for n, at in enumerate(slab.axes[0]) if at < length}
        tile = None if chunks is None else (1, chunks[0])
        touched = {(row, column // tile[1]) for row, column in marks} if tile else set()
        return Board(ceil_div(length, line), line, marks, tile, touched, length)
    rows, columns = min(slab.shape[0], MAX_ROWS), min(slab.shape[1], MAX_COLUMNS)
    down, across = slab.axes
    marks = {
        (row, column): mark(i * len(across) + j)
        for (i, row), (j, column) in product(enumerate(down[:rows]), enumerate(across[:columns]))
        if row < rows and column < columns
    }
    if chunks is None:
        return Board(rows, columns, marks)
    (height, width), (touched_rows, touched_columns) = chunks, _touched_chunks(slab, chunks)
    shaded = product(
        [n for n in touched_rows if n * height < rows],
        [n for n in touched_columns if n * width < columns],
    )
    return Board(rows, columns, marks, (height, width), set(shaded))


def _touched_chunks(slab: _Hyperslab, chunks: tuple[int, ...]) -> list[list[int]]:
    """Return, for each axis, the numbers of the chunks that hold a selected position."""
    return [sorted({at // n for at in axis}) for axis, n in zip(slab.axes, chunks, strict=True)]


def _runs(positions: Sequence[int]) -> list[range]:
    """Return sorted positions as ranges, with neighbours joined."""
    runs: list[range] = []
    for at in positions:
        if runs and runs[-1].stop == at:
            runs[-1] = range(runs[-1].start, at + 1)
        else:
            runs.append(range(at, at + 1))
    return runs


def _runs_in_words(runs: Sequence[range]) -> str:
    """Return the first of some runs, as in "1 to 2, 6"."""
    words = [f"{r[0]} to {r[-1]}" if len(r) > 1 else str(r[0]) for r in runs[:_MAX_SPOKEN_RUNS]]
    rest = " and so on" if len(runs) > _MAX_SPOKEN_RUNS else ""
    return (", ".join(words) or "none") + rest


def _selection_in_words(slab: _Hyperslab, chunks: tuple[int, ...] | None) -> str:
    """Return which squares of a board are selected, for a screen reader."""
    grid = f"A grid of {' × '.join(map(str, slab.shape))}"
    if chunks:
        grid += f", in chunks of {' × '.join(map(str, chunks))}"
    names = ("rows", "columns") if len(slab.shape) > 1 else ("elements",)
    selected = (f"{n} {_runs_in_words(_runs(at))}" for n, at in zip(names, slab.axes, strict=True))
    return f"{grid}. Selected: {', in '.join(selected)}"


def _count_runs(slab: _Hyperslab) -> int:
    """Return in how many contiguous runs the selection lies, if it is stored by rows."""
    across = _runs(slab.axes[-1])
    if len(slab.shape) == 1 or not slab.size:
        return len(across) if slab.size else 0
    down = slab.axes[0]
    runs = len(down) * len(across)
    if across[0].start == 0 and across[-1].stop == slab.shape[1]:  # a row runs on into the next
        runs -= len(down) - len(_runs(down))
    return runs


def _cost_text(slab: _Hyperslab, chunks: tuple[int, ...] | None, itemsize: int) -> str:
    """Return how many bytes the selection wants, and how many runs or chunks that takes."""
    wanted = slab.size * itemsize
    text = f"{slab.size:,} of {counted(prod(slab.shape), 'element')}: {byte_size(wanted)}"
    if chunks is None:
        return f"{text} in {counted(_count_runs(slab), 'run')}"
    touched = prod(map(len, _touched_chunks(slab, chunks)))
    total = block_count(slab.shape, chunks)
    held = touched * prod(chunks) * itemsize
    text += f". Touches {touched:,} of {counted(total, 'chunk')}: {byte_size(held)}"
    return f"{text}, {held / wanted:.1f} times as many" if held > wanted else text


def _file_bar(slab: _Hyperslab, chunks: tuple[int, ...] | None, width: int) -> str:
    """Return a bar that stands for the stored bytes, filled in where the selection reads.

    It is left out if there would be too many runs to see.
    """
    shape, axes = slab.shape, list(slab.axes)
    if chunks is not None:
        shape = tuple(ceil_div(length, n) for length, n in zip(shape, chunks, strict=True))
        axes = _touched_chunks(slab, chunks)
    if prod(map(len, axes)) > MAX_ROWS * MAX_COLUMNS:
        return ""
    runs = _runs([at[-1] + (at[0] * shape[1] if len(at) > 1 else 0) for at in product(*axes)])
    if len(runs) > _MAX_BAR_RUNS:
        return ""
    scale, colour = 100 / prod(shape), "#38fb" if chunks is None else "#f80b"
    filled = "".join(
        markup.div(
            "",
            f"position:absolute;left:{run.start * scale:.2f}%;width:{len(run) * scale:.2f}%;"
            f"height:100%;background:{colour}",
        )
        for run in runs
    )
    style = f"position:relative;height:12px;width:{width}px;max-width:100%;outline:1px solid #888"
    label = "the bytes in the file"
    if chunks or len(shape) > 1:
        label += ", chunk after chunk" if chunks else ", row after row"
    read = f"Of {counted(prod(shape), 'chunk' if chunks else 'element')}, it reads"
    bar = markup.described(filled, style, f"{read} {_runs_in_words(runs)}")
    return markup.div(bar + markup.note(label), "margin:10px 0 0 24px")


def _cropping_note(slab: _Hyperslab, board: Board) -> list[str]:
    """Return a sentence if the board shows only a part of the dataspace."""
    shown = (board.rows, board.columns) if board.length is None else (board.length,)
    corner = " × ".join(map(str, shown))
    return [] if shown == slab.shape else [f"Only the first {corner} elements are drawn."]
