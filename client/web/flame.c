/* Writes the data that page/data.d.ts describes, between the two halves of the page. */
#include "web/flame.h"

#include "base/text.h"
#include "export/paths.h"
#include "query/wait_sites.h"
#include "views/figures.h"
#include "web/lines.h"

#include <inttypes.h>

/* The page grows with stacks times buckets, and a screen has a few pixels for each of these. */
#define BUCKETS_MAX 400
/* At the default rate, shorter steps show the sampling and not the load. */
#define SMOOTH_STEP_NS (100 * NS_PER_MS)
#define BUCKETS_MIN 40

/* Made by page/embed.py. */
extern const char flame_page_head[], flame_page_tail[];

/* One row of the profile, placed in the page's order. */
struct cell {
    uint32_t rank, bucket;
    uint64_t samples, weight, bucket_weight;
};

struct page {
    const struct flame *flame;
    FILE *out;
    bool timed;
    struct paths paths;
    uint32_t *path_of_row, *path_of_base_row;
    uint32_t *order; /* paths by rank */
};

uint64_t flame_step_for(uint64_t length_ns)
{
    uint64_t fine = bucket_step_for(length_ns, BUCKETS_MAX);
    uint64_t coarse = bucket_step_for(length_ns, BUCKETS_MIN);

    return MAX(fine, MIN(coarse, SMOOTH_STEP_NS));
}

/* A label is the kind in one byte, the name, a NUL and the binary. */
static void label_frame(struct buffer *out, enum frame_kind kind, const char *name,
                        const char *binary)
{
    buffer_u8(out, (uint8_t)kind);
    buffer_append(out, name, strlen(name) + 1);
    buffer_append_text(out, binary);
}

static void label_frame_by_name(struct buffer *out, enum frame_kind kind, const char *name,
                                const char *binary)
{
    (void)binary;
    label_frame(out, kind, name, "");
}

/* Nothing in the result can end the script element, or is forbidden in XML. */
static void write_json(FILE *out, json_object *value)
{
    for (const char *text = json_format(value);; text++) {
        size_t plain = strcspn(text, "<>&\xef");

        fwrite(text, 1, plain, out);
        text += plain;
        if (!*text)
            return;
        if (strchr("<>&", *text)) {
            fprintf(out, "\\u%04x", (unsigned)*text);
        } else if (strncmp(text, "\xef\xbf", 2) == 0 && (unsigned char)text[2] >= 0xbe) {
            fputs(text[2] & 1 ? "\\uffff" : "\\ufffe", out);
            text += 2;
        } else {
            fputc(*text, out);
        }
    }
}

static json_object *printable_json(const char *text)
{
    _cleanup_free_ char *printable = text_printable(text);

    return json_new_text(printable);
}

void flame_set_unit(json_object *object, const struct profile *profile)
{
    _cleanup_free_ char *rate = xasprintf("%s/s", profile->event->name);
    enum measure measure = measure_of(profile);

    json_set(object, "unit",
             printable_json(measure_is_of_time(measure) ? measures[measure].json : rate));
}

static void set_heading(json_object *data, const struct flame *flame)
{
    json_object *facts = json_set(data, "facts", json_new_array());
    json_object *warnings = json_set(data, "warnings", json_new_array());

    json_set(data, "title", printable_json(flame->title));
    flame_set_unit(data, flame->profile);
    array_for_each (label, &flame->summary->fields.list) {
        json_object *fact = json_append(facts, json_new_object());

        json_set_text(fact, "name", label->name);
        json_set_text(fact, "value", label->value);
    }
    array_for_each (warning, &flame->summary->warnings)
        json_append(warnings, printable_json(*warning));
}

