"""What the checker says: a `Mistake` while it runs, and a `Verdict` or `Hints` for the student.

Both of the latter show themselves as text in a terminal, and as HTML in Jupyter.
"""

import html
import re
from dataclasses import dataclass

from colmajor._text import printable

# Headlines that other code looks for.
UNANSWERED = "not answered yet"
NOT_CHECKED = "cannot be checked here"  # because of the machine, or of a cell of the lesson's own
PATCHED = "the notebook has changed the checker"  # every exercise of such a notebook gets this
ENDLESS = "the answer does not finish"
TOO_MUCH_MEMORY = "the answer takes too much memory"

# As red, green and blue, for CSS.
GREEN, RED, GREY, _BLUE = "46,160,67", "229,83,75", "128,128,128", "56,139,253"


class Mistake(Exception):
    """What is wrong with an answer.

    The headline is the same for all who make this mistake, so that a class's can be counted. The
    detail may quote numbers. Both may put `code` in backticks. The picture is HTML.
    """

    def __init__(self, headline: str, detail: str = "", picture: str = "") -> None:
        super().__init__(headline)
        self.headline, self.detail, self.picture = headline, detail, picture


@dataclass(frozen=True, repr=False)
class Verdict:
    """The outcome of one check. It is true if the answer passed."""

    exercise: str
    headline: str = ""  # empty if it passed
    detail: str = ""
    picture: str = ""
    tried: str = ""  # the call that went wrong
    offers_hint: bool = False
    warning: str = ""  # about the notebook rather than the answer

    @property
    def passed(self) -> bool:
        return not self.headline

    def __bool__(self) -> bool:
        return self.passed

    def _content(self) -> tuple[str, list[str], str]:
        """Return the title, the paragraphs and the colour."""
        if self.passed:
            return f"✓ {self.exercise} passed.", [self.warning] if self.warning else [], GREEN
        mark, colour = ("○", GREY) if self.headline in (UNANSWERED, NOT_CHECKED) else ("✗", RED)
        paragraphs = [
            f"Tried `{self.tried}`." if self.tried else "",
            *self.detail.splitlines(),
            f'For a hint, run `hint("{self.exercise}")`.' if self.offers_hint else "",
            self.warning,
        ]
        return f"{mark} {self.exercise}: {self.headline}.", list(filter(None, paragraphs)), colour

    def __repr__(self) -> str:
        title, paragraphs, _ = self._content()
        return "\n  ".join(map(printable, [title, *paragraphs]))

    def _repr_html_(self) -> str:
        return _card(*self._content(), self.picture)


@dataclass(frozen=True, repr=False)
class Hints:
    """The hints shown so far."""

    title: str
    steps: tuple[str, ...]

    def __repr__(self) -> str:
        return "\n  ".join(map(printable, [self.title, *self.steps]))

    def _repr_html_(self) -> str:
        return _card(self.title, list(self.steps), _BLUE)


def _card(title: str, paragraphs: list[str], colour: str, picture: str = "") -> str:
    """Return a coloured box of HTML.

    Inline styles survive in an untrusted notebook, and a translucent fill suits both themes.
    """
    body = "".join(f'<div style="margin-top:4px">{_as_html(text)}</div>' for text in paragraphs)
    if picture:
        body += f'<div style="margin-top:8px">{picture}</div>'
    return (
        f'<div style="border-left:4px solid rgb({colour});background:rgba({colour},0.1);'
        f'padding:6px 12px;line-height:1.5"><b>{_as_html(title)}</b>{body}</div>'
    )


def _as_html(text: str) -> str:
    """Escape text for HTML, and turn what is in backticks into code."""
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", html.escape(printable(text), quote=False))
