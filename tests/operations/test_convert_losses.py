"""`convert` writes everything or nothing, and takes nothing from the source or from other files."""

import json
import os
import re
import shlex
import stat
import sys
import tracemalloc
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from safetensors.numpy import load_file, save_file
from support.formats import load
from support.npy import saved

import colmajor as cm
from colmajor.cli import main
from colmajor.hdf5 import _document as hdf5_document

A = np.arange(6, dtype="<i4").reshape(2, 3)
SECRET = np.frombuffer(b"not for others", "u1")
NAMED = [".npz", ".h5", ".safetensors", ".zarr"]
needs_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs links and modes")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def arrays_in(path):
    """Every array by its name, as the format's own library has it."""
    if path.endswith(".npz"):
        with np.load(path) as archive:
            return {name: archive[name] for name in archive.files}
    if path.endswith(".safetensors"):
        return load_file(path)
    if path.endswith(".zarr"):
        members = zarr.open_group(path, mode="r").members(max_depth=None)
        return {name: x[...] for name, x in members if isinstance(x, zarr.Array)}
    with h5py.File(path) as file:
        file.visit((names := []).append)
        return {name: file[name][...] for name in names if isinstance(file[name], h5py.Dataset)}


def refusal(*arguments, kind=ValueError, **options):
    """Return the message of a conversion that must fail and leave no file."""
    before = sorted(os.listdir())
    with pytest.raises(kind) as caught:
        cm.convert(*arguments, **options)
    assert sorted(os.listdir()) == before
    return str(caught.value)


def follow_the_advice(source, target, message):
    advice = shlex.split(message.partition("To go on all the same, give ")[2])
    assert main(["convert", source, target, *advice]) == 0
    return advice[1::2]


# ---- What has no place


def test_one_error_lists_every_loss_and_its_advice_works():
    with h5py.File("a.h5", "w") as file:
        file["grid"], file["gone"] = A, h5py.SoftLink("/nowhere")
        file.create_dataset("my rows", (2,), h5py.vlen_dtype("i4"))
        file["group/inner"], file["alias"] = A, h5py.SoftLink("/group")
        file["grid"].attrs["unit"] = "K"
        file["grid"].dims[0].label = "time"
    message = refusal("a.h5", "b.npz")
    for words in ("'my rows'", "'gone'", "'alias'", "attribute 'unit'", "dimension names"):
        assert words in message
    assert set(follow_the_advice("a.h5", "b.npz", message)) == {"my rows", ":rest", ":attributes"}
    np.testing.assert_equal(arrays_in("b.npz"), {"grid": A, "group/inner": A})


@pytest.mark.parametrize("suffix", NAMED)
def test_every_damaged_array_is_listed(suffix):
    with h5py.File("a.h5", "w") as file:
        for name in "abc":
            file.create_dataset(name, data=A, fletcher32=True)
        places = [file[name].id.get_chunk_info(0).byte_offset for name in "ac"]
    data = bytearray(Path("a.h5").read_bytes())
    for place in places:
        data[place] ^= 1
    Path("a.h5").write_bytes(data)
    message = refusal("a.h5", f"b{suffix}", kind=cm.FormatError)
    assert follow_the_advice("a.h5", f"b{suffix}", message) == ["a", "c"]
    np.testing.assert_equal(arrays_in(f"b{suffix}"), {"b": A})


def test_leave_out_takes_names_groups_and_patterns_but_no_typo():
    names = ["w", "w/x", "w[1]", "w1", "adam/m", "adam/v", "layer.0.m", "layer.1.m"]
    np.savez("a.npz", **dict.fromkeys(names, A))
    cm.convert("a.npz", "b.npz", leave_out=["w", "w[1]", "adam", "layer.*"])
    assert list(arrays_in("b.npz")) == ["w/x", "w1"]
    assert "close names: 'adam/" in refusal("a.npz", "c.npz", leave_out="adam/w", kind=KeyError)


