#include "symbols/kallsyms.h"

#include "base/file.h"
#include "base/text.h"

#include <inttypes.h>

#define NOTES_MAX_BYTES (64 * KiB)
#define KERNEL_MAX_BYTES GiB

static bool parse_line(char *line, struct kernel_symbol *ret)
{
    const char *rest = line;
    char *tab;

    if (!line_take_hex(&rest, &ret->address) || !rest[0] || rest[1] != ' ' || !rest[2])
        return false;
    ret->type = rest[0];
    ret->is_code = strchr("tTwW", ret->type);
    ret->name = rest + 2;
    ret->module = NULL;
    tab = strchr(ret->name, '\t');
    if (!tab)
        return true;
    *tab++ = '\0';
    if (*tab++ != '[')
        return false;
    tab[strcspn(tab, "]")] = '\0';
    ret->module = tab;
    return true;
}

bool kallsyms_next(struct line_reader *reader, struct kernel_symbol *ret)
{
    for (char *line; (line = line_reader_next(reader));)
        if (parse_line(line, ret))
            return true;
    return false;
}

static bool ends_code(const char *name)
{
    return streq(name, "_etext") || streq(name, "_einittext");
}

/* kallsyms has no sizes, but leaves no function out: each one reaches to the next symbol. */
bool kallsyms_read(struct symtab *table, int fd, const char *anchor)
{
    struct line_reader reader = {.fd = fd, .limit = KALLSYMS_MAX_BYTES};
    struct kernel_symbol symbol;
    uint64_t anchor_address = 0;
    size_t ended = 0;

    array_push(&table->code, (struct elf_segment){.size = UINT64_MAX, .executable = true});
    while (kallsyms_next(&reader, &symbol)) {
        if (symbol.module || !symbol.address)
            continue;
        /* Debian's arm64 kernel does not list _text, and its recordings count from _stext. */
        if (streq(symbol.name, anchor) ||
            (!anchor_address && streq(anchor, "_text") && streq(symbol.name, "_stext")))
            anchor_address = symbol.address;
        if (ended < table->symbols.count) {
            struct symbol *last = array_last(&table->symbols);

            if (symbol.address == last->start && !symbol.is_code)
                continue;
            if (symbol.address - last->start <= UINT32_MAX)
                last->size = (uint32_t)(symbol.address - last->start);
            ended = table->symbols.count;
        }
        if (symbol.is_code && !ends_code(symbol.name))
            symtab_add_named(table, symbol.address, 0, symbol.name, SYMBOL_GLOBAL);
    }
    table->code.items[0].address = anchor_address;
    table->code.items[0].size = -anchor_address;
    symtab_finish(table);
    return anchor_address != 0;
}

/* 0 if the list hides it. */
static uint64_t text_start(int fd)
{
    struct line_reader reader = {.fd = fd, .limit = KALLSYMS_MAX_BYTES};
    struct kernel_symbol symbol;

    while (kallsyms_next(&reader, &symbol))
        if (streq(symbol.name, "_text") || streq(symbol.name, "_stext"))
            return symbol.address;
    return 0;
}

bool kallsyms_needs_rebasing(int fd)
{
    uint64_t start = text_start(fd);

    return start && start != STORED_KERNEL_START;
}

static void put_symbol(FILE *out, uint64_t offset, char type, const char *name, uint64_t room,
                       uint64_t *size)
{
    *size += strlen("ffffffffffffffff T \n") + strlen(name);
    if (*size <= room)
        (void)fprintf(out, "%016" PRIx64 " %c %s\n", (uint64_t)(offset + STORED_KERNEL_START), type,
                      name);
}

uint64_t kallsyms_copy_rebased(int fd, FILE *out, uint64_t room)
{
    struct line_reader reader = {.fd = fd, .limit = KALLSYMS_MAX_BYTES};
    uint64_t start = text_start(fd), size = 0;
    struct kernel_symbol symbol;
    bool has_anchor = false;

    while (start && kallsyms_next(&reader, &symbol) && !symbol.module) {
        /* What did not move with the kernel would, once moved back, show by how much that was. */
        if (!symbol.is_code || symbol.address - start >= KERNEL_MAX_BYTES)
            continue;
        has_anchor |= streq(symbol.name, "_text");
        /* Stock perf finds the kernel by this one, which Debian's arm64 kernel does not list. */
        if (!has_anchor && symbol.address > start) {
            put_symbol(out, 0, 'T', "_text", room, &size);
            has_anchor = true;
        }
        put_symbol(out, symbol.address - start, symbol.type, symbol.name, room, &size);
    }
    return size;
}

bool kernel_build_id(const char *notes_path, struct build_id *ret)
{
    _cleanup_(buffer_done) struct buffer notes = {0};

    return read_file_at(AT_FDCWD, notes_path, NOTES_MAX_BYTES, &notes) >= 0 &&
           build_id_from_notes(notes.data, notes.size, ret);
}
