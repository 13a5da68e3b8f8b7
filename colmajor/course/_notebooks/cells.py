"""Read a notebook's cells, and derive the student's copy from the instructor's.

`parse_notebook` is the one reader. `read_notebook` gives all of a notebook, and `read_cells` only
the code that the grader needs. What a cell defines or checks is found by patterns, not by parsing,
because a cell may hold Cython, a magic or a syntax error.

The markers around an answer are nbgrader's:

    ### BEGIN SOLUTION
    return x + x
    ### END SOLUTION
"""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from colmajor._text import byte_size

Notebook = dict[str, Any]  # the JSON of an .ipynb file

_MAX_NOTEBOOK_BYTES = 100 * 2**20  # outputs included
_SECTION_HEADING = re.compile(r"## (Now your own file|Going further)")
# The first line of a definition: its indent or `>>>` prompt, its keyword, and the rest up to "(".
_DEFINITION = re.compile(r"(?m)^([ \t>]*)(c?p?def|class)\b([^(\n]*\(?)")


class Cell(NamedTuple):
    """A code cell."""

    source: str
    id: str
    is_timing: bool
    follows_own_file: bool  # it comes after "Now your own file", and before "Going further"
    shown: str  # the text of its saved results
    run_number: int  # its execution count; 0 if it has not run


def parse_notebook(data: bytes, *, check_cells: bool = True) -> Notebook | None:
    """Return the JSON of a notebook, or None if the bytes are not a notebook.

    With `check_cells`, every cell must have a type and a source, and gets metadata if it has none.
    """
    try:
        notebook: Notebook = json.loads(data)
        if not isinstance(notebook["cells"], list):
            return None
        if check_cells:
            for cell in notebook["cells"]:
                source_of(cell)  # raises if the source is not text
                cell["cell_type"] = str(cell["cell_type"])
                cell["metadata"] = dict(cell.get("metadata", {}))
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    return notebook


def source_of(cell: dict[str, Any]) -> str:
    """Return a cell's text, which a file may store as one string or as a list of lines."""
    return "".join(cell["source"])


def read_notebook(path: Path) -> Notebook:
    """Return a notebook in which each cell's source is one string."""
    notebook = parse_notebook(path.read_bytes())
    if notebook is None:
        raise ValueError(f"{path}: is not a Jupyter notebook")
    for cell in notebook["cells"]:
        cell["source"] = source_of(cell).replace("\r\n", "\n")
    return notebook


def code_of(notebook: Notebook) -> list[str]:
    """Return the text of each of a notebook's code cells."""
    return [source_of(cell) for cell in notebook["cells"] if cell["cell_type"] == "code"]


def read_code(path: Path) -> str:
    """Return all of a notebook's code as one text."""
    return "\n".join(code_of(read_notebook(path)))


def read_cells(path: Path) -> list[Cell]:
    """Return the code cells of a notebook that a student may have damaged.

    If the file is no notebook at all, raise ValueError. Its message serves as a verdict's headline.
    """
    try:
        if not path.is_file():
            raise ValueError("this is not a file")
        if path.stat().st_size > _MAX_NOTEBOOK_BYTES:
            raise ValueError(f"the file is larger than {byte_size(_MAX_NOTEBOOK_BYTES)}")
        notebook = parse_notebook(path.read_bytes(), check_cells=False)
    except OSError:
        raise ValueError("the file cannot be read") from None
    if notebook is None:
        raise ValueError("the file is not a Jupyter notebook")
    cells, follows_own_file = [], False
    for entry in notebook["cells"]:
        try:
            if entry["cell_type"] == "code":
                cells.append(_code_cell(entry, follows_own_file))
            elif heading := _SECTION_HEADING.search(source_of(entry)):
                follows_own_file = heading[1] == "Now your own file"
        except (KeyError, TypeError, AttributeError):
            continue  # skip a damaged cell, and keep the others
    return cells


def _code_cell(entry: Any, follows_own_file: bool) -> Cell:
    """Make a `Cell` from the JSON of a code cell."""
    tags = (entry.get("metadata") or {}).get("tags") or ()
    results = [output.get("data", {}) for output in entry.get("outputs") or ()]
    shown = "\n".join("".join(result.get("text/plain", "")) for result in results)
    name, count = str(entry.get("id", "")), entry.get("execution_count")
    run_number = count if isinstance(count, int) else 0
    return Cell(source_of(entry), name, "timing" in tags, follows_own_file, shown, run_number)


# What a cell's code does


class Definition(NamedTuple):
    """The first line of a function or a class, in Python or in Cython."""

    keyword: str  # "def", "cdef", "cpdef" or "class"
    name: str  # empty where there is none, as in `cdef int n = 0`
    heading: str  # the text after the keyword, up to and including the first "("
    is_top_level: bool
    start: int  # the offset of the line in the cell


