"""The pictures that lessons draw with, through their text."""

import re

import h5py
import numpy as np
import pytest
from hypothesis import given, strategies as st

import colmajor as cm
from colmajor import views
from colmajor.views._pictures.compare import got_and_expected
from colmajor.views._pictures.images import as_pixels


@st.composite
def axes(draw):
    """Length, start, count, stride and block along one axis."""
    start, count, block = draw(st.integers(0, 2)), draw(st.integers(1, 3)), draw(st.integers(1, 3))
    stride = block + draw(st.integers(0, 2))
    return (
        start + (count - 1) * stride + block + draw(st.integers(0, 2)),
        start,
        count,
        stride,
        block,
    )


@given(axes(), axes(), st.none() | st.tuples(st.integers(1, 5), st.integers(1, 5)))
def test_hyperslab_is_numbered_as_hdf5_transfers_it(down, across, chunks):
    shape, start, count, stride, block = zip(down, across, strict=True)
    space = h5py.h5s.create_simple(shape)
    space.select_hyperslab(start, count, stride, block)
    turns = np.arange(space.get_select_npoints())
    with h5py.File("slab", "w", driver="core", backing_store=False) as file:
        dataset = file.create_dataset("x", data=np.full(shape, -1))
        dataset.id.write(h5py.h5s.create_simple(turns.shape), space, turns)
        expected = dataset[...]
    view = views.show_hyperslab(shape, start, count, stride=stride, block=block, chunks=chunks)
    _, *board, summary = str(view).splitlines()
    rows = [line.replace("|", "").split()[1:] for line in board if "-" not in line]
    assert [[-1 if c in ".:" else int(c) for c in row] for row in rows] == expected.tolist()
    if chunks is None:
        runs = 1 + np.count_nonzero(np.diff(np.flatnonzero(expected >= 0)) > 1)
        assert f" in {runs} run" in summary
    else:
        touched = len(np.unique(np.argwhere(expected >= 0) // chunks, axis=0))
        assert f"Touches {touched} of" in summary


def test_a_large_hyperslab_is_cropped_but_counted_whole():
    view = views.show_hyperslab((8192, 8192), (0, 0), (8192, 1), chunks=(256, 256))
    assert "Touches 32 of 1,024 chunks: 16.0 MiB, 256.0 times as many" in str(view)
    assert "Only the first 32 × 48" in str(view)
    assert len(view._repr_html_()) < 20_000


@pytest.mark.parametrize(
    ("options", "misses"),
    [
        ({}, 16),
        ({"visit": "F"}, 64),
        ({"visit": "F", "order": "F"}, 16),
        ({"visit": "F", "tile": 4}, 16),
        ({"visit": "F", "cache": 8}, 16),
        ({"visit": [(0, 0), (0, 1), (7, 7)]}, 2),
    ],
)
def test_cache_misses(options, misses):
    *board, summary = str(views.show_order((8, 8), **options)).splitlines()
    assert summary.startswith(f"{misses} misses")
    assert "".join(board).count("*") == misses


def test_ragged_tiles_visit_every_cell_once():
    rows = [
        line.split()[1:] for line in str(views.show_order((3, 3), tile=2, line=None)).splitlines()
    ]
    assert rows == [["0", "1", "|", "4"], ["2", "3", "|", "5"], [], ["6", "7", "|", "8"]]


@pytest.mark.parametrize("dtype", ["<u4", ">u4", ">f8", "i2", "S3", "c8", "?"])
@pytest.mark.parametrize("order", "CF")
def test_bytes_are_shown_as_they_lie(dtype, order):
    array = np.array([[1, 200], [0, 4]]).astype(dtype, order=order)
    lines = str(views.show_bytes(array)).splitlines()
    shown = "".join(line.removeprefix("bytes") for line in lines if line.startswith("bytes"))
    assert bytes.fromhex(shown) == array.tobytes("A")


def test_bits_floats_and_the_limit():
    assert "10101100  00000010" in str(views.show_bytes(b"\xac\x02", bits=True))
    assert str(views.show_bytes(np.float32(0.1))).split()[1] == "0.1"
    assert "872 more bytes not shown" in str(views.show_bytes(bytes(1000)))


def test_pixels_are_stretched_only_when_they_must_be():
    assert as_pixels([[0, 100]]).tolist() == [[0, 100]]
    assert as_pixels([[0.0, 0.2, np.nan]]).tolist() == [[0, 51, 0]]
    assert as_pixels([[-2.0, 0.0, 8.0]]).tolist() == [[0, 51, 255]]


def test_a_sheet_is_bounded():
    view = views.show_images(np.zeros((150, 28, 28), "u1"))
    assert view._repr_html_().count("<img") == 100
    assert "50 more images not shown" in str(view)


@pytest.mark.parametrize(
    ("shape", "count", "width"), [((56, 112), 1, 224), ((22, 17), 5, 102), ((150, 150), 1, 150)]
)
def test_images_are_large_enough_to_read(shape, count, width):
    assert f" width={width} " in views.show_images(np.zeros((count, *shape), "u1"))._repr_html_()


def test_tiles_are_drawn_apart():
    html = views.show_order((2, 3), tile=2)._repr_html_()
    assert "grid-template-columns:24px 26px 26px 10px 26px;" in html
    assert "linear-gradient" not in html


def test_percentages_share_their_decimals():
    text = str(views.show_bars({"a": 94.8, "b": 8.75, "c": 9}, unit="%"))
    assert re.findall(r"\S+%", text) == ["94.80%", "8.75%", "9.00%"]


def test_a_stack_shows_its_first_image_and_the_middle_of_it():
    stack = np.zeros((50, 28, 28), "u1")
    stack[0, 14, 14] = 251
    html = cm.inspect(stack)._repr_html_()
    assert "<img" in html
    assert ">251<" in html
    assert "<img" not in cm.inspect(np.zeros((28, 28, 500), "u1"))._repr_html_()


def test_a_tree_keeps_children_under_their_parents():
    text = str(views.show_tree({"/": 0, "a": 1, "b": 2, "a/x": 3, "b/y": 4}))
    assert text.splitlines() == ["/      0", "├ a    1", "│ └ x  3", "└ b    2", "  └ y  4"]


def test_a_title_is_the_root_of_paths_that_have_none():
    text = str(views.show_tree(["a/x", "b"], title="f.h5"))
    assert text.splitlines() == ["f.h5", "├ a", "│ └ x", "└ b"]


def test_bars_scale_their_units():
    assert "1.5 MiB" in str(views.show_bars({"a": 3 * 2**19, "b": 0}, unit="bytes"))
    assert "250 µs" in str(views.show_bars({"a": 0.00025}, unit="s"))
    assert "min-width:1px" in views.show_bars({"a": 1, "b": 1e-6})._repr_html_()


@pytest.mark.parametrize(
    ("draw", "words"),
    [
        (lambda: views.show_hyperslab((4, 4), (2, 0), (3, 1)), "reaches index 4"),
        (lambda: views.show_hyperslab(9, 0, 2, stride=2, block=3), "overlap"),
        (lambda: views.show_hyperslab((4, 4), (0,), (1, 1)), "one for each axis"),
        (lambda: views.show_hyperslab((2, 2, 2), 0, 1), "one or two axes"),
        (lambda: views.show_hyperslab(4, 0, 2, into={"shape": 4, "start": 0, "count": 3}), "equal"),
        (lambda: views.show_hyperslab(4, 0, 2, into={"size": 4}), "keys"),
        (lambda: views.show_order((99, 2)), "at most"),
        (lambda: views.show_order((2, 2), "K"), "visit must be"),
        (lambda: views.show_bars({"a": float("nan")}), "finite"),
        (lambda: views.show_images([np.zeros((3, 8, 8))]), "channels last"),
        (lambda: views.show_images([np.eye(2)], ["a", "b"]), "2 captions"),
        (lambda: views.show_steps(["a"], current="b"), "not one of"),
        (lambda: views.side_by_side(np.eye(2), titles=[]), "0 titles"),
    ],
)
def test_refusals(draw, words):
    with pytest.raises(ValueError, match=words):
        draw()


def test_compare_marks_exactly_the_cells_that_differ():
    expected = np.array([[1.0, 2.0], [3.0, np.nan]])
    assert re.findall(r"dashed[^>]*>(.*?)<", got_and_expected(expected.T, expected)) == [
        "3.0",
        "2.0",
    ]
    assert "shapes differ" in got_and_expected(np.zeros(2), np.zeros(3))
    assert "types differ" in got_and_expected(np.zeros(2, "i2,f4"), np.zeros(2))


def test_compare_goes_to_the_first_difference():
    expected = np.zeros((100, 100), int)
    got = expected.copy()
    got[40, 70] = 9
    assert re.findall(r"dashed[^>]*>(.*?)<", got_and_expected(got, expected)) == ["9"]


EXPLORERS = [views.explore_strides, views.explore_hyperslab, views.explore_chunks]


@pytest.mark.parametrize("explore", EXPLORERS)
def test_explorers_show_the_same_on_every_run(explore):
    first, second = (explore()._repr_mimebundle_() for _ in "ab")
    for kind in ("text/plain", "text/html"):
        assert first[kind] == second[kind]
    assert "✗" not in first["text/html"]


@pytest.mark.parametrize("explore", EXPLORERS)
def test_every_slider_redraws(explore):
    panel, picture, _ = explore().children
    for slider in panel.children:
        before, home = picture.value, slider.value
        for end in {slider.min, slider.max} - {home}:
            slider.value = end
            assert picture.value != before, slider.description
        slider.value = home
        assert picture.value == before


def test_an_explorer_explains_what_it_cannot_draw():
    panel, picture, _ = views.explore_strides().children
    panel.children[2].value = -32
    assert "would read at byte -64" in picture.value


def test_the_chunk_explorer_says_when_it_cuts_the_block():
    panel, picture, _ = views.explore_chunks((12, 16)).children
    assert "cut" not in picture.value
    panel.children[2].value = 5  # start[0]
    assert "(12, 1) would pass the edge. Like a slice, it is cut to (7, 1)." in picture.value


def test_compare_does_not_drown_a_mistake_in_rounding_errors():
    expected = np.array([0.3, 1.0])
    assert re.findall(
        r"dashed[^>]*>(.*?)<", got_and_expected(np.array([0.1 + 0.2, 2]), expected)
    ) == ["2.0"]
    assert "1 of 2" in got_and_expected(np.array([0.1 + 0.2, 1]), expected)


def test_short_floats_are_exact():
    text = str(views.show_grid([1234.5, 100.25, 1 / 3, 1e-9, np.inf]))
    assert text.splitlines()[1].split() == ["1234.5", "100.25", "0.3333", "1e-09", "inf"]
