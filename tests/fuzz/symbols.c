/* An ELF file, taken as a binary, as its own debug file, and as stored symbols. */
#include "base/file.h"
#include "symbols/debug_file.h"
#include "symbols/demangle.h"
#include "symbols/extract.h"
#include "symbols/store.h"

#include <sys/mman.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_table(struct symtab *table)
{
    _cleanup_(buffer_done) struct buffer name = {0};

    array_for_each (symbol, &table->symbols) {
        if (symtab_find(table, symbol->start) != symbol || !symtab_code_at(table, symbol->start))
            abort();
        demangle(symtab_name(table, symbol->name), &name);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    _cleanup_(opened_elf_done) struct opened_elf binary = {0};
    _cleanup_(symtab_done) struct symtab extracted = {0}, stored = {.holds_names = true};
    int fd = memfd_create("input", 0);

    if (write_all(fd, data, size) < 0)
        abort();
    if (!opened_elf_adopt(&binary, fd))
        return 0;
    debug_link_name(binary.file);
    debug_file_matches(binary.file, binary.file);
    extract_functions(&extracted, binary.file, NULL);
    check_table(&extracted);
    stored_read(&stored, binary.file);
    check_table(&stored);
    return 0;
}
