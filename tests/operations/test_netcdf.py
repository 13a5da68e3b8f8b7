"""netCDF-4 and xarray's Zarr keep their meaning. xarray, netCDF4 and TensorStore are the judges."""

import json
import os
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr

import colmajor as cm
from colmajor.cli import main

xr = pytest.importorskip("xarray")
netCDF4 = pytest.importorskip("netCDF4")

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(multiple fill values|Consolidated metadata|Zarr V3 specification|non-conforming)"
)
RAW_TIMES = {"decode_times": False, "decode_timedelta": False}


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(ascii_path, monkeypatch):
    monkeypatch.chdir(ascii_path)


def variable(group, name, dtype, dimensions, values=None, fill_value=None, **attributes):
    made = group.createVariable(name, dtype, dimensions, fill_value=fill_value)
    made.set_auto_maskandscale(False)
    made.setncatts(attributes)
    if values is not None:
        made[tuple(slice(length) for length in np.shape(values))] = values


def write_everything(path="a.nc"):
    """A file with each of netCDF-4's conventions, as its own library writes them."""
    with netCDF4.Dataset(path, "w") as top:
        top.setncatts({"title": "névé", "run": 3, "blank": "", "none": np.empty(0, "f4")})
        top.setncatts({"range": np.array([0.5, 2]), "history": "two\nlines"})
        top.setncattr_string("sources", ["a", "bb"])
        for name, length in {"time": None, "x": 3, "y": 2, "unused": 7, "letters": 4}.items():
            top.createDimension(name, length)
        variable(top, "time", "f8", "time", [0, 1, 2, 3], units="days since 2000-01-01")
        variable(top, "x", "f4", "x", [5, 6, 7])
        packing = {"scale_factor": 0.002, "add_offset": 280.0, "units": "K", "coordinates": "lat"}
        variable(top, "t2m", "i2", ("time", "x"), [[-9, 0, 500], [1, 2, 3]], -9, **packing)
        variable(top, "lat", "f4", ("x",), [50, 51, 52])
        variable(top, "rain", "f4", ("time", "y"), [[1, -999]] * 4, -999)
        variable(top, "wind", "f8", ("y", "x"), [[1, np.nan, 3], [4, 5, 6]], np.nan)
        variable(top, "snow", "f4", "x", [1, np.nan, 3], missing_value=np.float32("nan"))
        variable(top, "count", "i4", "x", [1, -1, -2], missing_value=np.array([-1, -2], "i4"))
        variable(top, "flag", "i1", "x", [1, -1, -100], -1, _Unsigned="true")
        variable(top, "land", "i1", "x", [1, 0, 1])
        top["land"].setncattr("dtype", "bool")
        variable(top, "y", "f4", "x", [8, 9, 10])  # named after a dimension that it does not use
        variable(top, "station", str, "x", np.array(["nord", "süd", ""], object))
        variable(
            top,
            "code",
            "S1",
            ("x", "letters"),
            np.array(["ab", "cdef", ""], "S4")[:, None].view("S1"),
        )
        variable(top, "height", "f4", (), -999, -999)
        variable(top, "never", "f4", "y")
        group = top.createGroup("model/run")
        group.createDimension("level", 5)
        group.note = 1.5
        variable(group, "q", "u1", ("x", "level"), np.arange(15).reshape(3, 5), 3)
        other = top.createGroup("other")
        other.createDimension("z", 2)
        variable(other, "z", "i4", ("z", "x"), [[1, 2, 3], [4, 5, 6]])  # a coordinate of two axes
    return path


def groups_of(path, **options):
    engine = (
        {"engine": "zarr", "consolidated": False} if ".z" in str(path) else {"engine": "netcdf4"}
    )
    groups = xr.open_groups(path, **engine, **options)
    loaded = {name: group.load() for name, group in groups.items()}
    for group in groups.values():
        group.close()
    return loaded


def assert_same_dataset(got, expected, *, exactly=True):
    got, expected = groups_of(got), groups_of(expected)
    assert got.keys() == expected.keys()
    for name in expected:
        if not exactly:  # the scale is float32 in one and float64 in the other
            xr.testing.assert_allclose(got[name], expected[name], rtol=1e-6, atol=1e-7)
            for key, variable in expected[name].variables.items():
                if key in got[name].indexes:
                    got[name] = got[name].assign_coords({key: got[name][key].copy(data=variable)})
                else:
                    got[name].variables[key].data = variable.data
        for group in (got[name], expected[name]):  # JSON has lists where netCDF has arrays
            for item in (group, *group.variables.values()):
                item.attrs = {key: np.asarray(x).tolist() for key, x in item.attrs.items()}
        xr.testing.assert_identical(got[name], expected[name])


