"""What is in view, and the reads that fetch it. A page is plain data, which outlives the file."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colmajor._memory.blocks import ceil_div
from colmajor._memory.dtypes import Array, widen_ml_dtype
from colmajor._storage.description import Span
from colmajor._storage.model import DecodedBlock, StoredArray
from colmajor._text import counted
from colmajor.errors import FormatError, without_file
from colmajor.views._browse.dump import MAX_CHANNELS, DumpLayout
from colmajor.views._browse.outline import READ_ERRORS, TreeRow
from colmajor.views._draw.hexlines import LINE_BYTES
from colmajor.views._pictures.grid import Index, value_text

Axes = tuple[int | None, int | None]  # of the rows and of the columns; None if there are too few

WINDOW_ROWS = 8
PAGE_BYTES = 8 * LINE_BYTES
_MEMORY = 32 << 20  # scratch for one read
_LARGEST_READ = 1 << 30
_COLOURS = 3  # red, green and blue
_MIN_CHUNK_COST = 1 << 14  # bytes; a smaller chunk takes about as long to read
_MAX_THINNING_RATIO = 4  # of the step along the longer side of a picture to that along the other
_OUTLIERS = 200  # one value in this many, at either end, is left out of a picture's range
_DARK_CHEQUER, _LIGHT_CHEQUER = 96, 160


class Place(NamedTuple):
    """Where an element's bytes are. Without a `path` it has none, and the note says why."""

    element: Index
    note: str
    path: Path | None = None
    offset: int = 0  # in that file: of its own bytes, or of the compressed block that holds it
    length: int = 0
    block: Index | None = None  # the corner of that block, if it can be decoded
    within: int = 0  # the offset of its own bytes in the decoded block

    def offset_in(self, decoded: bool) -> int:
        """Return its offset in the decoded block, or else in the file."""
        return self.within if decoded else self.offset


class Plane(NamedTuple):
    """Some rows and columns of the array."""

    rows: range
    columns: range
    values: Array  # in a picture, it may have a third axis of colours


@dataclass
class ByteWindow:
    """Some lines of a file, or of a decoded block. By default there are no bytes."""

    path: Path = Path()
    file_size: int = 0
    block: Index | None = None  # the corner of the decoded block, if it is one
    size: int = 0  # of the file or the block
    start: int = 0
    data: bytes = b""
    unknown: set[int] = field(default_factory=set)  # in a decoded chunk, past the array's edge
    fields: list[Span] = field(default_factory=list)
    file_fields: list[Span] = field(default_factory=list)


@dataclass
class Page:
    """All that the panes show. What could not be read is None or empty."""

    title: str
    kind: str = ""
    problems: list[str] = field(default_factory=list)
    message: str = ""
    progress: float | None = None  # of a search that goes on; NaN if its end is not known
    tree: list[TreeRow] = field(default_factory=list)
    unfolded: frozenset[str] = frozenset()
    name: str | None = None
    shape: Index | None = None
    dtype: np.dtype[Any] = field(default_factory=lambda: np.dtype(np.uint8))
    axes: Axes = (None, None)
    is_chunked: bool = False
    window: Plane | None = None
    picture: Plane | None = None
    is_picture_large: bool = False
    place: Place | None = None  # of the chosen element
    meaning: str = ""  # what that stands for, if not for itself
    row: list[Place] = field(default_factory=list)  # the window's row and column through it
    column: list[Place] = field(default_factory=list)
    chosen_field: Span | None = None  # chosen in the element's place
    bytes: ByteWindow | None = None
    cursor: int = 0  # the chosen byte
    layout: DumpLayout | None = None
    guesses: Sequence[DumpLayout] = ()
    path: str = ""  # as the user gave it
    root: Path = Path()

    def name_of(self, path: Path) -> str:
        """Return what to call a file. One in the browsed folder has its whole key, as c/0/0."""
        return path.relative_to(self.root).as_posix() if self.root in path.parents else path.name


def error_text(error: Exception, path: Path) -> str:
    """Return an error's message without the file's folder, since notebooks may save it."""
    if isinstance(error, FormatError):
        return without_file(error)
    if isinstance(error, ImportError) and error.name:
        return f"reading it takes {error.name}, which is not installed"
    text = getattr(error, "strerror", None) or str(error.args[0] if error.args else error)
    return text.removeprefix(f"{path}: ").replace(str(path), path.name)


