"""Find the bytes of one element, in an array or in a file."""

import os
import sys
from typing import Any

import numpy as np

from colmajor import hdf5
from colmajor._paths import as_path
from colmajor.memory import Index
from colmajor.storage import Location, locate_element
from colmajor.tools._recognise import Format, recognise, refuse_dataset


def locate(array_or_path: Any, index: Index, *, dataset: str | None = None) -> Location:
    """Find the bytes of the element at `index`.

    Parameters
    ----------
    array_or_path : numpy.ndarray, h5py.Dataset, str or os.PathLike
        A path may be that of a .npy, .npz, IDX or HDF5 file.
    index : int or sequence of int
        One position an axis. Negative positions count from the end.
    dataset : str, optional
        Which array of an HDF5 file or a .npz.

    Returns
    -------
    Location
        `offset` and `length` give the bytes. In a file the offset counts from the file's start.
        In an array it counts from the first element, so a reversed view has negative offsets.
        Compressed data has no bytes to an element: then `exact` is False, the bytes are those of
        the chunk or member that holds it, and `note` says so.

    Raises
    ------
    IndexError
        If there is no such element.
    FormatError
        If the file is damaged or of another format.

    Examples
    --------
    >>> import numpy as np
    >>> import colmajor as cm
    >>> a = np.zeros((2, 3))
    >>> cm.locate(a, (0, 1))
    8 bytes at offset 8 (0x8): 0×24 + 1×8
    >>> np.save("f.npy", np.asfortranarray(a))
    >>> cm.locate("f.npy", (0, 1))
    8 bytes at offset 144 (0x90): 128 + 0×8 + 1×16
    """
    if isinstance(array_or_path, str | os.PathLike):
        return _locate_in_file(array_or_path, index, dataset)
    h5py = sys.modules.get("h5py")  # whoever holds one of its objects has imported it
    if h5py and dataset is not None and isinstance(array_or_path, h5py.Group):
        array_or_path, dataset = array_or_path[dataset], None
    if dataset is not None:
        raise ValueError("`dataset` names an array in a file, so it goes with a path")
    if isinstance(array_or_path, np.ndarray):
        array = array_or_path
        return locate_element(index, array.shape, array.strides, array.itemsize)
    if (
        h5py
        and isinstance(array_or_path, h5py.Dataset)
        and (held := hdf5.FORMAT.adopt(array_or_path))
    ):
        with held:
            return held.array().locate(index)
    kind = type(array_or_path).__name__
    raise TypeError(f"locate takes a NumPy array, an h5py.Dataset or a path, not {kind}")


def _locate_in_file(given: str | os.PathLike[str], index: Index, dataset: str | None) -> Location:
    path = as_path(given)
    kind = recognise(path)
    if kind is Format.NPZ:
        from colmajor.npy import _npz

        return _npz.locate(path, dataset, index)
    if kind in (Format.HDF5, Format.KERAS_HDF5):
        with hdf5.FORMAT.open(path) as document:
            return document.array(dataset).locate(index)
    if kind is Format.NPY:
        from colmajor.npy import _describe as npy

        refuse_dataset(path, kind, dataset)
        return npy.locate(path, index)
    if kind is Format.IDX:
        from colmajor.idx import _describe as idx

        refuse_dataset(path, kind, dataset)
        return idx.locate(path, index)
    raise ValueError(f"{path}: locate takes .npy, .npz, IDX or HDF5, but this is {kind.value}")
