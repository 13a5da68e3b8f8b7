"""`cm.browse` without a browser: what each action leads to, against NumPy and the file's bytes."""

import base64
import io
import os
import re
import subprocess
import sys
import zlib
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import psutil
import pytest
import zarr
from bs4 import BeautifulSoup
from PIL import Image
from support import formats

import colmajor as cm
from colmajor.views._browse import search
from colmajor.views._browse.panes import render

CUBE = np.arange(1000, 1000 + 3 * 10 * 7, dtype="<i2").reshape(3, 10, 7)
DATA = Path(__file__).parents[2] / "data"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class User:
    """Does what browse.js does, and reads the HTML that comes back."""

    def __init__(self, source, **options):
        self.session = cm.browse(source, **options)._session
        self.do("resize", 600)

    def do(self, action, value="", *, wait=True):
        self.page = self.session.act(action, str(value))
        while wait and self.page.progress is not None:
            self.page = self.session.act("step")
        self.reply = render(self.page)
        return self

    def pane(self, name):
        return BeautifulSoup(self.reply["panes"][name], "html.parser")

    def text(self, name):
        return self.pane(name).get_text()

    def click(self, pane, text):
        target = next(x for x in self.pane(pane).select("[data-do]") if x.text.startswith(text))
        return self.do(target["data-do"], target.get("data-value", ""))

    @property
    def index(self):
        return self.page.place.element

    @property
    def lit(self):
        return bytes.fromhex("".join(cell.text for cell in self.pane("bytes").select(".on")))

    @property
    def cells(self):
        return [[td.text for td in tr.select("td")] for tr in self.pane("values").select("tr")[1:]]


def saved(array, name="a.npy"):
    np.save(name, array)
    return name


@pytest.mark.parametrize("kind", formats.SOURCES)
def test_an_element_lights_its_bytes_and_a_byte_its_element(kind):
    user = User(formats.save(kind, CUBE))
    assert user.cells == CUBE[0, :8].astype(str).tolist()
    stored = CUBE.astype(">i2" if kind.startswith("idx") else "<i2")
    user.do("index", "[2, -1, 4]")
    assert user.lit == stored[2, 9, 4:5].tobytes()
    assert user.text("status").startswith(f"[2, 9, 4] = {CUBE[2, 9, 4]}")
    own = user.page.cursor
    user.click("values", str(CUBE[2, 9, 5]))
    assert user.lit == stored[2, 9, 5:6].tobytes()
    assert user.do("byte", own + 1).index == (2, 9, 4)
    assert user.do("find", CUBE[1, 3, 2]).index == (1, 3, 2)
    assert not [file for file in psutil.Process().open_files() if os.getcwd() in file.path]


def test_a_stored_value_has_its_meaning_beside_it():
    packing = {"scale_factor": 0.5, "_FillValue": -9}
    zarr.create_array(
        "a.zarr", data=np.array([4, -9], "i2"), dimension_names=["x"], attributes=packing
    )
    user = User("a.zarr")
    assert user.cells == [["4", "-9"]]
    assert "means 2.0 (float64: stored × 0.5; -9 is missing)" in user.text("status")
    assert "means nan" in user.do("index", "1").text("status")
    assert "means 2.0" in str(cm.browse("a.zarr"))


def test_a_row_walks_in_c_order_and_jumps_in_f_order():
    user = User(saved(CUBE[0]))
    assert "row it walks2 bytes a step" in user.text("lanes")
    assert [leap.text for leap in user.pane("lanes").select(".leap")] == ["+14"] * 4
    user = User(saved(CUBE[0].copy("F")))
    assert "row it jumps20 bytes a step" in user.text("lanes")
    assert [user.do("move", "right 1").page.cursor for _ in range(3)] == [148, 168, 188]