def assert_read_as_xarray_does(path):
    for group, dataset in groups_of(path, concat_characters=False, **RAW_TIMES).items():
        for name, expected in dataset.variables.items():
            got = np.asarray(cm.read(path, dataset=f"{group}/{name}"))
            np.testing.assert_array_equal(got, expected.values, err_msg=name)
            assert got.dtype == expected.dtype or expected.dtype.kind in "OU", name


def assert_strict_zarr(path):
    tensorstore = pytest.importorskip("tensorstore")
    for file in Path(path).rglob("zarr.json"):
        metadata = json.loads(file.read_text("utf-8"), parse_constant=pytest.fail)
        if (
            metadata["node_type"] == "array"
            and (stored := zarr.open(file.parent)).dtype.kind in "iuf"
        ):
            spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(file.parent)}}
            np.testing.assert_array_equal(tensorstore.open(spec).result().read().result(), stored)


def test_read_gives_what_xarray_does():
    assert_read_as_xarray_does(write_everything())


@pytest.mark.parametrize("chunks", [None, (1, 2)])
@pytest.mark.parametrize("suffix", [".nc", ".zarr", ".h5"])
def test_xarray_sees_the_same_dataset(suffix, chunks):
    target = f"b{suffix}"
    cm.convert(write_everything(), target, chunks=chunks, compression=chunks and "gzip")
    assert_same_dataset(target, "a.nc")
    assert cm.diff("a.nc", target).values_equal
    assert cm.read(target, dataset="t2m", stored=True).dtype == "i2"
    if suffix == ".zarr":
        assert_strict_zarr(target)
        xr.open_zarr(target, consolidated=True)
        cm.convert(target, "c.nc")
        assert_same_dataset("c.nc", "a.nc")


def test_the_netcdf_library_sees_the_same_dimensions_and_can_append():
    cm.convert(write_everything(), "b.nc")

    def dimensions(group):
        own = {name: (len(x), x.isunlimited()) for name, x in group.dimensions.items()}
        return own, {name: dimensions(inner) for name, inner in group.groups.items()}

    with netCDF4.Dataset("a.nc") as old, netCDF4.Dataset("b.nc", "a") as new:
        assert dimensions(new) == dimensions(old)
        for name in old.variables:
            assert (new[name].dtype, new[name].dimensions) == (
                old[name].dtype,
                old[name].dimensions,
            )
            assert (
                np.ma.getmaskarray(new[name][:]).tolist()
                == np.ma.getmaskarray(old[name][:]).tolist()
            )
        new["t2m"][5, 0] = 281
        new.createVariable("more", "f4", "x")
    np.testing.assert_array_equal(
        cm.read("b.nc", np.s_[4:, :2], dataset="t2m"), [[np.nan] * 2, [281, np.nan]]
    )


def xarrays_own():
    times = np.array(["2020-01-01", "2020-01-03"], "M8[ns]")
    data = {
        "t2m": (("time", "x"), [[280, np.nan, 281], [279, 280, 280.5]], {"units": "K"}),
        "rain": (("time", "bare"), np.array([[1, np.nan], [0, 2]], "f4")),
        "wind": ("x", [1, np.nan, 0]),
        "zeros": ("x", [0, 1, 0]),
        "land": ("x", [True, False, True]),
        "station": ("x", np.array(["nord", "süd", "o"], object)),
        "fixed": ("x", ["a", "bb", "çcc"]),
        "code": ("x", np.array([b"ab", b"c", b"def"])),
        "height": 2.0,
    }
    dataset = xr.Dataset(data, {"time": times, "x": [5.0, 6, 7], "lat": ("x", [1, 2, 3])}, {"n": 1})
    dataset["t2m"].encoding = {
        "dtype": "i2",
        "scale_factor": 0.5,
        "add_offset": 280,
        "_FillValue": -9,
    }
    dataset["rain"].encoding = {"_FillValue": -999}
    return dataset


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_xarrays_zarr_converts_to_the_same_dataset(version, suffix):
    xarrays_own().to_zarr("a.zarr", zarr_format=version)
    xr.Dataset({"q": ("level", [1.5, np.nan])}).to_zarr("a.zarr", group="g", zarr_format=version)
    assert_read_as_xarray_does("a.zarr")
    cm.convert("a.zarr", f"b{suffix}", chunks=(1, 2))
    assert_same_dataset(f"b{suffix}", "a.zarr")


