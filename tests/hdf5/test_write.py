import io

import h5py
import numpy as np
import pytest
from hypothesis import given, strategies as st
from hypothesis.extra.numpy import array_shapes

import colmajor as cm


@pytest.fixture
def file(tmp_path):
    with h5py.File(tmp_path / "out.h5", "w") as file:
        yield file


@given(
    st.data(),
    array_shapes(min_dims=1, max_dims=3, max_side=20),
    st.sampled_from(["u1", ">f4", "c16", "S2", "i2,f8"]),
    st.sampled_from([None, 300, 5000]),
)
def test_h5py_reads_back_any_view(data, shape, dtype, memory):
    base = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    view = base.transpose(data.draw(st.permutations(range(base.ndim))))
    view = view[:: data.draw(st.sampled_from([1, -1, 2]))]
    chunks = tuple(data.draw(st.integers(-(-n // 4), n)) for n in view.shape)
    options = data.draw(st.sampled_from([{}, {"chunks": chunks, "compression": "gzip"}]))
    with h5py.File(io.BytesIO(), "w") as file:
        dataset = cm.hdf5.write(file, "深い/a", view, memory=memory, **options)
        assert (dataset.name, dataset.dtype) == ("/深い/a", view.dtype)
        assert (dataset.chunks, dataset.compression) == (
            options.get("chunks"),
            options.get("compression"),
        )
        assert dataset[...].tobytes() == view.tobytes()


@pytest.mark.parametrize(
    ("array", "options"),
    [
        (2.5, {}),
        ([[1, 2], [3, 4]], {"dtype": "f4", "maxshape": (None, 2)}),
        (np.zeros((0, 3)), {}),
        (np.array([["a", "b"], ["数", ""]], object).T, {}),
        (np.array([["a", "b"], ["c", ""]], h5py.string_dtype()).T, {}),
        (np.arange(700 * 900.0).reshape(700, 900).T, {"shape": (900, 700)}),
    ],
)
def test_the_same_as_create_dataset(file, array, options):
    got = cm.hdf5.write(file, "got", array, **options)
    expected = file.create_dataset("expected", data=array, **options)
    assert (got.dtype, got.maxshape) == (expected.dtype, expected.maxshape)
    np.testing.assert_array_equal(got[()], expected[()])


@pytest.mark.parametrize(
    "filters",
    [
        {"compression": 1},
        {"shuffle": True},
        {"compression": 1, "shuffle": True, "fletcher32": True},
    ],
)
def test_large_filtered_chunks_are_stored_as_hdf5_stores_them(file, filters):
    array = (np.arange(700 * 900) % 1000).astype(">f8").reshape(700, 900, order="F")
    options = {"chunks": (600, 500), "fillvalue": 7, "maxshape": (None, None), **filters}
    got = cm.hdf5.write(file, "got", array, **options)
    expected = file.create_dataset("expected", data=array, **options)
    for dataset in (got, expected):
        dataset.resize((800, 1000))  # brings the padding of the edge chunks into view
    np.testing.assert_array_equal(got[...], expected[...])


def test_many_chunks_leave_the_files_cache_settings_as_they_were(file):
    def settings():
        config = file.id.get_mdc_config()
        return config.min_size, config.max_size, file.id.get_mdc_size()[0]

    before, array = settings(), np.arange(200 * 200).reshape(200, 200).T
    dataset = cm.hdf5.write(file, "a", array, chunks=(2, 2))
    np.testing.assert_array_equal(cm.hdf5.read(dataset), array)
    assert settings() == before


def test_a_failed_write_leaves_nothing(file):
    texts = np.full((50, 50), "fine", h5py.string_dtype(), order="F")
    texts[-1, -1] = 5
    handles = h5py.h5f.get_obj_count(file.id, h5py.h5f.OBJ_DATASET)
    with pytest.raises(TypeError):
        cm.hdf5.write(file, "group/a", texts, memory=1000)
    assert list(file) == []
    assert h5py.h5f.get_obj_count(file.id, h5py.h5f.OBJ_DATASET) == handles


def test_nothing_is_overwritten(file):
    file["a"] = [1]
    with pytest.raises(ValueError, match=r"out\.h5: 'a' already exists"):
        cm.hdf5.write(file, "a", [2])
    assert file["a"][0] == 1


def test_a_file_that_is_open_for_reading(file):
    path = file.filename
    file.close()
    with h5py.File(path) as reopened, pytest.raises(ValueError, match="reading only"):
        cm.hdf5.write(reopened, "a", [2])
