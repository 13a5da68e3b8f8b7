"""Exercises of lesson 14: a reader for BMP."""

import io
import struct

import numpy as np

from colmajor.course._checker.exercise import exercise, with_stand_in
from colmajor.course._checker.trial import OneOf, Trial, Wrong
from colmajor.course._checker.verdict import ENDLESS, TOO_MUCH_MEMORY, Mistake
from colmajor.formats._interface import Array, Contents

_Layout = tuple[int, tuple[int, int, int], tuple[int, int, int]]  # an offset, a shape and strides
# Start, width and height. The widths need every amount of padding.
_PICTURES = [(54, 2, 3), (54, 5, -2), (138, 4, 7), (70_000, 303, -66_000), (122, 65_539, 2)]
_ONE_ROW = 54, 7, -1
_FIELDS = {"start": (10, 4), "width": (18, 4), "height": (22, 4)}  # the offset and length of each


def _header(
    start: int, width: int, height: int, size: int = 40, bits: int = 24, compression: int = 0
) -> bytes:
    """Return the first 54 bytes of a BMP."""
    file_size = min(start + abs(height) * _row(width, bits), 2**32 - 1)
    fields = file_size, start, size, width, height, 1, bits, compression
    return b"BM" + struct.pack("<I4xIIiiHHI20x", *fields)


def _row(width: int, bits: int) -> int:
    return (width * bits + 31) // 32 * 4


def _layout(start: int, width: int, height: int, row: int = 0) -> _Layout:
    """Return where an upright RGB picture lies. `row` replaces the right length of a row."""
    row = row or _row(width, 24)
    top, down = (start, row) if height < 0 else (start + (height - 1) * row, -row)
    return top + 2, (abs(height), width, 3), (down, 3, -1)


def _expect_layout(t: Trial, got: object, start: int, width: int, height: int) -> None:
    """Require the offset, shape and strides of a picture with this header."""
    offset, shape, strides = expected = _layout(start, width, height)
    down = strides[0]
    advice = "Check the first stride, the sign of the shape, and the 2 that leads to red."
    t.suspect("it is wrong for a negative height", advice, when=height < 0)
    t.suspect("the pixels are taken to start at 54", "The header says where.", when=start != 54)
    t.expect(
        got,
        expected,
        Wrong(_layout(start, width, height, 3 * width), "the rows are not padded"),
        Wrong(
            (offset - 2, shape, strides),
            "the offset is that of the blue byte",
            "Element `[0, 0, 0]` is red, the last of its pixel's three bytes.",
        ),
        Wrong((offset - 2, shape, (down, 3, 1)), "the colours are still blue, green, red"),
        Wrong(
            (offset - min(down, 0), shape, strides),
            "the top row is taken to start where it ends",
            "Only `height - 1` rows come before it.",
        ),
    )


@with_stand_in(lambda data: struct.unpack_from("<I4xii", data, 10))
@exercise(
    "warm-up",
    hints=(
        "The table above gives each field's offset. All three have four bytes.",
        "`start` is at offset 10. The width and the height are at 18 and 22, and are signed.",
        "`struct.unpack_from('<I', data, 10)` gives `(start,)`, and "
        "`struct.unpack_from('<ii', data, 18)` gives the other two.",
    ),
)
def bmp_header(t: Trial) -> None:
    """Check reading three fields of a header."""
    for start, width, height in t.each([*_PICTURES, (2**24 + 54, 2**24 + 1, 2**24 + 2)]):
        got = t.call(_header(start, width, height), quoted=f"<header of a BMP, {width} wide>")
        t.expect(
            got,
            (start, width, height),
            Wrong(
                OneOf([((start,), width, height), ((start,), (width,), (height,))]),
                "a field is still in its tuple",
                "`unpack_from` gives a tuple even for one field: take its `[0]`.",
            ),
            Wrong((start, height, width), "width and height are exchanged"),
            Wrong((54, width, height), "the pixels are taken to start at 54"),
            Wrong((start, width, abs(height)), "the height has lost its sign"),
            Wrong(
                (start, width, height % 2**32),
                "the height is read as unsigned",
                "Use the code `i`, or `signed=True`.",
            ),
        )
        t.expect_type(tuple(got), tuple, of=int)


