"""Exercises of lesson 05: HDF5 files, reversed axes, chunks and filters."""

import math
from itertools import chain

import numpy as np

from colmajor._memory.blocks import ceil_div
from colmajor.course._checker.exercise import exercise, with_stand_in
from colmajor.course._checker.trial import OneOf, Trial, Wrong
from colmajor.course._checker.values import Array
from colmajor.course._checker.verdict import Mistake
from colmajor.course._exercises._watch import expect_only, watched

_EMPTIED = "opening the file empties it"
_NOT_A_TUPLE = (
    "the index is no longer a tuple",
    "A list, or what `reversed` gives, does not mean one entry for each axis. A tuple does.",
)
_NOT_MOVED = (
    "the bytes have not moved yet",
    "A transpose is only a view. `tobytes()` lays its elements out row by row.",
)


@exercise(
    "warm-up",
    hints=(
        "Open the file for reading in a `with` block. What is still alive when the block ends?",
        "`file[name]` and its `.attrs` are handles. Turn both into ordinary objects inside the "
        "block.",
        "`dataset[...]` reads all the values, and `dict(dataset.attrs)` all the attributes.",
    ),
)
def load_dataset(t: Trial) -> None:
    """Check reading a dataset's values and attributes, so that they outlive the file."""
    import h5py

    cases = [("depth", t.array((3, 4), "i4"), {"unit": "m", "day": 3})]
    cases += [("scans/red", t.array((2, 3, 5), "f4"), {}), ("ids", t.exacting((5, 1, 3, 2)), {})]
    for name, values, attributes in t.each(cases):
        path = t.folder / f"study-{values.ndim}.h5"
        with h5py.File(path, "w") as file:
            file.create_dataset(name, data=values).attrs.update(attributes)
            file.attrs["source"] = "survey"
        size = path.stat().st_size
        try:
            got = t.call(path, name)
        except Mistake:
            if path.stat().st_size < size:
                t.fail(_EMPTIED, 'Mode `"w"` starts a new file. To read one, use `"r"`.')
            raise
        t.expect_items(got, "the values", "the attributes")
        if isinstance(got[0], h5py.Dataset):
            t.fail(
                "the values are a handle, not an array",
                "A dataset is of no use once its file is closed. Index it to read it.",
            )
        if isinstance(got[1], h5py.AttributeManager):
            t.fail(
                "the attributes are a handle, not a dict",
                "`.attrs` is of no use once the file is closed. Copy it into a `dict`.",
            )
        t.expect(got[0], values)
        t.expect_dtype(got[0], values.dtype)
        t.expect(
            got[1],
            attributes,
            Wrong({"source": "survey"}, "these are the file's attributes, not the dataset's"),
        )
        t.expect_type(got[1], dict)


@exercise(
    "warm-up",
    hints=(
        "Look at the table of modes. Which one keeps a file that exists, and makes one that does "
        "not?",
        "Assigning to `file[name]` makes the dataset. The attributes go on that, not on the file.",
        'Open with `"a"`, store the array, then set `file[name].attrs[key]` for each entry.',
    ),
)
def store_dataset(t: Trial) -> None:
    """Check adding a dataset with attributes to a file, and keeping what is there."""
    import h5py

    t.explain_error(
        "FileNotFoundError",
        "a file that does not exist is not made",
        "Look in the table of modes for one that makes it.",
    )
    t.explain_error(
        "has no setter",
        "the attributes cannot be assigned all at once",
        "Set the entries of `.attrs`, as you would those of a dictionary.",
    )
    path = t.folder / "study.h5"
    cases: dict[str, dict[str, object]] = {"depth": {"unit": "m", "day": 3}, "scans/red": {"n": 2}}
    cases["bare"] = {}
    arrays = t.array((3, 4), "i2"), t.array((5, 2), "f4"), t.exacting((3, 1))
    for (name, attributes), values in zip(cases.items(), arrays, strict=True):
        t.call(path, name, values, dict(attributes), changes=path, returns=False)
        if not path.exists():
            t.fail("no file is written", "There is nothing at `path` after the call.")
        with h5py.File(path, "r") as file:
            if not isinstance(file.get(name), h5py.Dataset):
                t.fail("the dataset is missing", f"The file has no dataset `{name}`.")
            if "depth" not in file:
                t.fail(_EMPTIED, 'The dataset of an earlier call is gone, as mode `"w"` would do.')
            t.expect(file[name][...], values)
            t.expect_dtype(file[name][...], values.dtype)
            if attributes and set(attributes) <= set(file.attrs):
                t.fail("the attributes are on the file, not on the dataset")
            if set(file[name].attrs) != set(attributes):
                t.fail(
                    "the attributes are not stored",
                    f"The dataset has `{list(file[name].attrs)}`; expected `{list(attributes)}`.",
                )
            t.expect(dict(file[name].attrs), attributes)
            t.expect(dict(file["depth"].attrs), cases["depth"], otherwise="an attribute is lost")


