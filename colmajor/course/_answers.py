"""Find the answers in a notebook, and run only the statements that each of them needs.

Demonstrations, timings and check cells bind no name that an answer uses, so they never run. That
makes grading quick, and keeps a fault in one cell from costing the exercises of another.
"""

import ast
import contextlib
import dis
import json
import linecache
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from colmajor.course import _cython
from colmajor.course._check import judge
from colmajor.course._exercise import Exercise
from colmajor.course._student_copy import STUB
from colmajor.course._verdict import UNANSWERED, Verdict

_DEFINITION = re.compile(r"(?m)^(?:def|cpdef)\b[^(\n]*?(\w+)\s*\(")
_RUNS_ITS_BODY = ("%%time", "%%capture", "%%prun")
_UNPARSABLE = (SyntaxError, ValueError, RecursionError, MemoryError)


@dataclass(frozen=True, eq=False)
class Step:
    """One top-level statement, or one whole cell that is Cython or cannot be parsed."""

    binds: frozenset[str]
    uses: frozenset[str] = frozenset()
    alters: frozenset[str] = frozenset()  # as `table[0] = 1` and `table.append(1)` alter `table`
    code: CodeType | None = None
    cython: str | None = None
    fault: str | None = None
    is_stub: bool = False
    is_import: bool = False


def code_cells(path: Path) -> list[str]:
    """Return the text of each code cell. Raise ValueError if the file is no notebook."""
    try:
        cells = json.loads(path.read_bytes())["cells"]
        if not isinstance(cells, list):
            raise TypeError
    except (ValueError, KeyError, TypeError, RecursionError):
        raise ValueError(f"{path.name} is not a Jupyter notebook") from None
    sources = []
    for cell in cells:
        with contextlib.suppress(KeyError, TypeError):  # one mangled cell spoils no other
            if cell["cell_type"] == "code":
                sources.append("".join(cell["source"]))
    return sources


def defined_names(cells: list[str]) -> set[str]:
    return {name for cell in cells for name in _DEFINITION.findall(cell)}


class Answers:
    """The code of one notebook."""

    def __init__(self, cells: list[str], build: Callable[[str], ModuleType]) -> None:
        self._build = build
        steps = [step for number, cell in enumerate(cells, 1) for step in _steps(cell, number)]
        # A leftover copy of a stub must not hide the answer, wherever it stands.
        answered = {name for step in steps if not step.is_stub for name in step.binds}
        self._steps = [step for step in steps if not (step.is_stub and step.binds <= answered)]
        self._imported = {name for step in steps if step.is_import for name in step.binds}

    def judge(self, exercise: Exercise) -> Verdict:
        """Run what the answer needs, in a namespace of its own, and check it."""
        if (verdict := exercise.unavailable()) is not None:
            return verdict
        name = exercise.name
        own = [step for step in self._steps if name in step.binds]
        if not own:
            return Verdict(name, "the answer is missing", f"No cell defines `{name}`.")
        if all(step.is_stub for step in own):
            return Verdict(name, UNANSWERED)
        namespace: dict[str, Any] = {"__name__": "__main__", "display": print}  # as in Jupyter
        fault = ""
        for step in self._needed({name, "STUDENT"} if exercise.mystery else {name}):
            if (problem := self._run(step, namespace)) and step in own:
                fault = problem
        if fault and name not in namespace:
            return Verdict(name, "the answer's cell does not run", fault)
        verdict = judge(exercise, namespace.get(name), namespace)
        if verdict and exercise.mystery:  # the instructor can then see whose puzzle was solved
            return Verdict(name, detail=f"Solved as {str(namespace.get('STUDENT', ''))!r}.")
        return verdict

    def _needed(self, names: set[str]) -> list[Step]:
        names = names | {"*"}  # any name may come from `import *`
        while True:
            variables = names - self._imported  # `np.save(...)` does not alter `np`
            steps = [step for step in self._steps if step.binds & names or step.alters & variables]
            wider = names.union(*(step.uses for step in steps))
            if wider == names:
                return steps
            names = wider

    def _run(self, step: Step, namespace: dict[str, Any]) -> str | None:
        """Run one step, and return what went wrong. As in Jupyter, the next runs regardless."""
        try:
            if step.cython is not None:
                namespace.update(_cython.exports(self._build(step.cython)))
            elif step.code is not None:
                exec(step.code, namespace)
        except KeyboardInterrupt:
            raise
        except _cython.CompileError as error:
            return " ".join(re.findall(r"(?m)^line \d+:.*", str(error))[:3]) or str(error)
        except BaseException as error:
            return f"{type(error).__name__}: {error}"
        return step.fault


