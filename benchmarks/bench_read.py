"""HDF5 into and out of column-major memory, and `cm.copy`, beside the other ways to get there.

Each result's values are checked. The files go to the temporary folder (set TMPDIR to move it).
"""

import argparse
import os
import tempfile
from pathlib import Path

import cv2
import h5py
import hdf5plugin
import hidefix
import numpy as np
from harness import evict, race, report

import colmajor as cm

PACKED = {"compression": "gzip", "shuffle": True}
MATRICES = [(8192, 8192), (9000, 7001), (2_000_000, 32)]

# (shape, dtype, storage, the highest ratio that we aim for)
READS = [
    *[(shape, "f8", {}, 1.25) for shape in MATRICES],
    ((8192, 8192), "f4", {**PACKED, "chunks": (256, 256)}, 0.33),
]
COPIES = [
    *[(shape, "f8", 1.3) for shape in MATRICES],
    ((16000, 16001), "u1", 2),
    ((400, 401, 402), "f4", 2),
]
CODECS = {
    "unfiltered": {},
    "gzip": PACKED,
    "lzf": {"compression": "lzf", "shuffle": True},
    "zstd": {**hdf5plugin.Zstd(), "shuffle": True},
    "lz4": {**hdf5plugin.LZ4(), "shuffle": True},
    "Blosc with zstd": {**hdf5plugin.Blosc("zstd")},  # these two shuffle by themselves
    "bitshuffle with lz4": {**hdf5plugin.Bitshuffle()},
}
# (work, codec, the side of a chunk, the highest ratio that we aim for)
CHUNKED = [
    ("read", "gzip", 256, 0.25),
    ("read", "gzip", 64, 0.33),
    ("read", "unfiltered", 256, 1.1),
    ("read", "unfiltered", 32, 0.35),
    ("read", "lzf", 256, 0.45),
    ("read", "zstd", 256, 0.55),
    ("read", "lz4", 256, 0.55),
    ("read", "Blosc with zstd", 256, 0.9),
    ("read", "bitshuffle with lz4", 256, 0.8),
    ("write", "gzip", 256, 0.55),
    ("write", "zstd", 256, 0.6),
]
NEIGHBOURING_READS = [
    ((7001, 4500), "f8", {}, None),
    ((32, 1_000_000), "f8", {}, None),
    ((3, 10_000_000), "f8", {}, None),
    ((10_000_000, 3), "f8", {}, None),
    ((16000, 16001), "u1", {}, None),
    ((400, 401, 402), "f4", {}, None),
    ((8192, 8192), "f4", {"chunks": (256, 256)}, None),
    ((4001, 4003), "f4", {**PACKED, "chunks": (64, 64)}, None),
    ((4001, 4003), "f4", {**PACKED, "chunks": (1000, 1000)}, None),
    ((200, 300, 400), "f4", {**PACKED, "chunks": (1, 300, 400)}, None),
    ((4001, 4003), "f4", {"compression": "lzf", "chunks": (256, 256)}, None),
]
NEIGHBOURING_COPIES = [
    ((7001, 4500), "f8", None),
    ((32, 1_000_000), "f8", None),
    ((3, 10_000_000), "f8", None),
    ((10_000_000, 3), "f8", None),
    ((16384, 16384), "u1", None),
    ((8191, 8193), "u2", None),
    ((4096, 4096), "c16", None),
    ((6000, 8000, 3), "u1", None),
    ((60000, 28, 28), "f4", None),
    ((1000, 1000), "f8", None),
]


