"""One notebook as a chapter of the book: a flat list of HTML headings, paragraphs and cells.

The book shows the student's copy of a notebook, with the outputs that give no answer away.
"""

import base64
import html
import itertools
import mimetypes
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from bs4 import BeautifulSoup, Tag
from bs4.element import PreformattedString
from nbconvert.filters import ansi2html
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from pygments import highlight
from pygments.formatters import HtmlFormatter

from colmajor._teaching.book.outputs import readers_copy
from colmajor._teaching.page import lexer_for
from colmajor.views._draw.plain import width

Cell = dict[str, Any]

HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_IMAGE_TYPES = ("image/svg+xml", "image/png", "image/jpeg", "image/gif")
_ACTIVE_TAGS = ("script", "iframe", "object", "embed", "link", "base", "meta")
# HTML with a link, an active tag or an image from elsewhere, which must be parsed and cleaned.
_HAS_REFERENCE = re.compile(rf"(?i)<(a|{'|'.join(_ACTIVE_TAGS)})\s|<img(?![^>]* src=.?data:)")
# A paragraph that asks for a prediction, whatever else its section holds, and its choices.
_PREDICTION = re.compile(r"(?s)<p><strong>Predict(?:(?!<h\d).)*?(?:<details.*?</details>\s*)+")
_IMAGE = re.compile(r"(?i)<img\b[^>]*")
_ALT = re.compile(r"""(?i)\salt=(?:'[^']*'|"[^"]*")""")
_FORMATTER = HtmlFormatter()


class _Verbatim(PreformattedString):
    """HTML that goes out as it is. To parse a picture's thousands of elements would be slow."""


def has_class(tag: Tag, name: str) -> bool:
    return name in tag.get_attribute_list("class")


class Chapter:
    """A notebook rendered as HTML blocks, with its title and the anchors in it."""

    def __init__(self, notebook: Path) -> None:
        self.notebook, self.name = notebook, notebook.stem
        self.blocks: list[Tag] = []
        for number, cell in enumerate(readers_copy(notebook)["cells"], 1):
            try:
                self.blocks += self._render(cell)
            except Exception as error:  # a missing attachment, say; nbconvert has its own errors
                raise ValueError(f"{notebook}, cell {number}: cannot be shown: {error}") from error
        if not any(block.name == "h1" for block in self.blocks[:3]):
            self.blocks[:0] = _parse_html(f"<h1>{html.escape(self.name)}</h1>").find_all("h1")
        self.title = next(block for block in self.blocks if block.name == "h1").get_text()
        self.anchors = self._add_anchors()

    def _render(self, cell: Cell) -> list[Tag]:
        """Return the HTML blocks of one cell."""
        if cell["cell_type"] == "code" and cell["source"].strip():
            return [
                _code_block(cell, fold=bool(self.blocks) and has_class(self.blocks[-1], "predict"))
            ]
        if cell["cell_type"] != "markdown":
            return []
        text = _markdown_html(cell["source"], cell.get("attachments"))
        text = _PREDICTION.sub(r'<div class="predict">\g<0></div>', text)
        soup = _parse_html(text, self.notebook.parent)
        for loose in soup.find_all(string=re.compile(r"\S"), recursive=False):
            if not isinstance(loose, PreformattedString):  # as a comment is
                loose.wrap(soup.new_tag("p"))
        for table in soup.find_all("table"):
            table["tabindex"] = "0"  # so that the keys can scroll it
        return list(soup.find_all(True, recursive=False))

    def find(self, *names: str) -> list[Tag]:
        """Return the elements of these kinds in the text, at any depth, and none in an output."""
        prose = (block for block in self.blocks if not has_class(block, "cell"))
        return [x for block in prose for x in (block, *block.find_all(True)) if x.name in names]

    def _add_anchors(self) -> set[str]:
        """Give each heading and defined term an id, and return all the ids.

        A heading gets the anchor that it has in Jupyter, so that the lessons' links still work.
        """
        taken = {str(x["id"]) for block in self.blocks for x in block.find_all(id=True)}
        for tag in self.find(*HEADINGS, "dfn"):
            prefix = "term-" if tag.name == "dfn" else ""
            wanted = prefix + "-".join(tag.get_text().split())
            numbered = (f"{wanted}-{number}" for number in itertools.count(2))
            free = (name for name in itertools.chain([wanted], numbered) if name not in taken)
            tag["id"] = tag.get("id") or next(free)
            taken.add(str(tag["id"]))
        return taken

    def section(self, title: str | None = None) -> list[Tag]:
        """Return a `##` heading and what is under it. The default is the first."""
        starts = [place for place, block in enumerate(self.blocks) if block.name == "h2"]
        for start, end in itertools.pairwise([*starts, len(self.blocks)]):
            if title in (None, self.blocks[start].get_text().strip().lower()):
                return self.blocks[start:end]
        return []


