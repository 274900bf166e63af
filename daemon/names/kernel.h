/*
 * Names kernel code. The kernel itself is saved once for each build: a boot moves all of it by one
 * distance, which is taken off again.
 *
 * Code outside the core text (modules, BPF programs and trampolines) is stored at a "place": an
 * address that follows from its name and size, and so tells nothing of where it was loaded. The
 * names thread publishes the real addresses, and workers look them up.
 */
#pragma once

#include "base/map.h"
#include "names/bpf.h"
#include "names/modules.h"

#include <pthread.h>
#include <stdatomic.h>

/* Stands for any address that nothing names. It lies in no map. */
#define UNKNOWN_KERNEL_FRAME 0x9000000000000000ULL

struct kernel_place {
    uint64_t start, size, stored_start;
    uint64_t until_ns; /* for later samples it may not hold */
    uint64_t since_ns; /* earlier samples were in other code */
    uint64_t seen_ns;  /* and those up to then may have been */
};

struct kernel_layout {
    ARRAY(struct kernel_place) programs;
    ARRAY(struct kernel_place) modules; /* by address */
    uint64_t checked_ns;                /* when the modules were listed */
};

struct kernel_questions {
    ARRAY(uint64_t) addresses;
};

struct kernel_places {
    pthread_mutex_t lock;
    int doorbell; /* borrowed; rung when there are questions */
    struct kernel_layout layout;
    struct kernel_questions questions;
    struct map vacant_pages; /* a set: they were asked about, and had nothing with a name */
    _Atomic uint64_t generation;
};

/* One worker's, so that it takes no lock when warm. All zeros is empty. */
struct kernel_place_cache {
    uint64_t generation;
    size_t added;
    struct kernel_place slots[32];
};

void kernel_places_init(struct kernel_places *places, int doorbell);
void kernel_places_done(struct kernel_places *places);

uint64_t kernel_place_of(const char *name, uint64_t size);

/* Until when to believe what was seen at CHECKED_NS. Modules come and go without a word. */
uint64_t kernel_places_expiry(uint64_t checked_ns);

/* The caller frees the addresses. */
struct kernel_questions kernel_places_take_questions(struct kernel_places *places);

/* Takes over LAYOUT, which was read after QUESTIONS, if not NULL, were taken. */
void kernel_places_publish(struct kernel_places *places, struct kernel_layout *layout,
                           const struct kernel_questions *questions);

struct kernel_frame {
    uint64_t address, time_ns;
    bool is_program; /* its caller shows that it is no classic filter */
};

/*
 * What to store for the frame. Sets *IS_PREMATURE if the layout is too old to
 * be sure, and has it read again.
 */
uint64_t kernel_places_rebase(struct kernel_places *places, struct kernel_place_cache *cache,
                              struct kernel_frame frame, bool *is_premature);

/* The names thread only, apart from kernel_names_init(). */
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
void kernel_names_refresh(struct kernel_names *kernel);
void kernel_names_notice_programs(struct kernel_names *kernel);
void kernel_names_place(struct kernel_names *kernel);

void kernel_names_answer(struct kernel_names *kernel, struct name_request *request);
