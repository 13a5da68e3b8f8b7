"""Run the tests and then the lessons on Python for Windows, under Wine.

    python scripts/wine.py [ARGUMENTS FOR PYTEST]

Needs Linux on x86-64, Wine 8 or later and micromamba. All that it sets up lies in the cache
folder, but for the compiled modules, which go beside their sources.
"""

import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from foreign import CACHE, ROOT, SYSTEMS, fetch_python, module, run
from wheels import compile_modules

WINDOWS = SYSTEMS["windows"]
PREFIX = CACHE / "wine"
TEMP = "Temp of Zoë"  # a user's name is part of most paths, and need not be one ASCII word
FOR_LINUX = "PYTHONPATH", "COLMAJOR_CAFFE", "COLMAJOR_KERAS_PYTHON"  # so not passed on
# A test that hangs ends the run, and shows where it stood.
PATIENCE = "-o", "faulthandler_timeout=900", "-o", "faulthandler_exit_on_timeout=true"

# Rust's standard library wants this function, and Wine 8 lacks it. nbformat needs a Rust module.
PROCESS_PRNG = """
unsigned char SystemFunction036(void *, unsigned long);
__declspec(dllexport)
int ProcessPrng(void *to, __SIZE_TYPE__ n) { return SystemFunction036(to, n); }
"""

# For every Python there to run as it starts.
ADJUSTMENTS = """
import _overlapped, _winapi, functools, sys, time

vars(_winapi).pop("CopyFile2", None)  # Wine 8 lacks it, and shutil can do without
# Windows's clock ticks 64 times a second. Dask's cluster waits until it has seen it stand still.
time.time = functools.partial(lambda fine: fine() * 64 // 1 / 64, time.time)
# Now and then Wine fails to wake asyncio's loop, and zarr would wait for ever. So it only naps.
_overlapped.GetQueuedCompletionStatus = functools.partial(
    lambda wait, port, ms: wait(port, min(ms, 10)), _overlapped.GetQueuedCompletionStatus
)
# Asked for another process's CPU time, Wine 8 gives the asker's own. A notebook that starts a
# program would be charged for all that pytest has done so far.
if "pytest" in sys.orig_argv:
    from psutil import _psutil_windows as system

    system.proc_times = functools.partial(
        lambda times, pid: (0.0, 0.0, *times(pid)[2:]), system.proc_times
    )
"""


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


def environment(home):
    folders = home, home / "Library" / "bin", home / "Scripts"
    jupyter = home / "Lib/site-packages/share/jupyter"  # where `--target` puts its pages
    return {name: value for name, value in os.environ.items() if name not in FOR_LINUX} | {
        "JUPYTER_PATH": windows_path(jupyter),
        "JUPYTERLAB_DIR": windows_path(jupyter / "lab"),
        "WINEPREFIX": str(PREFIX),
        "WINEPATH": ";".join(map(windows_path, folders)),
        "WINEDEBUG": "-all",
        # No Mono, browser or debugger, and no drivers, through which every `stat` would have to go.
        # NumPy needs Microsoft's C library, which Python brings.
        "WINEDLLOVERRIDES": "mscoree,mshtml=;winedbg.exe,winedevice.exe=d;ucrtbase=n,b",
        "HYPOTHESIS_PROFILE": os.environ.get("HYPOTHESIS_PROFILE", "few"),
        "LC_ALL": "C.UTF-8",  # for the names on disk; Windows programs get the code page 1252
    }


def make_prefix(home):
    """Make the imitation of a Windows installation."""
    if (PREFIX / "ready").exists():
        return
    run("wine", "winecfg", "-v", "win10", env=environment(home))
    (PREFIX / "drive_c" / TEMP).mkdir(exist_ok=True)
    for name in ("TEMP", "TMP"):
        entry = r"HKCU\Environment", "/f", "/v", name, "/d", rf"C:\{TEMP}"
        run("wine", "reg", "add", *entry, env=environment(home), stdout=subprocess.DEVNULL)
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "prng.c")
        source.write_text(PROCESS_PRNG)
        dll = PREFIX / "drive_c/windows/system32/bcryptprimitives.dll"
        module("ziglang", "cc", "-target", WINDOWS.zig, "-shared", source, "-ladvapi32", "-o", dll)
    (PREFIX / "ready").touch()


def set_up():
    """Return the folder of a Python for Windows that imports this checkout."""
    home, site = fetch_python(WINDOWS, "3.12", "-r", ROOT / "pyproject.toml", "--extra", "test")
    (home / "DLLs" / "_wmi.pyd").unlink(missing_ok=True)  # under Wine, it aborts `platform`
    (site / "colmajor.pth").write_text(windows_path(ROOT))
    (site / "sitecustomize.py").write_text(ADJUSTMENTS)
    (home / "Scripts" / "colmajor.cmd").write_text("@python -m colmajor %*")
    make_prefix(home)
    compile_modules(WINDOWS, ROOT)
    return home


def python(home, *arguments):
    """Run it, and return its exit code. Of Linux's kinds of stream, it can write only to a pipe."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    line = ["wine", home / "python.exe", "-u", *arguments]
    with subprocess.Popen(line, cwd=ROOT, env=environment(home), bufsize=0, **streams) as process:
        printer = threading.Thread(target=relay, args=[process.stdout])
        printer.start()
        try:
            return process.wait()
        finally:
            # Any program that it left behind would hold the pipe open for ever.
            subprocess.run(["wineserver", "--kill"], env=environment(home), check=False)
            printer.join()


def relay(pipe):
    """Print what comes through a pipe, as it comes."""
    while text := pipe.read(4096):
        print(text.decode("cp1252", "replace"), end="", flush=True)


def main(arguments):
    home = set_up()
    runs = [arguments] if arguments else [[], ["--nbval", "--nbval-current-env", "notebooks"]]
    return max(python(home, "-m", "pytest", "-ra", *PATIENCE, *options) for options in runs)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
