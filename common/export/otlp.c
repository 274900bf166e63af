#include "export/otlp.h"

#include "base/text.h"
#include "config.h"
#include "export/arena.h"
#include "export/marks.h"
#include "export/otlp.pb-c.h"
#include "export/service.h"
#include "perfdata/wait.h"
#include "symbols/cgroup.h"

#define CONTAINER_ID_LENGTH 64
#define SAMPLE_ATTRIBUTES_MAX 8

/* A table of the dictionary. Entries with equal keys are one. */
struct table {
    struct intern keys;
    ARRAY(void *) entries;
};

struct attribute_list {
    size_t count;
    int32_t items[SAMPLE_ATTRIBUTES_MAX];
};

struct otlp_message {
    const struct profile *profile;
    const struct otlp_options *options;
    struct arena arena;
    struct intern strings, attribute_lists;
    struct table mappings, locations, functions, attributes, stacks;

    /* By the profile's indexes; 0 until it is known. These spare most look-ups by key. */
    int32_t *mapping_of_binary, *location_of_frame, *stack_of_stack;
    uint32_t *list_of_context; /* the number in attribute_lists, and 1 */

    struct buffer text, key;
    ARRAY(int32_t) path;
};

struct key_values {
    ARRAY(Otlp__KeyValue *) list;
};

#define NEW(message, type, initial) ARENA_NEW(&(message)->arena, type, initial)

static void table_done(struct table *table)
{
    intern_done(&table->keys);
    array_free(&table->entries);
}

static void otlp_message_done(struct otlp_message *message)
{
    arena_done(&message->arena);
    intern_done(&message->strings);
    intern_done(&message->attribute_lists);
    table_done(&message->mappings);
    table_done(&message->locations);
    table_done(&message->functions);
    table_done(&message->attributes);
    table_done(&message->stacks);
    buffer_done(&message->text);
    buffer_done(&message->key);
    array_free(&message->path);
}

/* True if KEY is new: the caller must then push its entry. */
static bool table_add(struct table *table, const void *key, size_t size, int32_t *ret_index)
{
    *ret_index = (int32_t)intern_add(&table->keys, key, size);
    return (size_t)*ret_index == table->entries.count;
}

static void table_begin(struct table *table, void *empty_entry)
{
    intern_add(&table->keys, "", 0);
    array_push(&table->entries, empty_entry);
}

static void *copy(struct otlp_message *message, const void *data, size_t size)
{
    return memcpy(arena_allocate(&message->arena, 1, size), data, size);
}

/* A decoder refuses the whole request for one byte that is not UTF-8. Valid until the next call. */
static const char *printable(struct otlp_message *message, const char *text)
{
    message->text.size = 0;
    text_append_printable(&message->text, text);
    return buffer_text(&message->text);
}

static int32_t string_index(struct otlp_message *message, const char *text)
{
    return (int32_t)intern_add_text(&message->strings, printable(message, text));
}

static char *inline_text(struct otlp_message *message, const char *text)
{
    text = printable(message, text);
    return copy(message, text, strlen(text) + 1);
}

/* TEXT, or NUMBER if that is NULL. */
static Otlp__Value *new_value(struct otlp_message *message, const char *text, int64_t number)
{
    Otlp__Value *value = NEW(message, Otlp__Value, OTLP__VALUE__INIT);

    value->kind_case = text ? OTLP__VALUE__KIND_TEXT : OTLP__VALUE__KIND_NUMBER;
    if (text)
        value->text = inline_text(message, text);
    else
        value->number = number;
    return value;
}

static int32_t attribute_index(struct otlp_message *message, const char *key, const char *text,
                               int32_t number)
{
    int32_t key_index = string_index(message, key), index;
    Otlp__Attribute *attribute;

    message->key.size = 0;
    buffer_u32(&message->key, (uint32_t)key_index);
    buffer_u32(&message->key, (uint32_t)number);
    buffer_append_text(&message->key, text ? printable(message, text) : "");
    if (!table_add(&message->attributes, message->key.data, message->key.size, &index))
        return index;
    attribute = NEW(message, Otlp__Attribute, OTLP__ATTRIBUTE__INIT);
    attribute->key = key_index;
    attribute->value = new_value(message, text, number);
    array_push(&message->attributes.entries, attribute);
    return index;
}

