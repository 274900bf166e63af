/*
 * The memory of a small JVM like version 21, with a sample of it: the compiled method `outer`, with
 * `inner` inlined, was called by the interpreted `main`, which native code called.
 */
#pragma once

#include "base/clock.h"
#include "runtimes/hotspot_layout.h"
#include "unwind/rule.h"

#define JVM_MEMORY_BYTES 0x4000
#define JVM_STACK_WORDS 32
#define JVM_FRAMES_MAX 32

extern const struct runtime_walker hotspot_walker;

enum jvm_address {
    JVM_STATICS = 0x1000,
    JVM_HEAP = 0x1100,
    JVM_SEGMENT_MAP = 0x1200,
    JVM_COUNTERS = 0x1300,
    JVM_UNLOADS = JVM_COUNTERS + 32 + 56,
    JVM_COLLECTIONS = JVM_UNLOADS + 64,
    JVM_LOADERS = 0x1400, /* eight, the oldest first */
    JVM_TEXTS = 0x1480,
    JVM_MAIN = 0x1600, /* each Method is followed by all that belongs to it */
    JVM_OUTER = 0x1800,
    JVM_INNER = 0x1a00,
    JVM_CODE = 0x2000,
    JVM_INTERPRETER = JVM_CODE + 0x100,
    JVM_STUB = JVM_CODE + 0x400 + 16,
    JVM_CALL_STUB_RETURN = JVM_STUB + 0x80,
    JVM_NMETHOD = JVM_CODE + 0x800 + 16,
    JVM_ENTRY = JVM_NMETHOD + 0x100,
    JVM_BODY = JVM_ENTRY + 0x10,
    JVM_EPILOGUE = JVM_ENTRY + 0x40,
    JVM_NATIVE = 0x9000,
    JVM_STACK = 0x70000,
};

/* From a Method. */
enum {
    JVM_CONSTANT = 0x20,
    JVM_BYTECODES = JVM_CONSTANT + 0x20,
    JVM_POOL = 0x80,
    JVM_CACHE = 0xf0,
    JVM_CLASS = 0x100,
    JVM_SYMBOLS = 0x140,
};

struct made_up_jvm {
    struct hotspot_layout layout;
    uint64_t registers[REGISTER_COUNT], stack[JVM_STACK_WORDS];
    uint8_t memory[JVM_MEMORY_BYTES];
    bool has_ended;

    struct runtime_process *process;
    void *state;
    struct generated_frame frame;
    uint64_t frames[JVM_FRAMES_MAX];
    size_t count;
};

static const struct hotspot_layout made_up_layout = {
    .version = 21,
    .statics = {JVM_STATICS, JVM_STATICS + 8, JVM_STATICS + 16, JVM_STATICS + 24, JVM_STATICS + 32,
                JVM_STATICS + 40, JVM_STATICS + 48, JVM_STATICS + 104},
    .array = {0, 8},
    .heap = {0, 16, 32, 0, 8, 16, 8},
    .interpreter = {0, 8, 0},
    .blob = {0, 8, 12, 16},
    .nmethod = {128, 24, 32, 36, 40, 48, 56, 64, 72, 80, 84, 88, 96, 100, 104, 112, 104, 112, 116},
    .method = {8},
    .constant = {32, 0, 8, 16, 20, 22},
    .pool = {32, 0, 8, 16},
    .klass = {0, 8, 16, 0},
    .symbol = {0, 2},
};

static inline bool jvm_read(void *context, uint64_t address, void *out, size_t size)
{
    const struct made_up_jvm *jvm = context;

    if (jvm->has_ended || address < JVM_STATICS || address > JVM_MEMORY_BYTES ||
        size > JVM_MEMORY_BYTES - address)
        return false;
    memcpy(out, jvm->memory + address, size);
    return true;
}

static inline void jvm_put(struct made_up_jvm *jvm, uint64_t address, uint64_t value, size_t size)
{
    memcpy(jvm->memory + address, &value, size);
}

#define jvm_put_bytes(jvm, address, text) memcpy((jvm)->memory + (address), text, sizeof(text) - 1)

static inline void jvm_put_symbol(struct made_up_jvm *jvm, uint64_t pointer, uint64_t address,
                                  const char *text)
{
    jvm_put(jvm, pointer, address, 8);
    jvm_put(jvm, address, strlen(text), 2);
    memcpy(jvm->memory + address + 2, text, strlen(text) + 1);
}

