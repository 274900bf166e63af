#include "symbols/symtab.h"

#include "base/file.h"
#include "base/radix_sort.h"
#include "base/text.h"
#include "symbols/sorted.h"

#include <string.h>
#include <unistd.h>

#define ADDED_NAMES_MAX (256U << 20) /* the positions of files' strings come after these */

/* Names are read from a file one here and one there, or all in their order. */
#define WINDOW_BYTES 512
#define SEQUENTIAL_WINDOW_BYTES (32 * KiB)
#define SEQUENTIAL_SKIP_MAX 256

/* How far back to look for a function that encloses smaller ones. */
#define NESTING_MAX 8

void symtab_done(struct symtab *table)
{
    array_for_each (piece, &table->pieces) {
        free(piece->text);
        close_fd(&piece->fd);
    }
    array_free(&table->pieces);
    array_free(&table->code);
    array_free(&table->symbols);
    array_free(&table->unnamed);
    buffer_done(&table->added_names);
    buffer_done(&table->window);
    *table = (struct symtab){0};
}

const struct elf_segment *symtab_code_at(const struct symtab *table, uint64_t address)
{
    array_for_each (segment, &table->code)
        if (address >= segment->address && address - segment->address < segment->size)
            return segment;
    return NULL;
}

const struct elf_segment *symtab_code_at_offset(const struct symtab *table, uint64_t file_offset)
{
    array_for_each (segment, &table->code)
        if (file_offset >= segment->offset && file_offset - segment->offset < segment->size)
            return segment;
    return NULL;
}

void symtab_add(struct symtab *table, uint64_t start, uint64_t size, uint32_t name_position,
                enum symbol_rank rank)
{
    struct symbol symbol = {.start = start,
                            .size = (uint32_t)size,
                            .name = name_position & SYMTAB_POSITION_MAX,
                            .rank = rank & 3U};

    if (size <= UINT32_MAX && table->symbols.count < SYMTAB_SYMBOLS_MAX &&
        symtab_code_at(table, start))
        array_push(&table->symbols, symbol);
}

void symtab_add_named(struct symtab *table, uint64_t start, uint64_t size, const char *name,
                      enum symbol_rank rank)
{
    size_t length = strnlen(name, SYMBOL_NAME_MAX), count = table->symbols.count;

    if (length == SYMBOL_NAME_MAX || table->added_names.size + length >= ADDED_NAMES_MAX)
        return;
    symtab_add(table, start, size, (uint32_t)table->added_names.size, rank);
    if (table->symbols.count > count)
        buffer_append(&table->added_names, name, length + 1);
}

bool symtab_add_strings(struct symtab *table, const struct elf_file *file, const GElf_Shdr *section,
                        uint32_t *ret_position)
{
    struct string_piece piece = {.position = ADDED_NAMES_MAX, .fd = -1};

    if (table->pieces.count)
        piece.position = array_last(&table->pieces)->position + array_last(&table->pieces)->size;
    if (section->sh_type != SHT_STRTAB || (section->sh_flags & SHF_COMPRESSED) ||
        section->sh_offset > file->size || section->sh_size > file->size - section->sh_offset ||
        section->sh_size > SYMTAB_POSITION_MAX - piece.position)
        return false;
    piece.size = (uint32_t)section->sh_size;
    piece.file_offset = section->sh_offset;
    if (file->image || table->holds_names) {
        piece.text = xcalloc(piece.size + 1, 1);
        if (elf_file_read(file, piece.file_offset, piece.text, piece.size) < 0)
            memset(piece.text, 0, piece.size);
    } else {
        piece.fd = fcntl(file->fd, F_DUPFD_CLOEXEC, 0);
        if (piece.fd < 0)
            return false;
    }
    array_push(&table->pieces, piece);
    *ret_position = piece.position;
    return true;
}

