"""Exercises of lesson 10: files that load and are wrong, a different one for each student.

Each `make_` function spoils real digits, and returns the file and the truth. The check under it
tests the student's repair. The lesson states what all the files of a kind have in common, so keep
the two in step.

A *witness* is a digit that the student knows from the lesson, such as `seven`. Each file has its
witnesses at a stated place, so that a repair can be tried on them.
"""

import functools
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from colmajor.caffe._database import open as open_database
from colmajor.caffe._datum import Datum
from colmajor.course._checker.exercise import exercise, with_mystery
from colmajor.course._checker.trial import OneOf, Trial, Wrong, leads_to
from colmajor.course._checker.values import Array, same
from colmajor.course._checker.verdict import Mistake
from colmajor.course._folders import sample
from colmajor.idx._io import read

SIDE = 28  # pixels along each side of a digit
_UNREPAIRED = "the file is read as it stands"


@functools.cache
def _mnist() -> tuple[Array, Array]:
    """Return the sample's images and labels."""
    images, labels = "digits-images-idx3-ubyte.gz", "digits-labels-idx1-ubyte.gz"
    return read(sample(images)), read(sample(labels))


def _choose_digits(rng: Generator, count: int, witnesses: int = 1) -> Array:
    """Return the indices of `count` random digits, of which the first few are the witnesses."""
    others = rng.permutation(np.arange(witnesses, len(_mnist()[0])))
    return np.concatenate([np.arange(witnesses), others])[:count]


def _sheet(digits: Array, rows: int) -> Array:
    """Lay digits out as one picture, with this many rows of them."""
    return digits.reshape(rows, -1, SIDE, SIDE).swapaxes(1, 2).reshape(rows * SIDE, -1)


def _wrong_order(rng: Generator, count: int) -> tuple[int, ...]:
    """Return a random permutation of `count` things, but never the identity."""
    orders = list(itertools.permutations(range(count)))
    return orders[rng.integers(1, len(orders))]


def _expect_repaired(t: Trial, got: Any, truth: Array, *known: Wrong, otherwise: str) -> None:
    """Like `t.expect`, but show neither the truth nor a diagnosis, which would give it away."""
    if not isinstance(got, np.ndarray):
        t.fail("the result is not a NumPy array", f"It is of type `{type(got).__name__}`.")
    if same(got, truth):
        return
    for wrong in (*known, *_misoriented(truth)):
        if leads_to(wrong, got):
            raise Mistake(wrong.headline, wrong.detail, _picture(got))
    if got.shape != truth.shape:
        raise Mistake("the shape is wrong", f"Yours is `{got.shape}`. {otherwise}", _picture(got))
    count = f"{np.count_nonzero(got != truth):,} of {truth.size:,} differ."
    raise Mistake("the pixels are wrong", f"{count} {otherwise}", _picture(got))


def _misoriented(truth: Array) -> list[Wrong]:
    """Return the seven other ways to flip or transpose a picture, as known mistakes."""
    upside_down, mirrored, both = (np.flip(truth, axes) for axes in (-2, -1, (-2, -1)))
    transposed = "the digits are transposed", "Their rows and columns have changed places."
    return [
        Wrong(upside_down, "the digits are upside down", "The axis of their rows runs backwards."),
        Wrong(mirrored, "the digits are mirrored", "The axis of their columns runs backwards."),
        Wrong(both, "the digits are turned half round", "Rows and columns both run backwards."),
        *(Wrong(a.swapaxes(-2, -1), *transposed) for a in (truth, upside_down, mirrored, both)),
    ]


def _picture(got: Array) -> str:
    """Return HTML of a result's first few digits, or "" if it is not a stack of digits."""
    from colmajor.views._pictures.images import show_images

    if got.shape[-2:] != (SIDE, SIDE) or got.dtype.kind not in "iuf" or not got.size:
        return ""
    first = got.reshape(-1, SIDE, SIDE)[:10]
    return show_images(first, title="Your result begins")._repr_html_()


def make_scan(rng: Generator, folder: Path) -> tuple[Path, Array]:
    """Write a header of unknown length, then pixels of an unknown dtype."""
    digits = _mnist()[0][_choose_digits(rng, 12)]
    dtype = f"{rng.choice(['<', '>'])}{rng.choice(['i2', 'i4', 'i8', 'f4', 'f8'])}"
    header = (b"SCANNER " + rng.bytes(12)).ljust(rng.integers(24, 500), b"\0")
    path = folder / "scan.raw"
    path.write_bytes(header + digits.astype(dtype).tobytes())
    return path, digits


