"""Helpers that several test modules import."""

import os
from pathlib import Path


def corpus_files(*patterns):
    """Corpus files to parametrise over. With no corpus there are none, and the test skips."""
    folder = os.environ.get("COLMAJOR_CORPUS")
    if not folder:
        return []
    return sorted(path for pattern in patterns for path in Path(folder).resolve().glob(pattern))
