"""Exercises of lesson 08: MNIST and the IDX format."""

import gzip

import numpy as np

from colmajor.course._exercise import exercise
from colmajor.course._exercises._slips import Slip, explained
from colmajor.course._trial import Array, Trial, Wrong

_CODES = {"uint8": 8, "int8": 9, "int16": 11, "int32": 12, "float32": 13, "float64": 14}
_MISCOUNTED = Slip(
    "cannot reshape array of size",
    "the number of elements does not fit the shape",
    "The header has 4 + 4 × rank bytes, not always 16, and the dtype is `DTYPES[data[2]]`.",
)
_NO_CODE = [
    Slip(
        words,
        "no type code is found for the dtype",
        "`DTYPES` holds big-endian dtypes, as text. Compare each with "
        "`a.dtype.newbyteorder('>')`, using `==`.",
    )
    for words in ("IndexError: list index", "StopIteration", "KeyError")
]


def _header(dtype: str, shape: tuple[int, ...], lengths: str = ">u4") -> bytes:
    return bytes([0, 0, _CODES[dtype], len(shape)]) + np.array(shape, lengths).tobytes()


def _big(a: Array) -> Array:
    return a.astype(a.dtype.newbyteorder(">"))


def _sheet(stack: Array, across: int) -> Array:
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
    for code, rank in ((8, 3), (8, 1), (12, 2), (14, 4), (9, 12), (13, 20)):
        magic = 256 * code + rank
        t.expect(
            t.call(magic),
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
            Wrong(divmod(magic, 255), "the base is 256, not 255"),
            Wrong((code, rank % 16), "the rank is a whole byte", "That is two hex digits."),
        )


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
    for dtype, shape in (
        ("uint8", (5, 3, 4)),
        ("uint8", (200,)),
        ("int32", (60_000, 8)),
        ("float32", (402_953, 2, 300, 7)),
    ):
        data = _header(dtype, shape) + bytes(range(1, 17))
        got, lengths = t.call(data), np.array(shape, ">u4")
        if isinstance(got, np.ndarray | int):
            t.fail("the result is not a tuple", "A shape is a tuple, even if it has one item.")
        t.expect(
            got,
            shape,
            *(
                Wrong(
                    lengths.view(little).tolist(),
                    "the lengths are read as little-endian",
                    "In IDX the most significant byte comes first: say `'big'`, or `'>u4'`.",
                )
                for little in ("<u4", "<i4")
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
            Wrong((lengths % 256).tolist(), "only the last byte of each length is read"),
            Wrong((lengths % 65536).tolist(), "only two bytes of each length are read"),
        )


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
    t.forbid("idx")
    for dtype, shape in (
        ("uint8", (2, 3, 5)),
        ("uint8", (13,)),
        ("int8", (3, 4)),
        ("int32", (5, 2)),
        ("int16", (2, 3, 2, 5)),
        ("float32", (7,)),
        ("float64", (3, 4)),
    ):
        a = _big(t.array(shape, dtype) if dtype == "uint8" else -t.array(shape, dtype))
        data = _header(dtype, shape) + a.tobytes()
        try:
            with explained(_MISCOUNTED):
                got = t.call(data)
        finally:
            t.tried = f"parse_idx(<IDX file of {dtype}, shape {shape}>)"
        t.expect(
            got,
            a,
            Wrong(a.ravel(), "the result is still flat", "Give it the shape in the header."),
            Wrong(
                np.frombuffer(data[16:], "u1"),
                "the header is not always 16 bytes long",
                "It has 4 + 4 × rank bytes.",
            ),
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
        if not np.shares_memory(got, np.frombuffer(data, "u1")):
            t.fail(
                "the result is a copy, not a view",
                "Slicing a `bytes` object copies it, and so do `copy` and `astype`. Give "
                "`np.frombuffer` the whole of `data`, and an `offset`.",
            )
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
    t.forbid("idx")
    for a in (
        t.array((2, 3), "u1"),
        t.array((300,), "i1"),
        t.array((3, 2), "<i2"),
        t.array((2, 3, 5), "<f4", "F"),
        t.array((5, 2), ">i4"),
        t.array((3, 7), "<f8")[:, ::2],
    ):
        name, elements = a.dtype.name, _big(a).tobytes()
        header = _header(name, a.shape)
        with explained(*_NO_CODE):
            got = t.call(a)
        t.expect(
            got,
            header + elements,
            Wrong(
                _header(name, a.shape, "<u4") + elements,
                "the lengths are little-endian",
                "In IDX the most significant byte comes first.",
            ),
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
                header + _big(a).byteswap().tobytes(),
                "the elements are little-endian",
                "`astype` with the big-endian dtype swaps them when that is needed, and only then.",
            ),
            Wrong(
                header + _big(a).tobytes("F"),
                "the elements are in F order",
                "IDX has no flag for that: they must go row by row, whatever the array's layout.",
            ),
        )


@exercise(
    "core",
    hints=(
        "Axis 0 counts the images, and must stay where it is.",
        "The other two axes change places. Neither `reshape` nor `np.rot90` does that.",
        "Give `stack.transpose` the old axes in their new order: 0, then 2, then 1.",
    ),
)
def upright(t: Trial) -> None:
    for stack in t.arrays(3, "u1"):
        got, expected = t.call(stack), stack.swapaxes(1, 2)
        t.expect(
            got,
            expected,
            Wrong(stack.T, "all three axes are reversed", "Axis 0 must go on counting images."),
            *(
                Wrong(
                    np.rot90(stack, turns, (1, 2)),
                    "the images are turned, not transposed",
                    "A quarter turn leaves each one mirrored.",
                )
                for turns in (1, -1)
            ),
            Wrong(
                stack.reshape(expected.shape),
                "a reshape is not a transpose",
                "It keeps the pixels in their order, and only cuts the rows at other places.",
            ),
        )
        t.expect_view(got, stack)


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
    t.forbid("block", "hstack")
    for shape, across, dtype in (
        ((6, 2, 4), 3, "u1"),
        ((6, 3, 2), 2, "f4"),
        ((7, 2, 3), 3, "u1"),
        ((2, 3, 5), 4, "i2"),
    ):
        stack = t.array(shape, dtype)
        count, height, width = shape
        padded = np.pad(stack, ((0, -count % across), (0, 0), (0, 0)))
        expected, down = _sheet(padded, across), len(padded) // across
        got = t.call(stack, across)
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
                np.pad(expected, ((0, height), (0, 0))),
                "a blank row is added to a full sheet",
                "Add blank images only if the last row is not full.",
            ),
        )
        if got.dtype == np.float64:
            t.fail("the sheet has become floats", "`np.zeros` makes them, unless given a dtype.")
        t.expect_dtype(got, dtype)
