#include "segment/segment_writer.h"

#include "base/file.h"
#include "perfdata/record.h"

#include <unistd.h>
#include <xxhash.h>

/* Output is gathered up to this size, so that a round of small chunks is one write. */
#define PENDING_MAX (64 * KiB)

/* The features of features_summarize() and BUILD_ID, with their table entries; a span; a round. */
#define TAIL_REST_BOUND 256

#define CLOCK_DATA_VERSION 1
#define CLOCK_RESOLUTION_NS 1
#define PERF_PAGE_SIZE 4096

/* perf's feature sections, which follow the data, by bit. An empty one is absent. */
struct feature_set {
    struct buffer bodies[FEATURE_WRITABLE_END];
};

struct segment_writer {
    int fd;
    bool bare;
    struct description description;
    struct segment_head head;
    struct segment_index index;
    struct feature_set features; /* passed through */
    size_t described_size;       /* of the features that follow from the description */
    struct mapped_binaries binaries;

    uint64_t written;      /* bytes given to the kernel */
    struct buffer pending; /* those that follow */
    uint64_t rounds_end;   /* the offset after the last whole round */
    uint64_t end_ns;
    uint32_t round;
    bool is_in_order;

    struct chunk_decoder decoder;
    struct chunk_encoder *encoder; /* made when first needed */
    struct buffer encoded;
};

static size_t head_attr_size(const struct description *description)
{
    size_t size = PERF_ATTR_SIZE_VER0;

    array_for_each (event, &description->events)
        size = MAX(size, event->attr.size);
    return MIN(size, DESCRIPTION_ATTR_MAX);
}

/* perf wants one size for all attrs. */
static void head_append_attr(struct buffer *out, const struct described_event *event, size_t size)
{
    struct described_event sized = *event;

    sized.attr.size = (uint32_t)size;
    buffer_append(out, sized.attr_bytes, size);
}

static void append_events(const struct description *description, struct segment_head *head,
                          struct buffer *out)
{
    struct perf_file_section ids = {.offset = out->size};

    array_for_each (event, &description->events) {
        buffer_append(out, event->ids.items, event->ids.count * sizeof(uint64_t));
        head->opening.n_ids += (uint32_t)event->ids.count;
    }
    head->perf.attr_size = head->opening.attr_size + sizeof(ids);
    head->perf.attrs.offset = out->size;
    head->perf.attrs.size = description->events.count * head->perf.attr_size;
    array_for_each (event, &description->events) {
        ids.offset += ids.size;
        ids.size = event->ids.count * sizeof(uint64_t);
        head_append_attr(out, event, head->opening.attr_size);
        buffer_append(out, &ids, sizeof(ids));
    }
}

static struct segment_opening opening_of(const struct description *description)
{
    return (struct segment_opening){
        .n_events = (uint32_t)description->events.count,
        .attr_size = (uint32_t)head_attr_size(description),
        .preamble_size = (uint32_t)description->preamble.size,
        .cause_before = (uint8_t)description->cause_before,
        .flags = SEGMENT_ID_IS_SPECIFIC,
        .start = {description->boot, description->anchor, description->start_ns,
                  description->start_ns},
        .sequence = description->sequence,
        .lost_before = description->lost_before,
        .retention = description->retention,
    };
}

/* Appends the head and the preamble to the empty OUT. */
static int head_encode(const struct description *description, struct buffer *out)
{
    struct segment_head head = {
        .perf = {.magic = PERF_FILE_MAGIC, .size = sizeof(head.perf)},
        .signature = {.magic = SEGMENT_SIGNATURE_MAGIC, .version = SEGMENT_FORMAT_VERSION},
        .opening = opening_of(description),
    };
    size_t json_start;

    if (!description->events.count || description->events.count > DESCRIPTION_EVENTS_MAX)
        return fail(-E2BIG, "a file has from 1 to %d events, not %zu", DESCRIPTION_EVENTS_MAX,
                    description->events.count);
    buffer_append_zeros(out, sizeof(head));
    append_events(description, &head, out);
    json_start = out->size;
    description_append_json(description, out);
    head.opening.json_size = (uint32_t)(out->size - json_start);
    buffer_append_zeros(out, ALIGN_UP(out->size, 8) - out->size);
    head.perf.data.offset = out->size;
    buffer_append(out, description->preamble.data, description->preamble.size);
    if (out->size > SEGMENT_PART_MAX)
        return fail(-E2BIG, "the events and initial records take more than %s",
                    format_size(SEGMENT_PART_MAX).text);

    head.progress = progress_make(out->size, description->start_ns, SEGMENT_UNFINISHED);
    opening_seal(&head, out);
    return 0;
}

