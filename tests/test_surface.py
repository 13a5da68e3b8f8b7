"""The public names: that they stay, and what `help` and an editor show of them."""

import importlib
import importlib.resources
import inspect
from pathlib import Path

import jedi
import pytest
from support.surface import public_callables, signature

import colmajor as cm

PACKAGE = Path(cm.__file__).parent
PUBLIC_PACKAGES = ["colmajor"] + [
    f"colmajor.{name}" for name in cm.__all__ if inspect.ismodule(getattr(cm, name))
]

# The calls that the manual of a release has shown. A program that makes them keeps working, so
# a line may gain optional arguments, and changes otherwise only with a step in CHANGELOG.md.
PROMISED = """
FormatError(file, cause, offset=None, expected=None, found=None)
Raw(path, dtype, shape, *, order="C", offset=None)
browse(source, *, dataset=None)
caffe.Database(db)
caffe.Datum(*, channels=None, height=None, width=None, data=None, label=None, float_data=None,
    encoded=None)
caffe.convert_mnist(images, labels, db, *, backend="lmdb", transpose=False, overwrite=False)
caffe.open(db)
copy(a, order="F", *, out=None, threads=None)
course.Wrong(value, headline, detail="")
course.available(part)
course.best_time(function, *, repeat=3)
course.check(answer)
course.doctor()
course.exercise(level, *, hints=(), needs=None, hidden=False)
course.hint(answer)
course.load_ipython_extension(ipython)
course.mystery(name, student)
course.peak_memory(function)
course.progress(folder=".")
course.recap(lesson)
course.sample(name)
course.scratch()
convert(source, dst, *, dataset=None, axes=None, order=None, dtype=None, chunks=None,
    compression=None, labels=None, stored=False, leave_out=(), allow=(), memory=None,
    overwrite=False)
dask_array(source, *, dataset=None, order="F", dtype=None, stored=False, axis=None, memory=None)
diagnose(got, expected, *, dataset=None, rtol=0, atol=0)
diff(path_a, path_b, *, dataset=None, stored=False, rtol=0, atol=0)
element_at(source, offset)
formats.Array(offset, shape, dtype, *, order="C", strides=None, scale=None, add=None, missing=None,
    value_dtype=None, imaginary=None, zlib=None, attributes=None, dimensions=())
formats.Contents(arrays, fields=(), *, attributes=None, dimensions=None, sparse=())
formats.Field(name, offset, length, meaning)
formats.register(name, recognises)
guess(path_or_bytes)
hdf5.dask_array(dataset, *, order="F", dtype=None, axis=None, memory=None)
hdf5.explain(dataset, selection=..., *, order="F", dtype=None, memory=None, threads=None)
hdf5.iter_blocks(dataset, selection=..., *, order="F", dtype=None, axis=None, memory=None,
    threads=None, missing="raise")
hdf5.read(dataset, selection=..., *, order="F", dtype=None, out=None, memory=None, threads=None,
    missing="raise")
hdf5.read_direct_fortran(file_name, dataset_name, data, offset_x=0, offset_y=0)
hdf5.read_row_by_row(file_name, dataset_name, data, offset_x=0, offset_y=0)
hdf5.write(group, name, array, *, memory=None, threads=None, **create_dataset_options)
hexdump(path_or_bytes, *, offset=0, length=None)
idx.read(path)
idx.write(path, array, *, overwrite=False)
inspect(array_or_path, *, dataset=None)
keras.export_weights(path, dst, *, layers=None, order="C", overwrite=False)
keras.read_weights(path, layers=None)
locate(array_or_path, index, *, dataset=None)
npy.Header(version, dtype, shape, fortran_order, data_offset)
npy.read_header(path)
npy.reorder(src, dst, order="C", *, memory=None, overwrite=False)
read(source, selection=..., *, dataset=None, order="F", dtype=None, out=None, stored=False,
    memory=None, threads=None)
reorder_in_place(a, order="F", *, memory=None, threads=None)
views.View(text, html)
views.explore_chunks(shape=(12, 16))
views.explore_hyperslab(shape=(8, 12), *, chunks=None)
views.explore_strides()
views.show_bars(values, *, unit="", title="")
views.show_bytes(data, *, bits=False, hexadecimal=False, title="")
views.show_fields(fields, *, offset=0, title="")
views.show_grid(array, groups=None, *, title="")
views.show_hyperslab(shape, start, count, *, stride=1, block=1, chunks=None, itemsize=8, into=None,
    title="")
views.show_images(images, captions=None, *, title="")
views.show_order(shape, visit="C", *, order="C", tile=None, line=4, cache=4, title="")
views.show_steps(steps, *, current=None, title="")
views.show_table(rows, columns=(), *, title="")
views.show_tree(paths, *, title="")
views.side_by_side(*views, titles=None)
"""


