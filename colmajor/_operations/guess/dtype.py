"""Score the dtypes and channel counts that some bytes may have.

The main evidence is how well the values compress. In an image or a recording a value is close to
the one before it, so the step between the two takes few bits. Read with a wrong item size or byte
order, the values jump about, and the steps take many. Other features settle what the bits leave
open: the channels, and whether an integer is signed.

The small constants in the features keep logarithms finite, and bring the features to similar
ranges. The network was trained with them, so none can change without training it again.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from colmajor._memory.dtypes import Array
from colmajor._operations.guess.network import (
    Features,
    clipped_log,
    correlation,
    explained_variance,
    fisher_z,
    log_probabilities,
    to_ranks,
)

_CODES = "u1", "i1", "i2", "u2", "i4", "u4", "i8", "f2", "f4", "f8"
_DTYPES = dict.fromkeys(np.dtype(order + code) for code in _CODES for order in "<>")
_CHANNELS = 1, 2, 3, 4  # grey or mono; stereo or complex; RGB; RGBA
_USUAL_FLOATS = {2: (5e-4, 3e4), 4: (1e-15, 1e15), 8: (1e-30, 1e30)}  # magnitudes, by item size
_FILL_VALUES = 2  # this many unusual floats are excused, since they may mark missing data
_NO_RIVAL_BITS = 99  # the cost of a rival that does not exist
_CLOSE_ODDS = 0.05  # against the best, for a dtype to fit about as well
_TOP_BIT = np.uint8(128)
# The bins of a histogram of `_top_bytes`, each with its first value.
_ZONES = {"bottom": 0, "low": 1, "lower": 4, "under": 124, "minus one": 127, "middle": 128}
_ZONES |= {"over": 129, "upper": 132, "high": 252, "top": 255}


class PixelFormat(NamedTuple):
    """One way to cut bytes into pixels. A pixel has a value of `dtype` for each channel."""

    dtype: np.dtype[Any]
    channels: int

    @property
    def pixel_bytes(self) -> int:
        return self.dtype.itemsize * self.channels

    def pixels(self, data: bytes) -> Array:
        """Return bytes as an array of pixels × channels."""
        return np.frombuffer(data, self.dtype).reshape(-1, self.channels)


def score_pixel_formats(sample: bytes, wide: bytes) -> dict[PixelFormat, float]:
    """Return the log probability of each pixel format that the bytes of `sample` may have.

    `wide` is a larger sample, in which rare values show.
    """
    return log_probabilities("dtype", pixel_format_features(sample, wide))


def pixel_format_features(sample: bytes, wide: bytes) -> dict[PixelFormat, Features]:
    """Return the features of each possible pixel format."""
    found: dict[PixelFormat, dict[str, float]] = {}
    costs = {}  # in bits for each byte
    for dtype in _possible_dtypes(sample, wide):
        values = np.frombuffer(sample, dtype)
        numbers, table_bits = _as_integers(values)
        ranks, top_bytes = to_ranks(values), _top_bytes(np.frombuffer(wide, dtype))
        shared = _value_features(values) | _half_features(values) | _range_features(top_bytes)
        for channels in _CHANNELS:
            pixel_format, pixels = PixelFormat(dtype, channels), _in_channels(numbers, channels)
            predictors = _step_bits(pixels)
            least = min(predictors.values())
            costs[pixel_format] = (least + table_bits) / dtype.itemsize + 0.01
            against_the_best = {
                name: clipped_log((bits + 0.1) / (least + 0.1), 1, 3)
                for name, bits in predictors.items()
            }
            found[pixel_format] = {
                f"{channels} channels": 1,
                **against_the_best,
                **shared,
                **_neighbour_features(_in_channels(ranks, channels)),
                **_channel_features(_in_channels(values, channels), pixels),
                **_jump_features(top_bytes, channels),
            }
    return {choice: found[choice] | _cost_features(choice, costs) for choice in found}


def least_bits_per_byte(sample: bytes) -> float:
    """Return the bits to which a byte compresses in the pixel format that suits it best."""
    costs = []
    for dtype in _possible_dtypes(sample, sample):
        numbers, table_bits = _as_integers(np.frombuffer(sample, dtype))
        steps = min(min(_step_bits(_in_channels(numbers, n)).values()) for n in _CHANNELS)
        costs.append((steps + table_bits) / dtype.itemsize)
    return min(costs)


def has_either_sign(values: Array) -> bool:
    """Return whether these are integers that are the same signed or unsigned: no top bit set."""
    return values.dtype.kind != "f" and bool(_view_as(values, "i").min() >= 0)


def lookalikes(
    best: PixelFormat, wide: bytes, scores: dict[PixelFormat, float]
) -> list[PixelFormat]:
    """Return the other byte order, and float16 for an integer or the reverse, if they fit too.

    Either may put the values in the same order, and so give the same picture: the other byte order
    if only one byte varies, and float16 if the sign does not. Or the network may be in doubt.
    """
    values = np.unique(np.frombuffer(wide, best.dtype))

    def fits(other: PixelFormat) -> bool:
        with np.errstate(invalid="ignore"):
            steps = np.diff(values.view(other.dtype).astype(float))
        keeps_order = bool((steps > 0).all() or (steps < 0).all())
        return keeps_order or scores[other] - scores[best] > math.log(_CLOSE_ODDS)

    found: dict[bool, PixelFormat] = {}  # the likeliest of each of the two kinds
    for other in sorted(scores, key=scores.__getitem__, reverse=True):
        if (other.dtype.itemsize, other.channels) != (best.dtype.itemsize, best.channels):
            continue
        is_swapped = other.dtype.byteorder != best.dtype.byteorder
        is_other_kind = (other.dtype.kind == "f") != (best.dtype.kind == "f")
        is_rival = not is_swapped and best.dtype.itemsize == 2 if is_other_kind else is_swapped
        if is_rival and fits(other):
            found.setdefault(is_swapped, other)
    return list(found.values())


def _possible_dtypes(sample: bytes, wide: bytes) -> Iterator[np.dtype[Any]]:
    """Yield the dtypes that are worth scoring."""
    for dtype in _DTYPES:
        if dtype.kind == "f":
            is_possible = _unusual_float_share(np.frombuffer(sample, dtype)) < 0.5
        else:  # where the sign makes no difference, the usual one is enough
            is_usual = dtype.kind == ("u" if dtype.itemsize == 1 else "i")
            is_possible = is_usual or not has_either_sign(np.frombuffer(wide, dtype))
        if is_possible:
            yield dtype


def _in_channels(values: Array, channels: int) -> Array:
    """Return values as pixels × channels, in F order: NumPy is slow along an axis of 2 or 3."""
    return np.asfortranarray(values.reshape(-1, channels))


def _view_as(values: Array, kind: str) -> Array:
    """Return a view as the kind "i", "u" or "f", with the same item size and byte order."""
    return values.view(f"{values.dtype.str[0]}{kind}{values.itemsize}")


def _unusual_float_share(values: Array) -> float:
    """Return the share of the different values that, read as floats, are implausible.

    Bytes that hold something else come out as 1e-41 or 1e+33.
    """
    low, high = _USUAL_FLOATS[values.itemsize]
    sizes = np.abs(np.unique(_view_as(values, "i")).view(_view_as(values, "f").dtype))
    with np.errstate(invalid="ignore"):
        usual = int(np.sum((low <= sizes) & (sizes <= high)))
        unusual = int(np.sum(sizes != 0)) - usual
    excused = min(_FILL_VALUES, usual - 1)
    return max(unusual - excused, 0) / max(usual + unusual, 1)


def _as_integers(values: Array) -> tuple[Array, float]:
    """Return the values as whole numbers, and the bits per value that it takes to undo that.

    A float is replaced by its place in a sorted table of those that occur, and the table has to be
    paid for. So floats that were made from a few hundred integers cost as little as the integers
    did.
    """
    if values.dtype.kind != "f":
        return values.astype(float), 0
    bits = _view_as(values, "i").astype(np.int64)
    magnitude = bits & (2 ** (8 * values.itemsize - 1) - 1)  # it rises as the float does
    table, places = np.unique(np.where(bits < 0, -magnitude, magnitude), return_inverse=True)
    gaps = np.diff(table)
    gaps //= max(np.gcd.reduce(gaps), 1)  # digits that are never used are free
    return places.astype(float), _bits_per_number(gaps.astype(float)) * len(table) / len(values)


def _step_bits(pixels: Array) -> dict[str, float]:
    """Return the bits per value that are left by each of a few ways to predict it."""
    steps = np.diff(pixels, axis=0)
    bends = np.diff(steps, axis=0)
    errors = {"it stays": steps, "it goes straight on": bends}
    if pixels.shape[1] > 1:
        errors["it steps as the channel before"] = np.diff(steps, axis=1, prepend=0)
        errors["it bends as the channel before"] = np.diff(bends, axis=1, prepend=0)
    return {name: _bits_per_number(error) for name, error in errors.items()}


def _bits_per_number(numbers: Array) -> float:
    """Return the mean bits that it takes to write down one of these whole numbers.

    A number is written as its count of binary digits, and then the digits. Common counts get short
    codes, so that a count costs their entropy.
    """
    shares = np.bincount(_bit_lengths(numbers).ravel("K")) / max(numbers.size, 1)
    entropy = -shares @ np.log2(shares, out=np.zeros_like(shares), where=shares > 0)
    return float(entropy + shares @ np.arange(len(shares)))


def _bit_lengths(numbers: Array) -> Array:
    """Return the count of binary digits in each whole number."""
    digits: Array = np.frexp(numbers)[1]
    return digits


def _cost_features(pixel_format: PixelFormat, costs: dict[PixelFormat, float]) -> dict[str, float]:
    """Return how a pixel format's bits compare with the fewest among each kind of rival."""
    dtype, channels = pixel_format
    size = dtype.itemsize
    others = [other for other in costs if other != pixel_format]
    rivals = {
        "any": others,
        "one channel": [PixelFormat(dtype, 1)],
        "other channels": [other for other in others if other.dtype == dtype],
        "the other byte order": [PixelFormat(dtype.newbyteorder(), channels)],
        "narrower": [other for other in others if other.dtype.itemsize < size],
        "wider": [other for other in others if other.dtype.itemsize > size],
        "other pixels": [
            other for other in others if other.pixel_bytes != pixel_format.pixel_bytes
        ],
    }
    found = {"bits": math.log(costs[pixel_format])}
    for name, group in rivals.items():
        cheapest = min((costs.get(other, math.inf) for other in group), default=_NO_RIVAL_BITS)
        ratio = costs[pixel_format] / cheapest
        found[f"costlier than {name}"] = math.asinh(20 * clipped_log(ratio, 0.25, 4))
    return found


