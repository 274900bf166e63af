#include "sampling/deferred_samples.h"

#include "base/alloc.h"

#include <string.h>
#include <sys/mman.h>

/* A few samples wait after every exec; their pages are not worth giving back each time. */
#define KEPT_BYTES (64 * KiB)

void deferred_samples_init(struct deferred_samples *room, size_t capacity)
{
    void *memory = mmap(NULL, capacity, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (memory == MAP_FAILED)
        out_of_memory();
    /* Stack bytes must not reach the disk by way of a core dump. */
    (void)madvise(memory, capacity, MADV_DONTDUMP);
    (void)madvise(memory, capacity, MADV_NOHUGEPAGE);
    *room =
        (struct deferred_samples){.memory = memory, .capacity = capacity, .oldest_ns = UINT64_MAX};
}

void deferred_samples_done(struct deferred_samples *room)
{
    if (room->memory)
        (void)munmap(room->memory, room->capacity);
}

static size_t size_of(const struct ring_sample *sample)
{
    size_t words =
        sample->kernel_count + sample->user.chain_length + ring_sample_register_count(sample);

    return sizeof(*sample) + words * sizeof(uint64_t) + ALIGN_UP(sample->user.stack_size, 8);
}

static const void *append(struct deferred_samples *room, const void *data, size_t size)
{
    uint8_t *copy = room->memory + room->used;

    if (size && copy != data)
        memmove(copy, data, size);
    room->used += ALIGN_UP(size, 8);
    return copy;
}

/* SAMPLE may be in the room itself, further on. */
static void put(struct deferred_samples *room, struct ring_sample sample)
{
    struct ring_sample *copy = (struct ring_sample *)(room->memory + room->used);
    struct unwind_sample *user = &sample.user;
    const size_t word = sizeof(uint64_t);

    room->used += sizeof(sample);
    sample.kernel_frames = append(room, sample.kernel_frames, sample.kernel_count * word);
    user->chain = append(room, user->chain, user->chain_length * word);
    user->registers = append(room, user->registers, ring_sample_register_count(&sample) * word);
    user->stack = append(room, user->stack, user->stack_size);
    *copy = sample;
    room->oldest_ns = MIN(room->oldest_ns, sample.time_ns);
    room->touched = MAX(room->touched, room->used);
}

bool deferred_samples_add(struct deferred_samples *room, const struct ring_sample *sample)
{
    if (size_of(sample) > room->capacity - room->used)
        return false;
    put(room, *sample);
    return true;
}

void deferred_samples_review(struct deferred_samples *room, waiting_sample_handler *handler,
                             void *context)
{
    size_t end = room->used;

    room->used = 0;
    room->oldest_ns = UINT64_MAX;
    for (size_t at = 0; at < end;) {
        const struct ring_sample *sample = (const struct ring_sample *)(room->memory + at);

        at += size_of(sample);
        if (!handler(context, sample))
            put(room, *sample);
    }
    if (!room->used && room->touched > KEPT_BYTES) {
        (void)madvise(room->memory, room->capacity, MADV_DONTNEED);
        room->touched = 0;
    }
}
