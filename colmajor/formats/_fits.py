"""FITS, the format of astronomy: units of a header and data, each padded to blocks of 2,880 bytes.

A header is cards of 80 characters, such as ``NAXIS1  =  300 / a comment``, up to the card ``END``.
The first unit begins with ``SIMPLE``, and each extension with ``XTENSION``.

================  ==========================================================================
BITPIX            an element's bits: 8 (unsigned), 16, 32, 64, or for floats -32 and -64
NAXIS, NAXISn     the number of axes and their lengths, the fastest first
PCOUNT, GCOUNT    the data has GCOUNT × (PCOUNT + the product of the lengths) elements
BSCALE, BZERO     value = stored × BSCALE + BZERO. Half of the range as BZERO changes the sign
BLANK             the stored integer that stands for a missing value
================  ==========================================================================

Elements are big-endian. As in Astropy, the shape is the lengths in reverse, so the order is C.

A unit is called by its EXTNAME, and the first otherwise "PRIMARY". A name that comes again gets its
EXTVER, as "SCI,2", and a unit with no name of its own gets its number. The other cards are the
image's attributes, or the file's if the first unit has no image.
"""

import math
import re
from contextlib import suppress
from typing import Any

from colmajor.formats._interface import Array, Contents, Field, register

_BLOCK_BYTES, _CARD_BYTES = 2880, 80
_MAX_CARDS, _MAX_AXES, _MAX_TEXT = 200_000, 999, 10_000
_NOTES = "COMMENT", "HISTORY"
_DTYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
_OTHER_SIGN = {(8, -128): "i1", (16, 2**15): "u2", (32, 2**31): "u4", (64, 2**63): "u8"}
# These describe the stored array, and would be wrong beside a converted one.
_LAYOUT = re.compile(
    r"SIMPLE|XTENSION|EXTEND|EXTNAME|BITPIX|NAXIS\d*|[PG]COUNT|BSCALE|BZERO|CHECKSUM|DATASUM"
)
_CARD = re.compile(r"(?:HIERARCH ([^=]+)=|(.{8})= ?|(CONTINUE))\s*(?:'((?:[^']|'')*)'|([^/]*))")


@register("FITS", lambda start: start.startswith(b"SIMPLE  ="))
def read_fits(file: Any) -> Contents:
    """Read the header of each unit, and step over its data."""
    arrays: dict[str, Array | str] = {}
    fields: list[Field] = []
    attributes, number, start = None, 0, 0
    while begin := file.read(_BLOCK_BYTES).rstrip(b"\0 "):
        if number and not b"XTENSION".startswith(begin[:8]):
            arrays[str(number)] = f"the bytes from {start:,} on are no unit of FITS"
            break
        file.seek(start)
        header = _read_header(file, fields)
        offset = _padded(file.tell())
        lengths = [_count(header, f"NAXIS{axis + 1}") for axis in range(_count(header, "NAXIS"))]
        if header.get("BITPIX") not in _DTYPES:
            raise ValueError(f"the BITPIX of unit {number} is {header.get('BITPIX')}")
        is_groups = header.get("GROUPS") is True and lengths[:1] == [0]
        count = math.prod(lengths[is_groups:]) if lengths else 0
        count = _count(header, "GCOUNT", 1) * (_count(header, "PCOUNT", 0) + count)
        nbytes = count * abs(header["BITPIX"]) // 8
        start = file.seek(_padded(offset + nbytes))

        name = str(header.get("EXTNAME") or number or "PRIMARY")
        choices = name, f"{name},{header.get('EXTVER', 1)}", f"{name} #{number}"
        name = next(choice for choice in choices if choice not in arrays)
        kind = "random groups" if is_groups else header.get("XTENSION", "IMAGE")
        if header.get("ZIMAGE") is True:
            arrays[name] = "a compressed image, which is not read: `funpack` makes a plain one"
        elif kind != "IMAGE":
            arrays[name] = f"a table ({kind}), which is not read: Astropy can"
        elif lengths or number:
            arrays[name] = _image(header, offset, lengths[::-1] or [0])
        else:
            attributes = _attributes(header)
        if isinstance(arrays.get(name), str):
            fields.append(Field(name, offset, nbytes, "its data, which is not read"))
        number += 1
    return Contents(arrays, fields, attributes=attributes)


