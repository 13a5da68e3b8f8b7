"""The current format: `.weights.h5`, and the same within a `.keras` archive.

`_tree` reads the groups, `_identify` says which layer each one is, and `_names` what its weights
are called. This walks down through them, and leaves out what is not a weight.
"""

import re
from dataclasses import replace

from colmajor.errors import FormatError
from colmajor.keras._catalogue import MODEL_WEIGHTS, Catalogue, Layer, Weight, unused
from colmajor.keras._config import layer_config
from colmajor.keras._identify import Identifier, Identity, configured
from colmajor.keras._names import weight_names
from colmajor.keras._safety import check_count, checked_weight, member, member_names, text
from colmajor.keras._source import Source
from colmajor.keras._tree import Node, natural, read_tree

_OPTIMIZER_CLASS = re.compile(
    r"(adadelta|adafactor|adagrad|adam|adam_?w|adamax|ftrl|lamb|lion|muon|nadam|rms?_?s?prop|sgd"
    r"|.*optimizer)(_[0-9]+)?",
    re.IGNORECASE,
)
_OPTIMIZER_ATTRIBUTE = re.compile(r"(^|[_/])opt(im|imizer|imiser)?s?[0-9]*($|[_/])", re.IGNORECASE)
_METRIC_LISTS = ("metrics", "_metrics", "compiled_metrics", "_compile_metrics")


def fill(catalogue: Catalogue, source: Source) -> None:
    catalogue.format = "Keras archive (.keras)" if source.archive else "Keras weights (.weights.h5)"
    if isinstance(source.metadata, dict) and "keras_version" in source.metadata:
        catalogue.keras_version = str(source.metadata["keras_version"])
    tree = read_tree(catalogue.path, source.root)
    config = layer_config(source.config)
    model = configured(tree, "", config) if config else Identity(tree, "", tree.name)
    catalogue.model_name = model.name
    keras_2 = (catalogue.keras_version or "").startswith("2.")
    _Walk(catalogue, Identifier(config, keras_2=keras_2), keras_2).list_layers(model, tree)


class _Walk:
    """One walk through a model, depth first, as Keras walked it when it saved it."""

    def __init__(self, catalogue: Catalogue, identifier: Identifier, keras_2: bool) -> None:
        self._catalogue, self._identifier, self._keras_2 = catalogue, identifier, keras_2
        self._stored: dict[str, list[tuple[str | None, list[Weight]]]] = {}  # by layer name
        self._count = 0

    def list_layers(self, model: Identity, tree: Node) -> None:
        layers, placed = self._catalogue.layers, []
        for name, sub in self._sublayers(model, tree):
            weights = tuple(self._weights(sub))
            layers.append(Layer(name, sub.config.class_name if sub.config else sub.kind, weights))
            if weights:
                placed.append(sub.position is not None)
        self._catalogue.ordered = all(placed) or len(placed) == 1
        if own := self._own_weights(model, tree):
            name = unused({layer.name for layer in layers}, MODEL_WEIGHTS)
            layers.append(Layer(name, None, tuple(own)))

    def _sublayers(self, parent: Identity, node: Node) -> list[tuple[str, Identity]]:
        """Give each layer within `parent` a name that no other there has."""
        subs = []
        for sub in self._identifier.sublayers(parent, node):
            if sub.node and (what := self._training_state(sub, sub.node)):
                self._catalogue.left_out.append((sub.node.location, what))
            else:
                subs.append(sub)
        real_names = {sub.name for sub in subs}
        named: dict[str, Identity] = {}
        for sub in subs:
            location = sub.node.location if sub.node else sub.label
            first = sub.name or (location if sub.label in real_names else sub.label)
            if sub.node or first not in named:
                named[unused(named, first, location)] = sub
        return list(named.items())

    def _weights(self, layer: Identity) -> list[Weight]:
        if layer.node is None:
            return self._shared_weights(layer)
        weights = {weight.name: weight for weight in self._own_weights(layer, layer.node)}
        for prefix, sub in self._sublayers(layer, layer.node):
            for weight in self._weights(sub):
                name = unused(weights, f"{prefix}/{weight.name}", weight.location)
                weights[name] = replace(weight, name=name)
        if layer.name:
            self._stored.setdefault(layer.name, []).append((layer.kind, list(weights.values())))
        return list(weights.values())

    def _shared_weights(self, layer: Identity) -> list[Weight]:
        """Keras stores a shared layer only where it first meets it."""
        earlier = self._stored.get(layer.name or "", [])
        if len(earlier) != 1 or earlier[0][0] not in (None, layer.kind):
            return []
        self._count += len(earlier[0][1])
        check_count(self._catalogue.path, self._count)
        return earlier[0][1]

    def _own_weights(self, layer: Identity, node: Node) -> list[Weight]:
        if node.variables is None:
            return []
        path, group = self._catalogue.path, node.variables
        self._count += len(group)
        check_count(path, self._count)
        folder = text(group.name).lstrip("/")
        try:
            weights = [
                checked_weight(path, key, member(path, group, key), f"{folder}/{key}")
                for key in sorted(member_names(group), key=natural)
            ]
        except FormatError as problem:
            self._catalogue.problems.append(problem)
            return []
        names = weight_names(layer.kind, layer.options, weights, keras_2=self._keras_2)
        return [replace(weight, name=name) for weight, name in zip(weights, names, strict=True)]

    def _training_state(self, sub: Identity, node: Node) -> str | None:
        """Say what this is, if it is no layer. When in doubt it stays: weights must not vanish."""
        if sub.config or node.location.split("/")[-2:-1] == ["layers"]:
            return None
        if sub.label.partition("/")[0] in _METRIC_LISTS:
            return "a metric's running totals"
        if sub.label == "optimizer":
            return "optimizer state"
        # A GAN keeps its optimizers under names of its own. Each starts with its count of steps.
        if _OPTIMIZER_ATTRIBUTE.search(sub.label) or any(
            _OPTIMIZER_CLASS.fullmatch(hint or "") for hint in (sub.name, sub.kind, sub.label)
        ):
            first = node.variables and member(self._catalogue.path, node.variables, "0")
            if getattr(first, "is_virtual", True) is False and first.shape == ():
                return "optimizer state" if first.dtype.kind in "iu" else None
        return None
