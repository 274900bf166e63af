#include "query/tables.h"

#include "query/canonical.h"

#include <string.h>
#define COLUMNS_MAX 10

/* Which table each word of an item refers to. The last column stands for all later words too. */
static const enum table references[TABLE_COUNT][COLUMNS_MAX] = {
    [TABLE_HOSTS] = {[0 ... COLUMNS_MAX - 1] = TABLE_TEXTS},
    [TABLE_BINARIES] = {TABLE_TEXTS, TABLE_TEXTS},
    [TABLE_FUNCTIONS] = {TABLE_TEXTS, TABLE_TEXTS},
    [TABLE_FRAMES] = {TABLE_FUNCTIONS, TABLE_BINARIES, TABLE_TEXTS},
    [TABLE_CONTEXTS] = {TABLE_HOSTS, [1 ... 7] = TABLE_TEXTS},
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

void tables_done(struct tables *tables)
{
    for (size_t i = 0; i < TABLE_COUNT; i++)
        intern_done(&tables->items[i]);
    stacks_done(&tables->stacks);
    row_table_done(&tables->rows);
}

static void numbering_done(struct numbering *numbering)
{
    for (size_t i = 0; i < TABLE_COUNT; i++) {
        free(numbering->of[i].ranks);
        array_free(&numbering->of[i].items);
    }
    free(numbering->stack_ranks);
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
static void rank_items(enum table table, bool keeps_order, struct numbering *numbering)
{
    uint32_t rank = 0;

    array_for_each (item, &numbering->of[table].items)
        for (size_t i = 0; i < words_in(item); i++)
            if (reference_of(table, i) != TABLE_NONE)
                item->words[i] = numbering->of[reference_of(table, i)].ranks[item->words[i]];
    if (!keeps_order)
        array_sort(&numbering->of[table].items,
                   table == TABLE_TEXTS ? compare_texts : compare_words);
    array_for_each (item, &numbering->of[table].items)
        numbering->of[table].ranks[item->number] = rank++;
}

static uint32_t *all_unused(size_t count)
{
    return memset(xcalloc(count, sizeof(uint32_t)), 0xff, count * sizeof(uint32_t));
}

static void renumber(const struct tables *tables, const struct profile *profile,
                     struct numbering *numbering)
{
    for (enum table table = TABLE_NONE; table < TABLE_COUNT; table++)
        numbering->of[table].ranks = all_unused(intern_count(&tables->items[table]));
    numbering->stack_ranks = all_unused(tables->stacks.list.ends.count);
    array_for_each (row, &profile->rows) {
        numbering->stack_ranks[row->stack] = 0;
        numbering->of[TABLE_CONTEXTS].ranks[row->context] = 0;
    }
    canonical_mark_frames(&tables->stacks.list, numbering->stack_ranks,
                          numbering->of[TABLE_FRAMES].ranks);
    for (enum table table = TABLE_COUNT - 1; table > TABLE_NONE; table--)
        collect_used(tables, table, numbering);
    for (enum table table = TABLE_TEXTS; table < TABLE_COUNT; table++)
        rank_items(table, tables->keeps_order, numbering);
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
                   });
    }
}

static void sum_up(struct profile *profile)
{
    _cleanup_free_ uint64_t *by_stack = xcalloc(profile->stacks.count, sizeof(*by_stack));
    _cleanup_free_ bool *is_unnamed = xcalloc(profile->frames.count, sizeof(*is_unnamed));
    struct coverage *coverage = &profile->coverage;

    for (size_t i = 0; i < profile->frames.count; i++)
        is_unnamed[i] = !profile->functions.items[profile->frames.items[i].function].named;
    array_for_each (row, &profile->rows) {
        by_stack[row->stack] += row->samples;
        coverage->samples += row->samples;
        coverage->period += row->period;
        coverage->weight += row->weight;
    }
    array_for_each (stack, &profile->stacks) {
        uint64_t samples = by_stack[stack - profile->stacks.items], unnamed = 0;

        coverage->truncated += stack->truncated ? samples : 0;
        coverage->frames += samples * stack->depth;
        for (uint32_t i = 0; i < stack->depth; i++)
            unnamed += is_unnamed[stack->frames[i]];
        coverage->unnamed_frames += samples * unnamed;
    }
}

static void take_rows(struct row_table *rows, uint32_t event, struct profile *profile)
{
    array_reserve(&profile->rows, rows->count);
    for (const struct row *row = NULL; (row = row_table_next(rows, row));)
        if (row->key.event == event)
            array_push(&profile->rows,
                       (struct profile_row){row->key.stack, row->key.context, row->key.bucket,
                                            row->sums.samples, row->sums.period, row->sums.weight,
                                            row->sums.bucket_weight});
    row_table_done(rows);
}

void tables_finish(struct tables *tables, uint32_t event, bool by_host, struct profile *profile)
{
    _cleanup_(numbering_done) struct numbering numbering = {0};

    pair_table_done(&tables->stacks.numbers);
    take_rows(&tables->rows, event, profile);
    renumber(tables, profile, &numbering);
    fill_hosts(&numbering, profile);
    fill_code(&numbering, profile);
    fill_frames(&numbering, profile);
    canonical_order_stacks(&tables->stacks.list, numbering.of[TABLE_FRAMES].ranks,
                           numbering.stack_ranks, profile);
    stacks_done(&tables->stacks);
    fill_contexts(&numbering, by_host, profile);
    array_for_each (row, &profile->rows) {
        row->stack = numbering.stack_ranks[row->stack];
        row->context = numbering.of[TABLE_CONTEXTS].ranks[row->context];
    }
    canonical_order_rows(profile);
    sum_up(profile);
    profile->texts = tables->items[TABLE_TEXTS];
    tables->items[TABLE_TEXTS] = (struct intern){0};
}

void profile_free(struct profile *profile)
{
    if (!profile)
        return;
    array_free(&profile->coverage.recorded.list);
    map_done(&profile->coverage.blind_buckets);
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
    free(profile->stack_frames);
    free(profile);
}
