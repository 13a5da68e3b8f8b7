"""What lessons 11 to 14 say of other libraries, tried on those. `make oracles` brings PyTorch."""

import functools
import itertools
import math
import shutil
import struct
import subprocess
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from PIL import Image
from support.submissions import code_cells

import colmajor as cm
from colmajor.course import sample
from colmajor.course._exercises import _chunks, _tensors
from colmajor.course._notebooks.lessons import BUILT_IN
from colmajor.formats import _interface

pytestmark = pytest.mark.slow


@functools.cache
def run_lesson(number):
    """Return the names that a lesson defines, its model answers among them."""
    names = {}
    for cell in code_cells(BUILT_IN.select(number).lessons[0].notebook):
        if not any(call in cell for call in ("check(", "recap(", "cm.browse(")):
            exec(cell, names)
    return SimpleNamespace(**names)


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def lesson(torch):
    return run_lesson("11")


def layouts():
    """Yield arrays of three and four axes: permuted, sliced, broadcast, and with lengths of 1."""
    cuts = [np.s_[...], np.s_[:1], np.s_[:, :1], np.s_[:, 1:], np.s_[..., ::2], np.s_[..., :3]]
    for shape, dtype in [((2, 3, 4), "i2"), ((2, 3, 5, 4), "f4")]:
        a = np.arange(math.prod(shape), dtype=dtype).reshape(shape)
        yield np.lib.stride_tricks.as_strided(a, shape, (0, 0, *a.strides[2:]))
        for cut, axes in itertools.product(cuts, itertools.permutations(range(a.ndim))):
            yield a[cut].transpose(axes)


def can_view(tensor, *shape):
    try:
        return tensor.view(*shape).data_ptr() == tensor.data_ptr()
    except RuntimeError:
        return False


def test_strides_count_elements_and_are_never_negative(torch, lesson):
    for a in layouts():
        assert torch.from_numpy(a).stride() == lesson.element_strides(a)
    assert torch.from_numpy(lesson.toy).stride() == (6, 2, 1)
    for refuse in (torch.from_numpy, lesson.element_strides):
        with pytest.raises(ValueError, match="negative"):
            refuse(lesson.toy[::-1])


def test_view_fails_and_reshape_copies_just_when_the_lesson_says(torch, lesson):
    outcomes = set()
    for a in layouts():
        tensor = torch.from_numpy(a)
        for first, last in itertools.combinations_with_replacement(range(a.ndim), 2):
            shape = (*a.shape[:first], -1, *a.shape[last + 1 :])
            fits = lesson.can_merge(a.shape, tensor.stride(), first, last)
            assert can_view(tensor, *shape) == fits
            assert (tensor.reshape(shape).data_ptr() == tensor.data_ptr()) == fits
            assert np.shares_memory(a.reshape(shape), a) == fits  # the lesson's stand-in
            assert np.array_equal(tensor.reshape(shape), a.reshape(shape))
            assert can_view(tensor.contiguous(), *shape)
            outcomes.add((fits, tensor.is_contiguous()))
    assert outcomes == {(True, True), (True, False), (False, False)}


def test_contiguous_copies_only_what_is_not_in_c_order(torch):
    for a in layouts():
        tensor = torch.from_numpy(a)
        assert tensor.is_contiguous() == a.flags.c_contiguous
        assert (tensor.contiguous().data_ptr() == tensor.data_ptr()) == a.flags.c_contiguous


def test_channels_last_moves_the_memory_and_keeps_the_indices(torch, lesson):
    for a in (a for a in layouts() if a.ndim == 4):
        tensor, ours = torch.from_numpy(a), lesson.to_channels_last(a)
        theirs = tensor.contiguous(memory_format=torch.channels_last)
        assert np.array_equal(theirs, a)
        assert torch.equal(theirs.flatten(1), tensor.flatten(1))
        assert (theirs.data_ptr() == tensor.data_ptr()) == np.shares_memory(ours, a)
        assert torch.from_numpy(ours).is_contiguous(memory_format=torch.channels_last)
        assert 1 in a.shape or theirs.stride() == lesson.element_strides(ours)
    assert (lesson.usual.stride(), lesson.by_pixel.stride()) == ((12, 4, 2, 1), (12, 1, 6, 3))


