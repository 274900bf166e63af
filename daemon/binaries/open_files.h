/*
 * Keeps files that were mapped but not yet read in full, so that they can still be read when the
 * process is gone and the file deleted. Where a descriptor could block an unmount (see mounts.h), a
 * copy in memory stands in for it, and is made only while the mount is in use anyway. Any thread.
 */
#pragma once

#include "base/map.h"
#include "binaries/binary_cache.h"
#include "binaries/mapped_file.h"

#include <pthread.h>

/* Beyond this, the oldest hold is given up. */
#define OPEN_FILES_MAX 256

/* Of all copies. One may take half, and those that no sample has asked for take half together. */
#define OPEN_FILES_COPIES_MAX_BYTES (256 * MiB)

struct open_files {
    pthread_mutex_t lock;
    struct map by_binary;
    uint64_t copy_bytes;
    atomic_bool has_costly; /* perhaps; open_files_expire() finds out */
    uint64_t paid_off_ns; /* when the time spent in open_files_copy_early() will have been earned */
};

void open_files_init(struct open_files *files);
void open_files_done(struct open_files *files);

/* Takes over FD, an O_PATH descriptor of the file at SITE, or -1. See mount_may_be_held(). */
void open_files_put(struct open_files *files, struct binary *binary, int fd,
                    const struct file_site *site, uint64_t now_ns);

/* An O_PATH descriptor of the file if it still has these contents, or -1. */
int open_files_find_again(const struct mapped_file *file, const struct file_site *site,
                          const struct file_version *version);

/*
 * For a file that was just mapped and settled: copies it if it could not be held, since its process
 * may end before a sample is seen. It may wait for the disk. The tracker's thread only.
 */
void open_files_copy_early(struct open_files *files, const struct new_mapping *new_mapping);

/* Opens the file, or its copy, for reading. -ESRCH if neither is within reach. */
int open_files_open(struct open_files *files, const struct mapped_file *file,
                    const struct file_site *site, int *ret_fd);

/* For a file that will not be read again. */
void open_files_release(struct open_files *files, const struct binary *binary);

/* When PID ended, or UINT64_MAX while it runs. */
typedef uint64_t process_end_lookup(void *context, uint32_t pid);

/*
 * All samples before HORIZON_NS have been processed. Returns whether a copy, a container's file
 * system or one of a crowd of files is kept only because the workers have yet to pass a process's
 * end.
 */
bool open_files_expire(struct open_files *files, uint64_t horizon_ns, process_end_lookup *ended,
                       void *context);
