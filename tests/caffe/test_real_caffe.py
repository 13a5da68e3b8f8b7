"""Against Caffe itself. COLMAJOR_CAFFE names the folder that holds bin/caffe."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.caffe_oracle import (
    FASHION,
    both_backends,
    needs_fashion,
    random_set,
    read_records,
    save_set,
)

import colmajor as cm

CAFFE = os.environ.get("COLMAJOR_CAFFE")
pytestmark = pytest.mark.skipif(not CAFFE, reason="COLMAJOR_CAFFE is not set")

SOLVER = """
base_lr: 0.05  lr_policy: "fixed"  momentum: 0.9  max_iter: 1000  random_seed: 1
test_iter: 100  test_interval: 1000  snapshot_after_train: false  solver_mode: CPU
net_param {
  layer { name: "train" type: "Data" top: "data" top: "label" include { phase: TRAIN }
          transform_param { scale: 0.0039 }
          data_param { source: "train" batch_size: 100 backend: BACKEND } }
  layer { name: "test" type: "Data" top: "data" top: "label" include { phase: TEST }
          transform_param { scale: 0.0039 }
          data_param { source: "t10k" batch_size: 100 backend: BACKEND } }
  layer { name: "scores" type: "InnerProduct" bottom: "data" top: "scores"
          inner_product_param { num_output: 10 } }
  layer { name: "loss" type: "SoftmaxWithLoss" bottom: "scores" bottom: "label" top: "loss" }
  layer { name: "accuracy" type: "Accuracy" bottom: "scores" bottom: "label" top: "accuracy"
          include { phase: TEST } }
}
"""


def run(program, *arguments, cwd):
    line = [Path(CAFFE, "bin", program).resolve(), *arguments]
    return subprocess.run(line, cwd=cwd, check=True, capture_output=True, text=True).stderr


@both_backends
def test_the_records_equal_caffes(tmp_path, backend):
    images, labels = random_set(2500, 20, 31)
    files = save_set(tmp_path, images, labels % 128)
    run("convert_mnist_data", *files, "theirs", "-backend", backend, cwd=tmp_path)
    cm.caffe.convert_mnist(*files, tmp_path / "ours", backend=backend)
    assert read_records(tmp_path / "ours") == read_records(tmp_path / "theirs")


def test_the_one_difference(tmp_path):
    files = save_set(tmp_path, random_set(1)[0], np.array([200], "u1"))
    run("convert_mnist_data", *files, "theirs", cwd=tmp_path)
    cm.caffe.convert_mnist(*files, tmp_path / "ours")
    with cm.caffe.open(tmp_path / "theirs") as theirs, cm.caffe.open(tmp_path / "ours") as ours:
        assert (theirs["00000000"].label, ours["00000000"].label) == (-56, 200)


@needs_fashion
@both_backends
def test_caffe_learns_from_it(tmp_path, backend):
    for part in ("train", "t10k"):
        files = (FASHION / f"{part}-{name}-ubyte.gz" for name in ("images-idx3", "labels-idx1"))
        cm.caffe.convert_mnist(*files, tmp_path / part, backend=backend)
    (tmp_path / "solver").write_text(SOLVER.replace("BACKEND", backend.upper()))
    log = run("caffe", "train", "-solver", "solver", cwd=tmp_path)
    before, after = map(float, re.findall(r"accuracy = ([\d.]+)", log))
    print(f"accuracy on {backend}: {before} before, {after} after")
    assert before < 0.2
    assert after > 0.8
