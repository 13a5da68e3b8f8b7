"""Grade a class: run every submission, write the table, and sum up."""

import contextlib
import csv
import io
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple

from colmajor._progress import progress
from colmajor._text import counted, printable
from colmajor.course import _cython
from colmajor.course._parts import is_present
from colmajor.course._runner import Runner
from colmajor.course._submissions import Submission, find_submissions
from colmajor.course._verdict import NOT_CHECKED, UNANSWERED, Verdict
from colmajor.memory import core_count

_MISTAKES_SHOWN = 10
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")  # with their full-width forms
# What a spreadsheet would rewrite as a number or a date: 007, 1e5, 3-4, or too many digits.
_NUMBER = re.compile(r"0\d+|\d{12,}|\d+(?:[-/:.,eE]\d+)+")


class Row(NamedTuple):
    student: str
    notebook: str
    verdict: Verdict


def grade(folder: Path, *, timeout: float, memory: int, jobs: int | None = None) -> list[Row]:
    """Judge every submission in `folder`, `jobs` at a time."""
    submissions = find_submissions(folder)
    with (
        tempfile.TemporaryDirectory(prefix="colmajor-", ignore_cleanup_errors=True) as workshop,
        progress(len(submissions), "grading", "notebook") as bar,
        ThreadPoolExecutor(jobs or core_count()) as pool,
    ):
        runner = Runner(timeout, memory, _shared_cython(submissions, Path(workshop)))
        futures = [pool.submit(runner.run, submission) for submission in submissions]
        try:
            for _ in as_completed(futures):
                bar.update()
        finally:
            runner.cancelled.set()  # after Ctrl-C, no student's process may live on
    return [
        Row(submission.student, submission.notebook, verdict)
        for submission, future in zip(submissions, futures, strict=True)
        for verdict in future.result()
    ]


def _shared_cython(submissions: list[Submission], folder: Path) -> Path | None:
    needs = {exercise.needs for submission in submissions for exercise in submission.exercises}
    if "compiler" in needs and is_present("compiler"):
        with contextlib.suppress(_cython.CompileError):  # each answer will then show the error
            return _cython.build_shared(folder)
    return None


def as_csv(rows: list[Row]) -> bytes:
    text = io.StringIO()
    text.write("student,notebook,exercise,passed,message\r\n")
    table = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    for student, notebook, verdict in rows:
        lines = filter(None, [verdict.headline, *verdict.detail.splitlines()])
        message = " | ".join(" ".join(line.split()) for line in lines)
        message = message.replace("×", "x").replace("−", "-").replace("·", "*")
        names = map(_as_text, (student, notebook, verdict.exercise))
        table.writerow([*names, int(verdict.passed), _as_text(message)])
    # Excel takes a file for UTF-8 only if it starts with a byte order mark.
    return text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig")


def _as_text(cell: str) -> str:
    """Put an apostrophe before what a spreadsheet would not leave as text.

    >>> _as_text("=1+1"), _as_text("007"), _as_text("Ada")
    ("'=1+1", "'007", 'Ada')
    """
    cell = printable(cell)
    return f"'{cell}" if _FORMULA.match(cell) or _NUMBER.fullmatch(cell) else cell


def summary(rows: list[Row]) -> Iterator[str]:
    """Yield the totals, then the mistakes that the most students made."""
    students = counted(len({row.student for row in rows}), "student")
    notebooks = counted(len({row[:2] for row in rows if row.notebook}), "notebook")
    headlines = Counter(row.verdict.headline for row in rows)
    yield (
        f"{students}, {notebooks}: {headlines['']:,} of {counted(len(rows), 'answer')} passed, "
        f"and {headlines[UNANSWERED]:,} were not attempted."
    )
    if headlines[NOT_CHECKED]:
        yield (
            f"{counted(headlines[NOT_CHECKED], 'answer')} could not be checked on this machine, "
            "and got 0. Run `colmajor doctor`, then grade again."
        )
    made = {
        (row.verdict.exercise, row.verdict.headline, row.student)
        for row in rows
        if row.verdict.headline not in ("", UNANSWERED, NOT_CHECKED)
    }
    mistakes = Counter(mistake[:2] for mistake in sorted(made)).most_common(_MISTAKES_SHOWN)
    if mistakes:
        yield "\nThe most common mistakes, by number of students:"
        width = max(len(exercise) for (exercise, _), _ in mistakes)
        for (exercise, headline), count in mistakes:
            yield f"{count:>5}  {exercise:<{width}}  {printable(headline)}"