def test_any_two_axes_and_paging():
    cube = np.arange(40 * 3 * 50).reshape(40, 3, 50)
    user = User(saved(cube)).do("index", "0 1 0").do("rows", 2).do("columns", 0)
    width = len(user.cells[0])
    assert user.cells == cube[:width, 1, :8].T.astype(str).tolist()
    user.do("move", "down 1 page").do("move", "plane 1")
    assert user.cells == cube[:width, 2, 8:16].T.astype(str).tolist()
    assert user.do("move", "right 1 all").do("move", "right 1").index == (39, 2, 8)
    user.do("view", "picture")
    assert np.array_equal(user.page.picture.values, cube[:, 2].T)
    assert user.do("pixel", "0.51 0.21").index == (20, 2, 10)


def test_a_compressed_chunk_has_a_place_in_the_file_and_the_element_one_in_the_chunk():
    with h5py.File("a.h5", "w") as file:
        x = file.create_dataset("x", data=CUBE[0], chunks=(4, 4), compression="gzip")
        chunk = x.id.get_chunk_info_by_coord((4, 4))
    user = User("a.h5").do("index", "5, 6")
    assert "offset 12 of the decoded chunk at [4, 4]" in user.text("status")
    assert f"{chunk.size} bytes at offset {chunk.byte_offset:,}" in user.text("status")
    assert user.text("bytes").count("··") == 4 * 2  # the chunk's last column is past the edge
    decoded = user.page.bytes.data
    assert zlib.decompress(user.do("space", "packed").lit) == decoded
    assert user.do("index", "0, 0").do("byte", chunk.byte_offset + 3).index == (4, 4)


@pytest.mark.parametrize("kind", ["idx.gz", "packed.npz"])
def test_a_byte_of_a_compressed_stream_is_no_one_elements(kind):
    user = User(formats.save(kind, CUBE)).do("index", "1, 2, 3").do("space", "packed")
    assert user.do("byte", 150).index == (1, 2, 3)
    assert user.page.bytes.data in Path(f"source.{kind}").read_bytes()


def test_a_decoded_zarr_chunk_has_its_stored_order_of_axes_and_of_bytes():
    codecs = {"filters": [zarr.codecs.TransposeCodec(order=(1, 2, 0))]}
    codecs["serializer"] = zarr.codecs.BytesCodec(endian="big")
    for name, compressors in (("plain", None), ("packed", "auto")):
        zarr.create_array(name, data=CUBE, chunks=(3, 2, 7), compressors=compressors, **codecs)
    assert User("packed").page.bytes.data == Path("plain/c/0/0/0").read_bytes()
    assert User("packed").text("status").endswith("of c/0/0/0")
    assert User("plain").do("index", "2, 3, 4").lit == int(CUBE[2, 3, 4]).to_bytes(2, "big")


def test_a_byte_leads_to_another_array_or_to_a_field():
    np.savez("a.npz", first=CUBE, second=CUBE[1] + 5000)
    content = Path("a.npz").read_bytes()
    user = User("a.npz").do("byte", hex(content.index((CUBE[1, 2] + 5000).tobytes())))
    assert (user.page.name, user.index) == ("second", (2, 0))
    assert user.do("byte", content.index(b"'shape'")).text("status").startswith(".npy header")
    assert b"<i2" in user.click("fields", "descr").lit
    assert "none at 99,999" in user.do("byte", "99,999").text("message")


def test_fortran_records_and_a_keras_archive():
    Path("f").write_bytes(b"".join(b"\4\0\0\0" + x + b"\4\0\0\0" for x in (b"abcd", b"efgh")))
    user = User("f").do("byte", 17)
    assert (user.page.name, user.index, user.lit) == ("1", (1,), b"f")
    kernel = cm.keras.read_weights(DATA / "digits-model.keras")["digit"]["kernel"]
    user = User(DATA / "digits-model.keras", dataset="digit/kernel").do("index", "3, 4")
    assert user.lit == kernel[3, 4].tobytes()
    assert eval(user.page.place.note.replace("×", "*")) == user.page.cursor


def test_a_database_shows_its_images_in_its_data_file():
    images = np.random.default_rng(0).integers(0, 256, (40, 1, 9, 9), np.uint8)
    cm.convert(saved(images), "db.lmdb")
    offset = Path("db.lmdb/data.mdb").read_bytes().index(images[31, 0, 4].tobytes())
    user = User("db.lmdb").do("byte", offset + 2)
    assert (user.index, user.lit) == ((31, 0, 4, 2), images[31, 0, 4, 2].tobytes())


