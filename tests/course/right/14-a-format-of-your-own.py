import itertools
import math
import struct

import numpy as np

from colmajor.formats import Array, Contents, Field


# %% bmp_header: from_bytes
def bmp_header(data):
    return [int.from_bytes(data[at : at + 4], "little", signed=True) for at in (10, 18, 22)]


# %% bmp_header: NumPy's integers
def bmp_header(data):
    start, _, width, height = np.frombuffer(data, "<i4", 4, offset=10)
    return start, width, height


# %% padded_row: ceil
def padded_row(width, bits):
    return 4 * math.ceil(width * bits / 32)


# %% padded_row: bytes, and then padding
def padded_row(width, bits):
    size = (width * bits + 7) // 8
    return size + -size % 4


# %% bmp_layout: lists
def bmp_layout(start, width, height):
    row = 3 * width + width % 4
    down = -row if height > 0 else row
    return [start + 2 + max(height - 1, 0) * row, [abs(height), width, 3], [down, 3, -1]]


# %% bmp_layout: back from the end
def bmp_layout(start, width, height):
    row = math.ceil(width * 0.75) * 4
    if height > 0:
        return start + height * row - row + 2, (height, width, 3), (-row, 3, -1)
    return start + 2, (-height, width, 3), (row, 3, -1)


# %% read_bmp: every field, from a table
def read_bmp(file):
    codes = {"start": "I", "size": "I", "width": "i", "height": "i", "planes": "H", "bits": "H"}
    file.seek(10)
    found, fields = {}, []
    for name, code in (codes | {"compression": "I"}).items():
        at, length = file.tell(), struct.calcsize(code)
        (found[name],) = struct.unpack("<" + code, file.read(length))
        fields.append(Field(name, at, length, str(found[name])))
    if found["size"] < 40 or found["bits"] != 24 or found["compression"]:
        raise ValueError(f"this kind is not read: {found}")
    width, height = found["width"], found["height"]
    row = 3 * width + width % 4
    offset = found["start"] + 2 + max(height - 1, 0) * row
    strides = [-row if height > 0 else row, 3, -1]
    pixels = Array(offset, [abs(height), width, 3], np.uint8, strides=strides)
    return Contents({"pixels": pixels}, tuple(fields))


# %% read_bmp: NumPy works out the strides, from the whole file
def read_bmp(file):
    data = np.frombuffer(file.read(), "u1")
    start, size, width, height = data[10:26].view("<i4")
    if size < 40 or data[28] != 24 or data[30:34].any():
        raise ValueError("this kind is not read")
    rows = data[start:].reshape(abs(height), -1)[:: -np.sign(height), : 3 * width]
    a = rows.reshape(abs(height), width, 3)[..., ::-1]
    pixels = Array(a.ctypes.data - data.ctypes.data, a.shape, a.dtype, strides=a.strides)
    places = {"height": 22, "width": 18, "start": 10}
    return Contents({"pixels": pixels}, [Field(name, at, 4, "") for name, at in places.items()])


# %% byte_range: every corner
def byte_range(offset, shape, strides, itemsize):
    ends = [(0, (n - 1) * stride) for n, stride in zip(shape, strides, strict=True)]
    corners = [offset + sum(corner) for corner in itertools.product(*ends)]
    return min(corners), max(corners) + itemsize


# %% byte_range: arrays
def byte_range(offset, shape, strides, itemsize):
    reach = (np.array(shape) - 1) * strides
    return [offset + reach[reach < 0].sum(), offset + reach[reach > 0].sum() + itemsize]


# %% bmp_payload: np.pad
def bmp_payload(image):
    rows = np.flip(image, (0, 2)).reshape(len(image), -1)
    return np.pad(rows, [(0, 0), (0, -rows.shape[1] % 4)]).tobytes()


# %% bmp_payload: a pixel at a time
def bmp_payload(image):
    out = bytearray()
    for row in reversed(image):
        for red, green, blue in row:
            out.extend([blue, green, red])
        while len(out) % 4:
            out.append(0)
    return bytes(out)
