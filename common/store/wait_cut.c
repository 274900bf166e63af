#include "store/wait_cut.h"

#include <string.h>

void wait_cut_done(struct wait_cut *cut)
{
    buffer_done(&cut->context);
    buffer_done(&cut->samples);
    map_for_each (slot, &cut->threads)
        free(slot->value);
    map_done(&cut->threads);
    map_for_each (slot, &cut->processes)
        free(slot->value);
    map_done(&cut->processes);
}

static void note_time(struct map *times, uint32_t id, uint64_t time_ns)
{
    uint64_t *latest_ns = map_get(times, id);

    if (!latest_ns) {
        latest_ns = xnew(uint64_t);
        map_put(times, id, latest_ns);
    }
    *latest_ns = MAX(*latest_ns, time_ns);
}

static void note_held_sample(struct wait_cut *cut, const struct raw_record *record)
{
    struct stored_sample sample;

    memcpy(&sample, record->data, sizeof(sample));
    note_time(&cut->threads, sample.tid, sample.time_ns);
    note_time(&cut->processes, sample.pid, sample.time_ns);
    cut->latest_ns = MAX(cut->latest_ns, sample.time_ns);
}

void wait_cut_samples(struct wait_cut *cut, struct cursor records, struct buffer *out)
{
    struct raw_record record;
    struct wait wait;

    while (raw_record_next(&records, &record) > 0) {
        struct buffer *to = raw_record_time(&record) >= cut->until_ns ? &cut->samples : out;

        if (!wait_decode(&record, &wait) || !wait_clip(&wait, cut->since_ns, cut->until_ns))
            continue;
        if (to != out)
            note_held_sample(cut, &record);
        buffer_append(to, record.data, record.size);
        wait_encode(&wait, to->data + to->size - record.size);
    }
}

void wait_cut_context(struct wait_cut *cut, struct cursor records, struct buffer *out)
{
    struct raw_record record;

    while (raw_record_next(&records, &record) > 0)
        buffer_append(raw_record_time(&record) >= cut->until_ns ? &cut->context : out, record.data,
                      record.size);
}

void wait_cut_add_ends(struct wait_cut *cut, const struct wait_ends *ends)
{
    map_for_each (slot, &ends->by_wait)
        wait_end_append(&cut->context, slot->value, cut->until_ns);
}

static bool is_by(const struct map *times, uint32_t id, uint64_t time_ns)
{
    const uint64_t *latest_ns = map_get(times, id);

    return latest_ns && time_ns <= *latest_ns;
}

/* What came after a process's last piece, such as an exec, would now give that piece wrong names.
 */
static bool is_needed(const struct wait_cut *cut, const struct raw_record *record,
                      const struct stored_trailer *trailer)
{
    struct record_note note;
    struct wait_end end;
    bool is_note = raw_record_note(record, &note);

    if (wait_end_decode(record, &end))
        return end.began_ns < cut->until_ns;
    if (is_note && note.type == NOTE_LATE)
        return false;
    if (record->type == PERF_RECORD_CGROUP || trailer->pid == PID_NONE ||
        (is_note && (note.type == NOTE_POD || note.type == NOTE_RUNTIME_FUNCTION ||
                     note.type < NOTE_JIT_SYMBOL)))
        return trailer->time_ns <= cut->latest_ns;
    if (trailer->tid != trailer->pid &&
        (record->type == PERF_RECORD_FORK || record->type == PERF_RECORD_COMM))
        return is_by(&cut->threads, trailer->tid, trailer->time_ns);
    return is_by(&cut->processes, trailer->pid, trailer->time_ns);
}

static void append_needed_context(const struct wait_cut *cut, struct buffer *out)
{
    struct cursor records = cursor_over(cut->context.data, cut->context.size);
    struct stored_trailer trailer;
    struct raw_record record;

    while (raw_record_next(&records, &record) > 0) {
        if (record.size < RECORD_HEAD_SIZE + sizeof(trailer))
            continue;
        memcpy(&trailer, record.data + record.size - sizeof(trailer), sizeof(trailer));
        if (!is_needed(cut, &record, &trailer))
            continue;
        trailer.time_ns = cut->until_ns - 1;
        buffer_append(out, record.data, record.size - sizeof(trailer));
        buffer_append(out, &trailer, sizeof(trailer));
    }
}

int wait_cut_finish(struct wait_cut *cut, struct segment_writer *writer)
{
    _cleanup_(buffer_done) struct buffer context = {0};
    int r;

    append_needed_context(cut, &context);
    r = segment_writer_add_records(writer, CHUNK_CONTEXT, CPU_ANY, context.data, context.size);
    if (r >= 0)
        r = segment_writer_add_records(writer, CHUNK_SAMPLES, CPU_ANY, cut->samples.data,
                                       cut->samples.size);
    return r < 0 ? r : segment_writer_end_round(writer);
}