def test_every_bfloat16_and_its_rounding(torch, lesson):
    every = np.arange(2**16, dtype="u2")
    values = torch.from_numpy(every).view(torch.bfloat16).float().numpy()
    assert np.array_equal(lesson.from_bfloat16(every), values, equal_nan=True)
    lower = np.array([0, 1, 0x4000, 0x7FFF, 0x8000, 0x8001, 0xC000, 0xFFFF], "u4")
    x = (every.astype("u4")[:, None] << 16 | lower).view("f4")
    x = x[~np.isnan(x)]
    rounded = torch.from_numpy(x).bfloat16().view(torch.uint16).numpy()
    assert np.array_equal(lesson.to_bfloat16(x), rounded)
    assert np.array_equal(x.astype(ml_dtypes.bfloat16).view("u2"), rounded)  # the check's truth
    quoted = torch.tensor([256.5, 257, 257.5, 259, 100_000])
    assert quoted.bfloat16().tolist() == [256, 256, 258, 260, 99_840]


def test_the_ported_lstm_and_its_wrong_view(torch, lesson):
    net, h_n = lesson.net, lesson.h_n
    np.testing.assert_allclose(h_n, lesson.both_ways(lesson.digits[:400]), atol=1e-4)
    assert torch.nn.BatchNorm1d(1).eps != net.norm.eps

    def scores(rows):
        return net.digit(net.hidden(net.norm(rows)).relu())

    right = scores(h_n.permute(1, 0, 2).reshape(400, 48)).softmax(1)
    np.testing.assert_allclose(right, np.load(sample("digits-predictions.npy")), atol=1e-4)
    assert np.array_equal(scores(h_n.view(400, 48)).argmax(1), lesson.ported(lesson.digits[:400]))


def test_the_flatten_after_a_convolution_and_its_cure(torch, lesson):
    np.testing.assert_allclose(lesson.nchw.flatten(1), lesson.torch_rows, atol=1e-9)
    assert np.array_equal(
        lesson.weight_after_flatten(lesson.toy_kernel, 1, 3, 2), lesson.toy_weight
    )
    # Nothing here is square, and there are several channels on both sides.
    rng = np.random.default_rng(0)
    nhwc, kernel, dense = (rng.normal(size=s) for s in [(2, 6, 9, 3), (2, 3, 3, 4), (140, 10)])
    windows = np.lib.stride_tricks.sliding_window_view(nhwc, (2, 3), axis=(1, 2))
    in_keras = np.einsum("nyxchw,hwco->nyxo", windows, kernel).reshape(2, -1) @ dense
    weight = torch.tensor(kernel.transpose(3, 2, 0, 1))
    rows = torch.conv2d(torch.tensor(nhwc).permute(0, 3, 1, 2), weight).flatten(1)
    linear = torch.nn.functional.linear
    cured = torch.tensor(lesson.weight_after_flatten(dense, 5, 7, 4))
    np.testing.assert_allclose(linear(rows, cured), in_keras)
    assert not np.allclose(linear(rows, torch.tensor(dense.T)), in_keras)


def test_safetensors_by_hand(tmp_path):
    library = pytest.importorskip("safetensors.numpy")
    tensors = {"größe": np.arange(6, dtype="f2").reshape(2, 3), "step": np.array(7, "i8")}
    library.save_file(tensors, tmp_path / "theirs", metadata={"a": "b"})
    loaded = library.load_file(_tensors._save(tmp_path / "ours", tensors, "a note"))
    for name, a in tensors.items():
        for got in (loaded[name], run_lesson("11").read_tensor(tmp_path / "theirs", name)):
            np.testing.assert_array_equal(got, a, strict=True)


