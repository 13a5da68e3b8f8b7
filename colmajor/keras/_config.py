"""A model's JSON configuration, read as data: class names are compared, never imported."""

import re
from dataclasses import dataclass
from typing import Any

# A group is named after the class itself, where the configuration may have its public alias.
_REAL_CLASS = {"GroupQueryAttention": "GroupedQueryAttention"}


@dataclass(frozen=True, eq=False)
class LayerConfig:
    """What the configuration says of one layer."""

    class_name: str
    name: str | None
    options: dict[str, Any]
    built_in: bool  # Keras's own class, and not a user's of the same name

    @property
    def kind(self) -> str:
        return snake_case(_REAL_CLASS.get(self.class_name, self.class_name))

    def one(self, key: str) -> "LayerConfig | None":
        """The layer that is one of this layer's options, as a wrapper's `layer` is."""
        return layer_config(self.options.get(key))

    def several(self, key: str) -> "list[LayerConfig]":
        """The layers that an option lists, as a model's `layers` does."""
        listed = self.options.get(key)
        entries = listed if isinstance(listed, list) else []
        return [config for entry in entries if (config := layer_config(entry))]


def layer_config(entry: object) -> LayerConfig | None:
    """Read one `{"class_name": ..., "config": ...}`. None if it describes no layer."""
    if not isinstance(entry, dict) or not isinstance(entry.get("class_name"), str):
        return None
    options = entry.get("config")
    if isinstance(options, list):  # a Sequential model, up to Keras 2.2
        options = {"layers": options}
    if not isinstance(options, dict):
        return None
    # Legacy files record no module. Newer ones give null for a class from the user's script.
    module = str(entry.get("module", None if entry.get("registered_name") else "keras"))
    if module.startswith(("keras.src.ops", "keras.ops")):  # `x + y` is listed among the layers
        return None
    name = options.get("name", entry.get("name"))
    built_in = module.partition(".")[0] in ("keras", "tf_keras")
    return LayerConfig(
        entry["class_name"], name if isinstance(name, str) else None, options, built_in
    )


def snake_case(class_name: str) -> str:
    """The name that Keras gives to the group of a layer of this class.

    >>> [snake_case(name) for name in ("Conv2DTranspose", "LSTMCell", "PReLU")]
    ['conv2d_transpose', 'lstm_cell', 'p_re_lu']
    """
    letters = re.sub(r"\W", "", class_name)
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", letters).lower()
