"""The tools with which a checker tries an answer. Each raises `Mistake` at the first fault."""

import hashlib
import math
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from colmajor._text import byte_size
from colmajor.course import _source, _values
from colmajor.course._measure import with_peak
from colmajor.course._verdict import UNANSWERED, Mistake

Array = NDArray[Any]
# Writes a puzzling file into the folder, and returns its path and what the student should find.
MakeMystery = Callable[[np.random.Generator, Path], tuple[Path, Any]]

_QUOTED = 30  # elements of an input that a message spells out
# None is square, and no two sides have a common factor, so no mix-up of axes passes by luck.
_SHAPES: dict[int, list[tuple[int, ...]]] = {
    1: [(5,), (8,), (13,)],
    2: [(3, 4), (5, 2), (7, 9)],
    3: [(2, 3, 5), (5, 4, 3), (3, 7, 2)],
    4: [(2, 3, 5, 7), (5, 3, 4, 7), (7, 2, 5, 3)],
}


class Wrong(NamedTuple):
    """A known mistake, recognised by the value that it leads to."""

    value: Any
    headline: str
    detail: str = ""


def seeded(exercise: str, student: str = "") -> np.random.Generator:
    """Return a generator that depends on these names alone, whatever their case or spacing."""
    name = " ".join(unicodedata.normalize("NFKC", student).casefold().split())
    digest = hashlib.sha256(f"{exercise}/{name}".encode(errors="replace")).digest()
    return np.random.default_rng(list(digest))


