"""The `Trial` with which a check tries an answer, and the evidence that it collects.

A check makes inputs, calls the answer and states what it expects. Each method of `Trial` raises
`Mistake` when the answer falls short. The check then starts again for the inputs that are left, and
`Evidence` keeps a `Case` for each input.

A known mistake is named only if it explains the results on every input tried. Otherwise the verdict
shows the smallest input that fails. An empty input, or a lone 0, is weighed only if no other fails.
"""

import hashlib
import math
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, NoReturn, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from colmajor._text import byte_size
from colmajor.course._checker import introspect, limits, values
from colmajor.course._checker.values import Array
from colmajor.course._checker.verdict import ENDLESS, TOO_MUCH_MEMORY, UNANSWERED, Mistake

_Input = TypeVar("_Input")
# Writes a puzzling file into the folder, and returns its path and what the student should find.
MakeMystery = Callable[[np.random.Generator, Path], tuple[Path, Any]]
_MAX_QUOTED_ELEMENTS = 30  # of an input that a message spells out
_MYSTERY_TIME_FACTOR = 6  # solving a mystery may take a search
# None is square, and no two sides have a common factor, so no mix-up of axes passes by luck.
_SHAPES: dict[int, list[tuple[int, ...]]] = {
    1: [(5,), (8,), (13,)],
    2: [(3, 4), (5, 2), (7, 9)],
    3: [(2, 3, 5), (5, 4, 3), (3, 7, 2)],
    4: [(2, 3, 5, 7), (5, 3, 4, 7), (7, 2, 5, 3)],
}


class Wrong(NamedTuple):
    """A known mistake, recognised by the value that it leads to.

    Parameters
    ----------
    value : object
        What an answer with this mistake gives for the input in hand, even if that is right.
    headline : str
        The mistake in a few words, with no numbers that vary: a class's headlines are counted.
    detail : str, optional
        A sentence or two of advice.
    """

    value: Any
    headline: str
    detail: str = ""


class OneOf(tuple[Any, ...]):
    """The value of a `Wrong` that can lead to any of several."""


