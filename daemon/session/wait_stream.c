#include "session/wait_stream.h"

#include "base/text.h"
#include "sampling/wait_worker.h"

struct wait_stream {
    struct queue *queue;
    struct writer *writer;
    struct wait_worker *worker;
    struct truncations truncations; /* apart from those of CPU samples, which `status` shows */
    struct wait_round_ending ending;
};

int wait_stream_start(const struct writer_setup *setup, int writer_doorbell,
                      struct wait_stream **ret)
{
    _cleanup_(wait_stream_freep) struct wait_stream *stream = xnew(struct wait_stream);
    struct writer_setup own = *setup;
    int r;

    pthread_mutex_init(&stream->truncations.lock, NULL);
    stream->queue = queue_new(1, writer_doorbell);
    own.stream = STREAM_WAITS;
    own.sources.truncations = &stream->truncations;
    r = wait_worker_start(
        &(struct worker_setup){setup->plan, setup->sources.tracker, stream->queue},
        &stream->worker);
    if (r >= 0)
        r = writer_new(&own, &stream->writer);
    if (r < 0)
        return r;
    *ret = take_ptr(&stream);
    return 0;
}

void wait_stream_free(struct wait_stream *stream)
{
    wait_worker_freep(&stream->worker);
    queue_free(stream->queue);
    if (stream->writer)
        writer_free(stream->writer);
    free(stream);
}

uint64_t wait_stream_memory_bytes(void)
{
    return queue_capacity(1) + WAIT_WORKER_BYTES;
}

void wait_stream_prepare(struct wait_stream *stream)
{
    writer_prepare(stream->writer, queue_round_start(stream->queue));
}

bool wait_stream_round_is_large(struct wait_stream *stream)
{
    return queue_round_is_large(stream->queue);
}

/* The worker must know before the cut whether a segment ends with it. */
void wait_stream_cut(struct wait_stream *stream, const struct wait_round_ending *ending)
{
    enum wait_cut cut = ending->has_reader ? WAIT_CUT_FOR_READER : WAIT_CUT_ROUTINE;

    stream->ending = *ending;
    if (ending->end == SEGMENT_UNFINISHED &&
        (!writer_segment_space(stream->writer) ||
         monotonic_ns() >= writer_rotation_time(stream->writer)))
        stream->ending.end = SEGMENT_ROTATED;
    wait_worker_cut(stream->worker,
                    stream->ending.end == SEGMENT_UNFINISHED ? cut : WAIT_CUT_SEALING,
                    ending->is_last, ending->samples_deadline_ns);
}

bool wait_stream_store(struct wait_stream *stream, uint64_t deadline_ns)
{
    const struct wait_round_ending *ending = &stream->ending;
    struct round round;

    if (!queue_take_round(stream->queue, &round))
        return false;
    round.deadline_ns = ending->names_deadline_ns;
    writer_store(stream->writer, &round);
    queue_release_round(stream->queue, &round);
    if (ending->has_reader || ending->end != SEGMENT_UNFINISHED)
        writer_store_late_names(stream->writer, &round, deadline_ns);
    if (ending->end != SEGMENT_UNFINISHED)
        writer_seal(stream->writer, ending->end);
    else if (ending->has_reader)
        writer_save_symbols(stream->writer);
    if (writer_rotation_time(stream->writer) == TIME_NEVER)
        wait_worker_begin_segment(stream->worker, round.end_ns);
    if (!ending->is_last)
        writer_prepare(stream->writer, round.end_ns);
    return true;
}

bool wait_stream_expects_names(const struct wait_stream *stream)
{
    return writer_expects_names(stream->writer);
}

void wait_stream_set_labels(struct wait_stream *stream, const struct labels *labels)
{
    writer_set_labels(stream->writer, labels);
}

void wait_stream_get_status(struct wait_stream *stream, struct wait_stream_status *ret)
{
    struct wait_probe_counts counts = wait_worker_counts(stream->worker);
    struct writer_status writer;

    writer_get_status(stream->writer, &writer);
    queue_count_lost(stream->queue, writer.lost_by_cause);
    *ret = (struct wait_stream_status){
        .paused = writer.paused,
        .samples = writer.stored.samples,
        .bytes_compressed = writer.bytes_compressed,
        .stacks_whole = writer.stored.stacks_by_end[UNWIND_END_ROOT],
        .rate = wait_worker_rate(stream->worker),
        .long_sampled = counts.long_sampled,
        .thinning = counts.thinning,
    };
    text_copy(ret->reason, sizeof(ret->reason), writer.reason);
    for (size_t i = 0; i < GAP_CAUSES; i++)
        ret->lost += writer.lost_by_cause[i];
    for (enum unwind_end end = UNWIND_END_ROOT + 1; end < UNWIND_END_COUNT; end++)
        ret->stacks_truncated += writer.stored.stacks_by_end[end];
}
