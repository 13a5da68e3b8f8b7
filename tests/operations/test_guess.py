import gzip
import json
import shlex
import struct
import sys
import zlib

import numpy as np
import pytest

import colmajor as cm
from colmajor.cli import main
from colmajor.course import sample
from colmajor.formats._raw import raw_from_option


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def hills(*shape, seed=0):
    """A random landscape from 0 to 1: noise whose short waves are damped."""
    noise = np.random.default_rng(seed).normal(size=[2 * length for length in shape])
    waves = np.meshgrid(*map(np.fft.fftfreq, noise.shape), indexing="ij", sparse=True)
    damping = (1e-3 + sum(wave**2 for wave in waves)) ** (len(shape) / 4 + 0.5)
    land = np.fft.ifftn(np.fft.fftn(noise) / damping).real[tuple(map(slice, shape))]
    return (land - land.min()) / np.ptp(land)


def stored(land, code):
    """Spread over most of the dtype's range, so that the sign shows."""
    dtype = np.dtype(code)
    if dtype.kind == "f":
        return (land * 40 - 10).astype(dtype)
    return ((land - 0.5 * (dtype.kind == "i")) * 0.99 * 2.0 ** min(8 * dtype.itemsize, 40)).astype(
        dtype
    )


def photograph(channels):
    tints = [0.8 * hills(60, 83) + 0.2 * hills(60, 83, seed=n + 1) for n in range(channels)]
    return stored(np.dstack(tints), "u1")


def tune(length=12_000):
    steps, random = np.arange(length), np.random.default_rng(0)
    wave = sum(np.sin(steps * k / 9.71) / k for k in (1, 2, 3)) * np.exp(-steps / length)
    return (8000 * wave + random.normal(0, 30, length)).astype("<i2")


def layout(candidate):
    return candidate.dtype, candidate.shape, candidate.offset


def saved(data, name="dump"):
    with open(name, "wb") as file:
        file.write(data)
    return name


def words(guesses):
    return " ".join(str(guesses).split())


def printed(guesses, start):
    return [line.strip() for line in str(guesses).splitlines() if line.strip().startswith(start)]


@pytest.mark.parametrize(
    ("code", "length"),
    {
        "u1": 23,
        "i1": 0,
        "<i2": 0,
        ">u2": 23,
        "<i4": 8,
        ">u4": 0,
        "<i8": 0,
        ">f4": 23,
        "<f8": 40,
    }.items(),
)
def test_a_map_of_any_dtype(code, length):
    header = b"A map of hills, 70 rows by 101 columns.\n"[:length]
    array = stored(hills(70, 101), code)
    assert layout(cm.guess(header + array.tobytes())[0]) == (array.dtype, (70, 101), len(header))


