"""NIfTI-1 and NIfTI-2, the format of brain scans: a header, extensions, and voxels in F order.

The header is a C struct with no padding, of 348 or 540 bytes. It begins with that size, which so
gives the version and the byte order. `_HEADERS` has all its fields. These say where the array is:

====================  ======================================================================
magic                 "n+1" or "n+2". With "ni1" or "ni2", the voxels are in another file
dim                   the number of axes, and then their lengths: x, y, z, time, and so on
datatype              a key of `_DTYPES`
vox_offset            where the voxels begin
scl_slope, scl_inter  value = stored × slope + inter, unless the slope is 0 or not finite
====================  ======================================================================

Four bytes follow the header. If the first is not 0, extensions fill the rest up to `vox_offset`.
Each is its own size and a code, as two 32-bit integers, and then its content.

The array is called "data". The other fields, which place the voxels in space, and the extensions
are its attributes.
"""

import struct
from typing import Any

import numpy as np

from colmajor.formats._interface import Array, Contents, Field, register

# By the header's size. Each field is name:dtype, and a number before the dtype makes it an array.
_HEADERS = {
    348: """sizeof_hdr:i4 data_type:S10 db_name:S18 extents:i4 session_error:i2 regular:S1
        dim_info:u1 dim:8i2 intent_p1:f4 intent_p2:f4 intent_p3:f4 intent_code:i2 datatype:i2
        bitpix:i2 slice_start:i2 pixdim:8f4 vox_offset:f4 scl_slope:f4 scl_inter:f4 slice_end:i2
        slice_code:u1 xyzt_units:u1 cal_max:f4 cal_min:f4 slice_duration:f4 toffset:f4 glmax:i4
        glmin:i4 descrip:S80 aux_file:S24 qform_code:i2 sform_code:i2 quatern_b:f4 quatern_c:f4
        quatern_d:f4 qoffset_x:f4 qoffset_y:f4 qoffset_z:f4 srow_x:4f4 srow_y:4f4 srow_z:4f4
        intent_name:S16 magic:S4""",
    540: """sizeof_hdr:i4 magic:S8 datatype:i2 bitpix:i2 dim:8i8 intent_p1:f8 intent_p2:f8
        intent_p3:f8 pixdim:8f8 vox_offset:i8 scl_slope:f8 scl_inter:f8 cal_max:f8 cal_min:f8
        slice_duration:f8 toffset:f8 slice_start:i8 slice_end:i8 descrip:S80 aux_file:S24
        qform_code:i4 sform_code:i4 quatern_b:f8 quatern_c:f8 quatern_d:f8 qoffset_x:f8 qoffset_y:f8
        qoffset_z:f8 srow_x:4f8 srow_y:4f8 srow_z:4f8 slice_code:i4 xyzt_units:i4 intent_code:i4
        intent_name:S16 dim_info:u1 unused_str:S15""",
}
_DTYPES: dict[int, Any] = {2: "u1", 4: "i2", 8: "i4", 16: "f4", 32: "c8", 64: "f8", 256: "i1"}
_DTYPES |= {512: "u2", 768: "u4", 1024: "i8", 1280: "u8", 1792: "c16"}
_DTYPES |= {128: [(band, "u1") for band in "RGB"], 2304: [(band, "u1") for band in "RGBA"]}
# These describe the stored array, and would be wrong beside a converted one.
_LAYOUT = "sizeof_hdr", "magic", "dim", "datatype", "bitpix", "vox_offset", "scl_slope", "scl_inter"
_MAX_AXES = 7
_SMALLEST_EXTENSION = 16


def _is_nifti(start: bytes) -> bool:
    return start[344:348] in (b"n+1\0", b"ni1\0") or start[4:8] in (b"n+2\0", b"ni2\0")


@register("NIfTI", _is_nifti)
def read_nifti(file: Any) -> Contents:
    """Read the header and its extensions."""
    start = file.read(4)
    order = "<" if int.from_bytes(start, "little") in _HEADERS else ">"
    (size,) = struct.unpack(f"{order}i", start)
    if size not in _HEADERS:
        raise ValueError(f"its sizeof_hdr is {size}, and neither 348 nor 540")
    pairs = [tuple(word.split(":")) for word in _HEADERS[size].split()]
    layout = np.dtype(pairs).newbyteorder(order)  # type: ignore[arg-type]
    record = np.frombuffer(start + file.read(size - len(start)), layout)[0]
    header: dict[str, Any] = {}
    fields = []
    for name, _ in pairs:
        value, (dtype, offset) = record[name], layout.fields[name]  # type: ignore[index, misc]
        header[name] = _text(value) if dtype.kind == "S" else value.astype(dtype.base.name)
        fields.append(Field(name, offset, dtype.itemsize, str(header[name])))

    rank, *lengths = header["dim"].tolist()
    if not 1 <= rank <= _MAX_AXES:
        raise ValueError(f"its dim says that it has {rank} axes")
    if header["datatype"] not in _DTYPES:
        raise ValueError(f"NumPy has no dtype for its datatype, {header['datatype']}")
    dtype = np.dtype(_DTYPES[header["datatype"]]).newbyteorder(order)
    if header["magic"].startswith("ni"):
        option = f"{dtype.str}:{','.join(map(str, lengths[:rank]))}:F@{header['vox_offset']:.0f}"
        why = f"its voxels are in an .img file. That one's stored values are --raw '{option}'"
        return Contents({"data": why}, fields)

    if not np.isfinite(header["vox_offset"]):
        raise ValueError("its vox_offset is not a number")
    offset = max(int(header["vox_offset"]), size + 4)
    attributes = {name: value for name, value in header.items() if name not in _LAYOUT}
    has_extensions = any(file.read(4)[:1])
    while has_extensions and (at := file.tell()) + _SMALLEST_EXTENSION <= offset:
        length, code = struct.unpack(f"{order}2i", file.read(8))
        if not length:
            break  # the rest is padding
        if not 8 <= length <= offset - at:
            raise ValueError(f"the extension at byte {at} has a wrong size, {length}")
        name, content = f"extension_{len(fields) - len(header)}", file.read(length - 8)
        text = content.rstrip(b"\0")
        is_text = text.isascii() and b"\0" not in text
        attributes[name] = text.decode() if is_text else np.frombuffer(content, np.uint8)
        attributes[f"{name}_code"] = code
        fields.append(Field(name, at, length, f"of the code {code}"))

    scale, add = _scaling(float(header["scl_slope"]), float(header["scl_inter"]), dtype)
    data = Array(
        offset, lengths[:rank], dtype, order="F", scale=scale, add=add, attributes=attributes
    )
    return Contents({"data": data}, fields)


def _text(field: bytes) -> str:
    """Return a C string, which ends at its first NUL."""
    return field.partition(b"\0")[0].decode(errors="backslashreplace")


def _scaling(slope: float, inter: float, dtype: np.dtype[Any]) -> tuple[float | None, float | None]:
    """Return the scale and the offset, each None if it changes nothing. Colours have neither."""
    if not slope or not np.isfinite(slope) or dtype.names:
        return None, None
    if not np.isfinite(inter):
        raise ValueError(f"it has a scl_slope, but its scl_inter is {inter}")
    return None if slope == 1 else slope, inter or None
