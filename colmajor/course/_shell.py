"""What the course adds to IPython: `%%cython`, a watch on the cells, and two short errors."""

import os
import sys
import traceback
from pathlib import Path
from types import TracebackType
from typing import Any

from colmajor._text import printable
from colmajor.course._cython import CythonMagic
from colmajor.course._notebooks.cells import read_cells
from colmajor.course._notebooks.names import set_by, statements
from colmajor.course._outdated import CellWatcher
from colmajor.errors import FormatError

RUN_ABOVE = "Run ▸ Run All Above Selected Cell"  # in JupyterLab's menu


def load_ipython_extension(ipython: Any) -> None:
    """Register ``%%cython``. IPython calls this on ``%load_ext colmajor.course``.

    A cell with options, such as ``%%cython --annotate``, goes to Cython's own magic.

    Parameters
    ----------
    ipython : IPython.InteractiveShell
    """
    ipython.register_magic_function(CythonMagic(ipython).cython, "cell")
    _watch(ipython)


def load_if_in_ipython() -> None:
    """Do so if this is IPython, so that a lesson needs no `%load_ext`. A user's magic stays."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is None:
        return
    if shell.find_cell_magic("cython") is None:
        load_ipython_extension(shell)
    _watch(shell)


def _watch(shell: Any) -> None:
    """Start to watch a shell's cells and errors, unless that is done already."""
    if "colmajor" not in shell.meta:  # IPython's place for an extension's state
        shell.meta.colmajor = CellWatcher(shell)
        if not shell.custom_exceptions:  # there is room for one handler, and the user's stays
            shell.set_custom_exc((NameError, OSError, FormatError, KeyError), _show_error)


def _show_error(
    shell: Any, kind: type, error: Any, trace: TracebackType, tb_offset: int | None = None
) -> None:
    """Show an error in one line if that says all, and otherwise with its traceback."""
    if line := _in_one_line(error, trace, shell.user_ns):
        error._render_traceback_ = lambda: [printable(f"{kind.__name__}: {line}")]
    shell.showtraceback((kind, error, trace), tb_offset=tb_offset)
    vars(error).pop("_render_traceback_", None)  # so that `%tb` shows it all


def _in_one_line(error: Exception, trace: TracebackType, notebook: dict[str, Any]) -> str:
    """Return the line for a name or a file that a cell itself got wrong, or "" for other errors."""
    spaces = [frame.f_globals for frame, _ in traceback.walk_tb(trace)]
    if isinstance(error, NameError):
        if not _is_set_in_saved_notebook(error.name or ""):
            return ""
        return (
            f"{error}. The cell that sets it has not run since the kernel started. "
            f"Select this cell, choose {RUN_ABOVE}, and then run this one again."
        )
    if sum(space is notebook for space in spaces) > 1:
        return ""  # it comes by way of the student's own function, whose lines matter
    if isinstance(error, KeyError):
        is_ours = spaces[-1].get("__name__", "").startswith("colmajor.")
        return str(error.args[0]) if is_ours and error.args else ""
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else ""
    return str(error)


def _is_set_in_saved_notebook(name: str) -> bool:
    """Tell whether a cell of the running notebook, as it was last saved, sets this name."""
    try:
        cells = read_cells(Path(os.environ.get("JPY_SESSION_NAME", "")))  # Jupyter sets that
    except ValueError:
        return False
    return any(name in set_by(statements(cell.source)) for cell in cells if name in cell.source)