def _padded(offset: int) -> int:
    return offset + -offset % _BLOCK_BYTES


def _read_header(file: Any, fields: list[Field]) -> dict[str, Any]:
    """Return the values of the cards up to END, and add each card to `fields`.

    Cards with no value, such as HISTORY, become lines of one text.
    """
    header: dict[str, Any] = {}
    notes: dict[str, list[str]] = {}
    last = ""  # the key of the last value, which a CONTINUE card may go on with
    while True:
        offset, card = file.tell(), file.read(_CARD_BYTES).decode("latin-1")
        if len(card) < _CARD_BYTES or len(fields) >= _MAX_CARDS:
            raise ValueError(f"it has more than {_MAX_CARDS:,} cards, or a header has no END")
        key, match = card[:8].strip(" \0"), _CARD.match(card)
        fields.append(Field(key, offset, _CARD_BYTES, card[8:].strip(" =")))
        if key == "END":
            return header | {key: "\n".join(lines) for key, lines in notes.items()}
        before = str(header.get(last))
        goes_on = before.endswith("&") and len(before) < _MAX_TEXT
        if goes_on and match and match[3] and match[4] is not None:
            header[last] = before[:-1] + _value(match)
        elif match and (name := (match[1] or match[2] or "").strip()) and name not in _NOTES:
            # The first counts, as in Astropy, unless `fpack` put it there. None is lost.
            while name in header and header[name] != "COMPRESSED_IMAGE":
                name += f" #{len(fields)}"
            header[last := name] = _value(match)
        elif card.strip():
            line = card[8:] if key in (*_NOTES, "") else card
            notes.setdefault(key if key in _NOTES else "COMMENT", []).append(line.rstrip())


def _value(card: re.Match[str]) -> Any:
    """Return a card's text, truth value or number. Anything else stays as it is written."""
    if card[4] is not None:
        return card[4].replace("''", "'").rstrip()
    word = card[5].strip()
    for number in (int, float):
        with suppress(ValueError):
            return number(word.upper().replace("D", "E"))
    return {"T": True, "F": False}.get(word, word)


def _count(header: dict[str, Any], key: str, default: int | None = None) -> int:
    """Return the value of a card that must be a whole number, and not negative."""
    value = header.get(key, default)
    if not isinstance(value, int) or value < 0 or (key == "NAXIS" and value > _MAX_AXES):
        raise ValueError(f"its {key} is {value!r}")
    return value


def _attributes(header: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in header.items() if not _LAYOUT.fullmatch(key)}


def _image(header: dict[str, Any], offset: int, shape: list[int]) -> Array:
    """Return an image, with the dtype that Astropy gives its values."""
    bits, scale, add = header["BITPIX"], header.get("BSCALE", 1), header.get("BZERO", 0)
    if isinstance(scale, str) or isinstance(add, str):
        raise ValueError(f"its BSCALE and BZERO are {scale!r} and {add!r}")
    attributes, missing, dtype = _attributes(header), None, None
    if scale == 1 and (bits, add) in _OTHER_SIGN:
        dtype, add = _OTHER_SIGN[bits, add], int(add)
    else:
        if bits > 0 and isinstance(header.get("BLANK"), int):
            missing = attributes.pop("BLANK")
        if (scale, add, missing) != (1, 0, None):
            dtype = "f4" if bits in (8, 16, -32) else "f8"
    return Array(
        offset,
        shape,
        _DTYPES[bits],
        scale=None if scale == 1 else scale,
        add=add or None,
        missing=missing,
        value_dtype=dtype,
        attributes=attributes,
    )
