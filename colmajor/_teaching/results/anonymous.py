"""Rewrite a student's answer and its verdict so that they can be shown to the class.

No list of names can be complete: a name may be an ordinary word, a nickname or a log-in in a path.
So nothing is looked for. A word is shown only if Python, NumPy, the lessons or the checks have it,
and the student has not taken it for a name of their own.
"""

import ast
import builtins
import functools
import html
import io
import itertools
import keyword
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pygments.token import Comment, String

from colmajor._teaching.page import lexer_for
from colmajor.course._checker.verdict import Verdict
from colmajor.course._folders import PACKAGE
from colmajor.course._notebooks.cells import (
    defines,
    function_names,
    read_cells,
    source_of,
    student_copy,
)
from colmajor.course._notebooks.lessons import CHECKS, Course

MASK = "…"
_WORD = re.compile(r"\w+|[^\x00-\x7f]")
_PYTHON = {*keyword.kwlist, *keyword.softkwlist, *dir(builtins)}
_LIBRARY = (np, np.ndarray, np.dtype, bytes, str, int, list, dict, Path, io.BufferedReader)
# A letter, a small number or a mask of bits. A longer number could be a student's.
_TOO_SHORT_TO_NAME = re.compile(r"[A-Za-z_]\d?|\d{1,3}|0[xX][0178Ff]+|0b[01]+")
_POWERS_OF_TWO = {str(2**bits - less) for bits in range(65) for less in (0, 1)}
# Quotes and signs, a dtype, an escaped byte, or a mode of `open`.
_PLAIN_STRING = re.compile(r"[ -/:-@\[-`{-~]*(?:[A-Za-z]?\d{0,2}|x[0-9a-f]{2}|[rw]b|little|big)")
# All that Python and NumPy print of numbers, bytes and their types, but for digits and signs.
_PART_OF_A_VALUE = re.compile(
    r"0x[0-9a-f]+|\\x[0-9a-f]{2}|\bb'|\b[0-9a-f]{2}\b|\de[+-]\d|\b(?:[a-z]|u?int|float)\d+\b"
    r"|\b(?:nan|inf|True|False|None|array|bytes|bool|big-endian|[CF])\b"
)
_LETTER = re.compile(r"[^\W\d_]")
_PICTURE_WORDS = re.compile(
    r"\b(?:Yours|Expected|shapes?|strides|types|values|Dashed|cells|differ|elements?|[Tt]he|of"
    r"|first|at)\b"
)