FUNCTIONS = {
    name: value
    for name, value in public_callables().items()
    if not inspect.isclass(value) and name != "course.load_ipython_extension"  # for IPython alone
}


def test_the_documented_calls_stay():
    found = [name + signature(value) for name, value in public_callables().items()]
    assert sorted(found) == sorted(PROMISED.replace("\n    ", " ").strip().splitlines())


@pytest.mark.parametrize("name", PUBLIC_PACKAGES)
def test_nothing_is_public_by_accident(name):
    package = importlib.import_module(name)
    assert package.__doc__
    assert all(hasattr(package, export) for export in package.__all__)
    assert sorted(dir(package)) == sorted(package.__all__)


@pytest.mark.parametrize("name", PUBLIC_PACKAGES)
def test_an_editor_offers_only_the_public_names(name):
    project = jedi.Project(PACKAGE.parent)
    offered = jedi.Script(f"import {name} as it\nit.", project=project).complete()
    names = {one.name for one in offered if not one.name.startswith("_")}
    # An editor lists modules from the folder. These two are the command and `FormatError`'s home.
    modules = {"cli", "errors"} if name == "colmajor" else set()
    assert names - modules == set(importlib.import_module(name).__all__)


def test_the_modules_of_public_packages_are_private():
    folders = [Path(importlib.import_module(name).__file__).parent for name in PUBLIC_PACKAGES]
    folders += [PACKAGE / "cli"]
    named = [source for folder in folders for source in folder.glob("[a-z]*.py")]
    assert named == [PACKAGE / "errors.py"]


def test_public_functions_have_a_docstring_with_an_example():
    assert [name for name, value in public_callables().items() if not value.__doc__] == []
    assert [name for name, value in FUNCTIONS.items() if ">>> " not in value.__doc__] == []


def test_public_functions_say_what_they_return():
    silent = [
        name
        for name, value in FUNCTIONS.items()
        if str(inspect.signature(value).return_annotation) != "None"
        and not {"Returns", "Yields"} & set(inspect.getdoc(value).splitlines())
    ]
    assert silent == []


def test_no_docstring_says_twice_what_it_returns():
    lines = {name: inspect.getdoc(value).splitlines() for name, value in FUNCTIONS.items()}
    assert [name for name in lines if lines[name].count("Returns") > 1] == []


def test_signatures_show_no_expanded_type_alias():
    """Shift+Tab shows them. NumPy's `DTypeLike` alone expands to 200 characters."""
    annotations = {
        f"{name}: {parameter.name}": inspect.formatannotation(parameter.annotation)
        for name, value in public_callables().items()
        for parameter in inspect.signature(value).parameters.values()
    }
    assert {name: text for name, text in annotations.items() if len(text) > 50} == {}


def test_the_package_is_marked_as_typed():
    assert importlib.resources.files("colmajor").joinpath("py.typed").is_file()
    assert [pyx.name for pyx in PACKAGE.rglob("*.pyx") if not pyx.with_suffix(".py").exists()] == []