def with_position(index: Index, axis: int | None, position: int) -> Index:
    """Return an index with another position on one axis. An axis of None changes nothing."""
    return index if axis is None else (*index[:axis], position, *index[axis + 1 :])


def along_axis(numbers: Sequence[int], axis: int | None, default: int = 0) -> int:
    """Return the entry of an index or a shape for one axis, or `default` if that is None."""
    return default if axis is None else numbers[axis]


def first_axes(shape: Index) -> Axes:
    """Return the axes to show at first as rows and columns.

    They are the last two that are worth looking along: not of length 1, and not colour channels.
    """
    axes = [axis for axis, length in enumerate(shape) if length > 1]
    if len(axes) > 2 and shape[axes[-1]] <= MAX_CHANNELS < min(shape[axes[-2]], shape[axes[-3]]):
        axes.pop()
    if len(axes) < 2:
        axes = list(range(len(shape)))
    if len(shape) > 2 and math.prod(shape[axis] for axis in axes[-2:]) == 1:
        axes = sorted([shape.index(max(shape)), len(shape) - 1])
    rows = axes[-2] if len(axes) > 1 else None
    return rows, axes[-1] if axes else None


def place_of(array: StoredArray, index: Index, root: Path) -> tuple[Place, DecodedBlock | None]:
    """Return where an element is and, if it is compressed, the decoded block that holds it."""
    try:
        found, decoded = _locate(array, index), array.decoded(index)
    except READ_ERRORS as error:
        return Place(index, error_text(error, root)), None
    place = Place(index, found.note, found._path or root, found.offset, found.length)
    if decoded is None:
        return place, None
    place = place._replace(block=decoded.corner, within=decoded.offset(index))
    if (place.offset, place.length) == (place.within, array.dtype.itemsize) and not array.chunks:
        place = place._replace(offset=0, length=root.stat().st_size)  # the file is one stream
    return place, decoded


def _locate(array: StoredArray, index: Index) -> Any:
    """Locate an element, leaving out any last axes that belong to its dtype.

    An element may be an array itself. Its axes are read as the array's, but cannot be located.
    """
    for rank in range(len(index), 0, -1):
        try:
            return array.locate(index[:rank])
        except IndexError:
            continue
    return array.locate(())


def read_plane(
    array: StoredArray, index: Index, axes: Axes, rows: range, columns: range, *, rgb: bool = False
) -> Plane:
    """Read some rows and columns of the plane through `index`; with `rgb`, of three planes."""
    ranges, colours = [range(at, at + 1) for at in index], [_COLOURS] if rgb else []
    if rgb:
        ranges[-1] = range(_COLOURS)
    for axis, positions in zip(axes, (rows, columns), strict=True):
        if axis is not None:
            ranges[axis] = positions
    if len(rows) * len(columns) * array.dtype.itemsize > _LARGEST_READ:
        raise ValueError("its elements are too large to show")
    out = np.zeros(list(map(len, ranges)), array.dtype)
    array.prepare(ranges)
    array.read_selection(out, ranges, (), _MEMORY, 1)
    if axes[0] is not None and axes[1] is not None and axes[0] > axes[1]:
        return Plane(rows, columns, out.reshape(len(columns), len(rows), *colours).swapaxes(0, 1))
    return Plane(rows, columns, out.reshape(len(rows), len(columns), *colours))