def test_xarrays_zarr_means_the_same_in_plain_hdf5():
    xarrays_own().to_zarr("a.zarr", zarr_format=2)
    cm.convert("a.zarr", "b.h5")
    assert cm.diff("a.zarr", "b.h5").values_equal
    with netCDF4.Dataset("b.h5") as file:
        assert file["t2m"][0].tolist() == [280, None, 281]


def test_real_files(scientific):
    paths = [path for path in (scientific / "netcdf").iterdir() if h5py.is_hdf5(path)]
    assert paths
    for path in paths:
        assert_read_as_xarray_does(path)
        for suffix in (".nc", ".zarr"):
            cm.convert(path, target := path.stem + suffix)
            assert_same_dataset(target, path, exactly=suffix == ".nc")
            assert cm.diff(path, target).values_equal
        assert_strict_zarr(target)


@pytest.mark.parametrize("stored", ["i1", ">i2", "u2", "i4", "i8", "f4", "f8"])
def test_each_kind_of_packing_gives_xarrays_values_and_dtype(stored):
    numbers = [None, np.float32(0.1), np.float64(0.1)]
    with netCDF4.Dataset("a.nc", "w") as top:
        top.createDimension("x", 4)
        for n, (scale, add, mark) in enumerate(np.ndindex(3, 3, 2)):
            packing = {"scale_factor": numbers[scale], "add_offset": numbers[add]}
            packing = {key: value for key, value in packing.items() if value is not None}
            variable(
                top, f"v{n}", stored[-2:], "x", [0, 7, 99, 127], 7 if mark else None, **packing
            )
    assert_read_as_xarray_does("a.nc")


def test_a_target_with_no_place_for_packing_gets_the_values():
    expected = groups_of(write_everything(), **RAW_TIMES)["/"]
    cm.convert("a.nc", "t2m.npy", dataset="t2m")
    np.testing.assert_array_equal(np.load("t2m.npy"), expected["t2m"], strict=True)
    cm.convert("a.nc", "b.npz", leave_out=":attributes")
    with np.load("b.npz") as archive:
        assert {name for name in archive if "/" not in name} == set(expected.variables)
        np.testing.assert_array_equal(archive["rain"], expected["rain"], strict=True)
    assert cm.diff("a.nc", "b.npz").values_equal


def test_stored_gives_what_lies_in_the_file():
    with h5py.File(write_everything()) as file:
        stored = file["t2m"][...]
        np.testing.assert_array_equal(cm.hdf5.read(file["t2m"]), stored, strict=True)
        assert cm.read(file["t2m"], np.s_[0, 2]) == 281
    np.testing.assert_array_equal(cm.read("a.nc", dataset="t2m", stored=True), stored, strict=True)
    assert main(["convert", "a.nc", "b.npy", "-d", "t2m", "--stored"]) == 0
    np.testing.assert_array_equal(np.load("b.npy"), stored, strict=True)
    assert main(["diff", "a.nc", "b.npy", "-d", "t2m", "--values", "--stored"]) == 0
    assert main(["diff", "a.nc", "b.npy", "-d", "t2m", "--values"]) == 1


def test_dask_gets_the_same_values():
    pytest.importorskip("dask.array")
    for stored in (False, True):
        lazy = cm.dask_array(write_everything(), dataset="t2m", stored=stored, memory=16)
        expected = cm.read("a.nc", dataset="t2m", stored=stored)
        np.testing.assert_array_equal(lazy.compute(), expected, strict=True)


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_a_cast_unpacks_and_the_limits_follow(suffix):
    with netCDF4.Dataset("a.nc", "w") as top:
        top.createDimension("x", 3)
        limits = {"valid_min": np.int16(0), "valid_max": np.int16(10), "scale_factor": -0.5}
        variable(top, "packed", "i2", "x", [-9, 2, 10], -9, **limits)
        variable(top, "real", "f8", "x", [1e300, 2, 3], 1e300)
        variable(top, "count", "i4", "x", [-1, 2, 3], -1)
    cm.convert("a.nc", f"b{suffix}", dtype="f4")
    got = groups_of(f"b{suffix}")["/"]
    xr.testing.assert_equal(got, groups_of("a.nc")["/"])
    assert [got[name].encoding["dtype"] for name in ("packed", "real", "count")] == [
        "f4",
        "f4",
        "i4",
    ]
    assert got["packed"].attrs == {"valid_min": -5, "valid_max": 0}


