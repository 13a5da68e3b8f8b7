"""Test a check with mutants: copies of the model answer with one small mistake each.

A mutant that passes its check shows a hole in the check, unless it is equivalent: as right as the
model. Every change is made at every place where it fits, so two runs make the same mutants.

`try_mutants` has the grader's runner run the lesson, with some cells added after each check. Those
cells set up a `MutantTester`, and have it try one mutant each.
"""

import ast
import contextlib
import itertools
import json
import re
import tomllib
from collections import Counter
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from colmajor._operations.diagnose.diagnose import diagnose  # noqa: F401 (preloaded)
from colmajor._text import counted
from colmajor.course import _cython
from colmajor.course._checker import limits
from colmajor.course._checker.check import judge
from colmajor.course._cython import CythonMagic
from colmajor.course._folders import temporary_folder
from colmajor.course._notebooks.cells import SOLUTION, checks, definitions, read_cells
from colmajor.course._notebooks.lessons import Course, Lesson, code_to_run, open_course
from colmajor.course._notebooks.runner import Limits, Runner
from colmajor.views._pictures.compare import got_and_expected  # noqa: F401 (preloaded)

Edit = tuple[int, int, str]  # put this text in place of source[start:stop]

_MUTANT_SECONDS = 20  # of processor time for one mutant: twice what the grader allows a check
_LIMITS = Limits(timeout=600, memory=4 << 30)  # one cell compiles all of an answer's mutants
_OPERATORS = {
    "+": ["-"], "-": ["+"], "*": ["+"], "/": ["*"], "//": ["*", "/"], "%": ["//"], "**": ["*"],
    "@": ["*"], "<<": [">>"], ">>": ["<<"], "&": ["|"], "|": ["&"], "^": ["|"],
    "<": ["<=", ">"], "<=": ["<", ">="], ">": [">=", "<"], ">=": [">", "<="],
    "==": ["!="], "!=": ["=="], "in": ["not in"], "not in": ["in"], "is": ["is not"],
    "is not": ["is"], "and": ["or"], "or": ["and"],
}  # fmt: skip
_PAIRS = [("C", "F"), ("big", "little"), ("<", ">"), ("min", "max"), ("any", "all")]
_OPPOSITE = dict(_PAIRS) | {second: first for first, second in _PAIRS}
_ONE_LINERS = ast.Assign | ast.AugAssign | ast.Expr | ast.Return | ast.Raise
_DECLARATION = re.compile(r"cdef +(?:[\w.]+(?:\[[^]\n]*\])?[ *]+)+(?=\w)")


class Mutant(NamedTuple):
    """A model answer with one change."""

    exercise: str
    diff: str  # the changed line, with «what went → what came»
    source: str  # the whole definition


class MutantResult(NamedTuple):
    """What happened when a mutant was checked."""

    mutant: Mutant
    fate: str  # "killed", "survived", "hung" or "crashed"


def try_mutants(course: Course, lesson: Lesson, names: Collection[str]) -> list[MutantResult]:
    """Return the fate of each mutant of these exercises, if it compiles."""
    code = code_to_run(read_cells(lesson.notebook), [lesson])
    names = [e.name for e in lesson.exercises if e.name in names and e.unavailable() is None]
    answers = {name: found for name in names if (found := _find_model_answer(code, name))}
    with temporary_folder() as folder:
        runs = [[source] for source in code]  # each cell, and then those added after it
        for name, (cell, checked_at) in answers.items():
            arguments = (course.source and str(course.source), name, cell, folder)
            runs[checked_at] += [
                f"from {__name__} import MutantTester as _Tester\n"
                f"_tester = _Tester(globals(), *{arguments})",
            ]
            count = len(_mutants_and_control(cell, name))
            runs[checked_at] += [f"_tester.run({number})" for number in range(count)]
        while runs and len(runs[-1]) == 1:  # nothing after the last mutant needs to run
            runs.pop()
        Runner(course, _LIMITS, Path(folder)).run_code([cell for run in runs for cell in run])
        results = []
        for name, (cell, _) in answers.items():
            results += _read_results(cell, name, Path(folder))
        return results


