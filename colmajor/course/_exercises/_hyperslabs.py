"""Exercises of lesson 06: hyperslabs, and reading into column-major memory."""

import itertools
import math

import numpy as np

from colmajor._memory.blocks import ceil_div
from colmajor.course._checker.exercise import exercise
from colmajor.course._checker.trial import OneOf, Trial, Wrong
from colmajor.course._checker.values import Array, brief
from colmajor.course._exercises._watch import FOREIGN_SPACE, OVERRUN, Reads, expect_only, watched

_ROW_MAJOR = (
    "the elements are laid down in row-major order",
    "Neighbours along the last axis belong far apart in memory: its selection needs a stride.",
)
_BY_NAME = "h5py's `select_hyperslab` takes `count` before `stride`. Give its arguments by name."
_IN_LINE = 'Give it `data.ravel(order="F")`, which is the memory of `data` as one line of slots.'


def _indices(start: int, stride: int, count: int, block: int) -> list[int]:
    """Return the indices that a hyperslab selects along one axis."""
    return [start + k * stride + offset for k in range(count) for offset in range(block)]


def _explain_refusals(t: Trial, *, sizes: str, outside: str, order: str = _IN_LINE) -> None:
    """Have HDF5's errors about selections explained. The keywords are an exercise's own advice."""
    t.explain_error(
        OVERRUN,
        "the memory space is larger than the array",
        "Outside `check`, this read could crash Python. Make the memory space from the `shape` of "
        "the very array that you read into.",
    )
    t.explain_error(
        FOREIGN_SPACE,
        "the file space is not the dataset's",
        "It comes from `dataset.id.get_space()`, and `read` takes it second, after the memory "
        "space.",
    )
    t.explain_error("blocks overlap", "a block is longer than its stride", _BY_NAME)
    t.explain_error(
        "must be a tuple",
        "HDF5 needs a tuple with an entry for each axis",
        "A list will not do, and a tuple of one needs its comma: `(5,)`, not `(5)`.",
    )
    t.explain_error(
        "multiply sequence by non-int of type 'tuple'",
        "tuples cannot be multiplied",
        "Multiply their entries, axis by axis. `np.multiply` does that.",
    )
    t.explain_error(
        "different number of elements", "the two selections have different sizes", sizes
    )
    t.explain_error("not within extent", "a selection reaches outside its dataspace", outside)
    t.explain_error("C-contiguous", "the array given to HDF5 is not in C order", order)


def _expect_by_hand(t: Trial, reads: Reads) -> None:
    """Require that the answer called `dataset.id.read`, and never indexed the dataset."""
    if reads.indexed or not reads.transfers:
        t.fail(
            "this one is to be built by hand",
            "Select in both dataspaces, and call `dataset.id.read`. Indexing the dataset leaves "
            "that to h5py, and so does giving it to a NumPy function, even `np.zeros_like`.",
        )


def _expect_row_by_row(t: Trial, reads: Reads, data: Array) -> None:
    """Require one transfer for each row, straight into `data`."""
    _expect_by_hand(t, reads)
    if not all(np.shares_memory(transfer.target, data) for transfer in reads.transfers):
        t.fail(
            "the transfers do not go straight into data",
            'The values are right, but came by way of another array. `data.ravel(order="F")` is '
            "the memory of `data` itself.",
        )
    rows, row = math.prod(data.shape[:-1]), (1,) * (data.ndim - 1) + data.shape[-1:]
    if len(reads.transfers) != rows or any(each.extent != row for each in reads.transfers):
        first = reads.transfers[0].extent
        t.fail(
            "there is not one transfer for each row",
            f"The values are right. But there are {rows} rows, each of shape `{row}`, and the "
            f"number of transfers was {len(reads.transfers)}, the first of shape `{first}`. With "
            "a stride in the memory space, one transfer moves a whole row.",
        )


def _blank(like: Array) -> Array:
    """Return zeros in F order. The inputs count from 1, so a zero is never a written element."""
    return np.zeros(like.shape, like.dtype, order="F")


def _expect_filled(t: Trial, data: Array, expected: Array, *known: Wrong) -> None:
    """Require that `data` holds the expected values, and name the usual ways to fail."""
    gaps = np.argwhere(data == 0)
    if len(gaps):
        detail = (
            f"Nothing was written to {len(gaps)} of its {data.size} elements, the first of them at "
            f"{gaps[0].tolist()}. Either a loop ends early, or two reads go to the same place."
        )
        known += (Wrong(data, "part of data is never filled", detail),)
    t.expect(
        data,
        np.asfortranarray(expected),
        Wrong(
            _blank(expected),
            "nothing arrives in data",
            "Either nothing is read, or it goes into another array. Assigning to the name `data` "
            'makes one; so does `flatten`, and so does `ravel` without `order="F"`.',
        ),
        Wrong(expected.ravel().reshape(expected.shape, order="F"), *_ROW_MAJOR),
        *known,
    )


