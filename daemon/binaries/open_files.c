#include "binaries/open_files.h"

#include "base/array.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/safe_open.h"
#include "base/thread.h"
#include "binaries/mounts.h"
#include "kernel/timed_call.h"

#include <errno.h>
#include <sys/file.h>
#include <sys/sendfile.h>
#include <unistd.h>

/* A process that lives longer than this can be asked for the file again. */
#define KEEP_MAX_NS (30 * NS_PER_SEC)

/* From here on every open file is costly: it may soon push out one that an unread sample needs. */
#define CROWDED_FILES (OPEN_FILES_MAX / 4)

/* Copying stops within one step of the process's end: about 0.1 ms. */
#define COPY_STEP_BYTES (128 * KiB)

/* After a burst, copies that no sample has asked for take at most a tenth of the tracker's time. */
#define EARLY_BURST_NS (2 * NS_PER_SEC)
#define EARLY_REST_FACTOR 10

struct copy_limits {
    uint64_t file_bytes, total_bytes, patience_ns;
};

static const struct copy_limits early_limits = {32 * MiB, OPEN_FILES_COPIES_MAX_BYTES / 2,
                                                NS_PER_SEC};
static const struct copy_limits sampled_limits = {OPEN_FILES_COPIES_MAX_BYTES / 2,
                                                  OPEN_FILES_COPIES_MAX_BYTES, 5 * NS_PER_SEC};

struct open_file {
    struct binary *binary;
    int path_fd, copy_fd; /* either may be -1 */
    bool is_whole;        /* of the copy, which several short runs may add to */
    bool is_released;     /* it stays only while its copy is lent */
    uint32_t pid;
    uint64_t taken_ns;
};

void open_files_init(struct open_files *files)
{
    *files = (struct open_files){.lock = PTHREAD_MUTEX_INITIALIZER};
}

static void open_file_free(struct open_files *files, struct open_file *kept)
{
    if (kept->copy_fd >= 0)
        files->copy_bytes -= kept->binary->version.size;
    close_fd(&kept->path_fd);
    close_fd(&kept->copy_fd);
    kept->binary->users--;
    free(kept);
}

void open_files_done(struct open_files *files)
{
    map_for_each (slot, &files->by_binary)
        open_file_free(files, slot->value);
    map_done(&files->by_binary);
}

/* A descriptor whose lock tells, wherever it is passed, that the copy's memory is still taken. */
static int lend_copy(const struct open_file *kept)
{
    int fd = safe_open_copy_reopen(kept->copy_fd);

    if (fd >= 0)
        (void)flock(fd, LOCK_SH);
    return fd;
}

static bool is_lent(const struct open_file *kept)
{
    return kept->copy_fd >= 0 &&
           (flock(kept->copy_fd, LOCK_EX | LOCK_NB) < 0 || flock(kept->copy_fd, LOCK_UN) < 0);
}

static void release_oldest(struct open_files *files)
{
    uint64_t oldest_ns = UINT64_MAX, key = 0;

    map_for_each (slot, &files->by_binary) {
        const struct open_file *kept = slot->value;

        if (kept->taken_ns < oldest_ns && !is_lent(kept)) {
            oldest_ns = kept->taken_ns;
            key = slot->key;
        }
    }
    if (key)
        open_file_free(files, map_remove(&files->by_binary, key));
}

static struct open_file *renew(struct open_files *files, struct binary *binary, uint32_t pid,
                               uint64_t now_ns)
{
    struct open_file *kept = map_get(&files->by_binary, (uintptr_t)binary);

    if (!kept) {
        if (files->by_binary.count >= OPEN_FILES_MAX)
            release_oldest(files);
        kept = xnew(struct open_file);
        *kept = (struct open_file){.binary = binary, .path_fd = -1, .copy_fd = -1};
        binary->users++;
        map_put(&files->by_binary, (uintptr_t)binary, kept);
    }
    kept->is_released = false;
    kept->pid = pid;
    kept->taken_ns = now_ns;
    return kept;
}

static bool is_costly(const struct open_files *files, const struct open_file *kept)
{
    return files->by_binary.count >= CROWDED_FILES || kept->copy_fd >= 0 ||
           (kept->path_fd >= 0 && !mount_device_is_permanent(kept->binary->version.device));
}

