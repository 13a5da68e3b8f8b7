"""Stores that the `zarr` library wrote, of both versions."""

import json
import pickle
import shutil
import sys
import zipfile
from pathlib import Path

import h5py
import numcodecs
import numpy as np
import pytest
import zarr
from support.formats import assert_refused_on_every_route
from support.npy import bytes_at, elements_of, noise

import colmajor as cm
from colmajor.formats._registry import describe

A = noise((7, 6, 5), "<i4")
TRANSPOSE = {"name": "transpose", "configuration": {"order": [2, 0, 1]}}
BIG_ENDIAN = {"name": "bytes", "configuration": {"endian": "big"}}
LAYOUTS = {
    "2": {"zarr_format": 2},
    "2 in F order": {"zarr_format": 2, "order": "F"},
    "3": {},
    "3 transposed": {"filters": [TRANSPOSE]},
    "3 big-endian": {"serializer": BIG_ENDIAN},
    "3 in shards": {"shards": (6, 4, 4)},
    "3 with the index first": {"shards": {"shape": (6, 4, 4), "index_location": "start"}},
}
every_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", A)


def stored(path="a.zarr", name=None, **options):
    zarr.create_array(path, name=name, shape=A.shape, dtype=A.dtype, chunks=(3, 2, 4), **options)[
        ...
    ] = A
    return Path(path)


@every_layout
def test_values_and_their_bytes(layout):
    path = stored(name="g/x", compressors=None, **layout)
    assert cm.diff(path, "a.npy").values_equal
    in_file = A.astype(">i4" if "serializer" in layout else "<i4")
    for index in [(0, 0, 0), (4, 3, 1), (6, 5, 4)]:
        place = cm.locate(path, index, dataset="g/x")
        chunk = path / place.note.removeprefix("in the file ").partition(":")[0]
        assert chunk.read_bytes()[place.offset :][: place.length] == bytes_at(in_file, index)
    for element in elements_of(describe(path, dataset="g/x")):
        assert element.data == bytes_at(in_file, element.index)


@every_layout
def test_a_compressed_array_without_a_group(layout):
    path = stored(**layout)
    cm.convert(path, "b.npz", memory=100)
    np.testing.assert_array_equal(np.load("b.npz")["a"], A)
    assert "encoded (zstd)" in cm.locate(path, (1, 1, 1)).note
    assert describe(path).facts["chunks"] == "(3, 2, 4)"


def test_dimension_names_of_both_versions():
    stored("3.zarr", "x", dimension_names=["time", None, "lon"])
    stored("2.zarr", "x", zarr_format=2, attributes={"_ARRAY_DIMENSIONS": ["time", "lat", "lon"]})
    assert "time, ?, lon" in str(cm.inspect("3.zarr"))
    assert "time, lat, lon" in str(cm.inspect("2.zarr"))


def test_fortran_order_is_a_transpose_codec():
    cm.convert("a.npy", "f.zarr", order="F", chunks=(-1, -1, -1))
    assert Path("f.zarr/a/c/0/0/0").read_bytes() == A.tobytes("F")
    cm.convert("a.npy", "f.zarr", dataset="b", overwrite=True)
    assert list(zarr.open_group("f.zarr")) == ["b"]
    Path("f.zarr/b/c/notes.txt").touch()
    with pytest.raises(FileExistsError, match=r"notes\.txt"):
        cm.convert("a.npy", "f.zarr", overwrite=True)


def test_two_stores():
    stored(name="x")
    shutil.copytree("a.zarr", "b.zarr")
    assert cm.diff("a.zarr", "b.zarr").identical
    Path("b.zarr/x/c/1/0/0").unlink()
    assert cm.diff("a.zarr", "b.zarr").members["x"].first_index == (3, 0, 0)
    with pytest.raises(ValueError, match="never written"):
        cm.locate("b.zarr", (3, 0, 0))
    Path("b.zarr/x/c/1/0/0").write_bytes(b"junk")
    assert cm.diff("a.zarr", "b.zarr").values_equal is None
    with pytest.raises(cm.FormatError, match=r"chunk at \(3, 0, 0\), in 'c/1/0/0', is corrupt"):
        cm.convert("b.zarr", "b.npy")