def bands(shape, items=1 << 22):
    height = max(items * shape[0] // int(np.prod(shape)), 1)
    return [slice(top, min(top + height, shape[0])) for top in range(0, shape[0], height)]


def fill_with_values(target, walk):
    """Noise, or for compression a random walk along each row, rounded to 0.1."""
    rng = np.random.default_rng(0)
    for band in bands(target.shape):
        shape = (band.stop - band.start, *target.shape[1:])
        if walk:
            target[band] = rng.standard_normal(shape, "f4").cumsum(-1).round(1)
        else:
            target[band] = rng.integers(0, 1 << 16, shape, "u2").astype(target.dtype)


def checker(source, row_major):
    def check(name, result):
        assert result.flags["C" if name in row_major else "F"], name
        for band in bands(source.shape):
            assert np.array_equal(result[band], source[band]), name

    return check


def title(kind, shape, dtype, storage=()):
    words = [kind, dtype, "×".join(map(str, shape))]
    if "compression" in storage:
        words.append(storage["compression"] + ("+shuffle" if "shuffle" in storage else ""))
    if "chunks" in storage:
        words.append("in " + "×".join(map(str, storage["chunks"])))
    return " ".join(words)


def band_loop(dataset):
    result = np.empty(dataset.shape, dataset.dtype, order="F")
    row_bytes = dataset.nbytes // len(dataset)
    height = dataset.chunks[0] if dataset.chunks else max((4 << 20) // row_bytes, 1)
    for top in range(0, len(dataset), height):
        result[top : top + height] = dataset[top : top + height]
    return result


def row_loop(path, dataset):
    result = np.empty(dataset.shape, dataset.dtype, order="F")
    cm.hdf5.read_row_by_row(path, "a", result)
    return result


def race_reads(path, shape, dtype, storage, options):
    with h5py.File(path, "w") as file:
        fill_with_values(
            file.create_dataset("a", shape, dtype, **storage), "compression" in storage
        )
    os.sync()
    with h5py.File(path) as file:
        dataset = file["a"]
        contestants = {
            "h5py, C order": lambda: dataset[...],
            "colmajor": lambda: cm.hdf5.read(dataset, threads=options.threads),
        }
        if storage.get("compression") == "gzip" and not options.neighbours:
            index, corner = hidefix.Index(str(path)), tuple(map(slice, (0,) * len(shape), shape))
            contestants["hidefix, C order"] = lambda: index.dataset("a")[corner]
        if not options.brief:
            contestants["np.asfortranarray"] = lambda: np.asfortranarray(dataset[...])
            contestants["NumPy, row bands"] = lambda: band_loop(dataset)
            if len(shape) == 2 and not options.neighbours:
                contestants["a row at a time"] = lambda: row_loop(path, dataset)
            if len(shape) == 2 and max(shape) < 2**31 and not options.neighbours:
                contestants["h5py, then OpenCV"] = lambda: cv2.transpose(dataset[...]).T
        return race(
            contestants,
            rounds=options.rounds,
            check=checker(dataset, ["h5py, C order", "hidefix, C order"]),
            before=(lambda: evict(path)) if options.cold else None,
        )


def race_stored(path, values, storage, options):
    with h5py.File(path, "w") as file:
        file.create_dataset("a", data=values, **storage)
    os.sync()
    with h5py.File(path) as file:
        dataset = file["a"]
        contestants = {
            "h5py, C order": lambda: dataset[...],
            "colmajor": lambda: cm.hdf5.read(dataset, threads=options.threads),
        }
        if storage.get("compression", "gzip") == "gzip":
            index = hidefix.Index(str(path))
            whole = tuple(slice(0, length) for length in values.shape)
            contestants["hidefix, C order"] = lambda: index.dataset("a")[whole]
        check = checker(values, ["h5py, C order", "hidefix, C order"])
        return race(contestants, rounds=options.rounds, check=check)


def race_writes(path, values, storage, options):
    array, sizes = np.asfortranarray(values), []

    def written(write):
        with h5py.File(path, "w") as file:
            return write(file).id.get_storage_size()

    def check(name, size):
        with h5py.File(path) as file:
            assert np.array_equal(file["a"][...], values), name
        sizes.append(size)

    ours = {"threads": options.threads, **storage}
    contestants = {
        "create_dataset": lambda: written(lambda f: f.create_dataset("a", data=array, **storage)),
        "colmajor": lambda: written(lambda f: cm.hdf5.write(f, "a", array, **ours)),
    }
    results = race(contestants, rounds=options.rounds, check=check, before=path.unlink)
    return results, sizes[1] / sizes[0]


def contiguous_races(path, options):
    """Into a new array, whose pages the system must first clear, and into one that is reused."""
    for shape in (
        [(7001, 4500), (9000, 7001)] if options.neighbours else [(8192, 8192), (8803, 7211)]
    ):
        values = np.empty(shape, "f8")
        fill_with_values(values, walk=False)
        name = title("read", shape, "f8")
        yield name, race_stored(path, values, {}, options), 1.25
        yield f"{name}, reused", race_reused(path, values, options), 1.1


def race_reused(path, values, options):
    rows, columns = np.ones(values.shape), np.ones(values.shape, order="F")
    with h5py.File(path) as file:
        dataset = file["a"]
        contestants = {
            "read_direct, C order": lambda: dataset.read_direct(rows) or rows,
            "colmajor": lambda: cm.hdf5.read(dataset, out=columns, threads=options.threads),
        }
        check = checker(values, ["read_direct, C order"])
        return race(contestants, rounds=options.rounds, check=check)


def codec_races(path, options):
    """Every codec and size of chunk. The neighbours have ragged edges, and other items."""
    kinds = (
        [((5003, 7001), "f4"), ((3001, 4999), "f8")]
        if options.neighbours
        else [((6144, 6144), "f4")]
    )
    for shape, dtype in kinds:
        values = np.empty(shape, dtype)
        fill_with_values(values, walk=True)
        for work, codec, side, target in CHUNKED:
            chunks = (side * 3 // 4 + 2, side + 4) if options.neighbours else (side, side)
            name = f"{title(work, shape, dtype, {'chunks': chunks})}, {codec}"
            storage = {"chunks": chunks, **CODECS[codec]}
            if work == "read":
                yield name, race_stored(path, values, storage, options), target
            else:
                results, size = race_writes(path, values, storage, options)
                yield f"{name}, {size:.3f} times h5py's size", results, target


def race_copies(shape, dtype, options):
    a = np.empty(shape, dtype)
    fill_with_values(a, walk=False)
    contestants = {"a.copy()": a.copy, "colmajor": lambda: cm.copy(a, threads=options.threads)}
    if not options.brief:
        contestants["np.asfortranarray"] = lambda: np.asfortranarray(a)
    if a.ndim == 2 and a.dtype.kind != "c" and a.nbytes < 2**31:
        contestants["OpenCV"] = lambda: cv2.transpose(a).T
    return race(contestants, rounds=options.rounds, check=checker(a, ["a.copy()"]))


def race_small(path, storage, options):
    values = np.arange(1000 * 1000.0).reshape(1000, 1000)
    with h5py.File(path, "w") as file:
        file.create_dataset("a", data=values, **storage)
    box = np.s_[500:510, 300:310]
    with h5py.File(path) as file:
        dataset = file["a"]
        return race(
            {
                "np.asfortranarray": lambda: [np.asfortranarray(dataset[box]) for _ in range(1000)],
                "colmajor": lambda: [cm.hdf5.read(dataset, box) for _ in range(1000)],
            },
            rounds=options.rounds,
            check=lambda name, results: checker(values[box], [])(name, results[-1]),
        )


def races(path, options):
    def scaled(shape):
        return (shape[0] * options.scale, *shape[1:])

    if "read" in options.only:
        for shape, dtype, storage, target in NEIGHBOURING_READS if options.neighbours else READS:
            results = race_reads(path, scaled(shape), dtype, storage, options)
            yield title("read", scaled(shape), dtype, storage), results, target
    if "contiguous" in options.only:
        yield from contiguous_races(path, options)
    if "codecs" in options.only:
        yield from codec_races(path, options)
    if "copy" in options.only:
        for shape, dtype, target in NEIGHBOURING_COPIES if options.neighbours else COPIES:
            results = race_copies(scaled(shape), dtype, options)
            yield title("copy", scaled(shape), dtype), results, target
    if "small" in options.only:
        for storage in [{}, READS[-1][2]]:
            name = title("1,000 reads of", (10, 10), "f8", storage)
            yield name, race_small(path, storage, options), 3


def plot(figures, path):
    import matplotlib.pyplot as plt

    figure, panels = plt.subplots(3, 3, figsize=(12, 6.5), layout="constrained")
    for panel, (name, results) in zip(panels.flat, figures.items(), strict=False):
        colours = ["#d55e00" if who == "colmajor" else "#8a99a8" for who in results]
        bars = panel.barh(list(results), [r.ratio for r in results.values()], color=colours)
        panel.bar_label(bars, fmt="%.2f", padding=2, fontsize=9)
        panel.set_title(name, fontsize=10, loc="right")
        panel.invert_yaxis()
        panel.margins(x=0.18)
        panel.set_xticks([])
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle("Time to get a column-major array, relative to the first bar (less is better)")
    figure.savefig(path, dpi=80)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", default=["read", "copy", "small"], help="or codecs, contiguous"
    )
    parser.add_argument("--neighbours", action="store_true", help="other shapes")
    parser.add_argument("--scale", type=int, default=1, help="multiply the first axis")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--cold", action="store_true", help="empty the page cache first (Linux)")
    parser.add_argument("--brief", action="store_true", help="leave out the slow contestants")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    usual = options.scale == 1 and not (options.threads or options.cold)
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, results, target in races(Path(folder, "bench.h5"), options):
            report(name, results, targets={"colmajor": target} if usual else None)
            figures[name] = results
    if options.plot:
        plot(figures, options.plot)


if __name__ == "__main__":
    main()
