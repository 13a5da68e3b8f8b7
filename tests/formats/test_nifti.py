"""nibabel is the oracle."""

import struct
from pathlib import Path

import h5py
import numpy as np
import pytest
from support.oracles import assert_no_cut_is_misread, assert_same, samples_of

import colmajor as cm

nibabel = pytest.importorskip("nibabel")
VOXELS = np.arange(24).reshape(2, 3, 4)
RGB = [(band, "u1") for band in "RGB"]


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def oracle(path):
    """Read it as plain NIfTI, also if it is CIFTI."""
    is_first = nibabel.Nifti1Image.path_maybe_image(path)[0]
    return (nibabel.Nifti1Image if is_first else nibabel.Nifti2Image).from_filename(path)


@pytest.mark.parametrize("path", samples_of("nibabel", "*.nii", "*.nii.gz"), ids=lambda x: x.name)
def test_real_files(path):
    assert_same(cm.read(path), np.asarray(oracle(path).dataobj))
    assert_same(cm.read(path, stored=True), oracle(path).dataobj.get_unscaled())


@pytest.mark.parametrize("version", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize(("byte_order", "name"), [("<", "a.nii.gz"), (">", "a.nii")])
def test_every_dtype_and_every_field(version, byte_order, name):
    for code in [*"bBhHiIqQfdFD", RGB]:
        header = version.header_class(endianness=byte_order)
        header["descrip"] = "a head"
        image = version(VOXELS.astype(code), np.diag([2, 3, -4, 1]), header, dtype=np.dtype(code))
        image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"a note"))
        if code in ("h", "f", "F"):
            image.header.set_slope_inter(0.1, -7)
        image.to_filename(name)
        assert_same(cm.read(name), np.asarray(oracle(name).dataobj))
    cm.convert(name, "a.h5")
    with h5py.File("a.h5") as file:
        found, header = dict(file["data"].attrs), oracle(name).header
    assert (found.pop("extension_0"), found.pop("extension_0_code")) == ("a note", 6)
    assert {"pixdim", "srow_z", "quatern_d", "descrip"} < set(found)
    for key, value in found.items():
        np.testing.assert_array_equal(
            value.encode() if isinstance(value, str) else value, header[key]
        )


def test_it_is_column_major_and_diff_sees_its_place_in_space():
    for name, size in (("a.nii", 1), ("b.nii", 2)):
        nibabel.Nifti1Image(VOXELS.astype("i2"), np.diag([size, 1, 1, 1])).to_filename(name)
    assert cm.locate("a.nii", (1, 2, 3)).note == "352 + 1×2 + 2×4 + 3×12"
    assert cm.element_at("a.nii", 42).field == "dim"
    assert "attribute 'srow_x'" in cm.diff("a.nii", "b.nii").members["data"].fields
    cm.convert("a.nii", "a.npy")
    assert np.array_equal(np.load("a.npy"), VOXELS)
    assert_no_cut_is_misread("a.nii", None, step=3)


def test_the_header_of_a_pair_says_how_to_read_the_other_file():
    nibabel.Nifti1Pair(VOXELS.astype("i2"), np.eye(4)).to_filename("a.img")
    with pytest.raises(cm.FormatError, match=r"\.img file.*--raw '<i2:2,3,4:F@0'"):
        cm.read("a.hdr")
    assert np.array_equal(cm.read(cm.Raw("a.img", "<i2", (2, 3, 4), order="F")), VOXELS)


@pytest.mark.parametrize(
    ("offset", "data", "words"),
    [
        (0, b"\0\0\0\0", "sizeof_hdr"),
        (40, b"\x09\0", "9 axes"),
        (70, struct.pack("<h", 1536), "no dtype for its datatype"),
        (108, struct.pack("<f", np.inf), "vox_offset"),
        (112, struct.pack("<2f", 2, np.nan), "scl_inter"),
    ],
)
def test_a_wrong_field_is_named(offset, data, words):
    content = bytearray(nibabel.Nifti1Image(VOXELS.astype("<i2"), np.eye(4)).to_bytes())
    content[offset : offset + len(data)] = data
    Path("a.nii").write_bytes(content)
    with pytest.raises(cm.FormatError, match=words):
        cm.read("a.nii")
