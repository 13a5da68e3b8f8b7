"""The net that holds the lessons: nbval, and scripts/notebooks.py for what nbval lets through."""

import os
import runpy
import shutil
import subprocess
import sys

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from colmajor.course._folders import NOTEBOOKS
from colmajor.course._notebooks.lessons import LESSONS

pytestmark = pytest.mark.slow

TOOL = NOTEBOOKS.parent / "scripts" / "notebooks.py"
if not TOOL.exists():
    pytest.skip("needs a checkout", allow_module_level=True)
tool = runpy.run_path(str(TOOL))


def nbval(path, **environment):
    line = [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env", "-q", path.name]
    return subprocess.run(
        line, cwd=path.parent, env=os.environ | environment, capture_output=True, text=True
    )


def test_nbval_fails_on_one_wrong_digit_in_a_lesson(tmp_path):
    notebook = nbformat.read(LESSONS[0].notebook, as_version=4)
    del notebook.cells[4:]
    (result,) = (output for cell in notebook.cells for output in cell.get("outputs", []))
    result.data["text/plain"] = result.data["text/plain"].replace("804847616", "804847617")
    nbformat.write(notebook, tmp_path / "lesson.ipynb")
    outcome = nbval(tmp_path / "lesson.ipynb")
    assert outcome.returncode == 1
    assert "Cell outputs differ" in outcome.stdout
    assert "1 failed, 1 passed" in outcome.stdout


@pytest.mark.skipif(sys.platform == "win32", reason="CC does not choose the compiler there")
def test_nbval_passes_where_optional_parts_are_missing(tmp_path):
    sources = [
        "%load_ext colmajor.course\nfrom colmajor.course import available",
        "%%cython\ndef f():\n    return 1",
        'if available("leveldb"):\n    import plyvel',
    ]
    cells = [new_code_cell(source, execution_count=n) for n, source in enumerate(sources, 1)]
    nbformat.write(new_notebook(cells=cells), tmp_path / "lesson.ipynb")
    shutil.copy(NOTEBOOKS / "conftest.py", tmp_path)
    (tmp_path / "plyvel.py").write_text("raise ImportError")
    outcome = nbval(tmp_path / "lesson.ipynb", CC="no-such-compiler", PYTHONPATH=str(tmp_path))
    assert "3 passed" in outcome.stdout


def stream(text, name="stdout"):
    return {"outputs": [new_output("stream", name=name, text=text)]}


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({}, None),
        ({"metadata": {"tags": ["timing", "nbval-ignore-output"]}}, None),
        ({"execution_count": None}, "was not executed"),
        ({"execution_count": 7}, "out of order"),
        ({"outputs": [new_output("error", ename="E", evalue="", traceback=[])]}, "an error"),
        (stream("careful", "stderr"), "a warning"),
        (stream("✗ swap32: the result is wrong."), "did not pass"),
        ({"source": "check(swap32)\nNone"}, "did not pass"),
        (stream("saved in /home/student/a.npy"), "a machine's path"),
        (stream(r"C:\Users\ada"), "a machine's path"),
        (stream("x" * 600_000), "over the limit"),
        ({"source": "1  # NBVAL_IGNORE_OUTPUT"}, "escapes nbval"),
        ({"metadata": {"tags": ["nbval-skip"]}}, "escapes nbval"),
        ({"metadata": {"tags": ["timing", "nbval-skip"]}}, "escapes nbval"),
    ],
)
def test_check_rejects(tmp_path, change, complaint):
    cell = new_code_cell(**{"source": "x = 1", "execution_count": 1} | change)
    nbformat.write(new_notebook(cells=[cell], metadata=tool["METADATA"]), tmp_path / "a.ipynb")
    found = list(tool["problems"](tmp_path / "a.ipynb"))
    assert [complaint in problem for problem in found] == ([True] if complaint else [])


def choice(text, reason):
    return f"<details><summary>{text}</summary>\n\n{reason}\n\n</details>\n"


def write_lesson(path, old="", new=""):
    """Save a small lesson, with one piece of its text replaced."""
    prose, code = new_markdown_cell, new_code_cell
    cells = [
        prose('# Title\n\n**Time.** About 10 minutes, and 15 more for "Going further".'),
        prose("A <dfn>**stride**</dfn> | --- | " + "word " * 218),
        prose(
            "**Predict.** Which?\n\n" + choice("up", "✗ Not so.") + choice("down", "✓ Quite so.")
        ),
        code("x = 1", execution_count=1),
        prose("### Exercise: `first` (core)"),
        code("pass", execution_count=2),
        code("pass", execution_count=3),
        prose("## Going further\n\n" + "word " * 115 + "\n\n### Exercise: `second` (hard)"),
        code("pass", execution_count=4),
        code("pass", execution_count=5),
        prose("## Further reading\n\n" + "word " * 1000),
    ]
    for cell in cells:
        cell.source = cell.source.replace(old, new)
    nbformat.write(new_notebook(cells=cells, metadata=tool["METADATA"]), path)
    return path


