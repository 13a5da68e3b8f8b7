"""MRC2014, the format of electron microscopy: 1,024 bytes of header, any more, and the voxels.

======  ====================================================================
offset  field
======  ====================================================================
0       nx, ny, nz: the numbers of columns, rows and sections
12      mode: the type of a voxel
40      the size of the whole map in ångströms, as three floats
64      which of x, y and z the columns, the rows and the sections run along
92      nsymbt: how many more bytes of header follow
208     "MAP ", and then the byte 0x11 if the file is big-endian
======  ====================================================================
"""

import struct

from colmajor.formats import Array, Contents, Field, register

MODES = {0: "i1", 1: "i2", 2: "f4", 4: "c8", 6: "u2", 12: "f2"}


@register("MRC", lambda start: start[208:211] == b"MAP")
def read_mrc(file):
    header = file.read(1024)
    order = ">" if header[212] == 0x11 else "<"
    nx, ny, nz, mode, *cell = struct.unpack_from(f"{order}4i24x3f", header)
    *axes, extra = struct.unpack_from(f"{order}3i16xi", header, 64)
    if mode not in MODES:
        raise ValueError(f"NumPy has no dtype for its mode, {mode}")
    attributes = {"cell": cell, "axes": axes}
    voxels = Array(1024 + extra, (nz, ny, nx), order + MODES[mode], attributes=attributes)
    fields = [
        Field("nx, ny, nz", 0, 12, f"{nx} columns, {ny} rows, {nz} sections"),
        Field("mode", 12, 4, MODES[mode]),
        Field("nsymbt", 92, 4, f"{extra} more bytes of header"),
    ]
    return Contents({"data": voxels}, fields)
