"""The netCDF library writes the files, and xarray is the oracle."""

from pathlib import Path

import numpy as np
import pytest
from support.oracles import assert_no_cut_is_misread, assert_same, samples_of

import colmajor as cm

netCDF4 = pytest.importorskip("netCDF4")
xarray = pytest.importorskip("xarray")
VARIANTS = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]
AS_NUMBERS = {"decode_times": False, "decode_timedelta": False, "concat_characters": False}


@pytest.fixture(autouse=True)
def _in_scratch(ascii_path, monkeypatch):
    monkeypatch.chdir(ascii_path)


def write(variant, codes=("i1", "S1", "i2", "i4", "f4", "f8"), records=5):
    with netCDF4.Dataset("a.nc", "w", format=variant) as file:
        file.setncatts({"title": "Föhn", "levels": [1.5, 2.5], "none": ""})
        for name, length in {"time": None, "x": 3, "unused": 2}.items():
            file.createDimension(name, length)
        file.createVariable("x", "f4", ["x"])[:] = 10, 20, 30
        file.createVariable("one", "i4")[...] = 7
        for code in codes:
            fill = 4 if code == "i2" else None
            variable = file.createVariable(code, code, ["time", "x"], fill_value=fill)
            variable[:records] = np.arange(3 * records).reshape(records, 3).astype(code)
            if fill:
                variable.setncatts({"scale_factor": 0.5, "add_offset": 280.0, "units": "K"})
    return "a.nc"


def assert_as_xarray(path):
    with xarray.open_dataset(path, decode_coords=False, **AS_NUMBERS) as expected:
        for name, variable in expected.variables.items():
            if variable.dtype != object:  # xarray puts NaN among characters, and we do not
                assert_same(cm.read(path, dataset=name), variable.values)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "path", samples_of("scipy", "*.nc") + samples_of("xarray", "*.nc*"), ids=lambda x: x.name
)
def test_real_files(path):
    assert_as_xarray(path)


@pytest.mark.parametrize("variant", VARIANTS)
def test_record_variables_are_interleaved(variant):
    assert_as_xarray(write(variant))
    assert_as_xarray(write(variant, records=0))
    assert_as_xarray(write(variant, ["i2"]))  # one alone is not padded
    place = cm.locate(write(variant), (3, 1), dataset="f4")
    assert place.note.endswith("+ 3×64 + 1×4")
    assert cm.element_at("a.nc", place.offset).dataset == "f4"


def test_the_types_of_the_third_variant():
    assert_as_xarray(write(VARIANTS[2], ["u1", "u2", "u4", "i8", "u8"]))


@pytest.mark.parametrize("target", ["b.nc", "b.zarr"])
def test_xarray_sees_the_same_dataset_after_a_conversion(target):
    cm.convert(write(VARIANTS[0]), target)
    options = {"consolidated": False} if target.endswith("zarr") else {}
    with xarray.open_dataset("a.nc") as before, xarray.open_dataset(target, **options) as after:
        xarray.testing.assert_identical(after, before)
        assert after["i2"].encoding["scale_factor"] == 0.5
    assert cm.diff("a.nc", target).values_equal
    if target.endswith("nc"):
        with netCDF4.Dataset(target) as file:
            assert file.dimensions["time"].isunlimited()
            assert len(file.dimensions["unused"]) == 2


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["CRM032_test1.nc", "netcdf_dummy_file.nc"])
def test_real_files_and_their_conversions(scientific, name):
    assert_as_xarray(path := scientific / "netcdf" / name)
    for target in ("b.nc", "b.zarr"):
        cm.convert(path, target)
        with (
            xarray.open_dataset(path, **AS_NUMBERS) as before,
            xarray.open_dataset(target, **AS_NUMBERS) as after,
        ):
            xarray.testing.assert_identical(after, before)


def test_a_stream_has_as_many_records_as_fit():
    content = Path(write(VARIANTS[0])).read_bytes()
    Path("b.nc").write_bytes(content[:4] + b"\xff" * 4 + content[8:])
    assert cm.diff("a.nc", "b.nc").values_equal


def test_no_cut_is_misread():
    assert_no_cut_is_misread(write(VARIANTS[0]), "f8", step=5)
