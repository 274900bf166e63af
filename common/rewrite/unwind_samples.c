#include "rewrite/unwind_samples.h"

#define RECORD_SIZE_MAX (UINT16_MAX / 8 * 8)

/* The count, two markers and the mark. */
#define CHAIN_EXTRA_WORDS 4

void unwind_samples_attr(struct perf_event_attr *attr)
{
    attr->sample_type &= ~(uint64_t)(PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER);
    attr->sample_type |= PERF_SAMPLE_CALLCHAIN;
    attr->sample_regs_user = 0;
    attr->sample_stack_user = 0;
}

static void set_size(struct buffer *out, size_t start)
{
    uint16_t size = (uint16_t)(out->size - start);

    memcpy(out->data + start + offsetof(struct perf_event_header, size), &size, sizeof(size));
}

static bool append_chain(struct buffer *out, const struct chain *chain, size_t room)
{
    size_t count = MIN(chain->count, room), kernel = MIN(chain->kernel_count, count);
    bool truncated = chain->truncated || count < chain->count;
    bool has_user_part = count > kernel || truncated;

    buffer_u64(out, count + (kernel > 0) + has_user_part + truncated);
    if (kernel > 0)
        buffer_u64(out, (uint64_t)PERF_CONTEXT_KERNEL);
    buffer_append(out, chain->addresses, kernel * sizeof(uint64_t));
    if (has_user_part)
        buffer_u64(out, (uint64_t)PERF_CONTEXT_USER);
    buffer_append(out, chain->addresses + kernel, (count - kernel) * sizeof(uint64_t));
    if (truncated)
        buffer_u64(out, TRUNCATED_FRAME);
    return truncated;
}

bool unwind_samples_sample(struct buffer *out, const struct raw_record *record,
                           const struct parsed_sample *sample, const struct chain *chain)
{
    size_t between = (size_t)(sample->user_at - sample->chain_end);
    size_t after = (size_t)(record->size - sample->user_end);
    size_t start = out->size, kept = sample->chain_at + between + after;
    size_t words = (RECORD_SIZE_MAX - MIN(kept, RECORD_SIZE_MAX)) / sizeof(uint64_t);
    bool truncated = false;

    buffer_append(out, record->data, sample->chain_at);
    /* The two fields that are gone always leave room for an empty chain. */
    if (words > CHAIN_EXTRA_WORDS)
        truncated = append_chain(out, chain, words - CHAIN_EXTRA_WORDS);
    else
        buffer_u64(out, 0);
    buffer_append(out, record->data + sample->chain_end, between);
    buffer_append(out, record->data + sample->user_end, after);
    set_size(out, start);
    return truncated;
}

void unwind_samples_append_mark_map(struct buffer *out, const struct raw_record *comm,
                                    const struct parsed_context *context)
{
    static const char name[ALIGN_UP(sizeof(TRUNCATED_MAP_NAME), 8)] = TRUNCATED_MAP_NAME;
    const struct perf_event_header header = {.type = PERF_RECORD_MMAP,
                                             .misc = PERF_RECORD_MISC_USER};
    size_t start = out->size, trailer_size = parse_trailer_size(context->event);

    if (trailer_size > comm->size - RECORD_HEAD_SIZE)
        return;
    buffer_append(out, &header, sizeof(header));
    buffer_u32(out, (uint32_t)context->pid);
    buffer_u32(out, (uint32_t)context->tid);
    buffer_u64(out, TRUNCATED_MAP_START);
    buffer_u64(out, TRUNCATED_MAP_LENGTH);
    buffer_u64(out, 0);
    buffer_append(out, name, sizeof(name));
    buffer_append(out, comm->data + comm->size - trailer_size, trailer_size);
    set_size(out, start);
}
