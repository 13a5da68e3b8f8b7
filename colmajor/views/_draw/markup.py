"""The HTML that all pictures share.

JupyterLab strips `<style>`, `var()` and SVG from a notebook that it does not trust yet, so a
picture is complete with inline styles alone; a style sheet only adds the highlight on hover.
Backgrounds are translucent and text inherits its colour, so one picture suits light and dark
themes. Pictures are saved in notebooks, so the markup is terse.

Where the places or colours of boxes carry the meaning, `described` says it in words too.
"""

import html
from collections.abc import Iterable, Mapping

from colmajor._text import printable

# Neighbours differ for colour-blind readers too.
_HUES = ("#38f", "#f80", "#1b7", "#a5f", "#cb0", "#0cd", "#e5a")
_HUE_NAMES = ("blue", "orange", "green", "purple", "yellow", "cyan", "pink")
GREY = "#8882"
RULE = "#8886"
RED = "#f334"

MONO = "font-family:Menlo,Consolas,DejaVu Sans Mono,monospace"
CHARACTER_EM = 0.61  # the width of a character in those fonts, rounded up
DUMP = f"{MONO};white-space:pre;font-size:12px"  # 78 characters fit JupyterLab at 1024 px
FAINT = "opacity:.72"
_HIGHLIGHT = "{outline:2px solid;outline-offset:-1px;background:#fc06!important}"


def tint(number: int, strength: int = 4) -> str:
    """Return the `number`-th background colour, with an opacity of `strength` fifteenths."""
    return f"{_HUES[number % len(_HUES)]}{strength:x}"


def hue_name(number: int) -> str:
    """Return the name of the `number`-th background colour."""
    return _HUE_NAMES[number % len(_HUES)]


def escape(text: str) -> str:
    """Return text that is safe between tags and in an attribute."""
    return html.escape(printable(text))


def tag(name: str, content: str = "", style: str = "", *, link: int = -1, title: str = "") -> str:
    """Return an element around `content`, which is HTML.

    Elements with the same `link` light up together: see `linked`.
    """
    attributes = f" class=e{link}" if link >= 0 else ""
    if style:
        attributes += f" style='{style}'" if " " in style else f" style={style}"
    if title:
        attributes += f" title='{escape(title)}'"
    return f"<{name}{attributes}>{content}</{name}>"


def div(content: str = "", style: str = "", *, link: int = -1, title: str = "") -> str:
    """Return a `<div>` around `content`, which is HTML."""
    return tag("div", content, style, link=link, title=title)


def described(content: str, style: str, description: str) -> str:
    """Return a `<div>` for which a screen reader says `description`, and not the content."""
    return f"<div role=img aria-label='{escape(description)}' style='{style}'>{content}</div>"


def heading(text: str) -> str:
    """Return the title of a picture or of one of its parts, or "" for no text."""
    return div(escape(text), "font-weight:600;margin:8px 0 3px") if text else ""


def note(text: str) -> str:
    """Return a line of faint text, or "" for no text."""
    return div(escape(text), f"{FAINT};margin:3px 0") if text else ""


def warning(text: str) -> str:
    """Return a red box that says what is wrong."""
    style = "background:#f332;border-left:3px solid #e33;padding:3px 8px;margin:4px 0"
    return div(f"✗ {escape(text)}", style)


def flex_row(parts: Iterable[str], gap: int = 24, row_gap: int = 6) -> str:
    """Return elements side by side, in a row that wraps. The gaps are in pixels."""
    return div("".join(parts), f"display:flex;flex-wrap:wrap;gap:{row_gap}px {gap}px")


def linked(content: str, links: Iterable[int], also: Mapping[int, range] | None = None) -> str:
    """Make the elements of `content` that share a link light up when one of them is hovered.

    Hovering a link in `also` lights that range of links too. `:has()` asks each picture about
    its own descendants, so pictures need no ids to keep apart, as long as they do not nest.
    """
    rules = [f".cm:has(.e{link}:hover) .e{link}" for link in links]
    # A parent has its own class, as other pictures' rules for `.e3` apply to this one too.
    for parent, children in (also or {}).items():
        name = f"p{parent}-{children.stop}"
        content = content.replace(f"<tr class=e{parent}>", f"<tr class='e{parent} {name}'>")
        rules.append(f".cm:has(.{name}:hover) :is({','.join(f'.e{n}' for n in children)})")
    sheet = f"<style>{','.join(rules)}{_HIGHLIGHT}</style>" if rules else ""
    return f"<div class=cm>{sheet}{content}</div>"


def frame(content: str) -> str:
    """Wrap a whole view in its outermost element, which keeps MathJax away from any `$`."""
    style = "font-size:13px;line-height:1.45;overflow-x:auto;padding:2px"
    return f"<div class='mathjax_ignore tex2jax_ignore' style={style}>{content}</div>"
