"""Look into a student's function: the names that it uses, and the line on which it failed."""

import inspect
import linecache
import re
import traceback
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from colmajor.course._verdict import UNANSWERED, Mistake


def cython_source(answer: Callable[..., Any]) -> str | None:
    """Return the text of the `%%cython` cell that defined the answer, if one did."""
    source = getattr(answer, "__globals__", {}).get("__source__")
    return source if isinstance(source, str) else None


def names_used(answer: Callable[..., Any]) -> set[str]:
    """Return the globals and attributes that the answer names, and those of its own helpers."""
    if source := cython_source(answer):
        return set(re.findall(r"\w+", re.sub(r'(?s)""".*?"""|#[^\n]*', "", source)))
    function = inspect.unwrap(answer)
    if not isinstance(function, FunctionType):
        return set()
    names: set[str] = set()
    helpers = set()  # the student may call a helper anything, even `unpack`
    pending = [function.__code__]
    while pending:
        code = pending.pop()
        pending += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        for name in set(code.co_names) - names:
            names.add(name)
            helper = function.__globals__.get(name)
            if isinstance(helper, FunctionType) and helper.__globals__ is function.__globals__:
                helpers.add(name)
                pending.append(helper.__code__)
    return names - helpers


def explain_exception(name: str, answer: Callable[..., Any], error: BaseException) -> Mistake:
    """Word an exception by the student's own line, rather than by a traceback."""
    function, number, line = _last_own_line(answer, error)
    if isinstance(error, NotImplementedError) and not error.args:
        if function in ("", name):
            advice = "Write your answer in place of `raise NotImplementedError`"
            return Mistake(UNANSWERED, f"{advice}, run that cell, then run this one again.")
        return Mistake(UNANSWERED, f"It calls `{function}`, which has no answer yet.")
    kind = type(error).__name__
    detail = f"{kind}: {str(error)[:500]}" if str(error) else kind
    if line:
        detail += f"\nIn `{function}`, line {number} of its cell: `{line}`"
    return Mistake(f"the answer raises {kind}", detail)


def _last_own_line(answer: Callable[..., Any], error: BaseException) -> tuple[str, int, str]:
    home = getattr(inspect.unwrap(answer), "__globals__", None)
    for frame, number in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_globals is not home:
            continue
        if source := cython_source(answer):
            if not frame.f_code.co_filename.endswith(".pyx"):
                continue  # Cython's own support code
            line = "".join(source.splitlines()[number - 1 : number])
        else:
            line = linecache.getline(frame.f_code.co_filename, number)
        return frame.f_code.co_name.rpartition(".")[2], number, line.strip()
    return "", 0, ""
