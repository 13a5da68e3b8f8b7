from collections import deque

import h5py
import numpy as np


def dense(x, kernel, bias):
    return x @ kernel + bias


def batch_norm(x, gamma, beta, mean, variance):
    return gamma * (x - mean) / np.sqrt(variance + 0.001) + beta


# %% recorded_names: try and except
def recorded_names(group, attribute):
    names = []
    for name in group.attrs.get(attribute).tolist():
        try:
            names += [name.decode("utf8")]
        except AttributeError:
            names += [name]
    return names


# %% recorded_names: map and a lambda
def recorded_names(group, attribute):
    as_text = lambda name: name if isinstance(name, str) else str(name, encoding="utf-8")
    print(dict(group.attrs))
    return list(map(as_text, group.attrs[attribute]))


# %% leaf_paths: a recursive helper called visit, then a stable sort by depth
def visit(group, prefix=""):
    for name, member in group.items():
        if isinstance(member, h5py.Dataset):
            yield prefix + name
        elif isinstance(member, h5py.Group):
            yield from visit(member, f"{prefix}{name}/")


def leaf_paths(group):
    return sorted(visit(group), key=lambda path: path.count("/"))


# %% leaf_paths: a level at a time
def leaf_paths(group):
    found, visit = [], list(group.keys())
    while visit:
        found += [path for path in visit if isinstance(group.get(path), h5py.Dataset)]
        groups = [path for path in visit if isinstance(group.get(path), h5py.Group)]
        visit = [f"{path}/{name}" for path in groups for name in group[path]]
    return found


# %% leaf_paths: a queue filled from the left, and full names cut short
import posixpath


def leaf_paths(group):
    queue, paths = deque([group]), []
    while queue:
        member = queue.pop()
        if isinstance(member, h5py.Group):
            queue.extendleft(member.values())
        elif isinstance(member, h5py.Dataset):
            paths.append(posixpath.relpath(member.name, group.name))
    return paths


# %% gate_weights: split
def gate_weights(array, gate):
    return dict(zip("ifgo", np.array_split(array, 4, axis=-1), strict=True))[gate]


# %% gate_weights: an axis for the gates
def gate_weights(array, gate):
    gates = array.reshape(*array.shape[:-1], 4, -1)
    return np.moveaxis(gates, -2, 0)["ifgo".find(gate)]


# %% flatten_weights: through bytes
def flatten_weights(arrays, order):
    return np.frombuffer(b"".join(a.astype("f4").tobytes(order) for a in arrays.values()), "f4")


# %% flatten_weights: fill a vector made beforehand
def flatten_weights(arrays, order):
    vector, at = np.zeros(sum(a.size for a in arrays.values()), np.single), 0
    for name in arrays:
        array = arrays[name].T if order == "F" else arrays[name]
        vector[at : (at := at + array.size)] = array.flat
        print(name, "ends at", at)
    return vector


# %% unflatten_weights: recursion
from math import prod


def unflatten_weights(vector, shapes, order):
    if not shapes:
        return []
    size = prod(shapes[0])
    first = np.reshape(vector[:size], shapes[0], order=order)
    return [first, *unflatten_weights(vector[size:], shapes[1:], order)]


# %% unflatten_weights: split, and a transpose for F order
def unflatten_weights(vector, shapes, order):
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])
    return [
        piece.reshape(shape) if order == "C" else piece.reshape(shape[::-1]).T
        for piece, shape in zip(np.split(vector, ends), shapes, strict=False)
    ]


# %% fold_batch_norm: ask the two layers what they do with zero and with each unit vector
def fold_batch_norm(norm, kernel, bias):
    both = lambda x: dense(batch_norm(x, *norm), kernel, bias)
    new_bias = both(np.zeros(len(kernel)))
    return both(np.eye(len(kernel))) - new_bias, new_bias


# %% fold_batch_norm: in place, on copies, returned as a list
def fold_batch_norm(norm, kernel, bias):
    kernel, bias = kernel.astype(float), bias.astype(float)
    for row, gamma, beta, mean, variance in zip(kernel, *norm, strict=True):
        scale = gamma * (variance + 1e-3) ** -0.5
        bias += (beta - scale * mean) * row
        row *= scale
    return [kernel, bias]
