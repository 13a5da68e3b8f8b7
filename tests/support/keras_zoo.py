"""Have real Keras save a zoo of models in every format, beside what it knows of their weights.

    python keras_zoo.py keras|tf_keras FOLDER

Each model leaves NAME.keras, NAME.weights.h5 and NAME.h5 (those that this Keras can write), and
NAME.truth.npz; Keras 3 also leaves NAME.weights.json with its shards. Every weight is random, so
its values tell which it is. This script imports nothing of colmajor's, and runs in any environment
that has TensorFlow.
"""

import importlib
import json
import sys
from functools import partial
from pathlib import Path

import numpy as np

keras = importlib.import_module(sys.argv[1])
L = keras.layers
KERAS_3 = keras.__version__.startswith("3.")
ZOO = {}


def model(build):
    ZOO[build.__name__] = build
    return build


def side_by_side(shape, *layers, dtype=None):
    x = keras.Input(shape, dtype=dtype)
    return keras.Model(x, [layer(x) for layer in layers])


def chain(shape, *layers, **options):
    return keras.Sequential([keras.Input(shape), *layers], **options)


@model
def many_dense():
    return chain((3,), *(L.Dense(3, use_bias=i % 3 > 0, name=f"n{20 - i}") for i in range(13)))


@model
def default_names():
    L.Dense(1), L.Dense(1)  # these use up the first names
    return chain((3,), L.Dense(3), L.BatchNormalization(), L.Dropout(0.1), L.Dense(3), L.PReLU())


@model
def odd_names():
    names = ["kernel", "layers", "vars", "optimizer", "dense_1", "dense"]
    return chain((3,), *(L.Dense(3, name=name) for name in names), name="dense")


@model
def convolutions():
    def branch(name, bias):
        sizes = (2,) if name.startswith("Depthwise") else (3, 2)
        return getattr(L, name)(*sizes, use_bias=bias)

    inputs = {rank: keras.Input((4,) * rank + (2,)) for rank in (1, 2, 3)}
    outputs = [
        branch(name, bias)(inputs[rank])
        for kind in ("Conv{}D", "Conv{}DTranspose", "DepthwiseConv{}D", "SeparableConv{}D")
        for rank in inputs
        for bias in (True, False)
        if hasattr(L, name := kind.format(rank))
    ]
    return keras.Model(list(inputs.values()), outputs)


@model
def normalisations():
    both = [{"center": c, "scale": s} for c in (True, False) for s in (True, False)]
    layers = [L.BatchNormalization(**o) for o in both] + [L.LayerNormalization(**o) for o in both]
    layers += [L.GroupNormalization(2, **o) for o in both] + [L.Normalization()]
    if KERAS_3:
        layers += [L.LayerNormalization(rms_scaling=True, scale=s) for s in (True, False)]
    if hasattr(L, "RMSNormalization"):
        layers.append(L.RMSNormalization())
    return side_by_side((4,), *layers)


@model
def renormalisation():
    both = [{"center": c, "scale": s} for c in (True, False) for s in (True, False)]
    return side_by_side((4,), *(L.BatchNormalization(renorm=True, **o) for o in both))


@model
def frozen():
    later = [L.Dense(4), L.BatchNormalization(), L.LSTM(1)]
    at_once = [L.Dense(4, trainable=False), L.BatchNormalization(trainable=False)]
    at_once += [L.LayerNormalization(trainable=False), L.GRU(4, trainable=False)]
    built = side_by_side((2, 4), *later, *at_once)
    for layer in later:
        layer.trainable = False
    return built


@model
def recurrent():
    kinds = (L.LSTM, L.GRU, L.SimpleRNN)
    layers = [kind(3, use_bias=bias) for kind in kinds for bias in (True, False)]
    layers += [L.GRU(2, reset_after=False), L.LSTM(2, dropout=0.1)]
    layers += [
        L.RNN(L.GRUCell(2, name="mine")),
        L.RNN([L.LSTMCell(2), L.GRUCell(3), L.LSTMCell(2)]),
    ]
    return side_by_side((2, 3), *layers)


@model
def stateful():
    return keras.Sequential([keras.Input((2, 3), batch_size=2), L.LSTM(3, stateful=True)])


@model
def convolutional_lstm():
    both_ways = L.Bidirectional(L.ConvLSTM1D(2, 2))
    return side_by_side(
        (2, 4, 2), L.ConvLSTM1D(2, 2), L.ConvLSTM1D(2, 2, use_bias=False), both_ways
    )


