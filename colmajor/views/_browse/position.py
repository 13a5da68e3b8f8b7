"""The chosen element and the chosen byte, and the two windows that keep them in view."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from colmajor._storage.derived import meaning_in_words
from colmajor._storage.description import Description, Span, walk_spans
from colmajor._storage.location import is_inside
from colmajor._storage.model import DecodedBlock, StoredArray
from colmajor._storage.sources import File, Source
from colmajor.views._browse.outline import READ_ERRORS, fields_in
from colmajor.views._browse.page import (
    PAGE_BYTES,
    WINDOW_ROWS,
    Axes,
    ByteWindow,
    Page,
    Plane,
    along_axis,
    cell_text,
    error_text,
    first_axes,
    has_colours,
    has_picture,
    picture_ranges,
    place_of,
    read_plane,
    with_position,
)
from colmajor.views._draw.hexlines import LINE_BYTES
from colmajor.views._pictures.grid import Index

SMALL_PICTURE, LARGE_PICTURE = 120, 280  # pixels high
_SMALL_BUDGET, _LARGE_BUDGET = 4 << 20, 16 << 20  # bytes read for one
_MAX_COLUMNS = 28
_LABEL_PIXELS, _CHARACTER_PIXELS, _GAP_PIXELS = 40, 7, 10
_MIN_PICTURE_WIDTH = 64
STILL_ROWS, STILL_COLUMNS = 4, 6  # of the window, those that the still picture shows


@dataclass
class Position:
    """Where the user is in one array of the file or folder `root`.

    The actions change it, and `read_into` then reads what it has in view. Wherever a pair is
    indexed by `k`, 0 stands for the rows and 1 for the columns.
    """

    root: Path
    width: int = 1200  # of the pane of values, in pixels
    is_picture_large: bool = False
    index: Index = ()
    axes: Axes = (None, None)
    corner: list[int] = field(default_factory=lambda: [0, 0])  # the window's first row and column
    cursor: int = 0
    top: int = 0  # the first byte in view
    chosen_field: Span | None = None
    packed: bool = False  # show a compressed block as it is in the file
    _scroll_to: str = "element"  # what the bytes must bring into view: "element", "cursor" or ""
    _shape: Index | None = None
    _characters: int = 3  # of the longest value so far: the window narrows, but does not flicker
    # What was shown last, to which the next click refers.
    _sides: tuple[int, int] = (WINDOW_ROWS, 1)
    _pixels: tuple[range, range] = (range(1), range(1))
    shown: ByteWindow = field(default_factory=ByteWindow)

    def for_another_array(self) -> Self:
        """Return a position at the start of an array, with the same settings."""
        return type(self)(self.root, self.width, self.is_picture_large, top=self.top)

    def forget_bytes(self) -> None:
        """Drop the chosen field and byte, since the file has changed."""
        self.chosen_field, self._scroll_to = None, "element"

    def fit(self, array: StoredArray) -> None:
        """Keep the index and the axes valid: the array may be new, or have a new shape."""
        shape, _ = array.shape, array.dtype  # `dtype` raises here if NumPy has no such type
        if self._shape is None or len(shape) != len(self._shape):
            self.index, self.axes = (0,) * len(shape), first_axes(shape)
        self.index = tuple(max(min(at, n - 1), 0) for at, n in zip(self.index, shape, strict=True))
        self._shape = shape

    def choose(self, index: Index) -> None:
        """Choose an element. The bytes will scroll to it."""
        self.index, self.chosen_field, self._scroll_to = index, None, "element"

    def choose_byte(self, offset: int, owner: Index | Span) -> None:
        """Choose a byte, and the element or the field that it belongs to."""
        if isinstance(owner, Span):
            self.chosen_field = owner
        else:
            self.choose(owner)
        self.cursor, self._scroll_to, self.packed = offset, "cursor", self.shown.block is None

    def choose_field(self, number: int) -> None:
        """Choose the `number`-th field in the list."""
        _, span = list(walk_spans(self.shown.fields))[number]
        self.choose_byte(span.offset, span)

    def choose_pixel(self, across: float, down: float) -> None:
        """Choose the element at a point of the picture, given as fractions of its sides."""
        for k, fraction in enumerate((down, across)):
            positions = self._pixels[k]
            at = positions[min(max(int(fraction * len(positions)), 0), len(positions) - 1)]
            self.choose(with_position(self.index, self.axes[k], at))
            self.corner[k] = at - self._sides[k] // 2

    def skip_blank_margin(self, page: Page) -> bool:
        """Go to the content if the first values are all the same, as around a digit.

        Return whether the position has moved.
        """
        if page.window is None or page.picture is None:
            return False
        blank = page.window.values[0, 0]
        rows, columns, values = page.picture
        with np.errstate(invalid="ignore"):
            if (page.window.values[:STILL_ROWS, :STILL_COLUMNS] != blank).any():
                return False
            is_content = np.atleast_3d(values)[..., 0] != blank
        if not is_content.any():
            return False
        row = int(is_content.sum(axis=1).argmax())
        self.corner = [rows[row], columns[int(is_content[row].argmax())]]
        for axis, position in zip(self.axes, self.corner, strict=True):
            self.choose(with_position(self.index, axis, position))
        return True

    def move(self, shape: Index, way: str, count: str, unit: str = "") -> None:
        """Move the chosen element by `count` units, but no further than the array's edge.

        `way` is "down", "right", "plane" or the number of an axis. `unit` is "" for one element,
        "page" or "all".
        """
        others = [x for x, length in enumerate(shape) if x not in self.axes and length > 1]
        k = 1 if way == "right" or self.axes[0] is None else 0
        ways = {"down": self.axes[k], "right": self.axes[1], "plane": next(iter(others), None)}
        axis = ways[way] if way in ways else int(way)
        if axis is None:
            return
        page = self._sides[k]
        if self.is_picture_large:
            page = max(page, self._pixels[k].step * len(self._pixels[k]))
        step = int(count) * {"": 1, "page": page, "all": shape[axis]}[unit]
        position = min(max(self.index[axis] + step, 0), shape[axis] - 1)
        self.choose(with_position(self.index, axis, position))
        if unit:
            self.corner[k] += step

    def set_axis(self, k: int, axis: int) -> None:
        """Show an axis as the rows or the columns. If it was the other, the two change places."""
        other = self.axes[k] if self.axes[1 - k] == axis else self.axes[1 - k]
        self.axes = (axis, other) if k == 0 else (other, axis)
        self.corner = [0, 0]

    def show_packed(self, packed: bool) -> None:
        """Show the compressed bytes of the chosen element's block, or the decoded ones."""
        self.packed = packed
        self.choose(self.index)

    def leave_block(self) -> None:
        """Make offsets count the bytes of the file, and not those of a decoded block."""
        shown = self.shown
        shown.block, shown.size, shown.fields = None, shown.file_size, shown.file_fields

    def read_into(
        self, page: Page, array: StoredArray | None, descriptions: list[Description]
    ) -> None:
        """Read the values and the bytes in view into `page`. A failure joins its problems."""
        decoded = None
        if array is not None:
            page.shape, page.dtype, page.axes = array.shape, array.dtype, self.axes
            page.is_chunked = array.chunks is not None
            if math.prod(array.shape):
                page.place, decoded = place_of(array, self.index, self.root)
                try:
                    self._read_values(page, array)
                except READ_ERRORS as error:
                    page.problems.append(error_text(error, self.root))
        if decoded is None:
            self.packed = False
        try:
            self._read_bytes(page, None if self.packed else decoded, descriptions)
        except READ_ERRORS as error:
            page.problems.append(error_text(error, self.root))
        self.shown, self._scroll_to = page.bytes or ByteWindow(), ""
        page.cursor, page.chosen_field = self.cursor, self.chosen_field

    def _read_values(self, page: Page, array: StoredArray) -> None:
        """Read the window of values, the places of its row and column, and the picture."""
        index, (down, across) = self.index, self.axes
        is_drawn = has_picture(array, self.axes)
        page.is_picture_large = large = is_drawn and self.is_picture_large
        labels = max(_LABEL_PIXELS, _CHARACTER_PIXELS * len(str(along_axis(array.shape, down))))
        width = self.width - labels - (SMALL_PICTURE + _GAP_PIXELS if is_drawn else 0)
        page.window = self._read_window(array, width)
        rows, columns = page.window.rows, page.window.columns
        i, j = along_axis(index, down) - rows.start, along_axis(index, across) - columns.start
        page.meaning = meaning_in_words(array, index, page.window.values[i, j, ...])
        page.row = [
            place_of(array, with_position(index, across, at), self.root)[0] for at in columns
        ]
        page.column = [place_of(array, with_position(index, down, at), self.root)[0] for at in rows]
        if is_drawn and down is not None and across is not None:
            sides, budget = (SMALL_PICTURE, SMALL_PICTURE), _SMALL_BUDGET
            if large:
                sides, budget = (LARGE_PICTURE, max(self.width, _MIN_PICTURE_WIDTH)), _LARGE_BUDGET
            self._pixels = picture_ranges(array, index, (down, across), sides, budget)
            rgb = has_colours(array, self.axes)
            page.picture = read_plane(array, index, self.axes, *self._pixels, rgb=rgb)

    def _read_window(self, array: StoredArray, width: int) -> Plane:
        """Read as many columns around the chosen element as fit in `width` pixels.

        If a value is longer than any before it, fewer columns fit, and the window is read again.
        """
        fitting = width // (_CHARACTER_PIXELS * (self._characters + 1))
        self._sides = WINDOW_ROWS, min(max(fitting, 2), _MAX_COLUMNS)
        rows, columns = self._window(0, array.shape), self._window(1, array.shape)
        window = read_plane(array, self.index, self.axes, rows, columns)
        texts = [cell_text(window.values, i, j) for i, j in np.ndindex(window.values.shape)]
        longest = max(map(len, [*texts, str(columns[-1])]))
        if longest <= self._characters:
            return window
        self._characters = longest
        return self._read_window(array, width)

    def _window(self, k: int, shape: Index) -> range:
        """Scroll the rows or the columns to the chosen element, and return those in view.

        They scroll no further than they must. After a jump, the element is in the middle.
        """
        side, axis = self._sides[k], self.axes[k]
        at, length, first = along_axis(self.index, axis), along_axis(shape, axis, 1), self.corner[k]
        if not first - 1 <= at <= first + side:
            first = at - side // 2
        first = min(max(first, at - side + 1), at)
        self.corner[k] = first = max(min(first, length - side), 0)
        return range(first, min(first + side, length))

    def _read_bytes(
        self, page: Page, decoded: DecodedBlock | None, descriptions: list[Description]
    ) -> None:
        """Read the bytes in view: of the `decoded` block, or else of the element's file."""
        place = page.place
        path = place.path if place and place.path else self.root
        if path.is_dir():
            return
        with File.open(path) as file:
            page.bytes = shown = ByteWindow(path, file.size, None, file.size)
            shown.fields = shown.file_fields = fields_in(file, descriptions)
            source: Source = file
            if decoded:
                source, shown.block = decoded.source, decoded.corner
                end = decoded.start + math.prod(decoded.shape) * page.dtype.itemsize
                shown.size = source.size or end
                shown.fields = [] if page.is_chunked else fields_in(source, descriptions)
            self._scroll(page, shown)
            shown.start, shown.data = self.top, source.read(self.top, PAGE_BYTES)
        if decoded:  # a chunk may reach past the edge of the array
            for offset in range(self.top, self.top + PAGE_BYTES):
                index = decoded.index_at(offset, page.dtype.itemsize)
                if index and not is_inside(index, page.shape or ()):
                    shown.unknown.add(offset)

    def _scroll(self, page: Page, shown: ByteWindow) -> None:
        """Set the cursor and the first byte in view.

        The bytes stay put while the chosen one is in view, so that a walk through them looks like
        one.
        """
        if self._scroll_to == "element" and page.place and page.place.path:
            self.cursor = page.place.offset_in(shown.block is not None)
        elif self._scroll_to == "element":
            damage = next((x for _, x in walk_spans(shown.fields) if x.damaged), None)
            self.chosen_field, self.cursor = damage, damage.offset if damage else 0
        if self._scroll_to and not 0 <= self.cursor - self.top < PAGE_BYTES:
            self.top = self.cursor - LINE_BYTES
        self.top = max(min(self.top, shown.size - PAGE_BYTES + LINE_BYTES - 1), 0)
        self.top -= self.top % LINE_BYTES
