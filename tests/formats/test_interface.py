"""`cm.formats`. NumPy's own strided view of the file's bytes is the oracle."""

import gzip
import os
import shutil
import struct
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra import numpy as hnp
from support.wine import not_under_wine

import colmajor as cm
from colmajor.formats import Array, Contents, Field, _interface, register
from colmajor.formats._registry import describe

EXAMPLE = Path(__file__).parents[2] / "examples/colmajor-mrc"
TOY = b"TOY!" + struct.pack("<2H", 2, 3) + np.arange(6, dtype="<i2").tobytes()


@pytest.fixture(autouse=True)
def _own_formats(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_interface, "_added", {})
    Path("a.toy").write_bytes(TOY)


def toy(reader):
    register("Toy", lambda start: start.startswith(b"TOY!"))(reader)


def read_toy(file):
    rows, columns = struct.unpack("<4x2H", file.read(8))
    return Contents({"x": Array(8, (rows, columns), "<i2")}, [Field("rows", 4, 2, str(rows))])


@st.composite
def layouts(draw):
    """Return the offset, shape and strides of two-byte elements, and the bytes that they span."""
    shape = draw(hnp.array_shapes(min_dims=0, max_dims=3, max_side=4))
    offset, extent, strides = 4, 2, [0] * len(shape)
    for axis in draw(st.permutations(range(len(shape)))):
        step = extent + draw(st.sampled_from([0, 0, 1, 6]))
        strides[axis] = draw(st.sampled_from([step, -step]))
        extent += step * (shape[axis] - 1)
        offset -= min(strides[axis], 0) * (shape[axis] - 1)
    return offset, shape, strides, extent


@settings(max_examples=40)
@given(layouts(), st.sampled_from([bytes, gzip.compress]), st.data())
def test_any_strides_are_numpys(layout, pack, data):
    offset, shape, strides, extent = layout
    content = b"TOY!" + np.random.default_rng(0).bytes(extent)
    Path("a.toy").write_bytes(pack(content))
    toy(lambda file: Contents({"x": Array(offset, shape, ">i2", strides=strides)}))
    expected = np.ndarray(shape, ">i2", content, offset, strides)
    lists = [[0, length - 1] for length in shape[:1] if length > 1]
    for selection in (..., data.draw(hnp.basic_indices(shape)), *lists):
        assert np.array_equal(cm.read("a.toy", selection), expected[selection])
    cm.convert("a.toy", "a.npy", overwrite=True)
    assert np.array_equal(np.load("a.npy"), expected)
    owners = {}
    for index in np.ndindex(shape):
        first = offset + sum(at * step for at, step in zip(index, strides, strict=True))
        owners |= {first: index, first + 1: index}
    for byte in data.draw(st.lists(st.integers(4, 3 + extent), max_size=3)):
        if byte in owners or pack is bytes:
            assert cm.element_at("a.toy", byte).index == owners.get(byte)
    for element in describe("a.toy").sections[-1].elements:
        assert np.frombuffer(element.data, ">i2")[0] == expected[element.index]
        assert cm.locate("a.toy", element.index).offset == element.offset


def test_every_operation_takes_it():
    toy(read_toy)
    values = np.arange(6, dtype="<i2").reshape(2, 3)
    np.save("a.npy", values)
    assert "rows" in str(cm.inspect("a.toy"))
    assert "6 bytes a step" in str(cm.browse("a.toy"))
    assert cm.element_at("a.toy", 5).field == "rows"
    assert cm.diff("a.toy", "a.npy").values_equal
    assert cm.diagnose("a.toy", values.T).cure == "got.T"
    assert "Toy" in str(cm.guess("a.toy"))


def test_a_dask_array_takes_its_reader_to_workers_that_never_registered_it():
    cloudpickle = pytest.importorskip("cloudpickle")
    toy(lambda file: Contents({"x": Array(8, (2, 3), "<i2")}))
    sent = cloudpickle.dumps(cm.dask_array("a.toy", memory=6))
    _interface._added.clear()
    assert cloudpickle.loads(sent).compute().tolist() == [[0, 1, 2], [3, 4, 5]]