def _value_features(values: Array) -> dict[str, float]:
    """Return the features that depend neither on the channels nor on the values' order."""
    whole, size = _view_as(values, "u"), values.itemsize
    lowest = np.bincount(whole.astype(np.uint8))  # how often each value of that byte occurs
    highest = np.bincount((whole >> 8 * (size - 1)).astype(np.uint8))
    return {
        "always": 1,
        f"{size} bytes": 1,
        f"kind {values.dtype.kind}": 1,
        "unusual as floats": clipped_log(_unusual_float_share(values), 1e-3, 1) if size > 1 else 0,
        "different values": math.log(1 + np.count_nonzero(np.diff(np.sort(whole)))),
        "different lowest bytes": math.log(np.count_nonzero(lowest)),
        "different highest bytes": math.log(np.count_nonzero(highest)),
        "commonest lowest byte": math.log(lowest.max() / len(values)),
        "commonest highest byte": math.log(highest.max() / len(values)),
        "zeros": float(np.mean(whole == 0)),
    }


def _half_features(values: Array) -> dict[str, float]:
    """Return the features that tell one wide value from two narrow ones.

    The low half of a wide value is rough, and unlike the high half. Two channels are not. And a
    float's digits begin with a small one more often than with a large one (Benford's law).
    """
    if values.itemsize == 1:
        return {}
    whole, half = _view_as(values, "u"), 4 * values.itemsize
    low, high = (part.astype(f"i{half // 8}").astype(float) for part in (whole, whole >> half))
    low_steps, high_steps = np.diff(low), np.diff(high)
    low_bits, high_bits = _bits_per_number(low_steps), _bits_per_number(high_steps)
    # Count the first four bits of the mantissas. Every count starts at 9, so that none is 0.
    mantissa_bits = np.finfo(f"f{values.itemsize}").nmant
    leading = (whole[whole != 0] >> (mantissa_bits - 4)) & 0b1111
    first = np.bincount(leading.astype(int), minlength=16) + 9
    return {
        "halves step alike": fisher_z(correlation(low_steps, high_steps)),
        "low half is rougher": clipped_log((low_bits + 0.1) / (high_bits + 0.1), 0.1, 30),
        "bits of the low half": low_bits / half,
        "small first digits": math.asinh(4 * math.log(first[:2].sum() / first[-2:].sum())),
        "uneven first digits": clipped_log(first.std() / first.mean(), 0.01, 4),
    }


