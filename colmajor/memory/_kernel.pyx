# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""Copy between any two strided layouts, without the GIL.

However many axes an array has, the copy is a stack of matrix transposes. The axes that run fastest
in the target number the matrix's rows, those that run fastest in the source number its columns,
and the rest number the matrices. Each matrix is cut into tiles, which _tile.h transposes.
"""

from cpython.buffer cimport PyBUF_STRIDES, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stddef cimport ptrdiff_t
from libc.stdlib cimport free, malloc


cdef extern from "_tile.h" nogil:
    enum: CACHE_LINE
    enum: HAVE_VECTORS

    ctypedef struct Tile:
        ptrdiff_t item_size, n_rows, n_columns, source_step, target_step
        const char *source
        char *target
        const ptrdiff_t *rows
        const ptrdiff_t *columns
        char *buffer
        bint stream, lined_up

    ptrdiff_t tile_pitch(ptrdiff_t column_bytes)
    void transpose_tile(const Tile *tile)
    void copy_run(char *, ptrdiff_t, const char *, ptrdiff_t, ptrdiff_t count, ptrdiff_t size)
    void finish_writes()

cdef extern from "_narrow.h" nogil:
    ptrdiff_t interleave(char *, const char *, ptrdiff_t, ptrdiff_t, ptrdiff_t, ptrdiff_t)
    ptrdiff_t deinterleave(char *, const char *, ptrdiff_t, ptrdiff_t, ptrdiff_t, ptrdiff_t)

cdef enum:
    MAX_AXES = 64
    TILE_RUN = 512  # bytes along a side of a tile; twice as many if it goes through the buffer
    LONG_RUN = 4096  # bytes that are worth fetching for their own sake

cdef enum:  # the two sides
    TARGET
    SOURCE

cdef struct Axis:
    ptrdiff_t length
    ptrdiff_t stride[2]  # by side

cdef struct Axes:  # nested loops, the fastest first
    int count
    Axis at[MAX_AXES]


def strided_copy(target, source, bint stream=False):
    """Copy the items of `source` to `target`, as bytes. The two must not overlap."""
    cdef Py_buffer to, of
    cdef bint done
    # Asking for no format lets every dtype through, datetimes included.
    PyObject_GetBuffer(target, &to, PyBUF_STRIDES | PyBUF_WRITABLE)
    try:
        PyObject_GetBuffer(source, &of, PyBUF_STRIDES)
        try:
            if not alike(&to, &of):
                raise ValueError("source and target differ in shape or item size")
            with nogil:
                done = to.len == 0 or copy_buffers(&to, &of, stream)
            if not done:
                raise MemoryError
        finally:
            PyBuffer_Release(&of)
    finally:
        PyBuffer_Release(&to)


cdef bint alike(Py_buffer *a, Py_buffer *b) noexcept:
    if a.ndim != b.ndim or a.ndim > MAX_AXES or a.itemsize != b.itemsize:
        return False
    for k in range(a.ndim):
        if a.shape[k] != b.shape[k]:
            return False
    return True


cdef bint copy_buffers(Py_buffer *to, Py_buffer *of, bint stream) noexcept nogil:
    cdef Axes axes, rows, columns
    cdef Axis axis
    cdef Tile tile
    cdef int k
    tile.target, tile.source = <char *>to.buf, <const char *>of.buf
    tile.item_size, tile.stream = to.itemsize, stream

    axes.count = rows.count = columns.count = 0
    for k in range(to.ndim):
        axis.length = to.shape[k]
        axis.stride[TARGET], axis.stride[SOURCE] = to.strides[k], of.strides[k]
        if axis.stride[TARGET] < 0:  # walk both sides from the other end
            tile.target += (axis.length - 1) * to.strides[k]
            tile.source += (axis.length - 1) * of.strides[k]
            axis.stride[TARGET], axis.stride[SOURCE] = -to.strides[k], -of.strides[k]
        if axis.length > 1:
            insert_in_target_order(&axes, axis)
    merge_neighbours(&axes)

    # A run that is contiguous on both sides is one large item.
    if axes.count and axes.at[0].stride[0] == axes.at[0].stride[1] == tile.item_size:
        tile.item_size *= take(&axes, 0).length
    if axes.count == 0:
        copy_run(tile.target, 0, tile.source, 0, 1, tile.item_size)
        return True

    k = fastest_in_source(&axes)
    if k == 0 or tile.item_size >= 4 * CACHE_LINE:  # nothing to gain from tiles
        copy_runs(&tile, take(&axes, 0), &axes)
        return True

    append(&columns, take(&axes, k))
    append(&rows, take(&axes, 0))
    if copy_narrow(&tile, rows.at[0], columns.at[0], &axes):
        return True
    # A short side grows by any axis that continues it, the shorter side first.
    while True:
        if volume(&rows) <= volume(&columns):
            if not (extend(&rows, &axes, TARGET) or extend(&columns, &axes, SOURCE)):
                break
        elif not (extend(&columns, &axes, SOURCE) or extend(&rows, &axes, TARGET)):
            break
    return copy_matrices(&tile, &rows, &columns, &axes)


cdef void copy_runs(const Tile *whole, Axis run, const Axes *outer) noexcept nogil:
    cdef ptrdiff_t n
    for n in range(volume(outer)):
        copy_run(
            whole.target + offset(outer, n, TARGET), run.stride[TARGET],
            whole.source + offset(outer, n, SOURCE), run.stride[SOURCE],
            run.length, whole.item_size,
        )


cdef bint copy_narrow(const Tile *whole, Axis down, Axis across, const Axes *outer) noexcept nogil:
    """Copy matrices that have a few rows or a few columns, packed on one side, if these are."""
    cdef ptrdiff_t size = whole.item_size, n, plane, done
    cdef char *to
    cdef const char *of
    cdef bint weave = down.length <= 8 and across.stride[TARGET] == down.length * size
    cdef bint unweave = across.length <= 8 and down.stride[SOURCE] == across.length * size
    cdef Axis few = down if weave else across, many = across if weave else down
    if not (weave or unweave) or many.length < 32:
        return False
    if down.stride[TARGET] != size or across.stride[SOURCE] != size:
        return False
    for n in range(volume(outer)):
        to, of = whole.target + offset(outer, n, TARGET), whole.source + offset(outer, n, SOURCE)
        if weave:
            done = interleave(to, of, few.stride[SOURCE], few.length, many.length, size)
        else:
            done = deinterleave(to, of, few.stride[TARGET], few.length, many.length, size)
        while done < many.length:  # the rest plane by plane, in pieces that stay in the cache
            for plane in range(few.length):
                copy_run(
                    to + plane * few.stride[0] + done * many.stride[0], many.stride[0],
                    of + plane * few.stride[1] + done * many.stride[1], many.stride[1],
                    min(256, many.length - done), size,
                )
            done += 256
    return True


cdef bint copy_matrices(
    const Tile *whole, const Axes *rows, const Axes *columns, const Axes *outer
) noexcept nogil:
    cdef Tile tile = whole[0]
    cdef ptrdiff_t size = tile.item_size, n_rows = volume(rows), n_columns = volume(columns)
    cdef ptrdiff_t n, top, left, lead
    cdef char *target
    cdef const char *source
    tile.target_step = rows.at[0].stride[TARGET]
    tile.source_step = columns.at[0].stride[SOURCE]

    cdef bint direct = can_stream_lines(&tile, columns) and n_rows * size >= 4 * CACHE_LINE
    cdef ptrdiff_t side = min(max((TILE_RUN if direct else 2 * TILE_RUN) // size, 16), 512)
    cdef ptrdiff_t height = min(n_rows, side), width = min(n_columns, side, 256)
    cdef ptrdiff_t *tables = <ptrdiff_t *>malloc(
        (height + width) * sizeof(ptrdiff_t) + width * tile_pitch(height * size) + CACHE_LINE
    )
    if not tables:
        return False
    tile.rows, tile.columns = tables, tables + height
    tile.buffer = NULL
    if not direct and tile.target_step == size and height * size > CACHE_LINE:
        tile.buffer = <char *>(tables + height + width)
        tile.buffer += -<size_t>tile.buffer % CACHE_LINE

    for n in range(volume(outer)):
        target = whole.target + offset(outer, n, TARGET)
        source = whole.source + offset(outer, n, SOURCE)
        # A short first row of tiles lets all the others start on a cache line.
        lead = -<size_t>target % CACHE_LINE // size if direct else 0
        top = 0
        while top < n_rows:
            tile.n_rows = min(lead if lead and not top else height, n_rows - top)
            tile.target = target + top * tile.target_step
            tile.lined_up = direct and <size_t>tile.target % CACHE_LINE == 0
            tabulate(tables, rows, top, tile.n_rows, SOURCE)
            left = 0
            while left < n_columns:
                tile.n_columns = min(width, n_columns - left)
                tile.source = source + left * tile.source_step
                tabulate(tables + height, columns, left, tile.n_columns, TARGET)
                transpose_tile(&tile)
                left += width
            top += tile.n_rows
    finish_writes()
    free(tables)
    return True


cdef bint can_stream_lines(const Tile *tile, const Axes *columns) noexcept nogil:
    """Do all columns start at the same place in a cache line, and can vectors fill the lines?"""
    cdef int k
    for k in range(columns.count):
        if columns.at[k].stride[TARGET] % CACHE_LINE:
            return False
    return (
        HAVE_VECTORS
        and tile.stream
        and tile.item_size in (2, 4, 8, 16)  # a line of single bytes would need 64 registers
        and tile.source_step == tile.target_step == tile.item_size
    )


cdef inline ptrdiff_t volume(const Axes *axes) noexcept nogil:
    cdef ptrdiff_t product = 1
    for k in range(axes.count):
        product *= axes.at[k].length
    return product


cdef inline ptrdiff_t offset(const Axes *axes, ptrdiff_t n, int side) noexcept nogil:
    """The byte offset, on one side, of the loops' n-th turn."""
    cdef ptrdiff_t total = 0
    for k in range(axes.count):
        total += n % axes.at[k].length * axes.at[k].stride[side]
        n //= axes.at[k].length
    return total


