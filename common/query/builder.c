/*
 * Apart from the stacks and rows, every item of a profile is kept as a run of 32-bit words, some
 * of which are numbers of items in an earlier table. So at the end one piece of code can drop the
 * unused items and sort the rest into an order that does not depend on how the work was shared.
 */
#include "query/builder.h"

#include "base/error.h"
#include "base/text.h"
#include "perfdata/runtime_note.h"
#include "query/caller_sums.h"
#include "query/request.h"
#include "symbols/cgroup.h"

#include <inttypes.h>
#include <string.h>

/* Against bombs: the memory that distinct stacks may take, given the size of the input. */
#define STACKS_ALLOWANCE_BYTES (256 * MiB)
#define STACKS_BYTES_PER_INPUT_BYTE 256

/* With PROFILE_MAY_THIN. An item's cost includes the copies that ordering and drawing it make. */
#define THINNED_PROFILE_BYTES (80 * MiB)
#define PEAK_BYTES_PER_ROW 160
#define PEAK_BYTES_PER_STACK 64
#define PEAK_BYTES_PER_FRAME 8
#define PEAK_BYTES_PER_CONTEXT 256

#define REFUSALS_MAX 8

enum item_table {
    TABLE_NONE,
    TABLE_TEXTS,
    TABLE_HOSTS, /* the name, then a name and a value for each label */
    TABLE_BINARIES,
    TABLE_FUNCTIONS,
    TABLE_FRAMES,
    TABLE_CONTEXTS,
    TABLE_COUNT,
};

struct binary_item {
    uint32_t path, name;
    union {
        struct build_id id;
        uint32_t id_words[6];
    };
};

struct function_item {
    uint32_t name, binary, kernel, jit, named, language;
};

struct frame_item {
    uint32_t function, binary, file, line, address_high, address_low, inlined;
};

struct context_item {
    uint32_t host, process, thread, cgroup, unit, container, pod, session, wait, waker;
    uint32_t pid, tid, cpu, waker_pid, is_wait, is_idle, is_estimate;
};

struct known_code {
    struct resolver_binary *binary; /* NULL unless it is a file */
    uint32_t item, name;            /* in TABLE_BINARIES and TABLE_TEXTS */
};

struct builder {
    pthread_mutex_t lock;
    struct resolver *resolver;
    unsigned dimensions;
    uint64_t stack_bytes_max;

    struct intern items[TABLE_COUNT];
    struct stack_table stacks;
    struct row_table rows;
    struct caller_sums callers;

    struct map codes; /* struct code -> struct known_code */
    struct pair_table places;
    struct runs frames; /* by place */
    /* Spares most addresses the work on texts: a code and the resolver's name -> a frame. */
    struct pair_table names;
    ARRAY(uint32_t) frames_by_name;
    struct map refusals; /* a set of pooled texts */
};

#define RANK_UNUSED UINT32_MAX

#define DIGIT_BITS 11
#define DIGIT_VALUES (1U << DIGIT_BITS)

/* How far ahead of a copy its source is fetched. */
#define PREFETCH_DISTANCE 8

/* Stacks and rows are the large tables, and one thread orders them, so that takes linear time. */
struct keyed {
    uint64_t key;
    uint32_t number;
};

typedef ARRAY(struct keyed) keyed_array;

static void sort_by_digit(const struct keyed *from, struct keyed *to, size_t count, unsigned shift)
{
    size_t starts[DIGIT_VALUES + 1] = {0};

    for (size_t i = 0; i < count; i++)
        starts[(from[i].key >> shift) % DIGIT_VALUES + 1]++;
    for (size_t digit = 1; digit < DIGIT_VALUES; digit++)
        starts[digit] += starts[digit - 1];
    for (size_t i = 0; i < count; i++)
        to[starts[(from[i].key >> shift) % DIGIT_VALUES]++] = from[i];
}

/* A radix sort, so equal keys keep their order. */
static void sort_by_key(keyed_array *keyed)
{
    size_t count = keyed->count;
    _cleanup_free_ struct keyed *spare = xcalloc(count, sizeof(*spare));
    uint64_t used_bits = 0;

    array_for_each (item, keyed)
        used_bits |= item->key;
    for (unsigned shift = 0; shift < 64; shift += DIGIT_BITS) {
        struct keyed *sorted = spare;

        if ((used_bits >> shift) % DIGIT_VALUES == 0)
            continue;
        sort_by_digit(keyed->items, sorted, count, shift);
        spare = keyed->items;
        keyed->items = sorted;
        keyed->capacity = count;
    }
}

