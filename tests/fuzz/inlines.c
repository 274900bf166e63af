/* A stored table of inlined functions, one of its blocks, and the DWARF that they are made from. */
#include "base/file.h"
#include "symbols/inline_table.h"
#include "symbols/source_lines.h"

#include <sys/mman.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define DWARF_MAX_BYTES (16 * MiB)
#define BLOCKS_MAX 4

static void look_up_all(struct inline_block *block)
{
    const char *names[INLINE_DEPTH_MAX];

    array_for_each (span, &block->spans)
        for (size_t i = inline_block_find(block, span->start, names); i-- > 0;)
            if (strlen(names[i]) >= INLINE_BLOCK_MAX_BYTES)
                abort();
    inline_block_done(block);
}

static void read_stored(struct cursor file)
{
    struct packed_inline_block packed;
    struct inline_block block = {0};

    inline_block_decode(&block, file);
    look_up_all(&block);
    if (!inline_file_open(&file, &(struct build_id){0}))
        return;
    for (size_t i = 0; i < BLOCKS_MAX && inline_file_next(&file, &packed); i++) {
        inline_block_unpack(&block, packed.frame);
        look_up_all(&block);
    }
}

static bool find_nothing(void *context, const struct dwarf_part *part, struct opened_elf *ret)
{
    (void)context;
    (void)part;
    (void)ret;
    return false;
}

/* Whatever the DWARF says, the block must be one that can be read. */
static void read_dwarf(const struct elf_file *file)
{
    _cleanup_(buffer_done) struct buffer bytes = {0};
    struct source_lines *lines =
        inlined_calls_open(file, "/app", (struct dwarf_search){find_nothing, NULL});
    struct inline_block block = {0};

    if (!lines)
        return;
    inlined_calls_encode(lines, file->segments.items, file->segments.count, 0, &bytes);
    if (!inline_block_decode(&block, cursor_over(bytes.data, bytes.size)))
        abort();
    look_up_all(&block);
    source_lines_free(lines);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    _cleanup_(opened_elf_done) struct opened_elf binary = {0};
    int fd = memfd_create("input", 0);

    read_stored(cursor_over(data, size));
    if (write_all(fd, data, size) < 0)
        abort();
    if (opened_elf_adopt(&binary, fd) && inlined_calls_memory(binary.file) <= DWARF_MAX_BYTES)
        read_dwarf(binary.file);
    return 0;
}
