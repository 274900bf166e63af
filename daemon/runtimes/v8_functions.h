/*
 * The functions of one isolate, with their scripts and lines. V8 has one SharedFunctionInfo for
 * each function in the source, here "shared", and any number of closures that point to it.
 */
#pragma once

#include "base/map.h"
#include "runtimes/v8_heap.h"

/* Set the first member, and leave the rest zero. */
struct v8_functions {
    struct v8_heap *heap;
    struct map scripts; /* by id */
    size_t script_bytes;
    unsigned line_failures; /* in a row */

    uint64_t script_list_root; /* the address of the Isolate's pointer to it, or 0 */
    struct map by_bytecode;    /* the shared of each, as of `indexed_ns` */
    uint64_t indexed_ns, spent_until_ns;
    uint32_t next_script;
};

void v8_functions_done(struct v8_functions *functions);
size_t v8_functions_bytes(const struct v8_functions *functions);

/* No other function of the isolate ever has the same. */
struct v8_function_id {
    int32_t script, literal;
};

static inline bool v8_same_function(struct v8_function_id a, struct v8_function_id b)
{
    return a.script == b.script && a.literal == b.literal;
}

/* False unless SHARED is one, and has a script. */
bool v8_function_id_of(struct v8_functions *functions, uint64_t shared, struct v8_function_id *ret);

/* What a frame holds besides its code. Either may be 0, or have been freed since. */
struct v8_clues {
    uint64_t time_ns, closure, feedback_vector;
};

/* The shareds that the clues lead to now, or 0. */
uint64_t v8_shared_of_closure(struct v8_functions *functions, uint64_t closure);
uint64_t v8_shared_of_vector(struct v8_functions *functions, uint64_t vector);

/* 0 if it has none. */
uint64_t v8_bytecode_of(struct v8_heap *heap, uint64_t shared);

/* The one whose bytecode is at that address now, or 0. */
uint64_t v8_shared_of_bytecode(struct v8_functions *functions, uint64_t bytecode,
                               const struct v8_clues *clues);

struct v8_script;

struct v8_function {
    uint64_t frame;           /* without a line */
    struct v8_script *script; /* lasts as long as the functions do; NULL for a builtin */
    uint32_t first_line;
};

bool v8_function_read(struct v8_functions *functions, uint64_t shared, struct v8_function *ret);

/* Of a position in the script's source. 0 if it is not known. */
uint32_t v8_script_line(const struct v8_script *script, int64_t position);

/* Records, and tells, that a function's script existed at that time. */
void v8_note_script(struct v8_functions *functions, struct v8_function_id id, uint64_t time_ns);
bool v8_had_script(const struct v8_functions *functions, struct v8_function_id id,
                   uint64_t time_ns);
