"""Exercises of lesson 08: MNIST and the IDX format."""

import gzip
from itertools import chain

import numpy as np

from colmajor.course._checker.exercise import exercise, with_stand_in
from colmajor.course._checker.trial import OneOf, Trial, Wrong
from colmajor.course._checker.values import Array

_TYPE_CODES = {"uint8": 8, "int8": 9, "int16": 11, "int32": 12, "float32": 13, "float64": 14}


def _header(dtype: str, shape: tuple[int, ...], lengths: str = ">u4") -> bytes:
    """Return an IDX header. `lengths` is the dtype in which the shape is written."""
    return bytes([0, 0, _TYPE_CODES[dtype], len(shape)]) + np.array(shape, lengths).tobytes()


def _big_endian(a: Array) -> Array:
    return a.astype(a.dtype.newbyteorder(">"))


def _sheet(stack: Array, across: int) -> Array:
    """Lay a stack of images out in rows of `across`."""
    return np.block([list(stack[at : at + across]) for at in range(0, len(stack), across)])


@exercise(
    "warm-up",
    hints=(
        "The type code and the rank are the last two digits of the number, in base 256.",
        "In decimal, `47 // 10` and `47 % 10` take 47 apart. Do the same in base 256.",
        "The type code is `magic // 256`, and the rank is `magic % 256`.",
    ),
)
def split_magic(t: Trial) -> None:
    """Check splitting a magic number into the type code and the rank."""
    cases = ((8, 3), (8, 1), (12, 2), (14, 4), (9, 12), (13, 20), (11, 255), (8, 128))
    for code, rank in t.each(cases):
        magic = 256 * code + rank
        got = t.call(magic)
        t.expect(
            got,
            (code, rank),
            Wrong((rank, code), "the two have changed places", "The type code comes first."),
            Wrong(
                (256 * code, rank),
                "the type code is still in its place",
                "It is masked, but not shifted down: divide it by 256.",
            ),
            Wrong(
                (8, magic - 2048),
                "it works for unsigned bytes only",
                "2048 is the type code 8, times 256. There are five other codes.",
            ),
            Wrong((8, rank), "it works for unsigned bytes only", "There are five other codes."),
            Wrong(OneOf([divmod(magic, 16), (magic >> 4, rank)]), "the base is 256, not 16"),
            Wrong(divmod(magic, 255), "the base is 256, not 255"),
            Wrong((code, rank % 16), "the rank is a whole byte", "That is two hex digits."),
        )
        t.expect_type(tuple(got), tuple, of=int)


