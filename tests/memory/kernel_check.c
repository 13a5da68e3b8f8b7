/* Check the C kernels against two plain loops, without Python, so that it can run under an emulator. */
#include <stdio.h>
#include <stdlib.h>

#include "_narrow.h"
#include "_tile.h"

static char *noise(ptrdiff_t length) {
    char *bytes = NULL;
    if (posix_memalign((void **)&bytes, CACHE_LINE, length)) abort();
    for (ptrdiff_t k = 0; k < length; k++) bytes[k] = (char)rand();
    return bytes;
}

/* Does `to` hold the first `rows` x `columns` items of the m x n matrix `from`, transposed? */
static int transposed(const char *to, const char *from, ptrdiff_t m, ptrdiff_t n, ptrdiff_t rows,
                      ptrdiff_t columns, ptrdiff_t size) {
    for (ptrdiff_t i = 0; i < rows; i++)
        for (ptrdiff_t j = 0; j < columns; j++)
            if (memcmp(to + (j * m + i) * size, from + (i * n + j) * size, size)) return 0;
    return 1;
}

static int check(ptrdiff_t m, ptrdiff_t n, ptrdiff_t size, int mode) {
    char *from = noise(m * n * size), *to = noise(m * n * size);
    char *buffer = noise(n * tile_pitch(m * size));
    ptrdiff_t rows[130], columns[130];
    for (ptrdiff_t i = 0; i < m; i++) rows[i] = i * n * size;
    for (ptrdiff_t j = 0; j < n; j++) columns[j] = j * m * size;
    Tile tile = {size, m, n, from, to, rows, columns, size, size, NULL, 0, 0};
    if (mode == 1 || mode == 2) tile.buffer = buffer;
    if (mode == 2 || mode == 6) tile.stream = 1;
    if (mode == 6) tile.lined_up = m * size % CACHE_LINE == 0;
    ptrdiff_t rows_done = m, columns_done = n;
    if (mode <= 2 || mode == 6) transpose_tile(&tile);
    if (mode == 3) columns_done = interleave(to, from, n * size, m, n, size);
    if (mode == 4) rows_done = deinterleave(to, from, m * size, n, m, size);
    if (mode == 5)
        for (ptrdiff_t j = 0; j < n; j++)
            copy_run(to + columns[j], size, from + j * size, n * size, m, size);
    finish_writes();
    int right = transposed(to, from, m, n, rows_done, columns_done, size);
    if (!right) printf("wrong: %td x %td, items of %td, mode %d\n", m, n, size, mode);
    free(from), free(to), free(buffer);
    return right;
}

int main(void) {
    const ptrdiff_t sides[] = {1, 2, 3, 4, 8, 15, 16, 17, 64, 130}, sizes[] = {1, 2, 3, 4, 5, 8, 16};
    int passed = 0, failed = 0;
    for (int m = 0; m < 10; m++)
        for (int n = 0; n < 10; n++)
            for (int s = 0; s < 7; s++)
                for (int mode = 0; mode < 7; mode++)
                    check(sides[m], sides[n], sizes[s], mode) ? passed++ : failed++;
    printf("vectors=%d right=%d wrong=%d\n", HAVE_VECTORS, passed, failed);
    return failed != 0;
}
