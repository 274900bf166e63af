/* What identifies one build of a binary. Any thread. */
#pragma once

#include "base/units.h"

#define BUILD_ID_MAX 20
#define CONTENT_KEY_SIZE 16

/* Unused bytes are zero, so the struct may be hashed and compared whole. */
struct build_id {
    uint8_t size; /* 0: unknown */
    /* A hash of a file that has no build id, or a disputed one. perf is never told it is one. */
    bool is_content_key;
    uint8_t bytes[BUILD_ID_MAX];
};

/* Longer ids are cut to BUILD_ID_MAX bytes, as perf cuts them. */
struct build_id build_id_from(const void *bytes, size_t size);
bool build_id_equal(const struct build_id *a, const struct build_id *b);

/* Lower-case hexadecimal. */
struct short_text build_id_hex(const struct build_id *id);
bool build_id_from_hex(const char *text, struct build_id *ret);

/* Finds the GNU build id among ELF notes, such as those of /sys/kernel/notes. */
bool build_id_from_notes(const void *notes, size_t size, struct build_id *ret);
