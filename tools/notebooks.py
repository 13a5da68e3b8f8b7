"""Keep the lessons executed and tidy.

    python tools/notebooks.py run [NAME...]      execute them again and save the outputs
    python tools/notebooks.py check [NAME...]    reject what nbval would let through

A NAME is a path, or the start of a lesson's name, such as 04. The default is every notebook.
"""

import argparse
import hashlib
import os
import re
import sys
import time
from collections import Counter
from pathlib import Path

import nbformat

NOTEBOOKS = Path(__file__).resolve().parents[1] / "notebooks"
LARGEST = 500_000  # bytes; code hosts stop rendering at about twice this
METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}
TIMING_TAGS = ["timing", "nbval-ignore-output"]
WIDGET = "application/vnd.jupyter.widget-view+json"
MACHINE_PATH = re.compile(
    r"(?<![\w.])/(?:tmp|home|Users|root|work|opt|usr|var|private)/|\b[A-Z]:\\\w|site-packages"
)


def run(path):
    """Execute one notebook in this Python. It is saved only if every cell ran."""
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import AsyncKernelManager
    from nbclient import NotebookClient

    notebook = nbformat.read(path, as_version=4)
    # With no folders of kernels to search, "python3" means the running interpreter.
    kernel = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    client = NotebookClient(notebook, km=kernel, timeout=300, coalesce_streams=True)
    client.execute(cwd=path.parent, cleanup_kc=True)
    normalise(notebook)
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
        cell.metadata = nbformat.from_dict({"tags": tags} if tags else {})
        for output in cell.get("outputs", []):
            output.get("data", {}).pop(WIDGET, None)  # its model died with the kernel


def problems(path):
    """Yield what is wrong with a saved notebook."""
    if path.stat().st_size > LARGEST:
        yield f"is {path.stat().st_size:,} bytes long, over the limit of {LARGEST:,}"
    notebook = nbformat.read(path, as_version=4)
    if notebook.metadata != METADATA:
        yield "has one machine's metadata; `run` removes it"
    count = 0
    for number, cell in enumerate(notebook.cells, 1):
        if cell.cell_type == "code":
            count += 1
        for problem in _cell_problems(cell, count):
            yield f"cell {number} ({cell.source.partition(chr(10))[0][:40]!r}) {problem}"


def _cell_problems(cell, count):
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
    if "Skipped. This needs" in shown:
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
    yield output.get("text", "")
    for kind, content in output.get("data", {}).items():
        if kind.startswith("text/"):
            yield content


def _find(names):
    paths = []
    for name in names or [""]:
        found = [Path(name)] if Path(name).is_file() else sorted(NOTEBOOKS.glob(f"{name}*.ipynb"))
        if not found:
            sys.exit(f"no notebook is called {name}")
        paths += found
    return paths


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=["run", "check"])
    parser.add_argument("names", nargs="*", metavar="NAME")
    arguments = parser.parse_args()
    failed = False
    for path in _find(arguments.names):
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
