/*
 * The memory of a V8 of any supported version, and a sample of it. The script app.js has one
 * function on each line:
 *
 *     1 main   is interpreted, and calls
 *     2 outer  which has baseline code, and calls
 *     3 inner  which is optimised, by Maglev from V8 12 on, and has inlined
 *     4 leaf
 */
#pragma once

#include "base/clock.h"
#include "runtimes/v8_heap.h"
#include "unwind/rule.h"

extern const struct runtime_walker v8_walker;

#define V8_BASE 0x40000000ULL
#define V8_OBJECTS_BYTES (8 * KiB)
#define V8_BLOCK (V8_BASE + V8_OBJECTS_BYTES)
#define V8_BUILTIN_BYTES 16
#define V8_BUILTIN_COUNT 1024
#define V8_ISOLATE (V8_BASE + 32 * KiB)
#define V8_HEAP (V8_ISOLATE + 52 * KiB)
#define V8_TRACER (V8_HEAP + 8 * KiB)
#define V8_MEMORY_BYTES (96 * KiB)
#define V8_STACK 0x7f0000000000ULL
#define V8_NATIVE 0x5000000ULL
#define V8_FRAMES_MAX 32

#define V8_INTERPRETER (V8_BLOCK + 1 * V8_BUILTIN_BYTES)
#define V8_HANDLER (V8_BLOCK + 2 * V8_BUILTIN_BYTES)
#define V8_STUB (V8_BLOCK + 3 * V8_BUILTIN_BYTES)

/* In inner: push, mov, a check, a call that leaf makes, mov, pop, ret, and the two exits. */
#define V8_INNER_CODE \
    "\x55\x48\x89\xe5\x70\x0a\xe8\0\0\0\0\x48\x8b\xe5\x5d\xc3\x41\xff\x55\xd8\x41\xff\x55\xe0"
#define V8_INNER_CALL 6
#define V8_INNER_RETURN 11
#define V8_INNER_EXIT 20

enum v8_made_type {
    MADE_STRING = 8,
    MADE_MAP = 130,
    MADE_SHARED,
    MADE_SCOPE,
    MADE_SCRIPT,
    MADE_DEBUG_INFO,
    MADE_VECTOR,
    MADE_BYTECODE,
    MADE_INTERPRETER_DATA,
    MADE_CODE,
    MADE_INSTRUCTIONS,
    MADE_BYTES,
    MADE_ARRAY,
    MADE_LIST,
    MADE_CLOSURE,
    MADE_TYPES_END,
};

struct made_up_function {
    uint64_t shared, bytecode, closure, scope;
    uint64_t start, data; /* of its code */
};

struct made_up_v8 {
    uint8_t memory[V8_MEMORY_BYTES];
    uint64_t stack[32], registers[REGISTER_COUNT];
    struct v8_layout layout;
    struct runtime_binary binary;
    uint64_t next, maps[MADE_TYPES_END], script, script_functions;
    struct made_up_function main, outer, inner, leaf;
    bool has_ended;

    struct runtime_process *process;
    void *state;
    uint64_t frames[V8_FRAMES_MAX];
    size_t count;
};

static inline void v8_put_bytes(struct made_up_v8 *v8, uint64_t address, const void *from,
                                size_t size)
{
    memcpy(v8->memory + (address - V8_BASE), from, size);
}

static inline void v8_put(struct made_up_v8 *v8, uint64_t address, uint64_t value)
{
    v8_put_bytes(v8, address, &value, sizeof(value));
}

static inline void v8_put_u32(struct made_up_v8 *v8, uint64_t address, uint32_t value)
{
    v8_put_bytes(v8, address, &value, sizeof(value));
}

static inline void v8_set(struct made_up_v8 *v8, uint64_t object, size_t offset, uint64_t value)
{
    v8_put(v8, object - 1 + offset, value);
}

static inline uint64_t v8_smi(uint64_t value)
{
    return value << 32;
}

static inline uint64_t v8_make(struct made_up_v8 *v8, enum v8_made_type type, size_t size)
{
    uint64_t object = v8->next + 1;

    v8->next += (size + 7) / 8 * 8;
    v8_set(v8, object, 0, v8->maps[type]);
    return object;
}

