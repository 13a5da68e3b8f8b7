"""SciPy is the oracle."""

import struct
from pathlib import Path

import numpy as np
import pytest
from support.oracles import assert_no_cut_is_misread, assert_same, samples_of

import colmajor as cm
from colmajor.formats._registry import describe, document_of

matlab = pytest.importorskip("scipy.io.matlab")
sparse = pytest.importorskip("scipy.sparse")
REFUSED = {
    "corrupted_zlib_checksum": "zlib stream is damaged",
    "corrupted_zlib_data": "stops before its end",
    "malformed1": "holds no numbers",
    "bad_miuint32": "do not fit the shape",
    "broken_utf8": "its text is damaged",
}
A = np.arange(6.0).reshape(2, 3)


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def leaves(name, value, typed):
    """Yield each array in a variable with its name, and None for an object.

    SciPy gives either complex numbers or MATLAB's own classes, so it is loaded in both ways.
    """
    if isinstance(value, matlab.MatlabObject | matlab.MatlabFunction | matlab.MatlabOpaque):
        yield name, None
    elif sparse.issparse(value):
        is_logical = name == "mask" or value.dtype == bool  # SciPy does not always say
        yield (
            name,
            value.toarray().astype(bool if is_logical else np.result_type(value.dtype, float)),
        )
    elif not value.dtype.hasobject:
        yield name, value if value.dtype.kind == "c" else typed
    elif not value.size or value.flat[0] is None:
        yield name, np.empty((0, 0) if value.size else value.shape)
    else:
        for index in np.ndindex(value.shape):
            item = f"{name}/{','.join(map(str, index))}"
            if not value.dtype.names:
                yield from leaves(item, value[index], typed[index])
            for key in value.dtype.names or ():
                field = f"{item if value.size > 1 else name}/{key}"
                yield from leaves(field, value[index][key], typed[index][key])


def assert_as_scipy(path):
    plain, typed = (matlab.loadmat(path, chars_as_strings=False, mat_dtype=x) for x in (0, 1))
    names = [name for name in plain if not name.startswith("__")]
    expected = dict(leaf for name in names for leaf in leaves(name, plain[name], typed[name]))
    with document_of(path) as document:
        tops = {name.partition("/")[0] for name in document.entries() if name != "/"}
    assert tops == set(names)
    assert not describe(path).problems
    for name, value in expected.items():
        if value is None:
            with pytest.raises(cm.FormatError, match="a MATLAB object of class"):
                cm.read(path, dataset=name)
        else:
            assert_same(cm.read(path, dataset=name), value)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("path", samples_of("scipy.io", "*.mat"), ids=lambda path: path.name)
def test_real_files(path):
    version = matlab.matfile_version(path)[0]
    if words := "version 4" if version == 0 else REFUSED.get(path.stem):
        with pytest.raises(cm.FormatError, match=words):
            cm.convert(path, "a.npz")
    elif version == 1 and path.stem != "bad_miutf8_array_name":  # whose name SciPy refuses
        assert_as_scipy(path)


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("is_compressed", [False, True])
def test_what_scipy_saves(is_compressed):
    variables = {f"as_{np.dtype(code).name}": A.astype(code) for code in "?bBhHiIqQfdFD"}
    variables |= {"z": A + 1j / (A + 1), "text": ["süd", "数据库"], "none": np.zeros((0, 3))}
    variables |= {"s": {"a": A, "c": np.array([A, "b", {"d": 1}], object)}}
    variables |= {"m": sparse.csc_array(A * 1j), "mask": sparse.csc_array(A > 2)}
    matlab.savemat("a.mat", variables, do_compression=is_compressed)
    assert_as_scipy("a.mat")
    cm.convert("a.mat", "a.npz")
    with np.load("a.npz") as found:
        assert_same(found["s/c/0,0"], A)
        assert_same(found["z"], variables["z"])
        parts = tuple(found[f"m/{part}"] for part in ("data", "ir", "jc"))
        assert_same(sparse.csc_array(parts, found["m/shape"]).toarray(), A * 1j)
    assert np.array_equal(
        cm.read("a.mat", np.s_[::-1, [0, 2]], dataset="z"), variables["z"][::-1, [0, 2]]
    )
    place = cm.locate("a.mat", (1, 2), dataset="s/a")
    assert (place.value, place.exact) == (5, not is_compressed)
    assert cm.element_at("a.mat", place.offset).dataset.startswith("s/")
    assert_no_cut_is_misread("a.mat", "z", step=53)


@pytest.mark.parametrize(
    "kind", ["array", "cell", "complex", "logical", "sparse", "string", "struct"]
)
def test_the_names_and_values_are_those_of_version_7_3(scientific, kind):
    path, twin = (scientific / f"matlab/{version}_{kind}.mat" for version in ("v7", "v73"))
    assert cm.diff(path, twin).values_equal
    cm.convert(path, "a.npz")
    cm.convert(twin, "b.npz")
    with np.load("a.npz") as ours, np.load("b.npz") as theirs:
        assert sorted(ours) == sorted(theirs)
        for name in ours:
            assert_same(ours[name], theirs[name])


def test_nesting_has_a_limit():
    value = A
    for _ in range(40):
        value = {"a": value}
    matlab.savemat("a.mat", value)
    with pytest.raises(cm.FormatError, match="32 levels"):
        cm.read("a.mat")


def test_a_shape_that_promises_more_than_there_is():
    matlab.savemat("a.mat", {"a": A})
    content = Path("a.mat").read_bytes()
    Path("a.mat").write_bytes(
        content.replace(struct.pack("=2i", 2, 3), struct.pack("=2i", 2, 2**30))
    )
    with pytest.raises(cm.FormatError, match="48 bytes do not fit the shape"):
        cm.read("a.mat")
