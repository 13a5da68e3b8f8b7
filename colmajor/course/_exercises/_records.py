"""Exercises of lesson 13: records, columns and sparse matrices."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np

from colmajor.course._checker.exercise import exercise
from colmajor.course._checker.trial import OneOf, Trial, Wrong
from colmajor.course._checker.values import Array

_ONE_MORE = "There is one more offset than there are pieces: the first is 0, the last the total."


def _offset_mistakes(offsets: list[int], result: Callable[[list[int]], object]) -> list[Wrong]:
    """Return the usual mistakes in offsets. `result` makes the whole result from some offsets."""
    lengths = np.diff(offsets).tolist()
    return [
        Wrong(result(offsets[:-1]), "the last offset is missing", _ONE_MORE),
        Wrong(result(offsets[1:]), "the first offset is missing", _ONE_MORE),
        Wrong(
            OneOf([result(lengths), result([0, *lengths])]),
            "the offsets are lengths",
            "An offset is the sum of all the lengths before it.",
        ),
    ]


@exercise(
    "core",
    hints=(
        "Go through the fields, and keep the offset of the first free byte.",
        "Before each field, round that offset up to a multiple of the field's size. `-end % size` "
        "is how many bytes that adds.",
        "For each size: `end += -end % size`, note `end` as the offset, and `end += size`. At "
        "last, round `end` up to a multiple of `max(sizes)`.",
    ),
)
def struct_layout(t: Trial) -> None:
    """Check placing a struct's fields as a C compiler does."""
    t.forbid("numpy.dtype", "struct", "ctypes")
    for sizes in t.each(
        ([1, 4, 1], [4, 1, 1], [1, 1, 1], [2], [2, 8, 1, 2], [1, 2, 1, 4, 1], [8, 4, 4, 1, 1, 8])
    ):
        offsets, end, widest = [], 0, max(sizes)
        for size in sizes:
            offsets.append(end + -end % size)
            end = offsets[-1] + size
        *packed, total = accumulate(sizes, initial=0)
        got = t.call(sizes.copy())
        t.expect_items(got, "the list of offsets", "the size of a record")
        t.expect(
            (np.asarray(got[0]).tolist(), got[1]),
            (offsets, end + -end % widest),
            Wrong((packed, total), "there is no padding", "Each field starts at a multiple."),
            Wrong(
                (offsets, end),
                "the padding at the end is missing",
                "Round the size up to the largest alignment, for the next record's sake.",
            ),
            Wrong(
                (offsets, end + widest - end % widest),
                "a size that is aligned already is padded",
                "`size - end % size` is never 0, but `-end % size` can be.",
            ),
            Wrong(
                OneOf((offsets, end + -end % n) for n in (4, 8)),
                "the size is rounded to a fixed multiple",
                "Round it to the largest alignment in this struct.",
            ),
            Wrong(
                ([widest * n for n in range(len(sizes))], widest * len(sizes)),
                "every field is padded to the widest",
                "A field needs only its own alignment, so small ones can lie side by side.",
            ),
        )
        t.expect_type([*got[0], got[1]], list, of=int)


