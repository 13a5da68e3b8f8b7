"""Image files inside a Datum, as `convert_imageset --encoded` stores them."""

import io
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from colmajor.errors import FormatError

# Only what OpenCV reads too. Some of Pillow's other readers start outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM")
MAX_PIXELS = 1 << 26  # 8192 × 8192
_TRUSTED_PIXELS = 1 << 22  # allocated on a header's word alone: 2048 × 2048
_BEST_RATIO = 1032  # pixels a byte beyond that: deflate's best, which a blank grey PNG approaches


def decode_picture(content: bytes, origin: str) -> NDArray[Any]:
    """Channels × height × width, in OpenCV's order of colours: grey, BGR or BGRA."""
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            picture: Image.Image = Image.open(io.BytesIO(content), formats=_FORMATS)
        if picture.width * picture.height > MAX_PIXELS:
            raise ValueError(f"it has more than {MAX_PIXELS:,} pixels")
        if picture.width * picture.height > max(_TRUSTED_PIXELS, _BEST_RATIO * len(content)):
            size = f"{picture.height:,} × {picture.width:,} pixels"
            raise ValueError(f"its header promises {size}, too many for {len(content):,} bytes")
        if picture.mode == "1":
            picture = picture.convert("L")
        elif picture.mode not in ("L", "I;16", "I", "F"):
            picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
        pixels = np.asarray(picture)
    except UnidentifiedImageError:
        cause = f"it is marked as encoded, but its data is none of {', '.join(_FORMATS)}"
        raise FormatError(origin, cause) from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's readers trip over damage in many ways, TypeError included
        raise FormatError(origin, f"its encoded image cannot be decoded: {error}") from None
    if pixels.ndim == 2:
        return pixels[np.newaxis].copy()
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[[2, 1, 0, 3][: pixels.shape[2]]])
