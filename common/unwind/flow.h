/*
 * Follows the control flow of one function that has no call-frame information, to learn where its
 * frame pointer is set up and, where it is not, how deep the stack is. Any thread.
 */
#pragma once

#include "unwind/rows.h"

/* From the least that can be known to the most. */
enum flow_entry {
    FLOW_UNKNOWN, /* a fragment: nothing is known about how it is reached */
    FLOW_CALLED,  /* the first byte is the target of calls */
    FLOW_PROCESS, /* the kernel starts the process here */
    FLOW_STUBS,   /* a procedure linkage table: every piece is the target of calls */
};

struct flow_function {
    const uint8_t *code;
    size_t size;
    uint64_t address;
    enum flow_entry entry;
    bool neighbours_have_frames; /* decides about code that the flow does not reach */
};

/* It needs 8 bytes of memory for each byte of code. */
void flow_add_rows(const struct flow_function *function, struct rows *rows);
