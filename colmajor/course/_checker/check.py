"""What a student calls to work on an exercise: `check`, `hint` and `mystery`."""

import sys
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from types import FunctionType
from typing import Any

from colmajor._text import close_names
from colmajor.course._checker.exercise import Exercise
from colmajor.course._checker.introspect import globals_read
from colmajor.course._checker.trial import plain_name, seeded
from colmajor.course._checker.verdict import ENDLESS, UNANSWERED, Hints, Verdict
from colmajor.course._folders import scratch
from colmajor.course._notebooks.lessons import all_exercises, find_exercise
from colmajor.course._outdated import first_outdated

_PLACEHOLDER_NAME = "your name"
_PLACEHOLDER_WARNING = (
    'STUDENT is still "Your Name", so this is not your own file. Put your name there, and run the '
    "cells below it again."
)

_hints_asked: Counter[str] = Counter()
_ticks: dict[str, list[tuple[int, str, object]]] = {}  # what earned each, for `has_tick`


def check(answer: Callable[..., Any] | str) -> Verdict:
    """Try an answer, and say what is wrong with it.

    The inputs are random but the same every time. A mistake is named only if it explains the
    results on all of them; otherwise the smallest ordinary input that fails is shown. Whatever the
    answer does, `check` does not raise, and it stops an answer that does not finish.

    Parameters
    ----------
    answer : function or str
        The function, whose name says which exercise it answers, or that name.

    Returns
    -------
    verdict
        Shows itself as text or, in Jupyter, with a picture. Its ``passed`` is True or False.

    See Also
    --------
    hint : Get help with an exercise.
    recap : Check all the exercises of a lesson.

    Examples
    --------
    >>> from colmajor.course import check
    >>> def from_big_endian(data):
    ...     return sum(byte * 256**place for place, byte in enumerate(data))
    >>> check(from_big_endian)  # doctest: +ELLIPSIS
    ✗ from_big_endian: the bytes are read as little-endian.
    ...
    """
    notebook = sys._getframe(1).f_globals
    name = _name_of(answer, notebook)
    exercise = find_exercise(name)
    if exercise is None:
        return Verdict(name, "no exercise has this name", _unknown_name_advice(name))
    return judge(exercise, notebook.get(name) if isinstance(answer, str) else answer, notebook)


def judge(exercise: Exercise, answer: object, notebook: Mapping[str, object]) -> Verdict:
    """Check an answer, and remember for `recap` whether it passed.

    `notebook` holds the global variables of the notebook that the answer comes from. The grader
    replaces this function, to record the verdict of each `check`.
    """
    verdict = exercise.unavailable()
    if verdict is not None:
        return verdict
    _ticks.pop(exercise.name, None)
    variables = _variables(exercise.name, answer)
    if record := first_outdated(variables):
        return Verdict(exercise.name, record.headline, record.detail)
    if not callable(answer):
        detail = f"There is no function `{exercise.name}`. Run the cell that defines it."
        return Verdict(exercise.name, UNANSWERED, detail)
    student = str(notebook.get("STUDENT", ""))
    verdict = exercise.judge(answer, student)
    if verdict:
        _ticks[exercise.name] = _grounds(exercise.name, answer, notebook)
    elif verdict.headline not in (UNANSWERED, ENDLESS):
        verdict = _with_wrong_helpers(verdict, exercise, variables, student)
    if exercise.mystery and plain_name(student) == _PLACEHOLDER_NAME:
        verdict = replace(verdict, warning=_PLACEHOLDER_WARNING)
    return verdict


def has_tick(name: str, notebook: Mapping[str, object]) -> bool:
    """Tell whether an answer passed its last check, and nothing that it uses has changed since."""
    answer = notebook.get(name)
    is_same = _ticks.get(name) == _grounds(name, answer, notebook)
    return is_same and not first_outdated(_variables(name, answer))


def _variables(name: str, answer: object) -> dict[str, Any]:
    """Return the answer under its name, and the notebook's variables that it reads."""
    return {name: answer, **(globals_read(answer) if callable(answer) else {})}


def _grounds(
    name: str, answer: object, notebook: Mapping[str, object]
) -> list[tuple[int, str, object]]:
    """Return all that a verdict rests on, in a form that compares by identity.

    What can change in place comes with its text. Each value is kept, so that its id is not reused.
    """
    values = [*_variables(name, answer).values(), notebook.get("STUDENT")]
    return [
        (id(one), repr(one) if isinstance(one, dict | list | set) else "", one) for one in values
    ]


