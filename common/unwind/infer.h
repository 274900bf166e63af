/*
 * Rules for code that nothing describes: assembly, linker stubs, and what was compiled without
 * unwind tables. Such code is unwound by its frame pointers. Following them blindly would drop the
 * caller of a function that has not set up its frame, and make up callers for one that never does,
 * so the instructions are read to tell these apart. Any thread.
 */
#pragma once

#include "elf/elf.h"
#include "unwind/table.h"

/* Beyond this much undescribed code in one file, the rest is treated like JIT code. */
#define INFER_MAX_BYTES (16 * MiB)

/* From the least that can be known to the most. */
enum flow_entry {
    FLOW_UNKNOWN, /* a fragment: nothing is known about how it is reached */
    FLOW_CALLED,  /* the first byte is the target of calls */
    FLOW_PROCESS, /* the kernel starts the process here */
    FLOW_STUBS,   /* a procedure linkage table: every piece is the target of calls */
};

struct function_start {
    uint64_t address;
    enum flow_entry entry;
};

struct function_starts {
    struct function_start *items;
    size_t count, capacity;
};

/* Set `file`, then call inference_read_symbols. */
struct inference {
    const struct elf_file *file;
    struct function_starts symbols; /* in address order */
    size_t next_symbol;
    uint64_t bytes_read;
};

void inference_done(struct inference *inference);

/* Notes the functions at the addresses for which IS_DESCRIBED is false. */
void inference_read_symbols(struct inference *inference,
                            bool (*is_described)(const void *context, uint64_t address),
                            const void *context);

/* Gaps must come in address order. It fails only if the file cannot be read. */
int inference_add_rows(struct inference *inference, struct elf_range gap, bool is_plt,
                       struct rows *rows);
