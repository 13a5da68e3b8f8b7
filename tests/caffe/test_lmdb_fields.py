"""The names of an LMDB's bytes, against what the LMDB library says of the same file."""

import lmdb
import numpy as np
import pytest
from support.wine import not_under_wine

from colmajor.caffe._document import DatabaseDocument

VERSIONS = [
    {"lib_version": 0},
    pytest.param({"lib_version": 1}, marks=not_under_wine("LMDB 1 is denied access")),
]


@pytest.mark.parametrize("version", VERSIONS if hasattr(lmdb.Environment, "lib_version") else [{}])
def test_fields_tile_the_file_and_agree_with_the_library(tmp_path, monkeypatch, version):
    monkeypatch.chdir(tmp_path)  # on Windows, the lmdb library takes only a name in ASCII
    rng = np.random.default_rng(0)
    sizes = [40_001, *[1001] * 40]  # the first overflows
    records = {f"key {n}": b"\xff" + rng.bytes(size) for n, size in enumerate(sizes)}
    with lmdb.open(".", map_size=2**22, max_dbs=1, **version) as env:
        named = env.open_db(b"more")
        for key, value in records.items():  # each commit leaves old pages behind
            with env.begin(write=True) as transaction:
                transaction.put(key.encode(), value)
        with env.begin(write=True) as transaction:
            transaction.put(b"one", large := b"\xff" * 40_000, db=named)
        stat, info = env.stat(), env.info()
    content = (tmp_path / "data.mdb").read_bytes()
    fields, offset = {}, 0
    with DatabaseDocument(tmp_path) as document:
        while offset < (info["last_pgno"] + 1) * stat["psize"]:
            span, _, _ = document.field_at(offset)
            assert span.offset == offset
            assert document.field_at(offset + span.length - 1)[0] == span
            name = span.name.replace("more\\x00", "more")  # LMDB 1.0 ends a database's name so
            fields[name] = content[offset : offset + span.length]
            offset += span.length
    for key, value in (records | {"more/one": large}).items():
        assert fields[f"key of record {key!r}"] == key.removeprefix("more/").encode()
        assert fields[f"value of record {key!r}"] == value
    numbers = {name: int.from_bytes(data, "little") for name, data in fields.items()}
    meta = f"of meta page {info['last_txnid'] % 2}"
    for name in ("depth", "branch_pages", "leaf_pages", "overflow_pages", "entries"):
        assert numbers[f"main tree's {name.replace('_', ' ')} {meta}"] == stat[name]
    assert numbers[f"map size {meta}"] == info["map_size"]
    assert numbers[f"page size {meta}"] == stat["psize"]
    assert numbers[f"last page {meta}"] == info["last_pgno"]
    assert numbers[f"commit {meta}"] == info["last_txnid"]
    assert numbers["entries of the database 'more'"] == 1
    first = numbers["overflow page of record 'key 0'"]
    assert numbers[f"length of overflow page {first}"] == stat["overflow_pages"]
    assert numbers.get("length of record 'key 0'", stat["overflow_pages"]) == stat["overflow_pages"]
    assert any("holds no record" in name for name in fields)
