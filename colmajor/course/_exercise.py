"""An exercise: a name, a level, three hints and a checker."""

import re
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from colmajor.course._parts import absence, is_present
from colmajor.course._trial import MakeMystery, Trial
from colmajor.course._verdict import NOT_CHECKED, UNANSWERED, Mistake, Verdict

Level = Literal["warm-up", "core", "hard"]
Checker = Callable[[Trial], None]


@dataclass(frozen=True)
class Exercise:
    name: str
    level: Level
    hints: tuple[str, str, str]
    checker: Checker
    needs: str | None  # an optional part
    mystery: MakeMystery | None

    def unavailable(self) -> Verdict | None:
        """Say why this machine cannot check the exercise, if it cannot."""
        if self.needs and not is_present(self.needs):
            return Verdict(self.name, NOT_CHECKED, absence(self.needs))
        return None

    def judge(self, answer: Callable[..., Any], student: str = "") -> Verdict:
        """Run the checker on an answer. Only Ctrl-C gets out of here."""
        with (
            tempfile.TemporaryDirectory(prefix="colmajor-", ignore_cleanup_errors=True) as folder,
            warnings.catch_warnings(action="ignore"),  # they would repeat for every input
        ):
            trial = Trial(self.name, answer, Path(folder), student, self.mystery)
            try:
                self.checker(trial)
            except Mistake as found:
                mistake = found
            except Exception as error:  # the checker tripped over what the answer gave it
                mistake = Mistake(
                    "the result is not of the kind asked for",
                    f"Looking at it raised `{type(error).__name__}: {error}`.",
                )
            else:
                return Verdict(self.name)
        detail = f"{trial.given}\n{mistake.detail}".strip() if mistake.picture else mistake.detail
        return Verdict(
            self.name,
            mistake.headline,
            _repeatable(detail, folder),
            mistake.picture,
            "" if mistake.headline == UNANSWERED else _repeatable(trial.tried, folder),
            offers_hint=True,
        )


def exercise(
    level: Level,
    *,
    hints: tuple[str, str, str],
    needs: str | None = None,
    mystery: MakeMystery | None = None,
) -> Callable[[Checker], Exercise]:
    """Make an exercise of a checker. It takes the checker's name, as the student's function does.

    The hints go from a nudge to nearly the answer.
    """
    return lambda checker: Exercise(checker.__name__, level, hints, checker, needs, mystery)


def _repeatable(text: str, folder: str) -> str:
    """Take out what differs from run to run: the temporary folder and addresses."""
    for spelling in (repr(folder)[1:-1], folder):
        text = re.sub(re.escape(spelling) + r"[/\\]*", "", text)
    text = re.sub(r" at 0x[0-9a-fA-F]{8,}>", ">", text)
    return re.sub(r"(\w{100})\w+", r"\1...", text)  # an integer may have any number of digits
