"""The current format: `.weights.h5`, whether alone, in shards or within a `.keras` archive.

Keras walks a model's Python attributes. Each layer becomes a group with its weights in `vars`; each
list of layers becomes a group with no `vars`, whose members are named after their classes.

    vars/                    the model's own weights
    layers/
      dense/vars/0           the first Dense layer, whatever the user called it
      dense_1/vars/0         the second; newer files have its name in an attribute of `vars`
      lstm/cell/vars/0
    encoder/layers/...       `self.encoder` of a subclassed model
    optimizer/vars/0

Some versions joined the path with backslashes on Windows, which made one group of all its steps.
Shards each have a part of the one tree, and may divide a layer's weights between them.

Reading takes three steps. `_add_groups` joins the groups of all the shards into one tree of
`Branch`es. `_Identifier` works out which layer each branch holds, and in what order they come.
`_Walk` goes through those layers, and names their weights.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from colmajor.errors import FormatError
from colmajor.hdf5._file.walk import Node
from colmajor.keras._classes import LayerConfig, layer_config, weight_names
from colmajor.keras._files import ModelFiles
from colmajor.keras._format import CONFIG, METADATA
from colmajor.keras._layers import (
    MODEL_LISTS,
    MODEL_WEIGHTS,
    Catalogue,
    Groups,
    Layer,
    Weight,
    check_count,
    check_depth,
    natural_key,
    text_attribute,
    unused_name,
)

_WRAPPED_LAYERS = ("forward_layer", "backward_layer", "cell", "layer")  # in Keras's own wrappers
_CELL_OF_RNN = {"lstm": "lstm_cell", "gru": "gru_cell", "simple_rnn": "simple_rnn_cell"} | {
    f"conv_lstm{rank}d": "conv_lstm_cell" for rank in (1, 2, 3)
}
_ATTENTIONS = ("multi_head_attention", "grouped_query_attention")
# An attention layer's attributes in the order it makes them, and its names for the layers in them.
_PROJECTIONS = {
    "query_dense": "query",
    "key_dense": "key",
    "gate_dense": "gate",
    "value_dense": "value",
    "output_dense": "attention_output",
}
_OPTIMIZER_CLASS = re.compile(
    r"(adadelta|adafactor|adagrad|adam|adam_?w|adamax|ftrl|lamb|lion|muon|nadam|rms?_?s?prop|sgd"
    r"|.*optimizer)(_[0-9]+)?",
    re.IGNORECASE,
)
_OPTIMIZER_ATTRIBUTE = re.compile(r"(^|[_/])opt(im|imizer|imiser)?s?[0-9]*($|[_/])", re.IGNORECASE)
_METRIC_LISTS = ("metrics", "_metrics", "compiled_metrics", "_compile_metrics")


@dataclass
class Branch:
    """The group of a layer, an optimizer, a metric, or a list of them."""

    location: str
    name: str | None = None
    variables: list[tuple[Groups, Node]] = field(default_factory=list)  # its `vars`, by shard
    children: dict[str, "Branch"] = field(default_factory=dict)

    @property
    def is_list(self) -> bool:
        """Whether this is a list of layers, and not a layer or a model itself."""
        return not self.variables and "layers" not in self.children


@dataclass(frozen=True)
class Identity:
    """All that is certain about a layer."""

    node: Branch | None  # None for a layer that is configured here, but shared and stored elsewhere
    label: str  # what to call it if its name is unknown
    name: str | None = None
    kind: str | None = None  # its class in snake case, unless that is unknown or the user's own
    options: dict[str, Any] | None = None
    config: LayerConfig | None = None
    position: int | None = None  # among its parent's layers


def fill(catalogue: Catalogue, files: ModelFiles, parts: list[Groups]) -> None:
    """Add to `catalogue` the layers of a model in this format, whose HDF5 files are `parts`."""
    catalogue.format = files.kind or "Keras weights (.weights.h5)"
    metadata, config = files.json(METADATA), layer_config(files.json(CONFIG))
    if isinstance(metadata, dict) and "keras_version" in metadata:
        catalogue.keras_version = str(metadata["keras_version"])
    _check_index(files, parts)
    tree = Branch("")
    for groups in parts:
        _add_groups(tree, groups, groups.root, 0)
    model = _identity_from_config(tree, "", config) if config else Identity(tree, "", tree.name)
    catalogue.model_name = model.name
    has_keras_2_list = MODEL_LISTS[1] in tree.children
    keras_2 = (catalogue.keras_version or "").startswith("2.") or has_keras_2_list
    _Walk(catalogue, _Identifier(config, keras_2=keras_2), keras_2).list_layers(model, tree)


def _check_index(files: ModelFiles, parts: list[Groups]) -> None:
    """Raise FormatError if a shard lacks a group that the index says it has."""
    by_name = {groups.document.path.name: groups for groups in parts}
    for location, shards in files.index.items():
        for shard in shards:
            if by_name[shard].find(by_name[shard].root, location) is None:
                cause = f"the shard {shard!r} lacks {location!r}: is it from another save?"
                raise FormatError(files.path, cause)


def _add_groups(branch: Branch, groups: Groups, group: Node, depth: int) -> None:
    """Add all that is below the HDF5 group `group` to the tree, below `branch`."""
    for name in groups.names(group):
        member = groups.find(group, name)
        if member is None or member.kind != "group":
            continue
        below, steps = branch, name.split("\\")
        check_depth(groups.path, depth + len(steps))
        holds_weights = steps[-1] == "vars"
        for step in steps[:-1] if holds_weights else steps:
            below = below.children.setdefault(step, Branch(f"{below.location}/{step}".lstrip("/")))
        if not holds_weights:
            _add_groups(below, groups, member, depth + len(steps))
        elif below.variables and below.variables[-1][0] is groups:
            raise FormatError(groups.path, f"two groups hold the weights of {below.location!r}")
        else:
            below.variables.append((groups, member))
            below.name = below.name or text_attribute(member, "name")


class _Walk:
    """One walk through a model, depth first, as Keras walked it when it saved it."""

    def __init__(self, catalogue: Catalogue, identifier: "_Identifier", keras_2: bool) -> None:
        self._catalogue, self._identifier, self._keras_2 = catalogue, identifier, keras_2
        self._stored: dict[str, list[tuple[str | None, list[Weight]]]] = {}  # by layer name
        self._count = 0

    def list_layers(self, model: Identity, tree: Branch) -> None:
        """Add the model's layers to the catalogue, and last the model's own weights."""
        layers, position_known = self._catalogue.layers, []
        for name, sub in self._sublayers(model, tree):
            weights = tuple(self._weights(sub))
            layers.append(Layer(name, sub.config.class_name if sub.config else sub.kind, weights))
            if weights:
                position_known.append(sub.position is not None)
        self._catalogue.ordered = all(position_known) or len(position_known) == 1
        own = self._own_weights(model, tree)
        if own:
            name = unused_name({layer.name for layer in layers}, MODEL_WEIGHTS)
            layers.append(Layer(name, None, tuple(own)))

    def _sublayers(self, parent: Identity, node: Branch) -> list[tuple[str, Identity]]:
        """Return the layers within `parent`, each with a name that no other there has."""
        subs = []
        for sub in self._identifier.sublayers(parent, node):
            what = self._training_state(sub, sub.node) if sub.node else None
            if sub.node and what:
                self._catalogue.left_out.append((sub.node.location, what))
            else:
                subs.append(sub)
        real_names = {sub.name for sub in subs}
        named: dict[str, Identity] = {}
        for sub in subs:
            location = sub.node.location if sub.node else sub.label
            first = sub.name or (location if sub.label in real_names else sub.label)
            if sub.node or first not in named:
                named[unused_name(named, first, location)] = sub
        return list(named.items())

    def _weights(self, layer: Identity) -> list[Weight]:
        """Return a layer's weights, and those of the layers within it under their paths."""
        if layer.node is None:
            return self._shared_weights(layer)
        weights = {weight.name: weight for weight in self._own_weights(layer, layer.node)}
        for prefix, sub in self._sublayers(layer, layer.node):
            for weight in self._weights(sub):
                name = unused_name(weights, f"{prefix}/{weight.name}", weight.location)
                weights[name] = replace(weight, name=name)
        if layer.name:
            self._stored.setdefault(layer.name, []).append((layer.kind, list(weights.values())))
        return list(weights.values())

    def _shared_weights(self, layer: Identity) -> list[Weight]:
        """Return the weights of a shared layer, which Keras stores only where it first meets it."""
        earlier = self._stored.get(layer.name or "", [])
        if len(earlier) != 1 or earlier[0][0] not in (None, layer.kind):
            return []
        self._count += len(earlier[0][1])
        check_count(self._catalogue.path, self._count)
        return earlier[0][1]

    def _own_weights(self, layer: Identity, node: Branch) -> list[Weight]:
        """Return the weights in a layer's own `vars`, named if their names are certain."""
        try:
            weights = _numbered_weights(node)
        except FormatError as problem:
            self._catalogue.problems.append(problem)
            return []
        self._count += len(weights)
        check_count(self._catalogue.path, self._count)
        names = weight_names(layer.kind, layer.options, weights, keras_2=self._keras_2)
        return [replace(weight, name=name) for weight, name in zip(weights, names, strict=True)]

    def _training_state(self, sub: Identity, node: Branch) -> str | None:
        """Say what a group is if it holds the state of training, or return None for a layer.

        When in doubt it counts as a layer, since weights must not vanish.
        """
        is_in_layer_list = node.location.split("/")[-2:-1] == ["layers"]
        if sub.config or is_in_layer_list:
            return None
        if sub.label.partition("/")[0] in _METRIC_LISTS:
            return "a metric's running totals"
        if sub.label == "optimizer":
            return "optimizer state"
        # A GAN keeps its optimizers under names of its own. Each starts with its count of steps.
        if _OPTIMIZER_ATTRIBUTE.search(sub.label) or any(
            _OPTIMIZER_CLASS.fullmatch(hint or "") for hint in (sub.name, sub.kind, sub.label)
        ):
            for groups, group in node.variables[:1]:
                if "0" in groups.names(group):
                    first = groups.weight(group, "0")
                    if first.shape == () and first.dtype.kind in "iu":
                        return "optimizer state"
        return None


