"""The pages of feedback. Each has one student's answers, verdicts and points."""

import html
import io
import json
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path

from pygments import highlight
from pygments.formatters import HtmlFormatter

from colmajor._system import WINDOWS_DEVICE
from colmajor._teaching.grading.grade import Mark
from colmajor._teaching.page import LIGHT_CODE, check_only_pages, html_page, lexer_for
from colmajor._teaching.results.points import rounded
from colmajor._teaching.results.scores import Score
from colmajor._teaching.results.sheets import prose
from colmajor._text import printable
from colmajor.course._checker.verdict import NOT_CHECKED, UNANSWERED, Verdict
from colmajor.course._notebooks.lessons import Course
from colmajor.views._draw.markup import escape

_GENERATOR = "colmajor"
_STYLE = """
body { font-family: system-ui, sans-serif; line-height: 1.5; color: #1f2328; background: #fff;
  max-width: 52em; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
h1, h2, h3 { line-height: 1.25 }
h2 { margin-top: 1.8em; border-bottom: 1px solid #d0d7de }
h2 small, h3 small, .faint { color: #59636e; font-weight: normal }
a { color: inherit }
pre, code { font-family: Menlo, Consolas, "DejaVu Sans Mono", monospace; font-size: .9em }
pre { background: #f6f8fa; padding: .7em 1em; white-space: pre-wrap }
blockquote { margin: 0; padding: .7em 1em; background: #f6f8fa }
section { break-inside: avoid; margin-bottom: 1.6em }
.verdict { overflow-x: auto }
.verdict .mathjax_ignore { overflow: visible !important }
.list { border-collapse: collapse }
.list td, .list th { padding: .15em 1.2em .15em 0; text-align: left; overflow-wrap: normal }
.list .number { text-align: right }
"""
_MAX_CODE_LENGTH = 20_000  # characters
_MAX_FILE_NAME_BYTES = 180  # of 255, so that a number and a suffix still fit


def write_feedback(folder: Path, scores: Sequence[Score], course: Course) -> None:
    """Make a folder with a page for each student."""
    folder.mkdir()
    for score, name in zip(scores, _page_names(scores), strict=True):
        (folder / name).write_bytes(_feedback_page(score, course))


def write_feedback_zip(target: Path, scores: Sequence[Score], course: Course) -> None:
    """Write a zip that Moodle or Canvas can hand back, each page under its student's upload."""
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
        for score, name in zip(scores, _page_names(scores), strict=True):
            uploads = [*score.attempts, *(mark.attempt for mark in score.marks)]
            name = next((one.reply_to for one in uploads if one.reply_to), name)
            archive.writestr(*_as_named(name, _feedback_page(score, course)))


def _as_named(name: str, page: bytes) -> tuple[str, bytes]:
    """Return a file with a page in it, of the kind that its name says.

    Canvas hands each file back under the name of the student's upload, whatever it is called here.
    """
    if name.lower().endswith(".ipynb"):
        body = page.decode().partition("</style>")[2].removesuffix("</html>\n")
        output = {"output_type": "display_data", "metadata": {}, "data": {"text/html": body}}
        cell = {"cell_type": "code", "source": "", "metadata": {}, "outputs": [output]}
        cells = [cell | {"execution_count": None}]
        notebook = {"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": cells}
        return name, json.dumps(notebook).encode()
    if name.lower().endswith(".zip"):
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            archive.writestr("feedback.html", page)
        return name, content.getvalue()
    return f"{name.removesuffix('.html')}.html", page


def _page_names(scores: Iterable[Score]) -> Iterator[str]:
    """Yield a file's name for each student. No two are alike, even where case does not count."""
    taken = set[str]()
    for score in scores:
        stem = name = _file_name(score.student.name)
        number = 1
        while name.casefold() in taken:
            number += 1
            name = f"{stem} ({number})"
        taken.add(name.casefold())
        yield f"{name}.html"


def check_replaceable(folder: Path) -> None:
    """Refuse to replace a folder that holds anything but pages of feedback."""
    check_only_pages(folder, _GENERATOR, "feedback")


def _file_name(student: str) -> str:
    """Make a name that every file system takes.

    >>> [_file_name(name) for name in ("Student A", "../a:b", "NUL", "?")]
    ['Student A', '_a_b', 'NUL_', '_']
    """
    name = re.sub(r"[^\w ()@'.,+-]", "_", student)
    name = name.encode()[:_MAX_FILE_NAME_BYTES].decode(errors="ignore").strip(". -") or "_"
    return WINDOWS_DEVICE.sub(r"\1_", name, count=1) if WINDOWS_DEVICE.match(name) else name


def _feedback_page(score: Score, course: Course) -> bytes:
    body = "\n".join(_feedback_body(score, course))
    return results_page(f"Feedback for {score.student.name}", body)