def test_time_follows_its_formula(tmp_path):
    line = [sys.executable, TOOL, "time", write_lesson(tmp_path / "a.ipynb")]
    shown = subprocess.run(line, capture_output=True, text=True, check=True).stdout
    assert " ".join(shown.split()) == (
        "a core 240 words, 1 exercises, 10.0 min; further 120 words, 1 exercises, 13.0 min"
    )


@pytest.mark.parametrize(
    ("old", "new", "complaints"),
    [
        ("x = 1", "x" * 74, []),
        ("x = 1", "x" * 75, ["wider than 74"]),
        ("About 10", "About 15", ["About 10 minutes, and 15 more"]),
        ("(hard)", "(warm-up)", ["About 10 minutes, and 5 more"]),
        ("Which?", "word " * 6001, ["About 60"]),
        ("Which?", "word " * 6020, ["over the limit of 60", "About 60"]),
        ("✗", "✓", ["exactly one"]),
        ("✓", "✗", ["exactly one"]),
        ("Not so.", "", ["a reason for the choice 'up'"]),
        ("✗", "", ["a reason for the choice 'up'"]),
        ("stride", "Offsets", ["defines 'offset', as b.ipynb does"]),
    ],
)
def test_check_holds_a_lesson_to_its_form(tmp_path, old, new, complaints):
    write_lesson(tmp_path / "b.ipynb", "stride", "offset")
    found = list(tool["problems"](write_lesson(tmp_path / "a.ipynb", old, new)))
    assert len(found) == len(complaints), found
    assert all(map(str.__contains__, found, complaints)), found


@pytest.mark.parametrize(
    ("text", "complaints"),
    [("So it is down.", 1), ("### Next", 0), (f"{tool['FOLD']}\n\nDown.\n\n</details>", 0)],
)
def test_check_wants_the_outcome_of_a_prediction_folded(tmp_path, text, complaints):
    notebook = nbformat.read(write_lesson(tmp_path / "a.ipynb"), as_version=4)
    notebook.cells.insert(4, new_markdown_cell(text))
    nbformat.write(notebook, tmp_path / "a.ipynb")
    found = list(tool["problems"](tmp_path / "a.ipynb"))
    assert ["answer in view" in problem for problem in found] == [True] * complaints


@pytest.mark.parametrize(("alt", "complaints"), [([], 1), (["a"], 1), (["a", "b"], 0), ("both", 0)])
def test_check_wants_a_text_for_each_image(tmp_path, alt, complaints):
    notebook = nbformat.read(write_lesson(tmp_path / "a.ipynb"), as_version=4)
    shown = [{"image/png": ""}, {"text/html": "<img>"}]
    notebook.cells[3].outputs = [new_output("display_data", data) for data in shown]
    notebook.cells[3].metadata["alt"] = alt
    tool["normalise"](notebook)
    nbformat.write(notebook, tmp_path / "a.ipynb")
    found = list(tool["problems"](tmp_path / "a.ipynb"))
    assert ["shows 2 images" in problem for problem in found] == [True] * complaints


def test_unexecuted_cell_fails_the_command(tmp_path):
    notebook = nbformat.read(LESSONS[0].notebook, as_version=4)
    notebook.cells.append(new_code_cell("1 + 1"))
    nbformat.write(notebook, tmp_path / "a.ipynb")
    line = [sys.executable, TOOL, "check", tmp_path / "a.ipynb"]
    result = subprocess.run(line, capture_output=True, text=True)
    assert result.returncode == 1
    assert "was not executed" in result.stdout


def test_running_twice_changes_nothing(tmp_path):
    sources = ["print(1)\nprint(2)", "1 + 1", "1 + 1", "import ipywidgets\nipywidgets.IntSlider()"]
    saved = []
    for name in ("a.ipynb", "b.ipynb"):
        nbformat.write(new_notebook(cells=list(map(new_code_cell, sources))), tmp_path / name)
        tool["run"](tmp_path / name)
        saved.append((tmp_path / name).read_bytes())
    assert saved[0] == saved[1]
    assert list(tool["problems"](tmp_path / "a.ipynb")) == []


def test_running_without_a_part_keeps_the_outputs_of_unchanged_cells(tmp_path):
    (tmp_path / "plyvel.py").write_text("raise ImportError")
    guard = 'if available("leveldb"):\n    print'
    cells = [new_code_cell("from colmajor.course import available")]
    cells += [new_code_cell(f"{guard}({n})", **stream(f"{n}\n")) for n in (1, 2)]
    tool["normalise"](notebook := new_notebook(cells=cells))
    notebook.cells[2].source = f"{guard}(3)"
    nbformat.write(notebook, tmp_path / "a.ipynb")
    tool["run"](tmp_path / "a.ipynb")
    (problem,) = tool["problems"](tmp_path / "a.ipynb")
    assert problem.startswith("cell 3")
    assert problem.endswith("without an optional part")
    assert nbformat.read(tmp_path / "a.ipynb", 4).cells[1].outputs[0].text == "1\n"
