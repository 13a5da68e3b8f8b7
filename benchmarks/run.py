"""Run the benchmarks behind docs/performance.md: all of them, or those named."""

import argparse
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
PARTS = {
    "read": "bench_read.py",
    "contiguous": "bench_read.py --only contiguous --rounds 15",
    "codecs": "bench_read.py --only codecs",
    "neighbours": "bench_read.py --neighbours --only read contiguous codecs copy --brief",
    "one-thread": "bench_read.py --threads 1 --only read copy --brief --rounds 5",
    "cold": "bench_read.py --cold --only read --brief --rounds 5",
    "tenfold": "bench_read.py --scale 10 --only read copy --brief --rounds 3",
    "zarr": "bench_zarr.py",
    "zarr-neighbours": "bench_zarr.py --neighbours --rounds 5",
    "tasks": "bench_tasks.py",
    "task-neighbours": "bench_tasks.py --neighbours",
    "load": "bench_load.py",
    "copy": "bench_copy.py",
    "memory": "bench_memory.py",
    "reorder": "bench_reorder.py --all --rounds 3",
    "convert": "bench_convert.py",
    "formats": "bench_formats.py",
    "inspect": "bench_inspect.py",
    "browse": "bench_browse.py",
    "grade": "bench_grade.py",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    chosen = parser.parse_args().parts or PARTS
    if unknown := set(chosen) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    failed = []
    for part in chosen:
        print(f"\n=== {part}", flush=True)
        script, *options = PARTS[part].split()
        if subprocess.run([sys.executable, HERE / script, *options], check=False).returncode:
            failed.append(part)
    return f"failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
