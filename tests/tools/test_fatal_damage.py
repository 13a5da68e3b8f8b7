"""Damage on which the HDF5 library hangs or crashes. It is tried in a process of its own."""

import subprocess
import sys

import h5py
import numpy as np
import pytest

EVERY_TOOL = """
import colmajor as cm
for name in (None, "numbers", "words", "view"):
    for call in (
        lambda: cm.inspect("bad.h5", dataset=name),
        lambda: cm.locate("bad.h5", 0, dataset=name or "numbers"),
        lambda: cm.diff("good.h5", "bad.h5", dataset=name),
    ):
        try:
            print(call())
        except cm.FormatError as error:
            print(error)
"""


def zero_the_heap(content):
    first_entry = content.index(b"GCOL") + 16
    return content[:first_entry] + bytes(16) + content[first_entry + 16 :]


def spoil_the_string_types(content):
    return content.replace(b"\x19\x01\x01\x00\x10", b"\x19\xff\x01\x00\x10")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [(zero_the_heap, "broken heap"), (spoil_the_string_types, "type is damaged")],
)
def test_inspect_locate_and_diff_survive(tmp_path, damage, cause):
    with h5py.File(tmp_path / "good.h5", "w") as file:
        file["numbers"], file["words"] = [1, 2], ["one", "two"]
        file.attrs["title"] = file["numbers"].attrs["CLASS"] = "text"
        file.attrs["record"] = np.array(("text",), [("field", h5py.string_dtype())])
        layout = h5py.VirtualLayout((2,), "i8")
        layout[:] = h5py.VirtualSource(file["numbers"])
        file.create_virtual_dataset("view", layout)  # its mappings lie in the heap too
    (tmp_path / "bad.h5").write_bytes(damage((tmp_path / "good.h5").read_bytes()))
    line = [sys.executable, "-c", EVERY_TOOL]
    done = subprocess.run(
        line, cwd=tmp_path, capture_output=True, text=True, check=False, timeout=40
    )
    assert done.returncode == 0, done.stderr
    assert cause in done.stdout
