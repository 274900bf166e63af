/* All that the loader does to identify a binary and make its table. */
#include "unwind/build.h"
#include "unwind/rule.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    _cleanup_(elf_file_freep) struct elf_file *file = NULL;
    _cleanup_(unwind_table_freep) struct unwind_table *table = NULL;
    _cleanup_(buffer_done) struct buffer bytes = {0};
    struct build_id id;

    if (elf_file_from_memory(data, size, &file) < 0)
        return 0;
    if (elf_file_identify(file, &id) < 0 || !id.size)
        abort();
    (void)unwind_table_build_pages(file, file, &(struct unwind_pages){2, {0, 1}}, &bytes);
    if (unwind_table_build(file, &bytes) < 0)
        return 0;
    /* Whatever is built must be accepted, and say nothing of what is not in the file. */
    if (unwind_table_adopt(xmemdup(bytes.data, bytes.size), bytes.size, &table) < 0)
        abort();
    for (size_t offset = 0; offset < size; offset += 16)
        unwind_table_find(table, offset);
    if (unwind_table_find(table, size)->kind != RULE_NONE)
        abort();
    return 0;
}
