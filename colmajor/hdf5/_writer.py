"""The `Writer`s by which `convert` makes an HDF5 file, or a netCDF-4 file, which is one too."""

import importlib
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from typing import Any

import h5py
import numpy as np
from h5py._hl.base import array_for_new_object

from colmajor._memory.dtypes import DType, is_ml_dtype
from colmajor._storage.model import StoredArray
from colmajor._storage.text import as_variable_text
from colmajor._storage.writing import Job, OutputArray, Writer, is_plain_path, is_unicode
from colmajor.hdf5 import _netcdf_writer as netcdf
from colmajor.hdf5._bit_fields import has_bit_fields
from colmajor.hdf5._entry import DatasetEntry
from colmajor.hdf5._file.open import MANY_OBJECTS, shrink_cache
from colmajor.hdf5._inspect.attributes import OWN_TYPE
from colmajor.hdf5._io.write import max_block_bytes, new_dataset

# The class in hdf5plugin for each name of a codec
_PLUGIN_CLASSES = {"zstd": "Zstd", "lz4": "LZ4", "blosc": "Blosc", "bitshuffle": "Bitshuffle"}
_MAX_ATTRIBUTE_BYTES = 64_000  # with its type, it must fit in a message of 64 KiB


def _holds(dtype: DType) -> bool:
    """Can HDF5 store this dtype? References do not count: in another file they point at nothing."""
    if dtype.names:
        return all(_holds(dtype[name].base) for name in dtype.names)
    if dtype.hasobject:
        return h5py.check_vlen_dtype(dtype) is not None
    return dtype.kind not in "UmM" and dtype.itemsize > 0 and not is_ml_dtype(dtype)


def _write(job: Job) -> None:
    """Write the groups and arrays of a conversion as a new HDF5 file."""
    if job.contents.dimensions:  # only netCDF's own conventions can say what those are
        _write_as_netcdf(job)
        return
    filters = _filter_options(job.compression)
    named_axes: list[tuple[str, Sequence[str]]] = []

    def write(array: OutputArray) -> None:
        _check_pandas_survives(file, array)
        _write_dataset(job, file, array, filters, **_options_to_grow(array), **_bit_fields(array))
        _write_attributes(file[array.name], array.attributes)
        if any(array.dimension_names):
            named_axes.append((array.name, array.dimension_names))

    with h5py.File(job.draft, "w") as file:
        if len(job.contents.arrays) > MANY_OBJECTS:
            shrink_cache(file)
        for name, attributes in job.contents.group_attributes():
            _write_attributes(file.require_group(name), attributes)
        job.write_each(write)
        _write_links(job, file)
        for name, dimensions in named_axes:
            _name_dimensions(file[name], dimensions)


def _write_netcdf(job: Job) -> None:
    """Write a conversion as netCDF-4, in a way that any build of its library reads."""
    if job.compression not in (None, "gzip"):
        raise ValueError(f"netCDF-4 is compressed with 'gzip', not with {job.compression!r}")
    _write_as_netcdf(job)


def _write_as_netcdf(job: Job) -> None:
    """Write the groups and arrays of a conversion by the conventions of netCDF-4."""
    filters = _filter_options(job.compression)

    def write(array: OutputArray) -> None:
        _write_dataset(job, file, array, filters, **layout.add_variable(array))
        netcdf.write_attributes(file[array.name], array.attributes)

    # The netCDF library adds only to a file that records the order in which things were made.
    with h5py.File(job.draft, "w", track_order=True) as file:
        layout = netcdf.Layout(file, job.contents.dimensions)
        for name, attributes in job.contents.group_attributes():
            netcdf.write_attributes(layout.group(name), attributes)
        job.write_each(write)
        _write_links(job, file)
        layout.finish()


def _write_dataset(
    job: Job, file: h5py.File, array: OutputArray, filters: Mapping[str, Any], **options: Any
) -> None:
    """Write the values of one array. `options` are for `create_dataset`."""
    options = {"shape": array.shape, "dtype": array.dtype, "fillvalue": array.fill_value} | options
    if array.shape and 0 not in array.shape:
        options.setdefault("chunks", array.target_chunks)  # for a filter, h5py may choose them
        # Items of variable length lie outside the chunks, and Blosc crashes on their pointers.
        if not array.dtype.hasobject:
            options |= filters
    with new_dataset(file, array.name, array.dtype, options) as target:
        job.move(array, target, max_block_bytes(target.slab))


def _check_pandas_survives(file: h5py.File, array: OutputArray) -> None:
    """Raise ValueError for a change after which pandas would give wrong rows without a word.

    It finds a table's rows by PyTables' index, the group `_i_NAME`, which counts in chunks.
    """
    if not (array.has_given_axes or array.has_given_chunks or array.is_cast):
        return
    path, _, name = array.name.rpartition("/")
    group = file.get(path or "/")
    is_indexed = "/_i_" in f"/{path}" or (group is not None and f"_i_{name}" in group)
    is_permuted = array.has_given_axes and len(array.shape) > 1
    if is_indexed or (is_permuted and group is not None and "pandas_type" in group.attrs):
        cure = "convert the file as it is, or one array of it with `dataset`"
        raise ValueError(f"pandas would misread it in other axes, chunks or dtype: {cure}")


