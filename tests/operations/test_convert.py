"""Each target is read back by its own library."""

import os
import re
import tracemalloc
import warnings
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from hypothesis import given, settings, strategies as st
from hypothesis.extra import numpy as hnp
from safetensors.numpy import load_file
from support import corpus_files
from support.formats import SOURCES, TARGETS, load, save
from support.npy import PADDED, noise, saved

import colmajor as cm
from colmajor.cli import main

A = np.arange(24, dtype="<i4").reshape(2, 3, 4)


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", A)


@settings(max_examples=settings().max_examples // 6)
@given(hnp.array_shapes(max_dims=4, max_side=5), st.sampled_from(SOURCES), st.data())
@pytest.mark.parametrize("suffix", TARGETS)
def test_any_format_to_any_other(suffix, shape, kind, data):
    array = noise(shape, "<i2")
    axes = data.draw(st.permutations(range(len(shape))))
    dtype = data.draw(st.sampled_from([None, "i4", ">f8"]))
    order = data.draw(st.sampled_from("CF" if suffix in (".npy", ".npz", ".raw", ".zarr") else "C"))
    memory = data.draw(st.none() | st.integers(1, 400))
    options = {"axes": axes, "dtype": dtype, "order": order, "memory": memory, "overwrite": True}
    cm.convert(save(kind, array), f"out{suffix}", dataset="x", **options)
    expected = array.transpose(axes).astype(dtype or (">i2" if "idx" in kind else "<i2"))
    if suffix == ".raw":
        assert Path("out.raw").read_bytes() == expected.tobytes(order)
    else:
        found = load(f"out{suffix}")
        np.testing.assert_array_equal(found, expected)
        assert found.dtype.name == expected.dtype.name
        assert found.flags[order] or suffix == ".zarr"


@pytest.mark.parametrize("suffix", [suffix for suffix in TARGETS if suffix != ".raw"])
@pytest.mark.parametrize("array", [np.array(2.5), np.zeros((3, 0))], ids=["scalar", "empty"])
def test_no_axes_and_no_elements(suffix, array):
    np.save("x.npy", array)
    cm.convert("x.npy", f"out{suffix}", dtype="f4")
    np.testing.assert_array_equal(load(f"out{suffix}"), array.astype("f4"))


def test_a_npy_is_the_one_that_numpy_saves():
    cm.convert("a.npy", "b.NPY", order="F")
    assert Path("b.NPY").read_bytes() == saved(A.copy("F"))


@pytest.mark.parametrize("limit", [0, 250, zipfile.ZIP64_LIMIT])
@pytest.mark.parametrize("savez", [np.savez, np.savez_compressed])
def test_a_npz_is_the_one_that_numpy_saves_with_and_without_zip64(savez, limit, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", limit)
    savez("a.npz", x=A, 数=A[0], z=np.arange(500))
    cm.convert("a.npz", "b.npz", compression=None if savez is np.savez else "gzip")
    assert Path("b.npz").read_bytes() == Path("a.npz").read_bytes()


def test_names():
    cm.convert("a.npy", "stem.npz", compression="gzip")
    cm.convert("a.npy", "named.npz", dataset="field")
    assert (np.load("stem.npz").files, np.load("named.npz").files) == (["a"], ["field"])
    np.savez("many.npz", a=A, b=A[0], words=np.array(["x"]), records=noise((2,), PADDED))
    with pytest.raises(ValueError, match=r"out\.npy.*holds one array.*'a'; 'b'"):
        cm.convert("many.npz", "out.npy")
    with pytest.raises(ValueError, match="--leave-out words --leave-out records"):
        cm.convert("many.npz", "out.safetensors")
    with pytest.warns(UserWarning, match="`axes` has left 'a' unpermuted"):
        cm.convert("many.npz", "out.safetensors", axes=(1, 0), leave_out=["words", "records"])
    assert cm.diagnose("out.safetensors", A, dataset="a").equal
    assert cm.diagnose("out.safetensors", A[0].T, dataset="b").equal


@pytest.mark.parametrize(
    ("value", "old", "new", "fits"),
    [
        (255, "i8", "u1", True),
        (256, "i8", "u1", False),
        (-1, "i1", "u8", False),
        (2**63, "u8", "i8", False),
        (255.9, "f4", "u1", True),
        (2.0**63, "f8", "i8", False),
        (np.nan, "f4", "i4", False),
        (np.nan, "f8", "f2", True),
        (np.inf, "f8", "f2", True),
        (65504, "f8", "f2", True),
        (1e5, "f8", "f2", False),
        (70000, "i4", "f2", False),
        (1e39, "f8", "bfloat16", False),
        (500, "f4", "float8_e4m3fn", False),
        (2, "u1", "?", False),
        (3 + 0j, "c8", "f4", True),
        (3 + 1j, "c8", "f4", False),
        ("long", "U4", "U3", False),
    ],
)
def test_a_cast_that_would_overflow_is_refused(value, old, new, fits):
    array = np.zeros((3, 5), old)
    array[2, 1] = value
    np.save("x.npy", array)
    if fits:
        cm.convert("x.npy", "out.raw", dtype=new, axes=(1, 0), memory=40)
        with warnings.catch_warnings(action="ignore"):
            assert Path("out.raw").read_bytes() == array.T.astype(new).tobytes()
    else:
        fate = {"c8": "lose its imaginary part", "U4": "become 'lon'"}.get(old, "overflow")
        with pytest.raises(ValueError, match=rf"x\.npy holds .* at \[2, 1\], which would {fate}"):
            cm.convert("x.npy", "out.raw", dtype=new, axes=(1, 0), memory=40)
        assert sorted(os.listdir()) == ["a.npy", "x.npy"]


@pytest.mark.parametrize(
    ("target", "options", "words"),
    [
        ("b.txt", {}, "suffix picks the format"),
        ("b.idx", {"order": "F"}, "takes no order 'F'"),
        ("b.npy", {"chunks": (1, 1, 1)}, "takes no `chunks`"),
        ("b.npy", {"labels": "a.npy"}, "takes no `labels`"),
        ("b.npz", {"compression": "lz4"}, "'gzip', not with 'lz4'"),
        ("b.npy", {"axes": (1, 0)}, r"2 axes, but no array has that many: \(2, 3, 4\)"),
        ("b.npy", {"axes": (1, 1, 0)}, "repeated"),
        ("b.idx", {"dtype": "i8"}, "cannot hold the dtype int64"),
        ("b.npy", {"dtype": "bfloat16"}, "cannot hold the dtype bfloat16"),
    ],
)
def test_what_cannot_be_done_is_named_and_leaves_nothing(target, options, words):
    with pytest.raises(ValueError, match=words):
        cm.convert("a.npy", target, **options)
    assert os.listdir() == ["a.npy"]


@pytest.mark.parametrize("suffix", TARGETS)
def test_an_old_target_survives(suffix):
    cm.convert("a.npy", target := Path(f"x{suffix}"))
    files = [target] if target.is_file() else [p for p in target.rglob("*") if p.is_file()]
    before = [file.read_bytes() for file in files]
    with pytest.raises(FileExistsError):
        cm.convert("a.npy", target)
    np.save("b.npy", A * 100)
    with pytest.raises(ValueError, match="overflow"):
        cm.convert("b.npy", target, dtype="u1", memory=16, overwrite=True)
    assert [file.read_bytes() for file in files] == before
    Path(f"mine{suffix}").mkdir()
    Path(f"mine{suffix}/thesis.tex").touch()
    with pytest.raises(FileExistsError):
        cm.convert("a.npy", f"mine{suffix}", overwrite=True)
    assert os.listdir(f"mine{suffix}") == ["thesis.tex"]


def test_a_file_may_replace_itself_unless_that_loses_something():
    cm.convert("a.npy", "a.npy", axes=(2, 1, 0), overwrite=True)
    np.testing.assert_array_equal(np.load("a.npy"), A.T)
    np.savez("b.npz", a=A, pickled=np.array([None]))
    with pytest.raises(ValueError, match="its own source, and would lose"):
        cm.convert("b.npz", "b.npz", leave_out="pickled", overwrite=True)


@pytest.mark.parametrize("kind", ["npz", "packed.npz"])
def test_a_failed_checksum_is_noticed_though_the_member_is_read_out_of_order(kind):
    data = bytearray(save(kind, noise((40, 50), "<i2")).read_bytes())
    data[data.rindex(b"PK\1\2") + 16] ^= 1
    Path("bad.npz").write_bytes(data)
    with pytest.raises(cm.FormatError, match="CRC-32"):
        cm.convert("bad.npz", "out.npy", memory=200)
    assert not Path("out.npy").exists()


@pytest.mark.parametrize("suffix", TARGETS)
@pytest.mark.parametrize("dtype", [None, "u1"])
def test_memory_does_not_grow_with_the_array(suffix, dtype):
    cm.convert("a.npy", f"warm{suffix}", dtype=dtype)
    np.save("big.npy", np.ones((1500, 2000), "f8", "F"))
    chunks = (250, 500) if suffix == ".zarr" else None  # one chunk is the floor
    tracemalloc.start()
    cm.convert("big.npy", f"out{suffix}", dtype=dtype, chunks=chunks, memory=6 << 20)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20


def netcdf_like(path):
    with h5py.File(path, "w") as file:
        file.attrs.update(title="数", version=np.int16(3))
        grid = file.create_dataset("model/heat", data=A, chunks=(1, 3, 4), compression="gzip")
        grid.attrs.update(units=np.bytes_("K"), valid=[0.5, 9], origin=file.ref)
        file["model"].attrs["run"] = 7
        file["model/x"], file["names"] = np.arange(4.0), ["one", "two"]
        file["model/x"].make_scale()
        grid.dims[2].attach_scale(file["model/x"])
        grid.dims[0].label = "time"


def test_attributes_and_dimensions_go_to_zarr_and_come_back():
    netcdf_like("a.h5")
    options = {"axes": (2, 0, 1), "chunks": (2, -1, 9), "leave_out": ["names", ":attributes"]}
    with pytest.warns(UserWarning, match="'model/x' unpermuted"):
        cm.convert("a.h5", "b.zarr", compression="zstd", **options)
    top = zarr.open_group("b.zarr", mode="r")
    heat = top["model/heat"]
    assert (dict(top.attrs), dict(top["model"].attrs)) == (
        {"title": "数", "version": 3},
        {"run": 7},
    )
    assert dict(heat.attrs) == {"units": "K", "valid": [0.5, 9]}
    assert (heat.chunks, heat.metadata.dimension_names) == ((2, 2, 3), ("x", "time", None))
    with pytest.warns(UserWarning, match="'model/x' unpermuted"):
        cm.convert("b.zarr", "c.h5", axes=(1, 2, 0), compression="gzip")
    with h5py.File("c.h5") as file:
        heat = file["model/heat"]
        np.testing.assert_array_equal(heat, A)
        assert (file.attrs["title"], heat.attrs["units"], heat.compression) == ("数", "K", "gzip")
        assert [(axis.label, len(axis)) for axis in heat.dims] == [("time", 0), ("", 0), ("x", 0)]
    assert "axes (time, ?, x)" in str(cm.inspect("c.h5"))


@pytest.mark.parametrize("codec", [None, "gzip", "lzf", "zstd", "lz4", "blosc", "bitshuffle"])
def test_hdf5_to_hdf5_keeps_text_and_rechunks(codec):
    pytest.importorskip("hdf5plugin")
    netcdf_like("a.h5")
    with pytest.raises(
        ValueError, match=r"because of the attribute 'origin' of 'model/heat' [^;]*$"
    ):
        cm.convert("a.h5", "b.h5")
    cm.convert("a.h5", "b.h5", chunks=(2, 3, 1), compression=codec, leave_out=":attributes")
    with h5py.File("b.h5") as file:
        np.testing.assert_array_equal(file["model/heat"], A)
        assert (file["model/heat"].chunks, list(file["names"])) == ((2, 3, 1), [b"one", b"two"])
        assert bool(file["model/heat"].id.get_create_plist().get_nfilters()) == bool(codec)


NOT_CONVERTED = {
    **dict.fromkeys(("hdf5_tloop.h5", "hdf5_tslink.h5", "hdf5_tvms.h5"), "holds no array"),
    "jhdf_test_userblock_latest.hdf5": "holds no array",
    "jhdf_test_byteshuffle_compressed_datasets_latest.hdf5": "open for writing",
    # Once what cannot be read is left out
    **dict.fromkeys(("hdfjson_h5ex_d_extern.h5", "pytables_Tables_lzo1.h5"), "holds no array"),
}
if "szip" not in h5py.filters.decode:  # as on Windows
    NOT_CONVERTED["pytables_test_szip.h5"] = "holds no array"


@pytest.mark.parametrize("path", corpus_files("hdf5/*.*"), ids=lambda path: path.name)
def test_corpus_hdf5_is_converted_whole_or_says_what_to_leave_out(path):
    if "bigdims" in path.name:
        pytest.skip("it declares 4 GiB")
    leave_out, refusal = [], ""
    while not Path("out.h5").exists():
        try:
            cm.convert(path, "out.h5", leave_out=leave_out, allow=".")
        except ValueError as error:
            advice = re.findall(r"--leave-out ('[^']*'|\S+)", str(error))
            if not advice:
                refusal = str(error)
                break
            leave_out += [word.strip("'") for word in advice]
    assert bool(refusal) == (path.name in NOT_CONVERTED), refusal
    if refusal:
        assert NOT_CONVERTED[path.name] in refusal
        return
    found = cm.diff(path, "out.h5")
    assert [name for name, member in found.members.items() if member.unequal_count] == []
    assert leave_out or found.values_equal


def test_the_command(capsys):
    line = "convert a.npy b.npz -d x --axes 2,0,1 --order f --dtype float32 --memory 1K"
    assert main(line.split()) == 0
    found = np.load("b.npz")["x"]
    np.testing.assert_array_equal(found, A.transpose(2, 0, 1).astype("f4"), strict=True)
    assert np.isfortran(found)
    assert main(line.split()) == 2
    assert main([*line.split(), "--overwrite"]) == 0
    assert main(["convert", "a.npy", "c.npy", "--dtype", "real"]) == 2
    assert "'real' is not a dtype" in capsys.readouterr().err


def test_small_datasets_of_every_kind_come_out_as_h5py_reads_them():
    twelve_bits = h5py.h5t.STD_I16LE.copy()
    twelve_bits.set_precision(12)
    with h5py.File("small.h5", "w", userblock_size=512) as file:
        file.update({"big": A.astype(">f4"), "one": 2.5, "flags": A > 3, "none": A[:0]})
        file.create_dataset("never", (3,), "i4")
        file.create_dataset("narrow", (2,), h5py.Datatype(twelve_bits))[...] = [-5, 7]
        file.create_dataset("outside", data=A, external=[("outside.bin", 0, A.nbytes)])
        expected = {name: dataset[...] for name, dataset in file.items()}
    cm.convert("small.h5", "small.npz", order="F")
    np.testing.assert_equal(dict(np.load("small.npz")), expected)
    assert cm.diff("small.h5", "small.npz").values_equal


def test_arrays_that_are_cast_side_by_side_keep_their_places():
    arrays = {f"w{n}": np.full((400, 400 + n), n, "f4") for n in range(20)} | {"few": np.ones(3)}
    np.savez("many.npz", **arrays)
    cm.convert("many.npz", "half.safetensors", dtype="f2")
    np.testing.assert_equal(load_file("half.safetensors"), arrays)
    arrays["w7"][3, 4] = 1e6
    np.savez("many.npz", **arrays)
    with pytest.raises(ValueError, match=r"'w7'.*\[3, 4\].*overflow float16"):
        cm.convert("many.npz", "other.safetensors", dtype="f2")