static void set_frames(json_object *data, const struct intern *labels)
{
    static const char *const kind_names[] = {
        [FRAME_USER] = "user",     [FRAME_KERNEL] = "kernel",
        [FRAME_JIT] = "jit",       [FRAME_UNNAMED] = "unnamed",
        [FRAME_THREAD] = "thread", [FRAME_TRUNCATED] = "truncated",
        [FRAME_WAIT] = "wait",     [FRAME_PYTHON] = "python",
        [FRAME_JAVA] = "java",     [FRAME_JAVASCRIPT] = "javascript",
        [FRAME_PHP] = "php",
    };
    json_object *names = json_set(data, "names", json_new_array());
    json_object *kinds = json_set(data, "kinds", json_new_array());
    json_object *numbers = json_set(data, "frameBinaries", json_new_array());
    json_object *binaries = json_set(data, "binaries", json_new_array());
    _cleanup_(intern_done) struct intern known = {0};

    for (uint32_t i = 0; i < intern_count(labels); i++) {
        const char *label = intern_data(labels, i), *name = label + 1;
        const char *binary = name + strlen(name) + 1;
        uint32_t number = intern_add_text(&known, binary);

        if (number == json_count(binaries))
            json_append(binaries, printable_json(binary));
        json_append(names, printable_json(name));
        json_append(kinds, json_new_text(kind_names[(uint8_t)label[0]]));
        json_append(numbers, json_object_new_int64(number));
    }
}

static double to_ms(int64_t ns)
{
    int64_t whole = ns / (int64_t)NS_PER_MS;

    return (double)whole + (double)(ns % (int64_t)NS_PER_MS) / (double)NS_PER_MS;
}

void flame_set_range(json_object *object, struct wall_range range)
{
    json_set_double(object, "start", to_ms(range.start_ns));
    json_set_double(object, "end", to_ms(range.end_ns));
}

/* "ring-overflow on CPU 1, 12 lost" */
static struct short_text gap_label(const struct gap *gap)
{
    char cpu[24] = "", lost[40] = "";
    struct short_text out;

    if (gap->cpu != CPU_ANY)
        text_format(cpu, sizeof(cpu), " on CPU %u", gap->cpu);
    if (gap->lost)
        text_format(lost, sizeof(lost), ", %s lost", format_count(gap->lost).text);
    text_format(out.text, sizeof(out.text), "%s%s%s", gap_cause_name(gap->cause), cpu, lost);
    return out;
}

void flame_set_time(json_object *time, const struct profile *profile)
{
    const struct coverage *coverage = &profile->coverage;
    json_object *recorded = json_set(time, "recorded", json_new_array());
    json_object *gaps = json_set(time, "gaps", json_new_array());
    struct local_time local = local_time_at(coverage->start_ns);
    _cleanup_free_ bool *has_samples = xcalloc(profile->bucket_count, sizeof(*has_samples));

    array_for_each (row, &profile->rows)
        has_samples[row->bucket] = true;
    json_set_double(time, "recordedInAll", share_of(coverage->recorded_ns, NS_PER_MS));
    json_set_text(time, "zone", local.zone);
    json_set_int(time, "offset", local.offset_seconds * 1000);
    flame_set_range(time, (struct wall_range){coverage->start_ns, coverage->end_ns});
    json_set_double(time, "origin", to_ms(profile->bucket_origin_ns));
    json_set_double(time, "step",
                    to_ms((int64_t)profile->step_ns ?: coverage->end_ns - coverage->start_ns));
    for (uint32_t bucket = 0; bucket < profile->bucket_count; bucket++) {
        uint64_t ns = profile->step_ns ? bucket_recorded_ns(profile, bucket, has_samples[bucket])
                                       : coverage->recorded_ns;

        json_append(recorded, json_object_new_double(share_of(ns, NS_PER_MS)));
    }
    array_for_each (gap, &coverage->gaps.list) {
        json_object *entry = json_append(gaps, json_new_object());

        flame_set_range(entry, gap_range(coverage, gap));
        json_set_text(entry, "text", gap_label(gap).text);
    }
}

