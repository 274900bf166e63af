/*
 * The reading end of a perf ring buffer. One thread at a time, in this order:
 *
 *     struct ring_batch batch = ring_begin(ring);
 *     while ((record = ring_peek(&batch)))
 *         use(record), ring_advance(&batch);
 *
 * A record is valid until the next ring_advance(), which gives its space back to the kernel.
 */
#pragma once

#include "base/macros.h"
#include "perfdata/wait.h"
#include "unwind/unwind.h"

#include <linux/perf_event.h>

/* All zeros is a closed ring. */
struct ring {
    int fd;
    struct perf_event_mmap_page *control;
    const uint8_t *data;
    uint64_t size;
    uint8_t *unwrapped; /* a copy of the current record, if it wraps */
};

struct ring_batch {
    struct ring *ring;
    uint64_t head, tail;
    uint16_t record_size; /* of the record last peeked */
    bool corrupt;         /* a size was impossible, and the rest of the batch was given up */
};

/*
 * SIZE is a power of two, and is raised to one page. On success the ring owns FD. Past the lock
 * limit, -EPERM.
 */
int ring_map(struct ring *ring, int fd, uint64_t size);
void ring_close(struct ring *ring);

static inline bool ring_is_open(const struct ring *ring)
{
    return ring->control;
}

/* The records that are there now. A closed ring has none. */
struct ring_batch ring_begin(struct ring *ring);
const struct perf_event_header *ring_peek(struct ring_batch *batch);
void ring_advance(struct ring_batch *batch);

/* Bytes that the kernel could still write. */
uint64_t ring_room(const struct ring *ring);

/* Of a record other than a sample. Our events' trailers all end with the time. */
static inline uint64_t ring_record_time(const struct perf_event_header *record)
{
    return ((const uint64_t *)record)[record->size / sizeof(uint64_t) - 1];
}

struct ring_wait {
    struct wait wait;
    uint32_t cpu;
    uint64_t lock; /* the address of the futex, if it waits for one */
    /* Of a thread that still waits, so that its frames can be read later; else 0. */
    uint64_t thread_pointer, switches;
};

/* A sample as the kernel gives it. The pointers lead into the ring, or into a deferred sample. */
struct ring_sample {
    uint64_t ip, time_ns, period, cgroup;
    uint32_t pid, tid;
    uint16_t mode; /* PERF_RECORD_MISC_KERNEL, _USER, … */
    const uint64_t *kernel_frames;
    size_t kernel_count;
    struct unwind_sample user;
    const struct chain_capture *capture; /* an interpreter's frames, or NULL */
    struct ring_wait *wait;              /* NULL in a CPU sample */
};

/* What was asked of the kernel, besides IP, TID, TIME and CALLCHAIN. */
struct sample_layout {
    uint64_t sample_type;
    uint64_t period; /* of samples that carry none */
};

/* False if the record is shorter than its fields. */
bool ring_sample_parse(const struct sample_layout *layout, const struct perf_event_header *record,
                       struct ring_sample *ret);

size_t ring_sample_register_count(const struct ring_sample *sample);

static inline bool ring_sample_has_user_part(const struct ring_sample *sample)
{
    return sample->user.abi || sample->user.chain_length || sample->mode == PERF_RECORD_MISC_USER;
}
