/*
 * Goes through the code in address order, and takes each stretch from the best source that
 * describes it: .eh_frame, Go's function table, .debug_frame, or else the instructions themselves.
 */
#include "unwind/build.h"

#include "base/error.h"
#include "base/text.h"
#include "elf/elf.h"
#include "unwind/makers.h"
#include "unwind/table.h"

struct architecture {
    uint16_t elf_machine;
    enum unwind_arch arch;
    add_cfi_rows *add_cfi_rows;
    add_go_rows *add_go_rows;
    struct inference_decoder inference;
    struct glibc_decoder glibc;
};

static const struct architecture architectures[] = {
    {
        .elf_machine = EM_X86_64,
        .arch = UNWIND_ARCH_X86_64,
        .add_cfi_rows = x86_64_add_cfi_rows,
        .add_go_rows = x86_64_add_go_rows,
        .inference = {x86_64_add_inferred_rows, x86_64_add_padding_rows},
        .glibc = {x86_64_find_code_address, x86_64_find_calls},
    },
    {
        .elf_machine = EM_AARCH64,
        .arch = UNWIND_ARCH_AARCH64,
        .add_cfi_rows = aarch64_add_cfi_rows,
        .add_go_rows = aarch64_add_go_rows,
        .inference = {aarch64_add_inferred_rows, NULL},
        .glibc = {aarch64_find_code_address, aarch64_find_calls},
    },
};

/* Code without rules is read a stretch at a time, which may be all of the file's. */
#define PART_INFER_MAX_BYTES (512 * KiB)

enum source {
    SOURCE_EH_FRAME,
    SOURCE_GO,
    SOURCE_DEBUG_FRAME,
    SOURCE_COUNT,
};

/* An executable section, or in a file without sections an executable segment. */
struct region {
    struct elf_range range;
    uint64_t bias;
    bool is_plt;
};

struct builder {
    const struct architecture *architecture;
    const struct elf_file *file;
    const struct elf_file *debug;     /* or NULL */
    const struct unwind_pages *pages; /* NULL for all */
    ARRAY(struct region) regions;
    struct elf_ranges ranges[SOURCE_COUNT];
    size_t next_range[SOURCE_COUNT];
    struct elf_frames eh_frame, debug_frame;
    struct go_table go;
    struct glibc_entries glibc;
    struct inference inference;
    struct rows rows;
};

static void close_sources(struct builder *builder)
{
    for (size_t i = 0; i < SOURCE_COUNT; i++)
        array_free(&builder->ranges[i]);
    elf_frames_done(&builder->eh_frame);
    elf_frames_done(&builder->debug_frame);
    inference_done(&builder->inference);
}

static void builder_done(struct builder *builder)
{
    close_sources(builder);
    array_free(&builder->regions);
    rows_done(&builder->rows);
}

static void add_region(struct builder *builder, uint64_t address, uint64_t size, const char *name)
{
    const struct elf_segment *segment = elf_file_segment_at(builder->file, address);

    if (!segment || !segment->executable)
        return;

    struct region region = {
        .range = {address, address + MIN(size, segment->address + segment->size - address)},
        .bias = segment->address - segment->offset,
        .is_plt = text_after_prefix(name, ".plt") || streq(name, ".iplt"),
    };
    array_push(&builder->regions, region);
}

static int compare_regions(const void *left, const void *right)
{
    const struct region *a = left, *b = right;

    return COMPARE(a->range.start, b->range.start);
}

static void find_regions(struct builder *builder)
{
    const struct elf_file *file = builder->file;

    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
        GElf_Shdr header;

        if (gelf_getshdr(section, &header) && (header.sh_flags & SHF_EXECINSTR))
            add_region(builder, header.sh_addr, header.sh_size,
                       elf_file_section_name(file, &header));
    }
    if (!builder->regions.count)
        array_for_each (segment, &file->segments)
            add_region(builder, segment->address, segment->size, "");
    array_sort(&builder->regions, compare_regions);
}

