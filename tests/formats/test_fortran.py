"""Files that gfortran wrote, with every kind of marker."""

import shutil
import subprocess

import numpy as np
import pytest

import colmajor as cm
from colmajor.formats._registry import describe

pytestmark = pytest.mark.skipif(not shutil.which("gfortran"), reason="needs gfortran")

PROGRAM = """
real(8) :: a(5, 7)
do j = 1, 7
  a(:, j) = [(10 * i + j, i = 1, 5)]
end do
open(9, file="out", form="unformatted")
write(9) 5, 7
write(9) a
write(9)
write(9) real(a(2, :), 4)
end
"""
A = 10.0 * np.arange(1, 6)[:, None] + np.arange(1, 8)
FLAGS = {
    "plain": [],
    "big-endian": ["-fconvert=big-endian"],
    "wide markers": ["-frecord-marker=8"],
    "wide and big-endian": ["-frecord-marker=8", "-fconvert=big-endian"],
    "subrecords": ["-fmax-subrecord-length=52"],
}


@pytest.fixture(scope="module", params=FLAGS)
def written(request, tmp_path_factory):
    """The file, and its byte order."""
    folder = tmp_path_factory.mktemp("fortran")
    (folder / "write.f90").write_text(PROGRAM)
    subprocess.run(["gfortran", *FLAGS[request.param], "write.f90"], cwd=folder, check=True)
    subprocess.run([folder / "a.out"], cwd=folder, check=True)
    return folder / "out", ">" if "big" in request.param else "<"


def test_records_are_found_by_their_markers(written):
    path, byte_order = written
    description = describe(path)
    assert not description.problems
    assert ("big" in description.facts["markers"]) == (byte_order == ">")
    assert [row[2] for row in description.sections[0].rows] == ["8", "280", "0", "28"]


def test_a_record_is_read_with_a_dtype_and_a_shape(written, tmp_path):
    path, byte_order = written
    matrix = cm.Raw(path, byte_order + "f8", (5, -1), order="F")
    assert cm.diagnose(matrix, A, dataset="1").equal
    assert cm.diagnose(cm.Raw(path, byte_order + "f4", 7), A[1], dataset="3").equal
    start = int(describe(path).sections[0].rows[1][1])
    cm.convert(cm.Raw(path, byte_order + "f8", (5, 7), order="F", offset=start), tmp_path / "a.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), A)
    for index in np.ndindex(A.shape):
        place = cm.locate(matrix, index, dataset="1")
        found = path.read_bytes()[place.offset :][: place.length]
        assert np.array(A[index], byte_order + "f8").tobytes().startswith(found)
        assert place.exact == (len(found) == 8)


def test_an_array_inside_a_record_is_read_at_its_offset(written):
    path, byte_order = written
    for column in range(6):  # in subrecords, the markers between them count towards the offset
        offset = cm.locate(path, 40 * column, dataset="1").offset
        two = cm.Raw(path, byte_order + "f8", (5, 2), order="F", offset=offset)
        rest = cm.Raw(path, byte_order + "f8", (5, -1), order="F", offset=offset)
        np.testing.assert_array_equal(cm.read(two), A[:, column : column + 2])
        np.testing.assert_array_equal(cm.read(rest, dataset="1"), A[:, column:])
        assert cm.locate(two, (0, 0)).offset == offset


def test_an_array_never_runs_into_a_marker(written):
    path, _ = written
    size, last = path.stat().st_size, int(describe(path).sections[0].rows[3][1])
    with pytest.raises(cm.FormatError, match="the record has 24 past the offset"):
        cm.read(cm.Raw(path, "u1", size - last - 4, offset=last + 4))
    with pytest.raises(cm.FormatError, match="not in the data of any record"):
        cm.read(cm.Raw(path, "u1", 2, offset=last - 1))
    with pytest.raises(cm.FormatError, match="not in the data of record 1"):
        cm.read(cm.Raw(path, "u1", 2, offset=8), dataset="1")


def test_what_does_not_fit_is_named(written):
    path, _ = written
    with pytest.raises(ValueError, match="name a record"):
        cm.inspect(cm.Raw(path, "f4", -1))
    with pytest.raises(KeyError, match="from 0 to 3"):
        cm.inspect(cm.Raw(path, "f4", -1), dataset="4")
    with pytest.raises(cm.FormatError, match="the record has 280"):
        cm.inspect(cm.Raw(path, "f8", (5, 8)), dataset="1")


def test_a_cut_and_a_changed_record_are_found(written, tmp_path):
    path, _ = written
    (tmp_path / "cut").write_bytes(path.read_bytes()[:-9])
    assert "cut off" in describe(tmp_path / "cut").problems[0]
    changed = bytearray(path.read_bytes())
    changed[-12] ^= 1
    (tmp_path / "changed").write_bytes(changed)
    assert list(cm.diff(path, tmp_path / "changed").members) == ["3"]


def test_the_whole_records_of_a_cut_file_stay_readable(written, tmp_path):
    path, byte_order = written
    (cut := tmp_path / "cut").write_bytes(path.read_bytes()[:-12])
    matrix, rest = cm.Raw(cut, byte_order + "f8", (5, -1), order="F"), cm.Raw(cut, "u1", -1)
    np.testing.assert_array_equal(cm.read(matrix, dataset="1"), A)
    start = int(describe(path).sections[0].rows[3][1])
    for source, name in [(rest, "3"), (rest, None), (cm.Raw(cut, "u1", -1, offset=start), None)]:
        with pytest.raises(cm.FormatError, match="cut off"):
            cm.read(source, dataset=name)
    with pytest.raises(cm.FormatError, match=r"cut off.*--leave-out 3$"):
        cm.convert(cut, tmp_path / "a.npz")
    cm.convert(cut, tmp_path / "a.npz", leave_out="3")
    assert np.load(tmp_path / "a.npz").files == ["0", "1", "2"]
    assert cm.diff(cut, cut).values_equal is None


def test_a_file_that_is_cut_early_is_not_taken_for_a_raw_dump(written, tmp_path):
    path, byte_order = written
    numbers = cm.Raw(tmp_path / "cut", byte_order + "i4", -1)
    numbers.path.write_bytes(path.read_bytes()[:48])
    assert cm.read(numbers, dataset="0").tolist() == [5, 7]
    numbers.path.write_bytes(path.read_bytes()[:12])
    with pytest.raises(cm.FormatError, match="cut off"):
        cm.read(numbers, dataset="0")
