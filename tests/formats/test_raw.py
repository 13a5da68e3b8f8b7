import numpy as np
import pytest
from hypothesis import given, strategies as st
from hypothesis.extra import numpy as hnp
from support.npy import bytes_at, noise

import colmajor as cm
from colmajor.cli import main

MAP = noise((6, 4), ">i4")


@pytest.fixture(autouse=True)
def _dump(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dump").write_bytes(b"sixteen, skipped" + MAP.tobytes("F"))
    np.save("map.npy", MAP)


@given(hnp.array_shapes(max_side=5), st.sampled_from("CF"), st.integers(0, 9), st.data())
def test_any_layout_is_numpys(tmp_path, shape, order, offset, data):
    array = noise(shape, ">i2")
    unknown = data.draw(st.integers(0, len(shape)))
    after = data.draw(st.binary(max_size=9)) if unknown == len(shape) else b""
    content = bytes(offset) + array.tobytes(order) + after
    (tmp_path / "a").write_bytes(content)
    told = [-1 if axis == unknown else length for axis, length in enumerate(shape)]
    raw = cm.Raw("a", ">i2", told, order=order, offset=offset)
    index = tuple(data.draw(st.integers(0, length - 1)) for length in shape)
    assert content[cm.locate(raw, index).offset :][:2] == bytes_at(array, index)
    cm.convert(raw, "a.npy", overwrite=True)
    np.testing.assert_array_equal(np.load("a.npy"), array, strict=True)


@pytest.mark.parametrize(
    ("dtype", "shape", "offset", "words"),
    [
        (">i4", (6, 5), 16, "takes 120 bytes, but the file has 96 past the offset"),
        (">i4", (6, 4), None, "the file has 112. If other data lies before or after"),
        (">i2", (7, 4), None, "which is 4 bytes for each element"),
        (">i8", (6, 4), 16, "which is 4 bytes for each element"),
        (">i4", (5, -1), 16, "a multiple of 20 bytes.*give every length"),
        (">i4", (1,), 500, "ends before the offset 500"),
    ],
)
def test_a_size_that_does_not_fit_is_refused_with_no_guess_at_another(dtype, shape, offset, words):
    with pytest.raises(cm.FormatError, match=f"^dump: .*{words}") as caught:
        cm.inspect(cm.Raw("dump", dtype, shape, offset=offset))
    assert "offset 16" not in str(caught.value)


def test_an_array_at_the_start_with_bytes_after_it():
    assert main(["convert", "dump", "a.npy", "--raw", "S7:1"]) == 2
    assert main(["convert", "dump", "a.npy", "--raw", "S7:1@0"]) == 0
    assert np.load("a.npy").tolist() == [b"sixteen"]
    MAP.tofile("map.raw")
    with pytest.raises(ValueError, match="its own source"):
        cm.convert(cm.Raw("map.raw", ">i4", 4, offset=0), "map.raw", overwrite=True)


@pytest.mark.parametrize(
    "wrong", [{"dtype": object}, {"shape": (-1, -1)}, {"shape": -2}, {"order": "K"}, {"offset": -1}]
)
def test_wrong_arguments(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        cm.Raw(**{"path": "dump", "dtype": "u1", "shape": 3, **wrong})


def test_one_file_read_in_two_ways_is_two_arrays():
    right, wrong = (cm.Raw("dump", ">i4", (6, 4), order=order, offset=16) for order in "FC")
    assert cm.diff(right, "map.npy").values_equal
    assert cm.diff(wrong, right).cure == 'got.ravel().reshape(6, 4, order="F")'
    assert cm.diagnose(wrong, MAP).mistakes == ("order",)


@pytest.mark.parametrize("option", [">i4:6,4:F@16", ">i4:(6, -1):f@0x10", ">i4:6x4:F@16"])
def test_the_option_in_every_command(option, capsys):
    assert main(["diff", "--values", "map.npy", "dump", "--raw", option]) == 0
    assert main(["diagnose", "dump", "map.npy", "--raw", option]) == 0
    assert main(["convert", "dump", "back.npy", "--raw", option]) == 0
    np.testing.assert_array_equal(np.load("back.npy"), MAP)
    capsys.readouterr()
    assert main(["locate", "dump", "1,1", "--raw", option]) == 0
    assert capsys.readouterr().out.startswith(f"4 bytes at offset {16 + 7 * 4} ")
    assert main(["inspect", "dump", "--raw", option]) == 0
    assert str(MAP[1, 0]) in capsys.readouterr().out


@pytest.mark.parametrize("option", ["f4", "real:3", "f4:3:K", "f4:a,b", "f4:3@x"])
def test_a_wrong_option_shows_the_form(option, capsys):
    assert main(["inspect", "dump", "--raw", option]) == 2
    assert "DTYPE:SHAPE[:ORDER][@OFFSET]" in capsys.readouterr().err