def test_diff_compares_what_the_numbers_mean():
    for path, values, add in (("a.nc", [0, 2], 1.0), ("b.nc", [1, 3], 0.0), ("c.nc", [0, 2], 0.0)):
        with netCDF4.Dataset(path, "w") as top:
            top.createDimension("x", 2)
            variable(top, "t", "i2", "x", values, add_offset=add)
    assert (cm.diff("a.nc", "b.nc").values_equal, cm.diff("a.nc", "c.nc").values_equal) == (
        True,
        False,
    )
    assert cm.diff("a.nc", "c.nc", stored=True).values_equal
    assert cm.diagnose("a.nc", "b.nc").equal


def test_an_attribute_of_plain_hdf5_is_not_taken_for_a_scale():
    with h5py.File("a.h5", "w") as file:
        file["density"] = [1, 2]
        file["density"].attrs["scale_factor"] = 0.5  # the size of the universe, to a cosmologist
    zarr.create_array("a.zarr", data=np.array([0, 2]), zarr_format=2)
    assert (cm.read("a.h5").tolist(), cm.read("a.zarr").tolist()) == ([1, 2], [0, 2])


def test_what_cannot_be_unpacked_is_refused_with_the_way_on():
    with netCDF4.Dataset("a.nc", "w") as top:
        top.createDimension("x", 2)
        variable(top, "odd", "i2", "x", [1, 2], scale_factor="half")
        variable(top, "large", "i8", "x", [2**53 + 1, -(2**63) + 2], -(2**63) + 2)
    with pytest.raises(cm.FormatError, match=r"'odd'.*scale_factor is not one real.*--stored"):
        cm.read("a.nc", dataset="odd")
    with pytest.raises(cm.FormatError, match=r"'large'.*9007199254740993.*--stored"):
        cm.read("a.nc", dataset="large")
    assert np.isnan(cm.read("a.nc", 1, dataset="large"))
    with pytest.raises(KeyError, match="'x' is a dimension of length 2, and has no variable"):
        cm.read("a.nc", dataset="x")


def test_inspect_and_locate_show_both():
    xarrays_own().to_zarr("a.zarr")
    assert "means float64: stored × 0.002 + 280.0; -9 is missing" in str(
        cm.inspect(write_everything())
    )
    assert "a dimension with no variable" in str(cm.inspect("a.nc"))
    assert "float64: stored × 0.5 + 280; -9 is missing" in str(cm.inspect("a.zarr"))
    for path, stored in (("a.nc", 500), ("a.zarr", 2)):
        found = cm.locate(path, (0, 2), dataset="t2m")
        assert (found.value, found.meaning.split()[:2]) == (stored, ["means", "281.0"])
    place = cm.element_at("a.nc", cm.locate("a.nc", (0, 0), dataset="t2m").offset)
    assert "value -9\nmeans nan" in repr(place)


def test_arrays_without_dimensions_get_some():
    arrays = {"square": np.eye(2), "g/empty": np.empty((0, 3), "u1"), "one": np.array(1, ">i4")}
    np.savez("a.npz", **arrays)
    cm.convert("a.npz", "b.nc")
    with netCDF4.Dataset("b.nc") as top:
        assert top["square"].dimensions == ("square_dim0", "square_dim1")
        for name, expected in arrays.items():
            np.testing.assert_array_equal(top[name][...], expected)


def test_what_netcdf_cannot_hold_is_refused():
    np.savez("a.npz", **{"z": [1j], "half": np.ones(1, "f2"), "-x": [1], "fine": [1]})
    with pytest.raises(ValueError, match="--leave-out z --leave-out half --leave-out -x"):
        cm.convert("a.npz", "b.nc")
    top = zarr.create_group("a.zarr")
    for name, length in (("a", 2), ("b", 3)):
        top.create_array(name, data=np.ones(length), dimension_names=["x"])
    with pytest.raises(ValueError, match="dimension 'x' has the length 3 in 'b', but 2"):
        cm.convert("a.zarr", "b.nc")
    top.attrs["nested"] = {"a": 1}
    with pytest.raises(ValueError, match="the attribute 'nested'"):
        cm.convert("a.zarr", "b.nc", leave_out="b")
    assert not Path("b.nc").exists()


