/*
 * One isolate, which in Node is the main thread or a worker, and the code that it ran. A sample is
 * read after it was taken, and a full collection in between may have put other code at its
 * addresses. So code is only given out if one of these shows that it was there:
 *
 * - No full collection has ended since the sample.
 * - The same code was seen at that address before the sample and after it.
 * - The frame's closure still leads to the code's function, whose script is older than the sample.
 * - The isolate has ended, the code was there a moment before, and had been for a while, and the
 *   frame has the same closure as then.
 */
#pragma once

#include "runtimes/v8_code.h"

struct v8_isolate {
    struct v8_heap heap;
    struct v8_functions functions;
    uint32_t tid;
    uint64_t builtins; /* the block that it calls */

    /* Private. */
    bool has_tables;
    struct v8_bytecode_sizes sizes;
    struct map bytecodes; /* by address */
    struct map pages;     /* of generated code, by the page where it starts */
    size_t code_bytes;
};

/* NULL unless there is a Heap at that address. */
struct v8_isolate *v8_isolate_new(struct runtime_process *process, const struct v8_layout *layout,
                                  uint64_t heap);
void v8_isolate_free(struct v8_isolate *isolate);
size_t v8_isolate_bytes(const struct v8_isolate *isolate);

/* What was there at the time in CLUES, or NULL if that is not certain. Valid until the next call.
 */
const struct v8_code *v8_isolate_bytecode(struct v8_isolate *isolate, uint64_t bytecode,
                                          const struct v8_clues *clues);
const struct v8_code *v8_isolate_code(struct v8_isolate *isolate, uint64_t address,
                                      const struct v8_clues *clues);

/* The code that was last seen around ADDRESS, whether or not it is still there; or NULL. */
const struct v8_code *v8_isolate_last_code(const struct v8_isolate *isolate, uint64_t address);
