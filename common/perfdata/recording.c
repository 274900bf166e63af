/*
 * A file describes itself in a header, a table of events and feature sections after the data. A
 * pipe-mode stream sends the same as records, which may stand anywhere. Both are first read into
 * `events` and `features`; then the few features that reading needs are parsed.
 */
#include "perfdata/recording.h"

#include "base/clock.h"
#include "base/cursor.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "perfdata/record_reader.h"
#include "perfdata/swap.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <sys/stat.h>

/* The file of a folder that has the header. The others are "data.0", "data.1" and so on. */
#define FOLDER_MAIN_FILE "data"
#define FOLDER_VERSION 1

#define PIPE_HEADER_BYTES 16
#define FEATURELESS_HEADER_BYTES 72
#define HEADER_BYTES sizeof(struct perf_file_header)
#define SECTION_BYTES sizeof(struct perf_file_section)
#define ATTR_MAX_BYTES 4096
#define EVENT_UPDATE_NAME 2

/* Keeps sums of times and offsets far from overflow: the year 2116. */
#define CLOCK_VALUE_MAX (INT64_MAX / 2)

void recording_free(struct recording *recording)
{
    if (!recording)
        return;
    close_fd(&recording->fd);
    close_fd(&recording->folder_fd);
    array_for_each (part, &recording->parts)
        free(part->name);
    array_free(&recording->parts);
    events_done(&recording->events);
    for (size_t i = 0; i < PERF_FEATURE_BITS; i++)
        buffer_done(&recording->features[i]);
    array_free(&recording->build_ids);
    free(recording->damage);
    free(recording);
}

