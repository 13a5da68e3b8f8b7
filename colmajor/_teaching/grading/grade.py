"""Grade a class: run every submission, and decide which attempts count."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path

from colmajor._teaching.grading.answers import WrittenAnswer, is_begun, written_answers
from colmajor._teaching.grading.review import Work, to_look_at
from colmajor._teaching.grading.submissions import find_submissions
from colmajor.course._checker.verdict import Verdict
from colmajor.course._folders import temporary_folder
from colmajor.course._notebooks.lessons import BUILT_IN, Course, Lesson
from colmajor.course._notebooks.runner import Limits, Outcome, Runner, run_all
from colmajor.course._notebooks.submission import Attempt, Student, Submission


@dataclass(frozen=True)
class Mark:
    """The result of one exercise in one attempt."""

    student: Student
    attempt: Attempt
    lesson: str  # its name; empty if it is unknown which lesson a file was meant to be
    verdict: Verdict  # with its picture
    source: str = ""  # the cell that holds the student's answer
    counts: bool = True  # of a student's attempts at a lesson, exactly one does
    was_run: bool = True  # if not, the verdict says what is wrong with the file
    is_empty: bool = False  # the notebook answers nothing in this lesson

    @property
    def exercise(self) -> str:
        return self.verdict.exercise


@dataclass(frozen=True)
class Grades:
    """All the marks of a class, and what the grader chose or left out."""

    marks: list[Mark]  # of every attempt, by student
    passed_over: list[str]  # files that are no submissions
    # Where a student handed a lesson in more than once: the names of both, and "latest" or "best".
    repeats: list[tuple[str, str, str]]
    course: Course = BUILT_IN  # the lessons that were graded
    written: list[WrittenAnswer] = field(default_factory=list)  # in the attempts that count
    to_look_at: list[str] = field(default_factory=list)

    @property
    def counted(self) -> list[Mark]:
        """The marks that make up the totals: at most one for each student and exercise."""
        return [mark for mark in self.marks if mark.counts]

    @property
    def students(self) -> list[Student]:
        marked = [mark.student for mark in self.marks]
        return list(dict.fromkeys(marked + [answer.student for answer in self.written]))


def grade(
    source: Path,
    limits: Limits,
    *,
    course: Course = BUILT_IN,
    jobs: int | None = None,
    points: Mapping[str, Decimal] | None = None,
    only_handed_in: bool = False,
) -> Grades:
    """Judge every submission in a folder, a zip or one notebook, `jobs` at a time.

    If `course` is a selection, notebooks of its other lessons are passed over. With
    `only_handed_in`, so are the lessons that nobody has worked on. `points`, by exercise, say
    which of two attempts is the better.
    """
    with temporary_folder() as work_folder:
        submissions, passed_over = find_submissions(
            source, course, Path(work_folder), only_handed_in=only_handed_in
        )
        handed_in = {lesson for one in submissions for lesson in one.content.lessons}
        if only_handed_in and handed_in:
            course = replace(course, lessons=tuple(filter(handed_in.__contains__, course.lessons)))
        outcomes = run_all(submissions, Runner(course, limits, Path(work_folder)), jobs)
        works = [
            _work_on(lesson, submission, found)
            for submission, found in zip(submissions, outcomes, strict=True)
            for lesson in submission.content.lessons
        ]
    attempts_at = defaultdict(list)
    for work in works:
        attempts_at[work.submission.student.name, work.lesson.name].append(work)
    chosen, repeats = set(), []
    for (student, lesson_name), attempts in attempts_at.items():
        work, rule = _choose_attempt(attempts, points or {})
        chosen.add(id(work))
        if len(attempts) > 1:
            repeats.append((student, lesson_name, rule))
    marks = [mark for work in works for mark in _marks_of(work, counts=id(work) in chosen)]
    for one in submissions:
        if not one.content.lessons:  # a mark of no lesson, which only reports the fault
            fault = Verdict("", one.content.fault)
            marks.append(Mark(one.student, one.attempt, "", fault, counts=False, was_run=False))
    marks.sort(key=lambda mark: mark.student)
    written = [answer for work in works if id(work) in chosen for answer in work.written]
    return Grades(marks, passed_over, repeats, course, written, to_look_at(submissions, works))


def _marks_of(work: Work, *, counts: bool) -> Iterator[Mark]:
    """Yield a mark for each of a lesson's exercises."""
    student, attempt, lesson = work.submission.student, work.submission.attempt, work.lesson.name
    was_run = not work.submission.content.fault
    for verdict, source in work.outcomes:
        yield Mark(student, attempt, lesson, verdict, source, counts, was_run, work.is_empty)


def _work_on(lesson: Lesson, submission: Submission, found: dict[str, Outcome]) -> Work:
    """Gather one lesson's part of a submission, while its file is still there."""
    outcomes = [found[exercise.name] for exercise in lesson.exercises]
    # An answer that passes may have come from a module beside the notebook.
    has_work = is_begun(submission, lesson) or any(one.verdict for one in outcomes)
    is_empty = not has_work and not submission.content.fault
    return Work(submission, lesson, outcomes, written_answers(submission, lesson), is_empty)


def _choose_attempt(attempts: list[Work], points: Mapping[str, Decimal]) -> tuple[Work, str]:
    """Return the attempt that counts, and the rule that chose it: "latest" or "best".

    The latest one that can be read and is not empty counts. If the files' names do not tell which
    that is, the best does.
    """
    attempts = [one for one in attempts if not one.submission.content.fault] or attempts
    attempts = [one for one in attempts if not one.is_empty] or attempts
    orders = [one.submission.attempt.order for one in attempts]
    if None not in orders:
        latest = max(order or 0 for order in orders)
        attempts = [one for one in attempts if one.submission.attempt.order == latest]

    def merit(attempt: Work) -> tuple[Decimal | int, int, int]:
        passed = [one.verdict.exercise for one in attempt.outcomes if one.verdict]
        words = sum(len(answer.text) for answer in attempt.written)
        return sum(points.get(name, 1) for name in passed), len(passed), words

    rule = "latest" if len(attempts) == 1 and None not in orders else "best"
    return max(attempts, key=merit), rule
