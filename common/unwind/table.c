#include "unwind/table.h"

#include "base/alloc.h"
#include "base/cursor.h"
#include "base/error.h"
#include "unwind/layout.h"

struct unwind_table {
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
    return true;
}

int unwind_table_adopt(void *bytes, size_t size, struct unwind_table **ret)
{
    _cleanup_(unwind_table_freep) struct unwind_table *table = xnew(struct unwind_table);

    table->bytes = bytes;
    table->size = size;
    if (size > UNWIND_TABLE_MAX_BYTES || !parse(table))
        return fail(-EBADMSG, "the unwind table is malformed");
    *ret = take_ptr(&table);
    return 0;
}

void unwind_table_free(struct unwind_table *table)
{
    if (table)
        free(table->bytes);
    free(table);
}

size_t unwind_table_size(const struct unwind_table *table)
{
    return sizeof(*table) + table->size;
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
    const uint32_t *start = table->starts;
    size_t count = table->header.block_count;

    if (!count || file_offset < *start)
        return &none;
    /* Without a branch on the comparison, which no predictor could learn. */
    for (; count > 1; count -= count / 2)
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