def test_the_keys_and_fields_of_a_database_are_named():
    images = np.random.default_rng(0).integers(0, 256, (300, 1, 9, 10), np.uint8)
    cm.convert(saved(images), "db.lmdb", labels=saved(np.arange(300), "labels.npy"))
    content, user = Path("db.lmdb/data.mdb").read_bytes(), User("db.lmdb", dataset="labels")
    pixels = content.index(images[201].tobytes())
    for offset, name, lit in [
        (17, "magic of meta page 0", bytes.fromhex("dec0efbe")),
        (pixels - 9, "key of record '00000201'", b"00000201"),
        (pixels - 3, "value of width of record '00000201'", b"\x0a"),
        (pixels - 1, "length of data of record '00000201'", b"\x5a"),
        (pixels + 92, "value of label of record '00000201'", b"\xc9\x01"),
    ]:
        assert user.do("byte", offset).text("status").startswith(name)
        assert user.lit == lit
    assert (user.do("byte", pixels + 12).page.name, user.index) == ("images", (201, 0, 1, 2))


def test_a_database_is_listed_once_until_it_changes(monkeypatch):
    images = np.random.default_rng(0).integers(0, 256, (40, 1, 9, 9), np.uint8)
    cm.convert(saved(images), "db.lmdb")
    user = User("db.lmdb")
    with monkeypatch.context() as patch:
        patch.delattr("colmajor.caffe._lmdb.LmdbReader._walk")
        assert user.do("index", "-1, 0, 4, 2").lit == images[-1, 0, 4, 2].tobytes()
    cm.convert(saved(images[:7]), "db.lmdb", overwrite=True)
    assert user.do("index", "-1, 0, 4, 2").index == (6, 0, 4, 2)


def test_the_tree_is_listed_a_page_at_a_time(monkeypatch):
    monkeypatch.setattr(
        "colmajor.hdf5._file.walk._NAMES_SEARCHED", 30
    )  # what counts as a large group
    with h5py.File("a.h5", "w") as file:
        for number in range(45):
            file[f"g/d{number:02}"] = [number]
        file["g/up"] = file["/"]
        last = file["g/d44"].id.get_offset()
    user, seen = User("a.h5"), []
    while True:
        seen += [x["data-value"] for x in user.pane("tree").select("[data-do=array]")]
        if "more" not in user.text("tree"):
            break
        user.click("tree", "… more")
    assert seen == [f"g/d{number:02}" for number in range(45)] + ["g/up"]
    assert user.click("tree", "d41").cells == [["41"]]
    assert user.do("byte", last).page.name == "g/d44"
    assert "g/d41" not in str(user.click("tree", "▾ g").pane("tree"))
    assert "close names" in user.do("array", "g/d4").text("message")


@pytest.mark.parametrize("order", "CF")
def test_find_goes_round_every_match_with_progress_and_can_be_stopped(order, monkeypatch):
    monkeypatch.setattr(search, "BLOCK_BYTES", 64)
    monkeypatch.setattr(search, "_time_slice", lambda _: [None])
    array = np.zeros((9, 11), order=order)
    array[[0, 2, 2, 8], [0, 3, 4, 10]] = 7
    user = User(saved(array))
    found = [user.do("find", "7").index for _ in range(5)]
    assert found == [(0, 0), (2, 3), (2, 4), (8, 10), (0, 0)]
    assert user.do("find", "5").text("message") == "No element is 5."
    first = user.do("find", "5", wait=False).page.progress
    assert 0 < first < user.do("step", wait=False).page.progress < 1
    assert not user.click("search", "Stop").reply["searching"]


