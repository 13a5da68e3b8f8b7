"""Find what an instructor should look at before the marks go out. Nothing here changes a mark."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from colmajor._teaching.grading.answers import INSTRUCTORS_COPY, WrittenAnswer
from colmajor.course._checker.trial import plain_name
from colmajor.course._checker.verdict import PATCHED
from colmajor.course._notebooks.cells import SOLUTION
from colmajor.course._notebooks.lessons import Lesson
from colmajor.course._notebooks.runner import Outcome
from colmajor.course._notebooks.submission import Submission

_STUDENT = re.compile(r"""(?m)^STUDENT\s*=\s*["']+(.*?)["']*\s*(?:#.*)?$""")
_PLACEHOLDERS = ("your name", "")


class Work(NamedTuple):
    """What one notebook holds of one lesson."""

    submission: Submission
    lesson: Lesson
    outcomes: list[Outcome]  # of its exercises
    written: list[WrittenAnswer]
    is_empty: bool

    @property
    def answers(self) -> tuple[str, ...]:
        """The text of each answer, or none if it answers nothing."""
        texts = [one.source for one in self.outcomes] + [one.text for one in self.written]
        return tuple(texts) if any(texts) and not self.is_empty else ()


def to_look_at(submissions: Sequence[Submission], works: Sequence[Work]) -> list[str]:
    """Return a line for each finding, with the students whom it concerns."""
    found: dict[str, set[str]] = defaultdict(set)
    for one in submissions:
        if one.content.fault == INSTRUCTORS_COPY:
            found["An instructor's copy, which was not graded"].add(one.student.name)
    sharing: dict[tuple[str, object], set[str]] = defaultdict(set)
    for work in works:
        student = work.submission.student.name
        for finding in _findings(work):
            found[f"{work.lesson.name}: {finding}"].add(student)
        if work.answers:
            sharing[f"{work.lesson.name}: identical answers", work.answers].add(student)
            if (name := _puzzle_name(work)) not in (None, *_PLACEHOLDERS):
                sharing[f"{work.lesson.name}: the same STUDENT, {name!r}", name].add(student)
    groups = [*found.items(), *((key[0], who) for key, who in sharing.items() if len(who) > 1)]
    return [f"{finding}: {'; '.join(sorted(students))}" for finding, students in groups]


def _findings(work: Work) -> Iterator[str]:
    """Yield what is odd about one notebook, whatever the others hold."""
    if any(one.verdict.headline == PATCHED for one in work.outcomes):
        yield f"{PATCHED}, and got no marks"
    if any(map(SOLUTION.search, work.answers)):
        yield "an answer has the markers of the instructor's copy"
    if work.answers and _puzzle_name(work) in _PLACEHOLDERS:
        yield "STUDENT is the placeholder or empty, so the puzzles are not their own"


def _puzzle_name(work: Work) -> str | None:
    """Return the name in `STUDENT`, or None if it is computed or the lesson has no puzzles."""
    code = "\n".join(work.submission.content.code)
    if not any(exercise.mystery for exercise in work.lesson.exercises):
        return None
    if names := _STUDENT.findall(code):
        return plain_name(names[-1])
    return None if re.search(r"(?m)^STUDENT\b", code) else ""
