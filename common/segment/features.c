/* What `perf report --header` shows of a segment. */
#include "segment/layout.h"

#define COMPRESSED_TYPE_ZSTD 1
#define CLOCK_DATA_VERSION 1
#define CLOCK_RESOLUTION_NS 1
#define PERF_PAGE_SIZE 4096

/* The body to fill in, or NULL if the feature was passed through from another file. */
static struct buffer *vacant(struct feature_set *features, enum perf_feature feature)
{
    return features->bodies[feature].size ? NULL : &features->bodies[feature];
}

static void set_string(struct feature_set *features, enum perf_feature feature, const char *text)
{
    if (text && vacant(features, feature))
        feature_append_string(&features->bodies[feature], text);
}

static void set_machine(struct feature_set *features, const struct description *description)
{
    struct buffer *cpus = vacant(features, FEATURE_NRCPUS);
    struct buffer *memory = vacant(features, FEATURE_TOTAL_MEM);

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
    struct buffer *resolution = vacant(features, FEATURE_CLOCKID);
    struct buffer *reference = vacant(features, FEATURE_CLOCK_DATA);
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

void features_describe(struct feature_set *features, const struct description *description)
{
    set_machine(features, description);
    set_command_line(vacant(features, FEATURE_CMDLINE), description);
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
    buffer_u32(body, COMPRESSED_TYPE_ZSTD);
    buffer_u32(body, (uint32_t)level);
    buffer_u32(body, (uint32_t)MAX((raw + stored / 2) / stored, 1));
    /* perf decompresses into this many bytes, and silently drops what does not fit. */
    buffer_u32(body, ALIGN_UP(largest + 1, PERF_PAGE_SIZE));
}

void features_summarize(struct feature_set *features, const struct description *description,
                        const struct segment_index *index)
{
    set_sample_time(&features->bodies[FEATURE_SAMPLE_TIME], index);
    set_compression(&features->bodies[FEATURE_COMPRESSED], index, description->level);
}
