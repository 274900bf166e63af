#include "symbols/save_inlines.h"

#include "base/error.h"
#include "base/file.h"
#include "base/safe_open.h"
#include "symbols/claim.h"
#include "symbols/inline_store.h"
#include "symbols/source_lines.h"

#include <unistd.h>

/* Of the loader's address space: for a mapped file, and for sections that are read or unpacked. */
#define MAPPED_MAX_BYTES (640 * MiB)
#define DWARF_MEMORY_MAX_BYTES (256 * MiB)

/* Each growth would unpack the DWARF again, which takes longer than this much code does. */
#define WHOLE_CODE_MAX_BYTES (4 * MiB)

/* The binary or its debug file. All zeros is none. */
struct dwarf_source {
    const struct symbol_save_request *request;
    struct opened_elf debug;
    const struct elf_file *file;
    uid_t owner;
    struct elf_file *mapped; /* the same again */
    struct source_lines *lines;
};

static void dwarf_source_done(struct dwarf_source *source)
{
    source_lines_free(source->lines);
    elf_file_free(source->mapped);
    opened_elf_done(&source->debug);
}

static bool find_source(const struct symbol_save_request *request, struct dwarf_source *source)
{
    const struct elf_file *binary = request->binary;
    const int roots[] = {request->root_fd, request->host_root_fd};

    source->request = request;
    source->file = has_source_lines(binary) ? binary : NULL;
    for (size_t i = 0; !source->file && i < ARRAY_SIZE(roots); i++)
        if (debug_file_find(binary, request->path, roots[i], binary_owner(binary),
                            &source->debug) &&
            has_source_lines(source->debug.file))
            source->file = source->debug.file;
    source->owner = source->file ? binary_owner(source->file) : 0;
    return source->file;
}

bool inlines_have_source(const struct symbol_save_request *request)
{
    _cleanup_(dwarf_source_done) struct dwarf_source source = {0};

    return find_source(request, &source);
}

/* A claim does not cover DWARF, so a user's own must not name the copies that other users run. */
static int check_claim(const struct dwarf_source *source)
{
    const struct symbol_save_request *request = source->request;
    bool is_key = request->id.is_content_key;
    int r = is_key ? 1 : symbol_claim_to_save(request->store_fd, request->binary);

    if (r > 0 && source->owner != 0 && source->owner != geteuid())
        r = is_key ? source->file == request->binary
                   : symbol_claim_make_private(request->store_fd, &request->id, source->owner);
    return r == 0 ? fail(-ENODATA, "other users share its id") : MIN(r, 0);
}

static bool try_part(const struct dwarf_source *source, int root_fd, const struct dwarf_part *part,
                     struct opened_elf *ret)
{
    _cleanup_close_ int path_fd = root_fd < 0 ? -1 : safe_open_in_root(root_fd, part->path);
    struct stat status;
    int fd;

    if (path_fd < 0 || fstat(path_fd, &status) < 0 ||
        (status.st_uid != 0 && status.st_uid != source->owner) ||
        safe_open_regular(path_fd, &fd) <= 0 || !opened_elf_adopt(ret, fd))
        return false;
    if (inlined_calls_memory(ret->file) <= DWARF_MEMORY_MAX_BYTES &&
        part->is_right(ret->file, part->context))
        return true;
    opened_elf_done(ret);
    return false;
}

static bool find_part(void *context, const struct dwarf_part *part, struct opened_elf *ret)
{
    const struct dwarf_source *source = context;

    return try_part(source, source->request->root_fd, part, ret) ||
           try_part(source, source->request->host_root_fd, part, ret);
}

static uint64_t code_bytes(const struct elf_file *binary)
{
    uint64_t bytes = 0;

    array_for_each (segment, &binary->segments)
        bytes += segment->executable ? segment->size : 0;
    return bytes;
}

/* Mapped, only those units are read that have wanted code. */
static int open_source(struct dwarf_source *source, bool *ret_wants_all)
{
    const struct symbol_save_request *request = source->request;
    const struct elf_file *file = source->file;
    int r = file->size <= MAPPED_MAX_BYTES ? elf_file_map(file->fd, &source->mapped) : 0;
    uint64_t memory;

    if (r < 0)
        return r;
    file = source->mapped ?: file;
    memory = inlined_calls_memory(file);
    if (memory > DWARF_MEMORY_MAX_BYTES)
        return fail(-EFBIG, "its debug information is too large");
    *ret_wants_all = memory && code_bytes(request->binary) <= WHOLE_CODE_MAX_BYTES;
    source->lines =
        inlined_calls_open(file, request->path, (struct dwarf_search){find_part, source});
    return source->lines ? 0 : fail(-ENODATA, "its debug information cannot be read");
}

