#include "perfdata/header.h"

#include "base/error.h"
#include "base/file.h"
#include "perfdata/swap.h"
#include "perfdata/walker.h"

#include <inttypes.h>

#define PIPE_HEADER_BYTES 16
#define FEATURELESS_HEADER_BYTES 72
#define HEADER_BYTES sizeof(struct perf_file_header)
#define SECTION_BYTES sizeof(struct perf_file_section)
#define ATTR_MAX_BYTES 4096
#define EVENT_UPDATE_NAME 2

static struct perf_file_section take_section(struct cursor *bytes)
{
    uint64_t offset = cursor_u64(bytes);

    return (struct perf_file_section){offset, cursor_u64(bytes)};
}

static bool lies_in_file(const struct recording *recording, struct perf_file_section section)
{
    return section.offset <= recording->size && section.size <= recording->size - section.offset;
}

static struct cursor cursor_in(const struct recording *recording, const void *data, size_t size)
{
    struct cursor bytes = cursor_over(data, size);

    bytes.swap = recording->swapped;
    return bytes;
}

/* Appends to OUT. */
static int read_section(const struct recording *recording, const char *what,
                        struct perf_file_section section, uint64_t max, struct buffer *out)
{
    int r;

    if (!lies_in_file(recording, section))
        return fail(-EBADMSG,
                    "at offset %" PRIu64 ": %s of %" PRIu64 " bytes would pass the end of the file",
                    section.offset, what, section.size);
    if (section.size > max)
        return fail(-EBADMSG, "at offset %" PRIu64 ": %s of %" PRIu64 " bytes is over the limit",
                    section.offset, what, section.size);
    r = pread_all(recording->fd, buffer_reserve(out, (size_t)section.size + 1),
                  (size_t)section.size, section.offset);
    if (r < 0)
        return fail_context(r, "at offset %" PRIu64 ": cannot read %s", section.offset, what);
    out->size += (size_t)section.size;
    return 0;
}

static int read_feature(struct recording *recording, uint64_t bit, struct perf_file_section section)
{
    int r;

    if (bit >= PERF_FEATURE_BITS)
        return 0;
    r = read_section(recording, "a feature section", section,
                     RECORDING_FEATURES_MAX_BYTES - recording->feature_bytes,
                     &recording->features[bit]);
    if (r >= 0)
        recording->feature_bytes += (size_t)section.size;
    return r;
}

static int add_event(struct recording *recording, const void *stored, size_t size,
                     struct cursor ids)
{
    struct perf_event_attr attr = {0};
    struct event *event;
    int r;

    memcpy(&attr, stored, MIN(size, sizeof(attr)));
    if (recording->swapped)
        swap_attr(&attr);
    attr.size = (uint32_t)MIN(size, sizeof(attr));
    r = events_add(&recording->events, &attr, &event);
    while (r >= 0 && ids.left >= sizeof(uint64_t))
        r = events_add_id(&recording->events, event, cursor_u64(&ids));
    return r;
}

static int read_attrs(struct recording *recording, struct perf_file_section attrs,
                      uint64_t entry_size)
{
    _cleanup_(buffer_done) struct buffer table = {0};
    _cleanup_(buffer_done) struct buffer ids = {0};
    uint64_t id_bytes_left = EVENT_IDS_MAX * sizeof(uint64_t);
    struct cursor entries;
    int r;

    if (entry_size < PERF_ATTR_SIZE_VER0 + SECTION_BYTES || entry_size > ATTR_MAX_BYTES)
        return fail(-EBADMSG, "at offset 16: %" PRIu64 " is no possible size for an event",
                    entry_size);
    r = read_section(recording, "the table of events", attrs, EVENTS_MAX * entry_size, &table);
    entries = cursor_in(recording, table.data, table.size);
    while (r >= 0 && entries.left >= entry_size) {
        const void *attr = cursor_take(&entries, entry_size - SECTION_BYTES);

        ids.size = 0;
        r = read_section(recording, "a list of ids", take_section(&entries), id_bytes_left, &ids);
        id_bytes_left -= ids.size;
        if (r >= 0)
            r = add_event(recording, attr, (size_t)entry_size - SECTION_BYTES,
                          cursor_in(recording, ids.data, ids.size));
    }
    return r;
}

