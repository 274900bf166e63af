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

/* Leaves out an address that is not in RANGE. */
void function_starts_add(struct function_starts *starts, struct elf_range range, uint64_t address,
                         enum flow_entry entry);

struct inference;

/* CODE is the bytes of RANGE. */
typedef void add_inferred_rows(struct inference *inference, const uint8_t *code,
                               struct elf_range range, bool is_plt, struct rows *rows);
/* False unless the gap can be told for padding without reading it. */
typedef bool add_padding_rows(struct elf_range gap, struct rows *rows);

/* What depends on the architecture. */
struct inference_decoder {
    add_inferred_rows *add_rows;
    add_padding_rows *add_padding; /* or NULL */
};

/* Set `file` and `decoder`, then call inference_read_symbols. */
struct inference {
    const struct elf_file *file;
    const struct inference_decoder *decoder;
    struct function_starts symbols; /* in address order */
    size_t next_symbol;
    uint64_t bytes_read;
};

void inference_done(struct inference *inference);

/* Notes the functions at the addresses for which IS_DESCRIBED is false. */
void inference_read_symbols(struct inference *inference,
                            bool (*is_described)(const void *context, uint64_t address),
                            const void *context);

/* Adds the start of RANGE and the symbols in it, and leaves one start an address, in order. */
void inference_complete_starts(struct inference *inference, struct elf_range range,
                               struct function_starts *starts);

/* Gaps must come in address order. It fails only if the file cannot be read. */
int inference_add_rows(struct inference *inference, struct elf_range gap, bool is_plt,
                       struct rows *rows);