/* Sets to 0 the FRAME_RANKS of the stacks whose STACK_RANKS are not RANK_UNUSED. */
static void mark_frames(const struct runs *stacks, const uint32_t *stack_ranks,
                        uint32_t *frame_ranks)
{
    for (size_t number = 0; number < stacks->ends.count; number++) {
        struct run stack = runs_at(stacks, number);

        if (stack_ranks[number] == RANK_UNUSED)
            continue;
        for (size_t i = 1; i < stack.count; i++)
            frame_ranks[stack.words[i]] = 0;
    }
}

/*
 * Fills in the profile's stacks with the used ones, and their STACK_RANKS. STACKS is spoilt. Any
 * order will do that follows from the contents, so it is that of their hashes.
 */
static void order_stacks(struct runs *stacks, const uint32_t *frame_ranks, uint32_t *stack_ranks,
                         struct profile *profile)
{
    _cleanup_(array_done) keyed_array keyed = {0};
    uint32_t *copy;

    for (uint32_t number = 0; number < stacks->ends.count; number++) {
        struct run stack = runs_at(stacks, number);

        if (stack_ranks[number] == RANK_UNUSED)
            continue;
        for (size_t i = 1; i < stack.count; i++)
            stack.words[i] = frame_ranks[stack.words[i]];
        array_push(&keyed, (struct keyed){stack_hash(stack).first, number});
    }
    sort_by_key(&keyed);
    /* Copied in that order, so that whoever goes through the rows reads memory in sequence. */
    copy = profile->stack_frames = xreallocarray(NULL, stacks->words.count + 1, sizeof(*copy));
    array_reserve(&profile->stacks, keyed.count);
    for (uint32_t rank = 0; rank < keyed.count; rank++) {
        struct run stack = runs_at(stacks, keyed.items[rank].number);

        if (rank + PREFETCH_DISTANCE < keyed.count)
            prefetch(runs_at(stacks, keyed.items[rank + PREFETCH_DISTANCE].number).words);
        stack_ranks[keyed.items[rank].number] = rank;
        array_push(&profile->stacks,
                   (struct profile_stack){copy, (uint32_t)stack.count - 1, stack.words[0]});
        copy = mempcpy(copy, stack.words + 1, (stack.count - 1) * sizeof(*copy));
    }
}

static bool have_same_key(const struct profile_row *a, const struct profile_row *b)
{
    return a->stack == b->stack && a->context == b->context && a->bucket == b->bucket;
}

/* Waits that begin in a bucket and those that go on in it become one row. */
static void append_row(struct profile *profile, const struct profile_row *row)
{
    struct profile_row *last = profile->rows.count ? array_last(&profile->rows) : NULL;

    if (!last || !have_same_key(last, row)) {
        array_push(&profile->rows, *row);
        return;
    }
    last->samples += row->samples;
    last->period += row->period;
    last->weight += row->weight;
    last->bucket_weight += row->bucket_weight;
}

static void order_rows(struct profile *profile)
{
    _cleanup_(array_done) keyed_array keyed = {0};
    _cleanup_free_ struct profile_row *rows = profile->rows.items;
    size_t count = profile->rows.count;

    array_reserve(&keyed, count);
    for (uint32_t i = 0; i < count; i++) {
        rows[i].bucket &= ~BUCKET_CONTINUED;
        array_push(&keyed, (struct keyed){(uint64_t)rows[i].context << 32 | rows[i].stack, i});
    }
    sort_by_key(&keyed);
    if (profile->bucket_count > 1) {
        array_for_each (item, &keyed)
            item->key = rows[item->number].bucket;
        sort_by_key(&keyed);
    }
    profile->rows.items = xcalloc(count, sizeof(*rows));
    profile->rows.capacity = count;
    profile->rows.count = 0;
    array_for_each (item, &keyed)
        append_row(profile, &rows[item->number]);
}

#define COLUMNS_MAX 11

