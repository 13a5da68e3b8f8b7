"""Write the book: a page for each lesson, the appendices, and slides.

Each page is one file, with its pictures and its style inside. The glossary, the further reading and
the cheat sheet are collected from the lessons. Slides are made of a chapter's own blocks; slides.js
turns them, and fits each to the screen.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from html import escape
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from bs4 import Tag
from pygments.formatters import HtmlFormatter

from colmajor._teaching.book.chapter import HEADINGS, Chapter, has_class
from colmajor._teaching.page import LIGHT_CODE, check_only_pages, html_page
from colmajor.course._notebooks.lessons import INDEX, Course

_HERE = Path(__file__).parent
_HOME = "index.html"
_GENERATOR = "colmajor book"
# A space after a full stop, perhaps behind a closing tag or bracket, with no small letter next.
_SENTENCE_END = re.compile(r"(?<!e\.g)(?<!i\.e)[.!?](?:</\w+>|[\"”)])*\s+(?![a-z])")
_SLIDE_LINES = 15  # on one slide, unless a single block has more
_KEYS_HELP = "→ or Space: next · ←: back · 1 to 9: open a choice · F: full screen · Esc: the lesson"


class Page(NamedTuple):
    """A page of the book, before its navigation is added."""

    file: str
    title: str
    body: str
    chapter: Chapter | None = None


def write_book(folder: Path, course: Course, notes: Mapping[str, str] | None = None) -> int:
    """Write a new folder, and return the number of its pages.

    `notes` has HTML to put above some chapters, by the names of their notebooks' files.
    """
    chapters = [Chapter(lesson.notebook) for lesson in course.lessons]
    index_path = course.folder / f"{INDEX}.ipynb"
    index = Chapter(index_path) if index_path.is_file() else None
    _redirect_links([*chapters, *filter(None, [index])])
    home = _chapter_page(index) if index else _contents_page(course.folder.name, chapters)
    appendices = [_glossary(chapters), _further_reading(chapters), _cheat_sheet(chapters)]
    pages = [home, *map(_chapter_page, chapters), *filter(None, appendices)]
    style, documents = _style(), {}
    for page in pages:
        tools = ""
        if page.chapter and page is not home and (deck := _deck(page.chapter)):
            file = _file_name(page.chapter, "slides")
            documents[file] = html_page(_GENERATOR, page.title, style, deck, _asset("slides.js"))
            tools = _link(file, "Slides")
        if page.chapter and notes:
            tools += notes.get(page.chapter.notebook.name, "")
        body = _with_navigation(page, pages, tools)
        documents[page.file] = html_page(_GENERATOR, page.title, style, body)
    folder.mkdir()
    for file, content in documents.items():
        (folder / file).write_bytes(content)
    return len(documents)


def check_replaceable(folder: Path) -> None:
    """Raise FileExistsError if a folder holds anything but pages of a book."""
    check_only_pages(folder, _GENERATOR, "page of a book")


def _file_name(chapter: Chapter, kind: str = "lesson") -> str:
    """Return the name of the file for a chapter's page, or for its "slides"."""
    return _HOME if chapter.name == INDEX else f"{kind}-{chapter.name}.html"


def _address(file: str, anchor: object) -> str:
    return quote(file) + (f"#{quote(str(anchor))}" if anchor else "")


def _link(file: str, text: str, anchor: object = "", attributes: str = "") -> str:
    return f'<a href="{_address(file, anchor)}"{attributes}>{escape(text)}</a>'


def _chapter_page(chapter: Chapter) -> Page:
    return Page(_file_name(chapter), chapter.title, "".join(map(str, chapter.blocks)), chapter)


def _contents_page(title: str, chapters: list[Chapter]) -> Page:
    """Return a home page that lists the chapters, for a course that has no index."""
    body = f"<h1>{escape(title)}</h1>"
    for chapter in chapters:
        opening = "".join(str(block) for block in chapter.blocks[1:2] if block.name == "p")
        body += f"<h2>{_link(_file_name(chapter), chapter.title)}</h2>{opening}"
    return Page(_HOME, title, body)


