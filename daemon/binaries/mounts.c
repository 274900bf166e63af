#include "binaries/mounts.h"

#include "base/file.h"
#include "base/text.h"

#include <linux/magic.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define PROC_PATH_MAX 32

static const char *const permanent_paths[] = {"/", "/proc/self/exe", "/proc/1/root", "/proc/1/exe"};
static struct mount permanent[ARRAY_SIZE(permanent_paths)];
static pthread_once_t permanent_once = PTHREAD_ONCE_INIT;

/* All zeros if it is out of reach. */
static struct mount mount_at(int dir_fd, const char *path)
{
    struct statx status;

    if (statx(dir_fd, path, AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_MNT_ID, &status) < 0)
        return (struct mount){0};
    return (struct mount){status.stx_mnt_id, makedev(status.stx_dev_major, status.stx_dev_minor)};
}

static struct mount mount_of_process(uint32_t pid, const char *link)
{
    char path[PROC_PATH_MAX];

    return mount_at(AT_FDCWD, text_format(path, sizeof(path), "/proc/%u/%s", pid, link));
}

static void find_permanent(void)
{
    for (size_t i = 0; i < ARRAY_SIZE(permanent); i++)
        permanent[i] = mount_at(AT_FDCWD, permanent_paths[i]);
}

static bool is_same(struct mount a, struct mount b)
{
    return a.device && b.device && a.id == b.id;
}

bool mount_is_permanent(struct mount mount)
{
    pthread_once(&permanent_once, find_permanent);
    for (size_t i = 0; i < ARRAY_SIZE(permanent); i++)
        if (is_same(mount, permanent[i]))
            return true;
    return false;
}

struct mount mount_of(int fd)
{
    return mount_at(fd, "");
}

bool mount_device_is_permanent(uint64_t device)
{
    pthread_once(&permanent_once, find_permanent);
    return device == permanent[0].device;
}

/* The length of the link's text, up to 2. It has none once the process has begun to end. */
static ssize_t link_length(uint32_t pid, const char *link)
{
    char path[PROC_PATH_MAX], text[2];

    return readlink(text_format(path, sizeof(path), "/proc/%u/%s", pid, link), text, sizeof(text));
}

bool mount_root_is_namespace_root(uint32_t pid)
{
    return link_length(pid, "root") == 1;
}

static bool is_overlay(int fd)
{
    struct statfs status;

    return fstatfs(fd, &status) == 0 && status.f_type == OVERLAYFS_SUPER_MAGIC;
}

static bool is_root_of(struct mount mount, uint32_t pid)
{
    return mount_root_is_namespace_root(pid) && is_same(mount, mount_of_process(pid, "root"));
}

bool mount_is_root_at(struct mount mount, const struct file_site *site)
{
    return is_root_of(mount, site->tid) || is_root_of(mount, site->parent_pid);
}

bool mount_may_be_held(int fd, const struct file_site *site)
{
    struct mount mount = mount_of(fd);

    if (mount_is_permanent(mount))
        return true;
    /* A container on a volume of its own could be unmounted, but its volume not be removed. */
    return mount_is_root_at(mount, site) &&
           (mount_device_is_permanent(mount.device) || is_overlay(fd));
}

/* A bind mount shares its device with the root, and working in the root does not keep it busy. */
static bool works_on(uint32_t pid, uint64_t device)
{
    struct mount cwd = mount_of_process(pid, "cwd");

    return cwd.device == device && !(mount_device_is_permanent(device) && is_root_of(cwd, pid));
}

bool mount_is_in_use(uint64_t device, const struct file_site *site)
{
    return link_length(site->tid, "exe") > 0 || link_length(site->pid, "exe") > 0 ||
           works_on(site->parent_pid, device);
}
