import errno
import os
import pickle
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping

import lmdb
import numpy as np
import pytest
from PIL import Image
from support.caffe_oracle import (
    ProtoDatum,
    annotated,
    both_backends,
    expected_records,
    needs_linux,
    needs_plyvel,
    open_lmdb,
    python,
    random_set,
    read_records,
    save_set,
    snapshot,
    write_records,
)
from support.formats import assert_refused_on_every_route
from support.wine import not_under_wine

import colmajor as cm

IMAGES, LABELS = random_set(300, 28, 28)
RECORDS = expected_records(IMAGES, LABELS)
SMALL_TABLES = {"write_buffer_size": 1 << 16}  # so that LevelDB has tables as well as a log
has_lmdb_1 = pytest.mark.skipif(not hasattr(lmdb.Environment, "lib_version"), reason="old lmdb")
makes_lmdb_1 = [has_lmdb_1, not_under_wine("LMDB 1 is denied access to its own new file")]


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


@needs_linux("a way to replace an open file")
@both_backends
def test_an_overwritten_database_is_new_only_to_new_readers(db, backend, tmp_path):
    images, labels = random_set(5, seed=1)
    with cm.caffe.open(db) as old:
        files = save_set(tmp_path, images, labels)
        cm.caffe.convert_mnist(*files, db, backend=backend, overwrite=True)
        with cm.caffe.open(db) as new:
            assert contents(new) == expected_records(images, labels)
        assert contents(old) == RECORDS


@needs_linux("a way to replace an open file")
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
    with open_lmdb(db), cm.caffe.open(db / "data.mdb") as database:
        assert contents(database) == RECORDS


@pytest.mark.parametrize("options", [{}, pytest.param({"lib_version": 1}, marks=makes_lmdb_1)])
def test_lmdb_trees_of_every_shape(tmp_path, options):
    generator = np.random.default_rng(0)
    records = {
        generator.bytes(1 + n % 200): ProtoDatum(data=generator.bytes(n * 3)).SerializeToString()
        for n in range(2000)
    }
    db = write_records(tmp_path / "db", records, **options)
    with open_lmdb(db, map_size=1 << 26) as env:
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


@pytest.mark.parametrize(
    "value",
    [
        *(b"a", b"hi", b"\x0a\x02\x0a\x00", b"\x80\x04pickle"),
        pytest.param(b"\x0a\x03cat\x10\x07", id="a name and a number"),
        pytest.param(b"\x0a\x07\x08\x01\x10\x02\x22\x01\x09", id="Caffe2's TensorProtos"),
    ],
)
def test_values_that_are_not_datums(tmp_path, value):
    with cm.caffe.open(write_records(tmp_path / "db", {b"key": value})) as database:
        assert list(database) == ["key"]
        assert "key" in database
        with pytest.raises(cm.FormatError, match="db, record 'key': not a Caffe Datum"):
            database["key"]


def test_an_annotated_datum_gives_its_picture_and_keeps_its_bytes(tmp_path):
    record = annotated(RECORDS[b"00000007"], 3)
    with cm.caffe.open(write_records(tmp_path / "db", {b"key": record})) as database:
        datum = pickle.loads(pickle.dumps(database["key"]))
    assert (datum.height, datum.label, bytes(datum)) == (28, LABELS[7], record)
    np.testing.assert_array_equal(datum.array, IMAGES[7:8])
    np.testing.assert_array_equal(cm.caffe.Datum.from_bytes(record).array, IMAGES[7:8])


