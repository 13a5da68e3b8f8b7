"""What the inspector shows of a Keras file."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from support.keras_files import (
    describe,
    layer,
    model,
    values,
    write_archive,
    write_current,
    write_legacy,
    write_shards,
)

import colmajor as cm

DATA = Path(__file__).parents[2] / "data"


@pytest.mark.parametrize("name", ["digits-model.h5", "digits-model.keras"])
def test_each_weight_is_where_the_description_says(name):
    description, content = describe(DATA / name), (DATA / name).read_bytes()
    weights, table = cm.keras.read_weights(DATA / name), description.sections[0]
    arrays = iter(array for arrays in weights.values() for array in arrays.values())
    for depth, (_, _, shape, dtype, offset, _) in zip(table.depths, table.rows, strict=True):
        if depth:
            array = next(arrays)
            assert (shape, dtype) == (str(array.shape), "float32")
            assert content[int(offset) :][: array.nbytes] == array.tobytes()
    assert next(arrays, None) is None
    assert table.rows[0][:2] == ("rows", "Bidirectional")
    assert description.facts["weights"].startswith("12,266 numbers in 14 arrays")


def test_an_archive_shows_what_is_left_out_and_accounts_for_every_byte():
    path = DATA / "digits-model.keras"
    _, left_out, archive = describe(path).sections
    assert ("optimizer", "optimizer state") in left_out.rows
    ends = [span.offset + span.length for span in archive.spans]
    assert [0, *ends] == [*(span.offset for span in archive.spans), path.stat().st_size]


def test_a_compressed_archive_has_no_offsets_to_show(tmp_path):
    groups = {"layers/dense": [(2, 2)]}
    path = write_archive(tmp_path / "m.keras", model(layer("Dense", "d")), groups, deflate=True)
    assert describe(path).sections[0].rows[1][4] == ""


def test_a_large_model_is_cut_short_and_doubts_are_told(tmp_path):
    path = write_current(tmp_path / "m.h5", {"layers/a": [(1,)] * 250, "layers/b": [(1,)]})
    description = describe(path)
    assert len(description.sections[0].rows) == 200
    assert description.sections[0].omitted.startswith("53 more rows")
    assert "may not be the model's" in description.facts["layers"]
    assert description.facts["unnamed"].startswith("251 arrays")


def test_inspect_recognises_by_content_and_keeps_names_as_text(tmp_path):
    config = model(layer("Dense", "<b>全</b>"))
    view = cm.inspect(write_archive(tmp_path / "no suffix", config, {"layers/dense": [(2, 2)]}))
    assert "<b>全</b>" in str(view)
    assert "<b>全" not in view._repr_html_()
    assert str(tmp_path) not in str(view) + view._repr_html_()


KERNEL = values(0, (3, 4))
KINDS = ["legacy", "bare", "archive", "deflated", "folder", "shards"]


def write_kind(kind, folder, kernel=KERNEL):
    """A model whose layer `d` has this kernel. Returns its path, and the file with the kernel."""
    folder.mkdir()
    groups, names = {"layers/dense": [kernel, (4,)]}, {"layers/dense": "d"}
    if kind == "legacy":
        with h5py.File(write_legacy(folder / "m", {"d": ["d/kernel:0"]}), "r+") as file:
            del file["d/d/kernel:0"]
            file["d/d/kernel:0"] = kernel
    elif kind == "bare":
        write_current(folder / "m", groups, names)
    elif kind == "shards":
        shards = {"layers/dense": {1: np.ones(4)}}, {"layers/dense": {0: kernel}}
        return write_shards(folder / "m", *shards, names=names), folder / "m_00001.weights.h5"
    else:
        config = model(layer("Dense", "d"))
        write_archive(folder / "m", config, groups, deflate=kind == "deflated")
    if kind == "folder":
        shutil.unpack_archive(folder / "m", folder / "unzipped", "zip")
        return folder / "unzipped", folder / "unzipped" / "model.weights.h5"
    return folder / "m", folder / "m"


@pytest.mark.parametrize("kind", KINDS)
def test_inspect_and_locate_find_a_weight_by_either_name(tmp_path, kind):
    path, holder = write_kind(kind, tmp_path / "a")
    assert "kernel" in str(cm.inspect(path))
    for name in ("d/kernel", describe(path).sections[0].rows[1][-1]):
        view = str(cm.inspect(path, dataset=name))
        assert "(3, 4)" in view
        assert str(tmp_path) not in view
        place = cm.locate(path, (2, 1), dataset=name)
        assert place.exact == (kind in ("legacy", "bare", "archive"))
        if kind != "deflated":
            assert holder.read_bytes()[place.offset :][: place.length] == KERNEL[2, 1].tobytes()
        assert holder == path or holder.name in place.note
    with pytest.raises(KeyError, match="no dataset 'd/kernal'"):
        cm.locate(path, 0, dataset="d/kernal")


@pytest.mark.parametrize("kind", KINDS)
def test_diff_finds_the_one_changed_number(tmp_path, kind):
    changed = KERNEL.copy()
    changed[1, 3] = 0
    (a, _), (same, _) = (write_kind(kind, tmp_path / name) for name in ("a", "same"))
    b, _ = write_kind(kind, tmp_path / "b", changed)
    assert cm.diff(a, same).values_equal
    found = cm.diff(a, b)
    assert found.values_equal is False
    assert [member.first_index for member in found.members.values()] == [(1, 3)]
    assert cm.diff(a, write_kind("legacy", tmp_path / "c")[0], dataset="d/kernel").values_equal


def test_diff_tells_of_another_configuration(tmp_path):
    a, b = (
        write_archive(tmp_path / name, model(layer("Dense", name)), {"layers/dense": [KERNEL]})
        for name in "ab"
    )
    assert list(cm.diff(a, b).members) == ["config.json"]


def test_a_file_that_is_open_in_h5py_is_shown_as_a_model():
    with h5py.File(DATA / "digits-model.h5") as file:
        assert str(cm.inspect(file)) == str(cm.inspect(DATA / "digits-model.h5"))
        assert "Keras" not in str(cm.inspect(file["model_weights"])).splitlines()[0]
