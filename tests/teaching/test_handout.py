"""The commands handout, lab and doctor."""

import importlib.util
import os
import re
import sys

import nbformat
import pytest

from colmajor.cli import main
from colmajor.course import _environment
from colmajor.course._folders import NOTEBOOKS
from colmajor.course._notebooks.lessons import INDEX, LESSONS


def test_handout_is_complete_and_holds_no_answers(tmp_path):
    folder = tmp_path / "new" / "課程 1"
    assert main(["handout", str(folder)]) == 0
    names = [INDEX, *(lesson.name for lesson in LESSONS)]
    assert sorted(path.name for path in folder.iterdir()) == [f"{n}.ipynb" for n in names] + [
        "data"
    ]
    assert (folder / "data" / "digits-images-idx3-ubyte.gz").is_file()
    for name in names:
        text = (folder / f"{name}.ipynb").read_text(encoding="utf-8")
        nbformat.validate(nbformat.reads(text, as_version=4))
        assert "SOLUTION" not in text
        for link in re.findall(r"\]\(([\w-]+\.ipynb)", text):
            assert (folder / link).exists()


def test_handout_restores_what_is_missing_and_keeps_the_rest(tmp_path):
    main(["handout", str(tmp_path)])
    (tmp_path / "01-bytes.ipynb").write_text("my work")
    (tmp_path / f"{INDEX}.ipynb").unlink()
    assert main(["handout", str(tmp_path)]) == 0
    assert (tmp_path / "01-bytes.ipynb").read_text() == "my work"
    assert (tmp_path / f"{INDEX}.ipynb").exists()


def test_handout_refuses_a_file_and_the_instructors_folder(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert main(["handout", str(tmp_path / "file")]) == main(["handout", str(NOTEBOOKS)]) == 2
    assert len(capsys.readouterr().err.splitlines()) == 2


@pytest.mark.parametrize(
    ("words", "folder", "options"),
    [
        ([], "my-lessons", []),
        (["--port", "8890"], "my-lessons", ["--port", "8890"]),
        (["mine", "--port=8890", "-y"], "mine", ["--port=8890", "-y"]),
    ],
)
def test_lab_passes_options_on(tmp_path, monkeypatch, words, folder, options):
    calls = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_environment, "serve", lambda path, rest: calls.append((path.name, rest)))
    assert main(["lab", *words]) == 0
    assert calls == [(folder, options)]
    assert (tmp_path / folder / "01-bytes.ipynb").exists()


def test_lab_as_root_without_a_display(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0, raising=False)
    monkeypatch.setattr(_environment, "_has_display", lambda: False)
    arguments = _environment.jupyter_arguments(tmp_path, ["--no-browser"])
    assert arguments.count("--allow-root") == arguments.count("--no-browser") == 1
    assert not re.search(r"token|password|\bip\b", " ".join(a.split("=")[0] for a in arguments))


@pytest.mark.skipif(sys.platform == "win32", reason="CC does not choose the compiler there")
def test_doctor_tells_optional_from_required(tmp_path, command):
    for module in ("plyvel", "lmdb"):
        (tmp_path / f"{module}.py").write_text("raise ImportError('broken')")
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "CC": "no-such-compiler"}
    result = command("doctor", env=environment)
    assert result.returncode == 1
    assert re.findall(r"FAILED  (.*)", result.stdout) == ["lmdb: broken"]
    if not importlib.util.find_spec("ziglang"):  # a compiler, which `make wheels` installs
        assert re.search(r"missing a C compiler.*\n +To mend it", result.stdout)
    assert re.search(r"missing plyvel.*\n.*pip install plyvel", result.stdout)
    assert "ok      Jupyter kernel" in result.stdout
