import html
import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, strategies as st
from hypothesis.extra import numpy as arrays
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import colmajor as cm


def drawn_cells(array):
    """Index, offset and text of each cell of the grid."""
    found = re.findall(
        r"title='\[([\d, ]+)\]: offset (-?\d+)'>(.*?)<", cm.inspect(array)._repr_html_()
    )
    return [(tuple(map(int, i.split(","))), int(at), html.unescape(text)) for i, at, text in found]


@given(st.data())
def test_any_view_shows_its_true_values_and_offsets(data):
    shape = data.draw(arrays.array_shapes(max_dims=5, max_side=7))
    memory = np.arange(np.prod(shape), dtype="i4")
    view = memory.reshape(shape).transpose(data.draw(st.permutations(range(len(shape)))))
    view = view[tuple(data.draw(st.slices(length)) for length in view.shape)]
    cells = drawn_cells(view)
    assert len(cells) == view.size or (view.size > 64 and 0 < len(cells) <= 64)
    for index, offset, text in cells:
        assert int(text) == view[index]
        assert offset == 4 * (view[index] - view.flat[0])  # each value is its own position


def test_the_strip_is_in_memory_order_and_shows_what_is_skipped():
    text = str(cm.inspect(np.arange(6, dtype="u1").reshape(2, 3)[::-1, ::2]))
    offsets, values, indices = (line.split()[1:] for line in text.splitlines()[-5:-2])
    assert offsets == ["-3", "-2", "-1", "0", "1", "2"]
    assert values == list("012345")
    assert indices == ["[1,0]", "-", "[1,1]", "[0,0]", "-", "[0,1]"]


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (np.zeros((2, 3)), "C-contiguous (row-major), not F-contiguous; owns its data"),
        (np.zeros((2, 3)).T, "F-contiguous (column-major), not C-contiguous; a view of"),
        (np.zeros((1, 3)), "both C- and F-contiguous"),
        (
            np.zeros((4, 4))[1:, 1:],
            "neither C- nor F-contiguous; a view of another array's 128 bytes, from byte 40",
        ),
        (np.broadcast_to(np.arange(3), (2, 3)), "[:,2]"),
        (np.broadcast_to(1, (10**9, 10**9)), "Axis 1 has stride 0"),
        (sliding_window_view(np.arange(5), 3), "Elements overlap"),
        (as_strided(np.zeros(4, "i4"), (3,), (2,)), "Elements overlap"),
        (np.zeros((2, 3, 4, 5)).transpose(0, 3, 1, 2), ".transpose(0, 2, 3, 1) is C-contiguous"),
        (np.zeros((2,) * 12), "of 4,096 elements"),
        (np.zeros((0, 3)), "no elements"),
        (np.array(2.5), "2.5"),
        (np.array([1], ">i2" if np.little_endian else "<i2"), "-endian int16"),
        (np.array([(1, 2.5)], "i2,f4"), "(1, 2.5)"),
        (np.zeros(2, "i2,f4")["f1"], "unaligned"),
        (np.zeros(2, [("a", "i2", 2)]), "([0, 0])"),
        (np.zeros(2, []), "0 bytes"),
        (np.array(["数", "b"]), "'数'"),
        (np.array(["long"], "T"), "'long'"),
        (np.frombuffer(b"\xff" * 8, "U1"), "?"),
        (np.array(["2020-01-02"], "M8[D]"), "2020-01-02"),
        (np.array([object(), 3]), "<object>"),
        (np.frombuffer(b"ab", "u1"), "a view of a bytes object; read-only"),
        (np.ma.masked_array([7, 8], [True, False]), "7    8"),
        (np.eye(28, dtype="u1") * 255, "|::  "),
        ([[1, 2]], "shape (1, 2)"),
    ],
    ids=lambda value: "" if not isinstance(value, str) else ascii(value[:24]),
)
def test_says_what_is_special(array, words):
    view = cm.inspect(array)
    assert words in str(view)
    assert repr(view) == str(view)
    assert len(view._repr_html_()) < 20_000


def test_strides_that_leave_the_owner_are_not_followed():
    text = str(cm.inspect(as_strided(np.arange(4), (3,), (1 << 40,))))
    assert "reach outside" in text
    assert "0    ?    ?" in text


def test_a_memory_map(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(6).reshape(2, 3))
    text = str(cm.inspect(np.load(tmp_path / "a.npy", mmap_mode="r")[1]))
    assert "memory-mapped file" in text
    assert "3    4    5" in text
    assert str(tmp_path) not in text


def test_holds_no_address_and_ignores_print_options():
    first, second = (np.array([object(), 0.1]) for _ in "ab")
    with np.printoptions(precision=1, legacy="1.13"):
        assert cm.inspect(first)._repr_html_() == cm.inspect(second)._repr_html_()
        odd = str(cm.inspect(np.array([1 / 3, 1e-9])))
    assert odd == str(cm.inspect(np.array([1 / 3, 1e-9])))


def test_a_small_array_makes_a_small_picture():
    assert len(cm.inspect(np.arange(12).reshape(3, 4))._repr_html_().encode()) < 6000


def test_refusals():
    with pytest.raises(TypeError, match="array or a path"):
        cm.inspect(None)
    with pytest.raises(TypeError, match="not a path"):
        cm.inspect(np.zeros(2), dataset="x")


def test_loads_no_heavy_library():
    code = (
        "import sys, colmajor as cm; cm.inspect([1]); cm.views.show_grid([1]); print(*sys.modules)"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"h5py", "IPython", "ipywidgets", "matplotlib"} & set(loaded.stdout.split())


def test_a_lazy_array_is_not_loaded():
    dask = pytest.importorskip("dask.array")
    never = dask.zeros((10**6, 10**5), chunks=(10**4, 10**5), dtype="f4").map_blocks(
        lambda block: 1 / 0, meta=np.empty((0, 0), "f4")
    )
    text = str(cm.inspect(never))
    assert all(part in text for part in ("(1000000, 100000)", "(10000, 100000)", "not loaded"))
