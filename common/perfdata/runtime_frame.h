/*
 * The frames of interpreters and virtual machines, as a stored call chain holds them: addresses in
 * a synthetic map, one map for each language. A note in the segment names each function.
 *
 *     bit 55: 1   52-54: language   24-51: function   23: inlined   22: replaces   0-21: line
 */
#pragma once

#include "base/macros.h"

/* These numbers are stored. */
enum language {
    LANGUAGE_NONE,
    LANGUAGE_PYTHON,
    LANGUAGE_JAVA,
    LANGUAGE_JAVASCRIPT,
    LANGUAGE_PHP,
    LANGUAGE_COUNT,
};

#define RUNTIME_FRAMES_START (1ULL << 55)
#define RUNTIME_LANGUAGE_SHIFT 52
#define RUNTIME_FUNCTION_SHIFT 24
#define RUNTIME_MAP_LENGTH (1ULL << RUNTIME_LANGUAGE_SHIFT)
#define RUNTIME_FUNCTION_LENGTH (1ULL << RUNTIME_FUNCTION_SHIFT)
#define RUNTIME_FUNCTIONS_END (1U << (RUNTIME_LANGUAGE_SHIFT - RUNTIME_FUNCTION_SHIFT))

/* It was inlined into the next frame. */
#define RUNTIME_FRAME_INLINED (1ULL << 23)
/* The next frame is the generated code that runs it, which only `--frames native` shows. */
#define RUNTIME_FRAME_REPLACES (1ULL << 22)
/* Both: it replaces code of the runtime's own, which `--frames runtime` leaves out. */
#define RUNTIME_FRAME_STUB (RUNTIME_FRAME_INLINED | RUNTIME_FRAME_REPLACES)
#define RUNTIME_LINE_MAX ((1U << 22) - 1)

/* Functions that every language has. */
enum {
    RUNTIME_FUNCTION_UNNAMED,   /* a frame whose name could not be read, or not be trusted */
    RUNTIME_FUNCTION_TRUNCATED, /* no frame: the runtime's frames stop short of their root */
    RUNTIME_FUNCTION_FIRST,
};

static inline bool is_runtime_frame(uint64_t address)
{
    return address >> 55 == 1;
}

/* The frame of a function, with no line and no flags. */
static inline uint64_t runtime_frame_of(enum language language, uint32_t function)
{
    return RUNTIME_FRAMES_START | (uint64_t)language << RUNTIME_LANGUAGE_SHIFT |
           (uint64_t)function << RUNTIME_FUNCTION_SHIFT;
}

/* A line that does not fit is left out. */
static inline uint64_t runtime_frame_at(uint64_t function_frame, int64_t line)
{
    return function_frame | (line > 0 && line <= RUNTIME_LINE_MAX ? (uint64_t)line : 0);
}

/* In a damaged file it may be LANGUAGE_COUNT or more. */
static inline enum language runtime_frame_language(uint64_t frame)
{
    return (enum language)(frame >> RUNTIME_LANGUAGE_SHIFT & 7);
}

static inline uint32_t runtime_frame_function(uint64_t frame)
{
    return (uint32_t)(frame >> RUNTIME_FUNCTION_SHIFT) % RUNTIME_FUNCTIONS_END;
}

static inline bool is_runtime_mark(uint64_t address)
{
    return is_runtime_frame(address) &&
           runtime_frame_function(address) == RUNTIME_FUNCTION_TRUNCATED;
}

static inline uint32_t runtime_frame_line(uint64_t frame)
{
    return frame & RUNTIME_LINE_MAX;
}

/* "python", "java", "javascript" or "php"; else "". */
static inline const char *language_name(enum language language)
{
    static const char *const names[LANGUAGE_COUNT] = {"", "python", "java", "javascript", "php"};

    return language < LANGUAGE_COUNT ? names[language] : "";
}
