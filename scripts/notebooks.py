"""Keep the lessons executed and tidy.

    python scripts/notebooks.py run [NAME...]      execute them again and save the outputs
    python scripts/notebooks.py check [NAME...]    reject what nbval would let through
    python scripts/notebooks.py time [NAME...]     estimate how long each lesson takes

A NAME is a path, or the start of a lesson's name, such as 04. The default is every notebook.

The estimate allows a minute for 120 words of prose, half a minute for each demonstration cell and
each prediction, and 4, 7 or 12 minutes for a warm-up, core or hard exercise. Of a prediction's
reasons it counts only the right one. "Further reading" is not counted.
"""

import argparse
import hashlib
import os
import re
import sys
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import nbformat

NOTEBOOKS = Path(__file__).resolve().parents[1] / "notebooks"
MAX_BYTES = 500_000  # code hosts stop rendering at about twice this
METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}
TIMING_TAGS = ["timing", "nbval-ignore-output"]
SKIPPED = "Skipped. This needs"
WIDGET = "application/vnd.jupyter.widget-view+json"
MACHINE_PATH = re.compile(
    r"(?<![\w.])/(?:tmp|home|Users|root|work|opt|usr|var|private)/|\b[A-Z]:\\\w|site-packages"
)
MAX_LINE_LENGTH = 74  # characters of code that JupyterLab shows in a window of 1024 px
MAX_CORE_MINUTES = 60
WORDS_PER_MINUTE = 120
MINUTES = {"warm-up": 4, "core": 7, "hard": 12}
EXERCISE = re.compile(r"(?m)^#+ Exercise: `\w+` \(([\w-]+)\)$")
CHOICE = re.compile(r"(?s)<details>\s*<summary>(.*?)</summary>\s*(.*?)\s*</details>")
FOLD = '<details class="outcome">'  # around the text that tells how a prediction came out
TERM = re.compile(r"(?s)<dfn>\**(.*?)\**</dfn>")


class Effort(NamedTuple):
    """What a part of a lesson asks of a student."""

    words: int
    exercises: int
    minutes: float

    def __str__(self):
        return f"{self.words:5,} words, {self.exercises} exercises, {self.minutes:4.1f} min"


def run(path):
    """Execute one notebook in this Python. It is saved only if every cell ran.

    A cell that lacks its optional part here keeps its saved output, unless it has been edited.
    """
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import AsyncKernelManager
    from nbclient import NotebookClient

    notebook = nbformat.read(path, as_version=4)
    saved = {cell.get("id"): cell.get("outputs") for cell in notebook.cells}
    # With no folders of kernels to search, "python3" means the running interpreter.
    kernel = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    client = NotebookClient(notebook, km=kernel, timeout=300, coalesce_streams=True)
    client.execute(cwd=path.parent, cleanup_kc=True)
    normalise(notebook)
    for cell in notebook.cells:  # an id is made from the cell's text
        if saved.get(cell.id) and any(SKIPPED in out.get("text", "") for out in cell.outputs):
            cell.outputs = saved[cell.id]
    draft = path.with_name(f".{path.name}.partial")
    draft.write_text(nbformat.writes(notebook) + "\n", encoding="utf-8", newline="\n")
    os.replace(draft, path)


def normalise(notebook):
    """Remove all that differs between two runs, or between two machines."""
    notebook.metadata = nbformat.from_dict(METADATA)
    notebook.nbformat_minor = 5
    seen = Counter()
    for cell in notebook.cells:
        seen[cell.source] += 1
        cell.id = hashlib.sha256(f"{seen[cell.source]}{cell.source}".encode()).hexdigest()[:8]
        tags = cell.metadata.get("tags", [])
        tags = TIMING_TAGS if "timing" in tags else tags
        kept = {"tags": tags, "alt": cell.metadata.get("alt")}
        cell.metadata = nbformat.from_dict({key: value for key, value in kept.items() if value})
        if "outputs" in cell:  # a widget died with the kernel, and its still picture stays
            for output in cell.outputs:
                output.get("data", {}).pop(WIDGET, None)
            cell.outputs = [output for output in cell.outputs if output.get("data", True)]


