"""The plain twins as oracles for the compiled modules, and the choice between them."""

import importlib
import math
import os
import shutil
import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from unittest.mock import Mock

import h5py
import numpy as np
import pytest
from hypothesis import given, strategies as st
from support.twins import compiled_only

import colmajor as cm
from colmajor import _compiler
from colmajor._memory.kernel import _cycles, _kernel
from colmajor._storage import _fletcher, _runs
from colmajor._twins import modules_with_twins, plain_in_use, plain_twin
from colmajor.caffe import _wire
from colmajor.hdf5 import _fortran, _rowloop
from colmajor.hdf5._io import _chunk_index

PACKAGE = Path(cm.__file__).parent
MODULES = [importlib.import_module(name) for name in modules_with_twins()]

compares = compiled_only("there is nothing to compare them with")
shapes = st.lists(st.integers(1, 7), min_size=1, max_size=4)
int32s = st.integers(-(2**31), 2**31 - 1)


def noise(count):
    return np.random.default_rng(count).integers(0, 256, count, np.uint8)


def agreed(module, work):
    """What `work` returns or raises, which must be the same with either twin."""
    outcomes = []
    for twin in (module, plain_twin(module)):
        try:
            outcomes.append(work(twin))
        except (ValueError, OSError, EOFError) as error:
            outcomes.append((type(error).__name__, error.args))
    assert outcomes[0] == outcomes[1]
    return outcomes[0]


@compares
@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_a_twin_has_all_that_the_compiled_module_offers(module):
    def offered(twin):
        own = (name for name, value in vars(twin).items() if callable(value) and name[0] != "_")
        return {name for name in own if getattr(twin, name).__module__ == module.__name__}

    assert plain_twin(module).__file__.endswith(".py")
    assert agreed(module, offered)


@compares
@given(shapes, st.sampled_from(["u1", ">i2", "S3", "f8", "c16", "u1,f4"]), st.data())
def test_strided_copy(shape, dtype, data):
    source = noise(math.prod(shape) * np.dtype(dtype).itemsize).view(dtype).reshape(shape)
    source = source.transpose(data.draw(st.permutations(range(len(shape)))))[::-1]
    rows = len(source) * 2 + data.draw(st.sampled_from([0, 0, 0, 1]))  # one more does not fit

    def copy(twin):
        canvas = np.zeros((rows, *source.shape[1:]), f"V{source.itemsize}", "F")
        twin.strided_copy(canvas[::2], source)
        return canvas.tobytes()

    agreed(_kernel, copy)


@compares
@given(shapes, st.integers(1, 20), st.integers(1, 80))
def test_follow_cycles(shape, run, scratch):
    runs = noise(math.prod(shape) * run)

    def reorder(twin):
        twin.follow_cycles(data := runs.copy(), shape, noise(scratch))
        return data.tobytes()

    assert agreed(_cycles, reorder) == runs.view(f"V{run}").reshape(shape).tobytes("F")


@compares
@given(st.binary(max_size=9), st.sampled_from([1, 361, 5001]))
def test_fletcher32(pattern, times):
    for data in (pattern * times, b"\xff" * times * len(pattern)):
        agreed(_fletcher, lambda twin, data=data: twin.fletcher32(memoryview(data)))


@compares
@pytest.mark.parametrize("must_seek", [False, True], ids=["at an offset", "as on Windows"])
def test_runs(tmp_path, monkeypatch, must_seek):
    for name in ("preadv", "pwrite") if must_seek else ():
        monkeypatch.delattr(os, name, raising=False)
    path = tmp_path / "runs"

    @given(st.lists(st.integers(0, 22), max_size=8), st.integers(0, 5), st.booleans())
    def check(slots, length, writes):
        def move(twin):
            path.write_bytes(bytes(range(100)))
            with path.open("r+b", buffering=0) as file:
                fd, offsets = file.fileno(), np.array(sorted(slots), np.int64) * length
                transfer = twin.write_runs if writes else twin.read_runs
                transfer(fd, buffer := noise(40), offsets, length)
                count = twin.read_at(fd, end := memoryview(bytearray(9)), 95 + len(slots))
                return buffer.tobytes(), path.read_bytes(), twin.file_size(fd), bytes(end[:count])

        agreed(_runs, move)

    check()


@pytest.mark.parametrize("twin", [_runs, plain_twin(_runs)], ids=["in use", "plain"])
def test_whole_files_are_read_end_to_end(tmp_path, monkeypatch, twin):
    monkeypatch.chdir(tmp_path)
    for name, content in {"a": b"123", "empty": b"", "long": b"too long", "b": b"45"}.items():
        (tmp_path / name).write_bytes(content)
    buffer, lengths = np.zeros(5, np.uint8), np.empty(5, np.int64)
    twin.read_files(b"a\0absent\0empty\0long\0b\0", buffer, lengths)
    assert (buffer.tobytes(), lengths.tolist()) == (b"12345", [3, 0, -1, -1, 2])
    with pytest.raises(ValueError, match="one length"):
        twin.read_files(b"a\0", buffer, lengths)


@pytest.mark.parametrize("twin", [_runs, plain_twin(_runs)], ids=["in use", "plain"])
def test_runs_of_several_lengths_in_any_order(tmp_path, twin):
    (path := tmp_path / "runs").write_bytes(b"0123456789")
    offsets, buffer = np.array([7, 1, 3, 0], np.int64), np.zeros(7, np.uint8)
    with path.open("rb") as file:
        twin.read_runs(file.fileno(), buffer, offsets, np.array([3, 2, 1, 1], np.int64))
        assert buffer.tobytes() == b"7891230"
        with pytest.raises(EOFError):
            twin.read_runs(file.fileno(), buffer, offsets, np.array([4, 1, 1, 1], np.int64))
        with pytest.raises(ValueError, match="do not fit"):
            twin.read_runs(file.fileno(), buffer, offsets, np.array([3, 2, 1, 2], np.int64))


