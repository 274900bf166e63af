/*
 * The builtins of one process: the interpreter, inline caches and much of the standard library.
 * They are one block in the binary's text, with no unwind rules and no exported names. An isolate
 * may map a copy of that block next to its generated code, and then runs both.
 */
#pragma once

#include "base/array.h"
#include "base/map.h"
#include "runtimes/v8_heap.h"
#include "runtimes/v8_return.h"

struct v8_builtin {
    uint32_t start; /* in the block */
    uint16_t id;
    uint8_t kind;   /* enum v8_builtin_kind */
    uint64_t frame; /* private */
};

/* Set the first three members, and leave the rest zero. */
struct v8_builtins {
    struct runtime_process *process;
    const struct v8_layout *layout;
    const struct runtime_binary *binary;

    ARRAY(struct v8_builtin) list; /* by address; empty until an isolate has been found */
    uint32_t size;
    uint32_t table; /* the offset of their addresses in an Isolate */
    uint64_t original;
    uint8_t first_bytes[64];
    struct map searched; /* a set of the parts of the text that hold no builtin */
    struct map returns;  /* by offset */
};

void v8_builtins_done(struct v8_builtins *builtins);
size_t v8_builtins_bytes(const struct v8_builtins *builtins);

/* The address of the block that an isolate calls, or 0. */
uint64_t v8_builtins_of_isolate(struct v8_builtins *builtins, uint64_t isolate);

/* The block that holds ADDRESS, which is COPY or the original; or 0. */
uint64_t v8_builtins_around(struct v8_builtins *builtins, uint64_t copy, uint64_t address);

/* OFFSET is within the block. */
struct v8_builtin *v8_builtin_at(struct v8_builtins *builtins, uint32_t offset);

/* It is named as the symbol that an unstripped binary has for it. */
uint64_t v8_builtin_frame(struct v8_builtins *builtins, struct v8_builtin *builtin);

/* For the instruction at OFFSET of BLOCK, which is in BUILTIN or just past its end. */
struct v8_return v8_builtin_return(struct v8_builtins *builtins, const struct v8_builtin *builtin,
                                   uint64_t block, uint32_t offset);