def picture_ranges(
    array: StoredArray, index: Index, axes: tuple[int, int], pixels: tuple[int, int], budget: int
) -> tuple[range, range]:
    """Return the rows and columns to read for a picture of the plane around an element.

    They cover as much as reading `budget` bytes allows, and are thinned out to fit in `pixels`.
    """
    chunk = array.chunks or (1,) * len(index)  # the least that can be read
    counts = [ceil_div(array.shape[axis], chunk[axis]) for axis in axes]
    chunk_cost = max(
        math.prod(chunk) * array.dtype.itemsize, _MIN_CHUNK_COST if array.chunks else 1
    )

    def length(k: int) -> int:
        return min(counts[k] * chunk[axes[k]], array.shape[axes[k]])

    # Halve the side that overflows the picture most, until the chunks fit the budget.
    while math.prod(counts) > max(budget // chunk_cost, 1):
        longer = max((0, 1), key=lambda k: (counts[k] > 1, length(k) / pixels[k]))
        counts[longer] = ceil_div(counts[longer], 2)
    # A long thin plane is cut, where thinning it out would leave a line.
    steps = [ceil_div(length(k), pixels[k]) for k in (0, 1)]
    step = min(max(steps), _MAX_THINNING_RATIO * min(steps))
    ranges = []
    for k, axis in enumerate(axes):
        span = min(length(k), step * pixels[k])
        first = index[axis] - index[axis] % span
        ranges.append(range(first, min(first + span, array.shape[axis]), step))
    return ranges[0], ranges[1]


def has_picture(array: StoredArray, axes: Axes) -> bool:
    """Return whether an array holds numbers, and has several rows and columns along these axes."""
    is_numeric = widen_ml_dtype(array.dtype).kind in "biufc"
    return is_numeric and all(along_axis(array.shape, axis) > 1 for axis in axes)


def has_colours(array: StoredArray, axes: Axes) -> bool:
    """Return whether the two axes shown are followed by just one more, as of RGB or RGBA."""
    rank = len(array.shape)
    return set(axes) == {rank - 3, rank - 2} and _COLOURS <= array.shape[-1] <= MAX_CHANNELS


def as_pixels(values: Array) -> NDArray[np.uint8]:
    """Return values as pixels from black to white, on one scale for all colours.

    A few outliers do not flatten the rest, and what is not finite is chequered.
    """
    if values.ndim > 2 and values.dtype == np.uint8:
        return values  # a photograph, whose colours are right as they are
    with np.errstate(all="ignore"):
        values = values.astype(widen_ml_dtype(values.dtype))
        # Halved, so that the difference of the largest floats does not overflow.
        numbers = (np.abs(values) if values.dtype.kind == "c" else values).astype(np.float64) / 2
        finite = np.isfinite(numbers)
        known = np.sort(numbers[finite]) if finite.any() else np.zeros(1)
        skipped = len(known) // _OUTLIERS
        low, high = known[skipped], known[-1 - skipped]
        if low >= high:
            low, high = known[0], known[-1]
        shades = np.clip((numbers - low) / (high - low or 1), 0, 1) * 255
    chequers = np.where(np.indices(values.shape)[:2].sum(axis=0) % 2, _LIGHT_CHEQUER, _DARK_CHEQUER)
    pixels: NDArray[np.uint8] = np.rint(np.where(finite, shades, chequers)).astype(np.uint8)
    return pixels


def cell_text(values: Array, row: int, column: int) -> str:
    """Return the text of one value in the window."""
    try:
        value = values[row, column]
        if values.dtype.kind in "iu":
            return str(value)  # all of its 20 digits
        if widen_ml_dtype(values.dtype) != values.dtype and values.dtype.kind != "b":
            value = value.astype(widen_ml_dtype(values.dtype))
        return value_text(value)
    except (SystemError, ValueError, OverflowError):  # bytes that are no character, or no date
        return "?"


def step_between(a: Place, b: Place) -> int | None:
    """Return the bytes from `a` to `b`, or None unless they share a file or decoded block."""
    if a.path is None or (a.path, a.block) != (b.path, b.block):
        return None
    return b.within - a.within if a.block is not None else b.offset - a.offset


def describe_steps(places: Sequence[Place], itemsize: int) -> tuple[str, str]:
    """Return whether going from each element to the next "walks" or "jumps", and how far.

    It walks if the elements are adjacent. Either text is empty if it is not known.
    """
    if len(places) < 2 or any(place.path is None for place in places):
        return "", ""
    steps = {step_between(a, b) for a, b in itertools.pairwise(places)}
    if 0 in steps:  # they share a compressed block that we cannot decode
        return "", ""
    own = itemsize if places[0].block is not None else places[0].length
    if len(steps) > 1:
        return ("walks and jumps", "") if own in steps else ("jumps", "")
    step = steps.pop()
    if step is None:
        return "jumps", "to another chunk at each step"
    return "walks" if step == own else "jumps", f"{counted(step, 'byte')} a step"
