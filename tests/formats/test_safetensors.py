"""The `safetensors` library is the oracle."""

import json
import shutil
import struct
import sys
import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
from hypothesis import given, strategies as st
from safetensors.numpy import load_file, save_file
from support.npy import bytes_at, noise, spans_of

import colmajor as cm
from colmajor.formats._registry import describe

TENSORS = {
    **{f"layer.{code}": noise((3, 4), code) for code in ("u1", "i2", "u4", "i8", "f2", "f8")},
    "数 scalar": np.array(1.5, "f4"),
    "empty": np.zeros((0, 3), "f4"),
    "mask": np.eye(3, dtype=bool),
}


@pytest.fixture(autouse=True)
def _checkpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_file(TENSORS, "a.safetensors", {"format": "pt"})


def made(header, data=b""):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(dtype="U8", shape=(2,), offsets=(0, 2)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def test_what_the_library_wrote():
    content, description = Path("a.safetensors").read_bytes(), describe("a.safetensors")
    assert {row[0] for row in description.sections[0].rows} == set(TENSORS)
    assert all(content[span.offset :].startswith(span.data) for span in spans_of(description))
    for element in describe("a.safetensors", dataset="layer.i2").sections[0].elements:
        assert content[element.offset :][:2] == bytes_at(TENSORS["layer.i2"], element.index)
    place = cm.locate("a.safetensors", (2, 1), dataset="layer.f8")
    assert content[place.offset :][: place.length] == bytes_at(TENSORS["layer.f8"], (2, 1))
    cm.convert("a.safetensors", "a.npz")
    np.testing.assert_equal(dict(np.load("a.npz")), TENSORS)
    assert cm.diff("a.safetensors", "a.npz").values_equal


def test_the_library_reads_what_we_write():
    np.savez("b.npz", **TENSORS, turned=TENSORS["layer.i2"].astype(">i2").T)
    cm.convert("b.npz", "b.safetensors")
    np.testing.assert_equal(load_file("b.safetensors"), TENSORS | {"turned": TENSORS["layer.i2"].T})
    cm.convert("a.safetensors", "c.safetensors")
    with safetensors.safe_open("c.safetensors", "np") as file:
        assert file.metadata() == {"format": "pt"}


@pytest.mark.parametrize(
    ("name", "code"),
    [("bfloat16", "BF16"), ("float8_e4m3fn", "F8_E4M3"), ("float8_e5m2", "F8_E5M2")],
)
def test_narrow_floats(name, code):
    values = np.linspace(-3, 3, 12, dtype="f4").reshape(3, 4)
    narrow = values.astype(getattr(ml_dtypes, name))
    np.save("w.npy", values)
    cm.convert("w.npy", "w.safetensors", dtype=name)
    ((key, tensor),) = safetensors.deserialize(Path("w.safetensors").read_bytes())
    assert (key, tensor["dtype"], bytes(tensor["data"])) == ("w", code, narrow.tobytes())
    assert f"{float(narrow[0, 1]):.6g}" in str(cm.inspect("w.safetensors", dataset="w"))
    assert cm.diff("w.safetensors", "w.npy").values_equal is False
    assert cm.diff("w.safetensors", "w.npy", rtol=0.13).values_equal
    cm.convert("w.safetensors", "back.npy")
    np.testing.assert_array_equal(np.load("back.npy"), narrow.astype("f4"), strict=True)


def test_elements_of_less_than_a_byte_are_never_guessed_at():
    for name, data in (("x", b"\x12"), ("y", b"\x13")):
        Path(name).write_bytes(made({"w": entry("F4", (2,), (0, 1))}, data))
    assert describe("x").sections[0].rows[0][:3] == ("w", "(2,)", "F4")
    found = cm.diff("x", "y").members["w"]
    assert (found.payload_differs, found.values_equal) == (True, None)


BAD = {
    "past the limit": struct.pack("<Q", 100_000_001) + b'{"a',
    "cut off in its header": made({"a": entry()})[:-3],
    "cut off in 'a'": made({"a": entry()}, b"x"),
    "after the last": made({"a": entry()}, b"xyz"),
    "hole": made({"a": entry(offsets=(1, 3))}, b"xyz"),
    "overlaps": made({"a": entry(), "b": entry(offsets=(1, 3))}, b"xyz"),
    "do not fit": made({"a": entry(shape=(3,))}, b"xy"),
    "unknown dtype": made({"a": entry("U7")}, b"xy"),
    "entry of 'a' is wrong": made({"a": entry(shape=(-2,))}, b"xy"),
    "more than strings": made({"__metadata__": {"a": 1}}),
    "JSON is damaged": made('{"a":' + "[" * 100_000),
}


@pytest.mark.parametrize(("cause", "data"), BAD.items(), ids=BAD)
def test_what_the_library_refuses_is_named(cause, data):
    with pytest.raises(safetensors.SafetensorError):
        safetensors.deserialize(data)
    Path("bad").write_bytes(data)
    assert cause in describe("bad").problems[0]
    with pytest.raises(cm.FormatError, match=cause):
        cm.convert("bad", "out.npz")


def test_the_map_of_a_cut_file_counts_every_tensor_that_it_leaves_out():
    save_file({name: np.zeros(2) for name in "abcdef"}, "six")
    assert describe("six").sections[-1].omitted == "2 more tensors"
    Path("cut").write_bytes(Path("six").read_bytes()[:-1])
    assert describe("cut").sections[-1].omitted == "6 more tensors"


def test_a_repeated_key_is_refused():
    Path("bad").write_bytes(made('{"a":%s,"a":%s}' % ((json.dumps(entry()),) * 2), b"xy"))
    assert "'a' comes twice" in describe("bad").problems[0]


@given(st.integers(10, 10_000), st.binary(min_size=1, max_size=2))
def test_a_mangled_file_is_sound_only_if_the_library_agrees(at, junk):
    data = bytearray(Path("a.safetensors").read_bytes())
    at = 10 + at % (len(data) - 12)
    data[at : at + len(junk)] = junk
    Path("b").write_bytes(data)
    if not describe("b").problems:
        assert len(safetensors.deserialize(bytes(data))) == len(describe("b").sections[0].rows)


@pytest.fixture
def index():
    Path("model").mkdir()
    homes = {name: f"part-{n % 2}.safetensors" for n, name in enumerate(TENSORS)}
    for home in set(homes.values()):
        save_file({name: TENSORS[name] for name in homes if homes[name] == home}, f"model/{home}")
    path = Path("model/model.safetensors.index.json")
    path.write_text(json.dumps({"metadata": {"total_size": 1}, "weight_map": homes}, indent=2))
    return path


def test_shards_through_their_index_or_its_folder(index):
    assert describe(index).facts["shards"] == "2"
    assert cm.diff(index, "a.safetensors").values_equal
    assert cm.diff(index.parent, "a.safetensors").values_equal
    place = cm.locate(index, (1, 1), dataset="layer.i2")
    assert not place.exact
    assert place.note.startswith("in part-1.safetensors")
    stored = Path("model/part-1.safetensors").read_bytes()[place.offset :][:2]
    assert stored == bytes_at(TENSORS["layer.i2"], (1, 1))


def test_equal_indexes_prove_nothing_about_their_shards(index):
    other = Path(shutil.copytree("model", "other")) / index.name
    assert cm.diff(index, other).identical
    shard = load_file("other/part-0.safetensors")
    save_file(shard | {"unlisted": np.ones(2)}, "other/part-0.safetensors")
    assert cm.diff(index, other).values_equal is None
    save_file(shard | {"mask": ~shard["mask"]}, "other/part-0.safetensors")
    assert cm.diff(index, other).values_equal is False
    Path("other/part-0.safetensors").unlink()
    assert "'part-0.safetensors' is missing" in describe(other).problems[0]


@pytest.mark.parametrize("start", ["{\r\n", "{\t", "  {", "\n{ \n "])
def test_a_header_may_have_any_white_space(start):
    Path("b").write_bytes(made(start + json.dumps({"x": entry()})[1:] + "\n\t", b"\1\2"))
    assert cm.read("b").tolist() == load_file("b")["x"].tolist() == [1, 2]


def test_a_folder_with_one_file_is_that_checkpoint():
    Path("model").mkdir()
    Path("model/config.json").write_text("{}")
    shutil.copy("a.safetensors", "model/model.safetensors")
    assert describe("model").facts == describe("a.safetensors").facts
    assert cm.diff("model", "a.safetensors").values_equal
    cm.convert("model", "b.safetensors")
    np.testing.assert_equal(load_file("b.safetensors"), TENSORS)
    assert safetensors.safe_open("b.safetensors", "np").metadata() == {"format": "pt"}
    Path("model/model.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(cm.FormatError, match=r"model\.safetensors.*git lfs pull"):
        cm.inspect("model")


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["a", "b"], "name one: 'a.safetensors', 'b.safetensors'"),
        (["a", "dense/a"], "name one: .*'dense/a.safetensors'"),
        (["a-00001-of-00002"], "shards, but not their"),
    ],
)
def test_a_folder_that_is_not_one_whole_checkpoint_is_refused(names, words):
    Path("model/dense").mkdir(parents=True)
    for name in names:
        shutil.copy("a.safetensors", f"model/{name}.safetensors")
    with pytest.raises(cm.FormatError, match=words):
        cm.convert("model", "b.npz")


