/* The walk: from frame to frame, by the steps of the sample's architecture. */
#include "unwind/unwind.h"

#include "unwind/generated.h"
#include "unwind/step.h"

#include <linux/perf_event.h>

#define LOWEST_CODE_ADDRESS 4096

/* The mapping that held the last address, since neighbouring frames mostly share one. */
struct code_finder {
    unwind_find_code *find;
    void *context;
    enum unwind_arch arch;
    const struct unwind_steps *steps;
    enum unwind_code code;
    struct unwind_mapping mapping;
};

const char *unwind_end_name(enum unwind_end end)
{
    static const char *const names[UNWIND_END_COUNT] = {
        [UNWIND_END_ROOT] = "root",
        [UNWIND_END_STACK_SIZE] = "stack-size",
        [UNWIND_END_STACK_ABSENT] = "stack-not-resident",
        [UNWIND_END_OTHER_STACK] = "other-stack",
        [UNWIND_END_NO_RULES] = "no-rules",
        [UNWIND_END_NO_FRAME] = "no-frame-pointer",
        [UNWIND_END_UNSUPPORTED] = "unsupported-rule",
        [UNWIND_END_UNREADABLE] = "unreadable-binary",
        [UNWIND_END_LOADING] = "still-loading",
        [UNWIND_END_UNMAPPED] = "no-mapping",
        [UNWIND_END_BAD_STACK] = "bad-stack",
        [UNWIND_END_DEPTH] = "too-deep",
        [UNWIND_END_FOREIGN] = "other-architecture",
        [UNWIND_END_RUNTIME] = "runtime-frame",
    };

    return names[end];
}

static void find_mapping(struct code_finder *finder, uint64_t address)
{
    finder->code = finder->find(finder->context, address, &finder->mapping);
    /* Any file can be mapped, and the rules of another architecture mean nothing here. */
    if (finder->code == UNWIND_CODE_TABLE && finder->mapping.table &&
        unwind_table_arch(finder->mapping.table) != finder->arch)
        finder->code = UNWIND_CODE_UNREADABLE;
}

static inline bool is_mapped(struct code_finder *finder, uint64_t address)
{
    if (finder->code == UNWIND_CODE_UNMAPPED || address < finder->mapping.start ||
        address >= finder->mapping.end)
        find_mapping(finder, address);
    return finder->code != UNWIND_CODE_UNMAPPED;
}

/* After is_mapped. NULL if the mapping has no table to ask. */
static const struct unwind_rule *find_rule(const struct code_finder *finder, uint64_t address,
                                           bool is_leaf)
{
    static const struct unwind_rule frame_pointer = {.kind = RULE_FRAME_POINTER,
                                                     .flags = RULE_UNPROVEN};
    const struct unwind_mapping *mapping = &finder->mapping;
    uint64_t offset = address - mapping->start + mapping->file_offset;

    if (finder->code != UNWIND_CODE_TABLE)
        return finder->code == UNWIND_CODE_ANONYMOUS ? &frame_pointer : NULL;
    /* Call sites recur; a leaf may be any instruction, and would only push one of them out. */
    return mapping->cache && !is_leaf ? rule_cache_find(mapping->cache, mapping->table, offset)
                                      : unwind_table_find(mapping->table, offset);
}

static bool lacks_cfi(const struct unwind_rule *rule)
{
    return rule->kind == RULE_NONE || rule->kind >= RULE_FRAME_POINTER;
}

/* It bypasses the cache, which holds the rule that is being followed. */
static enum return_site probe(void *context, uint64_t word)
{
    struct code_finder *finder = context;

    if (word < LOWEST_CODE_ADDRESS || !is_mapped(finder, word - 1))
        return RETURN_SITE_NONE;

    const struct unwind_rule *rule = find_rule(finder, word - 1, true);
    if (!rule || lacks_cfi(rule))
        return RETURN_SITE_POSSIBLE;
    return finder->steps->is_call_site(rule) ? RETURN_SITE_DESCRIBED : RETURN_SITE_NONE;
}

/* The chain ends in garbage wherever frame pointers do, so it is kept up to the first non-code. */
static struct unwind_result keep_chain(const struct unwind_sample *sample,
                                       struct code_finder *finder, uint64_t *frames,
                                       size_t capacity)
{
    struct unwind_result result = {.end = UNWIND_END_FOREIGN};

    for (size_t i = 0; i < MIN(sample->chain_length, capacity); i++) {
        uint64_t address = sample->chain[i] - (i > 0);

        if (!is_mapped(finder, address) && i > 0)
            break;
        frames[result.count++] = address;
        result.guessed = i > 0;
    }
    return result;
}

/* Lets a runtime's walker take the steps. False if the frame is not for it. */
static bool walk_generated(struct frame *frame, struct code_finder *finder,
                           struct unwind_result *result, uint64_t *frames, size_t capacity)
{
    const struct unwind_sample *sample = frame->sample;
    struct code_finder *prober = frame->probe_context;
    struct generated_frame at = {
        .ip = frame->registers[REGISTER_IP],
        .sp = frame->registers[REGISTER_SP],
        .fp = is_known(frame, REGISTER_FP) ? frame->registers[REGISTER_FP] : 0,
        .is_exact = frame->is_exact,
        .is_anonymous = finder->code == UNWIND_CODE_ANONYMOUS,
        .registers = frame->is_exact ? frame->registers : NULL,
        .stack = sample->stack,
        .stack_start = frame->sampled_sp,
        .stack_size = sample->stack_size,
    };

