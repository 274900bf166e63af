#include "store/verify.h"

#include "base/file.h"
#include "base/text.h"
#include "store/segment_name.h"

#include <inttypes.h>
#include <stdarg.h>

void verdict_done(struct verdict *verdict)
{
    array_for_each (problem, &verdict->problems)
        free(*problem);
    array_free(&verdict->problems);
}

void verdict_add(struct verdict *verdict, const char *format, ...)
{
    char text[ERROR_TEXT_MAX];
    va_list arguments;

    if (verdict->n_problems++ >= VERIFY_PROBLEMS_MAX)
        return;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    array_push(&verdict->problems, xstrdup(text));
}

static const char *without_path(const char *message, const char *path)
{
    const char *rest = text_after_prefix(message, path);

    return (rest ? text_after_prefix(rest, ": ") : NULL) ?: message;
}

void verdict_add_about(struct verdict *verdict, const char *path, const char *message)
{
    verdict_add(verdict, "%s", without_path(message, path));
}

static bool records_match(struct cursor records, const struct chunk_info *info, bool check_times)
{
    struct raw_record record;
    uint32_t samples = 0;
    int r;

    while ((r = raw_record_next(&records, &record)) > 0) {
        uint64_t time_ns = raw_record_time(&record);

        if (record.type != PERF_RECORD_SAMPLE)
            continue;
        if (check_times && (time_ns < info->first_ns || time_ns > info->last_ns))
            return false;
        samples++;
    }
    return r == 0 && samples == info->samples;
}

static void verify_chunk(const struct segment *segment, const struct segment_chunk *chunk,
                         struct chunk_decoder *decoder, struct verdict *verdict)
{
    struct cursor records;
    int r = segment_read_records(segment, chunk, decoder, &records);

    if (r < 0) {
        const char *text = without_path(error_text(r), segment->path);

        if (chunk->info.samples)
            verdict_add(verdict, "%s (%s samples)", text, format_count(chunk->info.samples).text);
        else
            verdict_add(verdict, "%s", text);
    } else if (chunk->info.kind != CHUNK_OPAQUE &&
               !records_match(records, &chunk->info,
                              description_has_stored_form(&segment->description))) {
        verdict_add(verdict, "the chunk at offset %" PRIu64 " does not hold what its header says",
                    chunk->offset);
    } else {
        verdict->samples += chunk->info.samples;
    }
}

/* Between chunks there is nothing but the ends of rounds. */
static void verify_between(const struct segment *segment, uint64_t start, uint64_t end,
                           struct verdict *verdict)
{
    struct perf_event_header mark;

    for (uint64_t offset = start; offset < end; offset += sizeof(mark)) {
        if (end - offset < sizeof(mark) ||
            pread_all(segment->fd, &mark, sizeof(mark), offset) < 0 ||
            memcmp(&mark, &finished_round, sizeof(mark)) != 0) {
            verdict_add(verdict, "the end of a round at offset %" PRIu64 " is damaged", offset);
            return;
        }
    }
}

void verify_data(const struct segment *segment, struct verdict *verdict)
{
    _cleanup_(chunk_decoder_done) struct chunk_decoder decoder = {0};
    uint64_t offset = segment->data_start + segment->description.preamble.size;

    array_for_each (chunk, &segment->index.chunks) {
        verify_between(segment, offset, chunk->offset, verdict);
        verify_chunk(segment, chunk, &decoder, verdict);
        offset = chunk->offset + chunk->size;
    }
    verify_between(segment, offset, segment->data_end, verdict);
}

/* Under its open name a file may be half sealed, which repair sees to. */
static bool should_be_sealed(const struct segment *segment)
{
    struct perf_file_header header;

    return !text_has_suffix(segment->path, OPEN_SUFFIX) &&
           (segment->has_footer || pread_all(segment->fd, &header, sizeof(header), 0) < 0 ||
            header.data.size != 0);
}

void verify_segment(const struct segment *segment, struct verdict *verdict)
{
    int r = should_be_sealed(segment) ? segment_check_seal(segment) : 0;

    if (r < 0)
        verdict_add(verdict, "%s", error_text(r));
    verify_data(segment, verdict);
    if (segment->missing_bytes)
        verdict_add(verdict,
                    "%s of data from offset %" PRIu64 " on is lost: the file was cut short, or the "
                    "power failed",
                    format_size(segment->missing_bytes).text, segment->data_end);
}