def test_one_named_array_needs_no_option_unless_its_attributes_give_it_meaning():
    with h5py.File("a.h5", "w") as file:
        file.attrs["title"] = "run"
        file["x"], file["packed"] = A / 2, A
        file["x"].attrs.update(unit="K", _FillValue=np.nan)
        file["packed"].attrs["scale_factor"] = 0.5
        file.create_dataset("holes", data=A, fillvalue=5)
        file.create_dataset("pets", data=A % 2, dtype=h5py.enum_dtype({"cat": 0, "dog": 1}))
    cm.convert("a.h5", "x.npy", dataset="x")
    np.testing.assert_array_equal(np.load("x.npy"), A / 2)
    for name, words in (("packed", "scale_factor"), ("holes", "fill value 5"), ("pets", "labels")):
        assert words in refusal("a.h5", "b.npy", dataset=name)
    cm.convert("a.h5", "b.npy", dataset="packed", leave_out=":attributes")
    np.testing.assert_array_equal(np.load("b.npy"), A)


@pytest.mark.parametrize("value", [{"a": 1}, None, [1, [2]], "a\0b", 2**70, [0.5] * 9000])
def test_an_attribute_that_hdf5_cannot_hold(value):
    zarr.create_array("a.zarr", data=A, attributes={"odd": value, "words": ["a", "b"]})
    assert "the attribute 'odd'" in refusal("a.zarr", "b.h5")
    cm.convert("a.zarr", "b.h5", leave_out=":attributes")
    with h5py.File("b.h5") as file:
        assert {key: list(value) for key, value in file["a"].attrs.items()} == {"words": ["a", "b"]}


def test_what_is_no_array_is_not_dropped():
    Path("two.npy").write_bytes(saved(A) * 2)
    np.savez("notes.npz", x=A)
    with zipfile.ZipFile("notes.npz", "a") as archive:
        archive.writestr("README", "how this was made")
    with h5py.File("block.h5", "w", userblock_size=512) as file:
        file["x"] = A
    with Path("block.h5").open("r+b") as file:
        file.write(b"how this was made")
    cases = {"two.npy": "after the array", "notes.npz": "'README'", "block.h5": "user block"}
    for source, words in cases.items():
        assert words in refusal(source, "b.npy")
        cm.convert(source, f"{source}.npy", leave_out=":rest")
        np.testing.assert_array_equal(np.load(f"{source}.npy"), A)


def test_links_stay_links_in_hdf5():
    with h5py.File("a.h5", "w") as file:
        file["group/x"] = A
        file["alias"], file["group/up"], file["y"] = file["group"], file["/"], file["group/x"]
    cm.convert("a.h5", "b.h5")
    with h5py.File("b.h5") as file:
        assert file["alias/x"] == file["group/up/y"] == file["group/x"]


@pytest.mark.parametrize("fill", [np.int16(-999), np.float32("nan"), np.float64(-0.0), b"none"])
def test_a_fill_value_goes_to_zarr_and_comes_back(fill):
    fill = np.array(fill)
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", (4,), fill.dtype, chunks=(2,), fillvalue=fill)
        file["x"][:2] = np.zeros(2, fill.dtype)
        expected = file["x"][...]
    cm.convert("a.h5", "b.zarr")
    cm.convert("b.zarr", "c.h5")
    assert np.array(zarr.open_array("b.zarr/x").fill_value).tobytes() == fill.tobytes()
    assert load("b.zarr").tobytes() == load("c.h5").tobytes() == expected.tobytes()
    with h5py.File("c.h5") as file:
        assert file["x"].fillvalue.tobytes() == fill.tobytes()


@pytest.mark.parametrize("mark", [np.float32("nan"), np.array([np.nan])])
def test_nan_as_the_missing_value_of_a_plain_dataset_does_not_stop_zarr(mark):
    values = np.array([1, np.nan], "f4")
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", data=values).attrs["missing_value"] = mark
    cm.convert("a.h5", "b.zarr")
    assert zarr.open_array("b.zarr/x")[...].tobytes() == values.tobytes()


