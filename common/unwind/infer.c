#include "unwind/infer.h"

#include <string.h>

/* A larger gap is taken in pieces of this size, to bound memory. */
#define WINDOW_BYTES MiB
#define SYMBOLS_AT_ONCE 1024
#define SYMBOL_NAME_MAX_BYTES 1024

/* At one address, the kind of entry that says most comes first. */
static int compare_starts(const void *left, const void *right)
{
    const struct function_start *a = left, *b = right;

    return a->address != b->address ? COMPARE(a->address, b->address) : COMPARE(b->entry, a->entry);
}

/* Compilers move unlikely blocks to NAME.cold, and jump there with the frame in place. */
static bool is_cold_part(const struct elf_file *file, const GElf_Shdr *names, uint32_t name_at)
{
    char name[SYMBOL_NAME_MAX_BYTES] = {0};

    return name_at < names->sh_size &&
           elf_file_read(file, names->sh_offset + name_at, name,
                         MIN(sizeof(name) - 1, names->sh_size - name_at)) >= 0 &&
           strstr(name, ".cold");
}

void inference_read_symbols(struct inference *inference,
                            bool (*is_described)(const void *context, uint64_t address),
                            const void *context)
{
    const struct elf_file *file = inference->file;
    _cleanup_free_ Elf64_Sym *batch = xcalloc(SYMBOLS_AT_ONCE, sizeof(*batch));
    GElf_Shdr table, names;

    if ((!elf_file_section(file, ".symtab", &table) &&
         !elf_file_section(file, ".dynsym", &table)) ||
        table.sh_size > ELF_SECTION_MAX_BYTES ||
        !gelf_getshdr(elf_getscn(file->elf, table.sh_link), &names))
        return;
    for (size_t i = 0, count = table.sh_size / sizeof(*batch); i < count; i++) {
        const Elf64_Sym *symbol = &batch[i % SYMBOLS_AT_ONCE];

        if (symbol == batch && elf_file_read(file, table.sh_offset + i * sizeof(*batch), batch,
                                             MIN(count - i, SYMBOLS_AT_ONCE) * sizeof(*batch)) < 0)
            break;
        if (ELF64_ST_TYPE(symbol->st_info) != STT_FUNC || symbol->st_shndx == SHN_UNDEF ||
            is_described(context, symbol->st_value))
            continue;
        bool is_cold = is_cold_part(file, &names, symbol->st_name);
        array_push(&inference->symbols,
                   (struct function_start){symbol->st_value, is_cold ? FLOW_UNKNOWN : FLOW_CALLED});
    }
    array_sort(&inference->symbols, compare_starts);
}

void inference_done(struct inference *inference)
{
    array_free(&inference->symbols);
}

void function_starts_add(struct function_starts *starts, struct elf_range range, uint64_t address,
                         enum flow_entry entry)
{
    if (address >= range.start && address < range.end)
        array_push(starts, (struct function_start){address, entry});
}

void inference_complete_starts(struct inference *inference, struct elf_range range,
                               struct function_starts *starts)
{
    const struct function_starts *symbols = &inference->symbols;
    size_t kept = 0;

    function_starts_add(starts, range, range.start, FLOW_UNKNOWN);
    for (; inference->next_symbol < symbols->count; inference->next_symbol++) {
        const struct function_start *symbol = &symbols->items[inference->next_symbol];

        if (symbol->address >= range.end)
            break;
        function_starts_add(starts, range, symbol->address, symbol->entry);
    }
    array_sort(starts, compare_starts);
    for (size_t i = 0; i < starts->count; i++)
        if (!kept || starts->items[i].address != starts->items[kept - 1].address)
            starts->items[kept++] = starts->items[i];
    starts->count = kept;
}

static int add_window(struct inference *inference, struct elf_range range, bool is_plt,
                      struct rows *rows)
{
    size_t size = range.end - range.start;
    _cleanup_free_ uint8_t *code = xmalloc(size);
    int r = elf_file_read(inference->file, range.start - rows->bias, code, size);

    if (r < 0)
        return r;
    inference->bytes_read += size;
    inference->decoder->add_rows(inference, code, range, is_plt, rows);
    return 0;
}

int inference_add_rows(struct inference *inference, struct elf_range gap, bool is_plt,
                       struct rows *rows)
{
    if (inference->decoder->add_padding && inference->decoder->add_padding(gap, rows))
        return 0;
    while (gap.start < gap.end && inference->bytes_read < INFER_MAX_BYTES) {
        uint64_t end = gap.start + MIN(gap.end - gap.start, WINDOW_BYTES);
        int r = add_window(inference, (struct elf_range){gap.start, end}, is_plt, rows);

        if (r < 0)
            return r;
        gap.start = end;
    }

    struct unwind_rule unread = rule_of_kind(RULE_FRAME_POINTER);
    unread.flags = RULE_UNPROVEN;
    rows_add(rows, gap.start, gap.end, unread);
    return 0;
}