def problems(path):
    """Yield what is wrong with a saved notebook."""
    if path.stat().st_size > MAX_BYTES:
        yield f"is {path.stat().st_size:,} bytes long, over the limit of {MAX_BYTES:,}"
    notebook = nbformat.read(path, as_version=4)
    if notebook.metadata != METADATA:
        yield "has one machine's metadata; `run` removes it"
    count = 0
    for number, cell in enumerate(notebook.cells, 1):
        if cell.cell_type == "code":
            count += 1
        for problem in _cell_problems(cell, count):
            yield f"cell {number} ({cell.source.partition(chr(10))[0][:40]!r}) {problem}"
    if parts(notebook)[1]:
        yield from _time_problems(notebook)
        yield from _form_problems(notebook)
        yield from _term_problems(notebook, path)
        yield from _alt_problems(notebook)


def parts(notebook):
    """Return the cells of a lesson's core, and those of its "Going further"."""
    starts = {cell.source.partition("\n")[0]: at for at, cell in enumerate(notebook.cells)}
    end = starts.get("## Further reading", len(notebook.cells))
    middle = starts.get("## Going further", end)
    return notebook.cells[:middle], notebook.cells[middle:end]


def effort(cells):
    """Estimate what these cells ask of a student."""
    prose = _prose(cells)
    read = CHOICE.sub(lambda c: f" {c[1]} {'' if c[2].startswith('✗') else c[2]} ", prose)
    read = re.sub(f"{FOLD}.*|</details>", "", read)
    words = sum(bool(re.search(r"\w", word)) for word in read.split())
    levels = EXERCISE.findall(prose)
    # Each exercise has two cells of code, the answer and the check.
    demonstrations = sum(cell.cell_type == "code" for cell in cells) - 2 * len(levels)
    pauses = demonstrations + prose.count("**Predict.**")
    minutes = words / WORDS_PER_MINUTE + pauses / 2 + sum(MINUTES[level] for level in levels)
    return Effort(words, len(levels), minutes)


def _prose(cells):
    return "\n\n".join(cell.source for cell in cells if cell.cell_type == "markdown")


def _time_problems(notebook):
    """Yield a problem if the core is too long, or the stated time is not the estimate."""
    minutes = [effort(cells).minutes for cells in parts(notebook)]
    if minutes[0] > MAX_CORE_MINUTES:
        yield f"has a core of {minutes[0]:.1f} minutes, over the limit of {MAX_CORE_MINUTES}"
    core, further = (5 * round(part / 5) for part in minutes)
    line = f'**Time.** About {core} minutes, and {further} more for "Going further".'
    if line not in notebook.cells[0].source:
        yield f"does not state its estimate: {line}"


def _form_problems(notebook):
    """Yield each line of code that is too wide, and each prediction that is badly made."""
    for number, cell in enumerate(notebook.cells, 1):
        if cell.cell_type == "code":
            for line in cell.source.splitlines():
                if len(line) > MAX_LINE_LENGTH:
                    start = line.strip()[:40]
                    yield f"cell {number} has a line wider than {MAX_LINE_LENGTH}: {start!r}"
        elif "**Predict.**" in cell.source and (choices := CHOICE.findall(cell.source)):
            if sum(reason.startswith("✓") for _, reason in choices) != 1:
                yield f"cell {number} does not have exactly one choice marked ✓"
            for choice, reason in choices:
                if not re.match(r"[✓✗]\s+\S", reason):
                    yield f"cell {number} lacks a ✓ or ✗ and a reason for the choice {choice!r}"
            below = _prose(notebook.cells[number : number + 2])
            if below and not below.startswith((FOLD, "#")):
                yield f"cell {number} has its answer in view: put the text below it in {FOLD}"


