#include "session/writer.h"

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"
#include "disk/segment_sink.h"
#include "kernel/host_watch.h"
#include "symbols/kallsyms.h"
#include "symbols/store.h"

/* perf holds all of a file's records in memory, and we hold a note of all its context. */
#define SEGMENT_RAW_MAX GiB
#define SEGMENT_CONTEXT_MAX (256 * 1024)

struct writer {
    struct writer_setup setup;
    struct segment_sink *segment_sink;
    struct context *context;
    struct chunk_encoder *encoder; /* for context */
    int symbols_fd;
    struct description description; /* of the open segment, or the next */
    bool is_open;

    pthread_mutex_t lock;
    struct labels labels;
    struct writer_status status; /* changed by the writer's thread alone */
};
DEFINE_CLEANUP(struct writer *, writer_free)

static void describe_session(struct description *description, const struct writer_setup *setup)
{
    const struct settings *settings = &setup->plan->settings;
    struct address_range core = setup->plan->kernel.core;
    struct build_id kernel_id = names_kernel_id(setup->sources.names);
    _cleanup_json_ json_object *json = settings_to_json(settings);
    struct perf_event_attr attr =
        record_stored_attr(settings->event->type, settings->event->config,
                           settings->frequency ? settings->frequency : settings->period,
                           settings->frequency, setup->plan->stacks != STACKS_NONE);

    description->settings = xstrdup(json_format(json));
    description->level = (int)settings->level;
    description->anchor = clock_anchor_now();
    description_add_event(description, settings->event->name, &attr, &(uint64_t){STORED_EVENT_ID},
                          1);
    /* Where the kernel hides its addresses, no frame falls into its map. */
    record_append_kernel_map(&description->preamble, STORED_KERNEL_START,
                             STORED_KERNEL_START + (core.end ? core.end - core.start : 1),
                             &kernel_id);
}

int writer_new(const struct writer_setup *setup, struct writer **ret)
{
    const struct settings *settings = &setup->plan->settings;
    struct retention retention = {settings->keep_time_ns, settings_keep_size(settings)};
    _cleanup_(writer_freep) struct writer *writer = xnew(struct writer);
    int r;

    writer->setup = *setup;
    writer->symbols_fd = -1;
    writer->context = context_new(&setup->sources);
    writer->encoder = chunk_encoder_new((int)settings->level);
    pthread_mutex_init(&writer->lock, NULL);
    describe_session(&writer->description, setup);
    r = segment_sink_open(setup->disk_manager, setup->session, &retention, &writer->segment_sink);
    if (r < 0)
        return r;
    *ret = take_ptr(&writer);
    return 0;
}

void writer_free(struct writer *writer)
{
    segment_sink_freep(&writer->segment_sink);
    context_free(writer->context);
    chunk_encoder_free(writer->encoder);
    close_fd(&writer->symbols_fd);
    description_done(&writer->description);
    labels_done(&writer->labels);
    free(writer);
}

void writer_set_labels(struct writer *writer, const struct labels *labels)
{
    SCOPED_LOCK(&writer->lock);

    labels_done(&writer->labels);
    labels_set_all(&writer->labels, labels);
}

void writer_get_status(struct writer *writer, struct writer_status *ret)
{
    SCOPED_LOCK(&writer->lock);

    *ret = writer->status;
}

static enum gap_cause cause_of(int error)
{
    return error == -ENOSPC || error == -EDQUOT ? GAP_DISK_FULL : GAP_IO_ERROR;
}

static void pause_for(struct writer *writer, int error)
{
    if (!writer->status.paused)
        log_warning("session %s is paused, and resumes by itself when it can: %s",
                    writer->setup.session, error_text(error));
    writer->is_open = false;
    writer->description.cause_before = cause_of(error);

    SCOPED_LOCK(&writer->lock);
    writer->status.paused = true;
    text_copy(writer->status.reason, sizeof(writer->status.reason), error_text(error));
}

/* The store may have been deleted and made anew. Without symbols, samples are still worth having.
 */
static void reopen_symbols(struct writer *writer)
{
    close_fd(&writer->symbols_fd);
    (void)symbol_store_create(disk_manager_store(writer->setup.disk_manager), &writer->symbols_fd);
}

static void refresh_description(struct writer *writer, uint64_t start_ns)
{
    struct description *description = &writer->description;

    description_set_host(description);
    description->start_ns = start_ns;

    SCOPED_LOCK(&writer->lock);
    labels_done(&description->labels);
    labels_set_all(&description->labels, &writer->labels);
}

static int ensure_segment(struct writer *writer, uint64_t start_ns)
{
    int r;

    if (segment_sink_has_segment(writer->segment_sink))
        return 0;
    refresh_description(writer, start_ns);
    r = segment_sink_begin(writer->segment_sink, &writer->description);
    if (r < 0)
        return r;
    writer->is_open = true;
    reopen_symbols(writer);
    context_begin_segment(writer->context, writer->symbols_fd);

    SCOPED_LOCK(&writer->lock);
    writer->status.segments++;
    return 0;
}

