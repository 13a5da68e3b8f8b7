"""The `View` that every drawing function returns, and how one stands in for a widget."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from colmajor.views._draw import markup, plain

LIVE = "cm-live"  # the CSS class of a widget that has something to show
_WIDGET = "application/vnd.jupyter.widget-view+json"
_RUNNING = f".{LIVE}:not(.jupyter-widgets-disconnected)"
_STILL = ".jp-OutputArea-child:has(.cm-still)"
# Hide the still picture if a running widget follows it, and else hide the widget.
_SHEET = (
    f"<style>{_STILL}:has(+* {_RUNNING}),"
    f"{_STILL}+:has(>.lm-Panel):not(:has({_RUNNING}))"
    "{display:none!important}</style>"
)


class View:
    """A picture in Jupyter, and text everywhere else.

    Leave it on the last line of a cell to see the picture, `html`. `print` and `str` give `text`.

    Examples
    --------
    >>> from colmajor import views
    >>> view = views.show_steps(["open", "read", "close"])
    >>> isinstance(view, views.View)
    True
    >>> print(view)
    open → read → close
    """

    def __init__(self, text: str, html: str) -> None:
        self._text = text
        self._html = html

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        return self._html


def titled_view(title: str, lines: Sequence[str], html: str) -> View:
    """Return a view of these lines and this HTML, each under the title if there is one."""
    return View(plain.titled(title, lines), markup.frame(markup.heading(title) + html))


def display_live(still: View, make_widget: Callable[[], Any]) -> None:
    """Display a widget, and the still picture that replaces it wherever it cannot run.

    JupyterLab shows an error for a widget whose kernel is gone, even if the same output holds HTML.
    So the two are separate outputs, and a style sheet in the first hides one of them. A notebook
    that is not trusted loses the sheet, but does not draw widgets either.

    Without a kernel, or without the widget's library, only the still picture is displayed.
    """
    from IPython.core.getipython import get_ipython

    shell: Any = get_ipython()
    outputs: list[dict[str, Any]] = [{"text/plain": repr(still), "text/html": still._repr_html_()}]
    if getattr(shell, "kernel", None) is not None:
        with suppress(ImportError):
            view = {"version_major": 2, "version_minor": 0, "model_id": make_widget().model_id}
            outputs.append({_WIDGET: view})
            outputs[0]["text/html"] = f"<div class=cm-still>{_SHEET}{still._repr_html_()}</div>"
    for output in outputs:
        shell.display_pub.publish(output)
