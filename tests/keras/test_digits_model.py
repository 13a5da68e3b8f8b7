"""The proof: NumPy, given the weights that we read, predicts what Keras predicted."""

import gzip
from pathlib import Path

import h5py
import numpy as np
import pytest

import colmajor as cm

DATA = Path(__file__).parents[2] / "data"
MODELS = [DATA / "digits-model.h5", DATA / "digits-model.keras"]
KERAS_PREDICTIONS = DATA / "digits-predictions.npy"


@pytest.fixture(scope="module")
def digits():
    """The held-out digits, as the model takes them, and their labels."""
    images = gzip.decompress((DATA / "digits-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((DATA / "digits-labels-idx1-ubyte.gz").read_bytes())
    pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28)
    return pixels[:400] / 255, np.frombuffer(labels, np.uint8, offset=8)[:400]


def sigmoid(x):
    return 0.5 + 0.5 * np.tanh(x / 2)


def lstm(steps, kernel, recurrent_kernel, bias):
    h = c = np.zeros((len(steps), len(recurrent_kernel)))
    for x in steps.swapaxes(0, 1):
        i, f, g, o = np.split(x @ kernel + h @ recurrent_kernel + bias, 4, axis=1)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        h = sigmoid(o) * np.tanh(c)
    return h


def predict(images, weights):
    """Take each layer's weights by position, as Keras's set_weights does."""
    rows, norm, hidden, digit = ([*layer.values()] for layer in weights.values())
    x = np.hstack([lstm(images, *rows[:3]), lstm(images[:, ::-1], *rows[3:])])
    gamma, beta, mean, variance = norm
    x = gamma * (x - mean) / np.sqrt(variance + 1e-3) + beta
    x = np.maximum(x @ hidden[0] + hidden[1], 0)
    scores = x @ digit[0] + digit[1]
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def accuracy(digits, weights):
    images, labels = (part[:100] for part in digits)
    return np.mean(predict(images, weights).argmax(axis=1) == labels)


def in_listing_order(layer, weights):
    """Flatten a layer as h5py lists it, and cut the vector as a program that trusts it would."""
    with h5py.File(MODELS[0]) as file:
        group, names = file["model_weights"][layer], []
        group.visit(names.append)
        listed = [group[name][...] for name in names if isinstance(group[name], h5py.Dataset)]
    vector = np.concatenate([array.ravel() for array in listed])
    pieces = np.split(vector, np.cumsum([array.size for array in weights.values()])[:-1])
    return {
        n: piece.reshape(a.shape) for (n, a), piece in zip(weights.items(), pieces, strict=True)
    }


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.suffix)
def test_numpy_predicts_what_keras_did(digits, path):
    weights = cm.keras.read_weights(path)
    expected = np.load(KERAS_PREDICTIONS)
    np.testing.assert_allclose(predict(digits[0], weights), expected, rtol=0, atol=1e-5)
    assert np.mean(expected.argmax(axis=1) == digits[1]) > 0.9


def test_both_formats_hold_the_same_weights_under_the_same_names():
    legacy, current = map(cm.keras.read_weights, MODELS)
    cell = ["lstm_cell/kernel", "lstm_cell/recurrent_kernel", "lstm_cell/bias"]
    for weights in (legacy, current):
        assert [(layer, list(arrays)) for layer, arrays in weights.items()] == [
            ("rows", [f"{way}_lstm/{name}" for way in ("forward", "backward") for name in cell]),
            ("norm", ["gamma", "beta", "moving_mean", "moving_variance"]),
            ("hidden", ["kernel", "bias"]),
            ("digit", ["kernel", "bias"]),
        ]
    np.testing.assert_equal(legacy, current)


def test_listing_order_runs_without_an_error_and_is_no_better_than_chance(digits):
    weights = cm.keras.read_weights(MODELS[0])
    listed = {layer: in_listing_order(layer, arrays) for layer, arrays in weights.items()}
    assert accuracy(digits, listed) < 0.25
    for layer in weights:  # one such layer is enough
        assert accuracy(digits, weights | {layer: listed[layer]}) < 0.5


def test_listing_order_also_swaps_arrays_of_the_same_shape(digits):
    weights = cm.keras.read_weights(MODELS[0])
    beta_first = dict(sorted(weights["norm"].items()))
    backward_first = dict(sorted(weights["rows"].items(), key=lambda item: item[0].split("/")[0]))
    assert accuracy(digits, weights | {"norm": beta_first}) < 0.5
    assert accuracy(digits, weights | {"rows": backward_first}) < 0.5


def test_the_samples_are_small():
    files = [*MODELS, KERAS_PREDICTIONS, DATA / "make_model.py"]
    assert sum(path.stat().st_size for path in files) < 500_000