def _steps(cell: str, number: int) -> Iterator[Step]:
    first, _, body = cell.lstrip().partition("\n")
    magic = first.split()[0] if first.startswith("%%") else None
    if magic == "%%cython":
        names = frozenset(_DEFINITION.findall(body))
        stubs = len(re.findall(rf"(?m)^    {re.escape(STUB)}\s*(?=^\S|\Z)", body))
        yield Step(names, cython=body, is_stub=stubs == len(names) > 0 and "return" not in body)
        return
    if magic in _RUNS_ITS_BODY:
        cell = "\n" + body
    elif magic:
        return
    filename = f"<cell {number}>"
    linecache.cache[filename] = (len(cell), None, cell.splitlines(keepends=True), filename)
    try:
        yield from [_python_step(statement, filename) for statement in _parse(cell).body]
    except _UNPARSABLE as error:
        yield Step(frozenset(_DEFINITION.findall(cell)), fault=f"{type(error).__name__}: {error}")


def _parse(cell: str) -> ast.Module:
    """Parse a cell, leaving out IPython's line magics, shell commands and requests for help."""
    lines = cell.split("\n")
    while True:
        try:
            return ast.parse("\n".join(lines), "the cell")
        except SyntaxError as error:
            # Only the line that Python refuses: another that starts with % continues a formula.
            index = min(error.lineno or 1, len(lines)) - 1
            line = re.sub(r"^(\s*(?:[\w, ]+=\s*)?)%time\s+", r"\1", lines[index])
            line = re.sub(r"^(\s*)(?:(?:[\w, ]+=\s*)?[%!?].*|[\w.]+\?+\s*)$", r"\1pass", line)
            if line == lines[index]:
                raise
            lines[index] = line


def _python_step(statement: ast.stmt, filename: str) -> Step:
    module = ast.Module([statement], [])
    code = compile(module, filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    binds = {op.argval for op in dis.get_instructions(code) if op.opname == "STORE_NAME"}
    if isinstance(statement, ast.ImportFrom) and statement.names[0].name == "*":
        binds.add("*")
    return Step(
        frozenset(binds),
        frozenset(_globals_read(code)),
        frozenset(_altered(statement)),
        code,
        is_stub=_is_stub(statement),
        is_import=isinstance(statement, ast.Import | ast.ImportFrom),
    )


def _globals_read(code: CodeType) -> Iterator[str]:
    for op in dis.get_instructions(code):
        if op.opname in ("LOAD_NAME", "LOAD_GLOBAL"):
            yield op.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals_read(constant)


def _altered(statement: ast.stmt) -> Iterator[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return
    for node in ast.walk(statement):
        target: ast.expr
        if isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Store):
            target = node
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            target = node.value.func
            if not isinstance(target, ast.Attribute):
                continue
        else:
            continue
        while isinstance(target, ast.Subscript | ast.Attribute):
            target = target.value
        if isinstance(target, ast.Name):
            yield target.id


def _is_stub(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.FunctionDef):
        return False
    body = statement.body[1:] if ast.get_docstring(statement) else statement.body
    return [ast.unparse(line) for line in body] == ["raise NotImplementedError"]
