"""The report for the projector: how the class did, and its commonest mistakes. It names nobody."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from colmajor._teaching.grading.grade import Grades, Mark
from colmajor._teaching.results.anonymous import MASK, Vocabulary
from colmajor._teaching.results.pages import highlighted, results_page, verdict_html
from colmajor._teaching.results.tables import commonest_mistakes
from colmajor._text import counted
from colmajor.course._checker.verdict import NOT_CHECKED, UNANSWERED, Verdict
from colmajor.course._notebooks.lessons import Lesson
from colmajor.views._draw.markup import escape

_REPORT_TITLE = "How the class did"
_REPORT_STYLE = """
body { font-size: clamp(16px, 1.7vw, 30px) }
.rates { width: 100% }
.rates td:first-child { width: 14em }
.rates td:nth-child(2) { width: 4.5em; white-space: nowrap }
.rates .number { width: 3em }
.bar { display: flex; min-width: 8em; font-size: .8em; text-align: center; white-space: nowrap }
.bar span { flex-basis: 0; overflow: hidden }
.key span { padding: .1em .6em }
.passed { background: #1a7f37; color: #fff }
.wrong { background: #ffb3ad }
.untried { background: #e6e9ed }
.unchecked { background: #fff1b8 }
.passed, .wrong, .untried, .unchecked { print-color-adjust: exact }
@media (max-width: 600px) { .bar { min-width: 4em } .list td, .list th { padding-right: .4em }
  .rates td:first-child { overflow-wrap: anywhere } }
.verdict > div > div > div { zoom: 1.4 }
"""
_STATES = {"passed": "passed", "wrong": "wrong", "untried": "not tried", "unchecked": "not checked"}
_MAX_CANDIDATES = 20  # of a mistake's shortest answers, among which its example is chosen


def report_page(grades: Grades) -> bytes:
    """Return the report: a bar for each exercise, and then the commonest mistakes."""
    marks = [mark for mark in grades.counted if mark.was_run]
    by_lesson = defaultdict(list)
    for mark in marks:
        by_lesson[mark.lesson].append(mark)
    if not marks:
        return results_page(_REPORT_TITLE, "<p>No notebook of these lessons could be graded.</p>")
    states = set(map(_state, marks))
    key = (
        f'<span class="{name}">{words}</span>' for name, words in _STATES.items() if name in states
    )
    parts = [f'<p class="key">{" ".join(key)}</p>']
    for lesson in grades.course.lessons:
        if lesson.name in by_lesson:
            parts += _pass_rates(lesson, by_lesson[lesson.name])
    if mistakes := commonest_mistakes(marks):
        vocabulary = Vocabulary(grades.course)
        parts.append("<h2>The commonest mistakes</h2>")
        parts += [_mistake_section(made, vocabulary) for made in mistakes]
    return results_page(_REPORT_TITLE, "\n".join(parts), _REPORT_STYLE)


def _state(mark: Mark) -> str:
    """Return the key in `_STATES` under which a mark is counted."""
    if mark.verdict.headline == NOT_CHECKED:
        return "unchecked"
    if mark.verdict.passed:
        return "passed"
    return "wrong" if mark.source and mark.verdict.headline != UNANSWERED else "untried"


def _pass_rates(lesson: Lesson, marks: list[Mark]) -> Iterator[str]:
    """Yield the HTML of a lesson's table, with a bar for each exercise."""
    students = len({mark.student for mark in marks})
    yield f"<h2>{escape(lesson.name)} <small>{counted(students, 'student')}</small></h2>"
    yield '<table class="list rates"><tr><th>Exercise<th>Level<th>Passed<th>Students'
    for exercise in lesson.exercises:
        counts = Counter(_state(mark) for mark in marks if mark.exercise == exercise.name)
        bar, spoken = "", []
        for state, words in _STATES.items():
            if count := counts[state]:
                label = count if count > students / 20 else ""  # under 5% of the bar is too narrow
                bar += f'<span class="{state}" style="flex-grow:{count}" title="{count} {words}">'
                bar += f"{label}</span>"
                spoken.append(f"{count} {words}")
        yield (
            f"<tr><td><code>{escape(exercise.name)}</code></td>"
            f'<td class="faint">{escape(exercise.level)}</td>'
            f'<td class="number">{counts["passed"] / students:.0%}</td>'
            f'<td><div class="bar" role="img" aria-label="{", ".join(spoken)}">{bar}</div>'
        )
    yield "</table>"


def _mistake_section(marks: list[Mark], vocabulary: Vocabulary) -> str:
    """Show one mistake by a short example, if possible one in which no text is masked."""
    exercise, headline = marks[0].exercise, vocabulary.headline(marks[0].verdict.headline)
    shortest = sorted(marks, key=lambda mark: len(mark.source))
    whole = [mark for mark in shortest if vocabulary.stands_alone(mark.source, exercise)]
    source, verdict = min(
        (vocabulary.example(mark.source, mark.verdict) for mark in whole[:_MAX_CANDIDATES]),
        key=lambda example: (MASK in example[0], not example[1].detail, len(example[0])),
        default=("", Verdict(exercise, headline)),
    )
    return (
        f'<section class="example"><h3><code>{escape(exercise)}</code> '
        f"<small>{counted(len(marks), 'student')}</small></h3>"
        f"{highlighted(source) if source else ''}{verdict_html(verdict)}</section>"
    )