def _neighbour_features(ranks: Array) -> dict[str, float]:
    """Return how strongly values correlate with their neighbours, and channels with the next."""
    flat, pixels = ranks.ravel() - ranks.mean(), ranks - ranks.mean(axis=0)
    steps = np.diff(ranks, axis=0)
    together = [correlation(a, b) for a, b in zip(steps.T, steps.T[1:], strict=False)] or [0]
    found = {
        "like the next value": correlation(flat[1:], flat[:-1]),
        "like the next pixel": correlation(pixels[1:], pixels[:-1]),
        "like the next but one": correlation(pixels[2:], pixels[:-2]),
        "steps like the next": correlation(steps[1:], steps[:-1]),
        "channels that step most alike": max(together),
        "channels that step least alike": min(together),
    }
    return {name: fisher_z(value) for name, value in found.items()}


def _channel_features(values: Array, numbers: Array) -> dict[str, float]:
    """Return the features that tell real channels from imagined ones.

    Real ones show in the steps from each value to the next in memory: these are long, or differ
    from channel to channel. `values` and `numbers` are the same pixels, before and after
    `_as_integers`.
    """
    # The bits of each step: across to the next value in memory, and along to the next pixel.
    flat_steps = np.diff(numbers.ravel(), prepend=numbers[0, 0])
    across = _in_channels(_bit_lengths(flat_steps), values.shape[1])
    along = _bit_lengths(np.diff(numbers, axis=0))
    # Their means for each channel: of the steps into it from another, and of those within it.
    into, within = (np.log(digits.mean(axis=0) + 0.05) for digits in (across, along))
    found = {"still": float(np.mean(along == 0))}
    if values.shape[1] == 1:
        return found
    # An alpha channel is mostly one of these two values.
    opaque = (1, 255) if values.dtype.kind == "f" else (255, np.iinfo(values.dtype).max)
    with np.errstate(invalid="ignore"):
        is_opaque = ((values == opaque[0]) | (values == opaque[1])).mean(axis=0)
    gaps = {
        "step to the first channel": into[0] - within.mean(),
        "shortest step to another": into[1:].min() - within.mean(),
        "longest step to another": into[1:].max() - within.mean(),
        "first channel is rougher": within[0] - within.mean(),
        "last channel is rougher": within[-1] - within.mean(),
        "channels differ in roughness": np.ptp(within),
    }
    return found | {
        **{name: math.asinh(10 * gap) for name, gap in gaps.items()},
        "channels differ in steps": clipped_log(
            explained_variance(across, 0) * len(across), 1, 1e4
        ),
        "last channel is opaque": is_opaque[-1],
        "another is opaque": is_opaque[:-1].min(),
        "empty channels": 1 - _view_as(values, "u").any(axis=0).mean(),
    }