class Trial:
    """One answer under test."""

    def __init__(
        self,
        name: str,
        answer: Callable[..., Any],
        folder: Path,
        student: str,
        make_mystery: MakeMystery | None,
    ) -> None:
        self.name = name
        self.answer = answer
        self.folder = folder  # empty, and removed afterwards
        self.student = student  # the notebook's STUDENT
        self.rng = seeded(name)
        self.tried = ""  # the latest call, as the verdict quotes it
        self.given = ""  # the values of its small arrays, without which a picture means little
        self.hexadecimal = False  # whether messages show integers as 0x...
        self._make_mystery = make_mystery

    # Inputs

    def array(
        self, shape: tuple[int, ...], dtype: DTypeLike = "f8", order: Literal["C", "F"] = "C"
    ) -> Array:
        """Return shuffled whole numbers from 1 up, all different if the dtype has room."""
        count = math.prod(shape)
        values = self.rng.permutation(count)
        if np.dtype(dtype).kind in "iu":
            values %= min(np.iinfo(np.dtype(dtype).name).max, max(count, 1))
        return np.array((values + 1).reshape(shape), dtype, order=order)

    def arrays(
        self, ndim: int = 2, dtype: DTypeLike = "f8", order: Literal["C", "F"] = "C"
    ) -> Iterator[Array]:
        """Yield three small arrays, none of them square, the easiest to read first."""
        for shape in _SHAPES[ndim]:
            yield self.array(shape, dtype, order)

    def mystery(self, student: str | None = None) -> tuple[Path, Any]:
        """Write the student's own mystery file, or another's. Return its path and its truth."""
        assert self._make_mystery, "the exercise has no mystery="
        rng = seeded(self.name, self.student if student is None else student)
        folder = self.folder / f"case-{len(list(self.folder.iterdir()))}"
        folder.mkdir()
        return self._make_mystery(rng, folder)

    # Calling the answer

    def call(
        self,
        *arguments: Any,
        changes: Array | None = None,
        returns: bool = True,
        memory: int | None = None,
        **keywords: Any,
    ) -> Any:
        """Call the answer and return its result.

        It must not raise, change any array or file given to it but the array `changes`, or hold
        more than `memory` bytes at once, its result included. If `returns`, None is a mistake.
        """
        given = [*arguments, *keywords.values()]
        before = [(item, _snapshot(item)) for item in given if _is_watched(item, changes)]
        try:
            result, peak = self._run(arguments, keywords, changes, measure=memory is not None)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raise _source.explain_exception(self.name, self.answer, error) from None
        for item, snapshot in before:
            if _snapshot(item) != snapshot:
                self.fail(
                    "the answer changes its input",
                    f"`{_values.brief(item)}` belongs to the caller, and must be left as it was.",
                )
        if returns and result is None:
            self.fail("the answer returns nothing", "It gave `None`. Is a `return` missing?")
        if memory is not None and peak > memory:
            self.fail(
                "the answer takes too much memory",
                f"At its peak it held about {byte_size(int(float(f'{peak:.2g}')))}, and "
                f"{byte_size(memory)} is enough. Look for a step that makes a whole copy.",
            )
        return result

    def refuses(
        self, kind: type[Exception], *arguments: Any, headline: str, detail: str = ""
    ) -> None:
        """The answer must raise `kind` for these arguments."""
        try:
            self._run(arguments, {}, measure=False)
        except KeyboardInterrupt:
            raise
        except kind:
            return
        except BaseException as error:
            mistake = _source.explain_exception(self.name, self.answer, error)
            if mistake.headline == UNANSWERED:
                raise mistake from None
            detail += f"\nIt raised another exception. {mistake.detail}"
        self.fail(headline, f"It should raise `{kind.__name__}`. {detail}".strip())

    def _run(
        self,
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
        changes: Array | None = None,
        *,
        measure: bool,
    ) -> tuple[Any, int]:
        words = [_values.brief(item, hexadecimal=self.hexadecimal) for item in arguments]
        words += [f"{key}={_values.brief(item)}" for key, item in keywords.items()]
        self.tried = f"{self.name}({', '.join(words)})"
        small = [a for a in arguments if isinstance(a, np.ndarray) and 0 < a.size <= _QUOTED]
        small = [a for a in small if a is not changes]  # its former values would read as the result
        self.given = f"The array held `{small[0].tolist()}`." if len(small) == 1 else ""
        if measure:
            return with_peak(lambda: self.answer(*arguments, **keywords))
        return self.answer(*arguments, **keywords), 0

    # Judging the result

    def fail(self, headline: str, detail: str = "") -> NoReturn:
        raise Mistake(headline, detail)

    def expect(self, got: Any, expected: Any, *known: Wrong, tolerance: float = 0) -> None:
        """The values must be equal. If they are not, the first `known` mistake to fit is named."""
        if _values.same(got, expected, tolerance):
            return
        for wrong in known:
            if _values.same(got, wrong.value, tolerance):
                picture = _values.picture(got, expected)
                contrast = _values.contrast(got, expected, hexadecimal=self.hexadecimal)
                detail = wrong.detail if picture else f"{contrast}\n{wrong.detail}"
                raise Mistake(wrong.headline, detail.strip(), picture)
        raise _values.explain(got, expected, tolerance, hexadecimal=self.hexadecimal)

    def expect_dtype(self, got: Array, dtype: DTypeLike) -> None:
        """The dtype must be this one, byte order included."""
        if got.dtype != np.dtype(dtype):
            self.fail("the dtype is wrong", f"Got `{got.dtype}`; expected `{np.dtype(dtype)}`.")

    def expect_order(self, got: Array, order: Literal["C", "F"]) -> None:
        """The array must be contiguous in this order."""
        if not (got.flags.c_contiguous if order == "C" else got.flags.f_contiguous):
            self.fail(
                f"the result is not in {order} order",
                f"Its strides are `{got.strides}`. In {order} order they would be "
                f"`{np.empty_like(got, order=order).strides}`.",
            )

    def expect_view(self, got: Array, of: Array) -> None:
        if not np.shares_memory(got, of):
            self.fail(
                "the result is a copy, not a view",
                "It shares no memory with the input: some step moved the bytes.",
            )

    def expect_copy(self, got: Array, of: Array) -> None:
        if np.shares_memory(got, of):
            self.fail(
                "the result is a view, not a copy",
                "It shares memory with the input, so writing to one would change the other.",
            )

    # Judging the method

    def forbid(self, *names: str) -> None:
        """Neither the answer nor its helpers may use these functions, methods or modules."""
        if used := sorted(_source.names_used(self.answer).intersection(names)):
            self.tried = ""
            self.fail(
                "this one is to be built by hand",
                f"`{used[0]}` does the job in real code. Here, write out what it does.",
            )

    def expect_compiled(self) -> None:
        if "cython_function" not in type(self.answer).__name__:
            self.tried = ""
            self.fail("the answer is not compiled", "Write it in a cell that starts `%%cython`.")


def _is_watched(item: object, changes: Array | None) -> bool:
    if isinstance(item, np.ndarray):
        return changes is None or not (item is changes or np.may_share_memory(item, changes))
    return isinstance(item, Path) and item.is_file()


def _snapshot(item: Array | Path) -> object:
    if isinstance(item, Path):
        return item.is_file() and item.read_bytes()
    return item.shape, item.strides, item.dtype, item.tobytes()