def _find_model_answer(code: list[str], name: str) -> tuple[str, int] | None:
    """Return the cell that holds a model answer, and the place of the cell that checks it."""
    for at, cell in enumerate(code):
        if SOLUTION.search(definition(cell, name)):
            return cell, next((n for n in range(at, len(code)) if checks(code[n], name)), at)
    return None


def _mutants_and_control(cell: str, name: str) -> list[Mutant]:
    """Return an answer's mutants, and last the model answer itself.

    That is the control: if it fails there, no other failure counts.
    """
    return [*mutants(cell, name), Mutant(name, "", definition(cell, name))]


def _read_results(cell: str, name: str, folder: Path) -> list[MutantResult]:
    """Read the fates that a `MutantTester` has written. A mutant that does not compile has none."""
    results = []
    for number, mutant in enumerate(_mutants_and_control(cell, name)):
        path = folder / f"{name}.{number}"
        results.append(MutantResult(mutant, path.read_text() if path.exists() else ""))
    control = results.pop()
    if control.fate != "survived":
        raise ValueError(f"{name}: no mutant can be judged, as the model answer fails beside them")
    return [result for result in results if result.fate]


class MutantTester:
    """Tries one answer's mutants inside the running lesson, and writes each fate to a file.

    This module imports what the checker needs to explain a wrong answer. Otherwise each mutant's
    process would import it again.
    """

    def __init__(
        self, notebook: dict[str, Any], course: str | None, name: str, cell: str, folder: str
    ) -> None:
        self._notebook, self._name, self._folder = notebook, name, Path(folder)
        self._exercise = open_course(Path(course) if course else None).find(name)
        self._mutants = _mutants_and_control(cell, name)
        first, _, body = cell.lstrip().partition("\n")
        self._compiled = (
            _compile_batch(body, self._mutants) if first.startswith("%%cython") else None
        )

    def run(self, number: int) -> None:
        """Try one mutant. Where there is `fork`, do so in a child process, which it may wreck."""
        mutant, fate = self._mutants[number], self._folder / f"{self._name}.{number}"
        if fate.exists() or (self._compiled is not None and mutant not in self._compiled):
            return  # the runner starts the notebook again after a crash
        fate.write_text("crashed")  # overwritten if the process survives
        attempt = partial(self._judge, mutant, fate)
        try:
            if limits.CAN_FORK:
                limits.in_a_fork(attempt, _MUTANT_SECONDS)
            else:
                attempt()
        except limits.Stopped:
            fate.write_text("hung")

    def _judge(self, mutant: Mutant, fate: Path) -> None:
        """Put a mutant in the answer's place, check it, and write its fate."""
        assert self._exercise
        if self._compiled:
            self._notebook[self._name] = self._compiled[mutant]
        else:
            try:
                exec(mutant.source, self._notebook)
            except SyntaxError:
                fate.write_text("")
                return
        passed = judge(self._exercise, self._notebook[self._name], self._notebook).passed
        fate.write_text("survived" if passed else "killed")


def _compile_batch(cell: str, batch: list[Mutant]) -> dict[Mutant, object]:
    """Compile many mutants as one module. If that fails, halve the batch to find the culprits."""
    copies = [re.sub(rf"\b{m.exercise}\b", f"mutant_{n}", m.source) for n, m in enumerate(batch)]
    with contextlib.suppress(_cython.CompileError):
        module = _cython.build("\n".join([cell, *copies]), optimise=False, store=CythonMagic.store)
        return {mutant: getattr(module, f"mutant_{n}") for n, mutant in enumerate(batch)}
    half = len(batch) // 2
    if not half:
        return {}
    return _compile_batch(cell, batch[:half]) | _compile_batch(cell, batch[half:])


# Making mutants


def mutants(cell: str, exercise: str) -> list[Mutant]:
    r"""Return the mutants of what stands between the solution markers in an answer.

    >>> cell = "def twice(x):\n    ### BEGIN SOLUTION\n    return x + x\n    ### END SOLUTION"
    >>> [mutant.diff for mutant in mutants(cell, "twice")]
    ['«return x + x → pass»', 'return x «+ → -» x']
    """
    source = definition(cell, exercise)
    found = {}
    for solution in SOLUTION.finditer(source):
        offset = solution.start(2)
        for start, stop, new in sorted(_Solution(solution[2]).edits()):
            start, stop = offset + start, offset + stop
            changed = source[:start] + new + source[stop:]
            before, after = source[:start].rpartition("\n")[2], source[stop:].partition("\n")[0]
            diff = f"{before}«{source[start:stop]} → {new}»{after.partition('  #')[0]}"
            if changed != source:
                found[changed] = Mutant(exercise, " ".join(diff.split()), changed)
    return list(found.values())


