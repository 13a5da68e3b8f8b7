"""`cm.npy.reorder` against load, convert and save, on 512 MiB. Both sync what they write.

    python benchmarks/bench_reorder.py [--all] [--rounds N] [--folder DIR]

The source is in the page cache. The folder should be on the kind of disk that you care about.
"""

import argparse
import filecmp
import math
import os
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
from harness import race, report

import colmajor as cm

USUAL, OURS = "load, convert, save, fsync", "cm.npy.reorder"
CASES = [  # shape, dtype, the order to write
    ((8192, 8192), "f8", "C"),
    ((9000, 7457), "f8", "C"),
    ((2_097_152, 32), "f8", "C"),
    ((2_097_152, 32), "f8", "F"),
    ((512, 512, 512), "f4", "C"),
    ((11_585, 11_586), "f4", "F"),
    ((100_000, 671), "f8", "C"),
    ((100_000, 671), "f8", "F"),
    ((23_170, 23_171), "u1", "C"),
    ((174_763, 32, 32, 3), "u1", "C"),
]


def save_synced(path, array):
    with path.open("wb") as file:
        np.save(file, array)
        file.flush()
        os.fsync(file.fileno())


def measure(folder, shape, dtype, order, rounds):
    source, target, expected = (folder / f"{name}.npy" for name in ("src", "dst", "expected"))
    old_order = "F" if order == "C" else "C"
    size = math.prod(shape) * np.dtype(dtype).itemsize
    noise = np.random.default_rng(0).integers(0, 2**63, size // 8 + 1).view("u1")[:size]
    save_synced(source, noise.view(dtype).reshape(shape, order=old_order))
    del noise

    def check(name, _):
        if name == USUAL:
            target.replace(expected)
        else:
            filecmp.clear_cache()
            assert filecmp.cmp(target, expected, shallow=False)
            expected.unlink()

    contestants = {
        USUAL: lambda: save_synced(target, np.asarray(np.load(source), order=order)),
        OURS: lambda: cm.npy.reorder(source, target, order),
    }
    results = race(
        contestants, rounds=rounds, check=check, before=lambda: target.unlink(missing_ok=True)
    )
    title = f"{dtype} {' × '.join(map(str, shape))}, {old_order} to {order}"
    report(title, results, targets={OURS: 0.5})

    tracemalloc.start()
    cm.npy.reorder(source, target, order, overwrite=True)
    print(f"  peak scratch {tracemalloc.get_traced_memory()[1] / 2**20:.1f} MiB")
    tracemalloc.stop()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--all", action="store_true", help="also tall, wide and many-axis shapes")
    parser.add_argument("--case", type=int, nargs="+", default=[0, 1], help="positions in CASES")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", help="where to write; the default is the temporary folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        for case in CASES if arguments.all else [CASES[number] for number in arguments.case]:
            measure(Path(folder), *case, arguments.rounds)


if __name__ == "__main__":
    main()
