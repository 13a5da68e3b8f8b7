"""Exercises of lesson 12: Zarr's chunks and shards, their cost, and work in blocks.

First come helpers that write Zarr arrays and shards without Zarr, and stand-ins for a server and
for a stored array that count what an answer asks of them.
"""

import gzip
import itertools
import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from colmajor._memory.blocks import ceil_div
from colmajor._text import counted
from colmajor.course._checker.exercise import exercise
from colmajor.course._checker.trial import OneOf, Trial, Wrong
from colmajor.course._checker.values import Array, same

Shape = tuple[int, ...]

_LIBRARIES = ("zarr", "numcodecs", "dask", "colmajor")
_COUNT = "Along an axis, the number of chunks is its length over the chunk's, rounded up."
_FLOAT32_ERROR = 1e-5  # more than a sum of a few float32 can be off by, as a share
_GAP = 7000  # bytes between the chunks of a shard, so that some offsets take three bytes
ABSENT = 2**64 - 1  # a shard's index gives this as the offset and the length of an empty chunk


def key_of(place: Any, separator: str = "/") -> str:
    """Return the key of the chunk at this place in the grid."""
    return separator.join(["c", *map(str, place)])


def write_zarr(folder: Path, a: Array, chunks: Shape, fill: float) -> Array:
    """Store all chunks but those that hold only `fill`. Return the array with its padding."""
    codecs: list[object] = [{"name": "bytes", "configuration": {"endian": "little"}}]
    codecs += [{"name": "gzip", "configuration": {"level": 1}}]
    metadata = {"zarr_format": 3, "node_type": "array", "shape": a.shape, "codecs": codecs}
    metadata["chunk_grid"] = {"name": "regular", "configuration": {"chunk_shape": chunks}}
    metadata["chunk_key_encoding"] = {"name": "default"}
    metadata |= {"data_type": a.dtype.name, "fill_value": fill}
    folder.mkdir()
    (folder / "zarr.json").write_text(json.dumps(metadata), encoding="utf-8")
    padding = [(0, -length % n) for length, n in zip(a.shape, chunks, strict=True)]
    padded = np.pad(a, padding, constant_values=fill)
    for place in np.ndindex(*np.floor_divide(padded.shape, chunks)):
        chunk = padded[slices_of(place, chunks)]
        if (chunk != fill).any():
            path = folder / key_of(place)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(gzip.compress(chunk.tobytes()))
    return padded


def slices_of(place: Shape, chunks: Shape) -> tuple[slice, ...]:
    """Return the slices that select the chunk at this place in the grid."""
    return tuple(slice(i * n, (i + 1) * n) for i, n in zip(place, chunks, strict=True))


def make_shard(t: Trial, grid: Shape) -> tuple[bytes, Array]:
    """Return a shard and its index. Its chunks lie in no order, with gaps, and one is empty."""
    index, body = np.full((*grid, 2), ABSENT, "<u8"), b""
    for number in t.rng.permutation(math.prod(grid)):
        if number != 2:  # the empty one
            chunk = t.rng.bytes(int(t.rng.integers(3, 12)))
            index.reshape(-1, 2)[number] = len(body), len(chunk)
            body += chunk + bytes(_GAP)
    return body + index.tobytes() + t.rng.bytes(4), index  # the last four stand for a checksum


class Server:
    """The answer's `fetch`, which notes the bytes that each request asks for."""

    def __init__(self, shard: bytes, requests: list[range]) -> None:
        self._shard, self._requests = shard, requests

    def __call__(self, start: int | None, stop: int | None = None) -> bytes:
        self._requests.append(range(len(self._shard))[start:stop])
        return self._shard[start:stop]

    def __repr__(self) -> str:
        return "fetch"


