"""Exercises of lesson 02: orders, strides, views and copies."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import sliding_window_view

from colmajor.course._exercise import exercise
from colmajor.course._trial import Array, Trial, Wrong

_ORDERS: tuple[Literal["C", "F"], ...] = ("C", "F")


def _in_every_layout(t: Trial) -> Iterator[Array]:
    """Yield matrices in C order, then in F order, then in neither."""
    yield t.array((3, 4), "i8")
    yield t.array((7, 5), "i2")
    yield t.array((4, 5), "f8", "F")
    yield t.array((7, 9), "i4")[1:6, ::2][:, 1:]
    yield t.array((9, 4), "f4", "F")[::-2]


@exercise(
    "warm-up",
    hints=(
        "Count the elements that come before `[i, j]`. How many whole rows, or whole columns?",
        "In C order, `i` whole rows come first, and then `j` elements. How long is a row?",
        "A row has `columns` elements, so C order gives `i * columns + j`. For F order, exchange "
        "the parts of rows and columns.",
    ),
)
def slot_of(t: Trial) -> None:
    t.forbid("ravel_multi_index", "arange")
    for rows, columns in ((3, 4), (5, 2), (7, 9)):
        for i, j in ((2, 1), (1, 0), (0, 1), (rows - 1, columns - 1), (0, 0)):
            slots = {"C": i * columns + j, "F": j * rows + i}
            for order, other in ("CF", "FC"):
                line, length = ("row", columns) if order == "C" else ("column", rows)
                t.expect(
                    t.call(i, j, (rows, columns), order),
                    slots[order],
                    Wrong(
                        i * rows + j if order == "C" else j * columns + i,
                        "it works for square matrices only",
                        f"A {line} of this matrix has {length} elements: one for each "
                        f"{'column' if order == 'C' else 'row'}.",
                    ),
                    Wrong(
                        slots[other],
                        "C and Fortran order are mixed up",
                        f"That is the slot in {other} order. In {order} order, whole {line}s "
                        "follow one another.",
                    ),
                    Wrong(8 * slots[order], "slots count elements; this counts bytes"),
                    Wrong(slots[order] + 1, "slots are numbered from zero"),
                )


@exercise(
    "core",
    hints=(
        "Begin with the fastest axis: the last in C order, the first in F order. Its stride is "
        "the size of one element.",
        "The next axis steps over the whole of that one: its stride is that axis's stride times "
        "that axis's length.",
        "Set `step = itemsize`. For each axis, fastest first, record `step` as its stride, and "
        "then do `step *= shape[axis]`.",
    ),
)
def strides_for(t: Trial) -> None:
    t.forbid("strides")
    for shape, itemsize in (((3, 4), 8), ((5, 2), 4), ((2, 3, 5), 2), ((7,), 4), ((5, 3, 2, 7), 1)):
        right = {order: np.empty(shape, f"u{itemsize}", order).strides for order in _ORDERS}
        for order, other in zip(_ORDERS, _ORDERS[::-1], strict=True):
            got = t.call(shape, itemsize, order)
            if isinstance(got, tuple | list) and len(got) != len(shape):
                t.fail(
                    "there must be one stride for each axis",
                    f"Got {len(got)}, and this shape needs {len(shape)}.",
                )
            t.expect(
                got,
                right[order],
                Wrong(
                    [stride // itemsize for stride in right[order]],
                    "strides count bytes; these count elements",
                    "The fastest axis steps by `itemsize`, not by 1.",
                ),
                Wrong(right[other], "C and Fortran order are mixed up", f"Those are {other}'s."),
                Wrong(
                    right[order][::-1],
                    "the strides are listed backwards",
                    "The numbers are right, but `strides[0]` must belong to axis 0.",
                ),
                Wrong(
                    right[other][::-1],
                    "one order's strides are not the other's reversed",
                    "That holds only if the shape is reversed too, or is square. A stride is "
                    "made of the lengths of the axes that are faster than its own.",
                ),
                Wrong(
                    [stride * length for stride, length in zip(right[order], shape, strict=True)],
                    "each stride includes the length of its own axis",
                    "Record the stride first, and multiply afterwards.",
                ),
            )


@exercise(
    "warm-up",
    hints=(
        "A turn is two mirrorings. Which two of the pictures above would you combine?",
        "The last column of `a` must become the first row. `.T` makes it the last row.",
        "Transpose, and then reverse the rows of the result with `[::-1]`.",
    ),
)
def quarter_turn(t: Trial) -> None:
    t.forbid("rot90")
    for a in _in_every_layout(t):
        got = t.call(a)
        t.expect(
            got,
            np.rot90(a),
            Wrong(np.rot90(a, -1), "the turn is clockwise", "Reverse the other axis."),
            Wrong(a.T, "a transpose is a mirroring, not a turn", "One axis must be reversed too."),
            Wrong(a[::-1, ::-1].T, "both axes are reversed", "With `.T`, one is enough."),
            Wrong(a[::-1, ::-1], "that is half a turn", "A quarter turn exchanges the axes."),
        )
        t.expect_view(got, a)


_LAYOUTS = {(True, False): "C", (False, True): "F", (True, True): "both", (False, False): "neither"}


def _layout_cases(t: Trial) -> Iterator[Array]:
    a, f, cube = t.array((3, 4)), t.array((5, 2), "i4", "F"), t.array((2, 3, 5), "i2")
    yield from (a, f, cube, cube.T, a[:, 1:], a[:, ::2], f[1:], a[::-1], cube.transpose(1, 0, 2))
    yield from (a[1], a[:, 1], a[1:2], f[:, :1], a[:, :1], cube[::2], cube[:, :1], cube[::2].T)


@exercise(
    "core",
    hints=(
        "Ask two separate questions: is it C-contiguous, and is it F-contiguous?",
        "It is contiguous in an order if its strides are those that `strides_for` gives for that "
        "order, on every axis that is longer than 1.",
        "For each order, test `all(n == 1 or s == w for n, s, w in zip(shape, strides, wanted))`. "
        "Then turn the two truths into one of the four words.",
    ),
)
def layout_of(t: Trial) -> None:
    t.forbid("flags", "isfortran")
    for a in _layout_cases(t):
        right = _LAYOUTS[a.flags.c_contiguous, a.flags.f_contiguous]
        got = t.call(a.shape, a.strides, a.itemsize)
        if not isinstance(got, str) or got not in _LAYOUTS.values():
            t.fail("the result is none of the four words", 'They are "C", "F", "both", "neither".')
        if got == right:
            continue
        contrast = f"Got `{got!r}`; expected `{right!r}`."
        if right == "neither":
            t.fail(
                "an array can be in neither order",
                f"{contrast} It is not enough that the strides fall or rise, or that one equals "
                "`itemsize`. Each must be just what a new array would have.",
            )
        if 1 in a.shape:
            t.fail(
                "the stride of an axis of length one does not matter",
                f"{contrast} Leave such axes out of the comparison, and test both orders.",
            )
        if right == "both":
            t.fail("an array can be in both orders", f"{contrast} Test both before you answer.")
        if {got, right} == {"C", "F"}:
            t.fail("C and Fortran order are mixed up", f"{contrast} In C the last axis is fastest.")
        t.fail(
            "a contiguous array is not recognised",
            f"{contrast} Strides are in bytes, and come as a tuple, which never equals a list.",
        )


@exercise(
    "core",
    hints=(
        "Cut the sequence where the sender's columns end. How long is each piece?",
        "If each column of the matrix becomes a row of your array, you have its transpose.",
        "Reshape to the reversed shape, `shape[::-1]`, and transpose the result.",
    ),
)
def from_column_major(t: Trial) -> None:
    for truth in (*t.arrays(2, "i4"), *t.arrays(3, "f8"), t.array((2, 3, 5, 7), "i2")):
        flat = truth.flatten("F")
        got = t.call(flat, truth.shape)
        t.expect(
            got,
            truth,
            Wrong(
                flat.reshape(truth.shape),
                "C and Fortran order are mixed up",
                "`reshape` deals the values out row by row, but they came column by column.",
            ),
            Wrong(
                flat.reshape(truth.shape).T,
                "it works for square matrices only",
                "The sequence was cut in the wrong places before the transpose. The first piece "
                f"should be {len(truth)} long, as a column is.",
            ),
            Wrong(truth.T, "the result is transposed", "The cuts are right. One step is left."),
        )
        t.expect_view(got, flat)


@exercise(
    "core",
    hints=(
        "For which layout of `a` is `a.T` in C order already?",
        "Look at the flags of `a.T`. If it is not C-contiguous, it has to be copied.",
        "Return `a.T` itself if `a.T.flags.c_contiguous`. Otherwise use the kind of copy whose "
        "default order is C.",
    ),
)
def transpose_for_c(t: Trial) -> None:
    t.forbid("ascontiguousarray", "asfortranarray")
    for a in (*_in_every_layout(t), t.array((1, 5))):
        got = t.call(a)
        t.expect(
            got,
            a.T,
            Wrong(a, "the result is not transposed", "A change of order leaves the indices alone."),
            Wrong(
                a.reshape(a.shape[::-1]),
                "a reshape is not a transpose",
                "It cuts the same sequence in new places.",
            ),
        )
        t.expect_dtype(got, a.dtype)
        is_view = np.shares_memory(got, a)
        if not got.flags.c_contiguous:
            if not is_view:
                t.fail(
                    "the copy is not in C order",
                    f"Its strides are `{got.strides}`. `np.copy` and `np.array` keep the layout "
                    "of their source unless you give an `order`.",
                )
            if a.flags.c_contiguous:
                t.fail("a transpose alone moves no data", "The result is an F-ordered view.")
            t.fail(
                "an array can be in neither order",
                f"This one has the strides `{a.strides}`. It is not C-contiguous, but that does "
                "not make it F-contiguous.",
            )
        if a.flags.f_contiguous and not is_view:
            t.fail("the copy is needless", "This `a` is F-contiguous, so `a.T` is C-contiguous.")


@exercise(
    "hard",
    hints=(
        "`result[i, j, k, m]` is `a[i + k, j + m]`. By how many bytes does each of the four "
        "indices move you?",
        "`i` and `k` both step down a row of `a`, and `j` and `m` both step across. Take those "
        "steps from `a.strides`. A patch can start in `rows - height + 1` different rows.",
        "With `down, across = a.strides`, the strides are `(down, across, down, across)`. The "
        "shape is the two numbers of starting places, then `height` and `width`.",
    ),
)
def patches(t: Trial) -> None:
    t.forbid("sliding_window_view")
    sizes = ((2, 3), (3, 2), (2, 3), (4, 1), (2, 4))
    for a, size in zip(_in_every_layout(t), sizes, strict=True):
        expected = sliding_window_view(a, size)
        got = t.call(a, *size)
        if isinstance(got, np.ndarray):
            _judge_description(t, got, expected, a)
        t.expect(got, expected)
        t.expect_view(got, a)


def _judge_description(t: Trial, got: Array, expected: Array, a: Array) -> None:
    """Judge a view by its shape and strides: to read one that is out of bounds might crash."""
    down, across, height, width = expected.shape
    t.expect(
        got.shape,
        expected.shape,
        Wrong(
            (down - 1, across - 1, height, width),
            "the last patch in each direction is missing",
            "A row of 5 has 3 runs of 3, not 2.",
        ),
        Wrong((*a.shape, height, width), "some patches hang over the edge"),
        Wrong(got.shape, "the shape is wrong", "First the place of a patch, then its size."),
    )
    owner = got
    while getattr(owner, "base", None) is not None:
        owner = owner.base  # type: ignore[assignment]
    if isinstance(owner, np.ndarray) and not np.may_share_memory(owner, a):
        t.expect_view(owner, a)

    def used(strides: tuple[int, ...]) -> list[int]:
        return [stride for stride, length in zip(strides, got.shape, strict=True) if length > 1]

    if used(got.strides) == used(expected.strides) and byte_bounds(got) == byte_bounds(expected):
        return
    contrast = f"Got the strides `{got.strides}`, and those of `a` are `{a.strides}`."
    if used(got.strides) == [stride // a.itemsize for stride in used(expected.strides)]:
        t.fail("strides count bytes; these count elements", contrast)
    if used(got.strides) == used((a.shape[1] * a.itemsize, a.itemsize) * 2):
        t.fail("it works for C order only", f"{contrast} Take the steps from `a.strides`.")
    if used(got.strides) == used((a.shape[1] * 8, 8) * 2):
        t.fail("it works for one dtype only", f"{contrast} Take the steps from `a.strides`.")
    if used(got.strides) == used(expected.strides):
        t.fail("the view starts in the wrong place", "The first patch starts at `a[0, 0]`.")
    t.fail(
        "the strides are wrong",
        f"{contrast} `result[i, j, k, m]` is `a[i + k, j + m]`, so the next patch is one step "
        "away, as the next element of a patch is.",
    )
