"""Compare the values of two stored arrays, a block at a time, whatever their layouts."""

from typing import Any, NamedTuple

import numpy as np

from colmajor.memory import Array, Block, Scratch, shape_of, unequal
from colmajor.storage import Advance, Plan, Readable, UnreadableError, transfer

_BLOCK_BYTES = 8 << 20
_CORNER_SIDE = 4


class Mismatch(NamedTuple):
    elements: int
    first_index: tuple[int, ...]
    first_values: tuple[str, str]


def mismatch(a: Readable, b: Readable, advance: Advance) -> Mismatch | None:
    """Count the elements that differ between arrays of one shape, and find the first."""
    comparison = _Comparison(a)
    transfer(b, comparison, _BLOCK_BYTES, advance=advance)
    return comparison.found


def is_transpose(a: Readable, b: Readable) -> bool:
    """Is `b` equal to `a.T`? When it is not, a corner or the first block usually tells."""
    if len(a.shape) < 2 or a.shape != b.shape[::-1]:
        return False
    comparison, turned = _Comparison(a, until_unequal=True), _Transposed(b)
    corner = tuple(
        slice(0, min(length, _CORNER_SIDE if axis in (0, len(a.shape) - 1) else 1))
        for axis, length in enumerate(a.shape)
    )
    try:
        Plan([corner]).run(turned, comparison)
        transfer(turned, comparison, _BLOCK_BYTES)
    except _Unequal:
        return False
    return True


class _Unequal(Exception):
    """Stops a comparison that wants no count."""


class _Comparison:
    """A transfer's target that keeps nothing: it holds each block against an array of its own."""

    def __init__(self, array: Readable, *, until_unequal: bool = False) -> None:
        self.shape, self.dtype = array.shape, array.dtype
        self.order, self.grain = array.order, array.grain
        self.found: Mismatch | None = None
        self._array, self._until_unequal = array, until_unequal
        self._left, self._right = Scratch(), Scratch()

    def fill(self, source: Readable, box: Block) -> None:
        # Both blocks get one layout, within which NumPy compares far faster.
        left = self._left.array(shape_of(box), self.dtype, self.order)
        right = self._right.array(shape_of(box), source.dtype, self.order)
        self._array.read_into(left, box)
        source.read_into(right, box)
        try:
            wrong = unequal(left, right)
        except TypeError as error:
            raise UnreadableError("the values", str(error)) from None
        if not (count := int(np.count_nonzero(wrong))):
            return
        if self._until_unequal:
            raise _Unequal
        at = np.unravel_index(np.argmax(wrong), wrong.shape)
        index = tuple(side.start + int(step) for side, step in zip(box, at, strict=True))
        if self.found is None or index < self.found.first_index:
            earlier = self.found.elements if self.found else 0
            self.found = Mismatch(earlier, index, (_shown(left, at), _shown(right, at)))
        self.found = self.found._replace(elements=self.found.elements + count)


class _Transposed:
    def __init__(self, array: Readable) -> None:
        self.shape, self.dtype = array.shape[::-1], array.dtype
        self.order = "C" if array.order == "F" else "F"
        self.grain = array.grain[::-1] if array.grain else None
        self._array = array

    def read_into(self, out: Array, box: Block) -> None:
        self._array.read_into(out.T, box[::-1])


def _shown(array: Array, index: tuple[Any, ...]) -> str:
    try:
        value = array[index]
        text = repr(str(value)) if isinstance(value, str) else " ".join(str(value).split())
    except (SystemError, ValueError, OverflowError):  # bytes that are no character, or no date
        element = array[np.newaxis][(slice(None), *index)]
        text = f"the bytes {element.tobytes().hex(' ')}"
    return text if len(text) <= 60 else text[:57] + "..."