def test_a_fill_value_is_cast_with_its_array():
    zarr.create_array("a.zarr", data=A, fill_value=-999)
    cm.convert("a.zarr", "b.zarr", dtype="f4")
    assert zarr.open_array("b.zarr/a").fill_value == -999
    assert "the fill value -999" in refusal("a.zarr", "c.zarr", dtype="u1")


@pytest.mark.parametrize("dtype", ["f2", "f8", "c8", [("x", "f4")]])
def test_negative_zeros_keep_their_signs_in_zarr(dtype):
    values = np.zeros(4, dtype)
    values[2:] = -np.zeros(2, "c8" if dtype == "c8" else "f4")
    np.save("x.npy", values)
    cm.convert("x.npy", "b.zarr", chunks=(2,))
    assert load("b.zarr").tobytes() == values.tobytes()


def test_a_float_dtype_casts_only_the_floats():
    others = {"ids": np.array([257, 50257]), "mask": np.array([True]), "z": np.array([1j], "c8")}
    np.savez("a.npz", weight=A / 2, **others)
    cm.convert("a.npz", "b.npz", dtype="f2")
    for name, expected in (others | {"weight": (A / 2).astype("f2")}).items():
        np.testing.assert_array_equal(np.load("b.npz")[name], expected, strict=True)
    assert "there is none" in refusal("a.npz", "c.npz", dtype="f2", leave_out="weight")


# ---- Names

REFUSED_NAMES = {
    ".npz": ["../up", "/root", "a/../b", "a\\b", "C:x", "a\0b", "", "a//b", "k.npy"],
    ".h5": ["/root", "a/./b", "a\0b", "", "a//b", "end/", "k/below"],
    ".zarr": ["../up", "__x", "...", "a/zarr.json", ".zarray", "a\\b", "", "k/below", "x" * 256],
    ".safetensors": ["__metadata__"],
}
if sys.platform == "win32":
    REFUSED_NAMES[".zarr"] += ["aux", "a/NUL.x", "kernel:0", "end."]


@pytest.mark.parametrize("suffix", NAMED)
def test_every_name_comes_back_as_itself_or_is_refused_by_name(suffix):
    for name in REFUSED_NAMES[suffix]:
        source = "a.npz" if suffix == ".safetensors" else "a.safetensors"
        np.savez("a.npz", __metadata__=A, k=A)
        save_file({name.replace("__metadata__", "m"): A, "k": A + 1}, "a.safetensors")
        assert f"{name!r} (" in refusal(source, f"b{suffix}")
    names = ["数", "a b", "x.y", "deep/er/x", "other.npy", ".hidden", "c/0", "0"]
    tensors = {name: A + number for number, name in enumerate(names)}
    save_file(tensors, "a.safetensors")
    cm.convert("a.safetensors", f"b{suffix}")
    np.testing.assert_equal(arrays_in(f"b{suffix}"), tensors)


@pytest.mark.parametrize("names", [("t", "T"), ("g/x", "G/y"), ("\u00e9", "e\u0301")], ids=ascii)
def test_names_that_a_disk_takes_for_one_are_not_merged_in_zarr(names):
    arrays = {name: A + number for number, name in enumerate(names)}
    np.savez("a.npz", **arrays)
    first, second = (name.partition("/")[0] for name in names)
    Path(first).touch()
    if Path(second).exists():
        assert re.search("b.zarr: this disk takes .* for one name", refusal("a.npz", "b.zarr"))
    else:
        cm.convert("a.npz", "b.zarr")
        np.testing.assert_equal(arrays_in("b.zarr"), arrays)


def test_a_name_that_is_not_utf_8_does_not_change_unasked():
    with h5py.File("a.h5", "w") as file:
        file[b"caf\xe9"] = A
    assert "not UTF-8" in refusal("a.h5", "b.h5")