void open_files_put(struct open_files *files, struct binary *binary, int fd,
                    const struct file_site *site, uint64_t now_ns)
{
    SCOPED_LOCK(&files->lock);
    struct open_file *kept = renew(files, binary, site->pid, now_ns);

    if (fd >= 0) {
        close_fd(&kept->path_fd);
        kept->path_fd = fd;
    }
    if (is_costly(files, kept))
        files->has_costly = true;
}

int open_files_find_again(const struct mapped_file *file, const struct file_site *site,
                          const struct file_version *version)
{
    struct found_file found;
    _cleanup_close_ int fd =
        file_find(&(struct file_search){&file->key, file->path, site, INT64_MAX}, &found);

    return fd >= 0 && file_has_contents(fd, version) ? take_fd(&fd) : -1;
}

/* It may be stranded, and outlive the binaries. */
struct copying {
    struct mapped_file *file; /* its own, with no binary */
    struct file_site site;
    struct file_version version;
    int copy_fd;
    bool is_whole;
};

static void copying_free(void *data)
{
    struct copying *copying = data;

    mapped_file_unref(copying->file);
    close_fd(&copying->copy_fd);
    free(copying);
}

/* The file is opened and closed here, so that it is not held while a thread waits for a CPU. */
static void continue_copy(void *data)
{
    struct copying *copying = data;
    const struct file_version *version = &copying->version;
    _cleanup_close_ int path_fd = -1;
    _cleanup_close_ int fd = -1;
    off_t done = lseek(copying->copy_fd, 0, SEEK_END);
    struct stat status;

    if (done < 0 || !mount_is_in_use(version->device, &copying->site))
        return;
    path_fd = open_files_find_again(copying->file, &copying->site, version);
    if (path_fd < 0 || safe_open_regular(path_fd, &fd) <= 0 || fstat(fd, &status) < 0)
        return;
    while (sendfile(copying->copy_fd, fd, &done, COPY_STEP_BYTES) > 0 &&
           (uint64_t)done < version->size && mount_is_in_use(version->device, &copying->site))
        ;
    copying->is_whole = (uint64_t)done == version->size && file_has_contents(fd, version) &&
                        safe_open_copy_set_owner(copying->copy_fd, status.st_uid);
}

/* Lends the copy that is to be filled; -1 if there is no room for it. */
static int begin_copy(struct open_files *files, struct binary *binary, uint32_t pid,
                      const struct copy_limits *limits)
{
    uint64_t size = binary->version.size;
    SCOPED_LOCK(&files->lock);
    struct open_file *kept = renew(files, binary, pid, monotonic_ns());

    if (kept->copy_fd < 0 && size <= limits->file_bytes &&
        files->copy_bytes + size <= limits->total_bytes) {
        kept->copy_fd = safe_open_copy_new();
        files->copy_bytes += kept->copy_fd < 0 ? 0 : size;
        files->has_costly = true;
    }
    return kept->copy_fd < 0 ? -1 : lend_copy(kept);
}

static int fill_copy(struct open_files *files, const struct mapped_file *file,
                     const struct file_site *site, int copy_fd, const struct copy_limits *limits)
{
    struct copying *copying = xnew(struct copying);
    struct open_file *kept;
    bool is_whole;
    int r;

    *copying = (struct copying){mapped_file_new(&file->key, file->path), *site,
                                file->binary->version, safe_open_copy_reopen(copy_fd), false};
    r = timed_call_run(&(struct timed_call){file->binary->version.device, limits->patience_ns,
                                            continue_copy, copying_free, copying});
    if (r < 0)
        return r;
    is_whole = copying->is_whole;
    copying_free(copying);

    SCOPED_LOCK(&files->lock);
    kept = map_get(&files->by_binary, (uintptr_t)file->binary);
    if (kept)
        kept->is_whole |= is_whole;
    return kept && kept->is_whole ? 0 : -ESRCH;
}

/* The file was seen on a mount that must not be held, and is yet to be copied. */
static bool awaits_copy(const struct open_file *kept)
{
    return kept && kept->path_fd < 0 && !kept->is_whole;
}

static bool lacks_copy(struct open_files *files, const struct binary *binary)
{
    SCOPED_LOCK(&files->lock);

    return awaits_copy(map_get(&files->by_binary, (uintptr_t)binary));
}

