"""An exercise, and the decorator that makes one from a check.

A check is a function that takes a `Trial` of the student's answer. The built-in exercises and an
instructor's own are written in the same way.
"""

import itertools
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, get_args

from colmajor._text import close_names
from colmajor.course._checker.introspect import return_inside_loop
from colmajor.course._checker.limits import limited_output
from colmajor.course._checker.trial import Evidence, MakeMystery, Trial
from colmajor.course._checker.values import UNEXPLAINED
from colmajor.course._checker.verdict import NOT_CHECKED, UNANSWERED, Mistake, Verdict
from colmajor.course._folders import temporary_folder
from colmajor.course._parts import PARTS, absence, is_present

Level = Literal["warm-up", "core", "hard"]
Checker = Callable[[Trial], None]


@dataclass(frozen=True)
class Exercise:
    """A task for the student: its name, its level, its hints and its check."""

    name: str
    level: Level
    hints: tuple[str, ...]
    checker: Checker
    needs: str | None  # an optional part of the installation, such as "compiler"
    hidden: bool = False  # whether only the grader has the check
    mystery: MakeMystery | None = None  # writes the student's own puzzle file
    stand_in: Callable[..., Any] | None = None  # does a right answer's work, for those that call it

    def unavailable(self) -> Verdict | None:
        """Return a verdict that says why this machine cannot check it, or None if it can."""
        if self.needs and not is_present(self.needs):
            return Verdict(self.name, NOT_CHECKED, absence(self.needs))
        return None

    def judge(self, answer: Callable[..., Any], student: str = "") -> Verdict:
        """Run the check on an answer, and return the verdict. Only Ctrl-C raises."""
        evidence = Evidence()
        with (
            temporary_folder() as folder,
            warnings.catch_warnings(action="ignore"),  # they would repeat for every input
            limited_output(),
        ):
            # A mistake ends the checker, so it starts afresh for the inputs that are left.
            for run in itertools.count():
                run_folder = Path(folder, str(run))
                run_folder.mkdir()
                trial = Trial(self.name, answer, run_folder, student, self.mystery, evidence)
                if not trial._run_checker(self.checker):
                    break
            conclusion = evidence.conclusion()
        if conclusion is None:
            return Verdict(self.name)
        case, mistake = conclusion
        if mistake.headline in UNEXPLAINED and (line := return_inside_loop(answer)):
            advice = f"`{line}` is inside the loop. Move it to the left, so that it comes after."
            detail = f"{mistake.detail}\n{advice}"
            mistake = Mistake("the loop ends in its first pass", detail, mistake.picture)
        detail = f"{case.given}\n{mistake.detail}" if mistake.picture else mistake.detail
        return Verdict(
            self.name,
            mistake.headline,
            _without_varying_text(detail.strip(), folder),
            mistake.picture,
            "" if mistake.headline == UNANSWERED else _without_varying_text(case.tried, folder),
            offers_hint=bool(self.hints),
        )


def exercise(
    level: Level, *, hints: Sequence[str] = (), needs: str | None = None, hidden: bool = False
) -> Callable[[Checker], Exercise]:
    """Make a function in ``colmajor_checks.py`` the check of the answer that has its name.

    The function is given a trial of the answer, and returns if the answer is right. The manual
    lists what a trial can do.

    Parameters
    ----------
    level : {"warm-up", "core", "hard"}
    hints : sequence of str, optional
        From a nudge to nearly the answer. `hint` gives them one at a time.
    needs : str, optional
        A part that `available` knows, such as ``"compiler"``. Without it, nothing is checked.
    hidden : bool, optional
        Keep the check for the grader. A hand-out has only its level and its hints.

    Returns
    -------
    decorator
        Turns the function into an exercise of the same name.

    Examples
    --------
    >>> from colmajor.course import Wrong, exercise
    >>> @exercise("core", hints=["A slice's step may be -1."])
    ... def mirror(t):
    ...     for a in t.each(t.arrays()):
    ...         t.expect(t.call(a), a[:, ::-1], Wrong(a[::-1], "it is upside down"))
    """
    if level not in get_args(Level):
        raise ValueError(f'give a level, as in @exercise("core"); they are {get_args(Level)}')
    if needs is not None and needs not in PARTS:
        raise ValueError(f"no part is called {needs!r}; {close_names(needs, PARTS)}")
    steps = (hints,) if isinstance(hints, str) else tuple(hints)
    return lambda check: Exercise(check.__name__, level, steps, check, needs, hidden)


def with_mystery(make: MakeMystery) -> Callable[[Exercise], Exercise]:
    """Return a decorator that gives an exercise a mystery file, which `make` writes."""
    return lambda plain: replace(plain, mystery=make)


def with_stand_in(function: Callable[..., Any]) -> Callable[[Exercise], Exercise]:
    """Return a decorator for an exercise that later answers may call. See `Exercise.stand_in`."""
    return lambda plain: replace(plain, stand_in=function)


def _without_varying_text(text: str, folder: str) -> str:
    """Remove what differs from run to run: the temporary folder and memory addresses."""
    for spelling in (repr(folder)[1:-1], folder):
        text = re.sub(re.escape(spelling) + r"[/\\]*\d*[/\\]*", "", text)
    return re.sub(r" at 0x[0-9a-fA-F]{8,}>", ">", text)
