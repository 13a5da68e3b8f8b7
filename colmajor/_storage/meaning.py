"""The step from the values that a file stores to the values that they stand for.

A temperature of 281.0 may be stored as the integer 500, with a note to multiply by 0.002 and add
280; and -32767 may stand for "not measured". A MATLAB matrix is stored as its transpose. Each
format only says what holds for an array, as a `Meaning`. `derived.interpreted` applies that.

netCDF and xarray's Zarr say it in attributes, by the Climate and Forecast (CF) conventions:

==========================  ============================================================
scale_factor, add_offset    value = stored × scale_factor + add_offset
_FillValue, missing_value   stored values that stand for missing data, and become NaN
_Unsigned                   "true" if signed integers are to be read as unsigned
dtype                       "bool" if bytes stand for truth values (this one is xarray's)
==========================  ============================================================
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from colmajor._memory.casting import cast
from colmajor._memory.dtypes import Array, DType

MISSING_ATTRIBUTES = ("_FillValue", "missing_value")
PACKING_ATTRIBUTES = ("scale_factor", "add_offset", *MISSING_ATTRIBUTES)
CF_ATTRIBUTES = (*PACKING_ATTRIBUTES, "_Unsigned", "dtype")


@dataclass(frozen=True)
class Meaning:
    """What the stored values of an array stand for.

    Attributes
    ----------
    dtype : numpy.dtype
        That of the values. Numbers become characters if it is "U1", and records of a real and an
        imaginary part become numbers if it is complex.
    scale, add : number, optional
        A value is `stored * scale + add`, worked out in `dtype`.
    missing : tuple of numbers
        The stored values that stand for NaN.
    stored_as : numpy.dtype, optional
        The integer dtype that the stored bits really have, if the file declares the wrong sign.
    reverses_axes : bool
        Whether the array is stored as its transpose.
    is_cf : bool
        Whether CF attributes say all this, so that it holds wherever those are copied.

    Examples
    --------
    >>> kelvin = Meaning(np.dtype("f8"), scale=0.002, add=280, missing=(-32767,))
    >>> kelvin.values_of(np.array([500, -32767], "i2"))
    array([281.,  nan])
    >>> print(kelvin)
    float64: stored × 0.002 + 280; -32767 is missing
    """

    dtype: DType
    scale: Any = None
    add: Any = None
    missing: tuple[Any, ...] = ()
    stored_as: DType | None = None
    reverses_axes: bool = False
    is_cf: bool = False

    @property
    def is_scaled(self) -> bool:
        return self.scale is not None or self.add is not None

    def values_of(self, stored: Array) -> Array:
        """Return the values that stored ones stand for, with the axes as they are.

        Raise CastError if `dtype` cannot hold an unscaled number, as float64 cannot 2**53 + 1.
        """
        if self.dtype.kind == "U":
            return stored.astype(np.uint32).view(self.dtype)
        if stored.dtype.names:
            values = np.empty_like(stored, self.dtype)
            real, imaginary = (cast(stored[part], values.real.dtype) for part in stored.dtype.names)
            values.real[...], values.imag[...] = real, imaginary
            return values
        numbers = stored if self.stored_as is None else stored.astype(self.stored_as)
        is_missing = np.zeros_like(stored, bool)
        for mark in self.missing:
            is_missing |= numbers == mark
        if self.is_scaled or self.dtype.kind == "b":
            values = numbers.astype(self.dtype)
        else:  # a mark may be such a number itself, so it is taken out first
            values = cast(np.where(is_missing, 0, numbers), self.dtype)
        with np.errstate(all="ignore"):  # a mark, once scaled, may well overflow
            if self.scale is not None:
                values *= self.scale
            if self.add is not None:
                values += self.add
        if self.missing:
            values[is_missing] = np.nan
        return values

    def __str__(self) -> str:
        formula = "stored" if self.stored_as is None else f"stored (as {self.stored_as.name})"
        if self.scale is not None:
            formula += f" × {self.scale!s}"
        if self.add is not None:
            formula += f" + {self.add!s}"
        steps = [] if formula == "stored" else [formula]
        steps += [f"{mark!s} is missing" for mark in self.missing]
        if self.reverses_axes:
            steps.append("the axes in reverse")
        kind = "characters" if self.dtype.kind == "U" else self.dtype.name
        return f"{kind}: {'; '.join(steps)}" if steps else kind


def cf_meaning(attributes: Mapping[str, Any], stored: DType) -> Meaning | None:
    """Return what CF attributes make of numbers, as xarray has it, or None if they change nothing.

    Raise ValueError if a scale or an offset is not one number.
    """
    if stored.kind not in "iufc":
        return None
    if _text(attributes.get("dtype")) == "bool":
        return Meaning(np.dtype(bool), is_cf=True)
    scale, add = (_one_number(attributes, key) for key in ("scale_factor", "add_offset"))
    marks = [mark for key in MISSING_ATTRIBUTES for mark in _numbers(attributes.get(key))]
    marks = [mark for mark in marks if not np.isnan(mark)]
    sign = {"true": "u", "false": "i"}.get(_text(attributes.get("_Unsigned")), stored.kind)
    stored_as = None
    if stored.kind in "iu" and sign != stored.kind:
        stored_as = np.dtype(f"{sign}{stored.itemsize}")
        marks = [np.asarray(mark).astype(stored_as)[()] for mark in marks]
    if scale is not None or add is not None:
        dtype = _unpacked_dtype(stored, scale, add)
    elif marks:
        dtype = np.result_type(stored, np.float32) if stored.kind in "iu" else stored
    elif stored_as is not None:
        dtype = stored_as
    else:
        return None
    missing = tuple(dict.fromkeys(marks))
    return Meaning(dtype.newbyteorder("="), scale, add, missing, stored_as, is_cf=True)


def is_nan(mark: object) -> bool:
    """Is it NaN or NaT? As the mark of missing data, that needs no attribute to explain it."""
    number = np.asarray(mark) if isinstance(mark, float | np.generic | np.ndarray) else None
    return number is not None and number.dtype.kind in "fcmM" and bool(np.isnan(number).all())


def _unpacked_dtype(stored: DType, scale: Any, add: Any) -> DType:
    """Return float32 where the attributes have that dtype, as CF says, and otherwise float64."""
    is_single = isinstance(scale, np.float32)
    if add is not None:  # then xarray spares 32-bit integers from being rounded
        is_wide = stored.kind in "iu" and stored.itemsize == 4
        is_single = is_single and isinstance(add, np.float32) and not is_wide
    real = np.dtype(np.float32 if is_single else np.float64)
    return np.result_type(real, stored) if stored.kind == "c" else real


def _numbers(value: object) -> list[Any]:
    """Return the numbers in an attribute. Python's stay so, and adapt to what they meet."""
    items = value if isinstance(value, list) else [value]
    if isinstance(value, np.ndarray):
        items = list(value.flat)
    return [item for item in items if isinstance(item, int | float | complex | np.number)]


