"""Types of arguments that several commands share."""

import argparse
import re
import sys
from typing import TypeAlias

# What `add_commands` receives. argparse keeps the class private.
Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}


def byte_count(text: str) -> int:
    """Read a number of bytes as hexdump does.

    >>> [byte_count(text) for text in ("128", "0x80", "0200", "4k", "2MiB", "2MB")]
    [128, 128, 128, 4096, 2097152, 2000000]
    """
    match = re.fullmatch(r"(0x[0-9a-f]+|0[0-7]*|[1-9][0-9]*)(?:([kmgt])(ib|b)?)?", text.lower())
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is no number of bytes, such as 128, 0x80 or 4K")
    digits, prefix, suffix = match.groups("")
    base = 16 if digits.startswith("0x") else 8 if digits.startswith("0") else 10
    unit = 1000 ** list(_UNITS).index(prefix) if suffix == "b" else _UNITS[prefix]
    count: int = int(digits, base) * unit
    if count > sys.maxsize:
        raise argparse.ArgumentTypeError(f"{text!r} is more bytes than any file holds")
    return count
