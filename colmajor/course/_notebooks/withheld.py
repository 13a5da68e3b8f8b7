"""What an instructor's course keeps from students: other lessons, hidden checks and hidden tests.

Students get the checks of their lessons, cut out of the one file, and the data that those lessons
name. The grader gets the same, and with it what is hidden.
"""

import ast
import fnmatch
import json
import re
from collections.abc import Collection, Sequence
from importlib.util import decode_source
from pathlib import Path

from colmajor.course._checker.verdict import NOT_CHECKED
from colmajor.course._notebooks.cells import HIDDEN_TEST, code_of, read_notebook, student_copy
from colmajor.course._notebooks.lessons import CHECKS, Course, Lesson, open_course, read_checks
from colmajor.course._notebooks.names import as_source, needed_for, read_by, set_by, statements

# What students get in the place of a hidden check.
_STAND_IN = """

@exercise({level!r}, hints={hints!r})
def {name}(t):
    t.fail({headline!r}, "Only the grader has this check.")
"""
_PLACEHOLDER = re.compile(r"\{[^{}\n]*\}|%\d*[ds]")  # as in f"scan{n}.npy"


def given_files(course: Course, *, to_grader: bool = False) -> dict[str, bytes]:
    """Return the checks and the data that go with a course's lessons, by their paths."""
    paths = {place.as_posix(): path for path, place in course.files() if path.suffix != ".ipynb"}
    if course.source is None:
        return {name: path.read_bytes() for name, path in paths.items()}
    code, text = _checks_to_give(course, to_grader), _text_of(course)
    whole, all_checks = open_course(course.source), _read_source(paths.pop(CHECKS))
    named = _named_in(code + (text if to_grader else HIDDEN_TEST.sub("", text)), paths)
    if to_grader or course == whole:  # these also get the files that nothing names
        named |= paths.keys() - _named_in(all_checks + _text_of(whole), paths)
    return {CHECKS: code.encode()} | {name: paths[name].read_bytes() for name in sorted(named)}


def graders_copy(course: Course) -> dict[str, bytes]:
    """Return a course's files for the grader: without answers, since a notebook can read them."""
    lessons = (course if course.source else open_course(None)).lessons
    notebooks = {
        lesson.notebook.name: json.dumps(student_copy(lesson.notebook, hidden_tests=True)).encode()
        for lesson in lessons
    }
    return notebooks | given_files(course, to_grader=True)


def _text_of(course: Course) -> str:
    """Return the text of all the cells of a course's lessons and of its index."""
    notebooks = [path for path, place in course.files() if str(place) == f"{place.stem}.ipynb"]
    return "\n".join(cell["source"] for path in notebooks for cell in read_notebook(path)["cells"])


def _read_source(path: Path) -> str:
    return decode_source(path.read_bytes())


def _named_in(text: str, data: dict[str, Path]) -> set[str]:
    """Return the data that a text names: itself, by its folder, by a pattern or as a module."""
    words = re.findall(r"[\w.*/-]+", _PLACEHOLDER.sub("*", text.replace("\\", "/")))
    # The last part of each path. In "scans/*" the folder is the name.
    ends = {word.rstrip("./*").rpartition("/")[2] for word in words}
    ends |= {word.rpartition("/")[2] for word in words if re.search(r"(\w\*|/\*\.\w+)$", word)}
    patterns = [end for end in ends if "*" in end]
    modules = re.findall(r"\w+", " ".join(re.findall(r"(?m)^\s*(?:from|import) .*", text)))
    found = set()
    for name in data:
        parts = Path(name).parts[1:]
        if (
            re.search(rf"(?<![\w.-]){re.escape(parts[-1])}(?![\w-])", text)
            or any(part in ends or part.removesuffix(".py") in modules for part in parts)
            or any(fnmatch.fnmatchcase(parts[-1], pattern) for pattern in patterns)
        ):
            found.add(name)
    rest = {name: path for name, path in data.items() if name not in found}
    if code := [data[name].read_text("latin-1") for name in found if name.endswith(".py")]:
        found |= _named_in("\n".join(code), rest)
    return found


