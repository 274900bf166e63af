#include "kernel/sample.h"

#include "base/cursor.h"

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
