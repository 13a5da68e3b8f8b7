"""The steps of a cure. Each both prints and applies itself, so what is shown is what was tried."""

import ast
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Step(Protocol):
    def apply(self, array: Array) -> Array: ...

    def code(self, operand: str) -> str: ...


def _literal(value: object) -> str:
    return f'"{value}"' if isinstance(value, str) else repr(value)


@dataclass(frozen=True)
class Method:
    """`operand.name(arguments)`."""

    name: str
    arguments: tuple[object, ...] = ()
    keywords: dict[str, object] = field(default_factory=dict)

    def apply(self, array: Array) -> Array:
        return np.asarray(getattr(array, self.name)(*self.arguments, **self.keywords))

    def code(self, operand: str) -> str:
        keywords = [f"{key}={_literal(value)}" for key, value in self.keywords.items()]
        return f"{operand}.{self.name}({', '.join([*map(_literal, self.arguments), *keywords])})"


@dataclass(frozen=True)
class Function:
    """`np.name(operand, argument)`."""

    name: str
    argument: object

    def apply(self, array: Array) -> Array:
        return np.asarray(getattr(np, self.name)(array, self.argument))

    def code(self, operand: str) -> str:
        return f"np.{self.name}({operand}, {self.argument!r})"


@dataclass(frozen=True)
class Transpose:
    """`operand.T`, or `operand.transpose(axes)`."""

    axes: tuple[int, ...]

    def apply(self, array: Array) -> Array:
        return array.transpose(self.axes)

    def code(self, operand: str) -> str:
        reverses = list(self.axes) == sorted(self.axes, reverse=True)
        return f"{operand}.T" if reverses else f"{operand}.transpose{self.axes}"


@dataclass(frozen=True)
class Flip:
    """`operand[:, ::-1]`."""

    axes: tuple[int, ...]

    def apply(self, array: Array) -> Array:
        return np.flip(array, self.axes)

    def code(self, operand: str) -> str:
        slices = ("::-1" if axis in self.axes else ":" for axis in range(max(self.axes) + 1))
        return f"{operand}[{', '.join(slices)}]"


@dataclass(frozen=True)
class Cut:
    """`operand[start:stop]`, or the same along a later axis."""

    start: int
    stop: int | None
    axis: int = 0

    def apply(self, array: Array) -> Array:
        return array[(slice(None),) * self.axis + (slice(self.start, self.stop),)]

    def code(self, operand: str) -> str:
        stop = "" if self.stop is None else self.stop
        return f"{operand}[{':, ' * self.axis}{self.start or ''}:{stop}]"


def reshape(shape: tuple[int, ...], **keywords: object) -> Step:
    return Method("reshape", shape or ((),), keywords)


def view(dtype: np.dtype[Any]) -> Step:
    """Reinterpret as `dtype`, spelt as a literal that needs no import."""
    if dtype.names is not None:
        return Method("view", (ast.literal_eval(str(np.dtype((np.void, dtype)))),))
    return Method("view", (dtype.name if dtype.isnative and dtype.kind in "biufc" else dtype.str,))


def applied(steps: list[Step], array: Array) -> Array:
    for step in steps:
        array = step.apply(array)
    return array


def line_of(steps: list[Step]) -> str:
    """Write out steps as one expression.

    >>> line_of([Transpose((1, 2, 0)), Flip((2,))])
    'got.transpose(1, 2, 0)[:, :, ::-1]'
    """
    line = "got"
    for step in steps:
        line = step.code(line)
    return line
