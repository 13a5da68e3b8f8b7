"""When two elements are equal: when they stand for the same value, however each is stored."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from colmajor.memory._copy import Array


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
    return len(kinds) == 1 or "O" in kinds or kinds <= set("biufc") or kinds == set("UT")


def unequal(a: Array, b: Array) -> NDArray[np.bool_]:
    """Like `a != b`, but exact, and NaN equals NaN, also within a record or a complex number.

    TypeError if there is no telling.

    >>> unequal(np.array([2**53 + 1, 7]), np.array([2.0**53, 7.0])).tolist()
    [True, False]
    """
    shape = np.broadcast_shapes(a.shape, b.shape)
    if not comparable(a.dtype, b.dtype):
        return np.ones(shape, bool)
    if a.dtype.names is not None:
        found = np.zeros(shape, bool)
        for name in a.dtype.names:
            if a.dtype[name].itemsize or b.dtype[name].itemsize:
                inner = unequal(a[name], b[name])
                found |= inner.any(axis=tuple(range(len(shape), inner.ndim)))
        return found
    kinds = {a.dtype.kind, b.dtype.kind}
    if "O" in kinds:
        pairs = (_objects_unequal(*pair) for pair in np.broadcast(a, b))
        return np.fromiter(pairs, bool).reshape(shape)
    if "c" in kinds:
        return unequal(a.real, b.real) | unequal(a.imag, b.imag)
    try:
        with np.errstate(invalid="ignore"):  # a signalling NaN is one more NaN
            found = np.asarray(a != b)
            if kinds & set("fmM") and found.any():
                found &= (a == a) | (b == b)  # only NaN and NaT differ from themselves
            if "f" in kinds and kinds & set("iu"):
                found |= _rounded(*((a, b) if b.dtype.kind == "f" else (b, a)))
    except (TypeError, OverflowError):
        raise TypeError(f"NumPy cannot compare {a.dtype} with {b.dtype}") from None
    return found


def _rounded(whole: Array, real: Array) -> NDArray[np.bool_]:
    """NumPy compares integers with floats as floats, which cannot tell 2**53 from 2**53 + 1."""
    past_the_largest = real >= np.float64(np.iinfo(whole.dtype).max + 1)
    return np.asarray((real.astype(whole.dtype) != whole) | past_the_largest)


def _objects_unequal(a: Any, b: Any) -> bool:
    """HDF5 gives strings and rows of any length as objects."""
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return a.shape != b.shape or bool(unequal(a, b).any())
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return True
    if a is not b and type(a) is type(b) and a.__eq__(b) is NotImplemented:
        raise TypeError(f"a {type(a).__name__} has no value that could be compared")
    return bool(a != b and (a == a or b == b))