class Vocabulary:
    """The words of a course, which give nobody away."""

    def __init__(self, course: Course) -> None:
        notebooks = [lesson.notebook for lesson in course.lessons]
        cells = [cell for path in notebooks for cell in student_copy(path)["cells"]]
        self._given = [source_of(cell) for cell in cells if cell["cell_type"] == "code"]
        self._globals = _PYTHON.union(*map(_bound, self._given), *map(function_names, self._given))
        self._words = _PYTHON.union(_POWERS_OF_TWO, *map(dir, _LIBRARY))
        self._strings = set()
        for cell in (cell for path in notebooks for cell in read_cells(path)):
            for is_string, text in _tokens(cell.source):
                self._strings |= {text} if is_string else set()
                self._words |= set() if is_string else set(_WORD.findall(text))
        checks = [*PACKAGE.glob("course/**/*.py"), *course.folder.glob(CHECKS)]
        self._messages = "\n".join(map(_strings_in, checks))
        self._message_words = _PYTHON | set(_WORD.findall(self._messages))

    def stands_alone(self, source: str, exercise: str) -> bool:
        """Tell whether a cell holds just one answer, which uses no other code of the student's.

        If not, the mistake may lie in a helper, and the cell may give a right answer away.
        """
        loaded = {node.id for node in _nodes(source) if isinstance(node, ast.Name)}
        helpers = set(function_names(source)) - {exercise, *function_names(self._stub(exercise))}
        return not helpers and loaded <= _bound(source) | self._globals

    def _stub(self, exercise: str) -> str:
        return next((cell for cell in self._given if defines(cell, exercise)), "")

    def example(self, source: str, verdict: Verdict) -> tuple[str, Verdict]:
        """Return what can be shown of an answer and of its verdict."""
        code, headline = self._code(source, verdict.exercise), self.headline(verdict.headline)
        if MASK in code:  # the answer may have returned what is masked
            return code, Verdict(verdict.exercise, headline, tried=verdict.tried)
        # An exception's message can run over several lines, so stop at the first that is unknown.
        detail = "\n".join(itertools.takewhile(self._is_ours, verdict.detail.splitlines()))
        drawn = html.unescape(re.sub(r"<[^>]*>", " ", verdict.picture))
        picture = verdict.picture if _is_numeric(_PICTURE_WORDS.sub("", drawn)) else ""
        return code, Verdict(verdict.exercise, headline, detail, picture, verdict.tried)

    def headline(self, text: str) -> str:
        """Mask what no check says, such as the name of a student's own exception."""
        return _WORD.sub(lambda word: word[0] if word[0] in self._message_words else MASK, text)

    def _is_ours(self, line: str) -> bool:
        """Tell whether a line of a verdict holds only phrases of the checks, and numbers."""
        phrases = re.split(r"[\d\[\]]+|[.,;](?: |$)", re.sub(r"`[^`]*`", ". ", line))
        quoted = [text for text in re.findall(r"`([^`]*)`", line) if not _is_numeric(text)]
        quoted = [text for text in quoted if text not in self._words]  # a string would have quotes
        # The backticks count, or a single word would be found in some message by chance.
        parts = [phrase.strip() for phrase in phrases] + [f"`{text}`" for text in quoted]
        return all(part in self._messages for part in parts)

    def _code(self, source: str, exercise: str) -> str:
        """Drop comments and docstrings, rename the student's own names, and mask their strings."""
        own = _bound(source) - _bound(self._stub(exercise)) - {exercise, "np"}
        arguments = {node.arg for node in _nodes(source) if isinstance(node, ast.keyword)}
        aliases: dict[str, str] = {}

        def shown(match: re.Match[str]) -> str:
            word = match[0]
            before = match.string[: match.start()]
            after = match.string[match.end() :]
            is_a_library_s = before.endswith(".") or (word in arguments and after.startswith("="))
            if word in self._words and (word not in own or is_a_library_s):
                return word
            if _TOO_SHORT_TO_NAME.fullmatch(word):
                return word
            if word.isidentifier():
                return aliases.setdefault(word, f"name{len(aliases) + 1}")
            return MASK

        parts = []
        for is_string, tokens in itertools.groupby(_tokens(source), key=lambda token: token[0]):
            texts = [text for _, text in tokens]
            parts.append(self._string(texts) if is_string else _WORD.sub(shown, "".join(texts)))
        return "\n".join(line.rstrip() for line in "".join(parts).splitlines() if line.strip())

    def _string(self, pieces: list[str]) -> str:
        """Return a string's literal, or a mask in its quotes if the course does not have it."""
        if all(piece in self._strings or _PLAIN_STRING.fullmatch(piece) for piece in pieces):
            return "".join(pieces)
        first, last = (
            piece if piece.strip("'\"") == "" else "" for piece in (pieces[0], pieces[-1])
        )
        return first + MASK + last


def _tokens(source: str) -> Iterator[tuple[bool, str]]:
    """Yield a cell's pieces without comments and docstrings, and whether each is in a string."""
    for kind, text in lexer_for(source).get_tokens(source):
        if kind not in Comment and kind not in String.Doc:
            yield kind in String and kind not in String.Affix, text


def _nodes(source: str) -> list[ast.AST]:
    """Return the nodes of a cell's syntax tree. Cython and a syntax error have none."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(ast.walk(ast.parse(re.sub(r"(?m)^([ \t]*)[%!].*", r"\1pass", source))))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def _bound(source: str) -> set[str]:
    """Return the names that a cell assigns, defines, imports or takes as parameters."""
    names = set()
    for node in _nodes(source):
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                names.add(name)
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                names.add(name)
            case ast.ExceptHandler(name=str(name)) | ast.alias(asname=str(name)):
                names.add(name)
            case ast.alias(name=name):
                names.add(name.partition(".")[0])
    return names


@functools.cache
def _strings_in(module: Path) -> str:
    """Return the strings in a module's source, one after another."""
    nodes = ast.walk(ast.parse(module.read_bytes()))
    return "\n".join(str(node.value) for node in nodes if isinstance(node, ast.Constant))


def _is_numeric(text: str) -> bool:
    """Tell whether some text shows only numbers, bytes and their types."""
    return not _LETTER.search(_PART_OF_A_VALUE.sub("", text))
