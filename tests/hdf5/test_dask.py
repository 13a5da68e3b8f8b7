import io

import h5py
import numpy as np
import pytest

import colmajor as cm

pytest.importorskip("distributed")

GRID = np.arange(300 * 200).reshape(300, 200)


@pytest.fixture
def path(tmp_path):
    with h5py.File(tmp_path / "grid.h5", "w") as file:
        file.create_dataset("a", data=GRID, chunks=(32, 48), compression=1)
        file.create_dataset("triples", (100, 200), np.dtype("(3,)i8"))[...] = GRID.reshape(
            -1, 200, 3
        )
        file["empty"] = np.zeros((0, 4))
    return tmp_path / "grid.h5"


@pytest.mark.slow
def test_two_worker_processes(path, client):
    with h5py.File(path) as file:
        lazy = cm.hdf5.dask_array(file["a"], memory=60_000)
    assert lazy.npartitions > 4
    for sizes, side in zip(lazy.chunks, (32, 48), strict=True):
        assert all(size % side == 0 for size in sizes[:-1])
    blocks = client.compute(list(lazy.to_delayed().flat), sync=True)
    assert all(block.flags.f_contiguous for block in blocks)
    np.testing.assert_array_equal(client.compute(lazy, sync=True), GRID)


def test_slices_types_and_odd_shapes(path):
    with h5py.File(path) as file:
        lazy = cm.hdf5.dask_array(file["a"], dtype="f4", axis=1, memory=1)
        assert lazy.chunks == ((300,), (48, 48, 48, 48, 8))
        for index in [np.s_[5:, ::-3], np.s_[7], np.s_[3, 4], np.s_[[9, 2], None]]:
            np.testing.assert_array_equal(lazy[index].compute(), GRID[index])
        assert lazy.compute().dtype == "f4"
        triples = cm.hdf5.dask_array(file["triples"], memory=100_000)
        np.testing.assert_array_equal(triples[3:, :, 1].compute(), file["triples"][3:][..., 1])
        assert cm.hdf5.dask_array(file["empty"]).compute().shape == (0, 4)


def test_a_file_without_a_path():
    with h5py.File(io.BytesIO(), "w") as file, pytest.raises(ValueError, match="no path"):
        cm.hdf5.dask_array(file.create_dataset("a", data=GRID))
