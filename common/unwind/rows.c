#include "unwind/rows.h"

#include "base/error.h"
#include "unwind/layout.h"
#include "unwind/table.h"

#include <string.h>

/* No row takes less than two bytes. */
#define ROWS_MAX (UNWIND_TABLE_MAX_BYTES / 2)
/* Some forty times those of a large compiler. */
#define DISTINCT_RULES_MAX 65536

struct rule_entry {
    struct unwind_rule rule;
    uint32_t index; /* among the rules as they came */
    uint32_t uses;
    uint32_t rank; /* in the table */
};

void rows_done(struct rows *rows)
{
    array_for_each (entry, &rows->rules)
        free(*entry);
    array_free(&rows->rules);
    array_free(&rows->list);
    map_done(&rows->rules_by_hash);
}

static uint64_t hash_rule(const struct unwind_rule *rule)
{
    uint64_t words[2] = {0};

    memcpy(words, rule, sizeof(*rule));
    return hash_pair(words[0], words[1]);
}

static uint32_t intern_rule(struct rows *rows, struct unwind_rule rule)
{
    uint64_t key = hash_rule(&rule);
    struct rule_entry *entry;

    for (; (entry = map_get(&rows->rules_by_hash, key)); key++)
        if (memcmp(&entry->rule, &rule, sizeof(rule)) == 0)
            return entry->index;

    entry = xnew(struct rule_entry);
    *entry = (struct rule_entry){.rule = rule, .index = (uint32_t)rows->rules.count};
    map_put(&rows->rules_by_hash, key, entry);
    array_push(&rows->rules, entry);
    return entry->index;
}

static void extend(struct rows *rows, uint32_t end, uint32_t rule)
{
    if (rows->list.count && array_last(&rows->list)->rule == rule)
        array_last(&rows->list)->end = end;
    else
        array_push(&rows->list, (struct row){end, rule});
}

void rows_add(struct rows *rows, uint64_t start, uint64_t end, struct unwind_rule rule)
{
    uint32_t reached = rows->list.count ? array_last(&rows->list)->end : 0;
    uint64_t from, to;

    if (rows->code_end) {
        start = CLAMP(start, rows->code_start, rows->code_end);
        end = CLAMP(end, rows->code_start, rows->code_end);
    }
    from = start - rows->bias;
    to = MIN(end - rows->bias, UINT32_MAX);
    if (from >= to || to <= reached)
        return;
    if (rows->list.count >= ROWS_MAX || rows->rules.count >= DISTINCT_RULES_MAX) {
        rows->too_many = true;
        return;
    }
    rule.flags |= rows->flags;
    if (from > reached)
        extend(rows, (uint32_t)from, intern_rule(rows, rule_of_kind(RULE_NONE)));
    extend(rows, (uint32_t)to, intern_rule(rows, rule));
}

/* Only the dynamic linker and some assembly need them, so they go first when room is short. */
static void forget_saved_registers(struct rows *rows)
{
    size_t rule_count = rows->rules.count, row_count = rows->list.count;

    _cleanup_free_ uint32_t *plain = xcalloc(rule_count + 1, sizeof(*plain));
    for (size_t i = 0; i < rule_count; i++) {
        struct unwind_rule rule = rows->rules.items[i]->rule;

        rule.saved = SAVED_LOST;
        plain[i] = intern_rule(rows, rule);
    }
    rows->list.count = 0;
    for (size_t i = 0; i < row_count; i++)
        extend(rows, rows->list.items[i].end, plain[rows->list.items[i].rule]);
}

static int compare_uses(const void *left, const void *right)
{
    const struct rule_entry *a = *(struct rule_entry *const *)left;
    const struct rule_entry *b = *(struct rule_entry *const *)right;

    return a->uses != b->uses ? COMPARE(b->uses, a->uses) : COMPARE(a->index, b->index);
}

/* Ranks the rules, and appends them. Those too rare to fit are left out, and read as RULE_NONE. */
static uint32_t encode_rules(struct rows *rows, struct buffer *out)
{
    _cleanup_(array_done) ARRAY(struct rule_entry *) used = {0};

    array_for_each (row, &rows->list)
        if (rows->rules.items[row->rule]->uses++ == 0)
            array_push(&used, rows->rules.items[row->rule]);
    array_sort(&used, compare_uses);
    for (uint32_t rank = 0; rank < used.count; rank++) {
        used.items[rank]->rank = rank;
        if (rank < TABLE_RULES_MAX)
            buffer_append(out, &used.items[rank]->rule, sizeof(struct unwind_rule));
    }
    return (uint32_t)MIN(used.count, TABLE_RULES_MAX);
}

static size_t encode_number(uint8_t *out, uint32_t value)
{
    size_t size = 0;

    for (; value >= 0x80; value >>= 7)
        out[size++] = (uint8_t)(value | 0x80);
    out[size++] = (uint8_t)value;
    return size;
}

/* Appends the start of each block to STARTS, and returns their number. */
static uint32_t encode_blocks(const struct rows *rows, struct buffer *starts, struct buffer *blocks)
{
    uint32_t reached = 0, count = 0;
    size_t room = 0;

    array_for_each (row, &rows->list) {
        uint8_t bytes[2 * TABLE_NUMBER_MAX_BYTES];
        size_t size = encode_number(bytes, rows->rules.items[row->rule]->rank);

        size += encode_number(bytes + size, row->end - reached);
        if (size > room) {
            buffer_append_zeros(blocks, room);
            buffer_u32(starts, reached);
            room = TABLE_BLOCK_BYTES;
            count++;
        }
        buffer_append(blocks, bytes, size);
        room -= size;
        reached = row->end;
    }
    buffer_append_zeros(blocks, room);
    return count;
}

int rows_encode(struct rows *rows, struct buffer *out)
{
    _cleanup_(buffer_done) struct buffer blocks = {0};
    struct table_header header;

    if (rows->rules.count > TABLE_RULES_MAX)
        forget_saved_registers(rows);
    out->size = 0;
    buffer_append_zeros(out, sizeof(header));
    header.rule_count = encode_rules(rows, out);
    header.block_count = encode_blocks(rows, out, &blocks);
    array_free(&rows->list);
    buffer_append(out, blocks.data, blocks.size);
    buffer_append_zeros(out, TABLE_TAIL_BYTES);
    memcpy(out->data, &header, sizeof(header));
    if (rows->too_many || out->size > UNWIND_TABLE_MAX_BYTES)
        return fail(-EFBIG, "the binary has too many unwind rules");
    return 0;
}
