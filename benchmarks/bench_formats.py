"""`cm.convert` against load, transpose and save, on 2 GiB. Both sync what they write.

    python benchmarks/bench_formats.py [--gib N] [--in-bands] [--rounds N] [--folder DIR]

Each run is a process of its own, and reports how much that process grew. Needs Linux.
Where memory holds only one copy of the array, `--in-bands` lets the yardstick save it in bands.
"""

import argparse
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import evict, race, report

import colmajor as cm

USUAL, OURS = "load, transpose, save, fsync", "cm.convert"
SCRIPT = """
import os, h5py, numpy as np, colmajor as cm
np.save("warm.npy", np.eye(2))
cm.convert("warm.npy", "warm{suffix}", overwrite=True)
# Not ru_maxrss, which begins at the peak of the parent.
peak = lambda: int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
before = peak()
{work}
os.fsync(os.open("dst{suffix}", os.O_RDONLY))
print((peak() - before) / 1024)
"""
TURNED = "np.ascontiguousarray(np.load('src.npy').T)"
SAVES = {
    ".npy": f"np.save('dst.npy', {TURNED})",
    ".h5": f"with h5py.File('dst.h5', 'w') as file: file['src'] = {TURNED}",
}
IN_BANDS = """
turned = np.load("src.npy").T
with open("dst.npy", "wb") as file:
    header = {"descr": "<f4", "fortran_order": False, "shape": turned.shape}
    np.lib.format.write_array_header_1_0(file, header)
    for start in range(0, len(turned), 256):
        np.ascontiguousarray(turned[start : start + 256]).tofile(file)
"""


def make_source(path, gib):
    """Written in bands, since it may be larger than memory."""
    rows = math.isqrt(int(gib * 2**30) // 4) * 9 // 10
    shape = rows, int(gib * 2**30) // 4 // rows
    band = np.random.default_rng(0).random((256, shape[1]), "f4")
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, rows, len(band)):
            (band[: rows - start] + start).tofile(file)
    return shape


def measure(folder, shape, suffix, rounds, in_bands):
    target, growth = folder / f"dst{suffix}", {}

    def run(name, work):
        line = [sys.executable, "-c", SCRIPT.format(work=work, suffix=suffix)]
        growth[name] = float(subprocess.check_output(line, cwd=folder))

    def check(name, _):
        rows = np.load(folder / "src.npy", mmap_mode="r")[::1009, ::1013]
        assert np.array_equal(cm.read(target, np.s_[::1013, ::1009]), rows.T), name

    def clear():
        target.unlink(missing_ok=True)
        if in_bands:  # or the first to run would find more of the source in the cache
            evict(folder / "src.npy")

    usual = IN_BANDS if in_bands else SAVES[suffix]
    contestants = {
        USUAL: lambda: run(USUAL, usual),
        OURS: lambda: run(OURS, f"cm.convert('src.npy', 'dst{suffix}', axes=(1, 0))"),
    }
    results = race(contestants, rounds=rounds, check=check, before=clear, warm_up=not in_bands)
    target.unlink()
    report(f"f4 {shape[0]} × {shape[1]}, .npy to {suffix}, transposed", results, targets={OURS: 1})
    print("  growth:", "; ".join(f"{name} {size:,.0f} MiB" for name, size in growth.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gib", type=float, default=2)
    parser.add_argument("--in-bands", action="store_true", help="to .npy only, with a cold cache")
    parser.add_argument("--to", nargs="+", default=list(SAVES), choices=SAVES)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", help="where to write; the default is the temporary folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as name:
        shape = make_source(Path(name, "src.npy"), arguments.gib)
        for suffix in [".npy"] if arguments.in_bands else arguments.to:
            measure(Path(name), shape, suffix, arguments.rounds, arguments.in_bands)


if __name__ == "__main__":
    main()
