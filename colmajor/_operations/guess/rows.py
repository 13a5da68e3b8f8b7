"""Score the row lengths that some pixels may have.

Each row of an image is like the one before, so the values correlate with themselves at a lag of one
row. The names of the features call such a peak an echo. A musical note has one too, so the values
are also cut into rows of each likely length, to see whether that makes an image. In a volume, each
plane is like the one before in the same way.

All values here are ranks from 0 to 1. The small constants in the features keep logarithms finite,
and bring the features to similar ranges. The network was trained with them.
"""

import math
from functools import cached_property

import numpy as np

from colmajor._memory.dtypes import Array
from colmajor._operations.guess.dtype import PixelFormat
from colmajor._operations.guess.network import (
    TINY,
    Features,
    clipped_log,
    correlation,
    explained_variance,
    fisher_z,
    log_probabilities,
)
from colmajor._operations.guess.sample import Sample

_SHORTEST_ROW = 5  # anything shorter is taken for channels
_MIN_PIXELS = 4 * _SHORTEST_ROW  # fewer show no period
_MAX_CLEAR_LAGS = 8
_IMAGE_VALUES = 1 << 17  # this many are cut into rows, to judge each length
_LARGEST_TRIAL_DIVISOR = 1 << 18
_PLANE_PEAK = 0.15  # the least peak of the cepstrum that counts as a plane
_MIN_SQUARE_PLANES = 16  # it takes this many to tell that planes are square
_SQUARE_PLANE_EVIDENCE = 8  # how many times more alike than by chance they must then be


def score_row_lengths(sample: Sample, pixel_format: PixelFormat) -> dict[int | None, float]:
    """Return the log probability of each row length. None stands for a series, with no rows."""
    return log_probabilities("rows", row_features(sample, pixel_format))


