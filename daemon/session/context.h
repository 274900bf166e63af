/*
 * Writes the names, mappings and cgroups that a round's samples touched and the segment still
 * lacks, so that each segment stands alone and holds nothing about processes that were not sampled.
 * It belongs to a session's writer.
 */
#pragma once

#include "names/names.h"
#include "processes/tracker.h"
#include "sampling/queue.h"
#include "session/blame.h"

/* All is borrowed. */
struct context_sources {
    struct tracker *tracker;
    struct names *names;
    struct blame *blame;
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