static void feature_set_done(struct feature_set *features)
{
    for (size_t bit = 0; bit < FEATURE_WRITABLE_END; bit++)
        buffer_done(&features->bodies[bit]);
}

static size_t feature_table_size(const struct feature_set *features)
{
    size_t size = 0;

    for (size_t bit = 0; bit < FEATURE_WRITABLE_END; bit++)
        size += features->bodies[bit].size ? sizeof(struct perf_file_section) : 0;
    return size;
}

/* The bytes that feature_set_encode() appends. */
static size_t feature_set_size(const struct feature_set *features)
{
    size_t size = feature_table_size(features);

    for (size_t bit = 0; bit < FEATURE_WRITABLE_END; bit++)
        size += features->bodies[bit].size;
    return size;
}

/* Appends the table and the bodies, for a file whose data ends at OFFSET. Returns their bits. */
static uint64_t feature_set_encode(const struct feature_set *features, uint64_t offset,
                                   struct buffer *out)
{
    uint64_t bits = 0;

    offset += feature_table_size(features);
    for (size_t bit = 0; bit < FEATURE_WRITABLE_END; bit++) {
        struct perf_file_section section = {offset, features->bodies[bit].size};

        if (!section.size)
            continue;
        buffer_append(out, &section, sizeof(section));
        offset += section.size;
        bits |= 1ULL << bit;
    }
    for (size_t bit = 0; bit < FEATURE_WRITABLE_END; bit++)
        buffer_append(out, features->bodies[bit].data, features->bodies[bit].size);
    return bits;
}

static void feature_append_string(struct buffer *body, const char *text)
{
    size_t length = strlen(text);
    size_t padded = ALIGN_UP(length + 1, 8);

    buffer_u32(body, (uint32_t)padded);
    buffer_append(body, text, length);
    buffer_append_zeros(body, padded - length);
}

/* The body to fill in, or NULL if the feature was passed through from another file. */
static struct buffer *body_if_unset(struct feature_set *features, enum perf_feature feature)
{
    return features->bodies[feature].size ? NULL : &features->bodies[feature];
}

static void set_string(struct feature_set *features, enum perf_feature feature, const char *text)
{
    if (text && body_if_unset(features, feature))
        feature_append_string(&features->bodies[feature], text);
}

static void set_machine(struct feature_set *features, const struct description *description)
{
    struct buffer *cpus = body_if_unset(features, FEATURE_NRCPUS);
    struct buffer *memory = body_if_unset(features, FEATURE_TOTAL_MEM);

    set_string(features, FEATURE_HOSTNAME, description->hostname);
    set_string(features, FEATURE_OSRELEASE, description->kernel_release);
    set_string(features, FEATURE_VERSION, description->recorder_version);
    set_string(features, FEATURE_ARCH, description->arch);
    set_string(features, FEATURE_CPUDESC, description->cpu_model);
    set_string(features, FEATURE_CPUID, description->cpu_id);
    if (cpus && description->cpus_available) {
        buffer_u32(cpus, description->cpus_available);
        buffer_u32(cpus, MIN(description->cpus_online, description->cpus_available));
    }
    if (memory && description->memory_bytes)
        buffer_u64(memory, description->memory_bytes / KiB);
}

static void set_command_line(struct buffer *body, const struct description *description)
{
    const char *words[] = {"perfctl", "start", description->session};

    if (!body || !description->session)
        return;
    buffer_u32(body, ARRAY_SIZE(words));
    for (size_t i = 0; i < ARRAY_SIZE(words); i++)
        feature_append_string(body, words[i]);
}

/* Left out if a name is missing, so that perf makes them up from the attrs. */
static void set_event_names(struct buffer *body, const struct description *description)
{
    size_t attr_size = head_attr_size(description);

    body->size = 0;
    array_for_each (event, &description->events)
        if (!event->name)
            return;
    buffer_u32(body, (uint32_t)description->events.count);
    buffer_u32(body, (uint32_t)attr_size);
    array_for_each (event, &description->events) {
        head_append_attr(body, event, attr_size);
        buffer_u32(body, (uint32_t)event->ids.count);
        feature_append_string(body, event->name);
        buffer_append(body, event->ids.items, event->ids.count * sizeof(uint64_t));
    }
}

