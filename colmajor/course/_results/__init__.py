"""What an instructor makes of a class's marks.

_points     what each exercise is worth, and each student's total
_gradebook  Canvas's or Moodle's table, filled in
_page       the HTML that the pages share
_feedback   a page for each student
_anonymous  an answer without the name of its author
_report     a page for the projector
_outputs    grades a class, and writes any of these
"""

from colmajor.course._results._gradebook import Gradebook
from colmajor.course._results._outputs import Outputs, grade_into
from colmajor.course._results._points import read_points

__all__ = ["Gradebook", "Outputs", "grade_into", "read_points"]
