"""Build the course as a static site: the book, and JupyterLite with the student's lessons.

    python scripts/build_site.py DIR [--pyodide FOLDER] [--lessons LIST] [--overwrite]

DIR holds the book, and DIR/run JupyterLite with Python and every package, so the site asks nothing
of any other host. Pyodide's core comes from npm, and has no h5py or matplotlib. With --pyodide,
those come from Pyodide's full distribution, unpacked in FOLDER.
"""

import argparse
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

from jupyterlite_pyodide_kernel.constants import PYODIDE_KERNEL_PLUGIN_ID, PYODIDE_VERSION

from colmajor._storage.staging import staged
from colmajor._teaching.book.pages import write_book
from colmajor._teaching.handout import handout
from colmajor.course._notebooks.cells import read_code
from colmajor.course._notebooks.lessons import BUILT_IN, INDEX

ROOT = Path(__file__).resolve().parents[1]
LOCK = "pyodide-lock.json"
TESTED = BUILT_IN.select("1,2,4,8,13,14").lessons  # by tests/site
# What the kernel and the lessons cannot do without. What Pyodide lacks of it comes from PyPI.
REQUIRED = ["micropip", "ipython", "jedi", "comm", "numpy", "tqdm", "lazy-loader"]
WIDGETS = ["ipywidgets", "anywidget", "psygnal", "typing-extensions"]
# What only the full distribution has.
OPTIONAL = ["h5py", "matplotlib", "pillow", "ml-dtypes", "msgpack"]
# A lesson needs a package if its code, outside any `if`, has one of these.
USAGE_PATTERNS = {
    "h5py": r"h5py|cm\.hdf5|cm\.keras",
    "matplotlib": r"matplotlib",
    "ml-dtypes": r"ml_dtypes",
    "lmdb": r"import lmdb",
}

YOUR_WORK = """\
- **Your work is saved** as you go, in this browser on this computer only. A private window \
forgets it, and so does clearing the site's data.
- **To hand in**, or to keep a copy, choose *File ▸ Download*.
- **To read the lesson with its pictures**, follow *Back to the book*, at the top right."""
IN_A_BROWSER = """\
## In this browser

This copy of the course runs in your browser, with nothing installed. {lessons}

{work}
- **To use a file of your own**, drag it onto the list of files. It does not leave your computer.
- **If a cell never ends**, choose *Kernel ▸ Restart Kernel*. A browser cannot interrupt one.
- **For a fresh copy of a lesson**, download yours and then delete it from the list.
- There is no terminal and no C compiler. A cell that needs one says so, and the lesson goes on.
"""
CANNOT_RUN = """\
> **This lesson does not run in this browser.** It needs {missing}, which this site lacks. You can \
read it, with its pictures, in the site's book. To work through it, install colmajor on a computer.
"""
UNTESTED = """\
> **This lesson has not been tested in a browser.** There is no C compiler and no LMDB here, so a \
cell that needs one cannot work. If another fails, the fault may not be yours.
"""


def build(site, course, distribution):
    """Write the book into `site`, and JupyterLite into `site/run`."""
    with tempfile.TemporaryDirectory(prefix="colmajor-site-") as folder:
        work = Path(folder)
        handout(work / "files", course)
        wheel = pure_wheel(work / "source", work / "files")
        distribution = distribution or download_pyodide_core(work)
        packages = trim_pyodide(work / "static" / "pyodide", distribution, wheel)
        lacking = {x: [name for name in needs(x) if name not in packages] for x in course.lessons}
        annotate(work / "files", lacking)
        configure(work, packages)
        write_book(site, course, book_notes(lacking))
        options = ["--apps", "lab", "--no-sourcemaps", "--no-unused-shared-packages"]
        python("jupyterlite_core", "build", "--output-dir", site / "run", *options, cwd=work)
    add_script(site / "run" / "lab", course)
    (site / ".nojekyll").touch()  # or GitHub Pages leaves out names that begin with an underscore


def run(*command, **options):
    """Run a command quietly. If it fails, exit with its output."""
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", **options)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout[-2000:]}{done.stderr}")


def python(module, *arguments, **options):
    run(sys.executable, "-m", module, *arguments, **options)


