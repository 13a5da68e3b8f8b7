"""Where Chromium is, the options that keep it off the network, and axe-core's audit of a page."""

import functools
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
AXE = "axe-core@4.14.1"


@functools.cache
def _axe_source():
    if not (npm := shutil.which("npm")):
        pytest.skip("needs npm, which fetches axe-core")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([npm, "pack", "--prefer-offline", AXE], cwd=folder, check=True)
        with tarfile.open(next(Path(folder).glob("*.tgz"))) as archive:
            return archive.extractfile("package/axe.min.js").read().decode()


def barriers(page):
    """Return what axe-core finds wrong with a page, with all its folds open."""
    page.evaluate(_axe_source())
    page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
    found = page.evaluate("axe.run({resultTypes: ['violations']}).then(done => done.violations)")
    return [f"{rule['help']}: {node['html'][:200]}" for rule in found for node in rule["nodes"]]
