#include "symbols/inline_reader.h"

#include "base/file.h"
#include "symbols/inline_store.h"

#include <unistd.h>

/* Reading more would slow down a report that did not ask for it. */
#define DWARF_MEMORY_MAX_BYTES (64 * MiB)

/* A bucket has a file for each host and growth, and most repeat each other. */
#define FILES_MAX 256

struct region {
    struct buffer frame; /* until the block is needed */
    struct inline_block block;
};

void inline_reader_done(struct inline_reader *reader)
{
    map_for_each (slot, &reader->regions) {
        struct region *region = slot->value;

        buffer_done(&region->frame);
        inline_block_done(&region->block);
        free(region);
    }
    map_done(&reader->regions);
    stored_search_done(&reader->stores);
    source_lines_free(reader->lines);
    opened_elf_done(&reader->dwarf_file);
}

void inline_reader_retry(struct inline_reader *reader)
{
    stored_search_done(&reader->stores);
}

static struct region *add_region(struct inline_reader *reader, uint32_t number)
{
    struct region *region = xnew(struct region);

    map_put(&reader->regions, number, region);
    return region;
}

static bool read_next_stored(struct inline_reader *reader, const struct inline_sources *sources)
{
    _cleanup_close_ int fd =
        reader->stores.seen.count < FILES_MAX
            ? finder_next_inlines(sources->finder, sources->file, &reader->stores)
            : -1;
    _cleanup_(buffer_done) struct buffer file = {0};
    struct packed_inline_block block;
    struct cursor blocks;

    if (fd < 0 || !inline_store_read(fd, &file))
        return fd >= 0;
    blocks = cursor_over(file.data, file.size);
    if (!inline_file_open(&blocks, &sources->file->id))
        return true;
    while (inline_file_next(&blocks, &block))
        if (!map_get(&reader->regions, block.region))
            buffer_append(&add_region(reader, block.region)->frame, block.frame.at,
                          block.frame.left);
    return true;
}

static bool find_part(void *finder, const struct dwarf_part *part, struct opened_elf *ret)
{
    return finder_find_dwarf_part(finder, part, ret);
}

/* Any user can run a program, and its DWARF must not be parsed by whoever asks for a report. */
static void open_dwarf(struct inline_reader *reader, const struct inline_sources *sources)
{
    struct opened_elf *found = &reader->dwarf_file;

    reader->has_sought_dwarf = true;
    if (!finder_find_debug_file(sources->finder, sources->file, NULL, true, found))
        return;
    if (found->owner == 0 || found->owner == geteuid()) {
        reader->is_dwarf_too_large = inlined_calls_memory(found->file) > DWARF_MEMORY_MAX_BYTES;
        if (!reader->is_dwarf_too_large)
            reader->lines = inlined_calls_open(found->file, sources->file->path,
                                               (struct dwarf_search){find_part, sources->finder});
    }
    if (!reader->lines)
        opened_elf_done(found);
}

static struct region *read_from_dwarf(struct inline_reader *reader,
                                      const struct inline_sources *sources, uint32_t number)
{
    _cleanup_(buffer_done) struct buffer bytes = {0};
    const struct symtab *layout = sources->layout;
    struct region *region;

    if (!reader->has_sought_dwarf)
        open_dwarf(reader, sources);
    if (!reader->lines)
        return NULL;
    region = add_region(reader, number);
    inlined_calls_encode(reader->lines, layout->code.items, layout->code.count, number, &bytes);
    inline_block_decode(&region->block, cursor_over(bytes.data, bytes.size));
    return region;
}

size_t inline_reader_find(struct inline_reader *reader, const struct inline_sources *sources,
                          uint64_t offset, const char *names[static INLINE_DEPTH_MAX])
{
    uint32_t number = (uint32_t)MIN(offset / INLINE_REGION_BYTES, INLINE_REGIONS_MAX);
    struct region *region;

    if (number == INLINE_REGIONS_MAX)
        return 0;
    while (!(region = map_get(&reader->regions, number)) && read_next_stored(reader, sources))
        ;
    if (!region && sources->may_read_dwarf)
        region = read_from_dwarf(reader, sources, number);
    if (!region)
        return 0;
    if (region->frame.size) {
        inline_block_unpack(&region->block, cursor_over(region->frame.data, region->frame.size));
        buffer_done(&region->frame);
    }
    return inline_block_find(&region->block, (uint32_t)(offset % INLINE_REGION_BYTES), names);
}
