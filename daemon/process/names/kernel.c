#include "process/names/kernel.h"

#include "base/error.h"
#include "base/log.h"
#include "storage/keeper/keeper.h"
#include "symbols/claim.h"
#include "symbols/kallsyms.h"
#include "symbols/store.h"

#include <inttypes.h>

/* Nothing reads this path. But perf 6.1 looks up a module's symbols only if it has one. */
#define MODULE_PATH_FORMAT "/lib/modules/%s.ko"

void kernel_names_init(struct kernel_names *kernel, struct keeper *keeper)
{
    *kernel = (struct kernel_names){.keeper = keeper};
    if (!kernel_build_id(KERNEL_NOTES_PATH, &kernel->id)) {
        struct boot_id boot = boot_id_current();

        kernel->id = build_id_from(boot.bytes, sizeof(boot.bytes));
        kernel->id.is_content_key = true;
    }
    bpf_programs_init(&kernel->programs);
}

void kernel_names_done(struct kernel_names *kernel)
{
    modules_done(&kernel->modules);
    bpf_programs_done(&kernel->programs);
}

/* Writes no more than ROOM, and gives the size of the whole: 0 if the addresses are hidden. */
static uint64_t copy_functions(FILE *out, uint64_t room)
{
    _cleanup_close_ int fd = open(KALLSYMS_PATH, O_RDONLY | O_CLOEXEC);
    struct line_reader reader = {.fd = fd, .limit = KALLSYMS_MAX_BYTES};
    struct kernel_symbol symbol;
    uint64_t size = 0;

    while (kallsyms_next(&reader, &symbol) && !symbol.module) {
        if (!symbol.is_code)
            continue;
        if (!symbol.address)
            break;
        size += strlen("ffffffffffffffff T \n") + strlen(symbol.name);
        if (size <= room)
            (void)fprintf(out, "%016" PRIx64 " %c %s\n", symbol.address, symbol.type, symbol.name);
    }
    return size;
}

static int write_kallsyms(struct kernel_names *kernel, int store_fd)
{
    _cleanup_(output_done) struct output output = {0};
    uint64_t room = keeper_symbol_room(kernel->keeper), size;
    int r;

    if (kernel->needed_bytes <= room) {
        r = symbol_store_begin_file(store_fd, &kernel->id, SYMBOL_FILE_KALLSYMS, &output);
        if (r < 0)
            return r;
        size = copy_functions(output.stream, room);
        kernel->is_hidden = size == 0;
        kernel->needed_bytes = size + SYMBOL_ENTRY_OVERHEAD_BYTES;
    }
    if (kernel->is_hidden)
        return fail(-EPERM, KALLSYMS_PATH " shows no addresses; grant CAP_SYSLOG, and set "
                                          "kernel.kptr_restrict below 2");
    if (kernel->needed_bytes > room)
        return fail(-EDQUOT, "they need %s, which the store cannot spare; raise max-size",
                    format_size(kernel->needed_bytes).text);
    r = symbol_store_commit_file(&output, false);
    if (r >= 0)
        keeper_symbols_grew(kernel->keeper, kernel->needed_bytes);
    return r;
}

static int save_kernel(struct kernel_names *kernel)
{
    _cleanup_close_ int store_fd = -1;
    int r = symbol_store_create(keeper_store(kernel->keeper), &store_fd);

    if (r < 0)
        return r;
    modules_check_store(&kernel->modules, store_fd);
    /* perf would take a program that has the kernel's build id for the kernel. */
    if (!kernel->id.is_content_key)
        (void)symbol_claim_kernel_code(store_fd, &kernel->id, 0);
    if (symbol_store_touch_file(store_fd, &kernel->id, SYMBOL_FILE_KALLSYMS))
        return 0;
    return write_kallsyms(kernel, store_fd);
}

static struct fact fact_about(struct kernel_names *kernel, uint64_t address, uint64_t since_ns)
{
    const struct bpf_program *program = bpf_programs_find(&kernel->programs, address, since_ns);
    const struct module *module;

    if (program)
        return (struct fact){.kind = FACT_KERNEL_SYMBOL,
                             .start = program->start,
                             .size = program->size,
                             .name = xstrdup(program->name),
                             .ksymbol_type = program->ksymbol_type};
    module = modules_find(&kernel->modules, address, kernel->keeper);
    if (module)
        return (struct fact){.kind = FACT_MODULE,
                             .start = module->start,
                             .size = module->code_size,
                             .name = xasprintf(MODULE_PATH_FORMAT, module->name),
                             .module_id = module->id};
    return (struct fact){.kind = FACT_UNKNOWN, .start = address, .size = 1};
}

static int compare_addresses(const void *a, const void *b)
{
    return COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

static void name_addresses(struct kernel_names *kernel, struct inquiry *inquiry)
{
    uint64_t named_until = 0;

    modules_refresh(&kernel->modules);
    bpf_programs_check(&kernel->programs);
    array_sort(&inquiry->kernel_addresses, compare_addresses);
    array_for_each (address, &inquiry->kernel_addresses) {
        struct fact fact;

        if (*address < named_until || *address == UINT64_MAX)
            continue;
        fact = fact_about(kernel, *address, inquiry->start_ns);
        named_until = fact.start + fact.size;
        array_push(&inquiry->answers.list, fact);
    }
}

void kernel_names_answer(struct kernel_names *kernel, struct inquiry *inquiry)
{
    if (inquiry->wants_kernel_saved) {
        int r = save_kernel(kernel);

        if (r < 0 && r != kernel->last_error)
            log_warning("cannot save the kernel's symbols: %s", error_text(r));
        kernel->last_error = r;
    }
    if (inquiry->kernel_addresses.count)
        name_addresses(kernel, inquiry);
}