@with_mystery(make_scan)
@exercise(
    "warm-up",
    hints=(
        "Start with the size. What does `divmod(size, 12 * 28 * 28)` tell you?",
        "The quotient is the size of a pixel, and the remainder is the length of the header. At "
        "most four dtypes have that size. Only one gives whole numbers from 0 to 255.",
        "Try `np.fromfile(path, dtype, offset=remainder)` with each, such as `'<i4'`, `'>i4'`, "
        "`'<f4'` and `'>f4'`. Reshape it, and compare its first image with `seven`.",
    ),
)
def recover_scan(t: Trial) -> None:
    """Check finding the header's length and the dtype of a raw file."""
    path, truth = t.mystery()
    raw = path.read_bytes()
    size, start = divmod(len(raw), truth.size)

    def read(dtype: str, offset: int = start) -> Array:
        return np.frombuffer(raw, dtype, truth.size, offset).reshape(truth.shape)

    kinds = "iu" if size == 2 else "iuf"
    dtypes = [f"{order}{kind}{size}" for order in "<>" for kind in kinds]
    right = next(dtype for dtype in dtypes if same(read(dtype), truth))
    swapped = "The outlines survive, but the values are not those of pixels."
    kind = "The size is right, but integers and floats use their bits in different ways."
    header = "The first bytes of the file are not pixels. How many are left over?"
    _expect_repaired(
        t,
        t.call(path),
        truth,
        *(
            Wrong(read(dtype), "the byte order is wrong", swapped)
            if (dtype[1] == "f") == (right[1] == "f")
            else Wrong(read(dtype), "integers and floats are confused", kind)
            for dtype in dtypes
        ),
        Wrong(OneOf(read(dtype, 0) for dtype in dtypes), "the header is read as pixels", header),
        Wrong(
            np.zeros_like(truth),
            "every pixel is zero",
            "Misread numbers can all become 0 as `uint8`. Look at them before `astype`.",
        ),
        otherwise="The shape should be `(12, 28, 28)`, with `seven` first. Start from the size.",
    )


def make_sheet(rng: Generator, folder: Path) -> tuple[Path, Array]:
    """Write one large picture, in either order, under the header of a stack of small ones."""
    rows, columns = rng.choice(np.arange(3, 13), 2, replace=False)
    digits = _mnist()[0][_choose_digits(rng, rows * columns)]
    sheet = _sheet(digits, rows)
    path = folder / "sheet.npy"
    np.save(path, sheet.ravel("F" if rng.integers(2) else "C").reshape(digits.shape))
    return path, sheet


@with_mystery(make_sheet)
@exercise(
    "warm-up",
    hints=(
        "Forget the header's shape. Which lag, apart from the first few, is the smoothest in "
        "`plot_roughness(np.load(sheet_file))`?",
        "That lag is the length of a line, and a multiple of 28. Draw "
        "`np.load(sheet_file).reshape(-1, lag)`.",
        "If the digits now stand upright, the lines were rows. If they lie mirrored on their "
        "sides, the lines were columns, and the picture needs `.T`.",
    ),
)
def recover_sheet(t: Trial) -> None:
    """Check finding the true shape and order of a picture whose header is false."""
    path, truth = t.mystery()
    stored = np.load(path)
    order = "The height and width are right. Are the lines in the file rows, or columns?"
    _expect_repaired(
        t,
        t.call(path),
        truth,
        Wrong(stored, _UNREPAIRED, "The header's shape is false: this is one picture."),
        Wrong(
            OneOf([stored.reshape(truth.shape), stored.ravel().reshape(truth.shape, order="F")]),
            "C and Fortran order are mixed up",
            order,
        ),
        otherwise="Measure the length of a line with `plot_roughness`, and draw the result.",
    )


def make_table(rng: Generator, folder: Path) -> tuple[Path, Array]:
    """Write a table with its four axes in the wrong order, two of which may run backwards."""
    import h5py

    images, labels = _mnist()
    shuffled = _choose_digits(rng, len(images))
    table = images[np.array([shuffled[labels[shuffled] == digit][:10] for digit in range(10)])]
    down, across = rng.choice([1, -1], 2)
    path = folder / "table.h5"
    with h5py.File(path, "w") as file:
        file["table"] = table[:, :, ::down, ::across].transpose(_wrong_order(rng, 4))
    return path, table


