"""Fuzz one of the parsers written here. Needs Linux and `pip install atheris`; datum needs clang.

    python scripts/fuzz.py TARGET FOLDER [--seconds 600]

A parser may return a result or raise FormatError. Anything else is a finding, as are a result that
its oracle disputes, a second of CPU time, and an allocation that breaks a 2 GiB cap. The first
input of each kind of finding is saved in FOLDER, and so is the corpus, from which a later run
goes on.

Each target is a pair of functions. `X_seeds` yields sound inputs to start from, and `fuzz_X` tries
one input and asserts what must hold of the result.
"""

import argparse
import contextlib
import gzip
import importlib
import io
import itertools
import lzma
import math
import os
import resource
import shutil
import struct
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
import zipfile
from pathlib import Path

import atheris
import numpy as np

ROOT = Path(__file__).resolve().parents[1]
MEMORY_BYTES = 2 << 30
MAX_ENTRIES = 200  # that are opened in one file
PACKINGS = (
    bytes,
    lambda raw: gzip.compress(raw, 1, mtime=0),
    lambda raw: lzma.compress(raw, preset=0),
)
NPY_CODES = ["u1", "i8", "f2", "g", "G", "b1", "O", "T", "S0", "S3", "U0", "U2", "V0", "V2"]
NPY_CODES += ["M8", "m8", "M8[0s]", "m8[0D]", "M8[999999999Y]", "m8[as]", "S2147483647"]
IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def package_module(name):
    """Import a module of colmajor. None is imported early: atheris instruments them on load."""
    return importlib.import_module(f"colmajor.{name}")


def format_named(name):
    """Return a format of the registry, such as "NPY"."""
    return getattr(package_module("formats._registry"), name)


def describe(name, path):
    """Return the description of a file, opened as the format of this name."""
    with format_named(name).open(path) as document:
        return document.describe()


def contents(kind, path):
    """Describe a file and each array in it. Return their bytes by name, or None if refused."""
    with kind.open(path) as document:
        problems, found = document.describe().problems, {}
        try:
            for name, open_entry in itertools.islice(document.entries().items(), MAX_ENTRIES):
                entry = open_entry()
                if isinstance(entry, package_module("_storage.flat").FlatArray):
                    document.describe(name)
                    found[name] = entry.payload().read(0, min(entry.nbytes, 1 << 20))
                    unless_refused(entry.index_at, 100)
        except package_module("errors").FormatError:
            return None
    return None if problems else found


def unless_refused(function, *arguments):
    """Return what `function` returns, or None if it raises FormatError."""
    with contextlib.suppress(package_module("errors").FormatError):
        return function(*arguments)


def saved(array, version=None):
    """Return the bytes of the .npy that NumPy writes for `array`."""
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def npy_seeds():
    """Yield .npy files, headers and choices, each after the byte that says which it is."""
    yield b"\2" + bytes(16)
    record = np.dtype([(("title", "a"), "u1"), ("b", [("c", ">f4", (2,))])], align=True)
    for dtype in ("<i8", ">f2", "?", "c8", "S3", "U2", "V2", "M8[25s]", "m8", "O", record):
        for version, shape in (((1, 0), (2, 3)), ((2, 0), ()), ((3, 0), (0, 1))):
            yield b"\0" + saved(np.zeros(shape, dtype, "F"), version)
        yield b"\1" + saved(np.zeros((2, 3), dtype))[10:].split(b"}")[0] + b"}"
    yield b"\1{u'descr': [('\\xe9\\u4e2d\\n', \"<i2\")], 'fortran_order': True, 'shape': (3L,)}"


def npy_dictionary(data):
    """Return the text of a header that always parses, with its values chosen by `data`.

    Edits to bytes seldom combine several odd values; this does.
    """
    choose = atheris.FuzzedDataProvider(data).PickValueInList

    def shape():
        rank = choose([0, 1, 2, 3, 0, 1, 2])
        if rank:
            return tuple(choose([1, 0, 2, 3, 2**16, 2**31 - 1, 2**32, 2**62]) for _ in range(rank))
        return (1,) * choose([0, 0, 0, 32, 63, 64])

    def descr(depth):
        form = choose(["code", "fields", "array"]) if depth < 4 else "code"
        if form == "fields":
            names = [choose(["a", "b", "", ("t", "c"), (1, "d")]) for _ in range(choose([1, 0, 2]))]
            return [(name, descr(depth + 1), shape())[: choose([2, 3])] for name in names]
        if form == "array":
            return descr(depth + 1), shape()
        return choose(["|", "<", ">"]) + choose(NPY_CODES)

    header = {"descr": descr(0), "fortran_order": choose([False, True]), "shape": shape()}
    return repr(header).encode()