def pure_wheel(source, lessons):
    """Build a wheel without compiled code, and with the student's lessons, so with no answers."""
    unwanted = shutil.ignore_patterns("__pycache__", "*.so", "*.pyd", "*.c")
    for name in ("colmajor", "data"):
        shutil.copytree(ROOT / name, source / name, ignore=unwanted)
    shutil.copytree(lessons, source / "notebooks", ignore=shutil.ignore_patterns("data"))
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    plain = os.environ | {"COLMAJOR_PLAIN": "1"}
    python("pip", "wheel", "--no-deps", "--wheel-dir", source, source, env=plain)
    return next(source.glob("colmajor-*-none-any.whl"))


def download_pyodide_core(work):
    """Fetch Pyodide's core from npm, and return the folder that it is unpacked in."""
    if not (npm := shutil.which("npm")):
        sys.exit(f"npm is missing: install Node.js, or give Pyodide {PYODIDE_VERSION} by --pyodide")
    run(npm, "pack", f"pyodide@{PYODIDE_VERSION}", cwd=work)
    with tarfile.open(work / f"pyodide-{PYODIDE_VERSION}.tgz") as archive:
        archive.extractall(work, filter="data")
    return work / "package"


def trim_pyodide(target, distribution, wheel):
    """Make a distribution of only what the course uses, and return its packages' names."""
    lock = json.loads((distribution / LOCK).read_bytes())
    known = lock["packages"]
    target.mkdir(parents=True)
    for name in ("pyodide.mjs", "pyodide.asm.mjs", "pyodide.asm.wasm", "python_stdlib.zip"):
        shutil.copy(distribution / name, target)

    def is_there(name):
        return name in known and (distribution / known[name]["file_name"]).is_file()

    wanted = with_dependencies([*REQUIRED, *WIDGETS, *filter(is_there, OPTIONAL)], known)
    lock["packages"] = {name: known[name] for name in wanted if is_there(name)}
    for package in lock["packages"].values():
        shutil.copy(distribution / package["file_name"], target)
    pins = [pin(name, known) for name in wanted if not is_there(name)]
    for path in [*download(pins, lock["info"], wheel.parent / "wheels"), wheel]:
        shutil.copy(path, target)
        lock["packages"][lock_entry(path)["name"]] = lock_entry(path)
    (target / LOCK).write_text(json.dumps(lock))
    return sorted(lock["packages"])


def normalise_name(name):
    return name.lower().replace("_", "-")


def with_dependencies(names, known):
    """Return these packages and all that they depend on, by Pyodide's lock file."""
    found = list(names)
    for name in found:  # which grows meanwhile
        needs = map(normalise_name, known.get(name, {}).get("depends", ()))
        found += [need for need in needs if need not in found]
    return found


def pin(name, known):
    """Return the requirement by which pip should fetch a package."""
    if name in ("ipywidgets", "anywidget"):  # their other halves come from this environment
        return f"{name}=={version(name)}"
    if name in known and known[name]["file_name"].endswith("none-any.whl"):
        return f"{name}=={known[name]['version']}"
    return name


def download(pins, info, folder):
    """Download wheels for Pyodide's platform, and return their paths."""
    platform = ["--platform", f"pyemscripten_{info['abi_version']}_wasm32"]
    options = [*platform, "--python-version", info["python"], "--only-binary", ":all:"]
    python("pip", "download", "--no-deps", "--dest", folder, *options, *pins)
    return sorted(folder.glob("*.whl"))


def lock_entry(wheel):
    """Describe a wheel for the lock file. All are loaded at the start, so none lists its needs."""
    name, release = wheel.name.split("-")[:2]
    return {
        "name": normalise_name(name),
        "version": release,
        "file_name": wheel.name,
        "sha256": hashlib.sha256(wheel.read_bytes()).hexdigest(),
        "install_dir": "site",
        "package_type": "package",
        "imports": [],
        "depends": [],
    }


def needs(lesson):
    """Return the packages that a lesson cannot run without."""
    code = read_code(lesson.notebook)
    return [
        name
        for name, pattern in USAGE_PATTERNS.items()
        if re.search(rf"(?m)^(?!\s)[^#\n]*({pattern})", code)
    ]


def annotate(folder, lacking):
    """Begin each notebook with a note on the browser. `lacking` has what each lesson lacks."""
    for lesson, missing in lacking.items():
        if missing:
            note = CANNOT_RUN.format(missing=listed(missing))
        else:
            note = YOUR_WORK if lesson in TESTED else f"{UNTESTED}\n{YOUR_WORK}"
        insert_note(folder / lesson.notebook.name, note)
    links = [f"[{x.name}]({x.notebook.name})" for x in lacking if x in TESTED]
    lessons = f"Made for it: {listed(links)}. Any other lesson begins by saying what it lacks here."
    insert_note(folder / f"{INDEX}.ipynb", IN_A_BROWSER.format(lessons=lessons, work=YOUR_WORK))


