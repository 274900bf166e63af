/*
 * One isolate's heap: its objects, and when it was last collected. Functions, bytecode and
 * generated code are in the old generation, where only a full collection frees or moves anything.
 */
#pragma once

#include "base/buffer.h"
#include "runtimes/v8_layout.h"

#include <string.h>

#define V8_PAGE_BYTES (256 * KiB)

/* Of arrays of any kind. */
#define V8_ARRAY_LENGTH 8
#define V8_ARRAY_ITEMS 16

#define V8_NO_TYPE UINT16_MAX

struct v8_heap {
    struct runtime_process *process;
    const struct v8_layout *layout;
    uint64_t address, isolate;
    uint64_t born_ns; /* 0 if unknown */

    /* As of `checked_ns`, nothing had been freed or moved since `collected_ns`. */
    uint64_t checked_ns, collected_ns;
    bool has_ended;

    /* Private. */
    uint64_t tracer, collected_word, born_word;
    struct {
        uint64_t map;
        uint16_t type;
    } types[64];
    struct v8_blocks *blocks;
};

static inline bool v8_is_object(uint64_t word)
{
    return word % 8 == 1 && word >> 47 == 0;
}

/* What a weak reference refers to. */
static inline uint64_t v8_strong(uint64_t word)
{
    return word & ~2ULL;
}

/* The value of a small integer. */
static inline int32_t v8_int(uint64_t word)
{
    return (int32_t)(word >> 32);
}

static inline uint64_t v8_word_in(const void *bytes, size_t offset)
{
    uint64_t word;

    memcpy(&word, (const uint8_t *)bytes + offset, sizeof(word));
    return word;
}

static inline uint32_t v8_u32_in(const void *bytes, size_t offset)
{
    uint32_t value;

    memcpy(&value, (const uint8_t *)bytes + offset, sizeof(value));
    return value;
}

/* The address of the Heap that the page around ADDRESS claims to be of. */
uint64_t v8_heap_around(struct runtime_process *process, const struct v8_layout *layout,
                        uint64_t address);

/* False unless there is a Heap at ADDRESS. */
bool v8_heap_open(struct v8_heap *heap, struct runtime_process *process,
                  const struct v8_layout *layout, uint64_t address);

/* Brings the times and `has_ended` up to date. */
void v8_heap_check(struct v8_heap *heap);

/*
 * Between these, whole pages are read and kept, for a pass over many objects. The second is false
 * once such a pass has read as much as it may.
 */
void v8_heap_begin_pass(struct v8_heap *heap);
bool v8_heap_may_go_on(const struct v8_heap *heap);
void v8_heap_end_pass(struct v8_heap *heap);

/* 0 if it cannot be read. */
uint64_t v8_field(struct v8_heap *heap, uint64_t object, size_t offset);

/* The type of objects that have MAP, and the type of OBJECT. Either may be V8_NO_TYPE. */
uint16_t v8_map_type(struct v8_heap *heap, uint64_t map);
uint16_t v8_type(struct v8_heap *heap, uint64_t object);

/* Reads the first SIZE bytes of an object, at least 8, and returns its type. */
uint16_t v8_read_object(struct v8_heap *heap, uint64_t object, void *out, size_t size);

/* Appends the contents of a byte array. False if it is none, or longer than MAX. */
bool v8_read_bytes(struct v8_heap *heap, uint64_t array, size_t max, struct buffer *out);

/* A part of a string, as it lies in memory. */
struct v8_text {
    uint64_t address;
    uint32_t length; /* in characters */
    uint8_t width;   /* Latin-1 or UTF-16 */
};

#define V8_TEXT_PARTS 32

/* Returns the number of parts, or -1 if it is no string or has too many. */
int v8_string_parts(struct v8_heap *heap, uint64_t string, struct v8_text parts[V8_TEXT_PARTS]);

/* Appends a string as UTF-8, perhaps cut; or nothing for `undefined` or 0. False if it is damaged.
 */
bool v8_read_name(struct v8_heap *heap, uint64_t string, struct buffer *out);
