"""`cm.inspect` on files that are huge in each way, and `cm.diagnose` on 100 MB.

    python benchmarks/bench_inspect.py [FOLDER]

Making the files takes about a minute. Given a folder, they are kept there for the next run.
The yardsticks are a small file and one `==`, but the promise is in seconds: two, and about one.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import h5py
import numpy as np
from harness import race, report

import colmajor as cm

TEN_GB = (50_000, 25_000)  # of float64


def small(file):
    file["x"] = np.arange(12.0).reshape(3, 4)


def ten_gigabytes(file):
    file.create_dataset("x", TEN_GB, "f8", fill_time="never")[-1, -1] = 1  # sparse on disk


def many_datasets(groups, file):
    space, values = h5py.h5s.create_simple((4,)), np.arange(4.0)
    for g in range(groups):
        group = (file.create_group(f"group{g}") if groups > 1 else file).id
        for d in range(100_000 // groups):
            dataset = h5py.h5d.create(group, b"dataset%d" % d, h5py.h5t.NATIVE_DOUBLE, space)
            dataset.write(space, space, values)


def million_chunks(file):
    dataset = file.create_dataset("x", (2000, 2000), "u1", chunks=(2, 2), maxshape=(None, None))
    for row in range(0, 2000, 20):
        dataset[row : row + 20] = 1


def huge_attributes(file):
    file.attrs["text"] = "x" * 200_000_000
    file.create_group("array").attrs["values"] = np.zeros(400_000_000, "u1")
    many = file.create_group("many").attrs
    for number in range(20_000):
        many[f"attribute{number}"] = number


CASES = {"small": (small, "earliest"), "10 GB": (ten_gigabytes, "earliest")}
for libver in ("earliest", "latest"):
    CASES[f"100,000 datasets, flat, {libver}"] = (partial(many_datasets, 1), libver)
    CASES[f"100,000 datasets, nested, {libver}"] = (partial(many_datasets, 316), libver)
    CASES[f"a million chunks, {libver}"] = (million_chunks, libver)
CASES["huge attributes"] = (huge_attributes, "latest")


def hdf5_files(folder, cases):
    paths = {name: folder / f"{name}.h5" for name in cases}
    for name, (fill, libver) in cases.items():
        if not paths[name].exists():
            with h5py.File(paths[name], "w", libver=libver) as file:
                fill(file)
    return paths


def make_files(folder):
    paths = hdf5_files(folder, CASES)
    paths["10 GB .npy"] = folder / "10 GB.npy"
    np.lib.format.open_memmap(paths["10 GB .npy"], "w+", "f8", TEN_GB).flush()
    return paths


def show(path):
    view = cm.inspect(path)
    return str(view), view._repr_html_()


def bounded(name, output):
    text, html = output
    assert len(text) < 100_000, name
    assert len(html) < 1_000_000, name


def time_inspect(folder):
    contestants = {name: partial(show, path) for name, path in make_files(folder).items()}
    results = race(contestants, rounds=3, check=bounded)
    report("cm.inspect, as text and as HTML", results)
    slowest = max(result.seconds for result in results.values())
    print(f"  slowest {slowest:.2f} s, target 2 s: {'met' if slowest <= 2 else 'MISSED'}")


def time_diagnose(shape, dtype):
    expected = np.random.default_rng(0).integers(0, 250, shape, "u1").astype(dtype)
    cases = {
        "transposed": expected.T.copy(),
        "permuted and flipped": np.moveaxis(expected[::-1], 0, -1).copy(),
        "Fortran order and shifted": np.roll(expected.ravel("F"), 128).reshape(shape),
        "nothing fits": expected[::-1] + 1,
    }

    def check(name, answer):
        assert name == "==" or bool(answer.cure) == (name != "nothing fits"), name

    contestants = {"==": partial(np.array_equal, expected, cases["nothing fits"])}
    contestants |= {name: partial(cm.diagnose, got, expected) for name, got in cases.items()}
    report(f"cm.diagnose, {dtype} {shape}", race(contestants, rounds=1, check=check))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        time_inspect(Path(sys.argv[1] if len(sys.argv) > 1 else scratch))
    time_diagnose((3000, 4200), "f8")
    time_diagnose((10_000, 10_000), "u1")
    time_diagnose((17,) * 6, "f4")
