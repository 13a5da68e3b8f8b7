"""Find the theories that agree with a few elements, the probes. Nothing here proves one.

There can be a hundred thousand theories, so none may cost a pass over the arrays. `Search` finds
those that fit the model in cure.py, and `padding_cures` looks for the one mistake that does not.
`evidence_bits` says how much it means that a cure works.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colmajor._memory.blocks import ceil_div
from colmajor._memory.dtypes import Array
from colmajor._memory.equality import EXACT, Tolerance
from colmajor._operations.diagnose.cure import (
    Interpretation,
    Shape,
    Step,
    Theory,
    Traversal,
    function,
    method,
    reshape,
    sliced,
)
from colmajor._text import counted

Positions = NDArray[np.int64]

_PROBES = 32  # uncommon elements to probe, and as many again of any kind
_CONVINCING_COUNT = 32  # this many uncommon elements do not fall into place by chance
_SCAN_ELEMENTS = 1 << 16  # to scan at once for the content of a sparse array
# Most theories fail at the first probe, so the probes are tried in growing batches.
_PROBE_BATCHES = (slice(0, 1), slice(1, 6), slice(6, None))

_SMALL_RANK = 3  # up to this many axes, there is time to try three mistakes at once
_FULL_RANK = 6  # up to this many axes, we try every permutation and every set of flips
_MAX_AXIS_PAIRS = 200  # with more axes: pairs to exchange, or of which to move one to the other
_MAX_MATCHING = math.factorial(_FULL_RANK)  # and permutations that give the right shape

_ANCHORS = 3  # runs of `expected` to look for in `got`; one of them may have been lost
_ANCHOR_BYTES = 32
_MAX_MATCHES = 3  # of one anchor, in each direction: periodic data has no end of them
_SHIFT_SEARCH_BYTES = 4 << 20  # how far to look for an anchor, if a shift is the only mistake
_MIN_SHARES = 32  # beside another mistake, that distance is divided by at least this

_ALIGNMENTS = [2**power for power in range(1, 13)]  # to which rows get padded, in bytes
_MAX_ODD_PADDING = 16  # in elements, where the pitch is not a round number


class Search:
    """A search for the theories that fit one pair of arrays, neither of which is empty.

    Attributes
    ----------
    sources, targets : list of Traversal
        The orders in which to visit `got` and `expected`.
    streams : list of array
        `got`, as each source arranges it.
    values : array
        The probes: a few elements of `expected`.
    steps : array of int
        For each target, the position in its stream of each probe.
    """

    def __init__(self, got: Array, expected: Array, tolerance: Tolerance) -> None:
        self.got, self.expected, self.tolerance = got, expected, tolerance
        self.interpretations = _interpretations(got.dtype, expected.dtype)
        self.sources = _traversals(got.shape, expected.shape)
        self.targets = _traversals(expected.shape, got.shape)
        self.max_mistakes = 3 if max(got.ndim, expected.ndim) <= _SMALL_RANK else 2
        probes = probe_positions(expected)
        self.values = expected.flat[probes]
        self.steps = np.array(
            [_stream_positions(traversal, expected.shape, probes) for traversal in self.targets]
        )
        self.streams = [traversal.arrange(got) for traversal in self.sources]
        # Facts of the targets as arrays, so that `_targets_for` judges all of them at once.
        targets = self.targets
        self._mistake_counts = np.array([target.mistake_count for target in targets])
        self._is_fortran = np.array([each.is_fortran and not each.flipped for each in targets])
        self._mixes_up_order = self._is_fortran | [target.reverses_shape for target in targets]
        self._permutes = np.array([target.permutes for target in targets])

    def _targets_for(self, source: Traversal, allowance: int) -> Positions:
        """Return which targets, by number, make at most `allowance` mistakes with `source`."""
        fit = self._mistake_counts + source.mistake_count <= allowance
        if source.permutes and not (source.is_fortran or source.reverses_shape):
            fit &= ~self._permutes | self._mixes_up_order  # two permutations amount to one
        if source.is_fortran and not source.flipped and allowance >= 0:
            fit |= self._is_fortran  # Fortran order on both sides is no mistake
        return np.flatnonzero(fit)

    def unshifted(self) -> Iterator[Theory]:
        """Yield the theories in which the two streams start and end together."""
        for interpretation in self.interpretations:
            if self.expected.size * interpretation.dtype.itemsize != self.got.nbytes:
                continue
            if interpretation.swap_after and not interpretation.retyped:
                continue  # the same as swapping before
            allowance = self.max_mistakes - interpretation.mistake_count
            for source, stream in zip(self.sources, self.streams, strict=True):
                candidates = self._targets_for(source, allowance)
                for probes in _PROBE_BATCHES:
                    steps = self.steps[candidates, probes]
                    if steps.size:
                        found = _elements_at(stream, interpretation, steps.ravel())
                        found = found.reshape(steps.shape)  # candidates × probes
                        agrees = equal_elements(found, self.values[probes], self.tolerance)
                        candidates = candidates[agrees.all(axis=1)]
                for target in candidates:
                    yield Theory(source, interpretation, self.targets[target])

    def shifted(self) -> Iterator[Theory]:
        """Yield the theories in which one stream starts or ends before the other.

        A shift is found by looking for a few short runs of `expected`, the anchors, among the bytes
        of `got`. At least half of the data must be there, with at most one other mistake.
        """
        if self.got.dtype.hasobject or self.expected.dtype.hasobject:
            return
        for interpretation in self.interpretations:
            if 2 * self.got.nbytes < self.expected.size * interpretation.dtype.itemsize:
                continue
            pairs = [
                (source, int(target))
                for source, traversal in enumerate(self.sources)
                for target in self._targets_for(traversal, 1 - interpretation.mistake_count)
            ]
            anchors: dict[int, list[tuple[int, bytes]]] = {}
            for source, target in pairs:
                if target not in anchors:
                    anchors[target] = self._anchors(target, interpretation)
                reach = _SHIFT_SEARCH_BYTES
                if (source, target) != (0, 0):  # not plain C order on both sides
                    reach //= max(len(pairs), _MIN_SHARES)
                stream = self.streams[source]
                for shift in self._shifts(stream, interpretation, anchors[target], reach):
                    traversal = self.sources[source]
                    theory = Theory(traversal, interpretation, self.targets[target], shift)
                    if self._agrees(theory, stream, self.steps[target]):
                        yield theory

    def _anchors(self, target: int, interpretation: Interpretation) -> list[tuple[int, bytes]]:
        """Return a few short runs of the expected stream, as `(offset, bytes in got)`."""
        stream, size = self.targets[target].arrange(self.expected), interpretation.dtype.itemsize
        count = max(1, min(math.ceil(_ANCHOR_BYTES / size), stream.size // 4))
        # The even probes are the uncommon ones. Take one each from early, midway and late.
        steps = np.sort(self.steps[target, ::2])
        anchors = []
        for part in range(1, _ANCHORS + 1):
            step = int(steps[len(steps) * part // (_ANCHORS + 1)])
            start = max(0, min(step - count // 2, stream.size - count))
            run = _flat_slice(stream, start, start + count)
            if run.dtype.kind == "c" and interpretation.dtype.kind != "c":
                run = run.real
            try:
                run = run.astype(interpretation.dtype)
            except (TypeError, ValueError, OverflowError, RuntimeError):  # such as dates to text
                return []
            if interpretation.swap_after:
                run = run.byteswap()
            anchors.append((start * size, run.tobytes()))
        return anchors

    def _shifts(
        self,
        stream: Array,
        interpretation: Interpretation,
        anchors: list[tuple[int, bytes]],
        reach: int,
    ) -> list[int]:
        """Return the shifts to try: how far from its own place each anchor is found in `stream`.

        The search goes `reach` bytes each way. If the streams differ in length, then it is also
        worth trying that they start together, or that they end together.
        """
        surplus = stream.nbytes - self.expected.size * interpretation.dtype.itemsize
        shifts = {0, surplus}
        radius = reach // stream.itemsize + 1
        for offset, needle in anchors:
            centre = offset // stream.itemsize
            first = max(0, centre - radius)
            window = _flat_slice(stream, first, centre + radius + _ANCHOR_BYTES)
            haystack = (window.byteswap() if interpretation.swap_before else window).tobytes()
            home = offset - first * stream.itemsize
            shifts.update(place - home for place in _nearest_matches(haystack, needle, home))
        return sorted(shifts if surplus else shifts - {0})

    def _agrees(self, theory: Theory, stream: Array, steps: Positions) -> bool:
        """Return whether `got` holds half of the data or more, and all the probes in it match."""
        start, stop = theory.overlap(self.got, self.expected)
        if 2 * (stop - start) < self.expected.size:
            return False
        inside = (start <= steps) & (steps < stop)
        found = _elements_at(stream, theory.interpretation, steps[inside], theory.shift or 0)
        return bool(equal_elements(found, self.values[inside], self.tolerance).all())


def _nearest_matches(haystack: bytes, needle: bytes, home: int) -> Iterator[int]:
    """Yield the first few places of `needle` after the offset `home`, and then before it."""
    place = home
    for _ in range(_MAX_MATCHES):
        place = haystack.find(needle, place + 1)
        if place < 0:
            break
        yield place
    place = home
    for _ in range(_MAX_MATCHES):
        place = haystack.rfind(needle, 0, place + len(needle) - 1) if place > 0 else -1
        if place < 0:
            break
        yield place


def _traversals(shape: Shape, other: Shape) -> list[Traversal]:
    """Return the traversals of `shape` that are worth trying. The first is plain C order.

    `other` is the shape of the array on the other side.
    """
    permutations = _permutations(shape, other)
    long = [axis for axis, length in enumerate(shape) if length > 1]
    counts = range(1, len(long) + 1) if len(long) <= _FULL_RANK else (1, 2, len(long))
    flips = [axes for count in counts for axes in itertools.combinations(long, count)]
    traversals = [Traversal(axes) for axes in permutations]
    traversals += [Traversal(permutations[0], axes) for axes in flips]
    if len(long) > 1 and shape != shape[::-1]:
        traversals.append(Traversal(permutations[0][::-1], reverses_shape=True))
    if len(shape) <= _SMALL_RANK:
        traversals += [Traversal(axes, flipped) for axes in permutations[1:] for flipped in flips]
    return traversals


def _permutations(shape: Shape, other: Shape) -> list[Shape]:
    """Return the permutations of the axes that are worth trying, the identity first.

    With many axes these are the reversal, those that move one axis or exchange two, and those that
    turn `shape` into `other`.
    """
    axes = range(len(shape))
    if len(shape) <= _FULL_RANK:
        return list(itertools.permutations(axes))
    found = [tuple(axes), tuple(reversed(axes))]
    for a, b in itertools.islice(itertools.permutations(axes, 2), _MAX_AXIS_PAIRS):
        moved, exchanged = list(axes), list(axes)
        moved.insert(b, moved.pop(a))
        exchanged[a], exchanged[b] = b, a
        found += [tuple(moved), tuple(exchanged)]
    if sorted(shape) == sorted(other):
        found += itertools.islice(_matching_permutations(shape, other, ()), _MAX_MATCHING)
    return list(dict.fromkeys(found))


def _matching_permutations(shape: Shape, other: Shape, chosen: Shape) -> Iterator[Shape]:
    """Yield the permutations that begin with `chosen` and turn `shape` into `other`."""
    if len(chosen) == len(shape):
        yield chosen
        return
    for axis, length in enumerate(shape):
        if axis not in chosen and length == other[len(chosen)]:
            yield from _matching_permutations(shape, other, (*chosen, axis))


def _interpretations(got: np.dtype[Any], expected: np.dtype[Any]) -> list[Interpretation]:
    """Return the ways to turn bytes of dtype `got` into elements that are worth trying."""
    interpretations = [Interpretation(got)]
    if got.hasobject or expected.hasobject:
        return interpretations
    got_swaps = got.newbyteorder() != got
    if got_swaps:
        interpretations.append(Interpretation(got, swap_before=True))
        interpretations.append(Interpretation(got, swap_after=True))
    others = [expected]
    if got.kind in "iu" and expected.itemsize > got.itemsize:
        # Right values in a wider dtype: only the sign can have been misread.
        others.append(np.dtype(got.str.translate(str.maketrans("iu", "ui"))))
    for dtype in others:
        if dtype in (got, got.newbyteorder()):
            continue
        interpretations.append(Interpretation(dtype, retyped=True))
        if dtype.newbyteorder() != dtype:
            interpretations.append(Interpretation(dtype, retyped=True, swap_after=True))
        if got_swaps:
            interpretations.append(Interpretation(dtype, retyped=True, swap_before=True))
    return interpretations


def _stream_positions(traversal: Traversal, shape: Shape, flat: Positions) -> Positions:
    """Return when a traversal meets the elements that have the C-order positions `flat`."""
    if not shape:
        return flat
    if traversal.reverses_shape:
        shape = shape[::-1]
    index = list(np.unravel_index(flat, shape))
    for axis in traversal.flipped:
        index[axis] = shape[axis] - 1 - index[axis]
    steps = np.zeros_like(flat)
    for axis in traversal.axes:
        steps = steps * shape[axis] + index[axis]
    return steps


def _flat_slice(array: Array, start: int, stop: int) -> Array:
    """Return `array.flat[start:stop]`, where a negative bound counts as 0."""
    # Only a contiguous array can be flattened without copying all of it.
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    return np.asarray(flat[max(start, 0) : max(stop, 0)])


def _elements_at(
    stream: Array, interpretation: Interpretation, steps: Positions, shift: int = 0
) -> Array:
    """Return some elements of a stream, once it is shifted by `shift` bytes and interpreted.

    `steps` are their positions after that. Only the items that hold their bytes are touched.
    """
    size = interpretation.dtype.itemsize
    if size == stream.itemsize and shift % size == 0:
        items = stream.flat[steps + shift // size]
        items = items.byteswap() if interpretation.swap_before else items
    else:
        # Gather byte by byte: fetch the item that holds each, and then pick the byte out of it.
        offsets = (steps * size + shift)[:, None] + np.arange(size)
        holders, within = np.divmod(offsets.ravel(), stream.itemsize)
        items = stream.flat[holders]
        items = items.byteswap() if interpretation.swap_before else items
        items = items.view(np.uint8)[np.arange(within.size) * stream.itemsize + within]
    if items.dtype != interpretation.dtype:
        items = items.view(interpretation.dtype)
    return items.byteswap() if interpretation.swap_after else items


def padding_cures(
    got: Array, expected: Array, tolerance: Tolerance
) -> Iterator[tuple[str, list[Step]]]:
    """Yield a sentence and a cure for each padding of the rows that agrees with the probes.

    BMP files and graphics cards pad each row to a round number of bytes. The distance from one row
    to the next, the pitch, then differs from a row's length, which no `Traversal` can express.
    """
    probes = probe_positions(expected)
    values = expected.flat[probes]

    def fits(places: Array, present: Array) -> bool:
        """Return whether the probes that are `present` lie at these `places` in `got`."""
        present = present & (places < got.size)
        found = got.flat[places[present]]
        return bool(present.any() and equal_elements(found, values[present], tolerance).all())

    for axis in range(1, expected.ndim):
        rows, width = math.prod(expected.shape[:axis]), math.prod(expected.shape[axis:])
        if rows < 2:
            continue
        for pitch in _pitches(width, got.itemsize, got.size // rows):
            sizes = f"from {width * got.itemsize:,} to {counted(pitch * got.itemsize, 'byte')}"
            if fits(probes // width * pitch + probes % width, np.ones(len(probes), bool)):
                steps = _resize_steps(got.size, rows * pitch)
                steps += [reshape((rows, pitch)), sliced(0, width, axis=1)]
                if expected.ndim > 2:
                    steps.append(reshape(expected.shape))
                yield f"The rows are padded {sizes}, and the padding was read as data.", steps
            # The opposite mistake skips the elements that it takes for padding.
            places, was_read = probes // pitch * width + probes % pitch, probes % pitch < width
            if got.size == expected.size and fits(places, was_read):
                steps = [reshape((rows, width)), function("pad", ((0, 0), (0, pitch - width)))]
                steps += [*_resize_steps(rows * pitch, got.size), reshape(expected.shape)]
                words = f"The rows were read as if padded {sizes}, but the data has no padding."
                yield words, steps


def _pitches(width: int, itemsize: int, row_of_got: int) -> list[int]:
    """Return the pitches, in elements, that are worth trying for rows of `width` elements."""
    aligned = [ceil_div(width * itemsize, step) * step // itemsize for step in _ALIGNMENTS]
    odd = range(width, width + _MAX_ODD_PADDING + 1)
    return sorted({pitch for pitch in (*aligned, *odd, row_of_got) if pitch > width})


def _resize_steps(size: int, wanted: int) -> list[Step]:
    """Return the steps that cut or pad an array of `size` elements to `wanted` elements."""
    if size == wanted:
        return []
    resize = sliced(0, wanted) if size > wanted else function("pad", (0, wanted - size))
    return [method("ravel"), resize]


def probe_positions(array: Array) -> NDArray[np.int64]:
    """Return the C-order positions to probe: by turns an uncommon element, and any element.

    An element of the background agrees with almost any theory, so it would rule few out.
    """
    anywhere = np.resize(_scattered_positions(array.size, 2 * _PROBES), 2 * _PROBES)
    sample = array.flat[anywhere]
    uncommon_places = anywhere[_uncommon_elements(sample)]
    if len(uncommon_places) < _PROBES // 2:  # a sparse array: only a full pass finds its content
        uncommon = _uncommon_elements(array).reshape(-1)
        found = []
        for start in range(0, array.size, _SCAN_ELEMENTS):
            places = np.flatnonzero(uncommon[start : start + _SCAN_ELEMENTS])
            found.append(start + places[_scattered_positions(len(places), _PROBES)])
        places = np.concatenate(found)
        chosen = places[_scattered_positions(len(places), _PROBES)]
        uncommon_places = chosen if len(chosen) else anywhere
    return np.column_stack([np.resize(uncommon_places, _PROBES), anywhere[::-2]]).ravel()


def evidence_bits(stream: Array, start: int, stop: int) -> float:
    """Return how unlikely it is, in bits, that `stream.flat[start:stop]` matches by chance.

    It is 0 for constant values, which match in any order, and infinite for varied ones.
    """
    sample = stream.flat[start + _scattered_positions(stop - start, 8 * _CONVINCING_COUNT)]
    if np.count_nonzero(_uncommon_elements(sample)) >= _CONVINCING_COUNT:
        return math.inf
    array = stream.reshape(-1)[start:stop]
    uncommon = _uncommon_elements(array)
    count = int(np.count_nonzero(uncommon))
    if count >= _CONVINCING_COUNT:
        return math.inf
    if count == 0:
        return 0.0
    # The chance that two random elements are equal. No element counts for more than 8 bits.
    rare, common = array[uncommon], array.size - count
    equal_pairs = common * (common - 1) + int(equal_elements(rare[:, None], rare).sum()) - count
    chance = max(equal_pairs / (array.size * (array.size - 1)), 2**-8)
    return -array.size * math.log2(chance)


def equal_elements(a: Array, b: Array, tolerance: Tolerance = EXACT) -> NDArray[np.bool_]:
    """Return which elements are equal. Those that cannot be compared count as unequal."""
    try:
        return ~tolerance.exceeded(a, b)
    except (TypeError, ValueError):
        return np.zeros(np.broadcast_shapes(a.shape, b.shape), bool)


def _scattered_positions(size: int, count: int) -> NDArray[np.int64]:
    """Return up to `count` positions below `size`, the same on every run.

    Multiples of the golden ratio spread evenly, and fall in step with no row length.
    """
    if size <= count:
        return np.arange(size)
    golden_ratio = (1 + math.sqrt(5)) / 2
    return (np.arange(1, count + 1) * golden_ratio % 1 * size).astype(np.int64)


def _uncommon_elements(array: Array) -> NDArray[np.bool_]:
    """Return which elements differ from the commonest value, such as an image's background."""
    sample = array.flat[_scattered_positions(array.size, 2 * _PROBES)]
    commonest = int(equal_elements(sample[:, None], sample).sum(axis=1).argmax())
    return ~equal_elements(np.atleast_1d(array), sample[commonest : commonest + 1])