def test_damaged_metadata_hides_no_other_array():
    stored(name="x")
    stored(name="y")
    Path("a.zarr/x/zarr.json").write_text("{")
    description = describe("a.zarr")
    assert [row[0] for row in description.sections[0].rows] == ["y"]
    assert "['x']: its metadata cannot be read" in description.problems[0]
    assert cm.diagnose("a.zarr", A, dataset="y").equal


@pytest.mark.parametrize("dtype", ["<i4", "|O"])
@pytest.mark.parametrize("place", ["filters", "compressor"])
def test_a_pickle_is_never_loaded(place, dtype, capsys):
    path = stored(zarr_format=2, compressors=None)
    metadata = json.loads((path / ".zarray").read_text())
    codec = {"id": "pickle", "protocol": pickle.HIGHEST_PROTOCOL}
    metadata[place] = [codec] if place == "filters" else codec
    (path / ".zarray").write_text(json.dumps(metadata | {"dtype": dtype}))
    (path / "0.0.0").write_bytes(b"cbuiltins\nprint\n(Vloaded\ntR.")
    assert "pickle" in describe(path).problems[0]
    with pytest.raises(cm.FormatError, match="pickle"):
        cm.convert(path, "b.npy")
    assert not capsys.readouterr().out


def test_a_name_cannot_leave_the_store():
    np.savez("evil.npz", **{"../outside": A})
    with pytest.raises(ValueError, match=r"b\.zarr"):
        cm.convert("evil.npz", "b.zarr")
    assert sorted(path.name for path in Path().iterdir()) == ["a.npy", "evil.npz"]


def link_to_nothing(path):
    if sys.platform == "win32":
        pytest.skip("needs links")
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    path.symlink_to("nowhere")


def forget_the_separator(path):
    metadata = json.loads(path.read_text())
    del metadata["dimension_separator"]
    path.write_text(json.dumps(metadata))


def cut_to_its_index(path):
    path.write_bytes(path.read_bytes()[: 4 * 16 + 4])


NESTED = {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}}
LOST_CHUNKS = {
    "empty shard": (LAYOUTS["3 in shards"], "c/1/0/0", lambda path: path.write_bytes(b"")),
    "cut shard": (LAYOUTS["3 with the index first"], "c/1/0/0", cut_to_its_index),
    "empty chunk": ({}, "c/1/0/0", lambda path: path.write_bytes(b"")),
    "link for a chunk": ({}, "c/1/0/0", link_to_nothing),
    "link for a folder": ({}, "c/1", link_to_nothing),
    "undeclared folders": (NESTED, ".zarray", forget_the_separator),
}


@pytest.mark.parametrize(("layout", "file", "harm"), LOST_CHUNKS.values(), ids=LOST_CHUNKS)
def test_a_lost_chunk_is_not_read_as_the_fill_value(layout, file, harm):
    path = stored(name="x", **layout)
    harm(path / "x" / file)
    assert_refused_on_every_route(path, "x", A, "is lost")
    with h5py.File("copy.h5", "w") as copy:
        with pytest.raises(cm.FormatError, match="is lost"):
            cm.hdf5.write(copy, "x", zarr.open_array(path / "x", mode="r"))
        assert "x" not in copy
    assert "(7, 6, 5)" in str(cm.inspect(path))
    assert "(7, 6, 5)" in str(cm.browse(path, dataset="x"))
    if file != ".zarray":
        np.testing.assert_array_equal(cm.read(path, np.s_[:3], dataset="x"), A[:3])


@pytest.mark.parametrize("file", ["g/0", "g/0/zarr.json"])
@pytest.mark.parametrize("harm", [link_to_nothing, Path.unlink])
def test_an_array_that_has_lost_its_metadata_is_missed(file, harm):
    stored(name="x")
    harm(stored(name="g/0") / (file if harm is link_to_nothing else "g/0/zarr.json"))
    with pytest.raises(ValueError, match="'g/0'"):
        cm.convert("a.zarr", "b.npz")