/* It has 16 bytecodes, of which the first four are on line 300 and the rest on line 302. */
static inline void jvm_put_method(struct made_up_jvm *jvm, uint64_t at, const char *class_name,
                                  const char *name, bool is_permanent)
{
    jvm_put(jvm, at + 8, at + JVM_CONSTANT, 8);
    jvm_put(jvm, at + JVM_CONSTANT, 8, 4);
    jvm_put(jvm, at + JVM_CONSTANT + 8, at + JVM_POOL, 8);
    jvm_put(jvm, at + JVM_CONSTANT + 16, 1, 2);
    jvm_put(jvm, at + JVM_CONSTANT + 20, 16, 2);
    jvm_put(jvm, at + JVM_CONSTANT + 22, 1, 2);
    jvm_put_bytes(jvm, at + JVM_BYTECODES + 16, "\xff\x01\xd9\x07\x22\x00");
    jvm_put(jvm, at + JVM_POOL, at + JVM_CACHE, 8);
    jvm_put(jvm, at + JVM_POOL + 8, at + JVM_CLASS, 8);
    jvm_put(jvm, at + JVM_POOL + 16, 2, 2);
    jvm_put(jvm, at + JVM_CLASS + 8, JVM_LOADERS + (is_permanent ? 1 : 7) * 8, 8);
    jvm_put_symbol(jvm, at + JVM_CLASS, at + JVM_SYMBOLS, class_name);
    jvm_put_symbol(jvm, at + JVM_POOL + 40, at + JVM_SYMBOLS + 64, name);
    jvm_put_symbol(jvm, at + JVM_POOL + 48, at + JVM_SYMBOLS + 128, "Main.java");
}

/* Of eight segments. */
static inline void jvm_put_blob(struct made_up_jvm *jvm, uint64_t at, uint64_t name,
                                unsigned frame_words)
{
    for (unsigned i = 0; i < 8; i++)
        jvm_put(jvm, JVM_SEGMENT_MAP + (at - JVM_CODE) / 128 + i, i, 1);
    jvm_put(jvm, at - 8, 1, 1);
    jvm_put(jvm, at, name, 8);
    jvm_put(jvm, at + 8, 0x400 - 16, 4);
    jvm_put(jvm, at + 12, frame_words, 4);
}

static inline void jvm_put_nmethod(struct made_up_jvm *jvm, unsigned compile_id)
{
    const uint64_t at = JVM_NMETHOD;

    jvm_put_blob(jvm, at, JVM_TEXTS, 4);
    jvm_put(jvm, at + 16, JVM_ENTRY, 8);
    jvm_put(jvm, at + 24, JVM_OUTER, 8);
    jvm_put(jvm, at + 32, compile_id, 4);
    jvm_put(jvm, at + 36, UINT32_MAX, 4);
    jvm_put(jvm, at + 40, JVM_ENTRY, 8);
    jvm_put(jvm, at + 56, 0x180, 4);
    jvm_put(jvm, at + 64, at + 0x190, 8);
    jvm_put(jvm, at + 72, at + 0x198, 8);
    jvm_put(jvm, at + 84, 0x200, 4);
    jvm_put(jvm, at + 88, at + 0x210, 8);
    jvm_put(jvm, at + 96, 0x220, 4);
    jvm_put(jvm, at + 100, 0x230, 4);
    jvm_put_bytes(jvm, JVM_ENTRY, "\x55\x48\x83\xec\x10");
    jvm_put_bytes(jvm, JVM_EPILOGUE, "\x48\x83\xc4\x10\x5d\x49\x3b\x67\x28\xc3");
    jvm_put(jvm, at + 0x200, JVM_OUTER, 8);
    jvm_put(jvm, at + 0x208, JVM_INNER, 8);
    /* `outer` at bytecode 5, and in it `inner` at bytecode 1. */
    jvm_put_bytes(jvm, at + 0x210, "\xff\x01\x02\x07\x02\x03\x03");
    jvm_put(jvm, at + 0x220, 0x20, 4);
    jvm_put(jvm, at + 0x224, 4, 4);
}

static inline void jvm_put_counter(struct made_up_jvm *jvm, uint64_t value, const char *name)
{
    uint64_t at = value - 56;

    jvm_put(jvm, at, 64, 4);
    jvm_put(jvm, at + 4, 20, 4);
    jvm_put(jvm, at + 16, 56, 4);
    memcpy(jvm->memory + at + 20, name, strlen(name) + 1);
}