/* A range for each function, by its index, as far as the table is sound. */
static void find_go_ranges(struct builder *builder)
{
    struct elf_ranges *ranges = &builder->ranges[SOURCE_GO];
    struct go_function function;

    if (!go_table_find(builder->file, &builder->go))
        return;
    while (go_table_function(&builder->go, ranges->count, &function)) {
        if (ranges->count && go_is_signal_return(&function))
            array_last(ranges)->end = --function.range.start;
        array_push(ranges, function.range);
    }
}

static int compare_address(const void *key, const void *item)
{
    const struct elf_range *range = item;
    uint64_t address = *(const uint64_t *)key;

    return address < range->start ? -1 : address >= range->end;
}

static bool is_described(const void *context, uint64_t address)
{
    const struct builder *builder = context;

    for (size_t i = 0; i < SOURCE_COUNT; i++) {
        const struct elf_ranges *ranges = &builder->ranges[i];

        if (ranges->count && bsearch(&address, ranges->items, ranges->count, sizeof(*ranges->items),
                                     compare_address))
            return true;
    }
    return false;
}

/* The link-time addresses of the wanted pages, in order. */
static void find_wanted_code(const struct builder *builder, struct elf_ranges *out)
{
    array_for_each (region, &builder->regions) {
        for (uint32_t i = 0; builder->pages && i < builder->pages->count; i++) {
            uint64_t offset = (uint64_t)builder->pages->numbers[i] * UNWIND_PAGE_BYTES;
            uint64_t start = MAX(offset, region->range.start - region->bias);
            uint64_t end = MIN(offset + UNWIND_PAGE_BYTES, region->range.end - region->bias);

            if (start < end)
                array_push(out, (struct elf_range){start + region->bias, end + region->bias});
        }
    }
}

/* Fibers return to its first byte, and callers are looked up a byte earlier. */
static void widen_fiber_entry(struct builder *builder)
{
    uint64_t entry = builder->glibc.fiber;

    if (!entry || is_described(builder, entry - 1))
        return;
    array_for_each (range, &builder->ranges[SOURCE_EH_FRAME])
        if (range->start == entry)
            range->start--;
}

static void open_sources(struct builder *builder)
{
    const struct elf_file *file = builder->file;
    _cleanup_(array_done) struct elf_ranges wanted = {0};

    find_wanted_code(builder, &wanted);
    elf_frames_open(&builder->eh_frame, file, file, ELF_EH_FRAME);
    if (!builder->pages ||
        !elf_frames_list_near(&builder->eh_frame, &wanted, &builder->ranges[SOURCE_EH_FRAME]))
        elf_frames_list(&builder->eh_frame, &builder->ranges[SOURCE_EH_FRAME]);
    builder->glibc = glibc_find_entries(file, &builder->architecture->glibc);
    widen_fiber_entry(builder);
    find_go_ranges(builder);
    elf_frames_open(&builder->debug_frame, file, builder->debug ?: file, ELF_DEBUG_FRAME);
    elf_frames_list(&builder->debug_frame, &builder->ranges[SOURCE_DEBUG_FRAME]);
    inference_read_symbols(&builder->inference, is_described, builder);
}

/* The source's first range that ends after ADDRESS, or NULL. */
static const struct elf_range *next_range(struct builder *builder, enum source source,
                                          uint64_t address)
{
    const struct elf_ranges *ranges = &builder->ranges[source];
    size_t *next = &builder->next_range[source];

    while (*next < ranges->count && ranges->items[*next].end <= address)
        (*next)++;
    return *next < ranges->count ? &ranges->items[*next] : NULL;
}

static void add_described(struct builder *builder, enum source source, struct elf_range range)
{
    struct go_function function;

    if (source == SOURCE_EH_FRAME && range.start + 1 == builder->glibc.fiber) {
        rows_add(&builder->rows, range.start, range.start + 1, rule_of_kind(RULE_FIBER_ENTRY));
        rows_add(&builder->rows, range.start + 1, range.end, rule_of_kind(RULE_ROOT));
    } else if (source != SOURCE_GO) {
        builder->rows.flags = glibc_calls_main(&builder->glibc, range) ? RULE_CALLS_MAIN : 0;
        builder->architecture->add_cfi_rows(
            builder->file, source == SOURCE_EH_FRAME ? &builder->eh_frame : &builder->debug_frame,
            range, &builder->rows);
        builder->rows.flags = 0;
    } else if (go_table_function(&builder->go, builder->next_range[source], &function)) {
        function.range = builder->ranges[source].items[builder->next_range[source]];
        builder->architecture->add_go_rows(&function, &builder->rows);
    }
}