/* What is damaged counts as absent, and is replaced. */
static void read_earlier(const struct symbol_save_request *request, struct buffer *file,
                         struct inline_regions *regions)
{
    _cleanup_close_ int fd = -1;
    struct packed_inline_block block;
    struct cursor blocks = {0};

    if (inline_store_open(request->store_fd, &request->id, &fd) > 0 && inline_store_read(fd, file))
        blocks = cursor_over(file->data, file->size);
    if (!inline_file_open(&blocks, &request->id)) {
        file->size = 0;
        return;
    }
    while (inline_file_next(&blocks, &block))
        inline_regions_add(regions, block.region);
}

/* The regions with code that are not among SAVED, and are among WANTED unless that is NULL. */
static size_t list_missing(const struct elf_file *binary, const struct inline_regions *saved,
                           const struct inline_regions *wanted, struct inline_regions *ret)
{
    size_t count = 0;

    *ret = (struct inline_regions){0};
    array_for_each (segment, &binary->segments) {
        uint64_t end =
            MIN(segment->offset + segment->size, INLINE_REGIONS_MAX * INLINE_REGION_BYTES);

        for (uint64_t at = segment->offset / INLINE_REGION_BYTES;
             segment->executable && at * INLINE_REGION_BYTES < end; at++) {
            uint32_t region = (uint32_t)at;

            if (inline_regions_has(saved, region) ||
                (wanted && !inline_regions_has(wanted, region)))
                continue;
            inline_regions_add(ret, region);
            count++;
        }
    }
    return count;
}

static int add_regions(const struct dwarf_source *source, const struct inline_regions *regions,
                       struct buffer *file, struct inline_regions *saved)
{
    const struct elf_file *binary = source->request->binary;
    _cleanup_(buffer_done) struct buffer block = {0};

    for (uint32_t region = 0; region < INLINE_REGIONS_MAX; region++) {
        if (!inline_regions_has(regions, region))
            continue;
        inlined_calls_encode(source->lines, binary->segments.items, binary->segments.count, region,
                             &block);
        inline_file_append(file, region, &block);
        inline_regions_add(saved, region);
        if (file->size + SYMBOL_CHECKSUM_BYTES > INLINE_FILE_MAX_BYTES)
            return fail(-EFBIG, "its table of inlined functions is full");
    }
    /* The table would say that nothing is inlined there, also to a reader who has those files. */
    return source_lines_lack_units(source->lines) ? fail(-ENODATA, "a .dwo file is missing") : 0;
}

static int grow(const struct symbol_save_request *request, const struct inline_regions *wanted,
                struct buffer *file, struct inline_regions *saved)
{
    _cleanup_(dwarf_source_done) struct dwarf_source source = {0};
    struct inline_regions missing;
    size_t earlier_size = file->size;
    bool wants_all = false;
    int r = find_source(request, &source) ? check_claim(&source)
                                          : fail(-ENODATA, "it has no debug information");

    if (r >= 0)
        r = open_source(&source, &wants_all);
    if (r < 0)
        return r;
    if (!file->size)
        inline_file_begin(file, &request->id);
    list_missing(request->binary, saved, wants_all ? NULL : wanted, &missing);
    r = add_regions(&source, &missing, file, saved);
    if (r >= 0 && file->size - earlier_size > request->max_bytes)
        r = fail(-EDQUOT, "the store has no room for them; raise max-size");
    /* Its owner may have rewritten it meanwhile. */
    if (r >= 0 && binary_owner(request->binary) != 0)
        r = check_claim(&source);
    return r < 0 ? r : inline_store_write(request->store_fd, &request->id, file);
}

int inlines_save(const struct symbol_save_request *request, const struct inline_regions *wanted,
                 struct inlines_saved *ret)
{
    _cleanup_(buffer_done) struct buffer file = {0};
    struct inline_regions saved = {0}, missing;
    size_t earlier_size;
    int r = 0;

    read_earlier(request, &file, &saved);
    earlier_size = file.size;
    *ret = (struct inlines_saved){.was_parsed =
                                      list_missing(request->binary, &saved, wanted, &missing)};
    if (ret->was_parsed)
        r = grow(request, wanted, &file, &saved);
    if (r < 0)
        return r;
    ret->bytes = file.size - earlier_size;
    ret->is_whole = !list_missing(request->binary, &saved, NULL, &missing);
    return 0;
}
