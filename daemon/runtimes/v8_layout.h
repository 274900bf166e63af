/*
 * What is learnt once for each build of V8: its offsets, and the names of its builtins. The v8dbg_
 * symbols give the numbers of types and some offsets. The rest are from each version's source.
 */
#pragma once

#include "runtimes/walker.h"

#define V8_BUILTINS_MAX 4096
#define V8_BUILTIN_NAMES_BYTES (128 * KiB)

enum v8_builtin_kind {
    V8_BUILTIN_STUB,
    V8_BUILTIN_FUNCTION,    /* programs call it, as they do Array.prototype.map */
    V8_BUILTIN_HANDLER,     /* of a bytecode */
    V8_BUILTIN_INTERPRETER, /* it runs in the frame of an interpreted function */
    V8_BUILTIN_TRANSITION,  /* it enters or leaves the frame of an interpreted or baseline one */
    V8_BUILTIN_DEOPTIMIZER,
};

struct v8_builtin_name {
    uint32_t name; /* an offset in `names` */
    enum v8_builtin_kind kind;
};

/* One that this version lacks is 0. */
struct v8_types {
    uint16_t map, shared, shared_wrapper, scope_info, script, debug_info, feedback_vector;
    uint16_t bytecode, interpreter_data, code, instructions;
    uint16_t byte_array, trusted_byte_array, fixed_array, weak_array_list;
};

struct v8_offsets {
    uint16_t major, minor;
    uint16_t shared_name, shared_script, shared_literal_id;
    uint16_t script_url;
    uint16_t bytecode_positions;
    /* The header of generated code, which before V8 11 is the Code object itself. */
    uint16_t header_bytes;
    uint16_t code_data, code_positions, code_flags, code_size;
    uint16_t data_literals, data_id, data_shared, data_inlinings; /* indices */
    uint16_t frame_vector;                                        /* below the frame pointer */
    /* A page leads to its Heap, in later versions by way of a struct of metadata. */
    uint16_t page_metadata, page_heap;
    uint16_t heap_tracer, heap_born;
    uint16_t tracer_started, tracer_collected;
};

struct v8_layout {
    struct v8_offsets at;
    struct v8_types types;
    uint16_t closure_shared, bytecode_data, baseline_kind;
    uint32_t builtin_count;
    struct v8_builtin_name builtins[V8_BUILTINS_MAX];
    char names[V8_BUILTIN_NAMES_BYTES];
};

/* NULL unless that version is supported. */
const struct v8_offsets *v8_offsets_of(unsigned major, unsigned minor);

/* As `load` in struct runtime_walker. */
int v8_layout_load(struct runtime_process *process, const struct runtime_binary *binary,
                   struct runtime_build *ret);