@model
def wrappers():
    return side_by_side(
        (2, 3),
        L.Bidirectional(L.LSTM(3)),
        L.Bidirectional(L.GRU(3, name="forward_gru", use_bias=False), name="both"),
        L.Bidirectional(L.LSTM(2, name="a"), backward_layer=L.GRU(2, go_backwards=True, name="b")),
        L.TimeDistributed(L.Dense(2, name="each")),
        L.TimeDistributed(L.BatchNormalization(center=False)),
    )


@model
def distributed_model():
    return side_by_side((2, 3), L.TimeDistributed(chain((3,), L.Dense(2), L.Dense(2))))


@model
def shared_by_wrapper():
    twice = L.Dense(3, name="twice")
    return chain((2, 3), twice, L.TimeDistributed(twice), L.Dense(3))


@model
def names_abroad():
    names = ["全結合", "two words"] if KERAS_3 else ["block/conv", "block", "block/conv/bn"]
    return chain((3,), *(L.Dense(3, name=name) for name in names))


@model
def spectral():
    return side_by_side((3,), L.SpectralNormalization(L.Dense(3)))


@model
def attention():
    layers = [L.MultiHeadAttention(2, 2), L.MultiHeadAttention(2, 2, use_bias=False, dropout=0.1)]
    if KERAS_3:
        layers.append(L.GroupQueryAttention(2, 2, 1))
    simple = [L.AdditiveAttention(), L.Attention(use_scale=True), L.Attention(score_mode="concat")]
    simple.append(L.Attention(use_scale=True, score_mode="concat"))
    x = keras.Input((2, 4))
    return keras.Model(x, [layer(x, x) for layer in layers] + [layer([x, x]) for layer in simple])


@model
def gated_attention():
    x = keras.Input((2, 4))
    layers = (
        L.MultiHeadAttention(2, 2, use_gate=True),
        L.GroupQueryAttention(2, 2, 1, use_gate=True),
    )
    return keras.Model(x, [layer(x, x) for layer in layers])


@model
def embedding():
    einsum = [L.EinsumDense("abc,cd->abd", (2, 4), bias_axes=axes) for axes in ("d", None)]
    return chain((2,), L.Embedding(5, 4), *einsum)


@model
def rare():
    layers = [L.ReversibleEmbedding(5, 4, tie_weights=tied) for tied in (True, False)]
    return side_by_side((4,), *layers, L.TernaryDense(3))


@model
def spectrogram():
    modes = ("log", "real", "imag")
    return side_by_side((16, 1), *(L.STFTSpectrogram(mode, 8, 4, 8) for mode in modes))


@model
def locally_connected():
    return side_by_side((4, 2), L.LocallyConnected1D(2, 2), L.LocallyConnected1D(2, 2, use_bias=0))


@model
def nested():
    inner = chain((3,), L.Dense(3, name="z"), L.BatchNormalization(), L.Dense(3), name="inner")
    middle = side_by_side((3,), inner)
    middle.compile("adam", "mse")
    lonely = chain((3,), L.Dense(3, name="block_1"), name="block")
    return chain((3,), L.Dense(3), middle, lonely, L.Dense(3))


@model
def shared():
    twice = L.Dense(3, name="twice")
    x = keras.Input((3,))
    first = chain((3,), twice, L.Dense(3, name="a"), name="first")
    second = chain((3,), twice, L.Dense(3, name="b"), name="second")
    return keras.Model(x, L.Dense(3, name="last")(twice(twice(second(first(x))))))


@model
def shared_in_a_row():
    twice = L.Dense(3, name="twice")
    return chain((3,), twice, L.ReLU(), twice, L.Dense(3), L.ReLU(), L.Dense(3))


@model
def some_without_weights():
    bare = L.LayerNormalization(center=False, scale=False)
    hollow = chain((3,), L.ReLU())
    layers = L.LayerNormalization(), bare, hollow, L.LayerNormalization(), chain((3,), L.Dense(3))
    return chain((3,), *layers, chain((3,), L.Dense(3), L.Dense(3)))


@model
def operations():
    x = keras.Input((3,))
    y = L.Add()([L.Dense(3)(x) + x, x]) * 2
    return keras.Model(x, L.Dense(3)(L.Lambda(lambda v: v + 1)(y)))


class Dozen(L.Layer):
    def build(self, shape):
        self.all = [self.add_weight(name=f"w{i}", shape=(3,)) for i in range(12)]

    def call(self, x):
        return x + sum(self.all)


class Dense(L.Layer):
    """It has the name of Keras's own, and its weights the other way round."""

    def build(self, shape):
        self.shift = self.add_weight(name="shift", shape=(3,))
        self.matrix = self.add_weight(name="matrix", shape=(3, 3))

    def call(self, x):
        return x @ self.matrix + self.shift