static void set_base(json_object *object, const struct page *page)
{
    const struct profile *base = page->flame->base;
    uint32_t count = intern_count(&page->paths.list);
    _cleanup_free_ struct amount *amounts = xcalloc(count, sizeof(*amounts));
    json_object *values = json_set(object, "values", json_new_array());

    for (size_t i = 0; i < base->rows.count; i++)
        amount_add(&amounts[page->path_of_base_row[i]], &base->rows.items[i]);
    for (uint32_t rank = 0; rank < count; rank++) {
        double value = measure_in(page->flame->measure, &amounts[page->order[rank]], base);

        json_append(values, json_object_new_double(value));
    }
    json_set_bool(object, "relative", page->flame->measure == MEASURE_SHARE);
}

static void find_self_offsets(const struct profile *profile, const uint32_t *path_of_row,
                              uint32_t *offsets)
{
    _cleanup_(wait_sites_done) struct wait_sites sites = {0};

    wait_sites_find(&sites, profile);
    for (size_t i = 0; i < profile->rows.count; i++) {
        const struct profile_row *row = &profile->rows.items[i];
        const struct profile_context *context = &profile->contexts.items[row->context];

        /* The path has one frame more than the stack: the kind of the wait. */
        if (context->is_wait && *context->wait && profile->stacks.items[row->stack].depth)
            offsets[path_of_row[i]] = wait_sites_self(&sites, row) + 1;
    }
}

static void write_self_offsets(const struct page *page)
{
    uint32_t count = intern_count(&page->paths.list);
    _cleanup_free_ uint32_t *offsets = xcalloc(count, sizeof(*offsets));

    find_self_offsets(page->flame->profile, page->path_of_row, offsets);
    if (page->flame->base)
        find_self_offsets(page->flame->base, page->path_of_base_row, offsets);
    fputs(",\n\"selfOffsets\":[", page->out);
    for (uint32_t rank = 0; rank < count; rank++)
        fprintf(page->out, "%s%" PRIu32, rank ? "," : "", offsets[page->order[rank]]);
    fputc(']', page->out);
}

/* The two long lists are written as they are made: as json-c objects they would take gigabytes. */
static void write_stacks(const struct page *page)
{
    const uint32_t *previous = NULL;
    size_t previous_depth = 0;

    fputs(",\n\"stacks\":[", page->out);
    for (uint32_t rank = 0; rank < intern_count(&page->paths.list); rank++) {
        const uint32_t *labels = intern_data(&page->paths.list, page->order[rank]);
        size_t depth = paths_depth(&page->paths, page->order[rank]), shared = 0;

        while (shared < MIN(depth, previous_depth) && labels[shared] == previous[shared])
            shared++;
        fprintf(page->out, "%s%zu,%zu", rank ? ",\n" : "", shared, depth - shared);
        for (size_t i = shared; i < depth; i++)
            fprintf(page->out, ",%" PRIu32, labels[i]);
        previous = labels;
        previous_depth = depth;
    }
    fputc(']', page->out);
}

static int compare_cells(const void *left, const void *right)
{
    const struct cell *a = left, *b = right;

    return COMPARE(a->rank, b->rank);
}

static struct cell *sorted_cells(const struct page *page)
{
    const struct profile *profile = page->flame->profile;
    uint32_t count = intern_count(&page->paths.list);
    _cleanup_free_ uint32_t *rank_of_path = xcalloc(count, sizeof(*rank_of_path));
    struct cell *cells = xcalloc(profile->rows.count, sizeof(*cells));

    for (uint32_t rank = 0; rank < count; rank++)
        rank_of_path[page->order[rank]] = rank;
    for (size_t i = 0; i < profile->rows.count; i++) {
        const struct profile_row *row = &profile->rows.items[i];

        cells[i] = (struct cell){rank_of_path[page->path_of_row[i]], row->bucket, row->samples,
                                 row->weight, row->bucket_weight};
    }
    qsort(cells, profile->rows.count, sizeof(*cells), compare_cells);
    return cells;
}

