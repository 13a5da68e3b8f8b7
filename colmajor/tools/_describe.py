"""Hand a file to the format that can describe it."""

import importlib

from colmajor import caffe, hdf5
from colmajor._paths import StrPath, as_path
from colmajor.storage import Description
from colmajor.tools._recognise import Format, recognise, refuse_dataset


def describe(path: StrPath, *, dataset: str | None = None) -> Description:
    """Describe a file, or with `dataset` one array in a file that holds many.

    A damaged file of a known format gives a description that lists its problems.
    Any other file raises FormatError, which says what it is instead.
    """
    file = as_path(path)
    kind = recognise(file)
    if dataset is not None and kind is Format.KERAS_HDF5:
        kind = Format.HDF5
    if kind is Format.HDF5:
        with hdf5.FORMAT.open(file) as document:
            return document.describe(dataset)
    if kind is Format.CAFFE:
        refuse_dataset(file, kind, dataset)
        with caffe.FORMAT.open(file) as document:
            return document.describe()
    # Formats load on demand, so that a .npy costs neither h5py nor lmdb.
    module = importlib.import_module(_DESCRIBER[kind])
    if kind is Format.NPZ:
        description: Description = module.describe(file, dataset=dataset)
    else:
        refuse_dataset(file, kind, dataset)
        description = module.describe(file)
    return description


_DESCRIBER = {
    Format.NPY: "colmajor.npy._describe",
    Format.NPZ: "colmajor.npy._npz",
    Format.IDX: "colmajor.idx._describe",
    Format.KERAS_HDF5: "colmajor.keras._describe",
    Format.KERAS_ZIP: "colmajor.keras._describe",
}
