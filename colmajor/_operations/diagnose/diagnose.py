"""Find out why an array is scrambled.

search.py screens many theories on a few elements. Here the survivors are ranked, simplest first,
and each one's cure is run on the whole array until one gives `expected`.
"""

import itertools
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from colmajor._memory.copy import copy
from colmajor._memory.dtypes import Array
from colmajor._memory.equality import EXACT, Tolerance, element_text, largest_error
from colmajor._memory.tensors import from_tensor
from colmajor._operations.diagnose.cure import Cure, Theory, apply_steps, expression_for
from colmajor._operations.diagnose.search import (
    Search,
    equal_elements,
    evidence_bits,
    padding_cures,
)
from colmajor._storage.derived import open_as_meant
from colmajor._storage.read import read_all
from colmajor._text import counted, printable
from colmajor.formats._registry import open_document, pair_of

# Bits of evidence that a theory needs. The more freedom it has, the more easily it fits by chance.
_BITS_FOR_TWO_MOVES = 8
_BITS_FOR_A_SHIFT = _BITS_FOR_THREE_MISTAKES = 20

_THEORIES_RANKED = 5000
_PADDINGS_TRIED = 4
# Each proof is a pass over the arrays, so large ones get few: as many as fit in _PROOF_BYTES.
_MIN_PROOFS, _MAX_PROOFS = 3, 200
_PROOF_BYTES = 1 << 28
_CACHE_BYTES = 1 << 20  # below this, arrays compare quickly in any layout
_NOTEBOOK_COLUMNS = 74
# A test of all elements looks at the first few beforehand, which nearly always settles it.
_FEW_THEN_ALL = (slice(64), slice(None))

