"""Which dtype do some bytes have? The one in which they are cheapest to write down.

In a picture or a recording a value is close to the one before it, so the step between the two takes
few bits. Read with a wrong item size or byte order, the values leap about, and the steps take many.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Costs are multiplied by these, so that of two readings that fit alike the likelier wins.
_DTYPES = {"u1": 1, "i1": 1.02, "i2": 1, "u2": 1, "i4": 1, "u4": 1, "i8": 1}
_DTYPES |= {"f2": 0.94, "f4": 0.9, "f8": 0.9}  # other bytes seldom pass for floats at all
_CHANNELS = {1: 1, 2: 1, 3: 0.94, 4: 1}  # grey or mono; stereo or complex; RGB; RGBA
# By item size: the least and the greatest usual float, and the share that may lie outside.
_USUAL_FLOATS = {2: (5e-4, 3e4, 0.03), 4: (1e-15, 1e15, 0.2), 8: (1e-30, 1e30, 0.2)}


class Reading(NamedTuple):
    """One way to cut bytes into pixels. A pixel has a value for each channel."""

    dtype: np.dtype[Any]
    channels: int
    cost: float  # about the bits that a byte takes, written down as steps

    @property
    def pixel_bytes(self) -> int:
        return self.dtype.itemsize * self.channels

    def pixels(self, data: bytes) -> Array:
        return np.frombuffer(data, self.dtype).reshape(-1, self.channels)


def readings(sample: bytes) -> list[Reading]:
    """Every possible reading of the bytes, the cheapest first."""
    found = []
    for code, handicap in _DTYPES.items():
        for dtype in dict.fromkeys(np.dtype(order + code) for order in "<>"):
            values = np.frombuffer(sample, dtype)
            if not _is_possible(values):
                continue
            numbers, table_bits = _numbered(values) if dtype.kind == "f" else (values, 0)
            for channels, rarity in _CHANNELS.items():
                # A channel that is always 0 is the unused part of a wider value.
                if _viewed(values, "u").reshape(-1, channels).any(axis=0).all():
                    pixels = numbers.astype(float).reshape(-1, channels)
                    has_alpha = _has_alpha(values.reshape(-1, channels))
                    bits = (_step_bits(pixels, apart=has_alpha) + table_bits) / dtype.itemsize
                    doubt = 0.8 if has_alpha else _doubt_of_channels(pixels)
                    found.append(Reading(dtype, channels, bits * handicap * rarity * doubt))
    # Where the bits come close, it counts for a reading that each value is clearly like the next.
    close = 1.25 * min(reading.cost for reading in found)
    for n, reading in enumerate(found):
        if reading.cost <= close and (alike := likeness(reading.pixels(sample))) > 0.5:
            found[n] = reading._replace(cost=reading.cost * (1 - alike / 5))
    return sorted(found, key=lambda reading: reading.cost)


def sign_of_bytes(pixels: Array) -> str | None:
    """'u', 'i', or None if in doubt. A few values may settle it, so it wants a large sample.

    With the wrong sign, a gentle slope leaps from one end of the range to the other.
    """
    values = pixels.view("u1").astype(np.int16)
    unsigned, signed = (np.sum(np.abs(np.diff(x, axis=0)) > 224) for x in (values, values ^ 128))
    white, dark = np.sum(values > 247), np.sum((values > 0) & (values < 9))
    is_mask = not np.any(values == 254)
    if (is_mask or signed > values.size / 10_000) and white > 3 * dark + values.size / 100:
        return "u"  # white beside black, as in writing: it does leap
    if np.mean(values >= 128) > 0.9 and 128 <= values[values >= 112].min() < 132:
        return "i"  # values heap up where their range begins, and 128 is the least signed byte
    if max(unsigned, signed) > 2 * min(unsigned, signed):
        return "u" if unsigned < signed else "i"
    return None


def has_either_sign(values: Array) -> bool:
    """Integers that never set their top bit are the same, signed or unsigned."""
    return values.dtype.kind != "f" and bool(_viewed(values, "i").min() >= 0)


def _viewed(values: Array, kind: str) -> Array:
    return values.view(f"{values.dtype.str[0]}{kind}{values.itemsize}")


def _is_possible(values: Array) -> bool:
    if values.dtype.kind == "f":
        # Halves whose low byte is always 0 are small integers, read in the wrong byte order.
        is_swapped = values.itemsize == 2 and not np.any(_viewed(values, "u") % 256)
        return _are_usual_floats(values) and not is_swapped
    if values.itemsize >= 4 and _are_usual_floats(_viewed(values, "f")):
        return False  # a float's bits are as smooth as the float, but are no integer
    if values.dtype == "i1" and np.sum(values == -1) > 4 * np.sum(values == -2) + len(values) / 100:
        return False  # so many of -1 are 255: white
    # Where the sign makes no difference, one is enough: the usual one, unsigned only for bytes.
    return not has_either_sign(values) or (values.dtype.kind == "u") == (values.itemsize == 1)


def _has_alpha(pixels: Array) -> bool:
    """Whether the last of two or four channels is often opaque, where another is seldom so high."""
    if pixels.shape[1] not in (2, 4):
        return False
    opaque = (1, 255) if pixels.dtype.kind == "f" else (255, np.iinfo(pixels.dtype).max)
    is_top = pixels == (top := pixels[:, -1].max())
    shares = is_top.mean(axis=0)
    if float(top) not in opaque or shares[-1] < max(0.2, 2 * shares[:-1].min()):
        return False
    # The high half of a wider value is all ones too, just where that value is negative.
    return bool(np.mean(is_top[:, -1] == (pixels[:, -2] > top / 2)) < 0.9)


def _are_usual_floats(values: Array) -> bool:
    """Other bytes, read as floats, come out as 1e-41 or 1e+33. Two such may mark missing data."""
    low, high, share = _USUAL_FLOATS[values.itemsize]
    sizes = np.abs(np.unique(_viewed(values, "i")).view(values.dtype))
    with np.errstate(invalid="ignore"):
        usual = int(np.sum((low <= sizes) & (sizes <= high)))
        unusual = int(np.sum(sizes != 0)) - usual
    return unusual <= min(2, usual - 1) + share * usual


def _numbered(floats: Array) -> tuple[Array, float]:
    """Each float's place in a sorted table of those that occur, and its share of the table's bits.

    So floats that were made from a few hundred integers cost as little as the integers did.
    """
    bits = _viewed(floats, "i").astype(np.int64)
    magnitude = bits & (2 ** (8 * floats.itemsize - 1) - 1)  # it rises as the float does
    table, places = np.unique(np.where(bits < 0, -magnitude, magnitude), return_inverse=True)
    gaps = np.diff(table)
    gaps //= max(np.gcd.reduce(gaps), 1)  # digits that are never used are free
    return places, _bits(gaps.astype(float)) * len(table) / len(floats)


def _doubt_of_channels(pixels: Array) -> float:
    """Real channels show in the steps from value to value: unlike for each channel, or all long."""
    if pixels.shape[1] == 1:
        return 1
    across = np.diff(pixels.ravel(), prepend=pixels[0, 0]).reshape(pixels.shape)
    across, along = np.log1p(np.abs(across)), np.log1p(np.abs(np.diff(pixels, axis=0)))
    steps = across.mean(axis=0)
    if len(steps) == 2 and steps[1] < 0.9 * steps[0] - 0.1 and np.ptp(along.mean(axis=0)) < 0.1:
        return 0.85  # stereo: both sides move alike, and lie closer together than one step
    if steps.max() < along.mean(axis=0).max() - 0.1:
        return 1.2  # every step is shorter than that from pixel to pixel: it is one smooth series
    differ = explained(across, axis=0) > 10 / len(pixels) or across.mean() > along.mean() + 0.7
    return 1 if differ else 1.2


def explained(table: Array, axis: int) -> float:
    """The share of the variance that is left in the means along an axis. By chance, 1 / length."""
    return float(table.mean(axis=axis).var() / (table.var() + 1e-30))


def _step_bits(pixels: Array, apart: bool) -> float:
    """Bits for a value, by the best of a few ways to predict it. Channels may be coded apart."""
    steps = np.diff(pixels, axis=0)
    ways = [steps, np.diff(steps, axis=0)]  # it stays as it was; it goes on in a straight line
    if pixels.shape[1] > 1:
        ways += [np.diff(way, axis=1, prepend=0) for way in ways]  # and green errs as red did
    if apart:
        return min(sum(map(_bits, way.T)) / len(way.T) for way in ways)
    return min(map(_bits, ways))


def _bits(numbers: Array) -> float:
    """Bits for a whole number, written as its count of binary digits, and then the digits.

    Common counts get short codes, so that a count costs their entropy.
    """
    digits = np.frexp(numbers.ravel())[1]
    shares = np.bincount(digits) / max(digits.size, 1)
    entropy = -shares @ np.log2(shares, out=np.zeros_like(shares), where=shares > 0)
    return float(entropy + shares @ np.arange(len(shares)))


def levels(values: Array) -> Array:
    """Values as their rank from 0 to 1, which no outlier, NaN or fill value can upset."""
    with np.errstate(invalid="ignore"):
        values = values.astype(float)
    known = np.unique(values.ravel()[:: values.size // 1024 | 1])
    if len(known) < 16:  # it is mostly background, so look closer
        known = np.unique(values)
    return np.searchsorted(known, values) / len(known)


def likeness(pixels: Array) -> float:
    """The strongest correlation of a value with one of the next four. In noise it is 0."""
    ranks = levels(pixels)
    ranks -= ranks.mean(axis=0)
    strongest = max(abs(np.sum(ranks[lag:] * ranks[:-lag])) for lag in range(1, 5))
    return float(strongest / (np.sum(ranks**2) + 1e-9))
