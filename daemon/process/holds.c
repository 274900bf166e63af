#include "process/holds.h"

#include "base/array.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/thread.h"

#include <sys/stat.h>

/* A process that lives longer than this can be asked for the file again. */
#define HOLD_MAX_NS (30 * NS_PER_SEC)

struct hold {
    struct binary *binary;
    int fd;
    uint32_t pid;
    uint64_t taken_ns;
};

void holds_init(struct holds *holds)
{
    struct stat root = {0};

    (void)stat("/", &root);
    *holds = (struct holds){.lock = PTHREAD_MUTEX_INITIALIZER, .root_device = root.st_dev};
}

static void hold_free(struct hold *hold)
{
    if (!hold)
        return;
    close_fd(&hold->fd);
    hold->binary->users--;
    free(hold);
}

void holds_done(struct holds *holds)
{
    map_for_each (slot, &holds->by_binary)
        hold_free(slot->value);
    map_done(&holds->by_binary);
}

static void release_oldest(struct holds *holds)
{
    uint64_t oldest_ns = UINT64_MAX, key = 0;

    map_for_each (slot, &holds->by_binary) {
        const struct hold *hold = slot->value;

        if (hold->taken_ns < oldest_ns) {
            oldest_ns = hold->taken_ns;
            key = slot->key;
        }
    }
    hold_free(map_remove(&holds->by_binary, key));
}

void holds_put(struct holds *holds, struct binary *binary, int fd, uint32_t pid, uint64_t now_ns)
{
    struct hold *hold = xmemdup(&(struct hold){binary, fd, pid, now_ns}, sizeof(*hold));
    SCOPED_LOCK(&holds->lock);

    binary->users++;
    if (binary->version.device != holds->root_device)
        holds->has_other_devices = true;
    hold_free(map_put(&holds->by_binary, (uintptr_t)binary, hold));
    if (holds->by_binary.count > HOLDS_MAX)
        release_oldest(holds);
}

int holds_copy(struct holds *holds, const struct binary *binary)
{
    SCOPED_LOCK(&holds->lock);
    const struct hold *hold = map_get(&holds->by_binary, (uintptr_t)binary);

    return hold ? fcntl(hold->fd, F_DUPFD_CLOEXEC, 0) : -1;
}

void holds_release(struct holds *holds, const struct binary *binary)
{
    SCOPED_LOCK(&holds->lock);

    hold_free(map_remove(&holds->by_binary, (uintptr_t)binary));
}

bool holds_expire(struct holds *holds, uint64_t horizon_ns, process_end_lookup *ended,
                  void *context)
{
    _cleanup_(array_done) ARRAY(uint64_t) expired = {0};
    bool blocks_unmount = false, has_other_devices = false;
    SCOPED_LOCK(&holds->lock);

    map_for_each (slot, &holds->by_binary) {
        const struct hold *hold = slot->value;
        uint64_t ended_ns = ended(context, hold->pid);

        if (CLAMP(ended_ns, hold->taken_ns, hold->taken_ns + HOLD_MAX_NS) < horizon_ns &&
            !hold->binary->queued) {
            array_push(&expired, slot->key);
        } else if (hold->binary->version.device != holds->root_device) {
            has_other_devices = true;
            blocks_unmount |= ended_ns != UINT64_MAX;
        }
    }
    holds->has_other_devices = has_other_devices;
    array_for_each (key, &expired)
        hold_free(map_remove(&holds->by_binary, *key));
    return blocks_unmount;
}