class WatchedArray:
    """A chunked array that tells `on_access` which elements each read or write touches."""

    def __init__(
        self, values: Array, chunks: Shape, on_access: Callable[[Array, bool], None]
    ) -> None:
        self.shape, self.dtype, self.chunks = values.shape, values.dtype, chunks
        self.ndim, self.size, self.nbytes = values.ndim, values.size, values.nbytes
        self._values, self._on_access = values, on_access

    def __len__(self) -> int:
        return len(self._values)

    def __array__(self, *_: object, **__: object) -> Array:
        return self[...]

    def __getitem__(self, index: Any) -> Array:
        self._touch(index, is_write=False)
        return np.array(self._values[index])

    def __setitem__(self, index: Any, values: Array) -> None:
        self._values[index] = values
        self._touch(index, is_write=True)

    def _touch(self, index: Any, *, is_write: bool) -> None:
        """Report a mask of the elements that an index selects."""
        touched = np.zeros(self.shape, bool)
        touched[index] = True
        self._on_access(touched, is_write)


class Traffic:
    """What a copy from one chunked array to another has cost."""

    def __init__(self, shape: Shape, chunks: Shape) -> None:
        self.maps = 0  # chunks of the source that were read; each is one day's map
        self.most_held = 0  # elements
        self._held = np.zeros(shape, bool)  # read, and not yet written
        grid = [ceil_div(length, n) for length, n in zip(shape, chunks, strict=True)]
        places = tuple(i // n for i, n in zip(np.indices(shape), chunks, strict=True))
        self._chunk_of = np.ravel_multi_index(places, grid)
        self.writes = np.zeros(math.prod(grid), int)  # of each chunk of the target

    def of_source(self, touched: Array, is_write: bool) -> None:
        """Count an access to the source."""
        self.maps += int(touched.any(axis=(1, 2)).sum())
        self._held |= touched
        self.most_held = max(self.most_held, int(self._held.sum()))

    def of_target(self, touched: Array, is_write: bool) -> None:
        """Count an access to the target."""
        if is_write:
            self._held &= ~touched
            self.writes[np.unique(self._chunk_of[touched])] += 1


@exercise(
    "warm-up",
    hints=(
        "Take one axis at a time. With chunks of 12 days, which chunk holds day 50, and where?",
        "`i // n` is the number of whole chunks before index `i`, and `i % n` is what is left.",
        'Loop over `zip(index, chunks)`. Join `"c"` and the quotients, as strings, with `"/"`. '
        "Make a tuple of the remainders.",
    ),
)
def chunk_key(t: Trial) -> None:
    """Check finding the chunk that holds an element, and the element's index in it."""
    t.forbid("zarr", "dask")
    elements = [((7, 9), (3, 4)), ((50, 25, 7), (12, 10, 20)), ((12, 9, 40), (12, 10, 20))]
    elements += [((130,), (10,)), ((0, 5, 2, 8), (1, 2, 7, 3))]
    for index, chunks in t.each(elements):
        place, within = (tuple(part.tolist()) for part in np.divmod(index, chunks))
        got = t.call(index, chunks)
        t.expect_items(got, "the key", "the index within the chunk")
        key, corner = key_of(place), np.subtract(index, within).tolist()
        exact = np.divide(index, chunks)
        parts = "`i // n` numbers the chunk, and `i % n` is the index within it."
        t.expect(
            got,
            (key, within),
            Wrong(
                (key_of(corner), within),
                "a key counts chunks, not elements",
                "h5py names a chunk by its first element. Zarr names it by its place in the grid.",
            ),
            Wrong((key[2:], within), "the key does not begin with `c/`"),
            Wrong(
                OneOf((key_of(place, between), within) for between in (".", "", ",", "\\")),
                "the parts of a key are joined by slashes",
            ),
            Wrong((f"c{key[2:]}", within), "there is no slash after the `c`"),
            Wrong(
                OneOf([(f"{key}/", within), (f"c/{key[1:]}", within)]), "a slash is one too many"
            ),
            Wrong((place, within), "the key is to be a string", "It looks like `'c/1/2'`."),
            Wrong(
                OneOf((key_of(n), within) for n in (exact, np.floor(exact))),
                "the key holds floats",
                "`/` always gives a float. `//` on two integers gives an integer.",
            ),
            Wrong(
                OneOf((key_of(n), within) for n in (np.add(place, 1), np.ceil(exact).astype(int))),
                "the chunk's number is rounded up",
                "Chunks are numbered from 0, so it is the number of whole chunks before.",
            ),
            Wrong((key_of(place[::-1]), within), "the axes of the key are reversed"),
            Wrong((key_of(place[:2]), within[:2]), "it works for two axes only"),
            Wrong(
                OneOf([(key_of(within), place), (key_of(within), within), (key, place)]),
                "quotient and remainder are mixed up",
                parts,
            ),
            Wrong(
                OneOf([(key, index), (key, corner)]), "the index is not that in the chunk", parts
            ),
            Wrong((within, key), "the key is to come first"),
        )
        if not isinstance(got[1], tuple):
            kind = type(got[1]).__name__
            t.fail("the index within the chunk is not a tuple", f"Its type is `{kind}`.")
        t.expect_type(got[1], tuple, of=int)


@exercise(
    "core",
    hints=(
        "First get a whole chunk, of the full chunk shape, either from its file or from the fill "
        "value. Cut it to size afterwards.",
        "`np.frombuffer(gzip.decompress(...), dtype).reshape(chunks)` decodes a file, and "
        "`np.full` stands in for one that does not exist. `path.exists()` tells which you need.",
        "On an axis of `length`, chunk `i` of size `n` starts at `i * n`, so the array has "
        "`length - i * n` elements left. Slice the chunk to that: a slice may overshoot.",
    ),
)
def read_chunk(t: Trial) -> None:
    """Check reading one chunk, which may be at an edge or have no file."""
    t.forbid(*_LIBRARIES)
    t.explain_error(
        "FileNotFoundError",
        "the answer opens a file that is not there",
        "Is the key right? If so, the chunk holds only the fill value, and has no file.",
    )
    matrix, cube = t.array((5, 7), "<i4"), t.array((3, 5, 7), "<f8") / 4
    line = t.array((23,), "<u2")
    matrix[2:, :3], matrix[4:, 6:], cube[2:, :3, 4:], line[:2] = -1, -1, 0.125, 0
    cases: list[tuple[Array, Shape, float, Shape]] = [
        *((matrix, (2, 3), -1, at) for at in [(0, 1), (1, 2), (2, 1), (1, 0), (2, 2)]),
        *((cube, (2, 3, 4), 0.125, at) for at in [(0, 0, 0), (1, 1, 0), (0, 1, 1), (1, 0, 1)]),
        *((line, (2,), 0, at) for at in [(0,), (11,)]),
        (line[:21], (3,), 0, (6,)),  # a last chunk with no padding
        (t.exacting((3, 1)), (2, 1), 0, (0, 0)),
    ]
    for number, (a, chunks, fill, place) in t.each(enumerate(cases)):
        folder, slices = t.folder / f"array-{number}.zarr", slices_of(place, chunks)
        whole, right = write_zarr(folder, a, chunks, fill)[slices], a[slices]
        is_stored, inside = (folder / key_of(place)).exists(), tuple(map(slice, right.shape))
        padded = "the padding is still there", "Keep only what lies inside the array's shape."
        got = t.call(folder, place)
        t.expect(
            got,
            right,
            Wrong(whole, *padded),
            Wrong(right if is_stored else whole, "a chunk with no file is not cut to size"),
            Wrong(
                right if is_stored else np.zeros_like(right),
                "the fill value is not always 0",
                "`zarr.json` gives it.",
            ),
            Wrong(np.full_like(right, fill), "no chunk's file is ever found", "Is the key right?"),
            Wrong(
                whole.ravel().reshape(chunks, order="F")[inside],
                "C and Fortran order are mixed up",
                "Inside a chunk, the last index changes fastest.",
            ),
        )
        t.expect_dtype(got, a.dtype)


@exercise(
    "core",
    hints=(
        "For one chunk shape, count the chunks along each axis. One that overhangs counts too.",
        "A map touches every chunk along the rows and the columns, but one along the days. A "
        "time series touches every chunk along the days, but one along the other two.",
        "With `math.ceil(length / n)` chunks along each axis, the cost is `maps * down * across "
        "+ series * deep`. `min(candidates, key=cost)` returns the first of the cheapest.",
    ),
)
def cheapest_chunks(t: Trial) -> None:
    """Check choosing the chunk shape that needs the fewest requests for a mix of reads."""
    t.forbid("zarr", "dask")
    lesson: list[Shape] = [(1, 40, 60), (120, 4, 5), (12, 10, 20)]
    cases = [((120, 40, 60), lesson, *mix) for mix in [(1, 0), (0, 1), (1, 1), (50, 1), (1, 200)]]
    for tie in itertools.permutations([(2, 3, 6), (2, 6, 3), (1, 1, 1)]):
        cases.append(((4, 6, 6), list(tie), 2, 3))
    for _ in range(60):  # close contests, in which every overhanging chunk counts
        shape = tuple(t.rng.integers(7, 14, 3).tolist())
        rivals = list(map(tuple, t.rng.integers(2, 8, (5, 3)).tolist()))
        cases.append((shape, rivals, int(t.rng.integers(1, 4)), int(t.rng.integers(1, 9))))
    for shape, candidates, maps, series in t.each(cases):
        exact = np.divide(shape, candidates)
        counts, mix = np.ceil(exact), (maps, series)
        cost, (deep, down, across) = _requests(counts, *mix), counts.T
        touches = "A map touches one chunk along the days, and a series one along the other axes."
        slips = [
            (-cost, "the dearest is returned", ""),
            (_requests(counts, series, maps), "maps and time series are exchanged", ""),
            (_requests(counts, 1, 1), "the numbers of reads are not used", ""),
            (_requests(counts, maps, 0), "the time series are not counted", ""),
            (_requests(counts, 0, series), "the maps are not counted", ""),
            (maps * (down + across) + series * deep, "a map's chunks are added up", "Multiply."),
            (down * across * deep, "every chunk of the archive is counted", touches),
            (_requests(counts[:, ::-1], *mix), "the days are taken for the last axis", ""),
            (_requests(np.array(candidates), *mix), "a chunk's sides are taken for counts", _COUNT),
            (_requests(np.floor(exact) + 1, *mix), "an exact fit gets a chunk too many", _COUNT),
            *(
                (_requests(n, *mix), "a chunk that overhangs is a whole request", _COUNT)
                for n in (exact, np.floor(exact), np.round(exact))
            ),
        ]
        t.expect(
            t.call(shape, list(candidates), maps, series),
            candidates[cost.argmin()],
            Wrong(candidates[::-1][cost[::-1].argmin()], "of equals, the last is returned"),
            Wrong(cost.min(), "this is the number of requests", "Return the chunk shape."),
            Wrong(cost.argmin(), "this is the place in the list", "Return the chunk shape."),
            Wrong(candidates[0], "the first candidate is always returned"),
            Wrong(
                candidates[-1], "the last candidate is always returned", "Keep the least cost too."
            ),
            *(Wrong(candidates[other.argmin()], *words) for other, *words in slips),
        )


def _requests(counts: Array, maps: int, series: int) -> Array:
    """Return the cost of each candidate, from a row of its numbers of chunks along the axes."""
    return np.asarray(maps * counts[:, 1] * counts[:, 2] + series * counts[:, 0])


@exercise(
    "warm-up",
    hints=(
        "Make the table of the picture: a row for each element, and a column for each byte.",
        '`chunk.tobytes()` is in C order whatever the layout, and `np.frombuffer(..., "u1")` '
        "makes an array of it.",
        "Reshape the bytes to `(-1, chunk.itemsize)`, transpose, and call `tobytes` again.",
    ),
)
def shuffle_bytes(t: Trial) -> None:
    """Check applying the shuffle filter to a chunk of any layout."""
    t.forbid(*_LIBRARIES, "h5py")
    chunks = [np.array([1, 2, 3], "<u2"), t.array((2, 3), "<i4") * 70_001]
    chunks += [t.array((3, 5), "<f8", "F") / 7, t.array((2, 3, 5), ">i2")[..., ::2]]
    for chunk in t.each([*chunks, t.array((5,), "u1"), t.array((9,), "<i2")[::2]]):
        table = np.frombuffer(chunk.tobytes(), "u1").reshape(-1, chunk.itemsize)
        advice = "This chunk is not C-contiguous. Its elements are still to be taken in C order."
        t.suspect("it works for one layout only", advice, when=not chunk.flags.c_contiguous)
        got = t.call(chunk)
        t.expect_type(got, bytes)
        t.expect(
            got,
            table.T.tobytes(),
            Wrong(table.tobytes(), "the bytes have not moved"),
            Wrong(
                table.reshape(chunk.itemsize, -1).T.tobytes(),
                "this undoes a shuffle",
                "Before the transpose, each row of the table is one element.",
            ),
            Wrong(
                chunk.T.tobytes(),
                "the elements are transposed, not their bytes",
                "Look at the chunk as single bytes first.",
            ),
        )


@exercise(
    "core",
    hints=(
        "How long is the index? You can tell from `grid` alone, before any request.",
        "With `n` chunks, the index is `fetch(-16 * n - 4, -4)`. Read it as `<u8`, in the shape "
        "`(*grid, 2)`.",
        "`offset, length = index[place].tolist()`. If the offset is `2**64 - 1`, raise `KeyError`. "
        "Otherwise fetch from `offset` to `offset + length`.",
    ),
)
def chunk_from_shard(t: Trial) -> None:
    """Check fetching one chunk of a shard in two requests, and no other bytes."""
    t.forbid("zarr", "dask")
    grids: list[Shape] = [(2, 3), (4,), (3, 2, 2)]
    shards = {grid: make_shard(t, grid) for grid in grids}
    for grid, place in t.each((one, at) for one in grids for at in np.ndindex(one)):
        (shard, index), requests = shards[grid], list[range]()
        offset, length = index[place].tolist()
        fetch, right = Server(shard, requests), shard[offset : offset + length]
        if offset == ABSENT:
            t.refuses(KeyError, fetch, grid, place, headline="an empty chunk is not recognised")
        else:
            ends = Wrong(shard[offset:length], "the second number is a length, not an end")
            t.expect(t.call(fetch, grid, place), right, ends)
        if len(requests) > 2:
            t.fail("there are too many requests", f"It made {len(requests)}, and 2 are enough.")
        needed = {*range(len(shard) - index.nbytes - 4, len(shard))}
        needed |= {*range(offset, offset + len(right))}
        if extra := set().union(*requests) - needed:
            detail = f"It fetched {counted(len(extra), 'byte')} outside the index and the chunk."
            t.fail("more is fetched than is needed", detail)


@exercise(
    "hard",
    hints=(
        "How many bytes does one row take, through all the days? How many such rows fit?",
        "A band that ends inside a chunk of the target makes you write that chunk twice. Round "
        "its height down to a multiple of `target.chunks[1]`.",
        "A row takes `days * columns * source.dtype.itemsize` bytes. With `step` rows in a band, "
        "copy `[:, top : top + step]` for each `top` in `range(0, rows, step)`.",
    ),
)
def rechunk(t: Trial) -> None:
    """Check copying to another chunk shape within a budget, with each chunk written once."""
    t.forbid("zarr", "dask")
    cases = [((3, 12, 5), "i4", 2, rows, 0) for rows in (2, 4, 5, 12, 40)]
    cases += [
        ((5, 21, 4), "i8", 3, 8, 159),
        ((2, 21, 7), "i2", 3, 9, 0),
        ((4, 7, 3), "u1", 1, 2, 0),
    ]
    for shape, dtype, height, rows, spare in t.each(cases):
        values = t.exacting(shape) if dtype == "i8" else t.array(shape, dtype)
        copied = np.zeros_like(values)
        chunks = (shape[0], height, 2)
        budget, traffic = values[:, 0].nbytes * rows + spare, Traffic(shape, chunks)
        source = WatchedArray(values.copy(), (1, *shape[1:]), traffic.of_source)
        target = WatchedArray(copied, chunks, traffic.of_target)
        quoted = f"<{'×'.join(map(str, shape))} {values.dtype}>, <in chunks of {chunks}>, {budget}"
        t.call(source, target, budget, returns=False, quoted=quoted)
        t.expect(copied, values, otherwise="the target does not hold the source's values")
        held = traffic.most_held * values.itemsize
        if held > budget:
            t.fail("the budget is exceeded", f"{held:,} bytes were read and not yet written.")
        if traffic.writes.max() > 1:
            detail = f"One was written {traffic.writes.max()} times. Each is {height} rows tall."
            t.fail("a chunk of the target is written more than once", detail)
        passes = math.ceil(shape[1] / (rows - rows % height))
        if traffic.maps > passes * shape[0]:
            detail = f"It fetched {traffic.maps} maps, where {passes * shape[0]} are enough."
            advice = "Are the bands as tall as they can be, and is nothing else read?"
            t.fail("the source is read too often", f"{detail} {advice}")


@exercise(
    "core",
    hints=(
        "A mean is a total divided by a count. Both can be kept up as the blocks go by.",
        "The blocks differ in length, so the mean of their means is not the mean of the days.",
        'For each block, add `block.sum(axis=0, dtype="f8")` to the total and `len(block)` to '
        "the count.",
    ),
)
def mean_of_blocks(t: Trial) -> None:
    """Check averaging blocks of days as they come, without overflow and in little memory."""
    t.forbid("zarr", "dask")
    cases = [((2, 1), "f8", 0.25), ((4,), "i4", 30_000), ((3, 5, 2), "i2", 30_000)]
    cases += [((7, 9), "f2", 30_000), ((3, 2), "i8", 1 << 62)]  # as times in nanoseconds are
    exact = [((9, 8), "f4", -1 / 3), ((9, 7), "f8", 1e6 / 3)]  # with all the digits that they hold
    for lengths, dtype, least in itertools.chain(t.each(cases), t.each(exact)):
        blocks = [t.array((n, 1 if n == 4 else 2, 3), dtype) * 16 + least for n in lengths]
        days, quoted = np.concatenate(blocks, dtype="f8"), f"<{dtype} blocks of {lengths} days>"
        means = [block.mean(axis=0, dtype="f8") for block in blocks]
        narrow = "the total overflows", "Sum in `float64`, whatever the blocks' own dtype."
        whole = "the total is kept in integers", "Integers overflow and drop fractions: use floats."
        got = t.call(iter([block.copy() for block in blocks]), quoted=quoted)
        is_floats = isinstance(got, np.ndarray) and got.dtype.kind == "f"
        is_far = is_floats and np.any(np.isinf(got) | (got < least / 2))
        t.suspect(*narrow, when=bool(is_far))
        is_near = is_floats and same(got, days.mean(axis=0), _FLOAT32_ERROR)
        t.expect(
            got,
            days.mean(axis=0),
            Wrong(
                np.mean(means, axis=0),
                "a mean of means gives a short block too much weight",
                "Keep a total and a count of the days.",
            ),
            Wrong(days.sum(axis=0) / len(blocks), "the blocks are counted, not the days"),
            Wrong(np.concatenate(blocks).sum(axis=0, dtype="i8") / len(days), *whole),
            Wrong(means[-1], "only the last block counts", "Add each to a running total."),
            Wrong(days.sum(axis=0), "the total is not divided by the number of days"),
            Wrong(got if is_near else days.mean(axis=0), "digits are lost on the way", narrow[1]),
            Wrong(days.mean(), "the result is one number", "Average over the days only."),
            tolerance=1e-9,
        )
        t.expect_dtype(got, "f8")

    def many() -> Iterator[Array]:
        return (np.full((2, 50, 100), float(day)) for day in range(101))

    got = t.call(many(), memory=1_000_000, quoted="<101 blocks of 80 kB>")
    t.expect(got, np.full((50, 100), 50.0), tolerance=1e-9)
