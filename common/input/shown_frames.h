/* Which frames of a stack to show, where a runtime's stand among the native ones. Any thread. */
#pragma once

#include <stdbool.h>

enum shown_frames {
    FRAMES_ALL,     /* but for generated code that a runtime's frame stands for */
    FRAMES_RUNTIME, /* only those, in a stack that has any */
    FRAMES_NATIVE,
};

struct chain;
struct parsed_sample;

/* Leaves at least one frame. */
void chain_keep_shown(struct chain *chain, enum shown_frames shown);

/* What `truncated` would then be, as far as can be told without reading the chain. */
bool chain_shows_truncated(const struct parsed_sample *sample, enum shown_frames shown);
