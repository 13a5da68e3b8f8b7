"""Text goes between formats, and with it the files of AnnData and pandas."""

import itertools

import h5py
import numpy as np
import pytest
import zarr

import colmajor as cm
from colmajor.hdf5._io.array import Hdf5Array

WORDS = [["nord", "süd", ""], ["北", "a longer one", "🙂"]]

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(Consolidated metadata|Zarr V3 specification|with pickle)"
)


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def words_in(path, name):
    if path.endswith(".npz"):
        return np.load(path, allow_pickle=False)[name].tolist()
    if path.endswith(".zarr"):
        return np.asarray(zarr.open_group(path, mode="r")[name][...]).tolist()
    with h5py.File(path) as file:
        return np.asarray(file[name].asstr()[...]).tolist()


@pytest.mark.parametrize(("old", "new"), [*itertools.product([".h5", ".zarr", ".npz"], repeat=2)])
def test_text_goes_every_way(old, new):
    arrays = {"words": WORDS, "one": "ö", "none": []}
    with h5py.File("a.h5", "w") as file:
        top = zarr.create_group("a.zarr")
        for name, words in arrays.items():
            file.create_dataset(name, data=np.array(words, object), dtype=h5py.string_dtype())
            top.create_array(name, data=np.array(words, "T"))
    np.savez("a.npz", **{name: np.array(words, "U") for name, words in arrays.items()})
    cm.convert(f"a{old}", f"b{new}")
    assert {name: words_in(f"b{new}", name) for name in arrays} == arrays
    assert cm.diff(f"a{old}", f"b{new}").values_equal
    cm.convert(f"a{old}", f"c{new}", dataset="words", axes=(1, 0))
    assert words_in(f"c{new}", "words") == np.transpose(WORDS).tolist()


def test_text_that_would_change_is_refused():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("latin", data=[b"s\xfcd"], dtype=h5py.string_dtype("ascii"))
    for target in ("b.npz", "b.zarr"):
        with pytest.raises(cm.FormatError, match=r"'latin'.*not valid UTF-8"):
            cm.convert("a.h5", target)
    zarr.create_group("a.zarr").create_array("ended", data=np.array(["a\0"], "T"))
    for target in ("b.npz", "b.h5"):
        with pytest.raises(ValueError, match="'ended'"):
            cm.convert("a.zarr", target)


@pytest.mark.parametrize("dtype", [None, "f4"])
def test_anndata_opens_its_file_as_zarr(dtype):
    anndata, pandas = pytest.importorskip("anndata"), pytest.importorskip("pandas")
    sparse = pytest.importorskip("scipy.sparse")
    cells = {"kind": pandas.Categorical(["T", "B", None]), "good": [True, False, True]}
    cells |= {"n": pandas.array([1, None, 2**40], "Int64"), "size": [0.5, 1.5, 2.5]}
    old = anndata.AnnData(
        sparse.csr_matrix(np.eye(3, 2)),
        pandas.DataFrame(cells, ["c1", "c2", "ç3"]),
        pandas.DataFrame(index=["CD4", "CD8A"]),
        obsm={"pca": np.ones((3, 2))},
    )
    ranks = np.rec.fromarrays([["CD4", "CD8A"], ["CD8A", "CD4"]], dtype=[("T", "O"), ("B", "O")])
    old.uns = {
        "ranks": ranks,
        "method": "t-test",
        "k": 15,
        "colours": np.array(["red"]),
        "none": None,
    }
    old.write_h5ad("a.h5ad")
    cm.convert("a.h5ad", "b.zarr", dtype=dtype)
    new = anndata.read_zarr("b.zarr")
    pandas.testing.assert_frame_equal(new.obs, old.obs.astype({"size": dtype or "f8"}))
    assert (list(new.var_names), new.X.dtype) == (["CD4", "CD8A"], dtype or "f8")
    np.testing.assert_array_equal(new.X.toarray(), np.eye(3, 2))
    assert new.uns.pop("ranks").tolist() == old.uns.pop("ranks").tolist()
    np.testing.assert_equal(dict(new.uns), dict(old.uns))