static inline void jvm_put_sample(struct made_up_jvm *jvm)
{
    uint64_t *main_frame = &jvm->stack[16];

    jvm->registers[REGISTER_IP] = JVM_BODY;
    jvm->registers[REGISTER_SP] = JVM_STACK;
    jvm->stack[2] = JVM_STACK + 8 * 16;
    jvm->stack[3] = JVM_INTERPRETER + 0x80;
    main_frame[-9] = JVM_STACK + 8 * 7;
    main_frame[-8] = JVM_MAIN + JVM_BYTECODES + 4;
    main_frame[-6] = JVM_MAIN + JVM_CACHE;
    main_frame[-3] = JVM_MAIN;
    main_frame[-2] = JVM_STACK + 8 * 4;
    main_frame[0] = JVM_STACK + 8 * 24;
    main_frame[1] = JVM_CALL_STUB_RETURN;
    jvm->stack[25] = JVM_NATIVE;
}

/* JVM must be all zeros. */
static inline void jvm_make_up(struct made_up_jvm *jvm, bool is_permanent)
{
    const uint64_t statics[] = {21, 2, JVM_HEAP, JVM_STATICS + 56, JVM_STATICS + 80,
                                JVM_CALL_STUB_RETURN, JVM_COUNTERS,
                                /* The array of heaps, and the interpreter's queue. */
                                1, JVM_STATICS + 72, JVM_HEAP, JVM_INTERPRETER, 0x100,
                                /* The class Object, and where it is found. */
                                JVM_LOADERS, JVM_STATICS + 88};
    const uint64_t heap[] = {JVM_CODE, JVM_MEMORY_BYTES, JVM_SEGMENT_MAP, 0, 7};

    jvm->layout = made_up_layout;
    memcpy(jvm->memory + JVM_STATICS, statics, sizeof(statics));
    memcpy(jvm->memory + JVM_HEAP, heap, sizeof(heap));
    memset(jvm->memory + JVM_SEGMENT_MAP, 0xff, 0x100);
    jvm_put(jvm, JVM_COUNTERS + 8, 160, 4);
    jvm_put(jvm, JVM_COUNTERS + 24, 32, 4);
    jvm_put_counter(jvm, JVM_UNLOADS, "java.cls.unloadedClasses");
    jvm_put_counter(jvm, JVM_COLLECTIONS, "sun.gc.collector.1.invocations");
    for (uint64_t at = JVM_LOADERS + 8; at < JVM_LOADERS + 64; at += 8)
        jvm_put(jvm, at, at - 8, 8);
    jvm_put_bytes(jvm, JVM_TEXTS, "nmethod\0StubRoutines (1)");
    jvm_put(jvm, JVM_INTERPRETER, 0x100, 4);
    jvm_put_bytes(jvm, JVM_INTERPRETER + 0x20, "\x50\x55\x48\x8b\xec\x41\x55");
    jvm_put_bytes(jvm, JVM_INTERPRETER + 0xc0, "\xc9\x41\x5d\x48\x8b\xe3\x41\xff\xe5");
    jvm_put_blob(jvm, JVM_STUB, JVM_TEXTS + 8, 0);
    jvm_put_method(jvm, JVM_MAIN, "app/Main", "main", is_permanent);
    jvm_put_method(jvm, JVM_OUTER, "app/Main", "outer", is_permanent);
    jvm_put_method(jvm, JVM_INNER, "app/Main", "inner", is_permanent);
    jvm_put_nmethod(jvm, 1);
    jvm_put_sample(jvm);
}

static inline int jvm_attach(struct made_up_jvm *jvm)
{
    jvm->process = runtime_process_over(LANGUAGE_JAVA, jvm_read, jvm);
    runtime_process_begin_call(jvm->process);
    return hotspot_walker.attach(jvm->process, &(struct runtime_binary){0}, &jvm->layout,
                                 &jvm->state);
}

static inline void jvm_detach(struct made_up_jvm *jvm)
{
    if (jvm->state)
        hotspot_walker.detach(jvm->state);
    runtime_process_free(jvm->process);
}

static inline enum generated_step jvm_walk(struct made_up_jvm *jvm, uint64_t time_ns)
{
    jvm->frame = (struct generated_frame){
        .ip = jvm->registers[REGISTER_IP],
        .sp = jvm->registers[REGISTER_SP],
        .fp = jvm->registers[REGISTER_FP],
        .is_exact = true,
        .registers = jvm->registers,
        .stack = (const uint8_t *)jvm->stack,
        .stack_start = JVM_STACK,
        .stack_size = sizeof(jvm->stack),
    };
    jvm->count = 0;
    runtime_process_begin_call(jvm->process);
    hotspot_walker.begin_sample(jvm->state, time_ns, 1);
    return hotspot_walker.step(jvm->state, &jvm->frame, jvm->frames, &jvm->count, JVM_FRAMES_MAX);
}
