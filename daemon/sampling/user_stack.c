#include "sampling/user_stack.h"

#include "perfdata/runtime_frame.h"

const struct stack_mapping *user_stack_mapping_at(const struct user_stack *stack, uint64_t address)
{
    for (size_t i = stack->mapping_count; i-- > 0;) {
        const struct mapping *mapping = stack->mappings[i].mapping;

        if (address >= mapping->start && address < mapping->end)
            return &stack->mappings[i];
    }
    return NULL;
}

static enum unwind_code ask_binaries(struct user_stack *stack, struct stack_mapping *found,
                                     uint64_t address)
{
    const struct ring_sample *sample = stack->sample;
    const struct mapping *mapping = found->mapping;
    struct binary_query query = {
        .file = mapping->file,
        .site = {sample->pid, sample->tid, stack->image->parent_pid, mapping->start, mapping->end},
        .started_ns = stack->image->life.since_ns,
        .time_ns = sample->time_ns,
        .needs_table =
            stack->method == STACKS_UNWIND && sample->user.abi == PERF_SAMPLE_REGS_ABI_64,
        .rules = {address, mapping->start, mapping->end, mapping->offset, sample->user.stack,
                  sample->user.stack_size},
    };

    if (stack->relies_on_chain) {
        query.rules.stack = sample->user.chain;
        query.rules.stack_size = sample->user.chain_length * sizeof(*sample->user.chain);
    }
    return mapping->file ? binaries_consult(stack->binaries, &query, &found->table)
                         : UNWIND_CODE_ANONYMOUS;
}

static const struct stack_mapping *look_up(struct user_stack *stack, uint64_t address)
{
    const struct stack_mapping *known = user_stack_mapping_at(stack, address);
    struct stack_mapping *found = &stack->mappings[stack->mapping_count];

    if (known || !stack->image || stack->mapping_count == STACK_MAPPINGS_MAX)
        return known;
    *found = (struct stack_mapping){
        .mapping = mappings_find(stack->image->mappings, address, stack->sample->time_ns)};
    if (!found->mapping)
        return NULL;
    found->code = ask_binaries(stack, found, address);
    stack->incomplete |= found->code == UNWIND_CODE_LOADING;
    stack->runs_jit |= found->code == UNWIND_CODE_ANONYMOUS;
    stack->mapping_count++;
    return found;
}

/* A table of some pages answers for one page at a time, and a missing one ends the walk. */
static enum unwind_code narrow_to_page(struct user_stack *stack, const struct stack_mapping *found,
                                       uint64_t address, struct unwind_mapping *ret)
{
    uint64_t offset = address - ret->start + ret->file_offset;
    struct stack_mapping newer = *found;

    ret->start = address - offset % UNWIND_PAGE_BYTES;
    ret->end = ret->start + UNWIND_PAGE_BYTES;
    ret->file_offset = offset - offset % UNWIND_PAGE_BYTES;
    if (unwind_table_covers(found->table, offset))
        return UNWIND_CODE_TABLE;
    if (ask_binaries(stack, &newer, address) == UNWIND_CODE_UNREADABLE)
        return UNWIND_CODE_UNREADABLE;
    /* Even if a newer table has just come: it may keep registers that this walk has dropped. */
    stack->incomplete = true;
    return UNWIND_CODE_LOADING;
}

static enum unwind_code find_code(void *context, uint64_t address, struct unwind_mapping *ret)
{
    struct user_stack *stack = context;
    const struct stack_mapping *found = look_up(stack, address);

    if (!found)
        return UNWIND_CODE_UNMAPPED;
    *ret = (struct unwind_mapping){found->mapping->start, found->mapping->end,
                                   found->mapping->offset, found->table, stack->rules};
    if (found->code == UNWIND_CODE_TABLE && found->table && unwind_table_pages(found->table) &&
        stack->sample->user.abi == PERF_SAMPLE_REGS_ABI_64)
        return narrow_to_page(stack, found, address, ret);
    return found->code;
}

