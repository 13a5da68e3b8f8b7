"""An array drawn twice: as a grid by its indices, and as a strip of slots by their offsets.

`array_view` draws an array in memory, with its strides, its flags and its owner. The elements of a
file are drawn in the same way, through `layout_of`, `layout_text` and `layout_html`.
"""

import ctypes
import mmap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from colmajor._memory.dtypes import Array
from colmajor._memory.strides import offset_of
from colmajor._storage.description import Elements
from colmajor._text import byte_size, counted
from colmajor.views._draw import markup, plain
from colmajor.views._draw.view import View
from colmajor.views._pictures.grid import (
    Cell,
    Index,
    grid_html,
    grid_text,
    index_text,
    indices_to_draw,
    value_text,
)
from colmajor.views._pictures.images import image_html, image_text

_SLOT_BYTES = 16  # that are shown of one item
_READ_BYTES = 32  # that are read of it: more, to tell whether any are left out
_BYTES_PER_LINE = 4
_MAX_ELEMENTS = 256
_OWNER_SLOTS = 48  # an owner up to this size is drawn whole, with the slots that the view skips
_MIN_IMAGE_SIDE, _MAX_IMAGE_SIDE = 12, 4096  # of an array of bytes that is shown as an image too
_IMAGE_PIXELS = 140


@dataclass(frozen=True)
class Slot:
    """The place of one item in memory."""

    offset: int
    text: str
    data: bytes  # empty if they are not to be shown
    indices: tuple[Index, ...]  # none if the array skips it; several if they share it


@dataclass(frozen=True)
class Layout:
    """Some elements of an array and their places, in memory or in a file."""

    shape: tuple[int, ...]
    itemsize: int
    slots: Sequence[Slot]  # in the order of their offsets
    file_start: int | None = None  # the file byte at offset 0
    unpacked: bool = False  # the "file" is a decompressed stream

    @property
    def file_byte(self) -> str:
        """The label for a position in the file."""
        return "unpacked byte" if self.unpacked else "file byte"


@dataclass(frozen=True)
class _Owner:
    """The object that owns the memory which an array looks at."""

    holder: object  # the end of the chain of `base` attributes
    array: Array  # the last array on the way to the holder
    extent: range  # of that array, in offsets from the view's first element


