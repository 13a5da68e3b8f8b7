/* Transpose one tile: the step of a copy that is too large or too irregular for _matrix.h.
 *
 * A tile is a small matrix. Each of its rows is a run of memory in the source, and each of its
 * columns is a run in the target. Walking it in either direction would use a sliver of every cache
 * line on the other side. So the rows are transposed, in vector registers, into a buffer that
 * stays in the cache, and the buffer's columns then go to the target in long runs. Where all
 * columns start on a cache line, the registers can hold whole lines, and no buffer is needed.
 *
 * Only the size of an item matters, never its type. This file needs nothing from Python.
 */
#ifndef COLMAJOR_TILE_H
#define COLMAJOR_TILE_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "_vector.h"

#if HAVE_VECTORS && defined(__SSE2__)
#include <emmintrin.h>

/* An ordinary store first fetches the cache line that it is about to overwrite. This does not. */
INLINE void stream(char *aligned, Vector v) { _mm_stream_si128((__m128i *)aligned, (__m128i)v); }

/* Streaming pays off only on whole lines, so the ragged ends are stored as usual. */
INLINE void write_run(char *to, const char *from, ptrdiff_t length, int streaming) {
    if (streaming && length >= 2 * CACHE_LINE) {
        ptrdiff_t done = -(uintptr_t)to % CACHE_LINE;
        if (done) memcpy(to, from, done);
        for (; done + CACHE_LINE <= length; done += CACHE_LINE)
            UNROLL for (int k = 0; k < CACHE_LINE; k += VECTOR_BYTES)
                stream(to + done + k, load(from + done + k));
        to += done, from += done, length -= done;
    }
    if (length) memcpy(to, from, length);
}

/* Streaming stores are unordered: wait for them before another thread may look. */
INLINE void finish_writes(void) { _mm_sfence(); }

#else
#define stream(aligned, v) store(aligned, v)

INLINE void write_run(char *to, const char *from, ptrdiff_t length, int streaming) {
    (void)streaming;
    memcpy(to, from, length);
}

INLINE void finish_writes(void) {}
#endif

typedef struct {
    ptrdiff_t item_size, n_rows, n_columns;
    /* Item (i, j) goes from source + rows[i] + j * source_step
     *                   to target + columns[j] + i * target_step. */
    const char *source;
    char *target;
    const ptrdiff_t *rows, *columns;
    ptrdiff_t source_step, target_step;
    char *buffer; /* n_columns * tile_pitch(n_rows * item_size) bytes, or NULL to write directly */
    int stream;   /* write past the cache: the target is too large to stay in it */
    int lined_up; /* stream without a buffer: every column starts on a cache line */
} Tile;

/* The distance between the buffer's columns. An odd number of cache lines spreads them over all
 * of the cache's sets; a power of two would pile them into a few. */
static inline ptrdiff_t tile_pitch(ptrdiff_t column_bytes) {
    return ((column_bytes + CACHE_LINE - 1) / CACHE_LINE | 1) * CACHE_LINE;
}

/* Where column j is assembled: in the buffer if there is one, else in its final place. */
INLINE char *column_start(const Tile *t, ptrdiff_t pitch, ptrdiff_t j) {
    return t->buffer ? t->buffer + j * pitch : t->target + t->columns[j];
}

/* Rows [top, bottom) of columns [left, n_columns), an item at a time. */
INLINE void move_items(const Tile *t, ptrdiff_t size, ptrdiff_t pitch, ptrdiff_t top,
                       ptrdiff_t bottom, ptrdiff_t left) {
    const ptrdiff_t step = t->buffer ? size : t->target_step;
    if (top == bottom) return;
    for (ptrdiff_t j = left; j < t->n_columns; j++) {
        char *to = column_start(t, pitch, j);
        const char *from = t->source + j * t->source_step;
        for (ptrdiff_t i = top; i < bottom; i++) memcpy(to + i * step, from + t->rows[i], size);
    }
}

#if HAVE_VECTORS
/* Transpose the square of `side` rows and columns whose corner is (top, left) into v. */
INLINE void load_square(Vector *v, const Tile *t, ptrdiff_t size, ptrdiff_t top, ptrdiff_t left) {
    const int side = VECTOR_BYTES / size;
    UNROLL for (int k = 0; k < side; k++) v[k] = load(t->source + t->rows[top + k] + left * size);
    riffle(v, side, size, side);
}

/* One row of squares, from row `top` on. Returns the columns done. */
INLINE ptrdiff_t move_squares(const Tile *t, ptrdiff_t size, ptrdiff_t pitch, ptrdiff_t top) {
    const int side = VECTOR_BYTES / size;
    ptrdiff_t j = 0;
    for (; j + side <= t->n_columns; j += side) {
        Vector v[VECTOR_BYTES];
        load_square(v, t, size, top, j);
        UNROLL for (int k = 0; k < side; k++)
            store(column_start(t, pitch, j + k) + top * size, v[k]);
    }
    return j;
}