@exercise(
    "warm-up",
    hints=(
        "Where does the first block begin? And the second, and the third?",
        "Block `k` begins at `start + k * stride`. There are `count` such blocks.",
        "Use two loops: the outer over `range(count)`, and the inner over the `range(block)` "
        "neighbours in each block.",
    ),
)
def hyperslab_indices(t: Trial) -> None:
    """Check listing the indices that a start, a stride, a count and a block select."""
    for case in t.each(((2, 4, 2, 3), (0, 3, 4, 1), (7, 2, 5, 2), (3, 1, 1, 4), (5, 9, 3, 4))):
        start, stride, count, block = case
        got = t.call(*case)
        t.expect(
            got.tolist() if isinstance(got, np.ndarray) else got,
            _indices(*case),
            Wrong(_indices(start, stride, count, 1), "the block is ignored"),
            Wrong(
                _indices(start, stride + block, count, block),
                "the stride is taken for the gap between blocks",
                "It is measured from the start of one block to the start of the next.",
            ),
            Wrong(
                _indices(start, stride, len(range(start, count, stride)), block),
                "the count is taken for a stop",
                "It is the number of blocks, wherever they end.",
            ),
            Wrong(_indices(0, stride, count, block), "the start is ignored"),
            Wrong(_indices(start, block, count, block), "the stride is ignored"),
            Wrong(_indices(start, stride, count, block + 1), "each block is one too long"),
            Wrong(_indices(start, stride, count + 1, block), "there is one block too many"),
            Wrong(_indices(start, stride, block, count), "count and block are exchanged"),
            Wrong(
                [start + k * stride + i for i in range(block) for k in range(count)],
                "the indices are not in ascending order",
                "Finish each block before you start the next.",
            ),
            Wrong(
                [_indices(start + k * stride, 1, 1, block) for k in range(count)],
                "the result is a list of lists",
                "Put all the indices into one list.",
            ),
        )
        t.expect_type(got, list, of=int)


@exercise(
    "core",
    hints=(
        "You need an array, a memory space and a file space. How long is the array on each axis?",
        "Each axis has `count` blocks of `block` elements. Select in the file space only: all of "
        "the memory space is to be filled.",
        "Make `np.empty(np.multiply(count, block), dataset.dtype)`. Then follow the cell that read "
        "half the digit, giving `select_hyperslab` all four arguments by name.",
    ),
)
def read_hyperslab(t: Trial) -> None:
    """Check reading a hyperslab through HDF5's dataspaces."""
    t.forbid("MultiBlockSlice", ".read_direct")
    cases: list[tuple[Array, list[tuple[int, ...]]]] = [
        (t.array((7, 11), "i4"), [(1, 0), (3, 4), (2, 3), (2, 1)]),
        (t.array((9, 8), "f8"), [(0, 2), (2, 3), (4, 2), (1, 3)]),
        (t.array((13,), "u1"), [(1,), (5,), (3,), (2,)]),
        (t.array((4, 5, 7), ">i2"), [(1, 0, 2), (2, 3, 3), (2, 1, 2), (1, 3, 2)]),
        (t.exacting((9, 14)), [(8, 3), (2, 5), (1, 2), (1, 3)]),
    ]
    _explain_refusals(
        t,
        sizes="The result has `count` × `block` elements on each axis, and all are to be filled.",
        outside=f"Select in the file space only. {_BY_NAME}",
        order='HDF5 fills an array row by row. Make the result without `order="F"`.',
    )
    for values, slab in t.each(cases):
        with watched(t, values) as (dataset, reads):
            got = t.call(dataset, *slab)
        expected, without_blocks = values, values
        for axis, (start, stride, count, block) in enumerate(zip(*slab, strict=True)):
            expected = expected.take(_indices(start, stride, count, block), axis)
            without_blocks = without_blocks.take(_indices(start, stride, count, 1), axis)
        t.expect(
            got,
            expected,
            Wrong(without_blocks, "the block is ignored"),
            Wrong(
                expected.ravel(), "the result is flat", "It needs an axis for each of the file's."
            ),
        )
        t.expect_dtype(got, values.dtype)
        _expect_by_hand(t, reads)
        expect_only(t, reads, expected.size, "Select the hyperslab in the file space.")


