/* The head of a segment: all that is known when it is opened. */
#include "base/file.h"
#include "segment/description_json.h"
#include "segment/layout.h"
#include "segment/machine_id.h"

#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#define CHECKED_FROM (offsetof(struct segment_head, opening) + sizeof(uint64_t))

struct segment_progress progress_make(uint64_t data_end, uint64_t end_ns, enum segment_end end)
{
    struct segment_progress progress = {.data_end = data_end, .end_ns = end_ns, .end = end};

    progress.checksum = XXH3_64bits(&progress, offsetof(struct segment_progress, checksum));
    return progress;
}

bool progress_is_sound(const struct segment_progress *progress)
{
    return progress->checksum == XXH3_64bits(progress, offsetof(struct segment_progress, checksum));
}

size_t head_attr_size(const struct description *description)
{
    size_t size = PERF_ATTR_SIZE_VER0;

    array_for_each (event, &description->events)
        size = MAX(size, event->attr.size);
    return MIN(size, DESCRIPTION_ATTR_MAX);
}

/* perf wants one size for all attrs. */
void head_append_attr(struct buffer *out, const struct described_event *event, size_t size)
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

/* Puts HEAD at the start of BYTES, which end with the preamble, and sets the opening's checksum. */
static void seal_opening(struct segment_head *head, struct buffer *bytes)
{
    memcpy(bytes->data, head, sizeof(*head));
    head->opening.checksum = XXH3_64bits(bytes->data + CHECKED_FROM, bytes->size - CHECKED_FROM);
    memcpy(bytes->data, head, sizeof(*head));
}

int head_encode(const struct description *description, struct buffer *out)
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
    seal_opening(&head, out);
    return 0;
}

static int damaged(void)
{
    return fail(-EBADMSG, "its head is damaged or cut short");
}

/* From the opening and not from perf's header, which has no checksum until the file is sealed. */
static uint64_t head_data_start(const struct segment_opening *opening)
{
    uint64_t attr_entry = (uint64_t)opening->attr_size + sizeof(struct perf_file_section);

    return ALIGN_UP(sizeof(struct segment_head) + opening->n_ids * sizeof(uint64_t) +
                        opening->n_events * attr_entry + opening->json_size,
                    8);
}

static bool opening_is_plausible(const struct segment_opening *opening, uint64_t file_size)
{
    return opening->n_events >= 1 && opening->n_events <= DESCRIPTION_EVENTS_MAX &&
           opening->attr_size >= PERF_ATTR_SIZE_VER0 &&
           opening->attr_size <= DESCRIPTION_ATTR_MAX &&
           head_data_start(opening) + opening->preamble_size <= MIN(file_size, SEGMENT_PART_MAX);
}

static bool parse_events(struct cursor *body, const struct segment_opening *opening,
                         struct description *description)
{
    struct cursor ids = *body;

    cursor_take_array(body, opening->n_ids, sizeof(uint64_t));
    for (uint32_t i = 0, ids_left = opening->n_ids; i < opening->n_events; i++) {
        struct described_event event = {.attr_bytes = {0}};
        uint64_t n_ids;

        cursor_copy(body, event.attr_bytes, opening->attr_size);
        cursor_u64(body); /* where its ids are, which follows from their order */
        n_ids = cursor_u64(body) / sizeof(uint64_t);
        if (n_ids > ids_left)
            return false;
        for (ids_left -= (uint32_t)n_ids; n_ids > 0; n_ids--)
            array_push(&event.ids, cursor_u64(&ids));
        array_push(&description->events, event);
    }
    return !body->overrun;
}

static int parse_description(const struct buffer *bytes, const struct segment_opening *opening,
                             struct description *description)
{
    struct cursor body = cursor_over(bytes->data, bytes->size);
    const char *json;

