import io
import pickle

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, strategies as st
from PIL import Image
from support.caffe_oracle import ProtoDatum, datum_class

import colmajor as cm
from colmajor.caffe import Datum

PackedDatum = datum_class(packed=True)
SCALARS = ("channels", "height", "width", "data", "label", "encoded")

int32 = st.integers(-(2**31), 2**31 - 1)
fields = st.fixed_dictionaries(
    {},
    optional={
        **dict.fromkeys(("channels", "height", "width", "label"), int32),
        "data": st.binary(max_size=300),
        "float_data": st.lists(st.floats(width=32, allow_nan=False), max_size=40),
        "encoded": st.booleans(),
    },
)


def varint(value):
    return bytes([value & 0x7F | 0x80]) + varint(value >> 7) if value > 0x7F else bytes([value])


@st.composite
def wire_field(draw, depth=0):
    """Any well-formed field: known or not, and of the right wire type or not."""
    number = draw(st.integers(1, 9) | st.integers(1, 2**29 - 1))
    wire_type = draw(st.sampled_from([0, 0, 1, 2, 2, 5] + [3] * (depth < 2)))
    if wire_type == 0:
        content = varint(draw(st.integers(0, 2**64 - 1)))
    elif wire_type == 2:
        content = draw(st.binary(max_size=12))
        content = varint(len(content)) + content
    elif wire_type == 3:
        inner = draw(st.lists(wire_field(depth + 1), max_size=2))
        content = b"".join(inner) + varint(number << 3 | 4)
    else:
        size = 8 if wire_type == 1 else 4
        content = draw(st.binary(min_size=size, max_size=size))
    return varint(number << 3 | wire_type) + content


messages = st.lists(wire_field(), max_size=6).map(b"".join)


def assert_agree(message):
    try:
        theirs = ProtoDatum.FromString(message)
    except DecodeError:
        with pytest.raises(cm.FormatError, match="not a Caffe Datum"):
            Datum.from_bytes(message)
        return
    ours = Datum.from_bytes(message)
    assert [getattr(ours, name) for name in SCALARS] == [getattr(theirs, name) for name in SCALARS]
    np.testing.assert_array_equal(ours.float_data, list(theirs.float_data))
    assert ours.to_bytes() == theirs.SerializeToString()


@given(fields)
def test_encodes_as_protobuf_does(fields):
    assert bytes(Datum(**fields)) == ProtoDatum(**fields).SerializeToString()


@given(fields, st.sampled_from([ProtoDatum, PackedDatum]))
def test_decodes_what_protobuf_writes(fields, message_class):
    message = message_class(**fields).SerializeToString()
    assert Datum.from_bytes(message) == Datum(**fields)
    assert_agree(message)


@given(messages)
def test_agrees_on_unknown_repeated_and_mistyped_fields(message):
    assert_agree(message)


@given(messages, st.integers(0, 40), st.integers(0, 3), st.binary(max_size=3))
def test_agrees_on_damaged_messages(message, at, dropped, inserted):
    assert_agree(message[:at] + inserted + message[at + dropped :])


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (b"\x22\xff\xff\xff\xff\x07", "promises 2,147,483,647 bytes"),
        (b"\x08" + b"\xff" * 11, "more than 10 bytes"),
        (b"\x43" * 100_000, "nested more than 32"),
        (b"\x32\x03abc", "within a float"),
    ],
    ids=["length", "varint", "nesting", "floats"],
)
def test_limits(message, cause):
    with pytest.raises(cm.FormatError, match=cause):
        Datum.from_bytes(message)


@pytest.mark.parametrize(("dtype", "stored"), [("u1", "u1"), (">f8", "f4"), ("i2", "f4")])
def test_arrays_go_in_c_order_and_come_back(dtype, stored):
    image = np.arange(24).reshape(4, 3, 2).astype(dtype).T
    datum = Datum.from_array(image, label=np.int8(-3))
    theirs = ProtoDatum.FromString(bytes(datum))
    assert list(theirs.data or theirs.float_data) == image.ravel().tolist()
    assert (theirs.channels, theirs.height, theirs.width, theirs.label) == (2, 3, 4, -3)
    datum.array[:] = 0  # the caller's own copy
    np.testing.assert_array_equal(datum.array, image.astype(stored), strict=True)
    assert {datum} == {pickle.loads(pickle.dumps(datum))}


@pytest.mark.parametrize("sizes", [(1, 2, 3), (-1, -2, 2), (2**31 - 1,) * 3, (0, 0, 0)])
def test_sizes_that_do_not_fit_the_pixels(sizes):
    datum = Datum(channels=sizes[0], height=sizes[1], width=sizes[2], data=b"abcd")
    with pytest.raises(cm.FormatError, match="found 4 bytes"):
        _ = datum.array


@pytest.mark.parametrize("dtype", ["uint16", "float32", "float64"])
def test_wide_pixels_in_the_field_for_bytes_are_named(dtype):
    datum = Datum(channels=3, height=2, width=5, data=np.ones(30, dtype).tobytes())
    with pytest.raises(cm.FormatError, match=f"bytes a pixel, as if of {dtype}"):
        _ = datum.array


def test_bad_arguments():
    with pytest.raises(ValueError, match="label=2147483648"):
        Datum(label=2**31)
    with pytest.raises(TypeError):
        Datum(label=1.5)
    with pytest.raises(TypeError):
        Datum(data=5)
    with pytest.raises(ValueError, match=r"shape \(3,\)"):
        Datum.from_array([1, 2, 3])


def png(picture):
    picture.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.mark.parametrize(
    ("mode", "colour", "planes"),
    [("L", 9, [9]), ("RGB", (1, 2, 3), [3, 2, 1]), ("RGBA", (1, 2, 3, 4), [3, 2, 1, 4])],
)
def test_encoded_images_come_out_as_opencv_gives_them(mode, colour, planes):
    array = Datum(data=png(Image.new(mode, (7, 5), colour)), encoded=True).array
    assert array.shape == (len(planes), 5, 7)
    assert array[:, 0, 0].tolist() == planes


def test_bad_encoded_images():
    for data, cause in [
        (b"junk", "none of JPEG"),
        (png(Image.linear_gradient("L"))[:100], "cannot be decoded"),
        (b"P5 10000 10000 255 ", "more than 67,108,864 pixels"),
    ]:
        with pytest.raises(cm.FormatError, match=cause):
            _ = Datum(data=data, encoded=True).array
