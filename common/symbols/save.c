#include "symbols/save.h"

#include "base/error.h"
#include "base/text.h"
#include "symbols/claim.h"
#include "symbols/debug_file.h"
#include "symbols/extract.h"
#include "symbols/store.h"

#include <unistd.h>

#define GROWTH_MAX 8

/* Fewer bytes of symbols than this are hardly more than the entry's overhead. */
#define PARTIAL_MIN_BYTES (64 * KiB)

static void find_debug_file(const struct symbol_save_request *request, uid_t user,
                            struct opened_elf *ret)
{
    if (!debug_file_find(request->binary, request->path, request->root_fd, user, ret))
        debug_file_find(request->binary, request->path, request->host_root_fd, user, ret);
}

/* A user's own debug file must not name the copies of a binary that other users run. */
static void choose_debug_file(const struct symbol_save_request *request, struct opened_elf *ret)
{
    if (has_full_symbols(request->binary))
        return;
    find_debug_file(request, binary_owner(request->binary), ret);
    if (!ret->file || ret->owner == 0 || ret->owner == geteuid())
        return;
    /* An identical copy has no other id to go by, so a content key cannot be private. */
    if (!request->id.is_content_key &&
        symbol_claim_make_private(request->store_fd, &request->id, ret->owner))
        return;
    opened_elf_done(ret);
    find_debug_file(request, 0, ret);
}

static int check_claim(const struct symbol_save_request *request)
{
    int r =
        request->id.is_content_key ? 1 : symbol_claim_to_save(request->store_fd, request->binary);

    return r == 0 ? fail(-EEXIST, "another file claims its build id") : MIN(r, 0);
}

/* Many symbols may share one long name, and each gets a copy. */
static uint64_t plausible_bytes(const struct elf_file *binary, const struct elf_file *debug)
{
    return MiB + GROWTH_MAX * MIN(binary->size + (debug ? debug->size : 0), GiB);
}

/* MiniDebugInfo would have to be unpacked for each part, and comes only in installed packages. */
static bool is_worth_splitting(const struct elf_file *binary)
{
    static const char *const sources[] = {".symtab",
                                          ".strtab",
                                          ".dynsym",
                                          ".dynstr",
                                          ".eh_frame_hdr",
                                          ".gopclntab",
                                          ".data.rel.ro.gopclntab"};
    uint64_t bytes = 0;
    GElf_Shdr header;

    for (size_t i = 0; i < ARRAY_SIZE(sources); i++)
        if (elf_file_section(binary, sources[i], &header))
            bytes += MIN(header.sh_size, PARTIAL_MIN_BYTES);
    return bytes >= PARTIAL_MIN_BYTES && !elf_file_section(binary, ".gnu_debugdata", NULL);
}

/* What the store has of a binary. */
struct earlier {
    struct symtab table; /* if it is partial */
    uint64_t bytes;
    bool is_full, is_damaged;
};

static void earlier_done(struct earlier *earlier)
{
    symtab_done(&earlier->table);
    *earlier = (struct earlier){0};
}

static void read_earlier(const struct stored_target *target, struct earlier *earlier)
{
    _cleanup_(opened_elf_done) struct opened_elf stored = {0};
    struct symbol_check check;
    int fd, r;

    earlier_done(earlier);
    symbol_store_mark_used(target->store_fd, &target->id, target->kind);
    r = symbol_store_open_path(target->store_fd, symbol_store_file(&target->id, target->kind).text,
                               &fd, &check);
    if (r == 0)
        return;
    earlier->is_damaged = r < 0 || !opened_elf_adopt(&stored, fd);
    if (earlier->is_damaged)
        return;
    earlier->is_full = !check.is_partial;
    earlier->bytes = stored.file->size + SYMBOL_ENTRY_OVERHEAD_BYTES;
    earlier->table.holds_names = true;
    if (check.is_partial)
        stored_read(&earlier->table, stored.file);
}

/* Adds the sampled addresses that EARLIER has no function for. */
static void list_missing(const struct symbol_save_request *request, const struct symtab *earlier,
                         struct symtab_addresses *addresses)
{
    for (uint32_t i = 0; i < MIN(request->offsets->count, SAMPLED_OFFSETS_MAX); i++) {
        array_for_each (segment, &request->binary->segments) {
            uint64_t distance = request->offsets->items[i] - segment->offset;
            uint64_t address = segment->address + distance;

            if (segment->executable && distance < segment->size && !symtab_find(earlier, address) &&
                !symtab_find_unnamed(earlier, address))
                array_push(&addresses->list, address);
        }
    }
}