def book_notes(lacking):
    """Return HTML for the top of each page of the book, on what runs in a browser."""

    def run_link(name, words="Run in your browser"):
        return f'<a href="run/lab/index.html?path={name}">{words}</a>'

    notes, tested, untested = {}, [], []
    for lesson, missing in lacking.items():
        name = lesson.notebook.name
        if missing:
            notes[name] = (
                f"<p>This lesson does not run in a browser, as it needs {listed(missing)}. "
                "To work through it, install colmajor on a computer.</p>"
            )
        elif lesson in TESTED:
            notes[name] = run_link(name)
            tested.append(run_link(name, lesson.name))
        else:
            notes[name] = run_link(name, "Run in your browser (untested)")
            untested.append(run_link(name, lesson.name))
    overview = f"Lessons that run in your browser, with nothing installed: {listed(tested)}."
    if untested:
        overview += f" Untested there, and without compiled cells: {listed(untested)}."
    if any(lacking.values()):
        overview += " The others can be read here, but need colmajor on a computer to run."
    return notes | {f"{INDEX}.ipynb": f"{run_link(f'{INDEX}.ipynb')}<p>{overview}</p>"}


def add_script(lab, course):
    """Have JupyterLite's page load site.js, and tell that where each lesson is in the book."""
    shutil.copy(Path(__file__).with_name("site.js"), lab)
    pages = json.dumps({x.notebook.name: f"lesson-{x.name}.html" for x in course.lessons})
    tags = (
        f'<script id="book-pages" type="application/json">{pages}</script>'
        '<script type="module" src="site.js"></script>'
    )
    page = lab / "index.html"
    page.write_text(page.read_text("utf-8").replace("</head>", f"{tags}</head>"), "utf-8")


def listed(words):
    """Join words as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]])) or "none"


def insert_note(path, text):
    """Put a Markdown cell at the top of a notebook."""
    notebook = json.loads(path.read_bytes())
    cell = {"cell_type": "markdown", "id": "in-a-browser", "metadata": {}, "source": text}
    notebook["cells"].insert(0, cell)
    path.write_text(json.dumps(notebook, indent=1))


def configure(work, packages):
    """Write JupyterLite's settings: which packages to load, and to leave saving to site.js."""
    kernel = {"disablePyPIFallback": True, "loadPyodideOptions": {"packages": packages}}
    settings = {
        "appName": "colmajor",
        "exposeAppInBrowser": True,  # to site.js, and to the tests
        # Tabs would share a stored layout, and each would open the others' lessons.
        "enableMemoryStorage": True,
        "workspacesStorageDrivers": ["memoryStorageDriver"],
        "litePluginSettings": {PYODIDE_KERNEL_PLUGIN_ID: kernel},
    }
    lite = {"jupyter-lite-schema-version": 0, "jupyter-config-data": settings}
    (work / "jupyter-lite.json").write_text(json.dumps(lite))
    overrides = {"@jupyterlab/docmanager-extension:plugin": {"autosave": False}}
    (work / "overrides.json").write_text(json.dumps(overrides))


def check_site(folder):
    """Raise ValueError unless a folder is a site, and so may be replaced."""
    if not (folder / "run" / "jupyter-lite.json").is_file():
        raise ValueError(f"{folder}: is there already, and is no site; choose a new folder")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("site", metavar="DIR", type=Path)
    parser.add_argument("--pyodide", metavar="FOLDER", type=Path)
    parser.add_argument("--lessons", metavar="LIST", help="only these, as in 1,2,4-6")
    parser.add_argument("--overwrite", action="store_true", help="replace a site that is there")
    arguments = parser.parse_args()
    try:
        course = BUILT_IN.select(arguments.lessons)
        with staged(arguments.site, overwrite=arguments.overwrite, check=check_site) as draft:
            build(draft, course, arguments.pyodide)
    except (OSError, ValueError) as error:
        sys.exit(str(error))
    print(f"To try it: python -m http.server --bind 127.0.0.1 --directory {arguments.site}")


if __name__ == "__main__":
    main()
