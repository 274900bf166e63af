#include "processes/moved_text.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/safe_open.h"
#include "base/text.h"
#include "binaries/binary_cache.h"
#include "kernel/timed_call.h"

#include <unistd.h>

#define STEP_BYTES (32 * KiB)
#define PATIENCE_NS (5 * NS_PER_SEC)

/* One for all, and like no device or pid: either the process or the disk may be what hangs. */
#define TIMED_CALL_TARGET (1ULL << 63)

struct comparison {
    struct mapped_file *file; /* its own */
    struct file_site site;
    uint64_t offset;
    bool matches;
    uint8_t in_memory[STEP_BYTES], in_file[STEP_BYTES];
};

static void comparison_free(void *data)
{
    struct comparison *comparison = data;

    mapped_file_unref(comparison->file);
    free(comparison);
}

static bool step_matches(struct comparison *comparison, int memory_fd, int fd, uint64_t done)
{
    const struct file_site *site = &comparison->site;
    size_t size = (size_t)MIN(STEP_BYTES, site->end - site->start - done);
    ssize_t in_file = pread(fd, comparison->in_file, size, (off_t)(comparison->offset + done));

    if (in_file < 0 || (!in_file && !done) ||
        pread_all(memory_fd, comparison->in_memory, size, site->start + done) < 0)
        return false;
    /* A mapping has zeros beyond the end of its file. */
    memset(comparison->in_file + in_file, 0, size - (size_t)in_file);
    return memcmp(comparison->in_memory, comparison->in_file, size) == 0;
}

static void compare(void *data)
{
    struct comparison *comparison = data;
    const struct file_site *site = &comparison->site;
    struct file_search search = {&comparison->file->key, comparison->file->path, site, INT64_MAX};
    struct found_file found;
    char path[32];
    _cleanup_close_ int memory_fd =
        open(text_format(path, sizeof(path), "/proc/%u/mem", site->tid), O_RDONLY | O_CLOEXEC);
    _cleanup_close_ int path_fd = memory_fd < 0 ? -1 : file_find(&search, &found);
    _cleanup_close_ int fd = -1;

    comparison->matches = path_fd >= 0 && safe_open_regular(path_fd, &fd) > 0;
    for (uint64_t done = 0; comparison->matches && done < site->end - site->start;
         done += STEP_BYTES)
        comparison->matches = step_matches(comparison, memory_fd, fd, done);
}

bool moved_text_matches(const struct file_key *key, const char *path, const struct file_site *site,
                        uint64_t offset)
{
    struct comparison *comparison = xnew(struct comparison);
    struct timed_call timed_call = {TIMED_CALL_TARGET, PATIENCE_NS, compare, comparison_free,
                                    comparison};
    bool matches;

    comparison->file = mapped_file_new(key, path);
    comparison->site = *site;
    comparison->offset = offset;
    if (timed_call_run(&timed_call) < 0)
        return false;
    matches = comparison->matches;
    comparison_free(comparison);
    return matches;
}

void moved_text_reject(struct mapped_file *file)
{
    static struct binary generated = {.state = BINARY_NOT_ELF};

    generated.users++;
    mapped_file_settle(file, &generated);
}
