/*
 * What a runtime's walker is, and what it may call. A walker is one file, which defines a struct
 * runtime_walker and is listed in runtimes.c. There are two kinds:
 *
 * - A stack walker finds its frames on the copied native stack. For each sample the unwinder calls
 *   step() at every frame in anonymous code.
 * - A chain walker has its frames in the heap. It says where, a BPF program follows them at the
 *   sample, and describe() names each code object that is new.
 *
 * Every function of a walker runs on a reader thread, one at a time for a process, with no lock
 * held. So its state needs no lock, and it reads the process's memory as it goes: a read that never
 * returns holds up that process's names and nothing else. A sample waits meanwhile, and keeps its
 * native frames if the walker is late. Samples arrive milliseconds to seconds after they were
 * taken, and not in order. All that is read is hostile, and may be changing.
 */
#pragma once

#include "base/array.h"
#include "kernel/chain_layout.h"
#include "perfdata/runtime_frame.h"
#include "unwind/generated.h"

/* One program in one process. A test or a fuzzer makes one with runtime_process_over(). */
struct runtime_process;

/* What one call of a walker, or all the steps of one sample, may read. Further reads fail. */
#define RUNTIME_READS_MAX 65536
#define RUNTIME_READ_BYTES_MAX (64 * MiB)

/* False, with OUT zeroed, unless all of it could be read. A call takes about 2 µs. */
bool runtime_read(struct runtime_process *process, uint64_t address, void *out, size_t size);

/* A pointer or other 64-bit word; 0 if it cannot be read. */
uint64_t runtime_read_word(struct runtime_process *process, uint64_t address);

/* False unless a NUL comes within SIZE bytes. */
bool runtime_read_text(struct runtime_process *process, uint64_t address, char *out, size_t size);

/* Longer names and paths are cut. */
#define RUNTIME_NAME_MAX 1024

/*
 * The frame of a function: add the line with runtime_frame_at(), and any RUNTIME_FRAME_ flags. It
 * is valid until detach(), and equal for equal arguments. Both are UTF-8, and FILE may be "". If
 * NAME is empty, or there is no room for it, the result is the RUNTIME_FUNCTION_UNNAMED frame.
 */
uint64_t runtime_function(struct runtime_process *process, const char *name, const char *file);

/* The binary that holds the runtime, as it is loaded in the process. */
struct runtime_binary {
    const char *path;
    uint64_t bias; /* a link-time address plus this is one in the process */
    uint64_t text_start, text_end;

    /* For loaded_elf.c. */
    uint64_t symbols, strings, gnu_hash, hash, frame_index, init_array;
};

struct runtime_symbol {
    uint64_t address, size; /* in the process; 0 if there is none */
};

/* Looks among the dynamic symbols, which stripping leaves. */
struct runtime_symbol runtime_symbol(struct runtime_process *process,
                                     const struct runtime_binary *binary, const char *name);

/* The extent of the function, or of the part of one, that holds ADDRESS, by .eh_frame_hdr. */
struct runtime_symbol runtime_function_around(struct runtime_process *process,
                                              const struct runtime_binary *binary,
                                              uint64_t address);

/* What a walker learns once for each build and user. Addresses in it must not hold the bias. */
struct runtime_build {
    char version[32]; /* "3.11.2", for status; set it also when the version is refused */
    void *layout;     /* the walker's: one allocation, which the core frees, also on failure */
};

/* From `position` on, up to the next entry's. */
struct code_line {
    uint32_t position;
    int32_t line;
};

/* What a chain walker makes of a code object. All zeros is an unnamed one. */
struct code_description {
    uint64_t function; /* from runtime_function() */
    uint32_t origin;   /* a frame's position less this is a position in `lines` */
    int32_t line;      /* for a position that `lines` does not cover */
    bool is_hidden;    /* the runtime's own tracebacks leave it out */
    bool is_builtin;   /* it is not interpreted, whatever its frame's flags say */
    ARRAY(struct code_line) lines;
};

#define CHAIN_LOOP_PARTS 3

/* How a chain walker's frames are found, and put among the native ones. */
struct runtime_chain {
    struct chain_layout layout;
    /* The function that interprets, which the compiler may have split. */
    struct runtime_symbol loop[CHAIN_LOOP_PARTS];
    /* A frame with these flags is the outermost that one call of that function runs. */
    uint8_t entry_mask, entry_flags;
    /* A thread that waits for a futex in this range gets an innermost frame with this name. */
    struct runtime_symbol lock;
    const char *lock_name; /* NULL if there is no such lock */
};

struct runtime_walker {
    const char *name; /* for people: "CPython", "HotSpot", "V8" */
    enum language language;
    const char *symbol; /* a dynamic symbol that only this runtime's binary defines */
    /*
     * How the name of that binary usually begins, with NULL at the end. Such a process is
     * recognised as it starts, and any other at its first sample in that binary.
     */
    const char *const *file_names;

    /*
     * For both of these, -EAGAIN means that the runtime is still starting: they are called again,
     * at growing intervals and when it is sampled. Any other failure leaves the process with native
     * frames, and status and reports then say that this version is not supported.
     */
    int (*load)(struct runtime_process *process, const struct runtime_binary *binary,
                struct runtime_build *ret);
    /* BINARY and LAYOUT outlive the state. */
    int (*attach)(struct runtime_process *process, const struct runtime_binary *binary,
                  const void *layout, void **ret_state);
    /* Any thread. It must not read. */
    void (*detach)(void *state);
    /*
     * How much the state holds now; may be NULL. When a process, or all of them, pass their bound
     * in runtimes.h, the core calls detach() and attach(). So a cache need never evict.
     */
    size_t (*memory_bytes)(const void *state);

    /* A stack walker. Its binary holds code without unwind rules, which is also for step(). */
    bool has_bare_code;
    /* Before the steps of each sample, with its CLOCK_MONOTONIC time. */
    void (*begin_sample)(void *state, uint64_t time_ns, uint32_t tid);
    /*
     * As in struct generated_walker, with the state as its context. For each physical frame it
     * writes the frames of the functions that run there, innermost first: RUNTIME_FRAME_INLINED on
     * all but the last, and RUNTIME_FRAME_REPLACES on the last. Then it writes the real address,
     * less one unless it is exact. A frame that runs no function, or an unknown one, may be just
     * the address, which a perf map can then name.
     */
    enum generated_step (*step)(void *state, struct generated_frame *frame, uint64_t *frames,
                                size_t *count, size_t capacity);

    /* A chain walker. */
    void (*locate)(void *state, struct runtime_chain *ret);
    /* The core checks that the object was the sampled one, before and after. */
    void (*describe)(void *state, uint64_t code, struct code_description *ret);
};

/* For tests and fuzzers: a process whose memory is READ's to give. */
typedef bool runtime_memory_reader(void *context, uint64_t address, void *out, size_t size);
struct runtime_process *runtime_process_over(enum language language, runtime_memory_reader *read,
                                             void *context);
void runtime_process_free(struct runtime_process *process);

/* Gives it a new allowance of reads. */
void runtime_process_begin_call(struct runtime_process *process);

/* The name behind a frame from runtime_function(), or "". Valid as long as the frame is. */
const char *runtime_function_name(struct runtime_process *process, uint64_t frame);
