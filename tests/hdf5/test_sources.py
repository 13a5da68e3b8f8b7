"""Data in other files. Whether a file is found is HDF5's to say, so h5py is the oracle."""

import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from support.hdf5 import write_file, write_virtual
from support.wine import not_under_wine

import colmajor as cm
from colmajor.hdf5._file import open as _open

VALUES = np.arange(1, 5, dtype="<i4")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def values_and_refusal(path):
    """Return what h5py reads, and the message with which a plain read refuses, if it does."""
    with h5py.File(path) as file:
        try:
            return cm.hdf5.read(file["x"]).tolist(), ""
        except cm.FormatError as error:
            return cm.hdf5.read(file["x"], missing="fill").tolist(), str(error)


@pytest.mark.parametrize("step", ["virtual", "external link", "soft link"])
def test_a_source_that_leads_on_to_another(step):
    if step == "virtual":
        write_virtual("middle.h5", "last.h5")
    else:
        link = h5py.ExternalLink("last.h5", "/x")
        write_file("middle.h5", x=link if step == "external link" else h5py.SoftLink("y"), y=link)
    write_virtual("top.h5", "middle.h5")
    lacking = "last.h5" if step == "virtual" else "middle.h5"
    values, refusal = values_and_refusal("top.h5")
    assert values == [-1] * 4
    assert f"x in {lacking} is missing" in refusal
    assert lacking in str(cm.inspect("top.h5")).partition("missing files or sources")[2]
    with pytest.raises(ValueError, match=f"x in {lacking}, is missing"):
        cm.locate("top.h5", 2, dataset="x")

    write_file("last.h5", x=VALUES)
    assert values_and_refusal("top.h5") == (VALUES.tolist(), "")
    assert "missing" not in str(cm.inspect("top.h5"))
    location = cm.locate("top.h5", 2, dataset="x")
    assert Path("last.h5").read_bytes()[location.offset :][:4] == VALUES[2].tobytes()


def test_a_name_in_a_code_page_as_windows_has_it_behind_a_link(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(h5py.h5f, "get_name", lambda _: "Zoë/last.h5".encode("cp1252"))
        patch.setattr(os, "fsdecode", bytes.decode)  # strict, as there
        patch.setattr(_open.locale, "getencoding", lambda: "cp1252")
        assert _open.file_name_of(None) == "Zoë/last.h5"


def test_a_source_that_is_a_group_is_missing():
    write_file("part.h5", **{"x/y": VALUES})
    write_virtual("top.h5", "part.h5")
    assert "missing: x in part.h5" in str(cm.inspect("top.h5"))


def test_a_source_that_is_a_git_lfs_pointer_is_named():
    Path("part.h5").write_text("version https://git-lfs.github.com/spec/v1\n")
    write_virtual("top.h5", "part.h5")
    assert "Git LFS" in str(cm.inspect("top.h5"))
    assert "Git LFS" in str(cm.diff("top.h5", "top.h5"))
    with pytest.raises(ValueError, match="Git LFS"):
        cm.locate("top.h5", 0)
    with h5py.File("top.h5") as file, pytest.raises(cm.FormatError, match="Git LFS"):
        cm.hdf5.read(file["x"])


def test_sources_that_go_round_in_a_circle():
    write_virtual("a.h5", "b.h5")
    write_virtual("b.h5", "a.h5")
    assert "circle" in str(cm.inspect("a.h5"))
    with pytest.raises(cm.FormatError, match="circle"):
        cm.locate("a.h5", 0)
    for missing in ("raise", "fill"):
        with h5py.File("a.h5") as file, pytest.raises(cm.FormatError, match="circle"):
            cm.hdf5.read(file["x"], missing=missing)


@not_under_wine("no symbolic link can be made")
@pytest.mark.parametrize("name", ["part.h5", "sub/part.h5", "ABSOLUTE/part.h5"])
def test_a_virtual_source_is_sought_in_the_order_that_hdf5_follows(name, tmp_path, monkeypatch):
    """Every folder has a copy with its own values and offset. They are taken away in turn."""
    name = name.replace("ABSOLUTE", str(tmp_path / "absolute"))
    monkeypatch.setenv("HDF5_VDS_PREFIX", os.pathsep.join(["first", "second"]))
    write_virtual("real/top.h5", name)
    Path("linked").mkdir()
    Path("linked/top.h5").symlink_to(tmp_path / "real/top.h5")
    relative = "part.h5" if os.path.isabs(name) else name
    folders = ["absolute", "first", "second", "linked", ".", "real"]
    copies = [Path(folder, relative) for folder in folders]
    for number, copy in enumerate(copies):
        write_file(copy, padding=np.ones(number + 1), x=VALUES * 0 + number)
    taken = []
    while True:
        values, refusal = values_and_refusal("linked/top.h5")
        assert bool(refusal) == (values[0] == -1)
        if refusal:
            break
        with h5py.File(copies[values[0]]) as file:
            assert cm.locate("linked/top.h5", 0).offset == file["x"].id.get_offset()
        copies[values[0]].unlink()
        taken.append(values[0])
    assert len(taken) >= 5


def write_external(path, *segments):
    Path(path).parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (4,), "<i4", external=list(segments))


def test_external_storage_is_sought_in_the_working_folder_and_not_beside_the_file():
    write_external("sub/e.h5", ("raw.bin", 0, 16))
    VALUES.tofile("sub/raw.bin")
    with h5py.File("sub/e.h5") as file, pytest.raises(OSError, match="external"):
        file["x"][1]
    assert "missing from the working folder" in str(cm.inspect("sub/e.h5"))
    assert "missing" in cm.locate("sub/e.h5", 1).note
    os.rename("sub/raw.bin", "raw.bin")
    assert values_and_refusal("sub/e.h5") == (VALUES.tolist(), "")
    assert "missing" not in str(cm.inspect("sub/e.h5")) + cm.locate("sub/e.h5", 1).note


def test_external_storage_under_a_prefix():
    write_external("sub/e.h5", ("raw.bin", 0, 16))
    VALUES.tofile("sub/raw.bin")
    script = (
        "import h5py, colmajor as cm; assert h5py.File('sub/e.h5')['x'][1] == 2;"
        "assert 'missing' not in str(cm.inspect('sub/e.h5'))"
    )
    environment = os.environ | {"HDF5_EXTFILE_PREFIX": "${ORIGIN}"}  # read as HDF5 starts
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_an_external_file_that_ends_early_is_named_and_one_not_yet_needed_is_not():
    write_external("e.h5", ("raw.bin", 0, 16), ("later.bin", 0, h5py.h5f.UNLIMITED))
    VALUES.tofile("raw.bin")
    assert "missing" not in str(cm.inspect("e.h5"))
    VALUES[:3].tofile("raw.bin")
    assert "raw.bin (cut off)" in str(cm.inspect("e.h5"))