static int32_t mapping_index(struct otlp_message *message, uint32_t binary_index)
{
    const struct profile_binary *binary = &message->profile->binaries.items[binary_index];
    int32_t *index = &message->mapping_of_binary[binary_index], build_id = 0, path;
    Otlp__Mapping *mapping;

    if (*index)
        return *index;
    if (binary->id.size && !binary->id.is_content_key)
        build_id = attribute_index(message, "process.executable.build_id.gnu",
                                   build_id_hex(&binary->id).text, 0);
    path = string_index(message, binary->path);
    if (!table_add(&message->mappings,
                   (uint64_t[]){(uint64_t)path, (uint64_t)build_id, binary->start, binary->end},
                   4 * sizeof(uint64_t), index))
        return *index;
    mapping = NEW(message, Otlp__Mapping, OTLP__MAPPING__INIT);
    /* Addresses are file offsets, so all processes share one mapping of a binary. */
    mapping->start = mapping->file_offset = binary->start;
    mapping->limit = binary->end;
    mapping->path = path;
    mapping->attributes = copy(message, &build_id, sizeof(build_id));
    mapping->n_attributes = build_id != 0;
    array_push(&message->mappings.entries, mapping);
    return *index;
}

static Otlp__Line *new_line(struct otlp_message *message, const char *name, const char *file,
                            uint32_t number)
{
    const int32_t key[] = {string_index(message, name), string_index(message, file)};
    Otlp__Line *line = NEW(message, Otlp__Line, OTLP__LINE__INIT);

    line->line = number;
    if (table_add(&message->functions, key, sizeof(key), &line->function)) {
        Otlp__Function *function = NEW(message, Otlp__Function, OTLP__FUNCTION__INIT);

        function->name = key[0];
        function->file = key[1];
        array_push(&message->functions.entries, function);
    }
    return line;
}

/* NULL where the language is not known. */
static const char *frame_type(const struct profile_function *function)
{
    static const char *const by_language[LANGUAGE_COUNT] = {[LANGUAGE_PYTHON] = "cpython",
                                                            [LANGUAGE_JAVA] = "jvm",
                                                            [LANGUAGE_JAVASCRIPT] = "v8js",
                                                            [LANGUAGE_PHP] = "php"};

    if (function->kernel)
        return "kernel";
    if (function->language)
        return by_language[function->language];
    return function->jit ? NULL : "native";
}

static int32_t add_location(struct otlp_message *message, Otlp__Location *location)
{
    int32_t index;

    message->key.size = 0;
    buffer_u64(&message->key, location->address);
    buffer_u32(&message->key, (uint32_t)location->mapping);
    buffer_u32(&message->key, location->n_attributes ? (uint32_t)location->attributes[0] : 0);
    for (size_t i = 0; i < location->n_lines; i++) {
        buffer_u32(&message->key, (uint32_t)location->lines[i]->function);
        buffer_u32(&message->key, (uint32_t)location->lines[i]->line);
    }
    if (table_add(&message->locations, message->key.data, message->key.size, &index))
        array_push(&message->locations.entries, copy(message, location, sizeof(*location)));
    return index;
}

/* A run of frames at one address: all but the last are inlined. */
static int32_t location_index(struct otlp_message *message, const uint32_t *frames, size_t count)
{
    const struct profile *profile = message->profile;
    const struct profile_frame *outer = &profile->frames.items[frames[count - 1]];
    Otlp__Location location = OTLP__LOCATION__INIT;
    const char *type;
    int32_t index;

    if (count == 1 && message->location_of_frame[frames[0]])
        return message->location_of_frame[frames[0]];
    location.mapping = mapping_index(message, outer->binary);
    location.address = outer->address;
    location.lines = arena_allocate(&message->arena, count, sizeof(void *));
    for (size_t i = 0; i < count; i++) {
        const struct profile_frame *frame = &profile->frames.items[frames[i]];

        location.lines[location.n_lines++] = new_line(
            message, profile->functions.items[frame->function].name, frame->file, frame->line);
    }
    type = frame_type(&profile->functions.items[outer->function]);
    if (type) {
        index = attribute_index(message, "profile.frame.type", type, 0);
        location.attributes = copy(message, &index, sizeof(index));
        location.n_attributes = 1;
    }
    index = add_location(message, &location);
    if (count == 1)
        message->location_of_frame[frames[0]] = index;
    return index;
}

static int32_t truncation_mark(struct otlp_message *message)
{
    Otlp__Location location = OTLP__LOCATION__INIT;
    Otlp__Line *line = new_line(message, MARK_TRUNCATED, "", 0);

    location.lines = copy(message, &line, sizeof(void *));
    location.n_lines = 1;
    return add_location(message, &location);
}