def _markdown_html(source: str, attachments: Any = None) -> str:
    """Render Markdown as Jupyter does."""
    # Not `embed_images`: it closes each inline tag at once, and so empties every <dfn>.
    renderer = IPythonRenderer(escape=False, exclude_anchor_links=True, attachments=attachments)
    return MarkdownWithMath(renderer).render(source)


def _code_block(cell: Cell, *, fold: bool) -> Tag:
    """Return a code cell with its outputs, which `fold` hides until they are clicked.

    The outcome of a prediction is folded, because a book's reader does not have to run the cell.
    """
    shown = [text for output in cell["outputs"] for text in _output_html(output)]
    shown = _with_alternatives(shown, cell["metadata"].get("alt", ()))
    # `tabindex` lets the keys scroll what is too wide.
    frame = f'<div class="output" tabindex="0">{"<div></div>" * len(shown)}</div>' if shown else ""
    if shown and fold:
        frame = f'<details class="outcome"><summary>The result</summary>{frame}</details>'
    block = _parse_html(f'<div class="cell">{frame}</div>').select("div")[0]
    for place, text in zip(block.select(".output > div"), shown, strict=True):
        place.append(_parse_html(text) if _HAS_REFERENCE.search(text) else _Verbatim(text))
    code = highlight(cell["source"], lexer_for(cell["source"]), _FORMATTER)
    block.insert(0, _Verbatim(code.replace("<pre>", '<pre tabindex="0">', 1)))
    return block


def _with_alternatives(outputs: list[str], alt: str | Iterable[str]) -> list[str]:
    """Give the images in some HTML a cell's text alternatives: one for all, or one for each."""
    texts = itertools.repeat(alt) if isinstance(alt, str) else iter(alt)

    def described(image: re.Match[str]) -> str:
        text = html.escape(next(texts, ""))
        return f'<img alt="{text}"{_ALT.sub("", image[0])[len("<img") :]}' if text else image[0]

    return [_IMAGE.sub(described, output) for output in outputs]


def _output_html(output: dict[str, Any]) -> Iterator[str]:
    """Yield the richest form of an output that needs neither a kernel nor a script."""
    data = {kind: "".join(x) for kind, x in output.get("data", {}).items() if "json" not in kind}
    text = "".join(output.get("text", data.get("text/plain", "")))
    text = text or "\n".join(output.get("traceback", ()))
    if "text/html" in data and not re.search(r"(?i)<(script|iframe)\b", data["text/html"]):
        yield data["text/html"]
    elif kind := next((kind for kind in _IMAGE_TYPES if kind in data), None):
        content = base64.b64encode(data[kind].encode()).decode() if "svg" in kind else data[kind]
        about = output.get("metadata", {}).get(kind, {})
        size = f' width="{int(about["width"])}"' if about.get("width") else ""
        alt = html.escape(about.get("alt") or text or "A figure with no description")
        address = html.escape(f"data:{kind};base64,{''.join(content.split())}")
        yield f'<img class="figure" alt="{alt}" src="{address}"{size}>'
    elif "text/markdown" in data:
        yield _markdown_html(data["text/markdown"])
    elif text.strip() and not any("widget-view" in kind for kind in output.get("data", ())):
        # On a narrow page prose wraps, but a table or a drawing shrinks, and then scrolls.
        widths = [width(line) for line in text.rstrip().splitlines()]
        is_aligned = len(widths) > 1 and (len(set(widths)) == 1 or re.search(r"\S  +\S", text))
        style = f' style="--columns:{max(widths)}"' if is_aligned else ""
        yield f"<pre{style}>{ansi2html(text.rstrip())}</pre>"  # type: ignore[no-untyped-call]


def _parse_html(text: str, folder: Path | None = None) -> BeautifulSoup:
    """Parse HTML, and remove what would run or be fetched.

    A picture in `folder` is embedded, and any other becomes a link.
    """
    soup = BeautifulSoup(text, "html.parser")
    for tag in soup.find_all(_ACTIVE_TAGS):
        tag.extract()
    for image in soup.find_all("img"):
        address = str(image.get("src", ""))
        if address.startswith("data:"):
            continue
        kind = mimetypes.guess_type(address)[0] or ""
        if folder and kind.startswith("image/") and os.path.isfile(folder / unquote(address)):
            content = base64.b64encode((folder / unquote(address)).read_bytes()).decode()
            image["src"] = f"data:{kind};base64,{content}"
        else:
            link = soup.new_tag("a", href=address)
            link.string = f"[{image.get('alt') or 'picture'}]"
            image.replace_with(link)
    return soup
