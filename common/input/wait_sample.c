#include "input/wait_sample.h"

#include "base/error.h"
#include "base/text.h"

enum wait_form event_wait_form(const struct event *event)
{
    if (wait_attr_matches(&event->attr))
        return WAIT_FORM_STORED;
    return event->attr.type == PERF_TYPE_SOFTWARE &&
                   event->attr.config == PERF_COUNT_SW_BPF_OUTPUT &&
                   text_after_prefix(event->name, WAIT_EVENT_NAME)
               ? WAIT_FORM_PERF
               : WAIT_FORM_NONE;
}

/* Newer versions of perf write these from BPF, so the usual fields are about another task. */
static bool read_raw_field(const struct raw_record *record, struct parsed_sample *sample)
{
    struct cursor raw = cursor_over(record->data + sample->chain_end,
                                    (size_t)(sample->user_at - sample->chain_end));
    uint64_t count;

    cursor_u32(&raw); /* its size */
    sample->pid = (int32_t)cursor_u32(&raw);
    sample->tid = (int32_t)cursor_u32(&raw);
    sample->period = cursor_u64(&raw);
    count = cursor_u64(&raw);
    sample->chain.data = cursor_take_array(&raw, count, sizeof(uint64_t));
    sample->cgroup = cursor_u64(&raw);
    if (raw.overrun)
        return false;
    sample->chain.count = (size_t)count;
    sample->mode = PERF_RECORD_MISC_USER;
    sample->user_abi = PERF_SAMPLE_REGS_ABI_NONE;
    sample->ip = count > 1 ? words_at(sample->chain, 1) : 0;
    return true;
}

int wait_sample_read(enum wait_form form, const struct raw_record *record, const struct span *span,
                     struct parsed_sample *sample, struct wait *ret)
{
    bool has_time = sample->time > 0 && sample->time < span->end_ns;

    if (form == WAIT_FORM_STORED)
        return wait_decode(record, ret) ? 1 : fail(-EBADMSG, "a wait is malformed");
    if ((sample->event->attr.sample_type & PERF_SAMPLE_RAW) && !read_raw_field(record, sample))
        return fail(-EBADMSG, "an off-CPU sample does not fit its %u bytes", record->size);
    *ret = (struct wait){.start_ns = span->start_ns,
                         .end_ns = span->end_ns,
                         .period_ns = sample->period,
                         .kind = WAIT_OTHER};
    if (has_time) {
        ret->end_ns = sample->time + 1;
        ret->start_ns = ret->end_ns - MIN(ret->end_ns, sample->period);
    }
    ret->began_ns = hash_pair(sample->time, sample->ip);
    return ret->period_ns > 0 && ret->start_ns < ret->end_ns;
}