@pytest.mark.parametrize("suffix", NAMED)
def test_an_open_dataset_keeps_its_name(suffix):
    with h5py.File("a.h5", "w") as file:
        file["group/grid"] = A
        cm.convert(file["group/grid"], f"b{suffix}")
    np.testing.assert_equal(arrays_in(f"b{suffix}"), {"grid": A})


# ---- The source is never harmed


@pytest.mark.parametrize("suffix", NAMED)
@pytest.mark.parametrize("options", [{"dataset": "a"}, {"leave_out": "b"}])
def test_a_part_never_replaces_the_whole(suffix, options):
    np.savez("start.npz", a=A, b=A + 1)
    cm.convert("start.npz", path := f"both{suffix}")
    assert "its own source" in refusal(path, path, overwrite=True, **options)
    cm.convert(path, path, dtype="i2", overwrite=True)
    np.testing.assert_equal(arrays_in(path), {"a": A, "b": A + 1})


def test_a_file_that_the_source_draws_on_is_never_replaced():
    A.tofile("data.bin")
    for name in ("linked.h5", "mapped.h5"):
        with h5py.File(name, "w") as file:
            file["x"] = A
    with h5py.File("hop.h5", "w") as file:
        file["x"] = h5py.ExternalLink("linked.h5", "x")
    with h5py.File("a.h5", "w") as file:
        file["own"], file["link"] = A, h5py.ExternalLink("hop.h5", "x")
        file.create_dataset("raw", A.shape, A.dtype, external=[("data.bin", 0, A.nbytes)])
        layout = h5py.VirtualLayout(A.shape, A.dtype)
        layout[:] = h5py.VirtualSource("mapped.h5", "x", A.shape)
        file.create_virtual_dataset("virtual", layout)
    save_file({"x": A}, "part.safetensors")
    Path("index.json").write_text(json.dumps({"weight_map": {"x": "part.safetensors"}}))
    cm.convert("a.h5", "store.zarr")
    for target in ("data.bin", "linked.h5", "hop.h5", "mapped.h5"):
        assert "draws on it" in refusal("a.h5", target, dataset="own", overwrite=True)
    assert "draws on it" in refusal("index.json", "part.safetensors", overwrite=True)
    assert "draws on it" in refusal("store.zarr/own", "store.zarr", overwrite=True)
    tail = cm.Raw("data.bin", "i4", -1, offset=4)
    assert "its own source" in refusal(tail, "data.bin", overwrite=True)


# ---- Other files of the user's


def drawing_on(way, folder):
    """Make a source in `downloads` whose array "x" lies in `folder`, and return its path."""
    folder = Path(folder).absolute()
    for each in (Path("downloads"), folder):
        each.mkdir(exist_ok=True)
    SECRET.tofile(folder / "raw")
    with h5py.File(folder / "data.h5", "w") as file:
        file["x"] = SECRET
    if way.startswith("Zarr"):
        zarr.create_array(folder / "x", data=SECRET, compressors=None)
        zarr.create_group("downloads/a.zarr")
        if way == "Zarr array":
            Path("downloads/a.zarr/x").symlink_to(folder / "x")
        else:
            zarr.create_array("downloads/a.zarr/x", data=SECRET, compressors=None)
            Path("downloads/a.zarr/x/c/0").unlink()
            Path("downloads/a.zarr/x/c/0").symlink_to(folder / "raw")
        return "downloads/a.zarr"
    if way == "shard":
        save_file({"x": SECRET}, folder / "shard")
        Path("downloads/1.safetensors").symlink_to(folder / "shard")
        Path("downloads/index.json").write_text('{"weight_map": {"x": "1.safetensors"}}')
        return "downloads/index.json"
    with h5py.File("downloads/near.h5", "w") as file:
        file["link"] = h5py.ExternalLink(str(folder / "data.h5"), "x")
        file.create_dataset("raw", SECRET.shape, "u1", external=[(folder / "raw", 0, SECRET.size)])
    sources = {
        "virtual": (str(folder / "data.h5"), "x"),
        "virtual, then a link": ("near.h5", "link"),
        "virtual, then storage": ("near.h5", "raw"),
    }
    with h5py.File("downloads/a.h5", "w") as file:
        if way in sources:
            layout = h5py.VirtualLayout(SECRET.shape, "u1")
            layout[:] = h5py.VirtualSource(*sources[way], SECRET.shape)
            file.create_virtual_dataset("x", layout)
        else:
            file["x"] = h5py.ExternalLink("near.h5", way)
    return "downloads/a.h5"


