"""Find the weights of colmajor/tools/_guess_rows.py, on the tuning set of bench_guess.py.

Each dump is read in its true dtype. The weights make its true row length, or none, the likeliest.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
from bench_guess import dumps, row_and_channels
from guess_data import TUNING, arrays

import colmajor as cm
from colmajor.storage import Buffer
from colmajor.tools._guess_dtype import Reading
from colmajor.tools._guess_rows import _WEIGHTS, signs
from colmajor.tools._guess_sample import Sample, grey

CAUTION = 0.3  # how hard the weights are drawn towards 0


def scarce(folder):
    """Kinds that the packages hold too few of: stacks of small pictures, masks and held notes."""
    digits = cm.idx.read(cm.course.sample("digits-images-idx3-ubyte.gz"))
    for count in (30, 100, 300):
        yield f"{count} digits", digits[-count:]
    random = np.random.default_rng(0)
    for number in range(12):
        turns = np.arange(random.integers(8000, 90_000)) * 2 * np.pi / random.uniform(20, 300)
        note = sum(random.random() * np.sin(k * turns + k) / k for k in range(1, 2 + number))
        note += np.sin(turns * random.uniform(0.97, 1.03)) * (number % 2)  # it beats
        yield f"note {number}", note + random.normal(0, 10 ** random.uniform(-3, -1), len(note))
    for name, photo in arrays({"opencv-doc": TUNING["opencv-doc"]}, folder):
        if photo.ndim == 3:
            green = photo[..., 1]
            yield f"mask of {name}", (green > np.quantile(green, 0.7)).astype("u1")


def examples(folder):
    """For each dump, a row of signs for each choice, and the place of the true one."""
    for name, array in itertools.chain(arrays(TUNING, folder), scarce(folder)):
        for values, head in dumps(name, array):
            data = memoryview(head + values.tobytes())
            sample = Sample(Buffer(name, data), len(data))
            row, channels = row_and_channels(values.shape)
            size = (reading := Reading(values.dtype, channels, 0)).pixel_bytes
            if stretches := [grey(reading.pixels(part)) for part in sample.stretches(size)]:
                choices = {None: dict.fromkeys(_WEIGHTS, 0)} | signs(stretches, len(data) // size)
                if row in choices:
                    table = [[found[sign] for sign in _WEIGHTS] for found in choices.values()]
                    yield np.array(table), list(choices).index(row)


def fit(cases):
    """Newton's method on the likelihood."""
    weights = np.zeros(len(_WEIGHTS))
    for _ in range(30):
        slope, bend = -CAUTION * weights, CAUTION * np.eye(len(weights))
        for table, true in cases:
            odds = table @ weights
            chances = np.exp(odds - np.logaddexp.reduce(odds))
            centred = table - chances @ table
            slope += centred[true]
            bend += centred.T * chances @ centred
        weights += 0.7 * np.linalg.solve(bend, slope)
    return weights


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path.home() / ".cache/colmajor/guess")
    for sign, weight in zip(_WEIGHTS, fit(list(examples(parser.parse_args().folder))), strict=True):
        print(f'    "{sign}": {weight:.2f},')


if __name__ == "__main__":
    main()
