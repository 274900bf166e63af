/*
 * Reaches the very file that a process has mapped, in whatever container, deleted or not.
 * A path is only a hint: what it leads to must be the inode that was mapped. Any thread.
 */
#pragma once

#include "binaries/mounts.h"

/* As the kernel reports a mapping. /proc gives no generation. */
struct file_key {
    uint64_t device, inode, generation;
};

/* Changes when the contents may have. It has no padding, so it may be hashed and compared whole. */
struct file_version {
    uint64_t device, inode, size;
    int64_t modified_ns, changed_ns;
};

struct found_file {
    struct file_version version;
    struct mount mount;
};

struct file_search {
    const struct file_key *key;
    const char *path;
    const struct file_site *site;
    int64_t mapped_wall_ns; /* a file that may have been rewritten since then is not the one */
};

/*
 * Returns an O_PATH descriptor, or -1 if the file is out of reach or not a regular one. Waits for
 * no disk or server.
 */
int file_find(const struct file_search *search, struct found_file *ret);

/* Deleting or renaming a file changes its version, but leaves this true. */
bool file_has_contents(int fd, const struct file_version *version);

/* An O_PATH descriptor of the process's root folder; -1 if it could block an unmount. */
int file_open_root(uint32_t pid);

/* Opens an O_PATH descriptor for reading. Gives up with -ETIMEDOUT on a hung file system. */
int file_open_for_reading(int path_fd, uint64_t device, int *ret_fd);
