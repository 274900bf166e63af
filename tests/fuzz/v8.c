/*
 * V8's walker, on a made-up process that the input damages before and between walks:
 *
 *     u8 version | edits: u8 what and size, u16 where, the bytes
 */
#include "../unit/daemon/runtimes/made_up_v8.h"

#include "base/cursor.h"

#define WALKS_MAX 8

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void walk(struct made_up_v8 *v8, uint64_t time_ns)
{
    enum generated_step step = v8_walk(v8, time_ns);

    if (step > GENERATED_LOST || v8->count > V8_FRAMES_MAX ||
        v8_walker.memory_bytes(v8->state) > 64 * MiB)
        abort();
    /* The functions of a frame are followed by its address. */
    if (v8->count && is_runtime_frame(v8->frames[v8->count - 1]))
        abort();
}

static void overwrite(struct cursor *input, void *target, size_t target_size, size_t size)
{
    size_t at = cursor_u16(input) % target_size;

    cursor_copy(input, (uint8_t *)target + at, MIN(size, target_size - at));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor input = cursor_over(data, size);
    struct made_up_v8 *v8 = v8_make_up(cursor_u8(&input) % 4);
    uint64_t time_ns = v8_tick();

    for (unsigned walks = 0; input.left && walks < WALKS_MAX;) {
        uint8_t what = cursor_u8(&input);
        size_t bytes = what / 8 + 1U;

        if (what % 8 < 2)
            overwrite(&input, v8->memory, v8->next - V8_BASE, bytes);
        else if (what % 8 == 2)
            overwrite(&input, v8->memory + V8_OBJECTS_BYTES, 4 * (size_t)V8_BUILTIN_BYTES, bytes);
        else if (what % 8 == 3)
            overwrite(&input, v8->memory + (V8_ISOLATE - V8_BASE), 64 * KiB, bytes);
        else if (what % 8 == 4)
            overwrite(&input, v8->stack, sizeof(v8->stack), bytes);
        else if (what % 8 == 5)
            overwrite(&input, v8->registers, sizeof(v8->registers), bytes);
        else if (what == 6)
            v8->has_ended = true;
        else if (what % 8 == 6)
            v8_collect(v8);
        else
            walk(v8, what & 8 ? time_ns : v8_tick() + (what & 16 ? 2 * NS_PER_SEC : 0)), walks++;
    }
    walk(v8, v8_tick());
    v8_free(v8);
    return 0;
}
