import struct

import numpy as np
from support.wrong_answers import wrong

from colmajor.formats import Array, Contents, Field

NAMES = ("bmp_header", "padded_row", "bmp_layout", "read_bmp", "byte_range", "bmp_payload")
FIELDS = [Field("start", 10, 4, ""), Field("width", 18, 4, ""), Field("height", 22, 4, "")]


def layout(start, width, height, multiple=4):
    row = 3 * width + -3 * width % multiple
    if height < 0:
        return start + 2, (-height, width, 3), (row, 3, -1)
    return start + (height - 1) * row + 2, (height, width, 3), (-row, 3, -1)


def pixels(header):
    offset, shape, strides = layout(*struct.unpack_from("<I4xii", header, 10))
    return Array(offset, shape, "u1", strides=strides)


def padded(rows):
    return b"".join(row.tobytes() + bytes(-row.size % 4) for row in rows)


@wrong("bmp_header", "the height is read as unsigned")
def unsigned(data):
    return struct.unpack_from("<I4xII", data, 10)


@wrong("bmp_header", "the pixels are taken to start at 54")
def fixed_start(data):
    return 54, *struct.unpack_from("<ii", data, 18)


@wrong("padded_row", "a full row is padded too")
def always_pads(width, bits):
    size = width * bits // 8
    return size + 4 - size % 4


@wrong("padded_row", "a part of a byte is dropped")
def rounds_bits_down(width, bits):
    return (width * bits // 8 + 3) // 4 * 4


@wrong("padded_row", "the row is not padded")
def bare_row(width, bits):
    return width * bits // 8


@wrong("bmp_layout", "the rows are not padded")
def tight_rows(start, width, height):
    return layout(start, width, height, 1)


@wrong("bmp_layout", "the offset is that of the blue byte")
def starts_at_blue(start, width, height):
    return layout(start - 2, width, height)


@wrong("bmp_layout", "it is wrong for a negative height")
def always_bottom_up(start, width, height):
    return layout(start, width, abs(height))


@wrong("read_bmp", "an old kind of header is accepted")
def refuses_nothing(file):
    return Contents({"pixels": pixels(file.read(54))}, FIELDS)


@wrong("read_bmp", "the error is returned, not raised")
def returns_the_error(file):
    header = file.read(54)
    return ValueError("old") if header[14] < 40 else Contents({"pixels": pixels(header)}, FIELDS)


@wrong("read_bmp", "the error gives no reason")
def says_nothing(file):
    header = file.read(54)
    if header[14] < 40 or header[28] != 24 or header[30]:
        raise ValueError
    return Contents({"pixels": pixels(header)}, FIELDS)


@wrong("bmp_header", "a field is still in its tuple")
def keeps_the_tuple(data):
    return struct.unpack_from("<I", data, 10), *struct.unpack_from("<ii", data, 18)


@wrong("byte_range", "each axis reaches one step too far")
def one_step_more(offset, shape, strides, itemsize):
    reaches = [n * s for n, s in zip(shape, strides, strict=True)]
    low, high = (sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
    return offset + low, offset + high + itemsize


@wrong("bmp_payload", "the columns are reversed in place of the colours")
def flips_the_wrong_axis(image):
    return padded(image[::-1, ::-1])


@wrong("bmp_payload", "a full row is padded too")
def pads_every_row(image):
    return b"".join(row.tobytes() + bytes(4 - row.size % 4) for row in image[::-1, :, ::-1])


@wrong("read_bmp", "a compressed picture is accepted")
def ignores_compression(file):
    header = file.read(54)
    if header[14] < 40 or header[28] != 24:
        raise ValueError("not read")
    return Contents({"pixels": pixels(header)}, FIELDS)


@wrong("read_bmp", "a field is missing, or not at its place", says="height")
def two_fields(file):
    return Contents({"pixels": pixels(file.read(54))}, FIELDS[:2])


@wrong("read_bmp", "the pixels are not an `Array`")
def reads_the_pixels(file):
    data = file.read()
    a = pixels(data)
    return Contents({"pixels": np.ndarray(a.shape, "u1", data, a.offset, a.strides)}, FIELDS)


@wrong("byte_range", "the first and last elements are taken for the ends")
def corner_to_corner(offset, shape, strides, itemsize):
    return offset, offset + itemsize + sum((n - 1) * s for n, s in zip(shape, strides, strict=True))


@wrong("byte_range", "the last element's size is left out")
def single_bytes(offset, shape, strides, itemsize):
    reaches = [(n - 1) * s for n, s in zip(shape, strides, strict=True)]
    low, high = (sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
    return offset + low, offset + high + 1


@wrong("bmp_payload", "the rows are not padded")
def no_padding(image):
    return image[::-1, :, ::-1].tobytes()


@wrong("bmp_payload", "the top row comes first")
def top_down(image):
    return padded(image[:, :, ::-1])


@wrong("bmp_payload", "the picture is mirrored")
def flips_every_axis(image):
    return padded(np.flip(image))


@wrong("byte_range", "the answer takes too much memory", says="too many elements to visit")
def every_offset(offset, shape, strides, itemsize):
    offsets = offset + np.tensordot(strides, np.indices(shape), 1)
    return offsets.min(), offsets.max() + itemsize


@wrong("bmp_header", "the answer raises struct.error")
def unpacks_all_the_bytes(data):
    return struct.unpack("<I4xii", data[10:])
