"""Zarr into column-major memory, and rechunking, beside TensorStore and zarrs.

Each result's values are checked. The files go to the temporary folder (set TMPDIR to move it).
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

import h5py
import numpy as np
import tensorstore
import zarr
from harness import race, report

import colmajor as cm

CODECS = {
    "unfiltered": (None, None),
    "Blosc": ({"name": "blosc", "configuration": {"cname": "lz4"}}, {"id": "blosc"}),
    "zstd": ({"name": "zstd", "configuration": {"level": 3}}, {"id": "zstd", "level": 3}),
}
# (codec, the side of a chunk, how many chunks make the side of a shard, the ratio that we aim for)
READS = [
    ("unfiltered", 256, None, 0.5),
    ("Blosc", 256, None, 0.7),
    ("zstd", 256, None, 0.8),
    ("zstd", 1000, None, 1.0),
    ("zstd", 64, None, 1.0),
    ("zstd", 64, 20, 0.8),
]


def walk(shape, dtype="f4"):
    """A random walk along each row, rounded to 0.1."""
    return np.random.default_rng(0).standard_normal(shape, "f4").cumsum(-1).round(1).astype(dtype)


def spec(path, version=3, **more):
    kvstore = {"driver": "file", "path": str(path)}
    return {"driver": "zarr3" if version == 3 else "zarr", "kvstore": kvstore, **more}


def with_zarrs(path):
    with zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"}):
        return zarr.open_array(path, mode="r")[...]


def race_reads(path, values, version, codec, chunks, shards, rounds):
    storage = {"chunks": chunks, "shards": shards, "compressors": CODECS[codec][version == 2]}
    zarr.create_array(path, data=values, zarr_format=version, overwrite=True, **storage)
    os.sync()

    def check(name, result):
        assert np.array_equal(result, values), name
        assert result.flags.f_contiguous or name.endswith("C order"), name

    contestants = {
        "TensorStore": lambda: (
            tensorstore.open(spec(path, version)).result().read(order="F").result()
        ),
        "colmajor": lambda: cm.read(path),
        "zarrs, C order": lambda: with_zarrs(path),
    }
    return race(contestants, rounds=rounds, check=check)


def reads(folder, options):
    kinds = (
        [((5003, 7001), "f4"), ((3001, 4999), "f8")]
        if options.neighbours
        else [((6000, 6200), "f4")]
    )
    for shape, dtype in kinds:
        values = walk(shape, dtype)
        for codec, side, per_shard, target in READS:
            chunks = (side * 3 // 4 + 2, side + 4) if options.neighbours else (side, side)
            shards = per_shard and tuple(per_shard * length for length in chunks)
            for version in (3,) if shards else (3, 2):
                name = f"read Zarr {version}, {dtype} {shape} in {chunks}, {codec}"
                results = race_reads(
                    folder / "a.zarr", values, version, codec, chunks, shards, options.rounds
                )
                report(
                    name + (f", shards of {shards}" if shards else ""),
                    results,
                    targets={"colmajor": target},
                )


def rechunking(folder, options):
    """From a chunk for each day's map to a chunk for each place's series."""
    shape, side = ((500, 301, 433), 15) if options.neighbours else ((730, 360, 360), 12)
    values, target = walk(shape), folder / "series.zarr"
    maps, series = (1, *shape[1:]), (shape[0], side, side)
    for version in (3, 2):
        storage = {"chunks": maps, "compressors": CODECS["zstd"][version == 2]}
        zarr.create_array(folder / f"{version}.zarr", data=values, zarr_format=version, **storage)
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("a", data=values, chunks=maps, compression="gzip", shuffle=True)
    os.sync()

    def load(source):
        if source.suffix == ".zarr":
            return tensorstore.open(spec(source, int(source.stem))).result().read().result()
        with h5py.File(source) as file:
            return file["a"][...]

    def in_memory(source):
        grid = {"name": "regular", "configuration": {"chunk_shape": series}}
        metadata = {"chunk_grid": grid, "codecs": [{"name": "bytes"}, CODECS["zstd"][0]]}
        new = {"create": True, "dtype": "float32", "shape": shape}
        tensorstore.open(spec(target / "a", metadata=metadata), **new).result()[...] = load(source)

    def check(name, _):
        assert np.array_equal(
            tensorstore.open(spec(target / "a")).result().read().result(), values
        ), name

    def clear():
        shutil.rmtree(target, ignore_errors=True)
        os.sync()

    for name, limit in (("3.zarr", 1.1), ("2.zarr", 1.1), ("a.h5", 0.9)):
        source = folder / name
        contestants = {
            "TensorStore, in memory": lambda source=source: in_memory(source),
            "colmajor": lambda source=source: cm.convert(
                source, target, dataset="a", chunks=series, compression="zstd"
            ),
        }
        results = race(contestants, rounds=min(options.rounds, 3), check=check, before=clear)
        report(f"rechunk {name}, {shape} to {series}", results, targets={"colmajor": limit})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=["read", "rechunk"])
    parser.add_argument("--neighbours", action="store_true", help="other shapes")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    for name, part in (("read", reads), ("rechunk", rechunking)):
        if name in options.only:
            with tempfile.TemporaryDirectory() as folder:
                part(Path(folder), options)


if __name__ == "__main__":
    main()
