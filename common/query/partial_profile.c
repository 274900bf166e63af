#include "query/partial_profile.h"

/* Of an entry in any of the tables, with its share of the free slots. */
#define BYTES_PER_ITEM 64

/* So many samples are hashed before the first is looked up, and their cache misses overlap. */
#define GROUP_SIZE 16

void tally_done(struct tally *tally)
{
    pair_table_done(&tally->place_numbers);
    array_free(&tally->unnamed);
    runs_done(&tally->frames);
    intern_done(&tally->contexts);
    array_free(&tally->waiting);
    array_free(&tally->waiting_places);
    stacks_done(&tally->stacks);
    row_table_done(&tally->rows);
}

uint32_t tally_number_place(struct tally *tally, struct place place)
{
    uint32_t known = tally->place_numbers.count;
    uint32_t number =
        pair_table_add(&tally->place_numbers, (struct pair){(uintptr_t)place.code, place.offset});

    if (number == known)
        array_push(&tally->unnamed, place);
    return number;
}

uint32_t *tally_put_aside(struct tally *tally, const struct waiting_sample *sample)
{
    size_t first = tally->waiting_places.count;

    array_push(&tally->waiting, *sample);
    if (first + sample->depth >= tally->waiting_places.capacity)
        array_reserve(&tally->waiting_places, first + sample->depth + 1);
    tally->waiting_places.count += sample->depth;
    return tally->waiting_places.items + first;
}

static void add_stack(const struct tally *tally, const struct waiting_sample *sample,
                      size_t first_place, struct runs *to)
{
    array_push(&to->words, sample->truncated);
    for (uint32_t i = 0; i < sample->depth; i++) {
        struct run frames = runs_at(&tally->frames, tally->waiting_places.items[first_place + i]);

        for (size_t j = 0; j < frames.count; j++)
            array_push(&to->words, frames.words[j]);
    }
    runs_close(to);
}

static void count_group(struct tally *tally, struct waiting_sample *samples,
                        const struct runs *stacks)
{
    size_t count = MIN(stacks->ends.count, GROUP_SIZE);
    struct pair hashes[GROUP_SIZE];

    for (size_t i = 0; i < count; i++) {
        hashes[i] = stack_hash(runs_at(stacks, i));
        pair_table_prefetch(&tally->stacks.numbers, hashes[i]);
    }
    for (size_t i = 0; i < count; i++) {
        samples[i].row.key.stack = stacks_add(&tally->stacks, runs_at(stacks, i), hashes[i]);
        row_table_prefetch(&tally->rows, &samples[i].row.key);
    }
    for (size_t i = 0; i < count; i++)
        row_table_add(&tally->rows, &samples[i].row);
}

void tally_settle(struct tally *tally)
{
    _cleanup_(runs_done) struct runs stacks = {0};
    size_t place = 0;

    for (size_t first = 0; first < tally->waiting.count; first += GROUP_SIZE) {
        struct waiting_sample *samples = &tally->waiting.items[first];

        stacks.words.count = stacks.ends.count = 0;
        for (size_t i = 0; i < MIN(GROUP_SIZE, tally->waiting.count - first); i++) {
            add_stack(tally, &samples[i], place, &stacks);
            place += samples[i].depth;
        }
        count_group(tally, samples, &stacks);
    }
    tally->waiting.count = tally->waiting_places.count = 0;
}

size_t tally_waiting_bytes(const struct tally *tally)
{
    return tally->waiting.count * sizeof(struct waiting_sample) +
           tally->waiting_places.count * sizeof(uint32_t);
}

size_t tally_counted_bytes(const struct tally *tally)
{
    size_t items = tally->rows.count + tally->place_numbers.count + intern_count(&tally->contexts);

    return stacks_bytes(&tally->stacks) + BYTES_PER_ITEM * items;
}
