"""Compare with real Keras on a zoo of models. Slow, so it runs only on request: `make oracles`.

COLMAJOR_KERAS_ZOO names a folder of folders that tests/support/keras_zoo.py has filled, one for
each Keras. Or COLMAJOR_KERAS_PYTHON names an interpreter with tensorflow-cpu and tf-keras.
"""

import json
import os
import re
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest

import colmajor as cm

ZOO_SCRIPT = Path(__file__).parents[1] / "support" / "keras_zoo.py"
# From any other archive come exactly Keras's names, in Keras's order. Users' classes and the rarer
# quantisations keep numbers; quantising reorders weights in memory; "spectral" saves one twice.
UNLIKE_KERAS = {"custom", "subclassed", "int4", "float8", "int8", "spectral"}


def sources():
    """Each Keras to try: a folder that it has filled, or an interpreter and its name there."""
    if ready := os.environ.get("COLMAJOR_KERAS_ZOO"):
        return [pytest.param(folder, id=folder.name) for folder in sorted(Path(ready).glob("*/"))]
    python = os.environ.get("COLMAJOR_KERAS_PYTHON")
    unset = pytest.mark.skipif(not python, reason="COLMAJOR_KERAS_PYTHON is not set")
    return [pytest.param((python, name), id=name, marks=unset) for name in ("keras", "tf_keras")]


@pytest.fixture(scope="module", params=sources())
def zoo(request, tmp_path_factory):
    if isinstance(request.param, Path):
        return request.param
    python, name = request.param
    folder = tmp_path_factory.mktemp(name)
    subprocess.run([python, ZOO_SCRIPT, name, folder], check=True)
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
    if path.suffix == ".json":
        return True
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
            # With no configuration, nothing tells which Keras wrote a depthwise kernel.
            renamed = (leaf, owners[0][1]) == ("kernel", "depthwise_kernel")
            if named or not renamed:
                yield f"{layer}/{name} is really {owners}"

    if path.suffix == ".keras" and model not in UNLIKE_KERAS:
        ours, theirs = [row[:2] for row in rows], [row[:2] for row in truth]
        theirs = list(dict.fromkeys(theirs))  # a Sequential model may list one layer twice
        # Keras 3.2 leaves out the option that would tell a lone gamma from a lone beta.
        excused = {layer for layer, name in ours if name == "0" and "layer_normal" in layer}
        if [r for r in ours if r[0] not in excused] != [r for r in theirs if r[0] not in excused]:
            yield f"names or order differ: {ours} != {theirs}"
    if path.suffixes == [".h5"] and list(read) != list(dict.fromkeys(row[0] for row in truth)):
        yield f"the layers are out of order: {list(read)}"


@pytest.mark.parametrize("suffix", [".keras", ".weights.h5", ".weights.json", ".h5"])
def test_every_weight_is_there_and_no_name_is_wrong(zoo, suffix):
    paths = [path for path in sorted(zoo.iterdir()) if "".join(path.suffixes) == suffix]
    paths = [path for path in paths if not re.search(r"_\d{5}\.", path.name)]  # not the shards
    if suffix == ".weights.json" and not has_layer_names(zoo / "nested.weights.h5"):
        pytest.skip("this Keras is too old to write shards")
    assert len(paths) >= 12
    assert [f"{path.name}: {fault}" for path in paths for fault in faults(path)] == []
