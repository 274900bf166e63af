#include "perfdata/wait.h"

#include "base/text.h"

static const char *const kind_names[WAIT_KINDS] = {
    [WAIT_OTHER] = "other",     [WAIT_CPU] = "cpu",       [WAIT_THROTTLED] = "throttled",
    [WAIT_DISK] = "disk",       [WAIT_MEMORY] = "memory", [WAIT_LOCK] = "lock",
    [WAIT_NETWORK] = "network", [WAIT_PIPE] = "pipe",     [WAIT_POLL] = "poll",
    [WAIT_SLEEP] = "sleep",     [WAIT_CHILD] = "child",
};

const char *wait_kind_name(enum wait_kind kind)
{
    return kind_names[kind < WAIT_KINDS ? kind : WAIT_OTHER];
}

bool wait_kind_parse(const char *name, enum wait_kind *ret)
{
    for (enum wait_kind kind = 0; kind < WAIT_KINDS; kind++) {
        if (streq(name, kind_names[kind])) {
            *ret = kind;
            return true;
        }
    }
    return false;
}

/* Not in the RAW field: perf 6.15 and later would take that for a sample of their own layout. */
struct perf_event_attr wait_attr(bool has_stacks)
{
    struct perf_event_attr attr =
        record_stored_attr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_BPF_OUTPUT, 1, false, has_stacks);

    attr.sample_type |= PERF_SAMPLE_AUX;
    return attr;
}

bool wait_attr_matches(const struct perf_event_attr *attr)
{
    return attr->type == PERF_TYPE_SOFTWARE && attr->config == PERF_COUNT_SW_BPF_OUTPUT &&
           (attr->sample_type & ~(uint64_t)PERF_SAMPLE_CALLCHAIN) ==
               (STORED_SAMPLE_TYPE | PERF_SAMPLE_AUX);
}

struct wait_field {
    uint64_t size;
    struct stored_wait wait;
};

bool wait_decode(const struct raw_record *record, struct wait *ret)
{
    struct stored_sample sample;
    struct wait_field field;

    if (record->type != PERF_RECORD_SAMPLE || record->size < sizeof(sample) + sizeof(field))
        return false;
    memcpy(&sample, record->data, sizeof(sample));
    memcpy(&field, record->data + record->size - sizeof(field), sizeof(field));
    *ret = (struct wait){
        .end_ns = sample.time_ns + 1,
        .period_ns = sample.period,
        .kind = field.wait.kind < WAIT_KINDS ? field.wait.kind : WAIT_OTHER,
        .flags = field.wait.flags,
        .waker = field.wait.waker,
    };
    ret->waker.comm[WAKER_COMM_SIZE - 1] = 0;
    return field.size == sizeof(field.wait) && field.wait.length_ns &&
           !__builtin_sub_overflow(ret->end_ns, field.wait.length_ns, &ret->start_ns) &&
           !__builtin_sub_overflow(ret->start_ns, field.wait.earlier_ns, &ret->began_ns);
}

void wait_encode(const struct wait *wait, void *sample)
{
    struct stored_sample head;
    struct wait_field field = {
        .size = sizeof(field.wait),
        .wait = {.length_ns = wait->end_ns - wait->start_ns,
                 .earlier_ns = wait->start_ns - wait->began_ns,
                 .waker = wait->waker,
                 .kind = (uint8_t)wait->kind,
                 .flags = (uint8_t)wait->flags},
    };

    memcpy(&head, sample, sizeof(head));
    head.time_ns = wait->end_ns - 1;
    head.period = wait->period_ns;
    memcpy(sample, &head, sizeof(head));
    memcpy((uint8_t *)sample + head.header.size - sizeof(field), &field, sizeof(field));
}

static uint64_t period_before(const struct wait *wait, uint64_t time_ns)
{
    return (uint64_t)((__uint128_t)wait->period_ns * (time_ns - wait->start_ns) /
                      (wait->end_ns - wait->start_ns));
}

bool wait_clip(struct wait *wait, uint64_t since_ns, uint64_t until_ns)
{
    uint64_t start_ns = MAX(wait->start_ns, since_ns), end_ns = MIN(wait->end_ns, until_ns);

    if (start_ns >= end_ns)
        return false;
    if (start_ns == wait->start_ns && end_ns == wait->end_ns)
        return true;
    wait->period_ns = period_before(wait, end_ns) - period_before(wait, start_ns);
    wait->start_ns = start_ns;
    wait->end_ns = end_ns;
    return true;
}

/* A KSYMBOL: address, length, type, flags and name. */
struct end_note {
    struct perf_event_header header;
    uint64_t began_ns;
    uint32_t waker_pid;
    uint16_t type, flags;
    char waker_comm[WAKER_COMM_SIZE];
    struct stored_trailer trailer;
};

void wait_end_append(struct buffer *out, const struct wait_end *end, uint64_t time_ns)
{
    struct end_note note = {
        .header = {.type = PERF_RECORD_KSYMBOL, .size = sizeof(note)},
        .began_ns = end->began_ns,
        .waker_pid = end->waker.pid,
        .type = NOTE_WAIT_END,
        .flags = PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER,
        .trailer = {.pid = end->pid, .tid = end->tid, .time_ns = time_ns, .id = STORED_EVENT_ID},
    };

    memcpy(note.waker_comm, end->waker.comm, WAKER_COMM_SIZE - 1);
    buffer_append(out, &note, sizeof(note));
}

bool wait_end_decode(const struct raw_record *record, struct wait_end *ret)
{
    struct end_note note;

    if (record->type != PERF_RECORD_KSYMBOL || record->size != sizeof(note))
        return false;
    memcpy(&note, record->data, sizeof(note));
    *ret = (struct wait_end){note.trailer.pid, note.trailer.tid, note.began_ns,
                             (struct waker){.pid = note.waker_pid}};
    memcpy(ret->waker.comm, note.waker_comm, WAKER_COMM_SIZE - 1);
    return note.type == NOTE_WAIT_END;
}
