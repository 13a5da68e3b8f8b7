"""Parse the small part of Python's syntax that a .npy header uses. Nothing is ever evaluated.

    value = string | integer | True | False | None | "(" values ")" | "[" values "]"

Every value remembers where its bytes are, which is what lets the inspector point at them.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from colmajor._limits import MAX_NESTING, MAX_RANK
from colmajor.errors import FormatError

_TOKEN = re.compile(
    rb"""\s*+(?:
        (?P<mark>[][(){},:])
      | (?P<string>[uU]?(?:'(?:[^'\\\n]++|\\.)*+'|"(?:[^"\\\n]++|\\.)*+"))  # u'': Python 2
      | (?P<integer>[-+]?[0-9]{1,30}[lL]?(?![\w.]))                         # 3L: Python 2
      | (?P<constant>(?:True|False|None)\b)
      | (?P<end>\Z)
      | (?P<other>\w{1,40}|.)
    )""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[0-7]{1,3}|.)")
_LETTER_ESCAPES = dict(zip("abfnrtv\\'\"", "\a\b\f\n\r\t\v\\'\"", strict=True))
_CONSTANTS = {b"True": True, b"False": False, b"None": None}
_MOST_BRACKETS = 2 * MAX_NESTING + 2  # each level of a dtype opens a list and a tuple
_MOST_VALUES = 200_000  # enough for 65,000 fields, and parsed in well under a second


class Literal(NamedTuple):
    """A value, and the offsets in the file of its first byte and of the byte after its last."""

    value: "str | int | bool | tuple[Literal, ...] | list[Literal] | None"
    start: int
    stop: int


class Parser:
    """Recursive descent, with one token of look-ahead. `text` begins at byte `origin`."""

    def __init__(self, text: bytes, origin: int, encoding: str, file: str) -> None:
        self._text = text
        self._origin = origin
        self._encoding = encoding
        self._file = file
        self._tokens = _TOKEN.finditer(text)
        self._token = next(self._tokens)
        self._values = 0
        self.position = origin  # just past the last token taken

    def entries(self) -> Iterator[tuple[Literal, Literal]]:
        """Yield a dictionary's keys and values one by one, so that an error loses only the rest."""
        self._expect(b"{")
        while not self._accept(b"}"):
            if self._token.lastgroup != "string":
                raise self._surprise("a quoted key or '}'")
            key = self._value(depth=0)
            self._expect(b":")
            yield key, self._value(depth=0)
            if not self._accept(b","):
                self._expect(b"}")
                break
        if self._token.lastgroup != "end":
            raise self._surprise("only spaces after '}'")

    def text_of(self, start: int, stop: int) -> bytes:
        return self._text[start - self._origin : stop - self._origin]

    def error(self, cause: str, literal: Literal, expected: str) -> FormatError:
        """The error for a value that parses but is not what belongs there."""
        found = self.text_of(literal.start, literal.stop).decode(self._encoding, "replace")
        found = found if len(found) <= 60 else found[:57] + "..."
        return FormatError(self._file, cause, literal.start, expected, found)

    def _value(self, depth: int) -> Literal:
        kind = self._token.lastgroup
        assert kind is not None
        text = self._token[kind]
        start = self._origin + self._token.start(kind)
        self._values += 1
        if self._values > _MOST_VALUES:
            cause = f"the header is past the limit of {_MOST_VALUES:,} values"
            raise FormatError(self._file, cause, start)
        if text in (b"(", b"["):
            return self._sequence(text, start, depth + 1)
        value: str | int | None
        if kind == "string":
            value = self._string(text)
        elif kind == "integer":
            value = int(text.rstrip(b"lL"))
        elif kind == "constant":
            value = _CONSTANTS[text]
        else:
            raise self._surprise("a string, a whole number, True, False, a tuple or a list")
        self._advance()
        return Literal(value, start, self.position)

    def _sequence(self, opener: bytes, start: int, depth: int) -> Literal:
        if depth > _MOST_BRACKETS:
            cause = f"the header is nested past the limit of {MAX_NESTING} levels"
            raise FormatError(self._file, cause, start)
        is_list = opener == b"["
        closer = b"]" if is_list else b")"
        self._advance()
        items: list[Literal] = []
        while not self._accept(closer):
            items.append(self._value(depth))
            if not is_list and len(items) > MAX_RANK:
                raise FormatError(
                    self._file, f"a shape is past the limit of {MAX_RANK} axes", start
                )
            if not self._accept(b","):
                self._expect(closer)
                if not is_list and len(items) == 1:  # (3) is a number; only (3,) is a tuple
                    return Literal(items[0].value, start, self.position)
                break
        return Literal(items if is_list else tuple(items), start, self.position)

    def _string(self, token: bytes) -> str:
        try:
            text = token.lstrip(b"uU")[1:-1].decode(self._encoding)
            return _ESCAPE.sub(_unescape, text) if "\\" in text else text
        except (ValueError, OverflowError):
            raise self._surprise(f"a well-formed string in {self._encoding}") from None

    def _advance(self) -> None:
        self.position = self._origin + self._token.end()
        self._token = next(self._tokens)

    def _accept(self, mark: bytes) -> bool:
        if self._token["mark"] != mark:
            return False
        self._advance()
        return True

    def _expect(self, mark: bytes) -> None:
        if not self._accept(mark):
            raise self._surprise(repr(mark.decode()))

    def _surprise(self, expected: str) -> FormatError:
        kind = self._token.lastgroup
        assert kind is not None
        found = "the end of the header" if kind == "end" else repr(self._token[kind][:40])[1:]
        offset = self._origin + self._token.start(kind)
        return FormatError(self._file, "the header does not parse", offset, expected, found)


def _unescape(match: re.Match[str]) -> str:
    code = match[1]
    if code[0] in "xuU":
        return chr(int(code[1:], 16))
    if code[0] in "01234567":
        return chr(int(code, 8))
    return _LETTER_ESCAPES.get(code, match[0])
