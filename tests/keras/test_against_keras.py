"""Compare with real Keras on a zoo of models. Slow, so it runs only on request:

    COLMAJOR_KERAS_PYTHON=keras-env/bin/python pytest tests/keras/test_against_keras.py

That interpreter needs tensorflow-cpu and tf-keras; its Keras 3 may be of any version.
COLMAJOR_KERAS_ZOO names a folder that tests/support/keras_zoo.py has filled already.
"""

import json
import os
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest

import colmajor as cm

ZOO_SCRIPT = Path(__file__).parents[1] / "support" / "keras_zoo.py"
# Users' classes and the rarer quantisations: the only weights that an archive leaves numbered.
PARTLY_NUMBERED = {"custom", "subclassed", "int4", "float8"}


@pytest.fixture(scope="module", params=["keras", "tf_keras"])
def zoo(request, tmp_path_factory):
    if ready := os.environ.get("COLMAJOR_KERAS_ZOO"):
        return Path(ready) / request.param
    if not (python := os.environ.get("COLMAJOR_KERAS_PYTHON")):
        pytest.skip("COLMAJOR_KERAS_PYTHON is not set")
    folder = tmp_path_factory.mktemp(request.param)
    subprocess.run([python, ZOO_SCRIPT, request.param, folder], check=True)
    return folder


def truth_of(path):
    """Keras's own list of (layer, weight, values). LoRA's factors are merged when saved."""
    with np.load(path.with_name(path.name.partition(".")[0] + ".truth.npz")) as saved:
        names = json.loads(str(saved["names"]))
        rows = [(layer, weight, saved[f"arr_{n}"]) for n, (layer, weight) in enumerate(names)]
    return [row for row in rows if "lora_" not in row[1] or path.suffixes == [".h5"]]


def same(a, b):
    return a.shape == b.shape and a.dtype == b.dtype and np.array_equal(a, b)


def has_layer_names(path):
    if path.suffixes != [".weights", ".h5"]:
        return path.stem != "subclassed" or has_layer_names(path.with_suffix(".weights.h5"))
    with h5py.File(path) as file:
        return "name" in file["vars"].attrs


def faults(path):
    """Yield every way in which what we read differs from what Keras had."""
    truth = truth_of(path)
    read = cm.keras.read_weights(path)
    rows = [(layer, name, array) for layer in read for name, array in read[layer].items()]
    model, named = path.name.partition(".")[0], has_layer_names(path)

    for layer, name, values in truth:
        if not any(same(values, array) for _, _, array in rows):
            yield f"{layer}/{name} is missing"
    for layer, name, array in rows:
        owners = [(a, b) for a, b, values in truth if same(values, array)]
        leaf = name.rpartition("/")[2]
        if not owners:
            yield f"{layer}/{name} is no weight"
        elif named and layer not in [owner for owner, _ in owners]:
            yield f"{layer}/{name} belongs to {owners}"
        elif not leaf.isdigit() and leaf not in [b.rpartition("/")[2] for _, b in owners]:
            # With no configuration, nothing tells which Keras named the depthwise kernel.
            if named or not owners[0][1] == "depthwise_kernel" != leaf == "kernel":
                yield f"{layer}/{name} is really {owners}"

    if path.suffix == ".keras" and model not in PARTLY_NUMBERED | {"spectral"}:
        ours, theirs = [row[:2] for row in rows], [row[:2] for row in truth]
        if model == "normalisations":  # see rms_scaling in _names.py
            ours = [
                b if a[1] == "0" and a[0] == b[0] and a[0].startswith("layer_") else a
                for a, b in zip(ours, theirs, strict=True)
            ]
        if ours != theirs and not (
            model == "int8" and ("dense_1", "2") in ours
        ):  # 3.2 skips a number
            yield f"names or order differ: {ours} != {theirs}"
    if path.suffixes == [".h5"] and list(read) != list(dict.fromkeys(row[0] for row in truth)):
        yield f"the layers are out of order: {list(read)}"


@pytest.mark.parametrize("suffix", [".keras", ".weights.h5", ".h5"])
def test_every_weight_is_there_and_no_name_is_wrong(zoo, suffix):
    paths = [path for path in sorted(zoo.iterdir()) if "".join(path.suffixes) == suffix]
    assert len(paths) >= 12
    assert [f"{path.name}: {fault}" for path in paths for fault in faults(path)] == []
