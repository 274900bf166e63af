#include "query/builder.h"

#include "base/error.h"
#include "base/text.h"
#include "query/query.h"
#include "query/tables.h"
#include "symbols/cgroup.h"

#include <inttypes.h>

struct known_code {
    struct resolver_binary *binary; /* NULL unless it is a file */
    uint32_t item, name;            /* in TABLE_BINARIES and TABLE_TEXTS */
};

struct builder {
    pthread_mutex_t lock;
    struct resolver *resolver;
    unsigned dimensions;
    uint64_t stack_bytes_max;
    struct tables tables;

    struct map codes; /* struct code -> struct known_code */
    struct pair_table places;
    struct runs frames; /* by place */
    /* Spares most addresses the work on texts: a code and the resolver's name -> a frame. */
    struct pair_table names;
    ARRAY(uint32_t) frames_by_name;
};

struct builder *builder_new(struct resolver *resolver, unsigned dimensions, uint64_t input_bytes)
{
    struct builder *builder = xnew(struct builder);

    *builder = (struct builder){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .resolver = resolver,
        .dimensions = dimensions,
        .stack_bytes_max = STACKS_ALLOWANCE_BYTES + STACKS_BYTES_PER_INPUT_BYTE * input_bytes,
    };
    return builder;
}

void builder_free(struct builder *builder)
{
    if (!builder)
        return;
    tables_done(&builder->tables);
    map_for_each (slot, &builder->codes)
        free(slot->value);
    map_done(&builder->codes);
    pair_table_done(&builder->places);
    runs_done(&builder->frames);
    pair_table_done(&builder->names);
    array_free(&builder->frames_by_name);
    free(builder);
}

static uint32_t add_item(struct builder *builder, enum table table, const void *item, size_t size)
{
    return intern_add(&builder->tables.items[table], item, size);
}

static uint32_t add_text(struct builder *builder, const char *text)
{
    return intern_add_text(&builder->tables.items[TABLE_TEXTS], text ? text : "");
}

static const struct known_code *know_code(struct builder *builder, const struct code *code)
{
    struct known_code *known = map_get(&builder->codes, (uintptr_t)code);
    struct binary_item item = {.id_words = {0}};

    if (known)
        return known;
    known = xnew(struct known_code);
    if (code->kind == CODE_FILE)
        known->binary = resolver_binary(
            builder->resolver, &(struct mapped_file){code->path, code->id, code->is_kernel,
                                                     code->is_from_this_host, code->inode});
    item.id = code->id;
    item.path =
        add_text(builder, text_after_prefix(code->path, KERNEL_NAME) ? KERNEL_NAME : code->path);
    item.name = known->name =
        add_text(builder, known->binary ? resolver_binary_name(known->binary) : code->path);
    known->item = add_item(builder, TABLE_BINARIES, &item, sizeof(item));
    map_put(&builder->codes, (uintptr_t)code, known);
    return known;
}

static uint32_t add_frame(struct builder *builder, struct place place,
                          const struct known_code *known, const struct resolved_frame *resolved)
{
    uint64_t address = builder->dimensions & PROFILE_ADDRESSES ? place.offset : 0;
    struct function_item function = {
        .name = add_text(builder, resolved->name),
        .binary = known->name,
        .kernel = place.code->is_kernel,
        .jit = streq(place.code->path, JIT_NAME),
        .named = resolved->symbol != NULL,
    };
    struct frame_item frame = {
        .function = add_item(builder, TABLE_FUNCTIONS, &function, sizeof(function)),
        .binary = known->item,
        .file = add_text(builder, resolved->source_file),
        .line = resolved->source_line,
        .address_high = (uint32_t)(address >> 32),
        .address_low = (uint32_t)address,
        .inlined = resolved->is_inlined,
    };

    return add_item(builder, TABLE_FRAMES, &frame, sizeof(frame));
}

static uint32_t find_frame(struct builder *builder, struct place place,
                           const struct known_code *known, const struct resolved_frame *resolved)
{
    uint32_t number;

    if (!known->binary || resolved->source_file || resolved->is_inlined ||
        (builder->dimensions & PROFILE_ADDRESSES))
        return add_frame(builder, place, known, resolved);
    number = pair_table_add(&builder->names,
                            (struct pair){(uintptr_t)place.code, (uintptr_t)resolved->name});
    if (number == builder->frames_by_name.count)
        array_push(&builder->frames_by_name, add_frame(builder, place, known, resolved));
    return builder->frames_by_name.items[number];
}

