"""The commands for teaching: lab, handout, book, progress, grade, autograder, verify, doctor.

Each command imports what it needs when it runs, so that `colmajor --help` stays quick.
"""

import argparse
import math
from pathlib import Path
from typing import TYPE_CHECKING

from colmajor._system import as_path
from colmajor._text import printable
from colmajor.cli._files import Commands, byte_count

if TYPE_CHECKING:
    from colmajor.course._notebooks.lessons import Course

_DEFAULT_FOLDER = "my-lessons"
_MIN_MEMORY = 64 * 2**20  # bytes


def add_commands(commands: Commands) -> None:
    """Add the parser of each teaching command."""
    lab = commands.add_parser(
        "lab",
        help="open the lessons in JupyterLab",
        usage="colmajor lab [DIR] [--lessons LIST] [--course DIR] [--update] [JUPYTER OPTION ...]",
        description=f"Write the student's notebooks into DIR (./{_DEFAULT_FOLDER} unless given), "
        "keeping any that are there, and open JupyterLab on them. It takes the options of "
        "`handout`. Further options, such as --port 8890, go to Jupyter.",
        # No word can start with this prefix, so argparse leaves Jupyter's options alone.
        prefix_chars="\0",
        add_help=False,
    )
    lab.add_argument("words", nargs="*", help=argparse.SUPPRESS)
    lab.set_defaults(run=lambda arguments: _lab(arguments.words, lab))

    handout = commands.add_parser(
        "handout",
        help="write the student's notebooks and their data",
        description="Write the student's notebooks and their data into DIR. A file that is "
        "already there is changed only by --update.",
    )
    handout.add_argument("folder", metavar="DIR", type=as_path)
    _add_handout_options(handout)
    handout.set_defaults(run=lambda arguments: _handout(arguments.folder, arguments))

    book = commands.add_parser(
        "book",
        help="write the lessons as a book, with slides",
        description="Write static pages into DIR: the lessons with their pictures and without "
        "answers, slides, a glossary, further reading and a cheat sheet. They work offline.",
    )
    book.add_argument("folder", metavar="DIR", type=as_path)
    _add_course_options(book)
    book.add_argument("--overwrite", action="store_true", help="replace a book that is there")
    book.set_defaults(run=_book)

    progress = commands.add_parser(
        "progress",
        help="show which exercises are done, wrong or untried",
        description="Show every exercise in DIR as done, wrong or untried, by the grader's rule. "
        "Notebooks that have changed are run in a scratch copy.",
    )
    progress.add_argument(
        "folder", metavar="DIR", type=as_path, nargs="?", help=f"./{_DEFAULT_FOLDER}, or else ."
    )
    _add_course_options(progress)
    progress.set_defaults(run=_progress)

    grade = commands.add_parser(
        "grade",
        help="check a class's notebooks",
        description="Check the answers in a class's notebooks, and list the commonest mistakes. "
        "Each is confined to a scratch folder, with no network.",
    )
    grade.add_argument(
        "folder", metavar="DIR", type=as_path, help="the class's folder or zip, or one notebook"
    )
    _add_course_options(grade)
    _add_outputs(grade)
    _add_limits(grade)
    grade.add_argument(
        "--jobs", metavar="N", type=_positive_number, help="notebooks at a time (one for each core)"
    )
    grade.add_argument(
        "--unconfined", action="store_true", help="run the students' code with your rights"
    )
    grade.set_defaults(run=_grade)

    autograder = commands.add_parser(
        "autograder",
        help="write an autograder for Gradescope",
        description="Write a zip to upload to a programming assignment on Gradescope.",
    )
    autograder.add_argument("target", metavar="FILE.zip", type=as_path)
    _add_course_options(autograder)
    autograder.add_argument("--points", metavar="FILE", type=as_path, help="as for grade")
    _add_limits(autograder)
    autograder.add_argument("--overwrite", action="store_true", help="replace it if it exists")
    autograder.set_defaults(run=_autograder)

    verify = commands.add_parser(
        "verify",
        help="test the checks of your own course",
        description="Show that each model answer in DIR passes, each stub fails and each student's "
        "copy runs, and list the mutants of the answers that pass too. The exit code is 1 if "
        "there is a fault; a surviving mutant is none.",
    )
    verify.add_argument("course", metavar="DIR", type=as_path, help="your notebooks and checks")
    verify.add_argument("--lessons", metavar="LIST", help="only these, as in 1,2,4-6")
    _add_limits(verify)
    verify.set_defaults(run=_verify)

    doctor = commands.add_parser(
        "doctor",
        help="check that this machine can run the course",
        description="Try each part that the course needs, and say how to mend what is missing. "
        "The exit code is 1 if a required part fails.",
    )
    doctor.set_defaults(run=_doctor)