def array_view(given: Array) -> View:
    """Draw an array's facts, its grid and its memory strip."""
    # Subclasses index in their own ways: a matrix keeps two axes, a masked array hides values.
    array = np.ndarray.view(given, np.ndarray)
    owner = _find_owner(given)
    extent = _extent(array, array)
    overruns = array.size and (extent.start < owner.extent.start or extent.stop > owner.extent.stop)
    stack = _is_stack(array) and not overruns
    picture = array[0] if stack else array
    image = _is_image(picture) and not overruns
    # A picture's corners are usually blank, so show its middle.
    middle = tuple(length // 2 for length in picture.shape)
    around = (0, *middle) if stack else middle
    layout = _memory_layout(array, owner, around if image else None)

    title = f"{dtype_text(array.dtype)} array, shape {array.shape}, strides {array.strides}"
    size = f"{counted(array.size, 'element')} of {byte_size(array.itemsize)}"
    flags = [_order_text(array), _ownership_text(given, owner)]
    if not given.flags.writeable:
        flags.append("read-only")
    if not array.flags.aligned:
        flags.append("unaligned")
    rule = f"{size}; {_offset_formula(array.strides)}" if array.ndim and array.size else size
    remarks = _remarks(array, layout)
    if stack:
        remarks.append("The picture is [0], the first of the stack.")
    danger = "The strides reach outside the owner's memory. Elements there are shown as ?."

    lines = [title, "; ".join(flags), rule]
    if overruns:
        lines.append(f"✗ {danger}")
    for block in (image_text(picture) if image else [], layout_text(layout, plain.PLAIN), remarks):
        if block:
            lines += ["", *block]
    beside = markup.div(image_html(picture, _IMAGE_PIXELS, "The array")) if image else ""
    chip = f"background:{markup.GREY};padding:0 7px;border-radius:9px"
    html = (
        markup.heading(title)
        + markup.flex_row((markup.div(markup.escape(flag), chip) for flag in flags), gap=4)
        + markup.div(markup.escape(rule), "margin:4px 0")
        + (markup.warning(danger) if overruns else "")
        + layout_html(layout, beside)
        + markup.note(" ".join(remarks))
    )
    return View("\n".join(lines), markup.frame(html))


def _find_owner(array: Array) -> _Owner:
    """Follow an array's `base` attributes to the owner of its memory."""
    last, holder = array, array
    # `as_strided` puts an object that is no array between a view and its base.
    while (base := getattr(holder, "base", None)) is not None:
        holder = base
        if isinstance(base, np.ndarray):
            last = base
    return _Owner(holder, last, _extent(last, array))


def _address(array: Array) -> int:
    return int(array.ctypes.data)


def _extent(array: Array, origin: Array) -> range:
    """Return the bytes that an array spans, as offsets from the first element of `origin`."""
    low, high = byte_bounds(array)
    return range(low - _address(origin), high - _address(origin))


def _memory_layout(array: Array, owner: _Owner, around: Index | None) -> Layout:
    """Return the slots of the elements to draw, and of a small owner also those skipped."""
    chosen = indices_to_draw(array.shape, around)
    places: dict[int, list[Index]] = {}
    for index in chosen:
        offset = offset_of(index, array.strides)
        places.setdefault(offset, []).append(index)
    size = array.itemsize
    if (
        len(chosen) == array.size > 0
        and owner.array.dtype == array.dtype
        and owner.array.flags.forc
        and not array.dtype.hasobject
        and 0 < len(owner.extent) <= _OWNER_SLOTS * size
        and all((offset - owner.extent.start) % size == 0 for offset in places)
    ):
        for offset in owner.extent[::size]:
            places.setdefault(offset, [])
    slots = [_read_slot(array, offset, places[offset], owner) for offset in sorted(places)]
    return Layout(array.shape, size, slots)


def _read_slot(array: Array, offset: int, indices: list[Index], owner: _Owner) -> Slot:
    """Read the item at `offset`, which the elements at `indices` share."""
    if offset < owner.extent.start or offset + array.itemsize > owner.extent.stop:
        return Slot(offset, "?", b"", tuple(indices))  # reading it might crash the process
    if array.dtype.hasobject:  # the bytes are addresses, which differ from run to run
        return Slot(offset, value_text(array[indices[0]]), b"", tuple(indices))
    data = ctypes.string_at(_address(array) + offset, min(array.itemsize, _READ_BYTES))
    try:
        value = array[indices[0]] if indices else _item_at(array, offset)
    except (ValueError, SystemError):  # text that holds no Unicode
        return Slot(offset, "?", data, tuple(indices))
    return Slot(offset, value_text(value), data, tuple(indices))


def _item_at(array: Array, offset: int) -> Any:
    """Return the item at an offset that the array itself skips."""
    data = ctypes.string_at(_address(array) + offset, array.itemsize)
    return np.frombuffer(data, array.dtype)[0]


def dtype_text(dtype: np.dtype[Any]) -> str:
    """Return a dtype's name, with its byte order in words if that is not the machine's."""
    if dtype.kind in "iufc" and not dtype.isnative:
        return f"{'big' if dtype.byteorder == '>' else 'little'}-endian {dtype.name}"
    return plain.shorten(str(dtype), 120)


def _offset_formula(strides: tuple[int, ...]) -> str:
    """Return the rule that turns an index into an offset, in words."""
    names = "ijklmn" if len(strides) <= 6 else [f"i{axis}" for axis in range(len(strides))]
    terms = " + ".join(f"{stride}·{name}" for stride, name in zip(strides, names, strict=False))
    index = ", ".join(names[: len(strides)])
    return f"[{index}] lies at offset {terms.replace('+ -', '- ')}"


def _order_text(array: Array) -> str:
    """Return whether an array is contiguous, and in which order, in words."""
    flags = array.flags
    if flags.c_contiguous and flags.f_contiguous:
        return "both C- and F-contiguous"
    if flags.c_contiguous:
        return "C-contiguous (row-major), not F-contiguous"
    if flags.f_contiguous:
        return "F-contiguous (column-major), not C-contiguous"
    return "neither C- nor F-contiguous"


def _ownership_text(array: Array, owner: _Owner) -> str:
    """Return whose memory an array looks at, in words."""
    if array.flags.owndata:
        return "owns its data"
    if isinstance(owner.holder, mmap.mmap):
        whose = "a memory-mapped file"
    elif isinstance(owner.holder, np.ndarray) and owner.holder.flags.owndata:
        whose = f"another array's {byte_size(owner.holder.nbytes)}"
    elif isinstance(owner.holder, bytes | bytearray | memoryview):
        whose = f"a {type(owner.holder).__name__} object"
    else:
        whose = "memory that NumPy does not own"
    start = -owner.extent.start
    return f"a view of {whose}" + (f", from byte {start:,}" if start and array.size else "")


def _remarks(array: Array, layout: Layout) -> list[str]:
    """Return a sentence for each thing that is unusual about an array."""
    if array.size == 0:
        return ["It has no elements, and so no bytes."]
    remarks = []
    moving = [axis for axis in range(array.ndim) if array.shape[axis] > 1]
    for axis in moving:
        if array.strides[axis] < 0:
            remarks.append(f"Axis {axis} runs backwards through memory.")
        elif array.strides[axis] == 0 and array.itemsize:
            remarks.append(f"Axis {axis} has stride 0: its elements share their bytes.")
    # Without the repeats along axes of stride 0. The `...` keeps a scalar an array.
    distinct = array[tuple(slice(None) if stride else slice(1) for stride in array.strides) or ...]
    if distinct.nbytes > len(_extent(array, array)):
        remarks.append("Elements overlap: some bytes belong to more than one.")
    slowest_first = tuple(sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis])))
    if not array.flags.forc and array.transpose(slowest_first).flags.c_contiguous:
        remarks.append(f"Its axes are permuted: .transpose{slowest_first} is C-contiguous.")
    elif array.ndim > 3 and moving:
        order = ", ".join(str(axis) for axis in slowest_first if axis in moving)
        remarks.append(f"From the longest stride to the shortest, the axes are {order}.")
    if array.dtype.hasobject:
        remarks.append("The slots hold references; the values themselves lie elsewhere.")
    shown = sum(len(slot.indices) for slot in layout.slots)
    if shown < array.size:
        remarks.append(f"Showing {shown} of {counted(array.size, 'element')}.")
    return remarks