@with_stand_in(lambda data: tuple(np.frombuffer(data, ">u4", data[3], offset=4).tolist()))
@exercise(
    "warm-up",
    hints=(
        "`data[3]` says how many lengths there are.",
        "The length of axis `k` is in the four bytes that start at offset `4 + 4 * k`.",
        "For each `k` in `range(data[3])`, take `int.from_bytes(data[4 + 4 * k : 8 + 4 * k], "
        "'big')`. Make a tuple of the results.",
    ),
)
def idx_shape(t: Trial) -> None:
    """Check reading the shape from a header of any rank."""
    cases = (
        ("uint8", (5, 3, 4)),
        ("uint8", (200,)),
        ("int32", (60_000, 8)),
        ("float32", (402_953, 2, 300, 7)),
        ("int16", (2**24 + 5, 0, 3, 1, 2)),
    )
    for dtype, shape in t.each(cases):
        data = _header(dtype, shape) + bytes(range(1, 17))
        got, lengths = t.call(data), np.array(shape, ">u4")
        t.expect(
            got.tolist() if isinstance(got, np.ndarray) else got,
            shape,
            Wrong(
                OneOf(lengths.view(little).tolist() for little in ("<u4", "<i4")),
                "the lengths are read as little-endian",
                "In IDX the most significant byte comes first: say `'big'`, or `'>u4'`.",
            ),
            Wrong(
                np.frombuffer(data, ">u4", 3, offset=4).tolist(),
                "it works for three axes only",
                "The rank is in `data[3]`.",
            ),
            Wrong(
                np.frombuffer(data, ">u4", len(shape)).tolist(),
                "the magic number is taken for a length",
                "The lengths start at offset 4.",
            ),
            Wrong(
                np.frombuffer(data, ">u4", len(shape) + 1, offset=4).tolist(),
                "the first elements are taken for one more length",
            ),
            Wrong(
                [int.from_bytes(data[at : at + 4]) for at in range(4, 4 + len(shape))],
                "the lengths are taken to start one byte apart",
                "Each takes four.",
            ),
            Wrong(
                (lengths // 256).tolist(),
                "the last byte of each length is left out",
                "A slice stops before its end: bytes 4 to 7 are `data[4:8]`.",
            ),
            Wrong((lengths % 256).tolist(), "only the last byte of each length is read"),
            Wrong((lengths % 65536).tolist(), "only two bytes of each length are read"),
        )
        t.expect_type(got, tuple, of=int)


@exercise(
    "core",
    hints=(
        "The header gives you three things: the dtype, the shape, and where the elements start.",
        "The dtype is `DTYPES[data[2]]`, and the elements start at `4 + 4 * data[3]`. A slice of "
        "`data` is a copy, so use the `offset` of `np.frombuffer`.",
        "Raise `ValueError` unless `data[0]` and `data[1]` are 0. Then reshape "
        "`np.frombuffer(data, dtype, offset=start)` to `idx_shape(data)`.",
    ),
)
def parse_idx(t: Trial) -> None:
    """Check viewing a file's bytes as its array, and refusing a file that is not IDX."""
    t.forbid("idx", "colmajor.read")
    t.explain_error(
        "cannot reshape array of size",
        "the number of elements does not fit the shape",
        "The header has 4 + 4 × rank bytes, not always 16, and the dtype is `DTYPES[data[2]]`.",
    )
    one_byte = [((2, 3, 5), "u1"), ((13,), "u1"), ((3, 300), "u1"), ((3, 4), "i1")]
    for shape, dtype in t.each(one_byte):
        _expect_parsed(t, -t.array(shape, dtype))
    wider = [((5, 2), "i4"), ((2, 3, 2, 5), "i2"), ((7,), "f4"), ((3, 4), "f8")]
    for shape, dtype in t.each(wider):
        _expect_parsed(t, _big_endian(-t.array(shape, dtype)))
    for shape in t.each([(1, 3, 2), (3, 0), (2**16 + 3,), (0, 2**24 + 5)]):  # each byte counts
        _expect_parsed(t, t.array(shape, "u1"))
    labels = _header("uint8", (2,)) + b"\x07\x02"
    for data in (
        b"\x00\x01" + labels[2:],
        b"\x01\x00" + labels[2:],
        gzip.compress(labels, mtime=0),
    ):
        t.refuses(
            ValueError,
            data,
            headline="a file that is not IDX is accepted",
            detail="Its first two bytes are not both zero.",
        )


def _expect_parsed(t: Trial, a: Array) -> None:
    """Require `a`, as a view of the bytes of its IDX file."""
    data = _header(a.dtype.name, a.shape) + a.tobytes()
    got = t.call(data, quoted=f"<IDX file of {a.dtype.name}, shape {a.shape}>")
    t.expect(
        got,
        a,
        Wrong(a.ravel(), "the result is still flat", "Give it the shape in the header."),
        Wrong(
            a.view("u1"),
            "the type code is ignored",
            "These elements are not unsigned bytes. Look `data[2]` up in `DTYPES`.",
        ),
        Wrong(
            a.byteswap(),
            "the elements are read as little-endian",
            "They are big-endian, like the lengths.",
        ),
    )
    t.expect_view(got, data)


@exercise(
    "core",
    hints=(
        "Axis 0 counts the images, and must stay where it is.",
        "The other two axes change places. Neither `reshape` nor `np.rot90` does that.",
        "Give `stack.transpose` the old axes in their new order: 0, then 2, then 1.",
    ),
)
def upright(t: Trial) -> None:
    """Check transposing each image of a stack, as a view."""
    strided = t.array((4, 3, 5), "f4", "F")[::2]
    for stack in chain(t.each(t.arrays(3, "u1")), t.each([strided, strided[:1]])):
        got, expected = t.call(stack), stack.swapaxes(1, 2)
        t.expect(
            got,
            expected,
            Wrong(stack.T, "all three axes are reversed", "Axis 0 must go on counting images."),
            Wrong(
                OneOf(np.rot90(stack, turns, (1, 2)) for turns in (1, -1)),
                "the images are turned, not transposed",
                "A quarter turn leaves each one mirrored.",
            ),
            Wrong(
                stack.reshape(expected.shape),
                "a reshape is not a transpose",
                "It keeps the pixels in their order, and only cuts the rows at other places.",
            ),
        )
        t.expect_view(got, stack)


@exercise(
    "core",
    hints=(
        "Join three pieces: the magic number, the lengths, and the elements.",
        "With `big = a.dtype.newbyteorder('>')`, the type code is the key of `DTYPES` whose value "
        "equals `big`. The magic number is then `bytes([0, 0, code, a.ndim])`.",
        "Add `n.to_bytes(4, 'big')` for each `n` in `a.shape`, and then `a.astype(big).tobytes()`.",
    ),
)
def idx_bytes(t: Trial) -> None:
    """Check writing an array of any layout and byte order as an IDX file."""
    t.forbid("idx")
    for words in ("IndexError: list index", "StopIteration", "KeyError"):
        t.explain_error(
            words,
            "no type code is found for the dtype",
            "`DTYPES` holds big-endian dtypes, as text. Compare each with "
            "`a.dtype.newbyteorder('>')`, using `==`.",
        )
    arrays = [
        t.array((2, 3), "u1"),
        t.array((300,), "i1"),
        t.array((3, 2), "<i2"),
        t.array((2, 3, 5), "<f4", "F"),
        t.array((5, 2), ">i4"),
        t.array((3, 7), "<f8")[:, ::2],
        t.array((65_539,), "u1"),
        t.array((2**24 + 5, 0, 2, 3), "u1"),
    ]
    for a in t.each(arrays):
        name, elements = a.dtype.name, _big_endian(a).tobytes()
        header = _header(name, a.shape)
        t.expect(
            t.call(a),
            header + elements,
            Wrong(
                _header(name, a.shape, "<u4") + elements,
                "the lengths are little-endian",
                "In IDX the most significant byte comes first.",
            ),
            Wrong(header[:4] + elements, "the lengths are left out"),
            Wrong(
                header[:4] + bytes(n % 256 for n in a.shape) + elements,
                "each length needs four bytes",
            ),
            Wrong(
                _header("uint8", a.shape) + elements,
                "the type code is always that of unsigned bytes",
                "Find the code of this dtype in `DTYPES`.",
            ),
            Wrong(
                OneOf(header + swapped.tobytes() for swapped in (a, a.byteswap())),
                "the elements are little-endian",
                "`astype` with the big-endian dtype swaps them if need be, and only then.",
            ),
            Wrong(
                header + _big_endian(a).tobytes("A"),
                "the elements are in F order",
                "IDX has no flag for that: they must go row by row, whatever the array's layout.",
            ),
        )


@exercise(
    "hard",
    hints=(
        "Start with a full grid. Split axis 0 in two, to get the shape "
        "`(down, across, height, width)`.",
        "Reading along one line of the sheet, the pixel's column changes fastest, then the "
        "image's column. So the axes must be in the order `(down, height, across, width)`.",
        "Copy the stack into `np.zeros((down * across, height, width), stack.dtype)`, with `down` "
        "rounded up. Reshape to four axes, `transpose(0, 2, 1, 3)`, and reshape to two.",
    ),
)
def contact_sheet(t: Trial) -> None:
    """Check laying a stack of images out as a grid, by reshaping and transposing."""
    t.forbid("numpy.block", "numpy.hstack")
    for shape, across, dtype in t.each([((6, 2, 4), 3, "u1"), ((6, 3, 2), 2, "f4")]):  # full grids
        _expect_sheet(t, t.array(shape, dtype), across)
    for shape, across in t.each([((7, 2, 3), 3), ((5, 3, 2), 3), ((2, 3, 7), 4), ((5, 2, 4), 1)]):
        _expect_sheet(t, t.array(shape, "i2"), across)
    _expect_sheet(t, t.array((5, 2, 3), "u1", "F"), 2)
    _expect_sheet(t, t.exacting((2, 1, 3)), 2)


def _expect_sheet(t: Trial, stack: Array, across: int) -> None:
    """Require the grid of this stack, with zeros after its last image."""
    count, height, width = stack.shape
    padded = np.pad(stack, ((0, -count % across), (0, 0), (0, 0)))
    expected, down = _sheet(padded, across), len(padded) // across
    # NumPy reuses small buffers. Dirty those that `np.empty` could get, or it may give zeros.
    for blank in (padded, padded[count:], padded[0]):
        [np.full_like(blank, 99) for _ in range(8)]
    got = t.call(stack, across)
    extra_rows = height if count % across == 0 else 0
    by_columns = padded.reshape(across, down, height, width).swapaxes(0, 1)
    t.expect(
        got,
        expected,
        Wrong(
            padded.reshape(expected.shape),
            "a reshape alone does not move the rows",
            "Split the stack into four axes, and transpose them before you join them.",
        ),
        Wrong(
            _sheet(by_columns.reshape(padded.shape), across),
            "the images run down the sheet, not across it",
            "Image 1 belongs to the right of image 0.",
        ),
        Wrong(_sheet(padded, down), "rows and columns of the grid are exchanged"),
        Wrong(_sheet(padded.swapaxes(1, 2), across), "each image is transposed"),
        Wrong(
            expected[: count // across * height],
            "the last images are dropped",
            "Round the number of rows up, and fill the last with zeros.",
        ),
        Wrong(
            np.pad(expected, ((0, extra_rows), (0, 0))),
            "a blank row is added to a full sheet",
            "Add blank images only if the last row is not full.",
        ),
    )
    if got.dtype == np.float64:
        t.fail("the sheet has become float64", "`np.zeros` makes that, unless given a dtype.")
    t.expect_dtype(got, stack.dtype)