@exercise(
    "core",
    hints=(
        "Start from the cell that moved row 1. Which of its numbers stand for the row, for the "
        "number of rows, and for the number of columns?",
        "The offsets belong to the file's selection only. Memory knows nothing but `data`: its "
        "stride is the number of rows of `data`, not of the dataset.",
        "For each `row` of `data`, select from `(offset_x + row, offset_y)` in the file, and from "
        "slot `(row,)` with stride `(num_rows,)` in memory. Then read into the line of slots.",
    ),
)
def fill_by_rows(t: Trial) -> None:
    """Check filling an F-ordered matrix from part of a dataset, one row at a time."""
    _explain_refusals(
        t,
        sizes="In the file, select one row of the box. In memory, select as many slots.",
        outside="The offsets are for the file. In memory, start and stride depend on `data` alone.",
    )
    # In these, a part read from the wrong place is still in the dataset, and can be recognised.
    for case in t.each([((3, 4), (3, 4), 0, 0), ((6, 7), (2, 3), 1, 3), ((9, 7), (5, 2), 4, 0)]):
        _expect_part(t, *case)
    for case in t.each([((4, 9), (1, 6), 3, 2), ((8, 3), (4, 1), 4, 2)]):
        _expect_part(t, *case)


def _expect_part(
    t: Trial, shape: tuple[int, int], part_shape: tuple[int, int], top: int, left: int
) -> None:
    """Require the part at `top, left` of a dataset of this shape, read row by row."""
    values, (rows, columns) = t.array(shape, "i8" if top else "f4"), part_shape
    expected = values[top : top + rows, left : left + columns]
    data = _blank(expected)
    with watched(t, values) as (dataset, reads):
        t.call(dataset, data, top, left, changes=data, returns=False)
    _expect_filled(
        t,
        data,
        expected,
        Wrong(values[:rows, :columns], "the offsets are ignored"),
        Wrong(values[top : top + rows, :columns], "the column offset is ignored"),
        Wrong(values[:rows, left : left + columns], "the row offset is ignored"),
        Wrong(
            values[left : left + rows, top : top + columns],
            "the offsets are exchanged",
            "`offset_x` is the first row, and `offset_y` the first column.",
        ),
    )
    _expect_row_by_row(t, reads, data)


@exercise(
    "core",
    hints=(
        "Loop over the top left corners of the tiles, with one loop for each axis.",
        "`range(0, length, side)` gives the corners along an axis. A slice that runs past the end "
        "stops there, in h5py as in NumPy.",
        "For each corner make `box = np.s_[top : top + height, left : left + width]`, and use the "
        "same box on both sides of an assignment.",
    ),
)
def fill_by_tiles(t: Trial) -> None:
    """Check filling an F-ordered matrix from a dataset, one tile at a time."""
    t.explain_error(
        "could not broadcast",
        "a tile and its place have different shapes",
        "Use the same slices on both sides. No `.T` is needed: the assignment itself puts "
        "the elements in F order.",
    )
    cases = (((4, 6), (2, 3)), ((5, 7), (4, 3)), ((9, 4), (2, 5)), ((3, 11), (3, 2)))
    for shape, tile in t.each(cases):
        values = t.exacting(shape) if shape == (3, 11) else t.array(shape, "i4")
        data, whole_tiles = _blank(values), _blank(values)
        inner = tuple(slice(n - n % side) for n, side in zip(shape, tile, strict=True))
        whole_tiles[inner] = values[inner]
        with watched(t, values) as (dataset, reads):
            t.call(dataset, data, tile, changes=data, returns=False)
        _expect_filled(
            t,
            data,
            values,
            Wrong(
                whole_tiles,
                "the tiles at the edges are left out",
                "A last tile that is only partly inside the dataset must be read too.",
            ),
        )
        # The values are all different, so those of a read tell where it was.
        corners = itertools.product(range(0, shape[0], tile[0]), range(0, shape[1], tile[1]))
        tiles = [values[i : i + tile[0], j : j + tile[1]].tobytes() for i, j in corners]
        parts = reads.indexed
        largest = max((part.size for part in parts), default=0)
        if largest > math.prod(tile):
            t.fail(
                "more than a tile is read at once",
                f"One read took {largest} elements, and a tile has {math.prod(tile)}.",
            )
        if sorted(part.astype(values.dtype).tobytes() for part in parts) != sorted(tiles):
            t.fail(
                "the dataset is not indexed once for each tile",
                f"There are {len(tiles)} tiles. The reads had the shapes "
                f"`{brief([part.shape for part in parts])}`.",
            )
    # Too little memory to gather the tiles first. A watched dataset would itself keep them all.
    values, data = t.array((300, 400)), np.full((300, 400), -1.0, order="F")
    with watched(t, values) as (dataset, _):
        t.call(dataset.parent["values"], data, (60, 50), changes=data, returns=False, memory=2**19)
    t.expect(data, np.asfortranarray(values))


