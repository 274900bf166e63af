/*
 * The walk, with rules, registers and stack all chosen by the input:
 *
 *     u16 size, a table | 17 registers | u8 length, the kernel's chain | the stack
 */
#include "base/alloc.h"
#include "base/cursor.h"
#include "unwind/unwind.h"

#include <linux/perf_event.h>

#define FRAMES_MAX 64
#define MAPPING_BYTES 0x1000

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The lowest pages of the process each hold one kind of code. */
static enum unwind_code find_code(void *table, uint64_t address, struct unwind_mapping *ret)
{
    uint64_t page = address / MAPPING_BYTES;

    *ret =
        (struct unwind_mapping){page * MAPPING_BYTES, (page + 1) * MAPPING_BYTES, 0, table, NULL};
    return page <= UNWIND_CODE_LOADING ? (enum unwind_code)page : UNWIND_CODE_UNMAPPED;
}

/* A copy of the exact size, so that reading past it is seen. */
static void *take_copy(struct cursor *input, size_t size)
{
    void *copy = xmalloc(size);

    cursor_copy(input, copy, size);
    return copy;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    _cleanup_(unwind_table_freep) struct unwind_table *table = NULL;
    struct cursor input = cursor_over(data, size);
    struct unwind_sample sample = {.abi = PERF_SAMPLE_REGS_ABI_64, .register_mask = 0xff01ff};
    size_t table_size = cursor_u16(&input);
    uint64_t frames[FRAMES_MAX];

    if (unwind_table_adopt(take_copy(&input, table_size), table_size, &table) < 0)
        return 0;
    _cleanup_free_ void *registers = take_copy(&input, 17 * sizeof(uint64_t));
    sample.chain_length = cursor_u8(&input) % 32;
    _cleanup_free_ void *chain = take_copy(&input, sample.chain_length * sizeof(uint64_t));
    sample.registers = registers;
    sample.chain = chain;
    sample.stack = input.at;
    sample.stack_size = input.left;

    struct unwind_result result = unwind_stack(&sample, find_code, table, frames, FRAMES_MAX);
    if (!result.count || result.count > FRAMES_MAX || result.end >= UNWIND_END_COUNT)
        abort();
    /* No caller is outside the mappings; a signal trampoline may be at the very end of one. */
    for (size_t i = 1; i < result.count; i++)
        if (frames[i] < MAPPING_BYTES || frames[i] > (UNWIND_CODE_LOADING + 1) * MAPPING_BYTES)
            abort();
    return 0;
}