static inline uint64_t v8_make_bytes(struct made_up_v8 *v8, enum v8_made_type type,
                                     const char *bytes, size_t size)
{
    uint64_t object = v8_make(v8, type, 16 + size);

    v8_set(v8, object, 8, v8_smi(size));
    v8_put_bytes(v8, object + 15, bytes, size);
    return object;
}

#define v8_make_table(v8, bytes) v8_make_bytes(v8, MADE_BYTES, bytes, sizeof(bytes) - 1)

static inline uint64_t v8_make_string(struct made_up_v8 *v8, const char *text)
{
    return v8_make_bytes(v8, MADE_STRING, text, strlen(text));
}

static inline uint64_t v8_make_array(struct made_up_v8 *v8, size_t count)
{
    uint64_t array = v8_make(v8, MADE_ARRAY, 16 + 8 * count);

    v8_set(v8, array, 8, v8_smi(count));
    return array;
}

static inline void v8_set_item(struct made_up_v8 *v8, uint64_t array, size_t index, uint64_t value)
{
    v8_set(v8, array, 16 + 8 * index, value);
}

static inline uint64_t v8_make_script(struct made_up_v8 *v8, const char *name, uint32_t id)
{
    uint64_t script = v8_make(v8, MADE_SCRIPT, 120);

    v8_set(v8, script, 8, v8_make_string(v8, "mai\nout\ninn\nlea\n"));
    v8_set(v8, script, 16, v8_make_string(v8, name));
    v8_set(v8, script, 64, v8_smi(id));
    return script;
}

static inline void v8_name_function(struct made_up_v8 *v8, const struct made_up_function *function,
                                    const char *name, uint64_t script)
{
    v8_set(v8, function->scope, v8->layout.at.major >= 13 ? 48 : 32, v8_make_string(v8, name));
    v8_set(v8, function->shared, v8->layout.at.shared_script, script);
}

static inline void v8_make_function(struct made_up_v8 *v8, struct made_up_function *function,
                                    const char *name, uint32_t line)
{
    const struct v8_offsets *at = &v8->layout.at;
    uint32_t position = 4 * (line - 1);
    const char positions[] = {0, (char)(4 * (position + 1))};

    function->scope = v8_make(v8, MADE_SCOPE, 64);
    v8_set(v8, function->scope, 8, at->major >= 13 ? 1U << 12 : v8_smi(1U << 12));
    v8_set(v8, function->scope, at->major >= 13 ? 32 : 48, v8_smi(position));
    function->bytecode = v8_make(v8, MADE_BYTECODE, 72);
    v8_set(v8, function->bytecode, 8, v8_smi(1));
    v8_set(v8, function->bytecode, at->bytecode_positions,
           v8_make_bytes(v8, MADE_BYTES, positions, sizeof(positions)));
    v8_set(v8, function->bytecode, v8->layout.bytecode_data, 4);
    function->shared = v8_make(v8, MADE_SHARED, 64);
    v8_set(v8, function->shared, 8, function->bytecode);
    v8_set(v8, function->shared, at->shared_name, function->scope);
    v8_put_u32(v8, function->shared - 1 + at->shared_literal_id, line + 1);
    v8_set_item(v8, v8->script_functions, line - 1, function->shared | 2);
    function->closure = v8_make(v8, MADE_CLOSURE, 40);
    v8_set(v8, function->closure, v8->layout.closure_shared, function->shared);
    v8_name_function(v8, function, name, v8->script);
}

