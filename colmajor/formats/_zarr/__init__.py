"""The Zarr format: chunked arrays, with a file for each chunk.

A Zarr store is a folder of folders. Each is a group or an array, as a JSON file in it says.

=======================  ================================  ==============================
                         version 2                         version 3
=======================  ================================  ==============================
the JSON                 .zgroup or .zarray, and .zattrs   zarr.json
the file of chunk 1, 0   1.0                               c/1/0
the order in a chunk     "order": "C" or "F"               C, or the codec `transpose`
the byte order           in the dtype                      the codec `bytes`
=======================  ================================  ==============================

A chunk that has no file holds the fill value. In version 3 a file may be a shard of many chunks,
with an index of their offsets and lengths, as little-endian pairs of 64 bits.

xarray makes a store a netCDF dataset. It names an array's axes in `dimension_names` or, in version
2, in the attribute `_ARRAY_DIMENSIONS`. Missing data is marked by the fill value in version 2, and
in version 3 by the attribute `_FillValue`, where a float is its eight bytes in base64.

The `zarr` library reads and writes the metadata, and is imported only once a store is opened or
written. The usual kinds of chunk go by the route that HDF5's take (chunks.py), and the library
decodes the rest. Where a chunk's bytes lie is worked out here, since the library does not say.
"""