/* Which table each word of an item refers to. The last column stands for all later words too. */
static const enum item_table references[TABLE_COUNT][COLUMNS_MAX] = {
    [TABLE_HOSTS] = {[0 ... COLUMNS_MAX - 1] = TABLE_TEXTS},
    [TABLE_BINARIES] = {TABLE_TEXTS, TABLE_TEXTS},
    [TABLE_FUNCTIONS] = {TABLE_TEXTS, TABLE_TEXTS},
    [TABLE_FRAMES] = {TABLE_FUNCTIONS, TABLE_BINARIES, TABLE_TEXTS},
    [TABLE_CONTEXTS] = {TABLE_HOSTS, [1 ... 9] = TABLE_TEXTS},
};

struct item {
    uint32_t *words; /* or a text */
    uint32_t size, number;
};

struct numbering {
    struct {
        uint32_t *ranks;          /* by old number: the new one, or RANK_UNUSED */
        ARRAY(struct item) items; /* by new number */
    } of[TABLE_COUNT];
    uint32_t *stack_ranks;
};

static void numbering_done(struct numbering *numbering)
{
    for (size_t i = 0; i < TABLE_COUNT; i++) {
        free(numbering->of[i].ranks);
        array_free(&numbering->of[i].items);
    }
    free(numbering->stack_ranks);
}

static enum item_table reference_of(enum item_table table, size_t column)
{
    return references[table][MIN(column, COLUMNS_MAX - 1)];
}

static size_t words_in(const struct item *item)
{
    return item->size / sizeof(uint32_t);
}

/* Lists the items that are marked as used, and marks those that they refer to. */
static void collect_used(const struct builder *builder, enum item_table table,
                         struct numbering *numbering)
{
    const struct intern *items = &builder->items[table];

    for (uint32_t number = 0; number < intern_count(items); number++) {
        /* Nothing is looked up any more, so the items may be changed in place. */
        struct item item = {(uint32_t *)intern_data(items, number),
                            (uint32_t)intern_size(items, number), number};

        if (numbering->of[table].ranks[number] == RANK_UNUSED && table != TABLE_HOSTS)
            continue;
        array_push(&numbering->of[table].items, item);
        for (size_t i = 0; i < words_in(&item); i++)
            if (reference_of(table, i) != TABLE_NONE)
                numbering->of[reference_of(table, i)].ranks[item.words[i]] = 0;
    }
}

static int compare_texts(const void *a, const void *b)
{
    return strcmp((const char *)((const struct item *)a)->words,
                  (const char *)((const struct item *)b)->words);
}

static int compare_words(const void *a, const void *b)
{
    const struct item *left = a, *right = b;

    for (size_t i = 0, count = MIN(words_in(left), words_in(right)); i < count; i++)
        if (left->words[i] != right->words[i])
            return COMPARE(left->words[i], right->words[i]);
    return COMPARE(left->size, right->size);
}

/* The tables that it refers to are ranked already. */
static void rank_items(enum item_table table, bool any_order, struct numbering *numbering)
{
    uint32_t rank = 0;

    array_for_each (item, &numbering->of[table].items)
        for (size_t i = 0; i < words_in(item); i++)
            if (reference_of(table, i) != TABLE_NONE)
                item->words[i] = numbering->of[reference_of(table, i)].ranks[item->words[i]];
    if (!any_order)
        array_sort(&numbering->of[table].items,
                   table == TABLE_TEXTS ? compare_texts : compare_words);
    array_for_each (item, &numbering->of[table].items)
        numbering->of[table].ranks[item->number] = rank++;
}

static uint32_t *all_unused(size_t count)
{
    return memset(xcalloc(count, sizeof(uint32_t)), 0xff, count * sizeof(uint32_t));
}

static void renumber(const struct builder *builder, const struct profile *profile, bool any_order,
                     struct numbering *numbering)
{
    for (enum item_table table = TABLE_NONE; table < TABLE_COUNT; table++)
        numbering->of[table].ranks = all_unused(intern_count(&builder->items[table]));
    numbering->stack_ranks = all_unused(builder->stacks.list.ends.count);
    array_for_each (row, &profile->rows) {
        numbering->stack_ranks[row->stack] = 0;
        numbering->of[TABLE_CONTEXTS].ranks[row->context] = 0;
    }
    mark_frames(&builder->stacks.list, numbering->stack_ranks, numbering->of[TABLE_FRAMES].ranks);
    array_for_each (caller, &profile->callers)
        numbering->of[TABLE_FRAMES].ranks[caller->frame] = 0;
    for (enum item_table table = TABLE_COUNT - 1; table > TABLE_NONE; table--)
        collect_used(builder, table, numbering);
    for (enum item_table table = TABLE_TEXTS; table < TABLE_COUNT; table++)
        rank_items(table, any_order, numbering);
}