def row_features(sample: Sample, pixel_format: PixelFormat) -> dict[int | None, Features]:
    """Return the features of each row length that is worth trying. None has no features."""
    count = sample.size // pixel_format.pixel_bytes
    if count < _MIN_PIXELS:
        return {None: {}}
    long_runs = sample.long_runs(pixel_format)
    periodicity = Periodicity(list(long_runs.values()))
    after, values = long_runs.popitem()
    shared = {"always": 1, f"{pixel_format.channels} channels": 1} | _series_features(values)
    found: dict[int | None, dict[str, float]] = {}
    for length in _lengths_to_try(periodicity, count):
        row_bytes = length * pixel_format.pixel_bytes
        spare = sample.size % row_bytes
        found[length] = {
            **shared,
            **_period_features(periodicity, length),
            **_image_features(values, after, length),
            "length": clipped_log(length, 1, 4096),
            "round": math.log(math.gcd(length, 1 << 10)),
            "round in tens": float(length % 10 == 0),
            "wider than high": clipped_log(length**2 / count, 1e-4, 1e3),
            "square": float(count // length == length),
            "fills the file": float(count % length == 0),
            "square planes": float(count % length**2 < length) * math.log(length),
            "spare bytes": math.log1p(spare),
            "spare share of a row": clipped_log(spare / row_bytes, 0.01, 1),
        }
    for name in ("echo", "like the row above", "steps as the row above", "seam", "columns differ"):
        best = max((each[name] for each in found.values()), default=0)
        for each in found.values():
            each[f"{name}, against the best"] = math.asinh(5 * (each[name] - best))
    return {None: {}, **found}


def plane_height(columns: Array, rows: int, row: int, spare: int) -> int | None:
    """Return the number of rows in a plane of a volume, or None if there seem to be no planes.

    `columns` is a sample of rows × columns. The file has `rows` rows of `row` pixels, of which the
    first `spare` may be a header.
    """
    if len(columns) < _MIN_PIXELS:
        return None
    periodicity = Periodicity(list(columns.T))
    heights = [lag for lag in periodicity.clear_lags if periodicity.peaks[lag] > _PLANE_PEAK]
    # Unrelated images, such as digits, give no peak. But they are often square, and framed alike.
    if len(columns) >= _MIN_SQUARE_PLANES * row:
        profiles = _in_rows(columns.mean(axis=1), row)
        if explained_variance(profiles, axis=0) * len(profiles) > _SQUARE_PLANE_EVIDENCE:
            heights.append(row)
    fitting = [height for height in heights if rows % height <= spare and 2 * height <= rows]
    # The strongest may be a multiple of the true height.
    return min((height for height in fitting if fitting[0] % height == 0), default=None)


class Periodicity:
    """How strongly some series of one length repeat themselves, at each lag.

    Attributes
    ----------
    of_steps : array
        The autocorrelation of the steps from each value to the next, by lag.
    cepstrum : array
        The same, but made from the logarithm of the spectrum, so that a few broad shapes do not
        drown the detail. A photograph's has a peak of about 0.5 at the length of a row.
    peaks : array
        How far the cepstrum rises above its surroundings.
    noise_floor : float
        The size that `peaks` has by chance.
    clear_lags : list of int
        The lags whose peaks stand out, the strongest first.
    """

    def __init__(self, series: list[Array]) -> None:
        self._series, self._longest = series, len(series[0]) // 2
        # The root keeps a few great steps, as at a star or in a header, from drowning the others.
        steps = [np.diff(values) for values in series]
        power = _power_spectrum([np.sign(step) * np.abs(step) ** 0.5 for step in steps])
        self.of_steps = _autocorrelation(power)
        self.cepstrum = np.fft.irfft(np.log(power + np.mean(power) / 1000))
        beside = (np.roll(self.cepstrum, 2) + np.roll(self.cepstrum, -2)) / 2
        self.peaks = (self.cepstrum - np.maximum(beside, 0))[: self._longest + 1]
        self.peaks[:_SHORTEST_ROW] = 0
        self.noise_floor = float(np.median(np.abs(self.peaks))) + 1e-9
        least = max(6 * self.noise_floor, self.peaks.max() / 6)
        standing_out = np.flatnonzero(self.peaks > least)
        self.clear_lags = self.strongest(self.peaks, standing_out, _MAX_CLEAR_LAGS)

    @cached_property
    def of_values(self) -> Array:
        """The autocorrelation of the values themselves, by lag."""
        centred = [values - values.mean() for values in self._series]
        return _autocorrelation(_power_spectrum(centred))

    def strongest(self, measure: Array, lags: Array, count: int) -> list[int]:
        """Return the `count` lags at which `measure` is greatest, of those that may be a row."""
        lags = lags[(lags >= _SHORTEST_ROW) & (lags <= self._longest)]
        return [int(lag) for lag in lags[np.argsort(-measure[lags])[:count]]]

    def strength(self, *lags: int) -> float:
        """Return the highest peak at any of these lags against the noise floor, as a feature."""
        peaks = [self.peaks[lag] for lag in lags if lag < len(self.peaks)]
        return math.asinh(max(peaks, default=0) / self.noise_floor / 3)


def _power_spectrum(series: list[Array]) -> Array:
    """Return the sum of the power spectra of some series of one length."""
    size = 1 << (len(series[0]) - 1).bit_length()  # the FFT likes a power of two
    power: Array = np.sum([np.abs(np.fft.rfft(values, size)) ** 2 for values in series], axis=0)
    return power + TINY


def _autocorrelation(power: Array) -> Array:
    """Return the autocorrelation at each lag, given a power spectrum."""
    sums = np.fft.irfft(power)
    return sums / float(sums[0])


def _lengths_to_try(periodicity: Periodicity, count: int) -> list[int]:
    """Return the row lengths that are worth scoring, for a file of `count` pixels.

    The clear peaks are not enough: a plane is a multiple of a row, and its peak may drown the
    row's. Noise may drown both. So the divisors of the strongest lag, and of the file, are tried
    too.
    """
    lengths = [*periodicity.clear_lags, math.isqrt(count)]
    for measure in periodicity.cepstrum, periodicity.of_values:
        maxima = np.flatnonzero((measure > np.roll(measure, 1)) & (measure >= np.roll(measure, -1)))
        best = periodicity.strongest(measure, maxima, 3)
        lengths += best + periodicity.strongest(measure, _divisors(count), 3)
        for lag in best[:1]:  # rows may slant, and a camera's odd ones be unlike its even ones
            lengths += [lag - 1, lag + 1, lag // 2]
            lengths += periodicity.strongest(measure, _divisors(lag)[:-1], 2)
    lengths += periodicity.strongest(periodicity.peaks, _divisors(count), 3)
    return periodicity.strongest(periodicity.peaks, np.unique(lengths), len(lengths))


def _divisors(number: int) -> Array:
    """Return the divisors of a number in rising order. Of a huge one, the middle are left out."""
    small = np.arange(1, min(math.isqrt(number), _LARGEST_TRIAL_DIVISOR) + 1)
    small = small[number % small == 0]
    return np.union1d(small, number // small)


def _period_features(periodicity: Periodicity, length: int) -> dict[str, float]:
    """Return how strongly the values repeat after `length`, and after related lags."""
    clear_lags = periodicity.clear_lags
    # Five lags: [2] is the length itself, [1::2] are one off, and [::4] are two off. Rows of a
    # length that is slightly wrong make a slanted image.
    around = range(length - 2, length + 3)
    alike = periodicity.of_steps.take(around)
    unlike = 1.0001 - periodicity.of_values.take(around)
    shorter = [other for other in clear_lags if other < length - 2]
    multiples = [other for other in clear_lags if other > length and other % length == 0]
    return {
        "echo": periodicity.strength(length),
        "broad echo": math.asinh(periodicity.cepstrum[length] / periodicity.noise_floor / 3),
        "strength": clipped_log(periodicity.peaks[length], 0.002, 1),
        "second echo": periodicity.strength(2 * length),
        "third echo": periodicity.strength(3 * length),
        "echo of a multiple": periodicity.strength(*multiples),
        "echo of a part": periodicity.strength(*_divisors(length)[:-1]),
        "echo beside it": periodicity.strength(length - 1, length + 1),
        "echo of something shorter": periodicity.strength(*shorter),
        "steps as the row above": math.asinh(10 * alike[2]),
        "better than a slant": math.asinh(50 * (alike[2] - alike[1::2].max())),
        "better than a steep slant": math.asinh(20 * (alike[2] - alike[::4].mean())),
        "values as the row above": -math.log(unlike[2]),
        "values better than a slant": math.asinh(20 * math.log(unlike[1::2].min() / unlike[2])),
    }


def _series_features(values: Array) -> dict[str, float]:
    """Return the features that tell a recording from an image.

    Sound keeps to its middle, moves in smooth waves, and grows louder and softer.
    """
    steps, block = np.diff(values), min(512, len(values) // 4)
    sizes, centred = np.abs(steps), values - values.mean()
    typical = sizes.mean() + 1e-9
    return {
        "drift": clipped_log(explained_variance(_in_rows(values, block), axis=1), 1e-4, 0.5),
        "roughness": clipped_log(np.abs(np.diff(steps)).mean() / typical, 0.1, 2),
        "swell": clipped_log(_in_rows(sizes, block).mean(axis=1).std() / typical, 0.03, 3),
        "like the next": fisher_z(correlation(centred[1:], centred[:-1])),
        "still": float(np.mean(steps == 0)),
    }


def _image_features(values: Array, after: int, length: int) -> dict[str, float]:
    """Return how much the values look like an image, in rows that end where the file does.

    `after` is the number of pixels between the last of the values and the end of the file.
    """
    # Take some rows from the middle. They begin where a row does if there are values to spare
    # for that, and else the true rows begin at the column `edge`.
    count = min(max(_IMAGE_VALUES // length, 8), len(values) // length)
    spare = len(values) - count * length
    start = max(spare // 2, 0)
    start = min(start + (len(values) + after - start) % length, spare)
    middle = values[start : start + count * length]
    rows, edge = middle.reshape(-1, length), (len(values) + after - start) % length
    across = np.abs(np.diff(middle, prepend=middle[0])).reshape(rows.shape) + 1e-9
    down, second_down = (np.abs(rows - np.roll(rows, n, 0))[1:].mean() + 1e-9 for n in (1, 2))
    # At the seam, where the right edge meets the left one, the values jump, or a margin is calm.
    jumps = np.roll((across / across.mean(axis=1, keepdims=True)).mean(axis=0), -edge)
    return {
        "like the row but one above": clipped_log(down / second_down, 0.3, 3),
        "steps differ by column": clipped_log(
            explained_variance(np.diff(rows), axis=0) * count, 0.1, 1000
        ),
        "like the row above": -clipped_log(down / (rows.std() + 1e-9), 0.01, 2),
        "rougher down than across": clipped_log(down / across.mean(), 0.1, 30),
        # The periods of a note all have the same mean, even more so than rows of noise.
        "rows differ": clipped_log(explained_variance(rows, axis=1) * length, 0.001, 100),
        "columns differ": clipped_log(explained_variance(rows, axis=0) * count, 0.05, 1000),
        "seam": math.asinh((jumps[0] - 1) * count**0.5),
        "seam against its sides": clipped_log(jumps[0] / max(jumps[1], jumps[-1]), 0.1, 30),
        "seam elsewhere": math.asinh((jumps[1:].max() - 1) * count**0.5),
        "calm margin": clipped_log(min(jumps[1], jumps[-1]), 0.01, 3),
        "calm elsewhere": clipped_log(jumps[length // 4 : -length // 4].min(), 0.01, 1),
    }


def _in_rows(values: Array, length: int) -> Array:
    """Return the values in rows of `length`, without any that are left over."""
    return values[: len(values) // length * length].reshape(-1, length)
