"""Exercises of lesson 07: the weights of a Keras model, their order and their layout."""

from typing import Any, Literal

import numpy as np

from colmajor.course._exercise import exercise
from colmajor.course._trial import Array, Trial, Wrong
from colmajor.course._verdict import Mistake

_ORDERS: tuple[Literal["C", "F"], ...] = ("C", "F")
_LAYERS: list[dict[str, tuple[int, ...]]] = [
    {"kernel": (2, 3), "bias": (3,)},
    {"kernel": (3, 8), "recurrent_kernel": (2, 8), "bias": (8,)},
    {"kernel": (2, 3, 5), "scale": (1,), "bias": (5,)},
]


@exercise(
    "warm-up",
    hints=(
        "The order is in `group.attrs[attribute]`, not in the group's own listing.",
        "Look at each element in turn. `isinstance(name, bytes)` tells you which kind it is.",
        "Build a list of `name.decode()` for the elements that are `bytes`, and `name` for the "
        "others.",
    ),
)
def recorded_names(t: Trial) -> None:
    import h5py

    cases = [
        ("layer_names", ["rows", "norm", "hidden"], h5py.string_dtype()),
        ("weight_names", ["dense/kernel:0", "dense/bias:0"], "S"),
        ("layer_names", ["layer_2", "layer_10", "größe"], "S"),
        ("weight_names", [], "f8"),  # as Keras writes it
    ]
    with h5py.File(t.folder / "model.h5", "w") as file:
        for number, (attribute, names, dtype) in enumerate(cases):
            group, encoded = file.create_group(f"model_{number}"), [n.encode() for n in names]
            group.attrs[attribute] = np.array(encoded, dtype)
            for name in names:
                group[name] = 0
            try:
                got = t.call(group, attribute)
            except Mistake as mistake:
                if "has no attribute 'decode'" in mistake.detail:
                    t.fail("only bytes can be decoded", f"These names are `str`.\n{mistake.detail}")
                if f"object '{attribute}' doesn't exist" in mistake.detail:
                    t.fail(
                        "an attribute is not a member of the group",
                        f"Look for it in the group's `.attrs`.\n{mistake.detail}",
                    )
                raise
            if not isinstance(got, list):
                t.fail("the result is not a list", f"Its type is `{type(got).__name__}`.")
            if any(isinstance(name, bytes) for name in got):
                t.fail(
                    "the names are still bytes",
                    "This file stores them so. Decode them. Their type is NumPy's own kind of "
                    "`bytes`, so test for it with `isinstance`, not with `type`.",
                )
            if any(str(name).startswith(("b'", "np.bytes_")) for name in got):
                t.fail(
                    "the bytes are quoted, not decoded",
                    f"Got `{got[0]}`. `str` shows a `bytes` object as Python would print it.",
                )
            alphabetical = "the names are in alphabetical order", "Keep the attribute's order."
            t.expect(
                got, names, Wrong(sorted(names), *alphabetical), Wrong(list(group), *alphabetical)
            )


@exercise(
    "core",
    hints=(
        "Start with `group` alone in the queue, and go on until the queue is empty.",
        "A member's name is only the last part of its path. Queue each group together with the "
        "path that leads to it.",
        'Start from `deque([("", group)])`, and take pairs off with `popleft`. Queue a group with '
        '`prefix + name + "/"`; for a dataset, add `prefix + name` to the result.',
    ),
)
def leaf_paths(t: Trial) -> None:
    import h5py

    t.forbid("visit", "visititems", "visit_links", "visititems_links")
    lstm = [f"rows/{way}/cell/{name}" for way in ("forward", "backward") for name in ("k", "b")]
    cases = {
        "/": ["a/x/deep", "a/y", "b", "c/z"],
        "/model": [*lstm, "top/kernel", "top/bias", "step", "norm/norm/gamma", "rows/state"],
        "/outer/inner": ["only"],
    }
    for number, (root, leaves) in enumerate(cases.items()):
        with h5py.File(t.folder / f"tree-{number}.h5", "w") as file:
            group = file.require_group(root)
            for leaf in leaves:
                group[leaf] = [1.0, 2.0]
            if number:
                group.create_group("dropout")  # a layer without weights
            got = t.call(group)
        depth_first = sorted(leaves)
        expected = sorted(depth_first, key=lambda path: path.count("/"))
        if isinstance(got, list) and "dropout" in got:
            t.fail("a group is counted as a leaf", "Only datasets are; a group may be empty.")
        if isinstance(got, list) and got != expected and sorted(map(str, got)) == depth_first:
            t.fail(
                "the walk is not breadth-first",
                f"The leaves are right, but came as `{got}`. Take groups from the front of the "
                "queue, and add them at the back: `pop()` and recursion both go deep first.",
            )
        relative = "the paths are not relative to the group"
        t.expect(
            got,
            expected,
            Wrong(
                [f"{root.rstrip('/')}/{path}" for path in expected],
                relative,
                "A dataset's `.name` is its whole path from the root.",
            ),
            Wrong([f"{root[1:]}/{path}" for path in expected], relative),
            Wrong([f"/{path}" for path in expected], "the paths start with a slash"),
            Wrong(
                [path.rpartition("/")[2] for path in expected],
                "only the last part of each path is kept",
                "Two layers may each have a `kernel`. Carry the path along with each group.",
            ),
            Wrong([path for path in expected if path.count("/") < 2], "the walk stops too early"),
            Wrong([path for path in expected if "/" not in path], "the walk stops too early"),
        )