@pytest.mark.filterwarnings("ignore:Combining a `sharding_indexed` codec")
@pytest.mark.parametrize("kind", ["transposed", "nested", "compressed", "inner", "index first"])
def test_locate_in_a_shard_is_right_or_says_that_it_cannot_tell(tmp_path, kind):
    codecs, values = zarr.codecs, np.arange(1000, 1096, dtype="<i4").reshape(8, 12)
    transpose, options = codecs.TransposeCodec(order=(1, 0)), {}
    if kind == "inner":
        options = {"codecs": [transpose, codecs.BytesCodec()]}
    elif kind == "nested":
        options = {"codecs": [codecs.ShardingCodec(chunk_shape=(2, 2))]}
    elif kind == "index first":
        options = {"index_location": "start", "index_codecs": [codecs.BytesCodec(endian="big")]}
    zarr.create_array(
        path := tmp_path / "a.zarr",
        data=values,
        chunks=(8, 12),
        filters=[transpose] if kind == "transposed" else None,
        serializer=codecs.ShardingCodec(chunk_shape=(4, 4), **options),
        compressors=codecs.GzipCodec() if kind == "compressed" else None,
    )
    found, stored = cm.locate(path, (6, 3)), (path / "c/0/0").read_bytes()
    assert found.value == values[6, 3]
    if kind in ("inner", "index first"):
        assert stored[found.offset :][: found.length] == values[6, 3].tobytes()
    else:
        assert (found.offset, found.length, "cannot tell" in found.note) == (0, len(stored), True)
    assert "✗" not in str(cm.inspect(path))


@pytest.mark.parametrize("shards", [None, (4, 4)])
def test_inspect_shows_no_bytes_for_a_chunk_that_was_never_written(tmp_path, shards):
    options = {"chunks": (2, 2), "shards": shards, "compressors": None, "fill_value": 7}
    zarr.create_array(tmp_path / "a.zarr", shape=(4, 4), dtype="<i2", **options)[2:] = 1
    text = str(cm.inspect(tmp_path / "a.zarr"))
    assert ("never written" in text, "07 00" in text) == (True, False)


@pytest.mark.filterwarnings("ignore:Numcodecs codecs")
@pytest.mark.parametrize("name", ["numcodecs.zfpy", "unheard_of", "in version 2"])
def test_a_missing_codec_is_not_called_corruption(tmp_path, monkeypatch, name):
    monkeypatch.delitem(numcodecs.registry.codec_registry, "zfpy", raising=False)
    is_old = name == "in version 2"
    zarr.create_array(tmp_path / "a.zarr", data=np.ones(4), zarr_format=2 if is_old else 3)
    file = tmp_path / "a.zarr" / (".zarray" if is_old else "zarr.json")
    change = (
        {"compressor": {"id": name}}
        if is_old
        else {"codecs": [{"name": name, "configuration": {}}]}
    )
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(cm.FormatError, match=f"needs a codec that is not installed.*{name[-4:]}"):
        cm.read(tmp_path / "a.zarr")


def test_an_unreadable_array_in_consolidated_metadata_costs_the_group_nothing(tmp_path):
    top = zarr.create_group(tmp_path / "a.zarr", zarr_format=2, attributes={"title": "survey"})
    top["grid"] = np.ones(2)
    zarr.consolidate_metadata(top.store)
    file = tmp_path / "a.zarr/.zmetadata"
    file.write_text(file.read_text().replace("<f8", "|O"))
    assert "survey" in str(cm.inspect(tmp_path / "a.zarr"))


def test_a_zipped_store_loses_nothing_unsaid(tmp_path):
    top = zarr.create_group(tmp_path / "a", zarr_format=2)
    for name in ("sound", "emptied", "orphan"):
        top.create_array(name, data=np.arange(4), compressors=None)
    (tmp_path / "a/emptied/0").write_bytes(b"")
    for file in (tmp_path / "a/orphan").glob(".z*"):
        file.unlink()
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        for file in (tmp_path / "a").rglob("*"):
            archive.write(file, file.relative_to(tmp_path))
    found = cm.locate(path, 3, dataset="sound")
    assert path.read_bytes()[found.offset :][: found.length] == np.int64(3).tobytes()
    with pytest.raises(cm.FormatError, match=r"is lost: its file has 0 bytes"):
        cm.read(path, dataset="emptied")
    with pytest.raises(ValueError, match="orphan', which has no Zarr metadata"):
        cm.convert(path, tmp_path / "b.npz", leave_out="emptied")
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(cm.FormatError, match="cut off"):
        cm.read(path, dataset="sound")
