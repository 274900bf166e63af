/*
 * Stores one stream's rounds in segments. When the disk takes nothing it pauses: the rounds are
 * counted as lost, and each is a new attempt. It belongs to the session's writer thread, except as
 * marked.
 */
#pragma once

#include "base/error.h"
#include "base/labels.h"
#include "names/names.h"
#include "processes/tracker.h"
#include "sampling/plan.h"
#include "sampling/queue.h"
#include "segment/segment.h"

#define TRUNCATION_PATH_MAX 256
#define TRUNCATION_ENTRIES 32

struct truncation_count {
    char path[TRUNCATION_PATH_MAX];
    uint64_t stacks;
};

/*
 * Counts the binaries in which truncated stacks ended, over all sessions. When it is full, a new
 * binary replaces the one with the lowest count. Any thread.
 */
struct truncations {
    pthread_mutex_t lock;
    struct truncation_count entries[TRUNCATION_ENTRIES]; /* highest count first */
};

/* Copies the first MAX entries, and returns how many there were. */
size_t truncations_list(struct truncations *truncations, struct truncation_count *out, size_t max);

/* All is borrowed. */
struct context_sources {
    struct tracker *tracker;
    struct names *names;
    struct truncations *truncations;
};

/* All is borrowed. */
struct writer_setup {
    const char *session;
    enum stream_kind stream;
    const struct capture_plan *plan;
    struct disk_manager *disk_manager;
    struct context_sources sources;
};

struct writer_status {
    bool paused;
    char reason[ERROR_TEXT_MAX];
    struct sample_counts stored;
    uint64_t bytes_compressed, segments;
    uint64_t lost_by_cause[GAP_CAUSES];
    int64_t last_sync_wall_ns;
};

struct writer;

/* Touches no file. */
int writer_new(const struct writer_setup *setup, struct writer **ret);
void writer_free(struct writer *writer);

/* Begins a segment, so that there is one to see before the first round. */
void writer_prepare(struct writer *writer, uint64_t start_ns);
void writer_store(struct writer *writer, const struct round *round);

/* Whether a round's deadline came before its names. The next round brings them, even if empty. */
bool writer_expects_names(const struct writer *writer);

/* If it does, stores an empty round after ROUND with those that come until DEADLINE_NS. */
void writer_store_late_names(struct writer *writer, const struct round *round,
                             uint64_t deadline_ns);

/* For a reader of the open segment: saves the names of runtime frames as perf reads them. */
void writer_save_symbols(struct writer *writer);

/* After a clock step or a suspend, later segments get the new time. */
void writer_seal(struct writer *writer, enum segment_end end);

/* SEGMENT_SUSPEND or SEGMENT_CLOCK_STEP if the segment's wall time no longer holds. */
enum segment_end writer_check_clock(const struct writer *writer);

/* When the segment will be old enough to rotate; TIME_NEVER if there is none. */
uint64_t writer_rotation_time(const struct writer *writer);

/* How much more the segment may take; 0 if it should be rotated. */
uint64_t writer_segment_space(const struct writer *writer);

/* Any thread. */
void writer_set_labels(struct writer *writer, const struct labels *labels);
void writer_get_status(struct writer *writer, struct writer_status *ret);
