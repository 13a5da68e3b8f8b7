"""Exercises of lesson 11: PyTorch's strides and axis orders, bfloat16 and safetensors."""

import itertools
import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from colmajor.course._checker.exercise import exercise
from colmajor.course._checker.trial import OneOf, Trial, Wrong
from colmajor.course._checker.values import Array

_LIBRARIES = ("torch", "ml_dtypes", "safetensors", "colmajor")


@exercise(
    "warm-up",
    hints=(
        "`a.strides` counts bytes, and `a.itemsize` says how many bytes an element takes.",
        "Look at every stride before you return anything. Zero is not negative.",
        "Raise `ValueError` if `any(s < 0 for s in a.strides)`. Otherwise make a tuple of "
        "`s // a.itemsize` for each stride `s`.",
    ),
)
def element_strides(t: Trial) -> None:
    """Check converting strides from bytes to elements, and refusing a negative one."""
    t.forbid("torch")
    cube = t.array((2, 3, 5), "i2")
    arrays = [t.array((3, 4), "f4"), t.array((5, 2), "f8", "F"), cube.transpose(2, 0, 1)]
    arrays += [cube[:, 1:, ::2], t.array((7,), "u1"), np.broadcast_to(cube[0, 0], (3, 5))]
    for a in t.each([*arrays, np.zeros((4, 5), "c8")]):
        t.suspect("a stride of 0 is allowed", "Only a negative one is not.", when=0 in a.strides)
        got = t.call(a)
        t.expect(
            got,
            tuple(stride // a.itemsize for stride in a.strides),
            Wrong(a.strides, "these strides count bytes", "PyTorch's count elements."),
            Wrong(
                [math.prod(a.shape[axis + 1 :]) for axis in range(a.ndim)],
                "these are the strides of a contiguous copy",
                "The tensor shares the array's memory, so start from `a.strides`, not the shape.",
            ),
            Wrong(
                OneOf([s // size for s in a.strides] for size in (4, 8)),
                "it works for one dtype only",
            ),
        )
        t.expect_type(got, tuple, of=int)
    for a in (cube[::-1], cube[:, ::-1], cube[::-1, ::-1], t.array((3, 4), "u1")[:, ::-1]):
        detail = f"This array's strides are `{a.strides}`."
        t.refuses(ValueError, a, headline="a negative stride is let through", detail=detail)


def _tensors() -> Iterator[Array]:
    """Yield arrays of single bytes, whose strides therefore count elements."""
    cube, batch = np.zeros((2, 3, 4), "u1"), np.zeros((2, 3, 4, 5), "u1")
    yield from (cube, cube.transpose(2, 0, 1), cube.T, cube[..., ::2], cube[..., :3], cube[:, :2])
    yield from (batch, batch.transpose(0, 3, 1, 2), batch[:, :, 1:], batch[::2], batch[:, 1:])
    yield from (cube[:, :1], cube[:1].transpose(1, 0, 2), cube[..., :1], cube[:, None])
    yield from (np.broadcast_to(cube[0, 0], (2, 3, 4)), cube[:1, :1], cube[:, :1].swapaxes(0, 1))
    yield batch.swapaxes(1, 2)  # the outer axes fit, and the inner ones do not
    yield np.lib.stride_tricks.sliding_window_view(cube[0], 3, axis=1)  # its rows overlap


Axis = tuple[int, int]  # a length and a stride


def _joins(outer: Axis, inner: Axis) -> bool:
    """Tell whether two neighbouring axes can be merged."""
    return outer[1] == inner[0] * inner[1]


def _mergeable(axes: list[Axis], test: Callable[[Axis, Axis], bool] = _joins) -> list[bool]:
    """Return the test's result for each two neighbours among the axes that are longer than 1."""
    return [test(*pair) for pair in itertools.pairwise(axis for axis in axes if axis[0] > 1)]


@exercise(
    "core",
    hints=(
        "Only the axes from `first` to `last` matter, and of those only the ones longer than 1.",
        "List those axes as pairs of a length and a stride. Then compare each with the next.",
        "For each two neighbours in that list, the first one's stride must equal the second "
        "one's stride times the second one's length. `zip(axes, axes[1:])` gives the neighbours.",
    ),
)
def can_merge(t: Trial) -> None:
    """Check telling whether a run of axes can be merged without a copy."""
    t.forbid("torch")
    runs = (
        (a, first, last)
        for a in _tensors()
        for first, last in itertools.combinations_with_replacement(range(a.ndim), 2)
    )
    for a, first, last in t.each(sorted(runs, key=lambda run: run[1] == run[2])):
        axes = list(zip(a.shape, a.strides, strict=True))
        run = axes[first : last + 1]
        pairs, joins = list(itertools.pairwise(run)), _mergeable(run)
        rule = "The outer stride must equal the inner stride times the inner length."
        false_rules: dict[str, Callable[[Axis, Axis], bool]] = {
            "the outer axis's length is used": lambda x, y: x[1] == x[0] * y[1],
            "the rule is that of F order": lambda x, y: _joins(y, x),
            "the inner stride is taken to be 1": lambda x, y: x[1] == y[0],
            "a gap between the rows is let through": lambda x, y: x[1] >= y[0] * y[1],
            "it is enough that the strides fall": lambda x, y: x[1] > y[1],
        }
        t.expect(
            t.call(a.shape, a.strides, first, last),
            all(joins),
            Wrong(
                all(_joins(*pair) for pair in pairs),
                "an axis of length 1 is to be passed over",
                "Its stride is never used, so it may be anything.",
            ),
            Wrong(
                all(x[0] == 1 or y[0] == 1 or _joins(x, y) for x, y in pairs),
                "the axes on either side of a length of 1 are not compared",
                "Once that axis is left out, they are neighbours.",
            ),
            Wrong(all(_mergeable(run[:-1])), "the axis `last` is left out", "It is merged too."),
            Wrong(all(_mergeable(run[1:])), "the axis `first` is left out", "It is merged too."),
            Wrong(all(_mergeable(axes[first : last + 2])), "the axis after `last` is compared too"),
            Wrong(all(_mergeable(axes[: last + 1])), "the axes before `first` are compared too"),
            Wrong(
                OneOf([a.flags.c_contiguous, all(_mergeable(axes))]),
                "a view does not need the whole tensor to be contiguous",
                "Only the axes that are merged matter.",
            ),
            Wrong(all(joins[:1]), "only the first two axes are compared"),
            Wrong(all(joins[-1:]), "only the last two axes decide", "One misfit is enough."),
            Wrong(any(joins), "one pair that fits is taken to be enough", "Every pair must."),
            *(
                Wrong(all(_mergeable(run, test)), words, rule)
                for words, test in false_rules.items()
            ),
        )


@exercise(
    "core",
    hints=(
        "A copy in C order makes the last axis the fastest. Which axis do you want to be that?",
        "Three steps: put the axes in the order N, H, W, C; make that contiguous; put them back.",
        "`np.ascontiguousarray(x.transpose(0, 2, 3, 1))` has the right memory, and copies only "
        "if it must. In it the channels are axis 3: transpose again to make them axis 1.",
    ),
)
def to_channels_last(t: Trial) -> None:
    """Check moving a batch's channels last in memory, while its shape stays NCHW."""
    t.forbid("torch")
    batches = [t.array((2, 3, 4, 5), "f4"), t.array((3, 2, 5, 7), "u1", "F")]
    batches += [t.array((2, 5, 4, 3), "i2").transpose(0, 3, 1, 2)]  # channels last already
    batches += [t.array((2, 5, 8, 3), "f8").transpose(0, 3, 1, 2)[..., ::2]]  # nearly so
    batches += [t.array((2, 5, 4, 6), "u1").transpose(0, 3, 1, 2)[:, ::2]]  # with even gaps
    batches += [t.array((2, 5, 4, 3), "u1", "F").transpose(0, 3, 1, 2)]  # the reverse order
    batches += [t.array((2, 1, 3, 5), "f4")]  # with one channel, the two formats are one
    batches += [t.exacting((1, 3, 5, 9))]
    for x in t.each(batches):
        nhwc, got = x.transpose(0, 2, 3, 1), t.call(x)
        t.expect(
            got,
            x,
            Wrong(
                nhwc,
                "the shape has changed",
                "That is an NHWC tensor. `channels_last` moves the memory, and keeps the indices.",
            ),
            Wrong(
                nhwc.reshape(x.shape),
                "a reshape does not move an axis back",
                "It cuts the same sequence in new places. Use a second transpose.",
            ),
            Wrong(
                nhwc.transpose(0, 2, 3, 1),
                "the same transpose twice does not undo itself",
                "After the first, the channels are axis 3, the rows 1 and the columns 2.",
            ),
        )
        t.expect_dtype(got, x.dtype)
        if not got.transpose(0, 2, 3, 1).flags.c_contiguous:
            _, channels, height, width = x.shape
            wanted = (height * width * channels, 1, width * channels, channels)
            t.fail(
                "the memory is not in the order N, H, W, C",
                f"In elements, the strides are `{tuple(s // x.itemsize for s in got.strides)}`. "
                f"They should be `{wanted}`.",
            )
        if nhwc.flags.c_contiguous and not np.shares_memory(got, x):
            t.fail("the copy is needless", "The memory of this `x` is in that order already.")


@exercise(
    "core",
    hints=(
        "The kernel's first axis is three axes that were merged. In which order?",
        "Split that axis with `reshape`, move the axes with `transpose`, and merge them again.",
        "`kernel.reshape(height, width, channels, -1)` has the axes H, W, C, outputs. PyTorch "
        "wants outputs, C, H, W, and then the last three merged.",
    ),
)
def weight_after_flatten(t: Trial) -> None:
    """Check reordering a dense kernel from Keras's flattened HWC to PyTorch's CHW."""
    t.forbid("torch")
    sizes = [(2, 3, 2, 1), (2, 3, 5, 4), (5, 2, 3, 7), (3, 4, 1, 2)]
    for height, width, channels, outputs in t.each(sizes):
        shape = (height * width * channels, outputs)
        kernel = t.array(shape, "f4") if outputs < 7 else t.array(shape, "f8", "F") / -7
        split = kernel.reshape(height, width, channels, outputs)
        right = split.transpose(3, 2, 0, 1).reshape(outputs, -1)
        as_chw = kernel.T.reshape(outputs, channels, height, width)
        t.expect(
            t.call(kernel, height, width, channels),
            right,
            Wrong(
                kernel.T,
                "the inputs are still in Keras's order",
                "The transpose gives the right shape, but each row still runs H, W, C.",
            ),
            Wrong(right.T, "the result is transposed", "PyTorch has a row for each output."),
            Wrong(
                split.T.reshape(outputs, -1),
                "height and width are exchanged",
                "`.T` reverses all the axes, which gives C, W, H.",
            ),
            Wrong(
                as_chw.transpose(0, 2, 3, 1).reshape(outputs, -1),
                "this goes from PyTorch's order to Keras's",
                "Split the axis in the order that it has now: height, width, channels.",
            ),
            Wrong(split.transpose(3, 2, 0, 1), "the three axes are not merged again"),
            Wrong(kernel.reshape(outputs, -1), "a reshape is not a transpose"),
        )


def _as_float32(bits: Array) -> Array:
    """Return the float32 values whose upper halves are these bits."""
    return np.asarray(bits.astype("u4") << 16).view(np.float32)


@exercise(
    "warm-up",
    hints=(
        "The 16 bits are the upper half of a float32. What should the lower half be?",
        "Make room first: a `uint16` that is shifted left by 16 has nothing left.",
        "Convert to `uint32` with `astype`, shift left by 16, and `view` the result as `float32`.",
    ),
)
def from_bfloat16(t: Trial) -> None:
    """Check widening the bits of bfloat16 values to float32."""
    t.forbid(*_LIBRARIES)
    matrix = t.rng.integers(0x3000, 0x5000, (3, 5), "u2")
    extremes = np.array([0x7F7F, 0x0001, 0xFF80, 0x7FC0, 0x8000, 0], "u2")[:, None]
    for bits in t.each([np.array([0x3F80, 0xC020, 0x4049], "u2"), matrix, matrix.T, extremes]):
        got = t.call(bits)
        t.expect(
            got,
            _as_float32(bits),
            Wrong(
                bits.view("f2"), "bfloat16 is not float16", "They divide their bits differently."
            ),
            Wrong(bits, "the bits are converted, not relabelled", "`view` keeps the bits."),
            Wrong(
                bits.astype("u4") << 16,
                "the bits are never read as a float",
                "They are in the right place. `view` relabels them, where `astype` converts.",
            ),
            Wrong(bits.astype("u4").view("f4"), "the bits are in the lower half"),
            Wrong((bits.astype("u4") << 2).view("f4"), "a shift counts bits, not bytes"),
            Wrong(np.zeros(bits.shape), "every result is zero", "Widen before you shift."),
        )
        t.expect_dtype(got, "f4")


@exercise(
    "hard",
    hints=(
        "View the floats as `uint32`. The lower 16 bits say which way to go: 0x8000 is half way.",
        "Add something before you shift right by 16, so that the upper half goes up by one just "
        "when it should. A carry into the exponent is right, and the sign looks after itself.",
        "Adding 0x7FFF carries when the lower half is more than 0x8000. Add the last bit of the "
        "upper half too, `(bits >> 16) & 1`, and a tie carries only if that half is odd.",
    ),
)
def to_bfloat16(t: Trial) -> None:
    """Check rounding float32 to bfloat16, with ties going to the even neighbour."""
    import ml_dtypes

    t.forbid(*_LIBRARIES)
    uppers = np.array([[0x3F80], [0x3F81], [0x3F82], [0xC0FF], [0xC100], [0x7F7F], [0]], "u4")
    edges = (uppers << 16 | np.array([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], "u4")).view("f4")
    simple = np.array([1, -2.5, 0.1], "f4"), np.array([257, 259, 261], "f4")
    spread = t.rng.normal(size=(5, 3)).astype("f4").T
    for x in t.each([*simple, spread, edges, np.array([[np.inf, -np.inf, -0.0]], "f4")]):
        bits, got = x.view("u4"), t.call(x)
        ties = "a tie does not go to the even neighbour"
        t.expect(
            got,
            x.astype(ml_dtypes.bfloat16).view("u2"),
            Wrong(bits >> 16, "the lower half is cut off, not rounded"),
            Wrong((bits + 0x8000) >> 16, ties, "Here every tie goes away from zero."),
            Wrong((bits + 0x7FFF) >> 16, ties, "Here every tie goes towards zero."),
            Wrong((bits + 0x8000 - (bits >> 16 & 1)) >> 16, ties, "Here it goes to the odd one."),
            Wrong((bits + 0xFFFF) >> 16, "every value is rounded away from zero"),
            Wrong(bits & 0xFFFF, "this is the lower half", "A bfloat16 is the upper one."),
            Wrong(x.astype("f2").view("u2"), "bfloat16 is not float16"),
        )
        t.expect_dtype(got, "u2")


def _save(path: Path, tensors: dict[str, Array], note: str) -> Path:
    """Write a safetensors file whose header lists the tensors by name, not by place."""
    entries: dict[str, object] = {"__metadata__": {"note": note}} if note else {}
    end = 0
    for name, a in tensors.items():
        start, end = end, end + a.nbytes
        kind = f"{a.dtype.kind.upper()}{8 * a.itemsize}"
        entries[name] = {"dtype": kind, "shape": a.shape, "data_offsets": [start, end]}
    header = json.dumps(entries, sort_keys=True, ensure_ascii=False).encode()
    header += b" " * (-len(header) % 8)
    parts = [len(header).to_bytes(8, "little"), header, *(a.tobytes() for a in tensors.values())]
    path.write_bytes(b"".join(parts))
    return path


@exercise(
    "core",
    hints=(
        "Three reads will do: the 8 bytes of the length, the header, and the tensor's own bytes.",
        "`json.loads` takes bytes. The `data_offsets` count from the end of the header, which is "
        "at 8 plus its length.",
        "`file.seek(8 + length + begin)`, read `end - begin` bytes, and give them to "
        '`np.frombuffer`, with the dtype from a dictionary such as `{"F32": "<f4", ...}`.',
    ),
)
def read_tensor(t: Trial) -> None:
    """Check reading one tensor of a safetensors file, without loading the others."""
    t.forbid(*_LIBRARIES)
    tensors = {
        "steps": -t.array((3,), "<i8"),
        "weight": t.array((2, 3), "<f4") / 4,
        "scale": np.array(0.5, "<f4"),
        "größe": t.array((2, 3, 2), "<f2"),
        "mask": t.array((5,), "u1") + 200,
        "kernel": t.array((1, 3, 1), "<f4"),
        "count": t.exacting((1,)),
    }
    for name, note in t.each(itertools.product(tensors, ("", "a long note " * 30))):
        right = tensors[name]
        path = t.folder / ("noted.safetensors" if note else "model.safetensors")
        if not path.exists():  # Windows cannot write to a file that an earlier result maps
            _save(path, tensors, note)
        got = t.call(path, name)
        if not right.ndim and isinstance(got, np.generic):
            got = np.asarray(got)
        data = path.read_bytes()
        start = 8 + int.from_bytes(data[:8], "little")
        begin = json.loads(data[8:start])[name]["data_offsets"][0]
        slips = {
            "the offsets are counted from the start of the file": begin,
            "the 8 bytes of the length are not counted": start - 8 + begin,
            "every tensor is read from the start of the data": start,
        }
        t.expect(
            got,
            right,
            Wrong(right.ravel(), "the tensor is still flat", "The header gives its shape."),
            Wrong(right.squeeze(), "the axes of length 1 are lost", "They are part of the shape."),
            *(
                Wrong(np.ndarray(right.shape, right.dtype, data, offset), headline)
                for headline, offset in slips.items()
            ),
        )
        t.expect_dtype(got, right.dtype)
    filler = np.zeros(2**19, "<f4")
    large = {"before": filler, "bias": tensors["weight"], "after": filler}
    path = _save(t.folder / "large.safetensors", large, "a long note " * 6000)
    t.expect(t.call(path, "bias", memory=1_500_000), large["bias"])