@exercise(
    "warm-up",
    hints=(
        "The gates divide the last axis into four equal parts. How long is each?",
        '`"ifgo".index(gate)` says which part. A slice is a view.',
        "With `units = array.shape[-1] // 4`, part `k` runs from `k * units` to `(k + 1) * units`. "
        "`array[..., a:b]` slices the last axis of a matrix or of a vector.",
    ),
)
def gate_weights(t: Trial) -> None:
    for shape in ((3, 8), (5, 12), (8, 20), (12,)):
        array = t.array(shape, "f4")
        quarters = np.split(array, 4, axis=-1)
        for place in (1, 0, 2, 3):
            try:
                got = t.call(array, "ifgo"[place])
            except Mistake as mistake:
                if array.ndim == 1:
                    t.fail("it does not work for a bias", f"A bias has one axis.\n{mistake.detail}")
                raise
            rows = len(array) // 4
            t.expect(
                got,
                quarters[place],
                Wrong(
                    array[..., place::4],
                    "the gates are taken to be interleaved",
                    "Each gate's columns lie together, in one quarter of the last axis.",
                ),
                Wrong(
                    array[place * rows : (place + 1) * rows], "the first axis is cut, not the last"
                ),
                Wrong(
                    array[..., place * 2 : place * 2 + 2],
                    "it works for two units only",
                    "The number of units is a quarter of the length of the last axis.",
                ),
                *(
                    Wrong(quarter, "this is another gate", "Keras's order is i, f, g, o.")
                    for quarter in quarters
                ),
            )
            t.expect_view(got, array)


def _joined(arrays: Any, order: Literal["C", "F", "K"]) -> Array:
    return np.concatenate([array.ravel(order) for array in arrays])


@exercise(
    "core",
    hints=(
        "First make each array one-dimensional, then join the pieces.",
        "A dictionary keeps its order, so `arrays.values()` is already right. `ravel` takes the "
        "order of the elements.",
        "Give `np.concatenate` the list of `array.ravel(order)`, and convert the result to "
        "`np.float32`.",
    ),
)
def flatten_weights(t: Trial) -> None:
    for shapes, dtype, layout in zip(_LAYERS, ("f4", "f8", "f4"), "CCF", strict=True):
        arrays = {
            name: t.array(shape, dtype, "F" if layout == "F" else "C") + 100 * number
            for number, (name, shape) in enumerate(shapes.items())
        }
        for order, other in zip(_ORDERS, _ORDERS[::-1], strict=True):
            got = t.call(dict(arrays), order)
            t.expect(
                got,
                _joined(arrays.values(), order),
                Wrong(
                    _joined(arrays.values(), other),
                    "the elements are in the other order",
                    "Flatten each array in the `order` asked for, however it lies in memory.",
                ),
                Wrong(
                    _joined([arrays[name] for name in sorted(arrays)], order),
                    "the arrays are in alphabetical order",
                    "That is the listing order again. Keep the dictionary's.",
                ),
            )
            t.expect_dtype(got, "f4")