def test_zarr_chunks_and_shards_by_hand(tmp_path):
    zarr, lesson = pytest.importorskip("zarr"), run_lesson("12")
    a = np.arange(35, dtype="<i4").reshape(5, 7)
    a[2:4, :3] = -1
    _chunks.write_zarr(tmp_path / "ours", a, (2, 3), -1)
    assert np.array_equal(zarr.open_array(tmp_path / "ours", mode="r")[...], a)

    options = {"data": a, "chunks": (2, 3), "fill_value": -1}
    zarr.create_array(tmp_path / "theirs", compressors=zarr.codecs.GzipCodec(), **options)
    zarr.create_array(tmp_path / "sharded", shards=(4, 9), compressors=None, **options)
    for index in np.ndindex(a.shape):
        key, within = lesson.chunk_key(index, (2, 3))
        place = tuple(map(int, key.split("/")[1:]))
        assert (tmp_path / "theirs" / key).exists() == (a[index] != -1)
        assert lesson.read_chunk(tmp_path / "theirs", place)[within] == a[index]
    fetch = _chunks.Server((tmp_path / "sharded/c/0/0").read_bytes(), [])
    assert lesson.chunk_from_shard(fetch, (2, 3), (1, 1)) == a[2:4, 3:6].tobytes()
    with pytest.raises(KeyError):
        lesson.chunk_from_shard(fetch, (2, 3), (1, 0))


def test_shuffle_and_requests_are_those_of_hdf5():
    lesson = run_lesson("12")
    assert lesson.shuffle_bytes(lesson.pressure[50]) == lesson.shuffled.tobytes()
    assert [requests for requests, _ in lesson.costs.values()] == [1, 120, 120, 1, 12, 10]


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_structs_are_laid_out_as_gcc_does_it(tmp_path):
    lesson = run_lesson("13")
    structs = [sizes for n in range(1, 5) for sizes in itertools.product((1, 2, 4, 8), repeat=n)]
    code = ["#include <stddef.h>", "#include <stdint.h>", "#include <stdio.h>"]
    for n, sizes in enumerate(structs):
        offsets, size = lesson.struct_layout(sizes)
        assert size == np.dtype([("", f"u{x}") for x in sizes], align=True).itemsize
        kinds = [{1: "uint8_t", 2: "uint16_t", 4: "float", 8: "double"}[x] for x in sizes]
        fields = " ".join(f"{kind} f{k};" for k, kind in enumerate(kinds))
        claims = [f"offsetof(struct s{n}, f{k}) == {at}" for k, at in enumerate(offsets)]
        claims.append(f"sizeof(struct s{n}) == {size}")
        code.append(f'struct s{n} {{ {fields} }}; _Static_assert({" && ".join(claims)}, "");')
    assert [lesson.struct_layout(sizes)[1] for sizes in ([1, 4, 1], [4, 1, 1])] == [12, 8]
    code.append("""
        struct line { uint8_t number; uint16_t ink; uint8_t pixels[28]; } lines[28];
        int main(int count, char **names) {
            FILE *in = fopen(names[1], "rb"), *out = fopen(names[2], "wb");
            for (int i = 0; i < 28; i++) {
                lines[i].number = i;
                for (int j = 0; j < 28; j++) lines[i].ink += lines[i].pixels[j] = getc(in);
            }
            fwrite(lines, sizeof lines, 1, out);
            return fclose(out);
        }""")
    (tmp_path / "scanner.c").write_text("\n".join(code))
    lesson.seven.tofile(tmp_path / "seven")
    subprocess.run(["gcc", "scanner.c", "-o", "scanner.exe"], cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "scanner.exe", "seven", "scan"], cwd=tmp_path, check=True)
    assert (tmp_path / "scan").read_bytes() == lesson.scan


