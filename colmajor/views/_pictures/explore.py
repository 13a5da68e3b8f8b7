"""Pictures with sliders. Where no kernel runs, the picture for their first values is shown."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from colmajor.views._draw import markup
from colmajor.views._draw.view import View
from colmajor.views._pictures.array import array_view
from colmajor.views._pictures.board import checked_lengths, checked_shape
from colmajor.views._pictures.hyperslab import show_hyperslab

if TYPE_CHECKING:
    from colmajor.views._draw.widgets import Explorer, Slider

_BUFFER_ITEMS = 24
_ITEM_BYTES = 8


def explore_strides() -> Any:
    """Lay a shape and strides of your choice over the numbers 0 to 23, and see what they pick.

    Returns
    -------
    ipywidgets.Widget

    Examples
    --------
    >>> from colmajor import views
    >>> views.explore_strides()
    Strides explorer: run this cell in JupyterLab to move its sliders.
    """
    memory = np.arange(_BUFFER_ITEMS, dtype=np.int64)

    def draw(values: Mapping[str, int]) -> View:
        """Draw the strided view, or raise ValueError if it would leave the memory."""
        shape, strides, start = _pair(values, "shape"), _pair(values, "strides"), values["start"]
        reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
        low = start + sum(min(reach, 0) for reach in reaches)
        high = start + sum(max(reach, 0) for reach in reaches)
        if low < 0 or high >= memory.nbytes:
            cure = "Move the start to the right" if low < 0 else "Shorten a stride or the shape"
            raise ValueError(
                f"this view would read at byte {low if low < 0 else high}, "
                f"but the memory runs from byte 0 to {memory.nbytes - 1}. {cure}"
            )
        return array_view(as_strided(memory[start // _ITEM_BYTES :], shape, strides))

    step = _ITEM_BYTES
    sliders = {
        "shape[0]": (3, 1, 6, 1),
        "shape[1]": (4, 1, 8, 1),
        "strides[0]": (4 * step, -8 * step, 8 * step, step),
        "strides[1]": (step, -8 * step, 8 * step, step),
        "start": (0, 0, memory.nbytes - step, step),
    }
    return _explorer("Strides", sliders, draw)


def explore_hyperslab(
    shape: tuple[int, int] = (8, 12), *, chunks: tuple[int, int] | None = None
) -> Any:
    """Move the start, stride, count and block of a hyperslab, and see what it selects.

    Parameters
    ----------
    shape : (int, int), optional
        The dataset's shape, at most 32 × 48.
    chunks : (int, int), optional
        Its chunks, if it is to have any.

    Returns
    -------
    ipywidgets.Widget

    See Also
    --------
    show_hyperslab : The same picture, without sliders.

    Examples
    --------
    >>> from colmajor import views
    >>> views.explore_hyperslab()
    Hyperslab explorer: run this cell in JupyterLab to move its sliders.
    """
    size = checked_shape(shape)
    chunk = None if chunks is None else checked_lengths("chunks", chunks, 2)

    def draw(values: Mapping[str, int]) -> View:
        """Draw the selection that the sliders give."""
        start, stride, count, block = (_pair(values, name) for name in first)
        return show_hyperslab(size, start, count, stride=stride, block=block, chunks=chunk)

    first = {"start": (1, 1), "stride": (3, 4), "count": (2, 3), "block": (2, 2)}
    if size[0] < 6 or size[1] < 11:  # that selection would not fit
        first = {"start": (0, 0), "stride": (1, 1), "count": (1, size[1]), "block": (1, 1)}
    sliders = {}
    for name, pair in first.items():
        for axis, length in enumerate(size):
            low, high = (0, length - 1) if name == "start" else (1, length)
            sliders[f"{name}[{axis}]"] = (pair[axis], low, high, 1)
    return _explorer("Hyperslab", sliders, draw)


def explore_chunks(shape: tuple[int, int] = (12, 16)) -> Any:
    """Change the chunks of a dataset and the block that you read, and see what the read touches.

    Parameters
    ----------
    shape : (int, int), optional
        The dataset's shape, at most 32 × 48.

    Returns
    -------
    ipywidgets.Widget

    Examples
    --------
    >>> from colmajor import views
    >>> views.explore_chunks()
    Chunks explorer: run this cell in JupyterLab to move its sliders.
    """
    size = checked_shape(shape)

    def draw(values: Mapping[str, int]) -> View:
        """Draw the block and the chunks that the sliders give."""
        start = _pair(values, "start")
        wanted = _pair(values, "count")
        count = tuple(min(n, end - at) for n, at, end in zip(wanted, start, size, strict=True))
        view = show_hyperslab(size, start, count, chunks=_pair(values, "chunks"))
        if count == wanted:
            return view
        cut = f"A count of {wanted} would pass the edge. Like a slice, it is cut to {count}."
        return View(f"{view}\n{cut}", view._repr_html_() + markup.frame(markup.heading(cut)))

    rows, columns = size
    sliders = {
        "chunks[0]": (min(4, rows), 1, rows, 1),
        "chunks[1]": (min(4, columns), 1, columns, 1),
        "start[0]": (0, 0, rows - 1, 1),
        "start[1]": (max(columns // 2 - 1, 0), 0, columns - 1, 1),
        "count[0]": (rows, 1, rows, 1),
        "count[1]": (1, 1, columns, 1),
    }
    return _explorer("Chunks", sliders, draw)


def _explorer(
    name: str, sliders: Mapping[str, "Slider"], draw: Callable[[Mapping[str, int]], View]
) -> "Explorer | View":
    """Return sliders above what `draw` makes of them, or without anywidget a still picture."""
    sentence = f"{name} explorer: run this cell in JupyterLab to move its sliders."
    first = draw({label: numbers[0] for label, numbers in sliders.items()})
    still = View(sentence, first._repr_html_() + markup.frame(markup.note(sentence)))
    try:
        from colmajor.views._draw.widgets import Explorer
    except ImportError:
        return still
    return Explorer(still, sliders, draw)


def _pair(values: Mapping[str, int], name: str) -> tuple[int, int]:
    """Return the values of the two sliders `name[0]` and `name[1]`."""
    return values[f"{name}[0]"], values[f"{name}[1]"]