def test_a_store_that_the_last_release_made_of_netcdf_opens():
    packing = {"_FillValue": [-9], "scale_factor": [0.5]}
    top = zarr.create_group("a.zarr")
    top.create_array("t", data=np.array([-9, 1], "i2"), dimension_names=["x"], attributes=packing)
    top.create_array(
        "u", data=np.ones(2), dimension_names=["x"], attributes={"_FillValue": [np.nan]}
    )
    np.testing.assert_array_equal(cm.read("a.zarr", dataset="t"), [np.nan, 0.5])
    cm.convert("a.zarr", "b.zarr")
    np.testing.assert_array_equal(groups_of("b.zarr")["/"]["t"], [np.nan, 0.5])


@pytest.mark.parametrize("suffix", [".nc", ".zarr", ".npz"])
def test_dataset_takes_a_group(suffix):
    cm.convert(write_everything(), f"a{suffix}".replace("a.nc", "c.nc"), leave_out=":attributes")
    source = f"a{suffix}"
    cm.convert(source, "b.zarr", dataset="model")
    assert [name for name, _ in zarr.open_group("b.zarr").members(max_depth=None)] == [
        "run",
        "run/q",
    ]
    assert cm.diff("a.nc", "b.zarr", dataset=("/model/run", "run/")).values_equal
    assert not cm.diff(source, source, dataset="model")
    assert cm.diff(source, source, dataset=("model", "other")).values_equal is False
    with pytest.raises(KeyError, match="mode"):
        cm.convert(source, "c.zarr", dataset="mode")
    if suffix != ".npz":
        text = str(cm.inspect(source, dataset="model"))
        assert ("q" in text, "t2m" in text) == (True, False)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("in_folder", [False, True])
def test_a_zipped_store_is_read_in_place(version, in_folder):
    xarrays_own().to_zarr("a.zarr", zarr_format=version)
    shutil.make_archive("a", "zip", *((".", "a.zarr") if in_folder else ("a.zarr",)))
    assert cm.diff("a.zip", "a.zarr").values_equal
    cm.convert("a.zip", "b.nc")
    assert_same_dataset("b.nc", "a.zarr")
    assert cm.locate("a.zip", (0, 2), dataset="t2m").value == 2
    assert "t2m" in str(cm.inspect("a.zip"))


def test_unpacking_keeps_within_the_budget():
    with netCDF4.Dataset("a.nc", "w") as top:
        top.createDimension("x", 2000)
        variable(top, "t", "i2", ("x", "x"), np.ones((2000, 2000), "i2"), -9, scale_factor=0.5)
    out, memory = np.empty((2000, 2000), order="F"), 2 << 20
    for work in (
        lambda: cm.read("a.nc", out=out, memory=memory),
        lambda: cm.convert("a.nc", "b.npy", dataset="t", memory=memory, overwrite=True),
    ):
        work()  # imports take memory too
        tracemalloc.start()
        work()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 1.25 * memory
    assert (out == 0.5).all()


def test_json_gets_no_nan():
    with h5py.File("a.h5", "w") as file:
        file["g/a"] = [1.0]
        file["g"].attrs.update(missing_value=np.float32("nan"), note=1)
        file["g/a"].attrs["lowest"] = -np.inf
    with pytest.raises(ValueError, match=r"'lowest'.*--leave-out :attributes"):
        cm.convert("a.h5", "b.zarr")
    cm.convert("a.h5", "b.zarr", leave_out=":attributes")
    assert dict(zarr.open_group("b.zarr/g").attrs) == {"note": 1}


def test_blosc_is_written_once_netcdf4_is_imported():
    pytest.importorskip("hdf5plugin")
    np.save("a.npy", np.zeros((300, 300)))
    program = (
        "import netCDF4, colmajor as cm\n"
        "cm.convert('a.npy', 'b.h5', compression='blosc')\n"
        "cm.convert('b.h5', 'c.h5', compression='blosc', chunks=(50, 50))"
    )
    environment = {name: value for name, value in os.environ.items() if name != "HDF5_PLUGIN_PATH"}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
    with h5py.File("c.h5") as file:
        assert file["a"].id.get_storage_size() < 10_000
        np.testing.assert_array_equal(file["a"], np.zeros((300, 300)))