@with_stand_in(_row)
@exercise(
    "warm-up",
    hints=(
        "Count the row's bits first. Four bytes are 32 bits.",
        "How many groups of 32 bits does it take to hold them? Round up.",
        "There are `(width * bits + 31) // 32` groups, of 4 bytes each.",
    ),
)
def padded_row(t: Trial) -> None:
    """Check rounding a row up to a multiple of four bytes."""
    for width, bits in t.each(
        [(5, 24), (4, 24), (2, 24), (7, 24), (65, 1), (32, 1), (9, 4), (6, 8), (3, 16), (301, 32)]
    ):
        got, whole = t.call(width, bits), width * bits // 8
        t.expect(
            got,
            _row(width, bits),
            Wrong(OneOf([whole, -(-width * bits // 8)]), "the row is not padded"),
            Wrong(whole // 4 * 4 + 4, "a full row is padded too", "A multiple of 4 needs none."),
            Wrong(
                _row(whole, 8),
                "a part of a byte is dropped",
                "Bits that do not fill a byte still need one: round up.",
            ),
            Wrong(_row(width, 24), "a pixel is taken to have 24 bits"),
        )
        t.expect_type(got, int)


@with_stand_in(_layout)
@exercise(
    "core",
    hints=(
        "Find where the top row starts. The red of its first pixel is two bytes further on.",
        "With a positive height, `height - 1` padded rows come before the top row, and a step "
        "down the picture is a step back. With a negative one, the top row is at `start`.",
        "With `row = padded_row(width, 24)`, a positive height has the offset "
        "`start + (height - 1) * row + 2` and the strides `(-row, 3, -1)`. A negative one has "
        "`start + 2` and `(row, 3, -1)`.",
    ),
)
def bmp_layout(t: Trial) -> None:
    """Check describing a BMP's picture by an offset and three strides."""
    for picture in t.each([*_PICTURES, _ONE_ROW]):
        got = t.call(*picture)
        t.expect_items(got, "the offset", "the shape", "the strides")
        _expect_layout(t, got, *picture)
        t.expect_type([got[0], *got[1], *got[2]], list, of=int)


@exercise(
    "hard",
    hints=(
        "Read the header once. Refuse what you cannot read, and then describe the rest.",
        "The header size is `<I` at offset 14, the bits are `<H` at 28, and the compression is "
        "`<I` at 30. `bmp_header` and `bmp_layout` do the rest.",
        "After the three tests, `offset, shape, strides = bmp_layout(*bmp_header(header))`. Return "
        "`Contents({'pixels': Array(offset, shape, 'u1', strides=strides)}, fields)`, where the "
        "list `fields` has `Field('start', 10, 4, 'where the pixels start')` and two more.",
    ),
)
def read_bmp(t: Trial) -> None:
    """Check a reader: where it puts the pixels and the fields, and what it refuses."""
    for start, width, height in t.each(_PICTURES[:3]):
        header = _header(start, width, height, size=start - 14)
        file = io.BytesIO(header.ljust(start + abs(height) * _row(width, 24), b"\0"))
        fields_in_words = f"start {start}, header size {start - 14}, width {width}, height {height}"
        got = t.call(file, quoted=f"<BMP with {fields_in_words}>")
        t.expect_type(got, Contents)
        t.expect(list(got.arrays), ["pixels"], otherwise="the array is not called 'pixels'")
        pixels = got.arrays["pixels"]
        if not isinstance(pixels, Array):
            t.fail("the pixels are not an `Array`", "Say where they lie, and do not read them.")
        _expect_layout(t, (pixels.offset, pixels.shape, pixels.strides), start, width, height)
        t.expect(np.dtype(pixels.dtype).name, "uint8", otherwise="the dtype is wrong")
        fields = {f.name: (f.offset, f.length) for f in got.fields if f.name in _FIELDS}
        t.expect(fields, _FIELDS, otherwise="a field is missing, or not at its place")
    for headline, field, values in [
        ("an old kind of header is accepted", "size", (12, 39)),
        ("a pixel of another size is accepted", "bits", (8, 32, 48)),
        ("a compressed picture is accepted", "compression", (1, 4)),
    ]:
        for value in values:
            file = io.BytesIO(_header(54, 2, 3, **{field: value}) + bytes(24))
            quoted = f"<BMP with {field.replace('size', 'header size')} {value}>"
            if not str(t.refuses(ValueError, file, headline=headline, quoted=quoted)):
                t.fail("the error gives no reason", "Say in its message what is not read.")


@exercise(
    "core",
    hints=(
        "Take one axis at a time. How far from the offset is its last element?",
        "That is `(length - 1) * stride`. If it is negative it lowers `first`, and if it is "
        "positive it raises `end`.",
        "Start with `first = offset` and `end = offset + itemsize`. For each axis, add "
        "`min(reach, 0)` to `first` and `max(reach, 0)` to `end`.",
    ),
)
def byte_range(t: Trial) -> None:
    """Check finding the bytes that a strided array touches."""
    cases = [
        (10, (3,), (4,), 2),
        (20, (2, 3), (-12, 4), 4),
        (7, (4, 1, 5), (0, 99, -8), 8),
        (56, (3, 5, 3), (-16, 3, -1), 1),
    ]
    for offset, shape, strides, itemsize in t.each(cases):
        reaches = [(n - 1) * stride for n, stride in zip(shape, strides, strict=True)]
        first = offset + sum(reach for reach in reaches if reach < 0)
        last = offset + sum(reach for reach in reaches if reach > 0)
        corner = offset + sum(reaches)  # the last element
        lower, upper = sorted([offset, corner])
        back, forward = sum(s for s in strides if s < 0), sum(s for s in strides if s > 0)
        got = t.call(offset, shape, strides, itemsize)
        t.expect(
            got,
            (first, last + itemsize),
            Wrong(
                OneOf([(first, last), (first, last + 1)]),
                "the last element's size is left out",
                "It takes `itemsize` bytes from where it starts.",
            ),
            Wrong(
                (first + back, last + forward + itemsize),
                "each axis reaches one step too far",
                "From the first of `n` elements to the last are `n - 1` steps.",
            ),
            Wrong(
                OneOf([(offset, corner + itemsize), (lower, upper + itemsize)]),
                "the first and last elements are taken for the ends",
                "An axis with a negative stride reaches below the offset.",
            ),
        )
        t.expect_type(tuple(got), tuple, of=int)
    # An array of every offset would fill the memory, and the system would end the kernel. So an
    # answer first shows on a few million elements that it makes none.
    for side, row, memory in [(1500, 4504, 10**6), (10**6, 6 * 10**12 + 4, None)]:
        try:
            got = t.call(54, (side, side + 1, 3), (row, 3, 1), 1, memory=memory)
        except Mistake as mistake:
            if mistake.headline in (ENDLESS, TOO_MUCH_MEMORY):
                advice = "These are too many elements to visit. Only each axis's two ends matter."
                t.fail(mistake.headline, advice)
            raise
        t.expect(got, (54, 54 + (side - 1) * row + 3 * (side + 1)))


@exercise(
    "core",
    hints=(
        "Two axes run backwards in the file. Then every row gets its own padding.",
        "Loop over `image[::-1, :, ::-1]`. `row.tobytes()` gives a row's bytes, in any layout.",
        "After a row of `n` bytes, add `bytes(-n % 4)`, which is that many zeros. Join the rows.",
    ),
)
def bmp_payload(t: Trial) -> None:
    """Check writing a picture's rows as a BMP has them."""
    t.forbid("PIL")

    def padded(rows: np.ndarray) -> bytes:
        return b"".join(row.tobytes().ljust(_row(len(row), 24), b"\0") for row in rows)

    images = [t.array((2, width, 3), "u1") for width in (1, 3, 4)]
    for image in t.each([*images, t.array((5, 6, 3), "u1", "F"), t.array((1, 7, 3), "u1")]):
        stored = image[::-1, :, ::-1]
        t.expect(
            t.call(image),
            padded(stored),
            Wrong(stored.tobytes(), "the rows are not padded", "Each fills a multiple of 4 bytes."),
            Wrong(padded(stored[::-1]), "the top row comes first"),
            Wrong(padded(image[::-1]), "the colours are still red, green, blue"),
            Wrong(padded(stored[:, ::-1]), "the picture is mirrored", "Columns keep their order."),
            Wrong(padded(image[::-1, ::-1]), "the columns are reversed in place of the colours"),
            Wrong(
                b"".join(row.tobytes() + bytes(4 - row.size % 4) for row in stored),
                "a full row is padded too",
            ),
        )
