"""Sheets of small pictures."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from colmajor._memory.blocks import ceil_div
from colmajor._memory.dtypes import widen_ml_dtype
from colmajor._memory.tensors import from_tensor
from colmajor._storage.description import Images
from colmajor._text import counted, more
from colmajor.views._draw import markup, plain
from colmajor.views._draw.png import data_uri
from colmajor.views._draw.view import View, titled_view

MAX_IMAGES = 100
_SIDES = {5: 140, 6: 112, 10: 84, MAX_IMAGES: 56}  # up to this many images: the pixels of each
_SHADES = " .:+#@"  # from black to white
_TEXT_IMAGES = 3
_TEXT_COLUMNS = 30


def show_images(
    images: ArrayLike | Iterable[ArrayLike],
    captions: Iterable[object] | None = None,
    *,
    title: str = "",
) -> View:
    """Draw a sheet of images, such as digits.

    Parameters
    ----------
    images : array or sequence of arrays
        Each image is height × width (grey) or height × width × 3 (RGB). One array with two axes
        is one image; with more, its first axis counts images, so pass one RGB image as `[image]`.
        Integers from 0 to 255 and floats from 0 to 1 run from black to white. Other values are
        stretched to that range.
    captions : sequence, optional
        One for each image.
    title : str, optional

    Returns
    -------
    View

    Examples
    --------
    >>> import numpy as np
    >>> from colmajor import views
    >>> views.show_images([np.eye(3), np.eye(3)[::-1]], ["eye", "flipped"])
    eye         flipped
    |@@    |    |    @@|
    |  @@  |    |  @@  |
    |    @@|    |@@    |
    """
    given: Any = images
    given = from_tensor(given)
    if isinstance(given, np.ndarray) and given.ndim <= 2:
        given = [given]
    elif not isinstance(given, np.ndarray):
        given = list(given)
    labels = [""] * len(given) if captions is None else [str(caption) for caption in captions]
    if len(labels) != len(given):
        raise ValueError(f"{counted(len(given), 'image')}, but {counted(len(labels), 'caption')}")
    shown = tuple(as_pixels(image) for image in given[:MAX_IMAGES])
    left_out = len(given) - len(shown)
    omitted = f"{more(left_out, 'image')} not shown" if left_out else ""
    sheet = Images(title, shown, tuple(labels[: len(shown)]), omitted)
    lines = [*images_text(sheet), *filter(None, [omitted])]
    return titled_view(title, lines, images_html(sheet) + markup.note(omitted))


def as_pixels(image: ArrayLike) -> NDArray[np.uint8]:
    """Return an image as bytes, from 0 for black to 255 for white. See `show_images`."""
    values = np.asarray(from_tensor(image))
    values = values.astype(widen_ml_dtype(values.dtype), copy=False)
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[:, :, 0]
    if values.ndim < 2 or values.shape[2:] not in ((), (3,)):
        cure = "; move the channels last, with transpose(1, 2, 0)" if values.ndim == 3 else ""
        raise ValueError(
            f"an image is height × width or height × width × 3, not {values.shape}{cure}"
        )
    if values.dtype.kind not in "buif":
        raise TypeError(f"an image holds real numbers, not {values.dtype}")
    if values.dtype == np.uint8 or values.size == 0:
        return values.astype(np.uint8, copy=False)
    finite = np.where(np.isfinite(values), values, 0).astype(np.float64)
    low, high = finite.min(), finite.max()
    white = 255 if values.dtype.kind in "ui" else 1
    if low >= 0 and high <= white:
        low, high = 0, white
    # Halved, so that the difference of the largest floats does not overflow.
    fraction = (finite / 2 - low / 2) / ((high / 2 - low / 2) or 1)
    pixels: NDArray[np.uint8] = np.rint(fraction * 255).astype(np.uint8)
    return pixels


def thumbnail(pixels: NDArray[np.uint8], side: int) -> NDArray[np.uint8]:
    """Return every n-th row and column, so that neither side is longer than `side`."""
    step = ceil_div(max(pixels.shape[:2]), side)
    return pixels[::step, ::step]


def image_html(pixels: NDArray[np.uint8], side: int, name: str) -> str:
    """Return an `<img>`, scaled so that its longer side is about `side` pixels.

    Its text alternative is `name`, and what can be said of any image: its size and its shades.
    """
    if pixels.size == 0:
        return markup.note("no pixels")
    shades = "grey" if pixels.ndim == 2 else "colour"
    description = f"{name}: a {shades} picture of {pixels.shape[0]} × {pixels.shape[1]} pixels"
    pixels = thumbnail(pixels, side)
    zoom = round(side / max(pixels.shape[:2]))
    height, width = (zoom * length for length in pixels.shape[:2])
    if zoom >= 4:  # an untrusted notebook drops `image-rendering`, and would show a blur
        pixels = pixels.repeat(zoom, axis=0).repeat(zoom, axis=1)
    return (
        f"<img src='{data_uri(pixels)}' width={width} height={height}"
        f" alt='{markup.escape(description)}'"
        f" style='image-rendering:pixelated;outline:1px solid {markup.RULE}'>"
    )


def images_html(sheet: Images) -> str:
    """Return a sheet of images as HTML. The more there are, the smaller each is."""
    images = sheet.images[:MAX_IMAGES]
    side = next(pixels for most, pixels in _SIDES.items() if len(images) <= most)
    if len(images) == 1 and images[0].size:  # a wide picture on its own can spread out
        height, width = images[0].shape[:2]
        side = min(4 * side, max(side, side * width // height))
    figures = []
    for number, (pixels, caption) in enumerate(zip(images, _captions(sheet), strict=False), 1):
        label = markup.div(markup.escape(caption), f"max-width:{side + 40}px") if caption else ""
        name = caption or f"Image {number} of {len(images)}"
        figures.append(markup.div(image_html(pixels, side, name) + label))
    style = "display:flex;flex-wrap:wrap;gap:8px;text-align:center;overflow-wrap:break-word"
    return markup.div("".join(figures), style)


def image_text(pixels: NDArray[np.uint8]) -> list[str]:
    """Return an image as lines of characters.

    A character is about twice as tall as it is wide. So the columns of a small image are doubled,
    and the rows of a large one are averaged in pairs.
    """
    if pixels.size == 0:
        return ["no pixels"]
    grey = thumbnail(pixels, _TEXT_COLUMNS).astype(np.int64)
    if grey.ndim == 3:
        grey = grey.sum(axis=2) // 3
    if max(grey.shape) <= _TEXT_COLUMNS // 2:
        grey = grey.repeat(2, axis=1)
    else:
        grey = np.pad(grey, ((0, len(grey) % 2), (0, 0)), mode="edge")
        grey = (grey[::2] + grey[1::2]) // 2
    return ["|" + "".join(_SHADES[v * len(_SHADES) // 256] for v in row) + "|" for row in grey]


def images_text(sheet: Images) -> list[str]:
    """Return the first images of a sheet as lines of text, and the captions of the others."""
    captions = _captions(sheet)
    blocks = [image_text(pixels) for pixels in sheet.images[:_TEXT_IMAGES]]
    if any(captions):
        for block, caption in zip(blocks, captions, strict=False):
            block.insert(0, plain.shorten(caption, _TEXT_COLUMNS))
    lines = plain.side_by_side(blocks)
    if others := captions[_TEXT_IMAGES:]:
        names = ": " + ", ".join(others) if any(others) else ""
        lines.append(plain.shorten(f"{len(others):,} more in Jupyter{names}", plain.LINE_WIDTH))
    return lines


def _captions(sheet: Images) -> list[str]:
    """Return a printable caption for every image, which is "" where none was given."""
    given = [plain.shorten(caption, 80) for caption in sheet.captions[: len(sheet.images)]]
    return given + [""] * (len(sheet.images) - len(given))
