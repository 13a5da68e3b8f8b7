"""Compare elements. Two are equal if they stand for the same value, however each is stored."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colmajor._memory.dtypes import Array, is_number, widen_ml_dtype
from colmajor._text import clipped

_SHOWN_CHARACTERS = 60
_LOW_32_BITS = 0xFFFF_FFFF


@dataclass(frozen=True)
class Tolerance:
    """How far numbers may differ: `atol + rtol * abs(b)`, as in `np.isclose`. False if zero."""

    rtol: float = 0
    atol: float = 0

    def __post_init__(self) -> None:
        if not (self.rtol >= 0 and self.atol >= 0):
            raise ValueError(f"rtol and atol must be 0 or more, not {self.rtol} and {self.atol}")

    def __bool__(self) -> bool:
        return bool(self.rtol or self.atol)

    def exceeded(self, a: Array, b: Array) -> NDArray[np.bool_]:
        """Return what `unequal` does, but let numbers differ within this tolerance."""
        return unequal(a, b, self)


EXACT = Tolerance()


def distance(a: Array, b: Array) -> Array:
    """Return `abs(a - b)` without wrapping or cancelling. Beside a NaN it is infinite."""
    with np.errstate(all="ignore"):
        (a_high, a_low), (b_high, b_low) = _in_two_parts(a), _in_two_parts(b)
        error = np.abs((a_high - b_high) + (a_low - b_low))
        return np.where(np.isnan(error), np.inf, error)


def _in_two_parts(numbers: Array) -> tuple[Array, Array | int]:
    """Return two arrays of floats whose sum is exactly `numbers`, even for 64-bit integers."""
    if numbers.dtype.kind in "iu" and numbers.itemsize == 8:
        low = numbers & _LOW_32_BITS
        return np.asarray(numbers - low, np.float64), np.asarray(low, np.float64)
    return numbers.astype(np.result_type(widen_ml_dtype(numbers.dtype), np.float64)), 0


def largest_error(a: Array, b: Array) -> tuple[float, tuple[int, ...]] | None:
    """Return the greatest `distance` between unequal numbers, and its index, if any differ.

    Of records, it is the greatest in any field.
    """
    if a.dtype.names and comparable(a.dtype, b.dtype):
        found = filter(None, (largest_error(a[name], b[name]) for name in a.dtype.names))
        worst = max(found, key=lambda error_and_index: error_and_index[0], default=None)
        return worst and (worst[0], worst[1][: a.ndim])  # a field may have axes of its own
    if not (is_number(a.dtype) and is_number(b.dtype)):
        return None
    wrong = unequal(a, b)
    if not wrong.any():
        return None
    errors = np.where(wrong, distance(a, b), -1)
    index = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
    return float(errors[index]), index


def comparable(a: np.dtype[Any], b: np.dtype[Any]) -> bool:
    """Can an element of one be equal to an element of the other?"""
    if a.shape != b.shape:
        return False
    a, b = widen_ml_dtype(a.base), widen_ml_dtype(b.base)
    if a.names is not None or b.names is not None:
        return a.names == b.names and all(comparable(a[name], b[name]) for name in a.names or ())
    kinds = {a.kind, b.kind}
    if kinds == {"V"}:
        return a.itemsize == b.itemsize
    return len(kinds) == 1 or "O" in kinds or kinds <= set("biufc") or kinds == set("UT")


def unequal(a: Array, b: Array, tolerance: Tolerance = EXACT) -> NDArray[np.bool_]:
    """Return `a != b`, but exactly, and with NaN equal to NaN, also in records and complex numbers.

    Numbers may differ within `tolerance`, wherever in an element they are. Raise TypeError if the
    elements cannot be compared.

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
                inner = unequal(a[name], b[name], tolerance)
                found |= inner.any(axis=tuple(range(len(shape), inner.ndim)))
        return found
    a, b = (array.astype(widen_ml_dtype(array.dtype), copy=False) for array in (a, b))
    kinds = {a.dtype.kind, b.dtype.kind}
    if "O" in kinds:
        pairs = (_objects_unequal(x, y, tolerance) for x, y in np.broadcast(a, b))
        return np.fromiter(pairs, bool).reshape(shape)
    if tolerance and kinds <= set("biufc"):
        with np.errstate(all="ignore"):
            error = distance(a, b)
            allowed = tolerance.atol + tolerance.rtol * distance(b, np.zeros((), b.dtype))
            return unequal(a, b) & ~((error <= allowed) & np.isfinite(error))
    if "c" in kinds:
        return unequal(a.real, b.real) | unequal(a.imag, b.imag)
    try:
        with np.errstate(invalid="ignore"):  # a signalling NaN is one more NaN
            found = np.asarray(a != b)
            if kinds & set("fmM") and found.any():
                found &= (a == a) | (b == b)  # only NaN and NaT differ from themselves
            if "f" in kinds and kinds & set("iu"):
                whole, real = (a, b) if b.dtype.kind == "f" else (b, a)
                found |= _differ_as_integers(whole, real)
            if kinds & set("mM") and a.dtype != b.dtype:
                found |= _overflows_common_unit(a, b) | _overflows_common_unit(b, a)
    except (TypeError, OverflowError):
        raise TypeError(f"NumPy cannot compare {a.dtype} with {b.dtype}") from None
    return found


def _differ_as_integers(whole: Array, real: Array) -> NDArray[np.bool_]:
    """Compare integers with floats exactly. NumPy would take 2**53 + 1 for 2.0**53."""
    past_the_largest = real >= np.float64(np.iinfo(whole.dtype).max + 1)
    return np.asarray((real.astype(whole.dtype) != whole) | past_the_largest)


def _overflows_common_unit(times: Array, others: Array) -> NDArray[np.bool_]:
    """Return a mask of the dates or durations that the finer of two units cannot hold.

    NumPy compares them in that unit, where the year 2600 wraps around to 2015 in nanoseconds.
    """
    there_and_back = times.astype(np.result_type(times, others)).astype(times.dtype)
    return np.asarray(there_and_back.astype(np.int64) != times.astype(np.int64))


def _objects_unequal(a: Any, b: Any, tolerance: Tolerance) -> bool:
    """Compare two Python objects, as which h5py gives strings and rows of any length."""
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return a.shape != b.shape or bool(unequal(a, b, tolerance).any())
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return True
    # h5py gives text as bytes, and Zarr and NumPy as str.
    a, b = (x.encode(errors="surrogatepass") if isinstance(x, str) else x for x in (a, b))
    if a is not b and type(a) is type(b) and a.__eq__(b) is NotImplemented:
        raise TypeError(f"a {type(a).__name__} has no value that could be compared")
    return bool(a != b and (a == a or b == b))  # NaN equals NaN


def element_text(array: Array, index: tuple[Any, ...]) -> str:
    """Return one element as short text for a message, or its bytes if it cannot be printed."""
    try:
        value = array[index]
        text = repr(str(value)) if isinstance(value, str) else " ".join(str(value).split())
    except (SystemError, ValueError, OverflowError):  # bytes that are no character, or no date
        element = array[np.newaxis][(slice(None), *index)]
        text = f"the bytes {element.tobytes().hex(' ')}"
    return clipped(text, _SHOWN_CHARACTERS)