def _add_handout_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `handout` and `lab` share."""
    _add_course_options(parser)
    parser.add_argument(
        "--update", action="store_true", help="bring in corrected lessons, and keep your work"
    )


def _add_outputs(parser: argparse.ArgumentParser) -> None:
    """Add the options of `grade` that say what to write."""
    for option, metavar, meaning in (
        ("--csv", "FILE", "write a row for each answer"),
        ("--totals", "FILE", "write a row for each student"),
        ("--feedback", "DIR", "write a page for each student"),
        ("--feedback-zip", "FILE", "write those pages as a zip for Moodle or Canvas"),
        ("--written", "FILE", "write a row for each written answer, for you to mark"),
        ("--written-marks", "FILE", "that table, with your marks and comments"),
        ("--report", "FILE", "write a page on the whole class, with no names"),
        ("--points", "FILE", "a TOML file of what the exercises are worth (1 each)"),
        ("--gradebook", "EXPORT", "Canvas's gradebook export, or Moodle's grading worksheet"),
        ("--gradebook-out", "FILE", "write EXPORT with the marks filled in"),
    ):
        parser.add_argument(option, metavar=metavar, type=as_path, help=meaning)
    parser.add_argument("--column", metavar="NAME", help="the column of EXPORT to fill in")
    parser.add_argument("--overwrite", action="store_true", help="replace outputs that exist")


def _add_limits(parser: argparse.ArgumentParser) -> None:
    """Add the options that limit a notebook's time and memory."""
    parser.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=_positive_number,
        default=10,
        help="for a cell or check (10)",
    )
    parser.add_argument(
        "--memory", metavar="BYTES", type=_memory_limit, default="2G", help="for each notebook (2G)"
    )


