#include "export/pprof.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/map.h"
#include "base/text.h"
#include "export/arena.h"
#include "export/gzip.h"
#include "export/marks.h"
#include "export/pprof.pb-c.h"
#include "perfdata/wait.h"

#include <ctype.h>
#include <limits.h>

/* The labels of one context, which its samples share. */
struct label_list {
    ARRAY(Pprof__Label *) list;
};

/* One message, built row by row with only the tables that its rows need. */
struct pprof_message {
    const struct profile *profile;
    const struct pprof_options *options;
    Pprof__Profile root;

    ARRAY(Pprof__Sample *) samples;
    ARRAY(Pprof__Mapping *) mappings;
    ARRAY(Pprof__Location *) locations;
    ARRAY(Pprof__Function *) functions;

    struct intern strings;
    struct intern location_keys;  /* runs of frames at one address, and names */
    struct map mapping_of_binary; /* to Pprof__Mapping */
    struct map function_of_names; /* name and file, to Pprof__Function */
    struct map labels_of_context; /* to struct label_list */
    uint32_t *location_of_frame;  /* the id, or 0; spares most frames the look-up by key */
    struct arena arena;
    struct buffer scratch;
};

#define NEW(message, type, initial) ARENA_NEW(&(message)->arena, type, initial)

static int64_t string_index(struct pprof_message *message, const char *text)
{
    message->scratch.size = 0;
    text_append_printable(&message->scratch, text);
    return intern_add_text(&message->strings, buffer_text(&message->scratch));
}

static Pprof__Mapping *mapping_of(struct pprof_message *message, uint32_t index)
{
    const struct profile_binary *binary = &message->profile->binaries.items[index];
    Pprof__Mapping *mapping = map_get(&message->mapping_of_binary, index);

    if (mapping)
        return mapping;
    mapping = NEW(message, Pprof__Mapping, PPROF__MAPPING__INIT);
    array_push(&message->mappings, mapping);
    map_put(&message->mapping_of_binary, index, mapping);

    /* Addresses are file offsets, so all processes share one mapping of a binary. */
    mapping->id = message->mappings.count;
    mapping->start = mapping->file_offset = binary->start;
    mapping->limit = binary->end;
    mapping->path = string_index(message, binary->path);
    if (!binary->id.is_content_key)
        mapping->build_id = string_index(message, build_id_hex(&binary->id).text);
    mapping->has_functions = true;
    return mapping;
}

static Pprof__Line *new_line(struct pprof_message *message, const char *name, const char *file,
                             uint32_t number)
{
    int64_t name_index = string_index(message, name), file_index = string_index(message, file);
    uint64_t key = (uint64_t)name_index << 32 | (uint64_t)file_index;
    Pprof__Function *function = map_get(&message->function_of_names, key);
    Pprof__Line *line = NEW(message, Pprof__Line, PPROF__LINE__INIT);

    if (!function) {
        function = NEW(message, Pprof__Function, PPROF__FUNCTION__INIT);
        array_push(&message->functions, function);
        map_put(&message->function_of_names, key, function);
        function->id = message->functions.count;
        function->name = name_index;
        function->file = file_index;
    }
    line->function_id = function->id;
    line->line = number;
    return line;
}

static void add_frame(struct pprof_message *message, Pprof__Location *location, uint32_t index)
{
    const struct profile_frame *frame = &message->profile->frames.items[index];
    const char *name = message->profile->functions.items[frame->function].name;
    Pprof__Mapping *mapping = mapping_of(message, frame->binary);

    if (frame->line)
        mapping->has_files = mapping->has_lines = mapping->has_inline_frames = true;
    location->mapping_id = mapping->id;
    location->address = frame->address;
    location->lines[location->n_lines++] = new_line(message, name, frame->file, frame->line);
}

static Pprof__Location *new_location(struct pprof_message *message, size_t lines)
{
    Pprof__Location *location = NEW(message, Pprof__Location, PPROF__LOCATION__INIT);

    array_push(&message->locations, location);
    location->id = message->locations.count;
    location->lines = arena_allocate(&message->arena, lines, sizeof(void *));
    return location;
}