    if (sample->arch != UNWIND_ARCH_X86_64 || frame->chain_at || !is_known(frame, REGISTER_SP))
        return false;

    enum generated_step step =
        sample->generated->step(sample->generated->context, &at, frames, &result->count, capacity);
    /* A walker may block, and let go of the maps meanwhile. */
    prober->code = finder->code = UNWIND_CODE_UNMAPPED;
    if (step == GENERATED_NOT_MINE)
        return false;
    if (step == GENERATED_LEFT && at.sp > frame->registers[REGISTER_SP]) {
        frame->registers[REGISTER_IP] = at.ip;
        frame->registers[REGISTER_SP] = at.sp;
        frame->registers[REGISTER_FP] = at.fp;
        frame->known = BIT(REGISTER_IP) | BIT(REGISTER_SP) | (at.fp ? BIT(REGISTER_FP) : 0);
        frame->is_exact = false;
    } else if (step == GENERATED_BEYOND_COPY) {
        result->end = beyond_the_copy(frame);
    } else {
        result->end = result->count == capacity ? UNWIND_END_DEPTH : UNWIND_END_RUNTIME;
    }
    return true;
}

static struct unwind_result walk(struct frame *frame, struct code_finder *finder, uint64_t *frames,
                                 size_t capacity)
{
    struct unwind_result result = {.end = STEP_TAKEN};
    size_t before_last_gap = 0;
    bool is_guess = false;

    while (result.end == STEP_TAKEN) {
        uint64_t ip = frame->registers[REGISTER_IP], address = ip - !frame->is_exact;
        bool mapped = is_mapped(finder, address);
        const struct unwind_rule *rule =
            mapped ? find_rule(finder, address, frame->is_exact) : NULL;
        bool is_offered = frame->sample->generated && rule && lacks_cfi(rule);
        struct unwind_rule copy;

        /* A table may be replaced while the walker has let go of the maps. */
        if (is_offered) {
            copy = *rule;
            rule = &copy;
        }
        if (is_guess && (!mapped || (rule && !finder->steps->is_call_site(rule)))) {
            result.end = UNWIND_END_NO_RULES;
        } else if (result.count == capacity) {
            result.end = UNWIND_END_DEPTH;
        } else if (!mapped) {
            /* The sampled address is a fact wherever it is; a return address is not. */
            if (!result.count)
                frames[result.count++] = address;
            result.end = UNWIND_END_UNMAPPED;
        } else if (!rule) {
            frames[result.count++] = address;
            result.end =
                finder->code == UNWIND_CODE_LOADING ? UNWIND_END_LOADING : UNWIND_END_UNREADABLE;
        } else if (is_offered && walk_generated(frame, finder, &result, frames, capacity)) {
            result.guessed |= is_guess;
            is_guess = false;
            before_last_gap = 0;
        } else {
            bool was_called = rule->kind != RULE_SIGNAL && rule->kind != RULE_FIBER_ENTRY;

            frames[result.count++] = was_called ? address : ip;
            result.guessed |= is_guess;
            is_guess = rule->kind >= RULE_FRAME_POINTER;
            frame->gap_is_here = false;
            result.end = finder->steps->to_caller(frame, rule);
            if (rule->flags & RULE_UNPROVEN)
                before_last_gap = frame->gap_is_here ? result.count : 0;
        }
    }
    /* Frames beyond a gap are kept only for the sake of more generated code. */
    if (before_last_gap)
        result.count = before_last_gap;
    if (before_last_gap || result.end == UNWIND_END_ROOT)
        result.end = frame->gap;
    return result;
}

/* False if the sample lacks the registers to start from. */
static bool begin(struct frame *frame, const struct unwind_sample *sample,
                  struct code_finder *prober)
{
    *frame =
        (struct frame){.sample = sample, .is_exact = true, .probe = probe, .probe_context = prober};
    prober->steps->begin(frame);
    frame->sampled_sp = frame->registers[REGISTER_SP];
    frame->sampled_fp = frame->registers[REGISTER_FP];
    return is_known(frame, REGISTER_IP) && is_known(frame, REGISTER_SP);
}

struct unwind_result unwind_stack(const struct unwind_sample *sample, unwind_find_code *find_code,
                                  void *context, uint64_t *frames, size_t capacity)
{
    static const struct unwind_steps *const steps[UNWIND_ARCH_OTHER + 1] = {
        [UNWIND_ARCH_X86_64] = &x86_64_steps,
        [UNWIND_ARCH_AARCH64] = &aarch64_steps,
    };
    struct code_finder finder = {
        .find = find_code, .context = context, .arch = sample->arch, .steps = steps[sample->arch]};
    struct code_finder prober = finder;
    struct frame frame;

    if (!finder.steps || sample->abi != PERF_SAMPLE_REGS_ABI_64 || !begin(&frame, sample, &prober))
        return keep_chain(sample, &finder, frames, capacity);

    struct unwind_result result = walk(&frame, &finder, frames, capacity);
    if (result.end != UNWIND_END_UNSUPPORTED)
        return result;
    begin(&frame, sample, &prober);
    frame.restores_all = true;
    return walk(&frame, &finder, frames, capacity);
}
