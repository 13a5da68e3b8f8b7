import numpy as np
from numpy.lib.stride_tricks import as_strided


# %% slot_of: F order as the C order of the transpose
def slot_of(i, j, shape, order):
    if order == "F":
        return slot_of(j, i, shape[::-1], "C")
    return shape[1] * i + j


# %% slot_of: a table of steps, in locals named like library calls
def slot_of(i, j, shape, order):
    strides = {"C": (shape[1], 1), "F": (1, shape[0])}[order]
    array = (i, j)
    ravel = sum(index * step for index, step in zip(array, strides, strict=True))
    print(f"{array} is in slot {ravel}")
    return ravel


# %% strides_for: recursion
def strides_for(shape, itemsize, order):
    if not shape:
        return ()
    if order == "F":
        return (itemsize, *strides_for(shape[1:], itemsize * shape[0], order))
    return (*strides_for(shape[:-1], itemsize * shape[-1], order), itemsize)


# %% strides_for: cumprod, giving NumPy's integers
def strides_for(shape, itemsize, order):
    direction = -1 if order == "C" else 1
    strides = np.cumprod([itemsize, *shape[::direction]])[:-1]
    return tuple(strides[::direction])


# %% strides_for: a class with an attribute called strides
import math


class Layout:
    def __init__(self, shape, itemsize, order):
        faster = [shape[:k] if order == "F" else shape[k + 1 :] for k in range(len(shape))]
        self.strides = tuple(itemsize * math.prod(lengths) for lengths in faster)


def strides_for(shape, itemsize, order):
    return Layout(shape, itemsize, order).strides


# %% quarter_turn: flip and swapaxes
def quarter_turn(a):
    """Do what np.rot90 does."""
    rot90 = np.flip(a, axis=1).swapaxes(0, 1)
    return rot90


# %% quarter_turn: strides of its own
def quarter_turn(a):
    down, across = a.strides
    return as_strided(a[:, -1:], a.shape[::-1], (-across, down))


# %% layout_of: a local called flags
def packed(axes, step):
    for length, stride in axes:
        if length > 1 and stride != step:
            return False
        step *= length
    return True


def layout_of(shape, strides, itemsize):
    axes = list(zip(shape, strides, strict=True))
    flags = packed(reversed(axes), itemsize), packed(axes, itemsize)
    match flags:
        case True, True:
            return "both"
        case True, False:
            return "C"
        case False, True:
            return "F"
    return "neither"


# %% layout_of: arrays of strides, without the axes of length 1
def strides_for(shape, itemsize, order):
    lengths = np.array(shape, int)
    spans = np.cumprod(lengths) if order == "F" else np.cumprod(lengths[::-1])[::-1]
    return tuple(itemsize * spans // lengths)


def layout_of(shape, strides, itemsize):
    unused = np.array(shape) == 1
    c_contiguous, f_contiguous = (
        np.all(unused | np.equal(strides, strides_for(shape, itemsize, order))) for order in "CF"
    )
    return ["neither", "C", "F", "both"][c_contiguous + 2 * f_contiguous]


# %% from_column_major: functions in place of methods
def from_column_major(flat, shape):
    order = list(reversed(shape))
    return np.transpose(np.reshape(flat, order))


# %% from_column_major: strides of its own
def from_column_major(flat, shape):
    strides, (step,) = [], flat.strides
    for length in shape:
        strides.append(step)
        step *= length
    return as_strided(flat, shape, strides)


# %% from_column_major: NumPy's own word for it
def from_column_major(flat, shape):
    return flat.reshape(shape, order="F")


# %% transpose_for_c: the package's copy, before the transpose
import colmajor


def transpose_for_c(a):
    return (a if a.flags["F_CONTIGUOUS"] else colmajor.copy(a, "F")).transpose()


# %% transpose_for_c: row by row into a new array
def transpose_for_c(a):
    view = np.swapaxes(a, 0, 1)
    print(view.flags)
    if view.flags.contiguous:
        return view
    ascontiguousarray = np.empty(view.shape, view.dtype)
    for i, row in enumerate(view):
        ascontiguousarray[i] = row
    return ascontiguousarray


# %% patches: an alias, and a read-only view
from numpy.lib import stride_tricks as tricks


def patches(a, height, width):
    starts = np.subtract(a.shape, (height, width)) + 1
    return tricks.as_strided(a, (*starts, height, width), a.strides * 2, writeable=False)


# %% patches: one axis at a time
def sliding_window_view(a, axis, size):
    shape = [*a.shape, size]
    shape[axis] -= size - 1
    return as_strided(a, shape=shape, strides=[*a.strides, a.strides[axis]])


def patches(a, height, width):
    return sliding_window_view(sliding_window_view(a, 0, height), 1, width)
