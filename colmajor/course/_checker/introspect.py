"""Look into a student's function: what its names resolve to, and the line on which it failed."""

import ast
import builtins
import contextlib
import dis
import functools
import inspect
import linecache
import re
import textwrap
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from colmajor._text import clipped
from colmajor.course._checker.verdict import UNANSWERED, Mistake

PARSING = "int(text, base)"  # the name under which `uses` lists that use of `int`
_MAX_MESSAGE_LENGTH = 500  # characters of an exception's message
_UNKNOWN = object()  # a value that only running the answer would tell


def is_compiled(answer: Callable[..., Any]) -> bool:
    """Tell whether Cython compiled a function."""
    return "cython_function" in type(answer).__name__


def cython_source(answer: Callable[..., Any]) -> str | None:
    """Return the text of the `%%cython` cell that defined the answer, if one did."""
    module = getattr(answer, "__globals__", {})
    if (name := str(module.get("__name__"))).startswith("_cython_magic_"):
        with contextlib.suppress(OSError):  # Cython's own magic leaves the text beside the module
            return "\n" + Path(module["__file__"]).with_name(f"{name}.pyx").read_text("utf-8")
    source = module.get("__source__")
    return source if isinstance(source, str) else None


def uses(answer: Callable[..., Any]) -> set[str]:
    """Return the names of what the answer and its helpers take from libraries.

    An alias does not hide a name. `np.rot90` is listed as "rot90", "numpy.rot90" and "numpy", and
    `a.strides` as "strides" and ".strides". What the student defined is not listed, nor what is
    only imported or printed.
    """
    search = _NameSearch(answer)
    attributes = search.attributes - search.own_attributes
    return search.names | attributes | {f".{name}" for name in attributes}


def globals_read(answer: Callable[..., Any]) -> dict[str, object]:
    """Return the notebook's variables that the answer and its helpers read, with their values."""
    return _NameSearch(answer).globals


def return_inside_loop(answer: Callable[..., Any]) -> str:
    """Return a `return` that ends a loop of the answer in its first pass, as text, or ""."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(answer)))
    except (OSError, TypeError, SyntaxError):  # it has no source, or is a lambda within a line
        return ""
    for loop in (node for node in ast.walk(tree) if isinstance(node, ast.For | ast.While)):
        can_go_on = any(isinstance(node, ast.Continue) for node in ast.walk(loop))
        if isinstance(loop.body[-1], ast.Return) and not can_go_on:
            return ast.unparse(loop.body[-1])
    return ""


def explain_exception(name: str, answer: Callable[..., Any], error: BaseException) -> Mistake:
    """Describe an exception by the student's own line, in place of a traceback."""
    function, number, line = _failing_line(answer, error)
    if isinstance(error, NotImplementedError) and not error.args:
        if function in ("", name):
            advice = "Write your answer in place of `raise NotImplementedError`"
            return Mistake(UNANSWERED, f"{advice}, run that cell, then run this one again.")
        return Mistake(UNANSWERED, f"It calls `{function}`, which has no answer yet.")
    kind = type(error).__name__
    if kind == "error":  # as struct and zlib call theirs
        kind = f"{type(error).__module__}.error"
    detail = f"{kind}: {clipped(str(error), _MAX_MESSAGE_LENGTH)}" if str(error) else kind
    if line:
        detail += f"\nIn `{function}`, line {number} of its cell: `{line}`"
    if type(error) is NameError:
        detail += "\nIs it spelt right? If a cell above sets it, run that cell."
    return Mistake(f"the answer raises {kind}", detail)


def _failing_line(answer: Callable[..., Any], error: BaseException) -> tuple[str, int, str]:
    """Return the function, number and text of the student's last line in a traceback."""
    answer_globals = getattr(inspect.unwrap(answer), "__globals__", {})
    for frame, number in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_globals is not answer_globals:
            continue
        if source := cython_source(answer):
            if not frame.f_code.co_filename.endswith(".pyx"):
                continue  # Cython's own support code
            if "__source__" not in answer_globals:
                number += 1  # Cython's own magic does not count the line `%%cython`
            line = "".join(source.splitlines()[number - 1 : number])
        else:
            line = linecache.getline(frame.f_code.co_filename, number)
        return frame.f_code.co_name.rpartition(".")[2], number, line.strip()
    return "", 0, ""