@pytest.mark.filterwarnings("ignore::pandas.errors.PerformanceWarning")
@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}])
@pytest.mark.parametrize("layout", ["fixed", "table"])
def test_pandas_opens_its_file_after_converting(layout, options):
    pandas = pytest.importorskip("pandas")
    pytest.importorskip("tables")
    columns = {"x": [0.5, np.nan, 2], "n": [1, 2, 3], "ü": list("aéc")}
    columns["when"] = pandas.date_range("2020-01-01", periods=3, tz="Europe/Oslo")
    frame = pandas.DataFrame(columns, ["p", "q", "r"])
    frame.to_hdf(
        "a.h5", key="frame", format=layout, data_columns=["n"] * (layout == "table") or None
    )
    frame["x"].to_hdf("a.h5", key="more/series", format=layout)
    with pytest.raises(ValueError, match=r"'frame/.*pandas would misread it"):
        cm.convert("a.h5", "b.h5", **{"chunks": (2,)} if layout == "table" else {"axes": (1, 0)})
    cm.convert("a.h5", "b.h5", **options)
    pandas.testing.assert_frame_equal(pandas.read_hdf("b.h5", "frame"), frame)
    pandas.testing.assert_series_equal(pandas.read_hdf("b.h5", "more/series"), frame["x"])
    if layout == "table":
        assert pandas.read_hdf("b.h5", "frame", where="n > 1").index.tolist() == ["q", "r"]
        frame.to_hdf("b.h5", key="frame", append=True)
        assert pandas.read_hdf("b.h5", "frame", where="n > 2").index.tolist() == ["r", "r"]


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("form", ["fixed", "table"])
def test_pandas_keeps_its_columns_of_booleans(form, compression):
    pandas = pytest.importorskip("pandas")
    pytest.importorskip("tables")
    numbers = np.arange(70_000)
    frame = pandas.DataFrame({"good": numbers % 3 == 0, "x": numbers / 2, "odd": numbers % 2 == 1})
    frame.to_hdf("a.h5", key="frame", format=form)
    cm.convert("a.h5", "b.h5", compression=compression)
    pandas.testing.assert_frame_equal(pandas.read_hdf("b.h5"), frame)
    assert cm.diff("a.h5", "b.h5").values_equal


def test_the_booleans_of_pytables_are_read_and_written():
    tables = pytest.importorskip("tables")
    flags = np.arange(24).reshape(4, 6) % 5 == 0
    rows = np.rec.fromarrays([np.arange(4), flags[:, 0], flags], dtype="i2,?,(6,)?")
    with tables.open_file("a.h5", "w") as file:
        file.create_array("/", "one", np.True_)
        file.create_carray("/", "flags", tables.BoolAtom(dflt=True), flags.shape)[:] = flags
        file.create_table("/", "rows", rows)
    assert cm.read("a.h5", dataset="one") == 1
    part = np.s_[[0, 3], ::2]
    np.testing.assert_array_equal(cm.read("a.h5", part, dataset="flags"), flags[part])
    np.testing.assert_array_equal(cm.read("a.h5", np.s_[1:, "f2"], dataset="rows"), flags[1:])
    cm.convert("a.h5", "b.h5")
    with tables.open_file("b.h5") as file:
        assert file.root.one.read() == np.True_
        np.testing.assert_array_equal(file.root.flags[:], flags, strict=True)
        np.testing.assert_array_equal(file.root.rows[:], np.asarray(rows), strict=True)


def test_text_is_read_once_to_be_measured_and_once_to_be_written(monkeypatch):
    with h5py.File("a.h5", "w") as file:
        file["words"] = WORDS
    sizes, read_into = [], Hdf5Array.read_into

    def counted(self, out, block):
        sizes.append(out.size)
        read_into(self, out, block)

    monkeypatch.setattr(Hdf5Array, "read_into", counted)
    cm.convert("a.h5", "b.npz")
    assert words_in("b.npz", "words") == WORDS
    assert sum(sizes) == 2 * np.size(WORDS)
