#include "symbols/save.h"

#include "base/error.h"
#include "base/text.h"
#include "symbols/claim.h"
#include "symbols/debug_file.h"
#include "symbols/extract.h"
#include "symbols/stored.h"

#include <unistd.h>

#define GROWTH_MAX 8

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

int symbols_save(const struct symbol_save_request *request, uint64_t *ret_bytes)
{
    _cleanup_(opened_elf_done) struct opened_elf debug = {0};
    _cleanup_(symtab_done) struct symtab table = {0};
    struct stored_target target = {
        .store_fd = request->store_fd,
        .id = request->id,
        .kind = streq(request->path, "[vdso]") ? SYMBOL_FILE_VDSO : SYMBOL_FILE_ELF,
        .machine = request->binary->header.e_machine,
    };
    int r;

    *ret_bytes = 0;
    if (symbol_store_touch(request->store_fd, &request->id))
        return 0;
    if (request->max_bytes <= SYMBOL_ENTRY_OVERHEAD_BYTES)
        return fail(-EDQUOT, "the store has no room for symbols; raise max-size");
    /* The collector may have taken the claim with the symbols, and another file made one since. */
    r = check_claim(request);
    if (r < 0)
        return r;
    choose_debug_file(request, &debug);
    extract_functions(&table, request->binary, debug.file);
    target.max_bytes = MIN(request->max_bytes, plausible_bytes(request->binary, debug.file));
    r = stored_write(&table, &target, ret_bytes);
    if (r == -EDQUOT && target.max_bytes < request->max_bytes)
        return fail(-EFBIG, "its symbols would take many times its own size");
    if (r < 0 || binary_owner(request->binary) == 0)
        return r;
    /* Its owner may have rewritten it meanwhile. */
    r = check_claim(request);
    if (r < 0)
        (void)unlinkat(request->store_fd, symbol_store_file(&request->id, target.kind).text, 0);
    return r;
}
