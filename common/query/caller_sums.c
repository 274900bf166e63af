#include "query/caller_sums.h"

void caller_sums_done(struct caller_sums *callers)
{
    array_for_each (event, &callers->by_event)
        array_free(&event->by_frame);
    array_free(&callers->by_event);
    array_free(&callers->groups);
}

static struct event_callers *callers_of(struct caller_sums *callers, uint32_t number)
{
    struct event_callers *event;

    while (callers->by_event.count <= number)
        array_push(&callers->by_event, (struct event_callers){0});
    event = &callers->by_event.items[number];
    while (event->by_frame.count < callers->groups.count)
        array_push(&event->by_frame, (struct caller_sum){.distance = UINT32_MAX});
    return event;
}

/* The first word of STACK is no frame. LAST_SEEN has the row that last counted for each group. */
static void add_callers(struct caller_sums *callers, const struct counted_row *row,
                        struct run stack, const struct counted_row **last_seen)
{
    struct event_callers *event = callers_of(callers, row->key.event);

    last_seen[callers->groups.items[stack.words[1]]] = row;
    for (uint32_t i = 2; i < stack.count; i++) {
        uint32_t group = callers->groups.items[stack.words[i]];
        struct caller_sum *caller = &event->by_frame.items[stack.words[i]];

        caller->occurrences += row->sums.samples;
        if (last_seen[group] == row)
            continue;
        last_seen[group] = row;
        caller->distance = MIN(caller->distance, i - 1);
        caller->sums.samples += row->sums.samples;
        caller->sums.period += row->sums.period;
        caller->sums.weight += row->sums.weight;
        caller->sums.bucket_weight += row->sums.bucket_weight;
    }
}

static void add_occurrences(struct caller_sums *callers, const struct counted_row *row,
                            struct run stack)
{
    struct event_callers *event = callers_of(callers, row->key.event);

    for (uint32_t i = 1; i < stack.count; i++)
        event->by_frame.items[stack.words[i]].occurrences += row->sums.samples;
}

void caller_sums_take(struct caller_sums *callers, struct partial_profile *partial)
{
    _cleanup_(stack_table_done) struct stack_table stacks = partial->stacks;
    _cleanup_(row_table_done) struct row_table rows = partial->rows;
    _cleanup_free_ const struct counted_row **last_seen = NULL;
    uint32_t last_group = 0;

    array_for_each (group, &callers->groups)
        last_group = MAX(last_group, *group);
    last_seen = xcalloc((size_t)last_group + 1, sizeof(*last_seen));
    partial->stacks = (struct stack_table){0};
    partial->rows = (struct row_table){0};
    for (const struct counted_row *row = NULL; (row = row_table_next(&rows, row));) {
        const struct sample_context *context = intern_data(&partial->contexts, row->key.context);
        struct run stack = runs_at(&stacks.list, row->key.stack);
        struct counted_row cut = *row;

        if (callers->cuts_all) {
            add_occurrences(callers, row, stack);
            stack.count = 1;
        } else if (!context->is_wait && stack.count > 2) {
            add_callers(callers, row, stack, last_seen);
            stack.count = 2;
        }
        cut.key.stack = stack_table_add(&partial->stacks, stack, stack_hash(stack));
        row_table_add(&partial->rows, &cut);
    }
}
