"""Compare two Caffe databases by their records. Their files differ even when those are the same."""

import heapq
import itertools
from pathlib import Path

from colmajor import caffe
from colmajor._text import counted
from colmajor.storage import RecordStore
from colmajor.tools._difference import Difference
from colmajor.tools._values import Advance

_MOST_RECORDS = 10  # that are kept and shown; the rest are only counted


def diff_records(paths: tuple[Path, Path], names: tuple[str, str], advance: Advance) -> Difference:
    members: dict[str, Difference] = {}
    keys = unequal = 0
    with caffe.FORMAT.open(paths[0]) as a, caffe.FORMAT.open(paths[1]) as b:
        assert isinstance(a, RecordStore)
        assert isinstance(b, RecordStore)
        # Both come in the order of their keys, so one pass pairs them up.
        records = heapq.merge(
            ((key, 0, value) for key, value in a.records()),
            ((key, 1, value) for key, value in b.records()),
        )
        for key, group in itertools.groupby(records, lambda record: record[0]):
            values = {side: value for _, side, value in group}
            keys += 1
            if values.get(0) != values.get(1):
                unequal += 1
                if unequal <= _MOST_RECORDS:
                    name = b"/".join(key).decode("utf-8", "surrogateescape")
                    members[name] = _compare(a, values, names)
            advance(len(values.get(0, b"")))
        left = [
            f"not compared in {name}: {what}"
            for name, store in zip(names, (a, b), strict=True)
            for what in store.unread()
        ]
    notes = [f"not the same in {unequal:,} of {counted(keys, 'record')}"] if unequal else []
    return Difference(
        names,
        identical=not unequal and not left,
        values_equal=None if left and not unequal else not unequal,
        unequal_count=unequal,
        members=members,
        notes=(*notes, *left),
    )


def _compare(store: RecordStore, values: dict[int, bytes], names: tuple[str, str]) -> Difference:
    if len(values) == 1:
        return Difference(names, identical=False, notes=(f"only in {names[min(values)]}",))
    fields, notes = store.contrast(values[0], values[1])
    return Difference(names, identical=False, fields=fields, notes=notes)
