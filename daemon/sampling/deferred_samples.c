#include "sampling/deferred_samples.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "kernel/chain_probe.h"

#include <string.h>
#include <sys/mman.h>

/* A few samples wait after every exec; their pages are not worth giving back each time. */
#define KEPT_DIVISOR 256 /* of the capacity, which shrinks as the CPUs grow in number */

/* With a JIT, samples wait several times a second. This much is given back only now and then. */
#define BRIEFLY_KEPT_DIVISOR 8
#define RELEASE_INTERVAL_NS (5 * NS_PER_SEC)

void deferred_samples_init(struct deferred_samples *deferred, size_t capacity)
{
    void *memory = mmap(NULL, capacity, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (memory == MAP_FAILED)
        out_of_memory();
    /* Stack bytes must not reach the disk by way of a core dump. */
    (void)madvise(memory, capacity, MADV_DONTDUMP);
    (void)madvise(memory, capacity, MADV_NOHUGEPAGE);
    *deferred =
        (struct deferred_samples){.memory = memory, .capacity = capacity, .oldest_ns = UINT64_MAX};
}

void deferred_samples_done(struct deferred_samples *deferred)
{
    if (deferred->memory)
        (void)munmap(deferred->memory, deferred->capacity);
}

static size_t size_of(const struct ring_sample *sample)
{
    size_t words =
        sample->kernel_count + sample->user.chain_length + ring_sample_register_count(sample);

    return sizeof(*sample) + (sample->wait ? sizeof(*sample->wait) : 0) + words * sizeof(uint64_t) +
           ALIGN_UP(sample->user.stack_size, 8) + chain_capture_size(sample->capture);
}

static void *append(struct deferred_samples *deferred, const void *data, size_t size)
{
    uint8_t *copy = deferred->memory + deferred->used;

    if (size && copy != data)
        memmove(copy, data, size);
    deferred->used += ALIGN_UP(size, 8);
    return copy;
}

/* SAMPLE may be in the same memory, further on. */
static void put(struct deferred_samples *deferred, struct ring_sample sample)
{
    struct ring_sample *copy = (struct ring_sample *)(deferred->memory + deferred->used);
    struct unwind_sample *user = &sample.user;
    const size_t word = sizeof(uint64_t);

    deferred->used += sizeof(sample);
    sample.kernel_frames = append(deferred, sample.kernel_frames, sample.kernel_count * word);
    user->chain = append(deferred, user->chain, user->chain_length * word);
    user->registers = append(deferred, user->registers, ring_sample_register_count(&sample) * word);
    user->stack = append(deferred, user->stack, user->stack_size);
    if (sample.wait)
        sample.wait = append(deferred, sample.wait, sizeof(*sample.wait));
    if (sample.capture)
        sample.capture = append(deferred, sample.capture, chain_capture_size(sample.capture));
    *copy = sample;
    deferred->oldest_ns = MIN(deferred->oldest_ns, sample.time_ns);
    deferred->high_water = MAX(deferred->high_water, deferred->used);
}

bool deferred_samples_add(struct deferred_samples *deferred, const struct ring_sample *sample)
{
    if (size_of(sample) > deferred->capacity - deferred->used)
        return false;
    put(deferred, *sample);
    return true;
}

static void release_if_due(struct deferred_samples *deferred)
{
    if (deferred->high_water <= deferred->capacity / KEPT_DIVISOR ||
        (deferred->high_water <= deferred->capacity / BRIEFLY_KEPT_DIVISOR &&
         monotonic_ns() < deferred->released_ns + RELEASE_INTERVAL_NS))
        return;
    (void)madvise(deferred->memory, deferred->capacity, MADV_DONTNEED);
    deferred->high_water = 0;
    deferred->released_ns = monotonic_ns();
}

void deferred_samples_review(struct deferred_samples *deferred, deferred_sample_handler *handler,
                             void *context)
{
    size_t end = deferred->used;

    deferred->used = 0;
    deferred->oldest_ns = UINT64_MAX;
    for (size_t at = 0; at < end;) {
        const struct ring_sample *sample = (const struct ring_sample *)(deferred->memory + at);

        at += size_of(sample);
        if (!handler(context, sample))
            put(deferred, *sample);
    }
    if (!deferred->used)
        release_if_due(deferred);
}
