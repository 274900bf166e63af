#include "kernel/ring.h"

#include "base/alloc.h"
#include "base/cursor.h"
#include "base/error.h"
#include "base/file.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PREFETCH_BYTES (2 * KiB)

static size_t page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

int ring_map(struct ring *ring, int fd, uint64_t size)
{
    size_t length = page_size() + MAX(size, page_size());
    /* Without PROT_WRITE the kernel would overwrite what we have not read. */
    struct perf_event_mmap_page *control =
        mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (control == MAP_FAILED)
        return fail_errno("cannot map a ring buffer");
    *ring = (struct ring){
        .fd = fd,
        .control = control,
        .data = (const uint8_t *)control + control->data_offset,
        .size = control->data_size,
    };
    return 0;
}

void ring_close(struct ring *ring)
{
    if (!ring_is_open(ring))
        return;
    (void)munmap(ring->control, page_size() + ring->size);
    close_fd(&ring->fd);
    free(ring->unwrapped);
    *ring = (struct ring){0};
}

/* Acquire, so that no read of the data comes before it. */
static uint64_t load_head(const struct ring *ring)
{
    return __atomic_load_n(&ring->control->data_head, __ATOMIC_ACQUIRE);
}

/* Release, so that no read of the data comes after it. */
static void store_tail(struct ring_batch *batch, uint64_t tail)
{
    batch->tail = tail;
    __atomic_store_n(&batch->ring->control->data_tail, tail, __ATOMIC_RELEASE);
}

struct ring_batch ring_begin(struct ring *ring)
{
    if (!ring_is_open(ring))
        return (struct ring_batch){.ring = ring};
    return (struct ring_batch){
        .ring = ring, .head = load_head(ring), .tail = ring->control->data_tail};
}

/*
 * A record was written long ago, and so has left the cache. The next one is likely as long as this:
 * fetch its fields and the top of its stack, and its end, which has the stack's true size.
 */
static void prefetch_next(const struct ring_batch *batch)
{
    const struct ring *ring = batch->ring;
    uint64_t next = batch->tail + batch->record_size, mask = ring->size - 1;

    for (uint64_t at = 0; at < MIN(batch->record_size, PREFETCH_BYTES); at += CACHE_LINE_BYTES)
        prefetch(ring->data + ((next + at) & mask));
    prefetch(ring->data + ((next + batch->record_size - sizeof(uint64_t)) & mask));
}

const struct perf_event_header *ring_peek(struct ring_batch *batch)
{
    struct ring *ring = batch->ring;
    const struct perf_event_header *header;
    uint64_t offset, before_end;

    if (batch->tail == batch->head)
        return NULL;
    offset = batch->tail & (ring->size - 1);
    before_end = ring->size - offset;
    header = (const struct perf_event_header *)(ring->data + offset);
    batch->record_size = header->size;
    if (header->size < sizeof(*header) || header->size % 8 ||
        header->size > MIN(batch->head - batch->tail, ring->size)) {
        batch->corrupt = true;
        store_tail(batch, batch->head);
        return NULL;
    }
    prefetch_next(batch);
    if (header->size <= before_end)
        return header;
    ring->unwrapped = xreallocarray(ring->unwrapped, header->size, 1);
    memcpy(ring->unwrapped, header, before_end);
    memcpy(ring->unwrapped + before_end, ring->data, header->size - before_end);
    return (const struct perf_event_header *)ring->unwrapped;
}

void ring_advance(struct ring_batch *batch)
{
    store_tail(batch, batch->tail + batch->record_size);
    batch->record_size = 0;
    /* It is needed once in a lap, and there may be hundreds of rings. */
    if (batch->ring->unwrapped)
        free(take_ptr(&batch->ring->unwrapped));
}

uint64_t ring_room(const struct ring *ring)
{
    return ring->size -
           (load_head(ring) - __atomic_load_n(&ring->control->data_tail, __ATOMIC_ACQUIRE));
}

/* Samples */

size_t ring_sample_register_count(const struct ring_sample *sample)
{
    return sample->user.abi ? (size_t)__builtin_popcountll(UNWIND_REGISTER_MASK) : 0;
}

/* The frames after MARKER, up to the next marker. */
static const uint64_t *frames_after(const uint64_t *chain, size_t length, uint64_t marker,
                                    size_t *ret_count)
{
    size_t first = 0, end;

    while (first < length && chain[first++] != marker)
        ;
    for (end = first; end < length && chain[end] < (uint64_t)PERF_CONTEXT_MAX; end++)
        ;
    *ret_count = end - first;
    return chain + first;
}

static void parse_chain(struct cursor *body, struct ring_sample *sample)
{
    uint64_t length = cursor_u64(body);
    const uint64_t *chain = cursor_take_array(body, length, sizeof(*chain));
    size_t kernel_end = 0;

    if (!chain || !length)
        return;
    /* User frames are whatever the program left on its stack, so only the first can be a marker. */
    if (chain[0] == (uint64_t)PERF_CONTEXT_KERNEL) {
        sample->kernel_frames = frames_after(chain, length, chain[0], &sample->kernel_count);
        kernel_end = 1 + sample->kernel_count;
    }
    sample->user.chain = frames_after(chain + kernel_end, length - kernel_end,
                                      (uint64_t)PERF_CONTEXT_USER, &sample->user.chain_length);
}

static void parse_user_state(struct cursor *body, struct ring_sample *sample)
{
    uint64_t size, valid;

    sample->user.abi = cursor_u64(body);
    sample->user.register_mask = UNWIND_REGISTER_MASK;
    sample->user.registers =
        cursor_take_array(body, ring_sample_register_count(sample), sizeof(uint64_t));
    size = cursor_u64(body);
    sample->user.stack = cursor_take(body, size);
    /* The rest of the copy is whatever the ring held before. */
    valid = size ? cursor_u64(body) : 0;
    sample->user.stack_size = (size_t)MIN(valid, size);
    sample->user.stack_room = (size_t)size;
}

bool ring_sample_parse(const struct sample_layout *layout, const struct perf_event_header *record,
                       struct ring_sample *ret)
{
    struct cursor body = cursor_over(record + 1, record->size - sizeof(*record));

    *ret = (struct ring_sample){.mode = record->misc & PERF_RECORD_MISC_CPUMODE_MASK};
    ret->ip = cursor_u64(&body);
    ret->pid = cursor_u32(&body);
    ret->tid = cursor_u32(&body);
    ret->time_ns = cursor_u64(&body);
    ret->period = layout->sample_type & PERF_SAMPLE_PERIOD ? cursor_u64(&body) : layout->period;
    parse_chain(&body, ret);
    if (layout->sample_type & PERF_SAMPLE_STACK_USER)
        parse_user_state(&body, ret);
    if (layout->sample_type & PERF_SAMPLE_CGROUP)
        ret->cgroup = cursor_u64(&body);
    return !body.overrun;
}
