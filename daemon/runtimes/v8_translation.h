/*
 * Decodes the translations of V8 12 and 13. One says, for a place where optimised code may be given
 * up, which interpreted frames then take the place of its frame. Any thread.
 */
#pragma once

#include "base/buffer.h"

#define V8_TRANSLATED_MAX 32

struct v8_translated_frame {
    int32_t literal;         /* the index of its function among the code's literals */
    int32_t bytecode_offset; /* -1 as the function is entered */
};

/* For the one at INDEX of TABLE. Returns the number of frames, outermost first; 0 if it is damaged.
 */
size_t v8_translation_read(const struct buffer *table, size_t index, unsigned major,
                           struct v8_translated_frame ret[static V8_TRANSLATED_MAX]);
