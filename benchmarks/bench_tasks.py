"""Everyday jobs for `convert` and `diff`, beside the few lines that do them in memory.

Each result is checked. The files go to the temporary folder (set TMPDIR to move it).
"""

import argparse
import os
import tempfile
from pathlib import Path

import h5py
import numpy as np
from harness import race, report
from safetensors.numpy import load_file, save_file

import colmajor as cm

RNG = np.random.default_rng(0)


def sync(path):
    with open(path, "rb") as file:
        os.fsync(file.fileno())


def remove(path):
    path.unlink(missing_ok=True)
    os.sync()


def checkpoint(folder, options):
    """A transformer of about 400 MB: a large table of words, and many matrices and vectors."""
    width, layers = (512, 27) if options.neighbours else (768, 11)
    shapes = [(30522, width)]
    for _ in range(layers):
        shapes += [(width, width)] * 4 + [(width, 4 * width), (4 * width, width)] + [(width,)] * 10
    tensors = {f"w{n}": RNG.standard_normal(shape, "f4") / 20 for n, shape in enumerate(shapes)}
    source, target = folder / "a.safetensors", folder / "b.safetensors"
    save_file(tensors, source)

    def in_memory():
        save_file({name: x.astype("f2") for name, x in load_file(source).items()}, target)
        sync(target)

    def check(name, _):
        got = load_file(target)
        assert all(np.array_equal(got[key], x.astype("f2")) for key, x in tensors.items()), name

    contestants = {
        "load, astype, save": in_memory,
        "colmajor": lambda: cm.convert(source, target, dtype="f2"),
    }
    results = race(contestants, rounds=options.rounds, check=check, before=lambda: remove(target))
    report(
        f"cast {source.stat().st_size // 10**6} MB to float16", results, targets={"colmajor": 0.7}
    )


def small_datasets(folder, options):
    count, shape, groups = (3000, (100,), 30) if options.neighbours else (5000, (8, 8), 1)
    arrays = {f"g{n % groups}/a{n}": RNG.standard_normal(shape) for n in range(count)}
    source, target = folder / "a.h5", folder / "b.npz"
    with h5py.File(source, "w") as file:
        file.update(arrays)

    def in_memory():
        with h5py.File(source) as file:
            found = {f"{g}/{name}": x[...] for g in file for name, x in file[g].items()}
        np.savez(target, **found)

    def check(name, _):
        with np.load(target) as got:
            assert all(np.array_equal(got[key], x) for key, x in arrays.items()), name

    contestants = {"h5py and np.savez": in_memory, "colmajor": lambda: cm.convert(source, target)}
    results = race(contestants, rounds=options.rounds, check=check, before=lambda: remove(target))
    report(f"{count:,} small datasets to .npz", results, targets={"colmajor": 2})


def both_orders(folder, options):
    shape, dtype = ((3001, 4999), "f8") if options.neighbours else ((6000, 6200), "f4")
    values, c, f = RNG.standard_normal(shape, dtype), folder / "c.npy", folder / "f.npy"
    np.save(c, values)
    np.save(f, np.asfortranarray(values))
    os.sync()

    def check(name, equal):
        assert equal, name

    contestants = {
        "two loads and array_equal": lambda: np.array_equal(np.load(c), np.load(f)),
        "colmajor": lambda: cm.diff(c, f).values_equal,
    }
    results = race(contestants, rounds=options.rounds, check=check)
    report(f"diff of a C and an F .npy, {dtype} {shape}", results, targets={"colmajor": 0.7})


def main():
    parts = {"cast": checkpoint, "small": small_datasets, "diff": both_orders}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=list(parts), choices=list(parts))
    parser.add_argument("--neighbours", action="store_true", help="other shapes")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    for name in options.only:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder), options)


if __name__ == "__main__":
    main()
