import errno
import os
import pickle
import sys
import tempfile
from collections.abc import Mapping

import lmdb
import numpy as np
import pytest
from PIL import Image
from support.caffe_oracle import (
    ProtoDatum,
    both_backends,
    expected_records,
    needs_linux,
    needs_plyvel,
    python,
    random_set,
    read_records,
    save_set,
    snapshot,
    write_records,
)

import colmajor as cm

IMAGES, LABELS = random_set(300, 28, 28)
RECORDS = expected_records(IMAGES, LABELS)
SMALL_TABLES = {"write_buffer_size": 1 << 16}  # so that LevelDB has tables as well as a log
has_lmdb_1 = pytest.mark.skipif(not hasattr(lmdb.Environment, "lib_version"), reason="old lmdb")


@pytest.fixture
def db(tmp_path, backend):
    options = SMALL_TABLES if backend == "leveldb" else {}
    return write_records(tmp_path / "数据 db", RECORDS, backend, **options)


def contents(database):
    return {key.encode(errors="surrogateescape"): bytes(datum) for key, datum in database.items()}


def refuse(*arguments):
    raise OSError(errno.EXDEV, "not here")


@both_backends
def test_is_a_mapping(db):
    with cm.caffe.open(db) as database:
        assert isinstance(database, Mapping)
        assert len(database) == 300
        assert list(database) == [f"{index:08d}" for index in range(300)]
        assert [datum.label for datum in database.values()] == LABELS.tolist()
        np.testing.assert_array_equal(database["00000299"].array, IMAGES[299:])
        assert "00000007" in database
        assert not any(key in database for key in ("", "7", "00000300", "x" * 999, 7))
        with pytest.raises(KeyError, match="the first is '00000000'"):
            database[0]
        assert str(db.parent) not in repr(database)
        unfinished = iter(database.values())
        next(unfinished)
    with pytest.raises(ValueError, match="closed"):
        database["00000000"]
    with pytest.raises(ValueError, match="closed"):
        list(unfinished)


@both_backends
@pytest.mark.parametrize("missing", [(), ("link",), ("link", "symlink")])
def test_opens_twice_and_changes_nothing(db, tmp_path, monkeypatch, missing):
    for name in missing:
        monkeypatch.setattr(os, name, refuse)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    (db / "lock.mdb").unlink(missing_ok=True)
    before = snapshot(db)
    db.chmod(0o555)
    with cm.caffe.open(db) as first:
        with cm.caffe.open(db) as second:
            assert contents(second) == RECORDS
        assert contents(first) == RECORDS
    assert len(cm.caffe.open(db)) == 300  # never closed
    db.chmod(0o755)
    assert snapshot(db) == before
    assert not list(scratch.iterdir())


@needs_linux
@both_backends
def test_an_overwritten_database_is_new_only_to_new_readers(db, backend, tmp_path):
    images, labels = random_set(5, seed=1)
    with cm.caffe.open(db) as old:
        files = save_set(tmp_path, images, labels)
        cm.caffe.convert_mnist(*files, db, backend=backend, overwrite=True)
        with cm.caffe.open(db) as new:
            assert contents(new) == expected_records(images, labels)
        assert contents(old) == RECORDS


@needs_linux
@needs_plyvel
@pytest.mark.parametrize("backend", ["leveldb"])
def test_a_reader_on_symbolic_links_notices_an_overwrite(db, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "link", refuse)
    with cm.caffe.open(db) as old:
        cm.caffe.convert_mnist(*save_set(tmp_path, IMAGES, LABELS), db, overwrite=True)
        with pytest.raises(OSError, match="open it again"):
            old["00000000"]


@needs_plyvel
@pytest.mark.parametrize("backend", ["leveldb"])
def test_tables_orphaned_by_a_crash_are_not_written_to(db):
    highest = max(int(file.stem) for file in db.glob("0*"))
    for number in range(highest + 1, highest + 9):
        (db / f"{number:06d}.ldb").write_bytes(b"half a table")
    before = snapshot(db)
    with cm.caffe.open(db) as database:
        assert contents(database) == RECORDS
    assert snapshot(db) == before


@pytest.mark.parametrize("backend", ["lmdb"])
def test_opens_beside_the_lmdb_module_and_by_its_data_file(db):
    with lmdb.open(str(db)), cm.caffe.open(db / "data.mdb") as database:
        assert contents(database) == RECORDS


@pytest.mark.parametrize("options", [{}, pytest.param({"lib_version": 1}, marks=has_lmdb_1)])
def test_lmdb_trees_of_every_shape(tmp_path, options):
    generator = np.random.default_rng(0)
    records = {
        generator.bytes(1 + n % 200): ProtoDatum(data=generator.bytes(n * 3)).SerializeToString()
        for n in range(2000)
    }
    db = write_records(tmp_path / "db", records, **options)
    with lmdb.open(str(db), map_size=1 << 26) as env:
        for part in range(3):  # more commits, so that each meta page has its turn
            with env.begin(write=True) as transaction:
                for key in list(records)[part::9]:
                    transaction.delete(key)
                    del records[key]
            with cm.caffe.open(db) as database:
                assert contents(database) == records
        assert env.stat()["depth"] >= 2
    with cm.caffe.open(db) as database:
        assert [bytes(database[key]) for key in database] == [records[k] for k in sorted(records)]