static bool chain_is_full(const struct user_stack *stack)
{
    return stack->sample->kernel_count + stack->sample->user.chain_length >= stack->chain_max;
}

/* Without frame pointers the kernel follows garbage; what is not even code ends the chain. */
static size_t follow_chain(struct user_stack *stack, uint64_t *frames)
{
    const struct ring_sample *sample = stack->sample;
    size_t length = MIN(sample->user.chain_length, USER_FRAMES_MAX), count = 0;

    while (count < length && look_up(stack, sample->user.chain[count] - (count > 0))) {
        frames[count] = sample->user.chain[count] - (count > 0);
        count++;
    }
    /* The outermost frame may return to 0. */
    stack->cut = !count || (count < length && sample->user.chain[count]) || chain_is_full(stack);
    return count;
}

static size_t unwind(struct user_stack *stack, uint64_t *frames)
{
    struct unwind_sample user = stack->sample->user;

    user.arch = UNWIND_HOST_ARCH;
    user.relies_on_chain = stack->relies_on_chain;
    user.chain_is_full = chain_is_full(stack);

    struct unwind_result result = unwind_stack(&user, find_code, stack, frames, USER_FRAMES_MAX);
    bool lacks_rules = result.end == UNWIND_END_LOADING || result.end == UNWIND_END_UNREADABLE;

    if (stack->relies_on_chain && lacks_rules && result.count == 1)
        result.count = follow_chain(stack, frames);
    /* The kernel's own outer frames did not fit, and the user's would hide that. */
    if (result.end == UNWIND_END_ROOT && user.chain_is_full && !user.chain_length)
        result.end = UNWIND_END_DEPTH;
    stack->lacks_rules =
        result.guessed || result.end == UNWIND_END_NO_RULES || result.end == UNWIND_END_NO_FRAME;
    stack->end = result.end;
    stack->cut = result.end != UNWIND_END_ROOT;
    return result.count;
}

static uint64_t leaf_of(const struct ring_sample *sample)
{
    if (sample->mode == PERF_RECORD_MISC_USER)
        return sample->ip;
    return sample->user.chain_length ? sample->user.chain[0] : 0;
}

void user_stack_warm_up(const struct user_stack *stack)
{
    if (stack->method == STACKS_UNWIND)
        rule_cache_prefetch(stack->rules);
}

size_t user_stack_walk(struct user_stack *stack, const struct ring_sample *sample,
                       const struct image *image, uint64_t *frames)
{
    size_t count = 0;

    stack->sample = sample;
    stack->image = image;
    stack->mapping_count = 0;
    stack->incomplete = stack->runs_jit = stack->lacks_rules = stack->cut = false;
    if (stack->method == STACKS_UNWIND)
        count = unwind(stack, frames);
    else if (stack->method == STACKS_FP)
        count = follow_chain(stack, frames);
    /* perf drops a whole chain that holds a value in the range of its markers. */
    if (!count || frames[0] >= (uint64_t)PERF_CONTEXT_MAX) {
        frames[0] = MIN(leaf_of(sample), (uint64_t)PERF_CONTEXT_MAX - 1);
        count = 1;
    }
    /* A precise event's address may differ from the one in the registers. */
    look_up(stack, frames[0]);
    if (sample->mode == PERF_RECORD_MISC_USER)
        look_up(stack, sample->ip);
    return count;
}

void user_stack_adopt(struct user_stack *stack, const uint64_t *frames, size_t count,
                      enum unwind_end end)
{
    stack->mapping_count = 0;
    stack->incomplete = false;
    stack->end = end;
    stack->cut = end != UNWIND_END_ROOT;
    for (size_t i = 0; i < count; i++)
        if (!is_runtime_frame(frames[i]))
            look_up(stack, frames[i]);
    if (stack->sample->mode == PERF_RECORD_MISC_USER)
        look_up(stack, stack->sample->ip);
}
