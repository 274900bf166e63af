/*
 * The inner loop of a query: takes samples apart, filters them, finds their frames and adds them to
 * a partial profile. Each worker has one counter.
 */
#pragma once

#include "input/chain.h"
#include "query/event_set.h"
#include "query/exposure.h"
#include "query/partial_profile.h"

#define DUPLICATES_SHARDS 64

/*
 * Makes a sample that is in several files count once. Only samples from times at which files
 * overlap are shown to it, and each takes about 32 bytes. Any thread.
 */
struct duplicates {
    struct {
        pthread_mutex_t lock;
        struct map owners;
    } shards[DUPLICATES_SHARDS];
};

void duplicates_init(struct duplicates *duplicates);
void duplicates_done(struct duplicates *duplicates);

/* What the workers of one run share. All is borrowed. */
struct counting {
    const struct filter *filter;
    unsigned dimensions;
    int64_t bucket_origin_ns;
    uint64_t step_ns;
    uint32_t bucket_count;
    struct pool *pool;
    struct event_set *event_set;
    struct exposure *exposure;
    struct duplicates *duplicates;
    struct unwind_tables *unwind_tables;
};

/* A file that is being counted. All is borrowed. */
struct counted_file {
    const struct planned_file *planned;
    const struct source *source;
    const struct event_use *events;
    const struct host_labels *host;
    const char *session; /* pooled; "" for a file of perf's */
};

struct counter;

struct counter *counter_new(const struct counting *counting);
void counter_free(struct counter *counter);
DEFINE_CLEANUP(struct counter *, counter_free)

/* FILE must last until counter_leave(). */
void counter_enter(struct counter *counter, const struct counted_file *file);
void counter_leave(struct counter *counter);

/*
 * SAMPLES_BEFORE counts those of the file that precede RECORDS, if it is not timed. A malformed
 * sample is left out, and gives a failure after the others have been counted.
 */
int counter_count(struct counter *counter, struct cursor records, uint64_t samples_before);

struct partial_profile *counter_partial_profile(struct counter *counter);
void counter_clear_partial_profile(struct counter *counter);
