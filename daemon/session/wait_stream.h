/*
 * A session's wait stream: a worker, a queue and a writer beside those of its CPU stream. It
 * belongs to the session's writer thread, which takes it through each of its rounds:
 *
 *     wait_stream_cut(); sleep until wait_stream_store() is true
 */
#pragma once

#include "session/writer.h"

struct wait_stream;

/*
 * Touches no file. SETUP is that of the CPU stream's writer. WRITER_DOORBELL is borrowed, and rings
 * when a round is complete or large. A failure says what this host lacks.
 */
int wait_stream_start(const struct writer_setup *setup, int writer_doorbell,
                      struct wait_stream **ret);
void wait_stream_free(struct wait_stream *stream);
DEFINE_CLEANUP(struct wait_stream *, wait_stream_free)

/* With every buffer full. */
uint64_t wait_stream_memory_bytes(void);

/* Begins a segment, so that there is one to see before the first round. */
void wait_stream_prepare(struct wait_stream *stream);
bool wait_stream_round_is_large(struct wait_stream *stream);

struct wait_round_ending {
    enum segment_end end; /* SEGMENT_UNFINISHED if the session asks for none */
    bool is_last, has_reader;
    uint64_t samples_deadline_ns,
        names_deadline_ns; /* nothing waits for a binary, or a name, later */
};

void wait_stream_cut(struct wait_stream *stream, const struct wait_round_ending *ending);

/* False until the worker has finished the round. It waits for late names until DEADLINE_NS. */
bool wait_stream_store(struct wait_stream *stream, uint64_t deadline_ns);
bool wait_stream_expects_names(const struct wait_stream *stream);

struct wait_stream_status {
    bool paused;
    char reason[ERROR_TEXT_MAX];
    uint64_t samples, lost, bytes_compressed;
    uint64_t stacks_whole, stacks_truncated;
    uint64_t rate;         /* long waits a second that are all kept */
    uint64_t long_sampled; /* those beyond that */
    uint64_t thinning;     /* by this factor fewer waits are being chosen than usual */
};

/* Any thread. */
void wait_stream_set_labels(struct wait_stream *stream, const struct labels *labels);
void wait_stream_get_status(struct wait_stream *stream, struct wait_stream_status *ret);
