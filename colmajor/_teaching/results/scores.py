"""Add up each student's marks, and tell whether the sum can be trusted."""

from collections import defaultdict
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

from colmajor._teaching.grading.answers import INSTRUCTORS_COPY, WrittenAnswer, questions
from colmajor._teaching.grading.grade import Grades, Mark
from colmajor._teaching.results.points import Points
from colmajor._teaching.results.written import WrittenMarks
from colmajor.course._checker.verdict import NOT_CHECKED
from colmajor.course._notebooks.submission import Attempt, Student


class Worth(NamedTuple):
    """What an exercise or a question is worth. At most one of the two numbers is above 0."""

    lesson: str
    required: Decimal
    extra: Decimal


@dataclass
class Score:
    """One student's part of the marks that count."""

    student: Student
    worth: dict[str, Worth]  # of each exercise, and of each question if those are marked
    marks: list[Mark] = field(default_factory=list)
    written: list[WrittenAnswer] = field(default_factory=list)
    won: dict[str, Decimal] = field(default_factory=dict)  # by exercise or question
    comments: dict[str, str] = field(default_factory=dict)  # by question
    attempts: list[Attempt] = field(default_factory=list)  # all, with those that count first
    is_late: bool | None = None  # None if nothing tells
    # Why the points may be too few. Such a mark does not go into a gradebook.
    doubt: str = ""
    # An upload that may have taken the place of better work. Such a mark lowers none.
    failed_upload: str = ""

    def earned(self, lesson: str | None = None) -> Decimal:
        """Return the points earned in one lesson, or in all."""
        names = (name for name, worth in self._of(lesson).items() if worth.required)
        return sum((self.won.get(name, Decimal()) for name in names), Decimal())

    def out_of(self, lesson: str | None = None) -> Decimal:
        return sum((worth.required for worth in self._of(lesson).values()), Decimal())

    @property
    def extra(self) -> Decimal:
        """The points earned under "Going further", unless those count."""
        return sum(self.won.values(), Decimal()) - self.earned()

    def _of(self, lesson: str | None) -> dict[str, Worth]:
        return {name: one for name, one in self.worth.items() if lesson in (None, one.lesson)}


def scores(grades: Grades, points: Points, written: WrittenMarks | None = None) -> list[Score]:
    """Return each student's score. Written answers count only if their marks are given."""
    worth = _worth(grades, points, written)
    found = {student: Score(student, worth) for student in grades.students}
    every_mark = defaultdict(list)
    for mark in grades.marks:
        every_mark[mark.student].append(mark)
    for answer in grades.written:
        found[answer.student].written.append(answer)
    for student, score in found.items():
        _add_marks(score, every_mark[student])
        if written:
            _add_written_marks(score, written)
    return list(found.values())


def _worth(grades: Grades, points: Points, written: WrittenMarks | None) -> dict[str, Worth]:
    """Return what each exercise and each marked question of the graded lessons is worth."""
    worth, zero = {}, Decimal()
    for lesson in grades.course.lessons:
        for name in (exercise.name for exercise in lesson.exercises):
            worth[name] = Worth(lesson.name, points.required[name], points.extra.get(name, zero))
        if written is None:
            continue
        for question in questions(lesson):
            is_extra = question.is_optional and not points.counts_going_further
            out_of = written.out_of(question)
            required, extra = (zero, out_of) if is_extra else (out_of, zero)
            worth[question.name] = Worth(lesson.name, required, extra)
    return worth


def _add_marks(score: Score, marks: list[Mark]) -> None:
    """Fill in a score from the marks of all a student's attempts."""
    score.marks = [mark for mark in marks if mark.counts or not mark.lesson]
    for mark in score.marks:
        if mark.verdict:
            worth = score.worth[mark.exercise]
            score.won[mark.exercise] = worth.required + worth.extra
    counted = {one.attempt for one in score.marks if one.lesson}
    counted |= {answer.attempt for answer in score.written}
    others = {mark.attempt for mark in marks} - counted
    ordered = [one for some in (counted, others) for one in sorted(some, key=repr)]
    score.attempts = [attempt for attempt in ordered if attempt.notebook]
    told = [one.is_late for one in counted or score.attempts if one.is_late is not None]
    score.is_late = any(told) if told else None

    orders = {mark.lesson: mark.attempt.order or 0 for mark in marks if mark.counts}
    graded = {mark.lesson for mark in marks if mark.was_run}
    graded |= {answer.question.lesson for answer in score.written}
    lacks_a_lesson = any(w.required and w.lesson not in graded for w in score.worth.values())
    for mark in marks:
        if not mark.attempt.notebook or (mark.attempt.order or 0) < orders.get(mark.lesson, 0):
            continue  # what a later attempt has replaced does not matter
        headline = mark.verdict.headline
        if headline == NOT_CHECKED and score.worth[mark.exercise].required:
            score.doubt = "an answer could not be checked here"
        elif not mark.was_run and lacks_a_lesson:
            score.doubt = headline
        elif mark.is_empty and (mark.counts or mark.attempt.order is not None):
            score.failed_upload = f"{mark.attempt.notebook} holds no answers"
        elif not mark.was_run and headline != INSTRUCTORS_COPY:
            score.failed_upload = f"{mark.attempt.notebook}: {headline}"


def _add_written_marks(score: Score, written: WrittenMarks) -> None:
    """Add the instructor's marks and comments. An empty answer needs no mark."""
    for answer in score.written:
        name = answer.question.name
        if answer.key in written.comments:
            score.comments[name] = written.comments[answer.key]
        if answer.key in written.marks or not answer.text:
            score.won[name] = written.marks.get(answer.key, Decimal())
        elif score.worth[name].required:
            score.doubt = score.doubt or "a written answer has no mark yet"