static const char *text_at(const struct numbering *numbering, uint32_t rank)
{
    return (const char *)numbering->of[TABLE_TEXTS].items.items[rank].words;
}

static void fill_hosts(const struct numbering *numbering, struct profile *profile)
{
    array_for_each (item, &numbering->of[TABLE_HOSTS].items) {
        struct profile_host host = {.name = text_at(numbering, item->words[0])};

        for (size_t i = 1; i + 1 < words_in(item); i += 2)
            labels_set(&host.labels, text_at(numbering, item->words[i]),
                       text_at(numbering, item->words[i + 1]));
        array_push(&profile->hosts, host);
    }
}

static void fill_code(const struct numbering *numbering, struct profile *profile)
{
    array_for_each (item, &numbering->of[TABLE_BINARIES].items) {
        const struct binary_item *binary = (const void *)item->words;

        array_push(&profile->binaries,
                   (struct profile_binary){.path = text_at(numbering, binary->path),
                                           .name = text_at(numbering, binary->name),
                                           .id = binary->id,
                                           .start = UINT64_MAX});
    }
    array_for_each (item, &numbering->of[TABLE_FUNCTIONS].items) {
        const struct function_item *function = (const void *)item->words;

        array_push(&profile->functions,
                   (struct profile_function){text_at(numbering, function->name),
                                             text_at(numbering, function->binary), function->kernel,
                                             function->jit, function->named,
                                             (enum language)function->language});
    }
}

static void fill_frames(const struct numbering *numbering, struct profile *profile)
{
    array_for_each (item, &numbering->of[TABLE_FRAMES].items) {
        const struct frame_item *frame = (const void *)item->words;
        struct profile_binary *binary = &profile->binaries.items[frame->binary];
        uint64_t address = (uint64_t)frame->address_high << 32 | frame->address_low;

        array_push(&profile->frames, (struct profile_frame){frame->function, frame->binary, address,
                                                            text_at(numbering, frame->file),
                                                            frame->line, frame->inlined});
        binary->start = MIN(binary->start, address);
        binary->end = MAX(binary->end, address + (address < UINT64_MAX));
    }
}

static void fill_contexts(const struct numbering *numbering, bool by_host, struct profile *profile)
{
    array_for_each (item, &numbering->of[TABLE_CONTEXTS].items) {
        const struct context_item *context = (const void *)item->words;

        array_push(&profile->contexts,
                   (struct profile_context){
                       .pid = (int32_t)context->pid,
                       .tid = (int32_t)context->tid,
                       .cpu = (int32_t)context->cpu,
                       .process = text_at(numbering, context->process),
                       .thread = text_at(numbering, context->thread),
                       .cgroup = text_at(numbering, context->cgroup),
                       .unit = text_at(numbering, context->unit),
                       .container = text_at(numbering, context->container),
                       .pod = text_at(numbering, context->pod),
                       .host = by_host ? &profile->hosts.items[context->host] : NULL,
                       .session = text_at(numbering, context->session),
                       .is_wait = context->is_wait,
                       .is_idle = context->is_idle,
                       .is_estimate = context->is_estimate,
                       .wait = text_at(numbering, context->wait),
                       .waker = text_at(numbering, context->waker),
                       .waker_pid = (int32_t)context->waker_pid,
                   });
    }
}

static void count_frame(struct profile *profile, const struct profile_frame *frame,
                        uint64_t occurrences)
{
    profile->coverage.frames += occurrences;
    if (profile->functions.items[frame->function].named)
        return;
    profile->coverage.unnamed_frames += occurrences;
    profile->binaries.items[frame->binary].unnamed_frames += occurrences;
}

