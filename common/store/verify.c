#include "store/verify.h"

#include "base/file.h"
#include "base/text.h"
#include "segment/archive.h"
#include "store/segment_name.h"

#include <inttypes.h>
#include <stdarg.h>

void verify_report_done(struct verify_report *report)
{
    array_for_each (problem, &report->problems)
        free(*problem);
    array_free(&report->problems);
}

void verify_report_add(struct verify_report *report, const char *format, ...)
{
    char text[ERROR_TEXT_MAX];
    va_list arguments;

    if (report->n_problems++ >= VERIFY_PROBLEMS_MAX)
        return;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    array_push(&report->problems, xstrdup(text));
}

static const char *without_path(const char *message, const char *path)
{
    const char *rest = text_after_prefix(message, path);

    return (rest ? text_after_prefix(rest, ": ") : NULL) ?: message;
}

void verify_report_add_about(struct verify_report *report, const char *path, const char *message)
{
    verify_report_add(report, "%s", without_path(message, path));
}

static bool records_match(struct cursor records, const struct chunk_info *info, bool check_times,
                          bool has_waits)
{
    struct raw_record record;
    struct wait wait;
    uint32_t samples = 0;
    int r;

    while ((r = raw_record_next(&records, &record)) > 0) {
        uint64_t time_ns = raw_record_time(&record);

        if (record.type != PERF_RECORD_SAMPLE)
            continue;
        if (check_times && (time_ns < info->first_ns || time_ns > info->last_ns))
            return false;
        if (has_waits && !wait_decode(&record, &wait))
            return false;
        samples++;
    }
    return r == 0 && samples == info->samples;
}

/* The chunks of an archive's block share its offset. */
static uint64_t samples_lost_with(const struct segment *segment, const struct segment_chunk *chunk)
{
    uint64_t samples = chunk->info.samples;

    if (segment->archive)
        array_for_each (other, &segment->index.chunks)
            samples += other > chunk && other->offset == chunk->offset ? other->info.samples : 0;
    return samples;
}

static void verify_chunk(const struct segment *segment, const struct segment_chunk *chunk,
                         struct chunk_decoder *decoder, struct verify_report *report)
{
    struct cursor records;
    int r = segment_read_records(segment, chunk, decoder, &records);

    if (r < 0) {
        const char *text = without_path(error_text(r), segment->path);

        if (chunk->info.samples)
            verify_report_add(report, "%s (%s samples)", text,
                              format_count(samples_lost_with(segment, chunk)).text);
        else
            verify_report_add(report, "%s", text);
    } else if (chunk->info.kind != CHUNK_OPAQUE &&
               !records_match(records, &chunk->info,
                              description_has_stored_form(&segment->description),
                              segment->summary.stream == STREAM_WAITS)) {
        verify_report_add(report,
                          "the chunk at offset %" PRIu64 " does not hold what its header says",
                          chunk->offset);
    } else {
        report->samples += chunk->info.samples;
    }
}

/* Between chunks there is nothing but the ends of rounds. */
static void verify_between(const struct segment *segment, uint64_t start, uint64_t end,
                           struct verify_report *report)
{
    struct perf_event_header mark;

    for (uint64_t offset = start; offset < end; offset += sizeof(mark)) {
        if (end - offset < sizeof(mark) ||
            pread_all(segment->fd, &mark, sizeof(mark), offset) < 0 ||
            memcmp(&mark, &finished_round, sizeof(mark)) != 0) {
            verify_report_add(report, "the end of a round at offset %" PRIu64 " is damaged",
                              offset);
            return;
        }
    }
}

void verify_data(const struct segment *segment, struct verify_report *report)
{
    _cleanup_(chunk_decoder_done) struct chunk_decoder decoder = {0};
    uint64_t offset = segment->data_start + segment->description.preamble.size;

    array_for_each (chunk, &segment->index.chunks) {
        verify_between(segment, offset, chunk->offset, report);
        verify_chunk(segment, chunk, &decoder, report);
        offset = chunk->offset + chunk->size;
    }
    verify_between(segment, offset, segment->data_end, report);
}

/* Under its open name a file may be half sealed, which repair sees to. */
static bool should_be_sealed(const struct segment *segment)
{
    struct perf_file_header header;

    return !text_has_suffix(segment->path, OPEN_SUFFIX) &&
           (segment->has_footer || pread_all(segment->fd, &header, sizeof(header), 0) < 0 ||
            header.data.size != 0);
}

static void report_mended(void *report, const char *part, uint64_t offset)
{
    verify_report_add(report, "the %s at offset %" PRIu64 " is damaged, which costs no samples",
                      part, offset);
}

static void verify_archive(const struct segment *segment, struct verify_report *report)
{
    _cleanup_(chunk_decoder_done) struct chunk_decoder decoder = {0};
    _cleanup_(map_done) struct map damaged = {0};

    archive_find_mended(segment->archive, report_mended, report);
    array_for_each (chunk, &segment->index.chunks) {
        uint64_t known = report->n_problems;

        /* A block is told of once, and not for each of its chunks. */
        if (!map_get(&damaged, chunk->offset))
            verify_chunk(segment, chunk, &decoder, report);
        if (report->n_problems > known)
            map_add_key(&damaged, chunk->offset);
    }
}

void verify_segment(const struct segment *segment, struct verify_report *report)
{
    int r;

    if (segment->archive) {
        verify_archive(segment, report);
        return;
    }
    r = should_be_sealed(segment) ? segment_check_seal(segment) : 0;
    if (r < 0)
        verify_report_add(report, "%s", error_text(r));
    verify_data(segment, report);
    if (segment->missing_bytes)
        verify_report_add(report,
                          "%s of data from offset %" PRIu64
                          " on is lost: the file was cut short, or the "
                          "power failed",
                          format_size(segment->missing_bytes).text, segment->data_end);
}