static const char *name_in_window(const struct symtab *table, uint32_t position)
{
    const char *text = (const char *)table->window.data;
    size_t skip = position - table->window_position;

    if (position < table->window_position || skip >= table->window.size)
        return NULL;
    return memchr(text + skip, 0, table->window.size - skip) ? text + skip : NULL;
}

static const char *name_in_file(struct symtab *table, const struct string_piece *piece,
                                uint32_t position)
{
    const char *name = name_in_window(table, position);
    uint32_t skip = position - piece->position;
    size_t wanted = WINDOW_BYTES;

    if (!name && position - table->window_position <= table->window.size + SEQUENTIAL_SKIP_MAX)
        wanted = CLAMP(8 * table->window.size, WINDOW_BYTES, SEQUENTIAL_WINDOW_BYTES);
    for (size_t last = 0; !name && last < SYMBOL_NAME_MAX;
         last = wanted, wanted = MIN(8 * wanted, SYMBOL_NAME_MAX)) {
        size_t size = MIN(wanted, piece->size - skip);

        if (pread_into(piece->fd, size, piece->file_offset + skip, &table->window) < 0)
            break;
        table->window_position = position;
        name = name_in_window(table, position);
    }
    return name ? name : "";
}

const char *symtab_name(struct symtab *table, uint32_t position)
{
    if (position < table->added_names.size)
        return (const char *)table->added_names.data + position;
    array_for_each (piece, &table->pieces)
        if (position >= piece->position && position - piece->position < piece->size)
            return piece->text ? piece->text + (position - piece->position)
                               : name_in_file(table, piece, position);
    return "";
}

const struct elf_range *symtab_find_unnamed(const struct symtab *table, uint64_t address)
{
    size_t after = sorted_count_up_to(&table->unnamed, start, address);

    return after && address < table->unnamed.items[after - 1].end ? &table->unnamed.items[after - 1]
                                                                  : NULL;
}

const struct symbol *symtab_find(const struct symtab *table, uint64_t address)
{
    size_t after = sorted_count_up_to(&table->symbols, start, address);

    for (size_t back = 1; back <= MIN(after, NESTING_MAX); back++) {
        const struct symbol *symbol = &table->symbols.items[after - back];

        if (address - symbol->start < symbol->size)
            return symbol;
    }
    return NULL;
}

/* Higher is better: few leading underscores, then a long name. */
static int64_t name_merit(const char *name)
{
    return *name ? (int64_t)strlen(name) - ((int64_t)strspn(name, "_") << 32) : INT64_MIN;
}

static bool is_exported(const struct symbol *symbol)
{
    return symbol->rank == SYMBOL_GLOBAL || symbol->rank == SYMBOL_WEAK;
}

/* The only aliases in glibc that the rules below would wrongly prefer. */
static bool is_obscure(const char *name)
{
    return text_after_prefix(name, "llseek") || text_after_prefix(name, "pthread_spin_init");
}

/* A table gives one name at a time, so the first is copied. */
static bool is_better_export(struct symtab *table, const struct symbol *a, const struct symbol *b)
{
    _cleanup_free_ char *first = xstrdup(symtab_name(table, a->name));
    const char *second = symtab_name(table, b->name);

    return (COMPARE(!*first, !*second)
                ?: COMPARE(strspn(first, "_"), strspn(second, "_"))
                ?: COMPARE(is_obscure(first), is_obscure(second))
                ?: COMPARE(a->rank == SYMBOL_WEAK, b->rank == SYMBOL_WEAK)
                ?: COMPARE(strcspn(first, "@"), strcspn(second, "@"))
                ?: strcmp(first, second)) < 0;
}

/*
 * perf's preferences, so that both tools call a function the same. But of a library's aliases those
 * pick "cfree" and "__GI___regcomp", where people wrote "free" and "regcomp".
 */