class Trial:
    """One answer under test. A checker is handed it, and returns if the answer is right.

    Attributes
    ----------
    rng : numpy.random.Generator
        Seeded by the exercise's name, so that a verdict is the same every time.
    folder : Path
        Empty, and removed afterwards.
    seconds : float
        The processor time that one call of the answer may take.
    """

    def __init__(
        self,
        name: str,
        answer: Callable[..., Any],
        folder: Path,
        student: str,
        make_mystery: MakeMystery | None,
        evidence: "Evidence",
    ) -> None:
        self.name = name
        self.answer = answer
        self.folder = folder
        self.student = student  # the notebook's STUDENT
        self.rng = seeded(name)
        self.seconds = limits.SECONDS * (_MYSTERY_TIME_FACTOR if make_mystery else 1)
        self.hexadecimal = False  # whether messages show integers as 0x...
        self._make_mystery = make_mystery
        self._evidence = evidence
        self._known_errors: dict[str, tuple[str, str]] = {}  # see `explain_error`
        self._to_skip = len(evidence.cases)  # the inputs that earlier runs of the checker tried
        self._case = self._case_outside_loops = Case()  # for calls that are in no `each`

    def _run_checker(self, checker: Callable[["Trial"], None]) -> bool:
        """Run the checker until it finds a mistake. Return whether more inputs are worth trying."""
        try:
            checker(self)
            return False
        except _InputsExhausted:
            return False
        except Mistake as found:
            mistake = found
        except AssertionError as error:
            headline = str(error).strip().partition("\n")[0]
            mistake = Mistake(headline or "an assertion of the check fails")
        except NotImplementedError:  # from a stub that the check calls itself, such as a method
            mistake = Mistake(UNANSWERED)
        except Exception as error:  # the check could not handle the answer's result
            detail = f"Looking at it raised `{type(error).__name__}: {error}`."
            mistake = Mistake("the result is not of the kind asked for", detail)
        self._case.mistake = mistake
        if self._case is self._case_outside_loops:
            self._evidence.cases.append(self._case)
            return False
        return mistake.headline not in (UNANSWERED, ENDLESS)

    # Inputs

    def each(self, inputs: Iterable[_Input]) -> Iterator[_Input]:
        """Loop over inputs, and go on to the last even if the answer fails on one.

        The verdict can then weigh all the results. No pass of the loop may depend on an earlier
        one, and such loops do not nest. What follows the loop runs only if every input passed.
        """
        for item in inputs:
            self._to_skip -= 1
            if self._to_skip < 0:
                self._case = Case()
                self._evidence.cases.append(self._case)
                yield item
        self._case = self._case_outside_loops
        if self._to_skip <= 0 and self._evidence.failures:
            raise _InputsExhausted

    def array(
        self, shape: tuple[int, ...], dtype: DTypeLike = "f8", order: Literal["C", "F"] = "C"
    ) -> Array:
        """Return shuffled whole numbers from 1 up, all different if the dtype can hold them."""
        count = math.prod(shape)
        numbers = self.rng.permutation(count)
        if np.dtype(dtype).kind in "iu":
            numbers %= min(np.iinfo(np.dtype(dtype).name).max, max(count, 1))
        return np.array((numbers + 1).reshape(shape), dtype, order=order)

    def arrays(
        self, ndim: int = 2, dtype: DTypeLike = "f8", order: Literal["C", "F"] = "C"
    ) -> Iterator[Array]:
        """Yield three small arrays, none of them square, the easiest to read first."""
        for shape in _SHAPES[ndim]:
            yield self.array(shape, dtype, order)

    def exacting(self, shape: tuple[int, ...], order: Literal["C", "F"] = "C") -> Array:
        """Return a small int64 array, of both signs, that no float and no narrower integer holds.

        Give it an axis of length 1 too, which `squeeze` would lose.
        """
        numbers = self.array(shape, "i8", order)
        return np.where(numbers % 2, -(2**60) - numbers, 2**60 + numbers + 1)

    def mystery(self, student: str | None = None) -> tuple[Path, Any]:
        """Write the student's own mystery file, or another's. Return its path and its truth."""
        assert self._make_mystery, "the exercise has no mystery"
        rng = seeded(self.name, self.student if student is None else student)
        folder = self.folder / f"case-{len(list(self.folder.iterdir()))}"
        folder.mkdir()
        return self._make_mystery(rng, folder)

    # Calling the answer

    def call(
        self,
        *arguments: Any,
        changes: Array | Path | None = None,
        returns: bool = True,
        memory: int | None = None,
        quoted: str = "",
        **keywords: Any,
    ) -> Any:
        """Call the answer and return its result.

        It must finish, and not raise. It must not change any array or file given to it but
        `changes`, nor hold more than `memory` bytes at once, its result included. It must return
        something if `returns`, and else nothing. A verdict shows `quoted` for the arguments.
        """
        given = [*arguments, *keywords.values()]
        before = [(values.brief(item), _snapshot(item, changes)) for item in given]
        self._describe_call(arguments, keywords, changes, quoted)
        function = partial(self.answer, *arguments, **keywords)
        if memory is None:
            result = self._run_answer(function)
        else:
            result, peak = self._run_answer(partial(limits.with_peak, function))
            if peak > memory:
                rounded = int(float(f"{peak:.2g}"))  # two digits, which are the same in every run
                self.fail(
                    TOO_MUCH_MEMORY,
                    f"At its peak it held about {byte_size(rounded)}, and "
                    f"{byte_size(memory)} is enough. What is the largest thing that it holds?",
                )
        for item, (words, snapshot) in zip(given, before, strict=True):
            if _snapshot(item, changes) != snapshot:
                self.fail(
                    "the answer changes its input",
                    f"`{words}` belongs to the caller, and must be left as it was.",
                )
        if returns and result is None:
            self.fail("the answer returns nothing", "It gave `None`. Is a `return` missing?")
        if not returns and result is not None:
            self.fail(
                "the answer is to return nothing",
                f"It gave `{values.brief(result)}`. Its work is to change what it is given.",
            )
        return result

    def refuses(
        self,
        kind: type[Exception],
        *arguments: Any,
        headline: str,
        detail: str = "",
        quoted: str = "",
    ) -> Exception:
        """Require that the answer raises `kind` for these arguments, and return that error."""
        self._describe_call(arguments, {}, None, quoted)
        try:
            if isinstance(self._run_answer(partial(self.answer, *arguments)), kind):
                headline = "the error is returned, not raised"
        except Mistake as mistake:
            if isinstance(mistake.__cause__, kind):
                return mistake.__cause__
            if mistake.headline in (UNANSWERED, ENDLESS):
                raise
            headline, detail = "the wrong exception is raised", f"{detail}\n{mistake.detail}"
        raise Mistake(headline, f"It should raise `{kind.__name__}`. {detail}".strip())

    def explain_error(self, words: str, headline: str, detail: str = "") -> None:
        """Name a mistake if a later call raises an exception that has these words.

        They may be in its type or its message. If several mistakes fit, the first is named.
        """
        self._known_errors[words] = headline, detail

    def _describe_call(
        self, arguments: tuple[Any, ...], keywords: dict[str, Any], changes: object, quoted: str
    ) -> None:
        """Record in the current case how a verdict would quote this call."""
        words = [values.brief(item, hexadecimal=self.hexadecimal) for item in arguments]
        words += [f"{key}={values.brief(item)}" for key, item in keywords.items()]
        # The former values of `changes` would read as the result.
        arrays = [a for a in arguments if isinstance(a, np.ndarray) and a is not changes]
        small = [a for a in arrays if 0 < a.size <= _MAX_QUOTED_ELEMENTS]
        case = self._case
        case.tried = f"{self.name}({quoted or ', '.join(words)})"
        case.given = f"The array held `{small[0].tolist()}`." if len(small) == 1 else ""
        case.size, case.is_right = values.size([*arguments, keywords]), False
        case.is_trivial = values.is_trivial(arguments)

    def _run_answer(self, function: Callable[[], Any]) -> Any:
        """Run a call of the answer within its limits. Turn any failure into a `Mistake`."""
        # Nothing interrupts compiled code, so it first has to survive in a child process.
        try_in_fork = limits.CAN_FORK and introspect.is_compiled(self.answer)
        try:
            crashes = try_in_fork and limits.in_a_fork(function, self.seconds) != 0
            if not crashes:
                return limits.within_limits(function, self.seconds)
        except KeyboardInterrupt:
            raise
        except limits.Stopped:
            raise Mistake(
                ENDLESS,
                "It was stopped, after far more time or memory than this input needs. Look for a "
                "loop whose condition stays true, or a number that grows out of all proportion.",
            ) from None
        except BaseException as error:
            mistake = introspect.explain_exception(self.name, self.answer, error)
            for words, (headline, advice) in self._known_errors.items():
                if words in f"{type(error).__name__}: {error}":
                    raise Mistake(headline, f"{advice}\n{mistake.detail}") from error
            raise mistake from error
        raise Mistake("the answer crashes Python", "Is an index out of range?")

    # Judging the result

    def fail(self, headline: str, detail: str = "") -> NoReturn:
        """Refuse the answer for something that was seen. A guess at the cause is a `Wrong`."""
        raise Mistake(headline, detail)

    def expect(
        self, got: Any, expected: Any, *known: Wrong, tolerance: float = 0, otherwise: str = ""
    ) -> None:
        """Require equal values, to within a relative or absolute `tolerance`.

        The verdict names the first `known` mistake that gives what the answer gave on every input
        tried. If there is none, it shows both values, under the headline `otherwise` if given.
        An `expected` array is drawn as it is, so give it the layout of a right result.
        """
        fitting: dict[str, Wrong] = {}
        # Those are about a whole result, and take several inputs to tell.
        if not otherwise and self._case is not self._case_outside_loops:
            known += _slips_anywhere(expected)
        for wrong in known:
            if leads_to(wrong, got, tolerance):
                fitting.setdefault(wrong.headline, wrong)
        self._evidence.refuted |= {wrong.headline for wrong in known} - fitting.keys()
        self._case.is_right = values.same(got, expected, tolerance)
        if not self._case.is_right:
            self._case.fitting = fitting
            hexadecimal = self.hexadecimal
            raise values.Difference(got, expected, tolerance, otherwise, hexadecimal=hexadecimal)

    def suspect(self, headline: str, detail: str, *, when: bool) -> None:
        """Name a weakness if the answer fails on exactly the inputs for which `when` is true."""
        if when:
            self._case.suspicions[headline] = detail

    def expect_type(self, got: object, kind: type, *, of: type = object) -> None:
        """Require a `kind` whose items are `of` a type. NumPy's integers count as `int`."""
        if not _is_instance(got, kind):
            name = {int: "an integer", bytes: "bytes"}.get(kind, f"a {kind.__name__}")
            self.fail(f"the result is not {name}", f"Its type is `{type(got).__name__}`.")
        for item in got if isinstance(got, tuple | list) else ():
            if not _is_instance(item, of):
                detail = f"`{values.brief(item)}` is of type `{type(item).__name__}`."
                self.fail(f"an item of the result is not of type `{of.__name__}`", detail)

    def expect_items(self, got: object, *names: str) -> None:
        """Require a tuple or a list with one item for each of these descriptions."""
        if not isinstance(got, tuple | list) or len(got) != len(names):
            self.fail(
                f"the result is not {'a pair' if len(names) == 2 else f'{len(names)} items'}",
                f"Got `{values.brief(got)}`. Return {', then '.join(names)}.",
            )

    def expect_dtype(self, got: Array, dtype: DTypeLike) -> None:
        """Require this dtype, byte order included."""
        if got.dtype != np.dtype(dtype):
            self.fail("the dtype is wrong", f"Got `{got.dtype}`; expected `{np.dtype(dtype)}`.")

    def expect_order(self, got: Array, order: Literal["C", "F"]) -> None:
        """Require an array that is contiguous in this order."""
        if not (got.flags.c_contiguous if order == "C" else got.flags.f_contiguous):
            self.fail(
                f"the result is not in {order} order",
                f"Its strides are `{got.strides}`. In {order} order they would be "
                f"`{np.empty_like(got, order=order).strides}`.",
            )

    def expect_view(self, got: Array, of: Array | bytes) -> None:
        """Require an array that shares memory with `of`, unless it is empty."""
        why = "It shares no memory with the input: some step moved the bytes."
        if isinstance(of, bytes):
            of = np.frombuffer(of, "u1")
            why += " Slicing a `bytes` object copies it, and so do `copy` and `astype`."
        if got.size and not np.shares_memory(got, of):
            self.fail("the result is a copy, not a view", why)

    def expect_copy(self, got: Array, of: Array) -> None:
        """Require an array that shares no memory with `of`."""
        if np.shares_memory(got, of):
            self.fail(
                "the result is a view, not a copy",
                "It shares memory with the input, so writing to one would change the other.",
            )

    # Judging the method

    def forbid(self, *names: str, headline: str = "", detail: str = "") -> None:
        """Refuse an answer that uses these parts of a library, under any name or in a helper.

        "flip" stands for any function, attribute or module that is so called, "numpy.flip" for
        NumPy's alone, and ".strides" for an attribute. What the student defined is never refused.
        """
        used = introspect.uses(self.answer)
        for name in names:
            if name in used:
                self._case.tried = ""
                self.fail(
                    headline or "this one is to be built by hand",
                    detail or f"`{name}` does the job in real code. Here, write out what it does.",
                )

    def expect_compiled(self) -> None:
        """Require an answer that comes from a `%%cython` cell."""
        if not introspect.is_compiled(self.answer):
            self._case.tried = ""
            self.fail("the answer is not compiled", "Write it in a cell that starts `%%cython`.")


