"""Zarr's chunks by our own route. The zarr library and TensorStore are the judges."""

import itertools
import os
import sys
import tracemalloc

import numcodecs
import numpy as np
import pytest
import zarr
from hypothesis import given, settings, strategies as st

import colmajor as cm
from colmajor.formats._zarr.array import ZarrArray

A = np.random.default_rng(0).integers(0, 9, (40, 60)).astype("f4")
CODECS = {  # in version 2, and in version 3
    None: (None, None),
    "zstd": ({"id": "zstd", "level": 1}, {"name": "zstd", "configuration": {"checksum": True}}),
    "gzip": ({"id": "gzip"}, {"name": "gzip", "configuration": {"level": 1}}),
    "blosc": ({"id": "blosc"}, {"name": "blosc", "configuration": {"cname": "lz4"}}),
    "zlib": ({"id": "zlib"}, None),
    "lz4": ({"id": "lz4"}, None),
}


@pytest.fixture
def without_the_library(monkeypatch):
    monkeypatch.setattr(ZarrArray, "_read_with_library", lambda _, out, block: assert_empty(out))


def assert_empty(out):
    assert not out.size, "the zarr library was asked"


@st.composite
def stores(draw):
    """The options for `zarr.create_array`, and which chunks to write."""
    shape = draw(st.lists(st.integers(1, 9), min_size=1, max_size=3))
    chunks = tuple(draw(st.integers(1, 5)) for _ in shape)
    dtype = np.dtype(draw(st.sampled_from(["?", "u1", "<i2", ">i4", "<f4", ">f8", "<c8"])))
    version, codec = draw(st.sampled_from([2, 3])), draw(st.sampled_from(list(CODECS)))
    fills = [0, 1] + [np.nan, -0.0] * (dtype.kind == "f") + [None] * (version == 2)
    options = {"shape": shape, "chunks": chunks, "dtype": dtype, "zarr_format": version}
    options |= {
        "compressors": CODECS[codec][version - 2],
        "fill_value": draw(st.sampled_from(fills)),
    }
    name = draw(st.sampled_from(["v2", "default"])) if version == 3 else "v2"
    options["chunk_key_encoding"] = {"name": name, "separator": draw(st.sampled_from("./"))}
    if version == 2:
        options["order"] = draw(st.sampled_from("CF"))
        options["filters"] = [numcodecs.Shuffle(dtype.itemsize)] if draw(st.booleans()) else None
        return options
    axes = draw(st.permutations(range(len(shape))))
    options["filters"] = [zarr.codecs.TransposeCodec(order=axes)] if draw(st.booleans()) else None
    options["serializer"] = zarr.codecs.BytesCodec(endian=draw(st.sampled_from(["little", "big"])))
    if draw(st.booleans()):
        shards = tuple(side * draw(st.integers(1, 3)) for side in chunks)
        where = draw(st.sampled_from(["start", "end"]))
        options["shards"] = {"shape": shards, "index_location": where}
    return options


