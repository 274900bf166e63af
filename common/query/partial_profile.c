#include "query/partial_profile.h"

/* Of an entry in any of the tables, with its share of the free slots. */
#define BYTES_PER_ITEM 64

/* So many samples are hashed before the first is looked up, and their cache misses overlap. */
#define GROUP_SIZE 16

void partial_profile_done(struct partial_profile *partial)
{
    pair_table_done(&partial->place_numbers);
    array_free(&partial->unnamed);
    runs_done(&partial->frames);
    intern_done(&partial->contexts);
    array_free(&partial->waiting);
    array_free(&partial->waiting_places);
    stack_table_done(&partial->stacks);
    row_table_done(&partial->rows);
}

uint32_t partial_profile_number_place(struct partial_profile *partial, struct place place)
{
    uint32_t known = partial->place_numbers.count;
    uint32_t number =
        pair_table_add(&partial->place_numbers, (struct pair){(uintptr_t)place.code, place.offset});

    if (number == known)
        array_push(&partial->unnamed, place);
    return number;
}

uint32_t *partial_profile_defer(struct partial_profile *partial,
                                const struct waiting_sample *sample)
{
    size_t first = partial->waiting_places.count;

    array_push(&partial->waiting, *sample);
    if (first + sample->depth >= partial->waiting_places.capacity)
        array_reserve(&partial->waiting_places, first + sample->depth + 1);
    partial->waiting_places.count += sample->depth;
    return partial->waiting_places.items + first;
}

static void add_stack(const struct partial_profile *partial, const struct waiting_sample *sample,
                      size_t first_place, struct runs *to)
{
    array_push(&to->words, sample->truncated);
    for (uint32_t i = 0; i < sample->depth; i++) {
        struct run frames =
            runs_at(&partial->frames, partial->waiting_places.items[first_place + i]);

        for (size_t j = 0; j < frames.count; j++)
            array_push(&to->words, frames.words[j]);
    }
    runs_close(to);
}

static void count_group(struct partial_profile *partial, struct waiting_sample *samples,
                        const struct runs *stacks)
{
    size_t count = MIN(stacks->ends.count, GROUP_SIZE);
    struct pair hashes[GROUP_SIZE];

    for (size_t i = 0; i < count; i++) {
        hashes[i] = stack_hash(runs_at(stacks, i));
        pair_table_prefetch(&partial->stacks.numbers, hashes[i]);
    }
    for (size_t i = 0; i < count; i++) {
        samples[i].row.key.stack = stack_table_add(&partial->stacks, runs_at(stacks, i), hashes[i]);
        row_table_prefetch(&partial->rows, &samples[i].row.key);
    }
    for (size_t i = 0; i < count; i++)
        row_table_add(&partial->rows, &samples[i].row);
}

void partial_profile_count_waiting(struct partial_profile *partial)
{
    _cleanup_(runs_done) struct runs stacks = {0};
    size_t place = 0;

    for (size_t first = 0; first < partial->waiting.count; first += GROUP_SIZE) {
        struct waiting_sample *samples = &partial->waiting.items[first];

        stacks.words.count = stacks.ends.count = 0;
        for (size_t i = 0; i < MIN(GROUP_SIZE, partial->waiting.count - first); i++) {
            add_stack(partial, &samples[i], place, &stacks);
            place += samples[i].depth;
        }
        count_group(partial, samples, &stacks);
    }
    partial->waiting.count = partial->waiting_places.count = 0;
}

size_t partial_profile_waiting_bytes(const struct partial_profile *partial)
{
    return partial->waiting.count * sizeof(struct waiting_sample) +
           partial->waiting_places.count * sizeof(uint32_t);
}

size_t partial_profile_counted_bytes(const struct partial_profile *partial)
{
    size_t items =
        partial->rows.count + partial->place_numbers.count + intern_count(&partial->contexts);

    return stack_table_bytes(&partial->stacks) + BYTES_PER_ITEM * items;
}