@dataclass
class Case:
    """One input, and what the answer did with it."""

    tried: str = ""  # the latest call, as the verdict quotes it
    given: str = ""  # the values of its small array, without which a picture means little
    size: int = 0  # of its arguments
    is_trivial: bool = False  # whether they are empty, or 0
    suspicions: dict[str, str] = field(default_factory=dict)  # see `Trial.suspect`
    is_right: bool = False  # whether the values were, the last time that they were compared
    fitting: dict[str, Wrong] = field(default_factory=dict)  # the mistakes that give those values
    mistake: Mistake | None = None


@dataclass
class Evidence:
    """The cases of one check."""

    cases: list[Case] = field(default_factory=list)
    refuted: set[str] = field(default_factory=set)  # the headlines that some result contradicts

    @property
    def failures(self) -> list[Case]:
        return [case for case in self.cases if case.mistake]

    def conclusion(self) -> tuple[Case, Mistake] | None:
        """Return the case to show and what to say about it, or None if all passed."""
        if not self.failures:
            return None
        failures = [case for case in self.failures if not case.is_trivial] or self.failures
        smallest = min(failures, key=lambda case: case.size)
        assert smallest.mistake
        # Leave out cases with right values, such as a copy for a view: they refute no mistake.
        wrong = [case for case in failures if not case.is_right]
        if not smallest.is_right and (known := self._known_mistake(wrong)):
            return wrong[0], known
        mistake = smallest.mistake
        if isinstance(mistake, values.Difference):
            mistake = mistake.explained(alike=[case.mistake for case in wrong])
        for headline, advice in smallest.suspicions.items():
            if self._is_confirmed(headline):
                return smallest, Mistake(headline, f"{advice}\n{mistake.detail}", mistake.picture)
        return smallest, mistake

    def _is_confirmed(self, suspicion: str) -> bool:
        """Tell whether exactly the cases under this suspicion failed, and some other passed."""
        return len(self.failures) < len(self.cases) and all(
            (suspicion in case.suspicions) == bool(case.mistake) for case in self.cases
        )

    def _known_mistake(self, wrong: list[Case]) -> Mistake | None:
        """Return the first known mistake that explains all these cases, if one does."""
        first = wrong[0].mistake
        for headline, known in wrong[0].fitting.items():
            if headline not in self.refuted and all(headline in case.fitting for case in wrong):
                assert isinstance(first, values.Difference)
                return first.named(headline, known.detail)
        return None


