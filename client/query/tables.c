#include "query/tables.h"

#include <string.h>

#define UNUSED UINT32_MAX
#define COLUMNS_MAX 10

/* Which table each word of an item refers to. The last column stands for all later words too. */
static const enum table references[TABLE_COUNT][COLUMNS_MAX] = {
    [TABLE_HOSTS] = {[0 ... COLUMNS_MAX - 1] = TABLE_TEXTS},
    [TABLE_BINARIES] = {TABLE_TEXTS, TABLE_TEXTS},
    [TABLE_FUNCTIONS] = {TABLE_TEXTS, TABLE_TEXTS},
    [TABLE_FRAMES] = {TABLE_FUNCTIONS, TABLE_BINARIES, TABLE_TEXTS},
    [TABLE_STACKS] = {[1 ... COLUMNS_MAX - 1] = TABLE_FRAMES},
    [TABLE_CONTEXTS] = {TABLE_HOSTS, [1 ... 6] = TABLE_TEXTS},
};

struct item {
    uint32_t *words; /* or a text */
    uint32_t size, number;
};

struct numbering {
    struct {
        uint32_t *ranks;          /* by old number: the new one, or UNUSED */
        ARRAY(struct item) items; /* by new number */
    } of[TABLE_COUNT];
};

void tables_done(struct tables *tables)
{
    for (size_t i = 0; i < TABLE_COUNT; i++)
        intern_done(&tables->items[i]);
    row_table_done(&tables->rows);
}

static void numbering_done(struct numbering *numbering)
{
    for (size_t i = 0; i < TABLE_COUNT; i++) {
        free(numbering->of[i].ranks);
        array_free(&numbering->of[i].items);
    }
}

static enum table reference_of(enum table table, size_t column)
{
    return references[table][MIN(column, COLUMNS_MAX - 1)];
}

static size_t words_in(const struct item *item)
{
    return item->size / sizeof(uint32_t);
}

/* Lists the items that are marked as used, and marks those that they refer to. */
static void collect_used(const struct tables *tables, enum table table, struct numbering *numbering)
{
    const struct intern *items = &tables->items[table];

    for (uint32_t number = 0; number < intern_count(items); number++) {
        /* Nothing is looked up any more, so the items may be changed in place. */
        struct item item = {(uint32_t *)intern_data(items, number),
                            (uint32_t)intern_size(items, number), number};

        if (numbering->of[table].ranks[number] == UNUSED && table != TABLE_HOSTS)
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
static void rank_items(enum table table, struct numbering *numbering)
{
    uint32_t rank = 0;

    array_for_each (item, &numbering->of[table].items)
        for (size_t i = 0; i < words_in(item); i++)
            if (reference_of(table, i) != TABLE_NONE)
                item->words[i] = numbering->of[reference_of(table, i)].ranks[item->words[i]];
    array_sort(&numbering->of[table].items, table == TABLE_TEXTS ? compare_texts : compare_words);
    array_for_each (item, &numbering->of[table].items)
        numbering->of[table].ranks[item->number] = rank++;
}

static void renumber(const struct tables *tables, const struct profile *profile,
                     struct numbering *numbering)
{
    for (enum table table = TABLE_NONE; table < TABLE_COUNT; table++) {
        size_t size = intern_count(&tables->items[table]) * sizeof(uint32_t);

        numbering->of[table].ranks = memset(xmalloc(size), 0xff, size);
    }
    array_for_each (row, &profile->rows) {
        numbering->of[TABLE_STACKS].ranks[row->stack] = 0;
        numbering->of[TABLE_CONTEXTS].ranks[row->context] = 0;
    }
    for (enum table table = TABLE_COUNT - 1; table > TABLE_NONE; table--)
        collect_used(tables, table, numbering);
    for (enum table table = TABLE_TEXTS; table < TABLE_COUNT; table++)
        rank_items(table, numbering);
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
                                             function->jit, function->named});
    }
}

static void fill_stacks(const struct numbering *numbering, struct profile *profile)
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
    array_for_each (item, &numbering->of[TABLE_STACKS].items)
        array_push(
            &profile->stacks,
            (struct profile_stack){item->words + 1, (uint32_t)words_in(item) - 1, item->words[0]});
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
                   });
    }
}

static int compare_rows(const void *a, const void *b)
{
    const struct profile_row *left = a, *right = b;

    if (left->bucket != right->bucket)
        return COMPARE(left->bucket, right->bucket);
    return left->context != right->context ? COMPARE(left->context, right->context)
                                           : COMPARE(left->stack, right->stack);
}

static void sum_up(struct profile *profile)
{
    _cleanup_free_ uint64_t *by_stack = xcalloc(profile->stacks.count, sizeof(*by_stack));
    struct coverage *coverage = &profile->coverage;

    array_for_each (row, &profile->rows) {
        by_stack[row->stack] += row->samples;
        coverage->samples += row->samples;
        coverage->period += row->period;
        coverage->cpu_ns += row->cpu_ns;
    }
    array_for_each (stack, &profile->stacks) {
        uint64_t samples = by_stack[stack - profile->stacks.items];

        coverage->truncated += stack->truncated ? samples : 0;
        coverage->frames += samples * stack->depth;
        for (uint32_t i = 0; i < stack->depth; i++)
            if (!profile->functions.items[profile->frames.items[stack->frames[i]].function].named)
                coverage->unnamed_frames += samples;
    }
}

static void take_rows(struct row_table *rows, uint32_t event, struct profile *profile)
{
    array_reserve(&profile->rows, rows->count);
    for (const struct row *row = NULL; (row = row_table_next(rows, row));)
        if (row->key.event == event)
            array_push(&profile->rows,
                       (struct profile_row){row->key.stack, row->key.context, row->key.bucket,
                                            row->sums.samples, row->sums.period, row->sums.cpu_ns});
    row_table_done(rows);
}

void tables_finish(struct tables *tables, uint32_t event, bool by_host, struct profile *profile)
{
    _cleanup_(numbering_done) struct numbering numbering = {0};

    take_rows(&tables->rows, event, profile);
    renumber(tables, profile, &numbering);
    fill_hosts(&numbering, profile);
    fill_code(&numbering, profile);
    fill_stacks(&numbering, profile);
    fill_contexts(&numbering, by_host, profile);
    array_for_each (row, &profile->rows) {
        row->stack = numbering.of[TABLE_STACKS].ranks[row->stack];
        row->context = numbering.of[TABLE_CONTEXTS].ranks[row->context];
    }
    array_sort(&profile->rows, compare_rows);
    sum_up(profile);
    profile->texts = tables->items[TABLE_TEXTS];
    profile->stack_frames = tables->items[TABLE_STACKS];
    tables->items[TABLE_TEXTS] = tables->items[TABLE_STACKS] = (struct intern){0};
}

void profile_free(struct profile *profile)
{
    if (!profile)
        return;
    array_free(&profile->coverage.recorded);
    gaps_done(&profile->coverage.gaps);
    array_free(&profile->events);
    array_for_each (host, &profile->hosts)
        labels_done(&host->labels);
    array_free(&profile->hosts);
    array_free(&profile->binaries);
    array_free(&profile->functions);
    array_free(&profile->frames);
    array_free(&profile->stacks);
    array_free(&profile->contexts);
    array_free(&profile->rows);
    intern_done(&profile->texts);
    intern_done(&profile->event_names);
    intern_done(&profile->stack_frames);
    free(profile);
}
