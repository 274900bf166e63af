#include "query/packed_samples.h"

#include "base/error.h"

void packed_samples_done(struct packed_samples *samples)
{
    array_free(&samples->spaces);
    buffer_done(&samples->bytes);
}

void packed_samples_begin(struct packed_samples *samples, const struct block *block,
                          const struct events *events, bool with_addresses)
{
    samples->block = block;
    samples->events = events;
    samples->with_addresses = with_addresses;
    samples->n_varying = 0;
    array_reserve(&samples->spaces, block->tree.leaves.count + 1);
    for (uint32_t i = 0; i < block->tree.leaves.count; i++)
        samples->spaces.items[i] = stack_tree_leaf(&block->tree, i)->space;
    for (size_t i = 0; i < block->n_fields; i++)
        if (block->fields[i].values.count)
            samples->varying[samples->n_varying++] = block->fields[i].values.items;
    for (size_t i = 0; i < PACKED_FORMS; i++)
        samples->forms[i].space = 0;
}

int packed_samples_record(struct packed_samples *samples, uint32_t number, struct cursor *ret)
{
    samples->bytes.size = 0;
    if (!block_append_sample(samples->block, number, false, &samples->bytes))
        return fail(-EBADMSG, "a sample is malformed");
    *ret = cursor_over(samples->bytes.data, samples->bytes.size);
    return 0;
}

static int parse(struct packed_samples *samples, uint32_t number, struct parsed_sample *ret)
{
    struct raw_record record;
    struct cursor bytes;
    int r = packed_samples_record(samples, number, &bytes);

    if (r >= 0)
        r = raw_record_next(&bytes, &record);
    return r < 0 ? r : parse_sample(samples->events, &record, ret);
}

int packed_samples_get(struct packed_samples *samples, uint32_t number,
                       const struct parsed_sample **ret)
{
    const struct block *block = samples->block;
    uint8_t space = packed_samples_space(samples, number);
    uint64_t task = block->tasks.items[block->threads.items[number]], hash = space;
    size_t count = MIN(samples->n_varying, PACKED_VARYING_MAX);
    struct packed_form *form;
    uint32_t differences;

    for (size_t i = 0; i < count; i++)
        hash = hash * 31 + samples->varying[i][number];
    form = &samples->forms[hash_u64(hash) % PACKED_FORMS];
    differences = (form->space != space + 1) | (count < samples->n_varying);
    for (size_t i = 0; i < count; i++)
        differences |= form->values[i] ^ samples->varying[i][number];
    if (differences) {
        struct parsed_sample parsed;
        int r = parse(samples, number, &parsed);

        if (r < 0)
            return r;
        form->space = space + 1;
        form->parsed = (struct parsed_sample){.event = parsed.event,
                                              .period = parsed.period,
                                              .cgroup = parsed.cgroup,
                                              .cpu = parsed.cpu,
                                              .mode = parsed.mode};
        for (size_t i = 0; i < count; i++)
            form->values[i] = samples->varying[i][number];
    }
    if (samples->with_addresses)
        form->parsed.ip = stack_tree_leaf(&block->tree, block->stacks.items[number])->address;
    form->parsed.pid = (int32_t)task;
    form->parsed.tid = (int32_t)(task >> 32);
    form->parsed.time = block->times.items[number];
    *ret = &form->parsed;
    return 0;
}
