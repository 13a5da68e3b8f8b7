"""Train a small model on the bundled digits with real Keras, and save it in both formats.

    pip install tensorflow-cpu tf-keras
    python data/make_model.py

Writes, beside this script:

digits-model.keras      the current format, by Keras 3
digits-model.h5         the legacy format, by tf-keras (Keras 2), with the same weights
digits-predictions.npy  Keras's probabilities for the first 400 digits, which it did not train on

Training is seeded, but its last bits depend on the processor, so remake all three together.
"""

import gzip
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tf_keras

HERE = Path(__file__).parent
HELD_OUT = 400


def read_digits():
    """Return pixels from 0 to 1, and labels. An IDX header is 4 bytes, and 4 more for each axis."""
    images = gzip.decompress((HERE / "digits-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((HERE / "digits-labels-idx1-ubyte.gz").read_bytes())
    pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28)
    return pixels.astype(np.float32) / 255, np.frombuffer(labels, np.uint8, offset=8)


def build(library):
    """Read a digit row by row, downwards and upwards. Unlike sizes tell the axes apart."""
    layers = library.layers
    return library.Sequential(
        [
            library.Input((28, 28), name="pixels"),
            layers.Bidirectional(layers.LSTM(24, name="lstm"), name="rows"),
            layers.BatchNormalization(momentum=0.9, epsilon=1e-3, name="norm"),
            layers.Dense(32, activation="relu", name="hidden"),
            layers.Dense(10, activation="softmax", name="digit"),
        ],
        name="digits",
    )


def shifted(images):
    """Nine copies, moved by up to a pixel each way: 1,600 digits alone are few to learn from."""
    moves = [(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1)]
    return np.concatenate([np.roll(images, move, axis=(1, 2)) for move in moves])


def main():
    keras.utils.set_random_seed(0)
    tf.config.experimental.enable_op_determinism()
    images, labels = read_digits()

    model = build(keras)
    model.compile(keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy")
    training = shifted(images[HELD_OUT:]), np.tile(labels[HELD_OUT:], 9)
    model.fit(*training, batch_size=128, epochs=8, verbose=2)
    predictions = model.predict(images[:HELD_OUT], verbose=0)

    legacy = build(tf_keras)
    legacy.set_weights(model.get_weights())
    np.testing.assert_allclose(legacy.predict(images[:HELD_OUT], verbose=0), predictions, atol=1e-5)

    model.save(HERE / "digits-model.keras")  # with Adam's state, as most real files are
    legacy.save(HERE / "digits-model.h5")
    np.save(HERE / "digits-predictions.npy", predictions)
    accuracy = np.mean(predictions.argmax(axis=1) == labels[:HELD_OUT])
    print(f"Keras {keras.__version__}, tf-keras {tf_keras.__version__}: {accuracy:.2%} correct")


if __name__ == "__main__":
    main()
