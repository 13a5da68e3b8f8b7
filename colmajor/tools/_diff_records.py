"""Compare two Caffe databases by their records. Their files differ even when those are the same."""

import heapq
import itertools
from contextlib import closing
from pathlib import Path

from colmajor._text import counted
from colmajor.caffe._database import key_text, open_store
from colmajor.caffe._datum import Datum
from colmajor.errors import FormatError
from colmajor.tools._difference import Difference
from colmajor.tools._values import Advance

_MOST_RECORDS = 10  # that are kept and shown; the rest are only counted
_DATUM_FIELDS = ("channels", "height", "width", "label", "encoded")


def diff_records(paths: tuple[Path, Path], names: tuple[str, str], advance: Advance) -> Difference:
    members: dict[str, Difference] = {}
    keys = unequal = 0
    with closing(open_store(paths[0])) as a, closing(open_store(paths[1])) as b:
        # Both come in the order of their keys, so one pass pairs them up.
        records = heapq.merge(
            ((key, 0, value) for key, value in a.items()),
            ((key, 1, value) for key, value in b.items()),
        )
        for key, group in itertools.groupby(records, lambda record: record[0]):
            values = {side: value for _, side, value in group}
            keys += 1
            if values.get(0) != values.get(1):
                unequal += 1
                if unequal <= _MOST_RECORDS:
                    members[key_text(key)] = _compare(values, names)
            advance(len(values.get(0, b"")))
    return Difference(
        names,
        identical=not unequal,
        values_equal=not unequal,
        unequal_count=unequal,
        members=members,
        notes=(f"not the same in {unequal:,} of {counted(keys, 'record')}",) if unequal else (),
    )


def _compare(values: dict[int, bytes], names: tuple[str, str]) -> Difference:
    if len(values) == 1:
        return Difference(names, identical=False, notes=(f"only in {names[min(values)]}",))
    try:
        a, b = map(Datum.from_bytes, values.values())
    except FormatError:
        return Difference(names, identical=False, notes=("the values differ; one is no Datum",))
    pairs = {name: (str(getattr(a, name)), str(getattr(b, name))) for name in _DATUM_FIELDS}
    fields = {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
    notes: tuple[str, ...] = ()
    if a.data != b.data or a.float_data.tobytes() != b.float_data.tobytes():
        notes = ("the pixels differ",)
    elif not fields:
        notes = ("the same Datum, written in other bytes",)
    return Difference(names, identical=False, fields=fields, notes=notes)