/* Four rows of squares at once. That is a whole cache line of each column, which can go straight
 * to memory while the next rows are being read. */
INLINE ptrdiff_t stream_squares(const Tile *t, ptrdiff_t size, ptrdiff_t top) {
    const int side = VECTOR_BYTES / size;
    ptrdiff_t j = 0;
    for (; j + side <= t->n_columns; j += side) {
        Vector v[4][VECTOR_BYTES];
        UNROLL for (int q = 0; q < 4; q++) load_square(v[q], t, size, top + q * side, j);
        UNROLL for (int k = 0; k < side; k++) {
            char *line = t->target + t->columns[j + k] + top * size;
            UNROLL for (int q = 0; q < 4; q++) stream(line + q * VECTOR_BYTES, v[q][k]);
        }
    }
    return j;
}

/* The processor cannot guess that the next tile continues each of these rows. Tell it. */
INLINE void prefetch_next_tile(const Tile *t, ptrdiff_t size, ptrdiff_t top, ptrdiff_t bottom) {
    const ptrdiff_t length = t->n_columns * size;
    for (ptrdiff_t i = top; i < bottom; i++)
        for (ptrdiff_t at = length; at < 2 * length; at += CACHE_LINE)
            prefetch(t->source + t->rows[i] + at + CACHE_LINE - 1);
}

/* A cache line that is written only in part has to be fetched. Ask for those early. */
INLINE void prefetch_ragged_ends(const Tile *t, ptrdiff_t length) {
    for (ptrdiff_t j = 0; j < t->n_columns; j++) {
        const char *first = t->target + t->columns[j], *end = first + length;
        if ((uintptr_t)first % CACHE_LINE) prefetch(first);
        if ((uintptr_t)end % CACHE_LINE) prefetch(end - 1);
    }
}

/* As many rows as fill vectors. Returns how many that is. */
INLINE ptrdiff_t move_vectors(const Tile *t, ptrdiff_t size, ptrdiff_t pitch) {
    const ptrdiff_t side = VECTOR_BYTES / size, line = CACHE_LINE / size;
    ptrdiff_t top = 0;
    if (t->stream) prefetch_ragged_ends(t, t->n_rows * size);
    for (; t->lined_up && top + line <= t->n_rows; top += line) {
        prefetch_next_tile(t, size, top, top + line);
        move_items(t, size, pitch, top, top + line, stream_squares(t, size, top));
    }
    for (; top + side <= t->n_rows; top += side) {
        if (t->stream) prefetch_next_tile(t, size, top, top + side);
        move_items(t, size, pitch, top, top + side, move_squares(t, size, pitch, top));
    }
    return top;
}
#endif

INLINE void transpose_sized(const Tile *tile, ptrdiff_t size) {
    const Tile t = *tile; /* a copy that no store can alias, so its fields stay in registers */
    const ptrdiff_t pitch = tile_pitch(t.n_rows * size);
    ptrdiff_t top = 0;
#if HAVE_VECTORS
    if (__builtin_constant_p(size) && VECTOR_BYTES % size == 0 && t.source_step == size &&
        t.target_step == size)
        top = move_vectors(&t, size, pitch);
#endif
    for (; top < t.n_rows; top += 8)
        move_items(&t, size, pitch, top, top + 8 < t.n_rows ? top + 8 : t.n_rows, 0);
    if (t.buffer)
        for (ptrdiff_t j = 0; j < t.n_columns; j++)
            write_run(t.target + t.columns[j], t.buffer + j * pitch, t.n_rows * size, t.stream);
}

/* Naming each common size lets the compiler turn memcpy into one move, and unroll the riffles. */
#define FOR_ITEM_SIZE(size, call)  \
    switch (size) {                \
        case 1: call(1); break;    \
        case 2: call(2); break;    \
        case 3: call(3); break;    \
        case 4: call(4); break;    \
        case 8: call(8); break;    \
        case 16: call(16); break;  \
        default: call(size);       \
    }

static void transpose_tile(const Tile *tile) {
#define CALL(size) transpose_sized(tile, size)
    FOR_ITEM_SIZE(tile->item_size, CALL)
#undef CALL
}

/* Copy along one axis, where source and target agree on which axis runs fastest. */
static void copy_run(char *to, ptrdiff_t to_step, const char *from, ptrdiff_t from_step,
                     ptrdiff_t count, ptrdiff_t item_size) {
#define CALL(size) \
    for (ptrdiff_t i = 0; i < count; i++) memcpy(to + i * to_step, from + i * from_step, size)
    FOR_ITEM_SIZE(item_size, CALL)
#undef CALL
}

#endif
