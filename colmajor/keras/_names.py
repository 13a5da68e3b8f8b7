"""What the numbered weights of Keras's own layers are called.

Keras 3 stores a layer's weights as 0, 1, 2... Which weights a layer has depends on its class and
its options. So list every set that the layer could have, given what the file tells of its options,
and strike out those that do not fit the arrays. Only if exactly one is left are the names certain.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from colmajor.keras._catalogue import BFLOAT16, Weight

Options = Mapping[str, Any]


class _Optional(NamedTuple):
    """Weights that a layer has or lacks together. `present` raises KeyError if it cannot tell."""

    weights: str
    present: Callable[[Options], object]


def _flag(weights: str, option: str) -> _Optional:
    return _Optional(weights, lambda options: options[option])


_BIAS = _flag("bias:1", "use_bias")
_GAMMA, _BETA = _flag("gamma", "scale"), _flag("beta", "center")

# Classes, as patterns of their groups' names, and their weights in order, each as name[:rank].
_LAYOUTS: dict[str, tuple[str | _Optional, ...]] = {
    "dense|ternary_dense": ("kernel:2", _BIAS),
    "einsum_dense": ("kernel", _flag("bias", "bias_axes")),
    "(depthwise_)?conv1d(_transpose)?": ("kernel:3", _BIAS),
    "(depthwise_)?conv2d(_transpose)?": ("kernel:4", _BIAS),
    "conv3d(_transpose)?": ("kernel:5", _BIAS),
    "separable_conv[12]d": ("depthwise_kernel pointwise_kernel", _BIAS),
    "locally_connected[12]d": ("kernel", _flag("bias", "use_bias")),
    "embedding": ("embeddings:2",),
    "reversible_embedding": (
        "embeddings:2",
        _Optional("reverse_embeddings:2", lambda options: not options["tie_weights"]),
    ),
    "(lstm|simple_rnn)_cell": ("kernel:2 recurrent_kernel:2", _BIAS),
    "(gru|conv_lstm)_cell": ("kernel recurrent_kernel", _flag("bias", "use_bias")),
    "batch_normalization": (
        _GAMMA,
        _BETA,
        "moving_mean moving_variance",
        _flag("moving_stddev renorm_mean renorm_stddev", "renorm"),
    ),
    "layer_normalization": (
        # rms_scaling overrides the other two, and early versions of Keras 3 do not record it.
        _Optional("gamma", lambda options: options["scale"] or options["rms_scaling"]),
        _Optional("beta", lambda options: options["center"] and not options["rms_scaling"]),
    ),
    "group_normalization": (_GAMMA, _BETA),
    "rms_normalization": ("scale",),
    "normalization": ("mean variance count:0",),
    "spectral_normalization": ("kernel vector_u:2",),  # the wrapped layer's kernel, a second time
    "p_re_lu": ("alpha",),
    "additive_attention": (_flag("scale:1", "use_scale"),),
    "attention": (
        _flag("scale:0", "use_scale"),
        _Optional("concat_score_weight:0", lambda options: options["score_mode"] == "concat"),
    ),
    "stft_spectrogram": (
        _Optional("real_kernel:3", lambda options: options["mode"] != "imag"),
        _Optional("imag_kernel:3", lambda options: options["mode"] != "real"),
    ),
}
_QUANTISED_TO_INT8 = ("dense", "einsum_dense", "embedding")


def holds_own_weights(kind: str) -> bool:
    """Whether this is one of Keras's classes that keep their weights in no inner layer."""
    return _layout(kind) is not None


def weight_names(
    kind: str | None, options: Options | None, weights: Sequence[Weight], *, keras_2: bool
) -> list[str]:
    """Name a layer's weights, or else leave them their numbers. `options` is None if unknown."""
    numbers = [weight.name for weight in weights]
    if kind is None or not weights or numbers != [str(n) for n in range(len(weights))]:
        return numbers
    known = {**(options or {}), **({"rms_scaling": False} if keras_2 else {})}
    candidates = list(_possible_sets(_layout(kind) or (), known))
    if weights[0].dtype.kind != "f" and weights[0].dtype != BFLOAT16:
        # Of the quantised layouts only the simplest has stayed the same from version to version.
        if weights[0].dtype != "int8" or kind not in _QUANTISED_TO_INT8:
            return numbers
        candidates = [[*slots, slots[0].partition(":")[0] + "_scale"] for slots in candidates]
    fitting = [
        slots
        for slots in candidates
        if len(slots) == len(weights)
        # With no configuration, the class may be a user's own of the same name.
        and (options is not None or all(map(_has_rank, slots, weights)))
    ]
    if len(fitting) != 1:
        return numbers
    names = [slot.partition(":")[0] for slot in fitting[0]]
    if keras_2 and kind.startswith("depthwise_"):
        names[0] = "depthwise_kernel"
    return names


def _layout(kind: str) -> tuple[str | _Optional, ...] | None:
    return next((parts for key, parts in _LAYOUTS.items() if re.fullmatch(key, kind)), None)


def _possible_sets(layout: Sequence[str | _Optional], options: Options) -> Iterator[list[str]]:
    def choices(part: str | _Optional) -> tuple[str, ...]:
        if isinstance(part, str):
            return (part,)
        try:
            return (part.weights if part.present(options) else "",)
        except KeyError:
            return (part.weights, "")

    for choice in product(*map(choices, layout)):
        yield " ".join(choice).split()


def _has_rank(slot: str, weight: Weight) -> bool:
    return slot.partition(":")[2] in ("", str(len(weight.shape)))
