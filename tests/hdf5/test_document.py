"""HDF5 on the model of a stored array: entries, arrays, open objects, and files in archives."""

import os
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import corpus_files
from support.hdf5 import assert_same, write_file, write_virtual

import colmajor as cm
from colmajor._storage.model import Link, StoredArray, UnreadableError
from colmajor._storage.sources import File, Window
from colmajor.formats._registry import HDF5
from colmajor.hdf5._document import Hdf5Document
from colmajor.hdf5._file.guard import open_guarded
from colmajor.hdf5._file.open import H5PY_ERRORS
from colmajor.hdf5._file.walk import walk

VALUES = np.arange(1, 13, dtype="<i2").reshape(3, 4)
PATH = Path("a.h5")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def values_of(array, *box):
    box = box or tuple(slice(0, length) for length in array.shape)
    out = np.empty([side.stop - side.start for side in box], array.dtype, "F")
    array.read_into(out, box)
    return out


def test_each_object_is_listed_once_through_links_into_other_files():
    write_file("other.h5", **{"g/y": VALUES, "g/home": h5py.ExternalLink("a.h5", "/first")})
    write_file(PATH, **{"first/x": -VALUES}, far=h5py.ExternalLink("other.h5", "/g"))
    with h5py.File(PATH, "a") as file:
        file["second"], file["first/up"] = file["first"], file["/"]
        file["a"], file["nowhere"] = h5py.SoftLink("/far/y"), h5py.SoftLink("/no")
        file["gone"] = h5py.ExternalLink("gone.h5", "/")
    with HDF5.open(PATH) as document:
        entries = dict(document.entries())
        with pytest.raises(UnreadableError, match=r"gone\.h5"):
            entries.pop("gone")()
        with pytest.raises(UnreadableError, match="links to /no"):
            entries.pop("nowhere")()
        opened = {name: entry() for name, entry in entries.items()}
        links = {name: e.target for name, e in opened.items() if isinstance(e, Link)}
        arrays = {name: values_of(e) for name, e in opened.items() if isinstance(e, StoredArray)}
        assert set(document.external_entries()) >= {"a", "far", "gone"}
        assert "first/x" not in document.external_entries()
    assert links == {"second": "first", "first/up": "/", "far/home": "first", "far/y": "a"}
    np.testing.assert_equal(arrays, {"first/x": -VALUES, "a": VALUES})


def test_links_to_more_files_than_may_be_open_at_once():
    for number in range(40):
        write_file(f"{number}.h5", x=[number])
    write_file(PATH, **{str(n): h5py.ExternalLink(f"{n}.h5", "x") for n in range(40)})
    before = h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE)
    with HDF5.open(PATH) as document:
        assert [values_of(document.entries()[str(n)]())[0] for n in range(40)] == list(range(40))
        assert h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE) < before + 40
    assert h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE) == before


def test_a_group_that_cannot_be_listed_is_unreadable():
    write_file(PATH, **{"g/x": VALUES})
    content = PATH.read_bytes()
    at = content.rindex(b"SNOD")
    PATH.write_bytes(content[:at] + b"????" + content[at + 4 :])
    with HDF5.open(PATH) as document:
        assert list(document.entries()) == ["/", "g"]
        with pytest.raises(UnreadableError, match=r"a\.h5\['g'\]: cannot list all its members"):
            document.entries()["g"]()


def test_data_that_hdf5_would_make_up_is_unreadable():
    write_virtual(PATH, "gone.h5")
    with h5py.File(PATH, "a") as file:
        file.create_dataset("raw", (4,), "u1", external=[("raw.bin", 0, 4)])
    Path("raw.bin").write_bytes(b"abc")
    with HDF5.open(PATH) as document:
        assert sorted(document.external_entries()) == ["raw", "x"]
        for name, cause in {"x": r"x in gone\.h5 is missing", "raw": "bin is cut off"}.items():
            with pytest.raises(UnreadableError, match=cause):
                values_of(document.array(name))


def test_an_array_type_adds_axes_and_a_scalar_has_none():
    with h5py.File(PATH, "w") as file:
        file.create_dataset("rows", (3,), ("<i2", 4), chunks=(2,))[...] = VALUES
        file.create_dataset("row", (), ("<i2", 4))[()] = VALUES[0]
        file.create_dataset("ragged", (), h5py.vlen_dtype("<i2"))[()] = VALUES[0]
        file["word"], file["nothing"] = "one", h5py.Empty("f4")
    with HDF5.open(PATH) as document:
        rows = document.array("rows")
        assert (rows.shape, rows.chunks) == ((3, 4), (2, 4))
        assert values_of(rows, slice(1, 3), slice(1, 2)).tolist() == VALUES[1:, 1:2].tolist()
        assert values_of(document.array("row"), slice(2, 4)).tolist() == [3, 4]
        assert values_of(document.array("ragged"))[()].tolist() == [1, 2, 3, 4]
        assert values_of(document.array("word"))[()] == b"one"
        assert values_of(document.array("nothing")).size == 0