def fuzz_npy(data, path):
    """Check `read_header` against `np.load`.

    The first byte says what the rest is: a file, a header's text, or the choices for one.
    """
    mode, content = data[0] % 4, data[1:]
    if mode:
        text = npy_dictionary(content) if mode == 2 else content
        start = b"\x93NUMPY%c\0" % max(mode, 2) + struct.pack("<I", len(text))
        content = start + text + bytes(range(128, 256)) * 2
    path.write_bytes(content)
    ours = unless_refused(package_module("npy").read_header, path)
    problems = describe("NPY", path).problems
    assert ours or problems, "describe sees nothing wrong with a file that is refused"
    if b"/" in content:
        return  # NumPy dies of dividing by zero in 'M8[s/0]'
    try:
        theirs = np.load(path, mmap_mode="r")
    except Exception:
        return
    if not isinstance(theirs, np.memmap):
        return
    if ours:
        assert (ours.dtype.base, ours.shape + ours.dtype.shape) == (theirs.dtype, theirs.shape)
        assert ours.data_offset == theirs.offset
        assert theirs.flags["F" if ours.fortran_order else "C"]
    elif math.prod(filter(None, theirs.shape)) < 1000:
        # NumPy reads any Python literal. We need read only what it would write in its place.
        path.with_suffix(".again").write_bytes(saved(theirs))
        package_module("npy").read_header(path.with_suffix(".again"))


def idx_seeds():
    """Yield IDX files of every type, plain and compressed."""
    for code, dtype in IDX_TYPES.items():
        for shape in ((), (5,), (0, 2), (2, 3, 4)):
            header = struct.pack(f">2xBB{len(shape)}I", code, len(shape), *shape)
            content = header + np.ones(shape, dtype).tobytes()
            for mode, pack in enumerate(PACKINGS):
                yield bytes([mode]) + content
                yield b"\0" + pack(content)


def fuzz_idx(data, path):
    """Check `idx.read` against NumPy's view of the same bytes.

    The first byte chooses a compression, so that edits also get past the checksums.
    """
    content = data[1:]
    path.write_bytes(PACKINGS[data[0] % 3](content))
    ours = unless_refused(package_module("idx").read, path)
    describe("IDX", path)
    if ours is not None and content[0] == 0:
        shape = struct.unpack_from(f">{content[3]}I", content, 4)
        theirs = np.ndarray(shape, IDX_TYPES[content[2]], content, 4 + 4 * len(shape))
        assert ours.shape == shape
        assert ours.astype(theirs.dtype).tobytes() == theirs.tobytes()


def npz_seeds():
    """Yield an archive for each method of compression."""
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w", method) as archive:
            archive.writestr("notes", "text")
            with archive.open("a.npy", "w", force_zip64=True) as member:
                member.write(saved(np.eye(2, 3)))
        yield file.getvalue()


def fuzz_npz(data, path):
    """Describe and read an archive. There is no oracle."""
    path.write_bytes(data)
    contents(format_named("NPZ"), path)


def safetensors_seeds():
    """Yield files, headers and an index of shards, each after the byte that says which."""
    from safetensors.numpy import save

    for tensors in ({}, {"a": np.eye(2, 3, dtype="f2"), "b/c": np.zeros((0, 2)), "": np.array(1)}):
        yield b"\0" + save(tensors, {"format": "pt"})
    for code in (b"BF16", b"F8_E4M3", b"F4", b"F6_E2M3"):
        yield b'\1{"a":{"dtype":"%s","shape":[4],"data_offsets":[0,8]}}' % code
    yield b'\0{"metadata":{},"weight_map":{"a":"a.safetensors"}}'


