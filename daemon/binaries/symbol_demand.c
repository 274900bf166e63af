#include "binaries/symbol_demand.h"

#include "base/thread.h"

#include <string.h>

/*
 * Each growth reads all of the binary's symbols again. It counts as the file's size, or as the
 * least, which stands for the write; beyond the most, the entry is saved in full. A larger file
 * than that cannot be kept for a second reading (see holds.h).
 */
#define GROWTH_COST_MIN (4 * MiB)
#define GROWTH_COST_MAX (128 * MiB)

/* For the `sampled` of every binary. Those in lasting use soon stop taking it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static bool add_offset(struct binary *binary, uint64_t offset)
{
    size_t low = 0, high = binary->sampled.count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (binary->sampled.items[middle] == offset)
            return false;
        if (binary->sampled.items[middle] < offset)
            low = middle + 1;
        else
            high = middle;
    }
    if (offset > UINT32_MAX || binary->sampled.count == SAMPLED_OFFSETS_MAX)
        return !atomic_exchange(&binary->wants_all_symbols, true);
    array_push(&binary->sampled, 0);
    memmove(binary->sampled.items + low + 1, binary->sampled.items + low,
            (binary->sampled.count - 1 - low) * sizeof(uint32_t));
    binary->sampled.items[low] = (uint32_t)offset;
    return true;
}

bool symbol_demand_add(struct binary *binary, const uint64_t *offsets, size_t count)
{
    SCOPED_LOCK(&lock);
    bool has_new = false;

    for (size_t i = 0; i < count; i++)
        has_new |= add_offset(binary, offsets[i]);
    if (has_new)
        binary->wants_more_symbols = true;
    return has_new;
}

bool symbol_demand_take(struct binary *binary, struct sampled_offsets *ret)
{
    const struct build *build = binary->build;
    SCOPED_LOCK(&lock);

    binary->wants_more_symbols = false;
    ret->count = 0;
    array_for_each (offset, &binary->sampled)
        ret->items[ret->count++] = *offset;
    return !binary->wants_all_symbols && !build->has_all_symbols &&
           build->symbol_cost + binary->version.size <= GROWTH_COST_MAX;
}

void symbol_demand_settle(struct binary *binary, const struct symbols_saved *saved)
{
    SCOPED_LOCK(&lock);

    if (saved->was_parsed)
        binary->build->symbol_cost += MAX(binary->version.size, GROWTH_COST_MIN);
    if (saved->is_partial)
        return;
    binary->build->has_all_symbols = true;
    array_free(&binary->sampled);
}
