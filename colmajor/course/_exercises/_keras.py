"""Exercises of lesson 07: the weights of a Keras model, their order and their layout."""

import itertools
import math
from typing import Any, Literal

import numpy as np

from colmajor.course._checker.exercise import exercise
from colmajor.course._checker.trial import OneOf, Trial, Wrong
from colmajor.course._checker.values import Array

_ORDERS: tuple[Literal["C", "F"], ...] = ("C", "F")
_LAYERS: list[dict[str, tuple[int, ...]]] = [
    {"kernel": (2, 3), "bias": (3,)},
    {"kernel": (3, 8), "recurrent_kernel": (2, 8), "bias": (8,)},
    {"kernel": (2, 3, 4, 5), "scale": (1,), "bias": (5,)},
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
    """Check reading a list of names from an attribute, whether stored as text or as bytes."""
    import h5py

    t.explain_error(
        "has no attribute 'decode'", "only bytes can be decoded", "These names are `str`."
    )
    t.explain_error(
        "_names' doesn't exist",
        "an attribute is not a member of the group",
        "Look for it in the group's `.attrs`.",
    )
    cases = [
        ("layer_names", ["rows", "norm", "hidden"], h5py.string_dtype()),
        ("weight_names", ["kernel:0", "bias:0"], "S"),
        ("layer_names", ["layer_2", "layer_10", "größe"], "S"),
        ("weight_names", [], "f8"),  # as Keras writes it
    ]
    for attribute, names, dtype in t.each(cases):
        with h5py.File(t.folder / "model.h5", "w") as file:
            group = file.create_group("model")
            group.attrs[attribute] = np.array([name.encode() for name in names], dtype)
            group.update(dict.fromkeys(names, 0))
            stored = list(group.attrs[attribute])
            got = t.call(group, attribute)
        t.expect(
            got,
            names,
            Wrong(
                stored,
                "the names are still bytes",
                "This file stores them so. Decode them. Their type is NumPy's own kind of `bytes`, "
                "so test for it with `isinstance`, not with `type`.",
            ),
            Wrong(
                list(map(str, stored)),
                "the bytes are quoted, not decoded",
                "`str` shows a `bytes` object as Python would print it.",
            ),
            Wrong(sorted(names), "the names are in alphabetical order", "Keep the recorded one."),
        )
        t.expect_type(got, list)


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
    """Check listing the datasets under a group, breadth first."""
    import h5py

    t.forbid(".visit", ".visititems", ".visit_links", ".visititems_links", "h5py.visit")
    lstm = [f"rows/{way}/cell/{name}" for way in ("backward", "forward") for name in ("b", "k")]
    top = ["top/bias", "top/kernel", "top/model/step"]  # the group's own name comes again
    trees = [
        ("/", ["a/x/deep", "a/y", "b", "c/z"]),
        ("/model", ["norm/norm/gamma", *lstm, "rows/state", "step", *top]),
        ("/outer/inner", ["z", "y/b", "norm", "a/c"]),  # "n" is in the group's name too
    ]
    for root, leaves in t.each(trees):
        with h5py.File(t.folder / "tree.h5", "w") as file:
            # A group that tracks its order lists its members as they were made, not by name.
            group = file[root] if root == "/" else file.create_group(root, track_order=True)
            group.update({leaf: [1.0, 2.0] for leaf in leaves})
            group.create_group("dropout")  # a layer without weights
            got = t.call(group)
        expected = sorted(leaves, key=lambda path: path.count("/"))
        relative = "the paths are not relative to the group"
        t.expect(
            got,
            expected,
            Wrong(
                [f"{root.rstrip('/')}/{path}" for path in expected],
                relative,
                "A dataset's `.name` is its whole path from the root.",
            ),
            Wrong([f"{root}/{path}".lstrip("/") for path in expected], relative),
            Wrong(
                OneOf([leaves, _depth_first(leaves)]),
                "the walk is not breadth-first",
                "Take groups from the front of the queue, and add them at the back: `pop()` "
                "and recursion both go deep first.",
            ),
            Wrong([f"/{path}" for path in expected], "the paths start with a slash"),
            Wrong(
                [path.rpartition("/")[2] for path in expected],
                "only the last part of each path is kept",
                "Two layers may each have a `kernel`. Carry the path along with each group.",
            ),
            Wrong(
                ["/".join(path.split("/")[-2:]) for path in expected],
                "the paths of deep leaves lack their beginning",
                "Queue each group with the whole path that leads to it, not only with its name.",
            ),
            Wrong([path for path in expected if path.count("/") < 2], "the walk stops too early"),
            Wrong([path for path in expected if "/" not in path], "the walk stops too early"),
            otherwise="a group is counted as a leaf" if "'dropout'" in repr(got) else "",
        )


def _depth_first(leaves: list[str], depth: int = 0) -> list[str]:
    """Return the order of a walk with a stack: a group's datasets, then its groups, last first."""
    below = (path for path in leaves if path.count("/") > depth)
    groups = [list(paths) for _, paths in itertools.groupby(below, lambda p: p.split("/")[depth])]
    own = [path for path in leaves if path.count("/") == depth]
    return own + [path for paths in groups[::-1] for path in _depth_first(paths, depth + 1)]


def _flattened(arrays: Any, order: Literal["C", "F"]) -> Array:
    return np.concatenate([array.ravel(order) for array in arrays], dtype="f4")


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
    """Check joining a layer's arrays into one float32 vector, in either order."""
    t.explain_error(
        "'str' object has no attribute",
        "a name is taken for an array",
        "A loop over a dictionary gives its keys. The arrays are its `.values()`.",
    )
    layers = zip(_LAYERS, ("f4", "f8", "f4"), ("C", "C", "F"), strict=True)
    for (shapes, dtype, layout), order in t.each(itertools.product(layers, _ORDERS)):
        arrays = {
            name: t.array(shape, dtype, "F" if layout == "F" else "C") / 4 - 100 * number
            for number, (name, shape) in enumerate(shapes.items())
        }
        got = t.call(dict(arrays), order)
        t.expect(
            got,
            _flattened(arrays.values(), order),
            Wrong(
                OneOf(_flattened(arrays.values(), other) for other in _ORDERS),
                "the elements are in the other order",
                "Flatten each array in the `order` asked for, however it lies in memory.",
            ),
            Wrong(
                _flattened([arrays[name] for name in sorted(arrays)], order),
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
    """Check cutting a vector back into views of the given shapes."""
    for layer, order in t.each(itertools.product(_LAYERS, _ORDERS)):
        shapes = list(layer.values())
        sizes = [math.prod(shape) for shape in shapes]
        vector, starts = t.array((sum(sizes),), "f4"), [0, *itertools.accumulate(sizes[:-1])]
        got = t.call(vector, list(shapes), order)
        t.expect(
            got,
            _split_vector(vector, starts, shapes, order),
            Wrong(
                OneOf(_split_vector(vector, starts, shapes, other) for other in _ORDERS),
                "the elements are in the other order",
                "`reshape` has to be told the order in which the vector was written.",
            ),
            Wrong(np.split(vector, starts[1:]), "the pieces are still flat"),
            Wrong(
                _split_vector(vector, [0] * len(shapes), shapes, order),
                "every array starts at the beginning of the vector",
                "Each starts where the one before it ends.",
            ),
            Wrong(
                _split_vector(vector, [0, *sizes[:-1]], shapes, order),
                "the offset does not add up",
                "It is the total size of all the arrays before, not only of the last.",
            ),
        )
        t.expect_type(got, list)
        for array in got:
            t.expect_view(array, vector)


def _split_vector(
    vector: Array, starts: list[int], shapes: list[tuple[int, ...]], order: Literal["C", "F"]
) -> list[Array]:
    """Return a view of the vector for each start and shape."""
    places = zip(starts, shapes, strict=True)
    return [vector[at:][: math.prod(shape)].reshape(shape, order=order) for at, shape in places]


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
    """Check taking one gate's quarter of an LSTM's kernel or bias, as a view."""
    t.explain_error(
        "slice indices must be integers",
        "the ends of a slice are not integers",
        "`/` always gives a float, and `//` an integer.",
    )
    usual = itertools.product([(3, 8), (5, 12), (8, 20), (12,)], (1, 0, 2, 3))
    for shape, place in itertools.chain(t.each(usual), t.each([((3, 4), 2), ((13, 8), 1)])):
        array, rows = t.array(shape, "f4"), shape[0] // 4
        quarters, units = np.split(array, 4, axis=-1), shape[-1] // 4
        t.suspect("it does not work for a bias", "A bias has one axis.", when=array.ndim == 1)
        got = t.call(array, "ifgo"[place])
        t.expect(
            got,
            quarters[place],
            Wrong(
                array[..., place::4],
                "the gates are taken to be interleaved",
                "Each gate's columns lie together, in one quarter of the last axis.",
            ),
            Wrong(quarters[place][..., :-1], "the last column is missing"),
            Wrong(
                array[..., place : place + units],
                "the gate's number is taken for its first column",
                "Each gate before it has `units` columns.",
            ),
            Wrong(
                array[..., place * units : units], "the slice ends at its length, not at its end"
            ),
            Wrong(
                array[..., place * rows : (place + 1) * rows],
                "the units are counted along the first axis",
                "They are a quarter of the last.",
            ),
            Wrong(array[place * rows : (place + 1) * rows], "the first axis is cut, not the last"),
            Wrong(
                array[..., place * 2 : place * 2 + 2],
                "it works for two units only",
                "The number of units is a quarter of the length of the last axis.",
            ),
            Wrong(OneOf(quarters), "this is another gate", "Keras's order is i, f, g, o."),
        )
        t.expect_view(got, array)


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
    """Check folding a batch normalisation into the dense layer after it."""
    t.explain_error(
        "could not be broadcast",
        "a vector meets the wrong axis",
        "The four vectors have an element for each row of the kernel, but NumPy lines a "
        "vector up with the columns. The bias has one for each column.",
    )
    for inputs, outputs in t.each([(3, 4), (5, 2), (7, 9), (13, 1)]):
        gamma, beta, mean = t.rng.uniform(0.5, 2, (3, inputs))
        if inputs > 3:  # training can turn an input over, or switch it off
            gamma[:2] = -1.5, 0
        variance = t.rng.uniform(0.01, 0.1, inputs)
        kernel, bias = t.rng.normal(size=(inputs, outputs)), t.rng.normal(size=outputs)
        got = t.call([gamma, beta, mean, variance], kernel, bias)
        t.expect_items(got, "the new kernel", "the new bias")
        scale = gamma / np.sqrt(variance + 0.001)
        shift, scaled = beta - mean * scale, scale[:, None] * kernel
        slips = {
            "epsilon is left out": gamma / np.sqrt(variance),
            "epsilon belongs under the square root": gamma / (np.sqrt(variance) + 0.001),
            "the square root is missing": gamma / (variance + 0.001),
            "the square root is multiplied, not divided by": gamma * np.sqrt(variance + 0.001),
            "the kernel is unchanged": np.ones(inputs),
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
            Wrong((beta + mean * scale) @ kernel + bias, "the mean is added, not subtracted"),
            Wrong((shift - beta) @ kernel + bias, "beta is left out"),
            Wrong(shift @ kernel, "the old bias is left out"),
            Wrong(
                bias, "the bias is unchanged", "`beta` and `mean` add a constant to each output."
            ),
            tolerance=1e-4,
        )