def test_strings_and_bitmaps_are_arrows():
    arrow, lesson = pytest.importorskip("pyarrow"), run_lesson("13")
    for words in (["seven", "sept", "siete"], lesson.nordic, ["七", "a\0b", ""], []):
        _, offsets, text = arrow.array(words, arrow.string()).buffers()
        ours = lesson.pack_strings(words)
        assert (ours[0].tobytes(), ours[1]) == (offsets.to_pybytes(), text.to_pybytes())
    assert lesson.pack_strings(lesson.nordic)[0].tolist() == [0, 3, 3, 7]
    bitmap, slots = arrow.array([None, *range(1, 8)], arrow.int32()).buffers()
    assert bitmap[0] == lesson.bitmap_byte == 0xFE
    assert np.frombuffer(slots, "i4")[1:].tolist() == [*range(1, 8)]
    column = arrow.array([n if n % 3 else None for n in range(21)])
    valid = lesson.valid_rows(column.buffers()[0].to_pybytes(), len(column))
    assert valid.tolist() == column.is_valid().to_pylist()


def test_sparse_matrices_are_scipys_and_their_transpose_moves_nothing():
    sparse, lesson = pytest.importorskip("scipy.sparse"), run_lesson("13")

    def arrays(matrix):
        return matrix.data, matrix.indices, matrix.indptr

    np.testing.assert_equal(arrays(sparse.csr_array(lesson.small)), lesson.small_csr)
    np.testing.assert_equal(arrays(sparse.csc_array(lesson.small)), lesson.small_csc)
    for a in (lesson.small, lesson.seven, lesson.seven[:, 3:]):
        rows = sparse.csr_array(a)
        np.testing.assert_equal(lesson.to_csr(a), arrays(rows))
        np.testing.assert_equal(lesson.csr_to_csc(*arrays(rows), a.shape[1]), arrays(rows.tocsc()))
        assert rows.T.format == "csc"
        assert all(map(np.shares_memory, arrays(rows), arrays(rows.T)))
    misread = sparse.csc_array(arrays(sparse.csr_array(lesson.seven)), (28, 28))
    np.testing.assert_array_equal(misread.toarray(), lesson.as_csc)
    np.testing.assert_array_equal(lesson.as_csc, lesson.seven.T)


@pytest.fixture
def bmp_lesson(monkeypatch):
    """Lesson 14, with its reader registered for one test only."""
    monkeypatch.setattr(_interface, "_added", {})
    lesson = run_lesson("14")
    _interface._added.clear()
    cm.formats.register("BMP", lambda first: first[:2] == b"BM")(lesson.read_bmp)
    return lesson


def test_bmp_is_read_and_written_as_pillow_does_it(bmp_lesson, tmp_path):
    lesson, path, rng = bmp_lesson, tmp_path / "a.bmp", np.random.default_rng(14)
    with Image.open(sample("digit.bmp")) as image:
        np.testing.assert_array_equal(image, lesson.painted)
    pictures = [rng.integers(0, 256, (h, w, 3), "u1") for h in (1, 7) for w in range(5, 9)]
    for picture in pictures:
        Image.fromarray(picture).save(path)
        data = bytearray(path.read_bytes())
        assert data[54:] == lesson.bmp_payload(picture)
        struct.pack_into("<i", data, 22, -len(picture))  # the top row first
        path.write_bytes(data)
        with Image.open(path) as image:
            np.testing.assert_array_equal(cm.read(path), image)
    table = str(lesson.try_reader(lambda to, a: Image.fromarray(a).save(to, "BMP"), pictures))
    assert table.count("same") == table.count("refused") == len(pictures)


@pytest.mark.parametrize(("mode", "bits"), [("1", 1), ("P", 8), ("L", 8), ("RGBA", 32)])
def test_other_bmps_are_padded_alike_and_refused(bmp_lesson, tmp_path, mode, bits):
    for width in (1, 5, 32, 33):
        Image.new(mode, (width, 3)).save(tmp_path / "a.bmp")
        data = (tmp_path / "a.bmp").read_bytes()
        start, *size = bmp_lesson.bmp_header(data)
        assert size == [width, 3]
        assert len(data) - start == 3 * bmp_lesson.padded_row(width, bits)
    with pytest.raises(cm.FormatError, match=f"a pixel has {bits} bits"):
        cm.read(tmp_path / "a.bmp")