WAYS = ["link", "raw", "virtual", "virtual, then a link", "virtual, then storage"]
WAYS += [pytest.param(way, marks=needs_posix) for way in ("Zarr array", "Zarr chunk", "shard")]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("folder", ["private", "downloads/.hidden"])
def test_data_from_elsewhere_must_be_allowed(way, folder):
    source = drawing_on(way, folder)
    for dataset in (None, "x"):
        message = refusal(source, "b.npz", dataset=dataset)
        assert re.search(f"--allow .*{Path(folder).name}", message)
    if folder != "private":
        assert "--allow" in refusal(source, "b.npz", allow=".")
    assert main(["convert", source, "b.npz", "--allow", folder]) == 0
    np.testing.assert_array_equal(load("b.npz"), SECRET)


@pytest.mark.parametrize("way", WAYS[:5])
def test_data_below_the_sources_folder_needs_no_option(way):
    cm.convert(drawing_on(way, "downloads/parts"), "b.npz")
    np.testing.assert_array_equal(load("b.npz"), SECRET)


@needs_posix
@pytest.mark.parametrize("name", ["", "model.safetensors.index.json"])
def test_a_checkpoint_in_the_cache_of_hugging_face(name):
    model = Path(".cache/huggingface/hub/models--a--b")
    (snapshot := model / "snapshots/0123abc/encoder").mkdir(parents=True)
    (model / "blobs").mkdir()
    save_file({"x": A}, model / "blobs/aa", {"format": "pt"})
    (model / "blobs/bb").write_text('{"weight_map": {"x": "1.safetensors"}}')
    (snapshot / "1.safetensors").symlink_to("../../../blobs/aa")
    (snapshot / "model.safetensors.index.json").symlink_to("../../../blobs/bb")
    cm.convert(snapshot / name, "b.npz")
    np.testing.assert_array_equal(load("b.npz"), A)


@needs_posix
def test_folders_that_link_to_one_another_are_entered_once():
    top = zarr.create_group("a.zarr")
    top.create_group("g2")["x"] = A
    for level in (0, 1):
        top.create_group(f"g{level}")
        for name in "ab":
            Path(f"a.zarr/g{level}/{name}").symlink_to(f"../g{level + 1}")
    np.testing.assert_array_equal(cm.read("a.zarr", dataset="g0/a/b/x"), A)
    cm.convert("a.zarr", "b.h5")
    assert list(arrays_in("b.h5")) == ["g0/a/a/x"]
    assert cm.diff("a.zarr", "b.h5").values_equal


def modes_in(path):
    return {stat.S_IMODE(each.stat().st_mode) for each in [Path(path), *Path(path).rglob("*")]}


@needs_posix
@pytest.mark.parametrize("suffix", [".npy", ".h5", ".zarr", ".lmdb"])
def test_a_copy_of_private_data_is_private(suffix):
    np.save("a.npy", np.ones((2, 3, 5), "u1"))
    cm.convert("a.npy", f"old{suffix}")
    assert max(modes_in(f"old{suffix}")) & 0o666 == stat.S_IMODE(Path("a.npy").stat().st_mode)
    Path("a.npy").chmod(0o600)
    for target in (f"old{suffix}", f"new{suffix}"):
        cm.convert("a.npy", target, overwrite=True)
        assert modes_in(target) <= {0o600, 0o700}