def definition(cell: str, name: str) -> str:
    """Return the text of a top-level function or class, or "" if the cell has none so named."""
    for found in definitions(cell):
        if found.name == name and found.is_top_level and found.keyword != "cdef":
            decorators: str = re.findall(r"(?m)(?:^@.*\n)*\Z", cell[: found.start])[0]
            # It ends before the next line that starts with a word or a decorator.
            return decorators + re.split(r"\n(?=[\w@])", cell[found.start :])[0]
    return ""


class _Solution:
    """The lines between two solution markers, and the edits that can be made to them.

    An edit replaces a range of characters, so it works on Cython too.
    """

    def __init__(self, text: str) -> None:
        self._text = text
        # With its type blotted out, `cdef int n = 0` is Python of the same length.
        python = _DECLARATION.sub(lambda found: "_" * len(found[0]), text)
        self._lines = python.split("\n")
        try:
            self._body = ast.parse(f"if True:\n{python}").body[0]
        except SyntaxError:  # Cython of another kind, or half a statement
            self._body = ast.Pass()

    def edits(self) -> Iterator[Edit]:
        """Yield every edit of every kind."""
        for node in itertools.islice(ast.walk(self._body), 2, None):  # past `if True`
            yield from self._operators(node)
            yield from self._values(node)
            yield from self._bounds(node)
            yield from self._arguments(node)
            yield from self._omissions(node)

    def _operators(self, node: ast.AST) -> Iterator[Edit]:
        """Replace an operator by a similar one."""
        match node:
            case ast.BinOp(left, _, right) | ast.AugAssign(left, _, right):
                operands: list[ast.expr] = [left, right]
            case ast.Compare(left, _, others):
                operands = [left, *others]
            case ast.BoolOp(_, operands):
                pass
            case _:
                return
        for one, other in itertools.pairwise(operands):
            start, stop = self._span(one)[1], self._span(other)[0]
            if isinstance(node, ast.AugAssign):
                stop = self._text.index("=", start)
            old = self._text[start:stop].strip("() \n\\")
            start = self._text.index(old, start)
            for new in _OPERATORS.get(old, []):
                yield start, start + len(old), new

    def _values(self, node: ast.AST) -> Iterator[Edit]:
        """Change a number slightly, or replace a truth value or a word by its opposite."""
        match node:
            case ast.Constant(bool(value)):
                yield *self._span(node), str(not value)
            case ast.Constant(int(value)):
                yield *self._span(node), str(value + 1)
                yield *self._span(node), str(value - 1)
            case ast.Constant(float(value)):
                yield *self._span(node), str(10 * value)
            case ast.Constant(str(word)) | ast.Name(word, ast.Load()) if word in _OPPOSITE:
                yield *self._span(node), self._text_of(node).replace(word, _OPPOSITE[word])

    def _bounds(self, node: ast.AST) -> Iterator[Edit]:
        """Move an end of a slice or a range by one, or leave a part of a slice out."""
        match node:
            case ast.Slice(lower, upper, step):
                yield from ((*self._span(part), "") for part in (lower, upper, step) if part)
                bounds = [lower, upper]
            case ast.Call(ast.Name("range"), arguments):
                bounds = [*arguments[:2]]
            case _:
                return
        for bound in bounds:
            if bound and not isinstance(bound, ast.Constant | ast.Starred):
                end = self._span(bound)[1]
                yield from ((end, end, nudge) for nudge in (" + 1", " - 1"))

    def _arguments(self, node: ast.AST) -> Iterator[Edit]:
        """Leave out an argument, or exchange two neighbouring arguments or items."""
        match node:
            case ast.Call(_, items, keywords):
                given = sorted(map(self._span, [*items, *keywords]))
                for place, (previous, argument) in enumerate(itertools.pairwise(given), 1):
                    if place >= len(items) or argument == given[-1]:  # a keyword, or the last
                        yield self._text.index(",", previous[1]), argument[1], ""
            case ast.Tuple(items) | ast.List(items):
                pass
            case _:
                return
        if re.match(r"cdef |min\(|max\(", self._text_of(node)):
            return  # here the order means nothing
        for one, other in itertools.pairwise(items):
            (start, left), (right, stop) = self._span(one), self._span(other)
            if self._text[left:right].strip() == ",":
                yield start, stop, f"{self._text_of(other)}, {self._text_of(one)}"

    def _omissions(self, node: ast.AST) -> Iterator[Edit]:
        """Leave out a line, or one step of a line."""
        match node:
            case ast.UnaryOp(_, kept) | ast.Call(ast.Name(), [kept], []):
                yield *self._span(node), self._text_of(kept)
            case ast.Attribute(kept, "T") | ast.Call(ast.Attribute(kept)):
                yield self._text.index(".", self._span(kept)[1]), self._span(node)[1], ""
            case ast.IfExp(_, one, other):
                yield from ((*self._span(node), self._text_of(kept)) for kept in (one, other))
            case ast.Expr(ast.Constant()):
                pass  # a docstring
            case _ if isinstance(node, _ONE_LINERS | ast.Break | ast.Continue):
                if not self._text_of(node).startswith("cdef"):
                    yield *self._span(node), "pass"

    def _span(self, node: ast.AST) -> tuple[int, int]:
        """Return the offsets in the text at which a node starts and stops."""
        assert isinstance(node, ast.expr | ast.stmt | ast.keyword)
        start = self._offset(node.lineno, node.col_offset)
        return start, self._offset(node.end_lineno or 0, node.end_col_offset or 0)

    def _offset(self, line: int, column: int) -> int:
        """Turn the parser's line and column into an offset in the text."""
        *above, text = self._lines[: line - 1]  # the parser counts `if True:`, and counts bytes
        return sum(map(len, above)) + len(above) + len(text.encode()[:column].decode())

    def _text_of(self, node: ast.AST) -> str:
        return self._text[slice(*self._span(node))]