# Checks


def _checks_to_give(course: Course, to_grader: bool) -> str:
    """Return the text of the file of checks, with only those of the course's lessons."""
    path = course.folder / CHECKS
    source, all_names = _read_source(path), read_checks(path).keys()
    hidden = [one for one in course.exercises if one.hidden and not to_grader]
    names = {one.name for one in course.exercises if one not in hidden}
    if names == all_names:
        return source
    code = only_checks(source, names)
    if tangled := (set_by(statements(code)) & all_names) ^ names:
        if to_grader:
            return source
        raise ValueError(
            f"{path}: the check of {min(tangled)} cannot be parted from the others; define each "
            "at the top level, under its own name, and let none use another"
        )
    if hidden:
        code += "\n\nfrom colmajor.course import exercise\n"
    return code + "".join(_STAND_IN.format(**vars(one), headline=NOT_CHECKED) for one in hidden)


def only_checks(source: str, names: set[str], after: str = "") -> str:
    """Return the part of a file of checks that some of them need, as it is written there.

    If it is to follow other code, `after`, it leaves out what that defines.
    """
    code, known = ast.parse(source).body, set_by(ast.parse(after).body)
    code = [one for one in code if not (set_by([one]) and set_by([one]) <= known)]
    # A call such as `np.random.seed(0)` sets no name, but any check may count on it.
    calls = [one for one in code if not set_by([one]) and read_by([one])]
    kept = {*needed_for(names | read_by(calls), code), *calls}
    kept |= {one for one in code if getattr(one, "module", "") == "__future__" and not after}
    kept |= {one for one in code if isinstance(one, ast.ImportFrom) and one.names[0].name == "*"}
    code = [one for one in code if one in kept]
    lines = source.split("\n")
    starts = (min(x.lineno for x in (one, *getattr(one, "decorator_list", ()))) for one in code)
    parts = (lines[start - 1 : one.end_lineno] for start, one in zip(starts, code, strict=True))
    return "\n\n\n".join(map("\n".join, parts)) + "\n"


# Hidden tests


def hidden_tests(lesson: Lesson) -> dict[str, list[str]]:
    """Return the code of a lesson's hidden tests, by the exercise that each counts for.

    That is the last exercise that it uses, itself or else through the lesson's code. Tests that use
    none are under "". The code begins with what it needs of its own cell and of earlier tests,
    which a student may not have.
    """
    names = [exercise.name for exercise in lesson.exercises]
    tests: dict[str, list[str]] = {}
    code = code_of(student_copy(lesson.notebook, hidden_tests=True))
    earlier: list[ast.stmt] = []
    for at, source in enumerate(code):
        for block in HIDDEN_TEST.finditer(source):
            test, before = _split_at(block, names)
            program = needed_for(read_by(test), earlier + before) + test
            used = read_by(program)
            if used.isdisjoint(names):
                above = [one for cell in code[:at] for one in statements(cell)]
                used = read_by(needed_for(used, above))
            name = next((name for name in reversed(names) if name in used), "")
            tests.setdefault(name, []).append(as_source(program))
            earlier += [one for one in before if as_source([one]) not in as_source(earlier)] + test
    return tests


def _split_at(
    block: re.Match[str], answers: Collection[str]
) -> tuple[list[ast.stmt], list[ast.stmt]]:
    """Return a hidden test's statements, and those above it in its cell, without any stub.

    A test that is indented takes the loop or the function that it stands in with it.
    """

    def without_stubs(code: Sequence[ast.stmt]) -> list[ast.stmt]:
        code = [one for one in code if set_by([one]).isdisjoint(answers)]
        return [one for one in code if "raise NotImplementedError" not in as_source([one])]

    if not block[1]:
        above = statements(block.string[: block.start()])
        return statements(block[2]), without_stubs(above)
    return without_stubs(statements(block.string)) or statements(block[2]), []
