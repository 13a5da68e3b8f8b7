"""Exercises of lesson 02: orders, strides, views and copies."""

import itertools
from collections.abc import Iterator
from typing import Literal

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import sliding_window_view

from colmajor.course._checker.exercise import exercise, with_stand_in
from colmajor.course._checker.trial import OneOf, Trial, Wrong
from colmajor.course._checker.values import Array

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
    """Check finding an element's place in memory, in C and in F order."""
    t.forbid("ravel_multi_index")
    elements = [
        (i, j, (rows, columns))
        for rows, columns in ((3, 4), (5, 2), (7, 9))
        for i, j in ((2, 1), (1, 0), (0, 1), (rows - 1, columns - 1), (0, 0))
    ]
    for (i, j, (rows, columns)), order in t.each(itertools.product(elements, _ORDERS)):
        slots = {"C": i * columns + j, "F": j * rows + i}
        line, length = ("row", columns) if order == "C" else ("column", rows)
        t.expect(
            t.call(i, j, (rows, columns), order),
            slots[order],
            Wrong(
                OneOf([i * rows + j if order == "C" else j * columns + i, slots[order]]),
                "it works for square matrices only",
                f"A {line} of this matrix has {length} elements: one for each "
                f"{'column' if order == 'C' else 'row'}.",
            ),
            Wrong(
                OneOf(slots.values()),
                "C and Fortran order are mixed up",
                f"In {order} order, whole {line}s follow one another.",
            ),
            Wrong(8 * slots[order], "slots count elements; this counts bytes"),
            Wrong(slots[order] + 1, "slots are numbered from zero"),
        )
    t.expect(t.call(700, 900, (1000, 1201), "F", memory=100_000), 900_700)  # it makes no array