static void set_clock(struct feature_set *features, const struct description *description)
{
    const struct perf_event_attr *attr = &description->events.items[0].attr;
    struct buffer *resolution = body_if_unset(features, FEATURE_CLOCKID);
    struct buffer *reference = body_if_unset(features, FEATURE_CLOCK_DATA);
    struct span start = {.anchor = description->anchor, .start_ns = description->start_ns};

    if (!attr->use_clockid || !description->anchor.wall_offset_ns)
        return;
    if (resolution && description_has_stored_form(description))
        buffer_u64(resolution, CLOCK_RESOLUTION_NS);
    if (reference) {
        buffer_u32(reference, CLOCK_DATA_VERSION);
        buffer_u32(reference, (uint32_t)attr->clockid);
        buffer_u64(reference, (uint64_t)span_wall_start(&start));
        buffer_u64(reference, start.start_ns);
    }
}

/* The features that follow from the description, for `perf report --header`. */
static void features_describe(struct feature_set *features, const struct description *description)
{
    set_machine(features, description);
    set_command_line(body_if_unset(features, FEATURE_CMDLINE), description);
    set_event_names(&features->bodies[FEATURE_EVENT_DESC], description);
    set_clock(features, description);
}

static void set_sample_time(struct buffer *body, const struct segment_index *index)
{
    uint64_t first_ns = UINT64_MAX, last_ns = 0;

    array_for_each (chunk, &index->chunks) {
        if (!chunk->info.samples)
            continue;
        first_ns = MIN(first_ns, chunk->info.first_ns);
        last_ns = MAX(last_ns, chunk->info.last_ns);
    }
    body->size = 0;
    buffer_u64(body, MIN(first_ns, last_ns));
    buffer_u64(body, last_ns);
}

static void set_compression(struct buffer *body, const struct segment_index *index, int level)
{
    uint64_t raw = 0, stored = 0;
    uint32_t largest = 0;

    array_for_each (chunk, &index->chunks) {
        if (chunk->is_bare)
            continue;
        raw += chunk->info.raw_size;
        stored += chunk->size;
        largest = MAX(largest, chunk->info.raw_size);
    }
    body->size = 0;
    if (!stored)
        return;
    buffer_u32(body, 0);
    buffer_u32(body, PERF_COMPRESSION_ZSTD);
    buffer_u32(body, (uint32_t)level);
    buffer_u32(body, (uint32_t)MAX((raw + stored / 2) / stored, 1));
    /* perf decompresses into this many bytes, and silently drops what does not fit. */
    buffer_u32(body, ALIGN_UP(largest + 1, PERF_PAGE_SIZE));
}

/* Those that follow from the chunks. */
static void features_summarize(struct feature_set *features, const struct description *description,
                               const struct segment_index *index)
{
    set_sample_time(&features->bodies[FEATURE_SAMPLE_TIME], index);
    set_compression(&features->bodies[FEATURE_COMPRESSED], index, description->level);
}

#define append_table(out, array)                                                  \
    (buffer_append(out, (array)->items, (array)->count * array_item_size(array)), \
     (uint32_t)(array)->count)

/* Appends the index and the footer, and completes the footer's account of both. */
static void index_encode(const struct segment_index *index, struct segment_footer *footer,
                         struct buffer *out)
{
    size_t start = out->size;

    footer->n_chunks = append_table(out, &index->chunks);
    footer->n_spans = append_table(out, &index->spans);
    footer->n_gaps = append_table(out, &index->gaps.list);
    footer->n_ids = append_table(out, &index->ids.list);
    footer->index_checksum = XXH3_64bits(out->data + start, out->size - start);
    footer_seal(footer);
    buffer_append(out, footer, sizeof(*footer));
}

static struct segment_writer *writer_new(int fd, const struct description *description)
{
    _cleanup_(feature_set_done) struct feature_set described = {0};
    struct segment_writer *writer = xnew(struct segment_writer);

    writer->fd = fd;
    writer->end_ns = description->start_ns;
    description_copy(&writer->description, description);
    if (description->events.count)
        features_describe(&described, description);
    writer->described_size = feature_set_size(&described);
    return writer;
}