def _is_image(array: Array) -> bool:
    """Return whether an array looks like a grey or RGB image."""
    return (
        array.dtype == np.uint8
        and array.ndim >= 2
        and array.shape[2:] in ((), (3,))
        and all(_MIN_IMAGE_SIDE <= length <= _MAX_IMAGE_SIDE for length in array.shape[:2])
    )


def _is_stack(array: Array) -> bool:
    """Return whether the first axis seems to count images, which are seldom long and thin."""
    return (
        array.ndim >= 3
        and len(array) > 0
        and _is_image(array[0])
        and max(array.shape[1:3]) <= 4 * min(array.shape[1:3])
    )


def layout_of(section: Elements) -> Layout:
    """Return the layout of the elements that a format has read from a file."""
    dtype, slots = section.dtype, []
    for element in sorted(section.elements[:_MAX_ELEMENTS], key=lambda element: element.offset):
        text = "?"
        if len(element.data) == dtype.itemsize > 0 and not dtype.hasobject:
            with suppress(ValueError, SystemError):  # text that holds no Unicode
                text = value_text(np.frombuffer(element.data, dtype)[0])
        slots.append(Slot(element.offset - section.start, text, element.data, (element.index,)))
    return Layout(section.shape, dtype.itemsize, slots, section.start, section.unpacked)


def layout_text(layout: Layout, pen: plain.Pen) -> list[str]:
    """Return the grid above the strip, as lines of text."""
    if not layout.slots:
        return []
    grid = plain.indented(grid_text(layout.shape, _grid_cells(layout), pen))
    strip = plain.indented(_strip_text(layout, pen))
    return ["As you index it", *grid, "", _strip_caption(layout), *strip]


