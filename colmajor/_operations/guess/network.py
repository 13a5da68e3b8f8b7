"""Score several choices, such as dtypes or row lengths, by their features.

A feature is a number that is measured on the data. No single one decides, and what one means often
depends on another, so they go through a neural network with one hidden layer. Its weights are in
weights.json, under the names of the features. After a change to a feature, run
benchmarks/fit_guess.py to train them again.

The statistics that many features share are here too.
"""

import json
import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from colmajor._memory.dtypes import Array

Features = Mapping[str, float]
Choice = TypeVar("Choice")

WEIGHTS_FILE = Path(__file__).with_name("weights.json")
TINY = 1e-30  # added to a divisor that may be 0
_RANK_SAMPLES = 1024
_FEW_VALUES = 16


def log_probabilities(question: str, choices: Mapping[Choice, Features]) -> dict[Choice, float]:
    """Return the logarithm of the probability that each choice is the true one.

    `question` names the network: "dtype" or "rows". A feature that a choice lacks counts as 0.
    """
    network = _networks()[question]
    table = [[features.get(name, 0) for name in network["in"]] for features in choices.values()]
    hidden = np.maximum(np.array(table) @ list(network["in"].values()), 0)
    logits = hidden @ network["out"]
    return dict(zip(choices, logits - np.logaddexp.reduce(logits), strict=True))  # log softmax


@cache
def _networks() -> Any:
    """Read the weights of both networks, once."""
    return json.loads(WEIGHTS_FILE.read_bytes())


def clipped_log(value: float, least: float, most: float) -> float:
    """Return the logarithm of a value, clipped so that no feature can outvote all the others."""
    return math.log(min(max(value, least), most))


def explained_variance(table: Array, axis: int) -> float:
    """Return the share of a table's variance that is left in its means along an axis.

    For noise it is about 1 divided by the length of that axis.
    """
    return float(table.mean(axis=axis).var() / (table.var() + TINY))


def correlation(a: Array, b: Array) -> float:
    """Return the correlation coefficient of two series whose means are 0."""
    a, b = a.ravel("F"), b.ravel("F")
    return float(np.vdot(a, b) / (math.sqrt(np.vdot(a, a) * np.vdot(b, b)) + TINY))


def fisher_z(coefficient: float) -> float:
    """Return Fisher's transform of a correlation, which tells 0.99 well from 0.999.

    The factor keeps it finite for a perfect correlation.
    """
    return math.atanh(0.999 * coefficient)


def to_ranks(values: Array) -> Array:
    """Return each value's rank, scaled to run from 0 to 1.

    Unlike the values, ranks are not upset by an outlier, a NaN or a fill value. To save time, a
    value is ranked among a sample of the others.
    """
    with np.errstate(invalid="ignore"):
        values = values.astype(float)
    step = values.size // _RANK_SAMPLES | 1  # odd, and so never 0
    known = np.unique(values.ravel()[::step])
    if len(known) < _FEW_VALUES:  # it is mostly background, so look closer
        known = np.unique(values)
    return np.searchsorted(known, values) / len(known)


def neighbour_correlation(pixels: Array) -> float:
    """Return the strongest correlation of a pixel with one of the next four. Noise has 0."""
    ranks = to_ranks(pixels)
    ranks -= ranks.mean(axis=0)
    return max(abs(correlation(ranks[lag:], ranks[:-lag])) for lag in range(1, 5))