@with_mystery(make_table)
@exercise(
    "core",
    hints=(
        "Take one question at a time. First use `transpose` to bring the two axes of length 10 to "
        "the front, and draw `a[0]` and `a[:, 0]`.",
        "`a[0]` should be ten pictures of a 0. If it counts from 0 to 9, exchange the first two "
        "axes. Then `a[7, 0]` is the witness, though perhaps not upright.",
        "`cm.diagnose(a[7, 0], seven)` gives the cure for one image. Do the same to the last two "
        "axes of the table, with `a.swapaxes(2, 3)`, `a[:, :, ::-1]` or `a[:, :, :, ::-1]`.",
    ),
)
def recover_table(t: Trial) -> None:
    """Check putting the axes of a table of digits back in order."""
    import h5py

    path, truth = t.mystery()
    with h5py.File(path) as file:
        stored = file["table"][...]
    crossed = truth.swapaxes(0, 1)
    exchanged = "the first two axes are exchanged", "`table[0]` should be ten pictures of a 0."
    _expect_repaired(
        t,
        t.call(path),
        truth,
        Wrong(stored, _UNREPAIRED, "HDF5 returns the axes as they were written."),
        Wrong(
            stored.T,
            "reversing the axes is not enough",
            "That undoes MATLAB's own reversal, but more than that happened to this table.",
        ),
        Wrong(crossed, *exchanged),
        Wrong(OneOf(wrong.value for wrong in _misoriented(crossed)), *exchanged),
        otherwise="The shape should be `(10, 10, 28, 28)`, with `seven` at `[7, 0]`.",
    )


def make_transfer(rng: Generator, folder: Path) -> tuple[Path, Array]:
    """Write an IDX file in which every byte of one value has gained another byte before it."""
    digits = _mnist()[0][_choose_digits(rng, 60)]
    header = np.array([0x0803, *digits.shape], ">u4").tobytes()  # unsigned bytes, three axes
    # The trigger is in the witness, where it can be found, and not in the header, which must load.
    trigger = rng.choice(np.setdiff1d(digits[0], list(header)))
    intruder = rng.choice(np.setdiff1d(np.arange(1, 256), [trigger]))
    pixels = digits.tobytes().replace(bytes([trigger]), bytes([intruder, trigger]))
    path = folder / "transfer-idx3-ubyte"
    path.write_bytes(header + pixels)
    return path, digits


@with_mystery(make_transfer)
@exercise(
    "core",
    hints=(
        "The pixels start at byte 16. Where do they first differ from `seven.ravel()`? "
        "`np.flatnonzero(a != b)` lists the places.",
        "At that place the file has the intruder, and the next byte is the trigger. The trigger "
        "should occur in the file as many times as there are bytes too many.",
        "Pixels may have the intruder's value too, so remove it only before a trigger: "
        "`raw.replace(bytes([intruder, trigger]), bytes([trigger]))`.",
    ),
)
def recover_transfer(t: Trial) -> None:
    """Check removing the bytes that a faulty transfer has inserted."""
    path, truth = t.mystery()
    pixels = np.fromfile(path, "u1", offset=16)
    first = np.flatnonzero(pixels[: truth.size] != truth.ravel())[0]
    intruder, trigger = pixels[first : first + 2]

    def read(data: bytes) -> Array:
        return np.frombuffer(data.ljust(truth.size, b"\0"), "u1", truth.size).reshape(truth.shape)

    raw = pixels.tobytes()
    _expect_repaired(
        t,
        t.call(path),
        truth,
        Wrong(read(raw), _UNREPAIRED, "The extra bytes are among the pixels, not after them."),
        Wrong(
            read(raw[:first] + raw[first + 1 :]),
            "only the first intruder is removed",
            "There is one before every trigger, all through the file.",
        ),
        Wrong(
            read(raw.replace(bytes([intruder, trigger]), bytes([intruder]))),
            "the wrong byte of each pair is removed",
            "The digits are back in place, but the intruder is the first of the two bytes.",
        ),
        Wrong(
            read(raw.replace(bytes([intruder]), b"")),
            "innocent pixels are removed too",
            "A byte with the intruder's value is an intruder only if a trigger follows it.",
        ),
        otherwise="The shape should be `(60, 28, 28)`. Where does the file first leave `seven`?",
    )


def make_colours(rng: Generator, folder: Path) -> tuple[Path, Array]:
    """Write Datums with their axes and planes out of order, under keys that are not padded."""
    import lmdb

    images, labels = _mnist()
    chosen = _choose_digits(rng, 3 * 40, witnesses=3).reshape(-1, 3)
    axes, planes = _wrong_order(rng, 3), rng.permutation(3)
    key = f"{rng.choice(['img_', 'item_', 'train_', 'photo_'])}%{rng.choice(['d', 'x'])}"
    path = folder / "colours_lmdb"
    with lmdb.open(str(path), map_size=4 << 20, sync=False) as env, env.begin(write=True) as txn:
        for number, three in enumerate(chosen):
            data = images[three[planes]].transpose(axes).tobytes()
            label = int(labels[three] @ np.array([100, 10, 1]))
            datum = Datum(channels=3, height=SIDE, width=SIDE, data=data, label=label)
            txn.put((key % number).encode(), bytes(datum))
    return path, images[chosen]


