/* Reading and writing at an offset, on every system. Each returns a count, or -1 with errno set. */

#include <errno.h>
#include <stdint.h>

#define MAX_AT_ONCE (1 << 30) /* Windows and macOS refuse a count that an int cannot hold */
#define CAPPED(count) ((unsigned int)((count) < MAX_AT_ONCE ? (count) : MAX_AT_ONCE))

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#include <stdio.h>
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

/* These move the descriptor's position, so two threads must not share one. */
static int64_t read_at(int fd, void *data, int64_t count, int64_t offset) {
    return _lseeki64(fd, offset, SEEK_SET) < 0 ? -1 : _read(fd, data, CAPPED(count));
}

static int64_t write_at(int fd, void *data, int64_t count, int64_t offset) {
    return _lseeki64(fd, offset, SEEK_SET) < 0 ? -1 : _write(fd, data, CAPPED(count));
}

static int64_t size_of(int fd) { return _filelengthi64(fd); }

/* Python gives the path in UTF-8, and Windows takes UTF-16. */
static int open_to_read(const char *path) {
    wchar_t wide[4096];
    if (!MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, sizeof wide / sizeof *wide)) return -1;
    return _wopen(wide, _O_RDONLY | _O_BINARY | _O_NOINHERIT);
}

static void close_file(int fd) { _close(fd); }
#else
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

static int64_t read_at(int fd, void *data, int64_t count, int64_t offset) {
    return pread(fd, data, CAPPED(count), offset);
}

static int64_t write_at(int fd, void *data, int64_t count, int64_t offset) {
    return pwrite(fd, data, CAPPED(count), offset);
}

static int64_t size_of(int fd) {
    struct stat status;
    return fstat(fd, &status) < 0 ? -1 : status.st_size;
}

/* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
static int open_to_read(const char *path) { return open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC); }

static void close_file(int fd) { close(fd); }
#endif

/* Send what was written so far on its way to the disk, without waiting for it to arrive. */
static void begin_writeback(int fd) {
#ifdef SYNC_FILE_RANGE_WRITE
    (void)sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE); /* a hint; fsync reports failures */
#else
    (void)fd;
#endif
}

/* Allocate the disk blocks of a range of a file. Returns errno if the disk is full, or else 0. */
static int claim_space(int fd, int64_t start, int64_t size) {
#ifdef __linux__
    /* Not posix_fallocate, which writes to every block where the file system cannot do this. */
    if (fallocate(fd, 0, start, size) < 0 && (errno == ENOSPC || errno == EDQUOT || errno == EFBIG))
        return errno;
#else
    (void)fd, (void)start, (void)size;
#endif
    return 0;
}
