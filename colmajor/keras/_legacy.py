"""The legacy format: Keras 1 and 2, and Keras 3 when it is given a name that ends in `.h5`.

    /                        attribute model_config: the model as JSON
      model_weights/         attribute layer_names       (a weights-only file starts here)
        dense/               attribute weight_names
          dense/kernel:0     Keras 1: dense_W. Keras 3: sequential/dense/kernel
          dense/bias:0
      optimizer_weights/

HDF5 lists a group alphabetically, so only the two attributes know the order. A list too long for
one attribute is split into layer_names0, layer_names1, and so on.
"""

import json
import re
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from colmajor.errors import FormatError
from colmajor.keras._catalogue import MODEL_WEIGHTS, Catalogue, Layer, unused
from colmajor.keras._config import LayerConfig, layer_config
from colmajor.keras._names import holds_own_weights
from colmajor.keras._safety import (
    MAX_CONFIG_BYTES,
    check_count,
    check_depth,
    checked_weight,
    descend,
    holds_text,
    is_crowded,
    is_group,
    member,
    text,
    text_attribute,
)


def layers_group(path: Path, root: Any) -> Any:
    """The group that lists the layers, or None if the file is not in this format."""

    def lists_layers(group: Any) -> bool:
        return is_group(group) and ("layer_names" in group.attrs or "layer_names0" in group.attrs)

    if lists_layers(root):
        return root
    group = member(path, root, "model_weights")
    return group if lists_layers(group) else None


def fill(catalogue: Catalogue, root: Any, group: Any) -> None:
    """List the layers in `group`, as `layers_group` found it."""
    path, whole_model = catalogue.path, group is not root
    catalogue.format = "Keras legacy HDF5, " + ("whole model" if whole_model else "weights only")
    catalogue.keras_version = text_attribute(root, "keras_version")
    catalogue.backend = text_attribute(root, "backend")
    if whole_model and "optimizer_weights" in list(root):
        catalogue.left_out.append(("optimizer_weights", "optimizer state"))
    model = _model_config(root)
    catalogue.model_name = model.name if model else None
    configs = {config.name: config for config in model.several("layers")} if model else {}

    names = _listed(path, group, "layer_names")
    if MODEL_WEIGHTS not in names and member(path, group, MODEL_WEIGHTS) is not None:
        names.append(MODEL_WEIGHTS)
    visited = set()
    total = 0
    for name in names:
        holder = descend(path, group, name)
        if not is_group(holder):
            catalogue.problems.append(FormatError(path, f"layer {name!r} is listed but missing"))
            continue
        if holder.id in visited:
            raise FormatError(path, f"the group of layer {name!r} is listed or linked twice")
        visited.add(holder.id)
        stored = _listed(path, holder, "weight_names")
        total += len(stored)
        check_count(path, total)
        check_depth(path, max((full.count("/") for full in stored), default=0))
        if len(set(stored)) < len(stored):
            raise FormatError(path, f"layer {name!r} lists a weight twice")
        config = configs.get(name)
        weights = []
        relative = _relative_names(stored, name, config, catalogue.model_name)
        for short, full in zip(relative, stored, strict=True):
            location = f"{'model_weights/' if whole_model else ''}{name}/{full}"
            try:
                weights.append(checked_weight(path, short, descend(path, holder, full), location))
            except FormatError as problem:
                catalogue.problems.append(problem)
                break
        if weights or name != MODEL_WEIGHTS:
            class_name = config.class_name if config else None
            catalogue.layers.append(Layer(name, class_name, tuple(weights)))


def _model_config(root: Any) -> LayerConfig | None:
    """Names and order are recorded elsewhere, so a file can be read without its configuration."""
    document = text_attribute(root, "model_config")
    if document is None or len(document) > MAX_CONFIG_BYTES:
        return None
    if is_crowded(document.encode(errors="replace")):
        return None
    try:
        return layer_config(json.loads(document))
    except (ValueError, RecursionError):
        return None


def _listed(path: Path, group: Any, key: str) -> list[str]:
    """The names in an attribute, or in its numbered pieces."""
    attributes = group.attrs
    numbered = takewhile(attributes.__contains__, (f"{key}{n}" for n in count()))
    pieces = [key] if key in attributes else list(numbered)
    if sum(bool(re.fullmatch(rf"{key}\d+", text(name))) for name in attributes) > len(pieces):
        raise FormatError(path, f"a piece of the attribute {key} of {group.name!r} is missing")
    if not pieces and len(group):
        raise FormatError(path, f"{group.name!r} has members, but no attribute {key} to list them")
    names: list[str] = []
    for piece in pieces:
        if not attributes.get_id(piece).get_space().get_simple_extent_npoints():
            continue  # an empty list was saved as an empty array of floats
        if not holds_text(group, piece):
            raise FormatError(path, f"the attribute {key} of {group.name!r} is not a list of names")
        names += map(text, np.ravel(attributes[piece]))
    return names


def _relative_names(
    stored: list[str], layer: str, config: LayerConfig | None, model: str | None
) -> list[str]:
    """Drop from each name the `:0`, and all that says which layer it is in."""
    names = [re.sub(r":\d+$", "", name) for name in stored]
    scopes = {name.rpartition("/")[0] for name in names}
    outermost = {name.partition("/")[0] for name in names}
    inner = {str(sub.name) for sub in config.several("layers")} if config else set()

    if all(re.fullmatch("_[^/]+", _after(layer, name)) for name in names):
        short = [name[len(layer) + 1 :] for name in names]  # Keras 1: dense_1_W
    elif any(f"/{layer}/" in f"/{name}" for name in names):
        short = [_below(name, layer, inner, model) for name in names]
    elif config and holds_own_weights(config.kind) and len(scopes) == 1:
        short = [name.rpartition("/")[2] for name in names]  # the layer was renamed once built
    elif not inner and len(outermost) == 1 and re.match(r"_\d+/", _after(layer, names[0])):
        short = [name.partition("/")[2] for name in names]  # TensorFlow made the scope unique
    else:
        short = names

    taken: dict[str, None] = {}
    for choices in zip(short, names, stored, strict=True):
        taken[unused(taken, *choices)] = None
    return list(taken)


def _below(name: str, layer: str, inner: set[str], model: str | None) -> str:
    """What follows the layer's own name. A model or an inner layer may have that name too."""
    starts = [0, *(slash.end() for slash in re.finditer("/", name))]
    rests = [rest for start in starts if (rest := _after(f"{layer}/", name[start:]))]
    if inner:
        rests = [rest for rest in rests if _starts_within(rest, inner)]
    elif layer == model and len(rests) > 1:
        del rests[0]
    return rests[0] if rests else name


def _after(prefix: str, name: str) -> str:
    return name[len(prefix) :] if name.startswith(prefix) else ""


def _starts_within(name: str, layers: set[str]) -> bool:
    return any(name[: slash.start()] in layers for slash in re.finditer("/", name))