@exercise(
    "warm-up",
    hints=(
        "`part.indices(length)` gives a start, a stop and a step, with nothing left open.",
        "Only the count is missing. `(stop - start) // step` is not quite it: try the example.",
        "`range(start, stop, step)` holds the selected indices, and `len` counts them.",
    ),
)
def slice_to_hyperslab(t: Trial) -> None:
    """Check turning a slice into a start, a stride and a count."""
    parts = np.s_[2:9:3, 1:7:2, 3:5, :, -4:, :-2:5, 4:99:2, 7:3, 3:4, 2:4:5, 5:5, :0, -99:3, 20:]
    for part, length in t.each(zip(parts, itertools.cycle((10, 8, 9, 13, 11)))):
        got = t.call(part, length)
        t.expect_items(got, "the start", "the stride", "the count")
        start, stop, step = part.indices(length)
        count = len(range(start, stop, step))
        t.expect_type(tuple(got), tuple, of=int)
        # With one element any stride is right, and with none any start too, if HDF5 takes them.
        first = got[0] if count == 0 and got[0] >= 0 else start
        stride = got[1] if count <= 1 and got[1] > 0 else step
        t.expect(
            got,
            (first, stride, count),
            Wrong((start, step, stop), "the third number is the stop, not the count"),
            Wrong((start, count, step), "stride and count are exchanged"),
            Wrong((start, stop, step), "these are the slice's own start, stop and step"),
            Wrong(
                (start, step, ceil_div(stop - start, step)),
                "the count is negative",
                "An empty slice has a count of 0.",
            ),
            Wrong(
                OneOf((start, step, span // step) for span in (stop - start, max(stop - start, 0))),
                "the count is rounded down",
                "The last element is selected even if less than a whole step follows it.",
            ),
            Wrong((start, step, stop - start), "the count ignores the step"),
        )


@exercise(
    "hard",
    hints=(
        "There is a row for each index of `data.shape[:-1]`. For one of them, work out the slot "
        "of its first element, and the distance to its second.",
        "In slots, the step of an axis is the product of the lengths before it, or its entry in "
        "`data.strides` divided by `data.itemsize`. The last axis's step is the stride.",
        "For each `index`, select from `(*index, 0)` in the file, with a count of 1 on every axis "
        "but the last. In memory, start at the sum of each entry of `index` times its axis's step.",
    ),
)
def fill_any_rank(t: Trial) -> None:
    """Check filling an F-ordered array of any number of axes, one row at a time."""
    _explain_refusals(
        t,
        sizes="Select one row in the file, and as many slots in memory.",
        outside="Starts and strides count elements, not bytes.",
    )
    for shape, dtype in t.each([((2, 3, 4), "i4"), ((5, 2, 3), "f8")]):
        _expect_whole(t, t.array(shape, dtype))
    for values in t.each(t.array(shape, "i2") for shape in [(3, 4), (2, 3, 5, 4), (7,), (3, 1, 2)]):
        t.suspect("it works for three axes, but not for every number", "", when=values.ndim != 3)
        _expect_whole(t, values)
    # Too little memory for a table of all the slots.
    _expect_whole(t, t.array((5, 13, 2000)), memory=512 << 10)


def _expect_whole(t: Trial, values: Array, memory: int | None = None) -> None:
    """Require all of a dataset of these values, read row by row."""
    data, shape = _blank(values), values.shape
    with watched(t, values) as (dataset, reads):
        t.call(dataset, data, changes=data, returns=False, memory=memory)
    _expect_filled(
        t,
        data,
        values,
        Wrong(
            values.reshape(-1, shape[-1]).reshape(shape, order="F"),
            "the rows start at the wrong slots",
            "The n-th row of the file does not start at slot n. In memory it is the first index "
            "that runs fastest.",
        ),
    )
    _expect_row_by_row(t, reads, data)