static bool is_wanted(const struct builder *builder, struct elf_range stretch)
{
    uint64_t bias = builder->rows.bias;

    return !builder->pages ||
           unwind_pages_meet(builder->pages, stretch.start - bias, stretch.end - bias);
}

/* Adds the stretch that begins at *ADDRESS, and moves that to its end. */
static int add_stretch(struct builder *builder, const struct region *region, uint64_t *address)
{
    struct elf_range stretch = {*address, region->range.end};

    for (enum source source = 0; source < SOURCE_COUNT; source++) {
        const struct elf_range *range = next_range(builder, source, stretch.start);

        if (range && range->start <= stretch.start) {
            *address = stretch.end = MIN(stretch.end, range->end);
            if (is_wanted(builder, stretch))
                add_described(builder, source, stretch);
            return 0;
        }
        if (range)
            stretch.end = MIN(stretch.end, range->start);
    }
    *address = stretch.end;
    if (!is_wanted(builder, stretch))
        return 0;
    if (builder->pages &&
        builder->inference.bytes_read + (stretch.end - stretch.start) > PART_INFER_MAX_BYTES)
        return fail(-E2BIG, "these pages lie in too much code without rules");
    return inference_add_rows(&builder->inference, stretch, region->is_plt, &builder->rows);
}

static int add_regions(struct builder *builder)
{
    uint64_t address = 0;

    array_for_each (region, &builder->regions) {
        builder->rows.bias = region->bias;
        builder->rows.code_start = region->range.start;
        builder->rows.code_end = region->range.end;
        address = MAX(address, region->range.start);
        while (address < region->range.end && !builder->rows.too_many) {
            int r = add_stretch(builder, region, &address);

            if (r < 0)
                return r;
        }
    }
    return 0;
}

static const struct architecture *architecture_of(const struct elf_file *file)
{
    if (file->header.e_ident[EI_CLASS] != ELFCLASS64 ||
        file->header.e_ident[EI_DATA] != ELFDATA2LSB)
        return NULL;
    for (size_t i = 0; i < ARRAY_SIZE(architectures); i++)
        if (architectures[i].elf_machine == file->header.e_machine)
            return &architectures[i];
    return NULL;
}

int unwind_table_build_pages(const struct elf_file *file, const struct elf_file *debug,
                             const struct unwind_pages *pages, struct buffer *out)
{
    _cleanup_(builder_done) struct builder builder = {
        .file = file, .debug = debug, .pages = pages, .inference.file = file};

    builder.architecture = architecture_of(file);
    if (!builder.architecture)
        return fail(-ENOEXEC, "only x86-64 and aarch64 binaries can be unwound");
    builder.inference.decoder = &builder.architecture->inference;
    builder.rows.arch = builder.architecture->arch;
    find_regions(&builder);
    open_sources(&builder);

    int r = add_regions(&builder);
    if (r < 0)
        return r;
    close_sources(&builder);
    return rows_encode(&builder.rows, out);
}

int unwind_table_build(const struct elf_file *file, struct buffer *out)
{
    return unwind_table_build_pages(file, NULL, NULL, out);
}

int unwind_table_load_with(const struct elf_file *file, const struct elf_file *debug,
                           struct unwind_table **ret)
{
    _cleanup_(buffer_done) struct buffer bytes = {0};
    int r = unwind_table_build_pages(file, debug, NULL, &bytes);

    return r < 0 ? r : unwind_table_adopt(xmemdup(bytes.data, bytes.size), bytes.size, ret);
}

int unwind_table_load(const struct elf_file *file, struct unwind_table **ret)
{
    return unwind_table_load_with(file, NULL, ret);
}
