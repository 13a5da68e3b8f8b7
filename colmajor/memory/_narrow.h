/* Transposes with one side too short to fill a vector: the colours of a pixel, or the bytes of a
 * number in HDF5's shuffle filter. Each function returns how many of the `length` groups it has
 * done, which may be none, and leaves the rest to the general kernel.
 */
#ifndef COLMAJOR_NARROW_H
#define COLMAJOR_NARROW_H

#include "_vector.h"

#if HAVE_VECTORS
/* RRR.. GGG.. BBB.. AAA..  to  RGBA RGBA RGBA .. */
INLINE ptrdiff_t weave(char *to, const char *from, ptrdiff_t plane_step, int planes,
                       ptrdiff_t length, ptrdiff_t size) {
    const int lanes = VECTOR_BYTES / size;
    ptrdiff_t done = 0;
    for (; done + lanes <= length; done += lanes) {
        Vector v[VECTOR_BYTES];
        UNROLL for (int k = 0; k < planes; k++) v[k] = load(from + k * plane_step + done * size);
        riffle(v, planes, size, planes);
        UNROLL for (int k = 0; k < planes; k++)
            store(to + done * planes * size + k * VECTOR_BYTES, v[k]);
    }
    return done;
}

/* RGB RGB RGB ..  to  RRR.. GGG.. BBB..   Two vectors a plane, so that the deck can be halved. */
INLINE ptrdiff_t unweave(char *to, const char *from, ptrdiff_t plane_step, int planes,
                         ptrdiff_t length, ptrdiff_t size) {
    const int groups = 2 * VECTOR_BYTES / size;
    ptrdiff_t done = 0;
    for (; done + groups <= length; done += groups) {
        Vector v[VECTOR_BYTES];
        UNROLL for (int k = 0; k < 2 * planes; k++)
            v[k] = load(from + done * planes * size + k * VECTOR_BYTES);
        riffle(v, 2 * planes, size, groups);
        UNROLL for (int k = 0; k < 2 * planes; k++)
            store(to + k / 2 * plane_step + done * size + k % 2 * VECTOR_BYTES, v[k]);
    }
    return done;
}

#define TRY_SIZE(function, n, s) \
    if (planes == n && size == s) return function(to, from, plane_step, n, length, s);
#define TRY(function, n) \
    TRY_SIZE(function, n, 1) TRY_SIZE(function, n, 2) TRY_SIZE(function, n, 4) TRY_SIZE(function, n, 8)
#else
#define TRY(function, n)
#endif

static ptrdiff_t interleave(char *to, const char *from, ptrdiff_t plane_step, ptrdiff_t planes,
                            ptrdiff_t length, ptrdiff_t size) {
    TRY(weave, 2) TRY(weave, 4) TRY(weave, 8)
    return 0;
}

static ptrdiff_t deinterleave(char *to, const char *from, ptrdiff_t plane_step, ptrdiff_t planes,
                              ptrdiff_t length, ptrdiff_t size) {
    TRY(unweave, 2) TRY(unweave, 3) TRY(unweave, 4) TRY(unweave, 8)
    return 0;
}

#endif