    cursor_take(&body, sizeof(struct segment_head));
    if (!parse_events(&body, opening, description))
        return damaged();
    json = cursor_take(&body, opening->json_size);
    if (!json || description_parse_json(description, json, opening->json_size) < 0)
        return damaged();
    buffer_append(&description->preamble, bytes->data + head_data_start(opening),
                  opening->preamble_size);
    description->boot = opening->start.boot;
    description->anchor = opening->start.anchor;
    description->start_ns = opening->start.start_ns;
    description->cause_before = opening->cause_before;
    description->lost_before = opening->lost_before;
    description->sequence = opening->sequence;
    description->retention = opening->retention;
    return 0;
}

static int check_signature(const struct segment_head *head, size_t size)
{
    if (size < offsetof(struct segment_head, progress) ||
        head->signature.magic != SEGMENT_SIGNATURE_MAGIC)
        return fail(-ENOTSEGMENT, "perfcomp did not write it, or its start is destroyed");
    if (head->signature.version > SEGMENT_FORMAT_VERSION)
        return fail(-ENEWERFORMAT,
                    "it has format version %u, and this perfcomp reads up to %d; upgrade perfcomp",
                    head->signature.version, SEGMENT_FORMAT_VERSION);
    return size < sizeof(*head) ? damaged() : 0;
}

/* The size is taken after the progress block, so that a growing file is never behind it. */
static int read_fixed_part(struct segment *segment, struct segment_head *ret)
{
    ssize_t size = pread(segment->fd, ret, sizeof(*ret), 0);
    struct stat status;

    if (size < 0 && (errno == EISDIR || errno == ESPIPE))
        return fail(-ENOTSEGMENT, "it is not a regular file");
    if (size < 0 || fstat(segment->fd, &status) < 0)
        return fail_errno("cannot read it");
    segment->file_size = (uint64_t)status.st_size;
    return check_signature(ret, (size_t)size);
}

static void hide_raw_machine_id(struct segment *segment)
{
    _cleanup_free_ char *raw = segment->description.machine_id;

    segment->description.machine_id = raw ? machine_id_from_raw(raw) : NULL;
    segment->has_raw_machine_id = segment->description.machine_id != NULL;
}

int head_read(struct segment *segment, struct segment_head *ret)
{
    _cleanup_(buffer_done) struct buffer bytes = {0};
    int r = read_fixed_part(segment, ret);

    if (r < 0)
        return r;
    if (!opening_is_plausible(&ret->opening, segment->file_size))
        return damaged();
    segment->data_start = head_data_start(&ret->opening);
    r = pread_into(segment->fd, segment->data_start + ret->opening.preamble_size, 0, &bytes);
    if (r < 0)
        return r;
    if (ret->opening.checksum != XXH3_64bits(bytes.data + CHECKED_FROM, bytes.size - CHECKED_FROM))
        return damaged();
    r = parse_description(&bytes, &ret->opening, &segment->description);
    if (r >= 0 && !(ret->opening.flags & SEGMENT_ID_IS_SPECIFIC))
        hide_raw_machine_id(segment);
    return r;
}

int head_replace_machine_id(struct buffer *bytes, const char *id)
{
    static const char key[] = "\"machine_id\":\"";
    uint8_t *end = bytes->data + bytes->size, *found = NULL;
    struct segment_head head;

    memcpy(&head, bytes->data, sizeof(head));
    /* Labels come first in the JSON, and one of them may have this name. */
    end -= head.opening.preamble_size;
    for (uint8_t *at = bytes->data; (at = memmem(at, (size_t)(end - at), key, strlen(key))); at++)
        found = at + strlen(key);
    if (!found || end - found < MACHINE_ID_LENGTH)
        return damaged();
    memcpy(found, id, MACHINE_ID_LENGTH);
    head.opening.flags |= SEGMENT_ID_IS_SPECIFIC;
    seal_opening(&head, bytes);
    return 0;
}

int pread_into(int fd, uint64_t size, uint64_t offset, struct buffer *out)
{
    int r;

    out->size = 0;
    r = pread_all(fd, buffer_reserve(out, size), size, offset);
    if (r < 0)
        return r;
    out->size = size;
    return 0;
}
