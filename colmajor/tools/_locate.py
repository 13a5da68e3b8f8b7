"""Find the bytes of one element, in an array or in a file."""

from typing import Any

import numpy as np

from colmajor.memory import Index
from colmajor.storage import Location, locate_element
from colmajor.tools._formats import open_document


def locate(array_or_path: Any, index: Index, *, dataset: str | None = None) -> Location:
    """Find the bytes of the element at `index`.

    Parameters
    ----------
    array_or_path : numpy.ndarray, h5py.Dataset, str or os.PathLike
        A path may be that of a .npy, .npz, IDX, HDF5 or Keras file.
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
    subject = array_or_path
    if isinstance(subject, np.ndarray):
        if dataset is not None:
            raise ValueError("`dataset` names an array in a file, so it goes with a path")
        return locate_element(index, subject.shape, subject.strides, subject.itemsize)
    if (document := open_document(subject, dataset)) is None:
        kind = type(subject).__name__
        raise TypeError(f"locate takes a NumPy array, an h5py.Dataset or a path, not {kind}")
    with document:
        return document.array(dataset).locate(index)