@needs_posix
def test_every_file_that_is_drawn_on_and_every_writer_counts():
    source = drawing_on("virtual, then storage", "downloads/parts")
    np.save("a.npy", A)
    cm.idx.write("images", np.ones((1, 2, 2), "u1"))
    cm.idx.write("labels", np.ones(1, "u1"))
    with h5py.File("m.weights.h5", "w") as file:
        file["layers/dense/vars/0"] = A
    for name in ("downloads/parts/raw", "a.npy", "labels", "m.weights.h5"):
        Path(name).chmod(0o600)
    cm.convert(source, "out.npz")
    cm.convert("images", "out.lmdb", labels="labels")
    cm.npy.reorder("a.npy", "out.npy")
    cm.caffe.convert_mnist("images", "labels", "out_db")
    cm.keras.export_weights("m.weights.h5", "out.bin")
    assert {mode for path in Path().glob("out*") for mode in modes_in(path)} == {0o600, 0o700}


def test_a_missing_file_is_not_one_to_allow():
    Path("downloads").mkdir(exist_ok=True)
    with h5py.File("downloads/a.h5", "w") as file:
        file.create_dataset("x", (4,), "u1", external=[("gone.bin", 0, 4)])
    with pytest.raises(cm.FormatError, match=r"gone\.bin is missing") as caught:
        cm.convert("downloads/a.h5", "b.h5")
    assert "--allow" not in str(caught.value)


# ---- Memory


def peak_of(*arguments, **options):
    tracemalloc.start()
    try:
        cm.convert(*arguments, **options)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("suffix", NAMED)
def test_no_array_keeps_its_scratch(suffix):
    np.savez("a.npz", **{f"w{n}": np.ones((256, 256), "f4", "F") for n in range(24)})
    cm.convert("a.npz", f"warm{suffix}", dataset="w0", dtype="f2")
    assert peak_of("a.npz", f"b{suffix}", dtype="f2") < 3 << 20


def test_groups_are_not_all_open_at_once(monkeypatch):
    monkeypatch.setattr(hdf5_document, "MANY_OBJECTS", 3)
    with h5py.File("a.h5", "w") as file:
        for n in range(40):
            file[f"g{n}/inner/x"] = A + n
            file[f"g{n}/inner/link"] = h5py.SoftLink(f"/g{n}/inner/x")
    open_groups, reference_to = [], hdf5_document.reference_to

    def count_open_groups(item):
        open_groups.append(h5py.h5f.get_obj_count(h5py.h5i.get_file_id(item), h5py.h5f.OBJ_GROUP))
        return reference_to(item)

    monkeypatch.setattr(hdf5_document, "reference_to", count_open_groups)
    cm.convert("a.h5", "b.npz")
    assert max(open_groups) < 20
    with np.load("b.npz") as result:
        assert len(result) == 80
        np.testing.assert_array_equal(result["g39/inner/link"], A + 39)


@pytest.mark.slow
@pytest.mark.parametrize("suffixes", [(".npz", ".safetensors"), (".safetensors", ".npz")])
def test_an_array_costs_little_more_than_its_name(suffixes):
    source, target, count = "a" + suffixes[0], "b" + suffixes[1], 3000
    arrays = {f"w{n}": A for n in range(count)}
    np.savez(source, **arrays) if source.endswith("npz") else save_file(arrays, source)
    cm.convert(source, f"warm{suffixes[1]}", dataset="w0")
    assert peak_of(source, target) < count * (64 << 20) // 100_000


def test_a_chunk_past_the_limit_is_refused_before_it_is_allocated():
    zarr.create_array("one.zarr", shape=(2**35,), chunks=(2**35,), dtype="u1")
    zarr.create_array("many.zarr", shape=(2**35,), chunks=(2**30,), dtype="u1")
    assert "past the limit" in refusal("one.zarr", "b.zarr", kind=cm.FormatError)
    assert "past the limit" in refusal("many.zarr", "b.zarr", chunks=(-1,))