@both_backends
def test_can_be_sent_to_another_process(db):
    with cm.caffe.open(db) as database:
        parcel = pickle.dumps(database)
    with pickle.loads(parcel) as database:
        assert contents(database) == RECORDS


@both_backends
def test_empty(tmp_path, backend):
    with cm.caffe.open(write_records(tmp_path / "db", {}, backend)) as database:
        assert (len(database), list(database), database.get("0")) == (0, [], None)


@pytest.mark.parametrize("value", [b"a", b"hi", b"\x0a\x02\x0a\x00", b"\x80\x04pickle"])
def test_values_that_are_not_datums(tmp_path, value):
    with cm.caffe.open(write_records(tmp_path / "db", {b"key": value})) as database:
        assert list(database) == ["key"]
        assert "key" in database
        with pytest.raises(cm.FormatError, match="db, record 'key': not a Caffe Datum"):
            database["key"]


def test_what_is_not_a_database(tmp_path):
    with pytest.raises(FileNotFoundError):
        cm.caffe.open(tmp_path / "missing")
    with pytest.raises(cm.FormatError, match="not a database"):
        cm.caffe.open(tmp_path)
    assert not list(tmp_path.iterdir())
    (tmp_path / "data.mdb").write_bytes(bytes(9000))
    with pytest.raises(cm.FormatError, match="magic"):
        cm.caffe.open(tmp_path)


def test_leveldb_without_plyvel(tmp_path, monkeypatch):
    (tmp_path / "CURRENT").write_text("MANIFEST-000002\n")
    monkeypatch.setitem(sys.modules, "plyvel", None)
    with pytest.raises(ImportError, match="LevelDB needs plyvel"):
        cm.caffe.open(tmp_path)


@pytest.mark.parametrize("backend", ["lmdb"])
def test_a_cut_off_or_damaged_lmdb_raises_and_never_crashes(db):
    whole = (db / "data.mdb").read_bytes().rstrip(b"\0")
    for length in (30, 4096, 8192, len(whole) // 2, len(whole) - 1):
        (db / "data.mdb").write_bytes(whole[:length])
        with pytest.raises(cm.FormatError, match="cut off"), cm.caffe.open(db) as database:
            contents(database)
    generator, refused = np.random.default_rng(0), 0
    for _ in range(150):
        damaged = bytearray(whole)
        at = 4096 * generator.integers(5) + generator.integers(160 if _ % 2 else 24)
        damaged[at] = generator.integers(256)
        (db / "data.mdb").write_bytes(damaged)
        try:
            with cm.caffe.open(db) as database:
                assert len(contents(database)) == len(database)
        except cm.FormatError:
            refused += 1
    assert refused > 10


@needs_plyvel
@pytest.mark.parametrize("backend", ["leveldb"])
@pytest.mark.parametrize("harm", ["flip", "remove"])
def test_a_damaged_leveldb_raises_rather_than_losing_records(db, harm):
    table = min(db.glob("*.ldb"))
    content = bytearray(table.read_bytes())
    content[9000] ^= 1
    table.write_bytes(content) if harm == "flip" else table.unlink()
    with pytest.raises(cm.FormatError) as caught, cm.caffe.open(db) as database:
        contents(database)
    assert "colmajor-leveldb" not in str(caught.value)


@both_backends
def test_a_database_left_open_at_exit_leaves_no_files(db, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    script = (
        "import sys, colmajor as cm; keys = iter(cm.caffe.open(sys.argv[1])); print(next(keys))"
    )
    result = python(script, db, env={**os.environ, "TMPDIR": str(scratch)})
    assert (result.stdout, result.stderr) == ("00000000\n", "")
    assert not list(scratch.iterdir())


@pytest.mark.parametrize(
    "name", ["fashion100_lmdb", pytest.param("caffe_mnist_test_leveldb", marks=needs_plyvel)]
)
def test_caffes_own_databases(corpus, name):
    with cm.caffe.open(corpus / "caffe" / name) as database:
        assert contents(database) == read_records(corpus / "caffe" / name)


@pytest.mark.parametrize("name", ["colour_lmdb", "encoded_lmdb"])
def test_caffes_colour_images(corpus, name):
    with cm.caffe.open(corpus / "caffe" / name) as database:
        assert [datum.label for datum in database.values()] == [0, 300, 7]
        for number, datum in enumerate(database.values()):
            rgb = np.asarray(Image.open(corpus / "caffe" / "pictures" / f"p{number}.png"))
            np.testing.assert_array_equal(datum.array, rgb.transpose(2, 0, 1)[::-1], strict=True)
