#include "perfdata/feature.h"

#include "base/text.h"

/* Longer names are not paths, and would overflow an entry's size. */
#define BUILD_ID_NAME_MAX 4096

void feature_set_done(struct feature_set *features)
{
    for (size_t bit = 0; bit < FEATURE_WRITABLE_END; bit++)
        buffer_done(&features->bodies[bit]);
}

static size_t table_size(const struct feature_set *features)
{
    size_t size = 0;

    for (size_t bit = 0; bit < FEATURE_WRITABLE_END; bit++)
        size += features->bodies[bit].size ? sizeof(struct perf_file_section) : 0;
    return size;
}

size_t feature_set_size(const struct feature_set *features)
{
    size_t size = table_size(features);

    for (size_t bit = 0; bit < FEATURE_WRITABLE_END; bit++)
        size += features->bodies[bit].size;
    return size;
}

uint64_t feature_set_encode(const struct feature_set *features, uint64_t offset, struct buffer *out)
{
    uint64_t bits = 0;

    offset += table_size(features);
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

void feature_append_string(struct buffer *body, const char *text)
{
    size_t length = strlen(text);
    size_t padded = ALIGN_UP(length + 1, 8);

    buffer_u32(body, (uint32_t)padded);
    buffer_append(body, text, length);
    buffer_append_zeros(body, padded - length);
}

void mapped_binaries_done(struct mapped_binaries *binaries)
{
    intern_done(&binaries->ids);
    intern_done(&binaries->entries);
    binaries->entry_bytes = 0;
}

struct build_id_entry {
    struct perf_event_header header;
    uint32_t pid;
    uint8_t id[BUILD_ID_MAX];
    uint32_t id_size;
    char name[BUILD_ID_NAME_MAX + 8];
};

static void add_entry(struct mapped_binaries *binaries, const struct parsed_mmap *map,
                      uint16_t misc)
{
    const char *name = text_after_prefix(map->path, KERNEL_NAME) ? KERNEL_NAME : map->path;
    size_t length = strlen(name);
    size_t size = ALIGN_UP(offsetof(struct build_id_entry, name) + length + 1, 8);
    uint32_t known = intern_count(&binaries->entries);
    struct build_id_entry entry;

    if (length >= BUILD_ID_NAME_MAX)
        return;
    memset(&entry, 0, size);
    entry.header.misc = (misc & PERF_RECORD_MISC_CPUMODE_MASK) | WIRE_BUILD_ID_HAS_SIZE;
    entry.header.size = (uint16_t)size;
    entry.pid = PID_NONE;
    entry.id_size = map->id.size;
    memcpy(entry.id, map->id.bytes, BUILD_ID_MAX);
    memcpy(entry.name, name, length + 1);
    if (intern_add(&binaries->entries, &entry, size) == known)
        binaries->entry_bytes += size;
}

void mapped_binaries_add(struct mapped_binaries *binaries, struct cursor records)
{
    struct raw_record record;
    struct parsed_mmap map;

    while (raw_record_next(&records, &record) > 0) {
        if (!raw_record_map(&record, &map) || !map.id.size)
            continue;
        intern_add(&binaries->ids, &map.id, sizeof(map.id));
        if (!map.id.is_content_key)
            add_entry(binaries, &map, record.misc);
    }
}

void mapped_binaries_append_feature(const struct mapped_binaries *binaries, struct buffer *body)
{
    for (uint32_t i = 0; i < intern_count(&binaries->entries); i++)
        buffer_append(body, intern_data(&binaries->entries, i), intern_size(&binaries->entries, i));
}