@with_mystery(make_colours)
@exercise(
    "core",
    hints=(
        "Settle the pixels on picture 0, whose key sorts first. Its 2,352 bytes have the shape "
        "`(3, 28, 28)`, `(28, 3, 28)` or `(28, 28, 3)`. Try each: move the axis of length 3 to the "
        "front with `np.moveaxis`, and draw the planes.",
        "Once you see three digits, transpose them if need be, and put them in the order 7, 2, 5 "
        "with a list as an index, such as `planes[[2, 0, 1]]`.",
        "Sort the keys by number: `int(key.split('_')[1])`, or `int(..., 16)` if some numbers "
        "have letters in them. Repair each record as you did the first, and `np.stack` them.",
    ),
)
def recover_colours(t: Trial) -> None:
    """Check putting a database's axes, colour planes and records back in order."""
    path, truth = t.mystery()
    with open_database(path) as db:
        keys, stored = list(db), np.stack([datum.array for datum in db.values()])
    by_number = sorted(keys, key=lambda key: (len(key), key))
    numbers = np.array([by_number.index(key) for key in keys])
    got = t.call(path)
    known = [
        Wrong(stored, _UNREPAIRED, "`Datum.array` believes the record's own sizes."),
        Wrong(
            stored[np.argsort(numbers)],
            "the pixels of each record are still scrambled",
            "The records are in order. Now compare the first with `digits[:3]`.",
        ),
        Wrong(
            truth[numbers],
            "the records are in the order of their keys",
            "The pictures are mended. But keys sort as text, in which `10` comes before `2`.",
        ),
    ]
    for planes in ([0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]):
        detail = "Picture 0 has the label 725, so its planes are a 7, a 2 and a 5."
        for pictures in (truth, truth[numbers]):
            known.append(Wrong(pictures[:, planes], "the planes are in the wrong order", detail))
    otherwise = "The shape should be `(40, 3, 28, 28)`, and picture 0 should equal `digits[:3]`."
    _expect_repaired(t, got, truth, *known, *_misoriented(truth[numbers]), otherwise=otherwise)


def make_weights(rng: Generator, folder: Path) -> tuple[Path, dict[str, Array]]:
    """Write a classifier's six arrays in the wrong order, and its scores for the witness."""
    chosen = _choose_digits(rng, 1000)
    x, labels = _mnist()[0][chosen].reshape(len(chosen), -1) / 255, _mnist()[1][chosen]
    gamma, beta = rng.uniform(0.9, 1.1, SIDE**2), rng.uniform(-0.1, 0.1, SIDE**2)
    mean, variance = x.mean(0), x.var(0)
    normal = (x - mean) / np.sqrt(variance + 0.001) * gamma + beta
    # With these, the highest score goes to the class whose average is nearest.
    kernel = np.stack([normal[labels == digit].mean(0) for digit in range(10)], axis=1)
    bias = -(kernel**2).sum(0) / 2
    names = ("gamma", "beta", "moving_mean", "moving_variance", "kernel", "bias")
    arrays = [a.astype("<f4") for a in (gamma, beta, mean, variance, kernel, bias)]
    by_columns = rng.integers(2)
    path = folder / "weights.bin"
    path.write_bytes(
        b"".join(arrays[i].tobytes("F" if by_columns else "C") for i in _wrong_order(rng, 6))
    )
    np.save(folder / "scores.npy", normal[0] @ kernel + bias)
    return path, dict(zip(names, arrays, strict=True))