@pytest.mark.parametrize(
    ("values", "typed", "shown"),
    [
        (np.array([2**63, 2**63 + 1], "u8"), "9223372036854775809", "9223372036854775809"),
        (np.array([0, -1000], ">i2"), "−1,000", "-1000"),
        (np.array([0, np.nan]), "NaN", "nan"),
        (np.array([0.11, 0.1], "f4"), "0.1", "0.1"),
        (np.array([0.3334, 1 / 3]), "0.3333", "0.3333"),
        (np.array([0, 1 + 2j]), "1+2j", "1+2j"),
        (np.array([False, True]), "true", "True"),
        (np.array(["a", "<b>"]), "<b>", "'<b>'"),
        (np.array([b"a", b"bc"]), "b'bc'", "b'bc'"),
        (np.array(["2001", "2002-03-04"], "M8[D]"), "2002-03-04", "2002-03-04"),
        (np.array([(1, "a"), (2, "b")], "i4,U1"), "b", "(2, 'b')"),
    ],
)
def test_values_of_every_kind_are_shown_and_found(values, typed, shown):
    user = User(saved(values)).do("find", typed)
    assert (user.index, user.cells[0][1], user.lit) == ((1,), shown, values[1:].tobytes())


NOISE = np.random.default_rng(0).normal(size=6) * [1, 1, 1e-9, 1e3, 1e5, 1e30]


@pytest.mark.parametrize(
    "values",
    [
        np.array([0.12003, 0.1200312, 0.9996, 0.99996, 12345.678, np.finfo("f8").max, -np.inf]),
        np.array([0.12001, 5.00001, np.finfo("f4").max], ">f4"),
        NOISE,
        (NOISE + 1j * NOISE[::-1]).astype("c8"),
        np.array(["a" * 30 + "b", "it's", "a\nb", " "]),
        np.array([b"\0\xff", b"\\"]),
        np.array([1, 10**18], "M8[ns]"),
        np.array([1, 5], "m8[D]"),
        np.array([b"ab", b"cd"], "V2"),
        np.array([(1, [0.1, 1 / 3]), (2, [4, 1 / 7])], "i4,2f4"),
    ],
    ids=lambda values: values.dtype.str,
)
def test_whatever_is_shown_can_be_found(values):
    user = User(saved(values)).do("resize", 3000)
    for at, shown in enumerate(user.cells[0]):
        assert user.do("index", at - 1).do("find", shown).index == (at,), shown


