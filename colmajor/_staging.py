"""Make a file appear whole or not at all: write beside it, sync, then rename."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def staged(target: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield a path to build `target` at. If the block ends well, it is synced and moved in."""
    if os.path.lexists(target) and not overwrite:
        raise FileExistsError(errno.EEXIST, "already exists, and is not overwritten", str(target))
    workshop = target.with_name(f".{target.name}.partial")
    shutil.rmtree(workshop, ignore_errors=True)
    workshop.mkdir()
    try:
        draft = workshop / target.name
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        shutil.rmtree(workshop, ignore_errors=True)