def _with_wrong_helpers(
    verdict: Verdict, exercise: Exercise, variables: Mapping[str, Any], student: str
) -> Verdict:
    """Return a cross that also tells of earlier answers which this one calls, and which are wrong.

    They alone get the blame if the answer passes with right ones in their place.
    """
    helpers = [
        other
        for name, value in variables.items()
        if name != exercise.name and isinstance(value, FunctionType)
        if (other := find_exercise(name)) and other.unavailable() is None
        if not other.judge(value, student)
    ]
    if not helpers:
        return verdict
    name, answer = helpers[0].name, variables[exercise.name]
    advice = f"It calls `{name}`, which is wrong. Mend that first: `check({name})` says how."
    stand_ins = {one.name: _anonymous(one.stand_in) for one in helpers if one.stand_in}
    notebook = variables[name].__globals__
    notebook.update(stand_ins)
    try:
        is_right_itself = stand_ins and exercise.judge(answer, student)
    finally:
        notebook.update({one: variables[one] for one in stand_ins})
    if is_right_itself:
        return Verdict(exercise.name, "it fails only through a function that it calls", advice)
    return replace(verdict, detail=f"{verdict.detail}\n{advice}")


def _anonymous(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function, so that no check can forbid it for its own name or its module's."""
    return lambda *arguments: function(*arguments)


def hint(answer: Callable[..., Any] | str) -> Hints:
    """Give one more of an exercise's hints each time it is called.

    Parameters
    ----------
    answer : function or str
        The function, or its name.

    Returns
    -------
    hints
        Shows all the hints that have been given so far.

    Examples
    --------
    >>> from colmajor.course import hint
    >>> hint("swap32")  # doctest: +ELLIPSIS
    Hint 1 of 3 for swap32. Run this again for the next.
    ...
    """
    name = _name_of(answer, sys._getframe(1).f_globals)
    exercise = find_exercise(name)
    if exercise is None:
        return Hints(f"No exercise is called {name}.", (_unknown_name_advice(name),))
    if not exercise.hints:
        return Hints(f"{name} has no hints.", ())
    _hints_asked[name] += 1
    steps, total = exercise.hints[: _hints_asked[name]], len(exercise.hints)
    more = " Run this again for the next." if len(steps) < total else ""
    return Hints(
        f"Hint {len(steps)} of {total} for {name}.{more}",
        tuple(f"{number}. {step}" for number, step in enumerate(steps, 1)),
    )


def mystery(name: str, student: str) -> Path:
    """Write one student's puzzle into a scratch folder, and return its path.

    Parameters
    ----------
    name : str
        An exercise of lesson 10.
    student : str
        The student's name. The same name always gives the same file. The lesson's placeholder
        gives one too, and a reminder to replace it.

    Returns
    -------
    pathlib.Path
        The file, or the folder if the puzzle is a database.

    Raises
    ------
    KeyError
        If no exercise of that name comes with a file.

    Examples
    --------
    >>> from colmajor.course import mystery
    >>> mystery("recover_scan", "Student A").is_file()
    True
    """
    exercise = find_exercise(name)
    if exercise is None or exercise.mystery is None:
        names = [other.name for other in all_exercises() if other.mystery]
        raise KeyError(f"no mystery is called {name!r}; {close_names(name, names)}")
    if plain_name(str(student)) == _PLACEHOLDER_NAME:
        print(_PLACEHOLDER_WARNING)
    return exercise.mystery(seeded(name, str(student)), scratch())[0]


def _name_of(answer: object, notebook: Mapping[str, object]) -> str:
    """Return the name of the exercise that an answer is for.

    That is the function's own name or, as for a lambda, the name of the variable that holds it.
    """
    if isinstance(answer, str):
        return answer
    own_name = str(getattr(answer, "__name__", f"this {type(answer).__name__}"))
    variables = [name for name, value in notebook.items() if value is answer and callable(value)]
    return next((name for name in (own_name, *variables) if find_exercise(name)), own_name)


def _unknown_name_advice(name: str) -> str:
    """Return the advice for a name that is no exercise's."""
    names = close_names(name, (exercise.name for exercise in all_exercises()))
    return f"Pass the function itself, without calling it, under the name it was given; {names}."
