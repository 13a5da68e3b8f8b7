"""The grader: from what a class handed in to a mark for each answer.

_files        a folder, a zip or one notebook, as a list of files
_students     whose each file is, from its path
_submissions  a student's notebook, with the files beside it
_worker       the process in which IPython runs one notebook
_runner       starts and watches that process, and applies the rule for passing
_grade        a whole class, as `Mark`s
_cache        one student's notebooks, of which only those that changed run again
_table        the marks as CSV, and as a summary
"""

from colmajor.course._grading._cache import current_verdicts
from colmajor.course._grading._grade import Grades, Mark, grade
from colmajor.course._grading._runner import Limits, Runner
from colmajor.course._grading._students import Student
from colmajor.course._grading._submissions import Attempt
from colmajor.course._grading._table import (
    as_csv,
    as_text,
    commonest_mistakes,
    csv_bytes,
    listed,
    summary,
)

__all__ = [
    "Attempt",
    "Grades",
    "Limits",
    "Mark",
    "Runner",
    "Student",
    "as_csv",
    "as_text",
    "commonest_mistakes",
    "csv_bytes",
    "current_verdicts",
    "grade",
    "listed",
    "summary",
]
