"""Where an element's bytes are, and the arithmetic that finds them.

An element of a strided array begins at

    start + index[0] × strides[0] + index[1] × strides[1] + …

`locate_element` works out that sum, and `search_elements` goes the other way.
"""

import math
import sys
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from colmajor._memory.strides import Index, checked_index, index_at, offset_of
from colmajor._text import clipped, counted, printable

_SHOWN_CHARACTERS = 60  # of a value
_SHOWN_BYTES = 16


@dataclass(frozen=True, repr=False)
class Location:
    """The bytes of one element: the result of `cm.locate`.

    Attributes
    ----------
    offset, length : int
        The bytes. For an array, `offset` counts from its first element.
    exact : bool
        True if these are the element's own bytes; False if they only hold it, as a
        compressed chunk does.
    note : str
        How the offset comes about, or what the bytes are if they are not exact.
    value : object
        The element, or None if it cannot be read.
    data : bytes or None
        Its own bytes, decoded if they lie in a compressed chunk; at most the first 256.
    meaning : str
        What it stands for, if that is not the stored value at this index.
    """

    offset: int
    length: int
    exact: bool = True
    note: str = ""
    value: Any = field(default=None, compare=False)
    data: bytes | None = field(default=None, compare=False)
    meaning: str = field(default="", compare=False)
    _path: Path | None = field(default=None, compare=False)  # if they lie in another file

    def __repr__(self) -> str:
        place = f"{counted(self.length, 'byte')} at offset {self.offset} ({self.offset:#x})"
        lines = [f"{place}: {self.note}" if self.note else place]
        if self.value is not None:
            lines.append(value_in_words(self.value, self.data))
        if self.meaning:
            lines.append(self.meaning)
        return "\n".join(map(printable, lines))


def locate_element(
    index: Index, shape: Sequence[int], strides: Sequence[int], itemsize: int, start: int = 0
) -> Location:
    """Find one element of a strided array that begins at byte `start`. The note shows the sum.

    >>> locate_element((1, 2), (2, 3), (24, 8), 8, start=128)
    8 bytes at offset 168 (0xa8): 128 + 1×24 + 2×8
    """
    positions = checked_index(index, shape)
    terms = [str(start)] if start else []
    for position, stride in zip(positions, strides, strict=True):
        terms.append(f"{position}×{stride}" if stride >= 0 else f"{position}×({stride})")
    return Location(start + offset_of(positions, strides), itemsize, note=" + ".join(terms))


def search_elements(
    offset: int, shape: Sequence[int], order: str, locate: Callable[[tuple[int, ...]], Location]
) -> tuple[int, ...] | None:
    """Return the index of the element whose bytes include `offset`, or None if there is none.

    It is a binary search with `locate`, so the elements must lie one after another in `order`.

    >>> search_elements(43, (2, 3), "C", lambda index: locate_element(index, (2, 3), (24, 8), 8))
    (1, 2)
    """

    def offset_of_nth(number: int) -> int:
        return locate(index_at(number, shape, order)).offset

    count = min(math.prod(shape), sys.maxsize)  # a damaged header may promise more
    if not count or offset < offset_of_nth(0):
        return None
    last_before = bisect_right(range(count), offset, key=offset_of_nth) - 1
    index = index_at(last_before, shape, order)
    found = locate(index)
    return index if offset < found.offset + found.length else None


def is_inside(index: Sequence[int], shape: Sequence[int]) -> bool:
    """Return whether an index lies before the end of every axis."""
    return all(position < length for position, length in zip(index, shape, strict=False))


def value_in_words(value: object, data: bytes | None) -> str:
    r"""Return one short line that shows an element and, if they are given, its bytes.

    >>> value_in_words(258, b"\x02\x01")
    'value 258, bytes 02 01'
    """
    try:
        text = repr(str(value)) if isinstance(value, str) else " ".join(str(value).split())
    except (SystemError, ValueError, OverflowError):  # bytes that are no character, or no date
        text = "?"
    words = f"value {clipped(text, _SHOWN_CHARACTERS)}"
    if data:
        words += f", bytes {data[:_SHOWN_BYTES].hex(' ')}"
        if len(data) > _SHOWN_BYTES:
            words += " …"
    return words
