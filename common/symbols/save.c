#include "symbols/save.h"

#include "base/error.h"
#include "base/text.h"
#include "symbols/claim.h"
#include "symbols/debug_file.h"
#include "symbols/extract.h"
#include "symbols/stored.h"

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
    if (!ret->file || ret->owner == 0 || request->id.is_content_key ||
        symbol_claim_make_private(request->store_fd, &request->id, ret->owner))
        return;
    opened_elf_done(ret);
    find_debug_file(request, 0, ret);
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
        .max_bytes = request->max_bytes,
    };

    *ret_bytes = 0;
    if (symbol_store_touch(request->store_fd, &request->id))
        return 0;
    if (request->max_bytes <= SYMBOL_ENTRY_OVERHEAD_BYTES)
        return fail(-EDQUOT, "the store has no room for symbols; raise max-size");
    /* The collector may have taken the claim with the symbols, and another file made one since. */
    if (!request->id.is_content_key) {
        int r = symbol_claim_binary(request->store_fd, request->binary);

        if (r <= 0)
            return r < 0 ? r : fail(-EEXIST, "another file claims its build id");
    }
    choose_debug_file(request, &debug);
    extract_functions(&table, request->binary, debug.file);
    return stored_write(&table, &target, ret_bytes);
}