class Block(L.Layer):
    def __init__(self, **options):
        super().__init__(**options)
        self.dense = L.LayerNormalization(name="not_dense")
        self.steps = [L.Dense(3, name="one"), L.Dense(3, name="two")]

    def call(self, x):
        return self.steps[1](self.steps[0](self.dense(x)))


@model
def custom():
    return chain((3,), Dozen(), L.Dense(3), Dense(name="impostor"), L.Dense(3), Block())


class Subclassed(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.encoder = chain((3,), L.Dense(3), L.Dense(3), name="encode")
        self.head = L.Dense(3, name="head_layer")
        self.tail = L.Dense(3, name="tail_layer")
        self.blocks = [Block(name="first"), Block(name="second")]
        self.gain = self.add_weight(name="gain", shape=(3,))
        self.d_optimizer = keras.optimizers.Adam()
        self.d_optimizer.build([self.gain])
        self.loss_tracker = keras.metrics.Mean(name="tracked")

    def call(self, x):
        return self.gain * self.tail(self.head(self.blocks[1](self.blocks[0](self.encoder(x)))))


@model
def subclassed():
    built = Subclassed()
    built(np.zeros((1, 3), "f4"))
    return built


@model
def trained():
    built = chain((3,), L.Dense(3), L.Dropout(0.5, seed=1), L.GaussianNoise(0.1), L.Dense(1))
    built.compile("adam", "mse", metrics=["mae", keras.metrics.AUC()], run_eagerly=True)
    built.layers[-1].activation = keras.activations.sigmoid
    built.fit(np.zeros((2, 3)), np.zeros((2, 1)), verbose=0)
    return built


@model
def precisions():
    dtypes = ("float16", "float64", "mixed_float16")
    return side_by_side((3,), *(L.Dense(3, dtype=dtype) for dtype in dtypes))


@model
def bfloat16():
    return chain((3,), L.Dense(3, dtype="bfloat16"))


@model
def lora():
    built = chain((2,), L.Embedding(5, 4), L.Dense(4))
    for layer in built.layers:
        layer.enable_lora(2)
    return built


def quantised(mode):
    layers = [L.Dense(4), L.Dense(4, use_bias=False)]
    layers += [L.EinsumDense("abc,cd->abd", (2, 4), bias_axes=axes) for axes in ("d", None)]
    built = chain((2,), L.Embedding(5, 4), *layers)
    built.quantize(mode)
    return built


ZOO.update({mode: lambda mode=mode: quantised(mode) for mode in ("int8", "int4", "float8")})


def sublayers(layer):
    return list(layer._flatten_layers(include_self=False, recursive=False))


def owned(layer, prefix=""):
    """Yield (name relative to the outermost layer, variable), from the objects themselves."""
    if isinstance(layer, keras.metrics.Metric):
        return
    below = [item for sub in sublayers(layer) for item in owned(sub, f"{prefix}{sub.name}/")]
    for variable in layer.weights:
        if not any(variable is other for _, other in below):
            yield prefix + variable.name.split("/")[-1].removesuffix(":0"), variable
    yield from below


def save(name, built, folder):
    random = np.random.default_rng(0)
    rows = [(top.name, *item) for top in built.layers for item in owned(top)]
    if hasattr(built, "gain"):
        rows.append(("top_level_model_weights", "gain", built.gain))
    for _, weight, variable in rows:
        # Keras adds LoRA's product to the kernel as it saves; a zero factor leaves the kernel be.
        values = random.uniform(1, 100, variable.shape) * (not weight.endswith("_b"))
        variable.assign(values.astype(variable.numpy().dtype))
    values = [np.asarray(variable.numpy()) for _, _, variable in rows]
    np.savez(
        folder / f"{name}.truth.npz",
        *(value.astype("f4") if value.dtype.kind == "V" else value for value in values),
        names=json.dumps([row[:2] for row in rows]),
    )
    writers = {".keras": built.save, ".weights.h5": built.save_weights, ".h5": built.save}
    if KERAS_3:  # shards so small that they split layers
        gigabytes = max(value.nbytes for value in values) / 2**30
        writers[".weights.json"] = partial(built.save_weights, max_shard_size=gigabytes)
    for suffix, write in writers.items():
        path = folder / f"{name}{suffix}"
        try:
            write(str(path))
        except Exception as error:
            path.unlink(missing_ok=True)
            print(f"cannot write {path.name}: {error!r:.150}")


def main():
    folder = Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[3:] or ZOO:
        keras.backend.clear_session()
        try:
            built = ZOO[name]()
        except Exception as error:  # no one version of Keras has every layer and option
            print(f"cannot build {name}: {error!r:.150}")
        else:
            save(name, built, folder)


if __name__ == "__main__":
    main()