def _add_course_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that choose a course and its lessons."""
    parser.add_argument("--lessons", metavar="LIST", help="only these, as in 1,2,4-6")
    parser.add_argument(
        "--course", metavar="DIR", type=as_path, help="your own lessons, in place of colmajor's"
    )


def _chosen_course(arguments: argparse.Namespace) -> "Course":
    """Return the course that `--course` and `--lessons` choose."""
    from colmajor.course._notebooks.lessons import open_course

    return open_course(arguments.course).select(arguments.lessons)


def _positive_number(text: str) -> float:
    """Parse a number above 0 and below a billion, for argparse."""
    try:
        if 0 < float(text) < 1e9:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a positive number, found {text!r}")


def _memory_limit(text: str) -> int:
    """Parse a number of bytes that is enough for Python to start in, for argparse."""
    if byte_count(text) < _MIN_MEMORY:
        raise argparse.ArgumentTypeError(f"Python cannot start in {text} bytes: try 512M or 2G")
    return byte_count(text)


def _lab(words: list[str], parser: argparse.ArgumentParser) -> int:
    """Write the hand-out, and run JupyterLab on it with the options that are not ours."""
    if {"-h", "--help"} & set(words):
        parser.print_help()
        return 0
    from colmajor.course._environment import serve

    ours = argparse.ArgumentParser(parser.prog, parser.usage, add_help=False, allow_abbrev=False)
    _add_handout_options(ours)
    options, words = ours.parse_known_args(words)
    if not words or words[0].startswith("-"):
        words = [_DEFAULT_FOLDER, *words]
    folder = as_path(words[0])
    _handout(folder, options)
    serve(folder, words[1:])
    return 0


def _handout(folder: Path, arguments: argparse.Namespace) -> int:
    """Write or update a hand-out. The exit code is 2 if a file could not be updated."""
    from colmajor._teaching.handout import handout

    result = handout(folder, _chosen_course(arguments), update=arguments.update)
    print(*map(printable, result.summary()), sep="\n", flush=True)
    return 2 if result.failed else 0


def _book(arguments: argparse.Namespace) -> int:
    """Write the book into a temporary folder, and move that into place."""
    from colmajor._storage.staging import staged
    from colmajor._teaching.book.pages import check_replaceable, write_book

    folder, course = arguments.folder, _chosen_course(arguments)
    overwrite = arguments.overwrite or (folder.is_dir() and not any(folder.iterdir()))
    with staged(folder, overwrite=overwrite, check=check_replaceable) as draft:
        count = write_book(draft, course)
    print(printable(f"{folder}: wrote {count} pages. Open {folder / 'index.html'} in a browser."))
    return 0


def _progress(arguments: argparse.Namespace) -> int:
    """Print the progress in a folder of notebooks."""
    from colmajor.course._notebooks.lessons import open_course
    from colmajor.course._progress import course_in, show_progress

    folder = arguments.folder or Path(_DEFAULT_FOLDER if Path(_DEFAULT_FOLDER).is_dir() else ".")
    course = open_course(arguments.course) if arguments.course else course_in(folder)
    print(show_progress(folder, course.select(arguments.lessons)))
    return 0


def _grade(arguments: argparse.Namespace) -> int:
    """Check the options, grade the class, and print the summary."""
    from colmajor._teaching.results.gradebook import Gradebook
    from colmajor._teaching.results.outputs import Outputs, grade_into
    from colmajor._teaching.results.points import read_points
    from colmajor._teaching.results.written import read_written_marks
    from colmajor.course._notebooks.probe import UNCONFINED, require_confinement
    from colmajor.course._notebooks.runner import Limits

    export, filled = arguments.gradebook, arguments.gradebook_out
    if (export or filled or arguments.column) and not (export and filled):
        raise ValueError("to fill in a gradebook, give --gradebook EXPORT and --gradebook-out FILE")
    if export and arguments.lessons is None:
        raise ValueError("--gradebook needs --lessons, to know which lessons full marks stand for")
    course = _chosen_course(arguments)
    confined = not arguments.unconfined
    confinement = require_confinement(arguments.folder, course.source) if confined else UNCONFINED
    lines = grade_into(
        Outputs(*(getattr(arguments, name) for name in Outputs._fields)),
        arguments.folder,
        course,
        points=read_points(arguments.points, course),
        gradebook=export and Gradebook(export, arguments.column),
        written_marks=arguments.written_marks and read_written_marks(arguments.written_marks),
        only_handed_in=arguments.lessons is None,
        limits=Limits(arguments.timeout, arguments.memory, confined),
        jobs=arguments.jobs and math.ceil(arguments.jobs),
        overwrite=arguments.overwrite,
    )
    print(confinement, *lines, sep="\n")
    return 0


def _autograder(arguments: argparse.Namespace) -> int:
    """Write the zip for Gradescope."""
    from colmajor._storage.staging import staged
    from colmajor._teaching.grading.gradescope import write_autograder
    from colmajor._teaching.results.points import read_points
    from colmajor.course._notebooks.runner import Limits

    course = _chosen_course(arguments)
    points = read_points(arguments.points, course).required
    with staged(arguments.target, overwrite=arguments.overwrite) as draft:
        write_autograder(draft, course, points, Limits(arguments.timeout, arguments.memory))
    total = float(sum(points.values()))
    print(f"{printable(str(arguments.target))}: written. Set the autograder's points to {total:g}.")
    return 0


def _verify(arguments: argparse.Namespace) -> int:
    """Print the report on a course. The exit code is 1 if it has a fault."""
    from colmajor._teaching.verify import Verification
    from colmajor.course._notebooks.runner import Limits

    verification = Verification(
        _chosen_course(arguments), Limits(arguments.timeout, arguments.memory)
    )
    for line in verification.report():
        print(printable(line), flush=True)
    return 1 if verification.faults else 0


def _doctor(arguments: argparse.Namespace) -> int:
    """Print the doctor's findings. The exit code is 1 if a required part fails."""
    from colmajor.course._environment import report

    return 0 if report() else 1