static int32_t stack_index(struct otlp_message *message, uint32_t index)
{
    const struct profile_stack *stack = &message->profile->stacks.items[index];
    uint32_t limit = message->options->max_depth;
    bool too_deep = limit && stack->depth + stack->truncated > limit;
    uint32_t depth = too_deep ? limit - 1 : stack->depth;
    int32_t *known = &message->stack_of_stack[index];
    Otlp__Stack *entry;

    if (*known)
        return *known;
    message->path.count = 0;
    for (uint32_t first = 0, i = 0; i < depth; i++) {
        if (message->profile->frames.items[stack->frames[i]].inlined && i + 1 < depth)
            continue;
        array_push(&message->path, location_index(message, stack->frames + first, i + 1 - first));
        first = i + 1;
    }
    if (too_deep || stack->truncated)
        array_push(&message->path, truncation_mark(message));
    if (!table_add(&message->stacks, message->path.items, message->path.count * sizeof(int32_t),
                   known))
        return *known;
    entry = NEW(message, Otlp__Stack, OTLP__STACK__INIT);
    entry->locations = (int32_t *)intern_data(&message->stacks.keys, (uint32_t)*known);
    entry->n_locations = message->path.count;
    array_push(&message->stacks.entries, entry);
    return *known;
}

static void list_text(struct otlp_message *message, struct attribute_list *list, const char *key,
                      const char *text)
{
    if (*text)
        list->items[list->count++] = attribute_index(message, key, text, 0);
}

static void list_number(struct otlp_message *message, struct attribute_list *list, const char *key,
                        int32_t number)
{
    if (number >= 0)
        list->items[list->count++] = attribute_index(message, key, NULL, number);
}

/* The number, in attribute_lists, of the attributes that a context gives its samples. */
static uint32_t attribute_list_of(struct otlp_message *message, uint32_t index)
{
    const struct profile_context *context = &message->profile->contexts.items[index];
    uint32_t *known = &message->list_of_context[index];
    struct attribute_list list = {0};

    if (*known)
        return *known - 1;
    list_text(message, &list, "process.executable.name", context->process);
    list_text(message, &list, "thread.name", context->thread);
    list_number(message, &list, "process.pid", context->pid);
    list_number(message, &list, "thread.id", context->tid);
    list_number(message, &list, "cpu.logical_number", context->cpu);
    list_text(message, &list, "perfcomp.wait", context->wait);
    list_text(message, &list, "perfcomp.waker", context->waker);
    *known = intern_add(&message->attribute_lists, list.items, list.count * sizeof(int32_t)) + 1;
    return *known - 1;
}

static Otlp__ValueType *new_type(struct otlp_message *message, const char *name, const char *unit)
{
    Otlp__ValueType *type = NEW(message, Otlp__ValueType, OTLP__VALUE_TYPE__INIT);

    type->type = string_index(message, name);
    type->unit = string_index(message, unit);
    return type;
}

/* Rows that the message cannot tell apart become one sample. */
static void set_samples(struct otlp_message *message, const struct otlp_resource *resource,
                        Otlp__Profile *out)
{
    _cleanup_(map_done) struct map samples = {0};

    out->samples = arena_allocate(&message->arena, resource->row_count, sizeof(void *));
    for (size_t i = 0; i < resource->row_count; i++) {
        const struct profile_row *row = &message->profile->rows.items[resource->rows[i]];
        uint32_t list = attribute_list_of(message, row->context);
        int32_t stack = stack_index(message, row->stack);
        uint64_t key = (uint64_t)list << 32 | (uint32_t)stack;
        Otlp__Sample *sample = map_get(&samples, key);

        if (!sample) {
            sample = out->samples[out->n_samples++] =
                NEW(message, Otlp__Sample, OTLP__SAMPLE__INIT);
            sample->stack = stack;
            sample->attributes = (int32_t *)intern_data(&message->attribute_lists, list);
            sample->n_attributes = intern_size(&message->attribute_lists, list) / sizeof(int32_t);
            sample->values = arena_allocate(&message->arena, 1, sizeof(int64_t));
            sample->n_values = 1;
            map_put(&samples, key, sample);
        }
        sample->values[0] +=
            (int64_t)(message->profile->event->has_waits ? row->weight : row->samples);
    }
}

