#include "kernel/kernel_text.h"

#include "base/file.h"
#include "base/text.h"
#include "symbols/kallsyms.h"

/* A range begins at one symbol, and ends at another or, if none is named, at the next. */
static const struct symbol_range {
    const char *start, *end;
    size_t offset;
} symbol_ranges[] = {
    {"_text", "_etext", offsetof(struct kernel_text, core)},
    {"_stext", "_etext", offsetof(struct kernel_text, core)},
    {"__cpuidle_text_start", "__cpuidle_text_end", offsetof(struct kernel_text, halt)},
    /* A CPU that sleeps with interrupts off takes the timer's here, on waking. */
    {"cpuidle_enter_state", NULL, offsetof(struct kernel_text, halt_governor)},
    {"__irqentry_text_start", "__irqentry_text_end", offsetof(struct kernel_text, interrupt)},
    {"__softirqentry_text_start", "__softirqentry_text_end", offsetof(struct kernel_text, softirq)},
    {"do_idle", NULL, offsetof(struct kernel_text, idle_loop)},
    {"__seccomp_filter", NULL, offsetof(struct kernel_text, seccomp)},
};

static const char *const program_callers[PROGRAM_CALLERS] = {
    "bpf_test_run",   "trace_call_bpf", "bpf_trace_run1",       "bpf_trace_run2",
    "bpf_trace_run3", "bpf_trace_run4", "bpf_overflow_handler", "__cgroup_bpf_run_filter_skb",
};

static void note_in_range(struct address_range *range, const char *start, const char *end,
                          const struct kernel_symbol *symbol)
{
    if (!range->start && streq(symbol->name, start))
        range->start = symbol->address;
    else if (end ? streq(symbol->name, end) : range->start && symbol->address > range->start)
        range->end = range->end ?: symbol->address;
}

static void note_symbol(struct kernel_text *text, const struct kernel_symbol *symbol)
{
    for (const struct symbol_range *mark = symbol_ranges;
         mark < symbol_ranges + ARRAY_SIZE(symbol_ranges); mark++)
        note_in_range((struct address_range *)((char *)text + mark->offset), mark->start, mark->end,
                      symbol);
    for (size_t i = 0; i < PROGRAM_CALLERS; i++)
        note_in_range(&text->program_callers[i], program_callers[i], NULL, symbol);
}

struct kernel_text kernel_text_parse(int kallsyms_fd)
{
    struct line_reader reader = {.fd = kallsyms_fd, .limit = KALLSYMS_MAX_BYTES};
    struct kernel_text text = {0};
    struct kernel_symbol symbol;

    /* The list is in address order, and making it is what costs, so stop soon after the code. */
    while (kallsyms_next(&reader, &symbol) && (!text.core.end || symbol.address <= text.core.end))
        note_symbol(&text, &symbol);
    return text;
}

struct kernel_text kernel_text_read(void)
{
    _cleanup_close_ int fd = open(KALLSYMS_PATH, O_RDONLY | O_CLOEXEC);

    return fd >= 0 ? kernel_text_parse(fd) : (struct kernel_text){0};
}

bool kernel_text_runs_only_programs(const struct kernel_text *text, uint64_t address)
{
    for (size_t i = 0; i < PROGRAM_CALLERS; i++)
        if (range_holds(text->program_callers[i], address))
            return true;
    return false;
}

bool kernel_text_is_halted(const struct kernel_text *text, const uint64_t *frames, size_t count)
{
    /* The leaf may be a helper outside the halt code, so every frame is tried. */
    for (size_t i = 0; i < count; i++) {
        if (range_holds(text->interrupt, frames[i]) || range_holds(text->softirq, frames[i]))
            return false;
        if (range_holds(text->halt, frames[i]) || range_holds(text->halt_governor, frames[i]))
            return true;
    }
    return false;
}

bool kernel_text_is_idle_task(const struct kernel_text *text, const uint64_t *frames, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (range_holds(text->idle_loop, frames[i]) || range_holds(text->halt, frames[i]))
            return true;
    return false;
}
