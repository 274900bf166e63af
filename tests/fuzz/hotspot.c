/*
 * HotSpot's walker, on a made-up JVM that the input damages before and between walks:
 *
 *     u8 version | edits: u8 what and size, u16 where, the bytes
 */
#include "../unit/daemon/runtimes/made_up_jvm.h"

#include "base/cursor.h"

#define WALKS_MAX 8

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void walk(struct made_up_jvm *jvm)
{
    if (!jvm->process)
        jvm_attach(jvm);
    if (!jvm->state)
        return;

    enum generated_step step = jvm_walk(jvm, monotonic_ns());
    if (step > GENERATED_LOST || jvm->count > JVM_FRAMES_MAX ||
        (step == GENERATED_NOT_MINE && jvm->count))
        abort();
    /* The functions of a frame are followed by its address. */
    for (size_t i = 0; i < jvm->count; i++) {
        if (!is_runtime_frame(jvm->frames[i]) || i + 1 == jvm->count)
            abort();
        i += !(jvm->frames[i] & RUNTIME_FRAME_INLINED);
    }
}

static void overwrite(struct cursor *input, void *target, size_t target_size, size_t size)
{
    size_t at = cursor_u16(input) % target_size;

    cursor_copy(input, (uint8_t *)target + at, MIN(size, target_size - at));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const unsigned versions[] = {21, 8, 11, 17, 25};
    _cleanup_free_ struct made_up_jvm *jvm = xnew(struct made_up_jvm);
    struct cursor input = cursor_over(data, size);
    uint8_t first = cursor_u8(&input);
    struct hotspot_layout layout;

    jvm_make_up(jvm, first & 0x80);
    jvm->layout.version = versions[first % 8 % ARRAY_SIZE(versions)];
    for (unsigned walks = 0; input.left && walks < WALKS_MAX;) {
        uint8_t what = cursor_u8(&input);

        if (what % 8 < 4)
            overwrite(&input, jvm->memory, JVM_MEMORY_BYTES, what / 8 + 1U);
        else if (what % 8 == 4)
            overwrite(&input, jvm->stack, sizeof(jvm->stack), what / 8 + 1U);
        else if (what % 8 == 5)
            overwrite(&input, jvm->registers, sizeof(jvm->registers), what / 8 + 1U);
        else if (what == 6)
            jvm->has_ended = true;
        else
            walk(jvm), walks++;
    }
    walk(jvm);
    if (first & 0x40)
        hotspot_layout_read(jvm->process, JVM_MAIN + 8, JVM_OUTER + 8, &layout);
    jvm_detach(jvm);
    return 0;
}