void segment_writer_free(struct segment_writer *writer)
{
    if (!writer)
        return;
    description_done(&writer->description);
    segment_index_done(&writer->index);
    feature_set_done(&writer->features);
    mapped_binaries_done(&writer->binaries);
    buffer_done(&writer->pending);
    chunk_decoder_done(&writer->decoder);
    chunk_encoder_free(writer->encoder);
    buffer_done(&writer->encoded);
    free(writer);
}

static int flush(struct segment_writer *writer)
{
    int r = pwrite_all(writer->fd, writer->pending.data, writer->pending.size, writer->written);

    if (r < 0)
        return r;
    writer->written += writer->pending.size;
    writer->pending.size = 0;
    return 0;
}

int segment_writer_open(int fd, const struct description *description, bool bare,
                        struct segment_writer **ret)
{
    _cleanup_(segment_writer_freep) struct segment_writer *writer = writer_new(fd, description);
    int r = head_encode(description, &writer->pending);

    if (r < 0)
        return r;
    writer->bare = bare;
    writer->rounds_end = writer->pending.size;
    memcpy(&writer->head, writer->pending.data, sizeof(writer->head));
    mapped_binaries_add(&writer->binaries,
                        cursor_over(description->preamble.data, description->preamble.size));
    r = flush(writer);
    if (r < 0)
        return r;
    *ret = take_ptr(&writer);
    return 0;
}

/* The stored header has no checksum yet, so it is worked out again. */
static int restore_head(struct segment_writer *writer, const struct segment *segment)
{
    _cleanup_(buffer_done) struct buffer fresh = {0};
    int r = head_encode(&segment->description, &fresh);

    if (r < 0)
        return r;
    memcpy(&writer->head, fresh.data, sizeof(writer->head));
    writer->head.perf.data.offset = segment->data_start;
    return 0;
}

int segment_writer_resume(int fd, const struct segment *segment, struct segment_writer **ret)
{
    _cleanup_(segment_writer_freep) struct segment_writer *writer =
        writer_new(fd, &segment->description);
    int r = restore_head(writer, segment);

    if (r < 0)
        return r;
    array_for_each (chunk, &segment->index.chunks) {
        array_push(&writer->index.chunks, *chunk);
        writer->round = chunk->round + 1;
    }
    array_for_each (gap, &segment->index.gaps.list)
        segment_writer_add_gap(writer, gap);
    segment_collect_binaries(segment, &writer->binaries);
    writer->written = writer->rounds_end = segment->data_end;
    writer->end_ns = segment->summary.span.end_ns;
    if (ftruncate(fd, (off_t)segment->data_end) < 0)
        return fail_errno("cannot cut the file back");
    *ret = take_ptr(&writer);
    return 0;
}

static int put(struct segment_writer *writer, const struct chunk_info *info, const void *bytes,
               size_t size, bool is_bare)
{
    struct segment_chunk entry = {
        .info = *info,
        .offset = segment_writer_size(writer),
        .size = (uint32_t)size,
        .round = writer->round,
        .is_bare = is_bare,
        .checksum = is_bare ? bare_checksum(bytes, size) : 0,
    };

    array_push(&writer->index.chunks, entry);
    buffer_append(&writer->pending, bytes, size);
    return writer->pending.size >= PENDING_MAX ? flush(writer) : 0;
}

static int append_chunk(struct segment_writer *writer, const struct chunk *chunk)
{
    struct cursor records = {0};

    if (writer->bare || chunk->info.kind == CHUNK_CONTEXT) {
        int r = chunk_decode(&writer->decoder, chunk, &records);

        if (r < 0)
            return fail_context(r, "cannot store a chunk");
    }
    if (chunk->info.kind == CHUNK_CONTEXT)
        mapped_binaries_add(&writer->binaries, records);
    return writer->bare ? put(writer, &chunk->info, records.at, records.left, true)
                        : put(writer, &chunk->info, chunk->bytes, chunk->size, false);
}

int segment_writer_append(struct segment_writer *writer, const void *chunks, size_t size)
{
    struct cursor cursor = cursor_over(chunks, size);
    struct chunk chunk;

    while (chunk_next(&cursor, &chunk)) {
        int r = append_chunk(writer, &chunk);

        if (r < 0)
            return r;
    }
    return cursor.overrun ? fail(-EBADMSG, "cannot store a chunk: its header is unreadable") : 0;
}

