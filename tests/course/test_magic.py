"""No tick for an earlier version of a cell that does not compile."""

import subprocess
import sys

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from colmajor.course import _outdated
from colmajor.course._parts import is_present

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not is_present("compiler"), reason="needs a C compiler"),
]

GOOD = """def swap32(x):
    return sum([(x >> 8 * k & 255) << 24 - 8 * k for k in range(4)])
"""
BROKEN = GOOD.replace("(x):", "(x)")


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Run a cell in IPython, after a right answer, and return what the check then says."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(InteractiveShell, "init_sys_modules", lambda self: None)
    shell = InteractiveShell(config=Config({"HistoryManager": {"enabled": False}}))
    shell.run_cell("%load_ext colmajor.course\nfrom colmajor.course import check")

    def run(cell):
        shell.run_cell(cell)
        return shell.run_cell("check('swap32')").result

    assert run("%%cython\n" + GOOD).passed
    yield run
    _outdated.outdated.clear()


@pytest.mark.parametrize(
    "cell",
    [
        "%%cython\n" + BROKEN,
        "%%cython --annotate\n" + BROKEN,
        "%%cython --no-such-option\n" + GOOD,
        "%%cython\ncp" + BROKEN,
        "%%cython\n" + GOOD.replace("def", "cpdef unsigned int").replace("range(4)", "nowhere"),
        "%%cython\n" + GOOD.replace("def", "df"),
        "%%cython\n" + GOOD.replace("(x):", " x:"),
        "%%cython\n " + BROKEN,
        "%%cyton\n" + GOOD,
        "# my answer\n%%cython\n" + GOOD,
        GOOD.replace("(x)", "(unsigned int x)"),
    ],
)
def test_no_tick_after_a_cell_that_does_not_compile(run, cell):
    assert run(cell).headline == "the answer's cell does not compile"
    assert run("%%cython\n" + GOOD).passed


def test_the_compilers_message_is_shown(run, capsys):
    assert "line 2" in run("%%cython\n" + BROKEN).detail
    assert "line 2" in capsys.readouterr().err


def test_other_cells_leave_the_answer_alone(run):
    assert run("%%cython\n# like swap32(x)\ndef other(:\n").passed
    assert run("swap32(1)  # def swap32(x)").passed


@pytest.mark.parametrize(
    ("before", "owner"),
    [("", "colmajor.course._cython"), ("%load_ext Cython", "Cython.Build.IpythonMagic")],
)
def test_the_import_brings_the_magic_unless_there_is_one(before, owner, tmp_path):
    cell = f"{before}\nimport colmajor.course\n"
    cell += "print(get_ipython().find_cell_magic('cython').__module__)"
    command = [sys.executable, "-m", "IPython", f"--ipython-dir={tmp_path}", "-c", cell]
    assert subprocess.check_output(command, text=True).strip().endswith(owner)


def test_load_ext_replaces_another_magic(tmp_path):
    cell = "%load_ext Cython\n%load_ext colmajor.course\n"
    cell += "print(get_ipython().find_cell_magic('cython').__module__)"
    command = [sys.executable, "-m", "IPython", f"--ipython-dir={tmp_path}", "-c", cell]
    assert subprocess.check_output(command, text=True).strip().endswith("colmajor.course._cython")