class _NameSearch:
    """A search that resolves each name in an answer, and goes on into the student's helpers."""

    def __init__(self, answer: Callable[..., Any]) -> None:
        self.names: set[str] = set()
        self.attributes: set[str] = set()  # of anything but a module
        self.own_attributes: set[str] = set()  # which the student's classes have
        self.globals: dict[str, object] = {}  # None for one that is not set, or is built in
        self._seen: set[int] = set()
        while isinstance(answer, functools.partial):
            answer = answer.func
        # The student's module, unless the answer is a library's function under another name.
        self._module = _UNKNOWN if _is_installed(answer) else getattr(answer, "__module__", None)
        self._record(answer)
        if source := cython_source(answer):
            self._read_cython(source, answer.__globals__)

    def _record(self, value: Any) -> Any:
        """Record a value that a name has resolved to, and return it."""
        if id(value) in self._seen:
            return value
        self._seen.add(id(value))
        if isinstance(value, functools.partial):
            self._record(value.func)
        elif self._is_own(value):
            self._search_inside(value)
        elif callable(value):
            module = getattr(value, "__module__", None) or ""
            self.names |= _spellings(str(module), getattr(value, "__name__", ""))
        return value

    def _is_own(self, value: Any) -> bool:
        """Tell whether the student defined a value."""
        return value is not _UNKNOWN and getattr(value, "__module__", "") == self._module

    def _search_inside(self, value: Any) -> None:
        """Search a function, a class or an instance that the student defined."""
        function = inspect.unwrap(value)
        if isinstance(function, FunctionType):
            code, scope = function.__code__, vars(builtins) | function.__globals__
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                with contextlib.suppress(ValueError):  # an empty cell
                    scope[name] = cell.cell_contents
            for default in function.__defaults__ or ():
                self._record(default)
            self._read_bytecode(code, scope, function.__globals__)
        elif isinstance(value, type):
            self.own_attributes |= {*vars(value), *vars(value).get("__annotations__", ())}
            for member in vars(value).values():
                self._record(member)
        else:
            self._record(type(value))

    def _record_attribute(self, owner: Any, name: str) -> Any:
        """Record a use of `owner.name`. Return its value if the owner is a module."""
        if isinstance(owner, ModuleType):
            self.names |= _spellings(owner.__name__, name)
            return self._record(getattr(owner, name, _UNKNOWN))
        if not self._is_own(owner):
            self.attributes.add(name)
        return _UNKNOWN

    def _read_bytecode(
        self, code: CodeType, outer: Mapping[str, Any], notebook: Mapping[str, Any]
    ) -> None:
        """Record the names that some bytecode loads.

        `outer` holds the variables around the code. `value` follows the top of the interpreter's
        stack as far as that can be known without running anything, so that `np.rot90` resolves in
        two steps.
        """
        scope = {**outer, **dict.fromkeys(code.co_varnames + code.co_cellvars, _UNKNOWN)}
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        value = module = _UNKNOWN
        printed_until = -1  # the offset at which the current call of `print` ends
        for index, step in enumerate(steps):
            opname, name = step.opname, step.argval
            if opname == "LOAD_GLOBAL":
                self.globals[name] = notebook.get(name)
            if step.offset <= printed_until:
                value = _UNKNOWN
            elif opname in ("LOAD_ATTR", "LOAD_METHOD"):
                value = self._record_attribute(value, name)
            elif re.search("LOAD_(GLOBAL|NAME|DEREF|FAST)", opname):
                # Python 3.13 can load two variables in one instruction.
                for each in [name] if isinstance(name, str) else name:
                    value = self._record(scope.get(each, _UNKNOWN))
                if value is print and (call := _find_call(steps[index:])):
                    printed_until = call.offset
                if value is int and (call := _find_call(steps[index:])) and call.arg == 2:
                    self.names.add(PARSING)
            elif opname == "IMPORT_NAME":
                value = module = _try_import(name, steps[index - 1].argval)
            elif opname == "IMPORT_FROM":
                value = getattr(module, name, _UNKNOWN)
            elif opname in ("STORE_FAST", "STORE_DEREF"):
                scope[name], value = value, _UNKNOWN
            elif isinstance(name, CodeType):
                self._read_bytecode(name, scope, notebook)
            elif opname == "STORE_ATTR" and code.co_name == "__init__":
                self.own_attributes.add(name)
            else:
                value = _UNKNOWN

    def _read_cython(self, source: str, scope: Mapping[str, Any]) -> None:
        """Record the dotted names in a Cython cell's text, as it has no bytecode to read."""
        ignored = r'""".*?"""|#[^\n]*|^\s*(?:from|import|cimport|print)\b[^\n]*'
        for dotted in re.findall(r"[\w.]+", re.sub(ignored, "", source, flags=re.S | re.M)):
            first, *attributes = dotted.split(".")
            value = self._record(scope.get(first, _UNKNOWN))
            for name in attributes:
                value = self._record_attribute(value, name)


def _is_installed(function: Callable[..., Any]) -> bool:
    """Tell whether a function is built in or comes from an installed library."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    return inspect.isbuiltin(function) or "-packages" in getattr(code, "co_filename", "")


def _spellings(module: str, name: str) -> set[str]:
    """Return the names by which `Trial.forbid` can refer to a member of a module."""
    packages = [part.lstrip("_") for part in module.split(".")]
    return {name, f"{packages[0]}.{name}", *packages}


def _try_import(name: str, members: tuple[str, ...] | None) -> Any:
    """Return what an import statement would give, or `_UNKNOWN` if it fails."""
    try:
        return __import__(name, fromlist=members or ())
    except Exception:  # calling the answer will report it
        return _UNKNOWN


def _find_call(steps: list[dis.Instruction]) -> dis.Instruction | None:
    """Return the instruction that calls what the first instruction loads, if one does.

    A call and its function start at the same line and column of the source.
    """
    if steps[1].opname in ("LOAD_ATTR", "LOAD_METHOD"):
        return None
    # Each position is (line, end line, column, end column).
    starts = [step.positions and step.positions[::2] for step in steps]
    here = (step for step, start in zip(steps, starts, strict=True) if start == starts[0])
    return next((step for step in here if step.opname.startswith("CALL")), None)
