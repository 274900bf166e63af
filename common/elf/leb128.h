/* The variable-length integers of DWARF and of Go's tables. */
#pragma once

#include "base/cursor.h"

/* One that is longer than ten bytes counts as an overrun. */
static inline uint64_t cursor_uleb128(struct cursor *cursor)
{
    uint64_t value = 0;

    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint8_t byte = cursor_u8(cursor);

        value |= (uint64_t)(byte & 0x7f) << shift;
        if (!(byte & 0x80))
            return value;
    }
    cursor->overrun = true;
    return 0;
}
