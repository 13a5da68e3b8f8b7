"""Files that other people's programs wrote."""

import io
import zipfile

import h5py
import pytest
from support import corpus_files
from support.keras_files import describe, outline, recognises

from colmajor.keras import read_weights


def fingerprints(arrays):
    return sorted((array.shape, array.dtype.str, array.tobytes()) for array in arrays)


@pytest.mark.parametrize("path", corpus_files("keras/*"), ids=lambda path: path.name)
def test_every_dataset_but_the_optimizers_comes_out_once(path):
    source = path
    if path.suffix == ".keras":
        with zipfile.ZipFile(path) as archive:
            source = io.BytesIO(archive.read("model.weights.h5"))
    with h5py.File(source) as file:
        names = []
        file.visit(names.append)
        items = [file[name] for name in names if not name.startswith("optimizer")]
        expected = [item[...] for item in items if isinstance(item, h5py.Dataset)]
    weights = read_weights(path)
    assert fingerprints(a for arrays in weights.values() for a in arrays.values()) == fingerprints(
        expected
    )
    assert not any(":" in name or name.isdigit() for arrays in weights.values() for name in arrays)
    assert recognises(path)
    assert describe(path).problems == ()


@pytest.mark.parametrize("path", corpus_files("hdf5/*"), ids=lambda path: path.name)
def test_other_hdf5_files_are_not_taken_for_kerass(path):
    assert not (path.is_file() and recognises(path))


def test_names_and_order(corpus):
    def read(name, layers=None):
        return read_weights(corpus / "keras" / name, layers)

    assert list(read("acoustic_autoencoder.keras")) == [
        *(f"conv2d_{n}" for n in (30, 31, 32)),
        *(f"conv2d_transpose_{n}" for n in (15, 16, 17)),
        "conv2d_33",
    ]
    assert read("cyber_vae.weights.h5")["decoder"]["dense_6/kernel"].shape == (64, 118)
    assert outline(read("cyber_mlp.h5")) == [(f"dense_{n}", "kernel bias") for n in (3, 4, 5)]
    flight = read("flight_bilstm_model.keras")
    assert list(flight) == ["bidirectional", "dense_1"]
    assert next(iter(flight["bidirectional"])) == "forward_lstm_1/lstm_cell/kernel"
    assert outline(read("dl4j_batch_to_conv2d_theano_1.h5")) == [
        ("dense_1", "W b"),
        ("batchnormalization_1", "gamma beta running_mean running_std"),
        ("convolution2d_1", "W b"),
    ]
    gates = list(read("dl4j_bidirectional_lstm_tensorflow_1.h5")["bidirectional_1"])
    assert gates[:12:3] == [f"forward_lstm_1_W_{gate}" for gate in "icfo"]
    nested = read("nested_siamese_model.h5", "model_117/batch_normalization_176")
    assert outline(nested)[0][1] == "gamma beta moving_mean moving_variance"