def layout_html(layout: Layout, beside: str = "") -> str:
    """Return the grid above the strip, linked. `beside` is HTML to put next to the grid."""
    if not layout.slots:
        return ""
    grid = grid_html(layout.shape, _grid_cells(layout))
    if beside:
        grid = markup.flex_row([grid, beside])
    content = _caption_html("As you index it") + grid + _caption_html(_strip_caption(layout))
    links = (link for link, slot in enumerate(layout.slots) if slot.indices)
    return markup.linked(content + _strip_html(layout), links)


def _row_hues(layout: Layout) -> Mapping[Index, int]:
    """Return a colour for each element, the same within a row or a plane.

    The strip then shows whether a row or a plane is contiguous.
    """
    indices = [index for slot in layout.slots for index in slot.indices]
    # So many leading axes decide the colour. If only one plane is drawn, its rows do.
    leading = max(1, len(layout.shape) - 2) if len(layout.shape) > 1 else 0
    if len({index[:leading] for index in indices}) == 1 and len(layout.shape) > 2:
        leading += 1
    rank = {key: n for n, key in enumerate(sorted({index[:leading] for index in indices}))}
    return {index: rank[index[:leading]] for index in indices}


def _grid_cells(layout: Layout) -> dict[Index, Cell]:
    """Return the cells of the grid, each linked to its slot in the strip."""
    hues, cells = _row_hues(layout), {}
    for link, slot in enumerate(layout.slots):
        place = f"offset {slot.offset}"
        if layout.file_start is not None:
            place += f", {layout.file_byte} {layout.file_start + slot.offset}"
        for index in slot.indices:
            cells[index] = Cell(slot.text, hues[index], link, f"{index_text(index)}: {place}")
    return cells


def _with_gaps(layout: Layout) -> list[tuple[int, Slot] | int]:
    """Return the numbered slots, and between them the count of any bytes that are not drawn."""
    out: list[tuple[int, Slot] | int] = []
    for link, slot in enumerate(layout.slots):
        gap = slot.offset - layout.slots[link - 1].offset - layout.itemsize if link else 0
        out += [gap, (link, slot)] if gap > 0 else [(link, slot)]
    return out


def _indices_text(slot: Slot) -> str:
    """Return a short label for the elements that lie in a slot, such as "[1,2]" or "[:,2]"."""
    if not slot.indices:
        return "skipped"
    axes = [set(positions) for positions in zip(*slot.indices, strict=True)]
    if prod(map(len, axes)) == len(slot.indices):  # one element, or whole broadcast axes
        return index_text([min(axis) if len(axis) == 1 else ":" for axis in axes]).replace(" ", "")
    return index_text(slot.indices[0]).replace(" ", "") + "…"


def _hex_lines(slot: Slot) -> list[str]:
    """Return the first bytes of a slot in hexadecimal, a few to a line."""
    data = slot.data[:_SLOT_BYTES]
    lines = [
        data[at : at + _BYTES_PER_LINE].hex(" ") for at in range(0, len(data), _BYTES_PER_LINE)
    ]
    return lines if len(slot.data) <= _SLOT_BYTES else [*lines[:-1], "…"]


def _labels(layout: Layout) -> list[str]:
    """Return the names of the strip's rows, but for that of the bytes."""
    labels = ["offset", "value", "index"]
    if layout.file_start is not None:
        labels.insert(0, layout.file_byte)
    return labels


def _offsets(layout: Layout, slot: Slot) -> list[str]:
    """Return a slot's position in the file, if it is in one, and its offset in the array."""
    starts = [0] if layout.file_start is None else [layout.file_start, 0]
    return [str(start + slot.offset) for start in starts]