def _with_navigation(page: Page, pages: list[Page], tools: str) -> str:
    """Put the contents beside a page, and links above and below it."""
    place = pages.index(page)
    below = [_link(x.file, f"← {x.title}", "", ' rel="prev"') for x in pages[:place][-1:]]
    below += [_link(x.file, f"{x.title} →", "", ' rel="next"') for x in pages[place + 1 :][:1]]
    contents = ""
    for other in pages:
        attributes = " aria-current" if other is page else ""
        contents += "<li>" + _link(other.file, other.title, "", attributes)
        if other is page and page.chapter:
            headings = page.chapter.find("h2")
            items = (f"<li>{_link('', x.get_text(), x['id'])}</li>" for x in headings)
            contents += f"<ul>{''.join(items)}</ul>"
        contents += "</li>"
    return (
        '<header><a class="skip" href="#text">Skip to the text</a>'
        f'<a class="contents" href="#contents">Contents</a>{tools}</header>'
        f'<main id="text" tabindex="-1">{page.body}'
        f'<footer>{"".join(below)}</footer></main><nav id="contents"><ul>{contents}</ul></nav>'
    )


def _redirect_links(chapters: list[Chapter]) -> None:
    """Point links at pages in place of notebooks. A link to a missing page becomes text."""
    known = {chapter.notebook.name: chapter for chapter in chapters}
    for chapter in chapters:
        for link in [x for block in chapter.blocks for x in block.find_all("a", href=True)]:
            address = str(link["href"])
            if re.match(r"(?i)https?://|mailto:", address):
                continue
            name, _, anchor = map(unquote, address.removeprefix("./").partition("#"))
            if target := known.get(name or chapter.notebook.name):
                link["href"] = _address(
                    _file_name(target), anchor if anchor in target.anchors else ""
                )
            else:
                link.unwrap()


def _style() -> str:
    """Return the book's CSS, with colours for code in a light and in a dark theme."""
    light, dark = (
        "\n".join(HtmlFormatter(style=name).get_token_style_defs(".highlight"))
        for name in (LIGHT_CODE, "github-dark")
    )
    is_dark = "screen and (prefers-color-scheme: dark)"
    return f"@media not {is_dark} {{{light}}}\n@media {is_dark} {{{dark}}}\n{_asset('book.css')}"


def _asset(name: str) -> str:
    return (_HERE / name).read_text(encoding="utf-8")


# The appendices


def _appendix(file: str, title: str, body: str, kind: str = "") -> Page | None:
    """Return a page of this body, or None if it is empty. `kind` is its CSS class."""
    page = Page(file, title, f'<h1>{title}</h1><div class="{kind}">{body}</div>')
    return page if body else None


def _glossary(chapters: list[Chapter]) -> Page | None:
    """Return a page of every term in a `<dfn>`, with the sentence that defines it."""
    entries = []
    for chapter in chapters:
        for term in chapter.find("dfn"):
            place = _link(_file_name(chapter), chapter.title, term["id"])
            entry = (
                f"<dt>{escape(term.get_text())}</dt><dd>{_sentence(term)} <small>{place}</small>"
            )
            entries.append((re.sub(r"^\W+", "", term.get_text()).casefold(), f"{entry}</dd>"))
    listed = "".join(entry for _, entry in sorted(entries))
    return _appendix("glossary.html", "Glossary", listed and f"<dl>{listed}</dl>")


def _sentence(term: Tag) -> str:
    """Return the sentence that a term stands in, without anchors of its own."""
    text = (term.find_parent(("p", "li", "td", "dd")) or term).decode_contents()
    ends = [
        end.end() for end in _SENTENCE_END.finditer(text) if _is_outside_tags(text[: end.end()])
    ]
    place = text.find(str(term))
    start = max((end for end in ends if end <= place), default=0)
    stop = min((end for end in ends if end > place), default=len(text))
    return re.sub(r"<dfn[^>]*>", "<dfn>", text[start:stop].strip())


def _is_outside_tags(start: str) -> bool:
    """Tell whether every element that this HTML opens is closed again."""
    return len(re.findall(r"<\w[^>]*(?<!/)>", start)) == start.count("</")


def _further_reading(chapters: list[Chapter]) -> Page | None:
    """Return a page of every lesson's "Further reading"."""
    body = ""
    for chapter in chapters:
        section = chapter.section("further reading")[1:]
        lists = [block for block in section if block.name in ("ul", "ol")]
        if blocks := lists or [block for block in section if not has_class(block, "cell")]:
            body += (
                f"<h2>{_link(_file_name(chapter), chapter.title)}</h2>{''.join(map(str, blocks))}"
            )
    return _appendix("further-reading.html", "Further reading", body)


