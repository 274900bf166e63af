/*
 * Names kernel code. The kernel itself is saved once for each build: a boot moves all of it by one
 * distance, which its MMAP2 record gives. The names thread only, apart from kernel_names_init().
 */
#pragma once

#include "process/names/bpf.h"
#include "process/names/modules.h"

struct kernel_names {
    struct keeper *keeper;
    struct build_id id; /* never changes; any thread */
    bool is_hidden;
    uint64_t needed_bytes; /* by the kernel's symbols, once known */
    int last_error;
    struct modules modules;
    struct bpf_programs programs;
};

void kernel_names_init(struct kernel_names *kernel, struct keeper *keeper);
void kernel_names_done(struct kernel_names *kernel);
void kernel_names_answer(struct kernel_names *kernel, struct inquiry *inquiry);
