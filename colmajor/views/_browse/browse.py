"""`cm.browse`, and the view that it returns."""

from typing import Any

from colmajor.views._browse.session import Session
from colmajor.views._browse.still import still
from colmajor.views._draw.view import View, display_live


def browse(source: Any, *, dataset: str | None = None) -> View:
    """Move through a file's arrays and its bytes, side by side, in JupyterLab.

    Click an element to see its bytes, or a byte to see its element or field. Only what is in view
    is read, and the file is closed in between. Where no kernel runs, a still picture stands in.

    - To go to an element or a byte, type an index such as ``3, -1`` or an offset such as
      ``0x1000``, and press Enter.
    - To find a value, type it, and press Enter for each match, in the order of storage. Esc stops.
      Whatever a cell shows finds all that are shown so. A number with a point and four digits or
      more also matches all that round to it, and a record matches by any field.
    - After a click, the arrows, Page Up, Page Down, Home and End move. Among the values, Shift
      makes the page keys move sideways, and Home and End vertically; "," and "." change the plane.
      Esc goes back to the notebook.
    - Of compressed data, "Decoded bytes" has the element in its chunk or stream, and "In the file"
      has the chunk.
    - A file with no header opens on the best `guess`. Its ``cm.Raw(...)`` line reads what is shown.
    - In an LMDB, a byte shows its field of a page or of a Datum. LevelDB has no offsets.

    When a cell rewrites the file, the view follows; while a cell runs, it waits. A picture covers
    at most 16 MiB around the element, and a last axis of 3 or 4 is drawn as colours. Turning a page
    is slower in a gzip or zip stream, which is unpacked from its start.

    Parameters
    ----------
    source : str, os.PathLike or Raw
        A file or folder of any known format. Any other file opens with controls for its dtype,
        offset and width. Of a damaged one you see what could be read.
    dataset : str, optional
        The array to open on. By default, the first that has rows and columns.

    Returns
    -------
    colmajor.views.View

    See Also
    --------
    inspect : Summarise a file in one picture that needs no kernel.

    Examples
    --------
    >>> import numpy as np
    >>> import colmajor as cm
    >>> np.save("f.npy", np.array([[1, 2, 3], [4, 5, 6]], "<i2", order="F"))
    >>> cm.browse("f.npy")
    f.npy: shape (2, 3), <i2
    Along a row it jumps: 4 bytes a step.
    Down a column it walks: 2 bytes a step.
    Run this cell in JupyterLab to browse the file.
    """
    return _Browser(Session(source, dataset))


class _Browser(View):
    """A still picture of the first page, which displays as a widget where one can run."""

    def __init__(self, session: Session) -> None:
        super().__init__(*still(session.open()))
        self._session = session

    def _ipython_display_(self) -> None:
        display_live(self, self._widget)

    def _widget(self) -> Any:
        """Make the widget. Its libraries are imported only now, and may be missing."""
        from colmajor.views._browse.widget import BrowserWidget

        return BrowserWidget(self._session)