def fuzz_safetensors(data, path):
    """Check our reader against the safetensors library.

    The first byte says whether the rest is a file, or a header for eight bytes of data.
    """
    import safetensors

    content = data[1:]
    if data[0] % 2:
        content = struct.pack("<Q", len(content)) + content + bytes(range(8))
    path.write_bytes(content)
    kind = format_named("SAFETENSORS")
    ours = contents(kind, path) if kind.recognises(path) else None
    with contextlib.suppress(safetensors.SafetensorError):
        theirs = {name: bytes(tensor["data"]) for name, tensor in safetensors.deserialize(content)}
        assert ours in (None, theirs)


def fortran_seeds():
    """Yield a file with a chain of subrecords, for each kind of marker."""
    for code in ("<i", ">i", "<q", ">q"):
        parts = [(3, b"abc", 3), (0, b"", 0), (-2, b"de", 2), (1, b"f", -1)]
        yield b"".join(struct.pack(code, a) + data + struct.pack(code, b) for a, data, b in parts)


def fuzz_fortran(data, path):
    """Check that the records and their markers add up to the whole file."""
    path.write_bytes(data)
    kind = format_named("FORTRAN")
    records = contents(kind, path) if kind.recognises(path) else None
    if records and len(records) < MAX_ENTRIES:
        markers = len(data) - sum(map(len, records.values()))
        assert markers % 8 == 0
        assert markers >= 8 * len(records)


def fuzz_declared(data, path):
    """Describe, read and locate in a file of a format on `cm.formats`.

    The package turns any error in a reader into FormatError, but ours must name the cause.
    """
    path.write_bytes(data)
    cm = importlib.import_module("colmajor")
    kind = unless_refused(package_module("formats._registry").recognise, path)
    if not hasattr(kind, "registered"):
        return
    with kind.open(path) as document:
        problems = document.describe().problems
        assert not any("the reader of" in problem for problem in problems), problems
        for name in itertools.islice(unless_refused(document.entries) or (), 6):
            with contextlib.suppress(cm.FormatError, KeyError):  # a group is no array
                array = document.array(name)
                document.describe(name)
                if math.prod(filter(None, array.shape)) < 1 << 20:
                    assert np.shape(cm.read(path, dataset=name)) == array.shape
    with contextlib.suppress(cm.FormatError):
        cm.element_at(path, len(data) - 1)


def library_files(package, pattern):
    """Yield the small files that a library installs for its own tests."""
    for path in sorted(Path(importlib.import_module(package).__file__).parent.rglob(pattern)):
        if path.stat().st_size < 20_000:
            yield path.read_bytes()


def nifti_seeds():
    """Yield both versions, scaled and with an extension."""
    import nibabel

    for version in (nibabel.Nifti1Image, nibabel.Nifti2Image):
        image = version(np.ones((2, 3, 2), "i2"), np.eye(4))
        image.header.set_slope_inter(2, 1)
        image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"a note"))
        yield from (pack(image.to_bytes()) for pack in PACKINGS)


def datum_seeds():
    """Yield Datums of raw pixels, of floats, and of each kind of image file."""
    from PIL import Image

    datum = package_module("caffe").Datum
    for dtype in ("u1", "f4"):
        yield bytes(datum.from_array(np.ones((2, 3, 4), dtype), -1))
    yield bytes.fromhex("32 04 0000803f  43 08 01 44  49 0102030405060708")  # packed, unknown
    kinds = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM")
    for kind, mode in [*itertools.product(kinds, ("1", "L", "RGB")), ("PNG", "P"), ("TIFF", "F")]:
        file = io.BytesIO()
        Image.new(mode, (3, 2)).save(file, kind)
        yield bytes(datum(data=file.getvalue(), label=7, encoded=True))


def fuzz_datum(data, path):
    """Check `Datum.from_bytes` against the protobuf library."""
    from google.protobuf.message import DecodeError
    from support.caffe_oracle import ProtoDatum

    ours = unless_refused(package_module("caffe").Datum.from_bytes, data)
    try:
        theirs = ProtoDatum.FromString(data)
    except DecodeError:
        assert ours is None, "protobuf refuses it"
        return
    if ours is None:  # our one limit that protobuf does not share
        groups = sum(byte & 7 == 3 for byte in data)  # at most: wire type 3 starts a group
        assert groups > package_module("_system").MAX_NESTING, "protobuf accepts it"
        return
    for name in ("channels", "height", "width", "data", "label", "encoded"):
        assert getattr(ours, name) == getattr(theirs, name)
    assert np.array_equal(ours.float_data, theirs.float_data, equal_nan=True)
    assert bytes(ours) == theirs.SerializeToString()
    assert package_module("caffe").Datum.from_bytes(bytes(ours)) == ours
    array = unless_refused(getattr, ours, "array")
    assert array is None or array.ndim == 3