@exercise(
    "core",
    hints=(
        "The first axis of `A` is the last axis of the dataset. Which entry of `index` goes where?",
        "Two things need reversing: the index on the way in, and the axes on the way out.",
        "Index the dataset with `index[::-1]`. What comes back has reversed axes, which `.T` "
        "restores.",
    ),
)
def matlab_part(t: Trial) -> None:
    """Check reading part of an array that MATLAB stored with its axes reversed."""
    t.explain_error(
        "'Dataset' object has no attribute",
        "a dataset is not an array",
        "It is a handle, with no `.T` and no `reshape`. Index it first, and you have an array.",
    )
    t.explain_error("Selection can't process", *_NOT_A_TUPLE)
    t.explain_error("Indexing arrays must have integer", *_NOT_A_TUPLE)
    cases = [
        ((5, 7), np.s_[0:2, 1:4]),
        ((4, 3, 5), np.s_[0:2, :, 1]),
        ((4, 5, 6), np.s_[1:3, :3, ::1]),
        ((3, 4, 5, 2), np.s_[:, 2, ::2, :]),
        ((3, 4, 5, 2), np.s_[1:, :3, :4, :]),
        ((6, 7), np.s_[-1, 1:]),
        ((4, 5, 6), np.s_[2:3, :3, 1:]),
    ]
    for shape, index in t.each(cases):
        a = t.array(shape, "i4", "F")
        with watched(t, a.T) as (dataset, reads):
            got, part = t.call(dataset, index), np.asfortranarray(a[index])
        unreversed = "the index is not reversed", "Its first entry is for the last stored axis."
        t.expect(
            got,
            part,
            Wrong(
                part.T,
                "the axes of the result are still reversed",
                "These are the right elements, as the file has them. A change of memory order "
                "does not turn them round; a transpose does.",
            ),
            Wrong(OneOf([a.T[index].T, a.T[index]]), *unreversed),
            Wrong(
                part.T.reshape(part.shape),
                "the result is reshaped, not transposed",
                "`reshape` keeps the elements in their row-major sequence.",
            ),
        )
        expect_only(t, reads, part.size, "Give the index to the dataset itself.")
        t.expect_order(got, "F")
        if not all(np.shares_memory(got, read) for read in reads.indexed):
            t.fail("the part is copied once it is read", "`.T` is a view, and is in F order.")
    a = t.array((3, 4), "i4")
    with watched(t, a) as (dataset, _):
        t.expect(t.call(dataset, (3, 1)), a[1, 3])
    with watched(t, np.zeros((6, 200, 300))) as (dataset, _):  # for any other way of reading
        t.call(dataset, np.s_[:, :, 1:5], memory=3 << 20)