@with_stand_in(lambda shape, size, order: np.empty(shape, f"V{size}", order).strides)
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
    """Check computing the strides of a contiguous array from its shape."""
    t.forbid(".strides")
    arrays = (
        ((3, 4), 8),
        ((5, 2), 4),
        ((2, 3, 5), 2),
        ((7,), 4),
        ((5, 3, 2, 7), 1),
        ((300, 401, 3), 8),
    )
    for (shape, itemsize), order in t.each(itertools.product(arrays, _ORDERS)):
        both = {order: np.empty(shape, f"u{itemsize}", order).strides for order in _ORDERS}
        advice = "It works for two axes only."
        t.suspect("there must be one stride for each axis", advice, when=len(shape) != 2)
        got, right = t.call(shape, itemsize, order), both[order]
        t.expect(
            got,
            right,
            Wrong(
                [stride // itemsize for stride in right],
                "strides count bytes; these count elements",
                "The fastest axis steps by `itemsize`, not by 1.",
            ),
            Wrong(OneOf(both.values()), "C and Fortran order are mixed up"),
            Wrong(
                OneOf([sorted(right), sorted(right, reverse=True)]),
                "the strides are listed backwards",
                "The numbers are right, but `strides[0]` must belong to axis 0.",
            ),
            Wrong(
                OneOf(strides[:: 1 if source == order else -1] for source, strides in both.items()),
                "one order's strides are not the other's reversed",
                "That holds only if the shape is reversed too, or is square. A stride is "
                "made of the lengths of the axes that are faster than its own.",
            ),
            Wrong(
                [stride * length for stride, length in zip(right, shape, strict=True)],
                "each stride includes the length of its own axis",
                "Record the stride first, and multiply afterwards.",
            ),
        )
        t.expect_type(got, tuple, of=int)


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
    """Check making a C-ordered transpose, with a copy only where one is needed."""
    t.forbid("ascontiguousarray", "asfortranarray")
    for a in t.each([*_in_every_layout(t), t.array((1, 13)), t.array((13, 1)), t.exacting((4, 7))]):
        advice = "This one is not C-contiguous, but that does not make it F-contiguous."
        t.suspect("an array can be in neither order", advice, when=not a.flags.forc)
        got = t.call(a)
        t.expect(
            got,
            np.ascontiguousarray(a.T),
            Wrong(a, "the result is not transposed", "A change of order leaves the indices alone."),
            Wrong(
                a.reshape(a.shape[::-1]),
                "a reshape is not a transpose",
                "It cuts the same sequence in new places.",
            ),
        )
        t.expect_dtype(got, a.dtype)
        is_view, strides = np.shares_memory(got, a), f"with the strides `{got.strides}`"
        if is_view and not got.flags.c_contiguous:
            t.fail("a transpose alone moves no data", f"The result is a view, {strides}.")
        if not got.flags.c_contiguous:
            t.fail(
                "the copy is not in C order",
                f"It is made {strides}. Transpose first, and then use the method `copy`: `np.copy` "
                "and `np.array` keep the layout of their source.",
            )
        if a.flags.f_contiguous and not is_view:
            t.fail("the copy is needless", "This `a` is F-contiguous, so `a.T` is C-contiguous.")


@exercise(
    "core",
    hints=(
        "Cut the sequence where the sender's columns end. How long is each piece?",
        "If each column of the matrix becomes a row of your array, you have its transpose.",
        "Reshape to the reversed shape, `shape[::-1]`, and transpose the result.",
    ),
)
def from_column_major(t: Trial) -> None:
    """Check viewing a column-major sequence as an array of a given shape."""
    for truth in t.each((*t.arrays(2, "i4"), *t.arrays(3, "f8"), t.array((2, 3, 1, 7), "i2"))):
        flat = truth.flatten("F")
        if truth.ndim == 4:
            flat = flat.repeat(2)[::2]  # a vector can have gaps too
        got = t.call(flat, truth.shape)
        t.expect(
            got,
            np.asfortranarray(truth),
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
    "warm-up",
    hints=(
        "A turn is two mirrorings. Which two of the pictures above would you combine?",
        "The last column of `a` must become the first row. `.T` makes it the last row.",
        "Transpose, and then reverse the rows of the result with `[::-1]`.",
    ),
)
def quarter_turn(t: Trial) -> None:
    """Check turning a matrix anticlockwise as a view."""
    t.forbid("rot90")
    for a in t.each([*_in_every_layout(t), t.array((1, 13))]):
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


# By whether an array is C-contiguous, and whether it is F-contiguous.
_LAYOUTS = {(True, False): "C", (False, True): "F", (True, True): "both", (False, False): "neither"}


def _layout_cases(t: Trial) -> Iterator[Array]:
    """Yield arrays in C order, in F order, in both and in neither."""
    a, f, cube = t.array((3, 4)), t.array((5, 2), "i4", "F"), t.array((2, 3, 5), "i2")
    yield from (a, f, cube, cube.T, a[:, 1:], a[:, ::2], f[1:], a[::-1], cube.transpose(1, 0, 2))
    yield from (a[1], a[:, 1], a[1:2], f[:, :1], a[:, :1], cube[::2], cube[:, :1], cube[::2].T)
    yield from (a[1, ::-1], a[:1, :1], a[:, ::-1], f[:, None], cube[:1].T, cube[:, None, 1:])
    yield np.broadcast_to(a[0], (3, 4))  # a stride of 0


def _layout_by_every_stride(a: Array) -> str:
    """Return the layout that an answer finds if it also compares the axes of length one."""
    c, f = (a.strides == np.empty(a.shape, a.dtype, order).strides for order in _ORDERS)
    return _LAYOUTS[c, f]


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
    """Check telling an array's layout from its shape, strides and item size."""
    t.forbid(".flags", "numpy.isfortran")
    neither = (
        "an array can be in neither order",
        "It is not enough that the strides fall or rise, or that one equals `itemsize`. Each must "
        "be just what a new array would have.",
    )
    both = "an array can be in both orders", "Test both before you answer."
    for a in t.each(_layout_cases(t)):
        right = _LAYOUTS[a.flags.c_contiguous, a.flags.f_contiguous]
        strict = _layout_by_every_stride(a)
        t.suspect(*neither, when=right == "neither")
        t.suspect(*both, when=right == "both")
        t.expect(
            t.call(a.shape, a.strides, a.itemsize),
            right,
            Wrong(
                _LAYOUTS[a.flags.f_contiguous, a.flags.c_contiguous],
                "C and Fortran order are mixed up",
                "In C order the last axis is the fastest.",
            ),
            Wrong("C" if a.strides[-1] == a.itemsize else "F", *neither),
            Wrong("both", "every array is found to be in both orders", "Every stride must fit."),
            Wrong(right.lower(), "the letters are to be capitals"),
            Wrong(strict.replace("both", "C"), *both),
            Wrong(
                strict,
                "the stride of an axis of length one does not matter",
                "Leave such axes out of the comparison.",
            ),
            Wrong(
                "neither",
                "a contiguous array is not recognised",
                "None ever is. Remember that `strides` is in bytes, and is a tuple, not a list.",
            ),
        )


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
    """Check viewing every patch of a matrix, by giving one axis's stride to two axes."""
    t.forbid("sliding_window_view")
    sizes = ((2, 3), (3, 2), (2, 3), (4, 1), (2, 4))
    for a, size in t.each(zip(_in_every_layout(t), sizes, strict=True)):
        expected = sliding_window_view(a, size)
        got = t.call(a, *size)
        if isinstance(got, np.ndarray):
            _expect_shape_and_strides(t, got, expected, a)
        t.expect(got, expected)
        t.expect_view(got, a)


def _expect_shape_and_strides(t: Trial, got: Array, expected: Array, a: Array) -> None:
    """Judge a view without reading it, as reading one that is out of bounds might crash."""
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
        Wrong(
            OneOf([(down - 1, across, height, width), (down, across - 1, height, width)]),
            "the last patch in one direction is missing",
        ),
        Wrong(
            OneOf([(across, down, height, width), (down, across, width, height)]),
            "rows and columns are mixed up",
        ),
        Wrong((height, width, down, across), "the axes of a patch come first", "They come last."),
        otherwise="the shape is wrong",
    )
    owner = got
    while getattr(owner, "base", None) is not None:
        owner = owner.base  # type: ignore[assignment]
    if isinstance(owner, np.ndarray) and not np.may_share_memory(owner, a):
        t.expect_view(owner, a)

    def steps(down: int, across: int) -> tuple[int, ...]:
        """Return the four strides. On an axis of length one any will do, so take the answer's."""
        return tuple(np.where(np.equal(got.shape, 1), got.strides, (down, across) * 2).tolist())

    size, columns, advice = a.itemsize, a.shape[1], "Take the steps from `a.strides`."
    t.expect(
        got.strides,
        steps(*a.strides),
        Wrong(steps(*(n // size for n in a.strides)), "strides count bytes; these count elements"),
        Wrong(steps(columns, 1), "strides count bytes; these count elements", advice),
        Wrong(steps(columns * size, size), "it works for C order only", advice),
        Wrong(steps(columns * 8, 8), "it works for one dtype only", advice),
        otherwise="the strides are wrong",
    )
    if byte_bounds(got) != byte_bounds(expected):
        t.fail("the view starts in the wrong place", "The first patch starts at `a[0, 0]`.")
