/*
 * Follows an interpreter's frames by a struct chain_layout. The BPF program does so at the sample.
 * The daemon compiles the same code, to take a fingerprint again and to fuzz. Whoever includes this
 * first defines CHAIN_READ(walk, out, size, address), which is true on success.
 */
#pragma once

#include "kernel/chain_layout.h"

#define CHAIN_INLINE static inline __attribute__((always_inline))

/* Of interpreters and threads, in the search for one thread. */
#define CHAIN_SEARCH_STEPS_MAX 4096

#define CHAIN_TEXT_HEAD_WORDS 8
#define CHAIN_TEXT_HEAD_BYTES 40
#define CHAIN_TEXT_TAIL_WORDS 16

/* The low bits of a fingerprint say which texts were not in memory, and so are left out. */
#define CHAIN_TEXTS_ABSENT ((1ULL << CHAIN_TEXTS) - 1)

/* How far below the thread pointer a C library may put what pthread_self() points to. */
#if defined(__aarch64__) || defined(__TARGET_ARCH_arm64)
#define CHAIN_THREAD_ID_SLACK 4096
#else
#define CHAIN_THREAD_ID_SLACK 0
#endif

struct chain_walk {
    uint64_t thread_pointer;
    uint64_t interpreter, thread, frame; /* the next of each to look at */
    uint64_t last_code, last_fingerprint;
    union {
        uint64_t words[CHAIN_OBJECT_BYTES / 8];
        uint32_t halves[CHAIN_OBJECT_BYTES / 4];
        uint8_t bytes[CHAIN_OBJECT_BYTES];
    } object;
    union {
        uint64_t words[CHAIN_TEXT_HEAD_WORDS];
        uint8_t bytes[CHAIN_TEXT_HEAD_WORDS * 8];
    } head;
    uint64_t tail[CHAIN_TEXT_TAIL_WORDS];
};

/* The remainders are what shows the verifier that an index is in range. */
#define CHAIN_FIELD(array, offset) \
    ((array)[(offset) / sizeof((array)[0]) % (sizeof(array) / sizeof((array)[0]))])

CHAIN_INLINE uint64_t chain_mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * 0x9e3779b97f4a7c15ULL;
    return hash ^ hash >> 29;
}

CHAIN_INLINE uint64_t chain_read_word(struct chain_walk *walk, uint64_t address)
{
    return CHAIN_READ(walk, walk->head.words, 8, address) ? walk->head.words[0] : 0;
}

CHAIN_INLINE int chain_mix_text(struct chain_walk *walk, const struct chain_text *text,
                                uint64_t *hash)
{
    uint64_t address = CHAIN_FIELD(walk->object.words, text->pointer), length, size;

    if (!CHAIN_READ(walk, walk->head.words, CHAIN_TEXT_HEAD_BYTES, address))
        return 0;
    length = CHAIN_FIELD(walk->head.words, text->length);
    address += (CHAIN_FIELD(walk->head.bytes, text->form) & text->narrow_mask) == text->narrow_mask
                   ? text->data
                   : text->wide_data;
    size = length;
    __asm__ volatile("" : "+r"(size)); /* or the verifier would see the check on another register */
    if (size > sizeof(walk->tail))
        size = sizeof(walk->tail);
    __builtin_memset(walk->tail, 0, sizeof(walk->tail));
    if (!CHAIN_READ(walk, walk->tail, size, address + length - size))
        return 0;
    *hash = chain_mix(*hash, length);
    for (int i = 0; i < CHAIN_TEXT_TAIL_WORDS; i++)
        *hash = chain_mix(*hash, walk->tail[i]);
    return 1;
}