ARRAYS = {
    "colour": lambda: photograph(3),
    "colour with alpha": lambda: np.dstack([photograph(3), np.full((60, 83), 255, "u1")]),
    "grey with alpha": lambda: np.dstack(
        [stored(hills(60, 83), "u1"), (hills(60, 83, seed=1) > 0.3).astype("u1") * 255]
    ),
    "faint signed bytes": lambda: (hills(150, 201) ** 6 * 255 - 128).astype("i1"),
    "colour as floats": lambda: (photograph(3) / 255).astype(">f4"),
    "bytes in wide integers": lambda: stored(hills(70, 101), "u1").astype(">i4"),
    "halves": lambda: hills(70, 101).astype("<f2"),
    "a mask": lambda: (hills(150, 201) > 0.5).astype("u1") * 255,
    "missing data": lambda: np.where(hills(70, 101, seed=1) > 0.6, np.nan, hills(70, 101)),
    "grey that is all letters": lambda: (32 + 90 * hills(70, 101)).astype("u1"),
    "a volume": lambda: stored(hills(12, 30, 41), ">i2"),
    "a stack of pictures": lambda: stored(
        np.stack([np.pad(hills(14, 14, seed=n), 3) for n in range(40)]), "u1"
    ),
    "a series": tune,
    "the same on both sides": lambda: tune().repeat(2).reshape(-1, 2),
    "stereo": lambda: np.stack([tune(), tune()[::-1]], axis=1),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_every_printed_line_reads_the_file(name):
    array = ARRAYS[name]()
    guesses = cm.guess(saved(array.tobytes()))
    assert layout(guesses[0]) == (array.dtype, array.shape, 0)
    calls, options = printed(guesses, "cm.Raw("), printed(guesses, "--raw")
    for each, call, option in zip(guesses, calls, options, strict=True):
        expected = np.fromfile("dump", each.dtype, offset=each.offset).reshape(each.shape)
        np.testing.assert_array_equal(cm.read(eval(call)), expected, strict=True)
        raw = raw_from_option("dump", shlex.split(option)[1])
        np.testing.assert_array_equal(cm.read(raw), expected, strict=True)
    assert guesses[0]._repr_html_().count("<img") == 1


def test_a_header_of_several_rows():
    array = stored(hills(70, 64), "u1")
    assert layout(cm.guess(b"SCAN".ljust(256, b"\0") + array.tobytes())[0])[1:] == ((70, 64), 256)


@pytest.mark.parametrize("name", ["it's <b> $x.raw", "数  据", "./~"])
def test_a_name_stays_a_name(name):
    if sys.platform == "win32":  # it allows no angle brackets in a name
        name = name.replace("<b>", "&b;")
    array = stored(hills(40, 50), "<f4")
    guesses = cm.guess(saved(array.tobytes(), name))
    assert np.array_equal(cm.read(eval(printed(guesses, "cm.Raw(")[0])), array)
    assert "<b>" not in guesses._repr_html_()


@pytest.mark.parametrize("extra", [100, 7])
def test_bytes_after_the_array(extra):
    array = stored(hills(70, 101), "<f4")
    guesses = cm.guess(saved(array.tobytes() + bytes(extra)))
    first, *others = (cm.read(eval(call)) for call in printed(guesses, "cm.Raw("))
    np.testing.assert_array_equal(first, array, strict=True)
    assert [each.shape for each in others] == [each.shape for each in guesses[1:]]
    assert f"all but the last {extra} bytes" in guesses[0].evidence


@pytest.mark.parametrize(
    ("code", "low", "high", "step", "doubt"),
    [
        ("<u2", 0, 255, 256, "byte order cannot be told"),
        (">u2", 0, 255, 1, "byte order cannot be told"),
        ("<u2", 15_000, 16_000, 1, "float16 cannot be told"),
        (">f2", 270, 300, 1, "float16 cannot be told"),
    ],
)
def test_dtypes_that_give_the_same_picture_are_both_offered(code, low, high, step, doubt):
    array = (np.rint(low + (high - low) * hills(70, 101)) * step).astype(code)
    guesses = cm.guess(array.tobytes())
    assert doubt in words(guesses)
    readings = [array.view(each.dtype).reshape(each.shape) for each in guesses[:2]]
    assert sorted(np.array_equal(each, array) for each in readings) == [False, True]


def test_it_says_what_cannot_be_told():
    land = hills(70, 101)
    positive, signed = cm.guess((land * 999).astype("<u2")), cm.guess(stored(land, "<i2"))
    assert 'the shape (101, 70) with order="F"' in words(signed)
    assert "sign cannot be told" in words(positive)
    assert words(signed).count("cannot be told") == 1


RANDOM = np.random.default_rng(1)
TABLE = "\n".join(f"{n:5},{value:9.4f}" for n, value in enumerate(hills(2000)))
NO_ARRAYS = {
    "random bytes": (RANDOM.bytes(10_001), "noise"),
    "random floats": (RANDOM.normal(size=3000).astype(">f4").tobytes(), "would pass for '>f4'"),
    "zlib": (zlib.compress(tune().tobytes()), "compressed"),
    "rows by chance": (np.random.default_rng(156).bytes(300), "noise"),
    "zlib, with neighbours a little alike": (
        zlib.compress(stored(hills(200, 300), "<u2").tobytes())[16:],
        "compressed",
    ),
    "gzip": (gzip.compress(tune().tobytes(), mtime=0), "compressed with gzip"),
    "a table": (TABLE.encode(), "text"),
    "a table on one line": (TABLE.replace("\n", ",").encode(), "text"),
    "UTF-16": (TABLE.encode("utf-16"), "text"),
    "zeros": (bytes(5000), "constant"),
    "ones": (np.ones(5000).tobytes(), "constant"),
    "tiny": (bytes(range(24)), "24 bytes cannot show a pattern"),
    "empty": (b"", "empty"),
}


@pytest.mark.parametrize("name", NO_ARRAYS)
def test_no_candidate_but_a_reason(name):
    data, reason = NO_ARRAYS[name]
    guesses = cm.guess(saved(data))
    assert len(guesses) == 0
    assert reason in words(guesses)


def test_a_known_format_is_named():
    np.save("a.npy", hills(40, 50))
    assert not cm.guess("a.npy")
    assert "it is a .npy file" in words(cm.guess("a.npy"))


def test_a_dump_that_begins_as_a_format_does():
    array = stored(hills(70, 101), "u1")
    array[0, :4] = 0, 0, 8, 1  # as IDX
    assert layout(cm.guess(saved(array.tobytes()))[0]) == (array.dtype, array.shape, 0)


def test_the_largest_fortran_record():
    array, parts = stored(hills(70, 101), ">f4"), []
    for record in (b"a title ", array.tobytes(), b"end "):
        parts += [marker := struct.pack(">i", len(record)), record, marker]
    guesses = cm.guess(saved(b"".join(parts)))
    assert np.array_equal(cm.read(eval(printed(guesses, "cm.Raw(")[0])), array)
    assert "record 1" in words(guesses)


def test_an_array_behind_its_sizes_in_a_fortran_record():
    array = hills(90, 120)
    record = struct.pack("<2i", 120, 90) + array.tobytes()
    marker = struct.pack("<i", len(record))
    guesses = cm.guess(saved(marker + record + marker))
    assert layout(guesses[0]) == (array.dtype, array.shape, 12)
    assert np.array_equal(cm.read(eval(printed(guesses, "cm.Raw(")[0])), array)


def test_it_reads_only_a_sample():
    with open("huge", "wb") as file:
        file.write(tune().tobytes())
        file.truncate(1 << 30)
    guesses, peak = [], cm.course.peak_memory
    assert peak(lambda: guesses.extend(cm.guess("huge"))) < 100 << 20
    assert guesses[0].dtype == "<i2"


def test_the_command(capsys):
    saved(b"12345678" + stored(hills(40, 50), ">f4").tobytes())
    assert main(["guess", "dump"]) == 0
    assert capsys.readouterr().out == f"{cm.guess('dump')}\n"
    assert main(["guess", "dump", "--json"]) == 0
    best = json.loads(capsys.readouterr().out)["candidates"][0]
    assert [best[key] for key in ("dtype", "shape", "offset")] == [">f4", [40, 50], 8]
    assert best["raw"] == ">f4:40,50@8"
    assert main(["guess", saved(b"")]) == 1
    assert main(["guess", "missing"]) == 2
    assert "missing" in capsys.readouterr().err


@pytest.mark.parametrize("start", [b"\x01\x02\xfe", bytes(600), b"grey" * 200])
def test_inspect_suggests_it(start):
    with pytest.raises(cm.FormatError, match="colmajor guess"):
        cm.inspect(saved(start + tune().tobytes()))


def test_smooth_grey_is_not_taken_for_colour():
    hills = np.random.default_rng(0).normal(size=(90, 120)).cumsum(0).cumsum(1).astype(">f4")
    assert cm.guess(hills.tobytes())[0].shape == hills.shape


def test_white_strokes_on_black_are_not_taken_for_signed_bytes():
    digits = cm.idx.read(sample("digits-images-idx3-ubyte.gz"))[:200]
    best = cm.guess(digits.tobytes())[0]
    assert (best.dtype, best.shape, best.offset) == (digits.dtype, digits.shape, 0)
