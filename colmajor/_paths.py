"""Paths as people write them."""

import os
from pathlib import Path

StrPath = str | os.PathLike[str]


def as_path(path: StrPath) -> Path:
    """Every public function passes its paths through here, so `~` works everywhere."""
    # Unlike Path.expanduser, this leaves a file called "~draft.npy" alone.
    return Path(os.path.expanduser(path))
