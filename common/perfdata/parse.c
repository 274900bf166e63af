#include "perfdata/parse.h"

#include "base/error.h"

#include <inttypes.h>

#define TRAILER_FIELDS                                                             \
    (PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | \
     PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER)

static size_t count_bits(uint64_t bits)
{
    return (size_t)__builtin_popcountll(bits);
}

static uint16_t offset_in(const struct raw_record *record, const struct cursor *body)
{
    return (uint16_t)(body->at - record->data);
}

static struct words take_words(struct cursor *body, uint64_t count)
{
    const uint8_t *data = cursor_take_array(body, count, sizeof(uint64_t));

    return (struct words){data, data ? (size_t)count : 0};
}

static inline uint64_t optional_u64(struct cursor *body, uint64_t present)
{
    return present ? cursor_u64(body) : 0;
}

/* All events of a file keep the id at the same place. Id 0, or none, means the first event. */
static uint64_t sample_id(const struct events *events, const struct raw_record *record)
{
    uint64_t type = events->list.items[0]->attr.sample_type;
    struct cursor body = raw_record_body(record);

    if (type & PERF_SAMPLE_IDENTIFIER)
        return cursor_u64(&body);
    take_words(&body, count_bits(type & (PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
                                         PERF_SAMPLE_ADDR)));
    return optional_u64(&body, type & PERF_SAMPLE_ID);
}

static int find_sample_event(const struct events *events, const struct raw_record *record,
                             const struct event **ret)
{
    uint64_t id;

    if (events->list.count == 0)
        return fail(-EBADMSG, "a sample comes before any event is described");
    id = events->list.count > 1 ? sample_id(events, record) : 0;
    *ret = id ? map_get(&events->by_id, id) : events->list.items[0];
    if (!*ret)
        return fail(-EBADMSG, "a sample has the id %" PRIu64 ", which no event has", id);
    return 0;
}

static void skip_counter_values(struct cursor *body, uint64_t format)
{
    uint64_t counters = format & PERF_FORMAT_GROUP ? cursor_u64(body) : 1;

    take_words(body, count_bits(format &
                                (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING)));
    cursor_take_array(body, counters,
                      8 * (1 + count_bits(format & (PERF_FORMAT_ID | WIRE_FORMAT_LOST))));
}

static inline void parse_front(struct cursor *body, const struct raw_record *record,
                               struct parsed_sample *sample)
{
    const struct perf_event_attr *attr = &sample->event->attr;
    uint64_t type = attr->sample_type;

    sample->mode = record->misc & PERF_RECORD_MISC_CPUMODE_MASK;
    optional_u64(body, type & PERF_SAMPLE_IDENTIFIER);
    sample->ip = optional_u64(body, type & PERF_SAMPLE_IP);
    sample->pid = type & PERF_SAMPLE_TID ? (int32_t)cursor_u32(body) : TASK_UNKNOWN;
    sample->tid = type & PERF_SAMPLE_TID ? (int32_t)cursor_u32(body) : TASK_UNKNOWN;
    sample->time = optional_u64(body, type & PERF_SAMPLE_TIME);
    optional_u64(body, type & PERF_SAMPLE_ADDR);
    optional_u64(body, type & PERF_SAMPLE_ID);
    optional_u64(body, type & PERF_SAMPLE_STREAM_ID);
    sample->cpu = CPU_UNKNOWN;
    if (type & PERF_SAMPLE_CPU) {
        sample->cpu = cursor_u32(body);
        cursor_u32(body);
    }
    sample->period = type & PERF_SAMPLE_PERIOD ? cursor_u64(body) : attr->sample_period;
    if (type & PERF_SAMPLE_READ)
        skip_counter_values(body, attr->read_format);
    sample->chain_at = offset_in(record, body);
    sample->chain = take_words(body, optional_u64(body, type & PERF_SAMPLE_CALLCHAIN));
    sample->chain_end = offset_in(record, body);
}