static struct chunk_encoder *encoder_of(struct segment_writer *writer)
{
    if (!writer->encoder)
        writer->encoder = chunk_encoder_new(writer->bare ? 0 : writer->description.level);
    return writer->encoder;
}

static bool fits_a_chunk(const struct raw_record *record)
{
    return record->type < RECORD_USER_FIRST && record->size <= CHUNK_RECORD_MAX;
}

/* Takes records while they are alike in fitting a chunk, up to as many as one may hold. */
static size_t take_run(struct cursor *records, bool *ret_fits)
{
    struct cursor ahead = *records;
    struct raw_record record;
    size_t size = 0;

    while (raw_record_next(&ahead, &record) > 0 && size + record.size <= CHUNK_RAW_MAX &&
           (size == 0 || fits_a_chunk(&record) == *ret_fits)) {
        *ret_fits = fits_a_chunk(&record);
        size += record.size;
    }
    cursor_take(records, size);
    return size;
}

static int add_run(struct segment_writer *writer, enum chunk_kind kind, uint32_t cpu,
                   struct cursor run, bool is_bare)
{
    struct chunk_info info;

    if (!is_bare) {
        writer->encoded.size = 0;
        chunk_encode(encoder_of(writer), kind, cpu, run.at, run.left, &writer->encoded);
        return segment_writer_append(writer, writer->encoded.data, writer->encoded.size);
    }
    if (kind == CHUNK_CONTEXT)
        mapped_binaries_add(&writer->binaries, run);
    info = chunk_describe(encoder_of(writer), kind, cpu, run.at, run.left);
    return put(writer, &info, run.at, run.left, true);
}

int segment_writer_add_records(struct segment_writer *writer, enum chunk_kind kind, uint32_t cpu,
                               const void *records, size_t size)
{
    struct cursor rest = cursor_over(records, size);

    while (rest.left) {
        struct cursor run = rest;
        bool fits = false;
        int r;

        run.left = take_run(&rest, &fits);
        if (!run.left)
            return fail(-EBADMSG, "cannot store a record that is cut short");
        r = add_run(writer, kind, cpu, run, writer->bare || !fits);
        if (r < 0)
            return r;
    }
    return 0;
}

int segment_writer_add_opaque(struct segment_writer *writer, const void *bytes, size_t size)
{
    struct chunk_info info = {.kind = CHUNK_OPAQUE, .cpu = CPU_ANY, .raw_size = (uint32_t)size};

    if (size > SEGMENT_PART_MAX)
        return fail(-EFBIG, "cannot store a record of %s", format_size(size).text);
    return size ? put(writer, &info, bytes, size, true) : 0;
}

void segment_writer_set_clock(struct segment_writer *writer, record_clock *clock, void *context)
{
    chunk_encoder_set_clock(encoder_of(writer), clock, context);
}

static void mark_round(struct segment_writer *writer)
{
    buffer_append(&writer->pending, &finished_round, sizeof(finished_round));
    writer->rounds_end = segment_writer_size(writer);
    writer->round++;
}

int segment_writer_end_round(struct segment_writer *writer)
{
    if (segment_writer_size(writer) > writer->rounds_end)
        mark_round(writer);
    return writer->pending.size >= PENDING_MAX ? flush(writer) : 0;
}

static int write_progress(int fd, struct segment_progress progress)
{
    return pwrite_all(fd, &progress, sizeof(progress), offsetof(struct segment_head, progress));
}

int segment_writer_mark_progress(struct segment_writer *writer, uint64_t end_ns)
{
    int r = flush(writer);

    if (r < 0)
        return r;
    writer->end_ns = MAX(writer->end_ns, end_ns);
    return write_progress(writer->fd,
                          progress_make(writer->rounds_end, writer->end_ns, SEGMENT_UNFINISHED));
}

int segment_cut_back(int fd, uint64_t size, uint64_t end_ns, enum segment_end end)
{
    if (ftruncate(fd, (off_t)size) < 0)
        return fail_errno("cannot cut the file back");
    return write_progress(fd, progress_make(size, end_ns, end));
}

