"""The kernels as other machines compile them: without vectors (MSVC), and for NEON."""

import shutil
import subprocess
from pathlib import Path

import pytest

import colmajor

HEADERS = Path(colmajor.__file__).parent / "memory"
SOURCE = Path(__file__).with_name("kernel_check.c")


@pytest.mark.parametrize(
    ("compiler", "flags", "emulator", "vectors"),
    [
        ("cc", ["-DCOLMAJOR_SCALAR"], [], 0),
        ("aarch64-linux-gnu-gcc", ["-static"], ["qemu-aarch64"], 1),
    ],
    ids=["scalar", "aarch64"],
)
def test_kernels_transpose(tmp_path, compiler, flags, emulator, vectors):
    if not all(map(shutil.which, [compiler, *emulator])):
        pytest.skip(f"needs {compiler} {' '.join(emulator)}")
    program = tmp_path / "check"
    subprocess.run([compiler, "-O3", *flags, "-I", HEADERS, SOURCE, "-o", program], check=True)
    output = subprocess.run([*emulator, program], capture_output=True, text=True, check=False)
    assert output.stdout == f"vectors={vectors} right=4900 wrong=0\n"