TARGETS = {
    "npy": (fuzz_npy, npy_seeds),
    "idx": (fuzz_idx, idx_seeds),
    "npz": (fuzz_npz, npz_seeds),
    "safetensors": (fuzz_safetensors, safetensors_seeds),
    "fortran": (fuzz_fortran, fortran_seeds),
    "matlab": (fuzz_declared, lambda: library_files("scipy.io", "*.mat")),
    "netcdf": (fuzz_declared, lambda: library_files("scipy.io", "*.nc")),
    "nifti": (fuzz_declared, nifti_seeds),
    "fits": (fuzz_declared, lambda: library_files("astropy.io", "*.fits")),
    "datum": (fuzz_datum, datum_seeds),
}


def fuzz(name, folder, seconds):
    """Run a target until the time is up. Only a crash or a hang stops it earlier."""
    target, seeds = TARGETS[name]
    warnings.simplefilter("ignore")
    # This context is never left, as many imports are lazy. Pillow decodes the images in Datums.
    atheris.instrument_imports(include=["colmajor", "PIL"]).__enter__()
    for number, seed in enumerate(seeds()):
        (folder / "corpus" / f"seed-{number}").write_bytes(seed)
        target(seed, folder / "input")  # and what loads on first use is not timed below

    def is_quick(data):
        start = time.process_time()
        target(data or b"\0", folder / "input")
        return time.process_time() - start < 1

    def try_one(data):
        try:
            assert is_quick(data) or is_quick(data), "slow"  # once may be the garbage collector
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            finding = f"finding-{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
            if not (folder / finding).exists():
                (folder / finding).write_bytes(data)
                traceback.print_exc()

    options = [f"-max_total_time={seconds}", "-timeout=120", "-print_final_stats=1"]
    options += [f"-artifact_prefix={folder}/finding-", f"-malloc_limit_mb={MEMORY_BYTES >> 20}"]
    atheris.Setup([sys.argv[0], str(folder / "corpus"), *options], try_one)
    atheris.Fuzz()


def build_with_sanitiser(copy):
    """Build Datum's Cython module in a copy of the package. Return the environment for it."""
    shutil.copytree(ROOT / "colmajor", copy / "colmajor", ignore=shutil.ignore_patterns("_wire.c*"))
    flags = {"CC": "clang", "LDSHARED": "clang -shared"}
    flags["CFLAGS"] = "-O1 -g -fsanitize=address,fuzzer-no-link"
    line = [sys.executable, "-m", "Cython.Build.Cythonize", "-qi", "colmajor/caffe/_wire.pyx"]
    subprocess.run(line, cwd=copy, env={**os.environ, **flags}, check=True)
    return {
        "PYTHONPATH": os.pathsep.join([str(copy), str(ROOT / "tests"), *sys.path]),
        "LD_PRELOAD": str(Path(atheris.path(), "asan_with_fuzzer.so")),
        "ASAN_OPTIONS": "detect_leaks=0",  # Python keeps much until it exits
        "PYTHONMALLOC": "malloc",  # or small buffers would hide in Python's own pools
    }


def main():
    """Fuzz in a child process, and list its findings. Return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    folder = arguments.folder / arguments.target
    if arguments.child:  # libFuzzer ends its process, so another has to sum up
        if arguments.target != "datum":  # AddressSanitizer reserves terabytes; -malloc_limit serves
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
        fuzz(arguments.target, folder, arguments.seconds)

    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as copy:
        extra = build_with_sanitiser(Path(copy)) if arguments.target == "datum" else {}
        line = [sys.executable, *sys.argv, "--child"]
        status = subprocess.run(line, env={**os.environ, **extra}, check=False).returncode
    findings = sorted(folder.glob("finding-*"))
    print(f"Findings: {len(findings)}", *findings, sep="\n")
    return 1 if findings or status else 0


if __name__ == "__main__":
    sys.exit(main())
