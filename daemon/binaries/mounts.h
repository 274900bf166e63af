/*
 * Any descriptor makes umount(2) of its mount fail, so the daemon must know on which mounts it may
 * keep one. Any thread.
 */
#pragma once

#include "base/macros.h"

/* Where a file was seen mapped. */
struct file_site {
    uint32_t pid, tid, parent_pid;
    uint64_t start, end;
};

struct mount {
    uint64_t id, device;
};

/* All zeros if it cannot be told. */
struct mount mount_of(int fd);

/* Whether the daemon or init keeps the mount busy anyway, as its root or its program's. */
bool mount_is_permanent(struct mount mount);

/* Whether DEVICE is that of the daemon's root, which outlasts every other mount of it. */
bool mount_device_is_permanent(uint64_t device);

/* False in a chroot. The root of a mount namespace is never unmounted: it goes with its users. */
bool mount_root_is_namespace_root(uint32_t pid);

/* Whether MOUNT is the root of the namespace of the site's process, or of its parent's. */
bool mount_is_root_at(struct mount mount, const struct file_site *site);

/* Whether FD may stay open after the site's process has ended. */
bool mount_may_be_held(int fd, const struct file_site *site);

/* Whether the site's process still runs, or its parent works in a folder on DEVICE. */
bool mount_is_in_use(uint64_t device, const struct file_site *site);