/* Receivers multiply the counts by it, so it makes up for lost samples too. */
static int64_t mean_weight(const struct profile *profile, const struct otlp_resource *resource)
{
    uint64_t samples = 0, weight = 0;

    for (size_t i = 0; i < resource->row_count; i++) {
        samples += profile->rows.items[resource->rows[i]].samples;
        weight += profile->rows.items[resource->rows[i]].weight;
    }
    return (int64_t)MAX((weight + samples / 2) / MAX(samples, 1), 1);
}

static Otlp__Profile *new_profile(struct otlp_message *message,
                                  const struct otlp_resource *resource)
{
    const struct profile_event *event = message->profile->event;
    Otlp__Profile *out = NEW(message, Otlp__Profile, OTLP__PROFILE__INIT);

    out->time_ns = (uint64_t)message->options->time_ns;
    out->duration_ns = message->options->duration_ns;
    if (event->has_waits) {
        /* The one event of CPU time and waits together has a name of its own. */
        out->sample_type = new_type(
            message, streq(event->name, WAIT_EVENT_NAME) ? "off_cpu" : "wall", "nanoseconds");
    } else {
        out->sample_type = new_type(message, "samples", "count");
        out->period_type = event->has_cpu_time ? new_type(message, "cpu", "nanoseconds")
                                               : new_type(message, event->name, "count");
        out->period = mean_weight(message->profile, resource);
    }
    set_samples(message, resource, out);
    return out;
}

/* Of two with one key, the first stays. */
static void add_key_value(struct otlp_message *message, struct key_values *pairs, const char *key,
                          const char *text)
{
    Otlp__KeyValue *pair;

    if (!text || !*text)
        return;
    pair = NEW(message, Otlp__KeyValue, OTLP__KEY_VALUE__INIT);
    pair->key = inline_text(message, key);
    pair->value = new_value(message, text, 0);
    array_for_each (other, &pairs->list)
        if (streq((*other)->key, pair->key))
            return;
    array_push(&pairs->list, pair);
}

static void describe_container(struct otlp_message *message, struct key_values *pairs,
                               const struct profile_context *context)
{
    const char *slash = strchr(context->pod, '/');
    bool has_id = strspn(context->container, "0123456789abcdef") == CONTAINER_ID_LENGTH;
    struct cgroup_owner owner;

    add_key_value(message, pairs, has_id ? "container.id" : "container.name", context->container);
    if (slash) {
        _cleanup_free_ char *space = xstrndup(context->pod, (size_t)(slash - context->pod));

        add_key_value(message, pairs, "k8s.namespace.name", space);
        add_key_value(message, pairs, "k8s.pod.name", slash + 1);
    }
    cgroup_owner_parse(context->cgroup, &owner);
    add_key_value(message, pairs, "k8s.pod.uid", owner.pod_uid);
}

static void describe_host(struct otlp_message *message, struct key_values *pairs,
                          const struct profile_host *host)
{
    add_key_value(message, pairs, "host.name", host->name);
    add_key_value(message, pairs, "host.id", labels_get(&host->labels, "machine_id"));
    array_for_each (label, &host->labels.list)
        if (!streq(label->name, "host") && !streq(label->name, "machine_id"))
            add_key_value(message, pairs, label->name, label->value);
}

static Otlp__Resource *new_resource(struct otlp_message *message,
                                    const struct profile_context *context)
{
    Otlp__Resource *resource = NEW(message, Otlp__Resource, OTLP__RESOURCE__INIT);
    _cleanup_free_ char *service = service_name(context);
    struct key_values pairs = {0};

    add_key_value(message, &pairs, "service.name", service);
    describe_container(message, &pairs, context);
    add_key_value(message, &pairs, "perfcomp.unit", context->unit);
    add_key_value(message, &pairs, "perfcomp.session",
                  *context->session ? context->session : message->options->session);
    add_key_value(message, &pairs, "perfcomp.event", message->profile->event->name);
    if (context->host)
        describe_host(message, &pairs, context->host);
    resource->attributes = pairs.list.items;
    resource->n_attributes = pairs.list.count;
    array_push(&message->arena.blocks, pairs.list.items);
    return resource;
}

