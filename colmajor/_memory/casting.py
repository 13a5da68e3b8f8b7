"""The one rule by which values change their dtype, in reading, writing, converting and copying.

A cast gives what NumPy's `astype` does, and floats may round: to a narrower float, or towards zero
to an integer. Where `astype` would silently give another value, it is an error:

- a number that does not fit, which would wrap around, be clipped or become infinite;
- an integer that would change, as 2**53 + 1 does in a float64;
- an imaginary part that would be lost;
- text that would be cut short, or a date or a duration that would change.

The rule holds for each field of a record.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np

from colmajor._memory.dtypes import Array, DType, is_integer, is_ml_dtype, is_number, widen_ml_dtype
from colmajor._memory.equality import element_text, unequal

_CHECKED_AT_ONCE = 1 << 15  # elements, so that checking takes little memory and stays in the cache


class CastError(ValueError):
    """A value would not survive a cast. `index` is its place among the values that were given."""

    def __init__(self, value: str, consequence: str, index: tuple[int, ...]) -> None:
        super().__init__(value, consequence, index)
        self.value, self.consequence, self.index = value, consequence, index

    def __str__(self) -> str:
        return self.message("the array")

    def message(self, label: str, place: str = "") -> str:
        """Return the message, for the array that `label` names."""
        return f"{label} holds {self.value}{place}, which would {self.consequence}"


@contextmanager
def cast_errors_naming(label: str) -> Iterator[None]:
    """Re-raise a CastError as a ValueError that names the array."""
    try:
        yield
    except CastError as error:
        raise ValueError(error.message(label)) from None


def cast(values: Array, dtype: DType) -> Array:
    """Return `values` in `dtype`, or raise CastError. Fields are paired by position.

    >>> cast(np.array([1.5, 300.0]), np.dtype("u1"))
    Traceback (most recent call last):
    colmajor._memory.casting.CastError: the array holds 300.0, which would overflow uint8
    """
    if _is_lossless(values.dtype, dtype) or _is_within_range(values, dtype):
        with np.errstate(under="ignore"):
            return values.astype(dtype, copy=False)
    if dtype.names and values.dtype.names:
        result = np.zeros_like(values, dtype)
        for old, new in zip(values.dtype.names, dtype.names, strict=True):
            try:
                result[new] = cast(values[old], dtype[new].base)
            except CastError as error:
                value = f"{error.value} in the field {old!r}"
                raise CastError(value, error.consequence, error.index[: values.ndim]) from None
        return result
    drops_imaginary = values.dtype.kind == "c" and is_number(dtype) and dtype.kind != "c"
    with np.errstate(all="ignore"):
        result = _astype(values.real if drops_imaginary else values, dtype)
        flags: list[Any] = ["external_loop", "buffered", "refs_ok", "zerosize_ok"]
        parts = np.nditer([values, result], flags, buffersize=_CHECKED_AT_ONCE)
        if any(_changed(old, new).any() for old, new in parts):
            first = np.unravel_index(np.argmax(_changed(values, result)), values.shape)
            consequence = _consequence(np.asarray(values[first]), np.asarray(result[first]))
            raise CastError(element_text(values, first), consequence, tuple(map(int, first)))
    return result


def check_unmasked(values: Any, label: str) -> None:
    """Raise ValueError if `values` is a masked array that masks anything."""
    # Naming np.ma would import it. The mask of a record has one byte for each field.
    if hasattr(values, "soften_mask") and np.ascontiguousarray(values.mask).view(bool).any():
        cure = "give its `.filled(value)`, and store its `.mask` as an array of its own"
        raise ValueError(f"{label} is a masked array, and its mask would be lost: {cure}")


def _astype(values: Array, dtype: DType) -> Array:
    """Call `astype`, by a way that NumPy and `ml_dtypes` know for any pair of dtypes."""
    if dtype.kind == "T":  # the cast to StringDType ignores the source's byte order
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
    elif is_ml_dtype(values.dtype):
        values = values.astype(widen_ml_dtype(values.dtype))
    return values.astype(dtype)


@lru_cache(256)
def _is_lossless(old: DType, new: DType) -> bool:
    """Can `new` hold every value of `old`, so that there is nothing to check?"""
    if np.can_cast(old, new, "equiv") or new.kind == "O":
        return True
    if not (is_number(old) and is_number(new)) or is_ml_dtype(new):
        return False
    if old.kind in "iu" and new.kind in "fc":  # NumPy calls int64 to float64 safe
        return 8 * old.itemsize <= np.finfo(new).nmant + 1
    return bool(np.can_cast(widen_ml_dtype(old), new, "safe"))


def _is_within_range(values: Array, new: DType) -> bool:
    """Do the least and the greatest of these numbers fit another dtype of their own kind?

    Finding those two is many times faster than looking at each result. NaN makes this say no.
    """
    if not values.size:
        return False
    if values.dtype.kind in "iu" and new.kind in "iu":
        return np.iinfo(new).min <= int(values.min()) and int(values.max()) <= np.iinfo(new).max
    if values.dtype.kind == "f" and new.kind == "f" and not is_ml_dtype(new):
        return bool(np.finfo(new).min <= values.min() and values.max() <= np.finfo(new).max)
    return False


def _changed(old: Array, new: Array) -> Array:
    """Return a mask of the values that a cast has turned into others. Rounding does not count."""
    if old.dtype.kind in "OSUT" and new.dtype.kind not in "SUT":
        return np.zeros(old.shape, bool)  # parsing text raises errors of its own
    if not (is_number(old.dtype) and is_number(new.dtype)):
        # Parsing StringDType ignores the target's byte order.
        restored = new.astype(old.dtype if old.dtype.isnative else old.dtype.newbyteorder("="))
        return unequal(restored, old)
    if is_integer(old.dtype):
        return unequal(new, old)
    old = old.astype(widen_ml_dtype(old.dtype), copy=False)
    if is_integer(new.dtype):
        changed = unequal(new, np.trunc(old.real))
    elif is_ml_dtype(new.dtype):
        changed = _out_of_range(old.real, new)
    else:
        changed = np.asarray(~np.isfinite(new))
        if changed.any():  # which is right if they were not finite before
            real_overflows = np.isinf(new.real) != np.isinf(old.real)
            changed &= real_overflows | (np.isinf(new.imag) > np.isinf(old.imag))
    if old.dtype.kind == "c" and new.dtype.kind != "c":
        changed = changed | (old.imag != 0)
    return changed


def _out_of_range(old: Array, new: Array) -> Array:
    """Return a mask of the reals that a float of `ml_dtypes` could not hold.

    Some of those have no infinity and make NaN of it. Others have no NaN either, and clip.
    """
    import ml_dtypes

    limits = ml_dtypes.finfo(new.dtype)  # type: ignore[no-untyped-call]
    rounds_to_largest = float(limits.max) * (1 + float(limits.eps) / 2)
    wide = new.astype(np.float32)
    fits = np.isfinite(wide) & (np.abs(old) <= np.float64(rounds_to_largest))
    return np.asarray(~fits & unequal(wide, old))


def _consequence(old: Array, new: Array) -> str:
    """Say what a cast does to one value that it changes, in words that follow "would"."""
    if old.dtype.kind == "c" and new.dtype.kind != "c" and old.imag != 0:
        return f"lose its imaginary part as {new.dtype}"
    if is_number(old.dtype) and is_number(new.dtype):
        is_rounded = is_integer(old.dtype) and not is_integer(new.dtype)
        if not is_rounded or not np.isfinite(new.astype(np.complex128)):
            return f"overflow {new.dtype}"
    return f"become {element_text(new, ())} as {new.dtype}"