def _numbered_weights(node: Branch) -> list[Weight]:
    """Return the weights in a branch's `vars`, from all shards, in the order of their numbers."""
    weights: dict[str, Weight] = {}
    for groups, group in node.variables:
        for name in groups.names(group):
            if name in weights:
                raise FormatError(groups.path, f"two shards hold {weights[name].location!r}")
            weights[name] = groups.weight(group, name)
    return [weights[name] for name in sorted(weights, key=natural_key)]


# ---- Which layer each group holds


def _identity_from_config(
    node: Branch | None, label: str, config: LayerConfig, position: int | None = None
) -> Identity:
    """Return the identity of a layer that `config` is known to describe."""
    name = (node and node.name) or config.name
    kind = config.kind if config.built_in else None
    return Identity(node, label, name, kind, config.options, config, position)


class _Identifier:
    """Finds the layers within each layer of one file."""

    def __init__(self, model: LayerConfig | None, *, keras_2: bool) -> None:
        self._keras_2 = keras_2
        # Layers whose class and name came earlier in the model, and so may be shared.
        self._repeats: set[int] = set()
        seen = set()
        pending = [model] if model and keras_2 else []
        while pending:
            config = pending.pop()
            if (config.class_name, config.name) in seen:
                self._repeats.add(id(config.options))
            seen.add((config.class_name, config.name))
            pending += reversed(list(_layers_in_options(config)))

    def sublayers(self, parent: Identity, node: Branch) -> list[Identity]:
        """Return the layers directly within `parent`: in its order where known, then by name."""
        mentioned: dict[str | None, list[LayerConfig]] = {}
        for config in _layers_in_options(parent.config) if parent.config else ():
            mentioned.setdefault(config.name, []).append(config)
        found = []
        for attribute, child in _sorted_children(node):
            if attribute in (*MODEL_LISTS, "cells") and child.is_list:
                found += self._identify_list(
                    parent, "cells" if attribute == "cells" else "layers", child
                )
            elif child.is_list and attribute not in _WRAPPED_LAYERS:
                found += _list_members(child, f"{attribute}/")
            else:
                found.append(self._identify_attribute(parent, attribute, child))
        if not any(key in node.children for key in MODEL_LISTS):
            # Every one of them is shared.
            found += self._identify_list(parent, "layers", Branch(""))
        wrapped = parent.config.layer_in("layer") if parent.config else None
        if wrapped and parent.kind == "time_distributed" and "layer" not in node.children:
            found.append(_identity_from_config(None, "layer", wrapped))
        # A user's class may put its layers' configurations in its own; their names tie them up.
        for n, sub in enumerate(found):
            if not sub.config and sub.name and len(mentioned.get(sub.name, ())) == 1:
                found[n] = _identity_from_config(
                    sub.node, sub.label, mentioned[sub.name][0], sub.position
                )
        return sorted(found, key=lambda sub: (sub.position is None, sub.position or 0))

    def _identify_list(self, parent: Identity, key: str, container: Branch) -> list[Identity]:
        """Pair a list's groups with the layers that the configuration lists."""
        owner = parent.config
        trusted = owner and (owner.built_in or "input_layers" in owner.options)
        configs = owner.layers_in(key) if owner and trusted else []
        members = {sub.label: sub for sub in _list_members(container, "")}
        by_name = {sub.name: label for label, sub in members.items() if sub.name}
        numbered = self._group_names(configs, members)
        found = []
        for position, config in enumerate(configs):
            label = by_name.get(config.name or "") or numbered.get(config)
            sub = members.get(label or "")
            if sub and sub.name in (None, config.name):
                found.append(
                    _identity_from_config(members.pop(sub.label).node, sub.label, config, position)
                )
            elif not sub and (config in numbered or id(config.options) in self._repeats):
                found.append(_identity_from_config(None, config.kind, config, position))
        return found + list(members.values())

    def _group_names(
        self, configs: list[LayerConfig], members: dict[str, Identity]
    ) -> dict[LayerConfig, str]:
        """Find each layer's group. Those of one class are numbered: dense, dense_1, dense_2..."""
        by_kind: dict[str, list[LayerConfig]] = {}
        for config in configs:
            by_kind.setdefault(config.kind, []).append(config)
        stored: dict[str | None, list[str]] = {}
        for label, sub in members.items():
            stored.setdefault(sub.kind, []).append(label)
        names: dict[LayerConfig, str] = {}
        for kind, alike in by_kind.items():
            # Keras 3 counts every layer, and leaves a gap for one that it has saved already.
            labels = [f"{kind}_{n}" if n else kind for n in range(len(alike))]
            if self._keras_2:
                # From 2.14 on, that gap is closed. Before, a layer with weights was counted twice:
                # dense, dense_2, dense_4. So the numbers vary, but their order is the layers'.
                labels = stored.get(kind, [])
                if len(alike) != len(labels):
                    alike = [config for config in alike if id(config.options) not in self._repeats]
            if len(alike) == len(labels):
                names.update(zip(alike, labels, strict=True))
        return names

    def _identify_attribute(self, parent: Identity, attribute: str, node: Branch) -> Identity:
        """Identify the layer in one of its parent's attributes.

        An attribute's name says nothing of its class, except in Keras's own layers.
        """
        plain = Identity(node, attribute, node.name)
        owner = parent.config if parent.kind else None
        if attribute in ("forward_layer", "backward_layer"):
            position = 0 if attribute == "forward_layer" else 1
            config = owner and (owner.layer_in(attribute) or owner.layer_in("layer"))
            if not (owner and config and parent.kind == "bidirectional"):
                return replace(plain, position=position)
            name, prefix = config.name, attribute.removesuffix("layer")
            # Keras 2 records the layer as it was given, and Keras 3 as the wrapper renamed it.
            if name and (self._keras_2 or (position and not owner.layer_in(attribute))):
                name = prefix + (name if self._keras_2 else name.removeprefix("forward_"))
            return _identity_from_config(node, attribute, replace(config, name=name), position)
        if attribute == "cell" and parent.kind in _CELL_OF_RNN:
            kind = _CELL_OF_RNN[parent.kind]
            return Identity(node, attribute, node.name or kind, kind, parent.options)
        if attribute in ("cell", "layer") and owner:
            config = owner.layer_in(attribute)
            if config:
                return _identity_from_config(node, attribute, config)
        if attribute == "cell" and node.name in _CELL_OF_RNN.values():
            return replace(plain, kind=node.name)  # Keras's recurrent layers name their cells so
        key = attribute.lstrip("_")
        if parent.kind in _ATTENTIONS and key in _PROJECTIONS:
            name, position = node.name or _PROJECTIONS[key], list(_PROJECTIONS).index(key)
            return Identity(node, attribute, name, "einsum_dense", position=position)
        return plain


def _sorted_children(node: Branch) -> list[tuple[str, Branch]]:
    return sorted(node.children.items(), key=lambda item: natural_key(item[0]))


def _list_members(container: Branch, prefix: str) -> list[Identity]:
    """Return the layers in a list, each with the class that its group is named after."""
    found = []
    for group, node in _sorted_children(container):
        kind = re.sub(r"_[0-9]+$", "", group)
        if node.is_list and kind == "container":  # a list within the list
            found += _list_members(node, f"{prefix}{group}/")
        else:
            found.append(Identity(node, prefix + group, node.name, kind))
    return found


def _layers_in_options(config: LayerConfig) -> Iterator[LayerConfig]:
    """Yield every named layer among a layer's options."""
    for key in config.options:
        for other in (config.layer_in(key), *config.layers_in(key)):
            if other and other.name:
                yield other