/* Returns the start of its instructions, after which there is room for safepoints. */
static inline uint64_t v8_make_code(struct made_up_v8 *v8, uint32_t kind, const char *bytes,
                                    uint32_t size, uint64_t data, uint64_t positions)
{
    const struct v8_offsets *at = &v8->layout.at;
    uint64_t start = (v8->next + at->header_bytes + 63) / 64 * 64, code;

    v8->next = start - at->header_bytes;
    code = v8_make(v8, at->major < 11 ? MADE_CODE : MADE_INSTRUCTIONS, at->header_bytes + 64U);
    if (at->major >= 11) {
        v8_set(v8, code, 8, v8->next + 1);
        code = v8_make(v8, MADE_CODE, 64);
        v8_set(v8, code, 40, start);
    }
    v8_set(v8, code, at->code_data, data);
    v8_set(v8, code, at->code_positions, positions);
    v8_put_u32(v8, code - 1 + at->code_flags, kind);
    v8_put_u32(v8, code - 1 + at->code_size, size);
    v8_put_bytes(v8, start, bytes, size);
    return start;
}

static inline void v8_optimise_inner(struct made_up_v8 *v8)
{
    const struct v8_offsets *at = &v8->layout.at;
    uint64_t literals = v8_make_array(v8, 2), data = v8->inner.data = v8_make_array(v8, 18);
    bool is_maglev = at->major >= 12;
    size_t points = at->data_inlinings + 4U;
    /* Both frames; then the same again, by reference. */
    uint64_t translations =
        at->major >= 13 ? v8_make_table(v8, "\x0e\0\4\4\1\0\0\0\0\1\0\2\0\0\x0e\x0e\4\4\x2f")
                        : v8_make_table(v8, "\x0c\0\4\4\1\0\0\0\1\0\2\0\x0c\x0c\4\4\x2a");

    v8_set_item(v8, literals, 0, v8->inner.shared);
    v8_set_item(v8, literals, 1, v8->leaf.shared | 2);
    v8_set_item(v8, data, 0, translations);
    v8_set_item(v8, data, at->data_literals, literals);
    v8_set_item(v8, data, at->data_shared, v8->inner.shared);
    v8_set_item(v8, data, at->data_inlinings,
                v8_make_table(v8, "\x12\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0"));
    v8_set_item(v8, data, at->data_inlinings + 2U, v8_smi(1));
    v8_set_item(v8, data, points + 2, v8_smi(16));
    v8_set_item(v8, data, points + 4, v8_smi(at->major >= 13 ? 14 : 12));
    /* From 4 on it is leaf, at 12 in the source, and from 11 on inner again. */
    v8->inner.start =
        v8_make_code(v8, v8->layout.baseline_kind + (is_maglev ? 1U : 2U), V8_INNER_CODE, 24, data,
                     v8_make_table(v8, "\x09\xb4\x80\x80\x80\x10\x0f\x8f\x80\x80\x80\x10"));

    uint64_t table = v8->inner.start + 24;
    v8_put(v8, table + (at->major >= 13 ? 4 : 0), (1ULL | 1 << 4 | 1 << 7) << 32 | 1);
    v8_put_u32(v8, table + (is_maglev ? 16 : 8),
               V8_INNER_RETURN | 2 << 8 | (V8_INNER_EXIT + 1) << 16);
}

static inline uint64_t v8_milliseconds(uint64_t time_ns)
{
    double value = (double)time_ns / 1e6;

    return v8_word_in(&value, 0);
}

static inline void v8_put_time(struct made_up_v8 *v8, size_t offset, uint64_t time_ns)
{
    v8_put(v8, V8_TRACER + offset,
           v8->layout.at.major < 12 ? v8_milliseconds(time_ns) : time_ns / 1000);
}

/* A time later than any before it, also in V8's microseconds. */
static inline uint64_t v8_tick(void)
{
    uint64_t time_ns = monotonic_ns() + 2 * NS_PER_US;

    while (monotonic_ns() < time_ns + 2 * NS_PER_US)
        ;
    return time_ns;
}

static inline void v8_collect(struct made_up_v8 *v8)
{
    v8_put_time(v8, v8->layout.at.tracer_collected, v8_tick());
}