def _feedback_body(score: Score, course: Course) -> Iterator[str]:
    """Yield the HTML of one student's page: the total, and then each lesson."""
    extra = f", and {rounded(score.extra)} extra for going further" if score.extra else ""
    yield f"<p><b>{_points_text(score.earned(), score.out_of())}</b>{extra}</p>"
    if score.doubt:
        yield f"<p>This is not your final mark: {escape(score.doubt)}.</p>"
    shares = {
        e.name: _points_text(score.earned(e.name), score.out_of(e.name)) for e in course.lessons
    }
    if len(shares) > 1:
        yield '<table class="list"><tr><th>Lesson<th class="number">Earned'
        for number, (lesson, share) in enumerate(shares.items()):
            link = f'<a href="#lesson-{number}">{escape(lesson)}</a>'
            yield f'<tr><td>{link}<td class="number">{share}'
        yield "</table>"
    for mark in score.marks:
        if not mark.lesson:
            yield _not_graded(mark)
    for number, (lesson, share) in enumerate(shares.items()):
        yield f'<h2 id="lesson-{number}">{escape(lesson)} <small>{share}</small></h2>'
        parts = [*_exercise_feedback(lesson, score), *_written_feedback(lesson, score)]
        yield from parts or ["<p>Not handed in.</p>"]


def _exercise_feedback(lesson: str, score: Score) -> Iterator[str]:
    """Yield the HTML of a lesson's exercises: each answer with its points and its verdict."""
    marks = [mark for mark in score.marks if mark.lesson == lesson]
    if not marks:
        return
    if not marks[0].was_run:
        yield _not_graded(marks[0])
        return
    late = ", handed in late" if marks[0].attempt.is_late else ""
    yield f'<p class="faint">From {escape(marks[0].attempt.notebook)}{late}.</p>'
    for mark in marks:
        is_checked = mark.verdict.headline != NOT_CHECKED
        share = _share(mark.exercise, score) if is_checked else "not checked"
        is_shown = mark.source and mark.verdict.headline != UNANSWERED
        yield (
            f"<section><h3><code>{escape(mark.exercise)}</code> <small>{share}</small></h3>"
            f"{highlighted(mark.source) if is_shown else ''}{verdict_html(mark.verdict)}</section>"
        )


def _written_feedback(lesson: str, score: Score) -> Iterator[str]:
    """Yield the HTML of a lesson's written answers, with the instructor's marks and comments."""
    answers = [answer for answer in score.written if answer.question.lesson == lesson]
    for number, answer in enumerate(answers, 1):
        name = answer.question.name
        share = _share(name, score) if name in score.won else "not marked"
        yield f"<section><h3>Question {number} <small>{share}</small></h3>"
        yield f'<p class="faint">{_paragraph(answer.question.text)}</p>'
        quoted = f"<blockquote>{_paragraph(answer.text)}</blockquote>"
        yield quoted if answer.text else "<p>No answer."
        if name in score.comments:
            yield f"<p><b>Comment:</b> {_paragraph(score.comments[name])}</p>"
        yield "</section>"


def _share(name: str, score: Score) -> str:
    """Return what one exercise or question has earned, in words."""
    worth, won = score.worth[name], score.won.get(name, Decimal())
    if worth.extra:
        return f"optional: {_points_text(won, worth.extra)}"
    return _points_text(won, worth.required) if worth.required else "does not count"


def _paragraph(text: str) -> str:
    return html.escape(prose(text[:_MAX_CODE_LENGTH])).replace("\n", "<br>")


def _not_graded(mark: Mark) -> str:
    """Return a paragraph that says why a file could not be graded."""
    file = f" ({mark.attempt.notebook})" if mark.attempt.notebook else ""
    return f"<p>Not graded: {escape(mark.verdict.headline + file)}.</p>"


def _points_text(earned: Decimal, worth: Decimal) -> str:
    return f"{rounded(earned)} of {rounded(worth)} {'point' if worth == 1 else 'points'}"


def results_page(title: str, body: str, extra_style: str = "") -> bytes:
    """Return a page that has its title as its heading."""
    body = f"<main><h1>{escape(title)}</h1>\n{body}</main>"
    return html_page(_GENERATOR, title, _STYLE + extra_style, body)


def verdict_html(verdict: Verdict) -> str:
    """Return a verdict in a box that the keys can scroll, if it has a picture."""
    focus = ' tabindex="0"' if verdict.picture else ""
    return f'<div class="verdict"{focus}>{verdict._repr_html_()}</div>'


def highlighted(source: str) -> str:
    """Return a cell's text as coloured HTML."""
    lines = [printable(line.expandtabs(4)) for line in source[:_MAX_CODE_LENGTH].splitlines()]
    if len(source) > _MAX_CODE_LENGTH:
        lines.append(f"# ... and {len(source) - _MAX_CODE_LENGTH:,} more characters")
    formatter = HtmlFormatter(style=LIGHT_CODE, nowrap=True, noclasses=True)
    coloured = highlight("\n".join(lines), lexer_for(source), formatter)
    return f"<pre>{coloured}</pre>"
