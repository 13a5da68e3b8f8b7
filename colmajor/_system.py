"""What every part asks of the machine: paths, limits on memory, and a progress bar."""

import errno
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from tqdm import tqdm

StrPath = str | os.PathLike[str]

# How much a file may ask of us. Each limit is far above anything real; past it, FormatError.
MAX_HEADER_BYTES = 1 << 20  # a .npy header
MAX_RANK = 64  # NumPy's own limit
MAX_NESTING = 32  # dtypes within dtypes, groups within a model
MAX_DECOMPRESSED_BYTES = 16 << 30  # one compressed stream that is decompressed into memory

# Windows keeps these names for devices, with any suffix, so no file or folder can have one.
WINDOWS_DEVICE = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(?=\.|$)")

# One letter would be a drive of Windows. A `Path` has made one slash of the two.
_URL = re.compile(r"([a-z][a-z0-9+.-]+:)[/\\]", re.IGNORECASE)


def as_path(path: StrPath) -> Path:
    """Return a `Path` with `~` expanded. Every public function passes its paths through here."""
    text = os.path.expanduser(path)  # unlike Path.expanduser, it leaves "~draft.npy" alone
    url = _URL.match(text)
    if url and not os.path.isdir(url[1]):
        cause = "a URL, but colmajor works on local files: download or mount it, and give its path"
        raise OSError(errno.EPROTONOSUPPORT, cause, text)
    return Path(text)


def progress(total: int | None, label: str, unit: str = "B") -> "tqdm[NoReturn]":
    """Return a progress bar to use in a `with` block.

    It shows itself only after a second, so quick calls and nbval see none.
    """
    from tqdm import tqdm

    if sys.platform == "emscripten":
        tqdm.monitor_interval = 0  # a browser cannot start its thread
    ipython = sys.modules.get("IPython")
    in_notebook = hasattr(ipython and ipython.get_ipython(), "kernel")
    return tqdm(
        total=total,
        desc=label,
        unit=unit,
        unit_scale=unit == "B",
        delay=1,
        leave=False,
        # Jupyter tints standard error red, and the tint stays when the bar is wiped.
        file=sys.stdout if in_notebook else sys.stderr,
        disable=not (in_notebook or sys.stderr.isatty()),  # a log or a pipe gets no bar
    )
