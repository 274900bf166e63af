/*
 * Writes the names, mappings and cgroups that a round's samples refer to and the segment still
 * lacks, so that each segment stands alone and holds nothing about processes that were not sampled.
 * It belongs to a session's writer.
 */
#pragma once

#include "names/names.h"
#include "processes/tracker.h"
#include "sampling/queue.h"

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

struct context;

struct context *context_new(const struct context_sources *sources);
void context_free(struct context *context);

/* SYMBOLS_FD is STORE/symbols or -1, and is borrowed until the next segment. */
void context_begin_segment(struct context *context, int symbols_fd);

/* Appends records that go before the round's samples. */
void context_describe_round(struct context *context, const struct round *round,
                            struct buffer *records);

/* Whether a round's deadline came before its names. The next round brings them. */
bool context_expects_names(const struct context *context);

/* How many things it remembers having written. */
size_t context_entries(const struct context *context);