def test_a_file_within_another():
    with h5py.File(PATH, "w") as file:
        file.create_dataset("x", data=VALUES, chunks=(2, 2))
    content, outer = PATH.read_bytes(), Path("outer")
    outer.write_bytes(b"before" + content + b"after")
    with File.open(outer) as whole, Hdf5Document(outer, Window(whole, 6, len(content))) as document:
        assert_same(values_of(document.array()), VALUES)
        offset = document.array().locate((2, 1)).offset
        with pytest.raises(cm.FormatError, match="outer: cut off"):
            open_guarded(Window(whole, 6, len(content) - 1)).__enter__()
    assert outer.read_bytes()[offset:][:2] == VALUES[2, 1].tobytes()


def test_a_file_that_is_cut_behind_the_guard_does_not_read_as_zeros():
    write_file(PATH, x=np.ones(10_000))
    with open_guarded(PATH) as file:
        dataset = file["x"]
        os.truncate(PATH, 40_000)
        with pytest.raises(cm.FormatError, match="cut off"):
            dataset[-1]


@pytest.mark.skipif(sys.platform == "win32", reason="an open file cannot be renamed")
@pytest.mark.parametrize("tool", [cm.inspect, lambda dataset: cm.locate(dataset, (0, 0))])
def test_an_open_dataset_is_not_mistaken_for_one_in_the_file_that_took_its_name(tool):
    write_file(PATH, x=VALUES)
    with h5py.File(PATH) as file:
        os.rename(PATH, "kept.h5")
        write_file(PATH, x=-VALUES)
        with pytest.raises(ValueError, match="no longer leads to the file that is open"):
            tool(file["x"])


def test_an_open_object_is_shown_as_by_its_name():
    write_file(PATH, **{"left/apples": VALUES, "right/pears": VALUES})
    with h5py.File(PATH) as file:
        assert str(cm.inspect(file)) == str(cm.inspect(PATH))
        for name in ("left", "left/apples"):
            assert str(cm.inspect(file[name])) == str(cm.inspect(PATH, dataset=name))
            assert "pears" not in str(cm.inspect(file[name]))
        apples = cm.inspect(file["left"], dataset="apples")
        assert str(apples) == str(cm.inspect(PATH, dataset="left/apples"))


POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 2048\n"


@pytest.mark.parametrize("read", [cm.hdf5.read_direct_fortran, cm.hdf5.read_row_by_row])
def test_a_git_lfs_pointer_is_named_by_the_readers(read):
    PATH.write_text(POINTER)
    with pytest.raises(cm.FormatError, match=r"a\.h5: not an HDF5 file: it is a Git LFS pointer"):
        read(PATH, "x", np.zeros((1, 1)))


def test_a_bounded_walk_shares_its_limit_among_the_groups():
    names = [f"big/{n:03}" for n in range(100)] + ["small/a", "small/b"]
    write_file(PATH, **dict.fromkeys(names, 0))
    with h5py.File(PATH) as file:
        nodes = {node.path: node for node in walk(file.id, limit=12)}
    assert list(nodes) == ["", "big", *names[:8], "small", "small/a", "small/b"]
    assert (nodes["big"].members, nodes["big"].left_out) == (100, 92)


@pytest.mark.parametrize("path", corpus_files("hdf5/**/*.h*5", "hdf5/*.mat"), ids=lambda p: p.name)
def test_corpus_arrays_are_those_that_h5py_visits(path):
    if "byteshuffle_compressed_datasets_latest" in path.name or "bigdims" in path.name:
        pytest.skip("h5py cannot open the one, and the other declares 4 GiB")
    with h5py.File(path) as file, HDF5.open(path) as document:
        names = []
        file.visit_links(names.append)
        entries = document.entries()
        for name in set(names) - set(entries):  # h5py met its group under another name first
            assert any(name.startswith(f"{n}/") and isinstance(entries[n](), Link) for n in entries)
        for name in names:
            try:
                dataset = file[name]
                expected = dataset[...] if getattr(dataset, "size", 0) else None
            except H5PY_ERRORS:
                continue
            if expected is not None:
                found = values_of(document.array(name))
                assert repr(found.tolist()) == repr(np.asarray(expected).tolist()), name
