#include "binaries/file_finder.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "kernel/timed_call.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define PROC_PATH_MAX 80
#define OPEN_PATIENCE_NS (5 * NS_PER_SEC)

static int64_t timestamp_ns(struct statx_timestamp time)
{
    return (int64_t)((uint64_t)time.tv_sec * NS_PER_SEC + time.tv_nsec);
}

static bool read_status(int fd, struct found_file *ret)
{
    struct statx status;

    if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_BASIC_STATS | STATX_MNT_ID,
              &status) < 0 ||
        !S_ISREG(status.stx_mode))
        return false;
    ret->version = (struct file_version){
        .device = makedev(status.stx_dev_major, status.stx_dev_minor),
        .inode = status.stx_ino,
        .size = status.stx_size,
        .modified_ns = timestamp_ns(status.stx_mtime),
        .changed_ns = timestamp_ns(status.stx_ctime),
    };
    ret->mount = (struct mount){status.stx_mnt_id, ret->version.device};
    return true;
}

/* overlayfs may put a layer's number in the high bits. */
static bool inode_is_alike(const struct file_key *key, const struct file_version *version)
{
    return (uint32_t)key->inode == (uint32_t)version->inode;
}

/* These show one device in a mapping and another in stat(). */
static bool renumbers_devices(int fd)
{
    struct statfs status;

    return fstatfs(fd, &status) == 0 &&
           (status.f_type == OVERLAYFS_SUPER_MAGIC || status.f_type == BTRFS_SUPER_MAGIC);
}

/* Not only writing changes a file: deleting it does too. */
static bool changed_since(const struct file_version *version, int64_t time_ns)
{
    /* A time in the future was stamped before the clock was set back. */
    return version->changed_ns > time_ns && version->changed_ns <= wall_ns();
}

static int find_by_mapping(const struct file_search *search, uint32_t task, struct found_file *ret)
{
    _cleanup_close_ int fd = -1;
    char link[PROC_PATH_MAX];

    text_format(link, sizeof(link), "/proc/%u/map_files/%" PRIx64 "-%" PRIx64, task,
                search->site->start, search->site->end);
    fd = open(link, O_PATH | O_CLOEXEC);
    if (fd < 0 || !read_status(fd, ret) || !inode_is_alike(search->key, &ret->version) ||
        (changed_since(&ret->version, search->mapped_wall_ns) &&
         ret->version.modified_ns > search->mapped_wall_ns))
        return -1;
    return take_fd(&fd);
}

/* A file that was just mapped is in the kernel's cache, so nothing else is waited for. */
static int open_cached(int root_fd, const char *path)
{
    struct open_how how = {
        .flags = O_PATH | O_CLOEXEC,
        .resolve =
            RESOLVE_NO_MAGICLINKS | RESOLVE_CACHED | (root_fd == AT_FDCWD ? 0 : RESOLVE_IN_ROOT),
    };

    return (int)syscall(SYS_openat2, root_fd, path, &how, sizeof(how));
}

static int find_by_path(const struct file_search *search, int root_fd, bool is_own_view,
                        struct found_file *ret)
{
    const struct file_key *key = search->key;
    _cleanup_close_ int fd = open_cached(root_fd, search->path);

    if (fd < 0 || !read_status(fd, ret) || changed_since(&ret->version, search->mapped_wall_ns))
        return -1;
    if ((ret->version.device == key->device && ret->version.inode == key->inode) ||
        (is_own_view && inode_is_alike(key, &ret->version) && renumbers_devices(fd)))
        return take_fd(&fd);
    return -1;
}

static int open_link(uint32_t pid, const char *name)
{
    char link[PROC_PATH_MAX];

    return open(text_format(link, sizeof(link), "/proc/%u/%s", pid, name), O_PATH | O_CLOEXEC);
}

static int find_in_root(const struct file_search *search, uint32_t pid, bool is_own_view,
                        struct found_file *ret)
{
    _cleanup_close_ int root_fd = open_link(pid, "root");

    return root_fd < 0 ? -1 : find_by_path(search, root_fd, is_own_view, ret);
}

/* For a program that was deleted, and whose code has been moved to anonymous memory. */
static int find_as_program(const struct file_search *search, struct found_file *ret)
{
    _cleanup_close_ int fd = open_link(search->site->tid, "exe");

    if (fd < 0 || !read_status(fd, ret) || ret->version.device != search->key->device ||
        ret->version.inode != search->key->inode ||
        ret->version.modified_ns > search->mapped_wall_ns)
        return -1;
    return take_fd(&fd);
}

static int find_through_processes(const struct file_search *search, struct found_file *ret)
{
    const struct file_site *site = search->site;
    int fd = find_in_root(search, site->tid, true, ret);

    /* This reaches deleted files too, but needs the process's memory lock, so it is not first. */
    if (fd < 0)
        fd = find_by_mapping(search, site->pid, ret);
    /* A process whose first thread has ended shows its maps only through another. */
    if (fd < 0 && site->tid != site->pid)
        fd = find_by_mapping(search, site->tid, ret);
    if (fd < 0)
        fd = find_as_program(search, ret);
    if (fd < 0)
        fd = find_in_root(search, site->parent_pid, true, ret);
    return fd < 0 ? find_in_root(search, 1, false, ret) : fd;
}

int file_find(const struct file_search *search, struct found_file *ret)
{
    /* Most files are the same inode in our own view, which costs far less than /proc. */
    int fd = find_by_path(search, AT_FDCWD, false, ret);

    if (fd < 0)
        return find_through_processes(search, ret);
    if (!mount_device_is_permanent(ret->version.device) || mount_is_permanent(ret->mount))
        return fd;
    /* The unit's sandbox binds folders such as /home, which init has on its root mount. */
    close_fd(&fd);
    fd = find_in_root(search, 1, false, ret);
    return fd < 0 ? find_by_path(search, AT_FDCWD, false, ret) : fd;
}

bool file_has_contents(int fd, const struct file_version *version)
{
    struct found_file found;
    const struct file_version *now = &found.version;

    return read_status(fd, &found) && now->device == version->device &&
           now->inode == version->inode && now->size == version->size &&
           now->modified_ns == version->modified_ns;
}

int file_open_root(uint32_t pid)
{
    _cleanup_close_ int fd = open_link(pid, "root");

    if (fd < 0 || !(mount_is_permanent(mount_of(fd)) || mount_root_is_namespace_root(pid)))
        return -1;
    return take_fd(&fd);
}

struct opening {
    int path_fd, fd, error;
};

static void opening_free(void *data)
{
    struct opening *opening = data;

    close_fd(&opening->path_fd);
    close_fd(&opening->fd);
    free(opening);
}

static void reopen(void *data)
{
    struct opening *opening = data;
    char link[PROC_PATH_MAX];

    /* O_NONBLOCK, so as not to wait for the holder of a lease. */
    opening->fd = open(text_format(link, sizeof(link), "/proc/self/fd/%d", opening->path_fd),
                       O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    opening->error = errno;
}

int file_open_for_reading(int path_fd, uint64_t device, int *ret_fd)
{
    struct opening *opening = xnew(struct opening);
    int r;

    *opening = (struct opening){.path_fd = fcntl(path_fd, F_DUPFD_CLOEXEC, 0), .fd = -1};
    r = timed_call_run(
        &(struct timed_call){device, OPEN_PATIENCE_NS, reopen, opening_free, opening});
    if (r < 0)
        return r;
    *ret_fd = take_fd(&opening->fd);
    errno = opening->error;
    r = *ret_fd < 0 ? fail_errno("cannot open it") : 0;
    opening_free(opening);
    return r;
}