@exercise(
    "warm-up",
    hints=(
        "The view has one element for each record. How far is it from one to the next?",
        "There are `len(data) // record_size` records. The stride is the record's size, in bytes.",
        "Give `np.ndarray` the shape `(count,)`, the dtype, `buffer=data`, `offset=offset` and "
        "`strides=(record_size,)`.",
    ),
)
def field_view(t: Trial) -> None:
    """Check viewing one field of padded or packed records."""
    t.explain_error(
        "must be a multiple of element size",
        "the bytes are read as an array of the field's dtype",
        "A packed record's size need not be a multiple of the field's. Give the stride in bytes.",
    )
    for count, size, offset, dtype in t.each(
        [(3, 8, 2, "<u2"), (5, 7, 3, "<i4"), (4, 3, 0, "u1"), (1, 12, 4, ">f8"), (9, 5, 1, ">i2")]
    ):
        data = t.array((count * size,), "u1").tobytes()
        field: Array = np.ndarray(count, dtype, data, offset, (size,))
        got = t.call(data, size, offset, dtype)
        if isinstance(got, np.ndarray):  # with another dtype, its values would only puzzle
            t.expect_dtype(got, dtype)
        t.expect(
            got,
            field,
            Wrong(
                np.frombuffer(data, dtype, count, offset),
                "the elements are taken one after another",
                "The stride is the size of a record, not of the field.",
            ),
            Wrong(np.ndarray(count, dtype, data, 0, (size,)), "the field's offset is ignored"),
            Wrong(field[: (len(data) - offset) // size], "the last record is left out"),
        )
        t.expect_view(got, data)


@exercise(
    "core",
    hints=(
        "Encode each word first. The offsets count bytes, not characters.",
        "The offsets are 0, and then the running total of the lengths, which `np.cumsum` gives.",
        "With `encoded = [word.encode() for word in words]`, the text is `b''.join(encoded)`, and "
        "the offsets are `np.cumsum([0, *map(len, encoded)], dtype='i4')`.",
    ),
)
def pack_strings(t: Trial) -> None:
    """Check storing strings as Arrow does."""
    for words in t.each(
        (["two", "seven"], ["sjö", "", "七", "Sieben "], ["", "a\0b", "a\0b", ""], ["семь"], [])
    ):
        text = "".join(words).encode()
        offsets = list(accumulate((len(word.encode()) for word in words), initial=0))
        got = t.call(words.copy())
        t.expect_items(got, "the offsets", "the text")
        if not isinstance(got[0], np.ndarray):
            t.fail("the offsets are not a NumPy array", "They come first, and the text second.")
        if isinstance(got[1], str):
            t.fail("the text is a string, not bytes", "Encode each word first.")
        t.expect(got[1], text, otherwise="the text is wrong")
        t.expect(
            got[0].tolist(),
            offsets,
            *_offset_mistakes(offsets, list),
            Wrong(
                list(accumulate(map(len, words), initial=0)),
                "the offsets count characters",
                "A character may take several bytes. Measure each word after you encode it.",
            ),
        )
        t.expect_dtype(got[0], "i4")


def _csr(a: Array) -> tuple[Array, Array, Array]:
    """Return the values, their columns and the rows' offsets."""
    rows, columns = np.nonzero(a)
    return a[rows, columns], columns, np.searchsorted(rows, np.arange(len(a) + 1))


def _lists(arrays: Any) -> list[Any]:
    return [np.asarray(array).tolist() for array in arrays]


def _sparse_matrices(t: Trial) -> list[Array]:
    """Return matrices with repeated values of both signs, and empty rows and columns anywhere."""
    large = t.array((23, 17), "f8", "F") / 4
    return [
        np.array([[0, 4, 7], [3, 0, 0]]),
        np.array([[0, 0, 0, 0], [0, -2, 5, 0], [0, 0, 0, 0], [0, 9, 1, 0], [0, 0, 0, 0]]),
        np.array([[1, 0, 1], [1, 1, 0]]),
        np.asfortranarray(large * (large < 40)),
        t.exacting((2, 4)),
        np.zeros((2, 3)),
    ]


def _expect_csr(t: Trial, got: Any, a: Array, *known: Wrong) -> None:
    """Require the three arrays that store `a` by rows."""
    t.expect_items(got, "`data`", "`indices`", "`indptr`")
    data, indices, indptr = expected = _lists(_csr(a))
    triples = zip(("data", "indices", "indptr"), _lists(got), expected, strict=True)
    wrong_part = next((name for name, one, other in triples if one != other), "")
    t.expect(
        _lists(got),
        expected,
        *known,
        *_offset_mistakes(indptr, lambda wrong: (data, indices, wrong)),
        Wrong(
            (data, indices, sorted(set(indptr))),
            "an empty row or column has no offset",
            "It needs one too, which is the same as the next.",
        ),
        Wrong(
            (data, indices, indptr[: indptr.index(len(data)) + 1]),
            "the empty rows or columns at the end are lost",
            "Each needs an offset too.",
        ),
        otherwise=f"`{wrong_part}` is wrong",
    )
    t.expect_type([*got[1], *got[2]], list, of=int)


@exercise(
    "core",
    hints=(
        "Go through the rows. Each adds its non-zero values to `data`, and their columns to "
        "`indices`.",
        "`indptr` starts as `[0]`. After each row, even an empty one, it gains `len(data)`.",
        "For each row, `columns = np.flatnonzero(row)`. Extend `indices` by `columns` and `data` "
        "by `row[columns]`, and append `len(data)` to `indptr`.",
    ),
)
def to_csr(t: Trial) -> None:
    """Check storing a matrix as compressed sparse rows."""
    t.forbid("scipy")
    for a in t.each(_sparse_matrices(t)):
        _expect_csr(
            t,
            t.call(a),
            a,
            Wrong(_lists(_csr(a.T)), "the matrix is stored by columns", "That is CSC."),
            Wrong(_lists(_csr(a.clip(0))), "negative values are dropped", "Keep all but zeros."),
        )


@exercise(
    "warm-up",
    hints=(
        "Row `i` has bit `i % 8` of byte `i // 8`, counted from the least significant.",
        "`np.unpackbits` turns an array of `uint8` into its bits. Look at its `bitorder`.",
        "Unpack `np.frombuffer(bitmap, 'u1')` with `bitorder='little'`. Keep the first `count` "
        "bits, and convert them with `astype(bool)`.",
    ),
)
def valid_rows(t: Trial) -> None:
    """Check unpacking Arrow's validity bitmap."""
    for bitmap, count in t.each(
        [(b"\x0d", 5), (b"\xfe", 8), (b"\x35\xf2", 11), (b"\x01\x80\x4b\xff\x00", 23), (b"\x01", 1)]
    ):
        packed = np.frombuffer(bitmap, "u1")
        bits = np.unpackbits(packed, bitorder="little").astype(bool)
        got = t.call(bitmap, count)
        t.expect(
            got,
            bits[:count],
            Wrong(
                np.unpackbits(packed)[:count],
                "the bits are counted from the wrong end",
                "Row 0 has the least significant bit.",
            ),
            Wrong(bits, "the bits after the last row are kept", "Return only `count` of them."),
            Wrong(~bits[:count], "True and False are exchanged", "1 means that a value is there."),
        )
        t.expect_dtype(got, bool)


@exercise(
    "hard",
    hints=(
        "First find the row of each value. Row `i` has `indptr[i + 1] - indptr[i]` of them.",
        "Sort the values and their rows by column, with a stable sort. The new offsets are the "
        "running total of the number of values in each column.",
        "The rows are `np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))`, the order is "
        "`np.argsort(indices, kind='stable')`, and the counts are "
        "`np.bincount(indices, minlength=width)`.",
    ),
)
def csr_to_csc(t: Trial) -> None:
    """Check turning sparse rows into sparse columns, without the full matrix."""
    t.forbid("scipy")
    for a in t.each(_sparse_matrices(t)):
        data, indices, indptr = _csr(a)
        unstable, rows = np.argsort(indices), np.nonzero(a)[0]
        _expect_csr(
            t,
            t.call(data, indices, indptr, a.shape[1]),
            a.T,
            Wrong(
                _lists(_csr(a)),
                "nothing has moved",
                "Read as CSC, the same arrays are the transpose, not the same matrix.",
            ),
            Wrong(
                _lists([data[unstable], rows[unstable], _csr(a.T)[2]]),
                "a column's values are out of order",
                "NumPy's sort is stable only with `kind='stable'`.",
            ),
        )
    large = np.eye(1500, 1400, 1390, "u1")  # over 2 MB in full, even as single bytes
    _expect_csr(t, t.call(*_csr(large), 1400, memory=1_000_000), large.T)
