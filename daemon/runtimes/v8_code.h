/* Reads a piece of bytecode or generated code: whose it is, and the lines of its instructions. */
#pragma once

#include "runtimes/v8_functions.h"

enum v8_code_kind {
    V8_CODE_BYTECODE,
    V8_CODE_BASELINE,
    V8_CODE_MAGLEV,
    V8_CODE_TURBOFAN,
    V8_CODE_REGEXP,
    V8_CODE_STUB, /* any other; it runs no function of its own */
};

/* What tells a piece of code from an earlier or later one at its address. */
struct v8_code_id {
    uint64_t start; /* of the instructions; for bytecode, the object */
    uint32_t size;
    enum v8_code_kind kind;
    struct v8_function_id function;
    int32_t compilation;
};

static inline bool v8_same_code(const struct v8_code_id *a, const struct v8_code_id *b)
{
    return a->start == b->start && a->size == b->size && a->kind == b->kind &&
           v8_same_function(a->function, b->function) && a->compilation == b->compilation;
}

/* Where it is just now. */
struct v8_code_place {
    struct v8_code_id id;
    uint64_t shared, code, bytecode;
};

/* These take a few reads. They may find the remains of code that has been freed. */
bool v8_find_bytecode(struct v8_functions *functions, uint64_t bytecode,
                      const struct v8_clues *clues, struct v8_code_place *ret);
bool v8_find_code(struct v8_functions *functions, uint64_t address, const struct v8_clues *clues,
                  struct v8_code_place *ret);

#define V8_NOT_INLINED UINT16_MAX

/* From `offset` on, up to the next row's. */
struct v8_row {
    uint32_t offset;
    uint32_t line; /* 0 stands for the function's first */
    uint16_t inlining;
};

struct v8_inlining {
    struct v8_function function;
    struct v8_row call; /* in the function that it was inlined into */
};

struct v8_code {
    struct v8_code_id id;
    struct v8_function function;
    /* For baseline code, the return address of the call that sets up its frame. */
    uint32_t frame_offset;
    /* V8 makes a table of positions only when it optimises a function, or an error passes it. */
    bool lacks_rows;
    ARRAY(struct v8_row) rows;
    ARRAY(struct v8_inlining) inlinings;
};

/* How long each bytecode is, without a prefix and after each of the two. */
struct v8_bytecode_sizes {
    size_t count; /* 0 if they are not known, and baseline code has no lines */
    uint8_t sizes[3 * 256];
};

/* False, with nothing to free, if any of it could not be read. */
bool v8_code_read(struct v8_functions *functions, const struct v8_code_place *place,
                  const struct v8_bytecode_sizes *sizes, struct v8_code *ret);
void v8_code_done(struct v8_code *code);
size_t v8_code_bytes(const struct v8_code *code);

/* Whether a read now would give rows. */
bool v8_has_positions(struct v8_functions *functions, uint64_t bytecode);

struct v8_row v8_code_row(const struct v8_code *code, uint32_t offset);