def test_an_index_cannot_point_outside_its_folder(index):
    index.write_text(json.dumps({"weight_map": {"mask": "../a.safetensors"}}))
    with pytest.raises(cm.FormatError, match="not a file beside the index"):
        cm.convert(index, "out.npz")


def test_what_is_left_of_a_checkpoint_can_be_converted(index):
    Path("model/part-0.safetensors").unlink()
    with pytest.raises(cm.FormatError, match=r"is missing.*--leave-out layer\.u1"):
        cm.convert(index, "out.npz")
    cm.convert(index, "out.npz", leave_out=list(TENSORS)[::2])
    assert np.load("out.npz").files == list(TENSORS)[1::2]


def test_the_metadata_of_every_shard_counts(index):
    path = "model/part-1.safetensors"
    save_file(load_file(path), path, {"licence": "CC0"})
    with pytest.raises(ValueError, match="the attribute 'licence'"):
        cm.convert(index, "out.npz")
    cm.convert(index, "out.safetensors")
    with safetensors.safe_open("out.safetensors", "np") as file:
        assert file.metadata() == {"licence": "CC0"}


def test_a_header_of_too_many_values_is_not_parsed():
    Path("junk").write_bytes(made('{"a":[' + "[]," * 7_000_000 + "0]}"))
    tracemalloc.start()
    with pytest.raises(cm.FormatError, match="past the limit"):
        cm.convert("junk", "out.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (40 if sys.platform == "win32" else 20) << 20  # Windows reads through a buffer
    save_file({"x": np.ones(1)}, "text", {"notes": '\\"' + "," * 4_000_000})
    assert cm.read("text") == 1
