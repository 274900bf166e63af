/*
 * The stored form of the wait stream; docs/format.md describes it. A wait sample is a stored sample
 * with a struct stored_wait at its end. It stands for one *piece* of a wait: the whole, unless the
 * wait went on past the end of a round. Nothing here allocates but by OUT, and any thread may call.
 */
#pragma once

#include "perfdata/record.h"

/* The values are stored. */
enum stream_kind {
    STREAM_CPU = 0,
    STREAM_WAITS = 1,
    STREAM_COUNT,
};

#define WAIT_EVENT_NAME "offcpu-time"

/* A KSYMBOL note, like those of enum note_type. */
#define NOTE_WAIT_END 0x7010

/* The values are stored. */
enum wait_kind {
    WAIT_OTHER = 0,
    WAIT_CPU = 1,
    WAIT_THROTTLED = 2,
    WAIT_DISK = 3,
    WAIT_MEMORY = 4,
    WAIT_LOCK = 5,
    WAIT_NETWORK = 6,
    WAIT_PIPE = 7,
    WAIT_POLL = 8,
    WAIT_SLEEP = 9,
    WAIT_CHILD = 10,
    WAIT_KINDS,
};

/* The values are stored. */
enum wait_flag {
    WAIT_IDLE = 1,          /* the thread had no work */
    WAIT_ONGOING = 2,       /* it went on after this piece, so the waker is not known yet */
    WAIT_BEGAN_EARLIER = 4, /* than the recording, which is when it counts as having begun */
};

#define WAKER_COMM_SIZE 16

/* The process that ended a wait; for WAIT_CPU and WAIT_THROTTLED, one that ran meanwhile. */
struct waker {
    uint32_t pid; /* 0, with no name: an interrupt or a timer, or nobody yet */
    char comm[WAKER_COMM_SIZE];
};

/* The AUX field of a wait sample. */
struct stored_wait {
    uint64_t length_ns;  /* of the piece; never 0 */
    uint64_t earlier_ns; /* how long the wait had lasted when the piece began */
    struct waker waker;
    uint8_t kind, flags;
    uint16_t zero;
};
_Static_assert(sizeof(struct stored_wait) == 40, "stored");

/* With the field's own size. */
#define STORED_WAIT_SIZE (sizeof(uint64_t) + sizeof(struct stored_wait))

/* The sample's period is spread evenly over the piece. */
struct wait {
    uint64_t start_ns, end_ns; /* of the piece; the end is exclusive, and after the start */
    uint64_t began_ns;         /* the wait; with the tid, it tells which pieces belong together */
    uint64_t period_ns;        /* the piece's length times its weight */
    enum wait_kind kind;
    unsigned flags; /* enum wait_flag */
    struct waker waker;
};

/* As in flags and JSON: "lock". */
const char *wait_kind_name(enum wait_kind kind);
bool wait_kind_parse(const char *name, enum wait_kind *ret);

struct perf_event_attr wait_attr(bool has_stacks);

/* Whether it describes our wait samples. perf's own `offcpu-time` does not. */
bool wait_attr_matches(const struct perf_event_attr *attr);

/* RECORD is a sample of such an attr. False if it is malformed. Unknown kinds are WAIT_OTHER. */
bool wait_decode(const struct raw_record *record, struct wait *ret);

/*
 * Sets the time, the period and the last STORED_WAIT_SIZE bytes of SAMPLE, a whole record with its
 * size in its header, which may be unaligned.
 */
void wait_encode(const struct wait *wait, void *sample);

/*
 * Cuts the piece to the time from SINCE_NS up to, but without, UNTIL_NS. False if nothing is left.
 * The periods of windows that touch add up to the whole, but for rounding.
 */
bool wait_clip(struct wait *wait, uint64_t since_ns, uint64_t until_ns);

/* Says who ended a wait of which the segment has WAIT_ONGOING pieces. It is context. */
struct wait_end {
    uint32_t pid, tid;
    uint64_t began_ns;
    struct waker waker;
};

void wait_end_append(struct buffer *out, const struct wait_end *end, uint64_t time_ns);

/* False unless RECORD is such a note. */
bool wait_end_decode(const struct raw_record *record, struct wait_end *ret);