static Otlp__ResourceProfiles *new_resource_profiles(struct otlp_message *message,
                                                     const struct otlp_resource *resource)
{
    const struct profile *profile = message->profile;
    const struct profile_row *first = &profile->rows.items[resource->rows[0]];
    Otlp__ResourceProfiles *out =
        NEW(message, Otlp__ResourceProfiles, OTLP__RESOURCE_PROFILES__INIT);
    Otlp__ScopeProfiles *scope = NEW(message, Otlp__ScopeProfiles, OTLP__SCOPE_PROFILES__INIT);

    scope->scope = NEW(message, Otlp__Scope, OTLP__SCOPE__INIT);
    scope->scope->name = inline_text(message, "perfcomp");
    scope->scope->version = inline_text(message, PERFCOMP_VERSION);
    scope->profiles = arena_allocate(&message->arena, 1, sizeof(void *));
    scope->profiles[scope->n_profiles++] = new_profile(message, resource);
    out->resource = new_resource(message, &profile->contexts.items[first->context]);
    out->scopes = copy(message, &scope, sizeof(void *));
    out->n_scopes = 1;
    return out;
}

static void begin(struct otlp_message *message)
{
    const struct profile *profile = message->profile;
    struct arena *arena = &message->arena;

    message->mapping_of_binary = arena_allocate(arena, profile->binaries.count, sizeof(int32_t));
    message->location_of_frame = arena_allocate(arena, profile->frames.count, sizeof(int32_t));
    message->stack_of_stack = arena_allocate(arena, profile->stacks.count, sizeof(int32_t));
    message->list_of_context = arena_allocate(arena, profile->contexts.count, sizeof(uint32_t));
    string_index(message, "");
    table_begin(&message->mappings, NEW(message, Otlp__Mapping, OTLP__MAPPING__INIT));
    table_begin(&message->locations, NEW(message, Otlp__Location, OTLP__LOCATION__INIT));
    table_begin(&message->functions, NEW(message, Otlp__Function, OTLP__FUNCTION__INIT));
    table_begin(&message->attributes, NEW(message, Otlp__Attribute, OTLP__ATTRIBUTE__INIT));
    table_begin(&message->stacks, NEW(message, Otlp__Stack, OTLP__STACK__INIT));
}

#define SET_TABLE(out, message, name)                     \
    ((out)->name = (void *)(message)->name.entries.items, \
     (out)->n_##name = (message)->name.entries.count)

static Otlp__Dictionary *new_dictionary(struct otlp_message *message)
{
    Otlp__Dictionary *out = NEW(message, Otlp__Dictionary, OTLP__DICTIONARY__INIT);
    Otlp__Link *no_link = NEW(message, Otlp__Link, OTLP__LINK__INIT);

    SET_TABLE(out, message, mappings);
    SET_TABLE(out, message, locations);
    SET_TABLE(out, message, functions);
    SET_TABLE(out, message, attributes);
    SET_TABLE(out, message, stacks);
    /* Some decoders take ids only at their full length. */
    no_link->trace_id = (ProtobufCBinaryData){16, arena_allocate(&message->arena, 1, 16)};
    no_link->span_id = (ProtobufCBinaryData){8, arena_allocate(&message->arena, 1, 8)};
    out->links = copy(message, &no_link, sizeof(void *));
    out->n_links = 1;
    out->n_strings = intern_count(&message->strings);
    out->strings = arena_allocate(&message->arena, out->n_strings, sizeof(char *));
    for (uint32_t i = 0; i < out->n_strings; i++)
        out->strings[i] = (char *)intern_data(&message->strings, i);
    return out;
}

void otlp_encode(const struct profile *profile, const struct otlp_options *options,
                 const struct otlp_resource *resources, size_t count, struct buffer *out)
{
    _cleanup_(otlp_message_done) struct otlp_message message = {.profile = profile,
                                                                .options = options};
    Otlp__Request request = OTLP__REQUEST__INIT;

    begin(&message);
    request.resources = arena_allocate(&message.arena, count, sizeof(void *));
    for (size_t i = 0; i < count; i++)
        request.resources[request.n_resources++] = new_resource_profiles(&message, &resources[i]);
    request.dictionary = new_dictionary(&message);
    out->size += otlp__request__pack(&request,
                                     buffer_reserve(out, otlp__request__get_packed_size(&request)));
}

void otlp_encode_all(const struct profile *profile, struct buffer *out)
{
    const struct coverage *coverage = &profile->coverage;
    const struct otlp_options options = {.time_ns = coverage->start_ns,
                                         .duration_ns = (uint64_t)coverage->end_ns -
                                                        (uint64_t)coverage->start_ns};
    _cleanup_(service_instances_done) struct service_instances instances = {0};
    _cleanup_(array_done) ARRAY(struct otlp_resource) resources = {0};

    service_instances_find(profile, &instances);
    array_for_each (instance, &instances.list)
        array_push(&resources, (struct otlp_resource){instance->rows.items, instance->rows.count});
    otlp_encode(profile, &options, resources.items, resources.count, out);
}
