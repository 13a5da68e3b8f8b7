"""Small files, selections and comparisons for the tests of HDF5."""

from pathlib import Path

import h5py
import numpy as np
from hypothesis import strategies as st


def write_file(path, **members):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, value in members.items():
            file[name] = value


def write_virtual(path, source):
    """Its x is the four numbers of the source's x, or -1."""
    layout = h5py.VirtualLayout((4,), "<i4")
    layout[:] = h5py.VirtualSource(source, "x", (4,))
    write_file(path)
    with h5py.File(path, "a") as file:
        file.create_virtual_dataset("x", layout, fillvalue=-1)


def assert_same(got, expected, order="F"):
    """Same type, shape, dtype and values as the oracle's, in the order asked for."""
    assert type(got) is type(expected)
    if not isinstance(expected, np.ndarray | np.void):
        assert got == expected or (got != got and expected != expected)
        return
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    assert got.flags[order + "_CONTIGUOUS"]
    if got.dtype.hasobject:
        assert repr(got.tolist()) == repr(expected.tolist())
    elif got.dtype.names:
        for name in got.dtype.names:
            np.testing.assert_array_equal(got[name], expected[name])
    else:
        np.testing.assert_array_equal(got, expected)


@st.composite
def selections(draw, array, masks=True):
    """A selection, and what NumPy gives for it."""
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    if masks and draw(st.integers(0, 9)) == 9:
        mask = rng.random(array.shape) < 0.3
        return mask, array[mask]
    if draw(st.integers(0, 9)) == 9:
        return ..., array
    listed = draw(st.sampled_from([None, None, None, *range(array.ndim)]))
    entries, basic, picked = [], [], array
    for axis, length in enumerate(array.shape):
        if draw(st.integers(0, 9)) == 9:
            entries.append(None)
            basic.append(None)
        if axis == listed:
            mask = rng.random(length) < draw(st.sampled_from([0.1, 0.7]))
            as_mask = draw(st.booleans())
            entries.append(mask if as_mask else np.flatnonzero(mask).tolist())
            # h5py leaves a listed axis in its place, where NumPy may move it to the front.
            picked = picked.compress(mask, axis)
            basic.append(slice(None))
            continue
        steps = st.sampled_from([1, 1, -1, 2, -3, 7, 600])
        stepped = steps.map(lambda step: slice(None, None, step))
        entries.append(draw(stepped | st.slices(length) | st.integers(-length, length - 1)))
        basic.append(entries[-1])
    if draw(st.booleans()):
        entries.append(...)
        basic.append(...)
    return tuple(entries), picked[(*basic, ...) if basic[-1] is not ... else tuple(basic)][()]
