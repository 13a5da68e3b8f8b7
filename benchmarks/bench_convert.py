"""IDX to a Caffe database, against Caffe's own converter.

COLMAJOR_CAFFE names the folder that holds bin/convert_mnist_data. Without it, only our side is
measured. Every time includes the final sync. Name sections to run only those: lmdb, large, leveldb,
memory.
"""

import gzip
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from harness import race, report

import colmajor as cm

DATA = Path(__file__).resolve().parent.parent / "data"
CAFFE = os.environ.get("COLMAJOR_CAFFE") and Path(os.environ["COLMAJOR_CAFFE"]).resolve()
COMMAND = [sys.executable, "-m", "colmajor", "convert-mnist"]
MEMORY_TARGET_MIB = 128


def make_input(count):
    """Real digits, repeated, as the unpacked files `images` and `labels`."""
    for name, sample in (("images", "images-idx3"), ("labels", "labels-idx1")):
        digits = cm.idx.read(DATA / f"digits-{sample}-ubyte.gz")
        cm.idx.write(name, np.resize(digits, (count, *digits.shape[1:])), overwrite=True)


def run(*line):
    subprocess.run(line, check=True, capture_output=True)


def clear():
    shutil.rmtree("db", ignore_errors=True)
    if hasattr(os, "sync"):  # so that no contestant pays for the one before
        os.sync()


def caffe(backend):
    run(CAFFE / "bin" / "convert_mnist_data", "images", "labels", "db", f"--backend={backend}")
    # Caffe syncs every LMDB commit, but never its LevelDB.
    for path in Path("db").iterdir():
        with path.open("r+b") as file:
            os.fsync(file.fileno())


def digest():
    checksum = hashlib.sha256()
    with cm.caffe.open("db") as db:
        for key, datum in db.items():
            checksum.update(key.encode() + bytes(datum))
    return checksum.hexdigest()


def compare(title, count, backend, ours, *, target, rounds):
    make_input(count)
    contestants = {"Caffe": lambda: caffe(backend)} if CAFFE else {}
    contestants["colmajor"] = ours
    digests = set()
    results = race(contestants, rounds=rounds, before=clear, check=lambda *_: digests.add(digest()))
    assert len(digests) == 1, "the records differ from Caffe's"
    report(title, results, targets={"colmajor": target} if CAFFE else None)


def lmdb():
    def ours():
        cm.caffe.convert_mnist("images", "labels", "db")

    compare("60,000 images to LMDB, in process", 60_000, "lmdb", ours, target=0.5, rounds=11)


def large():
    def ours():
        run(*COMMAND, "images", "labels", "db")

    compare("600,000 images to LMDB, as a command", 600_000, "lmdb", ours, target=0.67, rounds=3)


def leveldb():
    def ours():
        run(*COMMAND, "images", "labels", "db", "--backend=leveldb")

    title = "60,000 images to LevelDB, as a command"
    if find_spec("plyvel"):
        compare(title, 60_000, "leveldb", ours, target=0.1, rounds=3)
    else:
        print(f"\n{title}: not measured, as plyvel is not installed")


def peak_private_mib(*arguments):
    """Sample the command's anonymous memory. Mapped files are the kernel's cache, not ours."""
    clear()
    peak = 0
    with subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(OSError, IndexError):  # it has just ended
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = max(peak, int(status.split("RssAnon:")[1].split()[0]))
            time.sleep(0.002)
    assert process.returncode == 0
    return peak / 1024


def memory():
    print("\nPeak private memory at 600,000 images, as a command")
    if sys.platform != "linux":
        print("  not measured: this needs Linux's /proc")
        return
    make_input(600_000)
    with open("images", "rb") as plain, gzip.open("images.gz", "wb", compresslevel=1) as packed:
        shutil.copyfileobj(plain, packed)
    for backend in ("lmdb", "leveldb") if find_spec("plyvel") else ("lmdb",):
        for images in ("images", "images.gz"):
            peak = peak_private_mib(images, "labels", "db", f"--backend={backend}")
            verdict = "met" if peak <= MEMORY_TARGET_MIB else "MISSED"
            name = f"{images} to {backend}"
            print(f"  {name:<34}{peak:>10.1f} MiB   target {MEMORY_TARGET_MIB}: {verdict}")


def main():
    sections = {section.__name__: section for section in (lmdb, large, leveldb, memory)}
    if not CAFFE:
        print("COLMAJOR_CAFFE is not set: Caffe is left out, and no ratio to it is measured.")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name in sys.argv[1:] or sections:
            sections[name]()


if __name__ == "__main__":
    main()