/* Never 0, unless the object cannot be read. Leaves out the texts with a bit in ABSENT. */
CHAIN_INLINE uint64_t chain_fingerprint(struct chain_walk *walk, const struct chain_layout *layout,
                                        uint64_t code, uint64_t absent)
{
    uint64_t hash = code;

    if (!CHAIN_READ(walk, walk->object.words, layout->code_bytes % CHAIN_OBJECT_BYTES, code))
        return 0;
    for (int i = 0; i < CHAIN_WORDS; i++)
        hash = chain_mix(hash, CHAIN_FIELD(walk->object.halves, layout->code_words[i]));
    for (int i = 0; i < CHAIN_TEXTS && layout->texts[i].pointer != CHAIN_NONE; i++) {
        hash = chain_mix(hash, CHAIN_FIELD(walk->object.words, layout->texts[i].pointer));
        if (absent >> i & 1 || !chain_mix_text(walk, &layout->texts[i], &hash))
            absent |= 1ULL << i;
    }
    return (hash | 1ULL << CHAIN_TEXTS | CHAIN_TEXTS_ABSENT) ^ CHAIN_TEXTS_ABSENT ^ absent;
}

/* The innermost frame of THREAD if that is the sampled one, or else 0. */
CHAIN_INLINE uint64_t chain_top_frame(struct chain_walk *walk, const struct chain_layout *layout,
                                      uint64_t thread)
{
    uint64_t frame;

    if (layout->thread_id != CHAIN_NONE &&
        walk->thread_pointer - chain_read_word(walk, thread + layout->thread_id) >
            CHAIN_THREAD_ID_SLACK)
        return 0;
    frame = chain_read_word(walk, thread + layout->thread_frame);
    if (frame && layout->thread_frame_link != CHAIN_NONE)
        frame = chain_read_word(walk, frame + layout->thread_frame_link);
    return frame;
}

CHAIN_INLINE void chain_begin(struct chain_walk *walk, const struct chain_layout *layout,
                              struct chain_capture *capture)
{
    int has_threads = layout->thread_id != CHAIN_NONE;

    walk->interpreter = has_threads ? chain_read_word(walk, layout->root) : 0;
    walk->thread = 0;
    walk->frame = has_threads ? 0 : chain_top_frame(walk, layout, layout->root);
    walk->last_code = walk->last_fingerprint = 0;
    capture->count = 0;
}

/* One step of the search for the sampled thread's frames. Returns 1 at its end. */
CHAIN_INLINE int chain_search(struct chain_walk *walk, const struct chain_layout *layout)
{
    if (walk->frame || (!walk->thread && !walk->interpreter))
        return 1;
    if (walk->thread) {
        walk->thread = chain_read_word(walk, walk->thread + layout->thread_next);
    } else {
        walk->thread = chain_read_word(walk, walk->interpreter + layout->interpreter_threads);
        walk->interpreter = chain_read_word(walk, walk->interpreter + layout->interpreter_next);
    }
    if (walk->thread)
        walk->frame = chain_top_frame(walk, layout, walk->thread);
    return 0;
}

/* Fills in the next frame. Returns 0 if there is none; the chain is whole if `frame` is then 0. */
CHAIN_INLINE int chain_step(struct chain_walk *walk, const struct chain_layout *layout,
                            struct chain_frame *ret)
{
    if (!walk->frame || !CHAIN_READ(walk, walk->object.words,
                                    layout->frame_bytes % CHAIN_OBJECT_BYTES, walk->frame))
        return 0;
    walk->frame = CHAIN_FIELD(walk->object.words, layout->frame_previous);
    ret->position = CHAIN_FIELD(walk->object.halves, layout->frame_position);
    ret->flags = CHAIN_FIELD(walk->object.bytes, layout->frame_flags);
    ret->code = CHAIN_FIELD(walk->object.words, layout->frame_code) & layout->code_mask;
    if ((ret->flags & layout->marker_mask) == layout->marker_flags) {
        ret->code = ret->fingerprint = 0;
        return 1;
    }
    if (ret->code != walk->last_code) {
        walk->last_code = ret->code;
        walk->last_fingerprint = chain_fingerprint(walk, layout, ret->code, 0);
    }
    ret->fingerprint = walk->last_fingerprint;
    return 1;
}