@exercise(
    "core",
    hints=(
        "Solve it for one axis first. The counts along the axes then multiply.",
        "Along an axis with chunks of length `side`, element `i` lies in chunk `i // side`. Which "
        "chunks hold the box's first and last elements?",
        "The last element is `start + count - 1`. Subtract the first chunk's number from the "
        "last's, and add 1.",
    ),
)
def count_chunks(t: Trial) -> None:
    """Check counting the chunks that a rectangular selection touches."""
    cases: list[list[tuple[int, ...]]] = [
        [(0, 0), (7, 9), (4, 4)],
        [(3, 0), (2, 9), (4, 4)],
        [(4, 6), (8, 3), (4, 3)],
        [(5,), (1,), (8,)],
        [(0, 14, 14), (2000, 1, 1), (100, 7, 28)],
        [(1, 1), (900, 800), (3, 2)],
    ]
    cases += [[*map(tuple, t.rng.integers(1, 12, (3, ndim)).tolist())] for ndim in (2, 3, 3, 4)]
    for case in t.each(cases):
        axes = list(zip(*case, strict=True))
        along = [len({i // side for i in range(at, at + n)}) for at, n, side in axes]
        t.expect(
            t.call(*case),
            math.prod(along),
            Wrong(sum(along), "the counts along the axes are added, not multiplied"),
            Wrong(
                math.prod(ceil_div(n, side) for _, n, side in axes),
                "the start is ignored",
                "Even a box of two elements touches two chunks if it lies across a border.",
            ),
            Wrong(
                math.prod((at + n) // side - at // side + 1 for at, n, side in axes),
                "a box that ends at a border is counted into the next chunk",
                "The last element is at `start + count - 1`.",
            ),
            Wrong(
                math.prod(n // side for _, n, side in axes),
                "chunks that are touched in part are left out",
                "One element of a chunk is enough to fetch all of it.",
            ),
            Wrong(math.prod(along[:2]), "it works for two axes only"),
            Wrong(along[-1], "only the last axis counts", "Multiply the counts of all the axes."),
            Wrong(
                math.prod(n - 1 for n in along),
                "each axis has one chunk too few",
                "From chunk 2 to chunk 4 there are three, not two.",
            ),
            Wrong(
                math.prod(ceil_div(at + n, side) for at, n, side in axes),
                "the chunks before the box are counted",
            ),
            Wrong(
                math.prod((n - 1) // side - at // side + 1 for at, n, side in axes),
                "the count is taken for a stop",
                "The last element is at `start + count - 1`.",
            ),
        )


def _transposed(data: bytes, shape: tuple[int, int]) -> bytes:
    """Return the transpose of a table of bytes."""
    return np.frombuffer(data, "u1").reshape(shape).T.tobytes()


def _shuffled(values: Array) -> bytes:
    """Return the bytes as HDF5's shuffle filter orders them: all first bytes, all second, ..."""
    return _transposed(values.tobytes(), (-1, values.itemsize))


@with_stand_in(lambda data, dtype: np.frombuffer(_transposed(data, (dtype.itemsize, -1)), dtype))
@exercise(
    "core",
    hints=(
        "Write the bytes of the example as a table with a row for each element. How does the "
        "shuffled order run through that table?",
        "Shuffling is a transpose. The shuffled bytes form a matrix with `itemsize` rows, and a "
        "column for each element.",
        "Reshape the bytes to `(dtype.itemsize, -1)` and transpose. `tobytes()` then lists them "
        "element by element, ready for `np.frombuffer`.",
    ),
)
def undo_shuffle(t: Trial) -> None:
    """Check reversing HDF5's shuffle filter."""
    t.explain_error("not C-contiguous", *_NOT_MOVED)
    t.explain_error("must be contiguous", *_NOT_MOVED)
    usual = ("<u2", 3), ("<i4", 5), (">i2", 7), ("<f8", 11), ("u1", 13)
    arrays = [(t.array((n,), "i8") * (1 if "u" in kind else 301)).astype(kind) for kind, n in usual]
    for values in chain(t.each(arrays), t.each([t.array((1,), "<i4"), t.exacting((3,))])):
        data, dtype, length = _shuffled(values), values.dtype, len(values)
        as_it_is = np.frombuffer(data, dtype)
        got = t.call(data, dtype)
        if isinstance(got, np.ndarray) and got.shape == (length, 1):
            t.fail("the result is a column, not one-dimensional", f"Its shape is `{got.shape}`.")
        t.expect(
            got,
            values,
            Wrong(
                as_it_is,
                "the bytes are still shuffled",
                "They have to move: neither `reshape` nor `view` moves any.",
            ),
            Wrong(
                np.frombuffer(_shuffled(as_it_is), dtype),
                "the bytes are shuffled a second time",
                "The shuffled matrix has `itemsize` rows, not `itemsize` columns.",
            ),
            Wrong(
                np.frombuffer(values.tobytes(), "u1"),
                "each byte has become an element",
                "The order is right. Now read the bytes as `dtype`; `astype` would convert them "
                "one by one.",
            ),
        )
        t.expect_dtype(got, dtype)


@exercise(
    "hard",
    hints=(
        "Make an empty result, and loop over the corners of the chunks with "
        "`range(0, length, side)` on each axis.",
        "Undo the filters in reverse: `zlib.decompress`, then `undo_shuffle`. Reshape to "
        "`dataset.chunks`, which is the shape of every chunk, even at an edge.",
        "`place = result[top : top + height, left : left + width]` stops at the edge by itself. "
        "Cut the chunk down to `place.shape`, and assign it to `place[...]`.",
    ),
)
def assemble_chunks(t: Trial) -> None:
    """Check building an array from a dataset's raw, compressed chunks."""
    t.explain_error(
        "Can't read unprocessed chunk",
        "no chunk starts at that index",
        "`read_direct_chunk` takes the index of a chunk's first element, not its number.",
    )
    t.explain_error(
        "required, not 'tuple'",
        "read_direct_chunk returns a pair",
        "The chunk's bytes are the second of the two.",
    )
    for shape, dtype in t.each([((4, 9), "<i4"), ((6, 6), "<f8")]):
        _expect_assembled(t, t.array(shape, dtype), (2, 3))
    mixed = [
        ((5, 8), (2, 3), "<i4"),
        ((7, 4), (3, 2), "<f8"),
        ((3, 9), (3, 4), ">i2"),
        ((9, 4), (3, 2), ">i2"),
    ]
    for shape, chunks, dtype in t.each(mixed):
        t.suspect(
            "it works only when the chunks fit exactly",
            "A chunk at the edge is stored whole, and must be read and then trimmed.",
            when=bool(np.remainder(shape, chunks).any()),
        )
        _expect_assembled(t, t.array(shape, dtype), chunks)
    _expect_assembled(t, t.exacting((5, 1)), (2, 1))


def _expect_assembled(t: Trial, values: Array, chunks: tuple[int, int]) -> None:
    """Require these values, from a dataset that is read by `read_direct_chunk` alone."""
    still_shuffled = values.copy()
    with watched(t, values, chunks=chunks, shuffle=True, compression="gzip") as (dataset, reads):
        chunk_slices = list(dataset.iter_chunks())
        for slices in chunk_slices:
            still_shuffled[slices].flat = np.frombuffer(_shuffled(values[slices]), values.dtype)
        words = f"shape {values.shape}, dtype '{values.dtype.str}', chunks {chunks}"
        got = t.call(dataset, quoted=f"<dataset of {words}>")
    if reads.elements:
        t.fail("this one is to be built by hand", "Use `dataset.id.read_direct_chunk` alone.")
    # The values would not always tell: by chance, `np.empty` can hold the right ones already.
    if unread := {(rows.start, columns.start) for rows, columns in chunk_slices} - reads.chunks:
        t.fail("a chunk is never read", f"One starts at `{min(unread)}`.")
    t.expect(
        got,
        values,
        Wrong(still_shuffled, "the shuffle is not undone", "It comes after decompressing."),
    )
    t.expect_dtype(got, values.dtype)
