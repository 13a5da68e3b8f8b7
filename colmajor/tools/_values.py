"""Compare the values of two stored arrays, a block at a time, whatever their layouts."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from colmajor.memory import Block, copy, fit_block
from colmajor.npy._payload import Payload, axes_in, blocks_in
from colmajor.tools._stored import ReadBlock, StoredArray, UnreadableError

_BLOCK_BYTES = 8 << 20
_OBJECT_BYTES = 1024  # a guess at what a string of any length takes

Array = NDArray[Any]
Advance = Callable[[int], object]  # told of each number of bytes done


class Mismatch(NamedTuple):
    elements: int
    first_index: tuple[int, ...]
    first_values: tuple[str, str]


def comparable(a: np.dtype[Any], b: np.dtype[Any]) -> bool:
    """Can an element of one be equal to an element of the other?"""
    if a.shape != b.shape:
        return False
    a, b = a.base, b.base
    if a.names is not None or b.names is not None:
        return a.names == b.names and all(comparable(a[name], b[name]) for name in a.names or ())
    kinds = {a.kind, b.kind}
    if kinds == {"V"}:
        return a.itemsize == b.itemsize
    return len(kinds) == 1 or kinds <= set("biufc") or kinds == {"O", "S"}


def mismatch(a: StoredArray, b: StoredArray, advance: Advance) -> Mismatch | None:
    """Count the elements that differ between arrays of one shape, and find the first."""
    found = None
    for block, left, right in _block_pairs(a, b):
        unequal = _unequal(left, right)
        if count := int(np.count_nonzero(unequal)):
            at = np.unravel_index(np.argmax(unequal), unequal.shape)
            index = tuple(side.start + int(step) for side, step in zip(block, at, strict=True))
            total = count + (found.elements if found else 0)
            if found is None or index < found.first_index:
                found = Mismatch(total, index, (_shown(left, at), _shown(right, at)))
            found = found._replace(elements=total)
        advance(left.nbytes)
    return found


def is_transpose(a: StoredArray, b: StoredArray) -> bool:
    """Is `b` equal to `a.T`? When it is not, the first block usually tells."""
    if len(a.shape) < 2 or a.shape != b.shape[::-1]:
        return False
    turned = _Transposed(
        name=b.name,
        fields=b.fields,
        shape=a.shape,
        dtype=b.dtype,
        order="C" if b.order == "F" else "F",
        chunks=b.chunks and b.chunks[::-1],
        original=b,
    )
    return not any(_unequal(left, right).any() for _, left, right in _block_pairs(a, turned))


@dataclass(kw_only=True)
class _Transposed(StoredArray):
    original: StoredArray

    @contextmanager
    def blocks(self, *, in_order: bool) -> Iterator[ReadBlock]:
        with self.original.blocks(in_order=in_order) as read:
            yield lambda block: read(block[::-1]).T


def _block_pairs(a: StoredArray, b: StoredArray) -> Iterator[tuple[Block, Array, Array]]:
    if 0 in a.shape or a.dtype.itemsize == b.dtype.itemsize == 0:
        return
    block_shape = _block_shape(a, b)

    def in_order(array: StoredArray) -> bool:
        layout = Payload(array.shape, np.dtype("u1"), array.order, 0)
        whole = block_shape == array.shape
        return whole or (
            array.order == a.order and layout.run_bytes(block_shape) == math.prod(block_shape)
        )

    with a.blocks(in_order=in_order(a)) as read_a, b.blocks(in_order=in_order(b)) as read_b:
        for block in blocks_in(a.order, a.shape, block_shape):
            left, right = read_a(block), read_b(block)
            if a.order != b.order:  # NumPy compares far faster within one layout
                right = copy(right, "C" if a.order == "C" else "F", threads=1)
            yield block, left, right


def _block_shape(a: StoredArray, b: StoredArray) -> tuple[int, ...]:
    objects = a.dtype.hasobject or b.dtype.hasobject
    itemsize = max(a.dtype.itemsize, b.dtype.itemsize, _OBJECT_BYTES if objects else 1)
    most = max(_BLOCK_BYTES // itemsize, 1)
    chunks = [chunks for chunks in (a.chunks, b.chunks) if chunks]
    unit = max(chunks, key=math.prod, default=None)
    if unit and math.prod(unit) > 8 * most:
        unit = None
    along_a, along_b = axes_in(a.order, len(a.shape)), axes_in(b.order, len(b.shape))
    # Between two orders a square block gives both sides runs of a fair length.
    return fit_block(
        a.shape, most, (along_b, math.isqrt(most)), (along_a, most), (along_b, most), unit=unit
    )


def _unequal(a: Array, b: Array) -> NDArray[np.bool_]:
    """Like `a != b`, but NaN equals NaN, also within a record or a complex number."""
    if a.dtype.names is not None:
        unequal = np.zeros(a.shape, bool)
        for name in a.dtype.names:
            if a.dtype[name].itemsize or b.dtype[name].itemsize:
                inner = _unequal(a[name], b[name])
                unequal |= inner.any(axis=tuple(range(a.ndim, inner.ndim)))
        return unequal
    kinds = {a.dtype.kind, b.dtype.kind}
    if "O" in kinds:
        pairs = map(_objects_unequal, a.flat, b.flat)
        return np.fromiter(pairs, bool, a.size).reshape(a.shape)
    if "c" in kinds:
        return _unequal(a.real, b.real) | _unequal(a.imag, b.imag)
    try:
        with np.errstate(invalid="ignore"):  # a signalling NaN is one more NaN
            unequal = np.asarray(a != b)
            if kinds & set("fmM") and unequal.any():
                unequal &= (a == a) | (b == b)  # only NaN and NaT differ from themselves
            if "f" in kinds and kinds & set("iu"):
                # NumPy compared them as floats, and a float cannot tell 2**53 from 2**53 + 1.
                whole, real = (a, b) if b.dtype.kind == "f" else (b, a)
                unequal |= real.astype(whole.dtype) != whole
    except (TypeError, OverflowError):
        raise UnreadableError(f"NumPy cannot compare {a.dtype} with {b.dtype}") from None
    return unequal


def _objects_unequal(a: object, b: object) -> bool:
    """HDF5 gives strings and rows of any length as objects."""
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return a.shape != b.shape or not comparable(a.dtype, b.dtype) or bool(_unequal(a, b).any())
    if isinstance(a, bytes | str | np.ndarray) and isinstance(b, bytes | str | np.ndarray):
        return isinstance(a, np.ndarray) or isinstance(b, np.ndarray) or a != b
    raise UnreadableError("references mean something only within their own file")


def _shown(array: Array, index: tuple[Any, ...]) -> str:
    try:
        value = array[index]
        text = repr(str(value)) if isinstance(value, str) else " ".join(str(value).split())
    except (SystemError, ValueError, OverflowError):  # bytes that are no character, or no date
        element = array[np.newaxis][(slice(None), *index)]
        text = f"the bytes {element.tobytes().hex(' ')}"
    return text if len(text) <= 60 else text[:57] + "..."