static void sum_up(struct profile *profile)
{
    _cleanup_free_ uint64_t *by_stack = xcalloc(profile->stacks.count, sizeof(*by_stack));
    _cleanup_free_ uint64_t *by_frame = xcalloc(profile->frames.count, sizeof(*by_frame));
    struct coverage *coverage = &profile->coverage;

    array_for_each (row, &profile->rows) {
        uint64_t samples = row->bucket & BUCKET_CONTINUED ? 0 : row->samples;

        by_stack[row->stack] += samples;
        coverage->samples += samples;
        coverage->period += row->period;
        coverage->weight += row->weight;
    }
    array_for_each (stack, &profile->stacks) {
        uint64_t samples = by_stack[stack - profile->stacks.items];

        coverage->truncated += stack->truncated ? samples : 0;
        for (uint32_t i = 0; i < stack->depth; i++)
            by_frame[stack->frames[i]] += samples;
    }
    array_for_each (caller, &profile->callers)
        by_frame[caller->frame] += caller->occurrences;
    for (size_t i = 0; i < profile->frames.count; i++)
        count_frame(profile, &profile->frames.items[i], by_frame[i]);
}

static void take_rows(struct row_table *rows, uint32_t event, struct profile *profile)
{
    array_reserve(&profile->rows, rows->count);
    for (const struct counted_row *row = NULL; (row = row_table_next(rows, row));)
        if (row->key.event == event)
            array_push(&profile->rows,
                       (struct profile_row){row->key.stack, row->key.context, row->key.bucket,
                                            row->sums.samples, row->sums.period, row->sums.weight,
                                            row->sums.bucket_weight});
    row_table_done(rows);
}

static void take_callers(const struct caller_sums *callers, uint32_t number,
                         struct profile *profile)
{
    const struct event_callers *event;

    if (number >= callers->by_event.count)
        return;
    event = &callers->by_event.items[number];
    for (uint32_t frame = 0; frame < event->by_frame.count; frame++) {
        const struct caller_sum *caller = &event->by_frame.items[frame];
        const struct row_sums *sums = &caller->sums;

        if (caller->occurrences)
            array_push(&profile->callers,
                       (struct profile_caller){frame,
                                               caller->distance,
                                               {0, 0, 0, sums->samples, sums->period, sums->weight,
                                                sums->bucket_weight},
                                               caller->occurrences});
    }
}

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
    for (size_t i = 0; i < TABLE_COUNT; i++)
        intern_done(&builder->items[i]);
    stack_table_done(&builder->stacks);
    row_table_done(&builder->rows);
    caller_sums_done(&builder->callers);
    map_for_each (slot, &builder->codes)
        free(slot->value);
    map_done(&builder->codes);
    pair_table_done(&builder->places);
    runs_done(&builder->frames);
    pair_table_done(&builder->names);
    array_free(&builder->frames_by_name);
    map_done(&builder->refusals);
    free(builder);
}

static uint32_t add_item(struct builder *builder, enum item_table table, const void *item,
                         size_t size)
{
    return intern_add(&builder->items[table], item, size);
}

static uint32_t add_text(struct builder *builder, const char *text)
{
    return intern_add_text(&builder->items[TABLE_TEXTS], text ? text : "");
}

/* The folders above a file change from one deploy to the next, but a package is its folder. */
static const char *source_name(const char *path)
{
    static const char *const roots[] = {"/node_modules/", "/site-packages/", "/dist-packages/"};
    const char *name = basename(path), *package = NULL;

    for (const char *at = path; (at = strchr(at, '/')); at++)
        for (size_t i = 0; i < ARRAY_SIZE(roots); i++)
            package = text_after_prefix(at, roots[i]) ?: package;
    if (package || text_after_prefix(path, "node:"))
        return package ?: path;
    if (streq(name, "__init__.py") && name > path)
        for (name--; name > path && name[-1] != '/';)
            name--;
    return name;
}

/* All of a language's code is one binary. */
static void know_runtime_code(struct builder *builder, const struct code *code,
                              struct known_code *known)
{
    struct binary_item item = {.id_words = {0}};
    char name[32];

    text_format(name, sizeof(name), RUNTIME_UNNAMED_FORMAT, language_name(code->language));
    item.path = item.name = add_text(builder, name);
    known->item = add_item(builder, TABLE_BINARIES, &item, sizeof(item));
    known->name = *code->path ? add_text(builder, source_name(code->path)) : item.name;
}