static void name_place(struct builder *builder, struct place place)
{
    const struct known_code *known = know_code(builder, place.code);
    struct resolved_frame frames[RESOLVER_FRAMES_MAX];
    char unnamed[32];
    size_t count = 1;

    if (known->binary)
        count = resolver_lookup(known->binary, place.offset, frames);
    else if (place.code->kind == CODE_ANONYMOUS)
        frames[0] = (struct resolved_frame){
            .name = text_format(unnamed, sizeof(unnamed), JIT_NAME "+0x%" PRIx64, place.offset)};
    else
        frames[0] =
            (struct resolved_frame){.name = place.code->symbol ? place.code->symbol : UNKNOWN_NAME,
                                    .symbol = place.code->symbol};
    for (size_t i = 0; i < count; i++)
        array_push(&builder->frames.words, find_frame(builder, place, known, &frames[i]));
    runs_close(&builder->frames);
}

bool builder_name_places(struct builder *builder, struct partial_profile *partial_profile,
                         bool must_wait)
{
    if (partial_profile->unnamed.count == 0)
        return true;
    if ((must_wait ? pthread_mutex_lock(&builder->lock) : pthread_mutex_trylock(&builder->lock)) !=
        0)
        return false;
    array_for_each (place, &partial_profile->unnamed) {
        uint32_t number =
            pair_table_add(&builder->places, (struct pair){(uintptr_t)place->code, place->offset});

        if (number == builder->frames.ends.count)
            name_place(builder, *place);
        runs_add(&partial_profile->frames, runs_at(&builder->frames, number));
    }
    pthread_mutex_unlock(&builder->lock);
    partial_profile->unnamed.count = 0;
    return true;
}

const struct host_labels *host_labels_pool(struct pool *pool, const struct labels *labels)
{
    _cleanup_(buffer_done) struct buffer texts = {0};

    array_for_each (label, &labels->list)
        if (*label->name)
            buffer_printf(&texts, "%s%c%s%c", label->name, 0, label->value, 0);
    buffer_u8(&texts, 0);
    return pool_bytes(pool, texts.data, texts.size);
}

static uint32_t add_host(struct builder *builder, const struct host_labels *host)
{
    _cleanup_(array_done) ARRAY(uint32_t) words = {0};

    array_push(&words, add_text(builder, ""));
    for (const char *name = (const char *)host, *value; *name; name = value + strlen(value) + 1) {
        value = name + strlen(name) + 1;
        array_push(&words, add_text(builder, name));
        array_push(&words, add_text(builder, value));
        if (streq(name, "host"))
            words.items[0] = *array_last(&words);
    }
    return add_item(builder, TABLE_HOSTS, words.items, words.count * sizeof(uint32_t));
}

void builder_add_host(struct builder *builder, const struct host_labels *host)
{
    SCOPED_LOCK(&builder->lock);
    add_host(builder, host);
}

static uint32_t add_context(struct builder *builder, const struct partial_profile_context *context)
{
    struct cgroup_owner owner;
    struct context_item item;

    cgroup_owner_parse(context->cgroup ? context->cgroup : "", &owner);
    item = (struct context_item){
        .host = context->host ? add_host(builder, context->host) : 0,
        .process = add_text(builder, context->process),
        .thread = add_text(builder, context->thread),
        .cgroup = add_text(builder, context->cgroup),
        .unit = add_text(builder, owner.unit),
        .container = add_text(builder, owner.container),
        .pod = add_text(builder, context->pod ? context->pod : owner.pod_uid),
        .session = add_text(builder, context->session),
        .pid = (uint32_t)context->pid,
        .tid = (uint32_t)context->tid,
        .cpu = context->cpu,
    };
    return add_item(builder, TABLE_CONTEXTS, &item, sizeof(item));
}

int builder_absorb(struct builder *builder, struct partial_profile *partial_profile)
{
    _cleanup_free_ uint32_t *contexts =
        xcalloc(intern_count(&partial_profile->contexts), sizeof(*contexts));
    _cleanup_free_ uint32_t *stacks = NULL;
    SCOPED_LOCK(&builder->lock);

    stacks = stacks_absorb(&builder->tables.stacks, &partial_profile->stacks);
    if (stacks_bytes(&builder->tables.stacks) > builder->stack_bytes_max)
        return fail(
            -EFBIG,
            "the input has more distinct stacks than a real recording of its size can hold");
    for (uint32_t i = 0; i < intern_count(&partial_profile->contexts); i++)
        contexts[i] = add_context(builder, intern_data(&partial_profile->contexts, i));
    row_table_reserve(&builder->tables.rows,
                      MAX(builder->tables.rows.count, partial_profile->rows.count));
    for (const struct row *row = NULL; (row = row_table_next(&partial_profile->rows, row));) {
        struct row merged = *row;

        merged.key.stack = stacks[row->key.stack];
        merged.key.context = contexts[row->key.context];
        row_table_add(&builder->tables.rows, &merged);
    }
    return 0;
}

void builder_finish(struct builder *builder, uint32_t event, bool any_order,
                    struct profile *profile)
{
    builder->tables.keeps_order = any_order;
    tables_finish(&builder->tables, event, builder->dimensions & PROFILE_BY_HOST, profile);
}