static uint64_t location_id(struct pprof_message *message, const uint32_t *frames, size_t count)
{
    uint32_t number = intern_add(&message->location_keys, frames, count * sizeof(*frames));
    Pprof__Location *location;

    if (number < message->locations.count)
        return message->locations.items[number]->id;
    location = new_location(message, count);
    for (size_t i = 0; i < count; i++)
        add_frame(message, location, frames[i]);
    return location->id;
}

static uint64_t find_location(struct pprof_message *message, const uint32_t *frames, size_t count)
{
    uint32_t *known = &message->location_of_frame[frames[0]];

    if (count > 1)
        return location_id(message, frames, count);
    if (!*known)
        *known = (uint32_t)location_id(message, frames, 1);
    return *known;
}

/* A frame that is no function's. Its key is no run of frames, since no frame has that index. */
static uint64_t name_location(struct pprof_message *message, const char *name)
{
    const uint32_t key[] = {UINT32_MAX, (uint32_t)string_index(message, name)};
    uint32_t number = intern_add(&message->location_keys, key, sizeof(key));

    if (number == message->locations.count) {
        Pprof__Location *location = new_location(message, 1);

        location->lines[location->n_lines++] = new_line(message, name, "", 0);
    }
    return number + 1;
}

static void add_locations(struct pprof_message *message, Pprof__Sample *sample,
                          const struct profile_stack *stack)
{
    uint32_t limit = message->options->max_depth;
    bool too_deep = limit && stack->depth + stack->truncated > limit;
    uint32_t depth = too_deep ? limit - 1 : stack->depth;

    for (uint32_t first = 0, i = 0; i < depth; i++) {
        if (message->profile->frames.items[stack->frames[i]].inlined && i + 1 < depth)
            continue;
        sample->location_ids[sample->n_location_ids++] =
            find_location(message, stack->frames + first, i + 1 - first);
        first = i + 1;
    }
    if (too_deep || stack->truncated)
        sample->location_ids[sample->n_location_ids++] = name_location(message, MARK_TRUNCATED);
}

/* Of two labels with one key, the first stays. */
static void add_label(struct pprof_message *message, struct label_list *labels, const char *key,
                      const char *text)
{
    Pprof__Label *label;

    if (!*text)
        return;
    label = NEW(message, Pprof__Label, PPROF__LABEL__INIT);
    label->key = string_index(message, key);
    label->text = string_index(message, text);
    array_for_each (other, &labels->list)
        if ((*other)->key == label->key)
            return;
    array_push(&labels->list, label);
}

/* As text: a numeric label cannot be 0, and viewers treat it as a quantity. */
static void add_id_label(struct pprof_message *message, struct label_list *labels, const char *key,
                         int32_t id)
{
    char text[16];

    if (id >= 0)
        add_label(message, labels, key, text_format(text, sizeof(text), "%d", id));
}

static struct label_list *labels_of(struct pprof_message *message, uint32_t index)
{
    const struct profile_context *context = &message->profile->contexts.items[index];
    struct label_list *labels = map_get(&message->labels_of_context, index);

    if (labels)
        return labels;
    labels = arena_allocate(&message->arena, 1, sizeof(*labels));
    map_put(&message->labels_of_context, index, labels);
    add_label(message, labels, "comm", context->process);
    add_label(message, labels, "thread", context->thread);
    add_id_label(message, labels, "pid", context->pid);
    add_id_label(message, labels, "tid", context->tid);
    add_id_label(message, labels, "cpu", context->cpu);
    add_label(message, labels, "unit", context->unit);
    add_label(message, labels, "container", context->container);
    add_label(message, labels, "pod", context->pod);
    add_label(message, labels, "wait", context->wait);
    add_label(message, labels, "waker", context->waker);
    if (context->host) {
        add_label(message, labels, "host", context->host->name);
        array_for_each (label, &context->host->labels.list)
            add_label(message, labels, label->name, label->value);
    }
    array_push(&message->arena.blocks, labels->list.items);
    return labels;
}

