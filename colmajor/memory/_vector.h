/* Sixteen-byte vectors, from one source for SSE2 and NEON.
 *
 * A compiler without __builtin_shufflevector (MSVC, GCC before 12) gets HAVE_VECTORS 0, and the
 * kernels move one item at a time. Define COLMAJOR_SCALAR to get that anywhere.
 */
#ifndef COLMAJOR_VECTOR_H
#define COLMAJOR_VECTOR_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum { CACHE_LINE = 64, VECTOR_BYTES = 16 };

#if defined(__has_builtin) && !defined(COLMAJOR_SCALAR)
#if __has_builtin(__builtin_shufflevector)
#define HAVE_VECTORS 1
#endif
#endif

#ifdef HAVE_VECTORS
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#define prefetch(address) __builtin_prefetch(address, 0, 2)

typedef uint8_t Vector __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t Vector16 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t Vector32 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t Vector64 __attribute__((vector_size(VECTOR_BYTES)));

/* memcpy is how C spells an access that may be unaligned. Each is one instruction. */
INLINE Vector load(const char *from) {
    Vector v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE void store(char *to, Vector v) { memcpy(to, &v, sizeof v); }

#define PICK(type, ...) (Vector) __builtin_shufflevector((type)a, (type)b, __VA_ARGS__)

/* a0 b0 a1 b1 ..., from the first halves of a and b */
INLINE Vector zip_low(Vector a, Vector b, ptrdiff_t size) {
    switch (size) {
        case 1: return PICK(Vector, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
        case 2: return PICK(Vector16, 0, 8, 1, 9, 2, 10, 3, 11);
        case 4: return PICK(Vector32, 0, 4, 1, 5);
        default: return PICK(Vector64, 0, 2);
    }
}

/* The same from their second halves. */
INLINE Vector zip_high(Vector a, Vector b, ptrdiff_t size) {
    switch (size) {
        case 1: return PICK(Vector, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
        case 2: return PICK(Vector16, 4, 12, 5, 13, 6, 14, 7, 15);
        case 4: return PICK(Vector32, 2, 6, 3, 7);
        default: return PICK(Vector64, 1, 3);
    }
}

/* Transpose a matrix of `rows` rows, a power of two, that lies row by row in `count` vectors.
 *
 * Think of the items as a deck of n cards. Cutting it in half and interleaving the halves, a
 * perfect riffle, sends card i to place 2i mod (n - 1). Transposing sends it to rows * i
 * mod (n - 1). So a transpose is log2(rows) riffles. */
INLINE void riffle(Vector *v, int count, ptrdiff_t size, int rows) {
    const int riffles = __builtin_ctz(rows);
    UNROLL for (int round = 0; round < riffles; round++) {
        Vector mixed[VECTOR_BYTES];
        UNROLL for (int k = 0; k < count / 2; k++) {
            mixed[2 * k] = zip_low(v[k], v[k + count / 2], size);
            mixed[2 * k + 1] = zip_high(v[k], v[k + count / 2], size);
        }
        UNROLL for (int k = 0; k < count; k++) v[k] = mixed[k];
    }
}

#else
#define HAVE_VECTORS 0
#define INLINE static inline
#endif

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

#endif
