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
#define HOLD_MAX_NS (30 * NS_PER_SEC)

/* From here on every hold is costly: it may soon push out one that an unread sample needs. */
#define CROWDED_HOLDS (OPEN_FILES_MAX / 4)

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

struct hold {
    struct binary *binary;
    int path_fd, copy_fd; /* either may be -1 */
    bool is_whole;        /* of the copy, which several short runs may add to */
    bool is_released;     /* it stays only while its copy is lent */
    uint32_t pid;
    uint64_t taken_ns;
};

void open_files_init(struct open_files *holds)
{
    *holds = (struct open_files){.lock = PTHREAD_MUTEX_INITIALIZER};
}

static void hold_free(struct open_files *holds, struct hold *hold)
{
    if (hold->copy_fd >= 0)
        holds->copy_bytes -= hold->binary->version.size;
    close_fd(&hold->path_fd);
    close_fd(&hold->copy_fd);
    hold->binary->users--;
    free(hold);
}

void open_files_done(struct open_files *holds)
{
    map_for_each (slot, &holds->by_binary)
        hold_free(holds, slot->value);
    map_done(&holds->by_binary);
}

/* A descriptor whose lock tells, wherever it is passed, that the copy's memory is still taken. */
static int lend_copy(const struct hold *hold)
{
    int fd = reach_copy_reopen(hold->copy_fd);

    if (fd >= 0)
        (void)flock(fd, LOCK_SH);
    return fd;
}

static bool is_lent(const struct hold *hold)
{
    return hold->copy_fd >= 0 &&
           (flock(hold->copy_fd, LOCK_EX | LOCK_NB) < 0 || flock(hold->copy_fd, LOCK_UN) < 0);
}

static void release_oldest(struct open_files *holds)
{
    uint64_t oldest_ns = UINT64_MAX, key = 0;

    map_for_each (slot, &holds->by_binary) {
        const struct hold *hold = slot->value;

        if (hold->taken_ns < oldest_ns && !is_lent(hold)) {
            oldest_ns = hold->taken_ns;
            key = slot->key;
        }
    }
    if (key)
        hold_free(holds, map_remove(&holds->by_binary, key));
}

static struct hold *renew(struct open_files *holds, struct binary *binary, uint32_t pid,
                          uint64_t now_ns)
{
    struct hold *hold = map_get(&holds->by_binary, (uintptr_t)binary);

    if (!hold) {
        if (holds->by_binary.count >= OPEN_FILES_MAX)
            release_oldest(holds);
        hold = xnew(struct hold);
        *hold = (struct hold){.binary = binary, .path_fd = -1, .copy_fd = -1};
        binary->users++;
        map_put(&holds->by_binary, (uintptr_t)binary, hold);
    }
    hold->is_released = false;
    hold->pid = pid;
    hold->taken_ns = now_ns;
    return hold;
}

static bool is_costly(const struct open_files *holds, const struct hold *hold)
{
    return holds->by_binary.count >= CROWDED_HOLDS || hold->copy_fd >= 0 ||
           (hold->path_fd >= 0 && !mount_device_is_permanent(hold->binary->version.device));
}

void open_files_put(struct open_files *holds, struct binary *binary, int fd,
                    const struct file_site *site, uint64_t now_ns)
{
    struct hold *hold;

    if (!mount_may_be_held(fd, site))
        close_fd(&fd);

    SCOPED_LOCK(&holds->lock);
    hold = renew(holds, binary, site->pid, now_ns);
    if (fd >= 0) {
        close_fd(&hold->path_fd);
        hold->path_fd = fd;
    }
    if (is_costly(holds, hold))
        holds->has_costly = true;
}

/* An O_PATH descriptor, or -1. */
static int find_again(const struct mapped_file *file, const struct file_site *site,
                      const struct file_version *version)
{
    struct file_version found;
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
    path_fd = find_again(copying->file, &copying->site, version);
    if (path_fd < 0 || reach_reopen(path_fd, &fd) <= 0 || fstat(fd, &status) < 0)
        return;
    while (sendfile(copying->copy_fd, fd, &done, COPY_STEP_BYTES) > 0 &&
           (uint64_t)done < version->size && mount_is_in_use(version->device, &copying->site))
        ;
    copying->is_whole = (uint64_t)done == version->size && file_has_contents(fd, version) &&
                        reach_copy_set_owner(copying->copy_fd, status.st_uid);
}

/* Lends the copy that is to be filled; -1 if there is no room for it. */
static int begin_copy(struct open_files *holds, struct binary *binary, uint32_t pid,
                      const struct copy_limits *limits)
{
    uint64_t size = binary->version.size;
    SCOPED_LOCK(&holds->lock);
    struct hold *hold = renew(holds, binary, pid, monotonic_ns());

    if (hold->copy_fd < 0 && size <= limits->file_bytes &&
        holds->copy_bytes + size <= limits->total_bytes) {
        hold->copy_fd = reach_copy_new();
        holds->copy_bytes += hold->copy_fd < 0 ? 0 : size;
        holds->has_costly = true;
    }
    return hold->copy_fd < 0 ? -1 : lend_copy(hold);
}

static int fill_copy(struct open_files *holds, const struct mapped_file *file,
                     const struct file_site *site, int copy_fd, const struct copy_limits *limits)
{
    struct copying *copying = xnew(struct copying);
    struct hold *hold;
    bool is_whole;
    int r;

    *copying = (struct copying){mapped_file_new(&file->key, file->path), *site,
                                file->binary->version, reach_copy_reopen(copy_fd), false};
    r = timed_call_run(&(struct timed_call){file->binary->version.device, limits->patience_ns,
                                            continue_copy, copying_free, copying});
    if (r < 0)
        return r;
    is_whole = copying->is_whole;
    copying_free(copying);

    SCOPED_LOCK(&holds->lock);
    hold = map_get(&holds->by_binary, (uintptr_t)file->binary);
    if (hold)
        hold->is_whole |= is_whole;
    return hold && hold->is_whole ? 0 : -ESRCH;
}

