"""`cm.read` against NumPy, in every format."""

import contextlib
import math
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import h5py
import ml_dtypes
import numpy as np
import pytest
import zarr
from hypothesis import given, settings, strategies as st
from support.formats import SOURCES, save
from support.hdf5 import assert_same, selections

import colmajor as cm
from colmajor._storage.sources import Decompressed
from colmajor.formats._zarr.array import ZarrArray

CUBE = np.arange(5 * 7 * 4, dtype="<i4").reshape(5, 7, 4)


def noise(*shape):
    return np.random.default_rng(0).integers(0, 100, shape, "u1")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module", params=SOURCES)
def cube(request, tmp_path_factory):
    """The source, and the array in the dtype that it stores."""
    with contextlib.chdir(tmp_path_factory.mktemp("read")):
        source = save(request.param, CUBE)
        if isinstance(source, cm.Raw):
            source.path = source.path.absolute()
            return source, CUBE
        return source.absolute(), CUBE.astype(">i4") if "idx" in request.param else CUBE


@settings(max_examples=settings().max_examples // 5)
@given(
    data=st.data(),
    order=st.sampled_from("FC"),
    dtype=st.sampled_from([None, None, ">f8"]),
    memory=st.sampled_from([None, 150, 1000]),
)
def test_any_selection_under_any_budget(cube, data, order, dtype, memory):
    source, array = cube
    selection, expected = data.draw(selections(array))
    got = cm.read(source, selection, order=order, dtype=dtype, memory=memory)
    assert_same(got, expected if dtype is None else expected.astype(dtype), order)


def test_a_mask_into_part_of_another_array(cube):
    mask, out = CUBE % 3 == 0, np.zeros((47, 2))
    part = out[::-1, 0]
    assert cm.read(cube[0], mask, out=part, memory=400) is part
    np.testing.assert_array_equal(out[::-1], np.stack([CUBE[mask], np.zeros(47)], 1))


@pytest.mark.parametrize("kind", ["C.npy", "F.npy", "packed.npz", "h5", "2.zarr", "raw"])
def test_fields(kind):
    table = np.zeros((4, 5), [("a", "u1"), ("b", "<f8"), ("c", "<i2")])
    table["a"], table["b"], table["c"] = noise(3, 4, 5)
    source = save(kind, table)
    assert_same(cm.read(source, ("b", slice(None, None, -2), [1, 4])), table["b"][::-2, [1, 4]])
    assert_same(cm.read(source, ("a", table["c"] > 50)), table["a"][table["c"] > 50])
    assert cm.read(source, ("c", "a")).tolist() == table[["c", "a"]].tolist()
    by_name = cm.read(source, dtype=[("c", "f4"), ("a", "f4"), ("b", "f4")])
    assert by_name.tolist() == table[["c", "a", "b"]].tolist()


@pytest.mark.parametrize("kind", ["C.npy", "packed.npz", "h5", "safetensors", "3.zarr", "raw"])
def test_no_axes_and_no_elements(kind):
    assert_same(cm.read(save(kind, np.array(2.5))), np.float64(2.5))
    if kind != "3.zarr":
        assert_same(cm.read(save(kind, np.zeros((0, 3))), np.s_[:, 1:]), np.zeros((0, 2)))


def test_items_that_are_arrays_or_text():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("rows", (5, 7), np.dtype("(4,)<i4"))[...] = CUBE
        file["text"] = ["one", "two", "three"]
    for selection in [..., np.s_[::-2, 3], np.s_[1:, :, [0, 3]], CUBE % 5 == 0]:
        assert_same(cm.read("a.h5", selection, dataset="rows"), CUBE[selection])
    assert cm.read("a.h5", np.s_[::-2], dataset="text").tolist() == [b"three", b"one"]


@pytest.mark.parametrize("kind", ["C.npy", "F.npy", "npz"])
def test_threads_share_a_large_array_within_the_budget(kind):
    array = noise(3001, 3003)
    source = save(kind, array)
    listed = np.flatnonzero(array[:, 0] > 2)
    for selection in [..., np.s_[:, listed], np.s_[listed]]:
        for order in "FC":
            out = np.zeros(array[selection].shape, "u2", order)
            tracemalloc.start()
            cm.read(source, selection, out=out, memory=2 << 20, threads=2)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert np.array_equal(out, array[selection])
            assert peak < 2.5 * 2**20


def test_bfloat16_and_a_tensor_as_out():
    path = save("h5", CUBE)
    with h5py.File(path) as file:
        for read, source in [(cm.read, path), (cm.hdf5.read, file["x"])]:
            assert_same(read(source, dtype="bfloat16"), CUBE.astype(ml_dtypes.bfloat16))
            out = np.zeros(CUBE.shape, "f4", "F")
            if not np.from_dlpack(out).flags.writeable:  # an older NumPy only reads a tensor
                continue
            tensor = SimpleNamespace(__dlpack__=out.__dlpack__)
            assert read(source, out=tensor, dtype="f4") is tensor
            np.testing.assert_array_equal(out, CUBE)


def test_a_pytorch_tensor_of_bfloat16_as_out():
    torch = pytest.importorskip("torch")
    out = torch.zeros(4, 7, 5, dtype=torch.bfloat16).permute(2, 1, 0)
    assert cm.read(save("safetensors", CUBE), out=out, dtype="bfloat16") is out
    assert out.tolist() == CUBE.tolist()


@pytest.mark.parametrize("kind", ["idx.gz", "packed.npz"])
def test_a_stream_is_unpacked_once(kind, monkeypatch):
    array, unpacked, unpack = noise(40, 30, 50), [], Decompressed._decompress
    source = save(kind, array)

    def counted(self, count):
        unpacked.append(len(data := unpack(self, count)))
        return data

    monkeypatch.setattr(Decompressed, "_decompress", counted)
    for selection in [..., np.s_[::-3, 2::7, [0, 49]], array > 50]:
        for order in "FC":
            unpacked.clear()
            got = cm.read(source, selection, order=order, memory=50_000)
            assert_same(got, array[selection].copy(order), order)
            assert array.nbytes / 2 < sum(unpacked) < array.nbytes * 1.2


@pytest.mark.parametrize("kind", ["idx.gz", "packed.npz", "npz"])
@pytest.mark.parametrize("memory", [None, 2000])
def test_a_whole_read_verifies_the_checksum(kind, memory):
    path = save(kind, noise(200, 100))
    data = bytearray(path.read_bytes())
    data[-8 if kind == "idx.gz" else data.rindex(b"PK\1\2") + 16] ^= 1
    path.write_bytes(data)
    with pytest.raises(cm.FormatError, match=f"{path}.*damaged"):
        cm.read(path, order="C", memory=memory)


@pytest.mark.parametrize("memory", [None, 1])
def test_each_chunk_that_is_touched_is_read_once(memory, monkeypatch):
    array, taken, take = noise(12, 15), np.zeros((12, 15), int), ZarrArray.read_into
    source = save("3.zarr", array)

    def counted(self, out, block):
        taken[block] += 1
        take(self, out, block)

    monkeypatch.setattr(ZarrArray, "read_into", counted)
    selection = np.s_[1::7, [0, 2, 4, 13]]
    assert_same(cm.read(source, selection, memory=memory), array[selection].copy("F"))
    touched = np.outer([1, 0, 1, 0], [1, 1, 0, 0, 1])
    np.testing.assert_array_equal(taken, np.kron(touched, np.ones((3, 3))))


@pytest.mark.parametrize("tool", [cm.read, cm.dask_array])
def test_a_pickle_is_refused(tool):
    np.save("objects.npy", np.array([{}, 1], object))
    with pytest.raises(cm.FormatError, match=r"objects\.npy.*pickle"):
        tool("objects.npy")


def test_a_corrupt_chunk_names_its_file():
    with h5py.File(save("chunked.h5", CUBE), "r+") as file:
        file["x"].id.write_direct_chunk((0, 0, 0), b"junk")
    Path(save("2.zarr", CUBE), "x", "0.0.0").write_bytes(b"junk")
    for name in ["source.chunked.h5", "source.2.zarr"]:
        with pytest.raises(cm.FormatError, match=f"{name}.*chunk"):
            cm.read(name)
        assert_same(cm.read(name, 4), CUBE[4].copy("F"))


def test_bad_arguments():
    path = save("C.npy", CUBE)
    for error, message, options in [
        (IndexError, r"source\.C\.npy: index 5", {"selection": 5}),
        (ValueError, "out has shape", {"out": np.empty(3)}),
        (TypeError, "out holds float64", {"out": np.empty(CUBE.shape), "dtype": "f4"}),
        (TypeError, "out must be", {"out": []}),
        (ValueError, "order", {"order": "K"}),
        (ValueError, "memory", {"memory": 0}),
        (ValueError, "named arrays", {"dataset": "x"}),
    ]:
        with pytest.raises(error, match=message):
            cm.read(path, **options)
    with pytest.raises(TypeError, match="a path or a Raw"):
        cm.dask_array(CUBE)


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.slow
def test_dask_blocks_on_a_cluster_from_another_folder(kind, client, monkeypatch):
    lazy = cm.dask_array(save(kind, CUBE), dtype="f8", memory=600)
    monkeypatch.chdir("..")
    assert lazy.npartitions > 1
    assert math.prod(lazy.chunksize) * 8 <= 600
    blocks = client.compute(list(lazy.to_delayed().flat), sync=True)
    assert all(block.flags.f_contiguous and block.dtype == "f8" for block in blocks)
    np.testing.assert_array_equal(client.compute(lazy[::-2, 3], sync=True), CUBE[::-2, 3])


def test_dask_tells_arrays_and_versions_apart():
    np.savez("two.npz", a=CUBE, b=-CUBE)
    a, b = (cm.dask_array("two.npz", dataset=name) for name in "ab")
    assert not (a + b).compute().any()
    before = cm.dask_array(store := save("3.zarr", CUBE))
    zarr.open_group(store)["x"][0] = 7
    assert cm.dask_array(store).name != before.name
    assert cm.dask_array(save("C.npy", np.array(2.5))).compute() == 2.5