void writer_prepare(struct writer *writer, uint64_t start_ns)
{
    int r = writer->status.paused ? 0 : ensure_segment(writer, start_ns);

    if (r < 0)
        pause_for(writer, r);
}

/* A worker may learn of a gap a moment after its round has ended. */
static void encode_gaps(const struct round *round, struct buffer *chunks)
{
    array_for_each (gap, &round->gaps) {
        uint64_t end_ns = CLAMP(gap->end_ns, round->start_ns, round->end_ns);

        chunk_encode_gap(gap->cause, gap->cpu, CLAMP(gap->start_ns, round->start_ns, end_ns),
                         end_ns, gap->lost, chunks);
    }
}

/* Adds what it wrote to COUNTS and *BYTES. */
static int append_round(struct writer *writer, const struct round *round,
                        struct sample_counts *counts, uint64_t *bytes)
{
    _cleanup_(buffer_done) struct buffer records = {0};
    _cleanup_(buffer_done) struct buffer chunks = {0};
    uint64_t failures = chunk_encoder_failures(writer->encoder);
    int r;

    context_describe_round(writer->context, round, &records);
    chunk_encode(writer->encoder, CHUNK_CONTEXT, CPU_ANY, records.data, records.size, &chunks);
    encode_gaps(round, &chunks);
    counts->raw_bytes += records.size;
    counts->compression_failures += chunk_encoder_failures(writer->encoder) - failures;
    *bytes += chunks.size + round->chunks_bytes;
    r = chunks.size ? segment_sink_append(writer->segment_sink, chunks.data, chunks.size) : 0;
    for (const struct batch *batch = round->batches; batch && r >= 0; batch = batch->next)
        r = segment_sink_append(writer->segment_sink, batch->chunks, batch->chunks_size);
    return r < 0 ? r : segment_sink_end_round(writer->segment_sink, round->end_ns);
}

static void note_lost_round(struct writer *writer, const struct round *round, uint64_t samples)
{
    writer->description.lost_before += samples;
    array_for_each (gap, &round->gaps)
        writer->description.lost_before += gap->lost;

    SCOPED_LOCK(&writer->lock);
    writer->status.lost_by_cause[writer->description.cause_before] += samples;
}

static void note_stored_round(struct writer *writer, const struct sample_counts *counts,
                              uint64_t bytes)
{
    if (writer->status.paused)
        log_notice("session %s has resumed; %s samples were lost", writer->setup.session,
                   format_count(writer->description.lost_before).text);
    writer->description.cause_before = GAP_NONE;
    writer->description.lost_before = 0;

    SCOPED_LOCK(&writer->lock);
    writer->status.paused = false;
    writer->status.reason[0] = 0;
    writer->status.bytes_compressed += bytes;
    writer->status.last_sync_wall_ns = wall_ns();
    sample_counts_add(&writer->status.stored, counts);
}

void writer_store(struct writer *writer, const struct round *round)
{
    struct sample_counts counts = {0};
    uint64_t bytes = 0;
    int r = ensure_segment(writer, round->start_ns);

    for (const struct batch *batch = round->batches; batch; batch = batch->next)
        sample_counts_add(&counts, &batch->counts);
    if (r >= 0)
        r = append_round(writer, round, &counts, &bytes);
    if (r < 0) {
        pause_for(writer, r);
        note_lost_round(writer, round, counts.samples);
        return;
    }
    note_stored_round(writer, &counts, bytes);
}

bool writer_expects_names(const struct writer *writer)
{
    return writer->is_open && context_expects_names(writer->context);
}

void writer_seal(struct writer *writer, enum segment_end end)
{
    int r = segment_sink_seal(writer->segment_sink, end);

    writer->is_open = false;
    if (r < 0)
        pause_for(writer, r);
    if (writer_check_clock(writer) != SEGMENT_UNFINISHED)
        writer->description.anchor = clock_anchor_now();
}

enum segment_end writer_check_clock(const struct writer *writer)
{
    struct clock_anchor now = clock_anchor_now();

    if (clock_has_slept(&writer->description.anchor, &now))
        return SEGMENT_SUSPEND;
    return clock_has_stepped(&writer->description.anchor, &now) ? SEGMENT_CLOCK_STEP
                                                                : SEGMENT_UNFINISHED;
}

uint64_t writer_rotation_time(const struct writer *writer)
{
    if (!writer->is_open)
        return TIME_NEVER;
    return writer->description.start_ns + writer->setup.plan->settings.rotate_interval_ns;
}

uint64_t writer_segment_space(const struct writer *writer)
{
    uint64_t limit = writer->setup.plan->settings.rotate_size,
             size = segment_sink_size(writer->segment_sink);

    if (writer->is_open && (segment_sink_wants_rotation(writer->segment_sink) ||
                            segment_sink_raw_size(writer->segment_sink) > SEGMENT_RAW_MAX ||
                            context_entries(writer->context) > SEGMENT_CONTEXT_MAX))
        return 0;
    return limit - MIN(size, limit);
}