/* The bitmap is an array of the writer's longs. HOSTNAME, which perf always sets, tells which. */
static void take_feature_bitmap(struct cursor *header, uint64_t *bitmap)
{
    bool narrow = false;

    for (size_t i = 0; i < PERF_FEATURE_BITS / 64; i++) {
        uint64_t word = cursor_u64(header), exchanged = word << 32 | word >> 32;

        if (i == 0)
            narrow = !(word >> FEATURE_HOSTNAME & 1) && (exchanged >> FEATURE_HOSTNAME & 1) &&
                     header->swap;
        bitmap[i] = narrow ? exchanged : word;
    }
}

static void read_features(struct recording *recording, struct cursor *header, uint64_t table_offset)
{
    _cleanup_(buffer_done) struct buffer table = {0};
    struct perf_file_section place = {.offset = table_offset};
    uint64_t bitmap[PERF_FEATURE_BITS / 64];
    struct cursor entries;
    int r;

    take_feature_bitmap(header, bitmap);
    for (size_t i = 0; i < ARRAY_SIZE(bitmap); i++)
        place.size += SECTION_BYTES * (uint64_t)__builtin_popcountll(bitmap[i]);
    r = read_section(recording, "the table of features", place, UINT64_MAX, &table);
    entries = cursor_in(recording, table.data, table.size);
    for (unsigned bit = 0; bit < PERF_FEATURE_BITS && entries.left > 0; bit++) {
        if (bitmap[bit / 64] >> (bit % 64) & 1) {
            int result = read_feature(recording, bit, take_section(&entries));

            r = result < 0 ? result : r;
        }
    }
    if (r < 0)
        recording_note_damage(recording, "%s", error_text(r));
}

static int read_file_header(struct recording *recording, struct cursor *header, bool has_features)
{
    uint64_t entry_size = cursor_u64(header);
    struct perf_file_section attrs = take_section(header), data = take_section(header);
    struct recording_part part = {.start = data.offset, .end = recording->size};
    int r;

    take_section(header);
    r = read_attrs(recording, attrs, entry_size);
    if (r < 0)
        return r;
    if (data.offset < FEATURELESS_HEADER_BYTES || data.offset > recording->size)
        return fail(-EBADMSG,
                    "at offset 40: the data is said to begin at %" PRIu64 ", in a file of %" PRIu64
                    " bytes",
                    data.offset, recording->size);
    if (data.size == 0) {
        recording_note_damage(recording, "at offset 48: the size of the data is 0, so the "
                                         "recording was never finished");
    } else if (!lies_in_file(recording, data)) {
        recording_note_damage(recording,
                              "at offset %" PRIu64 ": the file is cut short, after %" PRIu64
                              " of %" PRIu64 " bytes of data",
                              recording->size, recording->size - data.offset, data.size);
    } else {
        part.end = data.offset + data.size;
        if (has_features)
            read_features(recording, header, part.end);
    }
    array_push(&recording->parts, part);
    return 0;
}

static int read_piped_attr(struct recording *recording, struct cursor body)
{
    struct cursor fields = body;
    const void *attr;
    uint32_t size;

    cursor_u32(&fields); /* the type */
    size = cursor_u32(&fields);
    if (size == 0)
        size = PERF_ATTR_SIZE_VER0;
    attr = cursor_take(&body, size);
    if (!attr || size < PERF_ATTR_SIZE_VER0)
        return fail(-EBADMSG, "%u is no possible size for an event", size);
    return add_event(recording, attr, size, body);
}

static void read_event_update(struct recording *recording, struct cursor body)
{
    uint64_t kind = cursor_u64(&body);
    struct event *event = map_get(&recording->events.by_id, cursor_u64(&body));
    const char *name = cursor_text(&body);

    if (kind == EVENT_UPDATE_NAME && event && name)
        event_set_name(event, name);
}

/* How perf named tracepoints in a pipe before 3.12. */
static void read_event_type(struct recording *recording, struct cursor body)
{
    uint64_t config = cursor_u64(&body);
    const char *name = cursor_text(&body);

    array_for_each (event, &recording->events.list)
        if (name && (*event)->attr.type == PERF_TYPE_TRACEPOINT && (*event)->attr.config == config)
            event_set_name(*event, name);
}

