"""How long are the rows? Each is like the one before, so the values hold an echo of themselves.

A musical note has an echo too. So the values are folded into rows at each echo's delay, to see
whether that makes a picture. In a volume, each plane echoes the one before in the same way.
All values here are `levels`, from 0 to 1.
"""

import math

import numpy as np

from colmajor.tools._guess_dtype import Array, explained

_SHORTEST = 5  # anything shorter is taken for channels
_TRIED = 8
_LOOKED_AT = 1 << 17  # values, to judge each length by

# A logistic model: the log odds of a row length, against no rows, are these times its `signs`.
# benchmarks/fit_guess.py finds them.
_WEIGHTS = {
    "always": -1.74,
    "echo": 2.98,
    "echo of a part": -1.15,
    "fills the file": 3.98,
    "wider than high": -2.30,
    "rows differ": 1.52,
    "columns differ": 0.83,
    "seam": 2.19,
    "drift": 2.22,
    "roughness": 3.79,
    "swell": -5.22,
}


def echoes(stretches: list[Array]) -> dict[int, float]:
    """The strength of the clearest echoes, by their delay. A photograph's is about 0.5.

    They are peaks of the cepstrum. That is the autocorrelation, but made from the logarithm of the
    spectrum, so that a few broad shapes do not drown the detail.
    """
    length = len(stretches[0])
    if length < 4 * _SHORTEST:
        return {}
    size = 1 << (length - 1).bit_length()  # the FFT is quickest on a power of two
    power = sum(np.abs(np.fft.rfft(np.diff(values), size)) ** 2 for values in stretches)
    cepstrum = np.fft.irfft(np.log(power + np.mean(power) / 1000 + 1e-30))
    beside = (np.roll(cepstrum, 2) + np.roll(cepstrum, -2)) / 2
    peaks = (cepstrum - np.maximum(beside, 0))[: length // 2 + 1]
    peaks[:_SHORTEST] = 0
    chance = np.median(np.abs(peaks))
    delays = np.flatnonzero(peaks > max(6 * chance, peaks.max() / 6))
    strongest = delays[np.argsort(-peaks[delays])[:_TRIED]]
    return {int(delay): float(peaks[delay]) for delay in strongest}


def row_lengths(stretches: list[Array], count: int) -> list[int | None]:
    """Row lengths for `count` pixels, the likeliest first. None stands for a series: no rows."""
    odds: dict[int | None, float] = {None: 0}
    for length, found in signs(stretches, count).items():
        odds[length] = sum(weight * found[name] for name, weight in _WEIGHTS.items())
    return sorted(odds, key=odds.__getitem__, reverse=True)


def signs(stretches: list[Array], count: int) -> dict[int, dict[str, float]]:
    """For the delay of each echo, what speaks for or against rows of that length."""
    strengths, found = echoes(stretches), {}
    for length, strength in strengths.items():
        # A plane is a multiple of a row, and its echo may be the stronger: it speaks for the row.
        multiple = max(strengths[other] for other in strengths if other % length == 0)
        parts = [strengths[other] for other in strengths if other < length and length % other == 0]
        found[length] = _looks(stretches[-1], length) | {
            "always": 1,
            "echo": _log(multiple, 0.005, 1),
            "echo of a part": _log(max(parts, default=0) / strength, 0.1, 1),
            "fills the file": float(count % length == 0),
            "wider than high": _log(length**2 / count, 1, 100),
        }
    return found


def _looks(values: Array, length: int) -> dict[str, float]:
    """How much the values look like a picture, in rows of this length."""
    wanted = max(_LOOKED_AT, 8 * length)
    values = values[max(len(values) - wanted, 0) // 2 :][:wanted]
    rows, steps = _folded(values, length), np.diff(values, prepend=values[0])
    across = _folded(np.abs(steps), length) + 1e-9
    edges, typical = across / across.mean(axis=1, keepdims=True), across.mean()
    block = min(512, len(values) // 4)
    loudness = _folded(np.abs(steps), max(block, length)).mean(axis=1)
    return {
        # The periods of a note all have the same mean, even more so than rows of noise.
        "rows differ": _log(explained(rows, axis=1) * length, 0.001, 1),
        "columns differ": _log(explained(rows, axis=0) * len(rows), 0.5, 100),
        # Where a picture's right edge meets its left one, the values leap.
        "seam": _log((edges.mean(axis=0).max() - 1) * len(rows) ** 0.5, 1, 100),
        # Sound keeps to its middle, moves in smooth waves, and grows louder and softer.
        "drift": _log(explained(_folded(values, block), axis=1), 1e-4, 0.3),
        "roughness": _log(np.abs(np.diff(steps)).mean() / typical, 0.1, 2),
        "swell": _log(loudness.std() / typical, 0.15, 2),
    }


def _log(value: float, least: float, most: float) -> float:
    """Bounded, so that no sign can outvote all the others."""
    return math.log(min(max(value, least), most))


def _folded(values: Array, length: int) -> Array:
    return values[: len(values) // length * length].reshape(-1, length)


def plane_height(columns: Array, rows: int, row: int, spare: int) -> int | None:
    """The rows in a plane, from some columns. `spare` of all the `rows` may be a header."""
    heights = [height for height, strength in echoes(list(columns.T)).items() if strength > 0.15]
    # Unrelated pictures, such as digits, have no echo. But they are often square, and framed alike.
    if len(columns) >= 16 * row:
        profiles = _folded(columns.mean(axis=1), row)
        heights += [row] * (explained(profiles, axis=0) * len(profiles) > 8)
    fitting = [height for height in heights if rows % height <= spare and 2 * height <= rows]
    return min((height for height in fitting if fitting[0] % height == 0), default=None)
