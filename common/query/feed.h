/*
 * Hands out the samples of one file in batches, to any number of workers. The chunks of an indexed
 * file are unpacked by whoever takes them; a stream is unpacked by one worker at a time.
 */
#pragma once

#include "perfdata/stream.h"
#include "query/plan.h"

/* Set the first three members and the lock, and zero the rest. */
struct feed {
    const struct planned_file *planned;
    const struct source *source;
    struct progress *progress;
    pthread_mutex_t lock;

    size_t next_chunk;
    struct stream *stream;
    uint64_t samples, reported_bytes;
};

/* One worker's. All zeros is ready for use. */
struct batch {
    struct cursor records;
    uint64_t samples_before;           /* only from a stream */
    const struct segment_chunk *chunk; /* NULL from a stream */
    struct chunk_decoder decoder;
    struct buffer copied;
};

void feed_done(struct feed *feed);
void batch_done(struct batch *batch);

/* 1, or 0 at the end. A failure is about one damaged chunk, `batch->chunk`. */
int feed_next(struct feed *feed, struct batch *batch);