static void pprof_message_add_row(struct pprof_message *message, const struct profile_row *row)
{
    const struct profile_context *context = &message->profile->contexts.items[row->context];
    const struct profile_stack *stack = &message->profile->stacks.items[row->stack];
    char kind[32];
    Pprof__Sample *sample = NEW(message, Pprof__Sample, PPROF__SAMPLE__INIT);

    sample->values = arena_allocate(&message->arena, message->root.n_sample_types, sizeof(int64_t));
    sample->values[sample->n_values++] = (int64_t)row->samples;
    sample->values[sample->n_values++] = (int64_t)row->weight;
    /* With room for a wait's kind, MARK_TRUNCATED and the process. */
    sample->location_ids = arena_allocate(&message->arena, stack->depth + 3, sizeof(uint64_t));
    if (message->options->without_labels && context->is_wait)
        sample->location_ids[sample->n_location_ids++] =
            name_location(message, text_format(kind, sizeof(kind), "[%s]", context->wait));
    add_locations(message, sample, stack);
    if (!message->options->without_labels) {
        const struct label_list *labels = labels_of(message, row->context);

        sample->labels = labels->list.items;
        sample->n_labels = labels->list.count;
    } else if (*context->process) {
        sample->location_ids[sample->n_location_ids++] = name_location(message, context->process);
    }
    array_push(&message->samples, sample);
}

static void add_sample_type(struct pprof_message *message, const char *name, const char *unit)
{
    Pprof__ValueType *type = NEW(message, Pprof__ValueType, PPROF__VALUE_TYPE__INIT);
    _cleanup_free_ char *word = xstrdup(name);

    /* Servers build metric names from it. */
    for (char *letter = word; *letter; letter++)
        if (!isalnum((unsigned char)*letter))
            *letter = '_';
    type->type = string_index(message, word);
    type->unit = string_index(message, unit);
    message->root.sample_types[message->root.n_sample_types++] = type;
    message->root.period_type = type;
}

/* Viewers show the last type, which is therefore the one that perf weighs samples by. */
static void set_sample_types(struct pprof_message *message)
{
    const struct profile_event *event = message->profile->event;
    const struct coverage *coverage = &message->profile->coverage;

    message->root.sample_types = arena_allocate(&message->arena, 2, sizeof(void *));
    add_sample_type(message, "samples", "count");
    if (event->has_cpu_time)
        add_sample_type(message, "cpu", "nanoseconds");
    else if (event->has_waits)
        add_sample_type(message, streq(event->name, WAIT_EVENT_NAME) ? "off_cpu" : "wall",
                        "nanoseconds");
    else
        add_sample_type(message, event->name, "count");
    if (coverage->samples)
        message->root.period = (int64_t)(coverage->period / coverage->samples);
}

/* Appends the encoded message, not compressed. */
static void pprof_message_pack(struct pprof_message *message, struct buffer *out)
{
    Pprof__Profile *root = &message->root;

    root->samples = message->samples.items;
    root->n_samples = message->samples.count;
    root->mappings = message->mappings.items;
    root->n_mappings = message->mappings.count;
    root->locations = message->locations.items;
    root->n_locations = message->locations.count;
    root->functions = message->functions.items;
    root->n_functions = message->functions.count;
    root->n_strings = intern_count(&message->strings);
    root->strings = arena_allocate(&message->arena, root->n_strings, sizeof(char *));
    for (uint32_t i = 0; i < root->n_strings; i++)
        root->strings[i] = (char *)intern_data(&message->strings, i);
    out->size +=
        pprof__profile__pack(root, buffer_reserve(out, pprof__profile__get_packed_size(root)));
}

static void pprof_message_done(struct pprof_message *message)
{
    arena_done(&message->arena);
    array_free(&message->samples);
    array_free(&message->mappings);
    array_free(&message->locations);
    array_free(&message->functions);
    intern_done(&message->strings);
    intern_done(&message->location_keys);
    map_done(&message->mapping_of_binary);
    map_done(&message->function_of_names);
    map_done(&message->labels_of_context);
    buffer_done(&message->scratch);
}