void open_files_copy_early(struct open_files *files, const struct new_mapping *new_mapping)
{
    struct binary *binary = new_mapping->file->binary;
    uint64_t began_ns = monotonic_ns();
    _cleanup_close_ int copy_fd = -1;

    if (!binary || !lacks_copy(files, binary) ||
        files->paid_off_ns > began_ns + EARLY_BURST_NS * EARLY_REST_FACTOR ||
        !mount_is_in_use(binary->version.device, &new_mapping->site))
        return;
    copy_fd = begin_copy(files, binary, new_mapping->site.pid, &early_limits);
    if (copy_fd >= 0)
        (void)fill_copy(files, new_mapping->file, &new_mapping->site, copy_fd, &early_limits);
    files->paid_off_ns =
        MAX(files->paid_off_ns, began_ns) + (monotonic_ns() - began_ns) * EARLY_REST_FACTOR;
}

/* Lends the whole copy. Failing that, it returns -1 and gives the O_PATH descriptor, if any. */
static int lend(struct open_files *files, const struct binary *binary, int *ret_path_fd)
{
    SCOPED_LOCK(&files->lock);
    const struct open_file *kept = map_get(&files->by_binary, (uintptr_t)binary);

    if (kept && kept->is_whole)
        return lend_copy(kept);
    if (kept && kept->path_fd >= 0)
        *ret_path_fd = fcntl(kept->path_fd, F_DUPFD_CLOEXEC, 0);
    return -1;
}

/* For a file that must not be held. One that is too large to copy is read in place. */
static int open_removable(struct open_files *files, const struct mapped_file *file,
                          const struct file_site *site, int *ret_fd)
{
    const struct file_version *version = &file->binary->version;
    _cleanup_close_ int copy_fd = -1;
    _cleanup_close_ int path_fd = -1;
    int r;

    if (!mount_is_in_use(version->device, site))
        return -ESRCH;
    copy_fd = begin_copy(files, file->binary, site->pid, &sampled_limits);
    if (copy_fd < 0) {
        path_fd = open_files_find_again(file, site, version);
        return path_fd < 0 ? -ESRCH : file_open_for_reading(path_fd, version->device, ret_fd);
    }
    r = fill_copy(files, file, site, copy_fd, &sampled_limits);
    if (r >= 0)
        *ret_fd = take_fd(&copy_fd);
    return r;
}

int open_files_open(struct open_files *files, const struct mapped_file *file,
                    const struct file_site *site, int *ret_fd)
{
    const struct file_version *version = &file->binary->version;
    _cleanup_close_ int path_fd = -1;

    /* This spares the mount even a lookup once its process has ended. */
    if (lacks_copy(files, file->binary))
        return open_removable(files, file, site, ret_fd);
    *ret_fd = lend(files, file->binary, &path_fd);
    if (*ret_fd >= 0)
        return 0;
    if (path_fd < 0) {
        path_fd = open_files_find_again(file, site, version);
        if (path_fd >= 0 && !mount_may_be_held(path_fd, site)) {
            close_fd(&path_fd);
            return open_removable(files, file, site, ret_fd);
        }
    }
    /* Even a held file may have been rewritten since it was seen. */
    if (path_fd < 0 || !file_has_contents(path_fd, version))
        return -ESRCH;
    return file_open_for_reading(path_fd, version->device, ret_fd);
}

void open_files_release(struct open_files *files, const struct binary *binary)
{
    SCOPED_LOCK(&files->lock);
    struct open_file *kept = map_get(&files->by_binary, (uintptr_t)binary);

    /* The next run of the program may finish the copy. */
    if (awaits_copy(kept))
        return;
    if (kept && is_lent(kept))
        kept->is_released = true;
    else if (kept)
        open_file_free(files, map_remove(&files->by_binary, (uintptr_t)binary));
}

bool open_files_expire(struct open_files *files, uint64_t horizon_ns, process_end_lookup *ended,
                       void *context)
{
    _cleanup_(array_done) ARRAY(uint64_t) expired = {0};
    bool awaits_workers = false, has_costly = false;
    SCOPED_LOCK(&files->lock);

    map_for_each (slot, &files->by_binary) {
        const struct open_file *kept = slot->value;
        uint64_t ended_ns = ended(context, kept->pid);
        bool is_past = kept->is_released ||
                       CLAMP(ended_ns, kept->taken_ns, kept->taken_ns + KEEP_MAX_NS) < horizon_ns;

        if (is_past && !kept->binary->queued && !is_lent(kept)) {
            array_push(&expired, slot->key);
        } else if (is_costly(files, kept)) {
            has_costly = true;
            awaits_workers |= ended_ns != UINT64_MAX && !is_past;
        }
    }
    files->has_costly = has_costly;
    array_for_each (key, &expired)
        open_file_free(files, map_remove(&files->by_binary, *key));
    return awaits_workers;
}
