#include "input/shown_frames.h"

#include "input/chain.h"
#include "perfdata/runtime_frame.h"

bool chain_shows_truncated(const struct parsed_sample *sample, enum shown_frames shown)
{
    return chain_is_marked_truncated(sample) ||
           (shown != FRAMES_NATIVE && sample->chain.count > 0 &&
            is_runtime_mark(words_at(sample->chain, sample->chain.count - 1)));
}

void chain_keep_shown(struct chain *chain, enum shown_frames shown)
{
    bool has_frames = false, has_mark = false, is_replaced = false;
    size_t kept;

    for (size_t i = chain->kernel_count; i < chain->count; i++) {
        has_mark |= is_runtime_mark(chain->addresses[i]);
        has_frames |=
            is_runtime_frame(chain->addresses[i]) && !is_runtime_mark(chain->addresses[i]);
    }
    if (!has_frames && !has_mark)
        return;
    if (shown == FRAMES_RUNTIME && !has_frames)
        shown = FRAMES_ALL;
    kept = shown == FRAMES_RUNTIME ? 0 : chain->kernel_count;
    for (size_t i = chain->kernel_count; i < chain->count; i++) {
        uint64_t address = chain->addresses[i];

        if (is_runtime_frame(address)
                ? shown != FRAMES_NATIVE && !is_runtime_mark(address)
                : shown == FRAMES_NATIVE || (shown == FRAMES_ALL && !is_replaced))
            chain->addresses[kept++] = address;
        is_replaced = is_runtime_frame(address) && (address & RUNTIME_FRAME_REPLACES);
    }
    chain->count = MAX(kept, 1);
    if (shown == FRAMES_RUNTIME) {
        chain->kernel_count = 0;
        chain->truncated = has_mark;
    } else if (shown == FRAMES_ALL) {
        chain->truncated |= has_mark;
    }
}