@pytest.mark.parametrize("block_bytes", [100, 10**6])
def test_find_goes_through_chunks_as_they_are_stored(block_bytes, monkeypatch):
    monkeypatch.setattr(search, "BLOCK_BYTES", block_bytes)
    marked, codec = CUBE % 11 == 0, zarr.codecs.TransposeCodec(order=(1, 2, 0))
    zarr.create_array("z", data=marked.astype("u1"), chunks=(2, 4, 5), filters=[codec])
    expected = sorted(
        map(tuple, np.argwhere(marked).tolist()),
        key=lambda x: (x[0] // 2, x[1] // 4, x[2] // 5, x[1], x[2], x[0]),
    )
    user = User("z").do("index", "0 0 0")
    assert [user.do("find", "1").index for _ in expected] == expected


def test_paging_through_the_bytes_takes_the_cursor_along():
    user = User(saved(CUBE)).do("index", "0, 0, 1").do("scroll", 1)
    assert (user.page.cursor, user.index) == (130 + 128, np.unravel_index(65, CUBE.shape))
    assert user.do("scroll", 9).pane("bytes").select_one(".cursor")["data-value"] == "547"


def test_narrow_floats_and_strings_of_any_length():
    np.array([[1, 2.5], [np.nan, 0]], ml_dtypes.bfloat16).tofile("dump")
    assert User(cm.Raw("dump", "bfloat16", (2, 2))).do("find", "2.5").cells[0] == ["1.0", "2.5"]
    with h5py.File("a.h5", "w") as file:
        file["x"] = ["one", "three"]
    assert User("a.h5").do("find", "three").text("status").startswith("[1] = b'three'")


def test_arrays_with_one_element_or_none():
    user = User(saved(np.int16(258)))
    assert (user.cells, user.lit) == ([["258"]], b"\2\1")
    assert user.do("move", "down 1").do("find", "258").index == ()
    user = User(saved(np.zeros((0, 3))))
    assert "No elements" in user.text("values")
    assert "no elements" in user.do("find", "0").text("message")
    Path("empty").touch()
    assert "No bytes" in User("empty").text("bytes")


def test_indices_past_what_javascript_can_count_travel_as_text():
    far = 2**53 + 1
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", (2**60,), "u1", chunks=(16,))[far] = 9
    user = User("a.h5").do("index", far - 1).click("values", "9")
    assert (user.reply["inputs"]["index"], user.lit) == (str(far), b"\x09")
    assert "never written" in user.do("index", 100).text("status")


def test_a_file_that_is_rewritten_or_removed_is_noticed():
    with h5py.File("a.h5", "w") as file:
        file["x"] = CUBE
    user = User("a.h5").do("index", "2, 9, 6")
    assert not user.session.has_changed()
    with h5py.File("a.h5", "w") as file:
        file["y"] = [1, 2]
    assert user.session.has_changed()
    assert (user.do("show").page.name, user.cells) == ("y", [["1", "2"]])
    assert "has changed" in user.text("message")
    os.remove("a.h5")
    assert "✗" in user.do("move", "right 1").text("head")
    os.rename(saved(CUBE), "a.h5")
    assert user.do("show").cells[0][0] == "1000"


def test_a_damaged_file_shows_its_bytes_and_can_be_read_as_bare_numbers():
    os.truncate(saved(CUBE), 200)
    user = User("a.npy")
    assert "✗ cut off" in user.text("head")
    assert user.click("fields", "magic").lit == b"\x93NUMPY"
    user.click("values", "Read it as").do("dtype", "<i2").do("offset", 128).do("width", 7)
    assert user.cells == CUBE[0, :5].astype(str).tolist()


def test_a_dump_opens_on_the_best_guess_with_the_line_that_reads_it():
    hills = np.random.default_rng(0).normal(size=(90, 120)).cumsum(0).cumsum(1).astype(">f4")
    hills.tofile("dump")
    user = User("dump")
    assert user.pane("values").select("figure.large")
    assert np.array_equal(cm.read(eval(user.pane("code").code.text)), hills)
    assert "left over" in user.do("width", 121).text("code")
    assert user.page.shape == (89, 121)
    assert user.click("dump", ">f4 (90, 120)").page.shape == (90, 120)
    for control, text in (("width", "0"), ("offset", "-1"), ("width", "x"), ("width", "9" * 30)):
        assert user.do(control, text).text("message")
        assert user.page.shape == (90, 120)
    assert "past the end" in user.do("offset", 10**6).text("code")


def test_the_line_reads_the_picture_from_any_folder(monkeypatch):
    hills = np.random.default_rng(0).normal(size=(90, 120)).cumsum(0).cumsum(1).astype(">f4")
    Path("it's  in").mkdir()
    Path("it's  in/dump").write_bytes(hills.tobytes() + b"the end")
    still = re.search(r"cm\.Raw.*", str(cm.browse("it's  in/dump")))[0]
    user = User("it's  in/dump")
    assert np.array_equal(cm.read(eval(still)), user.page.picture.values)
    monkeypatch.chdir("it's  in")
    changes = {"show": "", "width": 119, "dtype": "<u2", "offset": 5, "channels": 3}
    for control, value in changes.items():
        read = cm.read(eval(user.do(control, value).pane("code").code.text))
        assert np.array_equal(read, user.page.picture.values), control


def test_three_channels_are_drawn_in_colour():
    photo = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    photo.tofile("dump")

    def drawn(user):
        png = base64.b64decode(user.pane("values").img["src"].partition(",")[2])
        return np.asarray(Image.open(io.BytesIO(png)))

    user = User("dump").do("dtype", "u1").do("offset", 0).do("width", 30)
    assert drawn(user).shape == (60, 30)
    assert np.array_equal(drawn(user.do("channels", 3)), photo)
    assert np.array_equal(drawn(user.do("rows", 1)), photo.swapaxes(0, 1))
    assert "1 to 4 channels" in user.do("channels", 5).text("message")
    assert drawn(User(saved(photo / 255))).shape == photo.shape


def test_noise_opens_as_bytes_with_the_same_controls():
    Path("noise").write_bytes(noise := np.random.default_rng(0).bytes(4096))
    user = User("noise")
    assert "no guess" in user.text("dump")
    assert user.cells[0][:4] == list(map(str, noise[:4]))


def test_mistakes_in_the_call_raise():
    np.savez("a.npz", x=CUBE)
    with pytest.raises(FileNotFoundError):
        cm.browse("nothing")
    with pytest.raises(KeyError, match="'x'"):
        cm.browse("a.npz", dataset="y")
    with pytest.raises(ValueError, match="dataset"):
        cm.browse(saved(CUBE), dataset="x")
    with pytest.raises(TypeError, match="path"):
        cm.browse(CUBE)
    with pytest.raises(cm.FormatError, match="folder"):
        cm.browse(".")


def test_names_stay_text():
    name = "<hr>\"'><hr onclick=x>&amp;\x1b"
    with h5py.File("a.h5", "w") as file:
        file[f"{name}/{name}"] = np.array([name.encode()])
    user = User("a.h5").do("find", "<hr>")
    for html in (*user.reply["panes"].values(), cm.browse("a.h5")._repr_html_()):
        assert not BeautifulSoup(html, "html.parser").select("hr, [onclick]")
    assert user.click("tree", "<hr>").page.name == f"{name}/{name}"
    assert not user.page.message


def test_the_still_picture_is_small_and_holds_no_folder(tmp_path):
    noise = np.random.default_rng(0).normal(size=(56, 56))
    Path("cut.npy").write_bytes(Path(saved(noise)).read_bytes()[:100])
    for path in (tmp_path / "a.npy", tmp_path / "cut.npy", *DATA.glob("digits-*")):
        html = cm.browse(path)._repr_html_()
        assert len(html) < 25_000
        assert str(path.parent) not in html
        assert html == cm.browse(path)._repr_html_()
    assert "253" in cm.browse(DATA / "digits-images-idx3-ubyte.gz")._repr_html_()  # not the margin


def test_the_still_hexdump_keeps_its_columns_in_an_export():
    np.save("a.npy", CUBE)
    # nbconvert passes each output through BeautifulSoup.
    text = BeautifulSoup(cm.browse("a.npy")._repr_html_(), "html.parser").get_text()
    data = CUBE.tobytes()
    assert f"00000080  {data[:8].hex(' ')}  {data[8:16].hex(' ')}  |" in text


def test_without_widgets_or_h5py_the_still_picture_is_the_only_output():
    code = f"""
import sys
sys.modules.update(h5py=None, anywidget=None, ipywidgets=None)
import colmajor as cm
from IPython import InteractiveShell
from IPython.display import display
shell = InteractiveShell.instance()
shell.kernel, shell.display_pub.publish = object(), lambda data, **_: print(data["text/plain"])
display(cm.browse("a.npy"), cm.browse({str(DATA / "digits-model.h5")!r}), cm.views.explore_chunks())
"""
    saved(CUBE)
    line = [sys.executable, "-X", "utf8", "-c", code]
    done = subprocess.run(line, capture_output=True, encoding="utf-8")
    assert done.stderr == ""
    for words in ("a.npy: shape (3, 10, 7)", "takes h5py", "Chunks explorer"):
        assert done.stdout.count(words) == 1


@pytest.mark.slow
def test_in_real_files_the_lit_bytes_are_the_value(corpus):
    compared = 0
    for path in sorted(filter(Path.is_file, corpus.glob("*/*"))):
        page = (user := User(path)).do("move", "down 1 all").do("move", "right 1 all").page
        if page.window and page.dtype.kind in "iuf" and page.place.length == page.dtype.itemsize:
            assert user.lit == page.window.values[-1:, -1:].tobytes(), path
            compared += 1
    assert compared