static const struct known_code *know_code(struct builder *builder, const struct code *code)
{
    struct known_code *known = map_get(&builder->codes, (uintptr_t)code);
    struct binary_item item = {.id_words = {0}};

    if (known)
        return known;
    known = xnew(struct known_code);
    map_put(&builder->codes, (uintptr_t)code, known);
    if (code->kind == CODE_RUNTIME) {
        know_runtime_code(builder, code, known);
        return known;
    }
    if (code->kind == CODE_FILE)
        known->binary = resolver_binary(
            builder->resolver, &(struct recorded_file){code->path, code->id, code->is_kernel,
                                                       code->is_from_this_host, code->inode});
    item.id = code->id;
    item.path =
        add_text(builder, text_after_prefix(code->path, KERNEL_NAME) ? KERNEL_NAME : code->path);
    item.name = known->name =
        add_text(builder, known->binary ? resolver_binary_name(known->binary) : code->path);
    known->item = add_item(builder, TABLE_BINARIES, &item, sizeof(item));
    return known;
}

static uint32_t add_frame(struct builder *builder, struct place place,
                          const struct known_code *known, const struct resolved_frame *resolved)
{
    uint64_t offset =
        known->binary && !place.code->is_kernel ? place.offset & ~OFFSET_AFTER_CALL : place.offset;
    uint64_t address =
        builder->dimensions & PROFILE_ADDRESSES && !place.code->language ? offset : 0;
    struct function_item function = {
        .name = add_text(builder, resolved->name),
        .binary = known->name,
        .kernel = place.code->is_kernel,
        .jit = !place.code->language && streq(place.code->path, JIT_NAME),
        .language = place.code->language,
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
    else if (place.code->kind == CODE_RUNTIME)
        frames[0] = (struct resolved_frame){
            .name = place.code->symbol
                        ?: text_format(unnamed, sizeof(unnamed), RUNTIME_UNNAMED_FORMAT,
                                       language_name(place.code->language)),
            .symbol = place.code->symbol,
            .source_file = place.code->path,
            .source_line = runtime_frame_line(place.offset),
            .is_inlined = place.offset & RUNTIME_FRAME_INLINED};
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

bool builder_name_places(struct builder *builder, struct partial_profile *partial, bool must_wait)
{
    if (partial->unnamed.count == 0)
        return true;
    if ((must_wait ? pthread_mutex_lock(&builder->lock) : pthread_mutex_trylock(&builder->lock)) !=
        0)
        return false;
    array_for_each (place, &partial->unnamed) {
        const struct place *ahead =
            place + MIN(PREFETCH_DISTANCE, array_last(&partial->unnamed) - place);
        uint32_t number =
            pair_table_add(&builder->places, (struct pair){(uintptr_t)place->code, place->offset});

        pair_table_prefetch(&builder->places, (struct pair){(uintptr_t)ahead->code, ahead->offset});
        if (number == builder->frames.ends.count)
            name_place(builder, *place);
        runs_add(&partial->frames, runs_at(&builder->frames, number));
    }
    pthread_mutex_unlock(&builder->lock);
    partial->unnamed.count = 0;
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

void builder_add_refusal(struct builder *builder, const char *refusal)
{
    SCOPED_LOCK(&builder->lock);
    map_put(&builder->refusals, (uintptr_t)refusal, (void *)refusal);
}

static void fill_refusals(const struct builder *builder, struct string_list *refusals)
{
    map_for_each (slot, &builder->refusals)
        string_list_add(refusals, slot->value);
    string_list_sort(refusals);
    while (refusals->count > REFUSALS_MAX)
        free(refusals->items[--refusals->count]);
}

static uint32_t add_context(struct builder *builder, const struct sample_context *context)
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
        .wait = add_text(builder, context->wait),
        .waker = add_text(builder, context->waker),
        .waker_pid = (uint32_t)context->waker_pid,
        .is_wait = context->is_wait,
        .is_idle = context->is_idle,
        .is_estimate = context->is_estimate,
        .pid = (uint32_t)context->pid,
        .tid = (uint32_t)context->tid,
        .cpu = context->cpu,
    };
    return add_item(builder, TABLE_CONTEXTS, &item, sizeof(item));
}

static void sum_callers(struct builder *builder, struct partial_profile *partial)
{
    struct caller_sums *callers = &builder->callers;
    _cleanup_(pair_table_done) struct pair_table groups = {0};

    callers->cuts_all = builder->dimensions & PROFILE_COUNT_FRAMES;
    callers->groups.count = 0;
    for (uint32_t i = 0; i < intern_count(&builder->items[TABLE_FRAMES]); i++) {
        const struct frame_item *frame = intern_data(&builder->items[TABLE_FRAMES], i);
        const struct function_item *function =
            intern_data(&builder->items[TABLE_FUNCTIONS], frame->function);
        /* As a table tells its rows apart. */
        struct pair group = {builder->dimensions & PROFILE_SUM_CALLERS_BY_BINARY ? 0
                                                                                 : function->name,
                             (uint64_t)function->binary << 32 | function->kernel};

        array_push(&callers->groups, pair_table_add(&groups, group));
    }
    caller_sums_take(callers, partial);
}

/* From counts alone, so that whether a profile fits does not depend on how the work was shared. */
static uint64_t peak_bytes(const struct builder *builder)
{
    const struct runs *stacks = &builder->stacks.list;

    return PEAK_BYTES_PER_ROW * builder->rows.count + PEAK_BYTES_PER_STACK * stacks->ends.count +
           PEAK_BYTES_PER_FRAME * stacks->words.count +
           PEAK_BYTES_PER_CONTEXT * (uint64_t)intern_count(&builder->items[TABLE_CONTEXTS]);
}

int builder_absorb(struct builder *builder, struct partial_profile *partial)
{
    _cleanup_free_ uint32_t *contexts =
        xcalloc(intern_count(&partial->contexts), sizeof(*contexts));
    _cleanup_free_ uint32_t *stacks = NULL;
    SCOPED_LOCK(&builder->lock);

    if (builder->dimensions &
        (PROFILE_SUM_CALLERS_BY_FUNCTION | PROFILE_SUM_CALLERS_BY_BINARY | PROFILE_COUNT_FRAMES))
        sum_callers(builder, partial);
    stacks = stack_table_absorb(&builder->stacks, &partial->stacks);
    if (stack_table_bytes(&builder->stacks) > builder->stack_bytes_max)
        return fail(
            -EFBIG,
            "the input has more distinct stacks than a real recording of its size can hold");
    for (uint32_t i = 0; i < intern_count(&partial->contexts); i++)
        contexts[i] = add_context(builder, intern_data(&partial->contexts, i));
    row_table_reserve(&builder->rows, MAX(builder->rows.count, partial->rows.count));
    for (const struct counted_row *row = NULL; (row = row_table_next(&partial->rows, row));) {
        struct counted_row merged = *row;

        merged.key.stack = stacks[row->key.stack];
        merged.key.context = contexts[row->key.context];
        row_table_add(&builder->rows, &merged);
    }
    return (builder->dimensions & PROFILE_MAY_THIN) && peak_bytes(builder) > THINNED_PROFILE_BYTES
               ? fail(-E2BIG, "the window has too many distinct stacks; take a shorter one")
               : 0;
}

void builder_finish(struct builder *builder, uint32_t event, bool any_order,
                    struct profile *profile)
{
    _cleanup_(numbering_done) struct numbering numbering = {0};

    pair_table_done(&builder->stacks.numbers);
    take_rows(&builder->rows, event, profile);
    take_callers(&builder->callers, event, profile);
    renumber(builder, profile, any_order, &numbering);
    fill_hosts(&numbering, profile);
    fill_code(&numbering, profile);
    fill_frames(&numbering, profile);
    order_stacks(&builder->stacks.list, numbering.of[TABLE_FRAMES].ranks, numbering.stack_ranks,
                 profile);
    stack_table_done(&builder->stacks);
    fill_contexts(&numbering, builder->dimensions & PROFILE_BY_HOST, profile);
    array_for_each (row, &profile->rows) {
        row->stack = numbering.stack_ranks[row->stack];
        row->context = numbering.of[TABLE_CONTEXTS].ranks[row->context];
    }
    array_for_each (caller, &profile->callers)
        caller->frame = numbering.of[TABLE_FRAMES].ranks[caller->frame];
    sum_up(profile); /* while the rows still have BUCKET_CONTINUED */
    order_rows(profile);
    fill_refusals(builder, &profile->coverage.refusals);
    profile->texts = builder->items[TABLE_TEXTS];
    builder->items[TABLE_TEXTS] = (struct intern){0};
}