def definitions(source: str) -> list[Definition]:
    r"""Return the definitions in a cell, even if it is Cython or does not parse.

    >>> cell = "cpdef int twice(int n):\n    cdef int m = abs(n)\nclass Pair:"
    >>> [(found.keyword, found.name) for found in definitions(cell)]
    [('cpdef', 'twice'), ('cdef', ''), ('class', 'Pair')]
    """
    found = []
    for line in _DEFINITION.finditer(source):
        indent, keyword, heading = line.groups()
        # In Cython a type may come first, so the name is the word just before the bracket.
        name = re.fullmatch(r"[^=]*?(\w+)\s*\(", heading)
        if name is None and keyword in ("def", "class"):
            name = re.match(r"\s*(\w+)", heading)
        found.append(
            Definition(keyword, name[1] if name else "", heading, not indent, line.start())
        )
    return found


def function_names(source: str, *, nested: bool = False) -> list[str]:
    """Return the names of a cell's top-level functions, and with `nested` of indented ones too."""
    return [
        found.name
        for found in definitions(source)
        if found.name and found.keyword != "class" and (nested or found.is_top_level)
    ]


def defines(source: str, name: str) -> bool:
    """Tell whether a cell has a `def` of this name, even one that is indented or does not parse."""
    return name in source and any(
        found.keyword != "class" and name in re.findall(r"\w+", found.heading)
        for found in definitions(source)
    )


def assigns(source: str, name: str) -> bool:
    """Tell whether a cell gets this name by assignment or by import."""
    return bool(re.search(rf"(?m)^(?:{name}\s*=|from \S+ import .*\b{name}\b)", source))


def checks(source: str, name: str) -> bool:
    """Tell whether a cell calls `check` on this name, outside a comment."""
    return name in source and bool(re.search(rf"(?m)^[^#\n]*\bcheck\(\s*[\"']?{name}\b", source))


def checked_names(source: str) -> list[str]:
    """Return the names on which some code calls `check`, in order."""
    return re.findall(r"""(?m)^[^#\n]*?(?<!def )\bcheck\(\s*["']?(\w+)""", source)


def is_cython(source: str) -> bool:
    return source.lstrip().startswith("%%cython")


# The student's copy

STUB = "raise NotImplementedError  # Write your answer in place of this line."
TEXT_STUB = "*Write your answer in place of this line.*"


def _marker_pattern(words: str) -> str:
    """Return a pattern for a line of just these words: `### A`, `=== A ===` or `<!-- A -->`."""
    return rf"[^\w\n]*{words}[^\w\n]*$".replace(" ", r"[ \t_]+")


def _marked_pattern(kind: str) -> str:
    """Return a pattern for a BEGIN marker, its END marker and the lines between, in any case."""
    begin, end = _marker_pattern(f"BEGIN {kind}"), _marker_pattern(f"END {kind}")
    lines_between = rf"(?:(?!{begin}).*\n)*?"
    return rf"(?im)^([ \t]*){begin}\n({lines_between}){end}"


SOLUTION = re.compile(_marked_pattern("SOLUTION"))  # its groups are the indent and the answer
HIDDEN_TEST = re.compile(_marked_pattern("HIDDEN TESTS?") + r"\n?")
_MARK_SCHEME = re.compile(_marked_pattern("MARK SCHEME") + r"\n?")
_ANY_MARKER = "(BEGIN|END) (SOLUTION|HIDDEN TEST|MARK SCHEME)"
# A marker that is still there after the pairs are gone. The answer near it could leak.
_STRAY_MARKER = re.compile(rf"(?m)^.*({_ANY_MARKER}|(?i:^{_marker_pattern(_ANY_MARKER + 'S?')})).*")


def student_copy(path: Path, *, hidden_tests: bool = False) -> Notebook:
    """Return the notebook with stubs for its answers, and with no outputs.

    The hidden tests are left out too, unless the copy is for the grader, who wants them.
    """
    notebook = read_notebook(path)
    notebook.get("metadata", {}).pop("widgets", None)  # their saved state is output too
    for number, cell in enumerate(notebook["cells"], 1):
        with_tests = _without_answers(cell)
        source = HIDDEN_TEST.sub("", with_tests)
        if stray := _STRAY_MARKER.search(source):
            raise ValueError(
                f"{path.name}, cell {number}: markers are not in pairs, each on a line of its "
                f"own: {stray[0].strip()}"
            )
        if "attachments" in cell and source != cell["source"]:  # a picture may be the answer
            cell["attachments"] = {k: v for k, v in cell["attachments"].items() if k in source}
        cell["source"] = (with_tests if hidden_tests else source).splitlines(keepends=True)
        if cell["cell_type"] == "code":
            cell.update(outputs=[], execution_count=None)
    return notebook


def _without_answers(cell: dict[str, Any]) -> str:
    """Return a cell's text with a stub for each answer, and without its mark scheme."""
    stub = STUB if cell["cell_type"] == "code" else TEXT_STUB
    source, count = SOLUTION.subn(rf"\1{stub}", cell["source"])
    if cell["metadata"].get("nbgrader", {}).get("solution") and not count and stub not in source:
        return stub  # to nbgrader, an answer's cell without markers is all answer
    return _MARK_SCHEME.sub("", source)
