"""`cm.hdf5.read` against NumPy and h5py, on ordinary and on generated datasets."""

import io
import math
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from support.hdf5 import assert_same, selections

import colmajor as cm
from colmajor.hdf5._io import read as read_module, routes

DTYPES = ["u1", ">i2", "<f2", ">f4", "f8", "c16", "?", "S3", "u1,>f8"]
STORAGE = [
    {},
    {},
    {"chunks": True},
    {"compression": "gzip"},
    {"compression": "gzip", "shuffle": True},
    {"compression": "gzip", "shuffle": True, "fletcher32": True},
    {"shuffle": True},
    {"fletcher32": True},
    {"compression": "lzf"},
]


def numbered(shape, dtype):
    values = np.arange(math.prod(shape)).reshape(shape) * 7 % 2039
    return (values % 3 if dtype == "?" else values).astype(dtype)


@st.composite
def stored_arrays(draw):
    rank = draw(st.integers(1, 4))
    longest = [3000, 150, 24, 9][rank - 1]
    shape = tuple(draw(st.integers(1, longest)) for _ in range(rank))
    options = dict(draw(st.sampled_from(STORAGE)))
    if options:
        most = [60, 12, 6, 6][rank - 1]  # chunks along an axis
        options["chunks"] = tuple(-(-n // draw(st.integers(1, most))) for n in shape)
        if draw(st.booleans()):  # or any other length, which leaves more over at the edges
            options["chunks"] = tuple(draw(st.integers(-(-n // most), n)) for n in shape)
    return numbered(shape, draw(st.sampled_from(DTYPES))), options


@st.composite
def arrays_in_many_chunks(draw):
    """What batches are for. Too few of `stored_arrays` are like that."""
    shape = draw(st.tuples(st.integers(90, 150), st.integers(90, 150)))
    options = {"chunks": draw(st.tuples(st.integers(7, 16), st.integers(7, 16)))}
    options |= draw(st.sampled_from([one for one in STORAGE if one.get("compression") == "gzip"]))
    return numbered(shape, draw(st.sampled_from(DTYPES))), options


@st.composite
def large_blocks(draw, array):
    """All but some margins, and what NumPy gives for that."""
    margins = [(draw(st.integers(0, n // 4)), draw(st.integers(0, n // 4))) for n in array.shape]
    block = tuple(slice(low, n - high) for (low, high), n in zip(margins, array.shape, strict=True))
    return block, array[block]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("hdf5")


@pytest.fixture
def routes_taken(monkeypatch):
    """The set of routes by which values have been read since it was last cleared."""
    taken = set()

    def watch(owner, name, route, when=lambda result: True):
        original = getattr(owner, name)

        def watched(*arguments):
            result = original(*arguments)
            if when(result):
                taken.add(route)
            return result

        monkeypatch.setattr(owner, name, watched)

    watch(read_module, "_read_small", "shortcut", when=lambda values: values is not None)
    watch(routes.ContiguousReader, "read_block", "contiguous")
    watch(routes.ChunkDecoder, "decode", "chunks", when=lambda chunk: chunk is not None)
    watch(routes.Batch, "read", "batches", when=bool)
    watch(routes.LibraryReader, "read_block", "library")
    return taken


def test_any_selection_of_any_storage_under_any_budget(folder, routes_taken):
    reached = Counter()

    @settings(max_examples=4 * settings().max_examples)
    @given(
        st.data(),
        st.one_of(stored_arrays(), stored_arrays(), arrays_in_many_chunks()),
        st.sampled_from("FFC"),
        st.sampled_from([None, None, 200, 5000, 10**6, 10**7]),
        st.sampled_from([0, 0, 0, 512]),  # a user block moves all offsets, and turns batches off
    )
    def read_one(data, stored, order, memory, user_block):
        array, options = stored
        with h5py.File(folder / "any.h5", "w", userblock_size=user_block) as file:
            file.create_dataset("a", data=array, **options)
        is_real = array.dtype.kind in "iuf"
        dtype = data.draw(st.sampled_from([None, "f8", ">i4"])) if is_real else None
        # Few of all selections are without steps and lists, as a batch needs.
        for selection, expected in data.draw(selections(array)), data.draw(large_blocks(array)):
            routes_taken.clear()
            with h5py.File(folder / "any.h5") as file:
                got = cm.hdf5.read(file["a"], selection, order=order, dtype=dtype, memory=memory)
            assert_same(got, expected if dtype is None else expected.astype(dtype), order)
            reached.update({"shortcut"} if "shortcut" in routes_taken else routes_taken)

    read_one()
    assert set(reached) == {"shortcut", "contiguous", "chunks", "batches", "library"}
    assert min(reached.values()) >= settings().max_examples // 10, reached


@given(st.data(), stored_arrays(), st.sampled_from([2000, 50_000]))
def test_blocks_cover_a_selection_once(folder, data, stored, memory):
    array, options = stored
    selection, expected = data.draw(selections(array, masks=False))
    expected = np.asarray(expected, array.dtype)
    axis = data.draw(st.sampled_from([None, *range(expected.ndim)]))
    with h5py.File(folder / "blocks.h5", "w") as file:
        dataset = file.create_dataset("a", data=array, **options)
        seen = np.zeros(expected.shape, int)
        for index, block in cm.hdf5.iter_blocks(dataset, selection, axis=axis, memory=memory):
            assert_same(block, expected[(*index, ...)])
            seen[index] += 1
            if axis is not None:
                assert np.delete(block.shape, axis).tolist() == np.delete(seen.shape, axis).tolist()
            else:
                one_chunk = math.prod(dataset.chunks or ()) * array.itemsize
                assert block.nbytes <= max(memory, one_chunk)
    assert (seen == 1).all()


LARGE = {
    "contiguous": ({}, "contiguous"),
    "plain": ({"chunks": (200, 100)}, "chunks"),
    "tiny": ({"chunks": (20, 10)}, "chunks"),
    "rows": ({"chunks": (2, 1101), "compression": 1}, "chunks"),
    "packed": ({"chunks": (128, 128), "compression": 1, "shuffle": True}, "chunks"),
    "huge": (
        {"chunks": (700, 600), "compression": 1, "shuffle": True, "fletcher32": True},
        "chunks",
    ),
    "huge-plain": ({"chunks": (700, 600)}, "library"),
    "szip": ({"chunks": (128, 128), "compression": "szip"}, "library"),
}
needs_szip = pytest.mark.skipif("szip" not in h5py.filters.encode, reason="this h5py has no szip")
if "szip" not in h5py.filters.encode:  # as on Windows
    del LARGE["szip"]


@pytest.fixture(scope="module")
def large(folder):
    array = numbered((900, 1101), "f8")
    array[:300] = np.random.default_rng(0).random((300, 1101))
    with h5py.File(folder / "large.h5", "w") as file:
        for name, (options, _) in LARGE.items():
            file.create_dataset(name, data=array, **options)
    with h5py.File(folder / "large.h5") as file:
        yield file, array


@pytest.mark.parametrize("name", LARGE)
@pytest.mark.parametrize("order", "FC")
def test_large_reads_on_threads(large, name, order):
    file, array = large
    assert cm.hdf5.explain(file[name]).route == LARGE[name][1]
    for selection in [..., np.s_[7:-3, 5:1000], np.s_[::-3, ::700], np.s_[[1, 5, 899], ::-1]]:
        got = cm.hdf5.read(file[name], selection, order=order, threads=3)
        assert_same(got, array[selection], order)


@pytest.mark.parametrize(
    ("shape", "chunks"), [((1024, 512), (1024, 1)), ((256, 32, 64), (256, 1, 2))]
)
def test_a_mask_fetches_each_chunk_once(tmp_path, shape, chunks):
    class Tally(io.FileIO):
        fetched = 0

        def readinto(self, buffer):
            self.fetched += len(buffer)
            return super().readinto(buffer)

    array = np.random.default_rng(0).random(shape)
    mask = array > 0.7
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("a", data=array, chunks=chunks, compression=1)
    with Tally(tmp_path / "a.h5") as raw, h5py.File(raw, rdcc_nbytes=0) as file:
        assert_same(cm.hdf5.read(file["a"], mask, memory=500_000), array[mask])
    assert raw.fetched < 1.2 * (tmp_path / "a.h5").stat().st_size


def test_the_chunk_route_needs_no_help_with_sound_chunks(large, monkeypatch):
    file, array = large
    monkeypatch.delattr(h5py.Dataset, "__getitem__")
    for name in [name for name, (_, route) in LARGE.items() if route != "library"]:
        assert_same(cm.hdf5.read(file[name]), array)


def test_calls_from_several_threads(large):
    file, array = large
    with ThreadPoolExecutor(4) as pool:
        for got in pool.map(lambda name: cm.hdf5.read(file[name]), LARGE):
            assert_same(got, array)


def test_a_read_inside_a_callback_that_holds_h5pys_lock(large):
    file, array = large
    results = []

    def visit():
        file.visititems(lambda _, dataset: results.append(cm.hdf5.read(dataset, threads=2)))

    thread = threading.Thread(target=visit, daemon=True)
    thread.start()
    thread.join(60)
    assert len(results) == len(LARGE)
    assert all(np.array_equal(got, array) for got in results)


@pytest.mark.parametrize("name", ["contiguous", "packed", pytest.param("szip", marks=needs_szip)])
def test_out_may_be_a_slice_or_a_memmap(large, name, tmp_path):
    file, array = large
    canvas = np.zeros((1000, 2300), "f4", order="F")
    window = canvas[950:50:-1, 3:2205:2]
    assert cm.hdf5.read(file[name], out=window) is window
    np.testing.assert_array_equal(window, array.astype("f4"))
    window[...] = 0
    assert not canvas.any()

    mapped = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", "f8", array.shape, True)
    assert cm.hdf5.read(file[name], out=mapped) is mapped
    mapped.flush()
    assert_same(np.load(tmp_path / "a.npy"), array)


@pytest.fixture
def memory_file():
    with h5py.File(io.BytesIO(), "w") as file:
        yield file


@pytest.mark.parametrize("memory", [None, 100])
def test_odd_types_and_selections_read_as_in_h5py(memory_file, memory):
    file = memory_file
    file["record"] = numbered((4, 5), [("a", "i2"), ("b", "f8", (2,)), ("c", "S2")])
    file["text"] = np.array([["a", "数"], ["", "ccc"]], h5py.string_dtype())
    file.create_dataset("triples", (4, 5), np.dtype("(3,)i4"))[...] = numbered((4, 5, 3), "i4")
    ragged = file.create_dataset("ragged", (2, 2), h5py.vlen_dtype("i4"))
    ragged[0, 1] = [1, 2, 3]
    file["grid"], file["scalar"], file["word"] = numbered((8, 9), "f4"), 2.5, "word"
    file["nothing"] = np.zeros((0, 3))
    for name, selection in [
        ("record", "b"),
        ("record", ("c", "a", slice(1, 3))),
        ("record", (1, 2)),
        ("record", (numbered((4, 5), "?"), "a")),
        ("text", ...),
        ("text", (0, 1)),
        ("triples", np.s_[1:, ::2]),
        ("triples", (1, 1)),
        ("triples", numbered((4, 5), "?")),
        ("ragged", ...),
        ("ragged", (0, 1)),
        ("grid", (h5py.MultiBlockSlice(0, 3, 2, 2), slice(None))),
        ("grid", file["grid"].regionref[1:4, 2:5]),
        ("grid", ([], ...)),
        ("scalar", ()),
        ("scalar", ...),
        ("word", ()),
        ("nothing", ...),
    ]:
        assert_same(cm.hdf5.read(file[name], selection, memory=memory), file[name][selection])
    file["null"] = h5py.Empty("f4")
    assert cm.hdf5.read(file["null"]) == h5py.Empty("f4")


@pytest.mark.parametrize(
    ("selection", "options", "error", "words"),
    [
        ((4, 0), {}, IndexError, "'/a': index 4 is out of range for axis 0"),
        ((0, -6), {}, IndexError, "index -6"),
        ((0, 0, 0), {}, IndexError, "3 indices for 2 axes"),
        ((..., ...), {}, IndexError, "one ellipsis"),
        ([2, 1], {}, TypeError, "increasing"),
        (([0], [1]), {}, TypeError, "only one axis"),
        (1.5, {}, TypeError, "takes an integer"),
        (np.ones(3, bool), {}, IndexError, "mask of length 3"),
        (np.ones((3, 3), bool), {}, IndexError, "mask of shape"),
        (np.s_[::0], {}, ValueError, "zero"),
        ("x", {}, ValueError, "no field 'x'"),
        (..., {"order": "K"}, ValueError, "order"),
        (..., {"memory": 0}, ValueError, "memory"),
        (..., {"threads": -1}, ValueError, "threads"),
        (..., {"out": np.empty((5, 4))}, ValueError, r"shape \(5, 4\)"),
        (..., {"out": np.empty((4, 5)), "dtype": "i4"}, TypeError, "out holds float64"),
    ],
)
def test_bad_arguments(memory_file, selection, options, error, words):
    memory_file["a"] = np.zeros((4, 5))
    with pytest.raises(error, match=words):
        cm.hdf5.read(memory_file["a"], selection, **options)


def test_blocks_take_a_mask_on_one_axis_only(memory_file):
    array = memory_file["line"] = numbered((50,), "i2,f4")
    mask = np.arange(50) % 3 > 0
    pieces = list(cm.hdf5.iter_blocks(memory_file["line"], (mask, "f1"), memory=40))
    assert [index for index, _ in pieces] == [(slice(n, min(n + 10, 33)),) for n in (0, 10, 20, 30)]
    assert_same(np.concatenate([block for _, block in pieces]), array["f1"][mask])
    memory_file["grid"] = np.eye(3)
    with pytest.raises(ValueError, match="several axes"):
        cm.hdf5.iter_blocks(memory_file["grid"], np.eye(3, dtype=bool))


def test_what_is_no_open_dataset(memory_file):
    with pytest.raises(TypeError, match="not File"):
        cm.hdf5.read(memory_file)
    dataset = memory_file.create_dataset("a", data=[1])
    cm.hdf5.read(dataset)
    memory_file.close()
    with pytest.raises(ValueError, match="closed"):
        cm.hdf5.read(dataset)


def test_explain_counts_what_a_read_touches(large):
    file, array = large
    whole = cm.hdf5.explain(file["packed"], threads=2)
    assert whole.chunks == file["packed"].id.get_num_chunks()
    assert whole.bytes_read == file["packed"].id.get_storage_size()
    assert (whole.result_bytes, whole.threads) == (array.nbytes, 2)
    assert cm.hdf5.explain(file["packed"], np.s_[120:130, ::300]).chunks == 2 * 4
    assert cm.hdf5.explain(file["contiguous"], np.s_[:10]).bytes_read == array[:10].nbytes
    assert cm.hdf5.explain(file["contiguous"], memory=10**5).scratch <= 10**5
    if "szip" in LARGE:
        assert "only HDF5 can undo its filters" in str(cm.hdf5.explain(file["szip"]))