/* The file was seen on a mount that must not be held, and is yet to be copied. */
static bool is_wanting(const struct hold *hold)
{
    return hold && hold->path_fd < 0 && !hold->is_whole;
}

static bool lacks_copy(struct open_files *holds, const struct binary *binary)
{
    SCOPED_LOCK(&holds->lock);

    return is_wanting(map_get(&holds->by_binary, (uintptr_t)binary));
}

void open_files_copy_early(struct open_files *holds, const struct new_mapping *new_mapping)
{
    struct binary *binary = new_mapping->file->binary;
    uint64_t began_ns = monotonic_ns();
    _cleanup_close_ int copy_fd = -1;

    if (!binary || !lacks_copy(holds, binary) ||
        holds->paid_off_ns > began_ns + EARLY_BURST_NS * EARLY_REST_FACTOR ||
        !mount_is_in_use(binary->version.device, &new_mapping->site))
        return;
    copy_fd = begin_copy(holds, binary, new_mapping->site.pid, &early_limits);
    if (copy_fd >= 0)
        (void)fill_copy(holds, new_mapping->file, &new_mapping->site, copy_fd, &early_limits);
    holds->paid_off_ns =
        MAX(holds->paid_off_ns, began_ns) + (monotonic_ns() - began_ns) * EARLY_REST_FACTOR;
}

/* Lends the whole copy. Failing that, it returns -1 and gives the O_PATH descriptor, if any. */
static int lend(struct open_files *holds, const struct binary *binary, int *ret_path_fd)
{
    SCOPED_LOCK(&holds->lock);
    const struct hold *hold = map_get(&holds->by_binary, (uintptr_t)binary);

    if (hold && hold->is_whole)
        return lend_copy(hold);
    if (hold && hold->path_fd >= 0)
        *ret_path_fd = fcntl(hold->path_fd, F_DUPFD_CLOEXEC, 0);
    return -1;
}

/* For a file that must not be held. One that is too large to copy is read in place. */
static int open_removable(struct open_files *holds, const struct mapped_file *file,
                          const struct file_site *site, int *ret_fd)
{
    const struct file_version *version = &file->binary->version;
    _cleanup_close_ int copy_fd = -1;
    _cleanup_close_ int path_fd = -1;
    int r;

    if (!mount_is_in_use(version->device, site))
        return -ESRCH;
    copy_fd = begin_copy(holds, file->binary, site->pid, &sampled_limits);
    if (copy_fd < 0) {
        path_fd = find_again(file, site, version);
        return path_fd < 0 ? -ESRCH : file_open_for_reading(path_fd, version->device, ret_fd);
    }
    r = fill_copy(holds, file, site, copy_fd, &sampled_limits);
    if (r >= 0)
        *ret_fd = take_fd(&copy_fd);
    return r;
}

int open_files_open(struct open_files *holds, const struct mapped_file *file,
                    const struct file_site *site, int *ret_fd)
{
    const struct file_version *version = &file->binary->version;
    _cleanup_close_ int path_fd = -1;

    /* This spares the mount even a lookup once its process has ended. */
    if (lacks_copy(holds, file->binary))
        return open_removable(holds, file, site, ret_fd);
    *ret_fd = lend(holds, file->binary, &path_fd);
    if (*ret_fd >= 0)
        return 0;
    if (path_fd < 0) {
        path_fd = find_again(file, site, version);
        if (path_fd >= 0 && !mount_may_be_held(path_fd, site)) {
            close_fd(&path_fd);
            return open_removable(holds, file, site, ret_fd);
        }
    }
    /* Even a held file may have been rewritten since it was seen. */
    if (path_fd < 0 || !file_has_contents(path_fd, version))
        return -ESRCH;
    return file_open_for_reading(path_fd, version->device, ret_fd);
}

void open_files_release(struct open_files *holds, const struct binary *binary)
{
    SCOPED_LOCK(&holds->lock);
    struct hold *hold = map_get(&holds->by_binary, (uintptr_t)binary);

    /* The next run of the program may finish the copy. */
    if (is_wanting(hold))
        return;
    if (hold && is_lent(hold))
        hold->is_released = true;
    else if (hold)
        hold_free(holds, map_remove(&holds->by_binary, (uintptr_t)binary));
}

bool open_files_expire(struct open_files *holds, uint64_t horizon_ns, process_end_lookup *ended,
                       void *context)
{
    _cleanup_(array_done) ARRAY(uint64_t) expired = {0};
    bool awaits_workers = false, has_costly = false;
    SCOPED_LOCK(&holds->lock);

    map_for_each (slot, &holds->by_binary) {
        const struct hold *hold = slot->value;
        uint64_t ended_ns = ended(context, hold->pid);
        bool is_past = hold->is_released ||
                       CLAMP(ended_ns, hold->taken_ns, hold->taken_ns + HOLD_MAX_NS) < horizon_ns;

        if (is_past && !hold->binary->queued && !is_lent(hold)) {
            array_push(&expired, slot->key);
        } else if (is_costly(holds, hold)) {
            has_costly = true;
            awaits_workers |= ended_ns != UINT64_MAX && !is_past;
        }
    }
    holds->has_costly = has_costly;
    array_for_each (key, &expired)
        hold_free(holds, map_remove(&holds->by_binary, *key));
    return awaits_workers;
}
