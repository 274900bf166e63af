/* Gathers rules in address order and encodes them as a table. All zeros is empty. One thread. */
#pragma once

#include "base/array.h"
#include "base/buffer.h"
#include "base/map.h"
#include "unwind/rule.h"

struct row {
    uint32_t end; /* a file offset; the row starts where the one before it ends */
    uint32_t rule;
};

struct rows {
    uint64_t bias; /* link-time address - file offset, of the code being described */
    uint64_t code_start, code_end; /* its link-time addresses; no bounds if both are 0 */
    uint8_t flags;                 /* for every rule that is added */
    ARRAY(struct row) list;
    ARRAY(struct rule_entry *) rules;
    struct map rules_by_hash;
    bool too_many;
};

void rows_done(struct rows *rows);

/*
 * Gives RULE to the link-time addresses from START up to END. Those that lie before the end of an
 * earlier call, outside the code, or 4 GiB or more into the file, are left out.
 */
void rows_add(struct rows *rows, uint64_t start, uint64_t end, struct unwind_rule rule);

/* Replaces OUT. ROWS is of no further use. */
int rows_encode(struct rows *rows, struct buffer *out);
