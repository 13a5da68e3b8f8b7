"""MATLAB 7.3 files give MATLAB's variables. The judge is SciPy, on a twin in the older format."""

import io
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest

import colmajor as cm

A = np.arange(24.0).reshape(2, 3, 4)


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(group, name, stored, kind="double", **marks):
    item = group.create_group(name) if stored is None else group.create_dataset(name, data=stored)
    item.attrs["MATLAB_class"] = np.bytes_(kind)
    item.attrs.update({f"MATLAB_{key}": value for key, value in marks.items()})
    return item


def save(fill):
    with h5py.File("a.mat", "w", userblock_size=512) as file:
        fill(file)
    with open("a.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return "a.mat"


def flattened(name, value):
    """Yield the named arrays that a variable of `loadmat` should come to."""
    if not isinstance(value, np.ndarray):
        parts = value.data, value.indices, value.indptr, np.array(value.shape)
        yield from zip([f"{name}/{x}" for x in ("data", "ir", "jc", "shape")], parts, strict=True)
    elif not value.dtype.hasobject:
        yield name, value
    else:
        for index in np.ndindex(value.shape):
            element = f"{name}/{','.join(map(str, index))}"
            if not value.dtype.names:
                yield from flattened(element, value[index])
            for field in value.dtype.names or ():
                owner = element if value.size > 1 else name
                yield from flattened(f"{owner}/{field}", value[index][field])


@pytest.mark.parametrize(
    "name", ["array", "cell", "complex", "logical", "sparse", "string", "struct"]
)
def test_real_files_agree_with_their_twins(scientific, name):
    loadmat = pytest.importorskip("scipy.io").loadmat
    path = scientific / f"matlab/v73_{name}.mat"
    # With `mat_dtype`, SciPy gives MATLAB's classes, but drops imaginary parts.
    twin = loadmat(
        path.with_name(f"v7_{name}.mat"), mat_dtype=name != "complex", chars_as_strings=False
    )
    variables = {key: value for key, value in twin.items() if not key.startswith("__")}
    expected = dict(pair for item in variables.items() for pair in flattened(*item))
    cm.convert(path, "b.npz")
    with np.load("b.npz") as archive:
        assert set(archive) == set(expected)
        for key, value in expected.items():
            strict = not key.endswith(("/ir", "/jc"))
            np.testing.assert_array_equal(archive[key], value, key, strict=strict)
            np.testing.assert_array_equal(cm.read(path, dataset=key), value, key, strict=strict)
    for key, value in variables.items() if name == "sparse" else ():
        np.testing.assert_array_equal(cm.read(path, dataset=key), value.toarray(), strict=True)
        part = np.s_[1:, ::-2]
        np.testing.assert_array_equal(cm.read(path, part, dataset=key), value.toarray()[part])
    for suffix in (".h5", ".zarr"):
        cm.convert(path, f"b{suffix}")
        assert cm.diff(f"b{suffix}", "b.npz").values_equal
        assert cm.diff(path, f"b{suffix}").values_equal


@pytest.mark.parametrize("part", [..., np.s_[1, ::-1, [0, 3]], np.s_[:, 2], A > 7, np.s_[1, 2, 3]])
def test_selections_count_in_matlabs_axes(part):
    expected = A[1, ::-1][:, [0, 3]] if isinstance(part, tuple) and part[-1] == [0, 3] else A[part]
    got = cm.read(save(lambda file: put(file, "a", A.T)), part)
    np.testing.assert_array_equal(got, expected, strict=True)


def test_reading_in_f_order_moves_nothing(monkeypatch):
    a = np.arange(2e6).reshape(1000, 2000)
    save(lambda file: put(file, "a", a.T))
    out = np.empty(a.shape, order="F")
    cm.read("a.mat", out=out)
    tracemalloc.start()
    cm.read("a.mat", out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200_000  # no buffer to transpose from
    np.testing.assert_array_equal(out, a)


def test_stored_inspect_and_locate_keep_to_the_file():
    save(lambda file: put(file, "a", A.T))
    np.testing.assert_array_equal(cm.read("a.mat", stored=True), A.T)
    found = cm.locate("a.mat", (3, 2, 0))
    assert found.meaning.startswith(f"means {A[0, 2, 3]} at [0, 2, 3]")
    assert "MATLAB: 2×3×4 double" in str(cm.inspect("a.mat"))
    cm.convert("a.mat", "b.h5", stored=True)
    assert cm.diff("a.mat", "b.h5").values_equal


def test_open_objects_too():
    def fill(file):
        put(put(file, "s", None, "struct"), "a", A.T)
        put(file, "none", np.array([0, 3], "u8"), "int8", empty=1)

    with (
        h5py.File(save(fill)) as on_disk,
        h5py.File(io.BytesIO(Path("a.mat").read_bytes())) as other,
    ):
        for file in (on_disk, other):
            np.testing.assert_array_equal(cm.read(file["s/a"]), A)
            np.testing.assert_array_equal(cm.read(file["s"], dataset="a"), A)
            np.testing.assert_array_equal(
                cm.read(file["none"]), np.empty((0, 3), "i1"), strict=True
            )


def test_an_object_is_refused_by_name():
    def fill(file):
        put(file, "a", A.T)
        put(file, "when", np.ones((1, 6), "u4"), "datetime", object_decode=3)
        put(put(file, "s", None, "struct"), "f", None, "function_handle")
        put(file, "#subsystem#/MCOS", np.ones((1, 6), "u1"), "uint8")

    with pytest.raises(cm.FormatError, match=r"'when'.*object of class 'datetime'"):
        cm.read(save(fill), dataset="when")
    with pytest.raises(cm.FormatError, match=r"function_handle.*--leave-out when --leave-out s/f"):
        cm.convert("a.mat", "b.npz")
    cm.convert("a.mat", "b.npz", leave_out=["when", "s"])
    assert np.load("b.npz").files == ["a"]
    assert cm.diff("a.mat", "b.npz").values_equal is not True


def test_a_container_or_a_typo_names_what_there_is():
    save(lambda file: put(put(file, "s", None, "struct"), "speed", A.T))
    with pytest.raises(KeyError, match=r"'s' is a struct or a cell array.*'s/speed'"):
        cm.read("a.mat", dataset="s")
    with pytest.raises(KeyError, match=r"no variable 's/sped'.*'speed'"):
        cm.read("a.mat", dataset="s/sped")
    cm.convert("a.mat", "b.npz", dataset="s")
    np.testing.assert_array_equal(np.load("b.npz")["speed"], A)


def test_damage_is_named_and_never_followed():
    def fill(file):
        cell = put(file, "loop", np.empty((1, 1), h5py.ref_dtype), "cell")
        cell[0, 0] = cell.ref
        put(file, "null", np.array([[h5py.Reference()]], h5py.ref_dtype), "cell")
        file["link"] = h5py.ExternalLink("other.h5", "/a")
        sparse = put(file, "m", None, sparse=2)
        sparse.update({"data": [1.0], "ir": [5], "jc": [0, 1]})

    save(fill)
    for name, cause in {"loop/0,0": "again", "null/0,0": "", "link": "a link", "m": "`ir`"}.items():
        with pytest.raises(cm.FormatError, match=f"'{name}'.*{cause}"):
            cm.read("a.mat", dataset=name)
    with pytest.raises(cm.FormatError, match="--leave-out loop/0,0"):
        cm.convert("a.mat", "b.npz")
