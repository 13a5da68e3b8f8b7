"""Fixtures for all tests."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

collect_ignore = ["support"]  # it holds no tests, and one script there needs Keras

# Where this is not set, importing netCDF4 points it at plugins that h5py's own HDF5 cannot use.
os.environ.setdefault("HDF5_PLUGIN_PATH", str(Path(__file__).with_name("support")))

# Seeded, so that a failure here is a failure everywhere. HYPOTHESIS_PROFILE=deep searches afresh.
_common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", derandomize=True, max_examples=150, **_common)
settings.register_profile("few", derandomize=True, max_examples=36, **_common)  # for Wine
settings.register_profile("deep", derandomize=False, max_examples=5000, **_common)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(scope="session")
def corpus():
    """The folder of real files that other programs wrote."""
    if not os.environ.get("COLMAJOR_CORPUS"):
        pytest.skip("COLMAJOR_CORPUS is not set")
    return Path(os.environ["COLMAJOR_CORPUS"]).resolve()


@pytest.fixture
def ascii_path(tmp_path):
    """A temporary folder for the netCDF library, which on Windows finds no path with an accent."""
    if str(tmp_path).isascii():
        return tmp_path
    return Path(tempfile.mkdtemp(dir=tmp_path.anchor if sys.platform == "win32" else None))


@pytest.fixture(scope="session")
def command():
    """Run `colmajor ARGUMENTS...` in a process of its own."""

    def run(*arguments, **options):
        line = [sys.executable, "-m", "colmajor", *map(str, arguments)]
        return subprocess.run(line, capture_output=True, text=True, check=False, **options)

    return run


@pytest.fixture(scope="module")  # if it lived on, its threads would count in others' peak memory
def client():
    """Dask's, for one cluster of two worker processes. It is not the default scheduler."""
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with (
        distributed.LocalCluster(processes=True, dashboard_address=None, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        assert len(client.nthreads()) == 2
        yield client


@pytest.fixture(scope="session")
def scientific(corpus):
    """The folder of real MATLAB and netCDF files, beside the corpus."""
    if not (corpus.parent / "scientific").is_dir():
        pytest.skip("there is no folder `scientific` beside COLMAJOR_CORPUS")
    return corpus.parent / "scientific"