_printf_(2, 3) static void note_damage(struct recording *recording, const char *format, ...)
{
    va_list arguments;

    if (recording->damage)
        return;
    va_start(arguments, format);
    if (vasprintf(&recording->damage, format, arguments) < 0)
        out_of_memory();
    va_end(arguments);
}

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
        note_damage(recording, "%s", error_text(r));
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
        note_damage(recording, "at offset 48: the size of the data is 0, so the "
                               "recording was never finished");
    } else if (!lies_in_file(recording, data)) {
        note_damage(recording,
                    "at offset %" PRIu64 ": the file is cut short, after %" PRIu64 " of %" PRIu64
                    " bytes of data",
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

static int read_piped_record(struct recording *recording, const struct record_reader *reader,
                             const struct raw_record *record)
{
    struct cursor body = cursor_in(recording, record->data, record->size);
    uint64_t end = reader->offset + record->size, bit;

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
                            (struct perf_file_section){end, reader->payload_size});
    case RECORD_BUILD_ID:
        return read_feature(recording, FEATURE_BUILD_ID,
                            (struct perf_file_section){reader->offset, record->size});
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
    _cleanup_(record_reader_done) struct record_reader reader = {0};
    struct raw_record record;
    int r;

    recording->piped = true;
    array_push(&recording->parts,
               (struct recording_part){.start = PIPE_HEADER_BYTES, .end = recording->size});
    record_reader_start(&reader, recording->fd, PIPE_HEADER_BYTES, recording->size,
                        recording->swapped);
    while ((r = record_reader_next(&reader, &record)) > 0) {
        r = record.type >= RECORD_USER_FIRST ? read_piped_record(recording, &reader, &record) : 0;
        if (r < 0)
            return fail_context(r, "at offset %" PRIu64, reader.offset);
    }
    /* Later damage is the stream's to report. */
    if (r < 0 && recording->events.list.count == 0)
        return fail_context(r, "at offset %" PRIu64, reader.offset);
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

/* Fills in the byte order, the events, the feature sections and the first part. */
static int read_header(struct recording *recording)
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

static struct cursor feature_body(const struct recording *recording, unsigned bit)
{
    return cursor_in(recording, recording->features[bit].data, recording->features[bit].size);
}

static const char *take_string(struct cursor *body)
{
    uint32_t size = cursor_u32(body);
    const char *text = cursor_take(body, size);

    if (text && memchr(text, 0, size))
        return text;
    body->overrun |= size > 0;
    return "";
}

static void read_hostname(struct recording *recording, struct cursor *body)
{
    recording->hostname = take_string(body);
}

static void read_release(struct recording *recording, struct cursor *body)
{
    recording->kernel_release = take_string(body);
}

static void read_arch(struct recording *recording, struct cursor *body)
{
    recording->arch = take_string(body);
}

/* Before perf 5.11 an entry had no length, and shorter ids were padded with zeros. */
static size_t unpadded_size(const uint8_t *bytes)
{
    static const uint8_t zeros[4];
    size_t size = BUILD_ID_MAX;

    while (size > 0 && memcmp(bytes + size - sizeof(zeros), zeros, sizeof(zeros)) == 0)
        size -= sizeof(zeros);
    return size;
}

static bool read_build_id(struct recording *recording, struct cursor entry, uint16_t misc)
{
    uint16_t mode = misc & PERF_RECORD_MISC_CPUMODE_MASK;
    struct recorded_build_id found = {.kernel = mode == PERF_RECORD_MISC_KERNEL};
    uint8_t bytes[BUILD_ID_MAX];
    size_t size;

    cursor_u32(&entry); /* the machine */
    cursor_copy(&entry, bytes, sizeof(bytes));
    size = cursor_u8(&entry);
    cursor_take(&entry, 3);
    found.path = cursor_text(&entry);
    if (entry.overrun)
        return false;
    if (!(misc & WIRE_BUILD_ID_HAS_SIZE))
        size = unpadded_size(bytes);
    found.id = build_id_from(bytes, MIN(size, sizeof(bytes)));
    if (found.kernel || mode == PERF_RECORD_MISC_USER)
        array_push(&recording->build_ids, found);
    return recording->build_ids.count <= RECORDING_BUILD_IDS_MAX;
}

static void read_build_ids(struct recording *recording, struct cursor *body)
{
    while (body->left > 0 && !body->overrun) {
        uint16_t misc, size;
        const uint8_t *entry;

        cursor_u32(body);
        misc = cursor_u16(body);
        size = cursor_u16(body);
        entry = cursor_take(body, (uint64_t)size - RECORD_HEAD_SIZE);
        if (!entry || !read_build_id(recording, cursor_over(entry, size - RECORD_HEAD_SIZE), misc))
            body->overrun = true;
    }
    if (body->overrun)
        recording->build_ids.count = 0;
}

static void read_event_names(struct recording *recording, struct cursor *body)
{
    const struct events *events = &recording->events;
    uint32_t count = cursor_u32(body), attr_size = cursor_u32(body);

    for (uint32_t i = 0; i < count && !body->overrun; i++) {
        struct event *event = NULL;
        uint32_t id_count;
        const char *name;

        cursor_take(body, attr_size);
        id_count = cursor_u32(body);
        name = take_string(body);
        if (id_count > 0) {
            event = map_get(&events->by_id, cursor_u64(body));
            cursor_take_array(body, id_count - 1, sizeof(uint64_t));
        }
        if (!event && count == events->list.count)
            event = events->list.items[i];
        if (event)
            event_set_name(event, name);
    }
}

static void read_clock(struct recording *recording, struct cursor *body)
{
    uint32_t version = cursor_u32(body);
    uint64_t wall, clock;

    cursor_u32(body); /* which clock */
    wall = cursor_u64(body);
    clock = cursor_u64(body);
    body->overrun |= wall > CLOCK_VALUE_MAX || clock > CLOCK_VALUE_MAX;
    if (version != 1 || body->overrun)
        return;
    recording->has_wall_clock = true;
    recording->wall_offset_ns = (int64_t)wall - (int64_t)clock;
}

static const struct {
    unsigned bit;
    const char *name;
    void (*read)(struct recording *recording, struct cursor *body);
} readers[] = {
    {FEATURE_BUILD_ID, "BUILD_ID", read_build_ids},
    {FEATURE_HOSTNAME, "HOSTNAME", read_hostname},
    {FEATURE_OSRELEASE, "OSRELEASE", read_release},
    {FEATURE_ARCH, "ARCH", read_arch},
    {FEATURE_EVENT_DESC, "EVENT_DESC", read_event_names},
    {FEATURE_CLOCK_DATA, "CLOCK_DATA", read_clock},
};

/* A section that breaks its layout is noted as damage, and emptied. */
static void parse_features(struct recording *recording)
{
    recording->hostname = recording->kernel_release = recording->arch = "";
    for (size_t i = 0; i < ARRAY_SIZE(readers); i++) {
        struct buffer *feature = &recording->features[readers[i].bit];
        struct cursor body = feature_body(recording, readers[i].bit);

        if (feature->size == 0)
            continue;
        readers[i].read(recording, &body);
        if (body.overrun) {
            note_damage(recording, "the %s feature section is malformed, and is ignored",
                        readers[i].name);
            feature->size = 0;
        }
    }
}

bool recording_is_folder(int folder_fd)
{
    struct stat status;

    return fstatat(folder_fd, FOLDER_MAIN_FILE, &status, 0) == 0 && S_ISREG(status.st_mode);
}

static int open_main_file(struct recording *recording, int fd)
{
    struct stat status;

    recording->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (recording->fd >= 0 && recording_is_folder(fd)) {
        recording->folder_fd = recording->fd;
        recording->fd = openat(fd, FOLDER_MAIN_FILE, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    }
    if (recording->fd < 0 || fstat(recording->fd, &status) < 0)
        return fail_errno("cannot open it");
    if (!S_ISREG(status.st_mode))
        return fail(-EINVAL, "it is neither a file nor a folder made by `perf record --threads`");
    recording->size = (uint64_t)status.st_size;
    recording->modified_ns =
        CLAMP(status.st_mtim.tv_sec, 0, UINT32_MAX) * (int64_t)NS_PER_SEC + status.st_mtim.tv_nsec;
    return 0;
}

static int compare_parts(const void *a, const void *b)
{
    const struct recording_part *left = a, *right = b;

    return strverscmp(left->name ? left->name : "", right->name ? right->name : "");
}

static int add_folder_parts(struct recording *recording)
{
    _cleanup_(closedirp) DIR *folder = open_directory_at(recording->folder_fd, ".");
    const struct dirent *entry;
    struct stat status;

    if (!folder)
        return fail_errno("cannot list it");
    while ((entry = directory_next(folder))) {
        const char *number = text_after_prefix(entry->d_name, FOLDER_MAIN_FILE ".");

        if (!number || !*number || number[strspn(number, "0123456789")] ||
            fstatat(recording->folder_fd, entry->d_name, &status, 0) < 0 ||
            !S_ISREG(status.st_mode))
            continue;
        if (recording->parts.count > RECORDING_PARTS_MAX)
            return fail(-E2BIG, "it has more than %d data files", RECORDING_PARTS_MAX);
        array_push(&recording->parts, (struct recording_part){.name = xstrdup(entry->d_name),
                                                              .end = (uint64_t)status.st_size});
        recording->size += (uint64_t)status.st_size;
    }
    array_sort(&recording->parts, compare_parts);
    return 0;
}

/* These would otherwise pass for recordings without samples. */
static int check_supported(const struct recording *recording)
{
    struct cursor folder = feature_body(recording, FEATURE_DIR_FORMAT);
    struct cursor compression = feature_body(recording, FEATURE_COMPRESSED);
    uint64_t version = cursor_u64(&folder);
    uint32_t method;

    if (recording->events.list.count == 0)
        return fail(-EBADMSG, "at offset %d: it describes no event", recording->piped ? 16 : 24);
    if (version > FOLDER_VERSION)
        return fail(-EOPNOTSUPP, "version %" PRIu64 " of perf's folder format is not supported",
                    version);
    if (version > 0 && recording->folder_fd < 0)
        return fail(-EOPNOTSUPP, "it is one file of a `perf record --threads` folder, and the "
                                 "samples are in the others; name the folder");
    cursor_u32(&compression);
    method = cursor_u32(&compression);
    if (method > PERF_COMPRESSION_ZSTD)
        return fail(-EOPNOTSUPP, "compression method %u is not supported, only zstd", method);
    return 0;
}

int recording_open(int fd, struct recording **ret)
{
    _cleanup_(recording_freep) struct recording *recording = xnew(struct recording);
    int r;

    recording->fd = recording->folder_fd = -1;
    r = open_main_file(recording, fd);
    if (r >= 0)
        r = read_header(recording);
    if (r >= 0)
        r = check_supported(recording);
    if (r >= 0 && recording->folder_fd >= 0)
        r = add_folder_parts(recording);
    if (r < 0)
        return r;
    parse_features(recording);
    *ret = take_ptr(&recording);
    return 0;
}
