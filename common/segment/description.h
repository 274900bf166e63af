/*
 * What is known of a segment before its first sample. It owns all that it points to. Threads may
 * share one that nobody changes.
 */
#pragma once

#include "base/labels.h"
#include "perfdata/chunk.h"
#include "segment/window.h"

#define DESCRIPTION_SESSION_MAX 64
#define DESCRIPTION_EVENTS_MAX 4096
#define DESCRIPTION_ATTR_MAX 256

struct described_event {
    union {
        struct perf_event_attr attr;
        uint8_t attr_bytes[DESCRIPTION_ATTR_MAX]; /* for one that is newer than our headers */
    };
    char *name;
    ARRAY(uint64_t) ids;
};

/* How much of a session to keep. 0 is no limit. */
struct retention {
    uint64_t keep_time_ns, keep_size;
};

/* All zeros is empty. Any text may be NULL. */
struct description {
    char *hostname, *machine_id, *kernel_release, *arch, *cpu_model, *cpu_id;
    uint32_t cpus_available; /* the highest CPU number + 1 */
    uint32_t cpus_online;
    uint64_t memory_bytes;
    char *recorder_version;

    char *session;
    char *settings; /* a JSON object, as in `status` */
    char *filter;   /* if set, the file has only the samples that matched this */
    char *reason;   /* why an incident was saved */
    struct labels labels;
    int level;
    ARRAY(struct described_event) events;
    struct buffer preamble; /* records of time 0, such as the kernel's map */

    struct boot_id boot;
    struct clock_anchor anchor; /* all zeros if the wall time is unknown */
    uint64_t start_ns;

    /* Why, and how many, samples are missing just before start_ns, if the recorder knows. */
    enum gap_cause cause_before;
    uint64_t lost_before;

    /* The daemon sets these. The sequence counts a session's segments from 1; other files have 0.
     */
    uint64_t sequence;
    struct retention retention;
};

void description_done(struct description *description);
void description_copy(struct description *ret, const struct description *from);

/* Fills the first group of fields, and `boot`, from this machine. It reads /proc and /etc. */
void description_set_host(struct description *description);

/* Copies its arguments. For stored samples, IDS is the one STORED_EVENT_ID. */
void description_add_event(struct description *description, const char *name,
                           const struct perf_event_attr *attr, const uint64_t *ids, size_t n_ids);

/* Whether records are in the stored form of perfdata/format.h, and not converted from another. */
bool description_has_stored_form(const struct description *description);

/* The texts, labels and event names, as a segment's head stores them. */
void description_append_json(const struct description *description, struct buffer *out);

/* DESCRIPTION has its events already, and nothing else that needs freeing. */
int description_parse_json(struct description *description, const char *text, size_t size);

/*
 * machine-id(5) asks that the machine id never leave the host. What perfcomp shows and stores in
 * its place is libsystemd's application-specific id: an HMAC, from which the id cannot be told.
 */
#define MACHINE_ID_LENGTH 32

/* That of the machine whose /etc/machine-id is RAW, or NULL if it is no id. The caller frees it. */
char *machine_id_from_raw(const char *raw);