class _InputsExhausted(BaseException):
    """Raised to end a check when every input of a loop has been tried, and some have failed."""


def leads_to(wrong: Wrong, got: object, tolerance: float = 0) -> bool:
    """Tell whether a known mistake gives this result."""
    results = wrong.value if isinstance(wrong.value, OneOf) else [wrong.value]
    return any(values.same(got, result, tolerance) for result in results)


def _slips_anywhere(expected: object) -> tuple[Wrong, ...]:
    """Return the mistakes that can be made in any exercise with a result of this kind."""
    if isinstance(expected, bool):
        return (
            Wrong(not expected, "True and False are exchanged"),
            *(Wrong(truth, f"the result is always {truth}") for truth in (True, False)),
        )
    if isinstance(expected, int):
        unused = "Does each step add its part to what is returned?"
        return (
            Wrong(expected + 1, "the result is always one too high"),
            Wrong(expected - 1, "the result is always one too low"),
            *(Wrong(n, f"the result is always {n}", unused) for n in (0, 1)),
        )
    if isinstance(expected, tuple | list | bytes):
        stops = "A `range` or a slice stops before its end."
        item = "byte" if isinstance(expected, bytes) else "item"
        return (
            Wrong(expected[:0], "the result is always empty"),
            Wrong(expected[:-1], f"the last {item} is missing", stops),
            Wrong(expected[1:], f"the first {item} is missing", "Counting starts at 0."),
            Wrong(expected[-1:], f"only the last {item} is kept", "Each replaces the one before."),
            Wrong(expected[::-1], f"the {item}s are in reverse order"),
        )
    return ()


