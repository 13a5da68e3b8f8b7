/* Reading and writing at an offset, on every system. Each returns a count, or -1 with errno set. */

#include <errno.h>
#include <stdint.h>

#define MOST_AT_ONCE (1 << 30) /* Windows and macOS refuse a count that an int cannot hold */
#define CAPPED(count) ((unsigned int)((count) < MOST_AT_ONCE ? (count) : MOST_AT_ONCE))

#ifdef _WIN32
#include <io.h>
#include <stdio.h>

/* These move the descriptor's position, so two threads must not share one. */
static int64_t read_at(int fd, void *data, int64_t count, int64_t offset) {
    return _lseeki64(fd, offset, SEEK_SET) < 0 ? -1 : _read(fd, data, CAPPED(count));
}

static int64_t write_at(int fd, void *data, int64_t count, int64_t offset) {
    return _lseeki64(fd, offset, SEEK_SET) < 0 ? -1 : _write(fd, data, CAPPED(count));
}
#else
#include <fcntl.h>
#include <unistd.h>

static int64_t read_at(int fd, void *data, int64_t count, int64_t offset) {
    return pread(fd, data, CAPPED(count), offset);
}

static int64_t write_at(int fd, void *data, int64_t count, int64_t offset) {
    return pwrite(fd, data, CAPPED(count), offset);
}
#endif

/* Send what was written so far on its way to the disk, without waiting for it to arrive. */
static void begin_writeback(int fd) {
#ifdef SYNC_FILE_RANGE_WRITE
    (void)sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE); /* a hint; fsync reports failures */
#else
    (void)fd;
#endif
}

/* Claim the disk blocks of a whole file at once. Returns ENOSPC if there are too few, or else 0. */
static int claim_space(int fd, int64_t size) {
#ifdef __linux__
    /* Not posix_fallocate, which writes to every block where the file system cannot do this. */
    return fallocate(fd, 0, 0, size) < 0 && errno == ENOSPC ? ENOSPC : 0;
#else
    (void)fd, (void)size;
    return 0;
#endif
}