void segment_writer_add_span(struct segment_writer *writer, const struct span *span)
{
    struct span *last = writer->index.spans.count ? array_last(&writer->index.spans) : NULL;

    if (last && last->end_ns == span->start_ns &&
        memcmp(last, span, offsetof(struct span, start_ns)) == 0)
        last->end_ns = span->end_ns;
    else
        array_push(&writer->index.spans, *span);
    writer->end_ns = MAX(writer->end_ns, span->end_ns);
}

void segment_writer_add_gap(struct segment_writer *writer, const struct gap *gap)
{
    array_push(&writer->index.gaps.list, *gap);
}

void segment_writer_set_feature(struct segment_writer *writer, unsigned feature, const void *body,
                                size_t size)
{
    if (feature >= FEATURE_WRITABLE_END || feature == FEATURE_DIR_FORMAT)
        return;
    writer->features.bodies[feature].size = 0;
    buffer_append(&writer->features.bodies[feature], body, size);
}

static struct span whole_span(const struct segment_writer *writer)
{
    const struct description *description = &writer->description;

    return (struct span){description->boot, description->anchor, description->start_ns,
                         writer->end_ns};
}

void segment_writer_follow(struct segment_writer *writer, int64_t earlier_end_wall_ns)
{
    struct span span = whole_span(writer);

    writer->is_in_order =
        (__int128)earlier_end_wall_ns - span_wall_start(&span) <= SEGMENT_ORDER_SLACK_NS;
}

/* Appends the features to the empty `pending`, and completes the head in memory. */
static void encode_features(struct segment_writer *writer, enum segment_end end)
{
    struct buffer *build_ids = &writer->features.bodies[FEATURE_BUILD_ID];
    struct segment_head *head = &writer->head;

    if (!build_ids->size)
        mapped_binaries_append_feature(&writer->binaries, build_ids);
    features_describe(&writer->features, &writer->description);
    features_summarize(&writer->features, &writer->description, &writer->index);
    head->perf.features[0] =
        feature_set_encode(&writer->features, writer->written, &writer->pending);
    head->perf.data.size = writer->written - head->perf.data.offset;
    head->progress = progress_make(writer->written, writer->end_ns, end);
}

static void encode_index(struct segment_writer *writer, enum segment_end end)
{
    struct segment_footer footer = {
        .data_end = writer->written,
        .index_offset = segment_writer_size(writer),
        .seal_checksum = seal_checksum(&writer->head, writer->pending.data, writer->pending.size),
    };

    if (!writer->index.spans.count)
        array_push(&writer->index.spans, whole_span(writer));
    build_ids_add_mapped(&writer->index.ids, &writer->binaries);
    footer.summary = segment_index_summarize(&writer->index, &writer->description, end);
    footer.summary.is_in_order = writer->is_in_order;
    index_encode(&writer->index, &footer, &writer->pending);
}

int segment_writer_finish(struct segment_writer *writer, enum segment_end end)
{
    uint64_t size = segment_writer_size(writer);
    int r;

    /* perf refuses a file whose data is empty. */
    if (size > writer->rounds_end || size == writer->head.perf.data.offset)
        mark_round(writer);
    r = flush(writer);
    if (r < 0)
        return r;
    encode_features(writer, end);
    encode_index(writer, end);
    r = flush(writer);
    return r < 0 ? r
                 : pwrite_all(writer->fd, &writer->head, offsetof(struct segment_head, opening), 0);
}

struct segment_summary segment_writer_summary(const struct segment_writer *writer)
{
    struct segment_index index = writer->index;
    struct span whole = whole_span(writer);

    if (!index.spans.count) {
        index.spans.items = &whole;
        index.spans.count = 1;
    }
    return segment_index_summarize(&index, &writer->description,
                                   (enum segment_end)writer->head.progress.end);
}

uint64_t segment_writer_size(const struct segment_writer *writer)
{
    return writer->written + writer->pending.size;
}

uint64_t segment_writer_tail_bound(const struct segment_writer *writer)
{
    const struct segment_index *index = &writer->index;

    return writer->described_size + feature_set_size(&writer->features) +
           writer->binaries.entry_bytes +
           intern_count(&writer->binaries.ids) * sizeof(struct build_id) +
           index_tables_size(index->chunks.count, index->spans.count, index->gaps.list.count,
                             index->ids.list.count) +
           sizeof(struct segment_footer) + TAIL_REST_BOUND;
}
