"""The map of a file: which bytes hold which dataset."""

import math
from dataclasses import dataclass, replace

from colmajor._text import byte_size, counted
from colmajor.hdf5._survey._datatype import is_indirect
from colmajor.hdf5._survey._probe import Chunk, Probe
from colmajor.hdf5._survey._storage import Storage
from colmajor.storage import Fields, Span

_MOST_SPANS = 64
_FIRST_BYTES = 16
_INDEX_ENTRIES = 1_500_000  # to visit in all, for counting chunks: about half a second


@dataclass
class Footprint:
    """What one dataset takes up. None stands for too many chunks to count."""

    stored: int | None = 0
    written: int | None = 0  # chunks
    block: tuple[int, int] | None = None
    chunks: tuple[Chunk, ...] = ()


class FileMap:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._spans: list[Span] = []
        self._entries_left = _INDEX_ENTRIES
        self._unmapped = 0  # chunks
        self._uncounted = False
        self.problems: list[str] = []

    def add(self, path: str, storage: Storage, most_chunks: int) -> Footprint:
        """Put a dataset on the map."""
        if storage.layout == "chunked":
            footprint = self._add_chunks(path, storage, most_chunks)
        else:
            footprint = Footprint(block=storage.block())
        if footprint.block:
            offset, footprint.stored = footprint.block
            what = counted(storage.size, "pointer" if is_indirect(storage.type) else "element")
            order = " in C order" if len(storage.shape) > 1 else ""
            inside = ", inside the object header" if storage.layout == "compact" else ""
            self._mark(path, offset, footprint.stored, what + order + inside)
        return footprint

    def _add_chunks(self, path: str, storage: Storage, most: int) -> Footprint:
        affordable = storage.counting_cost <= self._entries_left
        chunks = tuple(storage.chunks(most, search=affordable))
        for chunk in chunks:
            how = ", ".join(storage.applied(chunk)) or "unfiltered"
            self._mark(
                path, chunk.offset, chunk.length, f"the chunk at {list(chunk.corner)}, {how}"
            )
        if len(chunks) == math.prod(storage.grid):
            return Footprint(sum(chunk.length for chunk in chunks), len(chunks), chunks=chunks)
        if not affordable:
            self._uncounted = True
            return Footprint(None, None, chunks=chunks)
        self._entries_left -= storage.counting_cost
        written = storage.dataset.get_num_chunks()
        self._unmapped += written - len(chunks)
        return Footprint(storage.dataset.get_storage_size(), written, chunks=chunks)

    def _mark(self, path: str, offset: int, length: int, meaning: str) -> None:
        span = Span(
            offset, length, path, meaning, self._probe.read(offset, min(length, _FIRST_BYTES))
        )
        missing = min(length, offset + length - self._probe.superblock.file_size)
        if missing > 0:
            cause = f"cut off: the file lacks {byte_size(missing)} of {meaning}"
            span = replace(span, meaning=cause, damaged=True)
            if not (self.problems and self.problems[-1].startswith(f"{path}: ")):
                self.problems.append(f"{path}: {cause}")
        self._spans.append(span)

    def fields(self, *, covers_all_datasets: bool) -> Fields:
        """The spans in the order of the file, with the gaps between them named too."""
        superblock = self._probe.superblock
        data = sorted(self._spans, key=lambda span: span.offset)
        unmapped = self._unmapped + max(0, len(data) - _MOST_SPANS)
        complete = covers_all_datasets and not unmapped and not self._uncounted
        filler = ("metadata", "headers, indexes, heaps and free space")
        if not complete:
            filler = ("the rest", "metadata, and data that is not mapped here")

        spans = [Span(0, superblock.start, "user block", "see above")] if superblock.start else []
        spans.append(Span(superblock.start, superblock.length, "superblock", "see above"))
        end = superblock.start + superblock.length
        for span in [*data[:_MOST_SPANS], None]:
            start = min(span.offset, superblock.file_size) if span else superblock.file_size
            if start > end:
                spans.append(Span(end, start - end, *filler))
            if span:
                spans.append(span)
                end = max(end, span.offset + span.length)
        omitted = counted(unmapped, "more piece") + " of data" if unmapped else ""
        if self._uncounted:
            omitted = "more chunks than there was time to count"
        return Fields("Where the data lies", tuple(spans), omitted)
