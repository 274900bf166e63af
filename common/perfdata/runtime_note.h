/*
 * The records that give runtime frames their names. The maps of one segment share a made-up build
 * id. Its first four bytes are the "tag" that ties that segment's notes to them, wherever the
 * records are copied. Any thread.
 */
#pragma once

#include "perfdata/record.h"
#include "perfdata/runtime_frame.h"

/* What a frame without a name is called. */
#define RUNTIME_UNNAMED_FORMAT "[%s]"

/* A new one each time. */
struct build_id runtime_id_new(void);
uint32_t runtime_id_tag(const struct build_id *id);

void runtime_map_append(struct buffer *out, uint32_t pid, enum language language,
                        const struct build_id *id, uint64_t time_ns);

/* LANGUAGE_NONE for any other map. */
enum language runtime_map_language(const struct parsed_mmap *map);

/* The strings are borrowed. */
struct runtime_note {
    uint32_t tag;
    uint64_t frame;   /* with no line and no flags */
    const char *name; /* in a parsed note it has no NUL */
    size_t name_length;
    const char *file;
};

void runtime_note_append(struct buffer *out, const struct runtime_note *note, uint64_t time_ns);

/* For the fields of a NOTE_RUNTIME_FUNCTION. False if they make no sense. */
bool runtime_note_parse(uint64_t address, uint32_t length, const char *text,
                        struct runtime_note *ret);

/* What tells the function of FRAME from all others in any file. */
static inline uint64_t runtime_function_key(uint32_t tag, uint64_t frame)
{
    return (uint64_t)tag << 32 | (uint32_t)(frame >> RUNTIME_FUNCTION_SHIFT);
}
