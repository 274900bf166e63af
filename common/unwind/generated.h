/*
 * How a runtime's walker steps the unwinder through the code that the runtime has generated. The
 * unwinder calls it at each frame in anonymous memory or in code without call-frame information,
 * and goes on natively where it leaves off. Only for x86-64, and not for frames that are taken from
 * the kernel's chain.
 */
#pragma once

#include "unwind/unwind.h"

#include <string.h>

/* A frame, as a walker is given it and as it hands it back. */
struct generated_frame {
    uint64_t ip, sp;
    uint64_t fp;   /* 0 if unknown */
    bool is_exact; /* it was interrupted at `ip`, which is otherwise a return address */
    bool is_anonymous;
    /* By DWARF's numbers, if it is exact; else NULL. */
    const uint64_t *registers;
    /* The copy of the stack. */
    const uint8_t *stack;
    uint64_t stack_start;
    size_t stack_size;
};

static inline bool generated_read_stack(const struct generated_frame *frame, uint64_t address,
                                        uint64_t *ret)
{
    uint64_t offset = address - frame->stack_start;

    if (offset >= frame->stack_size || frame->stack_size - offset < sizeof(*ret))
        return false;
    memcpy(ret, frame->stack + offset, sizeof(*ret));
    return true;
}

enum generated_step {
    GENERATED_NOT_MINE,    /* nothing was written or changed: frame pointers are followed */
    GENERATED_LEFT,        /* ip, sp and fp are now those of a caller, further up the stack */
    GENERATED_BEYOND_COPY, /* the next frame is outside the copy of the stack */
    GENERATED_LOST,        /* the next frame cannot be found, or cannot be trusted */
};

struct generated_walker {
    /*
     * Appends to FRAMES, from *COUNT up to at most CAPACITY, a value of its choice for FRAME and
     * for as many callers as it likes. There is room for at least one. A sample may be walked
     * twice, so it must keep no state that depends on being called once.
     */
    enum generated_step (*step)(void *context, struct generated_frame *frame, uint64_t *frames,
                                size_t *count, size_t capacity);
    void *context;
};