struct encoder {
    const struct profile *profile;
    struct pprof_options options; /* with the time of the next part */
    const uint32_t *order;
};

static const struct profile_row *row_at(const struct encoder *encoder, size_t index)
{
    return &encoder->profile->rows.items[encoder->order[index]];
}

/* Viewers take the first mapping for the main program: that in which the busiest stack begins. */
static void choose_program(const struct encoder *encoder, struct pprof_message *message,
                           size_t first, size_t count)
{
    const struct profile *profile = encoder->profile;
    const struct profile_frame *best = NULL;
    uint64_t best_samples = 0;

    for (size_t i = first; i < first + count; i++) {
        const struct profile_row *row = row_at(encoder, i);
        const struct profile_stack *stack = &profile->stacks.items[row->stack];
        const struct profile_frame *root = &profile->frames.items[stack->frames[stack->depth - 1]];

        if (row->samples > best_samples && !profile->functions.items[root->function].kernel) {
            best = root;
            best_samples = row->samples;
        }
    }
    if (best)
        mapping_of(message, best->binary);
}

static void pack_rows(const struct encoder *encoder, size_t first, size_t count, struct buffer *out)
{
    _cleanup_(pprof_message_done) struct pprof_message message = {
        .profile = encoder->profile, .options = &encoder->options, .root = PPROF__PROFILE__INIT};

    message.location_of_frame =
        arena_allocate(&message.arena, encoder->profile->frames.count + 1, sizeof(uint32_t));
    message.root.time_ns = encoder->options.time_ns;
    message.root.duration_ns = (int64_t)encoder->options.duration_ns;
    string_index(&message, "");
    set_sample_types(&message);
    choose_program(encoder, &message, first, count);
    for (size_t i = first; i < first + count; i++)
        pprof_message_add_row(&message, row_at(encoder, i));
    out->size = 0;
    pprof_message_pack(&message, out);
}

/* Packs as many of the COUNT rows from FIRST as the limits allow, and returns their number. */
static size_t pack_part(const struct encoder *encoder, size_t first, size_t count,
                        struct buffer *out)
{
    const struct pprof_options *options = &encoder->options;

    if (options->max_samples)
        count = MIN(count, options->max_samples);
    for (;;) {
        pack_rows(encoder, first, count, out);
        if (!options->max_bytes || out->size <= options->max_bytes || count <= 1)
            return count;
        /* Aim low: the tables shrink more slowly than the rows. */
        count = MAX(count * options->max_bytes / out->size * 3 / 4, 1);
    }
}

static int compress_part(const struct buffer *in, struct buffer *out)
{
    _cleanup_(gzip_freep) struct gzip *gzip = gzip_new();
    int r;

    if (in->size > INT_MAX)
        return fail(-EFBIG, "the profile is too large for pprof's format; narrow the window");
    out->size = 0;
    r = gzip_add(gzip, in->data, in->size, out);
    return r < 0 ? r : gzip_finish(gzip, out);
}

int pprof_encode(const struct profile *profile, const struct pprof_options *options,
                 pprof_sink *sink, void *context)
{
    _cleanup_(buffer_done) struct buffer packed = {0};
    _cleanup_(buffer_done) struct buffer gzipped = {0};
    size_t total = options->rows ? options->row_count : profile->rows.count, done = 0;
    _cleanup_free_ uint32_t *order = rows_by_callers(profile, options->rows, total);
    struct encoder encoder = {profile, *options, order};
    int r;

    if (!options->duration_ns) {
        encoder.options.time_ns = profile->coverage.start_ns;
        encoder.options.duration_ns = profile->coverage.recorded_ns;
    }
    do {
        done += pack_part(&encoder, done, total - done, &packed);
        encoder.options.time_ns += (int64_t)NS_PER_MS;
        r = compress_part(&packed, &gzipped);
        if (r >= 0)
            r = sink(context, &gzipped, packed.size);
    } while (r >= 0 && done < total);
    return MIN(r, 0);
}
