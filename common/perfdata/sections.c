#include "perfdata/sections.h"

#include "base/cursor.h"

/* Keeps sums of times and offsets far from overflow: the year 2116. */
#define CLOCK_VALUE_MAX (INT64_MAX / 2)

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

void sections_interpret(struct recording *recording)
{
    recording->hostname = recording->kernel_release = recording->arch = "";
    for (size_t i = 0; i < ARRAY_SIZE(readers); i++) {
        struct buffer *feature = &recording->features[readers[i].bit];
        struct cursor body = cursor_over(feature->data, feature->size);

        if (feature->size == 0)
            continue;
        body.swap = recording->swapped;
        readers[i].read(recording, &body);
        if (body.overrun) {
            recording_note_damage(recording, "the %s feature section is malformed, and is ignored",
                                  readers[i].name);
            feature->size = 0;
        }
    }
}
