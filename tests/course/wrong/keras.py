import math
import posixpath

import h5py
import numpy as np
from support.wrong_answers import wrong

NAMES = (
    "recorded_names",
    "leaf_paths",
    "flatten_weights",
    "unflatten_weights",
    "gate_weights",
    "fold_batch_norm",
)


@wrong("recorded_names", "the names are in alphabetical order")
def lists_the_group(group, attribute):
    return list(group)


@wrong("recorded_names", "the names are still bytes")
def never_decodes(group, attribute):
    return list(group.attrs[attribute])


@wrong("recorded_names", "only bytes can be decoded")
def always_decodes(group, attribute):
    return [name.decode() for name in group.attrs[attribute]]


@wrong("recorded_names", "the bytes are quoted, not decoded")
def calls_str(group, attribute):
    return [str(name) for name in group.attrs[attribute]]


@wrong("recorded_names", "an attribute is not a member of the group")
def forgets_attrs(group, attribute):
    return list(group[attribute])


def datasets(group, *, take):
    found, waiting = [], [group]
    while waiting:
        for member in waiting.pop(take).values():
            (waiting if isinstance(member, h5py.Group) else found).append(member)
    return found


@wrong("leaf_paths", "the walk is not breadth-first")
def uses_a_stack(group):
    return [posixpath.relpath(dataset.name, group.name) for dataset in datasets(group, take=-1)]


@wrong("leaf_paths", "the paths are not relative to the group")
def paths_from_the_root(group):
    return [dataset.name[1:] for dataset in datasets(group, take=0)]


@wrong("leaf_paths", "only the last part of each path is kept")
def bare_names(group):
    return [dataset.name.split("/")[-1] for dataset in datasets(group, take=0)]


@wrong("gate_weights", "the gates are taken to be interleaved")
def every_fourth_column(array, gate):
    return array[..., "ifgo".index(gate) :: 4]


@wrong("gate_weights", "it does not work for a bias")
def matrices_only(array, gate):
    return np.split(array, 4, axis=1)["ifgo".index(gate)]


@wrong("gate_weights", "this is another gate")
def gates_in_alphabetical_order(array, gate):
    return np.split(array, 4, axis=-1)["fgio".index(gate)]


@wrong("gate_weights", "the result is a copy, not a view")
def selects_by_mask(array, gate):
    return array[..., np.repeat(list("ifgo"), array.shape[-1] // 4) == gate]


@wrong("flatten_weights", "the elements are in the other order")
def ignores_the_order(arrays, order):
    return np.concatenate([array.ravel() for array in arrays.values()], dtype="f4")


@wrong("flatten_weights", "the arrays are in alphabetical order")
def sorts_the_names(arrays, order):
    return np.concatenate([arrays[name].ravel(order) for name in sorted(arrays)], dtype="f4")


@wrong("flatten_weights", "the dtype is wrong")
def keeps_the_dtype(arrays, order):
    return np.concatenate([array.ravel(order) for array in arrays.values()])


def pieces(vector, shapes):
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    return zip(np.split(vector, ends[:-1]), shapes, strict=True)


@wrong("unflatten_weights", "the elements are in the other order")
def reshapes_by_rows(vector, shapes, order):
    return [piece.reshape(shape) for piece, shape in pieces(vector, shapes)]


@wrong("unflatten_weights", "the result is a copy, not a view")
def copies_each_piece(vector, shapes, order):
    return [np.array(piece).reshape(shape, order=order) for piece, shape in pieces(vector, shapes)]


@wrong("unflatten_weights", "the offset does not add up")
def assigns_the_offset(vector, shapes, order):
    arrays, offset = [], 0
    for shape in shapes:
        arrays.append(vector[offset : offset + math.prod(shape)].reshape(shape, order=order))
        offset = math.prod(shape)
    return arrays


def scale_and_shift(norm, epsilon=0.001):
    gamma, beta, mean, variance = norm
    scale = gamma / np.sqrt(variance + epsilon)
    return scale, beta - mean * scale


@wrong("fold_batch_norm", "a vector meets the wrong axis")
def square_kernels_only(norm, kernel, bias):
    scale, shift = scale_and_shift(norm)
    return kernel * scale, shift @ kernel + bias


@wrong("fold_batch_norm", "epsilon is left out")
def no_epsilon(norm, kernel, bias):
    scale, shift = scale_and_shift(norm, 0)
    return kernel * scale[:, None], shift @ kernel + bias


@wrong("fold_batch_norm", "the shift is scaled twice")
def shifts_through_the_new_kernel(norm, kernel, bias):
    scale, shift = scale_and_shift(norm)
    kernel = kernel * scale[:, None]
    return kernel, shift @ kernel + bias


@wrong("leaf_paths", "the result is wrong")
def removes_the_groups_name_everywhere(group):
    queue = list(group.values())
    for item in queue:
        queue += item.values() if isinstance(item, h5py.Group) else []
    names = [item.name for item in queue if isinstance(item, h5py.Dataset)]
    return [name.replace(group.name.rstrip("/"), "")[1:] for name in names]


@wrong("gate_weights", "the right values are in the wrong shape")
def squeezes_the_gate(array, gate):
    return np.split(array, 4, axis=-1)["ifgo".index(gate)].squeeze()


@wrong("flatten_weights", "the values are wrong")
def swaps_the_outer_axes_only(arrays, order):
    turned = [a.swapaxes(0, -1) if order == "F" else a for a in arrays.values()]
    return np.concatenate([a.ravel() for a in turned], dtype="f4")


@wrong("fold_batch_norm", "the answer changes its input", says="[<array of 3 float64>, ")
def empties_the_list(norm, kernel, bias):
    norm.clear()
    return kernel, bias


@wrong("leaf_paths", "the result is wrong")
def strips_letters_for_a_prefix(group):
    queue, paths = [group], []
    for parent in queue:
        for member in parent.values():
            if isinstance(member, h5py.Group):
                queue.append(member)
            else:
                paths.append(member.name.lstrip(group.name))
    return paths


@wrong("gate_weights", "the shape is wrong")
def takes_the_longest_axis_for_the_gates(array, gate):
    units, place = max(array.shape) // 4, "ifgo".index(gate)
    return array[..., place * units : (place + 1) * units]


@wrong("fold_batch_norm", "the values are wrong")
def loses_the_sign_of_gamma(norm, kernel, bias):
    gamma, beta, mean, variance = norm
    scale = np.sqrt(gamma**2 / (variance + 0.001))
    return kernel * scale[:, None], bias + (beta - mean * scale) @ kernel


@wrong("fold_batch_norm", "the values are wrong")
def divides_by_gamma(norm, kernel, bias):
    gamma, beta, mean, variance = norm
    scale = gamma / np.sqrt(variance + 0.001)
    scaled = kernel * scale[:, None]
    with np.errstate(all="ignore"):
        return scaled, bias + (beta / scale - mean) @ scaled


@wrong("leaf_paths", "the paths of deep leaves lack their beginning")
def queues_only_the_name(group):
    queue, paths = [("", group)], []
    for prefix, opened in queue:
        for name, member in opened.items():
            if isinstance(member, h5py.Group):
                queue.append((f"{name}/", member))
            else:
                paths.append(prefix + name)
    return paths


@wrong("flatten_weights", "a name is taken for an array")
def loops_over_the_keys(arrays, order):
    return np.concatenate([array.ravel(order) for array in arrays], dtype="f4")


@wrong("gate_weights", "the ends of a slice are not integers")
def true_division(array, gate):
    units, place = array.shape[-1] / 4, "ifgo".index(gate)
    return array[..., place * units : (place + 1) * units]
