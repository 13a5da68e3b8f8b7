"""`cm.inspect`, and the three ways to render the description of a file: text, HTML and JSON.

Each format describes its files as a `Description`, so nothing here knows any format. An array in
memory is drawn by _pictures/array.py.
"""

import math
from typing import Any

import numpy as np

from colmajor._memory.dtypes import is_number, widen_ml_dtype
from colmajor._memory.tensors import from_tensor
from colmajor._storage.description import (
    Description,
    Element,
    Elements,
    Fields,
    Histogram,
    Section,
    Span,
    Table,
)
from colmajor._text import byte_size
from colmajor.formats._registry import open_document
from colmajor.views._draw import markup, plain
from colmajor.views._draw.png import data_uri
from colmajor.views._draw.view import View
from colmajor.views._pictures.array import array_view, layout_html, layout_of, layout_text
from colmajor.views._pictures.bytes import fields_html, fields_text
from colmajor.views._pictures.images import images_html, images_text, thumbnail
from colmajor.views._pictures.tables import (
    MAX_ROWS,
    bars_html,
    bars_text,
    omitted_note,
    table_html,
    table_text,
)

_MAX_SENTENCE = 1000  # characters
_IMAGE_SIDE = 64  # pixels, of an image in JSON


def inspect(array_or_path: Any, *, dataset: str | None = None) -> View:
    """Show how an array lies in memory, or what the bytes of a file mean.

    The result is a picture in Jupyter, where hovering over an element lights up its bytes,
    and text everywhere else. Large arrays and files are abridged, and the view says how.

    Parameters
    ----------
    array_or_path : array, str, os.PathLike, or an h5py file, group or dataset
        Any array or tensor; a file or folder of any known format; or a `Raw`.
        A file is recognised by its content. Of a damaged one you see what could be read.
        Of a Zarr, Dask or xarray array that is not in memory, only the layout is shown.
    dataset : str, optional
        One array of a file, or one key of a database, to look at closely.

    Returns
    -------
    colmajor.views.View

    See Also
    --------
    browse : Move through a file's values and bytes, side by side.
    hexdump : Show the bytes alone.

    Examples
    --------
    >>> import numpy as np
    >>> import colmajor as cm
    >>> cm.inspect(np.array([[1, 2, 3], [4, 5, 6]], dtype="int16", order="F"))
    int16 array, shape (2, 3), strides (2, 4)
    F-contiguous (column-major), not C-contiguous; owns its data
    6 elements of 2 bytes; [i, j] lies at offset 2·i + 4·j
    <BLANKLINE>
    As you index it
           [0]  [1]  [2]
      [0]    1    2    3
      [1]    4    5    6
    <BLANKLINE>
    As it lies in memory
      offset     0     2     4     6     8    10
      value      1     4     2     5     3     6
      index  [0,0] [1,0] [0,1] [1,1] [0,2] [1,2]
    """
    subject = from_tensor(array_or_path)
    document = None if isinstance(subject, np.ndarray) else open_document(subject, dataset)
    if document:
        with document:
            return _description_view(document.describe(dataset))
    if dataset is not None:
        raise TypeError("dataset names a part of a file, but this is not a path")
    if _is_lazy(subject):
        return _description_view(_describe_lazy(subject))
    return array_view(_as_array(subject))


def _description_view(description: Description) -> View:
    """Return a description as a view."""
    return View(description_text(description), description_html(description))


def _is_lazy(subject: Any) -> bool:
    """Return whether this is a Zarr, Dask or xarray array whose values are not in memory.

    All three have `chunks`. An xarray's is None unless Dask is behind it.
    """
    in_memory = getattr(getattr(subject, "variable", subject), "_in_memory", False)
    return not in_memory and all(hasattr(subject, name) for name in ("shape", "dtype", "chunks"))


def _describe_lazy(array: Any) -> Description:
    """Describe a lazy array without loading any of its values."""
    kind = type(array)
    facts = {"shape": str(array.shape), "dtype": str(array.dtype)}
    if all(isinstance(length, int) for length in array.shape):  # Dask may not know them yet
        facts["size"] = byte_size(math.prod(array.shape) * array.dtype.itemsize)
    if array.chunks:  # Dask lists every chunk's length along each axis
        facts["chunks"] = str(tuple(np.max(side).item() for side in array.chunks))
    facts["values"] = "not loaded: to see some, inspect `np.asarray` of a slice"
    library = kind.__module__.partition(".")[0]
    return Description(f"{library}.{kind.__name__}", "a lazy array", facts)


def _as_array(subject: Any) -> np.ndarray[Any, Any]:
    """Return bytes or an array-like as an array. Raise TypeError for anything else."""
    if isinstance(subject, np.ndarray):
        return subject
    if isinstance(subject, bytes | bytearray):
        return np.frombuffer(subject, np.uint8)
    array = np.asarray(subject)
    if array.dtype == object and array.ndim == 0:
        raise TypeError(f"inspect takes an array or a path, not {type(subject).__name__}")
    return array