# Reporting


def read_equivalents(path: Path) -> set[tuple[str, str]]:
    """Return each exercise and diff that a TOML file excuses. There need be no file."""
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path.exists() else {}
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    for exercise, table in tables.items():
        if not isinstance(table, dict) or not all(isinstance(w, str) and w for w in table.values()):
            raise ValueError(f"{path}: under [{exercise}], give each mutant its reason, as text")
    return {(exercise, diff) for exercise, table in tables.items() for diff in table}


def as_key(diff: str) -> str:
    """Quote a diff, so that it can be pasted into the file of equivalent mutants."""
    return json.dumps(diff, ensure_ascii=False) if "'" in diff else f"'{diff}'"


def unlisted_and_stale(
    results: list[MutantResult], equivalent: set[tuple[str, str]]
) -> Iterator[str]:
    """Yield, as TOML, each survivor that is not listed, and each entry that is no survivor."""
    survivors = {mutant[:2]: None for mutant, fate in results if fate == "survived"}
    lines = [(n, f'{as_key(diff)} = ""') for n, diff in survivors if (n, diff) not in equivalent]
    lines += [
        (name, f"# listed, but no such mutant survives: {diff}")
        for name, diff in sorted(equivalent - survivors.keys())
    ]
    for exercise in dict(lines):
        yield f"[{exercise}]"
        yield from (line for name, line in lines if name == exercise)


def tally(results: list[MutantResult], equivalent: set[tuple[str, str]]) -> str:
    """Return a line that says how many mutants met each fate."""
    fates = Counter(
        "listed" if fate == "survived" and mutant[:2] in equivalent else fate
        for mutant, fate in results
    )
    words = {
        "killed": "failed the check",
        "hung": "hung",
        "crashed": "crashed Python",
        "listed": "listed as equivalent",
    }
    parts = [f"{fates[fate]:,} {words[fate]}" for fate in words if fates[fate]]
    parts.append(f"{fates['survived']:,} survived")
    return f"{counted(len(results), 'mutant')}: {', '.join(parts)}"