def _one_number(attributes: Mapping[str, Any], key: str) -> Any:
    """Return the number in an attribute, or None if there is no such attribute."""
    if key not in attributes:
        return None
    numbers = _numbers(attributes[key])
    if len(numbers) != 1 or np.iscomplexobj(numbers[0]):
        raise ValueError(f"its {key} is not one real number")
    return numbers[0]


def _text(value: object) -> str:
    """Return the word in an attribute, or "" if it holds anything else."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if isinstance(value, bytes):
        return value.decode("latin-1")
    return value if isinstance(value, str) else ""


def unpacked_attributes(attributes: Mapping[str, Any], meaning: Meaning) -> dict[str, Any]:
    """Return an array's attributes as they must be once `meaning` has been applied to it."""
    if not meaning.is_cf:
        return dict(attributes)
    spent = ("dtype",) if meaning.dtype.kind == "b" else (*PACKING_ATTRIBUTES, "_Unsigned")
    limits = ["valid_min", "valid_max", "valid_range"]  # these count in stored values too
    kept = {key: value for key, value in attributes.items() if key not in (*spent, *limits)}
    is_falling = meaning.scale is not None and meaning.scale < 0
    new_keys = ["valid_max", "valid_min", "valid_range"] if is_falling else limits
    scaling = Meaning(meaning.dtype, meaning.scale or 1, meaning.add, (), meaning.stored_as)
    for old, new in zip(limits, new_keys, strict=True):
        if numbers := _numbers(attributes.get(old)):
            kept[new] = np.sort(scaling.values_of(np.array(numbers))).squeeze()[()]
    if meaning.missing:
        kept["_FillValue"] = meaning.dtype.type("nan")
    return kept
