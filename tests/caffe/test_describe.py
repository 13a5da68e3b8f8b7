from collections import Counter

import numpy as np
import pytest
from support import corpus_files
from support.caffe_oracle import (
    ProtoDatum,
    both_backends,
    expected_records,
    random_set,
    write_records,
)

import colmajor as cm
from colmajor.caffe import _describe
from colmajor.caffe._describe import describe, recognises

IMAGES, LABELS = random_set(50, 28, 28)
LABELS %= 12
RECORDS = expected_records(IMAGES, LABELS)


@both_backends
def test_counts_labels_images_and_one_record(tmp_path, backend):
    db = write_records(tmp_path / "db", RECORDS, backend)
    assert recognises(db)
    description = describe(db)
    histogram, sheet, record = description.sections
    assert not description.problems
    assert description.facts["records"] == "50"
    assert description.facts["images"] == "1 × 28 × 28 uint8"
    assert list(histogram.counts.items()) == [
        (str(label), count) for label, count in sorted(Counter(LABELS.tolist()).items())
    ]
    np.testing.assert_array_equal(sheet.images, IMAGES[:20])
    assert sheet.captions == tuple(map(str, LABELS[:20]))
    assert [span.name for span in record.spans] == ["channels", "height", "width", "data", "label"]
    end = 0
    for part in (part for span in record.spans for part in span.children):
        assert part.offset == end
        assert RECORDS[b"00000000"][end:].startswith(part.data)
        end += part.length
    assert end == len(RECORDS[b"00000000"])
    assert "784 = 16 + 6×128" in str(cm.inspect(db))
    assert str(tmp_path) not in cm.inspect(db)._repr_html_()


@both_backends
def test_a_large_database_says_what_was_left_out(tmp_path, backend, monkeypatch):
    monkeypatch.setattr(_describe, "_MOST_RECORDS", 30)
    description = describe(write_records(tmp_path / "db", RECORDS, backend))
    assert description.facts["records"] == ("50" if backend == "lmdb" else "at least 30")
    assert description.sections[0].title == "Labels of the first 30 records"


def test_floats_colours_and_strangers_together(tmp_path):
    datums = [
        ProtoDatum(channels=1, height=1, width=30, float_data=[-1, np.nan] + [1] * 28, label=-2),
        ProtoDatum(channels=3, height=1, width=1, data=b"\x01\x02\x03"),
        ProtoDatum(channels=1, height=9, width=9, data=b"short"),
    ]
    records = {b"\x1b%d" % n: datum.SerializeToString() for n, datum in enumerate(datums)}
    db = write_records(tmp_path / "db", {**records, b"<script>": b"a"})
    description = describe(db)
    _, sheet, record = description.sections
    assert sheet.images[0][0, :3].tolist() == [0, 127, 255]
    assert sheet.images[1].tolist() == [[[3, 2, 1]]]
    assert record.omitted == "22 more fields"
    assert "not a Caffe Datum" in description.problems[0]
    assert "sizes do not fit" in description.problems[1]
    assert "\x1b" not in str(cm.inspect(db))
    assert "<script>'" not in cm.inspect(db)._repr_html_()


@pytest.mark.parametrize("length", [100, 20_000, 50_000])
def test_a_cut_off_database_is_described(tmp_path, length):
    file = write_records(tmp_path / "db", RECORDS) / "data.mdb"
    file.write_bytes(file.read_bytes()[:length])
    assert recognises(file)
    assert "cut off" in describe(file).problems[0]


def test_other_folders_are_not_recognised(tmp_path):
    (tmp_path / "data.mdb").write_text("not LMDB")
    assert not recognises(tmp_path)


@pytest.mark.parametrize("file", corpus_files("caffe/*/data.mdb"), ids=lambda f: f.parent.name)
def test_corpus(file):
    assert bool(describe(file.parent).problems) == (file.parent.name == "tfio_not_datum")