static bool is_better_alias(struct symtab *table, const struct symbol *a, const struct symbol *b)
{
    int64_t merit;

    if (!a->size != !b->size)
        return a->size;
    if (table->is_user_code && is_exported(a) && is_exported(b))
        return is_better_export(table, a, b);
    if (table->is_user_code && (a->rank == SYMBOL_LOCAL) != (b->rank == SYMBOL_LOCAL))
        return b->rank == SYMBOL_LOCAL;
    if (a->rank != b->rank)
        return a->rank > b->rank;
    merit = name_merit(symtab_name(table, a->name));
    return merit > name_merit(symtab_name(table, b->name));
}

static void keep_best_aliases(struct symtab *table)
{
    struct symbol *symbols = table->symbols.items;
    size_t kept = 0;

    array_for_each (symbol, &table->symbols) {
        if (!kept || symbols[kept - 1].start != symbol->start)
            symbols[kept++] = *symbol;
        else if (is_better_alias(table, symbol, &symbols[kept - 1]))
            symbols[kept - 1] = *symbol;
    }
    table->symbols.count = kept;
}

static void settle_missing_sizes(struct symtab *table)
{
    size_t kept = 0;

    array_for_each (symbol, &table->symbols) {
        const struct elf_range *function =
            symbol->size ? NULL : symtab_find_unnamed(table, symbol->start);

        /* The unwind rules of a signal trampoline begin one byte early. */
        if (function && symbol->start - function->start <= 1)
            symbol->size = (uint32_t)MIN(function->end - symbol->start, UINT32_MAX);
        if (symbol->size)
            table->symbols.items[kept++] = *symbol;
    }
    table->symbols.count = kept;
}

void symtab_finish(struct symtab *table)
{
    array_sort_by(&table->symbols, start);
    keep_best_aliases(table);
    settle_missing_sizes(table);
}

/* The index of the first address at or after START. */
static size_t first_from(const struct symtab_addresses *addresses, uint64_t start)
{
    size_t low = 0, high = addresses->list.count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (addresses->list.items[middle] < start)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* AROUND has a range for each address. False if the function holds none. */
static bool widen(struct elf_range *around, const struct symtab_addresses *addresses,
                  uint64_t start, uint64_t end)
{
    size_t first = first_from(addresses, start), i;

    for (i = first; i < addresses->list.count && addresses->list.items[i] < end; i++)
        around[i] = (struct elf_range){MIN(around[i].start, start), MAX(around[i].end, end)};
    return i > first;
}

/* A range that reaches past an address is part of that address's, so the nearest two will do. */
static bool overlaps(const struct elf_range *around, const struct symtab_addresses *addresses,
                     const struct symbol *symbol)
{
    size_t next = first_from(addresses, symbol->start);

    return (next && symbol->start < around[next - 1].end) ||
           (next < addresses->list.count &&
            around[next].start < symbol->start + MAX(symbol->size, 1));
}

bool symtab_keep_around(struct symtab *table, const struct symtab_addresses *addresses)
{
    _cleanup_free_ struct elf_range *around = xcalloc(addresses->list.count + 1, sizeof(*around));
    bool is_settled = true;
    size_t kept = 0;

    for (size_t i = 0; i < addresses->list.count; i++)
        around[i] = (struct elf_range){addresses->list.items[i], addresses->list.items[i]};
    array_for_each (symbol, &table->symbols)
        widen(around, addresses, symbol->start, symbol->start + symbol->size);
    for (size_t i = 0; i < addresses->list.count; i++)
        is_settled &= around[i].start != around[i].end;
    array_for_each (range, &table->unnamed)
        if (widen(around, addresses, range->start, range->end))
            table->unnamed.items[kept++] = *range;
    table->unnamed.count = kept;
    kept = 0;
    array_for_each (symbol, &table->symbols) {
        if (!overlaps(around, addresses, symbol))
            continue;
        is_settled &= symbol->size != 0;
        table->symbols.items[kept++] = *symbol;
    }
    table->symbols.count = kept;
    return is_settled;
}
