/*
 * The unwinder: a pure function of a sample's registers, its copy of the stack and the process's
 * maps. It takes no lock, allocates nothing and makes no system call. Any thread.
 */
#pragma once

#include "unwind/arch.h"
#include "unwind/table.h"

/* The user part of one sample. The pointers may lead straight into the ring. */
struct unwind_sample {
    enum unwind_arch arch;     /* of the kernel that took it */
    uint64_t abi;              /* PERF_SAMPLE_REGS_ABI_*; with any but 64 only `chain` is used */
    uint64_t register_mask;    /* attr.sample_regs_user */
    const uint64_t *registers; /* one for each bit of the mask */
    const void *stack;
    size_t stack_size; /* dyn_size */
    size_t stack_room; /* attr.sample_stack_user, or 0 if unknown; it only decides the reason */
    /* The kernel's frame-pointer chain: what follows PERF_CONTEXT_USER, unchanged. May be empty. */
    const uint64_t *chain;
    size_t chain_length;
    bool chain_is_full; /* it has reached the kernel's limit; this only decides the reason */
    /*
     * The copy is meant for the innermost frames only. The stack then ends where the C library
     * calls main or a thread's function, since few C libraries keep frame pointers beyond that.
     */
    bool relies_on_chain;
    const struct generated_walker *generated; /* see generated.h; may be NULL */
};

enum unwind_code {
    UNWIND_CODE_UNMAPPED,   /* no executable mapping holds the address */
    UNWIND_CODE_TABLE,      /* a file, or the vdso, with its table */
    UNWIND_CODE_ANONYMOUS,  /* JIT code: frame pointers are followed */
    UNWIND_CODE_UNREADABLE, /* a file that has no table and will get none: the stack is cut */
    UNWIND_CODE_LOADING,    /* a file whose table is on its way */
};

struct unwind_mapping {
    uint64_t start, end;
    uint64_t file_offset;             /* of `start` */
    const struct unwind_table *table; /* must last until unwind_stack returns */
    struct rule_cache *cache;         /* the calling thread's, or NULL */
};

/*
 * Says what was mapped at ADDRESS at the sample's time, and fills RET unless that is nothing. It is
 * called at least once for each mapping that holds a returned frame, but not for every frame.
 */
typedef enum unwind_code unwind_find_code(void *context, uint64_t address,
                                          struct unwind_mapping *ret);

/* Why a walk ended. All but the first mean that the stack lacks frames, or may. */
enum unwind_end {
    UNWIND_END_ROOT,
    UNWIND_END_STACK_SIZE,   /* the copy of the stack ran out */
    UNWIND_END_STACK_ABSENT, /* it ended early, at a page that was not in memory */
    UNWIND_END_OTHER_STACK,  /* the callers are on a stack that was not copied */
    UNWIND_END_NO_RULES,     /* code with neither rules nor a frame pointer */
    UNWIND_END_NO_FRAME,     /* code that had to keep a frame pointer did not, or may not have */
    UNWIND_END_UNSUPPORTED,  /* a rule that the tables cannot express */
    UNWIND_END_UNREADABLE,   /* the last frame is in UNWIND_CODE_UNREADABLE */
    UNWIND_END_LOADING,      /* the last frame is in UNWIND_CODE_LOADING: try again later */
    UNWIND_END_UNMAPPED,     /* the sampled address, or a return address, is in no mapping */
    UNWIND_END_BAD_STACK,    /* the stack contradicts the rules */
    UNWIND_END_DEPTH,        /* no room for more frames */
    UNWIND_END_FOREIGN,      /* neither x86-64 nor aarch64: the frames are the kernel's chain */
    UNWIND_END_RUNTIME,      /* a runtime's walker could not find or trust the next frame */
    UNWIND_END_COUNT,
};

/* For status and metrics: "root", "stack-size", "no-rules"... */
const char *unwind_end_name(enum unwind_end end);

struct unwind_result {
    size_t count; /* the binary to blame for a cut stack is that of the last frame */
    enum unwind_end end;
    bool guessed; /* some step was through code without rules */
};

/*
 * Writes at most CAPACITY frames, innermost first, ready to be stored: a caller is its return
 * address less one, while the leaf, a signal trampoline and a frame that a signal interrupted are
 * exact. The caller adds the mark of a cut stack.
 */
struct unwind_result unwind_stack(const struct unwind_sample *sample, unwind_find_code *find_code,
                                  void *context, uint64_t *frames, size_t capacity);
