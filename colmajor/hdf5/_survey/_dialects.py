"""Formats that are HDF5 with conventions on top: MATLAB v7.3 and netCDF-4."""

import posixpath
from collections.abc import Iterable

import h5py
import numpy as np

from colmajor.hdf5._survey._attributes import Namer, shortened, value_of
from colmajor.hdf5._survey._probe import Probe, Thing

MATLAB_AXES = (
    "MATLAB is column-major and HDF5 row-major, so the axes are listed in reverse; "
    "`.T` gives MATLAB's array, and moves nothing"
)


def is_netcdf(probe: Probe, things: Iterable[Thing]) -> bool:
    marks = (b"_NCProperties", b"_nc3_strict", b"_Netcdf4Dimid")
    return any(value_of(probe, thing, mark) is not None for thing in things for mark in marks)


def matlab_note(probe: Probe, thing: Thing, shape: tuple[int, ...] | None) -> str:
    """What MATLAB would call a dataset or, with no shape, a group."""
    kind = value_of(probe, thing, b"MATLAB_class")
    if not isinstance(kind, str):
        return ""
    kind = shortened(kind)
    if value_of(probe, thing, b"MATLAB_empty") is not None:
        return f"MATLAB: empty {kind}; the data is its shape"
    if value_of(probe, thing, b"MATLAB_sparse") is not None:
        return f"MATLAB: sparse {kind}"
    return f"MATLAB: {'×'.join(map(str, shape[::-1]))} {kind}" if shape else f"MATLAB: {kind}"


def dimensions_note(probe: Probe, dataset: h5py.h5d.DatasetID, name_of: Namer) -> str:
    """The names of a dataset's axes, which netCDF keeps as HDF5 dimension scales."""
    if str(value_of(probe, dataset, b"CLASS")) == "DIMENSION_SCALE":
        return "a dimension"
    axes = value_of(probe, dataset, b"DIMENSION_LIST")
    if not isinstance(axes, np.ndarray) or axes.ndim != 1:
        return ""
    names = []
    for scales in axes[:32]:
        first = scales.flat[0] if isinstance(scales, np.ndarray) and scales.size else None
        path = name_of(first) if isinstance(first, h5py.Reference) else ""
        names.append(posixpath.basename(path) if path.startswith("/") else "?")
    return f"axes ({', '.join(names)})" if set(names) - {"?"} else ""