# Among equally short explanations, the everyday one comes first.
_KINDS = ("axes", "shape", "order", "byteswap", "dtype", "flip", "length", "shift")


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """The answer of `cm.diagnose`. Its `str` and `repr` say it all in words.

    Attributes
    ----------
    equal : bool
        True if shapes and values agree already, within any tolerance.
    mistakes : tuple of str
        In the order in which the cure undoes them: "axes", "order", "shape", "byteswap",
        "dtype", "flip", "shift", "length" or "padding". Empty if equal, or if nothing fits.
    cure : str or None
        An expression in `got` and `np` that gives `expected`; None if there are no `mistakes`.
    lost : int
        How many elements the cure leaves wrong, because they were never read.
    max_error : float or None
        The greatest distance between two numbers, after the cure if there is one. None if the
        shapes differ, if elements are lost, or if no numbers differ.
    max_error_index : tuple of int or None
        Its place in `expected`.
    """

    equal: bool
    mistakes: tuple[str, ...]
    cure: str | None
    lost: int
    _lines: tuple[str, ...]
    max_error: float | None = None
    max_error_index: tuple[int, ...] | None = None

    def __repr__(self) -> str:
        return "\n".join(map(printable, self._lines))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Wrap all but the code, since JupyterLab would break a long line in mid-word."""
        lines = [
            line if self.cure and self.cure in line else textwrap.fill(line, _NOTEBOOK_COLUMNS)
            for line in repr(self).splitlines()
        ]
        printer.text("\n".join(lines))


def diagnose(
    got: Any,
    expected: Any,
    *,
    dataset: str | tuple[str, str] | None = None,
    rtol: float = 0,
    atol: float = 0,
) -> Diagnosis:
    """Name the layout mistake that turned `expected` into `got`, and the line that cures it.

    It knows permuted axes (a transpose, CHW and HWC), C and Fortran order mixed up, a wrong
    shape, swapped bytes, the wrong dtype, a shifted start and flipped axes (BGR), alone or in
    pairs; and, by itself, padding at the end of each row. The simplest explanation wins, and its
    cure has been checked on every element.

    A shift is found only if half of the data survives with exact values, and is varied enough to
    rule out chance. It is sought within 4 MiB (less if paired with another mistake). Above six
    axes, only the likelier permutations and flips are tried.

    Parameters
    ----------
    got : array_like, str, os.PathLike or Raw
        The scrambled array. One in a file is read into memory.
    expected : array_like, str, os.PathLike or Raw
        What it should be. NaN matches NaN.
    dataset : str or pair of str, optional
        Which array, in a file that holds several. A pair names one for each.
    rtol, atol : float
        A number matches if it lies within `atol + rtol * abs(expected)`. Both are 0 by default.

    Returns
    -------
    Diagnosis
        With `equal`, `mistakes`, `cure`, `lost`, `max_error` and `max_error_index`. It prints.

    See Also
    --------
    diff : Compare two files of any size, with their headers and all of their arrays.

    Examples
    --------
    >>> import numpy as np
    >>> import colmajor as cm
    >>> expected = np.arange(12).reshape(3, 4)
    >>> got = np.frombuffer(expected.tobytes(order="F"), expected.dtype).reshape(3, 4)
    >>> cm.diagnose(got, expected)
    Data in Fortran order (first index fastest) was read in C order (last index fastest).
    Cure: got.ravel().reshape(3, 4, order="F")
    >>> cm.diagnose(expected.T[::-1], expected).mistakes
    ('axes', 'flip')
    """
    tolerance = Tolerance(rtol, atol)
    name_got, name_expected = pair_of(dataset)
    return diagnose_arrays(_load(got, name_got), _load(expected, name_expected), tolerance)


def _load(subject: Any, name: str | None) -> Any:
    """Return the array in a file, or `subject` itself if it is not a file."""
    document = open_document(subject)
    if document is None:
        return subject
    with document:
        document.check()
        return read_all(open_as_meant(document, name))


def diagnose_arrays(got: ArrayLike, expected: ArrayLike, tolerance: Tolerance = EXACT) -> Diagnosis:
    """Return the diagnosis of two arrays that are in memory."""
    got, expected = np.asarray(from_tensor(got)), np.asarray(from_tensor(expected))
    # Misread bytes make signalling NaNs and huge numbers, which are no news here.
    with np.errstate(all="ignore"):
        has_its_shape = got.shape == expected.shape
        if has_its_shape and (got.size == 0 or equal_elements(got, expected, tolerance).all()):
            equal = Diagnosis(True, (), None, 0, _describe_equal(got, expected, tolerance))
            return _with_error(equal, got, expected, tolerance)
        if got.nbytes and expected.nbytes:
            search = Search(got, expected, tolerance)
            diagnosis = (
                _simplest_proven(search.unshifted(), got, expected, tolerance)
                or _proven_padding(got, expected, tolerance)
                or _simplest_proven(search.shifted(), got, expected, tolerance)
            )
            if diagnosis:
                return diagnosis
        no_fit = Diagnosis(False, (), None, 0, _describe_no_fit(got, expected, tolerance))
        return _with_error(no_fit, got, expected, tolerance)


def _simplest_proven(
    theories: Iterable[Theory], got: Array, expected: Array, tolerance: Tolerance
) -> Diagnosis | None:
    """Return the diagnosis of the simplest cure that works, or None.

    One that restores every element beats one that restores only those that were read.
    """
    cures = [Cure(theory, got, expected) for theory in itertools.islice(theories, _THEORIES_RANKED)]
    cures = sorted((cure for cure in cures if cure.mistakes), key=_complexity)
    proofs = min(_MAX_PROOFS, max(_MIN_PROOFS, _PROOF_BYTES // expected.nbytes))
    partial = None
    for cure in cures[:proofs]:
        diagnosis = _prove(cure, got, expected, tolerance)
        if diagnosis and not diagnosis.lost:
            return diagnosis
        partial = partial or diagnosis
    return partial


def _complexity(cure: Cure) -> tuple[object, ...]:
    """Return a key by which the simplest and likeliest cure sorts first."""
    theory = cure.theory
    kinds = sorted(_KINDS.index(kind) for kind, _ in cure.mistakes)
    # A shift by whole elements is likelier than one that happens to do a byte swap's work too.
    splits_elements = (theory.shift or 0) % theory.interpretation.dtype.itemsize != 0
    return (
        len(kinds) + 1 if splits_elements else len(kinds),
        splits_elements,
        abs(theory.shift or 0),
        kinds,
        len(cure.steps),
        len(theory.source.flipped + theory.target.flipped),
        bool(theory.source.flipped),
    )


def _prove(cure: Cure, got: Array, expected: Array, tolerance: Tolerance) -> Diagnosis | None:
    """Run a cure on the whole array. Return its diagnosis, or None if it fails or may be luck."""
    theory = cure.theory
    cured = apply_steps(cure.steps, got)
    if cured.dtype.kind in "biufc" and cured.nbytes > _CACHE_BYTES and expected.flags.forc:
        # NumPy compares arrays of different layouts more slowly than we can copy one.
        order: Literal["C", "F"] = "C" if expected.flags.c_contiguous else "F"
        cured = cured if cured.flags[order] else copy(cured, order)
    right = equal_elements(cured, expected, tolerance)
    lost = right.size - int(np.count_nonzero(right))
    start, stop = theory.overlap(got, expected)
    if lost > expected.size - (stop - start):
        return None
    if lost:  # then all that is wrong must lie outside of what was read
        in_stream_order = theory.target.arrange(right).flat
        never_read = in_stream_order[:start], in_stream_order[stop:]
        if sum(np.count_nonzero(~part) for part in never_read) < lost:
            return None
    bits = evidence_bits(theory.target.arrange(expected), start, stop)
    if bits < _evidence_needed(cure):
        return None
    if not bits and theory.interpretation.retyped and not any(got.flat[:1].tobytes()):
        return None  # zeros are zeros in every dtype

    kinds, sentences = zip(*cure.mistakes, strict=True)
    line = expression_for(cure.steps)
    lines = [*sentences, f"Cure: {line}"]
    if lost:
        lines.append(_describe_loss(lost, expected))
        if difference := _constant_difference(got, expected):
            lines.append(f"It may instead be arithmetic: {difference}.")
    if bits < _BITS_FOR_TWO_MOVES and expected.size > 1:
        lines.append("The values are so much alike that another mistake could look the same.")
    if cured.dtype.name != expected.dtype.name:
        lines.append(f"The values then agree, as {cured.dtype} where {expected.dtype} is expected.")
    found = Diagnosis(False, kinds, line, lost, tuple(lines))
    return _with_error(found, cured, expected, tolerance)


def _evidence_needed(cure: Cure) -> int:
    """Return the bits of evidence that it takes to believe this cure."""
    theory = cure.theory
    if theory.shift is not None:
        return _BITS_FOR_A_SHIFT
    if len(cure.mistakes) > 2:
        return _BITS_FOR_THREE_MISTAKES
    moves = theory.source.mistake_count + theory.target.mistake_count  # permutations and flips
    return _BITS_FOR_TWO_MOVES if moves > 1 else 0


def _proven_padding(got: Array, expected: Array, tolerance: Tolerance) -> Diagnosis | None:
    """Return the diagnosis of padded rows, if that explains all that was read. Else None."""
    for words, steps in itertools.islice(padding_cures(got, expected, tolerance), _PADDINGS_TRIED):
        cured = apply_steps(steps, got)
        right = equal_elements(cured, expected, tolerance)
        was_read = apply_steps(steps, np.ones(got.shape, bool))
        count = int(np.count_nonzero(was_read))
        if 2 * count < expected.size or not right[was_read].all():
            continue
        if evidence_bits(expected[was_read], 0, count) >= _BITS_FOR_A_SHIFT:
            line, lost = expression_for(steps), right.size - int(np.count_nonzero(right))
            lines = [words, f"Cure: {line}"]
            if lost:
                lines.append(_describe_loss(lost, expected))
            found = Diagnosis(False, ("padding",), line, lost, tuple(lines))
            return _with_error(found, cured, expected, tolerance)
    return None


def _with_error(found: Diagnosis, got: Array, expected: Array, tolerance: Tolerance) -> Diagnosis:
    """Return the diagnosis with its largest error, which is printed only given a tolerance."""
    is_exact = not tolerance and (found.equal or found.cure)
    if is_exact or found.lost or got.shape != expected.shape:
        return found
    largest = largest_error(got, expected)
    if largest is None:
        return found
    error, index = largest
    lines = found._lines
    if tolerance:
        lines += (f"The largest error is {error:.3g}, at {list(index)}.",)
    return replace(found, max_error=error, max_error_index=index, _lines=lines)


def _describe_loss(lost: int, expected: Array) -> str:
    """Return the sentences about the elements that no cure can bring back."""
    return (
        f"That restores all but {counted(lost, 'element')} of {expected.size:,}. What was "
        "never read is lost: read the data again, from the right start to its end."
    )


def _describe_layout(array: Array) -> str:
    """Return an array's order in memory, in words."""
    if array.flags.c_contiguous:
        return "in C order"
    return "in Fortran order" if array.flags.f_contiguous else "not contiguous"