@with_mystery(make_weights)
@exercise(
    "hard",
    hints=(
        "Read the plot from left to right, and write down the six names in the order in which you "
        "meet them. The bias is the one narrow spike far below the rest.",
        "Walk through that list with a running offset, and cut off as many numbers as each array "
        "has. Of the two arrays that are never negative and often 0, the mean is the taller.",
        "Try the kernel with `reshape(784, 10)` and with `reshape(784, 10, order='F')`. In the "
        "right one, `kernel[:, 0].reshape(28, 28)` looks like a 0, and the scores agree.",
    ),
)
def recover_weights(t: Trial) -> None:
    """Check cutting a file of raw numbers into a classifier's six arrays."""
    path, truth = t.mystery()
    got = t.call(path)
    if not isinstance(got, Mapping) or set(got) != set(truth):
        t.fail("the result is not a dict of the six arrays", f"Its keys are to be `{list(truth)}`.")
    for name, array in truth.items():
        if np.shape(got[name]) != array.shape:
            shapes = f"`{name}` has the shape `{np.shape(got[name])}`, not `{array.shape}`."
            t.fail("an array has the wrong shape", shapes)
    for name, array in truth.items():
        mine = np.asarray(got[name])
        if same(mine, array, 1e-6):
            continue
        if any(same(mine, other, 1e-6) for other in truth.values()):
            t.fail(
                "two arrays of one shape are confused",
                f"What you call `{name}` is a whole array, but another one. Compare their ranges.",
            )
        runs = [mine.astype("<f4").tobytes(order) for order in ("C", "F")]
        if array.tobytes("C") in runs or array.tobytes("F") in runs:
            detail = f"`{name}` has the right numbers in the wrong places."
            t.fail("C and Fortran order are mixed up", detail)
        if mine.any() and any(run in path.read_bytes() for run in runs):
            t.fail(
                "an array is cut from the wrong place",
                f"`{name}` is not where you took it from. Each array starts where the one before "
                "it ends, and the ten numbers of the bias count too.",
            )
        t.fail("the values are wrong", f"Your `{name}` is no run of the file's numbers.")


def make_chunks(rng: Generator, folder: Path) -> tuple[Path, Array]:
    """Write the chunks of one picture, end to end, with nothing to say what shape they have."""
    sheet = _sheet(_mnist()[0][_choose_digits(rng, 60, witnesses=0)], 6)
    # Cuts that fell between the digits would leave no trace in the picture.
    height, width = rng.choice([side for side in range(9, 46) if side % 7], 2, replace=False)
    padded = np.pad(sheet, [(0, -sheet.shape[0] % height), (0, -sheet.shape[1] % width)])
    chunks = padded.reshape(len(padded) // height, height, -1, width).swapaxes(1, 2)
    path = folder / "chunks.raw"
    path.write_bytes(chunks.tobytes())
    return path, sheet


@with_mystery(make_chunks)
@exercise(
    "hard",
    hints=(
        "Begin with a helper that assembles the sheet for a given chunk shape `(h, w)`. There are "
        "`down = math.ceil(168 / h)` rows of chunks, and `across = math.ceil(280 / w)` in each.",
        "Skip a shape unless `down * across * h * w` is the file's size. The bytes then have the "
        "shape `(down, across, h, w)`: exchange the middle axes, reshape to two axes, and crop.",
        "Skip a sheet whose sum is less than the file's: it has lost ink. Of the rest, take the "
        "least `np.abs(np.diff(sheet.astype(float), axis=k)).sum()`, added over both axes `k`.",
    ),
)
def recover_chunks(t: Trial) -> None:
    """Check finding an unknown chunk shape, in the student's own file and in others."""
    # Most are rare files. In 41, 77 and 398, several chunk shapes fit the size and lose no ink.
    # In 102 the ink reaches the last column. In 115 a smoother shape loses ink on the right only.
    for student in (None, *(f"neighbour {number}" for number in (0, 1, 2, 41, 77, 102, 115, 398))):
        path, truth = t.mystery(student)
        try:
            _expect_chunks_assembled(t, t.call(path), truth, np.fromfile(path, "u1"))
        except Mistake as mistake:
            if student is None:
                raise
            t.fail(
                "the answer does not solve every such file",
                f"Your own comes out right. On another student's, {mistake.headline}. "
                f"{mistake.detail}\nTo get that file, run `mystery({t.name!r}, {student!r})`.",
            )


def _expect_chunks_assembled(t: Trial, got: Any, truth: Array, stored: Array) -> None:
    """Require the true picture, and name padding that is left or ink that is lost."""
    as_stored = stored[: truth.size].reshape(truth.shape)
    if isinstance(got, np.ndarray) and got.ndim == 2 and not same(got, as_stored):
        if got.shape != truth.shape and same(got[: len(truth), : truth.shape[1]], truth):
            t.fail("the padding is still there", "The chunks are in place. Crop to 168 × 280.")
        unscaled = got.shape == truth.shape and got.max() == truth.max()
        if unscaled and got.sum(dtype=float) < truth.sum():
            t.fail(
                "some of the ink is lost",
                "Only padding may be cropped, and padding is zero. A chunk shape that loses ink "
                "is not the right one, however smooth its picture is.",
            )
    _expect_repaired(
        t,
        got,
        truth,
        Wrong(as_stored, _UNREPAIRED, "The file goes chunk by chunk, not row by row."),
        otherwise="The sheet is 168 × 280. Draw yours, and look for strokes that break at a seam.",
    )
