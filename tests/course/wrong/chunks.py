import gzip
import json
import math
from operator import floordiv, mod

import numpy as np
from support.wrong_answers import wrong

NAMES = (
    "chunk_key",
    "read_chunk",
    "cheapest_chunks",
    "shuffle_bytes",
    "chunk_from_shard",
    "rechunk",
    "mean_of_blocks",
)


@wrong("chunk_key", "a key counts chunks, not elements")
def names_the_corner(index, chunks):
    within = np.mod(index, chunks)
    return "c/" + "/".join(map(str, index - within)), tuple(within)


@wrong("chunk_key", "the key does not begin with `c/`")
def has_no_prefix(index, chunks):
    return "/".join(map(str, np.floor_divide(index, chunks))), tuple(np.mod(index, chunks))


def decode(root, place, *, fill=None, cut=True):
    about = json.loads((root / "zarr.json").read_text())
    chunks, dtype = about["chunk_grid"]["configuration"]["chunk_shape"], about["data_type"]
    chunk = np.full(chunks, about["fill_value"] if fill is None else fill, dtype)
    if (file := root.joinpath("c", *map(str, place))).exists():
        chunk = np.frombuffer(gzip.decompress(file.read_bytes()), dtype).reshape(chunks)
    return chunk[tuple(map(slice, about["shape"] - np.multiply(place, chunks)))] if cut else chunk


@wrong("read_chunk", "the padding is still there")
def keeps_the_padding(root, place):
    return decode(root, place, cut=False)


@wrong("read_chunk", "the fill value is not always 0")
def fills_with_zeros(root, place):
    return decode(root, place, fill=0)


@wrong("read_chunk", "a chunk with no file is not cut to size")
def returns_early(root, place):
    return decode(root, place, cut=root.joinpath("c", *map(str, place)).exists())


@wrong("read_chunk", "the answer opens a file that is not there")
def expects_every_file(root, place):
    root.joinpath("c", *map(str, place)).read_bytes()
    return decode(root, place)


def requests(shape, maps, series, rounded=np.ceil):
    def count(chunks):
        deep, down, across = rounded(np.divide(shape, chunks))
        return maps * down * across + series * deep

    return count


@wrong("cheapest_chunks", "a chunk that overhangs is a whole request")
def rounds_down(shape, candidates, maps, series):
    return min(candidates, key=requests(shape, maps, series, np.floor))


@wrong("cheapest_chunks", "maps and time series are exchanged")
def exchanges_the_readers(shape, candidates, maps, series):
    return min(candidates, key=requests(shape, series, maps))


@wrong("cheapest_chunks", "of equals, the last is returned")
def keeps_the_last(shape, candidates, maps, series):
    return min(reversed(candidates), key=requests(shape, maps, series))


@wrong("shuffle_bytes", "this undoes a shuffle")
def cuts_the_other_way(chunk):
    return np.frombuffer(chunk.tobytes(), "u1").reshape(chunk.itemsize, -1).T.tobytes()


@wrong("shuffle_bytes", "the elements are transposed, not their bytes")
def transposes_the_chunk(chunk):
    return chunk.T.tobytes()


@wrong("shuffle_bytes", "it works for one layout only")
def views_the_memory(chunk):
    return chunk.view("u1").reshape(-1, chunk.itemsize).T.tobytes()


def entry(fetch, grid, place):
    raw = fetch(-16 * math.prod(grid) - 4, -4)
    return np.frombuffer(raw, "<u8").reshape(*grid, 2)[place].tolist()


@wrong("chunk_from_shard", "an empty chunk is not recognised")
def trusts_every_entry(fetch, grid, place):
    offset, length = entry(fetch, grid, place)
    return fetch(offset, offset + length)


@wrong("chunk_from_shard", "the second number is a length, not an end")
def stops_at_the_length(fetch, grid, place):
    offset, length = entry(fetch, grid, place)
    if offset == 2**64 - 1:
        raise KeyError(place)
    return fetch(offset, length)


@wrong("chunk_from_shard", "more is fetched than is needed")
def fetches_the_shard(fetch, grid, place):
    offset, length = entry(fetch, grid, place)
    if offset == 2**64 - 1:
        raise KeyError(place)
    return fetch(0, None)[offset : offset + length]


def in_bands(source, target, step):
    for top in range(0, source.shape[1], step):
        target[:, top : top + step] = source[:, top : top + step]


@wrong("rechunk", "the budget is exceeded")
def copies_at_once(source, target, budget):
    target[...] = source[...]


