#include "input/shown_frames.h"

#include "input/chain.h"
#include "perfdata/runtime_frame.h"

bool chain_shows_truncated(const struct parsed_sample *sample, enum shown_frames shown)
{
    return chain_is_marked_truncated(sample) ||
           (shown != FRAMES_NATIVE && sample->chain.count > 0 &&
            is_runtime_mark(words_at(sample->chain, sample->chain.count - 1)));
}

static bool is_stub(uint64_t address)
{
    return is_runtime_frame(address) && (address & RUNTIME_FRAME_STUB) == RUNTIME_FRAME_STUB;
}

static bool is_shown(uint64_t address, enum shown_frames shown, bool is_replaced)
{
    if (!is_runtime_frame(address))
        return shown == FRAMES_NATIVE || (shown == FRAMES_ALL && !is_replaced);
    return !is_runtime_mark(address) &&
           (shown == FRAMES_ALL || (shown == FRAMES_RUNTIME && !is_stub(address)));
}

void chain_keep_shown(struct chain *chain, enum shown_frames shown)
{
    bool has_any = false, has_frames = false, has_mark = false, is_replaced = false;
    size_t kept;

    for (size_t i = chain->kernel_count; i < chain->count; i++) {
        has_any |= is_runtime_frame(chain->addresses[i]);
        has_mark |= is_runtime_mark(chain->addresses[i]);
        has_frames |= is_shown(chain->addresses[i], FRAMES_RUNTIME, false);
    }
    if (!has_any)
        return;
    if (shown == FRAMES_RUNTIME && !has_frames)
        shown = FRAMES_ALL;
    kept = shown == FRAMES_RUNTIME ? 0 : chain->kernel_count;
    for (size_t i = chain->kernel_count; i < chain->count; i++) {
        uint64_t address = chain->addresses[i];

        if (is_shown(address, shown, is_replaced))
            chain->addresses[kept++] = address & ~(is_stub(address) ? RUNTIME_FRAME_INLINED : 0);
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