static bool lacks_functions(const struct symbol_save_request *request, const struct symtab *earlier)
{
    _cleanup_(array_done) struct symtab_addresses missing = {0};

    list_missing(request, earlier, &missing);
    return missing.list.count;
}

static int compare_addresses(const void *a, const void *b)
{
    return COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

static void extract_sampled(struct symtab *table, const struct symbol_save_request *request,
                            const struct symtab *earlier)
{
    _cleanup_(array_done) struct symtab_addresses addresses = {0};

    list_missing(request, earlier, &addresses);
    array_for_each (symbol, &earlier->symbols)
        array_push(&addresses.list, symbol->start);
    array_for_each (range, &earlier->unnamed)
        array_push(&addresses.list, range->start);
    array_sort(&addresses.list, compare_addresses);
    extract_functions_at(table, request->binary, &addresses);
}

/* This copy of the binary may be stripped, where the last was not. */
static void keep_earlier_names(struct symtab *table, struct symtab *earlier)
{
    array_for_each (symbol, &earlier->symbols)
        symtab_add_named(table, symbol->start, symbol->size, symtab_name(earlier, symbol->name),
                         SYMBOL_WEAK);
    symtab_finish(table);
}

static int write_symbols(const struct symbol_save_request *request, struct stored_target *target,
                         const struct elf_file *debug, struct earlier *earlier, uint64_t *ret_bytes)
{
    _cleanup_(symtab_done) struct symtab table = {0};
    uint64_t plausible = plausible_bytes(request->binary, debug);
    int r;

    if (target->is_partial)
        extract_sampled(&table, request, &earlier->table);
    else
        extract_functions(&table, request->binary, debug);
    keep_earlier_names(&table, &earlier->table);
    target->max_bytes = MIN(MIN(request->max_bytes, plausible) + earlier->bytes, plausible);
    r = stored_write(&table, target, ret_bytes);
    if (r == -EDQUOT && plausible < request->max_bytes)
        return fail(-EFBIG, "its symbols would take many times its own size");
    *ret_bytes -= MIN(*ret_bytes, earlier->bytes);
    if (r < 0 || binary_owner(request->binary) == 0)
        return r;
    /* Its owner may have rewritten it meanwhile. */
    r = check_claim(request);
    if (r < 0)
        (void)unlinkat(request->store_fd, symbol_store_file(&request->id, target->kind).text, 0);
    return r;
}

int symbols_save(const struct symbol_save_request *request, struct symbols_saved *ret)
{
    _cleanup_(opened_elf_done) struct opened_elf debug = {0};
    _cleanup_(earlier_done) struct earlier earlier = {0};
    struct stored_target target = {
        .store_fd = request->store_fd,
        .id = request->id,
        .kind = streq(request->path, "[vdso]") ? SYMBOL_FILE_VDSO : SYMBOL_FILE_ELF,
        .machine = request->binary->header.e_machine,
    };
    int r;

    *ret = (struct symbols_saved){.is_stripped = !has_full_symbols(request->binary)};
    read_earlier(&target, &earlier);
    if (earlier.is_full)
        return 0;
    /* Nobody knows which functions a damaged file had. */
    ret->is_partial =
        request->offsets && !earlier.is_damaged && is_worth_splitting(request->binary);
    /* A debug file is sought at once, while the process's root is still there. */
    if (ret->is_partial && !lacks_functions(request, &earlier.table) &&
        (earlier.bytes || !ret->is_stripped))
        return 0;
    if (request->max_bytes <= SYMBOL_ENTRY_OVERHEAD_BYTES)
        return fail(-EDQUOT, "the store has no room for symbols; raise max-size");
    /* The collector may have taken the claim with the symbols, and another file made one since. */
    r = check_claim(request);
    if (r < 0)
        return r;
    read_earlier(&target, &earlier); /* a lost claim takes the symbols with it */
    choose_debug_file(request, &debug);
    target.is_partial = ret->is_partial = ret->is_partial && !debug.file;
    if (target.is_partial && !lacks_functions(request, &earlier.table))
        return 0;
    ret->was_parsed = true;
    return write_symbols(request, &target, debug.file, &earlier, &ret->bytes);
}
