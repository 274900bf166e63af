/* Which frames of a stack to show, where a runtime's stand among the native ones. Any thread. */
#pragma once

enum shown_frames {
    FRAMES_ALL,     /* but for generated code that a runtime's frame stands for */
    FRAMES_RUNTIME, /* only those, in a stack that has any */
    FRAMES_NATIVE,
};

struct chain;

/* Leaves at least one frame. */
void chain_keep_shown(struct chain *chain, enum shown_frames shown);
