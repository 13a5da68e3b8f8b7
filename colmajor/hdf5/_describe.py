"""Describe an HDF5 file, or one dataset or group in it."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import h5py

from colmajor._text import byte_size
from colmajor.errors import FormatError
from colmajor.hdf5._open import H5PY_ERRORS, decoded
from colmajor.hdf5._superblock import user_block
from colmajor.hdf5._survey._contents import Contents
from colmajor.hdf5._survey._dialects import MATLAB_AXES
from colmajor.hdf5._survey._probe import Probe, Thing
from colmajor.storage import Description, Fields, Section, Span

_PROBLEMS_LISTED = 20


def describe(path: Path, dataset: str | None = None) -> Description:
    """Describe a file. Damage is listed among the problems, and what is sound is still shown.

    `dataset` names one dataset to show in depth, or one group; KeyError if there is none such.
    """
    return _describe(path, dataset, None)


def _describe(path: Path, name: str | None, reference: h5py.Reference | None) -> Description:
    with path.open("rb") as raw, ExitStack() as stack:
        probe = Probe(path, raw)
        superblock = probe.superblock
        spans = [user_block(raw, superblock.start)] if superblock.start else []
        is_matlab = bool(spans and spans[0].children)
        facts = {"size": byte_size(superblock.file_size)}
        if is_matlab:
            facts["axes"] = MATLAB_AXES
        if probe.written_here:
            superblock.excuse_flags("open for writing in this process")
        problems = [_without_file(fault) for fault in superblock.faults]

        contents = None
        try:
            if superblock.complete:
                stack.enter_context(probe.opened())
                top = probe.open(probe.file.id, b"/")
        except H5PY_ERRORS as error:
            cause = f"the root group cannot be read: {probe.why(error)}"
            superblock.mark("root group", cause)
            problems.append(_without_file(superblock.faults[-1]))
        else:
            if superblock.complete and name is not None:
                try:
                    top = probe.find(name) if reference is None else probe.dereference(reference)
                except FormatError as error:
                    problems.append(error.cause)
                    name = None
                if elsewhere := probe.other_file(top):
                    return _describe_linked(path, str(name), *elsewhere, decoded(_name_of(top)))
            if superblock.complete:
                contents = Contents(probe, top, "/" + (name or "").strip("/"))

        sections: list[Section] = []
        kind = "MATLAB v7.3 (HDF5)" if is_matlab else "HDF5"
        if contents:
            kind = "netCDF-4 (HDF5)" if contents.is_netcdf else kind
            facts |= contents.facts
            sections = contents.sections
            problems += contents.problems
        meaning = "says where everything else starts"
        data = superblock.raw[: superblock.length]
        parts = tuple(superblock.spans)
        spans.append(Span(superblock.start, superblock.length, "superblock", meaning, data, parts))
        # The file's first bytes come just before its map.
        sections.insert(len(sections) - 1, Fields("Start of the file", tuple(spans)))
        if len(problems) > _PROBLEMS_LISTED:
            problems[_PROBLEMS_LISTED:] = [f"and {len(problems) - _PROBLEMS_LISTED:,} more"]
        return Description(path.name, kind, facts, tuple(sections), tuple(problems))


def _name_of(thing: Thing) -> bytes:
    return h5py.h5i.get_name(thing) or b""


def _describe_linked(
    path: Path, link: str, other: Path, reference: h5py.Reference, name: str
) -> Description:
    """An external link leads to another file, and every offset is then one of that file."""
    description = _describe(other, name, reference)
    origin = {"reached by": f"the external link {link} in {path.name}"}
    return replace(description, facts={**origin, **description.facts})


def _without_file(fault: FormatError) -> str:
    """A description holds no folder's path, and has the file's name already."""
    unnamed = FormatError("", fault.cause, fault.offset, fault.expected, fault.found)
    return str(unnamed).removeprefix(": ")
