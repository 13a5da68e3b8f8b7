"""What the inspector shows of a Keras file."""

from pathlib import Path

import pytest
from support.keras_files import layer, model, write_archive, write_current

import colmajor as cm
from colmajor.keras._describe import describe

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
