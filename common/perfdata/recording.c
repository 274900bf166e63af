#include "perfdata/recording.h"

#include "base/clock.h"
#include "base/cursor.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "perfdata/header.h"
#include "perfdata/sections.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <sys/stat.h>

/* The file of a folder that has the header. The others are "data.0", "data.1" and so on. */
#define FOLDER_MAIN_FILE "data"
#define FOLDER_VERSION 1
#define COMPRESSION_ZSTD 1

void recording_free(struct recording *recording)
{
    if (!recording)
        return;
    close_fd(&recording->fd);
    close_fd(&recording->folder_fd);
    array_for_each (part, &recording->parts)
        free(part->name);
    array_free(&recording->parts);
    events_done(&recording->events);
    for (size_t i = 0; i < PERF_FEATURE_BITS; i++)
        buffer_done(&recording->features[i]);
    array_free(&recording->build_ids);
    free(recording->damage);
    free(recording);
}

void recording_note_damage(struct recording *recording, const char *format, ...)
{
    va_list arguments;

    if (recording->damage)
        return;
    va_start(arguments, format);
    if (vasprintf(&recording->damage, format, arguments) < 0)
        out_of_memory();
    va_end(arguments);
}

bool recording_is_folder(int folder_fd)
{
    struct stat status;

    return fstatat(folder_fd, FOLDER_MAIN_FILE, &status, 0) == 0 && S_ISREG(status.st_mode);
}

static int open_main_file(struct recording *recording, int fd)
{
    struct stat status;

    recording->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (recording->fd >= 0 && recording_is_folder(fd)) {
        recording->folder_fd = recording->fd;
        recording->fd = openat(fd, FOLDER_MAIN_FILE, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    }
    if (recording->fd < 0 || fstat(recording->fd, &status) < 0)
        return fail_errno("cannot open it");
    if (!S_ISREG(status.st_mode))
        return fail(-EINVAL, "it is neither a file nor a folder made by `perf record --threads`");
    recording->size = (uint64_t)status.st_size;
    recording->modified_ns =
        CLAMP(status.st_mtim.tv_sec, 0, UINT32_MAX) * (int64_t)NS_PER_SEC + status.st_mtim.tv_nsec;
    return 0;
}

static int compare_parts(const void *a, const void *b)
{
    const struct recording_part *left = a, *right = b;

    return strverscmp(left->name ? left->name : "", right->name ? right->name : "");
}

static int add_folder_parts(struct recording *recording)
{
    _cleanup_(closedirp) DIR *folder = open_directory_at(recording->folder_fd, ".");
    const struct dirent *entry;
    struct stat status;

    if (!folder)
        return fail_errno("cannot list it");
    while ((entry = directory_next(folder))) {
        const char *number = text_after_prefix(entry->d_name, FOLDER_MAIN_FILE ".");

        if (!number || !*number || number[strspn(number, "0123456789")] ||
            fstatat(recording->folder_fd, entry->d_name, &status, 0) < 0 ||
            !S_ISREG(status.st_mode))
            continue;
        if (recording->parts.count > RECORDING_PARTS_MAX)
            return fail(-E2BIG, "it has more than %d data files", RECORDING_PARTS_MAX);
        array_push(&recording->parts, (struct recording_part){.name = xstrdup(entry->d_name),
                                                              .end = (uint64_t)status.st_size});
        recording->size += (uint64_t)status.st_size;
    }
    array_sort(&recording->parts, compare_parts);
    return 0;
}

static struct cursor feature_body(const struct recording *recording, unsigned bit)
{
    struct cursor body = cursor_over(recording->features[bit].data, recording->features[bit].size);

    body.swap = recording->swapped;
    return body;
}

/* These would otherwise pass for recordings without samples. */
static int check_supported(const struct recording *recording)
{
    struct cursor folder = feature_body(recording, FEATURE_DIR_FORMAT);
    struct cursor compression = feature_body(recording, FEATURE_COMPRESSED);
    uint64_t version = cursor_u64(&folder);
    uint32_t method;

    if (recording->events.list.count == 0)
        return fail(-EBADMSG, "at offset %d: it describes no event", recording->piped ? 16 : 24);
    if (version > FOLDER_VERSION)
        return fail(-EOPNOTSUPP, "version %" PRIu64 " of perf's folder format is not supported",
                    version);
    if (version > 0 && recording->folder_fd < 0)
        return fail(-EOPNOTSUPP, "it is one file of a `perf record --threads` folder, and the "
                                 "samples are in the others; name the folder");
    cursor_u32(&compression);
    method = cursor_u32(&compression);
    if (method > COMPRESSION_ZSTD)
        return fail(-EOPNOTSUPP, "compression method %u is not supported, only zstd", method);
    return 0;
}

int recording_open(int fd, struct recording **ret)
{
    _cleanup_(recording_freep) struct recording *recording = xnew(struct recording);
    int r;

    recording->fd = recording->folder_fd = -1;
    r = open_main_file(recording, fd);
    if (r >= 0)
        r = header_read(recording);
    if (r >= 0)
        r = check_supported(recording);
    if (r >= 0 && recording->folder_fd >= 0)
        r = add_folder_parts(recording);
    if (r < 0)
        return r;
    sections_interpret(recording);
    *ret = take_ptr(&recording);
    return 0;
}
