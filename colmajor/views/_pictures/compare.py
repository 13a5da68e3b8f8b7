"""Pictures side by side: any views, or a student's array beside the expected one."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from colmajor._memory.dtypes import Array
from colmajor._memory.equality import comparable, unequal
from colmajor._memory.tensors import from_tensor
from colmajor._text import counted
from colmajor.views._draw import markup, plain
from colmajor.views._draw.view import View
from colmajor.views._pictures.array import array_view, dtype_text
from colmajor.views._pictures.grid import (
    Cell,
    Index,
    grid_html,
    index_text,
    indices_to_draw,
    value_text,
)
from colmajor.views._pictures.images import image_html

_MIN_IMAGE_SIDE = 12  # a smaller matrix of bytes is not drawn as an image
_IMAGE_PIXELS = 112


def side_by_side(*views: View | Array, titles: Iterable[str] | None = None) -> View:
    """Put views next to each other, or below each other where the page is too narrow.

    Parameters
    ----------
    *views : View or array
        An array stands for `inspect(array)`.
    titles : sequence of str, optional
        One for each view.

    Returns
    -------
    View

    Examples
    --------
    >>> from colmajor import views
    >>> grids = views.show_grid([1, 2]), views.show_grid([2, 1])
    >>> views.side_by_side(*grids, titles=["a", "a[::-1]"])
    a           a[::-1]
    [0]  [1]    [0]  [1]
      1    2      2    1
    """
    names = [""] * len(views) if titles is None else list(titles)
    if len(names) != len(views):
        raise ValueError(f"{counted(len(views), 'view')}, but {counted(len(names), 'title')}")
    blocks, panels = [], []
    for name, given in zip(names, views, strict=True):
        array = from_tensor(given)
        view = array_view(array) if isinstance(array, np.ndarray) else given
        if not isinstance(view, View):
            raise TypeError(f"side_by_side takes views and arrays, not {type(view).__name__}")
        blocks.append(plain.titled(name, [repr(view)]).split("\n"))
        style = f"font-size:14px;font-weight:600;border-bottom:1px solid {markup.RULE}"
        label = markup.div(markup.escape(name), style) if name else ""
        panels.append(markup.div(label + view._repr_html_(), "max-width:100%"))
    html = markup.flex_row(panels, gap=32, row_gap=18)
    return View("\n".join(plain.side_by_side(blocks)), markup.frame(html))


def got_and_expected(got: Array, expected: Array) -> str:
    """Return HTML of two arrays side by side, with the elements of `got` that differ marked."""
    got, expected = np.asarray(got), np.asarray(expected)
    wrong = _elements_to_mark(got, expected)
    first: Index | None = None
    if wrong is None:
        summary = "The shapes differ." if got.shape != expected.shape else "The types differ."
    elif wrong.any():
        first = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
        summary = (
            f"Dashed cells differ: {np.count_nonzero(wrong):,} of "
            f"{counted(wrong.size, 'element')}, the first at {index_text(first)}."
        )
    else:
        summary = "The values are equal."
    panels = [
        markup.div(markup.heading("Yours") + _panel(got, wrong, first)),
        markup.div(markup.heading("Expected") + _panel(expected, None, first)),
    ]
    return markup.frame(markup.flex_row(panels, gap=36) + markup.note(summary))


def _elements_to_mark(got: Array, expected: Array) -> NDArray[np.bool_] | None:
    """Return which elements to mark as wrong, or None if the arrays cannot be compared."""
    if got.shape != expected.shape:
        return None
    if "V" in (got.dtype.kind, expected.dtype.kind) and not comparable(got.dtype, expected.dtype):
        return None  # records with other fields, or on one side only
    try:
        wrong = unequal(got, expected)
    except (TypeError, ValueError):
        return None
    if got.dtype.kind == expected.dtype.kind == "f":
        # Rounding errors would hide the real mistakes, so they count only if they are all there is.
        with np.errstate(all="ignore"):
            far = np.asarray(wrong & ~np.isclose(got, expected, atol=0))
        return far if far.any() else wrong
    return wrong


def _panel(array: Array, wrong: NDArray[np.bool_] | None, around: Index | None) -> str:
    """Return an array's layout and the elements `around` an index, with the `wrong` marked."""
    facts = markup.note(f"{dtype_text(array.dtype)}, shape {array.shape}, strides {array.strides}")
    cells = {
        index: Cell(value_text(array[index]), wrong=wrong is not None and bool(wrong[index]))
        for index in indices_to_draw(array.shape, around)
    }
    is_image = array.dtype == np.uint8 and array.ndim == 2 and min(array.shape) >= _MIN_IMAGE_SIDE
    picture = image_html(array, _IMAGE_PIXELS, "The array") if is_image else ""
    return facts + picture + (grid_html(array.shape, cells) if cells else "")
