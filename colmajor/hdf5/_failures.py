"""Errors about a dataset's data. Each names the file, the dataset and the cause."""

import contextlib
import importlib
import sys
from collections.abc import Iterator

import h5py
from h5py import h5z

from colmajor._text import printable
from colmajor.errors import FormatError
from colmajor.hdf5._open import H5PY_ERRORS, decoded, reason
from colmajor.hdf5._routes import filter_codes


def label(dataset: h5py.Dataset) -> str:
    return printable(f"{dataset.file.filename}: {dataset.name!r}")


@contextlib.contextmanager
def closing_noticed(dataset: h5py.Dataset) -> Iterator[None]:
    """If another thread closes the file, h5py's next call fails in any of several obscure ways."""
    try:
        yield
    except H5PY_ERRORS as error:
        if dataset.id.valid:
            raise
        raise ValueError("the dataset's file was closed during the read") from error


def corrupt_chunk(dataset: h5py.Dataset, corner: tuple[int, ...], cause: str) -> FormatError:
    what = "is corrupt"
    if h5z.FILTER_FLETCHER32 in filter_codes(dataset):
        what += " or fails its checksum"
    return FormatError(
        dataset.file.filename, f"the chunk at {corner} of {dataset.name!r} {what}: {cause}"
    )


def unreadable(dataset: h5py.Dataset, error: OSError) -> OSError:
    external = ", ".join(repr(name) for name, _, _ in dataset.external or ())
    where = f" from {external}" if external else ""
    return OSError(f"{label(dataset)} cannot be read{where}: {printable(reason(error))}")


def load_plugins(dataset: h5py.Dataset) -> None:
    """Importing hdf5plugin registers its filters with HDF5. Do so if the dataset needs one."""
    if not all(map(h5z.filter_avail, filter_codes(dataset))):
        with contextlib.suppress(ImportError):
            importlib.import_module("hdf5plugin")


def missing_filter(dataset: h5py.Dataset) -> OSError | None:
    properties = dataset.id.get_create_plist()
    for number in range(properties.get_nfilters()):
        code, _, _, name = properties.get_filter(number)
        if not h5z.filter_avail(code):
            cure = "install hdf5plugin, which has the common ones"
            if sys.modules.get("hdf5plugin"):
                cure = "hdf5plugin does not have it; set HDF5_PLUGIN_PATH to a folder that does"
            known_as = f" ({printable(decoded(name))})" if name else ""
            return OSError(f"{label(dataset)} needs the plugin for filter {code}{known_as}: {cure}")
    return None