def description_text(description: Description, *, colour: bool = False) -> str:
    """Return what `colmajor inspect` prints, with no line end after the last line."""
    pen = plain.Pen(colour)
    lines = [f"{pen.bold(_sentence(description.name))}: {_sentence(description.kind)}"]
    facts = [
        (pen.faint(_sentence(name)), _sentence(value)) for name, value in description.facts.items()
    ]
    lines += plain.indented(plain.aligned(facts[:MAX_ROWS]) + omitted_note(len(facts), "fact"))
    if problems := description.problems:
        lines += ["", *(pen.alarm(f"✗ {_sentence(problem)}") for problem in problems[:MAX_ROWS])]
        lines += omitted_note(len(problems), "problem")
    for section in description.sections:
        body = _section_text(section, pen)
        if section.omitted:
            body.append(pen.faint(f"({_sentence(section.omitted)})"))
        lines += ["", pen.bold(_sentence(section.title)), *plain.indented(body)]
    return "\n".join(lines)


def _section_text(section: Section, pen: plain.Pen) -> list[str]:
    """Return the body of a section as lines of text."""
    if isinstance(section, Fields):
        return fields_text(section, pen)
    if isinstance(section, Elements):
        return layout_text(layout_of(section), pen)
    if isinstance(section, Table):
        return table_text(section, pen)
    if isinstance(section, Histogram):
        return bars_text(section.counts, "", pen)
    return images_text(section)


def description_html(description: Description) -> str:
    """Return the picture of `cm.inspect(path)`."""
    name, kind = (markup.escape(_sentence(text)) for text in (description.name, description.kind))
    parts = [markup.div(f"<b>{name}</b>: {kind}", "font-size:15px;margin-bottom:4px")]
    facts = "".join(
        markup.div(markup.escape(_sentence(fact)), markup.FAINT)
        + markup.div(markup.escape(_sentence(value)))
        for fact, value in list(description.facts.items())[:MAX_ROWS]
    )
    parts.append(markup.div(facts, "display:grid;grid-template-columns:auto 1fr;gap:0 12px"))
    parts += map(markup.note, omitted_note(len(description.facts), "fact"))
    parts += (markup.warning(_sentence(problem)) for problem in description.problems[:MAX_ROWS])
    parts += map(markup.note, omitted_note(len(description.problems), "problem"))
    for section in description.sections:
        title = markup.heading(_sentence(section.title))
        omitted = markup.note(_sentence(section.omitted))
        parts.append(markup.div(title + _section_html(section) + omitted, "margin-top:14px"))
    return markup.frame("".join(parts))


def _section_html(section: Section) -> str:
    """Return the body of a section as HTML."""
    if isinstance(section, Fields):
        return fields_html(section)
    if isinstance(section, Elements):
        return layout_html(layout_of(section))
    if isinstance(section, Table):
        return table_html(section)
    if isinstance(section, Histogram):
        return bars_html(section.counts, "")
    return images_html(section)


def _sentence(text: str) -> str:
    """Return text from a file, printable and of bounded length."""
    return plain.shorten(text, _MAX_SENTENCE)


def description_json(description: Description) -> dict[str, Any]:
    """Return what `colmajor inspect --json` prints, in only the types that strict JSON has.

    Bytes are in hexadecimal, and text is as the file has it.
    """
    return {
        "name": description.name,
        "kind": description.kind,
        "facts": dict(description.facts),
        "problems": list(description.problems),
        "sections": [
            {
                "type": type(section).__name__.lower(),
                "title": section.title,
                **_section_json(section),
                "omitted": section.omitted,
            }
            for section in description.sections
        ],
    }


def _section_json(section: Section) -> dict[str, Any]:
    """Return the body of a section as JSON data."""
    if isinstance(section, Fields):
        return {"spans": [_span_json(span) for span in section.spans]}
    if isinstance(section, Elements):
        return {
            "shape": [int(length) for length in section.shape],
            "dtype": str(section.dtype) if section.dtype.names else section.dtype.str,
            "start": int(section.start),
            "unpacked": section.unpacked,
            "elements": [_element_json(element, section.dtype) for element in section.elements],
        }
    if isinstance(section, Table):
        return {
            "columns": list(section.columns),
            "rows": [list(row) for row in section.rows],
            "depths": list(section.depths),
        }
    if isinstance(section, Histogram):
        return {"counts": {label: int(count) for label, count in section.counts.items()}}
    return {
        "captions": list(section.captions),
        "images": [
            {
                "shape": list(image.shape),
                "png": data_uri(thumbnail(image, _IMAGE_SIDE)) if image.size else None,
            }
            for image in section.images
        ],
    }


def _span_json(span: Span) -> dict[str, Any]:
    """Return a field, and the fields within it, as JSON data."""
    return {
        "offset": int(span.offset),
        "length": int(span.length),
        "name": span.name,
        "meaning": span.meaning,
        "bytes": span.data.hex(),
        "damaged": bool(span.damaged),
        "children": [_span_json(child) for child in span.children],
    }


def value_json(value: object) -> object:
    """Return a NumPy scalar as a JSON number, or as text if it is not finite.

    Anything but a real number gives None, since its bytes are reported anyway.
    """
    if not isinstance(value, np.generic) or widen_ml_dtype(value.dtype).kind not in "biuf":
        return None
    if value.dtype.kind in "biu":
        return value.item()
    number = float(value)
    return number if math.isfinite(number) else str(number)


def _element_json(element: Element, dtype: np.dtype[Any]) -> dict[str, Any]:
    """Return an element's index, offset, bytes and value as JSON data."""
    is_whole = is_number(dtype) and len(element.data) == dtype.itemsize
    value = value_json(np.frombuffer(element.data, dtype)[0] if is_whole else None)
    return {
        "index": [int(position) for position in element.index],
        "offset": int(element.offset),
        "bytes": element.data.hex(),
        "value": value,
    }
