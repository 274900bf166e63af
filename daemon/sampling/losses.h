/* Turns what the kernel says of one CPU's event into gaps. It belongs to that CPU's worker. */
#pragma once

#include "sampling/plan.h"
#include "sampling/queue.h"

struct losses {
    const struct capture_plan *plan; /* borrowed, as are the next two */
    struct queue *queue;
    const struct queue_position *position;
    uint32_t cpu;

    uint64_t last_sample_ns;
    bool last_was_halted;
    uint64_t lost_in_records, overflowed, discarded; /* by the present event */
    uint64_t counted_ns;                             /* when the running count was last read */
    uint64_t full_ns;                  /* when the ring last may have lacked room for a record */
    uint64_t throttled_ns, offline_ns; /* since when, or 0 */
    uint64_t enabled_ns, running_ns;   /* of the present event, when last read */
    uint64_t timed_ns, samples;        /* when that was, and the samples wanted since */
    _Atomic uint64_t throttles;        /* any thread may read it */
};

/* For LOST, LOST_SAMPLES, THROTTLE and UNTHROTTLE; it ignores other records. */
void losses_note_record(struct losses *losses, const struct perf_event_header *record,
                        uint64_t time_ns);

/*
 * The kernel's running count, which knows of an overflow before any record fits in the ring again.
 * It also counts samples that the kernel discards with room to spare, of which no record tells.
 */
void losses_note_total(struct losses *losses, uint64_t lost, uint64_t now_ns);

/* With more hardware events than counters, they take turns; only the event's clocks tell. */
void losses_note_times(struct losses *losses, const struct cpu_event_reading *reading,
                       uint64_t now_ns);

void losses_note_corruption(struct losses *losses, uint64_t now_ns);
void losses_note_offline(struct losses *losses, uint64_t since_ns);

/* The CPU has a new event. */
void losses_note_online(struct losses *losses, uint64_t now_ns);

/* Reports the gaps that are still open, as far as the cut. */
void losses_end_round(struct losses *losses, uint64_t cut_ns);
