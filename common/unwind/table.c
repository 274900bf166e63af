#include "unwind/table.h"

#include "base/alloc.h"
#include "base/cursor.h"
#include "base/error.h"
#include "unwind/layout.h"

#include <stdatomic.h>

#define BLOCKS_PER_SLICE 2

struct unwind_table {
    uint64_t serial;
    struct unwind_pages *pages;
    /* The file in slices of 2^slice_bits bytes: the block in which each begins, and the last. */
    uint32_t *slices;
    size_t slice_count;
    unsigned slice_bits;
    const struct unwind_rule *rules;
    const uint32_t *starts;
    const uint8_t *blocks;
    struct table_header header;
    void *bytes;
    size_t size;
};

static bool rule_is_valid(const struct unwind_rule *rule)
{
    return rule->kind < RULE_KIND_COUNT && rule->base < REGISTER_COUNT &&
           (rule->kind != RULE_RETURN_IN_REGISTER || rule->extra < REGISTER_COUNT);
}

/* Rows need no check: a look-up cannot leave its block by more than the tail. */
static bool parse(struct unwind_table *table)
{
    struct cursor cursor = cursor_over(table->bytes, table->size);
    struct table_header *header = &table->header;

    cursor_copy(&cursor, header, sizeof(*header));
    table->rules = cursor_take_array(&cursor, header->rule_count, sizeof(*table->rules));
    table->starts = cursor_take_array(&cursor, header->block_count, sizeof(*table->starts));
    table->blocks = cursor_take_array(&cursor, header->block_count, TABLE_BLOCK_BYTES);
    if (cursor.overrun || cursor.left != TABLE_TAIL_BYTES || header->rule_count > TABLE_RULES_MAX)
        return false;
    for (uint32_t i = 0; i < header->rule_count; i++)
        if (!rule_is_valid(&table->rules[i]))
            return false;
    for (uint32_t i = 1; i < header->block_count; i++)
        if (table->starts[i] <= table->starts[i - 1])
            return false;
    return !header->block_count || table->starts[0] == 0;
}

static void make_slices(struct unwind_table *table)
{
    uint32_t blocks = table->header.block_count, block = 0;
    uint64_t last_start = table->starts[blocks - 1];

    while (last_start >> table->slice_bits > blocks / BLOCKS_PER_SLICE)
        table->slice_bits++;
    table->slice_count = (last_start >> table->slice_bits) + 1;
    table->slices = xcalloc(table->slice_count + 1, sizeof(*table->slices));
    for (uint64_t slice = 0; slice <= table->slice_count; slice++) {
        while (block + 1 < blocks && table->starts[block + 1] <= slice << table->slice_bits)
            block++;
        table->slices[slice] = block;
    }
}

int unwind_table_adopt(void *bytes, size_t size, struct unwind_table **ret)
{
    static _Atomic uint64_t tables_made;
    _cleanup_(unwind_table_freep) struct unwind_table *table = xnew(struct unwind_table);

    table->serial = ++tables_made;
    table->bytes = bytes;
    table->size = size;
    if (size > UNWIND_TABLE_MAX_BYTES || !parse(table))
        return fail(-EBADMSG, "the unwind table is malformed");
    if (table->header.block_count)
        make_slices(table);
    *ret = take_ptr(&table);
    return 0;
}

void unwind_table_set_pages(struct unwind_table *table, const struct unwind_pages *pages)
{
    table->pages = xmemdup(pages, sizeof(*pages));
}

const struct unwind_pages *unwind_table_pages(const struct unwind_table *table)
{
    return table->pages;
}

bool unwind_table_covers(const struct unwind_table *table, uint64_t file_offset)
{
    return !table->pages || unwind_pages_meet(table->pages, file_offset, file_offset + 1);
}

void unwind_table_free(struct unwind_table *table)
{
    if (!table)
        return;
    free(table->pages);
    free(table->slices);
    free(table->bytes);
    free(table);
}

size_t unwind_table_size(const struct unwind_table *table)
{
    return sizeof(*table) + table->size + (table->slice_count + 1) * sizeof(*table->slices) +
           (table->pages ? sizeof(*table->pages) : 0);
}

uint64_t unwind_table_serial(const struct unwind_table *table)
{
    return table->serial;
}

static inline uint64_t read_number(const uint8_t **at)
{
    uint8_t byte = *(*at)++;
    uint64_t value = byte & 0x7f;

    for (unsigned i = 1; (byte & 0x80) && i < TABLE_NUMBER_MAX_BYTES; i++) {
        byte = *(*at)++;
        value |= (uint64_t)(byte & 0x7f) << (7 * i);
    }
    return value;
}

const struct unwind_rule *unwind_table_find(const struct unwind_table *table, uint64_t file_offset)
{
    static const struct unwind_rule none = {.kind = RULE_NONE};

    if (!table->slice_count)
        return &none;

    const uint32_t *slice =
        &table->slices[MIN(file_offset >> table->slice_bits, table->slice_count - 1)];
    const uint32_t *start = &table->starts[slice[0]];
    /* Without a branch on the comparison, which no predictor could learn. */
    for (size_t count = slice[1] - slice[0] + 1; count > 1; count -= count / 2)
        start += start[count / 2] <= file_offset ? count / 2 : 0;

    const uint8_t *at = table->blocks + (size_t)(start - table->starts) * TABLE_BLOCK_BYTES;
    const uint8_t *end = at + TABLE_BLOCK_BYTES;
    for (uint64_t reached = *start; at < end;) {
        uint64_t rule = read_number(&at);

        reached += read_number(&at);
        if (file_offset < reached)
            return rule < table->header.rule_count ? &table->rules[rule] : &none;
    }
    return &none;
}
