"""Name the slips that end in an exception, whose own message would not help a beginner."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from colmajor.course._verdict import Mistake


class Slip(NamedTuple):
    """A known mistake, recognised by some words of the exception that it leads to."""

    words: str
    headline: str
    detail: str


@contextmanager
def explained(*known: Slip) -> Iterator[None]:
    """Put the first `known` slip to fit in front of what `Trial.call` says of an exception."""
    try:
        yield
    except Mistake as mistake:
        for slip in known:
            if slip.words in mistake.detail:
                raise Mistake(slip.headline, f"{slip.detail}\n{mistake.detail}") from None
        raise