static int read_piped_record(struct recording *recording, const struct walker *walker,
                             const struct raw_record *record)
{
    struct cursor body = cursor_in(recording, record->data, record->size);
    uint64_t end = walker->offset + record->size, bit;

    cursor_take(&body, RECORD_HEAD_SIZE);
    switch (record->type) {
    case RECORD_ATTR:
        return read_piped_attr(recording, body);
    case RECORD_FEATURE:
        bit = cursor_u64(&body);
        if (body.left == 0 || bit >= PERF_FEATURE_BITS)
            return 0;
        recording->features[bit].size = 0;
        return read_feature(recording, bit, (struct perf_file_section){end - body.left, body.left});
    case RECORD_TRACING_DATA:
        recording->features[FEATURE_TRACING_DATA].size = 0;
        return read_feature(recording, FEATURE_TRACING_DATA,
                            (struct perf_file_section){end, walker->payload_size});
    case RECORD_BUILD_ID:
        return read_feature(recording, FEATURE_BUILD_ID,
                            (struct perf_file_section){walker->offset, record->size});
    case RECORD_EVENT_UPDATE:
        read_event_update(recording, body);
        return 0;
    case RECORD_EVENT_TYPE:
        read_event_type(recording, body);
        return 0;
    default:
        return 0;
    }
}

/* These records may stand anywhere: `perf inject` adds a build id before its first sample. */
static int read_piped_header(struct recording *recording)
{
    _cleanup_(walker_done) struct walker walker = {0};
    struct raw_record record;
    int r;

    recording->piped = true;
    array_push(&recording->parts,
               (struct recording_part){.start = PIPE_HEADER_BYTES, .end = recording->size});
    walker_start(&walker, recording->fd, PIPE_HEADER_BYTES, recording->size, recording->swapped);
    while ((r = walker_next(&walker, &record)) > 0) {
        r = record.type >= RECORD_USER_FIRST ? read_piped_record(recording, &walker, &record) : 0;
        if (r < 0)
            return fail_context(r, "at offset %" PRIu64, walker.offset);
    }
    /* Later damage is the stream's to report. */
    if (r < 0 && recording->events.list.count == 0)
        return fail_context(r, "at offset %" PRIu64, walker.offset);
    return 0;
}

static int take_magic(struct recording *recording, struct cursor *header)
{
    const void *magic = cursor_take(header, 8);
    struct cursor size = *header;

    if (recording->size == 0)
        return fail(-EBADMSG, "at offset 0: the file is empty");
    if (!magic || (memcmp(magic, "PERFILE2", 8) != 0 && memcmp(magic, "2ELIFREP", 8) != 0 &&
                   memcmp(magic, "PERFFILE", 8) != 0))
        return fail(-EBADMSG, "at offset 0: this is not perf.data, which begins with PERFILE2");
    /* The oldest magic is the same in both byte orders, but the header's size is always small. */
    header->swap = recording->swapped = cursor_u64(&size) > UINT32_MAX;
    return 0;
}

int header_read(struct recording *recording)
{
    _cleanup_(buffer_done) struct buffer bytes = {0};
    struct perf_file_section place = {0, MIN(recording->size, HEADER_BYTES)};
    int r = read_section(recording, "the header", place, HEADER_BYTES, &bytes);
    struct cursor header = cursor_over(bytes.data, bytes.size);
    uint64_t size;

    if (r >= 0)
        r = take_magic(recording, &header);
    if (r < 0)
        return r;
    size = cursor_u64(&header);
    if (header.overrun || MIN(size, HEADER_BYTES) > recording->size)
        return fail(-EBADMSG, "at offset %" PRIu64 ": the file is cut short inside its header",
                    recording->size);
    if (size == PIPE_HEADER_BYTES)
        return read_piped_header(recording);
    if (size != FEATURELESS_HEADER_BYTES && (size < HEADER_BYTES || size > recording->size))
        return fail(-EBADMSG, "at offset 8: %" PRIu64 " is no possible size for the header", size);
    return read_file_header(recording, &header, size >= HEADER_BYTES);
}
