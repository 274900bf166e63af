/* The executable mappings of one process, with their tables, for programs that test the unwinder.
 */
#pragma once

#include "base/array.h"
#include "unwind/unwind.h"

#include <sys/types.h>

struct space_mapping {
    struct unwind_mapping mapping;
    enum unwind_code code;
    char *path; /* that can be opened, also for the vdso; NULL for anonymous code */
};

/* All zeros is empty. */
struct space {
    ARRAY(struct space_mapping) mappings;
    struct rule_cache rules;
};

void space_done(struct space *space);

/* NAME is as the kernel gives it. A later mapping hides earlier ones. */
void space_add(struct space *space, struct unwind_mapping mapping, const char *name);

void space_add_process(struct space *space, pid_t pid);

const struct space_mapping *space_find(const struct space *space, uint64_t address);

/* CONTEXT is the space. */
unwind_find_code space_find_code;

/* Prints "  LABEL: FILE+OFFSET ..." on standard error. */
void space_print_frames(const struct space *space, const char *label, const uint64_t *frames,
                        size_t count);