def _cheat_sheet(chapters: list[Chapter]) -> Page | None:
    """Return a page of every lesson's table of recipes."""
    body = ""
    for chapter in chapters:
        if rows := "".join(_cheat_sheet_rows(chapter)):
            title = _link(_file_name(chapter), chapter.title)
            head = '<thead class="unseen"><tr><th>To</th><th>Write</th></tr></thead>'
            body += f"<section><h2>{title}</h2><table>{head}{rows}</table></section>"
    return _appendix("cheat-sheet.html", "Cheat sheet", body, "sheet")


def _cheat_sheet_rows(chapter: Chapter) -> Iterator[str]:
    """Yield the rows of each table whose columns are "To" and "Write"."""
    for table in chapter.find("table"):
        if [cell.get_text() for cell in table.find_all("th")] == ["To", "Write"]:
            yield from map(str, table.select("tbody > tr"))


# The slides


def _deck(chapter: Chapter) -> str:
    """Return the body of a chapter's page of slides, or "" if it has none."""
    body = "".join(f'<section class="slide"><div>{x}</div></section>' for x in slides(chapter))
    controls = (
        f"{_link(_file_name(chapter), chapter.title)}<output></output>"
        '<button aria-label="Previous slide">←</button><button aria-label="Next slide">→</button>'
    )
    return body and f'<main class="deck">{body}</main><footer class="controls">{controls}</footer>'


def slides(chapter: Chapter) -> list[str]:
    """Return slides of the title, the opening section, the predictions and the summary.

    A chapter with only a title gets none.
    """
    opening = list(itertools.takewhile(lambda x: not _is_exercise(x), chapter.section()))
    summary = chapter.section("summary")
    opening = [] if opening[:1] == summary[:1] else opening
    shown = {id(block) for block in (*opening, *summary)}
    body = list(_section_slides(chapter, opening))
    title = ""
    for place, block in enumerate(chapter.blocks):
        if block.name in HEADINGS and not _is_exercise(block):
            title = block.get_text()
        if _is_prediction(block) and id(block) not in shown:
            outcome = [x for x in chapter.blocks[place + 1 : place + 2] if has_class(x, "cell")]
            body += _fill_slides(chapter, title, [block, *outcome])
    body += _section_slides(chapter, summary)
    cover = f'<h1>{escape(chapter.title)}</h1><p class="faint">{_KEYS_HELP}</p>'
    return [cover, *body] if body else []


def _is_exercise(block: Tag) -> bool:
    return block.name in HEADINGS and block.get_text().startswith("Exercise")


def _is_prediction(block: Tag) -> bool:
    """Tell whether a block asks the reader to predict the next cell's result."""
    is_open_question = block.name == "p" and block.get_text().startswith("Predict.")
    return is_open_question or has_class(block, "predict")


def _section_slides(chapter: Chapter, blocks: list[Tag]) -> Iterator[str]:
    """Yield the slides of a heading and the blocks under it."""
    if blocks[1:]:
        yield from _fill_slides(chapter, blocks[0].get_text(), blocks[1:])


def _fill_slides(chapter: Chapter, title: str, blocks: Iterable[Tag]) -> Iterator[str]:
    """Yield slides that hold these blocks in order, each under the title.

    A prediction ends its slide, so that its outcome is not seen too early. One that asks about a
    picture has a slide to itself, with that picture.
    """
    groups: list[list[Tag]] = [[]]
    for block in blocks:
        group = groups[-1]
        is_full = sum(map(_height, [*group, block])) > _SLIDE_LINES
        picture = _picture_asked_about(chapter, block)
        if group and (is_full or picture or _is_prediction(group[-1])):
            groups.append([])
        groups[-1] += [*picture, block]
    for group in groups:
        yield f"<h2>{escape(title)}</h2>{''.join(map(str, group))}"


def _picture_asked_about(chapter: Chapter, block: Tag) -> list[Tag]:
    """Return the last output or table before a prediction, if its question says "above"."""
    if not _is_prediction(block) or not re.search(r"\babove\b", (block.p or block).get_text()):
        return []
    before = itertools.takewhile(lambda other: other is not block, chapter.blocks)
    pictures = (x if x.name == "table" else x.select_one(".output") for x in before)
    return list(filter(None, pictures))[-1:]


def _height(block: Tag) -> float:
    """Estimate a block's height on a slide, in lines of prose."""
    if has_class(block, "cell"):
        code_lines = str(block.contents[0]).count("\n")
        output_lines = 6 if block.select_one(".output") else 0
        return 0.8 * code_lines + output_lines  # code is set smaller
    margin, line_length = 0.5, 90
    items = block.find_all(("li", "tr", "details"))  # each starts a line
    return margin + len(block.get_text()) / line_length + len(items)
