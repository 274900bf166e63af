/*
 * O_PATH descriptors of files that were mapped but not yet read in full, so that they can still be
 * read when the process is gone and the file deleted. A hold keeps a mount busy, so each is given
 * up as soon as no waiting sample can need it. Any thread.
 */
#pragma once

#include "base/map.h"
#include "process/binary.h"

#include <pthread.h>

/* Beyond this, the oldest hold is given up. */
#define HOLDS_MAX 256

struct holds {
    pthread_mutex_t lock;
    struct map by_binary;
    uint64_t root_device;          /* which nobody unmounts */
    atomic_bool has_other_devices; /* perhaps; holds_expire() finds out */
};

void holds_init(struct holds *holds);
void holds_done(struct holds *holds);

/* Takes over FD. PID has the file mapped. */
void holds_put(struct holds *holds, struct binary *binary, int fd, uint32_t pid, uint64_t now_ns);

/* The caller gets a copy of the descriptor, or -1. */
int holds_copy(struct holds *holds, const struct binary *binary);

/* For a file that will not be read again. */
void holds_release(struct holds *holds, const struct binary *binary);

/* When PID ended, or UINT64_MAX while it runs. */
typedef uint64_t process_end_lookup(void *context, uint32_t pid);

/*
 * All samples before HORIZON_NS have been processed. Returns whether a hold that remains is all
 * that stands in the way of an unmount.
 */
bool holds_expire(struct holds *holds, uint64_t horizon_ns, process_end_lookup *ended,
                  void *context);