static struct words take_branches(struct cursor *body, uint64_t type)
{
    uint64_t count = cursor_u64(body);
    struct words branches;

    optional_u64(body, type & WIRE_BRANCH_HW_INDEX);
    branches = take_words(body, MIN(count, UINT16_MAX) * BRANCH_WORDS);
    if (type & WIRE_BRANCH_COUNTERS)
        take_words(body, count);
    return branches;
}

static void parse_user_state(struct cursor *body, struct parsed_sample *sample)
{
    const struct perf_event_attr *attr = &sample->event->attr;
    uint64_t size;

    sample->user_abi = optional_u64(body, attr->sample_type & PERF_SAMPLE_REGS_USER);
    sample->user_registers =
        take_words(body, sample->user_abi ? count_bits(attr->sample_regs_user) : 0);
    size = optional_u64(body, attr->sample_type & PERF_SAMPLE_STACK_USER);
    sample->stack = cursor_take(body, size);
    sample->stack_size = (size_t)optional_u64(body, size);
    if (sample->stack_size > size)
        body->overrun = true;
}

static void parse_back(struct cursor *body, const struct raw_record *record,
                       struct parsed_sample *sample)
{
    const struct perf_event_attr *attr = &sample->event->attr;
    uint64_t type = attr->sample_type;

    if (type & PERF_SAMPLE_RAW)
        cursor_take(body, cursor_u32(body));
    sample->branches = type & PERF_SAMPLE_BRANCH_STACK
                           ? take_branches(body, attr->branch_sample_type)
                           : (struct words){0};
    sample->user_at = offset_in(record, body);
    parse_user_state(body, sample);
    sample->user_end = offset_in(record, body);
    optional_u64(body, type & (PERF_SAMPLE_WEIGHT | PERF_SAMPLE_WEIGHT_STRUCT));
    optional_u64(body, type & PERF_SAMPLE_DATA_SRC);
    optional_u64(body, type & PERF_SAMPLE_TRANSACTION);
    if (optional_u64(body, type & PERF_SAMPLE_REGS_INTR))
        take_words(body, count_bits(attr->sample_regs_intr));
    optional_u64(body, type & PERF_SAMPLE_PHYS_ADDR);
    sample->cgroup = optional_u64(body, type & PERF_SAMPLE_CGROUP);
}

static int parse_sample_fields(const struct events *events, const struct raw_record *record,
                               bool with_back, struct parsed_sample *ret)
{
    struct cursor body = raw_record_body(record);
    int r = find_sample_event(events, record, &ret->event);

    if (r < 0)
        return r;
    parse_front(&body, record, ret);
    if (with_back)
        parse_back(&body, record, ret);
    if (body.overrun)
        return fail(-EBADMSG, "the fields of a sample do not fit its %u bytes", record->size);
    return 0;
}

int parse_sample_front(const struct events *events, const struct raw_record *record,
                       struct parsed_sample *ret)
{
    return parse_sample_fields(events, record, false, ret);
}

int parse_sample(const struct events *events, const struct raw_record *record,
                 struct parsed_sample *ret)
{
    return parse_sample_fields(events, record, true, ret);
}

size_t parse_trailer_size(const struct event *event)
{
    return event->attr.sample_id_all ? 8 * count_bits(event->attr.sample_type & TRAILER_FIELDS) : 0;
}

const struct event *parse_context_event(const struct events *events,
                                        const struct raw_record *record, bool swapped)
{
    const struct event *first = events->list.items[0], *event;
    uint64_t type = first->attr.sample_type;
    struct cursor body = raw_record_body(record);
    size_t from_end = 8;

    if (!first->attr.sample_id_all || !(type & (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_ID)))
        return first;
    if (!(type & PERF_SAMPLE_IDENTIFIER))
        from_end += 8 * count_bits(type & (PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU));
    if (body.left < from_end)
        return first;
    cursor_take(&body, body.left - from_end);
    body.swap = swapped;
    event = map_get(&events->by_id, cursor_u64(&body));
    return event ? event : first;
}

