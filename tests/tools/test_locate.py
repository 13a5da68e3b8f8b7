import zlib

import h5py
import numpy as np
import pytest
from hypothesis import given, strategies as st
from support.npy import arrays, bytes_at, saved

import colmajor as cm

A = np.arange(100, 124, dtype=">i4").reshape(4, 6)


def found(path, location):
    return path.read_bytes()[location.offset :][: location.length]


@given(arrays(min_side=1), st.data())
def test_in_any_view_and_its_npy(tmp_path, array, data):
    steps = [slice(None, None, data.draw(st.sampled_from([1, 2, -1]))) for _ in array.shape]
    view = array[(*steps, ...)].transpose(data.draw(st.permutations(range(array.ndim))))
    index = tuple(data.draw(st.integers(0, length - 1)) for length in view.shape)
    element = view[(*(slice(i, i + 1) for i in index), ...)]
    location = cm.locate(view, index)
    assert location.offset == element.ctypes.data - view.ctypes.data
    assert location.length == view.itemsize

    path = tmp_path / "a.npy"
    path.write_bytes(saved(view))
    assert found(path, cm.locate(path, index)) == bytes_at(np.load(path), index)


def test_in_idx_npz_and_hdf5(tmp_path):
    cm.idx.write(tmp_path / "a.idx", A)
    np.savez(tmp_path / "one.npz", A)
    np.savez(tmp_path / "two.npz", first=A * 0, a=np.asfortranarray(A))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["g/a"] = A
    for name, dataset in {"a.idx": None, "one.npz": None, "two.npz": "a", "a.h5": "g/a"}.items():
        location = cm.locate(tmp_path / name, [2, -1], dataset=dataset)
        assert location.exact
        assert found(tmp_path / name, location) == bytes_at(A, (2, 5))
    with h5py.File(tmp_path / "a.h5") as file:
        assert cm.locate(file["g/a"], (2, 5)) == cm.locate(file, (2, 5), dataset="g/a") == location
    with pytest.raises(ValueError, match="'first', 'a'"):
        cm.locate(tmp_path / "two.npz", (0, 0))


def test_a_deflated_member_gives_its_packed_bytes_and_says_so(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", a=A)
    location = cm.locate(tmp_path / "a.npz", (1, 1), dataset="a")
    assert not location.exact
    assert zlib.decompress(found(tmp_path / "a.npz", location), wbits=-15) == saved(A)
    assert f"offset {128 + 7 * 4}" in location.note


def test_what_has_no_bytes_to_find(tmp_path):
    np.save(tmp_path / "a.npy", np.array([None, 1]))
    with pytest.raises(cm.FormatError, match="pickle"):
        cm.locate(tmp_path / "a.npy", 0)
    with pytest.raises(IndexError):
        cm.locate(A, (4, 0))
    with pytest.raises(TypeError, match="not list"):
        cm.locate([1, 2], 0)