/* The weights' greatest common divisor: with a fixed period, it makes them as short as counts. */
static uint64_t weight_unit(const struct cell *cells, size_t count)
{
    uint64_t unit = 0;

    for (size_t i = 0; i < 2 * count; i++) {
        for (uint64_t other = i % 2 ? cells[i / 2].bucket_weight : cells[i / 2].weight; other;) {
            uint64_t rest = unit % other;

            unit = other;
            other = rest;
        }
    }
    return MAX(unit, 1);
}

/* Only where losses, or hosts that recorded different times, make them differ from the weights. */
static void write_bucket_weights(FILE *out, const struct cell *cells, size_t count, uint64_t unit)
{
    size_t alike = 0;

    while (alike < count && cells[alike].weight == cells[alike].bucket_weight)
        alike++;
    if (alike == count)
        return;
    fputs(",\n\"bucketWeights\":[", out);
    for (size_t i = 0; i < count; i++)
        fprintf(out, "%s%" PRIu64, i ? "," : "", cells[i].bucket_weight / unit);
    fputc(']', out);
}

static void write_cells(const struct page *page)
{
    _cleanup_free_ struct cell *cells = sorted_cells(page);
    size_t count = page->flame->profile->rows.count, at = 0;
    uint64_t unit = weight_unit(cells, count);

    fprintf(page->out, ",\n\"weightUnit\":%" PRIu64 ",\n\"cells\":[", unit);
    for (uint32_t rank = 0; rank < intern_count(&page->paths.list); rank++) {
        size_t end = at;

        while (end < count && cells[end].rank == rank)
            end++;
        fprintf(page->out, "%s%zu", rank ? ",\n" : "", end - at);
        for (; at < end; at++)
            fprintf(page->out, ",%" PRIu32 ",%" PRIu64 ",%" PRIu64, cells[at].bucket,
                    cells[at].samples, cells[at].weight / unit);
    }
    fputc(']', page->out);
    write_bucket_weights(page->out, cells, count, unit);
}

static void write_data(const struct page *page)
{
    _cleanup_json_ json_object *data = json_new_object();

    set_heading(data, page->flame);
    set_frames(data, &page->paths.labels);
    flame_set_time(json_set(data, "time", json_new_object()), page->flame->profile);
    json_set(data, "lines", source_lines_json(page->flame->profile));
    if (page->flame->base)
        set_base(json_set(data, "base", json_new_object()), page);

    fprintf(page->out, "{\"timed\":%s", page->timed ? "true" : "false");
    json_object_object_foreach (data, key, value) {
        fprintf(page->out, ",\n\"%s\":", key);
        write_json(page->out, value);
    }
    write_stacks(page);
    write_cells(page);
    if (page->flame->profile->event->has_waits)
        write_self_offsets(page);
    fputc('}', page->out);
}

void flame_write_data(const struct flame *flame, FILE *out)
{
    struct page page = {
        .flame = flame,
        .out = out,
        .timed = measure_is_of_time(measure_of(flame->profile)),
        .paths = {.labeller = flame->base ? label_frame_by_name : label_frame,
                  .root = flame->root,
                  .ends_with_wait = true},
    };

    page.path_of_row = paths_add_profile(&page.paths, flame->profile);
    if (flame->base)
        page.path_of_base_row = paths_add_profile(&page.paths, flame->base);
    page.order = paths_sort(&page.paths);

    write_data(&page);

    free(page.order);
    free(page.path_of_base_row);
    free(page.path_of_row);
    paths_done(&page.paths);
}

void flame_write(const struct flame *flame, FILE *out)
{
    fputs(flame_page_head, out);
    if (flame)
        flame_write_data(flame, out);
    else
        fputs("null", out);
    fputs(flame_page_tail, out);
}