def plain_name(student: str) -> str:
    """Return a student's name in a standard form, whatever its case or spacing."""
    return " ".join(unicodedata.normalize("NFKC", student).casefold().split())


def seeded(exercise: str, student: str = "") -> np.random.Generator:
    """Return a generator that depends on these names alone."""
    digest = hashlib.sha256(f"{exercise}/{plain_name(student)}".encode(errors="replace")).digest()
    return np.random.default_rng(list(digest))


def _is_instance(value: object, kind: type) -> bool:
    """Like `isinstance`, but count NumPy's integers as `int`."""
    return isinstance(value, int | np.integer if kind is int else kind)


def _snapshot(item: object, changes: Array | Path | None) -> object:
    """Return a copy of an argument's arrays and files, to see later whether they have changed.

    `changes` is the one that the answer is meant to change, so it is left out.
    """
    if isinstance(item, Mapping | list | tuple):
        parts = item.values() if isinstance(item, Mapping) else item
        return [_snapshot(part, changes) for part in parts if isinstance(part, np.ndarray)]
    if isinstance(item, Path) and item is not changes:
        return item.is_file() and item.read_bytes()
    if not isinstance(item, np.ndarray) or item is changes:
        return None
    if isinstance(changes, np.ndarray) and np.may_share_memory(item, changes):
        return None
    return item.shape, item.strides, item.dtype, item.tobytes()