def _strip_text(layout: Layout, pen: plain.Pen) -> list[str]:
    """Return the strip as lines of text, with a column for each slot."""
    hues, labels = _row_hues(layout), _labels(layout)
    # In text the bytes are worth their width only where they are the point: in a file.
    in_file = layout.file_start is not None
    depth = max(len(_hex_lines(slot)) for slot in layout.slots) if in_file else 0
    if depth:
        labels += ["bytes"] + [""] * (depth - 1)
    columns = []
    for item in _with_gaps(layout):
        if isinstance(item, int):
            column = ["…"] * len(labels)
        else:
            slot = item[1]
            owners = _indices_text(slot) if slot.indices else "-"
            column = [*_offsets(layout, slot), slot.text, owners]
            digits = _hex_lines(slot)[:depth]
            column += digits + [""] * (depth - len(digits))
            hue = hues[slot.indices[0]] if slot.indices else None
            column = [pen.faint(text) if hue is None else pen.hue(text, hue) for text in column]
        width = max(map(plain.width, column))
        columns.append([plain.pad(text, width, right=True) for text in column])
    return plain.labelled_rows(list(map(pen.faint, labels)), columns, gap=2 if depth else 1)


def _strip_html(layout: Layout) -> str:
    """Return the strip as HTML, with a box for each slot."""
    hues = _row_hues(layout)
    # The widest line of any box, in characters of 11 pixels. Big ones count 1.2, and small 0.76.
    slots, longest = [], 5.0
    for item in _with_gaps(layout):
        if isinstance(item, int):
            size = byte_size(item).replace(" ", "\n")
            slots.append(markup.div(f"⋯\n{size}", markup.FAINT))
            continue
        link, slot = item
        offsets, owners = _offsets(layout, slot), _indices_text(slot)
        longest = max(longest, 1.2 * plain.width(slot.text), len(owners), *map(len, offsets))
        value = markup.escape(slot.text)
        lines = [*offsets, f"<big><b>{value}</b></big>" if slot.indices else f"<big>{value}</big>"]
        lines.append(owners)
        if digits := _hex_lines(slot):
            longest = max(longest, 0.76 * len(digits[0]))
            lines.append("<small>" + "\n".join(digits) + "</small>")
        if slot.indices:
            shared = {hues[index] for index in slot.indices}
            colour = markup.tint(min(shared)) if len(shared) == 1 else "#8884"
            title = ", ".join(map(index_text, slot.indices)) if len(slot.indices) > 1 else ""
            box = markup.div("\n".join(lines), f"background:{colour}", link=link, title=title)
        else:
            box = markup.div("\n".join(lines), f"{markup.FAINT};outline:1px dashed #888")
        slots.append(box)
    width = round(longest * 11 * markup.CHARACTER_EM) + 8
    style = (
        f"display:grid;grid-template-columns:repeat(auto-fill,{width}px);gap:6px 2px;"
        f"width:{len(slots) * (width + 2)}px;min-width:0;text-align:center;"
        f"word-spacing:-2px;{markup.MONO}"
    )
    labels = _labels(layout)
    if any(slot.data for slot in layout.slots):
        labels.append("bytes")
    margin = markup.div("\n".join(labels), f"{markup.FAINT};text-align:right")
    return markup.described(
        margin + markup.div("".join(slots), style),
        "display:flex;gap:6px;font-size:11px;line-height:16px;white-space:pre",
        ". ".join(_slot_in_words(layout, slot) for slot in layout.slots),
    )


def _slot_in_words(layout: Layout, slot: Slot) -> str:
    """Return a slot for a screen reader, which would not join its lines to their labels."""
    parts = [*_offsets(layout, slot), slot.text, _indices_text(slot), " ".join(_hex_lines(slot))]
    labelled = zip([*_labels(layout), "bytes"], parts, strict=True)
    return ", ".join(f"{label} {part}" for label, part in labelled if part)


def _strip_caption(layout: Layout) -> str:
    """Return the heading of the strip."""
    if layout.file_start is None:
        return "As it lies in memory"
    return "As it lies in the file" + (", once unpacked" if layout.unpacked else "")


def _caption_html(text: str) -> str:
    """Return the heading of the grid or the strip as HTML."""
    return markup.div(text, f"{markup.FAINT};font-style:italic;margin:10px 0 3px")
