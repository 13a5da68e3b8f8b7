"""The checks of this course. Each has the name of the function that the student writes."""

import numpy as np

from colmajor.course import Wrong, exercise


@exercise("warm-up", hints=["Which axis runs from left to right?", "A slice's step may be -1."])
def mirror(t):
    t.forbid("flip", "fliplr")
    for picture in t.each(t.arrays(2, "u1")):
        got = t.call(picture)
        t.expect(got, np.fliplr(picture), Wrong(picture[::-1], "the picture is upside down"))
        t.expect_view(got, picture)


@exercise("core", hints=["Count the bytes of the pixels first.", "`-n % 4` is what n lacks."])
def row_bytes(t):
    for width in t.each([1, 2, 3, 4, 5, 101]):
        pixels = 3 * width
        t.expect(
            t.call(width),
            len(range(0, pixels, 4)) * 4,
            Wrong(pixels, "the padding is left out"),
            Wrong(pixels // 4 * 4 + 4, "a row that needs no padding gets some"),
        )


@exercise("hard", hints=["Reshape to one row a line, then cut.", "Two axes run backwards."])
def bmp_pixels(t):
    for height, width in t.each([(2, 3), (3, 4), (5, 2), (4, 5)]):
        picture = t.array((height, width, 3), "u1")
        rows = [row[:, ::-1].tobytes() + bytes(width % 4) for row in picture[::-1]]
        data = b"".join(rows)
        got = t.call(data, width)
        t.expect(
            got,
            picture,
            Wrong(picture[::-1], "the picture is upside down", "The last row comes first."),
            Wrong(picture[..., ::-1], "red and blue are exchanged", "A pixel starts with blue."),
        )
        t.expect_view(got, data)