cdef void tabulate(
    ptrdiff_t *table, const Axes *axes, ptrdiff_t first, ptrdiff_t count, int side
) noexcept nogil:
    """List `count` offsets, dividing only where the fastest axis wraps round."""
    cdef ptrdiff_t n = 0, k, start, run
    while n < count:
        start = offset(axes, first + n, side)
        run = min(count - n, axes.at[0].length - (first + n) % axes.at[0].length)
        for k in range(run):
            table[n + k] = start + k * axes.at[0].stride[side]
        n += run


cdef inline void append(Axes *axes, Axis axis) noexcept nogil:
    axes.at[axes.count] = axis
    axes.count += 1


cdef Axis take(Axes *axes, int position) noexcept nogil:
    cdef Axis taken = axes.at[position]
    cdef int k
    axes.count -= 1
    for k in range(position, axes.count):
        axes.at[k] = axes.at[k + 1]
    return taken


cdef void insert_in_target_order(Axes *axes, Axis axis) noexcept nogil:
    cdef int k = axes.count
    while k and axes.at[k - 1].stride[TARGET] > axis.stride[TARGET]:
        axes.at[k] = axes.at[k - 1]
        k -= 1
    axes.at[k] = axis
    axes.count += 1


cdef inline ptrdiff_t distance(Axis axis, int side) noexcept nogil:
    return max(axis.stride[side], -axis.stride[side])


cdef inline bint continues(Axis slow, Axis fast, int side) noexcept nogil:
    return slow.stride[side] == fast.length * fast.stride[side]


cdef void merge_neighbours(Axes *axes) noexcept nogil:
    """Two axes that act as one on both sides become one."""
    cdef int k
    for k in range(axes.count - 1, 0, -1):
        if continues(axes.at[k], axes.at[k - 1], TARGET):
            if continues(axes.at[k], axes.at[k - 1], SOURCE):
                axes.at[k - 1].length *= take(axes, k).length


cdef int fastest_in_source(const Axes *axes) noexcept nogil:
    cdef int k, best = 0
    for k in range(1, axes.count):
        if 0 < distance(axes.at[k], SOURCE) < distance(axes.at[best], SOURCE):
            best = k
    return best


cdef bint extend(Axes *group, Axes *others, int side) noexcept nogil:
    """Move into a short `group` the axis that continues it on one side, if there is one."""
    cdef int k
    if volume(group) * distance(group.at[0], side) < LONG_RUN:
        for k in range(others.count):
            if continues(others.at[k], group.at[group.count - 1], side):
                append(group, take(others, k))
                return True
    return False