@pytest.mark.usefixtures("without_the_library")
@settings(max_examples=settings().max_examples * 2 // 3)
@given(options=stores(), data=st.data())
def test_values_are_the_librarys(tmp_path_factory, options, data):
    path = tmp_path_factory.mktemp("100%d") / "a.zarr"
    array = zarr.create_array(path, **options)
    values = np.random.default_rng(0).integers(1, 100, array.shape).astype(array.dtype)
    written = tuple(slice(data.draw(st.integers(0, length))) for length in array.shape)
    array[written] = values[written]
    selection = tuple(data.draw(st.slices(length)) for length in array.shape)
    order, dtype = data.draw(st.sampled_from("CF")), data.draw(st.sampled_from([None, "c16"]))
    memory = data.draw(st.sampled_from([None, 1]))
    for part in (..., selection):
        got = cm.read(path, part, order=order, dtype=dtype, memory=memory)
        expected = zarr.open_array(path)[...][part]
        assert got.tobytes() == expected.astype(got.dtype).tobytes()
        assert got.dtype == (dtype or expected.dtype)


@pytest.mark.usefixtures("without_the_library")
@pytest.mark.parametrize(
    ("chunks", "shards"), [((64, 64), None), ((50, 70), (200, 280)), ((600, 600), None)]
)
@pytest.mark.parametrize("codec", [None, "zstd", "blosc"])
def test_a_large_read_on_threads_keeps_its_budget(tmp_path, codec, chunks, shards):
    values = np.tile(A, (30, 20))
    values[:500, :700] = 0  # these chunks are never written
    path, out = tmp_path / "a.zarr", np.empty(values.shape, "f4", order="F")
    zarr.create_array(path, data=values, chunks=chunks, shards=shards, compressors=CODECS[codec][1])
    cm.read(path, 0)
    tracemalloc.start()
    cm.read(path, out=out, memory=4 << 20, threads=4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(out, values)
    assert peak < 4.5 * 2**20


def shorter(codec, data):
    return codec.encode(codec.decode(data)[:-4]) if codec else data[:-4]


def longer(codec, data):
    return codec.encode(bytes(codec.decode(data)) + bytes(4)) if codec else data + bytes(4)


DAMAGE = {
    "cut": lambda codec, data: data[: len(data) // 2],
    "noise": lambda codec, data: bytes(range(100)),
    "shorter": shorter,
    "longer": longer,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", CODECS)
def test_a_damaged_chunk_is_named(tmp_path, name, damage):
    path, codec = tmp_path / "a.zarr", name and numcodecs.get_codec(CODECS[name][0])
    zarr.create_array(path, data=A, chunks=(20, 20), compressors=codec, zarr_format=2)
    (path / "1.1").write_bytes(DAMAGE[damage](codec, (path / "1.1").read_bytes()))
    with pytest.raises(cm.FormatError, match=r"the chunk at \(20, 20\), in '1.1', is corrupt"):
        cm.read(path)
    np.testing.assert_array_equal(cm.read(path, np.s_[:20]), A[:20])


def test_two_wrong_sizes_do_not_make_a_right_one(tmp_path):
    path, codec = tmp_path / "a.zarr", numcodecs.Zstd()
    zarr.create_array(path, data=A, chunks=(20, 20), compressors=codec, zarr_format=2)
    for key, spoil in (("0.1", shorter), ("0.2", longer)):
        (path / key).write_bytes(spoil(codec, (path / key).read_bytes()))
    with pytest.raises(cm.FormatError, match=r"in '0.1', is corrupt"):
        cm.read(path)


def test_the_checksum_of_a_shards_index_counts(tmp_path):
    path = tmp_path / "a.zarr"
    zarr.create_array(path, data=A, chunks=(20, 20), shards=(40, 60), compressors=None)
    data = (path / "c/0/0").read_bytes()
    swapped = data[-20:-4] + data[-36:-20]  # the last two chunks
    (path / "c/0/0").write_bytes(data[:-36] + swapped + data[-4:])
    with pytest.raises(cm.FormatError, match=r"'c/0/0'.*index is damaged"):
        cm.read(path)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a named pipe")
def test_a_pipe_in_place_of_a_chunk_is_not_waited_for(tmp_path):
    path = tmp_path / "a.zarr"
    zarr.create_array(path, data=A, chunks=(20, 20))
    (path / "c/1/1").unlink()
    os.mkfifo(path / "c/1/1")
    with pytest.raises(cm.FormatError, match="'c/1/1', is lost"):
        cm.read(path)


@pytest.mark.parametrize(
    ("compression", "order"), [*itertools.product([None, "gzip", "zstd", "blosc", "lz4"], "CF")]
)
def test_what_is_written_is_read_by_both_libraries(tmp_path, compression, order):
    tensorstore = pytest.importorskip("tensorstore")
    cube = np.arange(7 * 9 * 11).reshape(7, 9, 11)
    holes = np.where(cube < 500, 0, cube).astype("f4")
    holes[0, 0, 0] = -0.0
    arrays = {"big": cube.astype(">i2"), "flags": cube % 3 == 0, "z": cube * 1j, "holes": holes}
    np.savez(tmp_path / "a.npz", **arrays)
    path = tmp_path / "b.zarr"
    cm.convert(tmp_path / "a.npz", path, chunks=(2, 4, 5), compression=compression, order=order)
    for name, expected in arrays.items():
        spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(path / name)}}
        for got in (
            zarr.open_array(path / name)[...],
            tensorstore.open(spec).result().read().result(),
        ):
            assert got.tobytes() == expected.astype(got.dtype).tobytes()
    assert [(path / f"holes/c/0/0/{n}").exists() for n in (0, 1)] == [True, False]


@pytest.mark.usefixtures("without_the_library")
def test_tensorstores_shards_are_read(tmp_path):
    tensorstore = pytest.importorskip("tensorstore")
    inner = {"chunk_shape": [8, 8], "codecs": [{"name": "bytes"}, {"name": "zstd"}]}
    grid = {"name": "regular", "configuration": {"chunk_shape": [16, 32]}}
    metadata = {
        "chunk_grid": grid,
        "codecs": [{"name": "sharding_indexed", "configuration": inner}],
    }
    spec = {
        "driver": "zarr3",
        "kvstore": {"driver": "file", "path": str(tmp_path)},
        "metadata": metadata,
    }
    tensorstore.open(spec, create=True, dtype="float32", shape=A.shape).result()[...] = A
    np.testing.assert_array_equal(cm.read(tmp_path), A)