def test_scale_offset_and_missing_value():
    toy(lambda file: Contents({"x": Array(8, [3], "<i2", scale=0.5, add=10, missing=1)}))
    np.testing.assert_array_equal(cm.read("a.toy"), np.array([10, np.nan, 11]), strict=True)
    assert cm.read("a.toy", stored=True).tolist() == [0, 1, 2]
    assert cm.locate("a.toy", 2).value == 2
    assert "stored × 0.5 + 10" in str(cm.inspect("a.toy"))
    cm.convert("a.toy", "a.npy")
    np.testing.assert_array_equal(np.load("a.npy"), [10, np.nan, 11])


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_cut_anywhere_is_an_error_with_the_files_name(pack):
    toy(read_toy)
    for length in range(4, len(TOY)):
        Path("cut.toy").write_bytes(pack(TOY[:length]))
        with pytest.raises(cm.FormatError, match=r"cut\.toy.*cut off"):
            cm.read("cut.toy")
        assert "cut off" in describe("cut.toy").problems[0]


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (Array(8, (2**40, 2**10), "f8"), "cut off"),
        (Array(8, (2**62, 0, 2**62), "f8"), "no array has the shape"),
        (Array(8, (-1, 2), "u1"), "no array has the shape"),
        (Array(8, (2**40,), "u1", strides=(0,)), "overlap"),
        (Array(2, (4,), "u1", strides=(-1,)), "begin at byte -1"),
        (Array(8, (2, 2), "u1", strides=(1,)), "one for each axis"),
        (Array(8, (1,), object), "cannot hold"),
        (Array(8.5, (1,), "u1"), "integer"),
        (Array(0, (1,), "u1", zlib=(8, 99)), "cut off"),
        ((8, 2, 3), "declared as an Array"),
    ],
)
def test_an_impossible_array_costs_no_other(array, words):
    toy(lambda file: Contents({"bad": array, "good": Array(8, [2], "<i2")}))
    with pytest.raises(cm.FormatError, match=words):
        cm.read("a.toy", dataset="bad")
    assert words in describe("a.toy").problems[0]
    assert cm.read("a.toy", dataset="good").tolist() == [0, 1]


@pytest.mark.parametrize(
    ("reader", "words"),
    [
        (lambda file: int(file.read(4)), "cannot be read as Toy: invalid literal"),
        (lambda file: {}[file.read(1)], r"line \d+ of <lambda>: KeyError"),
        (lambda file: file.read(2**40)[99], "cut off"),
        (lambda file: None, "returns Contents"),
        (lambda file: Contents({}, [Field("far", 16, 8, "")]), "cut off in the field 'far'"),
    ],
)
def test_a_reader_that_fails(reader, words):
    toy(reader)
    tracemalloc.start()
    with pytest.raises(cm.FormatError, match=f"^a.toy: .*{words}"):
        cm.read("a.toy")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 << 20


def test_inspect_finds_a_cut_in_an_array_that_it_does_not_list():
    toy(lambda file: Contents({str(n): Array(0, [99 * (n == 70)], "u1") for n in range(80)}))
    assert [problem[:13] for problem in describe("a.toy").problems] == ["'70': cut off"]


def test_built_in_formats_come_first_and_a_name_is_replaced():
    np.save("a.npy", [1, 2])
    register("Broken", lambda start: 1 / 0)(read_toy)
    with pytest.raises(cm.FormatError, match="The test for Broken failed: ZeroDivisionError"):
        cm.read("a.toy")
    register("Toy", lambda start: True)(lambda file: Contents({"x": Array(0, [1], "S4")}))
    assert cm.read("a.toy").tolist() == [b"TOY!"]
    assert cm.read("a.npy").tolist() == [1, 2]
    toy(read_toy)
    assert cm.read("a.toy").shape == (2, 3)


def test_a_damaged_checksum_is_found():
    toy(read_toy)
    packed = bytearray(gzip.compress(TOY + bytes(1 << 21)))
    packed[-8] ^= 1
    Path("a.toy").write_bytes(packed)
    for call in (cm.read, lambda path: cm.convert(path, "a.npy")):
        with pytest.raises(cm.FormatError, match="gzip stream is damaged"):
            call("a.toy")


@pytest.mark.slow
@not_under_wine("this Python has no pip")
def test_the_example_installs_and_reads_mrc_beside_a_broken_plugin(tmp_path):
    mrcfile = pytest.importorskip("mrcfile")
    shutil.copytree(EXAMPLE, "source")
    options = "--quiet --no-deps --no-index --no-build-isolation --target site ./source"
    subprocess.run([sys.executable, "-m", "pip", "install", *options.split()], check=True)
    Path("site/a_broken-1.dist-info").mkdir()
    Path("site/a_broken-1.dist-info/METADATA").write_text("Name: a-broken\nVersion: 1\n")
    Path("site/a_broken-1.dist-info/entry_points.txt").write_text("[colmajor.formats]\na = gone\n")
    paths = os.pathsep.join([str(tmp_path / "site"), str(Path(cm.__file__).parents[1])])

    def run(*words):
        line, variables = [sys.executable, "-m", "colmajor", *words], {"PYTHONPATH": paths}
        return subprocess.run(line, env=os.environ | variables, capture_output=True, text=True)

    # The header of a cube of 32 begins as a Fortran record does.
    for shape, code, packing in [((32, 32, 32), "<f4", None), ((2, 3, 4), ">i2", "gzip")]:
        voxels = np.arange(np.prod(shape)).reshape(shape).astype(code)
        with mrcfile.new("a.mrc", voxels, packing, overwrite=True) as file:
            file.set_extended_header(np.zeros(24, "V1"))
        if not packing:
            with pytest.raises(cm.FormatError, match=r"an MRC map.*adding-a-format"):
                cm.read("a.mrc")
        assert run("convert", "a.mrc", "a.npy", "--overwrite").stderr == ""
        assert np.array_equal(np.load("a.npy"), voxels)
    assert "The plugin 'a' could not be loaded" in run("inspect", "a.toy").stderr
