#include "unwind/table.h"

#include "base/alloc.h"
#include "base/cursor.h"
#include "base/error.h"
#include "base/map.h"

#include <stdatomic.h>
#include <string.h>

#define BLOCKS_PER_SLICE 2

struct unwind_table {
    uint64_t serial; /* no two tables ever have the same, and none has 0 */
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

static bool rule_is_valid(const struct unwind_rule *rule, enum unwind_arch arch)
{
    unsigned registers = arch == UNWIND_ARCH_X86_64 ? REGISTER_COUNT : REGISTERS_MAX;
    bool extra_is_register = arch == UNWIND_ARCH_AARCH64 || rule->kind == RULE_RETURN_IN_REGISTER;

    return rule->kind < RULE_KIND_COUNT && rule->base < registers &&
           (!extra_is_register || rule->extra < registers);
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
    if (cursor.overrun || cursor.left != TABLE_TAIL_BYTES || header->rule_count > TABLE_RULES_MAX ||
        header->arch >= UNWIND_ARCH_OTHER)
        return false;
    for (uint32_t i = 0; i < header->rule_count; i++)
        if (!rule_is_valid(&table->rules[i], header->arch))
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

enum unwind_arch unwind_table_arch(const struct unwind_table *table)
{
    return table->header.arch;
}

size_t unwind_table_size(const struct unwind_table *table)
{
    return sizeof(*table) + table->size + (table->slice_count + 1) * sizeof(*table->slices) +
           (table->pages ? sizeof(*table->pages) : 0);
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

static uint32_t page_of(uint64_t file_offset)
{
    return (uint32_t)MIN(file_offset / UNWIND_PAGE_BYTES, UINT32_MAX);
}

/* Where the page is, or belongs. */
static uint32_t position(const struct unwind_pages *pages, uint32_t page)
{
    uint32_t low = 0;

    for (uint32_t high = pages->count; low < high;) {
        uint32_t middle = (low + high) / 2;

        if (pages->numbers[middle] < page)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool unwind_pages_add(struct unwind_pages *pages, uint64_t file_offset)
{
    uint32_t page = page_of(file_offset), at = position(pages, page);

    if (pages->count == UNWIND_PAGES_MAX || (at < pages->count && pages->numbers[at] == page))
        return false;
    memmove(pages->numbers + at + 1, pages->numbers + at, (pages->count++ - at) * sizeof(page));
    pages->numbers[at] = page;
    return true;
}

void unwind_pages_add_all(struct unwind_pages *pages, const struct unwind_pages *more)
{
    for (uint32_t i = 0; i < more->count; i++)
        unwind_pages_add(pages, (uint64_t)more->numbers[i] * UNWIND_PAGE_BYTES);
}

bool unwind_pages_meet(const struct unwind_pages *pages, uint64_t start, uint64_t end)
{
    uint32_t at = position(pages, page_of(start));

    return start < end && at < pages->count && pages->numbers[at] <= page_of(end - 1);
}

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
        array_push(&rows->list, (struct unwind_row){end, rule});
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
static uint16_t encode_rules(struct rows *rows, struct buffer *out)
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
    return (uint16_t)MIN(used.count, TABLE_RULES_MAX);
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
    struct table_header header = {.arch = (uint16_t)rows->arch};

    if (rows->rules.count > TABLE_RULES_MAX && rows->arch == UNWIND_ARCH_X86_64)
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

const struct unwind_rule *rule_cache_find(struct rule_cache *cache,
                                          const struct unwind_table *table, uint64_t file_offset)
{
    uint64_t serial = table->serial;
    struct rule_cache_entry *entry =
        &cache->entries[hash_u64(serial << 32 ^ file_offset) % ARRAY_SIZE(cache->entries)];

    if (file_offset > UINT32_MAX)
        return unwind_table_find(table, file_offset);
    if (entry->table_serial != serial || entry->file_offset != file_offset)
        *entry = (struct rule_cache_entry){serial, (uint32_t)file_offset,
                                           *unwind_table_find(table, file_offset)};
    return &entry->rule;
}

void rule_cache_prefetch(const struct rule_cache *cache)
{
    for (size_t at = 0; at < sizeof(*cache); at += CACHE_LINE_BYTES)
        prefetch((const uint8_t *)cache + at, 0, 2);
}
