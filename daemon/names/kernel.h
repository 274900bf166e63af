/*
 * Names kernel code. The kernel itself is saved once for each build: a boot moves all of it by one
 * distance, which is taken off again. The names thread only, apart from kernel_names_init().
 */
#pragma once

#include "names/bpf.h"
#include "names/kernel_places.h"
#include "names/modules.h"

struct kernel_names {
    struct disk_manager *disk_manager;
    struct build_id id; /* never changes; any thread */
    bool is_hidden;
    uint64_t needed_bytes; /* by the kernel's symbols, once known */
    int last_error;
    struct modules modules;
    uint64_t modules_listed_ns;
    struct bpf_programs programs;
    struct kernel_places places; /* any thread */
};

/* Workers ring DOORBELL for kernel_names_place(). */
void kernel_names_init(struct kernel_names *kernel, struct disk_manager *disk_manager,
                       int doorbell);
void kernel_names_done(struct kernel_names *kernel);

/* Tells the workers what is loaded: at first, when BPF programs change, and when they ask. */
void kernel_names_survey(struct kernel_names *kernel);
void kernel_names_notice_programs(struct kernel_names *kernel);
void kernel_names_place(struct kernel_names *kernel);

void kernel_names_answer(struct kernel_names *kernel, struct name_request *name_request);
