"""Every dataset that other programs wrote reads as it does in h5py, or fails as it does."""

import contextlib

import h5py
import numpy as np
import pytest
from support import corpus_files
from support.hdf5 import assert_same

import colmajor as cm

with contextlib.suppress(ImportError):
    import hdf5plugin  # noqa: F401  (so that the oracle reads what we read)

FILES = corpus_files("hdf5/**/*.h5", "hdf5/*.hdf5", "hdf5/*.mat")


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_every_dataset(path, monkeypatch):
    monkeypatch.chdir(path.parent)  # where HDF5 looks for external storage
    try:
        file = h5py.File(path)
    except OSError:
        with pytest.raises(cm.FormatError, match=path.name):
            cm.hdf5.read_direct_fortran(path, "a", np.empty((1, 1)))
        return
    names = []
    with file:
        h5py.h5o.visit(file.id, names.append)
        names = [n for n in names if h5py.h5o.get_info(file.id, n).type == h5py.h5o.TYPE_DATASET]
        for name in names:
            try:
                dataset = file[name]
            except KeyError:  # h5py cannot even open it
                with pytest.raises(cm.FormatError, match=path.name):
                    cm.hdf5.read_direct_fortran(path, name.decode(), np.empty((1, 1)))
            else:
                compare(dataset, path)


def compare(dataset, path):
    selections = [...]
    if dataset.shape and dataset.size > 10**8:
        selections = [np.s_[: 10**5], np.s_[-(10**5) :]]
    elif dataset.shape:
        selections.append(np.s_[1::2, ...])
    for selection in selections:
        try:
            expected = dataset[selection]
        except (OSError, ValueError, KeyError):  # KeyError is h5py's for VAX floats
            with pytest.raises((OSError, cm.FormatError), match=path.name):
                cm.hdf5.read(dataset, selection)
            continue
        for options in [{}, {"memory": 2000}, {"threads": 2, "order": "C"}]:
            got = cm.hdf5.read(dataset, selection, **options)
            assert_same(got, expected, options.get("order", "F"))