static inline void v8_make_isolate(struct made_up_v8 *v8)
{
    const struct v8_offsets *at = &v8->layout.at;
    uint64_t list = v8_make(v8, MADE_LIST, 32), born_ns = monotonic_ns() - NS_PER_SEC;

    if (at->page_metadata)
        v8_put(v8, V8_BASE + at->page_metadata, V8_BASE);
    v8_put(v8, V8_BASE + at->page_heap, V8_HEAP);
    v8_put(v8, V8_HEAP + 24, V8_ISOLATE);
    v8_put(v8, V8_HEAP + at->heap_tracer, V8_TRACER);
    v8_put(v8, V8_HEAP + at->heap_born, v8_milliseconds(born_ns));
    v8_put(v8, V8_TRACER, V8_HEAP);
    v8_put(v8, V8_TRACER + at->tracer_collected - 8, v8_milliseconds(NS_PER_MS));
    v8_put_time(v8, at->tracer_collected, born_ns);

    v8_set(v8, list, 16, v8_smi(1));
    v8_set(v8, list, 24, v8->script | 2);
    v8_put(v8, V8_ISOLATE, list);
    v8_put(v8, V8_ISOLATE + 8, V8_ISOLATE + 16);
    v8_put_bytes(v8, V8_ISOLATE + 16, "\1\1\1\1\1\2\3\4\1\1\1\1\1\3\5\7", 16);
    for (size_t i = 0; i < V8_BUILTIN_COUNT; i++)
        v8_put(v8, V8_ISOLATE + KiB + 8 * i, V8_BLOCK + V8_BUILTIN_BYTES * i);
    v8_put(v8, V8_ISOLATE + KiB + 8ULL * V8_BUILTIN_COUNT, list);
    /* call *%rcx, leave, ret; and pop %rcx, push %rax, push %rcx, jmp. */
    v8_put_bytes(v8, V8_INTERPRETER, "\xff\xd1\xc9\xc3", 4);
    v8_put_bytes(v8, V8_STUB, "\x59\x50\x51\xeb\x70", 5);
}

static inline void v8_make_layout(struct made_up_v8 *v8, size_t version)
{
    static const unsigned versions[][2] = {{10, 2}, {11, 3}, {12, 4}, {13, 6}};
    struct v8_layout *layout = &v8->layout;

    layout->at = *v8_offsets_of(versions[version][0], versions[version][1]);
    layout->types = (struct v8_types){
        .map = MADE_MAP,
        .shared = MADE_SHARED,
        .scope_info = MADE_SCOPE,
        .script = MADE_SCRIPT,
        .debug_info = MADE_DEBUG_INFO,
        .feedback_vector = MADE_VECTOR,
        .bytecode = MADE_BYTECODE,
        .interpreter_data = MADE_INTERPRETER_DATA,
        .code = MADE_CODE,
        .instructions = version ? MADE_INSTRUCTIONS : 0,
        .byte_array = MADE_BYTES,
        .fixed_array = MADE_ARRAY,
        .weak_array_list = MADE_LIST,
    };
    layout->closure_shared = 24;
    layout->bytecode_data = 64;
    layout->baseline_kind = 10;
    layout->builtin_count = V8_BUILTIN_COUNT;
    layout->builtins[1].kind = V8_BUILTIN_INTERPRETER;
    layout->builtins[2].kind = V8_BUILTIN_HANDLER;
    strcpy(layout->names, "Stub");
}

/* Where the stack has the frame pointers of inner, outer and main. */
enum {
    V8_INNER_FP = 4,
    V8_OUTER_FP = 12,
    V8_MAIN_FP = 20,
};

static inline uint64_t v8_on_stack(size_t slot)
{
    return V8_STACK + 8 * slot;
}

static inline void v8_make_frame(struct made_up_v8 *v8, size_t fp,
                                 const struct made_up_function *function, uint64_t caller)
{
    v8->stack[fp - 4] = function->bytecode;
    v8->stack[fp - 2] = function->closure;
    v8->stack[fp - 1] = v8->script;
    v8->stack[fp] = v8_on_stack(fp + 8);
    v8->stack[fp + 1] = caller;
}

static inline void v8_interrupt(struct made_up_v8 *v8, uint64_t ip, size_t sp, size_t fp)
{
    v8->registers[REGISTER_IP] = ip;
    v8->registers[REGISTER_SP] = v8_on_stack(sp);
    v8->registers[REGISTER_FP] = v8_on_stack(fp);
}

