"""Searches that may take long. Each goes on a step at a time, and holds no file between steps."""

import math
import re
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from colmajor._memory.blocks import axis_order, blocks, ceil_div, fit_block
from colmajor._memory.copy import view_of
from colmajor._memory.dtypes import Array, widen_ml_dtype
from colmajor._memory.strides import index_at
from colmajor._storage.location import search_elements
from colmajor._storage.model import Document, StoredArray
from colmajor.views._browse.outline import READ_ERRORS
from colmajor.views._browse.page import cell_text, place_of, step_between, with_position
from colmajor.views._pictures.grid import Index

STEP_SECONDS = 0.15
BLOCK_BYTES = 4 << 20
_CHUNKS_PER_BLOCK = 512
_NAMES_AT_ONCE = 1000
_ROUNDED_DIGITS = 4  # a number with this many may have been copied from the window, which rounds
_MAX_ROUNDING = {"f": 6e-4, "c": 6e-3}  # as a share, by a float's four digits or a complex's three
_NOTATION = re.compile(r"""^(b?['"]|[(\[])|…$""")
_SLOW_ITEMS = 1 << 14  # in a block of elements that may have to be compared as text

Test = Callable[[Array], Any]  # which elements of this vector match?


def _time_slice(search: "ValueSearch | ChunkSearch | OwnerSearch") -> Iterator[None]:
    """Yield again and again, until a search is over or the time for one step of it is up.

    Each step has to decompress a stream again up to where the last one ended. So that it still gets
    somewhere, a step lasts at least twice as long as its first turn.
    """
    start = time.monotonic()
    if search.progress is not None:
        yield
    end = time.monotonic() + max(STEP_SECONDS, time.monotonic() - start)
    while search.progress is not None and time.monotonic() < end:
        yield


def matcher(text: str, dtype: np.dtype[Any]) -> Test:
    """Return a test for the elements that have the value which the user typed, or are shown so.

    A record matches if any of its fields does. Raise ValueError if no element could have that
    value.
    """
    text, tests = text.strip(), list[Test]()
    for name in dtype.names or ():
        with suppress(ValueError):
            tests.append(partial(_in_field, name, matcher(text, dtype[name].base)))
    with suppress(ValueError, ArithmeticError, TypeError):
        tests.append(_plain_matcher(text, dtype))
    # Much of what the window shows is no plain value: a record, an escape, a text that is clipped.
    kind = widen_ml_dtype(dtype).kind
    is_bare = kind in "Om" or (kind == "V" and not dtype.names)
    if is_bare or (kind in "SUTVMc" and _NOTATION.search(text)):
        tests.append(lambda x: [shown == text for shown in _as_shown(x)])
    if not tests:
        raise ValueError(f"{text!r} is not a value of {'any field' if dtype.names else dtype.name}")
    return lambda x: np.any([test(x) for test in tests], axis=0)


def _in_field(name: str, test: Test, records: Array) -> Any:
    """Tell for each record whether a field, which may be an array, has a match."""
    return test(records[name].ravel()).reshape(len(records), -1).any(axis=1)


def _as_shown(values: Array) -> list[str]:
    """Return each value's text in the window."""
    row = values[np.newaxis]
    return [cell_text(row, 0, at) for at in range(len(values))]


def _plain_matcher(text: str, dtype: np.dtype[Any]) -> Test:
    """Return `matcher`'s test for a dtype that has no fields."""
    kind = widen_ml_dtype(dtype).kind
    if kind in "SUTO":
        quoted = text.removeprefix("b")
        if len(quoted) > 1 and quoted[0] == quoted[-1] and quoted[0] in "'\"":
            text = quoted[1:-1]
        if kind == "O":
            words = (text, text.encode())
            return np.vectorize(lambda x: isinstance(x, str | bytes) and x in words, [bool])
        return lambda x: x == (text.encode() if kind == "S" else text)
    text = text.replace("−", "-")
    if kind in "biu":
        number = {"true": 1, "false": 0}.get(text.lower())
        number = whole_number(text) if number is None else number
        return lambda x: x == number
    if kind in "mM":
        moment = np.array(text if kind == "M" or text == "NaT" else int(text), dtype)
        return np.isnat if np.isnat(moment) else lambda x: x == moment
    if kind not in "fc":
        raise TypeError
    return _float_matcher(text, dtype, kind)


def _float_matcher(text: str, dtype: np.dtype[Any], kind: str) -> Test:
    """Return a test for a number itself, all that round to its digits, and all shown as it is."""
    number = complex(text) if kind == "c" else float(text)
    with np.errstate(over="ignore"):
        value = np.array(number).astype(dtype)
    if np.isnan(value):
        return np.isnan
    if np.isinf(value) and "inf" not in text.lower():
        value = np.array(np.nan)  # which equals nothing. The largest float may still be shown so
    half_unit, centre = 0.0, np.nan_to_num(number)
    if kind == "f" and "." in text:
        _, digits, exponent = Decimal(text).as_tuple()
        half_unit = float(f"0.5e{exponent}") if len(digits) >= _ROUNDED_DIGITS else 0.0

    def test(x: Array) -> Any:
        distance = abs(x.astype(centre.dtype) - centre)
        hits = (x == value) | (distance < half_unit)
        # Making an element's text is slow, so that is done only for those that come close.
        is_near = ~hits & (distance <= _MAX_ROUNDING[kind] * abs(centre))
        near, places = np.unique(x[is_near], return_inverse=True)
        is_shown = ["…" not in shown and complex(shown) == number for shown in _as_shown(near)]
        hits[is_near] = np.array(is_shown, bool)[places]
        return hits

    return test


