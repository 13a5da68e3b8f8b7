"""Carry out a plan: threads take blocks, and each fills its blocks by the plan's route."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import h5py

from colmajor._text import printable
from colmajor.hdf5._chunks import ChunkReader
from colmajor.hdf5._contiguous import ContiguousReader, own_descriptor
from colmajor.hdf5._failures import label, load_plugins
from colmajor.hdf5._index_cache import small_index_cache
from colmajor.hdf5._library import LibraryReader
from colmajor.hdf5._plan import Plan, make_plan
from colmajor.hdf5._routes import choose_route
from colmajor.hdf5._selection import Indices
from colmajor.hdf5._sources import missing_sources
from colmajor.memory import BEYOND_CACHE, Array, Block, fastest_first, for_each


def prepare(dataset: h5py.Dataset, axes: tuple[Indices, ...] | None = None) -> None:
    """Load the filters that a read needs, and warn of data that it cannot find."""
    load_plugins(dataset)
    if missing := missing_sources(dataset, axes):
        more = f" and {len(missing) - 5:,} more" if len(missing) > 5 else ""
        named = printable(", ".join(map(str, missing[:5])))
        warnings.warn(
            f"{label(dataset)} is virtual and cannot find {named}{more}: "
            "that part reads as fill values or is left out",
            RuntimeWarning,
            stacklevel=3,
        )


def plan_read(
    dataset: h5py.Dataset,
    axes: tuple[Indices, ...],
    fields: tuple[str, ...],
    target: Array,
    memory: int | None,
    threads: int | None,
) -> Plan:
    # An array dtype adds axes of its own to the target, after the dataset's.
    array_axes = fastest_first(target.strides[: len(axes)])
    route, why = choose_route(dataset, axes, fields)
    return make_plan(dataset, axes, route, why, array_axes, target.dtype, memory, threads)


def fill(
    dataset: h5py.Dataset,
    axes: tuple[Indices, ...],
    fields: tuple[str, ...],
    target: Array,
    memory: int | None,
    threads: int | None,
) -> None:
    """Read the box that `axes` select into `target`, which has the same axes."""
    if not target.size:
        return
    plan = plan_read(dataset, axes, fields, target, memory, threads)
    stream = target.nbytes > BEYOND_CACHE
    with small_index_cache(dataset, axes), ExitStack() as stack:
        make_reader: Callable[[], ContiguousReader | ChunkReader | LibraryReader]
        if plan.route == "contiguous":
            descriptor = stack.enter_context(own_descriptor(dataset))
            make_reader = partial(ContiguousReader, dataset, plan, descriptor)
        elif plan.route == "chunks":
            make_reader = partial(ChunkReader, dataset, plan)
        else:
            make_reader = partial(LibraryReader, dataset, fields)

        def make_worker() -> Callable[[Block], None]:
            reader = make_reader()
            return lambda block: reader.fill(target[block], plan.indices(block), stream)

        for_each(plan.blocks(target), make_worker, plan.threads)
