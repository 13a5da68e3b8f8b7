"""Sliders above a picture.

An HTML widget that observers rewrite sends no output of its own, unlike `interact`. So a cell
that shows one has the same output on every run, and nbval can check it.
"""

from collections.abc import Callable, Mapping
from typing import Any

import anywidget
import ipywidgets

from colmajor.views._draw import markup
from colmajor.views._draw.view import LIVE, View, display_live

Slider = tuple[int, int, int, int]  # first value, minimum, maximum, step


class _ArrowKeys(anywidget.AnyWidget):
    """Draws nothing, but keeps a slider's arrow keys from the notebook, which would change cell."""

    _esm = """
    function claim({ target, key }) {
      if (target.matches?.(".cm-live .noUi-handle"))
        target.toggleAttribute("data-lm-suppress-shortcuts", key.startsWith("Arrow"));
    }
    function render() {
      window.addEventListener("keydown", claim, true);
      return () => window.removeEventListener("keydown", claim, true);
    }
    export default { render };
    """


class Explorer(ipywidgets.VBox):  # type: ignore[misc]
    """Sliders above a picture that is redrawn whenever one of them moves.

    `draw` gets each slider's value by its label, and raises ValueError to say why there is no
    picture. `still` is shown wherever the widget cannot run.
    """

    def __init__(
        self, still: View, sliders: Mapping[str, Slider], draw: Callable[[Mapping[str, int]], View]
    ) -> None:
        self._still, self._draw = still, draw
        self._sliders = {
            label: ipywidgets.IntSlider(*numbers, description=label, layout={"width": "auto"})
            for label, numbers in sliders.items()
        }
        self._picture = ipywidgets.HTML()
        self._last_good = ""
        self._redraw()
        for slider in self._sliders.values():
            slider.observe(self._redraw, "value")
        columns = ipywidgets.Layout(grid_template_columns="repeat(2, minmax(0, 304px))")
        panel = ipywidgets.GridBox(list(self._sliders.values()), layout=columns)
        super().__init__([panel, self._picture, _ArrowKeys()])
        self.add_class(LIVE)

    def _redraw(self, _change: object = None) -> None:
        """Draw the picture for the sliders' values, or say why there is none."""
        values = {label: slider.value for label, slider in self._sliders.items()}
        try:
            html = self._last_good = self._draw(values)._repr_html_()
        except ValueError as refusal:
            reason = str(refusal)
            # The last picture stays, faded, so that the page does not jump under the pointer.
            html = markup.frame(markup.warning(f"{reason[0].upper()}{reason[1:]}."))
            html += markup.div(self._last_good, "opacity:.3")
        # A widget grows to fit its content; this column makes the content wrap instead.
        style = "display:grid;grid-template-columns:minmax(0,1fr);color:var(--jp-widgets-color)"
        self._picture.value = markup.div(html, style)

    def __repr__(self) -> str:
        return repr(self._still) if hasattr(self, "_still") else "Explorer"

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """Return the widget's outputs, with the still picture as their HTML."""
        bundle: dict[str, Any] = super()._repr_mimebundle_(**options)
        return {**bundle, "text/html": self._still._repr_html_()}

    def _ipython_display_(self) -> None:
        display_live(self._still, lambda: self)