@compares
@pytest.mark.parametrize("room", [1, 5, 20])
def test_chunk_index(tmp_path, room):
    functions = h5py.defs.__pyx_capi__
    if not _chunk_index.can_list(functions):
        pytest.skip("this h5py cannot list chunks")
    with h5py.File(tmp_path / "chunks.h5", "w") as file:
        dataset = file.create_dataset("a", (9, 20), "i2", chunks=(4, 5), compression="gzip")
        dataset[4:] = np.arange(20)
        infos = map(dataset.id.get_chunk_info, range(8))
        expected = [[*corner, *rest] for corner, *rest in infos][:room]

        def listed(twin, columns=5):
            rows = np.zeros((room, columns), np.int64)
            return rows[: twin.list_chunks(functions, dataset.id, rows)].tolist()

        assert agreed(_chunk_index, listed) == expected
        assert agreed(_chunk_index, lambda twin: listed(twin, 4))[0] == "ValueError"
    assert not _chunk_index.can_list({"H5Dchunk_iter": functions["H5Dread"]})


@compares
def test_row_loop(tmp_path, monkeypatch):
    grid = np.arange(60, dtype=">i2").reshape(6, 10)
    with h5py.File(tmp_path / "grid.h5", "w") as file:
        file["grid"] = grid

    def read(twin):
        monkeypatch.setattr(_fortran, "_rowloop", twin)
        data = np.empty((3, 4), "f4", "F")
        cm.hdf5.read_row_by_row(tmp_path / "grid.h5", "grid", data, 2, 5)
        return data.tolist(), h5py.h5f.get_obj_count()

    assert agreed(_rowloop, read)[0] == grid[2:5, 5:9].tolist()


@compares
@given(
    st.tuples(
        *[st.none() | int32s] * 3,
        st.none() | st.binary(),
        st.none() | int32s,
        st.binary(),
        st.none() | st.booleans(),
        st.just(b"") | st.binary(),
    )
)
def test_encode_and_decode(fields):
    message = agreed(_wire, lambda twin: twin.encode(*fields))
    agreed(_wire, lambda twin: twin.decode(message))


@compares
@given(st.lists(st.sampled_from([*b"\0\1\2\x08\x0b\x0c\x14\x22\x28\x32\x35\x38\x41\x7f\x80\xff"])))
def test_damaged_messages(message):
    def walk(twin):
        at, fields = twin.Cursor(bytes(message)), []
        while at.step():
            fields.append((at.start, at.payload, at.end, at.number, at.wire_type, at.value))
        return fields

    agreed(_wire, walk)
    agreed(_wire, lambda twin: twin.decode(bytes(message)))


@compares
@given(
    st.lists(int32s, max_size=3), *[st.integers(0, 12)] * 2, st.integers(0, 10**9), st.booleans()
)
def test_grey_records(labels, height, width, first, transpose):
    arguments = noise(len(labels) * height * width).data, labels, first, height, width, transpose
    assert len(agreed(_wire, lambda twin: twin.grey_records(*arguments))) == len(labels)


def python(code, folder, plain):
    environment = os.environ | {"COLMAJOR_PLAIN": plain, "PYTHONPATH": str(folder)}
    line = [sys.executable, "-c", code]
    return subprocess.run(line, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.fixture
def unbuilt(tmp_path):
    """A folder with the package's source alone."""
    ignore = shutil.ignore_patterns("*.so", "*.pyd", "*.c", "course")
    shutil.copytree(PACKAGE, tmp_path / "colmajor", ignore=ignore)
    return tmp_path


def test_a_compiled_module_that_does_not_load_is_an_error(unbuilt):
    (unbuilt / f"colmajor/_storage/_runs{EXTENSION_SUFFIXES[0]}").write_bytes(b"cut off")
    code = "import colmajor._storage._runs"
    assert "ImportError" in python(code, unbuilt, plain="").stderr
    assert python(code, unbuilt, plain="1").returncode == 0


def test_ci_and_the_benchmarks_take_the_twins_only_when_asked(unbuilt):
    for name in ("harness.py", "compiled.py"):
        shutil.copy(Path(__file__).parents[1] / "benchmarks" / name, unbuilt)
    refused, asked = (python("import harness", unbuilt, plain) for plain in ("", "1"))
    assert (refused.returncode, asked.returncode) == (1, 0)
    assert refused.stderr.count("colmajor.") == len(MODULES)
    assert "On the plain twins" in asked.stderr


def test_explain_says_which_kernel_is_in_use(tmp_path):
    with h5py.File(tmp_path / "grid.h5", "w") as file:
        explanation = cm.hdf5.explain(file.create_dataset("grid", data=np.eye(3)))
    assert explanation.compiled == (not plain_in_use())
    expected = "kernel   compiled" if explanation.compiled else "colmajor doctor"
    assert expected in repr(explanation)


@pytest.mark.parametrize("refusal", ["PlatformError", "CCompilerError"])
def test_windows_without_msvc_has_no_compiler(monkeypatch, refusal):
    """setuptools says so with either error, depending on its version."""
    errors = importlib.import_module("setuptools.errors")
    compilers = importlib.import_module("distutils.ccompiler")
    absent = Mock(**{"initialize.side_effect": getattr(errors, refusal)})
    monkeypatch.setattr(compilers, "new_compiler", lambda: absent)
    monkeypatch.setattr(_compiler, "sys", Mock(platform="win32"))
    assert not _compiler._system_has_one()
