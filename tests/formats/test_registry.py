import gzip
import io
import os
import pickle
import struct
import subprocess
import sys
import zipfile
from pathlib import Path
from pkgutil import resolve_name

import h5py
import numpy as np
import pytest
from support.npy import saved

import colmajor as cm
from colmajor._storage.writing import Writer
from colmajor.cli import main
from colmajor.formats._registry import FORMATS, HDF5, IDX, NPY, NPZ, TARGETS, describe, recognise

A = np.arange(6, dtype="u1").reshape(2, 3)


def zip_of_text(name="notes.txt"):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(name, "hello")
    return file.getvalue()


def test_the_name_is_never_consulted(tmp_path):
    (tmp_path / "a.h5").write_bytes(saved(A))
    with (tmp_path / "b.npy").open("wb") as file:
        np.savez(file, A)
    cm.idx.write(tmp_path / "c.npz", A)
    with h5py.File(tmp_path / "d.idx", "w", userblock_size=1024) as file:
        file["a"] = A
    kinds = [recognise(path) for path in sorted(tmp_path.iterdir())]
    assert kinds == [NPY, NPZ, IDX, HDF5]


@pytest.mark.parametrize("url", ["https://host.invalid/a.npy", Path("s3://bucket/a.npy")])
def test_a_url_is_called_one(url, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", A)
    readers = cm.inspect, cm.read, cm.guess, cm.hexdump, cm.browse, cm.dask_array, cm.idx.read
    for function in (*readers, cm.keras.read_weights, cm.caffe.open, cm.npy.read_header):
        with pytest.raises(OSError, match="a URL"):
            function(url)
    for words in ("inspect", "diff a.npy", "convert a.npy", "reorder a.npy", "weights", "grade"):
        assert main([*words.split(), str(url)]) == 2
        assert "a URL" in capsys.readouterr().err


OTHERS = {
    "empty": b"",
    "web page": b"\n<!DOCTYPE html><title>404</title>",
    "PNG": b"\x89PNG\r\n\x1a\n" + bytes(30),
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
    "pickle": pickle.dumps([1]),
    "gzip": gzip.compress(b"some text"),
    "zip archive that holds neither": zip_of_text(),
    "cut off": zip_of_text()[:-30],
    "text that begins '1,2'": b"1,2\n3,4\n",
    "MATLAB file of version 4": struct.pack(">5i", 1010, 1, 2, 0, 3) + b"xy\0" + bytes(8),
    "safetensors.torch.save_file(torch.load(": zip_of_text("model/data.pkl"),
    "PyTorch": pickle.dumps(0x1950A86A20F9469CFC6C, 2),  # how its older format begins
    "zeros": bytes(4096),
    "bytes fe ed": b"\xfe\xed\x01\x02",
}


ADDABLE = [
    ("GGUF", b"GGUF\3\0\0\0"),
    ("ONNX", b"\x08\x08\x12\x07pytorch\x1a\x052.1.0"),
    ("ONNX", b"\x08\x0a\x3a\x8f\x01\x0a\x10"),
    ("TIFF", b"II*\0\x08\0\0\0"),
    ("TIFF", b"MM\0+\0\x08\0\0"),
    ("MRC", struct.pack("<10i", 32, 32, 32, 2, 0, 0, 0, 32, 32, 32).ljust(208) + b"MAP DD"),
]


@pytest.mark.parametrize(("name", "data"), ADDABLE, ids=[name for name, _ in ADDABLE])
def test_other_formats_of_arrays_are_named_with_the_way_to_add_one(tmp_path, name, data):
    (tmp_path / "a").write_bytes(data + bytes(1024))
    with pytest.raises(cm.FormatError, match=rf"it is an? {name} .*docs/adding-a-format\.md"):
        describe(tmp_path / "a")


@pytest.mark.parametrize(("words", "data"), OTHERS.items(), ids=OTHERS)
def test_anything_else_is_named(tmp_path, words, data):
    (tmp_path / "a.npy").write_bytes(data)
    with pytest.raises(cm.FormatError) as caught:
        describe(tmp_path / "a.npy")
    assert words in caught.value.cause
    assert caught.value.file.endswith("a.npy")


READERS = {
    "npy.read_header": cm.npy.read_header,
    "npy.reorder": lambda path: cm.npy.reorder(path, path.with_name("out.npy")),
    "idx.read": cm.idx.read,
    "hdf5.read_direct_fortran": lambda path: cm.hdf5.read_direct_fortran(path, "x", np.eye(1)),
    "keras.read_weights": cm.keras.read_weights,
    "caffe.open": cm.caffe.open,
    "locate": lambda path: cm.locate(path, 0),
}


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
@pytest.mark.parametrize("words", ["git lfs pull", "web page", "PNG"])
def test_every_reader_says_what_it_was_given(tmp_path, reader, words):
    (tmp_path / "a").write_bytes(OTHERS[words])
    with pytest.raises(cm.FormatError) as caught:
        reader(tmp_path / "a")
    assert words in caught.value.cause


def test_a_folder_and_a_missing_file(tmp_path):
    with pytest.raises(cm.FormatError, match="a folder"):
        describe(tmp_path)
    with pytest.raises(FileNotFoundError):
        describe(tmp_path / "missing")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(cm.FormatError, match="a pipe"):
        describe(tmp_path / "pipe")


def test_a_npy_has_no_datasets_and_needs_no_heavy_library(tmp_path):
    np.save(tmp_path / "a.npy", A)
    with pytest.raises(ValueError, match="`dataset` is for"):
        describe(tmp_path / "a.npy", dataset="x")
    script = "import sys, colmajor; colmajor.inspect('a.npy'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert not {"h5py", "lmdb", "matplotlib", "IPython"} & set(loaded.split())


@pytest.mark.parametrize("kind", FORMATS, ids=lambda kind: kind.name)
def test_the_code_that_a_format_names_exists(kind):
    assert callable(resolve_name(kind.opener))


@pytest.mark.parametrize(("suffixes", "name", "writer"), TARGETS)
def test_the_writer_that_a_target_names_exists(suffixes, name, writer):
    assert suffixes
    assert isinstance(resolve_name(writer), Writer)


def test_saying_no_to_every_format_loads_no_heavy_library(tmp_path):
    (tmp_path / "folder").mkdir()
    for number, data in enumerate(OTHERS.values()):
        (tmp_path / str(number)).write_bytes(data)
    script = (
        "import pathlib, sys; from colmajor.formats._registry import FORMATS\n"
        "for path in pathlib.Path().iterdir():\n"
        "    assert not any(kind.recognises(path) for kind in FORMATS), path\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert not {"h5py", "lmdb", "ml_dtypes", "PIL", "plyvel", "zarr"} & set(loaded.split())