@pytest.mark.parametrize("name", ["data.mdb", "CURRENT"])
def test_a_git_lfs_pointer_is_named(tmp_path, name):
    (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")
    for path in (tmp_path, tmp_path / name):
        with pytest.raises(cm.FormatError, match=f"{name}.*Git LFS"):
            cm.caffe.open(path)
    assert "Git LFS" in str(cm.inspect(tmp_path))


@both_backends
def test_what_file_browsers_leave_is_ignored(db, backend, tmp_path):
    for name in [*(f"._{file.name}" for file in db.iterdir()), ".DS_Store", "Desktop.ini"]:
        (db / name).write_bytes(b"\0\5\26\7")
    with cm.caffe.open(db) as database:
        assert contents(database) == RECORDS
    files = save_set(tmp_path, IMAGES[:2], LABELS[:2])
    assert cm.caffe.convert_mnist(*files, db, backend=backend, overwrite=True) == 2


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


def cut(file, length):
    file.write_bytes(file.read_bytes()[:length])


@needs_plyvel
@pytest.mark.parametrize(
    ("pattern", "harm", "cause"),
    [
        ("*.log", lambda file: cut(file, -1), r"\.log is cut off"),
        ("*.log", lambda file: cut(file, 3), r"\.log is cut off"),
        ("*.log", lambda file: cut(file, 1 << 15), r"\.log is cut off"),
        ("*.log", lambda file: file.unlink(), r"\.log, which .* is missing"),
        ("MANIFEST-*", lambda file: cut(file, -9), r"MANIFEST-\d+ is cut off"),
        ("MANIFEST-*", lambda file: cut(file, 50), r"\.log, which .* is missing"),
    ],
    ids=["in a record", "in a header", "at a block", "no log", "manifest", "between its entries"],
)
def test_a_leveldb_that_has_lost_records_says_so(tmp_path, monkeypatch, pattern, harm, cause):
    import plyvel

    monkeypatch.chdir(tmp_path)
    with plyvel.DB(str(db := tmp_path / "db"), create_if_missing=True) as store:
        for key, value in RECORDS.items():
            store.put(key, value)
            if key == b"00000199":
                store.compact_range()  # which leaves a table, and starts a new log
    twin = shutil.copytree(db, tmp_path / "twin")
    for folder in (db, twin):
        harm(max(folder.glob(pattern)))
    with pytest.raises(cm.FormatError, match=cause):
        cm.caffe.open(db)
    assert re.search(cause, str(cm.inspect(db)))
    cm.convert(db, "left.lmdb", leave_out=":damage")
    with cm.caffe.open("left.lmdb") as database:
        assert contents(database).items() < RECORDS.items()
    assert_refused_on_every_route(db, "images", cm.read("left.lmdb"), cause)


@pytest.mark.parametrize("earlier", [1, 2])  # so that each meta page is the latest once
def test_an_lmdb_that_is_being_written_gives_one_state_or_an_error(tmp_path, monkeypatch, earlier):
    monkeypatch.chdir(tmp_path)  # on Windows, the lmdb library takes only a name in ASCII
    with lmdb.open(".", map_size=1 << 24, sync=False) as env:

        def commit(label):
            value = bytes(cm.caffe.Datum.from_array(np.zeros((20, 20), "u1"), label))
            with env.begin(write=True) as change:
                for number in range(50):
                    change.put(b"%08d" % number, value)

        for label in range(earlier):
            commit(label)
        os.utime(tmp_path / "data.mdb", (0, 0))  # the next commit may come within one tick
        with cm.caffe.open(tmp_path) as db:
            lazy = cm.dask_array(tmp_path, dataset="labels", memory=40)
            pending = env.begin(write=True)
            pending.put(b"00000000", b"")
            assert db["00000000"].label == earlier - 1
            pending.abort()
            commit(7)
            with pytest.raises(cm.FormatError, match="changed while it was open"):
                db["00000049"]
        with pytest.raises(cm.FormatError, match="changed"):
            lazy.compute()
        assert set(cm.read(tmp_path, dataset="labels")) == {7}


AFTER_A_FORK = """
import faulthandler, multiprocessing, os, sys, plyvel, colmajor as cm

def work():
    faulthandler.dump_traceback_later(60, exit=True)
    cm.caffe.convert_mnist("images", "labels", "new", backend="leveldb")
    with cm.caffe.open("db") as db:
        print(len(db), db["00000007"].label, flush=True)
    left_open = inherited if "inherited" in globals() else cm.caffe.open("db")
    print(sum(datum.label for datum in left_open.values()), flush=True)

with plyvel.DB("other", create_if_missing=True) as other:
    other.compact_range()  # starts LevelDB's thread
if sys.argv[1] == "inherit":
    inherited = cm.caffe.open("db")
worker = multiprocessing.get_context("fork").Process(target=work)
worker.start()
worker.join()
sys.exit(worker.exitcode)
"""


@needs_linux("fork")
@needs_plyvel
@pytest.mark.parametrize("how", ["inherit", "import late"])
def test_a_forked_worker_reads_and_writes_leveldb(tmp_path, how):
    images, labels = random_set(24, 900, 900)  # a log so long that opening it starts a compaction
    save_set(tmp_path, images[:8], labels[:8])
    records = expected_records(images, labels)
    write_records(tmp_path / "db", records, "leveldb", write_buffer_size=1 << 28)
    (scratch := tmp_path / "scratch").mkdir()
    # The output is complete only once every process that could write to it has ended.
    result = python(AFTER_A_FORK, how, cwd=tmp_path, env={**os.environ, "TMPDIR": str(scratch)})
    assert (result.stdout, result.stderr) == (f"24 {labels[7]}\n{labels.sum()}\n", "")
    assert read_records(tmp_path / "new") == expected_records(images[:8], labels[:8])
    assert not list(scratch.iterdir())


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