def _options_to_grow(array: OutputArray) -> dict[str, Any]:
    """Return the options that let a dataset grow as its source could, in chunks of that size."""
    if not isinstance(array.stored, DatasetEntry) or array.has_given_axes:
        return {}
    limits = array.stored.storage.largest_shape
    if h5py.h5s.UNLIMITED not in limits or len(limits) != len(array.shape):
        return {}
    return {
        "maxshape": [None if limit == h5py.h5s.UNLIMITED else limit for limit in limits],
        "chunks": array.target_chunks if array.has_given_chunks else array.chunks,
    }


def _bit_fields(array: OutputArray) -> dict[str, Any]:
    """Return the option that keeps bit fields, without which pandas would see 0 and 1 for truth."""
    if not isinstance(array.stored, DatasetEntry):
        return {}
    source = array.stored.storage
    if not has_bit_fields(source.type) or array.dtype != source.dataset.dtype:
        return {}
    return {"dtype": h5py.Datatype(source.type.copy())}


def _write_attributes(item: h5py.Group | h5py.Dataset, attributes: Mapping[str, Any]) -> None:
    """Write attributes, each in the type that it came with."""
    for key, value in attributes.items():
        kind = isinstance(value, np.ndarray) and (value.dtype.metadata or {}).get(OWN_TYPE)
        if kind:
            space = h5py.h5s.create_simple(value.shape)
            h5py.h5a.create(item.id, key.encode(), kind, space).write(value, mtype=kind)
        else:
            item.attrs[key] = value


def _write_links(job: Job, file: h5py.File) -> None:
    """Give objects their second names."""
    for name, first in job.contents.links.items():
        if first in file:  # unless it was damaged, and the conversion is about to fail
            file[name] = file[first]


def _filter_options(compression: str | None) -> dict[str, Any]:
    """Return the options of `create_dataset` for a `compression` argument."""
    if compression is None:
        return {}
    if compression in ("gzip", "lzf"):
        return {"compression": compression, "shuffle": True}
    if compression not in _PLUGIN_CLASSES:
        known = ", ".join(("gzip", "lzf", *_PLUGIN_CLASSES))
        raise ValueError(f"HDF5's codecs are {known}, not {compression!r}")
    try:
        plugins = importlib.import_module("hdf5plugin")
    except ImportError:
        raise ImportError(f"{compression} needs colmajor's extra `plugins`") from None
    if compression == "blosc" and plugins.get_config().registered_filters.get("blosc") == "unknown":
        # Importing netCDF4 makes HDF5 find that library's plugin, which cannot write for h5py.
        with suppress(RuntimeError):  # HDF5 keeps a filter while an open dataset has it
            plugins.register("blosc", force=True)
    shuffles_itself = compression in ("blosc", "bitshuffle")
    return {**getattr(plugins, _PLUGIN_CLASSES[compression])(), "shuffle": not shuffles_itself}


def _holds_name(name: str, others: Container[str]) -> bool:
    """Would HDF5 keep this name? It takes "." for the group itself, but ".." is a name like any."""
    return is_plain_path(name.replace("..", "up"))


def _holds_attribute(owner: str, key: str, value: object) -> bool:
    """Can HDF5 store this attribute? Not nested JSON, say, nor a reference."""
    if isinstance(value, h5py.Empty):
        return True
    try:
        array = array_for_new_object(value)
    except (TypeError, ValueError):
        return False
    texts = [key, *(item for item in array.flat if array.dtype.hasobject and type(item) is str)]
    fits = array.nbytes + len(key) <= _MAX_ATTRIBUTE_BYTES and "\0" not in "".join(texts)
    return fits and key != "" and is_unicode(key) and _holds(array.dtype)


def _name_dimensions(dataset: h5py.Dataset, names: Sequence[str]) -> None:
    """Label each axis. As in netCDF, an array that has a dimension's name is its scale.

    netCDF's readers refuse a dataset of which only some axes have scales, so all get one or none.
    """
    scales = [dataset.parent.get(name or ".") for name in names]
    has_scales = not dataset.is_scale and all(
        getattr(scale, "shape", None) == (length,) and scale != dataset and not len(scale.dims[0])
        for scale, length in zip(scales, dataset.shape, strict=False)
    )
    for axis, name, scale in zip(dataset.dims, names, scales, strict=False):
        axis.label = name
        if has_scales:
            if not scale.is_scale:
                scale.make_scale(name)
            axis.attach_scale(scale)


def _with_hdf5_text(array: StoredArray) -> StoredArray:
    """Return an array whose text, if it has any, is of variable length and in UTF-8."""
    return array if _holds(array.dtype) else as_variable_text(array, h5py.string_dtype())


WRITER = Writer(
    _write,
    _holds,
    {"names", "groups", "links", "enums", "attributes", "chunks", "compression"},
    holds_name=_holds_name,
    holds_attribute=_holds_attribute,
    represent=_with_hdf5_text,
)
NETCDF_WRITER = Writer(
    _write_netcdf,
    netcdf.holds,
    {"names", "groups", "attributes", "chunks", "compression"},
    holds_name=netcdf.holds_name,
    holds_attribute=netcdf.holds_attribute,
    represent=netcdf.represent,
)