def _describe_equal(got: Array, expected: Array, tolerance: Tolerance) -> tuple[str, ...]:
    """Return the report on two equal arrays, with any difference in how they are stored."""
    within = ", within the tolerance" if tolerance else ""
    lines = [f"The arrays are already equal{within}."]
    if got.dtype != expected.dtype:
        lines.append(f"The dtype differs: got is {got.dtype}, expected is {expected.dtype}.")
    if _describe_layout(got) != _describe_layout(expected):
        lines.append(
            f"The layout in memory differs: got is {_describe_layout(got)}, "
            f"expected is {_describe_layout(expected)}."
        )
    return tuple(lines)


def _are_numbers(*arrays: Array) -> bool:
    return all(array.dtype.kind in "iuf" for array in arrays)


def _constant_difference(got: Array, expected: Array) -> str | None:
    """Return a phrase if all values are off by the same amount, and otherwise None."""
    if got.shape != expected.shape or got.size < 2 or not _are_numbers(got, expected):
        return None
    for part in _FEW_THEN_ALL:
        differences = np.subtract(got.flat[part], expected.flat[part], dtype=float)
        if not differences[0] or (differences != differences[0]).any():
            return None
    return f"every value is off by {differences[0]:+g}"


def _describe_no_fit(got: Array, expected: Array, tolerance: Tolerance) -> tuple[str, ...]:
    """Return the report on two arrays whose difference no layout mistake explains."""
    verdict = "Nothing fits: no layout mistake, nor any pair of them, explains the difference."
    if got.shape != expected.shape:
        sides = (
            f"{name} has shape {array.shape} and dtype {array.dtype} "
            f"({counted(array.size, 'element')}, {counted(array.nbytes, 'byte')})"
            for name, array in (("got", got), ("expected", expected))
        )
        return verdict, "; ".join(sides) + "."
    right = equal_elements(got, expected, tolerance)
    first = tuple(int(i) for i in np.unravel_index(right.argmin(), right.shape))
    lines = [
        verdict,
        f"The values differ in {right.size - int(np.count_nonzero(right)):,} of "
        f"{counted(right.size, 'element')}, first at {list(first)}: "
        f"got {element_text(got, first)}, expected {element_text(expected, first)}.",
    ]
    has_floats = _are_numbers(got, expected) and "f" in (got.dtype.kind, expected.dtype.kind)
    if has_floats and all(
        np.allclose(got.flat[part], expected.flat[part], rtol=1e-3, atol=0, equal_nan=True)
        for part in _FEW_THEN_ALL
    ):
        lines.append("All agree to three digits, so this looks like rounding.")
    if difference := _constant_difference(got, expected):
        lines.append(f"In fact {difference}.")
    return tuple(lines)
