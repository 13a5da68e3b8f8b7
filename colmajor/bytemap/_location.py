"""Where the bytes of one element are."""

from dataclasses import dataclass

from colmajor._text import counted, printable


@dataclass(frozen=True, repr=False)
class Location:
    """The answer of `cm.locate`.

    Attributes
    ----------
    offset, length : int
        The bytes. For an array, `offset` counts from its first element.
    exact : bool
        True if these are the element's own bytes; False if they only hold it, as a
        compressed chunk does.
    note : str
        How the offset comes about, or what the bytes are if they are not exact.
    """

    offset: int
    length: int
    exact: bool = True
    note: str = ""

    def __repr__(self) -> str:
        place = f"{counted(self.length, 'byte')} at offset {self.offset} ({self.offset:#x})"
        return f"{place}: {printable(self.note)}" if self.note else place
