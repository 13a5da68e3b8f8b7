"""Describe how an array was scrambled, and derive the expression that unscrambles it.

Nearly every mistake that we know fits one model. Traverse `got` in some order, and a stream of
bytes comes out. Traverse `expected` in some order, and the same stream comes out, except for its
byte order, its dtype and where it starts:

    got --Traversal--> bytes --shift, Interpretation--> elements <--Traversal-- expected

A `Theory` fills in this model. A `Cure` turns a theory into a list of `Step`s, each of which is one
NumPy operation, and into a sentence for each mistake.
"""

import ast
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from colmajor._memory.dtypes import Array
from colmajor._text import counted

Shape = tuple[int, ...]

_CHANNEL_COUNTS = (1, 2, 3, 4)
# For a permutation that cures an image: the axis of got's channels, got's layout and the right one.
_IMAGE_LAYOUTS: dict[Shape, tuple[int, str, str]] = {
    (1, 2, 0): (0, "CHW", "HWC"),
    (2, 0, 1): (2, "HWC", "CHW"),
    (0, 2, 3, 1): (1, "NCHW", "NHWC"),
    (0, 3, 1, 2): (3, "NHWC", "NCHW"),
}


@dataclass(frozen=True)
class Traversal:
    """An order in which to visit an array: C order, after flipping and permuting its axes.

    Attributes
    ----------
    axes : tuple of int
        The permutation, as `transpose` takes it.
    flipped : tuple of int
        The axes that are reversed before that.
    reverses_shape : bool
        Whether the array is first reshaped to its reversed shape. With reversed `axes`, this
        undoes a mix-up of C and Fortran order and leaves the shape as it was.
    """

    axes: Shape
    flipped: Shape = ()
    reverses_shape: bool = False  # first pour the elements, in C order, into the reversed shape

    @cached_property
    def permutes(self) -> bool:
        """Whether any axis changes its place."""
        return list(self.axes) != sorted(self.axes)

    @cached_property
    def is_fortran(self) -> bool:
        """Whether the first index runs fastest, and the last slowest."""
        reverses = self.permutes and list(self.axes) == sorted(self.axes, reverse=True)
        return reverses and not self.reverses_shape

    @cached_property
    def mistake_count(self) -> int:
        """The mistakes that it stands for: one for a permutation, and one for any flips."""
        return sum([self.permutes, bool(self.flipped)])

    def shape(self, shape: Shape) -> Shape:
        """Return the shape that `arrange` gives to an array of this shape."""
        return shape if self.reverses_shape else tuple(shape[axis] for axis in self.axes)

    def arrange(self, array: Array) -> Array:
        """Return the array, rearranged so that its `.flat` visits the elements in this order."""
        if self.reverses_shape:
            array = array.reshape(array.shape[::-1])
        return (np.flip(array, self.flipped) if self.flipped else array).transpose(self.axes)


@dataclass(frozen=True)
class Interpretation:
    """A way to turn the bytes of `got` into elements: a view as `dtype`, and byte swaps."""

    dtype: np.dtype[Any]
    retyped: bool = False  # `dtype` is not that of `got`
    swap_before: bool = False  # swap bytes before the view, within the items of `got`
    swap_after: bool = False  # swap bytes after the view, within the items of `dtype`

    @property
    def mistake_count(self) -> int:
        """The mistakes that it stands for."""
        return sum([self.retyped, self.swap_before, self.swap_after])


