"""The HTML shell of every page that is written: the book, the feedback and the report.

A page is one file with its style inside. Its Content Security Policy makes the browser fetch
nothing and run no script but ours, whatever a cell holds or a student's process has sent.
"""

import base64
import errno
import hashlib
from pathlib import Path

from pygments.lexer import Lexer
from pygments.lexers import CythonLexer, PythonLexer

from colmajor.course._notebooks.cells import is_cython
from colmajor.views._draw.markup import escape

_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'none'; "
    "base-uri 'none'"
)
LIGHT_CODE = "xcode"  # a Pygments style whose every colour is legible on light grey
_PYTHON, _CYTHON = PythonLexer(), CythonLexer()


def html_page(generator: str, title: str, style: str, body: str, script: str = "") -> bytes:
    """Return a whole page. `generator` is the label by which `check_only_pages` knows it."""
    policy = _POLICY
    if script:
        digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        policy += f"; script-src 'sha256-{digest}'"
        body += f"\n<script>{script}</script>"
    return (
        f'{_first_lines(generator)}<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<title>{escape(title)}</title><link rel="icon" href="data:,">\n'
        f"<style>{style}</style>\n{body}\n</html>\n"
    ).encode(errors="backslashreplace")


def check_only_pages(folder: Path, generator: str, kind: str) -> None:
    """Raise FileExistsError if a folder holds anything but pages from this generator.

    This keeps `--overwrite` from deleting a user's own files. `kind` names a page in the message.
    """
    start = _first_lines(generator).encode()
    for path in folder.iterdir():
        if path.name in (".DS_Store", "Thumbs.db"):
            continue
        if path.is_file() and path.suffix == ".html":
            with path.open("rb") as file:
                if file.read(len(start)) == start:
                    continue
        cause = f"holds {path.name}, which is no {kind}; choose a new folder"
        raise FileExistsError(errno.EEXIST, cause, str(folder))


def lexer_for(source: str) -> Lexer:
    """Return the Pygments lexer for a cell's language."""
    return _CYTHON if is_cython(source) else _PYTHON


def _first_lines(generator: str) -> str:
    """Return how a page begins. Earlier releases began theirs alike, so those are known too."""
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">\n'
        f'<meta name="generator" content="{generator}">\n'
    )
