"""`cm.inspect`: one function for arrays and for files."""

import os
import sys
from typing import Any

import numpy as np

from colmajor.views import _page, _terminal
from colmajor.views._array import array_view
from colmajor.views._view import View


def inspect(array_or_path: Any, *, dataset: str | None = None) -> View:
    """Show how an array lies in memory, or what the bytes of a file mean.

    The result is a picture in Jupyter, where hovering over an element lights up its bytes,
    and text everywhere else. Large arrays and files are abridged, and the view says how.

    Parameters
    ----------
    array_or_path : array, str, os.PathLike, or an h5py file, group or dataset
        Any NumPy array or view; or a .npy, .npz, IDX, HDF5 or Keras file, or a Caffe database.
        A file is recognised by its content. Of a damaged one you see what could be read.
    dataset : str, optional
        One dataset of an HDF5 file, or one member of a .npz, to look at closely.

    Returns
    -------
    colmajor.views.View

    Examples
    --------
    >>> import numpy as np
    >>> import colmajor as cm
    >>> cm.inspect(np.array([[1, 2, 3], [4, 5, 6]], dtype="int16", order="F"))
    int16 array, shape (2, 3), strides (2, 4)
    F-contiguous (column-major), not C-contiguous; owns its data
    6 elements of 2 bytes; [i, j] lies at offset 2·i + 4·j
    <BLANKLINE>
    As you index it
           [0]  [1]  [2]
      [0]    1    2    3
      [1]    4    5    6
    <BLANKLINE>
    As it lies in memory
      offset     0     2     4     6     8    10
      value      1     4     2     5     3     6
      index  [0,0] [1,0] [0,1] [1,1] [0,2] [1,2]
    """
    subject = array_or_path
    h5py = sys.modules.get("h5py")  # an h5py object cannot exist unless h5py is loaded
    if h5py is not None and isinstance(subject, h5py.Group | h5py.Dataset):
        subject, dataset = _file_of(subject, dataset)
    if isinstance(subject, str | os.PathLike):
        from colmajor.tools._describe import describe

        description = describe(subject, dataset=dataset)
        return View(_terminal.render(description), _page.render(description))
    if dataset is not None:
        raise TypeError("dataset names a part of a file, but this is not a path")
    return array_view(_as_array(subject))


def _file_of(item: Any, dataset: str | None) -> tuple[str, str | None]:
    """The path and the name under which an open HDF5 object can be found on disk."""
    if not item.id.valid:
        raise ValueError("this HDF5 object is closed: inspect its file by its path")
    if dataset is not None:
        item = item[dataset]
    file = item.file
    if file.driver in ("core", "fileobj") or not os.path.isfile(file.filename):
        raise ValueError("this HDF5 file is not open on disk, so it has no bytes to inspect")
    if file.mode != "r":
        file.flush()
    return file.filename, item.name if hasattr(item, "dtype") else None


def _as_array(subject: Any) -> np.ndarray[Any, Any]:
    if isinstance(subject, np.ndarray):
        return subject
    if isinstance(subject, bytes | bytearray):
        return np.frombuffer(subject, np.uint8)
    array = np.asarray(subject)
    if array.dtype == object and array.ndim == 0:
        raise TypeError(f"inspect takes an array or a path, not {type(subject).__name__}")
    return array