/* REST follows the body. Old versions of perf made up records that have no trailer. */
static void parse_trailer(struct cursor rest, bool has_task, struct parsed_context *context)
{
    uint64_t type = context->event->attr.sample_type;
    size_t size = parse_trailer_size(context->event);

    if (size == 0 || rest.left < size)
        return;
    cursor_take(&rest, rest.left - size);
    if (has_task) {
        optional_u64(&rest, type & PERF_SAMPLE_TID);
    } else if (type & PERF_SAMPLE_TID) {
        context->pid = (int32_t)cursor_u32(&rest);
        context->tid = (int32_t)cursor_u32(&rest);
    }
    context->time = optional_u64(&rest, type & PERF_SAMPLE_TIME);
    if (context->time == UINT64_MAX)
        context->time = 0;
    take_words(&rest, count_bits(type & (PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID)));
    if (type & PERF_SAMPLE_CPU)
        context->cpu = cursor_u32(&rest);
}

/* The records whose body begins with the task that they are about. */
static bool parse_task_body(struct cursor *body, const struct raw_record *record,
                            struct parsed_context *context)
{
    switch (record->type) {
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
        context->pid = (int32_t)cursor_u32(body);
        context->parent.pid = (int32_t)cursor_u32(body);
        context->tid = (int32_t)cursor_u32(body);
        context->parent.tid = (int32_t)cursor_u32(body);
        return true;
    case PERF_RECORD_COMM:
        context->pid = (int32_t)cursor_u32(body);
        context->tid = (int32_t)cursor_u32(body);
        context->name = cursor_text(body);
        return true;
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
        record_take_mmap(body, record->type, record->misc, &context->mmap);
        context->pid = (int32_t)context->mmap.pid;
        context->tid = (int32_t)context->mmap.tid;
        context->name = context->mmap.path;
        return true;
    default:
        return false;
    }
}

static void parse_other_body(struct cursor *body, uint32_t type, struct parsed_context *context)
{
    switch (type) {
    case PERF_RECORD_LOST:
        cursor_u64(body); /* the event's id */
        context->lost = cursor_u64(body);
        break;
    case PERF_RECORD_LOST_SAMPLES:
        context->lost = cursor_u64(body);
        break;
    case PERF_RECORD_CGROUP:
        context->cgroup = cursor_u64(body);
        context->name = cursor_text(body);
        break;
    case PERF_RECORD_KSYMBOL:
        context->ksymbol.address = cursor_u64(body);
        context->ksymbol.length = cursor_u32(body);
        context->ksymbol.type = cursor_u16(body);
        context->ksymbol.flags = cursor_u16(body);
        context->name = cursor_text(body);
        break;
    case RECORD_CALLCHAIN_DEFERRED:
        context->deferred.cookie = cursor_u64(body);
        context->deferred.chain = take_words(body, cursor_u64(body));
        break;
    default:
        break;
    }
}

int parse_context(const struct events *events, const struct raw_record *record,
                  struct parsed_context *ret)
{
    struct cursor body = raw_record_body(record);
    bool has_task;

    if (events->list.count == 0)
        return fail(-EBADMSG, "a record comes before any event is described");
    memset(ret, 0, sizeof(*ret));
    ret->event = parse_context_event(events, record, false);
    ret->pid = ret->tid = TASK_UNKNOWN;
    ret->cpu = CPU_UNKNOWN;
    has_task = parse_task_body(&body, record, ret);
    if (!has_task)
        parse_other_body(&body, record->type, ret);
    if (body.overrun)
        return fail(-EBADMSG, "the fields of a record of type %u do not fit its %u bytes",
                    record->type, record->size);
    parse_trailer(body, has_task, ret);
    return 0;
}