static inline bool v8_read_memory(void *context, uint64_t address, void *out, size_t size)
{
    const struct made_up_v8 *v8 = context;

    if (v8->has_ended || address - V8_BASE > V8_MEMORY_BYTES ||
        size > V8_MEMORY_BYTES - (address - V8_BASE))
        return false;
    memcpy(out, v8->memory + (address - V8_BASE), size);
    return true;
}

/* VERSION is from 0 to 3. */
static inline struct made_up_v8 *v8_make_up(size_t version)
{
    struct made_up_v8 *v8 = xnew(struct made_up_v8);

    v8_make_layout(v8, version);
    v8->next = V8_BASE + 128;
    v8->maps[MADE_MAP] = v8->next + 1;
    for (enum v8_made_type type = MADE_MAP; type <= MADE_TYPES_END; type++) {
        enum v8_made_type made = type == MADE_TYPES_END ? MADE_STRING : type;

        v8->maps[made] = v8_make(v8, MADE_MAP, 24);
        v8_put_u32(v8, v8->maps[made] + 11, made);
    }
    v8->script = v8_make_script(v8, "file:///srv/app.js", 7);
    v8_set(v8, v8->script, 88, v8->script_functions = v8_make_array(v8, 4));
    v8_make_function(v8, &v8->main, "main", 1);
    v8_make_function(v8, &v8->outer, "outer", 2);
    v8_make_function(v8, &v8->inner, "inner", 3);
    v8_make_function(v8, &v8->leaf, "leaf", 4);
    v8->outer.start = v8_make_code(v8, v8->layout.baseline_kind, "\xe8\0\0\0\0\xe8\0\0\0\0\x90", 11,
                                   v8->outer.bytecode, v8_make_table(v8, "\5\6"));
    v8_optimise_inner(v8);
    v8_make_isolate(v8);

    v8_make_frame(v8, V8_INNER_FP, &v8->inner, v8->outer.start + 10);
    v8_make_frame(v8, V8_OUTER_FP, &v8->outer, V8_INTERPRETER + 2);
    v8_make_frame(v8, V8_MAIN_FP, &v8->main, V8_NATIVE);
    v8->stack[V8_MAIN_FP - 5] = v8_smi(63);
    v8->registers[REGISTER_DI] = v8->inner.closure;
    v8_interrupt(v8, v8->inner.start + V8_INNER_CALL, 1, V8_INNER_FP);
    v8->process = runtime_process_over(LANGUAGE_JAVASCRIPT, v8_read_memory, v8);
    v8_walker.attach(v8->process, &v8->binary, &v8->layout, &v8->state);
    return v8;
}

static inline void v8_free(struct made_up_v8 *v8)
{
    v8_walker.detach(v8->state);
    runtime_process_free(v8->process);
    free(v8);
}

/* As the unwinder does, for as long as the frames are in the made-up memory. */
static inline enum generated_step v8_walk(struct made_up_v8 *v8, uint64_t time_ns)
{
    size_t skipped = MIN((v8->registers[REGISTER_SP] - V8_STACK) / 8, ARRAY_SIZE(v8->stack));
    struct generated_frame frame = {
        .ip = v8->registers[REGISTER_IP],
        .sp = v8_on_stack(skipped),
        .fp = v8->registers[REGISTER_FP],
        .is_exact = true,
        .is_anonymous = true,
        .registers = v8->registers,
        .stack = (const uint8_t *)(v8->stack + skipped),
        .stack_start = v8_on_stack(skipped),
        .stack_size = sizeof(v8->stack) - 8 * skipped,
    };
    enum generated_step step;

    v8->count = 0;
    runtime_process_begin_call(v8->process);
    v8_walker.begin_sample(v8->state, time_ns, 1);
    do
        step = v8_walker.step(v8->state, &frame, v8->frames, &v8->count, V8_FRAMES_MAX);
    while (step == GENERATED_LEFT && frame.ip - V8_BASE < V8_MEMORY_BYTES &&
           v8->count < V8_FRAMES_MAX);
    return step;
}