@wrong("rechunk", "a chunk of the target is written more than once")
def fills_the_budget(source, target, budget):
    days, _, columns = source.shape
    in_bands(source, target, budget // (days * columns * source.dtype.itemsize))


@wrong("rechunk", "a chunk of the target is written more than once")
def goes_day_by_day(source, target, budget):
    for day, row in np.ndindex(source.shape[:2]):
        target[day, row] = source[day, row]


@wrong("rechunk", "the source is read too often")
def takes_thin_bands(source, target, budget):
    in_bands(source, target, target.chunks[1])


@wrong("mean_of_blocks", "a mean of means gives a short block too much weight")
def averages_the_means(blocks):
    return np.mean([block.mean(axis=0, dtype="f8") for block in blocks], axis=0)


@wrong("mean_of_blocks", "the answer takes too much memory")
def joins_the_blocks(blocks):
    return np.concatenate(list(blocks)).mean(axis=0, dtype="f8")


@wrong("mean_of_blocks", "the total overflows")
def sums_in_the_blocks_dtype(blocks):
    total, days = np.float64(0), 0
    for block in blocks:
        total, days = total + block.sum(axis=0), days + len(block)
    return total / days


@wrong("mean_of_blocks", "the total is kept in integers")
def sums_in_int64(blocks):
    total, days = 0, 0
    for block in blocks:
        total, days = total + block.sum(axis=0, dtype="i8"), days + len(block)
    return total / days


@wrong("chunk_key", "the index within the chunk is not a tuple")
def gives_a_list(index, chunks):
    place, within = np.divmod(index, chunks)
    return "c/" + "/".join(map(str, place)), within.tolist()


@wrong("read_chunk", "the shape is wrong")
def cuts_the_last_chunk_to_the_remainder(root, place):
    shape = json.loads((root / "zarr.json").read_text())["shape"]
    chunk = decode(root, place, cut=False)
    is_last = np.add(place, 1) * chunk.shape >= shape
    return chunk[tuple(map(slice, np.where(is_last, np.mod(shape, chunk.shape), chunk.shape)))]


@wrong("shuffle_bytes", "the answer raises ValueError")
def trusts_reshape_to_copy(chunk):
    return chunk.reshape(-1).view("u1").reshape(-1, chunk.itemsize).T.tobytes()


def key_by(number, within=lambda i, n: i % n, form="c/{}"):
    def answer(index, chunks):
        parts = "/".join(map(str, map(number, index, chunks)))
        return form.format(parts), tuple(map(within, index, chunks))

    return answer


true_division = wrong("chunk_key", "the key holds floats")(key_by(lambda i, n: i / n))
ceiling = wrong("chunk_key", "the chunk's number is rounded up")(key_by(lambda i, n: -(-i // n)))
no_slash = wrong("chunk_key", "there is no slash after the `c`")(key_by(floordiv, form="c{}"))
end_slash = wrong("chunk_key", "a slash is one too many")(key_by(floordiv, form="c/{}/"))
exchanged = wrong("chunk_key", "quotient and remainder are mixed up")(key_by(mod, floordiv))
same_index = wrong("chunk_key", "the index is not that in the chunk")(
    key_by(floordiv, lambda i, n: i)
)


@wrong("chunk_key", "the loop ends in its first pass", says="`return (key, tuple(within))`")  # noqa: RET503
def returns_in_the_loop(index, chunks):
    key, within = "c", []
    for i, n in zip(index, chunks, strict=True):
        key += f"/{i // n}"
        within.append(i % n)
        return key, tuple(within)


def cheapest_by(count=lambda length, n: math.ceil(length / n), pick=min, cost=None):
    def answer(shape, candidates, maps, series):
        def requests(chunks):
            deep, down, across = map(count, shape, chunks)
            return cost(deep, down, across) if cost else maps * down * across + series * deep

        return pick(candidates, key=requests)

    return answer


dearest = wrong("cheapest_chunks", "the dearest is returned")(cheapest_by(pick=max))
plus_one = wrong("cheapest_chunks", "an exact fit gets a chunk too many")(
    cheapest_by(lambda length, n: length // n + 1)
)
rounded = wrong("cheapest_chunks", "a chunk that overhangs is a whole request")(
    cheapest_by(lambda length, n: round(length / n))
)
sides = wrong("cheapest_chunks", "a chunk's sides are taken for counts")(
    cheapest_by(lambda length, n: n)
)
volume = wrong("cheapest_chunks", "every chunk of the archive is counted")(
    cheapest_by(cost=lambda *counts: math.prod(counts))
)
never_lowered = wrong("cheapest_chunks", "the last candidate is always returned")(
    cheapest_by(pick=lambda candidates, key: candidates[-1])
)


def mean_by(add):
    def answer(blocks):
        total, days = 0, 0
        for block in blocks:
            total, days = total + add(block).astype("f8"), days + len(block)
        return total / days

    return answer


in_float32 = wrong("mean_of_blocks", "digits are lost on the way")(
    mean_by(lambda block: block.sum(axis=0, dtype="f4"))
)
float32_as_it_is = wrong("mean_of_blocks", "digits are lost on the way")(
    mean_by(lambda block: block.sum(axis=0, dtype="f4" if block.dtype == "f4" else "f8"))
)
