"""Astropy is the oracle."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from support.oracles import assert_no_cut_is_misread, assert_same, samples_of

import colmajor as cm
from colmajor.formats._registry import document_of

fits = pytest.importorskip("astropy.io.fits")
PIXELS = np.arange(12).reshape(3, 4)


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_as_astropy(path):
    with document_of(path) as document, fits.open(path, memmap=False) as units:
        names = [name for name in document.entries() if name != "/"]
        if not units[0].header["NAXIS"]:
            units = units[1:]
        for name, unit in zip(names, units, strict=True):
            assert (
                name.startswith(unit.name)
                or unit.name == "COMPRESSED_IMAGE"
                or (name.isdigit() and "EXTNAME" not in unit.header)
            )
            if type(unit) not in (fits.PrimaryHDU, fits.ImageHDU):
                with pytest.raises(cm.FormatError, match=r"a table|a compressed image"):
                    cm.read(path, dataset=name)
                continue
            for key, value in document.array(name).attributes().items():
                if key in unit.header and not isinstance(value, str):
                    assert value == unit.header[key]
            if unit.data is None:
                assert cm.read(path, dataset=name).size == 0
            else:
                assert_same(cm.read(path, dataset=name), unit.data)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("path", samples_of("astropy", "*.fits", "*.fits.gz"), ids=lambda x: x.name)
def test_real_files(path):
    if path.name in ("idcompspec.fits", "group_invalid.fits"):  # text, and a header with no data
        with pytest.raises(ValueError, match=r"it is text|there are none"):
            cm.read(path)
        return
    assert_as_astropy(path)


@pytest.mark.parametrize("name", ["a.fits", "a.fits.gz"])
def test_every_dtype_plain_scaled_and_with_blanks(name):
    units = [fits.ImageHDU(PIXELS.astype(code) - np.array(5).astype(code)) for code in "bBhHiIqQfd"]
    for code in "Bhiqfd":
        for cards in ({"BSCALE": 0.3, "BZERO": 1e3}, {"BLANK": 7} if code in "Bhiq" else {}):
            units.append(fits.ImageHDU(PIXELS.astype(code), name="SCI", ver=len(units)))
            units[-1].header.update(cards)
    fits.HDUList([fits.PrimaryHDU(PIXELS), *units]).writeto(name)
    assert_as_astropy(name)
    for ours, theirs in [("PRIMARY", 0), ("3", 3), ("SCI", "SCI"), ("SCI,13", ("SCI", 13))]:
        with fits.open(name, do_not_scale_image_data=True) as stored:
            assert_same(cm.read(name, dataset=ours, stored=True), stored[theirs].data)


def test_cards_become_attributes():
    cards = {
        "OBJECT": "Barnard's / star",
        "EXPTIME": 1.5,
        "DARK": False,
        "LONG": "many words " * 20,
    }
    unit = fits.PrimaryHDU(PIXELS.astype("u2"))
    unit.header.update({**cards, "HIERARCH ESO DET GAIN": 3})
    unit.header["HISTORY"], unit.header["HISTORY"] = "one = 1", "two"
    unit.writeto("a.fits")
    cm.convert("a.fits", "a.h5")
    expected = {key: fits.getval("a.fits", key) for key in (*cards, "ESO DET GAIN")}
    with h5py.File("a.h5") as file:
        assert dict(file["PRIMARY"].attrs) == expected | {"HISTORY": "one = 1\ntwo"}
        assert_same(file["PRIMARY"][...], unit.data)
    assert cm.element_at("a.fits", 85).field == "BITPIX"


def test_a_table_is_listed_and_not_dropped_unasked():
    table = fits.BinTableHDU(np.zeros(3, [("flux", "f4")]), name="STARS")
    fits.HDUList([fits.PrimaryHDU(), table, fits.ImageHDU(PIXELS, name="SCI")]).writeto("a.fits")
    assert "STARS" in str(cm.inspect("a.fits"))
    with pytest.raises(ValueError, match=r"a table.*--leave-out STARS"):
        cm.convert("a.fits", "a.npz")
    cm.convert("a.fits", "a.npz", leave_out="STARS")
    assert np.array_equal(np.load("a.npz")["SCI"], PIXELS)
    assert_no_cut_is_misread("a.fits", "SCI", step=47)
    Path("b.fits").write_bytes(Path("a.fits").read_bytes()[: 2 * 2880 + 5])
    assert "cut off in the field 'STARS'" in str(cm.inspect("b.fits"))
    Path("b.fits").write_bytes(Path("a.fits").read_bytes() + b"more")
    with pytest.raises(ValueError, match="no unit of FITS"):
        cm.convert("b.fits", "b.npz", leave_out="STARS")