@dataclass(frozen=True)
class Theory:
    """One possible account of how `expected` became `got`. See the module's diagram."""

    source: Traversal  # through got
    interpretation: Interpretation
    target: Traversal  # through expected
    shift: int | None = None  # the byte of got's stream at which expected's stream starts

    def overlap(self, got: Array, expected: Array) -> tuple[int, int]:
        """Return the start and stop, in the traversal of `expected`, of what `got` holds.

        With a shift, elements at either end may never have been read.
        """
        shift, size = self.shift or 0, self.interpretation.dtype.itemsize
        return max(0, -(shift // size)), min(expected.size, (got.nbytes - shift) // size)


class Step(NamedTuple):
    """One NumPy operation of a cure, with its source code, so that we show what we tried.

    The code is `prefix`, then the operand, and then `suffix`.
    """

    apply: Callable[[Array], Array]
    suffix: str
    prefix: str = ""


def _literal(value: object) -> str:
    """Return a value as source code, with double quotes around a string."""
    return f'"{value}"' if isinstance(value, str) else repr(value)


def method(name: str, *arguments: object, **keywords: object) -> Step:
    """Return the step `operand.name(arguments)`."""
    words = [*map(_literal, arguments), *(f"{key}={_literal(x)}" for key, x in keywords.items())]
    return Step(methodcaller(name, *arguments, **keywords), f".{name}({', '.join(words)})")


def function(name: str, argument: object) -> Step:
    """Return the step `np.name(operand, argument)`."""
    return Step(lambda array: getattr(np, name)(array, argument), f", {argument!r})", f"np.{name}(")


def transpose(axes: Shape) -> Step:
    """Return the step `operand.T`, or `operand.transpose(axes)`."""
    reverses = list(axes) == sorted(axes, reverse=True)
    return Step(np.transpose, ".T") if reverses else method("transpose", *axes)


def flip(axes: Shape) -> Step:
    """Return a step that reverses some axes, such as `operand[:, ::-1]`."""
    slices = ("::-1" if axis in axes else ":" for axis in range(max(axes) + 1))
    return Step(lambda array: np.flip(array, axes), f"[{', '.join(slices)}]")


def sliced(start: int, stop: int | None, axis: int = 0) -> Step:
    """Return the step `operand[start:stop]`, or the same along a later axis."""
    index = (slice(None),) * axis + (slice(start, stop),)
    bounds = f"{start or ''}:{'' if stop is None else stop}"
    return Step(lambda array: array[index], f"[{':, ' * axis}{bounds}]")


def reshape(shape: Shape, **keywords: object) -> Step:
    """Return the step `operand.reshape(2, 3)`, or for a scalar `operand.reshape(())`."""
    return method("reshape", *(shape or [()]), **keywords)


def view(dtype: np.dtype[Any]) -> Step:
    """Return the step `operand.view(dtype)`, with a literal for `dtype` that needs no import."""
    if dtype.names is not None:
        return method("view", ast.literal_eval(str(np.dtype((np.void, dtype)))))
    return method("view", dtype.name if dtype.isnative and dtype.kind in "biufc" else dtype.str)


def apply_steps(steps: list[Step], array: Array) -> Array:
    """Return the result of running the steps on `array`."""
    for step in steps:
        array = np.asarray(step.apply(array))
    return array


def expression_for(steps: list[Step]) -> str:
    """Return the steps as one expression in `got`.

    >>> expression_for([transpose((1, 2, 0)), flip((2,))])
    'got.transpose(1, 2, 0)[:, :, ::-1]'
    """
    line = "got"
    for step in steps:
        line = step.prefix + line + step.suffix
    return line


class Cure:
    """The steps that undo a theory's mistakes, and a `(kind, sentence)` for each mistake.

    The steps follow the module's diagram from left to right. Building them touches no element.
    """

    def __init__(self, theory: Theory, got: Array, expected: Array) -> None:
        self.theory = theory
        self.steps: list[Step] = []
        self.mistakes: list[tuple[str, str]] = []
        self._got, self._expected = got, expected
        self._shape = got.shape  # after the steps so far
        self._plan()

    def _plan(self) -> None:
        """Fill in `steps` and `mistakes`."""
        source, target = self.theory.source, self.theory.target
        interpretation = self.theory.interpretation
        have, want = source.shape(self._got.shape), target.shape(self._expected.shape)
        resized = interpretation.dtype.itemsize != self._got.itemsize
        # Another item size changes the last axis, and nobody would call that a second mistake.
        fits = have == want or (resized and len(have) == len(want) and have[:-1] == want[:-1])
        # Reversed axes are called a transpose where the shapes then fit, and else a mistaken
        # order. Fortran order on both sides is no mistake at all.
        both_fortran = source.is_fortran and target.is_fortran
        ravel_fortran = source.is_fortran and (both_fortran or not fits)
        reshape_fortran = target.is_fortran and (both_fortran or not fits)

        self._undo_source(ravel_fortran, quietly=both_fortran)
        if interpretation.swap_before:
            self._swap()
        if self.theory.shift is not None:
            self._shift(self.theory.shift)
        elif interpretation.retyped:
            self._retype(keep_axes=fits and not self.steps and self._got.flags.c_contiguous)
        if interpretation.swap_after:
            self._swap()

        # Report a wrong shape only if a mistaken order does not explain it already.
        before = self._got.shape if ravel_fortran else have
        after = self._expected.shape if reshape_fortran else want
        if before != after and not resized and self._got.size == self._expected.size:
            self._report_shape(before, after)
        self._undo_target(reshape_fortran, quietly=both_fortran)

    def _undo_source(self, in_fortran_order: bool, *, quietly: bool) -> None:
        """Add the steps that put the elements of `got` in the order of the stream.

        With `quietly`, Fortran order is not reported as a mistake.
        """
        traversal = self.theory.source
        if traversal.flipped:
            self._flip(traversal.flipped)
        if traversal.reverses_shape:
            self._reshape_fortran(self._shape)
            self._report_order("Fortran", "C")
        elif in_fortran_order:
            self._ravel_fortran()
            if not quietly:
                self._report_order("C", "Fortran")
        elif traversal.permutes:
            self._transpose(traversal.axes)

    def _undo_target(self, in_fortran_order: bool, *, quietly: bool) -> None:
        """Add the steps that give the stream the shape and the order of `expected`."""
        traversal, shape = self.theory.target, self._expected.shape
        if in_fortran_order:
            self._reshape_fortran(shape)
            if not quietly:
                self._report_order("Fortran", "C")
        else:
            self._reshape(traversal.shape(shape))
            if traversal.reverses_shape:
                self._ravel_fortran()
                self._reshape(shape)
                self._report_order("C", "Fortran")
            elif traversal.permutes:
                inverse = tuple(traversal.axes.index(axis) for axis in range(len(shape)))
                self._transpose(inverse)
        if traversal.flipped:
            self._flip(traversal.flipped)

    def _add(self, step: Step, shape: Shape) -> None:
        """Add a step whose result has this shape."""
        self.steps.append(step)
        self._shape = shape

    def _ravel(self) -> None:
        """Add a `ravel()`, unless the array is flat already."""
        if len(self._shape) != 1:
            self._add(method("ravel"), (math.prod(self._shape),))

    def _ravel_for_view(self) -> None:
        """Add a `ravel()`, unless the array is both flat and contiguous already."""
        # A view of another item size needs adjacent items, which even one axis may lack.
        if len(self._shape) == 1 and (self.theory.source.flipped or not self._got.flags.forc):
            self.steps.append(method("ravel"))
        self._ravel()

    def _ravel_fortran(self) -> None:
        """Add a `ravel(order="F")`."""
        self._add(method("ravel", order="F"), (math.prod(self._shape),))

    def _reshape_fortran(self, shape: Shape) -> None:
        """Add the steps that flatten in C order and then reshape in Fortran order."""
        self._ravel()
        self._add(reshape(shape, order="F"), shape)

    def _reshape(self, shape: Shape) -> None:
        """Add a `reshape`, unless the array has this shape already."""
        if self._shape != shape:
            self._add(reshape(shape), shape)

    def _report_order(self, written: str, read: str) -> None:
        """Report that data was written in one order and read in the other."""
        fastest = {"C": "last index fastest", "Fortran": "first index fastest"}
        as_written, as_read = (f"{order} order ({fastest[order]})" for order in (written, read))
        self.mistakes.append(("order", f"Data in {as_written} was read in {as_read}."))

    def _report_shape(self, before: Shape, after: Shape) -> None:
        """Report that the shape is `before`, but should be `after`."""
        words = f"The shape is wrong: {before} where the data runs as {after}."
        if len(before) == 1:
            words = f"The array is flat: it needs the shape {after}."
        elif sorted(before) == sorted(after) and self.theory.target.permutes:
            words += " A reshape cannot move axes; that takes a transpose."
        self.mistakes.append(("shape", words))

    def _transpose(self, axes: Shape) -> None:
        """Add and report a permutation of the axes."""
        shape = tuple(self._shape[axis] for axis in axes)
        words = f"The axes are permuted (transposed): they belong in the order {axes}."
        if axes == tuple(reversed(range(len(axes)))):
            what = "rows and columns are exchanged" if len(axes) == 2 else "its axes are reversed"
            words = f"The array is transposed: {what}."
            if shape == self._shape:
                words += " With this shape, mixing up C and Fortran order does the same."
        elif axes in _IMAGE_LAYOUTS:
            channel_axis, found, wanted = _IMAGE_LAYOUTS[axes]
            if self._shape[channel_axis] in _CHANNEL_COUNTS:
                words += f" The image is {found} where {wanted} is expected."
            else:
                words += f" For an image, that is {found} where {wanted} is expected."
        self._add(transpose(axes), shape)
        self.mistakes.append(("axes", words))

    def _flip(self, axes: Shape) -> None:
        """Add and report a reversal of these axes."""
        *others, last = axes
        first = ", ".join(map(str, others))
        which = f"Axes {first} and {last} are" if others else f"Axis {last} is"
        words = f"{which} flipped (reversed)."
        rank = len(self._shape)
        channel_axes = (rank - 1, rank - 3)  # as in HWC and in CHW
        if rank >= 3 and any(self._shape[axis] == 3 and axis in channel_axes for axis in axes):
            words += " For colour channels, that is BGR in place of RGB, or the reverse."
        self.steps.append(flip(axes))
        self.mistakes.append(("flip", words))

    def _swap(self) -> None:
        """Add and report a byte swap."""
        self.steps.append(method("byteswap"))
        words = "The bytes of each element are swapped: the byte order (endianness) is wrong."
        self.mistakes.append(("byteswap", words))

    def _retype(self, *, keep_axes: bool) -> None:
        """Add and report a view as the right dtype.

        With `keep_axes`, a new item size changes the last axis, and the array is not flattened.
        """
        old, new = self._got.dtype, self.theory.interpretation.dtype
        if old.itemsize != new.itemsize:
            if not (keep_axes and self._shape):
                self._ravel_for_view()
            if new.itemsize < old.itemsize and old.itemsize % new.itemsize:
                self.steps.append(view(np.dtype(np.uint8)))  # NumPy splits items only evenly
            self._shape = (*self._shape[:-1], self._shape[-1] * old.itemsize // new.itemsize)
        self.steps.append(view(new))
        self._report_dtype()

    def _report_dtype(self) -> None:
        """Report that the bytes were read as the wrong dtype."""
        old, new = self._got.dtype, self.theory.interpretation.dtype
        words = f"The dtype is wrong: bytes that hold {new} were read as {old}."
        if {old.kind, new.kind} == {"i", "u"} and old.itemsize == new.itemsize:
            words += " Signed and unsigned were mixed up."
        self.mistakes.append(("dtype", words))

    def _shift(self, shift: int) -> None:
        """Add and report a shift of the start by `shift` bytes, and any change of dtype."""
        interpretation, size = self.theory.interpretation, self.theory.interpretation.dtype.itemsize
        by_elements = shift % size == 0 and self._got.nbytes % size == 0
        if by_elements:
            if interpretation.retyped:
                self._retype(keep_axes=False)
            self._take(shift // size, self._expected.size, "element")
            return
        self._ravel_for_view()
        if self._got.dtype != np.uint8:
            self._add(view(np.dtype(np.uint8)), (self._got.nbytes,))
        self._take(shift, self._expected.size * size, "byte")
        self._add(view(interpretation.dtype), (self._expected.size,))
        if interpretation.retyped:
            self._report_dtype()

    def _take(self, start: int, wanted: int, unit: str) -> None:
        """Add and report the steps that take `wanted` elements or bytes from `start` on.

        Either end may lie outside the array. What is missing is then filled in by rolling or
        padding.
        """
        have = math.prod(self._shape)
        spare = have - start - wanted
        if have == wanted:
            self.steps.append(function("roll", -start))
        else:
            self._ravel()
            if start > 0 or spare > 0:
                self.steps.append(sliced(max(start, 0), start + wanted if spare > 0 else None))
            if start < 0 or spare < 0:
                self.steps.append(function("pad", (max(-start, 0), max(-spare, 0))))
            self._shape = (wanted,)
        if start > 0:
            words = (
                f"The start is shifted: the data begins {counted(start, unit)} in, as when a "
                "header is read as data."
            )
        elif start < 0:
            words = f"The start is shifted: reading began {counted(-start, unit)} too late."
        else:
            how = "long" if spare > 0 else "short"
            words = f"The start is right, but the array is {counted(abs(spare), unit)} too {how}."
        self.mistakes.append(("shift" if start else "length", words))
