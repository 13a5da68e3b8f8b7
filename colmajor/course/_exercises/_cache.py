"""Exercises of lesson 03: cache lines, the order of loops, tiles and column-major routines.

No checker uses a clock. To learn in which order an answer writes its elements, a checker lets the
output overlap the input, so that each write changes what is read later.
"""

import numpy as np

from colmajor._memory.blocks import ceil_div
from colmajor.course._checker.exercise import exercise
from colmajor.course._checker.trial import OneOf, Trial, Wrong
from colmajor.course._checker.values import Array
from colmajor.course._exercises._watch import reads_out_of_order

_CACHE_LINE = 64  # bytes
_SHAPES_OVER_255 = ((259, 2), (2, 259))  # which an index declared as a `char` cannot cover


@exercise(
    "warm-up",
    hints=(
        "In which line is the byte at offset 200?",
        "Element `k` lies at offset `k * stride`, which is in line `k * stride // 64`.",
        "Put the line number of each element into a set, and return its length.",
    ),
)
def lines_touched(t: Trial) -> None:
    """Check counting the cache lines that a strided loop reads."""
    cases = [(16, 8), (4, 32), (9, 8), (1, 8), (10, 64), (5, 800), (3, 24), (6, 48), (7, 96)]
    for count, stride in t.each([*cases, (64, 1), (65, 1), (70, 63), (70, 65), (70_000, 72)]):
        spanned = (count - 1) * stride // _CACHE_LINE + 1
        rounded_up = ceil_div(count * stride, _CACHE_LINE)
        t.expect(
            t.call(count, stride),
            min(count, spanned),
            Wrong(
                spanned,
                "lines that the loop skips are counted",
                f"{count} elements cannot lie in more than {count} lines.",
            ),
            Wrong(
                min(count + 1, count * stride // _CACHE_LINE + 1),
                "one element too many is counted",
                "The last is number `count - 1`.",
            ),
            Wrong(count, "a line is counted once for each of its elements", "Count each once."),
            Wrong(
                count * stride // _CACHE_LINE,
                "a line that is partly used is not counted",
                "To read one byte of a line is to fetch all of it.",
            ),
            Wrong(count * stride / _CACHE_LINE, "lines are fetched whole"),
            Wrong(
                OneOf([rounded_up, min(count, rounded_up)]),
                "the gap after the last element is counted",
                f"The last element lies at offset {(count - 1) * stride}.",
            ),
        )


def _misses(lines: list[int], capacity: int, *, refresh: bool = True, drop: int = 0) -> int:
    """Count the misses of a cache that drops the line used longest ago.

    The keywords make two mistakes: without `refresh` a hit does not count as a use, and `drop` is
    the place of the line that goes.
    """
    cache: list[int] = []
    misses = 0
    for line in lines:
        if line not in cache:
            misses += 1
            if cache and len(cache) >= capacity:
                del cache[drop]
            cache.append(line)
        elif refresh:
            cache.remove(line)
            cache.append(line)
    return misses


@exercise(
    "core",
    hints=(
        "Keep a list of the lines in the cache, in the order in which they were last used.",
        "Hit or miss, the line that has just been read belongs at the end of that list.",
        "On a hit, `remove` the line; on a miss, count it. Then `append` the line, and if the "
        "list is longer than `capacity`, `pop(0)`.",
    ),
)
def count_misses(t: Trial) -> None:
    """Check simulating a cache that drops the least recently used line."""
    cases = [([0, 1, 0, 2, 1], 2), ([0, 0, 1, 1], 1), ([0, 1, 0, 1], 2), ([0, 1, 2, 0, 1, 2], 2)]
    cases += [(t.rng.integers(6, size=30).tolist(), capacity) for capacity in (1, 2, 3, 4, 5)]
    for lines, capacity in t.each(cases):
        t.expect(
            t.call(list(lines), capacity),
            _misses(lines, capacity),
            Wrong(len(set(lines)), "the cache never drops a line", "It holds only `capacity`."),
            Wrong(
                _misses(lines, capacity, refresh=False),
                "a hit does not count as a use",
                "On a hit, the line becomes the last to be dropped.",
            ),
            Wrong(
                _misses(lines, capacity, drop=-1),
                "the newest line is dropped",
                "Drop the one that was used longest ago.",
            ),
            Wrong(
                _misses(lines, capacity + 1),
                "the cache holds one line too many",
                "Is there a `>` where `>=` belongs?",
            ),
            Wrong(
                _misses(lines, capacity - 1) if capacity > 1 else len(lines),
                "the cache holds one line too few",
                "Is there a `>=` where `>` belongs?",
            ),
            Wrong(len(lines) - _misses(lines, capacity), "these are the hits, not the misses"),
        )


@exercise(
    "warm-up",
    hints=(
        "`a.strides` gives the step of each axis, in bytes. The shape does not matter.",
        "Sort the axis numbers by their strides, the longest first. A step backwards is as long "
        "as the same step forwards.",
        "Call `sorted` on `range(a.ndim)`, with a `key` that gives `abs(a.strides[axis])`, and "
        "with `reverse=True`.",
    ),
)
def loop_order(t: Trial) -> None:
    """Check ordering an array's axes from the longest stride to the shortest."""
    matrix, cube = t.array((3, 4)), t.array((3, 5, 4), "i2")
    views = [matrix, matrix.T, t.array((5, 2), "i4"), cube, cube.T, cube.transpose(1, 2, 0)]
    views += [matrix[::-1], cube.transpose(2, 0, 1)[::2, ::-1], t.array((2, 3, 5, 7), "u1", "F")]
    for a in t.each(views):
        strides = np.array(a.strides)
        right = np.argsort(-abs(strides))
        got = t.call(a, quoted=f"<array of shape {a.shape}, strides {a.strides}>")
        t.expect(
            tuple(got.tolist()) if isinstance(got, np.ndarray) else got,
            tuple(right.tolist()),
            Wrong(
                np.argsort(-strides).tolist(),
                "a negative stride is taken for a short one",
                "What counts is the length of a step, whichever way it goes.",
            ),
            Wrong(
                right[::-1].tolist(),
                "the loops are inside out",
                "The axis with the shortest stride belongs innermost, at the end of the tuple.",
            ),
            Wrong(strides[right].tolist(), "these are strides, not axis numbers"),
            Wrong(
                np.argsort(right).tolist(),
                "this gives each axis its place, not each place its axis",
                "The first item must be the number of the axis with the longest step.",
            ),
            Wrong(
                OneOf(list(axes) for axes in (range(a.ndim), range(a.ndim)[::-1])),
                "an array can be in neither order",
                "Go by its strides.",
            ),
        )
        t.expect_type(got, tuple)
    got = t.call(t.array((3, 1)), quoted="<array of shape (3, 1), strides (8, 8)>")
    if tuple(got) != (1, 0):  # where two steps are equal, either order is right
        t.expect(got, (0, 1), otherwise="the result does not hold each axis once")


def _expect_row_totals(t: Trial, a: Array) -> None:
    """Require that the answer adds the total of each row of `a` to its output."""
    before = 100 * t.array((len(a),))
    out, down = before.copy(), np.pad(a.sum(axis=0), (0, len(a)))[: len(a)]
    t.call(a, out, changes=out, returns=False)
    t.expect(
        out,
        before + a.sum(axis=1),
        Wrong(before, "nothing is written to `out`", "Change it in place: `out[i] += ...`."),
        Wrong(a.sum(axis=1), "what `out` held is lost", "Add to it, without clearing it."),
        Wrong(a[:, -1], "each column overwrites the one before", "Use `+=`, not `=`."),
        Wrong(before + a[:, :-1].sum(axis=1), "the last column is left out"),
        Wrong(np.append(before[:-1] + a[:-1].sum(axis=1), before[-1]), "the last row is left out"),
        Wrong(before + down, "rows and columns are mixed up", "These are the columns' totals."),
        Wrong(
            before + a.sum(axis=1).cumsum(),
            "one row's total runs on into the next",
            "Each row needs a running total of its own, and `out` has room for them.",
        ),
        tolerance=1e-12,
    )


def _overlapping_column() -> tuple[Array, Array]:
    """Return a matrix, and a vector whose element i is the first of the matrix's row i + 1."""
    memory = np.arange(1.0, 13.0)
    return memory.reshape((3, 4), order="F"), memory[1:4]


@exercise(
    "core",
    needs="compiler",
    hints=(
        "In F order, which index changes from one element of memory to the next? It belongs to "
        "the inner loop.",
        "No row has to be finished before the next is begun. `out` can hold all the running "
        "totals at once.",
        "Declare `cdef Py_ssize_t i, j`. Loop over the columns `j`, and within that over the rows "
        "`i`, adding `a[i, j]` to `out[i]`.",
    ),
)
def add_row_totals(t: Trial) -> None:
    """Check a compiled sum of rows that reads an F-ordered matrix in the order of its memory."""
    t.forbid("numpy.sum", ".sum")
    advice = "`a.shape[0]` counts the rows. `out` has one element for each, and none more."
    t.explain_error("IndexError", "an index is out of range", advice)
    for shape in t.each([(4, 3), (5, 2), (9, 7)]):  # tall, so that no mix-up raises an error yet
        _expect_row_totals(t, t.array(shape, order="F"))
    for shape in t.each([(3, 4), (1, 5), (6, 1)]):
        _expect_row_totals(t, t.array(shape, order="F") / -7)
    for shape in t.each(_SHAPES_OVER_255):
        _expect_row_totals(t, t.array(shape, order="F"))
    a, by_rows = _overlapping_column()
    for i, row in enumerate(a):
        by_rows[i] += row.sum()
    a, out = _overlapping_column()
    t.call(a, out, changes=out, returns=False, quoted="a, out")
    if np.array_equal(out, by_rows):
        t.fail(
            "the inner loop takes the long stride",
            "The totals are right, but the inner loop goes along a row, and in F order the "
            "elements of a row lie a whole column apart. Exchange the loops.",
        )
    if reads_out_of_order(t, lambda a: t.answer(a, np.zeros(len(a)))):
        t.fail(
            "`a` is not read in the order of its memory",
            "The totals are right. But read all of column 0, from the top, then all of column 1, "
            "and so on, and never go back.",
        )
    t.expect_compiled()


def _add_overlapping(t: Trial, shape: tuple[int, int], side: int, ahead: int, fill: float) -> Array:
    """Run the answer with an `a` that overlaps `out`, and return `out`.

    `a` starts `ahead` elements after `out`, in memory that is filled with `fill`. The other matrix
    is all ones. So each result shows whether the element `ahead` of it had been written already.
    """
    size = shape[0] * shape[1]
    memory = np.full(size + ahead, fill)
    out, a = memory[:size].reshape(shape), memory[ahead:].reshape(shape)
    quoted = f"<three matrices of shape {shape}>, {side}"
    t.call(a, np.ones(shape, order="F"), out, side, changes=memory, returns=False, quoted=quoted)
    return out


def _expect_tiles(t: Trial, shape: tuple[int, int], side: int) -> None:
    """Require that each element is written once, and each tile finished before the next."""
    visits = _add_overlapping(t, shape, side, 0, 100.0) - 100
    if visits.max() > 1:
        i, j = np.argwhere(visits > 1)[0]
        t.fail(
            "an element is written more than once",
            f"The sums are right, but `out[{i}, {j}]` is set {visits[i, j]:.0f} times. Tiles start "
            "`side` apart, and each ends where the next begins.",
        )
    corners = [(i - i % side, j - j % side) for i, j in np.ndindex(shape)]
    # For each pair of tiles, whether the first is written after the second. That may not vary.
    is_later: dict[tuple[object, object], bool] = {}
    for ahead in range(1, len(corners)):
        # An element comes out as more than 1 if the one ahead of it has been written already.
        results = _add_overlapping(t, shape, side, ahead, 0.0).ravel() > 1
        for here, there, result in zip(corners, corners[ahead:], results, strict=False):
            first, second = sorted((here, there))
            later = result == (here == first)
            if first != second and is_later.setdefault((first, second), later) != later:
                t.fail(
                    "the elements are not visited in tiles",
                    f"The sums are right, but the tiles at {list(first)} and {list(second)} are "
                    "under way together. Both loops over tiles must be outside both loops within "
                    "a tile.",
                )


@exercise(
    "hard",
    needs="compiler",
    hints=(
        "You need four loops: two that choose a tile's top left corner, and two within the tile.",
        "The corners are at `range(0, rows, side)` and `range(0, columns, side)`. A tile ends "
        "`side` further on, or at the edge of the matrix if that comes first.",
        "Within the tile at `top, left`, let `i` run over `range(top, min(top + side, rows))`, "
        "and `j` likewise from `left`. Declare all four as `Py_ssize_t`.",
    ),
)
def add_in_tiles(t: Trial) -> None:
    """Check a compiled sum of a C-ordered and an F-ordered matrix, tile by tile."""
    cases = (((4, 6), 2), ((9, 6), 3), ((5, 7), 4), ((7, 3), 2), ((2, 5), 8), ((3, 2), 1))
    t.explain_error("IndexError", "an index is out of range")
    for (rows, columns), side in t.each(cases):
        a, b = t.array((rows, columns)), t.array((rows, columns), order="F")
        out = np.full(a.shape, -1.0)
        t.suspect(
            "it works only when the tiles fit exactly",
            "The last tiles may be smaller than `side`.",
            when=bool(rows % side or columns % side),
        )
        t.call(a, b, out, side, changes=out, returns=False)
        i, j = np.indices(a.shape)
        whole_tiles = (i < rows - rows % side) & (j < columns - columns % side)
        t.expect(
            out,
            a + b,
            Wrong(np.full(a.shape, -1.0), "nothing is written to `out`", "Set `out[i, j]`."),
            Wrong(a + b - 1, "the sum is added to what `out` held", "Use `=`, not `+=`."),
            Wrong(
                np.where(whole_tiles, a + b, -1),
                "the tiles at the edges are left out",
                "The elements that show −1 were never written.",
            ),
            Wrong(
                np.where((i < side) & (j < side), a + b, -1),
                "only the first tile is written",
                "The inner loops must start at the corner of their tile.",
            ),
            Wrong(
                np.where(np.maximum(i, j) < min(rows, columns), a + b, -1),
                "it works for square matrices only",
                "Rows and columns each have a limit of their own.",
            ),
            Wrong(
                np.where(out == -1, -1, a + b),
                "some elements are never written",
                "They show −1. Look at where each of the four loops starts and stops.",
            ),
        )
    for shape in t.each([(3, 5), *_SHAPES_OVER_255]):
        a, out = t.array(shape) / 7, np.zeros(shape)  # not whole, and not exact in a `float`
        t.call(a, np.asfortranarray(-3 * a), out, 2, changes=out, returns=False)
        t.expect(out, -2 * a, tolerance=1e-12)
    _expect_tiles(t, (3, 5), 2)
    _expect_tiles(t, (5, 7), 3)
    t.expect_compiled()


class _Gemv:
    """The lesson's `gemv`, which also compares what it is given with the answer's own matrix."""

    def __init__(self, t: Trial, wanted: Array) -> None:
        self._trial, self._wanted = t, wanted
        self.matrices: list[Array] = []  # those that it accepted

    def __repr__(self) -> str:
        return "gemv"

    def __call__(self, a: Array, x: Array, transpose: bool = False) -> Array:
        if (a.ndim, np.ndim(x)) != (2, 1):
            raise ValueError("gemv takes a matrix, and then a vector")
        if not a.flags.f_contiguous:
            self._trial.suspect(
                "an array can be in neither order",
                "Neither this `a` nor its transpose is F-contiguous. It needs a copy in F order.",
                when=not self._wanted.flags.forc and np.shares_memory(a, self._wanted),
            )
            raise ValueError("the matrix is not F-contiguous")
        used = a.T if transpose else a
        if len(x) != used.shape[1]:
            if np.array_equal(used, self._wanted.T):
                raise ValueError("the vector has the wrong length for `a.T`")
            raise ValueError("the vector has the wrong length")
        self.matrices.append(a)
        return np.asarray(used @ x)


@exercise(
    "core",
    hints=(
        "There are three cases. If `a` is in C order, which view of it is in F order?",
        "`gemv` accepts that view, but it is the wrong matrix. The switch transposes it back.",
        "For C order, pass `a.T` with `transpose=True`. Otherwise pass `np.asfortranarray(a)`, "
        "which copies only if it must.",
    ),
)
def matrix_times(t: Trial) -> None:
    """Check calling a column-major routine on any matrix, with no needless copy."""
    t.explain_error("is not F-contiguous", "`gemv` is given a matrix that is not in F order")
    t.explain_error(
        "has the wrong length for `a.T`",
        "the product is taken with the transpose",
        "`.T` and `transpose=True` undo each other. Use both, or neither.",
    )
    contiguous = [*t.arrays(2, "f8", "F"), *t.arrays(2), t.array((4, 4)), t.array((1, 23))]
    for a in t.each([*contiguous, t.array((5, 8))[:, ::2], t.array((6, 3), order="F")[1:]]):
        gemv, x = _Gemv(t, a), t.array((a.shape[1],)) / (1 if len(a) % 2 else -7)
        t.expect(t.call(gemv, a, x), a @ x, tolerance=1e-12)
        if not gemv.matrices:
            t.fail("`gemv` is not used", "The values are right, but it was to compute them.")
        if a.flags.forc and not all(np.shares_memory(given, a) for given in gemv.matrices):
            t.fail(
                "the matrix is copied needlessly",
                "This one is contiguous, so either it or its transpose is in F order already.",
            )
    for a in t.each([np.ones((300, 401)), np.ones((401, 300)).T]):  # nor a copy that goes unused
        t.call(_Gemv(t, a), a, np.ones(401), memory=a.nbytes // 2)
