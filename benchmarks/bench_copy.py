"""`cm.copy` beside OpenCV, and `cm.reorder_in_place` beside fastremap. Results are checked."""

import argparse
import timeit
from functools import partial

import cv2
import fastremap
import numpy as np
from harness import race, report

import colmajor as cm

SHAPES = [(64, 64), (65, 67), (128, 128), (200, 300), (500, 500), (1024, 1024), (3001, 4003)]
ITEMS = ["u1", "u2", "3u1", "f4", "3u2", "f8"]  # 3u1 and 3u2 are RGB pixels

# (shape, dtype, the highest ratio that we aim for, whether fastremap runs: it takes seconds)
IN_PLACE = [
    ((5792, 5792), "f8", 2, True),
    ((15001, 15001), "u1", 2, False),
    ((6001, 5003), "f8", 4, True),
    ((15013, 16001), "u1", 4, False),
    ((10_000_019, 3), "f8", 4, False),
    ((3, 80_000_023), "u1", 4, False),
    ((400, 401, 402), "f4", 6, True),
    ((6007, 8009, 3), "u1", 6, False),
]


def noise(shape, dtype):
    item = np.dtype(dtype)
    values = np.random.default_rng(0).integers(0, 256, shape + item.shape, "u1")
    return values.astype(item.base, copy=False)


def ratio(yardstick, ours, nbytes):
    """Our time over the yardstick's. A small copy is repeated, so that the clock can tell."""
    timers = [timeit.Timer(function) for function in (yardstick, ours)]
    repeats = max(min(10_000_000 // nbytes, 2000), 1)
    ratios = []
    for _ in range(9):
        theirs, own = (timer.timeit(repeats) for timer in timers)
        ratios.append(own / theirs)
    return np.median(ratios)


def against_opencv(shape, dtype, threads):
    """With a fresh result, and with a reused one."""
    a = noise(shape, dtype)
    view, out, copy = a.swapaxes(0, 1), cv2.transpose(a), cm.copy
    assert np.array_equal(copy(view, "C"), out)
    return [
        ratio(lambda: cv2.transpose(a), lambda: copy(view, "C", threads=threads), a.nbytes),
        ratio(
            lambda: cv2.transpose(a, out), lambda: copy(view, out=out, threads=threads), a.nbytes
        ),
    ]


def against_numpy(dtype):
    a = noise((16, 16), dtype)
    return ratio(lambda: np.asfortranarray(a), lambda: cm.copy(a), a.nbytes)


def copies(threads):
    print("\ncm.copy over cv2.transpose, fresh / reused (target 1; * is a miss)")
    print(" " * 14 + "".join(f"{dtype:^15}" for dtype in ITEMS))
    for shape in SHAPES:
        pairs = [against_opencv(shape, dtype, threads) for dtype in ITEMS]
        cells = ["/".join(f"{x:5.2f}{'*' if x > 1 else ' '}" for x in pair) for pair in pairs]
        print(f"{shape!s:<14}" + "  ".join(cells), flush=True)
    print("\ncm.copy over np.asfortranarray, 16×16 (target 1.5)")
    print(*(f"  {dtype} {against_numpy(dtype):.2f}" for dtype in ("u1", "u2", "f4", "f8")))


def in_place(shape, dtype, target, with_peer, threads):
    values = noise(shape, dtype)
    a, out = values.copy(), values.copy()
    contestants = {
        "a.copy()": a.copy,
        "a copy to a reused array": lambda: np.copyto(out, a) or out,
        "cm.copy": partial(cm.copy, a, threads=threads),
        # It changes the strides of what it is given, and `a` must keep its own for the next round.
        "colmajor": lambda: cm.reorder_in_place(a.view(), threads=threads),
    }
    if with_peer:
        contestants["fastremap"] = partial(fastremap.asfortranarray, a)
    expected = cm.copy(values)

    def check(name, result):
        assert np.array_equal(result, values if result.flags.c_contiguous else expected), name

    results = race(contestants, rounds=3, check=check, before=partial(np.copyto, a, values))
    report(f"in place {dtype} {'×'.join(map(str, shape))}", results, targets={"colmajor": target})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["copy", "in-place"])
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    if options.only != "in-place":
        copies(options.threads)
    if options.only != "copy":
        for case in IN_PLACE:
            in_place(*case, options.threads)


if __name__ == "__main__":
    main()
