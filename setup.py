"""What pyproject.toml cannot say: compile the Cython modules and bundle the course."""

import shutil
import sys
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_py import build_py

# Never -march=native: a wheel must run on other machines than the one that built it.
# With Python's own -g, GCC spends most of its time tracking the variables of unrolled loops.
OPTIMISE = [] if sys.platform == "win32" else ["-O3", "-g1"]


class BuildWithCourse(build_py):
    """Put the lessons and samples inside the package. An editable install reads the checkout's."""

    def run(self):
        super().run()
        if self.editable_mode:
            return
        bundle = Path(self.build_lib, "colmajor", "course", "_bundled")
        shutil.rmtree(bundle, ignore_errors=True)
        for folder in ("notebooks", "data"):
            shutil.copytree(folder, bundle / folder, ignore=shutil.ignore_patterns(".*", "__*"))


extensions = [
    Extension(
        ".".join(source.with_suffix("").parts),
        [source.as_posix()],
        depends=[header.as_posix() for header in source.parent.glob("*.h")],
        include_dirs=[np.get_include()],
        extra_compile_args=OPTIMISE,
    )
    for source in sorted(Path("colmajor").rglob("*.pyx"))
]

setup(
    ext_modules=cythonize(extensions),
    cmdclass={"build_py": BuildWithCourse},
    options={"build_ext": {"parallel": True}},
)