@exercise(
    "core",
    hints=(
        "Keep an offset, which starts at 0. How many elements does each shape take?",
        "A slice of a vector is a view, and so is a `reshape` of that slice, in either order.",
        "For each shape, slice `np.prod(shape)` elements from the offset, reshape them with "
        "`order=order`, and add their number to the offset.",
    ),
)
def unflatten_weights(t: Trial) -> None:
    for layer in _LAYERS:
        shapes = list(layer.values())
        sizes = [int(np.prod(shape)) for shape in shapes]
        vector = t.array((sum(sizes),), "f4")
        starts = np.cumsum([0, *sizes[:-1]]).tolist()
        for order, other in zip(_ORDERS, _ORDERS[::-1], strict=True):
            got = t.call(vector, list(shapes), order)
            if not isinstance(got, list | tuple) or len(got) != len(shapes):
                t.fail("the result is not a list with an array for each shape")
            for k, (shape, start, size) in enumerate(zip(shapes, starts, sizes, strict=True)):
                piece, previous = vector[start : start + size], sizes[k - 1] if k else 0
                t.expect(
                    got[k],
                    piece.reshape(shape, order=order),
                    Wrong(
                        piece.reshape(shape, order=other),
                        "the elements are in the other order",
                        "`reshape` has to be told the order in which the vector was written.",
                    ),
                    Wrong(piece, "the pieces are still flat", f"This one's shape is `{shape}`."),
                    Wrong(
                        vector[:size].reshape(shape, order=order),
                        "every array starts at the beginning of the vector",
                        "Each starts where the one before it ends.",
                    ),
                    Wrong(
                        vector[previous : previous + size].reshape(shape, order=order),
                        "the offset does not add up",
                        "It is the total size of all the arrays before, not only of the last.",
                    ),
                )
                t.expect_view(got[k], vector)


@exercise(
    "hard",
    hints=(
        "First write `batch_norm(x, ...)` as `x * scale + shift`, with two vectors that do not "
        "depend on `x`.",
        "Then `(x * scale + shift) @ kernel + bias` is `(x * scale) @ kernel`, plus a constant. "
        "Input `i` meets row `i` of the kernel.",
        "`scale` is `gamma / np.sqrt(variance + 0.001)`, and `shift` is `beta - mean * scale`. "
        "Multiply the kernel by `scale[:, None]`; add `shift @ kernel`, with the old kernel, to "
        "the bias.",
    ),
)
def fold_batch_norm(t: Trial) -> None:
    for inputs, outputs in ((3, 4), (5, 2), (7, 9)):
        gamma, beta, mean = t.rng.uniform(0.5, 2, (3, inputs))
        variance = t.rng.uniform(0.01, 0.1, inputs)
        kernel, bias = t.rng.normal(size=(inputs, outputs)), t.rng.normal(size=outputs)
        norm = [gamma.copy(), beta.copy(), mean.copy(), variance.copy()]
        try:
            got = t.call(norm, kernel, bias)
        except Mistake as mistake:
            if "could not be broadcast" in mistake.detail:
                t.fail(
                    "a vector meets the wrong axis",
                    "The four vectors have an element for each row of the kernel, but NumPy lines "
                    f"a vector up with the columns. The bias has one for each column.\n"
                    f"{mistake.detail}",
                )
            raise
        if not np.array_equal(norm, [gamma, beta, mean, variance]):
            t.fail("the answer changes its input", "The arrays of `norm` belong to the caller.")
        if not isinstance(got, tuple | list) or len(got) != 2:
            t.fail("the result is not a pair", "Return the new kernel, and then the new bias.")
        scale = gamma / np.sqrt(variance + 0.001)
        shift, scaled = beta - mean * scale, scale[:, None] * kernel
        slips = {
            "epsilon is left out": gamma / np.sqrt(variance),
            "epsilon belongs under the square root": gamma / (np.sqrt(variance) + 0.001),
            "the square root is missing": gamma / (variance + 0.001),
            "gamma is left out": 1 / np.sqrt(variance + 0.001),
        }
        t.expect(
            got[0],
            scaled,
            *(Wrong(slip[:, None] * kernel, headline) for headline, slip in slips.items()),
            tolerance=1e-4,
        )
        t.expect(
            got[1],
            shift @ kernel + bias,
            Wrong(
                shift @ scaled + bias,
                "the shift is scaled twice",
                "The shift goes through the old kernel, not the new one.",
            ),
            Wrong(
                (beta - mean) @ kernel + bias, "the mean is not scaled", "It is subtracted first."
            ),
            Wrong(beta @ kernel + bias, "the mean is left out"),
            Wrong(shift @ kernel, "the old bias is left out"),
            Wrong(
                bias, "the bias is unchanged", "`beta` and `mean` add a constant to each output."
            ),
            tolerance=1e-4,
        )