def whole_number(text: str) -> int:
    """Read an integer as people write one: 4096, 4,096, 0x1000 or 4096.0."""
    bare = text.strip().replace(",", "").replace("−", "-")
    with suppress(ValueError):
        return int(bare, 16) if "x" in bare.lower() else int(bare.removesuffix(".0"))
    raise ValueError(f"{text.strip()!r} is not a whole number")


class ValueSearch:
    """A search for a value in the order of storage: chunk by chunk, and in each as its bytes lie.

    It starts at `origin`, wraps around at the end, and stops when it is back.
    """

    def __init__(
        self, array: StoredArray, root: Path, text: str, origin: Index, *, skip_origin: bool
    ) -> None:
        self.text, self._test = text, matcher(text, array.dtype)
        items = max(BLOCK_BYTES // max(array.dtype.itemsize, 1), 1)
        if widen_ml_dtype(array.dtype).kind not in "biuf":
            items = min(items, _SLOW_ITEMS)
        if array.chunks:
            items = min(items, _CHUNKS_PER_BLOCK * math.prod(array.chunks))
        self._inner = _slowest_first(array, root)  # the axes within a chunk
        self._outer = list(range(len(origin))) if array.chunks else self._inner
        run = self._outer[::-1], items
        self._block_shape = fit_block(array.shape, items, run, unit=array.chunks)
        self._grid = list(map(ceil_div, array.shape, self._block_shape))
        self._first = 0  # the number of the block that holds the origin
        for axis in self._outer:
            self._first = self._first * self._grid[axis] + origin[axis] // self._block_shape[axis]
        self._origin, self._skip_origin = origin, skip_origin
        self._count, self._done = math.prod(self._grid), 0

    @property
    def progress(self) -> float | None:
        """The share that is done, or None once the search is over.

        The first block is searched twice: at first from the origin on, and at last in full.
        """
        return self._done / (self._count + 1) if self._done <= self._count else None

    def step(self, array: StoredArray) -> Index | None:
        """Search for a moment, and return the index of a match if there was one."""
        for _ in _time_slice(self):
            found = self._in_next_block(array)
            if found is not None:
                return found
        return None

    def _in_next_block(self, array: StoredArray) -> Index | None:
        """Read the next block, and return the index of its first match or None."""
        number = (self._first + self._done) % self._count
        place = index_at(number, [self._grid[axis] for axis in self._outer], "C")
        corner = _corner_of(tuple(place[k] for k in np.argsort(self._outer)), self._block_shape)
        shape = _shape_at(corner, self._block_shape, array.shape)
        values = np.empty(shape, array.dtype)
        array.read_into(values, tuple(map(slice, corner, _shifted(corner, shape))))
        is_first, self._done = not self._done, self._done + 1
        with np.errstate(invalid="ignore", over="ignore"):
            hits = self._test(values.ravel())
        if not hits.any():
            return None
        walk = self._walk(shape, array.chunks or shape)
        if is_first:
            within = np.ravel_multi_index(tuple(np.subtract(self._origin, corner)), shape)
            walk = walk[int(np.argmax(walk == within)) + self._skip_origin :]
        found = walk[hits[walk]]
        return _shifted(corner, index_at(int(found[0]), shape, "C")) if len(found) else None

    def _walk(self, shape: Sequence[int], chunks: Sequence[int]) -> Array:
        """Return the elements of a block in the order of storage, each by its number in C order."""
        count = math.prod(shape)
        numbers = np.arange(count, dtype=np.min_scalar_type(count)).reshape(shape)
        pieces = (view_of(numbers, chunk) for chunk in blocks(shape, chunks))
        return np.concatenate([piece.transpose(self._inner).ravel() for piece in pieces])


def _slowest_first(array: StoredArray, root: Path) -> list[int]:
    """Return the axes by their steps in the file or in a chunk or, failing that, by `order`."""
    first = (0,) * len(array.shape)
    start, _ = place_of(array, first, root)

    def step(axis: int) -> float:
        if min(array.shape[axis], (array.chunks or array.shape)[axis]) == 1:
            return math.inf  # no step is ever taken along it
        neighbour, _ = place_of(array, with_position(first, axis, 1), root)
        return abs(step_between(start, neighbour) or 0)

    return sorted(axis_order(array.order, len(first)), key=step)[::-1]


def _corner_of(block_index: Index, block_shape: Sequence[int]) -> Index:
    """Return the index of a block's first element."""
    return tuple(number * side for number, side in zip(block_index, block_shape, strict=True))


def _shape_at(corner: Sequence[int], block_shape: Sequence[int], shape: Index) -> list[int]:
    """Return the shape of the block at `corner`, cut off at the edge of an array of `shape`."""
    sides = zip(corner, block_shape, shape, strict=True)
    return [min(side, length - start) for start, side, length in sides]


def _shifted(corner: Sequence[int], within: Sequence[int]) -> Index:
    """Return the index in the array of an index within the block at `corner`."""
    return tuple(start + at for start, at in zip(corner, within, strict=True))


def element_near(
    array: StoredArray, index: Index, root: Path, path: Path, offset: int
) -> Index | None:
    """Return the element that owns a byte of `path`, if it is in the same chunk as `index`.

    It only asks where elements are, so it works in folders too. Any byte of a
    compressed chunk counts as that of `index`.
    """
    place, _ = place_of(array, index, root)
    if place.path == path and place.block is not None:
        return index if 0 <= offset - place.offset < place.length else None
    if place.path != path or not array.chunks:
        return None
    return element_in_chunk(array, index, offset)


def element_in_chunk(array: StoredArray, index: Index, offset: int) -> Index | None:
    """Return the element at an offset, among those of the plain chunk, or array, around `index`."""
    chunks = array.chunks or array.shape
    corner = [at - at % side for at, side in zip(index, chunks, strict=True)]
    shape = _shape_at(corner, chunks, array.shape)
    with suppress(*READ_ERRORS):
        last = array.locate(_shifted(corner, [length - 1 for length in shape]))
        if offset >= last.offset + last.length:
            return None
        found = search_elements(
            offset, shape, array.order, lambda within: array.locate(_shifted(corner, within))
        )
        return found and _shifted(corner, found)
    return None


class ChunkSearch:
    """A search among one array's chunks for the element that owns a byte.

    It serves where the array cannot say, as in a folder. It spreads out from where
    the chunk would be if all lay evenly and in order.
    """

    def __init__(self, array: StoredArray, path: Path, offset: int) -> None:
        self.offset, self.tried, self._path = offset, 0, path
        self._chunk = array.chunks or array.shape
        self._grid = list(map(ceil_div, array.shape, self._chunk))
        self._count = math.prod(self._grid)
        self._likely = self._count * offset // path.stat().st_size

    @property
    def progress(self) -> float | None:
        """The share that is done, or None once the search is over."""
        return self.tried / self._count if self.tried < self._count else None

    def step(self, document: Document, name: str | None) -> tuple[str | None, Index] | None:
        """Search for a moment, and return the array's name and the index if they were found."""
        array = document.array(name)
        for _ in _time_slice(self):
            away = (self.tried + 1) // 2 * (-1) ** self.tried  # 0, -1, 1, -2, 2, ...
            chunk_index = index_at((self._likely + away) % self._count, self._grid, "C")
            corner = _corner_of(chunk_index, self._chunk)
            self.tried += 1
            if found := element_near(array, corner, document.path, self._path, self.offset):
                return name, found
        return None


class OwnerSearch:
    """A search among all the arrays of a file, from `first` on, for the owner of a byte."""

    def __init__(self, offset: int, first: str | None) -> None:
        self.offset, self.tried = offset, 0
        self._names: deque[str | None] = deque([first])
        self._groups = deque([("", 0)])

    @property
    def progress(self) -> float | None:
        """NaN while the search goes on, since its end is not known, and then None."""
        return math.nan if self._names or self._groups else None

    def step(self, document: Document, _name: str | None) -> tuple[str | None, Index] | None:
        """Search for a moment, and return the array's name and the index if they were found."""
        for _ in _time_slice(self):
            with suppress(*READ_ERRORS):
                if not self._names:
                    self._list_more(document)
                elif found := self._ask(document, self._names.popleft()):
                    return found
        return None

    def _list_more(self, document: Document) -> None:
        """Queue the next names of the next group."""
        group, start = self._groups.popleft()
        names = document.members(group, start, _NAMES_AT_ONCE) if document.has_names else []
        if len(names) == _NAMES_AT_ONCE:
            self._groups.append((group, start + _NAMES_AT_ONCE))
        self._groups += [(name, 0) for name in names if name.endswith("/")]
        self._names += [name for name in names if not name.endswith("/")]

    def _ask(self, document: Document, name: str | None) -> tuple[str | None, Index] | None:
        """Return the name and the index if this array owns the byte, and otherwise None."""
        self.tried += 1
        array = document.array(name)
        found = array.index_at(self.offset)
        if found is None:
            return None
        index = found[0]
        if not array.chunks and array.decoded(index):
            index = ()  # any byte of one compressed stream leads to the first element
        index += (0,) * (len(array.shape) - len(index))
        place, _ = place_of(array, index, document.path)
        holds = place.path == document.path and 0 <= self.offset - place.offset < place.length
        return (name, index) if holds else None