def _top_bytes(values: Array) -> Array:
    """Return the highest byte of each integer, as 0 for the least and 255 for the greatest."""
    if values.dtype.kind == "f":
        return np.empty(0, np.uint8)
    size = values.itemsize
    highest = values.view(np.uint8)[size - 1 if values.dtype.str[0] == "<" else 0 :: size]
    return highest ^ _TOP_BIT if values.dtype.kind == "i" else highest.copy()


def _range_features(top_bytes: Array) -> dict[str, float]:
    """Return a coarse histogram of the integers.

    With the wrong sign, it is cut off in the middle and not at the ends.
    """
    counts = np.add.reduceat(np.bincount(top_bytes, minlength=256), list(_ZONES.values()))
    return {zone: _log_share(count, top_bytes) for zone, count in zip(_ZONES, counts, strict=True)}


def _jump_features(top_bytes: Array, channels: int) -> dict[str, float]:
    """Return how often neighbours differ by most of the range, with this sign and the other.

    With the wrong sign, a gentle slope jumps from one end of the range to the other.
    """
    found = {}
    for name, each in ("leaps", top_bytes), ("leaps with the other sign", top_bytes ^ _TOP_BIT):
        a, b = each[channels:], each[:-channels]
        steps = np.maximum(a, b) - np.minimum(a, b)
        found[name] = _log_share(np.count_nonzero(steps > 128), top_bytes)  # half of the range
        found[f"long {name}"] = _log_share(np.count_nonzero(steps > 224), top_bytes)  # 7/8 of it
    return found


def _log_share(count: int | np.integer, whole: Array) -> float:
    """Return `count` as a share of `whole`, on a scale on which one in a million still shows."""
    return math.log1p(1e6 * count / max(len(whole), 1))