def _alt_problems(notebook):
    """Yield each cell whose images lack the text alternatives that the book gives them."""
    for number, cell in enumerate(notebook.cells, 1):
        shown = [output.get("data", {}) for output in cell.get("outputs", [])]
        images = sum("image/png" in x or x.get("text/html", "").count("<img") for x in shown)
        alt = cell.metadata.get("alt", [])
        if len(alt) != images and not (isinstance(alt, str) and images):
            yield f"cell {number} shows {images} images: its `alt` needs one text, or one each"


def _term_problems(notebook, path):
    """Yield each term that another lesson defines too."""
    terms = _terms(notebook)
    for other in sorted(path.parent.glob("*.ipynb")):
        if other.name != path.name:
            for term in sorted(terms & _terms(nbformat.read(other, as_version=4))):
                yield f"defines {term!r}, as {other.name} does"


def _terms(notebook):
    """Return the terms that a lesson defines, without regard to capitals or a plural's s."""
    found = TERM.findall(_prose(notebook.cells))
    return {re.sub(r"(?<![su])s$", "", term.lower()) for term in found}


def _cell_problems(cell, count):
    """Yield what is wrong with one cell. `count` is its number among the code cells."""
    outputs = cell.get("outputs", [])
    shown = "\n".join(text for output in outputs for text in _texts(output))
    if found := MACHINE_PATH.search(f"{cell.source}\n{shown}"):
        yield f"holds a machine's path: {found[0]}"
    if cell.cell_type != "code":
        return
    if cell.execution_count is None:
        yield "was not executed"
    elif cell.execution_count != count:
        yield "was executed out of order"
    if any(output.output_type == "error" or output.get("name") == "stderr" for output in outputs):
        yield "holds an error or a warning"
    is_check = re.search(r"(?m)^check\(", cell.source)
    if re.search(r"(?m)^[✗○] \w+: ", shown) or (is_check and not shown.count("✓")):
        yield "holds a check that did not pass"
    if SKIPPED in shown:
        yield "was executed without an optional part"
    tags = cell.metadata.get("tags", [])
    is_exempt = any(tag.startswith(("nbval-", "raises-", "skip-")) for tag in tags)
    if re.search(r"#\s*(NBVAL_|PYTEST_VALIDATE_)", cell.source) or (
        is_exempt and tags != TIMING_TAGS
    ):
        yield "escapes nbval, which only a cell tagged `timing` may"
    if "timing" in tags and (is_check or "BEGIN SOLUTION" in cell.source):
        yield "is tagged `timing`, yet holds an exercise"


def _texts(output):
    """Yield all the text of an output, in every form that it has."""
    yield output.get("text", "")
    for kind, content in output.get("data", {}).items():
        if kind.startswith("text/"):
            yield content


def _find(names):
    """Return the notebooks that these names stand for."""
    paths = []
    for name in names or [""]:
        found = [Path(name)] if Path(name).is_file() else sorted(NOTEBOOKS.glob(f"{name}*.ipynb"))
        if not found:
            sys.exit(f"no notebook is called {name}")
        paths += found
    return paths


def main():
    """Do the action on each notebook, and return 1 if any has a problem."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=["run", "check", "time"])
    parser.add_argument("names", nargs="*", metavar="NAME")
    arguments = parser.parse_args()
    failed = False
    for path in _find(arguments.names):
        if arguments.action == "time":
            core, further = map(effort, parts(nbformat.read(path, as_version=4)))
            print(f"{path.stem:20} core {core}; further {further}")
            continue
        if arguments.action == "run":
            start = time.perf_counter()
            run(path)
            print(f"{path.name}: {time.perf_counter() - start:.1f} s, {path.stat().st_size:,} B")
        for problem in problems(path):
            print(f"{path.name}: {problem}")
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
