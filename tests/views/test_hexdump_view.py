import numpy as np
import pytest

import colmajor as cm


def test_str_is_what_hexdump_prints():
    assert str(cm.hexdump(b"\x93NUMPY", offset=1, length=3)) == (
        "00000001  4e 55 4d                                          |NUM|\n00000004\n"
    )
    assert str(cm.hexdump(b"")) == str(cm.hexdump(b"abc", offset=1, length=0)) == ""
    assert str(cm.hexdump(b"abc", offset=9)) == "00000003\n"


@pytest.mark.parametrize(("offset", "length"), [(0, None), (5, 40), (99, None), (500, 1), (3, 0)])
def test_a_file_and_its_bytes_agree(tmp_path, offset, length):
    path = tmp_path / "数 据"
    path.write_bytes(data := bytes(range(100)))
    view = cm.hexdump(path, offset=offset, length=length)
    path.write_bytes(b"changed afterwards")
    assert str(view) == str(cm.hexdump(data, offset=offset, length=length))
    assert repr(view) == str(view).rstrip("\n")


def test_a_huge_file_is_shown_in_part(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(1 << 26)
    view = cm.hexdump(tmp_path / "huge")
    for shown in (repr(view), view._repr_html_()):
        assert len(shown) < 10_000
        assert f"{(1 << 26) - 1024:,} more bytes not shown" in shown


def test_str_of_a_large_file_is_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("colmajor.views._hexdump._KEPT_BYTES", 2000)
    (tmp_path / "large").write_bytes(data := bytes(range(256)) * 20)
    assert str(cm.hexdump(tmp_path / "large", offset=7)) == str(cm.hexdump(data, offset=7))


def test_an_array_is_dumped_as_it_lies():
    array = np.array([[1, 2], [3, 4]], "u1", order="F")
    assert str(cm.hexdump(array)) == str(cm.hexdump(bytes([1, 3, 2, 4])))
    assert str(cm.hexdump(np.array(258, ">u2"))) == str(cm.hexdump(b"\1\2"))


@pytest.mark.parametrize(
    ("source", "options", "error", "words"),
    [
        (b"a", {"offset": -1}, ValueError, "offset"),
        (b"a", {"length": -1}, ValueError, "length"),
        (7, {}, TypeError, "path or bytes"),
        (np.arange(4)[::2], {}, ValueError, "not contiguous"),
        (np.array([None]), {}, TypeError, "addresses"),
        ("no such file", {}, FileNotFoundError, "no such file"),
    ],
)
def test_refusals(source, options, error, words):
    with pytest.raises(error, match=words):
        cm.hexdump(source, **options)
